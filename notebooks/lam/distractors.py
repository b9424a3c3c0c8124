# %% [markdown]
# # LAM is not the only regularizer that helps with distractors
#
# A photograph labeled "zebra" may have an impala in the corner: a **distractor**, an object of another
# class. Cut out the zebra and paste it elsewhere, and the impala is gone. The two images share their
# semantics about zebras, but not about impalas. Should a model have to make the same prediction for both?
#
# [Gao et al. (2024)](../references.md) say no, and that is their argument for {term}`LAM`: it matches only the
# features' contributions to the {term}`logit` of the pair's *label*, so it does not suppress the features of other classes. They test it on
# iWildCam-N, whose images hold more objects of other classes. We do not have its construction, so we build
# an analog ([](#figure-lam-distractors)). You need [the six consistency regularizers](regularizers.ipynb).

# %% tags=["hide-input", "figure-lam-distractors"]
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import gaussian_filter

from dgkit import ERM, LAM, neural
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_most, make_advantage_claims
from dgkit.data import background_digits
from dgkit.data.augment import BackgroundSwap
from dgkit.seeds import spawn_seeds
from dgkit.studies.lam.experiment import METRICS
from dgkit.studies.lam.methods import (
    CONSISTENCY_BASELINES,
    find_best_baseline,
)
from dgkit.studies.lam_wilds import make_pair_experiment
from dgkit.studies.protocol import lead, to_percent
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import import_methods

example = background_digits(distractor=True, random_state=0).train
x, mask = torch.tensor(example.data.X[:5]), torch.tensor(example.masks[:5])
torch.manual_seed(0)
fig, axes = style.subplots(2, 5, height=2.2, subplot_kw={"xticks": [], "yticks": []})
for ax, image in zip(
    axes.flat, [*x, *BackgroundSwap(example.backgrounds)(x, mask)], strict=True
):
    ax.imshow(image.permute(1, 2, 0).numpy(), interpolation="nearest")
for ax, label in zip(axes[0], example.data.y, strict=False):
    ax.set_title(f"label {label}")
axes[0, 0].set_ylabel("original")
axes[1, 0].set_ylabel("augmented")
show.figure(
    fig,
    "The label is the full-size digit. Every image also holds a distractor: a small digit of "
    "another class. The copy-paste augmentation changes the background, and removes the distractor.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the sites, the split and the training.
repeats: int = 4  # The number of seeds.
shortcut: float = 0.95  # The probability that a training digit is at its class's site.

# A subclass of AugmentedERM is trained on the pairs.
extra_methods: str = ""  # Your classifiers, as package.module:Class, comma-separated.

# On iWildCam the distractors are this book's, not those of iWildCam-N.
dataset: str = "digits"  # The data set. iWildCam requires paper scale.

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
    "lam/distractors",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 20),
    shortcut=(0, 1),
    dataset=["digits", "iwildcam"],
    scale=["book", "paper"],
    steps=(0, 1000000),
    size=(0, 1024),
    workers=(0, 64),
)

# %% [markdown]
# `experiment` holds the data and the training protocol for these parameters, as in the last chapter. With
# `distractor=True` it adds a distractor to every image.

# %%
run_scale, is_wilds = Scale(scale, steps, checkpoint_dir), dataset != "digits"
user_methods = import_methods(extra_methods, available=["pairs"], is_lazy=is_wilds)
options = {"backbone": backbone, "size": size, "workers": workers}
experiment = make_pair_experiment(
    dataset, data_dir or None, run_scale, shortcut, distractor=True, **options
)
job_options = run_scale.get_job_options(None if is_wilds else 0)
scope = run_scale.get_scope("reconstructed", changed=bool(backbone or size))

# %% [markdown]
# ## What each penalty forbids
#
# Take a network with three feature units and two classes, and omit JS, which behaves like KL.
# The label is class 0. Units 1 and 2 have a nonzero weight for it, and unit 3 only for class 1. We perturb
# the features in three ways, and compute each penalty.

