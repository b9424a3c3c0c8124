# %% [markdown]
# # Standardization shows no gain on imbalanced groups
#
# A *(domain, class) group* holds the samples of one class in one {term}`domain`. In real data the groups are
# imbalanced. A camera trap records thousands of opossums and three badgers. A
# volunteer jogs for ten minutes and climbs stairs for twenty seconds. The empirical {term}`mean embedding <kernel mean embedding>` of a tiny group is
# mostly noise, and [DFDG](method.ipynb) treats every distance between mean embeddings as signal.
#
# The paper's remedy is {term}`standardization`, by eigenvalue adjustment (Eig, its Section 3.1) or by the one-side covariance filter (Cov, its Section 3.2).
# It offers imbalance as a possible reason for the results in its Table 4, and calls standardization crucial there. Testing that takes an *ablation*, the same method without
# standardization, and that ablation is this chapter. [The replication](replication.ipynb) tests the paper's main result on real data.

# %% tags=["hide-input"]
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics.pairwise import rbf_kernel

from dgkit import DFDG, SVM, SourceSearch
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, make_advantage_claims
from dgkit.data import DomainData, load_wisdm
from dgkit.seeds import spawn_seeds
from dgkit.studies import lead, run_experiment, to_percent
from dgkit.studies.dfdg.methods import (
    EIGENVALUE_FRACTIONS,
    GAMMAS,
    make_extra_searches,
    make_kernel_searches,
)
from dgkit.studies.dfdg.published import TERRA
from dgkit.studies.dfdg.tasks import bind_tasks, load_image_tasks, make_wisdm_tasks
from dgkit.studies.protocol import score_hold_out
from dgkit.studies.scale import Scale

# %% tags=["parameters"]
seed: int = 0  # Seed of the data, the splits and the searches.

# The sweep generates eight times as many data sets.
repeats: int = 5  # Number of splits of the real data.

# "book" has a coarse grid. "paper" includes the published grid.
scale: str = "book"  # The size of the search.

# "auto" is wisdm at book scale and terra at paper scale. For terra you need your own
# files; see the data page.
features: str = "auto"  # The real data set.

# Each is the largest (domain, class) group's probability over the smallest's.
ratios: list[int] = [1, 30, 300]  # The imbalance ratios of the sweep.

# Separate several with commas.
extra_methods: str = ""  # Your own classifiers, as package.module:Class.

# If empty, DGKIT_DATA is read, and then the download cache.
data_dir: str = ""  # Directory of the public data sets.

# If empty, they are stored in dgkit's cache directory.
checkpoint_dir: str = ""  # Directory of finished fits, from which a run resumes.

# Each holds its own copy of the data in memory.
workers: int = 0  # Number of parallel fits; 0 is one for each core.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/imbalance",
    globals(),
    seed=(0, 1000000),
    repeats=(1, 50),
    scale=["book", "paper"],
    features=["auto", "wisdm", "terra"],
    ratios=(1, 1000),
    workers=(0, 256),
)

# %% [markdown]
# How imbalanced are real groups? We load [WISDM](../data.md), accelerometer recordings whose domains are 36 people and whose classes are
# their activities. At {term}`paper scale <scale>` we load Terra Incognita, the paper's own camera traps.

# %%
default_features = {"book": "wisdm", "paper": "terra"}[scale]
feature_set = default_features if features == "auto" else features
if feature_set == "wisdm":
    title, domain_type, real_data = "WISDM", "person", load_wisdm(data_dir)
else:
    terra_hold_outs = load_image_tasks("terra", data_dir)
    title, domain_type, real_data = (
        "Terra Incognita",
        "location",
        terra_hold_outs["L100"][0],
    )

# %% tags=["hide-input", "figure-dfdg-group-sizes"]
show.figure(
    style.cell_map(real_data.counts(), domain_type),
    f"The size of each (domain, class) group of the {title} data, on a logarithmic color scale. "
    "An empty group is white.",
)

# %% [markdown]
# ## What Eig does to a small group
#
# :::{prf:proposition} (The bias of the empirical MMD)
# :label: dfdg-mmd-bias
# If groups $a$ and $b$, of sizes $n_a$ and $n_b$, are sampled from one distribution, the squared distance between their empirical mean embeddings, which is the
# *V-statistic* of the squared {term}`maximum mean discrepancy` (MMD), has the nonzero expectation
#
# $$\mathbb E\,\|\hat\mu_a - \hat\mu_b\|^2 = \Big(\frac1{n_a} + \frac1{n_b}\Big)\,\mathbb E\,\|k(x, \cdot) - \mu\|^2 ,$$
#
# where $k$ is the {term}`kernel` and $\mu$ the distribution's true embedding.
# :::
#
# **Why.** Each embedding is a mean of independent terms, so its variance is that of one term divided by
# the sample size, and the two variances add.
#
# A group of three samples thus contributes a hundred times the bias of a group of 300, and unstandardized
# DFDG gives both the same weight. Eig's weight, [](#dfdg-eig-weight), multiplies each pair's squared MMD by $n_a n_b/(n_a + n_b)$, which would
# cancel that exactly. But it also divides by the {term}`nuclear norm` of the pair's centered block of the {term}`Gram matrix`, and [that grows with the
# group sizes](null.ipynb). Let us see what is left of the correction.

