# %% [markdown]
# # On digits, fine-tuning undoes SLW's gain in OOD detection
#
# A classifier learns the digits 0 to 5 from clean images. Once it is deployed, it receives three kinds of
# unlabeled image. **In-distribution (ID)** images are like the training set. **Covariate-shifted**
# images have the same classes but another input distribution: here, noise. **Semantic-shifted** images
# are of novel classes: the digits 6 to 9. The last two kinds are both **out-of-distribution (OOD)**.
# Classifying the second kind is **OOD generalization**, and rejecting the third is **OOD detection**.
# Can a model learn both from the unlabeled mixture, which is called **wild data** ([](#figure-slw-wild-data))?
#
# [Wang and Li (2024)](../references.md) report that {term}`SLW` does both better than methods built
# for either. They use CIFAR-10 and a wide residual network. We test the same comparisons on small
# digits, with the [loss of the last chapter](loss.ipynb). At [paper scale](../paper-scale.md) the same
# code runs on their data: CIFAR-10 is ID, CIFAR-10-C is covariate-shifted, and the house numbers of SVHN are
# semantic-shifted. It also runs on your own data. The [replication](replication.ipynb) has the test on CIFAR-10 that two cores can run.

# %% tags=["hide-input", "figure-slw-wild-data"]
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from sklearn.base import clone
from sklearn.preprocessing import normalize

from dgkit import SLW
from dgkit.companion import show, style
from dgkit.companion.claims import (
    Claim,
    above,
    at_least,
    at_most,
    below,
    make_advantage_claims,
)
from dgkit.data import wild_digits
from dgkit.errors import InputError
from dgkit.evaluation import auroc, fpr95
from dgkit.seeds import spawn_seeds
from dgkit.studies import lead, run_experiment, to_percent
from dgkit.studies.scale import Scale
from dgkit.studies.slw.experiment import (
    CIFAR_CORRUPTIONS,
    METRICS,
    PUBLISHED,
    CifarLoader,
    fit_wild,
    get_swapped_classes,
    score_variants,
    score_wild,
    search_hyperparameters,
)
from dgkit.studies.slw.methods import (
    AUTHORS_RECIPE,
    get_fine_tuning_params,
    get_shared_params,
    import_wild_methods,
    make_wild_methods,
)
from dgkit.studies.slw.user_task import split_wild_task
from dgkit.studies.user_inputs import load_user_data

COMPONENTS = {"known": "ID", "shifted": "covariate shift", "novel": "semantic shift"}
example = wild_digits(random_state=0).wild
fig, axes = style.subplots(3, 1, height=2.3)
for ax, (component, name) in zip(axes, COMPONENTS.items(), strict=True):
    mask = example.domains == component
    ax.imshow(np.hstack(example.X[mask][:12, 0]), cmap="gray_r")
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set_ylabel(f"{name}\n{mask.mean():.0%}", rotation=0, labelpad=42, va="center")
show.figure(
    fig,
    "The three components of the wild data, and their mixing proportions. A method gets the "
    "images shuffled, with neither the component nor the class.",
)

# %% tags=["parameters"]
seed: int = 0  # Seeds the splits, the weights and the batches.
repeats: int = 5  # The number of repetitions, each with its own seed.

# An MLP trains for 600 steps, and a wide residual network for 1,000 epochs.
scale: str = "book"  # An MLP on small digits, or a wide residual network on CIFAR-10.

corruption: str = "noise"  # The covariate shift of the images.

# CIFAR-10-C has its own five severities.
severity: float = 0.4  # The severity of the corruption, at book scale.

search: bool = False  # At book scale, whether to repeat the hyperparameter search.

# Any other value marks the claims as reduced.
steps: int = 0  # The training steps of each fit, or 0 for the scale's default.

# Each needs score_samples, predict_proba or decision_function.
extra_methods: str = ""  # Your classifiers, as package.module:Class, comma-separated.

data: str = ""  # Your table or image directory, to use instead of the digits.
label: str = ""  # The label column of your table.
domain: str = ""  # The domain column of your table.

# If empty, the last in sorted order.
shifted_domain: str = ""  # The domain of your data that is the covariate shift.

# If empty, the last in sorted order.
novel_class: str = ""  # The class of your data that is the semantic shift.

