# %% [markdown]
# # On digits, LAM beats augmentation only with targeted pairs
#
# A camera trap never moves, and each one records mostly the same few species. The background is
# then a **spurious feature**, or *shortcut*: it predicts the label in training, and fails at the
# next camera. Suppose that we can cut an animal out and paste it on another background. We could
# simply add this augmented sample to the training set. Does it help to tell the model, as well, that
# the two images form a **semantic sharing pair**: two inputs with the same label for the same cause?
#
# The paper's [](#lam-theorem-1) suggests so, but not how. **Consistency regularization** (CR) adds a
# penalty on the difference between the model's outputs for the two members of a pair. Here we compare
# six such regularizers, among them *logit attribution matching* (LAM;
# [Gao et al. 2024](../references.md)). Digits replace the animals, and stripes the backgrounds. Each
# background is a {term}`domain`, called a *site*. A *mask* marks the digit's pixels, so that we can paste it
# at another site. That is a **targeted augmentation**, designed to change the spurious feature. A
# **generic** one, such as RandAugment, is the same for every data set. [](#figure-lam-sites) shows both.

# %% tags=["hide-input", "figure-lam-sites"]
import numpy as np
import pandas as pd
import torch

from dgkit import LAM, neural
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_least, make_advantage_claims
from dgkit.data import background_digits
from dgkit.data.augment import BackgroundSwap, RandAugment
from dgkit.errors import InputError
from dgkit.seeds import spawn_seeds
from dgkit.studies.lam.experiment import METRICS
from dgkit.studies.lam.methods import (
    CONSISTENCY_BASELINES,
    METHODS,
    PUBLISHED_BASELINES,
    find_best_baseline,
    make_source_search,
)
from dgkit.studies.lam_wilds import make_pair_experiment
from dgkit.studies.loop import run_experiment
from dgkit.studies.protocol import lead, make_hold_out_tasks, to_percent
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods, load_user_data

example = background_digits(random_state=0)
train_indices, test_indices = (
    [np.flatnonzero(split.data.y == digit)[k] for digit in (2, 3, 7) for k in range(4)]
    for split in (example.train, example.test)
)
x = torch.tensor(example.train.data.X[train_indices])
mask = torch.tensor(example.train.masks[train_indices])
torch.manual_seed(0)
images_by_title = {
    "training sites": x,
    "targeted augmentation": BackgroundSwap(example.train.backgrounds)(x, mask),
    "generic augmentation": RandAugment()(x),
    "test sites": example.test.data.X[test_indices],
}
fig, axes = style.subplots(4, 1, height=2.6)
for ax, (title, images) in zip(axes, images_by_title.items(), strict=True):
    padded = np.pad(images, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=1)
    ax.imshow(np.hstack(padded.transpose(0, 2, 3, 1)), interpolation="nearest")
    ax.text(-3, 8, title, ha="right", va="center")
    ax.axis("off")
show.figure(
    fig,
    "In training, each digit class nearly always appears at its own site. The targeted "
    "augmentation pastes the digit on a random training background. The generic one is "
    "RandAugment. The test sites are unseen, and independent of the label.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the sites, the split and the training.
repeats: int = 4  # The number of seeds; the later experiments use up to three.
shortcut: float = 0.95  # The probability that a training digit is at its class's site.

# A subclass of AugmentedERM is trained on the pairs.
extra_methods: str = ""  # Your classifiers, as package.module:Class, comma-separated.

# Its samples are paired at random within a class, across source domains.
data: str = ""  # Your own table, or domain/class/image directory.

label: str = ""  # The label column of your table.
domain: str = ""  # The domain column of your table.
dataset: str = "digits"  # The data set. The two from WILDS require paper scale.

# On digits, "paper" has the published 20 epochs in batches of 12, a wider network and
# a new hyperparameter search.
scale: str = "book"  # The size of the experiment.

steps: int = 0  # The training steps of every fit, or 0 for the scale's default.
search: bool = False  # Repeat the hyperparameter search.
data_dir: str = ""  # The directory of the WILDS data. If empty, DGKIT_DATA.
checkpoint_dir: str = ""  # Where fits are stored. If empty, dgkit's cache.

# A name on Hugging Face, or a directory. If empty, the paper's network.
backbone: str = ""  # On WILDS, another pretrained model.

size: int = 0  # On WILDS, the image height and width, or 0 for the paper's.
workers: int = 8  # On WILDS, the number of data loading processes.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "lam/regularizers",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 20),
    shortcut=(0, 1),
    dataset=["digits", "iwildcam", "camelyon17"],
    scale=["book", "paper"],
    steps=(0, 1000000),
    size=(0, 1024),
    workers=(0, 64),
)

