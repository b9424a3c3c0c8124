# %% [markdown]
# # Calibration on held-out domains bounds the failure rate
#
# [On real people](real.ipynb), SET-COVER and {term}`robust conformal` prediction both missed the target {term}`recall` in many new {term}`domains <domain>`. They
# set their thresholds on samples of domains on which the classifier was trained, and they treat each
# class separately, which needs large {term}`(domain, class) groups <(domain, class) group>`. This chapter derives the {term}`calibration` that dgkit uses
# by default. It is the book's own result, and not the paper's.
#
# The idea is to apply {term}`conformal prediction` one level up. Ordinary conformal prediction
# ranks a new *sample* among calibration samples. Here we rank a new *domain* among calibration
# domains, and so bound the probability that it misses the target recall in any class.

# %% tags=["parameters"]
seed: int = 0  # Seeds the splits of the people and the simulation.
recall: float = 0.9  # The target recall 1 − γ, for every class in a new domain.
failure_rate: float = 0.1  # The fraction δ of new domains that may miss it.
source_count: int = 24  # How many of WISDM's 36 people are sources. The others are new.
repeats: int = 12  # The number of random splits, and of batches of simulated trials.
data_dir: str = ""  # The data directory; if empty, DGKIT_DATA, then the download cache.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "setcover/calibration",
    globals(),
    seed=(0, 1000000),
    recall=(0.6, 0.95),
    failure_rate=(0.02, 0.5),
    source_count=(6, 32),
    repeats=(2, 100),
)

# %% tags=["hide-input"]
import math
import warnings
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from dgkit import RobustConformal
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, at_least, within
from dgkit.data import load_wisdm
from dgkit.evaluation import score_sets
from dgkit.scaling import RobustStandardScaler
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import run_experiment, to_percent
from dgkit.studies.protocol import fit_seeded
from dgkit.studies.scale import Scale

# A class that is in every set shows in the mean set size.
warnings.filterwarnings("ignore", "The classes .* are in every set")

# %% [markdown]
# ## One statistic for each domain
#
# Fix a classifier with a score $g_y(x)$ for each class, and let a threshold $t$ give the {term}`prediction set`
# $S_t(x) = \{y : g_y(x) \ge t\}$. A domain is a finite labeled sample $D$. It *passes* at $t$ if
# each of its classes has a recall of at least $1 - \gamma$ there.
#
# A class with $n$ samples in $D$ may miss $\lfloor \gamma n \rfloor$ of them. So it passes exactly
# when $t$ is at most the next score, its $(\lfloor \gamma n \rfloor + 1)$-th smallest. The minimum
# of these over the classes is the domain's **critical threshold** $T(D)$:
#
# $$D \text{ passes at } t \iff t \le T(D).$$
#
# A class with fewer than $1/\gamma$ samples could not miss even one. Such classes are left out of
# "passes" and of $T(D)$, and so is a domain that has no larger one. (If most domains are that small, the library
# counts all their classes instead.)
#
# We train a classifier on eight people of the [WISDM data](../data.md), and compute $T$ for each of the others. To let a fraction $\delta$ of new
# people fail, we take the threshold of rank about $\delta (m + 1)$ among these $m$ values ([](#figure-setcover-critical-thresholds)).

# %%
gamma = 1 - Fraction(str(recall))
min_group_size = math.ceil(1 / gamma)
people, seeds = load_wisdm(data_dir or None), spawn_seeds(seed, repeats)

classifier = make_pipeline(
    SimpleImputer(strategy="median"),
    RobustStandardScaler(),
    LogisticRegression(max_iter=300),
)
shuffled_names = np.random.default_rng(seed).permutation(people.domain_names)
training, held_out = people.hold_out(*shuffled_names[8:])
frozen = FrozenEstimator(clone(classifier).fit(training.X, training.y))
label_scores = frozen.predict_proba(held_out.X)[held_out.y[:, None] == frozen.classes_]


def compute_critical_threshold(scores, labels):
    groups = [np.sort(scores[labels == label]) for label in np.unique(labels)]
    groups = [group for group in groups if len(group) >= min_group_size]
    quantiles = [group[math.floor(gamma * len(group))] for group in groups]
    return min(quantiles, default=np.nan)


critical_thresholds = [
    compute_critical_threshold(label_scores[mask], held_out.y[mask])
    for mask in (held_out.domains == name for name in held_out.domain_names)
]
critical_thresholds = np.sort(pd.Series(critical_thresholds).dropna())
uniform = np.random.RandomState(seed).random()
rank = max(1, math.floor(failure_rate * (len(critical_thresholds) + 1) + uniform))
threshold = critical_thresholds[rank - 1]

