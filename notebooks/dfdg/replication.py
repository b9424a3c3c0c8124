# %% [markdown]
# # Replication: DFDG's accuracy holds, but its gain over an SVM is unclear
#
# The main evidence for [DFDG](method.ipynb) on real data is Table 3 of [Tong et al. (2023)](../references.md).
# It compares ten methods on the 2,533 images of Office+Caltech, each represented by its 4,096 DeCAF6 features:
# the activations of the sixth layer of a convolutional network trained on ImageNet. The paper concludes that DFDG with a
# support vector machine (SVM) beats both a standard SVM and the [four earlier kernel projections](synthetic.ipynb#four-earlier-projections),
# DICA, SCA, MDA and CIDG. Does it?
#
# Here we repeat that experiment with the same kind of features, the same six tasks, and every {term}`hyperparameter` candidate that
# the paper lists. The fits take too long for a notebook, so their scores are stored in a table, from which this chapter
# computes everything. `rerun` runs them again.

# %% tags=["hide-input"]
from dataclasses import replace
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize, scale

from dgkit import CIDG, DFDG, DICA, MDA, SCA, SVM
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_least, within
from dgkit.companion.replication import Replication
from dgkit.evaluation import validation_mask
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import to_percent
from dgkit.studies.dfdg.published import OFFICE_CALTECH as published
from dgkit.studies.dfdg.replication import fit_and_predict, score_candidates
from dgkit.studies.dfdg.tasks import load_image_tasks

# %% tags=["parameters"]
seed: int = 0  # Seed of the training/validation splits.
repeats: int = 5  # Number of splits; the paper has 5.
budget: int = 0  # Maximum number of candidates of each method; 0 is its whole grid.

# "auto" selects the one whose k-NN and SVM rows are nearest to the paper's.
preprocessing: str = "auto"  # How the DeCAF6 features are scaled.

rerun: bool = False  # Run the fits, instead of reading the committed scores.
scores_file: str = ""  # The CSV file in which a rerun stores its scores.

# If empty, DGKIT_DATA is read, and then the download cache.
data_dir: str = ""  # Directory of the public data sets.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/replication",
    globals(),
    seed=(0, 1000000),
    repeats=(1, 50),
    budget=(0, 10000),
    preprocessing=[
        "auto",
        "none",
        "unit norm",
        "standardized",
        "centered by domain",
        "standardized by domain",
    ],
)

# %% [markdown]
# ## The protocol
#
# The four {term}`domains <domain>` are product images from **A**mazon, images from **C**altech-256, and office objects through a **D**SLR camera and a **W**ebcam.
# A task holds out one or two of them as the {term}`target <target domain>`, and is named by their initials. Each method then goes through three steps.
#
# 1. **Select.** Hold out 30% of each {term}`source domain`, and take the candidate with the highest accuracy on these validation samples.
#    If several tie, take the first.
# 2. **Refit** that candidate on all source samples.
# 3. **Predict** the target. Its labels are used only for the score.
#
# The paper's text leaves out the tie rule and the refit; both come from the authors' code. `score_task` does the three steps for one method, task and split.


# %%
def score_task(data, held_out, method, seed):
    estimator, grid, max_candidates = method
    sources, target = data.hold_out(*held_out)

    candidates = [dict(zip(grid, row, strict=True)) for row in product(*grid.values())]
    rng = np.random.default_rng(derive_seed(seed, "candidates"))
    kept_indices = np.sort(rng.permutation(len(candidates))[: max_candidates or None])
    candidates = [candidates[index] for index in kept_indices]

    mask = validation_mask(sources.y, sources.domains, 0.3, seed, sources.group_codes)
    scores = score_candidates(estimator, candidates, sources[~mask], sources[mask])
    best_params = candidates[scores.argmax()]

    model = clone(estimator).set_params(**best_params)
    y_pred, y_pred_fixed = fit_and_predict(model, sources, target.X)
    return {
        "accuracy": np.mean(y_pred == target.y),
        "fixed_accuracy": np.mean(y_pred_fixed == target.y),
        "validation": scores.max(),
        "tie_count": int(np.sum(scores == scores.max())),
        **best_params,
    }