# %% [markdown]
# `experiment` holds the data and the training protocol for these parameters. It generates the training, validation and
# test sites of each seed, and fits and scores a method on them.

# %%
run_scale, is_wilds = Scale(scale, steps, checkpoint_dir), dataset != "digits"
if data and is_wilds:
    raise InputError(f"data replaces the data set, so dataset must not be {dataset}.")
user_methods = import_methods(extra_methods, available=["pairs"], is_lazy=is_wilds)
user_data, notes = load_user_data(data, label, domain) if data else (None, [])
options = {"backbone": backbone, "size": size, "workers": workers}
experiment = make_pair_experiment(dataset, data_dir or None, run_scale, shortcut, **options)
job_options = run_scale.get_job_options(None if is_wilds else 0)
scope = run_scale.get_scope("reconstructed", changed=bool(backbone or size))

# %% [markdown]
# ## Six ways to say "the same"
#
# The network maps an image to features $f$, the features to {term}`logits <logit>` $z = Wf + b$, and the logits to
# probabilities $p$. A tilde marks the augmented member of a pair, and $y$ is the pair's label. Empirical
# risk minimization with data augmentation, **ERM+DA**, minimizes the cross-entropy of all the images. The CR
# methods add $\lambda$ times the mean over pairs of a penalty (for LAM, the paper's eq. 3):
#
# | Name | Penalty on a pair | What is matched | Used in |
# |---|---|---|---|
# | KL | $\mathrm{KL}(p \,\Vert\, \tilde p)$ | the probabilities | ReLIC |
# | JS | $\frac12 \mathrm{KL}(p \,\Vert\, \bar p) + \frac12 \mathrm{KL}(\tilde p \,\Vert\, \bar p)$, with $\bar p$ their mean | the probabilities | AugMix |
# | Logit | $\lVert z - \tilde z \rVert^2$ | every logit | CoRE |
# | Feature | $\lVert f - \tilde f \rVert^2$ | every feature | MatchDG |
# | Target logit | $(z_y - \tilde z_y)^2$ | the logit of the label | |
# | **LAM** | $\sum_u (W_{yu} f_u - W_{yu} \tilde f_u)^2$ | each unit's attribution to that logit | |
#
# KL and JS are the Kullback–Leibler and Jensen–Shannon divergences. The logit of the label is a sum, to which
# feature unit $u$ contributes its **logit attribution** $W_{yu} f_u$. Matching only the sum lets one
# attribution rise as another falls, so the background may still substitute for the animal. LAM matches the
# attributions one by one: the model must make the same prediction *for the same reasons*.
#
# We train LAM briefly, and then compute each penalty from its formula.

# %%
train = background_digits(shortcut, random_state=seed).train
swap = BackgroundSwap(train.backgrounds)
model = LAM(augment=swap, steps=100, batch_size=32, random_state=seed, progress=False)
model.fit(train.data.X, train.data.y, masks=train.masks)

x, y, mask = (torch.tensor(a[:200]) for a in (train.data.X, train.data.y, train.masks))
network = model.network_.requires_grad_(False)
W, f, f_ = network.head.weight, network.features(x), network.features(swap(x, mask))
z, z_ = network.head(f).double(), network.head(f_).double()
p, p_ = z.softmax(1), z_.softmax(1)
p_mean = (p + p_) / 2


def compute_kl(p, q):
    return (p * (p / q).log()).sum(1)