# %% tags=["hide-input", "figure-setcover-critical-thresholds"]
fig, ax = style.subplots(height=3.2)
ranks = np.arange(1, len(critical_thresholds) + 1)
passes = critical_thresholds >= threshold
ax.scatter(ranks[passes], critical_thresholds[passes], color=style.BLUE, label="passes")
if not passes.all():
    ax.scatter(
        ranks[~passes],
        critical_thresholds[~passes],
        color=style.RED,
        marker="x",
        label="fails",
    )
ax.axhline(threshold, color=style.BLACK, linestyle="--", label=f"threshold, at rank {rank}")
ax.set(yscale="log", xlabel="held-out person, by rank", ylabel="critical threshold, $T$")
ax.legend(loc="lower right")
show.figure(
    fig,
    "The highest probability threshold at which each person's activities all reach the target recall. "
    "A new person fails only by falling below the dashed line.",
    tolerance=0.03,
)

# %% [markdown]
# ## The guarantee
#
# :::{prf:theorem} (Calibration by the rank of domains)
# :label: setcover-calibration-by-rank
# Let the scores be fixed, and let the calibration domains $D_1, \dots, D_m$ and a new domain
# $D_{m+1}$ be {term}`exchangeable`, together with their finite samples. For $1 \le k \le m$, let
# $\hat t$ be the $k$-th smallest of $T(D_1), \dots, T(D_m)$. Then
#
# $$\Pr\big(D_{m+1} \text{ fails at } \hat t\,\big) \le \frac{k}{m + 1},$$
#
# with equality if the critical thresholds are almost surely distinct.
#
# In particular, let $1 \le \delta (m + 1) \le m$, and let $k = \lfloor \delta (m + 1) + U \rfloor$ for an independent
# $U$, uniform on $[0, 1)$. Then the probability is at most $\delta$.
# :::
#
# **Why.** The new domain fails only if its critical threshold is among the $k$ smallest of all
# $m + 1$, and by symmetry every rank is equally likely.
#
# :::{dropdown} The whole proof
# Write $T_i = T(D_i)$. Since $T$ is one fixed function, $T_1, \dots, T_{m+1}$ are exchangeable. Let
# $R_i$ be the number of $j \le m + 1$ with $T_j \le T_i$, counting $j = i$.
#
# 1. The new domain fails exactly when $T_{m+1} < \hat t$. That holds exactly when at most $k - 1$
#    of $T_1, \dots, T_m$ are $\le T_{m+1}$, that is, when $R_{m+1} \le k$.
# 2. At most $k$ indices have $R_i \le k$. If there are any, take the one with the largest $T_i$: all
#    of them count towards its $R_i$, which is at most $k$. Without ties the $R_i$ are a permutation
#    of $1, \dots, m + 1$, so exactly $k$ indices do.
# 3. By exchangeability, $\Pr(R_i \le k)$ is the same for every $i$. So
#
# $$(m + 1) \Pr(R_{m+1} \le k) = \mathbb{E} \sum_{i=1}^{m+1} \mathbf{1}[R_i \le k] \le k,$$
#
# with equality when there are no ties. The random $k$ is independent of the domains and has mean
# $\delta (m + 1)$, so averaging the bound over it gives $\delta$. $\square$
# :::
#
# Compare it with the bound $c/(m + 1)$ of [](#setcover-coverage-guarantee), for $c$ classes and the lowest
# threshold of any source. The number of classes is gone, and a (domain, class) group of $1/\gamma$ samples is large enough. And $\hat t$ estimates the
# $\delta$-quantile of $T$ whatever $m$ is, where a minimum over domains keeps falling, and the sets keep growing.
# Always rounding $k$ down would be valid too, but with 18 domains it would allow only 1/19 to fail, and not 10%.
#
# With fewer than $1/\delta - 1$ domains, no rank is low enough. The library then takes $k = 1$, and
# `promise_` reports the weaker bound $1/(m + 1)$. It also lowers a class's threshold if the class's *mean*
# recall over the domains would otherwise fall short, as it can for a class that is small everywhere. Lowering a threshold
# only enlarges the sets, so the bound survives. We check the library's thresholds and bound against ours.

# %%
model = RobustConformal(frozen, recall, random_state=seed, failure_rate=failure_rate)
model.fit(held_out.X, held_out.y, domains=held_out.domains)

# The library subtracts a margin of 0.01%, so that rounding error cannot decide a tie.
expected = np.minimum(threshold, model.calibration_.pooled(recall))
assert np.allclose(model.thresholds_.clip(0), expected.clip(0), rtol=2e-4, atol=0)
expected_risk = max(failure_rate, 1 / (len(critical_thresholds) + 1))
assert model.promise_.joint_risk.max() == expected_risk