# %%
rng = np.random.default_rng(seed)


def sample_eig_weight(n_a, n_b, p=20):
    A, B = rng.normal(size=(n_a, p)), rng.normal(size=(n_b, p))
    block = rbf_kernel(A, B, gamma=1 / (2 * p))
    centered = block - block.mean(0) - block.mean(1, keepdims=True) + block.mean()
    return n_a * n_b / (n_a + n_b) / np.linalg.norm(centered, "nuc")


sizes = [(300, 300), (30, 300), (3, 300), (30, 30), (3, 3)]
weights = pd.DataFrame(
    {
        "weight that equalizes the bias": [a * b / (a + b) for a, b in sizes],
        "Eig's weight": [
            np.median([sample_eig_weight(a, b) for _ in range(15)]) for a, b in sizes
        ],
    },
    pd.Index([f"{a} and {b}" for a, b in sizes], name="sizes of the two groups"),
)

# %% tags=["remove-input"]
show.table(
    weights / weights.iloc[0],
    "weights",
    "The weight of a pair of groups, relative to a pair of large ones, in 20 dimensions. Eig "
    "hardly downweights a small group paired with a large one, and *upweights* a pair of small "
    "groups.",
    digits=2,
)

# %% [markdown]
# ## A controlled sweep
#
# We generate four {term}`source domains <source domain>` and four classes in 20 dimensions. Each domain translates all its classes, and
# adds a small class-specific shift. The total sample size stays at about 1,000, while the sizes of
# the 16 groups are evenly spaced on a logarithmic scale, in random order. The *imbalance ratio* is the largest group's probability over the smallest's.
# Every group keeps at least two samples, so beyond a ratio of about 150 the tiny groups grow in number but shrink no further. The {term}`target <target domain>`
# is balanced.
#
# The three variants of DFDG use the paper's {term}`product kernel`, and search the same grid on a validation set from the sources. Each is followed by 1-NN, the nearest-neighbor classifier.
# Standardization changes the scale of $F$ and $Q$ in [](#dfdg-rayleigh-quotient), so the grid for the {term}`hyperparameter` $\gamma$ extends the paper's at both ends, to be fair to all three. Its largest value makes
# the cross-domain discrepancy negligible. It omits 0, which the paper advises against for numerical reasons.

# %%
kernel = "product"
grid = {"gamma": [1e-4, 0.01, 1, 100, 1e4, 1e6], "n_components": [0.9, 0.98]}
if scale == "paper":
    grid = {
        "gamma": sorted({*grid["gamma"], *GAMMAS}),
        "n_components": EIGENVALUE_FRACTIONS,
    }
make_search = partial(SourceSearch, refit=False, scoring="accuracy")
standardizations = {"Eig": "eig", "Cov": "cov", "unstandardized": "none"}
methods = {
    name: make_search(DFDG(standardization, kernel=kernel, classifier="1nn"), grid)
    for name, standardization in standardizations.items()
}
budget = len(grid["gamma"]) * len(grid["n_components"])
extra_searches = make_extra_searches(extra_methods, scale, budget, kernel)
methods |= extra_searches


