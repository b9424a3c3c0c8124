# %% [markdown]
# # SET-COVER often misses the target recall on real data
#
# [The synthetic domains](synthetic.ipynb) were favorable: many, large, and equal in size. Real ones
# are not. Here a phone must recognize the activity of a *new person*, and a model must detect heart disease
# in a *new hospital*. Do the {term}`prediction sets <prediction set>` still reach the target {term}`recall`, and are SET-COVER's smaller?
#
# [Tsibulsky et al. (2025)](../references.md) use four data sets of WILDS, a benchmark of real distribution shifts between
# hospitals, cameras and the like. They are too large for this book. By default we run their method on [two small ones](../data.md), and show the paper's results
# in [](#setcover-real-table-published). The same code runs on WILDS, if you have it, and on your own table or images: set `data`, `label` and `domain`.

# %% tags=["parameters"]
seed: int = 0  # Seeds the folds of domains, the splits and the networks.
recall: float = 0.9  # The target recall 1 − γ, for every class in every domain.
repeats: int = 5  # How many times the experiment is repeated, with different seeds.

# "small" is WISDM and the heart data. The others are from WILDS, and need paper scale.
dataset: str = "small"  # The published data sets on which to run.

# A table, or a domain/class/image directory. It replaces the small data sets.
data: str = ""  # The path of your own data.

label: str = ""  # The label column of your table.
domain: str = ""  # The domain column of your table.

# A method with predict_set is scored as it is. Any other classifier is wrapped in
# robust conformal prediction.
extra_methods: str = ""  # Your own methods, as comma-separated package.module:Class.

# "book" trains for 400 steps. "paper" has the published optimizer, for 30 epochs on the
# small data and for the authors' number on WILDS.
scale: str = "book"  # The size of the experiment.

steps: int = 0  # Training steps of each fit; 0 for the scale's default.
data_dir: str = ""  # The data directory; if empty, DGKIT_DATA, then the download cache.
checkpoint_dir: str = ""  # Where fits are stored for resuming; if empty, dgkit's cache.

# A name on Hugging Face, or a directory.
backbone: str = ""  # On WILDS, the pretrained model; if empty, the paper's.

size: int = 0  # On WILDS, the image size in pixels; 0 for the paper's.
workers: int = 8  # On WILDS, the number of processes that load images.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "setcover/real",
    globals(),
    seed=(0, 1000000),
    recall=(0.6, 0.99),
    repeats=(2, 100),
    dataset=["small", "camelyon17", "fmow", "iwildcam", "amazon"],
    scale=["book", "paper"],
    steps=(0, 1000000),
    size=(0, 1024),
    workers=(0, 64),
)

# %% tags=["hide-input"]
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from dgkit import ERM, RobustConformal, SetCover
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, make_advantage_claims
from dgkit.data import drifting_gaussians
from dgkit.errors import InputError
from dgkit.evaluation import SourceSearch
from dgkit.seeds import spawn_seeds
from dgkit.studies import run_experiment
from dgkit.studies.protocol import fit_seeded
from dgkit.studies.scale import Scale
from dgkit.studies.setcover.methods import (
    ConformalGroup,
    PublishedSetCover,
    compute_size_reduction,
    import_set_methods,
    summarize_sets,
)
from dgkit.studies.setcover.published import WILDS
from dgkit.studies.setcover.tasks import load_benchmarks, score_fold, select_network
from dgkit.studies.user_inputs import load_user_data

# A class that is in every set shows in the mean set size, and as a risk of 0.
warnings.filterwarnings("ignore", "The classes .* are in every set")

# %% [markdown]
# We load the data sets, and any methods of your own. A *benchmark* is a data set with its splits into {term}`source domains <source domain>`
# and unseen ones. [](#figure-setcover-group-sizes) shows how unequal the {term}`(domain, class) groups <(domain, class) group>` of the first benchmark are.