# %% [markdown]
# ### Who sees the unlabeled target?
#
# Given the features, k-NN (k nearest neighbors) and the SVM classify each target image alone. All eight projections are *transductive*: a prediction depends on the other target
# images, though never on their labels. This happens in up to three ways.
#
# - The {term}`product kernel` (the paper's eq. 24) compares the target's distribution with that of each source domain.
# - The authors' code takes a new {term}`bandwidth` for the target: the median squared distance between target and source images.
# - Their MATLAB code also centers the target's features on their own mean, which removes any shift that all classes share.
#
# The paper describes only the first. The public code of MDA does the other two as well. So we score each projection twice.
# `accuracy` uses all three, as the authors' code does, and decides the headline claims. `fixed_accuracy` keeps the bandwidth and the center
# of the sources, as the paper's text and dgkit's `predict` do.
#
# ### The methods and their grids
#
# DFDG has four variants: standardized by {term}`Eig` or {term}`Cov`, and followed by an SVM or by 1-NN.
# These are the grids of the supplement's Section D. `n_components` is the feature dimension $q$, given as the fraction of the eigenvalue sum to keep.
# SCA and MDA get one choice more than in the paper: `"euclidean"` scales their eigenvectors as their public code does.


# %%
def list_powers(first, last):
    return [10.0**exponent for exponent in range(first, last + 1)]


C_VALUES = [0.1, 0.5, 1, 2, 5, 10, 20, 50]
BETAS = [0.1, 0.3, 0.5, 0.7, 0.9]
bandwidth_grid = {"bandwidth_scale": [0.1, 0.5, 1, 5, 10, 50, 100]}
gamma_grid = {"gamma": [0.01, 0.1, 0.5, 1, 2, 3, 5, 10, 20, 50, 100]}
q_grid = {"n_components": [0.5, 0.8, 0.9, 0.95, 0.98]}
scaling_grid = {"scaling": ["euclidean", "eigenvalue"]}

baselines = {
    "k-NN": (KNeighborsClassifier(), {"n_neighbors": range(1, 11)}),
    "SVM": (SVM(), bandwidth_grid | {"C": C_VALUES}),
}
options = {"kernel": "product", "classifier": "1nn", "scaling": "eigenvalue"}
dica_grid = {"lam": list_powers(-3, 3), "epsilon": list_powers(-3, 6)}
sca_grid = {"beta": BETAS, "delta": list_powers(-3, 6)}
mda_grid = {
    "beta": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9],
    "alpha": list_powers(-3, 6),
    "gamma": list_powers(0, 6),
}
cidg_grid = {
    "beta": BETAS,
    "delta": list_powers(0, 6),
    "sigma": list_powers(-3, 3),
    "gamma": list_powers(-3, 3),
}
methods = baselines | {
    "DICA": (DICA(**options), dica_grid | q_grid),
    "SCA": (SCA(**options), sca_grid | q_grid | scaling_grid),
    "MDA": (MDA(**options), mda_grid | q_grid | scaling_grid),
    "CIDG": (CIDG(**options), cidg_grid | q_grid),
}
for name in ["Eig", "Cov"]:
    make_dfdg = partial(DFDG, name.lower(), kernel="product")
    methods[f"{name} SVM"] = (
        make_dfdg(classifier=SVM()),
        bandwidth_grid | gamma_grid | q_grid | {"classifier__C": C_VALUES},
    )
    methods[f"{name} 1-NN"] = make_dfdg(classifier="1nn"), gamma_grid | q_grid

# %% tags=["remove-input"]
show.table(
    pd.DataFrame(
        [
            (name, len(grid), f"{len(ParameterGrid(grid)):,}")
            for name, (_, grid) in methods.items()
        ],
        columns=["method", "hyperparameters", "candidates"],
    ),
    "grids",
    "The size of each method's grid. The hyperparameters include $q$ and the choice of scaling.",
)

# %% [markdown]
# ## Which features did the paper use?
#
# It names DeCAF6, but does not say whether it rescaled the features, and that matters to every method that uses distances. We try five
# ways, with k-NN and the SVM alone. The rule: **select the one whose two rows, on the first split, are nearest to the paper's twelve numbers,** where the *distance* is the
# root mean square difference. The rule uses the target accuracy of the baselines, but to match the paper's, not to raise it.


# %%
def scale_by_domain(data, with_std):
    X = data.X.astype(float)
    for name in data.domain_names:
        X[data.domains == name] = scale(X[data.domains == name], with_std=with_std)
    return X