for expected, actual in [
    (compute_kl(p, p_), neural.kl_penalty(z, z_)),
    ((compute_kl(p, p_mean) + compute_kl(p_, p_mean)) / 2, neural.js_penalty(z, z_)),
    ((z - z_).square().sum(1), neural.logit_penalty(z, z_)),
    ((f - f_).square().sum(1), neural.feature_penalty(f, f_)),
    ((z - z_)[range(200), y].square(), neural.target_logit_penalty(z, z_, y)),
    ((W[y] * f - W[y] * f_).square().sum(1), neural.lam_penalty(f, f_, W, y)),
]:
    assert torch.isclose(expected.mean(), actual, rtol=1e-3)

# %% [markdown]
# All six assertions pass: the library's penalties, which the experiments below use, are these formulas.
#
# ## The comparison
#
# By default every method trains the same small convolutional network on 3,000 digits. There are two more
# baselines. **ERM** has no augmented samples. **DANN**, the domain-adversarial neural network, does
# *distribution matching*: it treats the original and the augmented samples as two domains, and a
# discriminator checks only that their features have the same distribution. It ignores the pairing, which
# the CR methods use for *example-level matching*.
#
# The penalties have different scales, so each needs its own $\lambda$. Validation at the training sites cannot
# select it, because the shortcut works there. **We select {term}`hyperparameters <hyperparameter>` on 20 validation sites, and test on
# 20 others.** That requires labeled images from new sites, which a real project may not have. Each $\lambda$ has a
# grid of 0 and five values that span a factor of 100, which is extended while its smallest or largest positive
# value wins. At $\lambda = 0$ every penalized method is ERM+DA, so they share that fit. LAM's grid contains the
# authors' $\lambda = 1$ for ImageNet-9, and brackets their 5 for iWildCam. The search runs on a separate data
# set with its own seed. ERM and ERM+DA have no $\lambda$, so their grid is over the learning rate; the others keep it at 0.01.
# At book scale `choose` returns the stored result of that search, unless you set `search`.
#
# We report the out-of-distribution (OOD) accuracy and {term}`macro F1` at the test sites, and the in-distribution (ID) accuracy on
# held-out images at the training sites, as mean ± standard deviation over seeds. `METHODS` maps each name to its estimator, such as `LAM(penalty=1)`.
#
# `extra_methods` adds your own classifiers, with the same network and a grid of the same size. A subclass
# of `AugmentedERM` is trained on the pairs, and a non-neural classifier on flattened images.
#
# `data` runs this comparison on your own table or image directory, with each domain as the {term}`target <target domain>` in turn
# and the search on the {term}`source domains <source domain>`, without extension. Your data have no masks, so **each sample is paired with a random
# sample of its class, from another source domain if there is one.** Such a pair shares only its label,
# which is weaker than semantic sharing.

# %%
methods, seeds = METHODS | user_methods, spawn_seeds(seed, repeats)
if data:
    selected = {name: make_source_search(methods[name], steps) for name in methods}
    runs = run_experiment(selected, make_hold_out_tasks(user_data), seeds, **job_options)
    runs = to_percent(runs)
else:
    selected = experiment.choose(methods, search=search, **job_options)
    tasks = {"targeted": experiment.make_task("targeted")}
    runs = experiment.run_methods(selected, tasks, seeds, **job_options)
    runs = to_percent(runs, METRICS)


# %% tags=["remove-input"]
def show_scores(runs, name, caption, tolerance):
    index = ["method", "hyperparameter"]
    scores = runs.melt([*index, "seed"], METRICS, "metric", "score")
    layout = {"rows": index, "columns": "metric", "value": "score"}
    show.results(scores, name, caption, tolerance=tolerance, **layout)


for note in notes:
    show.text("{note}", note=note)
if data:
    show.results(
        runs,
        "user_data",
        "Accuracy on each target domain of your data, in percent. Each pair is two random "
        "samples of one class, from different source domains where possible.",
        rows="target",
        columns="method",
        tolerance=4,
    )
else:
    show_scores(
        runs,
        "targeted",
        f"Targeted augmentation on {experiment.title}. OOD accuracy and macro F1 (the mean "
        "over classes of the F1 score) at the test sites, and ID accuracy, in percent.",
        tolerance=4,
    )