# %%
experiment_scale, is_wilds = Scale(scale, steps, checkpoint_dir), dataset != "small"
job_options, seeds = experiment_scale.get_job_options(), spawn_seeds(seed, repeats)
user_methods = import_set_methods(
    extra_methods,
    recall,
    has_search=not is_wilds,
    has_images=is_wilds and dataset != "amazon",
)
if not data and (label or domain):
    raise InputError("label and domain name the columns of a table: set data too.")
user_data, notes = load_user_data(data, label, domain) if data else (None, [])
benchmarks = load_benchmarks(
    dataset, data_dir or None, experiment_scale, backbone, size, workers, user_data
)
for note in notes:
    show.text("{note}", note=note)

domain_noun, benchmark = next(iter(benchmarks.items()))

# %% tags=["hide-input", "figure-setcover-group-sizes"]
counts = benchmark.data.counts()[:40]
description = ", whose samples are ten-second windows of a phone's accelerometer"
with plt.rc_context({"text.parse_math": False}):  # A class name may contain a $.
    show.figure(
        style.cell_map(counts, domain_noun),
        f"The sizes of the (domain, class) groups of {len(counts)} {domain_noun} in "
        f"{benchmark.title}{'' if data or is_wilds else description}. Empty groups are white.",
    )

# %% [markdown]
# ## Check the guarantee first
#
# A threshold for a recall of 90% needs nine {term}`calibration` samples in a (domain, class) group ([](#setcover-real-exercise-1)), and the coverage guarantee of [](#setcover-coverage-guarantee)
# depends on how many domains have that many. A fitted model reports both, before any new
# domain is seen.

# %%
sources, network_params = benchmark.make_example(seed)
model = SetCover(recall=recall, validation=0.3, **network_params)
model = fit_seeded(model, sources, seed)
guarantee = model.promise_

# %% tags=["remove-input"]
show.table(
    guarantee[["domains", "risk"]],
    "promise",
    f"The coverage guarantee on {benchmark.title}, from `promise_`: the {domain_noun} with "
    "enough validation samples of each class, and a bound on the probability that a new one "
    "misses the target recall for it.",
    digits=2,
)
show.text(
    "Of the {nonempty} nonempty (domain, class) groups, {usable} are large enough once 30% of "
    "each is held out. The risks sum to {risk:.2f}. By the union bound, that limits the fraction "
    "of new {domains} that fail, so a sum of 1 or more is vacuous. Four hospitals and two "
    "classes would give at best 2/5. To learn more, we must measure.",
    nonempty=int((sources.counts() > 0).sum(axis=None)),
    usable=int(model.cells_.usable.sum()),
    risk=guarantee.risk.sum(),
    domains=domain_noun,
)

# %% [markdown]
# ## The experiment
#
# We cross-validate over domains, in up to four folds: a quarter of the people at a time, and one hospital at a time. The methods are {term}`ERM`, pooling, {term}`robust conformal` and SET-COVER,
# as in [the last chapter](synthetic.ipynb#the-method), but with the authors' {term}`Lagrange multipliers <Lagrange multiplier>`: all start at 5, and none is bounded. The methods share one architecture, the one of three with which ERM has
# the highest validation accuracy on the sources. That choice matters: the paper's SET-COVER has no defense
# against overfitting.

# %%
folds = {
    (name, fold_index): (benchmarks[name], fold_index)
    for name in benchmarks
    for fold_index in range(benchmarks[name].fold_count)
}
classifier = ERM(validation=0)
grid = {"hidden": [(), (16,), (128, 64)]}
search = SourceSearch(classifier, grid, scoring="accuracy")
best_params = {}
if not is_wilds:  # On WILDS the architecture is the paper's.
    search_tasks = {key: partial(select_network, *fold) for key, fold in folds.items()}
    selections = run_experiment({"ERM": search}, search_tasks, seeds, **job_options)
    best_params = {(s.target, s.seed): s.best_params for s in selections.itertuples()}