data_dir: str = ""  # At paper scale, the directory of CIFAR-10, CIFAR-10-C and SVHN.

# If empty, dgkit's cache.
checkpoint_dir: str = ""  # The directory of finished fits and paper-scale checkpoints.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "slw/wild",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 30),
    scale=["book", "paper"],
    corruption=["noise", "impulse", "blur", "haze"],
    severity=(0, 1),
    steps=(0, 1000000),
)

# %% tags=["hide-input"]
plan = Scale(scale, steps, checkpoint_dir)
if plan.is_paper and search:
    raise InputError(
        "search is for book scale. Paper scale has the published hyperparameters."
    )
if plan.is_paper and data:
    raise InputError("data is for book scale. Paper scale uses CIFAR-10, from data_dir.")
if not data and (label or domain or shifted_domain or novel_class):
    raise InputError("label, domain, shifted_domain and novel_class require data.")
user_methods = import_wild_methods(extra_methods, plan)

# CIFAR-10's views have no noise, so training domains made with the test corruption
# would leak it.
domain_corruption = "blur" if plan.is_paper and corruption != "blur" else "noise"

# %% [markdown]
# ## The task and its scores
#
# The wild distribution is a mixture, with the paper's proportions $\pi_c = 0.5$ and $\pi_s = 0.1$:
#
# $$P_\text{wild} = (1 - \pi_c - \pi_s)\, P_\text{in} + \pi_c\, P_\text{out}^\text{covariate} + \pi_s\, P_\text{out}^\text{semantic}.$$ (slw-wild-mixture)
#
# In the code these three components are `known`, `shifted` and `novel`. At book scale we have 750 labeled images and
# 1,500 wild ones, and test on others. **ID accuracy** and **OOD accuracy** are the accuracies on ID and on
# covariate-shifted test samples. For detection, a method gives each sample an **in-distribution score**, and we compare
# ID with semantic-shifted samples.
#
# - **FPR95**, the false positive rate at a true positive rate of 95%: set the threshold so that 95% of the ID samples
#   are accepted. What fraction of the semantic-shifted ones is accepted too? Lower is better. Some papers take OOD as the positive
#   class, and get another number.
# - **AUROC**, the area under the ROC curve: the probability that an ID sample scores higher than a semantic-shifted
#   one. Chance is 50%.
#
# To use your own table or image directory, set `data`, and for a table `label` and `domain`. It needs three classes or more.
# `shifted_domain` is then the covariate shift and `novel_class` the semantic shift, and neither occurs in the labeled set. The
# labeled, wild and test sets are disjoint.

# %%
if data:
    user_data, notes = load_user_data(data, label, domain)
    shifted_domain = shifted_domain or str(user_data.domain_names[-1])
    novel_class = novel_class or str(user_data.counts().columns[-1])
    load_task = partial(split_wild_task, user_data, shifted_domain, novel_class)
elif plan.is_paper:
    load_task = CifarLoader(CIFAR_CORRUPTIONS[corruption], data_dir, plan.complete)
else:
    load_task = partial(wild_digits, corruption=corruption, severity=severity)
task = load_task(random_state=seed)
labeled, wild, test = task

# %% tags=["remove-input"]
if data:
    show.text(
        "**This run uses your data.** The covariate shift is the domain {domain}, and the "
        "semantic shift is the class {label}. There are {labeled:,} labeled samples, {wild:,} "
        "wild ones and {test:,} for testing. The wild set repeats samples where its proportions "
        "require it. The views are Gaussian noise on the standardized features, EQRM and "
        "SharpDRO get your source domains, and the hyperparameters are those selected on digits.",
        domain=shifted_domain,
        label=novel_class,
        labeled=len(labeled),
        wild=len(wild),
        test=len(test),
    )
    for note in filter(None, notes):
        show.text("{note}", note=note)

# %% [markdown]
# SLW trains an embedding on augmented **views**: small rotations, translations, changes of brightness, and noise. A **linear
# probe**, which is a linear classifier, predicts the class from the embedding, which is then *frozen*: it is trained no further. The in-distribution score is the negative **k-NN distance**: that to the tenth
# nearest labeled sample, between embeddings of unit norm. (At paper scale the views are crops,
# flips and color jitter, and $k = 50$.)
#
# We build two versions of SLW, the book's variant and the authors' recipe, which the next section compares. `eta_l` is the weight $\eta_l$ of the supervised edges, `cross`
# the factor before $L_4$ in [](#slw-spectral-loss), and `n_components=0` omits the projection layer. `make_wild_methods` supplies the baselines. Then we fit the book's variant, and compute its FPR95 from the definition.

