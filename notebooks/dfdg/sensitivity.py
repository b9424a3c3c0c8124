# %% [markdown]
# # DFDG is fast to tune, and its regularizer helps on real data
#
# A method with one {term}`hyperparameter` is more useful than one with four, if it is about as accurate. [DFDG](method.ipynb)
# claims to be both simpler and more accurate. This chapter tests the first half: how sensitive it is to its hyperparameter,
# what tuning costs, and which of its components matter. Then it ranks all methods on real tasks, and
# ends with the question that you came with: should I use it? For the paper's result on deep features, see [the replication](replication.ipynb).

# %% tags=["hide-input"]
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import make_pipeline

from dgkit import DFDG, SCA, SVM
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, below, make_advantage_claims
from dgkit.data import shifted_gaussians
from dgkit.evaluation import grid_scores, rank_test, validation_mask
from dgkit.ops import median_squared_distance
from dgkit.seeds import spawn_seeds
from dgkit.studies import run_experiment, to_percent
from dgkit.studies.dfdg.methods import (
    COMPONENT_COUNTS,
    EIGENVALUE_FRACTIONS,
    GAMMAS,
    make_extra_searches,
    make_kernel_searches,
)
from dgkit.studies.dfdg.published import OFFICE_CALTECH, VLCS
from dgkit.studies.dfdg.tasks import bind_tasks, load_ranking_tasks
from dgkit.studies.protocol import fit_seeded
from dgkit.studies.scale import Scale

# %% tags=["parameters"]
seed: int = 0  # Seed of the data, the splits and the searches.

# 0 is three at book scale, and the paper's five at paper scale.
repeats: int = 0  # Number of data sets or splits.

# On real data, "book" uses a subset of each grid, one split and a subsample.
scale: str = "book"  # The size of the experiments.

# surf is the book's 13 tasks. decaf6 is the paper's 16, which need your own files of
# VLCS. "auto" is surf at book scale and decaf6 at paper scale.
features: str = "auto"  # The real tasks.

budget: int = 16  # Maximum number of hyperparameter candidates at book scale.

# Separate several with commas. They are ranked on the real tasks.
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
    "dfdg/sensitivity",
    globals(),
    seed=(0, 1000000),
    repeats=(0, 50),
    scale=["book", "paper"],
    features=["auto", "surf", "decaf6"],
    budget=(1, 10000),
    workers=(0, 256),
)

# %% [markdown]
# We first load the real *tasks*. Each is a data set, and the {term}`domains <domain>` to hold out from it as the {term}`target <target domain>`.

# %%
seeds = spawn_seeds(seed, repeats or {"book": 3, "paper": 5}[scale])
job_options = Scale(scale, checkpoint_dir=checkpoint_dir).get_job_options(workers)
extra_searches = make_extra_searches(extra_methods, scale, budget)
default_features = {"book": "surf", "paper": "decaf6"}[scale]
feature_set = default_features if features == "auto" else features
feature_name = {"surf": "SURF", "decaf6": "DeCAF6"}[feature_set]
hold_outs_by_dataset = load_ranking_tasks(feature_set, scale, seed, data_dir)
office_name = next(iter(hold_outs_by_dataset))
amazon = hold_outs_by_dataset[office_name]["A"]

# %% [markdown]
# ## How much do the hyperparameters matter?
#
# We take case 1 of the [synthetic data](synthetic.ipynb), and score hyperparameter candidates on the target. Nothing is selected from these scores: we only measure
# their range. The paper's Table S1 calls the maximum minus the minimum the method's **sensitivity**. As there, DFDG varies $\gamma$, and an earlier method varies all its
# hyperparameters. The feature dimension $q$ is selected on the {term}`sources <source domain>`, and so are the regularization parameter $C$ and the {term}`bandwidth` of DFDG with a support vector machine (SVM).
# The earlier methods are the [four kernel projections](synthetic.ipynb#four-earlier-projections) DICA, SCA, MDA and CIDG. DFDG is standardized by {term}`Eig` or {term}`Cov`, and followed by an SVM or by
# 1-NN, the nearest-neighbor classifier.
#
# A range grows with the number of candidates, and DFDG has 11 where CIDG has 1,715. So we compare the *expected range of 11 random candidates*. At {term}`book scale <scale>`
# we estimate it from at most 70 candidates of each grid.