def make_imbalanced_data(ratio, seed, p=20):
    rng = np.random.default_rng(seed)
    class_means = 0.45 * rng.normal(size=(4, p))
    domain_shifts = 0.3 * rng.normal(size=(5, 1, p))
    group_means = class_means + domain_shifts + 0.15 * rng.normal(size=(5, 4, p))
    weights = rng.permutation(np.geomspace(1, ratio, 16))
    source_sizes = np.maximum(2, 1000 * weights / weights.sum()).astype(int)
    group = np.repeat(np.arange(20), [*source_sizes, *[150] * 4])
    X = group_means.reshape(20, p)[group] + rng.normal(size=(len(group), p))
    return DomainData(X, group % 4, group // 4)


def score_imbalanced(ratio, method, seed):
    return score_hold_out(make_imbalanced_data(ratio, seed), [4], method, seed)


job_options = Scale(scale, checkpoint_dir=checkpoint_dir).get_job_options(workers)
sweep_tasks = {ratio: partial(score_imbalanced, ratio) for ratio in ratios}
sweep_seeds = spawn_seeds(seed, 8 * repeats)
sweep = to_percent(run_experiment(methods, sweep_tasks, sweep_seeds, **job_options))
sweep = sweep.rename(columns={"target": "ratio"})

# Paired differences: each method minus the unstandardized one, on the same data set.
paired = sweep.pivot_table("accuracy", ["ratio", "seed"], "method")
gains = paired[["Eig", "Cov", *extra_searches]].sub(paired["unstandardized"], axis=0)

# %% tags=["hide-input"]
fig, (left, right) = style.subplots(1, 2, height=3.4)
# With the baseline last, a method has the same color in both panels.
baseline_last = sweep.sort_values(
    "method", key=lambda name: name == "unstandardized", kind="stable"
)
style.curves(left, baseline_last, "ratio", "accuracy", by="method")
style.curves(
    right, gains.reset_index().melt(["ratio", "seed"]), "ratio", "value", by="method"
)
right.axhline(0, color=style.BLACK, linewidth=1)
left.set(ylabel="target accuracy (%)")
right.set(ylabel="gain over unstandardized (points)")
for ax in (left, right):
    ax.set(xscale="log", xlabel="imbalance ratio")
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show.figure(
    fig,
    "Accuracy against the imbalance ratio, with 95% confidence intervals. The right panel shows "
    "paired differences on the same data sets. If standardization corrected for imbalance, its "
    "curves would increase with the ratio.",
    tolerance=0.05,
)

# %% [markdown]
# ## Real imbalanced data
#
# Now take the real data of [](#figure-dfdg-group-sizes). We partition WISDM's people at random into three folds, and hold out each fold in turn. At paper scale we
# hold out each location of Terra Incognita.
#
# Since the classes are imbalanced too, we also report *balanced accuracy*, the mean {term}`recall` over the classes, in which a
# rare class counts as much as a frequent one. A standard support vector machine (SVM) gets a grid of about the same size.

# %%
svm_grid = {"C": [0.1, 1, 10, 50], "bandwidth_scale": [0.5, 1, 5]}
if scale == "paper":
    svm_grid = make_kernel_searches(EIGENVALUE_FRACTIONS)["SVM"].grid
real_methods = methods | {"SVM": make_search(SVM(), svm_grid)}


def make_real_tasks(seed):
    if feature_set == "terra":
        return bind_tasks(terra_hold_outs)
    # WISDM's features have missing values, and different units.
    return bind_tasks(make_wisdm_tasks(real_data, seed), standardize=True)


seeds = spawn_seeds(seed, repeats)
runs = to_percent(run_experiment(real_methods, make_real_tasks, seeds, **job_options))

# %% tags=["remove-input"]
per_split = runs.groupby(["method", "seed"], sort=False)[["accuracy", "balanced"]].mean()
show.results(
    per_split.reset_index().melt(["method", "seed"], var_name="metric"),
    feature_set,
    f"Accuracy and balanced accuracy (%) on the held-out domains of {title}, as mean ± standard "
    "deviation over the splits.",
    rows="method",
    columns="metric",
    value="value",
    tolerance=1,
)
real_gains = {
    name: lead(runs, name, over="unstandardized", value="balanced")
    for name in ("Eig", "Cov", "SVM")
}
show.text(
    "The difference in balanced accuracy from the unstandardized variant is {eig:+z.1f} points "
    "for Eig, {cov:+z.1f} for Cov, and {svm:+z.1f} for the SVM, which ignores domains.",
    eig=real_gains["Eig"].mean(),
    cov=real_gains["Cov"].mean(),
    svm=real_gains["SVM"].mean(),
    tolerance=1,
)

# %% [markdown]
# The paper summarizes its Table 4 as a gain over empirical risk minimization ({term}`ERM`) of 0.8 points with 1-NN, and 1.7 with an SVM. We check that against the published accuracies.

# %%
published_gains = (TERRA - TERRA.loc["ERM"]).mean(axis=1)
assert published_gains[["Eig 1-NN", "Cov 1-NN"]].mean().round(1) == 0.8
assert published_gains[["Eig SVM", "Cov SVM"]].mean().round(1) == 1.7

# %% [markdown]
# Both assertions pass, so the summary is right. But its baseline has no projection at all, so it cannot show what standardization contributes.
#
# ## Claims

# %% tags=["remove-input"]
source_fields = {
    "where": "DFDG, discussion of Table 4",
    "published": "standardization is called crucial under imbalance",
    "margin": 1,
}
max_ratio_gains, min_ratio_gains = gains.loc[max(ratios)], gains.loc[min(ratios)]
trend_fields = source_fields | {
    "statement": "Standardization helps more as the imbalance ratio grows.",
    "where": "This book",
    "published": "what one would expect if it corrected for imbalance",
    "data": "generated",
}
balanced_runs = runs.rename(columns={"balanced": "balanced accuracy"})
show.claims(
    *(
        Claim(
            statement=f"{name} helps at the sweep's largest imbalance ratio.",
            measure=f"its gain over the unstandardized variant at a ratio of {max(ratios)}, in points",
            values=max_ratio_gains[name],
            region=above(0),
            scope="reconstructed",
            note="On the book's generator, with 1-NN. The paper has no such ablation.",
            tolerance=0.7,
            data="generated",
            **source_fields,
        )
        for name in ("Eig", "Cov")
    ),
    Claim(
        measure="the mean gain of Eig and Cov at the largest ratio minus that at the smallest",
        values=(max_ratio_gains - min_ratio_gains)[["Eig", "Cov"]].mean(axis=1),
        region=above(0),
        scope="reconstructed",
        tolerance=0.7,
        **trend_fields,
    )
    if len(ratios) > 1
    else Claim(scope="not run", note="It needs two or more ratios.", **trend_fields),
    *(
        Claim(
            statement=f"{name} helps on real imbalanced data.",
            measure="its gain in balanced accuracy over the unstandardized variant, in points",
            values=real_gains[name],
            region=above(0),
            scope="reconstructed",
            note=f"On {title}, with 1-NN. The paper uses Terra Incognita, and has no such ablation.",
            tolerance=1,
            **source_fields,
        )
        for name in ("Eig", "Cov")
    ),
    *make_advantage_claims(balanced_runs, extra_searches, "SVM", "balanced accuracy"),
    *make_advantage_claims(balanced_runs, extra_searches, "Eig", "balanced accuracy"),
    paper="DFDG",
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - The variance of a group's empirical mean embedding is inversely proportional to its size.
# - Eig's weights do not correct for that, because the nuclear norm cancels the sample-size factor.
# - At the largest imbalance ratio, neither Eig nor Cov did better than no standardization. On WISDM both had a lower mean balanced
#   accuracy, but the intervals are too wide to decide.
# - To credit a component, ablate it and compare on the same data. The paired difference has a far
#   smaller variance than either accuracy.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Eig's weight in few dimensions
#
# In few dimensions the nuclear norm of a centered block is close to $C\sqrt{n_a n_b}$, for a constant $C$. What is Eig's
# weight then? Compare the pairs $(3, 3)$, $(3, 300)$ and $(300, 300)$.

# %% [markdown] tags=["solution"]
# It is $\sqrt{n_a n_b}\,/\,\bigl(C(n_a + n_b)\bigr)$, which depends only on the *ratio* of the sizes. The pairs $(3, 3)$ and
# $(300, 300)$ both get $1/(2C)$, though the first has a hundred times the bias. The pair $(3, 300)$ gets about a
# fifth of that. [](#dfdg-imbalance-table-weights) has 20 dimensions, where the norm grows faster still, and tiny groups get
# *more* weight than large ones.

# %% [markdown] tags=["exercise"]
# ### 2. Check the bias formula
#
# For a Gaussian kernel, $\mathbb E\|k(x,\cdot) - \mu\|^2 = 1 - \mathbb E\,k(x, x')$. With standard normal samples in $p$ dimensions and {term}`bandwidth` $h$,
# $\mathbb E\,k(x, x') = (1 + 4/h)^{-p/2}$. Write `compute_mmd_bias`, the expected squared distance between two groups' empirical mean embeddings, from [](#dfdg-mmd-bias).


# %% tags=["exercise"]
def compute_mmd_bias(n_a, n_b, p, h):
    return 0.0  # Replace this.


# %% tags=["solution"]
def compute_mmd_bias(n_a, n_b, p, h):
    return (1 / n_a + 1 / n_b) * (1 - (1 + 4 / h) ** (-p / 2))


# %% tags=["check"]
datasets = np.random.default_rng(0).normal(size=(500, 33, 20))
contrast = np.r_[np.full(3, 1 / 3), np.full(30, -1 / 30)]
gram_matrices = [rbf_kernel(X, gamma=1 / 40) for X in datasets]
expected = np.mean([contrast @ K @ contrast for K in gram_matrices])
assert abs(compute_mmd_bias(3, 30, p=20, h=40) / expected - 1) < 0.05, (
    "Substitute this exercise's two expectations into the formula for the bias."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `ratios = [1, 1000]`. Expect all three variants to lose accuracy at the larger ratio. Is the
# projection the only cause? Consider the steps that follow it.

# %% [markdown] tags=["solution"]
# No. At such a ratio two or three groups hold most of the samples, so the classes are imbalanced as well, and 1-NN
# favors the frequent ones on a balanced target. The validation set is just as imbalanced, so the search
# does not detect it. No reweighting of $F$ and $Q$ affects those two steps.