# %%
shared_params = get_shared_params(plan)  # The steps, the batch size and the views.
book_variant = SLW(
    eta_l=0.5, cross=2, n_components=0 if plan.is_paper else None, **shared_params
)
authors_recipe = SLW(
    eta_l=0.5 if plan.is_paper else 0.1,
    cross=4,
    n_components=0,
    **get_fine_tuning_params(plan),
    **shared_params,
)
slw_methods = {"SLW": book_variant, AUTHORS_RECIPE: authors_recipe}
methods = make_wild_methods(plan) | slw_methods | user_methods
job_options = plan.get_job_options()
if not plan.is_paper:
    to_tune = methods if search else user_methods
    methods |= search_hyperparameters(to_tune, seed, **job_options)

# A dgkit.SLW gets the shared backbone, and then fit(X, y, wild=wild.X) is called.
slw = fit_wild(methods["SLW"], task, seed)
id_scores = slw.score_samples(test.X)  # slw.is_novel compares it with a threshold.

known, shifted, novel = (test.domains == component for component in COMPONENTS)
descending = np.sort(id_scores[known])[::-1]
threshold = descending[math.ceil(95 * len(descending) / 100) - 1]
false_positive_rate = np.mean(id_scores[novel] >= threshold)
assert false_positive_rate == fpr95(id_scores[known], id_scores[novel])

# %% tags=["remove-input"]
show.text(
    "On the first seed, the threshold that accepts 95% of the ID test samples also accepts "
    "{rate:.0f}% of the semantic-shifted ones. That is this model's FPR95.",
    rate=100 * false_positive_rate,
    tolerance=8,
)

# %% [markdown]
# ## The baselines
#
# Every baseline gets SLW's {term}`backbone`, initial weights, training steps and labeled samples. All but plain ERM
# get the same views too.
#
# | method | wild data | objective | in-distribution score |
# |---|---|---|---|
# | {term}`ERM`, without or with views | no | cross-entropy | k-NN distance |
# | EQRM | no | a high quantile of the {term}`risk` over {term}`domains <domain>` | k-NN distance |
# | SharpDRO | no | a flat minimum for the worst domain | k-NN distance |
# | outlier exposure | yes | a uniform prediction on every wild sample | maximum softmax probability (MSP) |
# | energy margin | yes | a high energy on every wild sample | energy |
# | WOODS | yes | reject as much wild data as possible, subject to accepting ID data | energy |
# | SCONE | yes | WOODS, with an energy margin on ID data | energy |
#
# The **energy** is the negative log-sum-exp of the {term}`logits <logit>`, and a low one indicates ID. So it is negated to give a score, like the k-NN distance. EQRM and SharpDRO need domains, so we corrupt their
# images with four levels of mild noise. At paper scale the levels are of a corruption that the test does not use.
#
# Each method selected one {term}`hyperparameter` from three or four values, on a proxy task with other ID digits and another corruption. The grids of the two
# penalties on wild data, and of SharpDRO's radius, include 0. EQRM selected the quantile 0.5, at which it minimizes the mean risk of its domains.
# SCONE selected its smallest margin. Its grid omits 0, which is WOODS, so compare SLW with both rows. At paper scale
# the hyperparameters are the published ones. As in the code of SCONE's authors, SCONE's cross-entropy is constrained to at most twice that of a trained classifier: here,
# of ERM with views on the first seed. WOODS has a constant limit, as both had on the proxy task.
#
# SLW has two versions, each with its own row of results.
#
# - The row **SLW, authors' recipe** follows their code. The loss has the [factor 4](loss.ipynb#expand-the-square) and acts on the backbone's output, and then the whole
#   network is **fine-tuned** by cross-entropy. The paper's claims are judged on this row.
# - The row **SLW** is this book's variant, and the default of `dgkit.SLW`. It has the loss of [](#slw-theorem-3-1) and a linear projection layer, and its embedding stays frozen.
#
# **The book's variant was chosen after pilot runs on the very task below**, in which we saw the test scores of frozen and fine-tuned
# networks, with both factors. That favors it over the authors' recipe and the baselines, so its advantage over them is optimistic.
#
# The {term}`ablations <ablation>` fine-tune the book's variant, stop the authors' recipe before its fine-tuning, or remove the supervised edges. Two more rows give plain ERM the other two scores.
#
# `extra_methods` adds your classifiers, with a search over three values at book scale. A dgkit network gets the same backbone, steps and views. Any other
# classifier gets flattened samples. Without `score_samples`, its in-distribution score is its largest probability or decision value.

