# %% [markdown]
# # Replication: MESSI shows no gain at reduced scale
#
# Does {term}`aligning <alignment>` domains *within subsets* give a better classifier than aligning all of them, or none? The MESSI paper
# ([Nguyen et al. 2026](../references.md)) has two main results.
#
# 1. On PACS, with the vision transformer DeiT-S, MESSI beats empirical risk minimization (ERM). It also beats two controls that have its
#    {term}`mixture of experts`: **ERM-MoE**, with the cross-entropy alone, and **Global-MoE**, which aligns all pairs of domains equally.
# 2. When a fixed number of digits is split among more and more {term}`source domains <source domain>`, MESSI stays more accurate than {term}`CORAL`, which aligns them all.
#
# [The method](routing.ipynb) and [domain growth](growth.ipynb) explore these on small data. This chapter's protocol takes the whole
# data sets, at a size that a CPU can train. Its results come from a table with the scores of every fit.

# %% tags=["hide-input"]
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale as standardize

from dgkit import CORAL, ERM, MESSI
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above
from dgkit.companion.replication import Replication
from dgkit.data import DomainData, rotated_colored_digits
from dgkit.data.datasets.small_images import load_mnist
from dgkit.data.generators.subset_invariance import TARGET_ENVIRONMENT
from dgkit.data.pacs import load_pacs
from dgkit.evaluation import validation_mask
from dgkit.evaluation.statistics import compute_detectable_effect
from dgkit.seeds import spawn_seeds
from dgkit.studies import lead, to_percent
from dgkit.studies.messi.growth import PUBLISHED as PUBLISHED_GROWTH
from dgkit.studies.messi.growth import configure_for_sources
from dgkit.studies.messi.last_block import cache_tokens
from dgkit.studies.messi.routing import ACCURACY_COLUMNS, compute_routing_diagnostics
from dgkit.studies.protocol import fit_seeded, score_model
from dgkit.studies.user_inputs import set_shared_params

# %% tags=["hide-input", "figure-messi-published-results"]
PUBLISHED_PACS = pd.Series(
    {"ERM": 86.2, "ERM-MoE": 89.1, "Global-MoE": 87.1, "MESSI": 90.9}
)
GROWTH_SERIES = {
    "ERM": "ERM",
    "CORAL 1": "CORAL 1",
    "CORAL 500": "CORAL 500",
    "MESSI 0.01": "MESSI",
}


def plot_published_growth(ax):
    for index, name in enumerate(GROWTH_SERIES.values()):
        if name in PUBLISHED_GROWTH:
            ax.plot(PUBLISHED_GROWTH[name], label=name, **style.look(index))
    ax.set(xlabel="sources $K$", xticks=PUBLISHED_GROWTH.index, ylim=(46, 78))
    ax.set_ylabel("target accuracy (%)")
    ax.grid(True)


fig, (left, right) = style.subplots(1, 2, height=2.9)
left.plot(PUBLISHED_PACS, PUBLISHED_PACS.index, linestyle="", **style.look(6))
left.set(title="PACS", xlabel="mean target accuracy (%)", xlim=(85, 92), ylim=(3.5, -0.5))
left.grid(True)
plot_published_growth(right)
right.set_title("Rotated-Colored MNIST")
right.legend()
show.figure(
    fig,
    "The published results, from the paper's Tables 1, 4, 14 and 15. The number after CORAL is "
    "the weight of its penalty. The paper has no ERM curve.",
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the splits, the sampled sources and the networks.
repeats: int = 4  # The number of repetitions.
rerun: bool = False  # Whether to run the fits, instead of reading the committed scores.

# A rerun adds its scores to this file after each seed, and skips the fits that it has.
scores_file: str = ""  # A CSV file to use instead of the committed table.

data_dir: str = ""  # The data directory. If empty, DGKIT_DATA, or the download cache.

# A plain vision transformer in timm's format, or a directory with its files.
backbone: str = "timm/deit_small_patch16_224.fb_in1k"  # The pretrained network for PACS.

images_per_group: int = 0  # The most PACS images of a domain and class; 0 for all.
pacs_steps: int = 240  # The training steps of a fit on PACS.
digit_count: int = 70000  # The number of MNIST digits, in the sources and the target.
growth_steps: int = 800  # The training steps of a fit on the digits.
pool_size: int = 20  # The number of environments from which the sources are sampled.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "messi/replication",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 50),
    images_per_group=(0, 1000),
    pacs_steps=(1, 1000000),
    digit_count=(700, 70000),
    growth_steps=(1, 1000000),
    pool_size=(18, 80),
)