# %% tags=["hide-input"]
gains = pd.concat(
    lead(runs, name, "ERM+DA").to_frame("gain").assign(method=name)
    for name in list(methods)[2:]
)
fig, ax = style.subplots(height=2.8)
style.intervals(ax, gains, "gain", by="method")
ax.axvline(0, color=style.GREY)
ax.set_xlabel("OOD accuracy minus that of ERM+DA (points)")
show.figure(
    fig,
    "Each method's gain over ERM+DA, paired by seed, with 95% intervals.",
    tolerance=0.25,
)

# %% tags=["remove-input"]
mean_gains = gains.groupby("method").gain.mean()
if not data:
    show.text(
        "ERM has an ID accuracy of {erm_id:.0f}% and an OOD accuracy of {erm_ood:.0f}%. Data "
        "augmentation changes the OOD accuracy by {augmentation:+.0f} points. Adding LAM then "
        "changes the ID accuracy by {lam_id:+z.1f}.",
        erm_id=runs[runs.method == "ERM"]["ID accuracy"].mean(),
        erm_ood=runs[runs.method == "ERM"].accuracy.mean(),
        augmentation=lead(runs, "ERM+DA", "ERM").mean(),
        lam_id=lead(runs, "LAM", "ERM+DA", "ID accuracy").mean(),
        tolerance=4,
    )
show.text(
    "In OOD accuracy, LAM differs from ERM+DA by {lam:+z.1f} points, the other five regularizers "
    "by between {low:+z.1f} and {high:+z.1f}, and DANN by {dann:+z.1f}. Check the confidence "
    "intervals before you rank them.",
    lam=mean_gains["LAM"],
    low=mean_gains[list(CONSISTENCY_BASELINES)].min(),
    high=mean_gains[list(CONSISTENCY_BASELINES)].max(),
    dann=mean_gains["DANN"],
    tolerance=4,
)

# %% [markdown]
# ## How many pairs?
#
# Masks are costly, and often only a few images have one. A few augmented samples are a small part of the
# cross-entropy. The penalty, though, is a mean over *pairs*, and keeps its weight however few there are.
# We vary the fraction of images that are paired. No hyperparameter is selected on these runs.

# %%
first_seeds = seeds[:3]
reused_runs = runs[runs.seed.isin(first_seeds)]
if not data:
    lam_and_baseline = {name: selected[name] for name in ("LAM", "ERM+DA")}
    by_fraction = {q: experiment.make_task(paired_fraction=q) for q in (0.05, 0.25)}
    fraction_runs = run_experiment(
        lam_and_baseline, by_fraction, first_seeds, **job_options
    )

# %% tags=["hide-input"]
if not data:
    fully_paired_runs = reused_runs[reused_runs.method.isin(lam_and_baseline)]
    fraction_scores = pd.concat(
        [to_percent(fraction_runs, METRICS), fully_paired_runs.assign(target=1.0)]
    )
    fraction_scores["percent paired"] = 100 * fraction_scores.target

    fig, ax = style.subplots(height=3)
    style.curves(ax, fraction_scores, "percent paired", "accuracy", by="method")
    ax.set(
        xscale="log", xlabel="paired images (%)", ylabel="OOD accuracy (%)", ylim=(0, 100)
    )
    ax.set_xticks([5, 25, 100], ["5", "25", "100"])
    ax.legend(loc="lower right")
    show.figure(
        fig,
        "The effect of the fraction of images that are paired, with $\\lambda$ fixed. Bands are "
        "95% intervals.",
        tolerance=0.06,
    )

# %% tags=["remove-input"]
if data:
    show.text(
        "This section is skipped on your data, because it varies the targeted augmentation."
    )
else:
    show.text(
        "With a quarter of the images paired, LAM's gain over ERM+DA is {quarter:+.0f} points. "
        "With 5% it is {twentieth:+z.0f}: the penalty is then estimated from very few pairs in "
        "each batch.",
        quarter=lead(fraction_scores.query("target == 0.25"), "LAM", "ERM+DA").mean(),
        twentieth=lead(fraction_scores.query("target == 0.05"), "LAM", "ERM+DA").mean(),
        tolerance=12,
    )

