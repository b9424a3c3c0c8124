# %% [markdown]
# # SET-COVER reaches the target recall on synthetic domains
#
# {term}`Robust conformal <robust conformal>` prediction ([](#setcover-robust-conformal)) takes a classifier that was trained for
# accuracy, and lowers its thresholds until every {term}`source domain` is covered. That is safe. But
# the classifier's training ignored the worst domain, so its {term}`prediction sets <prediction set>` may be larger than necessary.
#
# **SET-COVER** ([Tsibulsky et al. 2025](../references.md)) trains a set-valued predictor end to end: it minimizes
# the set size, subject to a {term}`recall` constraint for each class in each source domain. We build it, and ask on the
# paper's synthetic problem whether its sets are smaller. You need the {term}`min-recall`, which is one minus the loss of [](#setcover-recall-loss).
#
# `drifting_gaussians` generates that problem. [](#figure-setcover-drifting-gaussians) shows it with two features.

# %% tags=["hide-input"]
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from sklearn.base import clone

from dgkit import ERM, PoolingCDF, RobustConformal, SetCover
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_least, below, make_advantage_claims
from dgkit.data import drifting_gaussians
from dgkit.evaluation import score_sets
from dgkit.neural.backbones import make_mlp
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.sets import set_cover_loss
from dgkit.studies import run_experiment, to_percent
from dgkit.studies.protocol import fit_seeded
from dgkit.studies.scale import Scale
from dgkit.studies.setcover.methods import (
    ConformalGroup,
    PublishedSetCover,
    Trial,
    compute_size_reduction,
    import_set_methods,
    score_set_method,
    summarize_sets,
)
from dgkit.studies.setcover.published import get_paper_training_params

# %%
example = drifting_gaussians(2, rows=400, random_state=0)

# %% tags=["hide-input", "figure-setcover-drifting-gaussians"]
drifts = pd.Series(example.X[:, 0] * example.y).groupby(example.domains).mean()
fig, axes = style.subplots(1, 3, height=3, sharex=True, sharey=True)
for ax, name in zip(axes, drifts.sort_values().index[[0, 12, 24]], strict=True):
    domain_data = example[example.domains == name]
    style.scatter_classes(ax, domain_data.X, domain_data.y)
    ax.set(title=f"domain {name}", xlabel="$x_1$")
axes[0].set_ylabel("$x_2$")
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=2
)
show.figure(
    fig,
    "Three of 25 domains. The mean of class 0 is the origin. The mean of class 1 is shifted "
    "along a line, by an amount that is sampled for each domain.",
)

# %% tags=["parameters"]
seed: int = 0  # Seeds the data and the networks.
recall: float = 0.9  # The target recall 1 − γ, for every class in every domain.
repeats: int = 8  # How many times the source and the unseen domains are sampled.

# "book" trains for 600 large steps, and scores 100 unseen domains; "paper" trains for
# 30 epochs with the published optimizer, and scores 25.
scale: str = "book"  # The size of the experiment.

steps: int = 0  # Training steps of each fit in the main comparison; 0 for the default.

# A method with predict_set is scored as it is. Any other classifier is wrapped in
# robust conformal prediction.
extra_methods: str = ""  # Your own methods, as comma-separated package.module:Class.

checkpoint_dir: str = ""  # Where fits are stored for resuming; if empty, dgkit's cache.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "setcover/synthetic",
    globals(),
    seed=(0, 1000000),
    recall=(0.6, 0.97),
    repeats=(2, 100),
    scale=["book", "paper"],
    steps=(0, 1000000),
)

# %% [markdown]
# Every experiment below uses the same seeds, and stores its fits so that it can resume.

# %%
experiment_scale = Scale(scale, steps, checkpoint_dir)
job_options, seeds = experiment_scale.get_job_options(), spawn_seeds(seed, repeats)
user_methods = import_set_methods(extra_methods, recall)