# %% [markdown]
# A `Replication` reads the table of scores, or runs the fits if `rerun` is set.

# %%
replication = Replication("messi/replication", rerun, scores_file)
seeds = spawn_seeds(seed, repeats)

# %% [markdown]
# ## The protocol
#
# ### Fitting and selection
#
# Both experiments follow the paper's rule for model selection. A fifth of each source domain is the validation set, and its accuracy,
# averaged over the sources, selects the checkpoint. The same score selects a penalty's weight, for each task and seed. Every grid has three weights, with 0 and the authors' value
# among them. ERM and ERM-MoE have no penalty, so they try three learning rates instead: the common one, and 0.3 and 3 times it. We also compare the methods at the authors' fixed weights and the common learning rate, where every method has one candidate.
#
# Within a seed, all methods share the validation samples, the batches, the optimizer and the {term}`backbone's <backbone>` initial weights. The code below scores one fit, and selects among the *candidates*, the fits with different {term}`hyperparameter` values.


# %%
def score_fit(sources, target, method, seed, sample_count=2000):
    """Fit `method`; return its scores, and diagnostics on at most `sample_count` samples."""
    is_validation = validation_mask(
        sources.y, sources.domains, 0.2, seed, sources.group_codes
    )
    method = set_shared_params(method, {"validation": is_validation})
    model = fit_seeded(method, sources, seed)
    row = {
        "validation": model.history_.score.max(),
        "step": model.best_step_,
        "accuracy": score_model(model, target)["accuracy"],
    }
    validation = sources[is_validation]
    return row | compute_diagnostics(model, validation, target, seed, sample_count)


def vary_learning_rate(name, method):
    """Return the three candidates of a method without a penalty, by name."""
    return {name: method} | {
        f"{name}, rate × {factor}": clone(method).set_params(
            learning_rate=factor * method.learning_rate
        )
        for factor in (0.3, 3)
    }


def select_candidates(runs, grids):
    """Return, for each method, task and seed, the candidate with the best validation score."""
    selected = []
    for name, candidates in grids.items():
        rows = pd.concat(runs[runs.method == candidate] for candidate in candidates)
        best = rows.loc[rows.groupby(["target", "seed"]).validation.idxmax()]
        selected.append(best.assign(candidate=best.method, method=name))
    return pd.concat(selected, ignore_index=True)


# %% [markdown]
# ### Information in the trained networks
#
# The paper's [argument](information.ipynb) is that alignment removes domain information $I(Z; D \mid Y)$ from the representation $Z$, and
# label information $I(Z; Y)$ with it. Here $I$ is {term}`mutual information`, and $H$ is entropy. The paper measures neither quantity: its Figure 1 plots accuracy. We bound both from below. For any classifier $q$, called a
# **probe**, the expected log-loss is at least the conditional entropy. So
#
# $$\begin{aligned} I(Z; D \mid Y) &= H(D \mid Y) - H(D \mid Z, Y) \\ &\ge H(D \mid Y) + \mathbb{E} \log_2 q(D \mid Z, Y), \end{aligned}$$ (messi-probe-bound)
#
# and likewise for $I(Z; Y)$. The probe is a logistic regression on the input of the network's last linear layer. It is fitted on half
# of a sample, and the bound is estimated on the other half. Domain information is measured on the validation set. Label information is measured on the {term}`target domain`, whose distribution does not
# change with the sources. Neither affects selection. A lower bound can show that information is present, but never that it is absent. Where there is little, a probe's own error makes the bound negative.


# %%
def estimate_information(features, labels, strata, seed):
    """Estimate a lower bound on I(features; labels | strata), in bits."""
    is_test = validation_mask(labels, strata, 0.5, seed)
    if not is_test.any() or len(set(labels)) < 2:
        return 0.0
    X = np.column_stack([standardize(features.astype(float)), pd.get_dummies(strata)])
    probe = LogisticRegression(alpha=features.shape[1] / 10, tol=1e-3, max_iter=1000)
    probabilities = probe.fit(X[~is_test], labels[~is_test]).predict_proba(X[is_test])
    test = pd.DataFrame({"label": labels, "stratum": strata})[is_test]
    likelihoods = probabilities[test.label.to_numpy()[:, None] == probe.classes_]
    frequencies = test.groupby(["stratum", "label"]).transform("size")
    frequencies = frequencies / test.groupby("stratum").transform("size")
    return float(np.log2(likelihoods / frequencies).mean())


# %% [markdown]
# `score_fit` calls `compute_diagnostics`, which applies that estimate to a trained network. The bounds are in [](#messi-replication-table-information) and [](#figure-messi-replication-growth).