# %%
erm_with_views = fit_wild(methods["ERM with views"], task, seed)
methods["SCONE"].set_params(max_risk=2 * float(erm_with_views.history_.loss.iloc[-1]))
methods["SLW, no supervised edges"] = clone(methods["SLW"]).set_params(eta_l=0)

# These variants differ from their parent only after its training, which they share.
post_training_variants = {
    "SLW, fine-tuned": ("SLW", get_fine_tuning_params(plan)),
    "SLW, authors' loss, frozen": (AUTHORS_RECIPE, {"finetune": 0}),
    "ERM, MSP": ("ERM", {"familiarity": "softmax"}),
    "ERM, energy": ("ERM", {"familiarity": "energy"}),
}
variants = {name: {name: method} for name, method in methods.items()}
for name, (parent, params) in post_training_variants.items():
    variants[parent][name] = clone(methods[parent]).set_params(**params)

seeds = spawn_seeds(seed, repeats)
tasks = {"wild": partial(score_variants, partial(score_wild, load_task, domain_corruption))}
runs = run_experiment(variants, tasks, seeds, **job_options)
runs = to_percent(runs.assign(method=runs.variant), runs.select_dtypes(float))

# %% tags=["remove-input"]
show.results(
    runs.melt(["method", "seed"], METRICS, "metric", "percent"),
    "your-data" if data else "cifar" if plan.is_paper else "digits",
    "This run, in percent, as mean ± standard deviation over the seeds. Lower is better for FPR95 "
    "only.",
    rows="method",
    columns="metric",
    value="percent",
    tolerance=8,
)
if data:
    show.text("The authors' results are omitted, because they are for other data.")
else:
    show.table(
        PUBLISHED,
        "published",
        "The authors' results, in percent. CIFAR-10 is ID, CIFAR-10-C is covariate-shifted and "
        "SVHN is semantic-shifted.",
        digits=2,
    )

# %% tags=["remove-input"]
means = runs.groupby("method")[METRICS].mean()
show.text(
    "With no wild data, the views alone take OOD accuracy from {erm:.0f}% to {views:.0f}%. The "
    "authors' recipe has {recipe:.0f}%, and the book's variant {slw:.0f}%. FPR95 is "
    "{views_fpr:.0f}% with views alone, and {scone_fpr:.0f}% for SCONE. With the authors' loss it "
    "is {frozen_fpr:.0f}% before fine-tuning and {recipe_fpr:.0f}% after. With the theorem's it is "
    "{slw_fpr:.0f}% before and {fine_tuned_fpr:.0f}% after. Cross-entropy has no reason to keep "
    "a direction for classes that it never sees.",
    erm=means["OOD accuracy"]["ERM"],
    views=means["OOD accuracy"]["ERM with views"],
    recipe=means["OOD accuracy"][AUTHORS_RECIPE],
    slw=means["OOD accuracy"]["SLW"],
    views_fpr=means.FPR95["ERM with views"],
    scone_fpr=means.FPR95["SCONE"],
    frozen_fpr=means.FPR95["SLW, authors' loss, frozen"],
    recipe_fpr=means.FPR95[AUTHORS_RECIPE],
    slw_fpr=means.FPR95["SLW"],
    fine_tuned_fpr=means.FPR95["SLW, fine-tuned"],
    tolerance=8,
)

# %% [markdown]
# Novel digits are much more like ID digits than house numbers are like CIFAR-10: ours is a *near-OOD* task, and the paper's is *far-OOD*. So compare
# results on digits with the paper's by the ranking of the methods, not by the values.
#
# ## Inside the embedding
#
# From here to the claims, SLW is the book's variant, whose frozen embedding is the nearer to the one that the theory describes.
# To plot an embedding in [](#figure-slw-test-embeddings), give each known class a vertex of a regular polygon. Plot each test sample at the sum of the vertices, weighted
# by its cosine similarity with each class's mean embedding. A sample that resembles no class, or all of
# them equally, is at the center. [](#figure-slw-scores) shows the same samples' in-distribution scores.