PREPROCESSORS = {
    "none": lambda data: data.X,
    "unit norm": lambda data: normalize(data.X),
    "standardized": lambda data: scale(data.X.astype(float)),
    "centered by domain": partial(scale_by_domain, with_std=False),
    "standardized by domain": partial(scale_by_domain, with_std=True),
}
replication = Replication("dfdg/replication", rerun, scores_file)
seeds = spawn_seeds(seed, repeats)


@cache
def make_tasks(preprocessing):
    hold_outs = load_image_tasks("decaf6", data_dir)
    data = hold_outs["A"][0]
    data = replace(data, X=PREPROCESSORS[preprocessing](data))
    return {name: partial(score_task, data, hold_outs[name][1]) for name in hold_outs}


def get_runs(experiment, methods, seeds, preprocessing):
    runs = replication.get_scores(
        experiment,
        {name: (*method, budget) for name, method in methods.items()},
        lambda seed: make_tasks(preprocessing),
        seeds,
        preprocessing=preprocessing,
        budget=budget,
    )
    columns = ["accuracy", "fixed_accuracy", "validation"]
    return to_percent(runs, columns) if len(runs) else runs


baseline_rows, distances = {}, {}
for name in PREPROCESSORS if preprocessing == "auto" else []:
    if len(baseline_runs := get_runs("preprocessing", baselines, seeds[:1], name)):
        rows = baseline_runs.pivot_table("accuracy", "method", "target", sort=False)
        squared_errors = (rows - published.loc[rows.index]) ** 2
        baseline_rows[name] = rows.assign(distance=np.sqrt(squared_errors.mean(axis=1)))
        distances[name] = np.sqrt(squared_errors.mean(axis=None))
selected_preprocessing = min(distances, key=distances.get, default=preprocessing)

# %% tags=["remove-input"]
if distances:
    published_rows = {"published": published.loc[list(baselines)]}
    show.table(
        pd.concat(published_rows | baseline_rows, names=["preprocessing"]),
        "preprocessing",
        "Target accuracy (%) of the two baselines in each task, under each preprocessing, and "
        "each row's distance from the published one, in points.",
    )
    show.text(
        "The rule selects “{name}”, at a distance of {distance:.1f} points over both rows. The "
        "next is at {next_distance:.1f}.",
        name=selected_preprocessing,
        distance=distances[selected_preprocessing],
        next_distance=sorted(distances.values())[1],
    )

# %% [markdown]
# In [](#dfdg-replication-table-preprocessing), from the committed scores, only standardizing each domain by its own means and standard deviations comes near both published rows. It is therefore our best guess
# at what the authors did, though the SVM's row alone is nearer to that of the unscaled features. It uses the unlabeled images of each target domain, so under it *every*
# method is transductive, k-NN and the SVM included.

# %% [markdown]
# ## Results
#
# Only the training/validation split varies between the seeds. Since every method is refitted on all source samples, a seed matters only through the
# candidate that it selects. So the intervals below cover the randomness of model selection. They do not cover the sampling of the images, or the choice of tasks.
# [](#dfdg-replication-table-accuracy) has our results, and [](#dfdg-replication-table-published) the paper's.

# %%
runs = get_runs("table 3", methods, seeds, selected_preprocessing)
replication.show_provenance()

SVM_VARIANTS, NN_VARIANTS = ["Eig SVM", "Cov SVM"], ["Eig 1-NN", "Cov 1-NN"]
EARLIER_METHODS = ["DICA", "SCA", "MDA", "CIDG"]
published_means = published.mean(axis=1)


def compute_mean(names, column="accuracy"):
    """Return, for each seed, the mean of `column` over the tasks and the methods `names`."""
    return runs[runs.method.isin(names)].groupby("seed")[column].mean()


# %% tags=["remove-input"]
if len(runs):
    show.results(
        runs,
        "accuracy",
        "Our results: target accuracy (%) in each task, as mean ± standard deviation over the "
        "splits.",
        rows="method",
        columns="target",
    )
show.table(
    published.assign(mean=published_means),
    "published",
    "The paper's Table 3: target accuracy (%) in each task, with the mean of each row.",
)

# %% [markdown]
# DFDG's *gain* over a baseline is the difference between their target accuracies. [](#figure-dfdg-replication) shows its gain over the SVM in each task.


# %%
def compute_task_gains(table):
    """Return DFDG's gain over the SVM in each column of a table of methods by tasks."""
    return table.loc[SVM_VARIANTS].mean() - table.loc["SVM"]