# %% [markdown]
# ## When the pairs miss the shortcut
#
# So far the augmentation changed exactly the spurious feature. That requires prior knowledge of the problem.
# RandAugment requires none: it applies two random operations, such as a shear or a change of contrast. The
# paper's Table 8 tests it. But look at [](#figure-lam-sites) again. The augmented image is still
# recognizably *at the same site*, while its digit may be damaged. A model that classifies by site is already
# consistent on such pairs. This experiment uses the first three seeds, and methods that use no pairs are not refitted.

# %%
if not data:
    pair_methods = {
        name: method
        for name, method in methods.items()
        if isinstance(method, neural.AugmentedERM)
    }
    generic = experiment.choose(pair_methods, "generic", search=search, **job_options)
    generic_tasks = {"generic": experiment.make_task("generic")}
    generic_runs = experiment.run_methods(
        generic, generic_tasks, first_seeds, **job_options
    )
    unpaired_runs = reused_runs[~reused_runs.method.isin(pair_methods)]
    generic_runs = pd.concat([unpaired_runs, to_percent(generic_runs, METRICS)])

# %% tags=["remove-input"]
regularizers = [*CONSISTENCY_BASELINES, "LAM"]
if data:
    show.text(
        "This section is skipped on your data, because RandAugment requires raw images."
    )
else:
    show_scores(
        generic_runs,
        "generic",
        "Generic augmentation, with a new hyperparameter search for each method. Scores are in "
        "percent." + ("" if is_wilds else " Chance accuracy is 10."),
        tolerance=6,
    )
    show.text(
        "The best mean OOD accuracy is now {best:.0f}%, and LAM's gain over ERM+DA is {lam:+z.1f} "
        "points. For {zero_count} of the 6 regularizers, the search selected $\\lambda = 0$, which is "
        "ERM+DA. A regularizer enforces whatever invariance the pairs describe, useful or not.",
        best=generic_runs.groupby("method").accuracy.mean().max(),
        lam=lead(generic_runs, "LAM", "ERM+DA").mean(),
        zero_count=sum(generic[name].penalty == 0 for name in regularizers),
        tolerance=6,
    )

# %% [markdown]
# ## On WILDS
#
# With the data and a GPU, `-p scale paper -p dataset iwildcam` runs the same comparison on real
# camera traps; [the manual](../paper-scale.md) has the details. It needs `pip install ".[pretrained]"`.
#
# | | `iwildcam` | `camelyon17` |
# |---|---|---|
# | A site is | a camera | a hospital |
# | Network | a pretrained ResNet-50, at 448 pixels | a randomly initialized DenseNet-121, at 96 pixels |
# | Targeted augmentation | copy-paste: the animal on an empty frame, from a camera that recorded its species | stain color jitter: the same tissue, stained more or less strongly |
# | Checkpoint selected on | held-out images from the training cameras | the validation hospital |
# | Hyperparameters from | the authors' code, with $\lambda = 5$ for LAM | WILDS and its study of targeted augmentation |
#
# The authors' code has only ERM, ERM+DA and LAM, and only iWildCam. We reconstruct the rest, and search
# for every other $\lambda$ on the official validation sites.
#
# ## Claims
#
# The published scores come from the authors' public replies to their reviewers, which quote the paper's Tables 1, 2
# and 8, unless marked as from their code. ([The index](../papers/lam.md) says which version of the paper has these numbers.) The scores are for large pretrained networks on
# real photographs. On digits we test whether the same *orderings* appear, and such a verdict neither
# confirms nor refutes the published number. [The replication](replication.ipynb) has the test on real images.
# The claims' other regularizers are the four that the authors name: KL, JS, Logit and Feature. On your own data,
# no published claim is tested.