# %% tags=["hide-input", "figure-slw-test-embeddings"]
models = {"ERM with views": erm_with_views, "SLW": slw}
angles = np.linspace(0, 2 * np.pi, len(slw.classes_), endpoint=False)
vertices = np.column_stack([np.sin(angles), np.cos(angles)])
fig, axes = style.subplots(1, 2, height=4.2, sharex=True, sharey=True)
for ax, (name, model) in zip(axes, models.items(), strict=True):
    z = normalize(model.features(labeled.X))
    centroids = normalize([z[labeled.y == y].mean(axis=0) for y in slw.classes_])
    positions = normalize(model.features(test.X)) @ centroids.T @ vertices
    for index, (component, legend_label) in enumerate(COMPONENTS.items()):
        points = positions[test.domains == component][:400]
        ax.scatter(*points.T, s=9, lw=0, alpha=0.6, label=legend_label, **style.look(index))
    for y, vertex in zip(slw.classes_, vertices, strict=True):
        ax.text(*1.2 * vertex, y, size=13, ha="center", va="center", parse_math=False)
    ax.set(title=name, aspect="equal", xlim=(-1.3, 1.3), ylim=(-1.3, 1.35))
    ax.axis("off")
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=2
)
show.figure(
    fig,
    "Test samples in two embeddings. SLW's loss favors orthogonal embeddings for different "
    "classes, which would put known classes at the vertices and novel ones at the center.",
    tolerance=0.05,
)

# %% tags=["hide-input", "figure-slw-scores"]
fig, axes = style.subplots(1, 2, height=3.1, sharey=True)
for ax, (name, model) in zip(axes, models.items(), strict=True):
    scores = model.score_samples(test.X)
    for index, (component, legend_label) in enumerate(COMPONENTS.items()):
        sns.histplot(
            scores[test.domains == component],
            bins=np.linspace(scores.min(), 0, 31),
            stat="percent",
            element="step",
            alpha=0.15,
            color=style.COLOURS[index],
            linestyle=["-", "--", ":"][index],
            linewidth=1.8,
            label=legend_label,
            ax=ax,
        )
    ax.axvline(model.threshold_, color=style.BLACK, lw=1, label="threshold")
    ax.set(title=name, xlabel="in-distribution score")
axes[0].set_ylabel("samples of the component (%)")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
show.figure(
    fig,
    "The scores of the test samples. Those to the left of the threshold are rejected. It was "
    "calibrated on held-out labeled samples, to accept 95% of ID samples.",
    tolerance=0.15,
)

# %% tags=["remove-input"]
columns = {f"rejected {component}": name for component, name in COMPONENTS.items()}
detectors = ["ERM with views", "WOODS", "SCONE", "SLW", AUTHORS_RECIPE, *user_methods]
rejections = (
    runs[runs.method.isin(detectors)]
    .rename(columns=columns)
    .melt(["method", "seed"], list(columns.values()), "component", "rejected")
    .dropna()
)
show.results(
    rejections,
    "refusals",
    "The percentage of each component's test samples that a method's own threshold rejects.",
    rows="method",
    columns="component",
    value="rejected",
    tolerance=10,
)
if np.isinf(slw.threshold_):
    show.text(
        "Too few labeled samples were held out to calibrate a threshold, so none rejects."
    )
slw_runs = runs[runs.method == "SLW"]
show.text(
    "SLW rejects {novel:.0f}% of the semantic-shifted samples. It also rejects **{shifted:.0f}% "
    "of the covariate-shifted samples**, which it should classify. None of the four usual metrics "
    "shows this, since accuracy ignores the threshold, and FPR95 ignores those samples.",
    novel=slw_runs["rejected novel"].mean(),
    shifted=slw_runs["rejected shifted"].mean(),
    tolerance=8,
)

# %% [markdown]
# ## What in the wild data helps?
#
# We replace one shifted component of [](#slw-wild-mixture) at a time by ID samples.