# %% [markdown]
# ## The method
#
# A network gives each class a score $g_y(x)$, which the paper writes $h_y^\theta(x)$, and the prediction set is
# $S(x) = \{y : g_y(x) > 0\}$. We minimize the number of wrong classes in the sets, subject to one constraint for each
# **(domain, class) group**, the samples of class $y$ in source domain $s$: its *miss rate*, one minus its recall, must be at most $\gamma$.
# We call $1 - \gamma$ the **target recall**, and a test domain *unseen*. A domain *passes* if all its classes
# reach the target recall, and the **pass rate** is the fraction of unseen domains that do.
#
# The 0–1 loss has no useful gradient, so bound it by the **hinge loss**. Then give each constraint a
# **Lagrange multiplier** $C_{s,y}$, which weights the loss of a miss in that group. The loss of sample $i$ is
#
# $$\underbrace{\sum_{y \ne y_i} \max\big(0,\, 1 + g_y(x_i)\big)}_{\text{wrong classes included}}
# \;+\; C_{s_i, y_i}\, \underbrace{\max\big(0,\, 1 - g_{y_i}(x_i)\big)}_{\text{true class excluded}}.$$ (setcover-hinge-loss)
#
# The network minimizes it by gradient descent. At regular intervals we measure each group's recall, and update its multiplier.
# The multiplier decays slowly where the recall is above the target, and more than doubles where it is below.
# Here are the loss and the update, checked against the library's.


# %%
def compute_hinge_loss(scores, y, multipliers):
    is_label = torch.nn.functional.one_hot(y, scores.shape[1])
    size_loss = ((1 - is_label) * (1 + scores).relu()).sum(dim=1)
    miss_loss = (is_label * (1 - scores).relu()).sum(dim=1)
    return (size_loss + multipliers * miss_loss).mean()


def update_multipliers(multipliers, recalls):
    factor = 1 - (recalls - recall)
    return multipliers * np.where(recalls < recall, 2 * factor, factor)


# Train until the first multiplier update, and compare with the two functions above.
model = SetCover(recall=recall, calibration="paper", multiplier=1)
model = fit_seeded(model.set_params(steps=30, checkpoints=1), example, seed)
scores, labels = torch.tensor(model.class_scores(example.X)), torch.tensor(example.y)
arguments = scores, labels, torch.linspace(0, 5, len(labels))
assert torch.isclose(compute_hinge_loss(*arguments), set_cover_loss(*arguments))

odds = np.bincount(1 - example.y) / np.bincount(example.y)
expected = update_multipliers(np.tile(odds, 25), model.cells_.recall)
assert np.allclose(expected, model.multipliers_.iloc[0])

# %% [markdown]
# The paper initializes every multiplier at 5. The library multiplies that by the odds against the class,
# which are about 1 here, and it keeps the multipliers within bounds. We compare five methods, all with
# one architecture and one training budget.
#
# | Method | Its prediction set contains |
# |---|---|
# | {term}`ERM` | the top class alone |
# | pooling (Pooling CDFs) | each class whose score exceeds a threshold that gives the target recall *on average* over the sources |
# | robust conformal | each class whose score exceeds the lowest threshold of any source |
# | SET-COVER | each class with a positive score, as in the paper |
# | SET-COVER with validation | the same, but a threshold is lowered if a group misses the target recall on validation samples |
#
# SET-COVER trains on all the source samples. The others train on 70%, and {term}`calibrate <calibration>` on the rest.
# At paper {term}`scale` they train for 30 epochs. The authors' own command trains for two, and their code calibrates on the
# training samples: we run that too, [below](#the-authors-command).
#
# ## The sets in the plane
#
# With two features we can draw the sets ([](#figure-setcover-sets-in-plane)). A `Trial` holds the source domains, the unseen
# domains and the network's {term}`hyperparameters <hyperparameter>`, so that every method gets the same.