# %%
def compute_representation(model, X):
    """Return the input of the network's last linear layer."""
    if isinstance(model, MESSI):
        return np.einsum("ne,neu->nu", model.routing(X), model.expert_outputs(X))
    return model.features(X)


def compute_diagnostics(model, validation, target, seed, sample_count):
    """Return both information bounds, and a mixture's routing diagnostics on `validation`."""
    rng = np.random.default_rng(seed)
    validation, target = (
        data[rng.permutation(len(data))[:sample_count]] for data in (validation, target)
    )
    row = compute_routing_diagnostics(model, validation) if isinstance(model, MESSI) else {}
    row["domain information"] = estimate_information(
        compute_representation(model, validation.X), validation.domains, validation.y, seed
    )
    row["label information"] = estimate_information(
        compute_representation(model, target.X), target.y, np.zeros(len(target)), seed
    )
    return {name: round(value, 5) for name, value in row.items()}


# %% [markdown]
# ### PACS
#
# Each of the four domains of PACS ([Li et al. 2017](../references.md)) is the target in turn, with all 9,991 images at 224 × 224 pixels. The paper trains all twelve blocks of
# DeiT-S ([Touvron et al. 2021](../references.md)). **We train only the last block and the head.** The output of the first eleven is computed once and cached, so a sample
# in the code below is the index of an image.
#
# The paper gives the alignment loss the weight 0.01. The authors' code averages Global-MoE's alignment loss where it sums MESSI's, which makes it
# [about fifty times weaker](routing.ipynb#the-paper-and-its-code). That is the weight 0.0002, and both methods try both. At weight 0 they are the same method.
# The code below builds the candidates and the tasks; their results are in [](#figure-messi-replication-pacs).

# %%
PENALTIES = [0, 0.0002, 0.01]
pacs_training = {
    "optimizer": "adam",
    "schedule": "constant",
    "learning_rate": 1e-3,
    "weight_decay": 1e-6,
    "batch_size": 96,
    "steps": pacs_steps,
    "checkpoints": 4,
}
pacs_head = {"reduction": "sum", "expert_hidden": 384}
make_mixture = partial(MESSI, **pacs_training, **pacs_head)
pacs_erm = vary_learning_rate("ERM", ERM(**pacs_training))
pacs_erm_moe = vary_learning_rate(
    "ERM-MoE", make_mixture(penalty=0, sparsity=0, balance=0, diversity=0)
)
pacs_methods = {
    **pacs_erm,
    **pacs_erm_moe,
    **{f"MESSI {weight}": make_mixture(penalty=weight) for weight in PENALTIES},
    **{
        f"Global-MoE {weight}": make_mixture(penalty=weight, weighting="global")
        for weight in PENALTIES[1:]
    },
}
pacs_grids = {
    "ERM": list(pacs_erm),
    "ERM-MoE": list(pacs_erm_moe),
    "Global-MoE": ["MESSI 0", *(f"Global-MoE {weight}" for weight in PENALTIES[1:])],
    "MESSI": [f"MESSI {weight}" for weight in PENALTIES],
}


def score_pacs(data, last_block, target_name, method, seed):
    method = set_shared_params(method, {"backbone": last_block, "progress": False})
    return score_fit(*data.hold_out(target_name), method, seed, sample_count=500)


def make_pacs_tasks(seed):
    images = load_pacs(per_cell=images_per_group or None, data_dir=data_dir)
    last_block = cache_tokens(images.X, backbone, data_dir)
    indices = np.arange(len(images))[:, None]
    data = DomainData(indices, images.y, images.domains, groups=images.group_codes)
    return {name: partial(score_pacs, data, last_block, name) for name in data.domain_names}


# %% [markdown]
# ### Domain growth
#
# [Rotated-Colored MNIST](#messi-algorithm-1) takes all 70,000 digits: a seventh form the target, and $K$ sources share the rest. As in the paper, the sources are
# sampled at random. The paper does not give the size of its pool. Ours is the smallest number of whole rotations that can supply 17 sources: 0° and 45°, with ten color
# correlations each. Each seed draws an order of the environments, and takes the first $K$.
#
# CORAL tries the smallest and the largest of the paper's five weights; at weight 0 it is ERM. Labels are flipped with probability 0.25, so accuracy lies between chance, 50%, and a ceiling of 75%.
# We score the target's clean labels, which gives the exact expectation over that noise ([](#messi-growth-exercise-1)). The results are in [](#figure-messi-replication-growth).