# %%
ablations = {"no covariate shift": {"shifted": 0}, "no semantic shift": {"novel": 0}}
tasks = {
    name: partial(score_wild, partial(load_task, **fractions), domain_corruption)
    for name, fractions in ablations.items()
}
mixture_runs = run_experiment({"SLW": methods["SLW"]}, tasks, seeds, **job_options)
mixture_runs = pd.concat(
    [slw_runs.assign(target="all three components"), to_percent(mixture_runs, METRICS)]
).rename(columns={"target": "wild data"})

# %% tags=["remove-input"]
show.results(
    mixture_runs.melt(["wild data", "seed"], METRICS, "metric", "percent"),
    "mixtures",
    "SLW with and without each shifted component of the wild data, in percent.",
    rows="wild data",
    columns="metric",
    value="percent",
    tolerance=8,
)
by_mixture = mixture_runs.pivot(index="seed", columns="wild data", values=METRICS)
fpr, accuracy = by_mixture["FPR95"], by_mixture["OOD accuracy"]
fpr_reduction = fpr["no semantic shift"] - fpr["all three components"]
accuracy_gain = accuracy["all three components"] - accuracy["no covariate shift"]
show.text(
    "Removing the semantic-shifted samples from the wild data changes FPR95 by {fpr:+z.0f} "
    "points. Removing the covariate-shifted ones changes OOD accuracy by {accuracy:+z.1f} points. "
    "The [graph](graph.ipynb) explains why the two need not be alike. For a novel class to get "
    "its own direction, it is enough that its vertices are in the graph. To classify "
    "covariate-shifted samples, *edges* must connect them to labeled ones, and only the "
    "augmentations can supply those.",
    fpr=fpr_reduction.mean(),
    accuracy=-accuracy_gain.mean(),
    tolerance=8,
)

# %% [markdown]
# ## When the meaning changes
#
# SLW assumes covariate shift: $P(x)$ changes, and $P(y \mid x)$ does not. Under **concept shift**
# $P(y \mid x)$ itself changes. Suppose that after deployment two classes swap their labels.
#
# We need not train again. The wild data has no labels, so it is the same data as before, and gives
# the same model. We only score its predictions against the swapped labels.

# %%
concept = slw_runs.melt(
    ["seed", "swap rejected"], ["before swap", "after swap"], "labels", "accuracy"
)
concept = concept.rename(columns={"swap rejected": "rejected"})

# No prediction is correct under both labelings.
assert (slw_runs["before swap"] + slw_runs["after swap"] <= 100 + 1e-9).all()

# %% tags=["remove-input"]
first_class, second_class = map(str, get_swapped_classes(labeled))
show.text(
    "The swapped classes are {first} and {second}.", first=first_class, second=second_class
)
show.results(
    concept.melt(["labels", "seed"], ["accuracy", "rejected"], "outcome", "percent"),
    "concept-shift",
    "SLW on ID samples of the two classes, in percent. The swap turns every correct prediction "
    "into an error, and the rejection rate does not change.",
    rows="labels",
    columns="outcome",
    value="percent",
    tolerance=4,
)

# %% [markdown]
# No method that sees only unlabeled wild data can do better under both labelings, because it cannot distinguish
# them. Only new labels reveal a concept shift.
#
# ## Claims
#
# The paper's claims are judged on the authors' recipe, and each note gives the same difference for the book's variant. A verdict on digits
# does not decide a result on CIFAR-10. The network is small, the novel classes are near-OOD, and fine-tuning takes one step for every six
# of the spectral loss, where the authors' code takes fewer than one for every hundred. The [replication](replication.ipynb) is nearer to the paper's task.
# A few seeds give wide confidence intervals; raise `repeats` to narrow them.

# %% tags=["remove-input"]
scope = plan.get_scope("reconstructed", changed=not plan.is_paper)
book_fields = {"where": "This book", "scope": scope, "margin": 1}
paper_fields = {"where": "SLW, the results on CIFAR-10", "scope": scope}


def get_attribution(published):
    """Attribute a comparison to the paper, unless it is on the user's data."""
    if data:
        return paper_fields | {"where": "This book", "published": "nothing on your data"}
    return paper_fields | {"published": published}