# %% [markdown]
# The small groups of a class are merged for calibration. In an unseen domain, a class counts only if it has ten samples.
# We report the {term}`pass rate`, the median {term}`min-recall` and the mean set size, and [](#figure-setcover-min-recalls) shows each unseen domain.
#
# One method is new. Robust conformal **by domain** uses {term}`cross-fitting`: it scores each source with a network that never saw
# that *domain*, and not merely those samples. So every sample can calibrate, and its score is distributed as in an unseen
# domain. The cost is up to five more networks.
#
# To add a method of your own, set `extra_methods`. If it has `predict_set`, its sets are scored; any other
# classifier supplies the scores of robust conformal prediction. A neural method gets the shared architecture, and
# another classifier a search over three values of its main {term}`hyperparameter`.

# %%
methods = {
    "robust conformal": ConformalGroup(classifier, has_baselines=not is_wilds),
    "robust conformal, by domain": ConformalGroup(classifier, "domains"),
    "SET-COVER": PublishedSetCover(recall=recall, checkpoints=20),
}
IN_SAMPLE = "robust conformal, on training samples"
if is_wilds:
    in_sample = ConformalGroup(classifier, "training", has_baselines=True)
    methods = {IN_SAMPLE: in_sample} | methods


def make_tasks(seed):
    return {
        key: partial(score_fold, *fold, best_params.get((key, seed), {}), recall)
        for key, fold in folds.items()
    }


runs = run_experiment(methods | user_methods, make_tasks, seeds, **job_options)
runs["target"] = runs.target.str[0]  # Pool the folds of each data set.
summary = summarize_sets(runs)
at_target = summary[summary.level == recall]

# %% tags=["remove-input"]
layout = {"rows": "method", "columns": "target"}
class_counts = {name: len(set(benchmarks[name].data.y)) for name in benchmarks}
show.results(
    at_target,
    "domains_met",
    "Pass rate: unseen domains in which every class reaches the target recall (%). The "
    "standard deviation is over seeds.",
    value="pass rate",
    digits=0,
    tolerance=15,
    **layout,
)
show.results(
    at_target,
    "min_recall",
    "The median min-recall over the unseen domains (%).",
    value="min-recall",
    tolerance=4,
    **layout,
)
show.results(
    at_target,
    "size",
    "The mean set size, out of "
    + " and ".join(f"{count} classes for {name}" for name, count in class_counts.items())
    + ".",
    value="size",
    digits=2,
    tolerance=0.15,
    **layout,
)

# %% tags=["hide-input", "figure-setcover-min-recalls"]
calibrations = ["robust conformal", "robust conformal, by domain"]
method_names = [calibrations[0], "SET-COVER", "ERM", "pooling", calibrations[1]]
method_names += [*[IN_SAMPLE] * is_wilds, *user_methods]
first_runs = runs[(runs.level == recall) & (runs.seed == seed)]
fig, axes = style.subplots(1, len(benchmarks), height=3.2, sharey=True, squeeze=False)
row_names = list(at_target.method.unique())
for ax, target in zip(axes.flat, benchmarks, strict=True):
    for row, name in enumerate(row_names):
        is_selected = (first_runs.target == target) & (first_runs.method == name)
        values = 100 * first_runs.min_recall[is_selected]
        heights = row + np.linspace(-0.25, 0.25, len(values))
        ax.scatter(values, heights, s=12, alpha=0.8, **style.look(method_names.index(name)))
    ax.axvline(100 * recall, color=style.BLACK, ls="--", lw=1)
    ax.set(title=target.capitalize(), xlabel="min-recall (%)", xlim=(-3, 103))
ax.set(
    yticks=range(len(row_names)), yticklabels=row_names, ylim=(len(row_names) - 0.5, -0.5)
)
show.figure(
    fig,
    "Each point is one unseen domain, in the first repetition. Those on the dashed "
    "line or to its right reach the target recall.",
    tolerance=0.12,
)