# %% tags=["hide-input", "figure-dfdg-replication"]
def show_comparison(runs):
    fig, (left, right) = style.subplots(1, 2, height=4.2, width_ratios=[1.3, 1])
    columns = ["accuracy", "fixed_accuracy"]
    means = runs.groupby(["method", "seed"], sort=False)[columns].mean().reset_index()
    labels = [f"ours, {owner} bandwidth and center" for owner in ("target's", "sources'")]
    for index, (column, label) in enumerate(zip(columns, labels, strict=True)):
        options = {"offset": 0.22 * index, **style.look(2 * index)}
        style.intervals(left, means, column, "method", label=label, **options)
        table = runs.pivot_table(column, "method", ["target", "seed"], sort=False)
        gains = compute_task_gains(table).rename("gain").reset_index()
        style.intervals(right, gains, "gain", "target", **options)
    options = {"linestyle": "", **style.look(1)}
    left.plot(published_means, np.arange(10) - 0.22, label="published", **options)
    right.plot(compute_task_gains(published), np.arange(6) - 0.22, **options)
    right.axvline(0, color=style.BLACK, linewidth=1)
    left.set_xlabel("mean target accuracy (%)")
    right.set(xlabel="DFDG minus the SVM (points)", ylabel="target")
    fig.legend(loc="outside lower center", ncols=3)
    show.figure(
        fig,
        "Our results beside the published ones, with 95% intervals over the splits. Left: each "
        "method's accuracy, averaged over the six tasks. Right: in each task, the mean of Eig "
        "SVM and Cov SVM minus the standard SVM.",
    )


if len(runs):
    show_comparison(runs)

# %% [markdown]
# ### Could the experiment show a difference?
#
# It could not if every method were at chance, which is 10%, or near 100%. Nor could selection help if the validation set were too easy to tell the candidates apart.

# %% tags=["remove-input"]
if len(runs):
    svm_accuracy = runs[runs.method == "SVM"].groupby("target").accuracy.mean()
    dfdg_runs = runs[runs.method.isin(SVM_VARIANTS)]
    tie_counts = dfdg_runs.groupby("target").tie_count.median()
    hardest_task = svm_accuracy.idxmin()
    show.text(
        "The SVM's accuracy ranges from {low:.1f}% to {high:.1f}% over the tasks. On the "
        "hardest, {task}, DFDG with an SVM has a validation accuracy of {validation:.1f}%, and "
        "the median number of candidates that tie for it is {tie_count:,.0f}. In the other "
        "tasks that median is at most {other_count:,.0f}. Where many tie, the order of the grid "
        "selects the model. The selected $\\gamma$ is the smallest of its grid in "
        "{smallest:.0%} of these fits, and the largest in {largest:.0%}.",
        low=svm_accuracy.min(),
        high=svm_accuracy.max(),
        task=hardest_task,
        validation=dfdg_runs[dfdg_runs.target == hardest_task].validation.mean(),
        tie_count=tie_counts[hardest_task],
        other_count=tie_counts.drop(hardest_task).max(),
        smallest=np.mean(dfdg_runs.gamma == min(gamma_grid["gamma"])),
        largest=np.mean(dfdg_runs.gamma == max(gamma_grid["gamma"])),
    )

# %% [markdown]
# ## Claims
#
# "DFDG with an SVM" is the mean of Eig SVM and Cov SVM, so that we do not pick the better one afterward. Each difference is paired by split, and
# averaged over the six tasks. The published sizes are the same averages of the paper's Table 3. The paper's own significance test
# also includes ten tasks on VLCS, which we do not run.
#
# The first two claims give the {term}`smallest detectable effect`, which this number of splits would detect in 80% of experiments. Compare it with the published size: if it is
# larger, an inconclusive {term}`verdict` says little about the paper. And the published gain over the SVM is itself below our margin of one point,
# so "no difference" would not contradict that number. A gain whose interval includes zero and excludes the published size *does not hold*.

# %% tags=["remove-input"]
is_whole_protocol = preprocessing == "auto" and not budget and repeats >= 5
scope = "as published" if is_whole_protocol else "reduced"
protocol_note = f"{repeats} splits, where the paper has 5. " if repeats < 5 else ""
if budget:
    protocol_note += f"At most {budget:,} candidates for each method. "


def make_claim(compute_values, note="", **fields):
    fields = {"where": "DFDG, Table 3", "scope": scope} | fields
    if not len(runs):
        note = "The table has no scores for these parameters; set rerun to True."
        return Claim(**fields | {"scope": "not run"}, note=note)
    return Claim(**fields, values=compute_values(), note=(protocol_note + note).strip())