def make_comparison_claim(baseline, metric, published=None):
    """Return the claim that the authors' recipe beats `baseline` in `metric`."""
    is_detection, table = metric == "FPR95", PUBLISHED[metric]
    ability = "detects novel classes" if is_detection else "classifies shifted data"
    is_paper_task = plan.is_paper and corruption == "noise" and baseline in table
    variant_difference = lead(runs, "SLW", baseline, metric).mean()
    return Claim(
        statement=f"SLW {ability} better than {baseline}.",
        measure=f"{metric} of the authors' recipe minus that of {baseline}, in points",
        values=lead(runs, AUTHORS_RECIPE, baseline, metric),
        region=below(0) if is_detection else above(0),
        margin=1,
        published_size=table["SLW"] - table[baseline] if is_paper_task else None,
        tolerance=8 if is_detection else 4,
        note=f"For the book's frozen variant the difference is {variant_difference:+.1f}.",
        **get_attribution(
            published or f"{metric} of {table['SLW']:.2f} against {table[baseline]:.2f}"
        ),
    )


def make_cifar_claim(statement, metric, region):
    """Return a claim about a published value, which only the paper's task can test."""
    fields = {
        "scope": "not run",
        "note": "It needs paper scale, with noise as the corruption.",
    }
    if plan.is_paper and corruption == "noise":
        fields = {
            "measure": f"SLW's {metric}, in percent",
            "values": runs[runs.method == AUTHORS_RECIPE][metric],
            "region": region,
            "note": "The margin of two points around the published value is ours.",
        }
    return Claim(
        statement=statement,
        published=f"{metric} of {PUBLISHED[metric]['SLW']}",
        **paper_fields | fields,
    )