# %% tags=["remove-input"]
show.text(
    "They agree. With {domain_count} calibration domains the threshold has rank {rank}, and the "
    "library lowers it for {lowered_count} of the {class_count} classes. `promise_` bounds the "
    "probability that a new person fails by {risk:.1%}.",
    domain_count=len(critical_thresholds),
    rank=rank,
    lowered_count=int((expected < threshold).sum()),
    class_count=len(expected),
    risk=model.promise_.joint_risk.max(),
)

# %% [markdown]
# ## A simulation, and a broken assumption
#
# Each simulated domain has three classes of 20 samples. Their scores are standard normal, plus a shift
# that is sampled for each (domain, class) group. We break exchangeability by doubling the standard deviation of
# the shifts in the new domain alone ([](#figure-setcover-rank-simulation)).


# %%
def sample_critical_thresholds(rng, shape, shift_std=0.5):
    shifts = rng.normal(0, shift_std, (*shape, 3, 1))
    scores = np.sort(shifts + rng.normal(size=(*shape, 3, 20)))
    return scores[..., math.floor(gamma * 20)].min(axis=-1)


shift_stds = {"exchangeable": 0.5, "new domains vary twice as much": 1}
domain_counts, records = np.array([3, 9, 14, 19, 29, 49, 99]), []
for run_seed in seeds:
    rng = np.random.default_rng(derive_seed(run_seed, "simulation"))
    source_thresholds = sample_critical_thresholds(rng, (300, domain_counts.max()))
    for case, shift_std in shift_stds.items():
        new_thresholds = sample_critical_thresholds(rng, (300, 10), shift_std)
        for m in domain_counts:
            k = (failure_rate * (m + 1) + rng.random((300, 1))).astype(int).clip(1, m)
            order_statistics = np.sort(source_thresholds[:, :m])
            fails = new_thresholds < np.take_along_axis(order_statistics, k - 1, axis=1)
            bound = max(failure_rate, 1 / (m + 1))
            records.append((case, run_seed, m, 100 * fails.mean(), 100 * bound))
simulated = pd.DataFrame(records, columns=["case", "seed", "m", "failing", "bound"])

# %% tags=["hide-input", "figure-setcover-rank-simulation"]
fig, ax = style.subplots(height=3.6)
style.curves(ax, simulated, "m", "failing", by="case")
bounds = simulated.groupby("m").bound.first()
ax.plot(bounds, "_", markersize=18, color=style.BLACK, label="the theorem's bound")
ax.set(xscale="log", xlabel="calibration domains, $m$", ylabel="new domains that fail (%)")
ax.set_xticks(domain_counts, map(str, domain_counts))
ax.minorticks_off()
ax.set_ylim(bottom=0)
ax.legend(loc="upper right")
show.figure(
    fig,
    "Exchangeable domains fail at the rate δ, once there are enough of them. If new domains are "
    "unlike the sources, the theorem does not apply.",
)

# %% [markdown]
# ## Cross-fitting, on real people
#
# A frozen classifier needs some domains for training and others for calibration. By default, the library
# uses every domain for both, by **cross-fitting**. It splits the sources into five folds, scores each fold with a classifier
# trained on the other four, and trains a last classifier on all of them. That last one is not the one
# that was calibrated, so [](#setcover-calibration-by-rank) is only a guide, and we must measure the {term}`pass rate`.
#
# The baseline is the library's `calibration="paper"`: the paper's rule of the lowest threshold, on held-out samples of each source. The authors' code
# calibrates on the training samples instead, as [the replication](replication.ipynb#methods) does.

# %%
calibration_params = {
    "held-out samples": {"calibration": "paper"},
    "held-out domains, lowest threshold": {"failure_rate": None},
    "held-out domains, by rank": {"failure_rate": failure_rate},
}
methods = {
    name: RobustConformal(classifier, recall, **params)
    for name, params in calibration_params.items()
}


def score_new_people(people, method, seed):
    names = np.random.default_rng(seed).permutation(people.domain_names)
    sources, unseen = people.hold_out(*names[source_count:])
    model = fit_seeded(method, sources, seed)
    sets = model.predict_set(unseen.X)
    table = score_sets(
        unseen.y, sets, unseen.domains, model.classes_, recall, min_group_size
    )
    return {"pass_rate": table.meets.mean(), "size": table["size"].mean()}


tasks = {"WISDM": partial(score_new_people, people)}
runs = run_experiment(methods, tasks, seeds, **Scale().get_job_options())
runs = to_percent(runs, ["pass_rate"]).rename(columns={"method": "calibration"})