def make_gain_claim(statement, names, baseline_names, column="accuracy", **fields):
    size = round(published_means[names].mean() - published_means[baseline_names].mean(), 2)
    defaults = {"region": above(0), "margin": 1, "published_size": size}
    return make_claim(
        lambda: compute_mean(names, column) - compute_mean(baseline_names, column),
        statement=statement,
        published=f"{size:+.1f} points",
        measure="the difference in mean target accuracy, in percentage points",
        **defaults | fields,
    )


published_accuracy = round(published_means[SVM_VARIANTS].mean(), 1)
cidg_note = "CIDG is reconstructed."
show.claims(
    make_gain_claim(
        "On Office+Caltech, DFDG with an SVM beats the standard SVM.",
        SVM_VARIANTS,
        ["SVM"],
        headline=True,
        note="Only DFDG's kernel adapts to the unlabeled target.",
    ),
    make_gain_claim(
        "On Office+Caltech, DFDG with an SVM beats the mean of DICA, SCA, MDA and CIDG.",
        SVM_VARIANTS,
        EARLIER_METHODS,
        headline=True,
        note=f"They use 1-NN, as in the paper. {cidg_note}",
    ),
    make_claim(
        lambda: compute_mean(SVM_VARIANTS),
        statement="On Office+Caltech, DFDG with an SVM reaches its published accuracy.",
        published=f"{published_accuracy}%",
        measure="mean target accuracy, in percent",
        region=within(2, of=published_accuracy),
        note="The preprocessing is selected to match the paper's k-NN and SVM rows.",
        headline=True,
    ),
    *(
        make_gain_claim(
            f"DFDG with an SVM beats {name}.",
            SVM_VARIANTS,
            [name],
            **({"scope": "reconstructed", "note": cidg_note} if name == "CIDG" else {}),
        )
        for name in EARLIER_METHODS
    ),
    make_gain_claim(
        "With the same 1-NN classifier, DFDG is about as accurate as the earlier projections, "
        "or more.",
        NN_VARIANTS,
        EARLIER_METHODS,
        region=at_least(-1),
        margin=None,
        published_size=None,
        note=f"The paper calls their accuracy similar. {cidg_note}",
    ),
    make_gain_claim(
        "With the sources' bandwidth and center, DFDG with an SVM beats the standard SVM.",
        SVM_VARIANTS,
        ["SVM"],
        "fixed_accuracy",
        note="This is the method as the paper's text describes it.",
    ),
    make_gain_claim(
        "With the sources' bandwidth and center, DFDG with an SVM beats the mean of the "
        "earlier projections.",
        SVM_VARIANTS,
        EARLIER_METHODS,
        "fixed_accuracy",
        note=cidg_note,
    ),
    make_claim(
        lambda: compute_mean(SVM_VARIANTS) - compute_mean(SVM_VARIANTS, "fixed_accuracy"),
        statement="The target's own bandwidth and center improve DFDG with an SVM.",
        where="This book",
        published="no such comparison",
        measure="the difference in mean target accuracy, in percentage points",
        region=above(0),
        margin=1,
    ),
    paper="DFDG",
    data="real",
)