# %% tags=["remove-input"]
def make_experiment_claims():
    shared_fields = {"scope": scope, "region": above(0), "margin": 1}
    not_run_fields = {"scope": "not run", "data": "real"}
    published_score_fields = {
        "statement": "LAM reaches the published scores on iWildCam and Camelyon17.",
        "note": "These need the WILDS data and a large network.",
        **not_run_fields,
    }
    if is_wilds:
        published_score_fields = {
            "statement": f"LAM comes within 2 points of its published score on {experiment.title}, or above.",
            "scope": scope,
            "measure": f"its OOD {experiment.metric} with targeted augmentation, in percent",
            "values": runs[runs.method == "LAM"][experiment.metric],
            "region": at_least(experiment.config.published_score - 2),
        }
    best_baseline = find_best_baseline(runs, "macro F1")
    best_generic_baseline = find_best_baseline(generic_runs, "macro F1")
    generic_note = (
        ""
        if generic["LAM"].penalty
        else "LAM's search selected λ = 0, so LAM is ERM+DA here. "
    )
    return [
        Claim(
            statement="Targeted augmentation beats ERM.",
            where="LAM, iWildCam",
            published="macro F1 36.5 against 30.2",
            measure="macro F1 of ERM+DA minus that of ERM, in points",
            values=lead(runs, "ERM+DA", "ERM", "macro F1"),
            published_size={"iwildcam": 6.3}.get(dataset),
            tolerance=4,
            **shared_fields,
        ),
        Claim(
            statement="With targeted augmentation, LAM beats ERM+DA.",
            where="LAM, iWildCam and Camelyon17",
            published="macro F1 41.2 against 36.5; accuracy 93.5 against 90.5",
            measure="macro F1 of LAM minus that of ERM+DA, in points",
            values=lead(runs, "LAM", "ERM+DA", "macro F1"),
            published_size={"iwildcam": 4.7}.get(dataset),
            tolerance=1.5,
            **shared_fields,
        ),
        Claim(
            statement="Example-level matching beats distribution matching with DANN.",
            where="LAM, the comparison with DANN",
            published="clearly on PACS, iWildCam and Camelyon17; less so on ImageNet-9 and NICO",
            measure="mean accuracy of LAM and the four other regularizers minus that of DANN, with targeted augmentation, in points",
            values=np.mean(
                [lead(runs, name, "DANN") for name in ["LAM", *PUBLISHED_BASELINES]], axis=0
            ),
            tolerance=1.5,
            **shared_fields,
        ),
        Claim(
            statement="With targeted augmentation, LAM beats every other consistency regularizer.",
            where="LAM, Table 1",
            published="stated for iWildCam, without figures; on Camelyon17 the best regularizer has 94.8, and LAM 93.5",
            measure="macro F1 of LAM minus that of the best other regularizer, in points",
            values=lead(runs, "LAM", best_baseline, "macro F1"),
            tolerance=1,
            note="The best other regularizer is selected on the test scores, which biases the difference against LAM.",
            **shared_fields,
        ),
        Claim(
            statement="With generic augmentation, LAM beats ERM+DA.",
            where="LAM, Camelyon17",
            published="accuracy 89.0 against 84.3",
            measure="accuracy of LAM minus that of ERM+DA, in points",
            values=lead(generic_runs, "LAM", "ERM+DA"),
            published_size={"camelyon17": 4.7}.get(dataset),
            tolerance=6,
            note=generic_note
            + "Camelyon17's hospitals differ in stain, which color transformations can imitate.",
            **shared_fields,
        ),
        Claim(
            statement="With generic augmentation, LAM beats every other consistency regularizer.",
            where="LAM, iWildCam",
            published="macro F1 36.6 against 34.7 for JS, the second best",
            measure="macro F1 of LAM minus that of the best other regularizer, in points",
            values=lead(generic_runs, "LAM", best_generic_baseline, "macro F1"),
            published_size={"iwildcam": 1.9}.get(dataset),
            note=generic_note
            + "The best other regularizer is selected on the test scores.",
            tolerance=6,
            **shared_fields,
        ),
        Claim(
            where="LAM, iWildCam and Camelyon17",
            published="macro F1 41.2 (42.3 in the code); accuracy 93.5",
            **published_score_fields,
        ),
        Claim(
            statement="On ImageNet-9, LAM gains on mixed backgrounds with 5% of the images paired.",
            where="LAM, the authors' code",
            published="accuracy 76.56, against 75.20 for ERM+DA and 72.90 for ERM",
            note="This needs ImageNet-9 and a pretrained vision transformer. The section on the number of pairs has an analog on digits.",
            **not_run_fields,
        ),
        Claim(
            statement="On NICO, the best example-level matching method beats DANN.",
            where="LAM, Tables 1 and 2",
            published="by less than on PACS, iWildCam and Camelyon17; we have no figures",
            note="We have neither NICO nor the paper's protocol for it.",
            **not_run_fields,
        ),
        Claim(
            statement="On Camelyon17, example-level matching beats distribution matching with MDD, at every margin factor and learning rate tried.",
            where="LAM, the responses to reviews",
            published="accuracy 94.8, against at most 83.14 for margin factors from 1 to 6",
            note="This needs Camelyon17, and the library has no margin disparity discrepancy (MDD).",
            **not_run_fields,
        ),
    ]