# %% tags=["remove-input"]
show.table(
    runs.groupby("calibration", sort=False)[["pass_rate", "size"]]
    .mean()
    .set_axis(["pass rate of new people (%)", "mean set size, of 6"], axis=1),
    "people",
    f"Logistic regression on WISDM, with {source_count} people as sources. Means over {repeats} "
    "random splits.",
    tolerance=3,
)

# %% [markdown]
# All three rules in [](#setcover-calibration-table-people) give large sets, because the classifier is often wrong about a new person. Calibration on held-out samples covers
# far fewer people, with sets of about the same size. With this many sources, the lowest threshold over held-out domains is a competitive baseline. But it has no
# failure rate to set, and its threshold keeps falling as sources are added. `SetCover()` calibrates by rank too.
# The [benchmarks](../benchmarks.md#recall-in-new-domains)
# measure both estimators on these people and on MNIST's writers.
#
# ## Claims

# %% tags=["remove-input"]
ratios = (
    (simulated.failing / simulated.bound).groupby([simulated.case, simulated.seed]).mean()
)
pass_rates = runs.set_index(["calibration", "seed"]).pass_rate.sort_index()
by_samples, _, by_rank = (pass_rates[name] for name in methods)
book_fields = {"where": "This book", "scope": "as published"}
overlap_note = "The splits share people, so the interval describes these 36 people."
show.claims(
    Claim(
        statement="Calibrated by rank, exchangeable domains fail with probability max(δ, 1/(m + 1)).",
        published="the theorem",
        measure="simulated failure rate divided by that probability; mean over m",
        values=ratios["exchangeable"],
        region=within(0.1, of=1),
        data="generated",
        **book_fields,
    ),
    Claim(
        statement="With cross-fitting, new people fail no more often than δ allows, within 3 points.",
        published="the theorem needs a fixed classifier",
        measure="new people in whom every activity reaches the target recall, in percent",
        values=by_rank,
        region=at_least(round(97 - 100 * failure_rate, 6)),
        tolerance=3,
        note=overlap_note,
        **book_fields,
    ),
    Claim(
        statement="Calibration by rank covers more new people than calibration on held-out samples.",
        published="held-out samples of source domains are not new domains",
        measure="difference in the pass rate of new people, in percentage points",
        values=by_rank - by_samples,
        region=above(0),
        margin=1,
        tolerance=4,
        note=f"Larger sets cover more, so read this with the table's set sizes. {overlap_note}",
        **book_fields,
    ),
    paper="SET-COVER",
    data="real",
)

# %% [markdown]
# ## What to take away
#
# - To guarantee coverage in a new domain, calibrate on held-out *domains*.
# - One statistic for each domain covers all its classes at once. Nine domains suffice for a failure
#   rate of 10%, and with three the best bound is 25%.
# - The probability is over the draw of the sources and of the new domain. One particular set of
#   sources can be unlucky, and a domain unlike all of them has no guarantee.
#
# [The replication](replication.ipynb) sets this calibration beside the authors' protocol, on these people and on MNIST's writers.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. One particular set of sources
#
# Let the domains be independent, and let $T$ have a continuous CDF $F$. Given the sources, the failure
# probability is $F(\hat t)$. What is its distribution? With $k = 1$ and $m = 9$, how often is it above 20%?

# %% [markdown] tags=["solution"]
# The values $F(T_i)$ are independent and uniform, and $F(\hat t)$ is their $k$-th smallest. So its distribution is
# Beta$(k, m + 1 - k)$, whose mean is $k/(m + 1)$. With $k = 1$ it exceeds 0.2 when all nine values do,
# which has probability $0.8^9 \approx 13\%$.

# %% [markdown] tags=["exercise"]
# ### 2. Check the theorem on real people
#
# Treat each person in `critical_thresholds` in turn as the new one, and the others as calibration domains,
# with rank $k = 3$. Set `failure_count` to the number of people who fail.

# %% tags=["exercise"]
failure_count = -1  # Replace this.

# %% tags=["solution"]
failure_count = sum(
    value < np.sort(np.delete(critical_thresholds, index))[2]
    for index, value in enumerate(critical_thresholds)
)

# %% tags=["check"]
assert failure_count == np.sum(critical_thresholds < critical_thresholds[3]), (
    "A person fails if their T is below the third smallest T of the others."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `failure_rate = 0.3`, so that three domains in ten may fail. Which rows of [](#setcover-calibration-table-people) change, and how?

# %% [markdown] tags=["solution"]
# Only the last, since the other two rules have no such parameter. Its rank rises from 2 or 3 to 7 or 8, so the
# threshold rises: the sets are smaller, and fewer new people pass.