# %%
growth_training = {
    "optimizer": "adam",
    "schedule": "cosine",
    "learning_rate": 3e-3,
    "weight_decay": 0,
    "batch_size": 128,
    "steps": growth_steps,
    "checkpoints": 5,
}
growth_head = {"reduction": "sum", "iterations": 10}
growth_erm = vary_learning_rate("ERM", ERM(**growth_training))
growth_methods = {
    **growth_erm,
    **{f"CORAL {weight}": CORAL(penalty=weight, **growth_training) for weight in (1, 500)},
    **{
        f"MESSI {weight}": MESSI(penalty=weight, **growth_training, **growth_head)
        for weight in PENALTIES
    },
}
growth_grids = {
    "ERM": list(growth_erm),
    "CORAL": ["ERM", "CORAL 1", "CORAL 500"],
    "MESSI": pacs_grids["MESSI"],
}


def score_digits(sources, target, method, seed):
    method = configure_for_sources(method, len(sources.domain_names), seed, is_paper=False)
    row = score_fit(sources, target, set_shared_params(method, {"progress": False}), seed)
    return row | {"accuracy": 0.25 + 0.5 * row["accuracy"]}


def make_growth_tasks(seed):
    images, digits = load_mnist(data_dir, complete=digit_count == 70000)
    pooled = images[:digit_count].reshape(-1, 1, 14, 2, 14, 2).mean(axis=(3, 5))
    mnist, tasks = (pooled.round().astype(np.uint8), digits[:digit_count]), {}
    for source_count in PUBLISHED_GROWTH.index:
        data = rotated_colored_digits(
            source_count,
            target_noise=0,
            random_state=seed,
            mnist=mnist,
            pool_size=pool_size,
        )
        tasks[source_count] = partial(score_digits, *data.hold_out(TARGET_ENVIRONMENT))
    return tasks


# %% [markdown]
# ### Running it
#
# ```bash
# dgkit run messi/replication -p rerun true -p scores_file scores.csv --out replication
# ```
#
# This is sized for under two hours on two cores, and uses a GPU if there is one. It downloads [the data](../data.md) and DeiT-S, caches 1.5 GB of tokens, and resumes if it is interrupted.
# Without `rerun`, `get_scores` reads the committed table. Either way, the validation score then selects one candidate for each method, task and seed.

# %%
pacs_runs = replication.get_scores(
    "PACS",
    pacs_methods,
    make_pacs_tasks,
    seeds,
    backbone=backbone,
    images_per_group=images_per_group,
    **pacs_training | pacs_head,
)
growth_runs = replication.get_scores(
    "growth",
    growth_methods,
    make_growth_tasks,
    seeds,
    digit_count=digit_count,
    pool_size=pool_size,
    **growth_training | growth_head,
)

has_scores = len(pacs_runs) > 0 and len(growth_runs) > 0
if has_scores:
    percent_columns = ["validation", *ACCURACY_COLUMNS]
    pacs_runs = to_percent(pacs_runs, percent_columns)
    growth_runs = to_percent(growth_runs, percent_columns).astype({"target": int})
    pacs_selected = select_candidates(pacs_runs, pacs_grids)
    growth_selected = select_candidates(growth_runs, growth_grids)


# %% tags=["remove-input"]
replication.show_provenance()


def average_over_tasks(runs):
    return (
        runs.groupby(["method", "seed"], sort=False).mean(numeric_only=True).reset_index()
    )


def show_candidates(runs, grids, name, title):
    table = runs.groupby("method", sort=False)[["step", "validation", "accuracy"]].mean()
    for method, rows in select_candidates(runs, grids).groupby("method", sort=False):
        if len(grids[method]) > 1:
            counts = rows.candidate.value_counts().reindex(grids[method], fill_value=0)
            table[f"selected for {method}"] = counts.astype(object)
    show.table(
        table.rename(columns={"accuracy": "target"}).rename_axis("candidate"),
        name,
        f"Every candidate on {title}: the mean step of its best checkpoint, its validation and "
        "target accuracy (%), and the number of tasks and seeds in which it was selected. A step "
        "near the last suggests too short a training, and a largest weight that is usually "
        "selected, too short a grid.",
    )


# %% [markdown]
# ## Results on PACS
#
# A seed changes the validation split, the head's initial weights and the batches. The intervals cover those, and not the choice of images, domains or pretrained weights.
# Compare the *differences* between methods with the paper's: a network with one trained block should be less accurate than one with twelve.
# Where MESSI and Global-MoE both select weight 0 they are one fit, so read their difference with [](#messi-replication-table-pacs-candidates).