show.claims(
    *(make_advantage_claims(runs, ["LAM"], "ERM+DA") if data else make_experiment_claims()),
    *make_advantage_claims(runs, user_methods, "ERM+DA"),
    paper="LAM",
    data="real" if data or is_wilds else "generated",
)

# %% [markdown]
# ## What to take away
#
# - Choose the augmentation first. The pairs determine *which* invariance the model learns; the regularizer
#   determines only how strongly it is enforced.
# - Consistency regularization uses information that ERM+DA and DANN discard: which samples form a pair. Here
#   LAM beat ERM+DA with targeted pairs, but the advantage of example-level matching over DANN is inconclusive.
# - Put 0 in every grid. With generic pairs the search selected it for LAM and most other methods: no positive
#   $\lambda$ that we tried beat augmentation alone on the validation sites. A tie with ERM+DA then means that the penalty was rejected.
# - Each penalty has its own scale, so compare regularizers only after a hyperparameter search for each. After
#   that search, we could not show that LAM is the best of them.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Rescaling the features
#
# Multiply the features by $a > 0$ and divide $W$ by $a$. Which of the six penalties change? How can a
# network exploit that?

# %% [markdown] tags=["solution"]
# The logits are unchanged, and so is each attribution $W_{yu} f_u$. Only Feature changes, by the factor
# $a^2$. A network can drive that penalty toward zero by shrinking its features and growing its head, with no
# change in any prediction. Only weight decay and the limited number of steps prevent it.

# %% [markdown] tags=["exercise"]
# ### 2. The sum and its terms
#
# With $k$ feature units, show that Target logit is at most $k$ times LAM. Is there a bound the other way? Make
# `perturbed`, a copy of the features `f[:1]` with the same target logit but a LAM penalty above 1.

# %% tags=["exercise"]
perturbed = f[:1].clone()  # Change this.

# %% [markdown] tags=["solution"]
# With $d_u$ the change in each attribution, Cauchy–Schwarz gives $(\sum_u d_u)^2 \le k \sum_u d_u^2$. There is no
# bound the other way: raise one attribution and lower another.

# %% tags=["solution"]
units = W[y[0]].abs().topk(2).indices
perturbed = f[:1].clone()
perturbed[0, units] += torch.tensor([1.0, -1.0]) / W[y[0], units]

# %% tags=["check"]
logits, perturbed_logits = network.head(f[:1]), network.head(perturbed)
assert neural.target_logit_penalty(logits, perturbed_logits, y[:1]) < 1e-6, (
    "`perturbed` must have the same logit for the label as `f[:1]`."
)
assert neural.lam_penalty(f[:1], perturbed, W, y[:1]) > 1, (
    "The LAM penalty must exceed 1: change the attributions by more."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Put the training digits at random sites: set `shortcut = 0`. What happens to ERM's ID and OOD accuracies, and to
# the gain from targeted augmentation?

# %% [markdown] tags=["solution"]
# The site is now independent of the label, so ERM must use the digit. Its ID accuracy falls and its OOD
# accuracy rises. An augmented sample is now just one more training image, since every digit
# already appears at every site, and most of the gain disappears.