# %%
def get_network_params(feature_count):
    """Return the paper's one hidden layer of p/2 units, but with at least four."""
    params = {"hidden": (max(4, feature_count // 2),), "progress": False}
    if experiment_scale.is_paper:
        return get_paper_training_params(25 * 2000, experiment_scale) | params
    schedule = {"steps": steps or 600, "checkpoints": 30}
    return params | schedule | {"batch_size": 400, "learning_rate": 0.02}


def generate_domains(feature_count, seed, source_size=2000, random_covariance=False):
    """Return 25 source domains, and unseen ones from the same distribution."""
    generate = partial(drifting_gaussians, random_covariance=random_covariance)
    unseen_count = 100 if scale == "book" else 25
    unseen_seed = derive_seed(seed, "unseen domains")
    return (
        generate(feature_count, 25, source_size, random_state=seed),
        generate(feature_count, unseen_count, 1000, random_state=unseen_seed),
    )


sources, unseen = generate_domains(2, seed)
classifier = ERM(validation=0)
set_cover = SetCover(recall=recall, calibration="paper")
estimators = {
    "pooling": PoolingCDF(classifier, recall, calibration="paper"),
    "robust conformal": RobustConformal(classifier, recall, calibration="paper"),
    "SET-COVER": set_cover,
}
trial = Trial(sources, unseen, get_network_params(2))
models = {name: trial.fit_method(method, seed) for name, method in estimators.items()}

# %% tags=["hide-input", "figure-setcover-sets-in-plane"]
fig, axes = style.subplots(1, 3, height=3.9, sharex=True, sharey=True)
axes[0].set(xlim=(-0.7, 1.2), ylim=(-0.7, 1.2), ylabel="$x_2$")
grid = np.stack(np.meshgrid(*[np.linspace(-0.7, 1.2, 200)] * 2), axis=-1)
for ax, (name, model) in zip(axes, models.items(), strict=True):
    style.shade_regions(
        ax, lambda x, model=model: (model.predict_set(x) @ [1, 2] - 1) % 4, 4
    )
    style.scatter_classes(ax, unseen.X[::60], unseen.y[::60], s=4, alpha=0.45)
    margins = model.class_scores(grid.reshape(-1, 2)) - model.thresholds_
    for margin, linestyle in zip(margins.T, ["-", "--"], strict=True):
        line_options = {"colors": "k", "linestyles": linestyle, "linewidths": 1}
        ax.contour(*grid.T, margin.reshape(200, 200).T, [0], **line_options)
    table = score_sets(
        unseen.y, model.predict_set(unseen.X), unseen.domains, [0, 1], recall
    )
    title = f"{name}\nsize {table['size'].mean():.2f}, pass rate {table.meets.mean():.0%}"
    ax.set(title=title, xlabel="$x_1$")
set_colors = zip(style.COLOURS, ["{0}", "{1}", "{0, 1}", "empty"], strict=False)
handles = [Patch(color=color, alpha=0.25, label=name) for color, name in set_colors]
handles += [
    Line2D([], [], color="k", ls=linestyle, label=f"class {label} boundary")
    for label, linestyle in enumerate(["-", "--"])
]
fig.legend(handles=handles, loc="outside lower center", ncols=6, columnspacing=1.2)
show.figure(
    fig,
    "Each method's prediction set at each point, with samples of unseen domains. Class 0 is "
    "included below the solid line, and class 1 above the dashed one. The titles give the mean "
    "set size, and the fraction of unseen domains that reach the target recall.",
    tolerance=0.05,
)

# %% [markdown]
# Pooling covers only the average domain. The other two move each decision boundary as far as the hardest
# source requires. Where the two regions overlap, the set contains both classes. The multipliers in [](#figure-setcover-multipliers) show how SET-COVER
# finds that source.

# %% tags=["hide-input", "figure-setcover-multipliers"]
plane_model = models["SET-COVER"]
positives = sources[sources.y == 1]
shifts = pd.Series(positives.X @ [0.5, -0.5]).groupby(positives.domains).mean()
fig, axes = style.subplots(1, 2, height=3.2, sharey=True)
for label, linestyle in enumerate(["-", "--"]):
    history = plane_model.multipliers_.xs(label, level="class", axis=1)
    axes[0].plot(history, linestyle, color=style.COLOURS[label], lw=0.8, alpha=0.6)
    axes[1].scatter(shifts, history.iloc[-1], label=f"class {label}", **style.look(label))
axes[0].set(
    yscale="log", xlabel="step", ylabel="multiplier $C_{s,y}$", title="During training"
)
axes[0].yaxis.set_major_formatter("{x:g}")
axes[1].set(xlabel="shift of class 1 in the domain", title="After training")
fig.legend(*axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=2)
show.figure(
    fig,
    "The Lagrange multiplier of each of the 50 (domain, class) groups. It decays until the "
    "group's recall is below the target, and then it jumps. Class 1 is hardest where its "
    "shift is zero, since it is then nearest to class 0.",
    tolerance=0.25,
)

# %% [markdown]
# ## More features, and other covariances
#
# In $p$ dimensions a sample is $x = y\,(a\mathbf{1} + z_s v) + \text{noise}$. The vector $v$ is $+1$ on half
# of the features and $-1$ on the rest, $a$ is a constant, and $z_s$ is sampled for each domain. The third of our three problems also
# gives each domain a random covariance, which the paper's [](#setcover-theorem-3-7) does not cover.
# The tables give the mean ± standard deviation over seeds.
#
# ERM, pooling and robust conformal threshold the same classifier, so a `ConformalGroup` fits it once.
# To add a method of your own, set `extra_methods`. If it has `predict_set`, its sets are scored; any other
# classifier supplies the scores of robust conformal prediction.


# %%
def score_problem(feature_count, random_covariance, network_params, method, seed):
    data = generate_domains(feature_count, seed, random_covariance=random_covariance)
    return score_set_method(method, Trial(*data, network_params), recall, seed)


problems = {
    "p = 10": (10, False),
    "p = 50": (50, False),
    "p = 10, random covariances": (10, True),
}
tasks = {
    name: partial(score_problem, p, random_covariance, get_network_params(p))
    for name, (p, random_covariance) in problems.items()
}
variants = {
    "SET-COVER": set_cover,
    "SET-COVER with validation": SetCover(recall=recall, validation=0.3),
}
baselines = {"robust conformal": ConformalGroup(classifier, has_baselines=True)}
runs = run_experiment(baselines | variants | user_methods, tasks, seeds, **job_options)
summary = summarize_sets(runs)
at_target = summary[summary.level == recall]

# %% tags=["remove-input"]
layout = {"rows": "method", "columns": "target"}
show.results(
    at_target,
    "domains_met",
    "Pass rate: unseen domains in which every class reaches the target recall (%).",
    value="pass rate",
    digits=0,
    tolerance=6,
    **layout,
)
show.results(
    at_target,
    "min_recall",
    "The median min-recall over the unseen domains (%).",
    value="min-recall",
    tolerance=1,
    **layout,
)
show.results(
    at_target,
    "size",
    "The mean set size. Empty sets count as 0, so it can be below 1.",
    value="size",
    digits=2,
    tolerance=0.03,
    **layout,
)

# %% [markdown]
# The median hides the lower tail. A method can have a high median min-recall in [](#setcover-synthetic-table-min-recall), and still fail in many domains
# in [](#setcover-synthetic-table-domains-met).
#
# ## Are the sets smaller?
#
# The set sizes of [](#setcover-synthetic-table-size) alone cannot say, since any method gets smaller sets by covering less. So we fit robust
# conformal and SET-COVER at several recall levels, and trace each one's **frontier**, the trade-off curve of size against coverage ([](#figure-setcover-synthetic-frontier)). We measure
# coverage by the 10th percentile of the min-recall: the value that nine unseen domains in ten reach.
# Robust conformal needs only new thresholds for a new level, but SET-COVER must be trained again.

# %%
level_methods = {
    ("SET-COVER", level): clone(set_cover).set_params(recall=level)
    for level in sorted({0.8, 0.85, 0.95} - {recall})
}
level_tasks = {"p = 10": tasks["p = 10"]}
level_runs = run_experiment(level_methods, level_tasks, seeds, **job_options)
level_summary = summarize_sets(level_runs.assign(method=level_runs.method.str[0]))

# %% tags=["hide-input", "figure-setcover-synthetic-frontier"]
frontiers = pd.concat([summary[summary.target == "p = 10"], level_summary])
frontiers = frontiers[frontiers.level.between(min(0.8, recall), max(0.96, recall))]
method_names = ["robust conformal", *variants, "ERM", "pooling", *user_methods]
fig, axes = style.subplots(1, 2, height=3.7, sharey=True)
for ax, coverage in zip(axes, ["10th percentile", "pass rate"], strict=True):
    for index, name in enumerate(method_names):
        levels = frontiers[frontiers.method == name].groupby("level")
        ax.plot(*levels[[coverage, "size"]].mean().to_numpy().T, **style.look(index))
    ax.grid(True)
axes[0].set(xlabel="10th percentile of the min-recall (%)", ylabel="mean set size")
axes[1].set(xlabel=f"pass rate at a target recall of {recall:.0%} (%)")
fig.legend(ax.lines, method_names, loc="outside lower center", ncols=3)
show.figure(
    fig,
    "Set size against two measures of coverage, with 10 features. Each point is one recall "
    "level, averaged over the repetitions. Lower and further right is better.",
    tolerance=0.05,
)

# %% [markdown]
# For each run of SET-COVER we can now interpolate how large robust conformal's sets must be to
# match its coverage. The difference is SET-COVER's **size reduction** at matched coverage; it is negative if SET-COVER's sets are larger.
# With few repetitions, one run with unusually large sets can change its sign, so read the confidence intervals of [](#figure-setcover-size-reduction).

# %%
matching = {"recall": recall, "coverage": "10th percentile", "n_classes": 2}
reductions = {
    (problem, name): compute_size_reduction(results, name, list(baselines), **matching)
    for problem, results in summary.groupby("target", sort=False)
    for name in variants | user_methods
}
reductions = pd.concat(reductions, names=["target", "method", "seed"])
reductions = reductions.rename("size reduction").reset_index()

# %% tags=["hide-input", "figure-setcover-size-reduction"]
compared_names = [*variants, *user_methods]
fig, ax = style.subplots(height=2.3 + 0.3 * len(compared_names))
offsets, handles = np.linspace(-0.375, 0.375, len(compared_names) + 2)[1:-1], []
for name, offset in zip(compared_names, offsets, strict=True):
    look = style.look(method_names.index(name))
    results = reductions[reductions.method == name]
    style.intervals(ax, results, "size reduction", by="target", offset=offset, **look)
    handles.append(Line2D([], [], **look))
ax.axvline(0, color=style.BLACK, lw=1)
ax.set_xlabel("reduction in mean set size, at matched coverage")
fig.legend(handles, compared_names, loc="outside lower center", ncols=2)
show.figure(
    fig,
    "How much smaller SET-COVER's sets are than robust conformal's, with 95% confidence "
    "intervals. To the right of the line, SET-COVER's are smaller.",
    tolerance=0.25,
)

# %% tags=["remove-input"]
set_cover_reductions = reductions[reductions.method == "SET-COVER"].pivot(
    index="seed", columns="target", values="size reduction"
)
show.text(
    "Note the effect size. SET-COVER's reduction in mean set size is {ten:+.3f} with 10 "
    "features, and {fifty:+.3f} with 50. A change of 0.01 is one label in a hundred predictions.",
    ten=set_cover_reductions["p = 10"].mean(),
    fifty=set_cover_reductions["p = 50"].mean(),
    tolerance=0.012,
)

# %% [markdown]
# ## The authors' command
#
# So far the optimizer and the calibration were the book's. To test the paper's own statements, we follow the command in
# the authors' repository for 50 features: two epochs of Adam, on features that are not standardized. SET-COVER's
# multipliers are unbounded, and the conformal methods calibrate on the training samples. Two epochs allow only a few
# multiplier updates, so SET-COVER may stop before it converges. The sizes are compared at the same target recall, and not at matched
# coverage: read them with the pass rates of [](#setcover-synthetic-table-published-coverage).


# %%
def score_published_protocol(method, seed):
    with use_torch_seed(derive_seed(seed, "hidden layer")):
        backbone = make_mlp(50, [25])
    params = get_paper_training_params(25 * 2000, experiment_scale, epochs=2)
    params |= {"backbone": backbone, "progress": False}
    return score_problem(50, False, params, method, seed)


published_methods = {
    "robust conformal": ConformalGroup(classifier, "training", has_baselines=True),
    "SET-COVER": PublishedSetCover(recall=recall),
}
published_tasks = {"p = 50": score_published_protocol}
published_runs = run_experiment(published_methods, published_tasks, seeds, **job_options)

# %% tags=["remove-input"]
published_summary = summarize_sets(published_runs).query("level == @recall")
show.results(
    published_summary.melt(["method", "seed"], ["min-recall", "pass rate"], "metric"),
    "published_coverage",
    "The authors' command, with 50 features: the median min-recall over the unseen domains, "
    "and the pass rate (%).",
    rows="method",
    columns="metric",
    value="value",
    tolerance=6,
)
published_scores = published_summary.set_index(["method", "seed"])
published_sizes = published_scores["median size"]
show.text(
    "In the median unseen domain, the mean set size is {set_cover:.2f} for SET-COVER and "
    "{conformal:.2f} for robust conformal. ERM's median min-recall is {short:.1%} here, and was "
    "{long:.1%} in the main comparison.",
    set_cover=published_sizes["SET-COVER"].mean(),
    conformal=published_sizes["robust conformal"].mean(),
    short=published_scores["min-recall"]["ERM"].mean() / 100,
    long=at_target.groupby(["target", "method"])["min-recall"].mean()["p = 50", "ERM"]
    / 100,
    tolerance=0.03,
)

# %% [markdown]
# ## When the network can memorize
#
# SET-COVER measures recall on its training samples. That assumes that the network does not overfit.
# We break the assumption with a wide network, 50 features, and only 200 samples in a domain ([](#setcover-synthetic-table-memorised)).


# %%
def score_overfitting(method, seed):
    sources, unseen = generate_domains(50, seed, source_size=200)
    model = Trial(sources, unseen, {"hidden": (128, 64)}).fit_method(method, seed)
    sets = model.predict_set(unseen.X)
    min_recalls = score_sets(unseen.y, sets, unseen.domains, [0, 1]).min_recall
    return {
        "lowest training recall": model.history_["recall"].iloc[-1],
        "median unseen min-recall": min_recalls.median(),
        "sets with both classes": sets.all(axis=1).mean(),
    }


overfit_tasks = {"p = 50": score_overfitting}
overfit_runs = run_experiment(variants, overfit_tasks, seeds, **job_options)

# %% tags=["remove-input"]
metrics = overfit_runs.columns.drop(["method", "target", "seed"])
overfit_scores = to_percent(overfit_runs, metrics)
show.results(
    overfit_scores.melt(["method", "seed"], metrics, var_name="metric"),
    "memorised",
    "A network that can memorize its training samples. All values are in percent.",
    rows="method",
    columns="metric",
    value="value",
    tolerance=3,
)

# %% [markdown]
# The network can satisfy its constraints by fitting the noise in its training samples, and nothing in
# the paper's method would detect that. Validation detects it, at the cost of larger sets: all the more here, where
# the validation groups are small. The library's default goes further, and [holds out whole domains](calibration.ipynb).

# %% [markdown]
# ## Claims
#
# The third-party summary of the paper says whether each method's min-recall meets the target, and not how it is aggregated over the
# domains. We take the median, as the paper's WILDS table does; under a lower quantile, ERM's verdict could differ. The median hides the domains that fail, so the book adds a stricter
# criterion of its own: a pass rate of at least 85%. That is below the $1 - 2/26$ that
# [](#setcover-coverage-guarantee) guarantees for 25 sources, since each domain's recall is estimated from a finite sample. The set of
# all classes would meet both criteria, so read them with the claims about size.

# %% tags=["remove-input"]
target_scores = at_target.set_index(["target", "method", "seed"]).sort_index()
where, scope = (
    "SET-COVER, synthetic experiments",
    experiment_scale.get_scope("reconstructed"),
)
variant_scope = "reduced" if scale == "book" else scope
recall_fields = {
    "where": where,
    "measure": "median min-recall over the unseen domains, in percent",
    "tolerance": 1,
}
size_fields = {"where": where, "region": above(0), "margin": 0.02}
descriptions = {
    "p = 10": "with 10 features",
    "p = 50": "with 50 features",
    "p = 10, random covariances": "when each domain has its own covariance",
}
zero_reductions = reductions.assign(method="robust conformal", **{"size reduction": 0.0})
show.claims(
    *(
        Claim(
            statement=f"With the authors' command and 50 features, {name}'s median min-recall "
            f"{outcome} the target.",
            published=f"it {outcome} the target recall",
            scope=scope,
            values=published_scores["min-recall"][name],
            region=make_region(100 * recall),
            note="The summary does not name the statistic. We take the median, as on WILDS.",
            **recall_fields,
        )
        for name, outcome, make_region in [
            ("ERM", "misses", below),
            ("robust conformal", "meets", at_least),
            ("SET-COVER", "meets", at_least),
        ]
    ),
    Claim(
        statement="With the authors' command and 50 synthetic features, SET-COVER's sets are "
        "smaller than robust conformal's.",
        published="smaller sets at the same target recall",
        scope=scope,
        measure="reduction in the median domain's mean set size, in classes",
        values=published_sizes["robust conformal"] - published_sizes["SET-COVER"],
        tolerance=0.02,
        headline=True,
        **size_fields,
    ),
    Claim(
        statement="SET-COVER's median min-recall meets the target when each domain has its own "
        "covariance.",
        published="its performance is stable",
        scope=variant_scope,
        values=target_scores["min-recall"]["p = 10, random covariances", "SET-COVER"],
        region=at_least(100 * recall),
        **recall_fields,
    ),
    *(
        Claim(
            statement="At matched coverage, SET-COVER's sets are smaller than robust "
            f"conformal's, {descriptions[problem]}.",
            published="the paper compares sizes at the same target recall",
            scope=variant_scope,
            measure="reduction in mean set size, in classes",
            values=set_cover_reductions[problem],
            tolerance=0.01,
            note="The training schedule, the bounds on the multipliers and the matching of "
            "coverage are the book's.",
            **size_fields | {"where": "This book"},
        )
        for problem in ["p = 10", "p = 50"]
    ),
    *(
        Claim(
            statement=f"The pass rate of {name} is {region.description}%, {descriptions[problem]}.",
            where="This book",
            published="a stricter criterion than the median",
            scope=variant_scope,
            measure="unseen domains that reach the target recall, in percent",
            values=target_scores["pass rate"][problem, name],
            region=region,
            tolerance=6,
        )
        for name, region, problem_names in [
            ("ERM", below(85), ["p = 10"]),
            ("pooling", below(85), ["p = 10"]),
            ("robust conformal", at_least(85), ["p = 10", "p = 50"]),
            ("SET-COVER", at_least(85), descriptions),
        ]
        for problem in problem_names
    ),
    Claim(
        statement="Without validation, a network that memorizes misses the target recall in "
        "unseen domains.",
        where="This book",
        published="recall on training samples can mislead",
        scope="as published",
        measure="median min-recall over the unseen domains, in percent",
        values=overfit_scores.query("method == 'SET-COVER'")["median unseen min-recall"],
        region=below(100 * recall),
        tolerance=2,
    ),
    *make_advantage_claims(at_target, user_methods, "ERM", "pass rate"),
    *make_advantage_claims(
        pd.concat([reductions, zero_reductions]),
        user_methods,
        "robust conformal",
        "size reduction",
    ),
    paper="SET-COVER",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - Coverage on average, or *marginal* coverage, is not coverage in each domain. Look at the pass rate: ERM met the target recall in the median
#   domain, and still failed in many.
# - SET-COVER gives each (domain, class) group a Lagrange multiplier, and the hardest groups determine the sets.
# - Compare set sizes only at matched coverage. Here SET-COVER's sets were not clearly smaller than robust
#   conformal's, and the step from ERM to either method matters far more than the choice between the two.
# - Never trust a recall that was measured on training samples.
#
# [The replication](replication.ipynb) tests the paper's claim about set size on real domains.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. A multiplier is a threshold
#
# Take one domain, and a network that can give each $x$ any score. Show that the expectation of [](#setcover-hinge-loss) is minimized when
# class $y$ is included exactly where $P(y \mid x) > 1/(1 + C_y)$.

# %% [markdown] tags=["solution"]
# Write $q = P(y \mid x)$. The expected loss of a score $g$ is $(1 - q)\max(0, 1 + g) + C_y\,q\max(0, 1 - g)$.
# It is no smaller outside $[-1, 1]$, and inside it is linear with slope $1 - q - C_y q$. So the optimal score is
# $+1$ if $q > 1/(1 + C_y)$, and $-1$ if $q$ is less. With one domain, SET-COVER only thresholds the
# posterior probability, as conformal prediction does. It can gain only by weighting domains differently.

# %% [markdown] tags=["exercise"]
# ### 2. Score the sets yourself
#
# Compute `min_recalls`, the min-recall of `example_sets` in each domain of `example`, in the order of the domains.

# %% tags=["exercise"]
example_sets = plane_model.predict_set(example.X)
min_recalls = np.full(25, np.nan)  # Replace this.

# %% tags=["solution"]
is_covered = pd.Series(example_sets[np.arange(len(example)), example.y])
recalls = is_covered.groupby([example.domains, example.y]).mean()
min_recalls = recalls.unstack().min(axis=1)

# %% tags=["check"]
table = score_sets(example.y, example_sets, example.domains, [0, 1])
assert np.shape(min_recalls) == (25,), "`min_recalls` needs one value for each domain."
assert np.allclose(min_recalls, table.min_recall), (
    "In each domain, take the lower of the two recalls."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `recall = 0.7`. Each method has three metrics: the pass rate ([](#setcover-synthetic-table-domains-met)),
# the median min-recall ([](#setcover-synthetic-table-min-recall)), and the set size ([](#setcover-synthetic-table-size)). Which of ERM's can change? Whose sets
# will now be the larger, ERM's or SET-COVER's?

# %% [markdown] tags=["solution"]
# Only the first. ERM does not use the target recall, so its predictions stay as they were, and more domains reach
# the lower target. Its sets are now the larger: SET-COVER abstains on each class's ambiguous samples, by predicting
# the empty set. Its mean set size falls below 1, which is why the library reports the fraction
# of empty sets beside it. `predict_set(X, non_empty=True)` fills them with the top class.