# %% tags=["hide-input", "figure-messi-replication-pacs"]
if has_scores:
    fig, (left, right) = style.subplots(1, 2, height=3)
    means = average_over_tasks(pacs_selected)
    baselines = PUBLISHED_PACS.index.drop("MESSI")
    differences = pd.concat(
        pd.DataFrame({"method": name, "difference": lead(pacs_selected, "MESSI", name)})
        for name in baselines
    )
    style.intervals(left, means, "accuracy", "method", label="this protocol")
    style.intervals(right, differences, "difference", "method")
    published_style = {"linestyle": "", **style.look(1)}
    left.plot(PUBLISHED_PACS, np.arange(4) + 0.15, label="published", **published_style)
    published_differences = PUBLISHED_PACS["MESSI"] - PUBLISHED_PACS[baselines]
    right.plot(published_differences, np.arange(3) + 0.15, **published_style)
    right.axvspan(-1, 1, color=style.GREY, alpha=0.15, linewidth=0)
    right.axvline(0, color=style.GREY, linewidth=1)
    left.set_xlabel("mean target accuracy (%)")
    right.set_xlabel("MESSI minus the baseline (points)")
    fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    show.figure(
        fig,
        "Accuracy on PACS with selected hyperparameters, and MESSI's paired difference from each baseline, "
        "with 95% intervals. A difference in the gray band, of one point, counts as none.",
    )

# %% tags=["remove-input"]
if has_scores:
    show.results(
        pd.concat([pacs_selected, average_over_tasks(pacs_selected).assign(target="mean")]),
        "pacs",
        "Accuracy (%) on each target, with checkpoints and hyperparameters selected on source validation.",
        rows="method",
        columns="target",
    )
    erm_by_target = pacs_selected.query("method == 'ERM'").groupby("target").accuracy.mean()
    show.text(
        "Chance is 14%, and ERM scores from {low:.0f}% to {high:.0f}% by target. A target near "
        "100% cannot show a gain. With these seeds, the smallest difference from ERM-MoE that "
        "the experiment would detect four times in five is {detectable:.1f} points; the "
        "published one is 1.8.",
        low=erm_by_target.min(),
        high=erm_by_target.max(),
        detectable=compute_detectable_effect(lead(pacs_selected, "MESSI", "ERM-MoE")),
    )
    show_candidates(pacs_runs, pacs_grids, "pacs_candidates", "PACS")

# %% [markdown]
# ### What the router does
#
# MESSI's explanation needs several experts in use. The **load** of an expert is its mean routing probability. With six experts, the largest load is 1/6 if they are balanced, and the loads' standard
# deviation reaches 0.373 if one expert takes everything. The paper's Table 17 reports 0.36, which implies that one expert takes nearly every sample ([](#messi-routing-exercise-2)).

# %% tags=["remove-input"]
if has_scores:
    columns = ["entropy", "load std", "max load", "cosine", "class NMI"]
    table = pacs_runs.groupby("method", sort=False)[columns].mean().dropna()
    table.loc["MESSI 0.01, published"] = {
        "entropy": 0.007,
        "load std": 0.36,
        "cosine": -0.002,
    }
    show.table(
        table,
        "routing",
        "Routing on the validation images: its entropy in nats, the standard deviation and the "
        "maximum of the loads, the mean cosine between experts' outputs, and the normalized mutual "
        "information (NMI) between an image's top expert and its class.",
        digits=3,
    )
    columns = ["full model", "router only", "experts only"]
    columns += ["domain information", "label information"]
    show.table(
        pacs_runs.groupby("method", sort=False)[columns].mean(),
        "information",
        "Validation accuracy (%) of each mixture, with each expert replaced by its mean output "
        "(*router only*), and with the routing replaced by its mean (*experts only*). Then the "
        "lower bounds in bits: domain information is at most 1.58, and label information 2.81.",
        digits=2,
    )

# %% [markdown]
# ## Results under domain growth
#
# Here a seed also changes the sources, the digits of each domain and the label noise. The curves of one seed share all of these, so paired differences can be far more precise than the bands suggest.
#
# Do not expect the shape of the published curves in [](#figure-messi-published-results). CORAL's are at chance with three and five sources, which is what happens when color predicts the label better than shape does. That is
# [so for the first environments](growth.ipynb#the-protocol-and-a-prediction), but rare for random ones ([](#messi-replication-exercise-1)). And in a random sample, the expected fraction of rotated digits does not depend on $K$.
# That leaves the number of domains as the main thing that changes, which is what the paper's argument is about.