# %%
searches = make_kernel_searches(COMPONENT_COUNTS, scale, budget)
knn_variants, svm_variants = ["Eig 1-NN", "Cov 1-NN"], ["Eig SVM", "Cov SVM"]
dfdg_variants = knn_variants + svm_variants
earlier_names = ["SCA", "DICA", "MDA", "CIDG"]
names = dfdg_variants + earlier_names


def score_candidates(data, held_out, candidates, estimator, seed):
    """Return each candidate's target accuracy, after training on 70% of the sources."""
    sources, target = data.hold_out(*held_out)
    train = sources[~validation_mask(sources.y, sources.domains, random_state=seed)]
    splits = [(split.X, split.y, split.domains) for split in (train, target)]
    scores = grid_scores(estimator, candidates, *splits)
    return [c | {"accuracy": s} for c, s in zip(candidates, scores, strict=True)]


def score_published_grid(max_count, search, seed):
    data = shifted_gaussians(1, random_state=seed)
    selected = fit_seeded(search, data.hold_out("D4")[0], seed).best_params_
    fixed = selected.keys() & {"n_components", "classifier__C", "bandwidth_scale"}
    grid = ParameterGrid(search.grid | {name: [selected[name]] for name in fixed})
    indices = np.random.default_rng(seed).permutation(len(grid))[:max_count]
    candidates = [grid[index] for index in indices]
    start_time = time.process_time()
    results = score_candidates(data, ["D4"], candidates, search.estimator, seed)
    costs = {"seconds": time.process_time() - start_time, "grid_size": len(grid)}
    return [result | costs for result in results]


def compute_expected_range(accuracies):
    """Return the mean range of random subsets that are as large as DFDG's grid."""
    copies = np.tile(accuracies, (1000, 1))
    subsets = np.random.default_rng(0).permuted(copies, axis=1)[:, : len(GAMMAS)]
    return np.ptp(subsets, axis=1).mean()


projections = {name: searches[name] for name in names}
grid_task = {"case 1": partial(score_published_grid, 70 if scale == "book" else None)}
grid_runs = run_experiment(projections, grid_task, seeds, **job_options)
grid_runs = to_percent(grid_runs, ["accuracy"])
by_run = grid_runs.groupby(["method", "seed"], sort=False)
ranges = by_run.accuracy.agg(compute_expected_range).unstack(0)[names]

# %% tags=["hide-input"]
fig, ax = style.subplots(height=3.6)
jitter_rng = np.random.default_rng(0)
for index, name in enumerate(names):
    values = grid_runs[(grid_runs.method == name) & (grid_runs.seed == seed)].accuracy
    positions = index + jitter_rng.uniform(-0.25, 0.25, len(values))
    alpha = 0.6 if len(values) < 99 else 0.2
    ax.scatter(values, positions, s=12, color=style.BLUE, alpha=alpha, lw=0)
ax.set_yticks(range(len(names)), names)
ax.set(xlabel="target accuracy (%)", ylim=(len(names) - 0.5, -0.5))
ax.grid(True, axis="x")
show.figure(
    fig,
    "One point for each hyperparameter candidate that was scored, on one data set. A "
    "small range means that tuning hardly matters.",
    tolerance=0.03,
)

