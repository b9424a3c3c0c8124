# %% [markdown]
# # Replication: SET-COVER's sets are larger at equal pass rate
#
# [Tsibulsky et al. (2025)](../references.md) report that SET-COVER reaches a target {term}`recall` in about as many unseen
# {term}`domains <domain>` as {term}`robust conformal` prediction, with smaller {term}`prediction sets <prediction set>`. Their evidence is from four data sets of the WILDS
# benchmark ([](#setcover-real-table-published)). Does the result carry over to other real domains? We apply the authors' protocol to
# the **writers** of MNIST's digits and to the **people** of WISDM, and run [the book's calibration](calibration.ipynb) beside it.
#
# **We know this paper only in part:** from its abstract, a third party's summary and the authors' code. The
# published numbers are the summary's, and the protocol is the code's. And since the data are not the paper's, this chapter
# tests whether the result generalizes, and not whether its table is right.
#
# You need the {term}`min-recall`, the {term}`pass rate` and [the two methods](synthetic.ipynb#the-method).

# %% tags=["parameters"]
seed: int = 0  # Seeds the splits of the domains, the networks and the batches.
repeats: int = 10  # The number of seeds for the authors' protocol.
variant_repeats: int = 4  # The number of seeds for the book's variants.
rerun: bool = False  # Whether to run the fits, instead of reading the committed scores.
scores_file: str = ""  # A CSV file in which a rerun stores its scores, and resumes.
data_dir: str = ""  # The data directory. If empty, DGKIT_DATA, or the download cache.

# The committed table has scores only for the defaults of the next four: set rerun too.
recall: float = 0.9  # The target recall 1 − γ, for every class in every domain.

channel_count: int = 8  # The channels of the first of three convolutions.
steps: int = 0  # Training steps of each fit; 0 for the authors' number of epochs.
max_domains: int = 539  # The largest number of domains to use from each data set.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "setcover/replication",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 100),
    variant_repeats=(2, 100),
    recall=(0.6, 0.95),
    channel_count=(1, 128),
    steps=(0, 1000000),
    max_domains=(9, 539),
)

# %% tags=["hide-input"]
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from scipy.stats import binom
from sklearn.impute import SimpleImputer

from dgkit import ERM, RobustConformal, SetCover
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_least
from dgkit.companion.replication import Replication
from dgkit.data import load_mnist_writers, load_wisdm
from dgkit.evaluation import domain_folds, score_sets
from dgkit.evaluation.statistics import compute_detectable_effect, mean_interval
from dgkit.seeds import spawn_seeds
from dgkit.studies.scale import Scale
from dgkit.studies.setcover.methods import (
    CONFORMAL_LEVELS,
    PublishedSetCover,
    Trial,
    compute_size_reduction,
)
from dgkit.studies.setcover.published import WILDS, get_paper_training_params

# A class that is in every set shows in the mean set size.
warnings.filterwarnings("ignore", "The classes .* are in every set")
replication = Replication("setcover/replication", rerun, scores_file)

# %% [markdown]
# ## The protocol
#
# ### Domains and networks
#
# Each seed draws two thirds of the domains as {term}`sources <source domain>`, the ratio of the authors' iWildCam split. The other
# third is unseen. WISDM has only 36 people, so there each third is unseen in turn, and we average over the three. The seed
# also changes the initial weights and the batches. Nothing is tuned: every method gets the authors' Adam, learning rate and
# batch size, and their number of epochs, which is 5 for images and 20 for an MLP. The MLP has their one hidden layer, half
# as wide as its input.
#
# MNIST needs two precautions.
#
# - **Its groups are small.** A writer has about 11 samples of each digit, so a recall of 90% allows one miss. The authors
#   drop every {term}`(domain, class) group` of at most 100 samples. We drop those of fewer than 10, which could not miss even one.
#   A writer's min-recall is still noisy ([](#setcover-replication-exercise-1)), so we compare methods on the same writers, and
#   average over many.
# - **It is easy.** If the baseline's sets already hold one class, no method can make them smaller. So a pilot ran
#   {term}`ERM` and robust conformal alone, on the sources of the first seed, with CNNs of 16, 8 and 4 channels in the first layer. We took the
#   largest for which robust conformal's sets, on held-out source writers, were at least as large as the smallest that the paper
#   reports for it, 1.17.