show.claims(
    *(make_comparison_claim(name, "FPR95") for name in ("EQRM", "SharpDRO")),
    make_comparison_claim(
        "SCONE", "FPR95", "FPR95 of 0.13 against 10.86, as a review reports it"
    ),
    *(make_comparison_claim(name, "OOD accuracy") for name in ("EQRM", "SharpDRO")),
    make_comparison_claim(
        "SCONE",
        "OOD accuracy",
        "mixed, as reviews report it: 81.40 against 85.56 with Textures as the semantic shift, "
        "and 72.58 against 65.34 on ImageNet-100",
    ),
    Claim(
        statement="SLW loses little ID accuracy.",
        measure="ID accuracy of the authors' recipe minus that of SharpDRO, in points",
        values=lead(runs, AUTHORS_RECIPE, "SharpDRO", "ID accuracy"),
        region=at_least(-2),
        tolerance=1,
        **get_attribution("93.10 against SharpDRO's 94.91"),
    ),
    *(
        Claim(
            statement=f"The book's frozen variant detects novel classes better than {name}.",
            published="the comparison with the baselines",
            measure=f"its FPR95 minus that of {name}, in points",
            values=lead(runs, "SLW", method, "FPR95"),
            region=below(0),
            tolerance=8,
            note="The variant was chosen after pilot runs on the digits.",
            **book_fields,
        )
        for name, method in {
            "the authors' recipe": AUTHORS_RECIPE,
            "SCONE": "SCONE",
        }.items()
    ),
    Claim(
        statement="The supervised edges improve OOD accuracy.",
        published="the ablation with no supervised edges",
        measure="OOD accuracy with them minus that without, in points",
        values=lead(runs, "SLW", "SLW, no supervised edges", "OOD accuracy"),
        region=above(0),
        tolerance=4,
        **book_fields,
    ),
    Claim(
        statement="Semantic-shifted samples in the wild data improve OOD detection.",
        published="the ablation of the wild data",
        measure="FPR95 with none of them minus that with 10%, in points",
        values=fpr_reduction,
        region=above(0),
        tolerance=8,
        **book_fields,
    ),
    Claim(
        statement="Covariate-shifted samples in the wild data improve OOD accuracy.",
        published="the ablation of the wild data",
        measure="OOD accuracy with 50% of them minus that with none, in points",
        values=accuracy_gain,
        region=above(0),
        tolerance=3,
        **book_fields,
    ),
    make_cifar_claim(
        "On CIFAR-10-C, SLW classifies noisy images well.", "OOD accuracy", at_least(84.62)
    ),
    make_cifar_claim(
        "Trained on CIFAR-10, SLW rejects nearly all of SVHN.", "FPR95", at_most(2.13)
    ),
    Claim(
        statement="SLW's advantage carries over to four more sets of novel images.",
        where="SLW, Tables 1 and 2",
        published="a mean FPR95 8.34 below SCONE's over five sets, as a review reports it",
        scope="not run",
        note="The library has no loader for Textures, LSUN-C, LSUN-R or Places365.",
    ),
    Claim(
        statement="On ImageNet-100, SLW classifies shifted images better than SCONE.",
        where="SLW, Appendix E.2",
        published="OOD accuracy of 72.58 against 65.34, as a review reports it",
        scope="not run",
        note="The library has no task for ImageNet-100 with iNaturalist as the semantic shift.",
    ),
    Claim(
        statement="On Office-Home, SLW is competitive under domain shift.",
        where="SLW, Appendix E.3",
        published="a table that we do not have; the authors' responses refer to it",
        scope="not run",
        note="We know neither its protocol nor its baselines, and the library has no such task.",
    ),
    *(
        replace(claim, statement=f"In {metric}, {claim.statement}", margin=1)
        for metric in ("OOD accuracy", "AUROC")
        for claim in make_advantage_claims(runs, user_methods, "SLW", metric)
    ),
    paper="SLW",
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - Unlabeled wild data can teach a model what to reject, if the novel classes occur in it.
#   WOODS learned that about as well as the book's variant of SLW.
# - Fine-tuning sees only the known classes. Here it undid the gain in detection, with either loss, so compare the detector before and after.
# - Give the baselines the same augmentations. Much of the apparent OOD generalization comes from them.
# - Check the rejection rate under covariate shift. A correct prediction is of no use if the detector rejects the sample.
# - Unlabeled data cannot reveal a concept shift.
#
# Next, the [replication](replication.ipynb) takes the same comparison to CIFAR-10.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. What does the threshold promise?
#
# `threshold_` is the $j$-th lowest score of $n$ held-out ID samples, with $j = \lfloor 0.05\,(n + 1) \rfloor$. Show
# that a new ID sample is rejected with probability at most 5%. Why may we not use the
# training samples, and why does the guarantee not extend to covariate-shifted ones?

# %% [markdown] tags=["solution"]
# The new score and the $n$ held-out scores are {term}`exchangeable`, so the new one is equally likely to take each of
# the $n + 1$ ranks. It is rejected only if it takes one of the lowest $j$, which has probability
# $j / (n + 1) \le 0.05$. Training samples were pulled together by the loss and are their own nearest neighbors, so they score too
# high. Covariate-shifted samples come from another distribution. Neither is exchangeable with a new ID sample.

# %% [markdown] tags=["exercise"]
# ### 2. A harder score
#
# The detector should accept covariate-shifted samples too. Compute `shifted_auroc`, SLW's AUROC for covariate-shifted against
# semantic-shifted samples, as a fraction. You have the test samples' `id_scores`, and the masks `shifted` and `novel`.

# %% tags=["exercise"]
shifted_auroc = 0.5  # Replace this.

# %% tags=["solution"]
shifted_auroc = auroc(id_scores[shifted], id_scores[novel])
show.text(
    "It is {shifted:.0f}%, where ID against semantic shift gives {known:.0f}%.",
    shifted=100 * shifted_auroc,
    known=100 * auroc(id_scores[known], id_scores[novel]),
    tolerance=6,
)

# %% tags=["check"]
ordered = np.sort(id_scores[novel])
ranks = [ordered.searchsorted(id_scores[shifted], side) for side in ("left", "right")]
assert np.isclose(shifted_auroc, np.mean(ranks) / novel.sum(), atol=1e-3), (
    "`shifted_auroc` is the fraction of pairs whose shifted sample scores higher."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# The views include mild noise, and the corruption is strong noise. What does
# [](#slw-theorem-4-1) lead you to expect from a corruption that no augmentation resembles? Set
# `corruption = "haze"` and `severity = 0.8`.

# %% [markdown] tags=["solution"]
# Then $\alpha$ is small: few edges connect covariate-shifted images to clean ones, and the domain cut has little weight. The
# hazy images get directions of their own, just as a novel class does. Expect a low OOD accuracy, and
# a threshold that rejects most of them. To SLW, a shift is covariate only if augmentations connect its samples to labeled ones.