# %% tags=["hide-input", "figure-messi-replication-growth"]
if has_scores:
    plotted = pd.concat(growth_runs[growth_runs.method == name] for name in GROWTH_SERIES)
    plotted = plotted.assign(method=plotted.method.map(GROWTH_SERIES))
    fig, axes = style.subplots(2, 2, height=5.8, sharex=True)
    plot_published_growth(axes[0, 0])
    axes[0, 0].set_title("Published")
    panels = {
        "accuracy": ("This protocol", "target accuracy (%)"),
        "domain information": ("Domain information, in the sources", "lower bound (bits)"),
        "label information": ("Label information, in the target", "lower bound (bits)"),
    }
    for ax, (column, (title, label)) in zip(axes.flat[1:], panels.items(), strict=True):
        style.curves(ax, plotted, "target", column, by="method")
        ax.set(title=title, xlabel="sources $K$", ylabel=label)
    for ax in axes[0]:
        ax.axhline(75, color=style.GREY, linestyle="--")
        ax.set(xlabel="", ylim=(46, 78))
    fig.legend(*axes[0, 1].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    show.figure(
        fig,
        "A fixed budget of digits among more sources, at the authors' weights, with 95% intervals. "
        "The dashed line is the ceiling. Label information is about the clean label, and is at "
        "most one bit.",
    )

# %% tags=["remove-input"]
if has_scores:
    show.results(
        growth_selected.rename(columns={"target": "sources"}),
        "growth",
        "Target accuracy (%), with checkpoints and hyperparameters selected on source validation.",
        rows="sources",
        columns="method",
    )
    seventeen_sources = growth_selected.query("target == 17")
    show.text(
        "With 17 sources, CORAL is {headroom:.1f} points below the ceiling, and no method can beat "
        "it by more. The smallest detectable difference is {detectable:.1f} points, and the "
        "published one is 4.07.",
        headroom=75 - seventeen_sources.query("method == 'CORAL'").accuracy.mean(),
        detectable=compute_detectable_effect(lead(seventeen_sources, "MESSI", "CORAL")),
    )
    show_candidates(growth_runs, growth_grids, "growth_candidates", "the digits")

# %% [markdown]
# ## Claims
#
# An interval that contains 0 gives the verdict *does not hold* if it excludes the published difference.


# %% tags=["remove-input"]
def make_claim(statement, where, published, measure, compute_values, note="", **fields):
    """Return a claim that `compute_values()` is above 0, or one that is not run."""
    fields = {"scope": "reduced", "region": above(0)} | fields
    if has_scores:
        fields |= {"values": compute_values(), "note": note}
    else:
        fields |= {"scope": "not run", "note": "The table has no scores for this protocol."}
    where = where if where == "This book" else f"MESSI, {where}"
    return Claim(
        statement=statement, where=where, published=published, measure=measure, **fields
    )


def make_pacs_claim(baseline, is_selected):
    size = round(PUBLISHED_PACS["MESSI"] - PUBLISHED_PACS[baseline], 1)
    condition = "" if is_selected else "At the authors' weights, "
    fixed_baseline = "Global-MoE 0.0002" if baseline == "Global-MoE" else baseline
    return make_claim(
        f"{condition}MESSI beats {baseline} on PACS.",
        "Table 1" if baseline == "ERM" else "Table 4",
        f"by {size} points",
        "the difference in mean target accuracy, in points",
        lambda: (
            lead(pacs_selected, "MESSI", baseline)
            if is_selected
            else lead(pacs_runs, "MESSI 0.01", fixed_baseline)
        ),
        note=f"Only DeiT-S's last block is trained, for {pacs_steps} steps. "
        + (
            "Hyperparameters are selected on the sources."
            if is_selected
            else "No weight is searched."
        ),
        margin=1,
        published_size=size,
        headline=is_selected and baseline != "Global-MoE",
    )


def compute_decrease(method, first_count, value="accuracy"):
    """Return each seed's `value` with `first_count` sources minus that with 17."""
    table = growth_runs[growth_runs.method == method].pivot_table(value, "seed", "target")
    return table[first_count] - table[17]


make_growth_claim = partial(
    make_claim,
    note="A small MLP, on 14 × 14 digits. The paper gives no network, budget or pool.",
    scope="reconstructed",
)
show.claims(
    *(make_pacs_claim(name, True) for name in ("ERM", "ERM-MoE", "Global-MoE")),
    *(make_pacs_claim(name, False) for name in ("ERM", "ERM-MoE", "Global-MoE")),
    make_claim(
        "On PACS, MESSI's alignment loss makes the domain harder to predict.",
        "Table 20",
        "a probe's accuracy falls from 93.4% to 89.5%",
        "the bound on domain information at weight 0 minus that at 0.01, in bits",
        lambda: lead(pacs_runs, "MESSI 0", "MESSI 0.01", "domain information"),
        note="Only DeiT-S's last block is trained. We measure a probe's log-loss.",
    ),
    make_claim(
        "On PACS, one of MESSI's six experts takes most of the load.",
        "This book",
        "implied by the load standard deviation in the paper's Table 17",
        "the largest load at weight 0.01",
        lambda: (
            pacs_runs.query("method == 'MESSI 0.01'").groupby("seed")["max load"].mean()
        ),
        region=above(0.5),
    ),
    make_growth_claim(
        "MESSI beats CORAL with 17 sources of Rotated-Colored MNIST.",
        "Table 2",
        "by 4.07 points",
        "the difference in target accuracy, in points",
        lambda: lead(seventeen_sources, "MESSI", "CORAL"),
        margin=1,
        published_size=4.07,
        headline=True,
    ),
    make_growth_claim(
        "At the authors' weights, MESSI beats CORAL with 17 sources.",
        "Table 2",
        "by 4.07 points, over CORAL 1",
        "the difference in target accuracy, in points",
        lambda: lead(growth_runs.query("target == 17"), "MESSI 0.01", "CORAL 1"),
        margin=1,
        published_size=4.07,
    ),
    make_growth_claim(
        "From 9 sources to 17, MESSI loses less accuracy than CORAL.",
        "Table 2",
        "1.86 points against 2.58; both peak at 9 sources",
        "the decrease of CORAL 1 minus that of MESSI 0.01, in points",
        lambda: compute_decrease("CORAL 1", 9) - compute_decrease("MESSI 0.01", 9),
        note="The published difference is itself within the margin.",
        margin=1,
        published_size=0.72,
    ),
    make_growth_claim(
        "MESSI beats ERM with 17 sources.",
        "This book",
        "the paper has no result for ERM",
        "the difference in target accuracy, in points",
        lambda: lead(seventeen_sources, "MESSI", "ERM"),
        margin=1,
    ),
    make_growth_claim(
        "Strong global alignment costs more label information with 17 sources than with 3.",
        "This book",
        "suggested by Theorem 3.4, but not measured in the paper",
        "the decrease of CORAL 500's bound from 3 sources to 17, minus that of ERM's, in bits",
        lambda: (
            compute_decrease("CORAL 500", 3, "label information")
            - compute_decrease("ERM", 3, "label information")
        ),
    ),
    Claim(
        statement="With all of DeiT-S trained, MESSI beats ERM and both controls on PACS.",
        where="MESSI, Tables 1 and 4",
        published="90.9%, against 86.2%, 89.1% and 87.1%",
        scope="not run",
        note="A GPU is lacking. The command is dgkit run messi/routing -p scale paper.",
    ),
    paper="MESSI",
    data="real",
)

# %% [markdown]
# ## Departures from the paper
#
# | | The paper | Here |
# |---|---|---|
# | Trained on PACS | all of DeiT-S; the authors' code loads the distilled weights | its last block; the weights without distillation |
# | Schedule on PACS | 5,000 steps at a learning rate of 3e-5, with augmentation | by default 240 steps at 1e-3, with four checkpoints and no augmentation |
# | An expert's hidden layer | not stated; 1,536 units in the code | 384 units on PACS |
# | Transport plan | the code differentiates through 50 iterations | held fixed in the gradient; 10 iterations on the digits |
# | Global-MoE | the code has the {term}`MMD`, where MESSI has {term}`optimal transport` | optimal transport for both |
# | Growth network and budget | not stated | a multilayer perceptron with 64 and 16 units; 60,000 digits, pooled to 14 × 14 before they are rotated |
# | Growth batches | not stated | at most eight sources, with MESSI's sum rescaled to all pairs |
# | Growth repetitions | several samples of sources, with three seeds each | one sample for each seed |
#
# The loss also has [the library's choices](routing.ipynb#the-paper-and-its-code) where the paper and its code differ. [Paper scale](../paper-scale.md#messi) trains the whole network on the published schedule.
#
# **What was seen before the protocol was fixed.** The decision to train the last block followed trial runs that saw ERM's *target* accuracy on PACS, with none, one, three or all of the blocks trained. They had no MESSI. In them, the
# sketch target needed the early layers, so this protocol says least about that target.
#
# The pilots of this protocol scored source samples only. On PACS they held out the photographs, and took 16 images of each class from the other three domains, which are the targets of the other tasks.
# Of four learning rates from 1e-4 to 3e-3, we took ERM's best. MESSI learned far more slowly at first, as the paper also reports on iWildCam, so we took twice the steps that it needed to come near ERM's validation accuracy.
# On the digits, with 17 sources and 600 steps, ERM was well above chance and below the ceiling. MESSI at weight 0.01 was much lower, with its best checkpoint the last. A short schedule may thus count against that weight.
#
# **Changes after the protocol was committed.** The figures were checked on a run of a few steps, with a small subset of the data. Before the full run,
# ERM and ERM-MoE were given their two further learning rates, so that every method has three candidates.
#
# ## What to take away
#
# - In the committed run on PACS, MESSI was less accurate than ERM and ERM-MoE, and level with Global-MoE. Its accuracy was as low at alignment weight 0, so
#   the cost comes from its other three losses. Its validation accuracy was lower too, and its best checkpoint was usually near the last: **a longer schedule may close the gap.**
# - The alignment loss did remove domain information. And the router collapsed onto one expert, with diagnostics close to the published ones.
# - On the digits, with selected weights, MESSI, CORAL and ERM were about level, and none lost much accuracy as sources were added. Strong global alignment cost accuracy, as in
#   the paper. So did MESSI at the authors' weight with many sources, where its loss, a sum over pairs of domains, is largest.
# - A gain over ERM may come from the larger head. Only ERM-MoE and Global-MoE, which have the same head, can attribute it to the loss.
# - Read each verdict with its {term}`smallest detectable effect`, and with the routing. If one expert takes nearly all the load, MESSI is close to a
#   globally aligned network, and its accuracy says little about subsets.
# - With eleven blocks frozen, alignment can change only the end of the network. So the absence of a gain here limits the paper's result to fuller training, and does not refute it.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. How often does color beat shape?
#
# In environment $e$, color disagrees with the label with probability $(e \bmod 10)/10$. Pooled over the sources, it beats shape if the mean of that is below 0.25, or above 0.75.
# Compute `color_fraction`: the fraction of all sets of five sources, from environments 0 to 19 without 5, for which it does. What does that suggest about the published accuracy with five sources?

# %% tags=["exercise"]
color_fraction = 0.5  # Replace this.

# %% tags=["solution"]
from itertools import combinations

flip_tenths = [environment % 10 for environment in range(20) if environment != 5]
mean_flips = np.mean(list(combinations(flip_tenths, 5)), axis=1) / 10
color_fraction = np.mean(abs(mean_flips - 0.5) > 0.25)
show.text(
    "Color beats shape in {fraction:.1%} of the sets. Yet every published CORAL is at chance with "
    "five sources, on average over its samples. The first five environments would give that, and "
    "random ones from this pool would not.",
    fraction=color_fraction,
)

# %% tags=["check"]
from itertools import combinations

set_sums = np.sum(list(combinations([*range(10), *range(5), *range(6, 10)], 5)), axis=1)
assert abs(color_fraction - np.mean((set_sums < 13) | (set_sums > 37))) < 0.005, (
    "Enumerate the sets of five among the 19 environments, and count both tails."
)

# %% [markdown] tags=["exercise"]
# ### 2. The gap in the bound
#
# Show that $I(Z; Y)$ exceeds the probe's bound, the analog of [](#messi-probe-bound), by the expected Kullback–Leibler divergence from $p(\cdot \mid Z)$ to $q(\cdot \mid Z)$. Can the bound be negative? Can
# it fall while the information stays the same?

# %% [markdown] tags=["solution"]
# The gap is $-H(Y \mid Z) - \mathbb{E} \log_2 q(Y \mid Z) = \mathbb{E} \log_2 \frac{p(Y \mid Z)}{q(Y \mid Z)}$, which is that divergence. A probe that is worse than
# the class frequencies gives a negative bound. An invertible nonlinear map of $Z$ keeps the information, but can make a linear probe fail. So a falling curve shows only that less is *linearly* accessible.

# %% [markdown] tags=["exercise"]
# ### 3. Selecting on the target
#
# Try {term}`oracle selection`: give `select_candidates` a copy of `pacs_runs` whose column `validation` holds the target `accuracy`.
# Predict first: can MESSI's accuracy fall? Can its difference from ERM-MoE?

# %% [markdown] tags=["solution"]
# Its accuracy cannot, since it now gets the maximum of its three candidates. The difference can, because ERM-MoE gets the maximum of three too, and may gain more.
# Even if three candidates were equally good, with independent Gaussian noise, their maximum would exceed their mean by 0.85 standard
# deviations on average. Selection on the target turns noise into a gain, most of all for a method with noisier fits or a larger grid.