# %% tags=["remove-input"]
means = at_target.groupby(["target", "method"])[["pass rate", "size"]].mean()
by_sample, by_domain = (means.loc[domain_noun, name] for name in calibrations)
show.text(
    "Calibrated on held-out samples, robust conformal has a pass rate of {sample_rate:.0%} for "
    "new {domains}. Two things can work against it. A (domain, class) group may be too small to "
    "give a threshold. And a network can overfit its source domains, so held-out samples of a "
    "*source* are easier than those of an unseen domain. Calibrating by domain addresses both. "
    "Its pass rate is {domain_rate:.0%}, and the mean set size goes from {sample_size:.1f} to "
    "{domain_size:.1f}.",
    domains=domain_noun,
    sample_rate=by_sample["pass rate"] / 100,
    domain_rate=by_domain["pass rate"] / 100,
    sample_size=by_sample["size"],
    domain_size=by_domain["size"],
    tolerance=0.15,
)

# %% [markdown]
# ## Smaller sets, or just less coverage?
#
# The methods reach different recalls, so their set sizes cannot be compared directly. Again
# we trace robust conformal's {term}`frontier`, by varying its recall level ([](#figure-setcover-real-frontier)). With so few domains, our
# measure of coverage is the *mean* min-recall. To be fair to the baseline, SET-COVER must beat
# whichever of its two calibrations is the better at that coverage. The curves zigzag because a higher level
# leaves fewer groups large enough to give a threshold of their own.

# %% tags=["hide-input", "figure-setcover-real-frontier"]
fig, axes = style.subplots(1, len(benchmarks), height=3.9, squeeze=False)
for ax, target in zip(axes.flat, benchmarks, strict=True):
    for index, name in enumerate(method_names):
        results = summary[(summary.target == target) & (summary.method == name)]
        points = results.groupby("level")[["mean min-recall", "size"]].mean()
        points = points.sort_values("mean min-recall")
        look = {"ms": 3, "lw": 1} if len(points) > 1 else {"ms": 8, "ls": "", "zorder": 3}
        ax.plot(*points.to_numpy().T, **style.look(index), **look)
    ax.set(title=target.capitalize(), xlabel="mean min-recall (%)", ylabel="mean set size")
    ax.grid(True)
fig.legend(ax.lines, method_names, loc="outside lower center", ncols=3)
show.figure(
    fig,
    "Set size against coverage in unseen domains, averaged over the repetitions. A point below "
    "a curve has smaller sets than that method at the same coverage.",
    tolerance=0.05,
)

# %% [markdown]
# For each run, `compute_size_reduction` interpolates the frontiers at SET-COVER's coverage, and subtracts SET-COVER's
# mean set size ([](#setcover-real-table-saved)).

# %%
matching = {"over": calibrations, "recall": recall, "coverage": "mean min-recall"}
reductions = {
    (target, name): compute_size_reduction(
        results, name, n_classes=class_counts[target], **matching
    )
    for target, results in summary.groupby("target", sort=False)
    for name in ["SET-COVER", *user_methods]
}

# %% tags=["remove-input"]
reduction_table = pd.concat(reductions, names=["target", "method", "seed"])
reduction_table = reduction_table.rename("size reduction").reset_index()
show.results(
    reduction_table,
    "saved",
    "Reduction in mean set size against robust conformal, at matched coverage. Above 0, the "
    "method's sets are smaller.",
    value="size reduction",
    digits=2,
    tolerance=0.2,
    **layout,
)

# %% [markdown]
# ## The published results

# %% tags=["remove-input"]
if data:
    show.text("This section is for reference only: a run on your data does not test it.")
show.table(
    WILDS,
    "published",
    "As published, over unseen domains: the median min-recall (%), the median set size, and "
    "the pass rate at a target recall of 90% (%). FMoW and iWildCam use three of their classes.",
    digits=2,
)