# %%
W = torch.tensor([[1.0, -1, 0], [0, 1, 2]], dtype=float)
f, y = torch.tensor([[1.0, 2, 0]], dtype=float), torch.tensor([0])
perturbations = {
    "only the other class's unit changes": [0, 0, 3],
    "attributions cancel in the label's logit": [1, 1, 1],
    "attributions cancel in every logit": [2, 2, -1],
}

penalties = {}
for name, perturbation in perturbations.items():
    f_ = f + torch.tensor(perturbation)
    z, z_ = f @ W.T, f_ @ W.T
    penalties[name] = {
        "KL": neural.kl_penalty(z, z_),
        "Logit": neural.logit_penalty(z, z_),
        "Feature": neural.feature_penalty(f, f_),
        "Target logit": neural.target_logit_penalty(z, z_, y),
        "LAM": neural.lam_penalty(f, f_, W, y),
    }
    assert penalties[name]["LAM"] == (W[0] * (f - f_)).square().sum()
penalties = pd.DataFrame(penalties, dtype=float).T.rename_axis("perturbation")
assert penalties.LAM.iloc[0] == 0 < penalties.KL.iloc[0]

# %% tags=["remove-input"]
show.table(
    penalties,
    "gaps",
    "Each regularizer's penalty. Zero means that it allows the perturbation.",
    digits=2,
    tolerance=1e-12,
)

# %% [markdown]
# The first row of [](#lam-distractors-table-gaps) is the impala. A regularizer that ignores the label must match every class, so it
# penalizes the network for detecting a real impala. Yet in other images the impala *is* the label, and that
# unit is needed. LAM uses a **labeled pair**, whose members need to share only the evidence for its label, and lets the unit change.
#
# :::{prf:proposition} (When the LAM penalty is zero)
# :label: lam-zero-penalty
# LAM's penalty is zero if and only if each unit has $W_{yu} = 0$ or $f_u = \tilde f_u$. So equal features imply a
# zero penalty, and a zero penalty implies equal logits for $y$. It does not imply equal probabilities.
# :::
#
# **Why.** A sum of squares is zero only if each term is. The first row of [](#lam-distractors-table-gaps) proves the last statement.
#
# Two cautions follow. LAM is a *relaxation* of {term}`causal invariance`, so the paper's [](#lam-theorem-1) does not
# apply to it. And it is a weaker constraint only on the other classes. On the label's class it is stronger than logit matching, as
# the table's last two rows show. If no weight $W_{yu}$ is zero, its penalty vanishes only where that of feature matching
# does, and the two differ only in the weight of each unit.
#
# ## The experiment
#
# The protocol is that of the last chapter, with wider images and more training steps. Each method's grid is
# searched on 20 validation sites, and it is tested on 20 others. Distractors appear at all of them. The baselines are {term}`ERM`, and ERM+DA, which adds the augmented samples with no penalty. Book scale
# has one regularizer for each layer whose outputs can be matched over all classes: KL, Logit and Feature.
# It fits ERM with one seed. Paper scale adds JS and Target logit. `extra_methods` adds your own classifiers, as in the last chapter.
#
# With `-p scale paper -p dataset iwildcam`, the images are real, and the network and the {term}`hyperparameters <hyperparameter>` are
# [the paper's](../paper-scale.md); that needs `pip install ".[pretrained]"`. The distractors are still
# ours: each animal that has a mask gets one of another species behind it, at half size.

# %%
baselines = (
    list(CONSISTENCY_BASELINES) if run_scale.is_paper else ["KL", "Logit", "Feature"]
)
methods = {
    "ERM": ERM(),
    "ERM+DA": neural.AugmentedERM(),
    **{name: CONSISTENCY_BASELINES[name] for name in baselines},
    "LAM": LAM(),
    **user_methods,
}
selected = experiment.choose(methods, search=search, **job_options)

# %% [markdown]
# Besides the out-of-distribution (OOD) accuracy and {term}`macro F1`, we measure two things on each model.
#
# The **detection rate** says whether it still represents the distractor. Exclude the true class, and take the
# most probable of the others: how often is that the distractor's class? A model that ignores the distractor
# is right by chance: with ten digits, one time in nine.
#
# A **saliency map** says which pixels could change the evidence for the true class. It is the squared gradient
# of that class's logit, minus the mean logit, with respect to the image. We compute it for the first seed.