# %%
MIN_GROUP_SIZE = 10
loaders = {"people": load_wisdm, "writers": load_mnist_writers}


def make_trials(domain_noun, seed):
    data = loaders[domain_noun](data_dir or None)
    group_sizes = pd.Series(data.y).groupby([data.domains, data.y]).transform("size")
    data = data[group_sizes.to_numpy() >= MIN_GROUP_SIZE]
    data = data[np.isin(data.domains, data.domain_names[:max_domains])]
    folds = list(domain_folds(data, 3, seed).values())
    for unseen_names in folds if domain_noun == "people" else folds[:1]:
        splits = data.hold_out(*unseen_names)
        if domain_noun == "people":
            imputer = SimpleImputer(strategy="median").fit(splits[0].X)
            splits = [replace(split, X=imputer.transform(split.X)) for split in splits]
            epochs, hidden = 20, (data.X.shape[1] // 2,)
        else:
            epochs, hidden = 5, (channel_count, 2 * channel_count, 4 * channel_count)
        params = get_paper_training_params(len(splits[0]), Scale(steps=steps), epochs)
        yield Trial(*splits, params | {"hidden": hidden})


# %% [markdown]
# ### Methods
#
# The first two fits follow the authors' code. **Robust conformal** takes ERM's probabilities on its own *training*
# samples. Each (domain, class) group gives the empirical $\gamma$-quantile, and a class's threshold is the lowest
# over the domains. **SET-COVER** starts every {term}`Lagrange multiplier` at 5, and updates it after each epoch, without bounds.
#
# The other three are the book's variants. One is the library's `calibration="paper"`, whose multipliers start at 5 times
# the odds against their class and are bounded. Two are the library's defaults, which calibrate **by rank** on held-out
# domains ([](#setcover-calibration-by-rank)), so that nine new domains in ten pass. They {term}`cross-fit <cross-fitting>` in five folds of people, or in two of writers.


# %%
def compute_loosest_thresholds(label_scores, sources, level):
    groups = pd.Series(label_scores).groupby([sources.y, sources.domains])
    return groups.quantile(1 - level).groupby(level=0).min().to_numpy()


classifier = ERM(validation=0)
published_methods = {"ERM": classifier, "SET-COVER": PublishedSetCover(recall=recall)}


def make_variants(fold_count):
    return {
        "SET-COVER, scaled multipliers": SetCover(recall=recall, calibration="paper"),
        "robust conformal, by rank": RobustConformal(classifier, recall, folds=fold_count),
        "SET-COVER, by rank": SetCover(recall=recall, folds=fold_count),
    }


# %% [markdown]
# ### Three comparisons
#
# The set of all classes covers every domain, and the empty set is the smallest. So the headline needs both of the first two
# comparisons, and the third combines them.
#
# 1. **Coverage**, as a test of *non-inferiority*: SET-COVER's pass rate is at most 5 percentage points below robust conformal's.
#    That margin admits the paper's own deficits on iWildCam and Amazon, 4 and 3 points, but not the 22 on Camelyon17.
# 2. **Size**, as the paper measures it: the median, over the unseen domains, of the mean set size. A paired difference within
#    0.02 classes counts as none.
# 3. **Size at the same pass rate.** We trace robust conformal's {term}`frontier` by varying its recall level. Its loosest
#    threshold is the lowest training score, so we extend the frontier by dividing that score by up to $10^5$. Then we interpolate its mean set size
#    at SET-COVER's pass rate. This uses the unseen labels, but only to compare: nothing is selected with it.
#
# `get_scores` reads each fit's scores from the committed table, or runs the fits if `rerun` is set.

# %%
PASS_RATE_MARGIN, SIZE_MARGIN = 5, 0.02
frontier_settings = [(level, 1) for level in sorted({0.1, recall, *CONFORMAL_LEVELS})]
frontier_settings += [(1, divisor) for divisor in (1, 2, 5, 10, 30, 100, 1000, 100000)]


def generate_sets(model, trial):
    """Yield the columns that identify each predictor of a fitted model, and its sets."""
    sources, unseen = trial.sources, trial.unseen
    if not isinstance(model, ERM):
        is_failing = model.cells_.short.groupby("domain").any()
        yield {"source_pass_rate": 1 - is_failing.mean()}, model.predict_set(unseen.X)
        return
    scores = model.predict_proba(unseen.X)
    yield {}, np.eye(len(model.classes_))[scores.argmax(axis=1)]
    label_scores = model.predict_proba(sources.X)[sources.y[:, None] == model.classes_]
    for level, divisor in frontier_settings:
        thresholds = compute_loosest_thresholds(label_scores, sources, level) / divisor
        columns = {"predictor": "robust conformal", "level": level, "divisor": divisor}
        yield columns, scores >= thresholds


def score_trial(trial, method, seed):
    model, unseen, rows = trial.fit_method(method, seed), trial.unseen, []
    for columns, sets in generate_sets(model, trial):
        table = score_sets(unseen.y, sets, unseen.domains, model.classes_, recall)
        scores = {
            "domain_count": len(table),
            "coverage": sets[unseen.y[:, None] == model.classes_].sum() / len(unseen),
            "pass_rate": table.meets.mean(),
            "min_recall": table.min_recall.median(),
            "median_size": table["size"].median(),
            "size": table["size"].mean(),
        }
        rows.append({"level": recall, "divisor": 1} | columns | scores)
    return rows


def make_tasks(domain_noun, seed):
    trials = enumerate(make_trials(domain_noun, seed), 1)
    return {f"fold {index}": partial(score_trial, trial) for index, trial in trials}


experiments = [
    ("people", published_methods, repeats),
    ("writers", published_methods, repeats),
    ("people", make_variants(5), variant_repeats),
    ("writers", make_variants(2), variant_repeats),
]
tables = [
    replication.get_scores(
        domain_noun,
        methods,
        partial(make_tasks, domain_noun),
        spawn_seeds(seed, seed_count),
        recall=recall,
        channels=channel_count,
        steps=steps,
        domains=max_domains,
    )
    for domain_noun, methods, seed_count in experiments
]

# %% tags=["remove-input"]
replication.show_provenance("pass_rate")

# %% [markdown]
# ## Results
#
# ### Beside the published table
#
# We average each seed's folds, and draw the results beside the paper's in [](#figure-setcover-published-comparison).

# %%
has_scores = all(len(table) for table in tables[:2])
class_counts = {"writers": 10, "people": 6}
if has_scores:
    fits = pd.concat([table for table in tables if len(table)])
    fits["method"] = fits.predictor.fillna(fits.method)
    percent_columns = ["coverage", "pass_rate", "min_recall", "source_pass_rate"]
    fits[percent_columns] = 100 * fits[percent_columns]
    fold_groups = fits.groupby(["experiment", "method", "level", "divisor", "seed"])
    runs = fold_groups[[*percent_columns, "median_size", "size"]].mean().reset_index()
    target_runs = runs[runs.level == recall]
    at_target = target_runs.set_index(["experiment", "method", "seed"]).sort_index()

titles = {"writers": "MNIST's writers", "people": "WISDM's people"}
published_names = ["robust conformal", "SET-COVER", "ERM"]
method_names = [*published_names, *make_variants(2)]

# %% tags=["hide-input", "figure-setcover-published-comparison"]
if has_scores:
    results = pd.concat(
        [
            WILDS.reset_index().set_axis(
                ["data", "method", "min_recall", "median_size", "pass_rate"], axis=1
            ),
            target_runs.assign(data=target_runs.experiment.map(titles))[::-1],
        ],
        ignore_index=True,
    )
    fig, axes = style.subplots(1, 2, height=4, sharey=True)
    for ax, column in zip(axes, ["pass_rate", "median_size"], strict=True):
        for index, name in enumerate(published_names):
            options = {"offset": 0.2 * (index - 1), **style.look(index)}
            style.intervals(ax, results[results.method == name], column, "data", **options)
        ax.axhspan(3.5, 5.5, color=style.GREY, alpha=0.12, lw=0)
    axes[0].set(xlabel="pass rate (%)", xlim=(-3, 103))
    axes[1].set(xlabel="mean set size in the median domain")
    handles = [Line2D([], [], ls="", **style.look(index)) for index in range(3)]
    fig.legend(handles, published_names, loc="outside lower center", ncols=3)
    show.figure(
        fig,
        "The published results on four WILDS data sets, and ours (shaded) with 95% confidence "
        "intervals over seeds. The paper's result is that SET-COVER lies near robust conformal "
        "in the left panel, and to the left of it in the right panel.",
    )

# %% [markdown]
# The first two comparisons are paired differences, one for each seed. The third interpolates robust conformal's frontier.


# %%
def compute_difference(domain_noun, column, first, second):
    values = at_target.loc[domain_noun, column]
    return (values[first] - values[second]).dropna()


def compute_matched_reduction(domain_noun):
    results = runs[(runs.experiment == domain_noun) & runs.method.isin(published_names)]
    return compute_size_reduction(
        results,
        "SET-COVER",
        ["robust conformal"],
        recall=recall,
        coverage="pass_rate",
        n_classes=class_counts[domain_noun],
    )


# %% tags=["remove-input"]
for domain_noun in titles if has_scores else ():
    means = at_target.loc[domain_noun].groupby("method").mean()
    gain = compute_difference(domain_noun, "pass_rate", "SET-COVER", "robust conformal")
    reduction = compute_difference(domain_noun, "median_size", *published_names[:2])
    show.text(
        "**{title}.** ERM classifies {accuracy:.1f}% of the unseen samples correctly, where "
        "chance is {chance:.0%}, and {erm_rate:.0f}% of the {noun} pass. Robust conformal's sets "
        "hold {size:.2f} of {class_count} classes in the median domain, so there is room for "
        "smaller ones, and its pass rate is {rate:.0f}%. SET-COVER changes the pass rate by "
        "{gain:+.1f} points and the size by {change:+.2f} classes. The smallest effects that "
        "these seeds could detect are {detectable_gain:.1f} points and {detectable_size:.2f} "
        "classes. On its own training samples, SET-COVER meets its constraints for "
        "{source_rate:.0f}% of the source {noun}.",
        title=titles[domain_noun],
        noun=domain_noun,
        accuracy=means.coverage["ERM"],
        chance=1 / class_counts[domain_noun],
        erm_rate=means.pass_rate["ERM"],
        size=means.median_size["robust conformal"],
        class_count=class_counts[domain_noun],
        rate=means.pass_rate["robust conformal"],
        gain=gain.mean(),
        change=-reduction.mean(),
        detectable_gain=compute_detectable_effect(gain),
        detectable_size=compute_detectable_effect(reduction),
        source_rate=means.source_pass_rate["SET-COVER"],
    )

# %% [markdown]
# The paper's reductions in size range from 0.07 to 2.25 classes. A set that covers needs about one class, so the baseline's excess over 1 limits
# the reduction that a data set can show. The writers leave room for an effect like FMoW's, which is near their {term}`smallest detectable effect`.
# The people leave room for one like Camelyon17's or iWildCam's, and could not detect FMoW's.
#
# ### At the same pass rate, and with the book's calibration
#
# [](#figure-setcover-replication-frontier) shows the third comparison, with the book's variants. [](#setcover-replication-table-pass-rate) and
# [](#setcover-replication-table-size) give the coordinates of its points.

# %% tags=["hide-input", "figure-setcover-replication-frontier"]
if has_scores:
    fig, axes = style.subplots(1, 2, height=4.3)
    for ax, domain_noun in zip(axes, titles, strict=True):
        groups = runs[runs.experiment == domain_noun].groupby(
            ["method", "level", "divisor"]
        )
        points = groups[["pass_rate", "size"]].mean()
        frontier = points.loc["robust conformal"].to_numpy()
        ax.plot(*frontier.T, color=style.COLOURS[0], lw=1)
        for name, point in points.xs(recall, level="level").groupby("method"):
            look = style.look(method_names.index(name))
            ax.plot(*point.to_numpy().T, ms=8, ls="", mec="white", mew=0.5, **look)
        ax.set(title=titles[domain_noun], xlabel="pass rate (%)", ylabel="mean set size")
        ax.set(
            xlim=(ax.get_xlim()[0], 101),
            ylim=(0.7, 1.25 * points.xs(recall, level=1)["size"].max()),
        )
        ax.grid(True)
    handles = [
        Line2D([], [], ls="", ms=8, label=name, **style.look(index))
        for index, name in enumerate(method_names)
        if name in set(runs.method)
    ]
    fig.legend(handles=handles, loc="outside lower center", ncols=3)
    show.figure(
        fig,
        "Set size against the pass rate of unseen domains, averaged over the seeds. The line is "
        "robust conformal's frontier. A point below it has smaller sets at the same pass rate.",
    )

# %% tags=["remove-input"]
if has_scores:
    ordered_runs = target_runs.sort_values(
        "method", key=lambda names: names.map(method_names.index), kind="stable"
    )
    for column, description, digits in [
        ("pass_rate", "The pass rate of unseen domains (%)", 1),
        ("min_recall", "The median min-recall over the unseen domains (%)", 1),
        ("size", "The mean set size", 2),
    ]:
        show.results(
            ordered_runs,
            column,
            f"{description}: mean ± standard deviation over {repeats} seeds, or over "
            f"{variant_repeats} for the book's variants.",
            rows="method",
            columns="experiment",
            value=column,
            digits=digits,
        )

# %% [markdown]
# ## Claims
#
# Each value is one seed's, and differences are paired: both methods have the same sources and unseen domains. All seeds draw
# on the same writers and people, so an interval describes these data sets, and not others like them. The claims about size test only
# its sign. In the committed run, the interval for the writers' sizes includes 0, but excludes even the smallest published reduction.

# %% tags=["remove-input"]
domain_names = {"writers": "MNIST's unseen writers", "people": "WISDM's unseen people"}
notes = {
    "writers": "A small CNN, and not the paper's data.",
    "people": "Not the paper's data.",
}


def make_claim(domain_noun, statement, compute_values, *arguments, **fields):
    is_book_claim = fields.get("where") == "This book"
    method = "SET-COVER, by rank" if is_book_claim else "SET-COVER"
    if has_scores and (domain_noun, method) in at_target.index:
        values = compute_values(domain_noun, *arguments)
        scope = "as published" if is_book_claim else "reconstructed"
        fields |= {
            "scope": "reduced" if steps or max_domains < 539 else scope,
            "values": values,
        }
    else:
        fields["note"] = "The table has no scores for it: set rerun to True."
    return Claim(
        statement=f"For {domain_names[domain_noun]}, {statement}",
        **{"where": "SET-COVER, WILDS experiments", "scope": "not run"}
        | {"note": notes[domain_noun]}
        | fields,
    )


size_fields = {"region": above(0), "margin": SIZE_MARGIN}
claims = []
for domain_noun in domain_names:
    claims += [
        make_claim(
            domain_noun,
            "SET-COVER covers as many as robust conformal, within 5 points.",
            compute_difference,
            *("pass_rate", "SET-COVER", "robust conformal"),
            published="−22, +29, −4 and −3 points on WILDS",
            measure="difference in the pass rate, in percentage points",
            region=at_least(-PASS_RATE_MARGIN),
            note=f"{notes[domain_noun]} The headline needs this and the claim about size.",
            headline=domain_noun == "writers",
        ),
        make_claim(
            domain_noun,
            "SET-COVER's sets are smaller than robust conformal's.",
            compute_difference,
            *("median_size", "robust conformal", "SET-COVER"),
            published="by 0.07 to 2.25 classes on WILDS",
            measure="reduction in the median domain's mean set size, in classes",
            headline=domain_noun == "writers",
            **size_fields,
        ),
        make_claim(
            domain_noun,
            "SET-COVER's sets are smaller than robust conformal's at the same pass rate.",
            compute_matched_reduction,
            published="by 0.07 to 2.25 classes on WILDS, at unmatched pass rates",
            measure="reduction in mean set size, in classes",
            headline=domain_noun == "people",
            **size_fields,
        ),
    ]
for domain_noun in domain_names:
    claims += [
        make_claim(
            domain_noun,
            "SET-COVER calibrated by rank covers 90%, within 3 points.",
            lambda noun: at_target.pass_rate[noun, "SET-COVER, by rank"],
            where="This book",
            published="the guarantee needs a fixed classifier",
            measure="the pass rate, in percent",
            region=at_least(87),
        ),
        make_claim(
            domain_noun,
            "SET-COVER's sets are smaller than robust conformal's if both are calibrated by rank.",
            compute_difference,
            *("size", "robust conformal, by rank", "SET-COVER, by rank"),
            where="This book",
            published="no such comparison",
            measure="reduction in mean set size, in classes",
            **size_fields,
        ),
    ]
show.claims(*claims, paper="SET-COVER", data="real")

# %% [markdown]
# ## Departures from the paper
#
# - **The data** are not WILDS. Our groups have tens of samples or fewer, where the authors' have more than 100, so both
#   the quantiles of robust conformal and the recalls that drive the multipliers are noisier.
# - **The CNN** has three convolutions and is trained from scratch. The authors fine-tune a ResNet-18. Their commands train it for seven
#   epochs, and they report the scores after the fifth.
# - **The multipliers** are updated after each epoch and every 500 steps, as in the authors' code. An epoch of the writers is shorter than
#   that, so there are only five updates, and SET-COVER can end with some of its constraints unmet.
# - **Batches** weight the source domains equally, and oversample a rare class. The authors shuffle the pooled samples. We also
#   standardize the inputs. All methods share these choices.
#
# The pilot's writers are unseen in other seeds, but it never ran SET-COVER. Results on WISDM with another optimizer were known from
# [the chapter on real data](real.ipynb) when the protocol was written. The protocol was committed before the run, and has not changed since.
#
# ## What to take away
#
# - In the committed run, the paper's result did not carry over. SET-COVER's sets were not smaller than robust conformal's on either
#   data set, and at the same pass rate they were larger on both. It covered fewer of the writers, and more of the people.
# - That does not refute the paper's results on WILDS. There the groups were large, the classes were fewer, and on Camelyon17 and Amazon the baseline's sets held nearly every class.
#   Here SET-COVER ended with unmet constraints for some source writers. Scaled multipliers raised its pass rate, and its set size too.
#   So the gain depends on the data and the training: [with another optimizer and measure of coverage](real.ipynb#claims),
#   SET-COVER's sets for the same people were a little smaller.
# - Calibration by rank covered about nine new domains in ten, or more, on both data sets. With it too, robust conformal had the smaller sets.
# - A claim of "as much coverage with smaller sets" needs both halves, and a margin that is fixed beforehand. Either half alone is
#   satisfied by a trivial predictor.
#
# Both papers so far need several source domains, and SET-COVER needs many. [LAM](../lam/overview.ipynb) makes do
# with one, and asks for another kind of knowledge instead.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. How noisy is a pass?
#
# A writer has 11 samples of each of ten digits, and a predictor covers each sample independently with probability $r$.
# Write the probability that the writer passes at a target recall of 90%. What is it for $r = 0.9$, and which $r$ makes it 90%?

# %% [markdown] tags=["solution"]
# A digit passes with at most one miss, so the writer passes with probability $\big(r^{11} + 11\,r^{10}(1 - r)\big)^{10}$.
# A true recall of exactly 90% almost never passes. With groups this small, the pass rate measures a much higher
# recall than the nominal one, for every method alike.

# %% tags=["solution"]
true_recalls = np.linspace(0.9, 1, 1001)
pass_probabilities = binom.cdf(1, 11, 1 - true_recalls) ** 10
show.text(
    "At $r = 0.9$ it is {probability:.1%}, and it reaches 90% at $r$ = {required:.3f}.",
    probability=pass_probabilities[0],
    required=true_recalls[np.argmax(pass_probabilities >= 0.9)],
)

# %% [markdown] tags=["exercise"]
# ### 2. The smallest margin
#
# Non-inferiority holds if the 95% confidence interval of the difference in pass rate lies above minus the margin. From
# the writers' paired differences, `gains`, compute `min_margin`: the smallest margin with which it would hold.
# Why may we not report the test with that margin?

# %% tags=["exercise"]
gains = pd.Series([-8.0, -3.0, -4.0])  # An example, for parameters that have no scores.
if has_scores:
    gains = compute_difference("writers", "pass_rate", "SET-COVER", "robust conformal")
min_margin = np.nan  # Replace this.

# %% tags=["solution"]
from scipy import stats

min_margin = stats.t.ppf(0.975, len(gains) - 1) * gains.sem() - gains.mean()

# %% [markdown] tags=["solution"]
# A margin that is chosen after the run makes any method non-inferior, so the test could not fail.

# %% tags=["check"]
assert np.isclose(min_margin, -mean_interval(gains)[1]), (
    "Negate the lower end of the Student's t interval of the mean of `gains`."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Replace SET-COVER by a predictor that always returns all classes, and then by ERM. Which of the three
# comparisons does each pass? Use [](#figure-setcover-published-comparison) and [](#figure-setcover-replication-frontier).

# %% [markdown] tags=["solution"]
# All classes give a pass rate of 100%, so they pass the first. They fail the second, and at best tie in the third. ERM
# passes the second, since its sets have one class, and fails the first. In the third it is compared with thresholds that give its own low pass rate. Only
# a predictor below the frontier passes that one, whatever its coverage.