# %% [markdown]
# ## Departures
#
# **From the paper.**
#
# - The paper does not say which copy of the DeCAF6 features it used. Ours is [a public one](../data.md), and its preprocessing is inferred.
# - Our validation set is stratified by class, and keeps duplicate images together. The authors' MATLAB code draws it with replacement.
# - We break the baselines' ties as DFDG's code does, by the order of the grid. The public code of MDA reports the best *target* accuracy among tied candidates.
# - CIDG is reconstructed without its code. For SCA and CIDG, a fraction $q$ refers to the sum of the 40 leading eigenvalues.
# - The grids are the published ones: we do not add $\gamma = 0$, or extend a grid whose edge is selected.
#
# **From the authors' code,** which has no script for Office+Caltech.
#
# - It reads a fractional $q$ as a fraction of the number of samples. We follow the supplement.
# - Its Eig sums over the pairs of groups where the paper averages, which rescales $\gamma$. Its MATLAB version computes Cov from the centered kernel, and its Python version does not. We follow the paper's averages, and do not center.
# - Its MATLAB SVM is one-versus-rest. Ours is scikit-learn's, which is one-versus-one.
# - It also takes a new bandwidth and center for the validation set. We do not, since that set has the distribution of the training samples.
#
# **An unexplained gap.** With 1-NN, our DFDG is several points below the paper's. After the run we tried Cov on two tasks with a wider grid of $\gamma$, with
# whole numbers for $q$, and with other bandwidths. None closed the gap. The cause may be a difference that we have not found, so
# read the claim about 1-NN as a failure to reproduce, and not as an error in the paper.
#
# **From our own protocol,** after it was committed.
#
# - When three of the five preprocessings had been tried, none matched both rows, and we changed the rule to the SVM's row alone. The fifth matched both, so we restored
#   the first rule. We had seen no projection's accuracy at either time. `preprocessing` runs the experiment on any of the five.
#
# ## What to take away
#
# - In the committed run, DFDG with an SVM reached its published accuracy, and seven of the ten rows came near the paper's. But its gain
#   over the earlier projections was much smaller than published, mostly because our MDA was far more accurate than the paper's.
# - Its gain over the standard SVM is inconclusive: five splits cannot detect a difference as small as the published one. Most of that
#   published gain comes from one task, in which the validation set cannot tell the candidates apart.
# - Reproduce a table's simplest rows first. They reveal what its text leaves out, such as the scaling of the features.
# - Read the code too. Here it refits on all source samples, and adapts to the unlabeled target in two ways that the paper does not mention.
# - A projection followed by an SVM, compared with projections followed by 1-NN, measures the classifier as well. The claims separate the two.
# - An interval over splits is narrow because the images never change. It says whether a number reproduces, not whether the ranking would carry over to other domains.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Does the gain come from one task?
#
# `compute_task_gains(table)` gives DFDG's gain over the SVM in each task. Write `compute_smallest_gain`, which leaves out
# one task at a time, averages the gain over the other five, and returns the smallest of these six averages.


# %% tags=["exercise"]
def compute_smallest_gain(table):
    return compute_task_gains(table).mean()  # Replace this.


# %% tags=["solution"]
def compute_smallest_gain(table):
    gains = compute_task_gains(table)
    return gains.drop(gains.idxmax()).mean()


tables = {"the published table": published}
if len(runs):
    tables["our table"] = runs.pivot_table("accuracy", "method", "target")
for name, table in tables.items():
    show.text(
        "In {name}, the gain is {gain:.1f} points, and {smallest:.1f} without task {task}.",
        name=name,
        gain=compute_task_gains(table).mean(),
        smallest=compute_smallest_gain(table),
        task=compute_task_gains(table).idxmax(),
    )

# %% tags=["check"]
expected = min(
    compute_task_gains(published.drop(columns=task)).mean() for task in published
)
assert np.isclose(compute_smallest_gain(published), expected), (
    "Leave out the task with the largest gain, and average the other five."
)

# %% [markdown] tags=["exercise"]
# ### 2. When does centering hurt?
#
# Suppose that the features of class $j$ have the mean $\mu_j$ in the sources and $\mu_j + v$ in the target. The class proportions are $\pi_j$ in the sources and
# $\pi'_j$ in the target. Both sets of features are centered on their own mean. How far is each class of the target then from the same class of the sources?

# %% [markdown] tags=["solution"]
# Class $j$ moves to $\mu_j - \sum_k \pi_k \mu_k$ in the sources, and to $\mu_j + v - \sum_k \pi'_k (\mu_k + v)$ in the target. The difference is
# $\sum_k (\pi_k - \pi'_k)\,\mu_k$. The shift $v$ is gone, but unequal proportions create a new one, even if $v = 0$. In the extreme, a
# target of a single class is moved to the center of the sources, whichever class it is.

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `repeats = 2`, which reads the first two splits from the table. If the standard deviation over the splits stayed the same,
# how much wider would the intervals be than with three splits, or with five? Which verdicts do you expect to change?

# %% [markdown] tags=["solution"]
# With $n$ splits, the half-width is $t_{n-1}\, s / \sqrt{n}$, where $t_{n-1}$ is the 97.5% quantile of Student's distribution: 12.71, 4.30 and 2.78 for $n = 2$, 3 and 5.
# That gives $8.98\,s$, $2.48\,s$ and $1.24\,s$, so the intervals are 3.6 and 7.2 times as wide. The claims whose mean is nearest to the boundary of their region become
# inconclusive first. But $s$ from two splits is itself very uncertain, so an interval can also shrink by chance.