# %%
def compute_detection_rate(model, test, distractor_labels):
    probabilities = model.predict_proba(test.X)
    probabilities[model.classes_ == test.y[:, None]] = -1
    top_wrong_class = model.classes_[probabilities.argmax(axis=1)]
    return np.mean((top_wrong_class == distractor_labels)[distractor_labels >= 0])


def compute_saliency(model, images):
    maps, batch_size = [], max(1, 2**21 // images.X[0].size)
    codes = torch.tensor(model.classes_.searchsorted(images.y)).split(batch_size)
    for x, y in zip(torch.tensor(images.X).split(batch_size), codes, strict=True):
        z = model.network_(x.requires_grad_())
        (gradient,) = torch.autograd.grad((z[range(len(y)), y] - z.mean(1)).sum(), x)
        maps.append(gradient.square().sum(1))
    return torch.cat(maps).numpy()


def inspect_network(model, images):
    maps = compute_saliency(model, images)
    on_object = (maps * images.labeled_regions).sum((1, 2))
    width = maps.shape[-1]
    smoothed = gaussian_filter(maps[:4], width / 28, axes=(1, 2))
    stride = max(1, width // 56)  # Downsample large maps, since results are stored.
    return {
        "saliency on object": np.mean(on_object / maps.sum((1, 2)).clip(1e-30)),
        "saliency maps": smoothed[:, ::stride, ::stride].tolist(),
        "head": model.network_.head.weight.tolist(),
    }


def score_method(experiment, inspect, method, seed):
    model = experiment.fit_model(method, seed)
    scores = experiment.score_model(model, seed)
    if hasattr(model, "predict_proba"):
        test = experiment.get_split("test", seed)
        labels = experiment.get_distractor_labels(seed)
        scores["detection rate"] = compute_detection_rate(model, test, labels)
    if inspect and type(model) in (ERM, neural.AugmentedERM, neural.LogitMatching, LAM):
        scores |= inspect_network(model, experiment.get_masked_images(seed))
    return scores


def make_tasks(run_seed):
    return {"distractors": partial(score_method, experiment, run_seed == seed)}


seeds = spawn_seeds(seed, repeats)
# No claim concerns ERM, so at book scale it has only the seed of the saliency maps.
erm_seeds = seeds if run_scale.is_paper else seeds[:1]
erm_runs = experiment.run_methods(
    {"ERM": selected.pop("ERM")}, make_tasks, erm_seeds, **job_options
)
runs = experiment.run_methods(selected, make_tasks, seeds, **job_options)
runs = pd.concat([erm_runs, runs], ignore_index=True)
runs = to_percent(runs, [*METRICS, "detection rate", "saliency on object"])
inspected = runs[runs.seed == seed].set_index("method")

# %% tags=["remove-input"]
show.results(
    runs.melt(["method", "hyperparameter", "seed"], METRICS, "metric", "score"),
    "scores",
    f"Distractors on {experiment.title}. OOD accuracy and macro F1 at the test sites, and "
    "in-distribution (ID) accuracy on held-out images at the training sites, in percent.",
    rows=["method", "hyperparameter"],
    columns="metric",
    value="score",
    tolerance=4,
)

# %% tags=["hide-input"]
baseline_accuracy = runs[runs.method == "ERM+DA"].set_index("seed").accuracy
gains = runs.assign(gain=runs.accuracy - runs.seed.map(baseline_accuracy))
gains = gains[gains.method != "ERM"]
distractor_labels = experiment.get_distractor_labels(seed)
chance_rate = 100 / (len(np.unique(distractor_labels[distractor_labels >= 0])) - 1)

fig, (left, right) = style.subplots(1, 2, height=3, sharey=True)
style.intervals(left, gains, "gain", by="method")
style.intervals(right, gains, "detection rate", by="method", **style.look(1))
left.axvline(0, color=style.GREY)
right.axvline(chance_rate, color=style.GREY, linestyle="--")
left.set(title="Gain over ERM+DA", xlabel="OOD accuracy (points)")
right.set(title="Detection of the distractor", xlabel="detection rate (%)")
show.figure(
    fig,
    "Means and 95% intervals over seeds. The detection rate is how often the distractor's class "
    "is the most probable wrong class. The dashed line is its chance level.",
    tolerance=0.25,
)

# %% tags=["remove-input"]
mean_gains = gains.groupby("method").gain.mean()
detection_rates = runs.groupby("method")["detection rate"].mean()
show.text(
    "LAM's gain over ERM+DA is {lam:+.1f} points, and the other regularizers' gains range from "
    "{low:+.1f} to {high:+.1f}. The detection rate is {baseline_rate:.0f}% under ERM+DA, "
    "{lam_rate:.0f}% under LAM, and {logit_rate:.0f}% under logit matching. But detecting the "
    "distractor need not improve accuracy here. Ours is always smaller than the labeled object, so a "
    "network can learn to ignore small objects at little cost. A real impala in the corner is harder "
    "to distinguish from one that is the subject.",
    lam=mean_gains["LAM"],
    low=mean_gains[baselines].min(),
    high=mean_gains[baselines].max(),
    baseline_rate=detection_rates["ERM+DA"],
    lam_rate=detection_rates["LAM"],
    logit_rate=detection_rates["Logit"],
    tolerance=3,
)

# %% [markdown]
# ## Where each model looks
#
# A gradient measures local sensitivity, which is not the same as reliance on a feature, so read the maps of [](#figure-lam-saliency)
# as suggestive.

# %% tags=["hide-input", "figure-lam-saliency"]
images, plotted_methods = (
    experiment.get_masked_images(seed),
    ["ERM", "ERM+DA", "Logit", "LAM"],
)
fig, axes = style.subplots(4, 5, height=4, subplot_kw={"xticks": [], "yticks": []})
for index, (image_ax, *map_axes) in enumerate(axes[: len(images.y)]):
    extent = image_ax.imshow(
        images.X[index].transpose(1, 2, 0), interpolation="nearest"
    ).get_extent()
    image_ax.set_ylabel(f"label {images.y[index]}")
    for ax, name in zip(map_axes, plotted_methods, strict=True):
        saliency = np.array(inspected["saliency maps"][name][index])
        ax.imshow(
            saliency / (saliency.max() or 1),
            clim=(0, 1),
            cmap="magma",
            interpolation="bilinear",
            extent=extent,
        )
        ax.contour(images.object_masks[index], [0.5], colors="white", linewidths=0.5)
for ax, name in zip(axes[0], ["test image", *plotted_methods], strict=True):
    ax.set_title(name)
show.figure(
    fig,
    "Four test images, and each model's smoothed saliency map. Brighter pixels have a larger "
    "gradient, each map has its own scale, and the two objects are outlined.",
    tolerance=0.25,
)

# %% tags=["remove-input"]
on_object = inspected["saliency on object"]
show.text(
    "Four images prove little, so we also average over {count:,} of this seed's test images. The "
    "{region} has {erm:.0f}% of the saliency under ERM, {baseline:.0f}% under ERM+DA, "
    "{logit:.0f}% under logit matching and {lam:.0f}% under LAM. A uniform map would give {area:.0%}.",
    count=len(images.y),
    region="labeled animal" if is_wilds else "labeled digit's half of the image",
    area=images.labeled_regions.mean(),
    erm=on_object["ERM"],
    baseline=on_object["ERM+DA"],
    logit=on_object["Logit"],
    lam=on_object["LAM"],
    tolerance=6,
)

# %% [markdown]
# ## Claims
#
# The authors state their result for both kinds of augmentation. We test the targeted one, since
# [the generic one](regularizers.ipynb#when-the-pairs-miss-the-shortcut) does not change the {term}`spurious feature` of our digits. The verdicts
# concern our analog, and neither confirm nor refute the result on iWildCam-N. [The replication](replication.ipynb)
# compares the regularizers on real images, without distractors.

# %% tags=["remove-input"]
best_baseline = find_best_baseline(runs, "macro F1")
paper_fields = {
    "where": "LAM, iWildCam-N",
    "published": "only LAM beats ERM+DA; we have no figures",
    "scope": scope,
}
show.claims(
    Claim(
        statement="With distractors, LAM beats ERM+DA.",
        measure="macro F1 of LAM minus that of ERM+DA, in points",
        values=lead(runs, "LAM", "ERM+DA", "macro F1"),
        region=above(0),
        margin=1,
        tolerance=3,
        **paper_fields,
    ),
    Claim(
        statement="With distractors, no other consistency regularizer beats ERM+DA.",
        measure="macro F1 of the best other regularizer minus that of ERM+DA, in points",
        values=lead(runs, best_baseline, "ERM+DA", "macro F1"),
        region=at_most(0),
        margin=1,
        tolerance=3,
        note="Our analog is not iWildCam-N. The best other regularizer is selected on the test scores.",
        **paper_fields,
    ),
    Claim(
        statement="LAM retains more evidence for the distractor than logit matching does.",
        where="This book",
        published="it follows from the first row of the table of penalties, if training exploits it",
        scope=scope,
        measure="the detection rate of LAM minus that of Logit, in points",
        values=lead(runs, "LAM", "Logit", "detection rate"),
        region=above(0),
        margin=1,
        tolerance=3,
    ),
    Claim(
        statement="On iWildCam-N itself, only LAM beats ERM+DA, with either augmentation.",
        note="We have neither the data set nor its construction.",
        data="real",
        **paper_fields | {"scope": "not run"},
    ),
    *make_advantage_claims(runs, user_methods, "ERM+DA"),
    paper="LAM",
    data="real" if is_wilds else "generated",
)

# %% [markdown]
# ## What to take away
#
# - An {term}`augmentation` preserves the evidence for the label. It may destroy the evidence for other classes.
# - LAM uses the label to leave that evidence unconstrained, and constrains the label's own more strictly.
# - Expect that to help only where a distractor resembles a labeled object. If the two can be distinguished,
#   regularizers that suppress the distractor lose nothing. On our digits they too beat ERM+DA.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Count the constraints
#
# There are $c$ classes and $k > c$ feature units, and $W$ is in general position, except that only $j$ entries of row $y$
# are nonzero. For each penalty, how many independent linear equations on $f - \tilde f$ make it zero?

# %% [markdown] tags=["solution"]
# Feature needs $k$, and Logit $c$. KL and JS need $c - 1$, since a common shift of the logits changes no
# probability. Target logit needs one, and LAM $j$. So LAM imposes fewer constraints than logit matching
# only if the label relies on fewer than $c$ units.

# %% [markdown] tags=["exercise"]
# ### 2. Is the head sparse?
#
# LAM weights unit $u$ by $W_{yu}^2$. For the trained LAM model, compute `effective_units`: for each class, the
# effective number of units, or participation ratio, $(\sum_u W_{yu}^2)^2 / \sum_u W_{yu}^4$. Is it near 1, or near the
# number of units?

# %% tags=["exercise"]
head = torch.tensor(inspected["head"]["LAM"])  # W, of shape (classes, units).
effective_units = torch.zeros(len(head))  # Replace this.

# %% tags=["solution"]
effective_units = head.square().sum(1).square() / head.pow(4).sum(1)
show.text(
    "A class relies on about {mean:.0f} of the {unit_count} units.",
    mean=float(effective_units.mean()),
    unit_count=head.shape[1],
    tolerance=4,
)

# %% tags=["check"]
assert np.shape(effective_units) == (len(head),), (
    "`effective_units` must have one value for each class."
)
expected = (head.norm(2, dim=1) / head.norm(4, dim=1)) ** 4
assert np.allclose(effective_units.tolist(), expected.tolist(), rtol=1e-4), (
    "Both sums run over the units of one class."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `shortcut = 0` to remove the spurious correlation, so that the distractor is the only nuisance factor. Is ERM
# still less accurate than the methods that use pairs?

# %% [markdown] tags=["solution"]
# By far less. ERM now has to use the digits, and every training image teaches it to prefer the larger one.
# The augmented samples still help, because they show the labeled digit alone, and a regularizer identifies the
# digit that the two images share.