# %% [markdown]
# Read [](#setcover-real-table-published) as we read our own results. SET-COVER's sets are smaller than robust conformal's on all four data sets. But in three of them
# its pass rate is also lower, so the two methods may lie on one frontier. Only on
# FMoW does it have both smaller sets and higher coverage.
#
# ## On WILDS
#
# With the data and a GPU, the parameters `scale = "paper"` and `dataset = "camelyon17"` run this chapter on the split of
# the authors' code; [the manual](../paper-scale.md) has the details. Only (domain, class) groups of
# more than 100 samples are kept, and each repetition samples its source and unseen domains at random.
# On images we fine-tune a ResNet-18. A review becomes the mean of BERT's word embeddings, which is the input of an
# MLP. Both need `pip install ".[pretrained]"`.
#
# The authors' robust conformal calibrates on its own *training* samples, so on WILDS that version joins
# the tables. Two things still differ from their code. Our batches weight the sources equally,
# and our images are resized, not cropped.
#
# ## Claims
#
# The confidence intervals are over seeds. They say how stable a result is on these data, and not how it
# would generalize to others. [The replication](replication.ipynb) is the stronger test of the paper: it has the authors' optimizer
# and baseline, hundreds of domains, and a protocol that was fixed before the run. At book {term}`scale` the training schedule and the architecture
# here are the book's, and the verdicts depend on them. With the authors' protocol SET-COVER covered most of these people, but its sets were
# larger than robust conformal's.
#
# Any method covers more domains than ERM if its sets are large enough. So we give ERM the same mean set size: it predicts
# all classes in a random fraction of the domains, and its top class in the others. A predictor that always returns all classes only ties with that.
# It is a weak control, so the comparison with robust conformal says more. With two classes, as for the hospitals, a mean set size near 2 gives
# a high pass rate by itself.

# %%
target_scores = at_target.set_index(["target", "method", "seed"]).sort_index()
pass_rates = target_scores["pass rate"]


def compute_gain_over_erm(target):
    """Return SET-COVER's pass rate minus that of ERM with the same mean set size."""
    extra_size = (target_scores["size"][target, "SET-COVER"] - 1).clip(lower=0)
    full_fraction = extra_size / (class_counts[target] - 1)
    erm_rate = (1 - full_fraction) * pass_rates[target, "ERM"] + 100 * full_fraction
    return pass_rates[target, "SET-COVER"] - erm_rate


# %% tags=["remove-input"]
is_changed = bool(backbone or size or data)
paper_fields = {
    "where": "This book" if data else "SET-COVER, WILDS experiments",
    "scope": experiment_scale.get_scope("reconstructed", changed=is_changed),
}
result_fields = paper_fields if is_wilds else {"where": "This book", "scope": "reduced"}
data_note = "" if is_wilds else "The paper's method, with the book's training and data."
if data:
    data_note = "On your data. This is not a test of the paper's results."
published_sizes = "; ".join(
    f"{name}: {results['size'].iloc[2]:.2f} against {results['size'].iloc[1]:.2f}"
    for name, results in WILDS.groupby("data", sort=False)
    if name == benchmark.title or not is_wilds
)
wilds_fields = {
    "scope": "not run",
    "note": "It needs the WILDS data and a GPU: set scale to paper, and dataset.",
}
if is_wilds:
    wilds_sizes = WILDS["size"][benchmark.title]
    median_sizes = at_target.set_index(["method", "seed"])["median size"]
    wilds_fields = {
        "measure": "reduction in the median set size, at the same target recall, against "
        "robust conformal on training samples",
        "values": median_sizes[IN_SAMPLE] - median_sizes["SET-COVER"],
        "region": above(0),
        "margin": 0.02,
        "published_size": wilds_sizes["robust conformal"] - wilds_sizes["SET-COVER"],
    }