# %% tags=["remove-input"]
medians = by_run.accuracy.median().unstack(0)[names]
seconds = by_run.seconds.first().unstack(0)[names]
by_method = grid_runs.groupby("method")
published_ranges = pd.Series([5.0, 4.2, 5.5, 1.7, 3.7, 10.8, 17.2, 59.5], names)
summary = pd.DataFrame(
    {
        "grid size": by_method.grid_size.first().map("{:,}".format),
        "scored": (by_method.size() // len(seeds)).map("{:,}".format),
        "median accuracy (%)": medians.mean(),
        "range of 11": ranges.mean(),
        "range of all scored": by_run.accuracy.agg(np.ptp).unstack(0).mean(),
        "published range of the grid": published_ranges,
    },
    pd.Index(names, name="method"),
)
show.table(
    summary, "sensitivity", "Sensitivity in points, averaged over data sets.", tolerance=1.5
)
show.table(
    seconds.mean().to_frame("seconds").T,
    "cost",
    "Processor seconds to score those candidates. Every method shares one factorization among "
    "its candidates, but the cost still grows with their number.",
    digits=2,
    tolerance=show.TIMING,
)

# %% [markdown]
# ## Two ablations
#
# An *ablation* removes one component of a method, to measure what it contributes.
# We have 13 real tasks at book scale: six on [the SURF features of Office+Caltech](images.ipynb), four hospitals of the heart disease data, and three folds of the people in
# [WISDM's accelerometer data](imbalance.ipynb). The tabular data are imputed and standardized with statistics of the sources. To save time, these tasks use half of the images and a quarter of WISDM.
# At paper scale we take the paper's own 16 tasks.
#
# **Without the regularizer $\gamma K$.** We have seen this ablation of [](#dfdg-rayleigh-quotient) on [synthetic data](synthetic.ipynb#without-the-regularizer). The paper's Table S3 finds
# its largest effect on real data. We run every method's search on each task, and repeat those of DFDG with $\gamma$ fixed at 0.

# %%
real_tasks = {}
for dataset, hold_outs in hold_outs_by_dataset.items():
    step = 2 if scale == "book" and dataset in ("SURF", "WISDM") else 1
    subsets = {
        name: (data[::step], held_out) for name, (data, held_out) in hold_outs.items()
    }
    for target, task in bind_tasks(subsets, dataset in ("heart", "WISDM")).items():
        real_tasks[dataset, target] = task


def run_real_tasks(methods, seeds):
    runs = to_percent(run_experiment(methods, real_tasks, seeds, **job_options))
    return runs.assign(data=runs.target.str[0], target=runs.target.str[1])


methods = make_kernel_searches(EIGENVALUE_FRACTIONS, scale, budget) | extra_searches
unregularized = {
    name: clone(methods[name]).set_params(grid=methods[name].grid | {"gamma": [0]})
    for name in dfdg_variants
}
split_seeds = [seed] if scale == "book" else seeds
runs = run_real_tasks(methods, split_seeds)
per_task, unregularized_per_task = (
    table.pivot_table("accuracy", ["data", "target"], "method")
    for table in (runs, run_real_tasks(unregularized, split_seeds))
)
regularizer_gains = (per_task - unregularized_per_task)[dfdg_variants]

# %% tags=["remove-input"]
show.results(
    regularizer_gains.melt(value_name="gain", ignore_index=False).reset_index(),
    "ridge",
    "The gain from the regularizer: target accuracy with the selected γ minus that with γ = 0, in "
    "points, as mean ± standard deviation over each data set's tasks.",
    rows="method",
    columns="data",
    value="gain",
    tolerance=3,
)

# %% [markdown]
# **Without the unit norm.** DFDG scales each eigenvector to $b^\top K b = 1$ (the paper's eq. 17). Earlier methods divide each by the square root of its eigenvalue,
# $B\Lambda^{-1/2}$, which *amplifies* the features with the smallest eigenvalues. That should be less accurate than the unit norm once $q$ is large
# enough to include uninformative features. We test it on all the images, with Amazon as the target.

# %%
estimators = {name: searches[name].estimator for name in knn_variants}
scaling_grid = {"scaling": ["unit", "eigenvalue"], "n_components": [3, 6, 9, 14, 20, 27]}
scaling_task = {"A": partial(score_candidates, *amazon, list(ParameterGrid(scaling_grid)))}
scaling_runs = run_experiment(estimators, scaling_task, seeds, **job_options)

# %% tags=["hide-input"]
scaling_scores = (
    to_percent(scaling_runs, ["accuracy"])
    .groupby(["scaling", "n_components", "seed"])
    .accuracy.mean()
)
fig, ax = style.subplots(height=3)
labels = {"unit": "unit norm", "eigenvalue": "$B\\Lambda^{-1/2}$"}
curves = scaling_scores.reset_index().replace(labels).iloc[::-1]
style.curves(ax, curves, "n_components", "accuracy", by="scaling")
ax.set(xlabel="feature dimension $q$", ylabel="target accuracy (%)")
ax.legend()
show.figure(
    fig,
    f"Two scalings of the eigenvectors, on {feature_name} with Amazon as the target: the mean of "
    "Eig and Cov, with 95% confidence intervals. With three sources and ten classes, $q$ is at "
    "most 27.",
    tolerance=0.03,
)

# %% [markdown]
# ## Ranks over real tasks
#
# Accuracies on different tasks are not commensurable, but ranks are. The paper compares them in its Table S4.
#
# :::{admonition} Friedman's and Nemenyi's tests
# Rank $G$ methods on each of $N$ independent tasks. Friedman's test has the null hypothesis that all expected ranks are equal. If it is
# rejected, Nemenyi's post hoc test finds that two methods differ at the 5% level when their mean ranks are further apart than the **critical difference**
#
# $$q_{0.05}\sqrt{\frac{G(G+1)}{12\,N}},$$
#
# where $q_{0.05}$ is the 95% quantile of the range of $G$ standard normal variables.
# :::
#
# **Why.** Under the null hypothesis each rank is uniform on $1, \dots, G$, and the mean ranks are nearly normal. The
# square root is their standard error. Comparing every difference with the {term}`null distribution` of the *largest* one controls the *family-wise error rate*, the probability of a false positive in any pair.
#
# We rank the methods on the real tasks above, and in the paper's Table 3. In both, the tasks overlap in their
# training data, so read the tests as optimistic.

# %%
run_ranking = rank_test(per_task.T)
table_3 = pd.concat([OFFICE_CALTECH, VLCS], axis=1, keys=["Office+Caltech", "VLCS"])
published_ranking = rank_test(table_3)

# The paper's summaries of its Table 3: the first three ranks, and 11 wins if a tie counts.
assert list(published_ranking.mean_ranks.index[:3]) == ["Cov SVM", "Eig SVM", "SVM"]
assert (table_3.loc[dfdg_variants].max() == table_3.max()).sum() == 11

# %% tags=["hide-input", "figure-dfdg-critical-differences"]
fig, axes = style.subplots(1, 2, height=3.9, sharex=True)
titles = [f"This run: {len(real_tasks)} real tasks", "The paper's Table 3: 16 tasks"]
for ax, ranking, title in zip(axes, [run_ranking, published_ranking], titles, strict=True):
    ranks, radius = ranking.mean_ranks, ranking.critical_difference / 2
    positions = range(len(ranks))
    ax.hlines(positions, ranks - radius, ranks + radius, color=style.SKY, linewidth=5)
    ax.plot(ranks, positions, "o", color=style.BLACK)
    ax.axvline(ranks.iloc[0] + radius, color=style.GREY, linestyle="--")
    ax.set_yticks(positions, ranks.index)
    ax.set(
        title=f"{title}\ncritical difference {ranking.critical_difference:.1f}",
        xlabel="mean rank (1 is best)",
        xticks=range(1, len(methods) + 1),
        ylim=(len(ranks) - 0.5, -0.5),
    )
show.figure(
    fig,
    "Critical-difference diagrams. Each bar is one critical difference long, so two methods differ "
    "at the 5% level exactly when their bars do not overlap. A method whose bar extends left of "
    "the dashed line is not significantly worse than the best.",
    tolerance=0.05,
)

# %% tags=["remove-input"]
show.results(
    runs,
    "real-tasks",
    "The accuracies (%) behind the left diagram, as mean ± standard deviation over each data "
    "set's tasks and splits.",
    rows="method",
    columns="data",
    tolerance=2,
)
published_ranks = published_ranking.mean_ranks
show.text(
    "Friedman's test gives p = {run_p:.1g} for this run, and {published_p:.1g} for the paper's "
    "table. In that table, the mean ranks of Cov SVM and the SVM differ by {difference:.1f}, and "
    "Nemenyi's p-value is {nemenyi_p:.2f}. The supplement reports one near a millionth. That "
    "would take about ten times as many tasks, so it cannot have used these 16 as its observations.",
    run_p=run_ranking.friedman_p,
    published_p=published_ranking.friedman_p,
    difference=published_ranks["SVM"] - published_ranks["Cov SVM"],
    nemenyi_p=published_ranking.nemenyi_p.loc["Cov SVM", "SVM"],
    tolerance=0.05,
)

# %% [markdown]
# ## Where the accuracy is lost
#
# On the book's real tasks, untuned DFDG with the Gaussian kernel and 1-NN tends to be less accurate than an untuned SVM. To see why, we start from
# that configuration and change one component at a time. The last rows of [](#dfdg-sensitivity-table-untuned) are the most informative. "No projection" gives the SVM
# the inner products with the {term}`mean embeddings <kernel mean embedding>` of all {term}`(domain, class) groups <(domain, class) group>`, the most that DFDG could retain. SCA is a projection that is not restricted to their span.

# %%
base_dfdg = DFDG("eig", gamma=1, classifier="1nn")
changes = {
    "Eig, γ = 1, all features, 1-NN": {},
    "… γ = 0.01": {"gamma": 0.01},
    "… 90% of the eigenvalue sum": {"n_components": 0.9},
    "… bandwidth × 0.3": {"bandwidth_scale": 0.3},
    "… bandwidth × 3": {"bandwidth_scale": 3},
    "… features scaled by eigenvalue": {"scaling": "eigenvalue"},
    "… k-NN (the default)": {"classifier": "knn"},
    "… an SVM": {"classifier": "svm"},
}


class GroupMeanFeatures(BaseEstimator):
    """Map a sample to its mean kernel value with each group: a row of KM."""

    def fit(self, X, y, domains):
        self.X_, self.h_ = X, median_squared_distance(torch.tensor(X))
        one_hot = pd.get_dummies(pd.Series(zip(domains, y, strict=True)), dtype=float)
        self.M_ = (one_hot / one_hot.sum()).to_numpy()
        return self

    def transform(self, X):
        return rbf_kernel(X, self.X_, gamma=1 / self.h_) @ self.M_


untuned = {name: clone(base_dfdg).set_params(**changes[name]) for name in changes}
untuned["no projection: an SVM on KM"] = make_pipeline(GroupMeanFeatures(), SVM())
untuned |= {"SCA with its defaults": SCA(), "SVM": SVM()}
untuned_runs = run_real_tasks(untuned, [seed])

# %% tags=["remove-input"]
untuned_scores = untuned_runs.pivot_table("accuracy", "method", "data", sort=False)
show.table(
    untuned_scores,
    "untuned",
    "Mean accuracy (%) on the same tasks, without tuning, and trained on all source samples.",
    tolerance=0.7,
)
mean_scores = untuned_scores.mean(axis=1)
gains = mean_scores - mean_scores.iloc[0]
office_differences = untuned_scores[office_name] - untuned_scores.loc["SVM", office_name]
show.text(
    "Averaged over the data sets, the first configuration differs from the SVM by "
    "{difference:+z.1f} points. The best alternative for γ, q, the bandwidth or the scaling changes its "
    "accuracy by {tuning_gain:+z.1f}. Replacing 1-NN gains {knn_gain:+z.1f} with k-NN, and {svm_gain:+z.1f} "
    "with an SVM. On {feature_name}, with its {feature_count:,} features, DFDG with an SVM "
    "differs from the SVM alone by {projection:+z.1f}, and the SVM on all of $KM$ by "
    "{span:+z.1f}.",
    difference=-gains["SVM"],
    tuning_gain=gains.iloc[1:6].max(),
    knn_gain=gains["… k-NN (the default)"],
    svm_gain=gains["… an SVM"],
    feature_name=feature_name,
    feature_count=amazon[0].X.shape[1],
    projection=office_differences["… an SVM"],
    span=office_differences["no projection: an SVM on KM"],
    tolerance=0.5,
)

# %% [markdown]
# On the book's tasks the main cause is the 1-NN classifier, which fits the label noise where classes overlap. The
# library's default is therefore a k-NN vote; the [defaults](../benchmarks.md#defaults) were selected on other data than
# this. With an SVM in place of 1-NN, untuned DFDG is about as accurate as the SVM alone.
#
# The method itself may explain why it gets no further. By
# [](#dfdg-exact-reduction), DFDG's directions are linear combinations of the $r$ groups' mean embeddings. A mean weights all of a group's samples
# equally and ignores their covariance. An SVM can rely on the support vectors near the decision boundary, and SCA, which is more accurate here on the images, can
# avoid directions with a large within-class scatter. What makes DFDG fast also restricts it.
#
# :::{admonition} When to use DFDG
# :class: tip
# - **Use it** when your sources visibly differ by the kind of shift that you expect in the target, or when
#   you have too many samples for an $n \times n$ {term}`Gram matrix`.
# - **Use the {term}`product kernel`** when target samples arrive in batches and the target resembles some of the sources.
# - **Prefer an SVM, or SCA,** on bag-of-words counts and other data with many noisy features. On small tabular data sets, try
#   `classifier="svm"`, and expect no more than a tie.
# - **Either way**, hold out a domain and compare with the SVM.
# :::
#
# ## Claims

# %% tags=["remove-input"]
case_1_fields = {
    "scope": "reconstructed",
    "note": "In case 1, with q selected on the sources.",
    "tolerance": 2,
    "data": "generated",
}
is_paper_task = feature_set == "decaf6"
is_published_protocol = is_paper_task and scale == "paper" and len(seeds) >= 5
tasks_name = (
    "the tasks of the paper's Table 3" if is_paper_task else "the book's real tasks"
)
interval_note = f"The interval is over the {len(real_tasks)} tasks, not over seeds."
task_fields = {"region": above(0), "margin": 1, "note": interval_note, "tolerance": 1.5}
at_q_9, at_q_27 = (scaling_scores.xs(q, level="n_components") for q in (9, 27))
accuracy_drop = at_q_9 - at_q_27
baselines = table_3.index.difference(dfdg_variants)
table_3_means = table_3.mean(axis=1)
published_svm_gain = table_3_means[svm_variants].mean() - table_3_means["SVM"]
table_s3_claim = Claim(
    statement="On the tasks of the paper's Table 3, γ = 0 is worse than the selected γ.",
    where="DFDG, Table S3",
    published="the worst value of γ in 43.5 of 64 trials",
    scope="not run",
    note="It needs the DeCAF6 features of Office+Caltech and VLCS. With them, run with "
    "-p scale paper.",
)
# make_advantage_claims computes its interval over the column `seed`.
runs_by_task = runs.assign(seed=runs.groupby(["data", "target"]).ngroup())

show.claims(
    *(
        Claim(
            statement=f"DFDG is less sensitive to its hyperparameters than {name}.",
            where="DFDG, Table S1",
            published=f"ranges of 1.7 to 5.5 points, against {published_ranges[name]}",
            measure=f"the expected range of 11 candidates of {name}, minus the mean range of "
            "DFDG's four variants, in points",
            values=ranges[name] - ranges[dfdg_variants].mean(axis=1),
            region=above(0),
            margin=1,
            **case_1_fields
            | {"note": "In case 1. The published ranges are over grids of unequal size."},
        )
        for name in ("DICA", "MDA", "CIDG")
    ),
    Claim(
        statement="With 1-NN, DFDG's median candidate is more accurate than SCA's.",
        where="DFDG, Table S1",
        published="89.17% and 89.33%, against 88.17%",
        measure="the mean of Eig's and Cov's medians minus SCA's, in points",
        values=medians[knn_variants].mean(axis=1) - medians["SCA"],
        region=above(0),
        margin=1,
        published_size=1.08,
        **case_1_fields | {"tolerance": 1},
    ),
    Claim(
        statement="With one hyperparameter, DFDG with 1-NN is the fastest to tune.",
        where="DFDG, text",
        published="one hyperparameter, against two to four",
        measure="processor time of the fastest earlier method over that of the slower of Eig "
        "and Cov",
        values=seconds[earlier_names].min(axis=1).mean()
        / seconds[knn_variants].max(axis=1).mean(),
        region=above(1),
        **case_1_fields
        | {
            "note": "In case 1, with dgkit's solvers. Only DFDG's has the exact reduction.",
            "tolerance": show.TIMING,
        },
    ),
    *(
        Claim(
            statement=f"On {tasks_name}, γ = 0 is worse than the selected γ for DFDG with "
            f"{classifier}.",
            where=table_s3_claim.where if is_paper_task else "This book",
            published=table_s3_claim.published if is_paper_task else "no such comparison",
            scope="reconstructed",
            measure="the mean gain of Eig and Cov from the regularizer, in points",
            values=regularizer_gains[variants].mean(axis=1),
            **task_fields,
        )
        for classifier, variants in [("1-NN", knn_variants), ("an SVM", svm_variants)]
    ),
    *([] if is_paper_task else [table_s3_claim]),
    Claim(
        statement="Unit-norm scaling is more robust to a large q than scaling by eigenvalues.",
        where="DFDG, eq. 17",
        published="stated in the text",
        scope="reconstructed",
        measure="the gain of unit-norm scaling at q = 27 minus its gain at q = 9, in points",
        values=accuracy_drop["eigenvalue"] - accuracy_drop["unit"],
        region=above(0),
        margin=1,
        note=f"On {feature_name} features, with Amazon as the target.",
        tolerance=1.5,
    ),
    Claim(
        statement="In the paper's Table 3, DFDG with an SVM is significantly better than "
        "every other method.",
        where="DFDG, Table S4",
        published="p < 0.002",
        scope="reconstructed",
        measure="the largest Nemenyi p-value between Cov SVM and a method that is not DFDG",
        values=published_ranking.nemenyi_p.loc["Cov SVM", baselines].max(),
        region=below(0.002),
        note="The test is repeated on the published means, with the 16 tasks as observations.",
    ),
    Claim(
        statement=f"On {tasks_name}, DFDG with an SVM beats the SVM alone.",
        where="DFDG, Table 3" if is_paper_task else "This book",
        published=f"a gain of {published_svm_gain:.1f} points in the paper's Table 3",
        scope="as published" if is_published_protocol else "reduced",
        measure="the mean of Eig SVM and Cov SVM minus the SVM, in points",
        values=per_task[svm_variants].mean(axis=1) - per_task["SVM"],
        published_size=published_svm_gain if is_paper_task else None,
        **task_fields,
    ),
    *(
        replace(claim, note=interval_note)
        for baseline in ("SVM", "Eig SVM")
        for claim in make_advantage_claims(runs_by_task, extra_searches, baseline)
    ),
    paper="DFDG",
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - Having one hyperparameter makes DFDG cheap to tune. It does not make it accurate.
# - Compare ranges over equally many candidates. DFDG is then still less sensitive than DICA and MDA, but not clearly less than CIDG.
# - Keep the eigenvectors at unit {term}`RKHS` norm, and keep the regularizer: on the real tasks, $\gamma = 0$ lost accuracy with either classifier.
# - With a dozen tasks and ten methods, only large differences in mean rank are significant.
#
# DFDG seeks {term}`invariant features <invariant feature>`, with which one classifier is accurate in every domain. [SET-COVER](../setcover/overview.ipynb)
# asks what to do when there are none.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. How many tasks would it take?
#
# With ten methods, $q_{0.05} = 4.47$. How many independent tasks are needed before mean ranks of 2.38 and 4.25, which the paper's Table S4 gives Cov SVM and the SVM, differ
# at the 5% level?

# %% [markdown] tags=["solution"]
# We need $4.47\sqrt{110/(12N)} < 1.87$, so $N > 52$. Five repetitions of 16 tasks give 80 results, but not 80 independent
# tasks: the repetitions share their target, and so their best method.

# %% [markdown] tags=["exercise"]
# ### 2. Mean ranks by hand
#
# Compute `mean_ranks`, a series with one value for each method, from `table_3`, which has a row for each method and a column for each task. The best method in a task has rank 1,
# and tied methods get the mean of their ranks.

# %% tags=["exercise"]
mean_ranks = table_3.mean(axis=1)  # Replace this.

# %% tags=["solution"]
scores = table_3.to_numpy()
better_count = (scores[None] > scores[:, None]).sum(axis=1)
tied_count = (scores[None] == scores[:, None]).sum(axis=1) - 1
mean_ranks = pd.Series((1 + better_count + tied_count / 2).mean(axis=1), table_3.index)

# %% tags=["check"]
assert np.allclose(mean_ranks.reindex(published_ranks.index), published_ranks), (
    "Rank within each task, highest accuracy first, then average each method's ranks."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `seed = 1`. Which of the two diagrams in [](#figure-dfdg-critical-differences) can change? Do you expect the same order
# of methods in it?

# %% [markdown] tags=["solution"]
# Only the left one: the right is computed from the published table. Expect the methods in the middle to change order.
# Their bars overlap almost entirely, so their order is not statistically significant.