wilds_claim = Claim(
    statement=f"On {benchmark.title if is_wilds else 'WILDS'}, SET-COVER's sets are smaller "
    "than robust conformal's.",
    published=published_sizes,
    headline=True,
    **paper_fields | wilds_fields,
)
zero_reductions = reduction_table.assign(method=calibrations[0], **{"size reduction": 0.0})
show.claims(
    *(
        Claim(
            statement=f"SET-COVER meets the target recall for most new {target}.",
            published="the paper reports 71% to 96% of the domains on WILDS",
            measure="the pass rate over unseen domains, in percent",
            values=pass_rates[target, "SET-COVER"],
            region=above(50),
            tolerance=10,
            note=f"{data_note} Larger sets cover more, so read this with the other claims.".strip(),
            **result_fields,
        )
        for target in benchmarks
    ),
    *(
        Claim(
            statement=f"SET-COVER covers more new {target} than ERM does with the same mean "
            "set size.",
            published="the paper reports more domains than ERM on WILDS, with larger sets",
            measure="difference in the pass rate over unseen domains, in percentage points",
            values=compute_gain_over_erm(target),
            region=above(0),
            margin=1,
            tolerance=10,
            note=data_note,
            **result_fields,
        )
        for target in benchmarks
    ),
    *(
        Claim(
            statement=f"SET-COVER's sets are smaller than robust conformal's, for new {target}.",
            published="the paper reports smaller sets at the same target recall",
            measure="reduction in mean set size, at matched coverage",
            values=reductions[target, "SET-COVER"],
            region=above(0),
            margin=0.02,
            tolerance=0.1,
            note=data_note,
            **result_fields,
        )
        for target in benchmarks
    ),
    Claim(
        statement=f"Calibrating by domain covers more new {domain_noun} than calibrating on "
        "held-out samples.",
        where="This book",
        published="the guarantee needs large groups, and scores that do not favor the sources",
        scope=experiment_scale.get_scope("as published", changed=is_changed),
        measure=f"difference in the pass rate over unseen {domain_noun}, in percentage points",
        values=pass_rates[domain_noun, calibrations[1]]
        - pass_rates[domain_noun, calibrations[0]],
        region=above(0),
        margin=1,
        tolerance=8,
        note="Larger sets cover more, so read this with the table of set sizes.",
    ),
    *([] if data else [wilds_claim]),
    *make_advantage_claims(at_target, user_methods, "ERM", "pass rate"),
    *make_advantage_claims(
        pd.concat([reduction_table, zero_reductions]),
        user_methods,
        calibrations[0],
        "size reduction",
    ),
    paper="SET-COVER",
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - Count the usable (domain, class) groups before you state a guarantee. `cells_` and `promise_` do it for you.
# - Samples of a source domain are not an unseen domain. SET-COVER, and robust conformal on held-out samples, both missed the
#   target recall for most new people. If the network can tell its sources apart, calibrate by domain.
# - Methods with one target recall can reach very different coverage. Match their coverage before
#   you compare their set sizes.
# - High coverage can require large sets. They show how uncertain the model is in an unseen domain.
#
# [The next chapter](calibration.ipynb) turns calibration by domain into a guarantee, which is the library's default.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Why nine samples?
#
# A threshold is the $k$-th smallest of $n$ calibration scores. Show that a new score from the same
# (domain, class) group falls below it with probability $k/(n + 1)$, if there are no ties. How many samples does a recall
# of 99% need?

# %% [markdown] tags=["solution"]
# The scores are {term}`exchangeable`, so the new score is equally likely to take each of the $n + 1$ ranks, and $k$ of them lie below the
# threshold. Even $k = 1$ has a miss rate of $1/(n + 1)$, so we need $n \ge 1/\gamma - 1$: nine samples for 90%, and 99
# for 99%. With fewer, the only valid rule is always to include the class.

# %% [markdown] tags=["exercise"]
# ### 2. Use every sample
#
# These 25 domains have 40 samples each, so hardly a group is usable once 30% is held out. Change
# `conformal` so that all the samples calibrate.

# %% tags=["exercise"]
small_data = drifting_gaussians(n_domains=25, rows=40, random_state=0)
conformal = RobustConformal(LogisticRegression(), calibration="paper")  # Change this.

# %% tags=["solution"]
conformal = RobustConformal(LogisticRegression(), calibration="domains")

# %% tags=["check"]
calibration_count = fit_seeded(conformal, small_data, 0).cells_.rows.sum()
assert calibration_count == len(small_data), (
    "Some samples are used only for training. Read about `calibration`."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `recall = 0.8`. What happens to the risks in [](#setcover-real-table-promise)?

# %% [markdown] tags=["solution"]
# A group now needs four validation samples and not nine, so more people count for each activity, and the
# risks fall. A lower recall in each domain allows a stronger guarantee on how many domains reach it.
