# %% [markdown]
# # Uniform convergence over domains needs a finite VC dimension
#
# A classifier that must name one class will be wrong somewhere. A **set-valued predictor** names a *set* of
# classes, and can be as safe as we like: the set of all classes is never wrong. So we ask
# for small {term}`prediction sets <prediction set>` that still contain the true class nine times in ten, for each class in *every* {term}`domain`.
# That is a {term}`recall` of 90%, and [](#figure-setcover-two-thresholds) shows a predictor that reaches it in some domains only.
#
# Suppose that a predictor reaches that recall in all the {term}`source domains <source domain>`. Will it in the next one?
# *Set-Valued Predictions for Robust Domain Generalization* ([Tsibulsky et al. 2025](../references.md)),
# the SET-COVER paper, answers by treating whole domains as data points. You need
# [the definition of the problem](../foundations/shift.ipynb#the-problem), and it helps to have met the VC dimension.

# %% tags=["hide-input"]
from fractions import Fraction

import numpy as np
import pandas as pd
from scipy.stats import norm

from dgkit.companion import show, style
from dgkit.companion.claims import Claim, within
from dgkit.seeds import spawn_seeds
from dgkit.theory.sets import parabola_domains, parabola_miss_rate

# %% tags=["hide-input", "figure-setcover-two-thresholds"]
x = np.linspace(-5, 5, 300)
fig, axes = style.subplots(1, 3, height=2.7, sharey=True)
for ax, means in zip(axes, [(-1.6, 1.4), (-1.0, 2.0), (-1.5, 0.1)], strict=True):
    ax.axvspan(-0.5, 0.5, color=style.GREY, alpha=0.2, lw=0, label="both classes")
    for y, (mean, linestyle) in enumerate(zip(means, ["-", "--"], strict=True)):
        density, is_missed = norm.pdf(x, mean), x < -0.5 if y else x > 0.5
        ax.plot(x, density, linestyle, color=style.COLOURS[y], label=f"class {y}")
        ax.fill_between(
            x, density, where=is_missed, color=style.COLOURS[y], alpha=0.6, lw=0
        )
    min_recall = min(norm.cdf(0.5, means[0]), norm.sf(-0.5, means[1]))
    outcome = "passes" if min_recall > 0.9 else "fails"
    ax.set(title=f"min-recall {min_recall:.0%}: {outcome}", xlabel="$x$", yticks=[])
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show.figure(
    fig,
    "One set-valued predictor in three domains. It predicts {0} on the left, {1} on the right, "
    "and {0, 1} in the gray band. The filled tails are the samples that it misses. The target "
    "recall is 90%.",
)

# %% tags=["parameters"]
seed: int = 0  # Seeds the domains.
gamma: float = 0.1  # The miss rate γ at which a domain fails.
shattered: int = 5  # How many domains the linear hypotheses must shatter.
repeats: int = 10  # How many times the convergence rate is estimated.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "setcover/dimension",
    globals(),
    seed=(0, 1000000),
    gamma=(0.01, 0.5),
    shattered=(2, 8),
    repeats=(2, 100),
)

# %% [markdown]
# ## Domains as data points
#
# A set-valued predictor, or **hypothesis**, $S$ gives each $x$ a set of classes $S(x)$. Its **recall loss** in domain $s$ is the
# largest **miss rate**, or one minus the recall, of any class:
#
# $$L(S, s) = \max_y\; P_s\big[\,y \notin S(x) \mid y\,\big].$$ (setcover-recall-loss)
#
# The paper writes $h$ for the hypothesis, $e$ for the domain, and $\mathcal{L}_{recall}(h, e)$ for this loss.
# We call $1 - L$ the **min-recall**. In this part of the book $\gamma$ is the miss rate that we
# allow, and $S$ **fails** in $s$ if $L(S, s) \ge \gamma$.
#
# Now assume that the domains are themselves sampled independently from one
# distribution over domains: a population of hospitals, say. Each is then a data point, which a hypothesis labels *pass* or
# *fail*. We see $m$ of these points, and want a low failure rate on the rest. That is ordinary
# learning theory, one level up.
#
# A {term}`hypothesis class` **shatters** some domains if it can label them in every possible pattern of
# pass and fail. Its **VC dimension** over domains, $d$, is the largest number of domains that it can shatter.
#
# :::{prf:theorem} 3.4 (SET-COVER: uniform convergence needs a finite VC dimension)
# :label: setcover-theorem-3-4
# The fraction of source domains that fail converges to the failure probability, uniformly
# over the hypothesis class and for every distribution over domains, exactly when $d$ is finite. For a **generalization gap**, the difference between the two, of at most
# $\varepsilon$ with probability $1 - \delta$, the number of domains needed is
#
# $$m = \Theta\Big(\frac{d + \log(1/\delta)}{\varepsilon^2}\Big).$$
# :::
#
# **Why.** The map from $s$ to "does $S$ fail in $s$?" is a binary classifier of domains, and $d$ is
# the VC dimension of these classifiers. Apply the fundamental theorem of statistical learning.
# Note that this sample complexity counts *domains*. The theorem takes each one's loss as known, so more samples
# from the same domains do not help.
#
# ## A small hypothesis class
#
# The hypotheses of [](#figure-setcover-two-thresholds) have two thresholds: include class 0 if $x < t_0$, and class 1
# if $x > t_1$. Each class is Gaussian with unit variance, and its mean is sampled independently in each
# domain. This hypothesis class has VC dimension 2 ([](#setcover-dimension-exercise-1)). We sample $m$ domains, and search a grid
# of hypotheses for the largest generalization gap ([](#figure-setcover-uniform-convergence)).

# %%
centers, mean_std = np.array([-1.5, 1.5]), 0.5
levels = np.linspace(0.005, 0.995, 100)
# Class 0 passes with probability levels[i] at t0[i], and class 1 at t1[i].
t0 = norm.ppf(levels, centers[0], mean_std) - norm.ppf(gamma)
t1 = norm.isf(levels, centers[1], mean_std) + norm.ppf(gamma)


def sample_max_gap(m, rng):
    mean0, mean1 = rng.normal(centers, mean_std, (m, 2)).T
    passes0 = norm.sf(t0[:, None] - mean0) < gamma  # Shape (thresholds, domains).
    passes1 = norm.cdf(t1[:, None] - mean1) < gamma
    empirical_pass_rates = passes0.astype(float) @ passes1.T / m
    return np.abs(empirical_pass_rates - np.outer(levels, levels)).max()


domain_counts, records = [8, 32, 128, 512, 2048], []
for run_seed in spawn_seeds(seed, repeats):
    rng = np.random.default_rng(run_seed)
    for m in domain_counts:
        mean_gap = np.mean([sample_max_gap(m, rng) for _ in range(15)])
        records.append((run_seed, m, mean_gap))
gaps = pd.DataFrame(records, columns=["seed", "m", "gap"])
log_gaps = np.log(gaps.pivot(index="m", columns="seed"))
slopes = np.polyfit(np.log(domain_counts), log_gaps, 1)[0]

# %% tags=["hide-input", "figure-setcover-uniform-convergence"]
fig, ax = style.subplots(height=3.3)
style.curves(ax, gaps.assign(hypotheses="two thresholds"), "m", "gap", by="hypotheses")
reference = np.power(domain_counts, -0.5)
ax.plot(domain_counts, reference, "--", color=style.GREY, label=r"$1/\sqrt{m}$")
ax.set(xscale="log", yscale="log", xlabel="source domains, $m$")
ax.set_ylabel("largest generalization gap")
ax.set_xticks(domain_counts, map(str, domain_counts))
ax.set_yticks([0.025, 0.05, 0.1, 0.2, 0.4], ["2.5%", "5%", "10%", "20%", "40%"])
ax.minorticks_off()
ax.legend()
show.figure(
    fig,
    "Uniform convergence: the largest difference, over all hypotheses, between the fraction of "
    "source domains that fail and the failure probability. Both axes are logarithmic.",
)

# %% tags=["remove-input"]
show.text(
    "The fitted slope is {slope:.2f}: halving the generalization gap takes about four times as "
    "many domains. With {m} domains, which is many in practice, the gap is still {gap:.0%}.",
    slope=slopes.mean(),
    m=domain_counts[1],
    gap=gaps[gaps.m == domain_counts[1]].gap.mean(),
)

# %% [markdown]
# ## A simple class with infinite VC dimension
#
# Linear classifiers in the plane can shatter only three *points*. So it is natural to expect that linear
# hypotheses shatter few domains. That is wrong.
#
# :::{prf:theorem} 3.6 (SET-COVER: linear hypotheses have infinite VC dimension)
# :label: setcover-theorem-3-6
# With two or more features, and no restriction on the domains, linear hypotheses can shatter any
# number of domains.
# :::
#
# **Why.** A domain is a whole distribution, and so has unlimited degrees of freedom. Here is this book's
# construction for $n$ domains. Only class 1 matters; let class 0 be always included.
#
# 1. Put $2^n$ points $p_k = (k, k^2)$ on a parabola. Hypothesis $k$ includes the class where
#    $x_2 - 2kx_1 + k^2 \ge \tfrac12$. At $p_j$ the left side is $(j - k)^2$, so hypothesis $k$ misses
#    $p_k$ and no other.
# 2. Domain $i$ puts a small probability mass $\eta$ on each $p_k$ for which bit $i$ of $k$ is set.
# 3. It puts mass $\gamma - \eta/2$ on a point far below the parabola, which every hypothesis misses, and the rest on $(0, 1)$, which
#    none does. So the loss is $\gamma + \eta/2$ if the missed $p_k$ has mass, and $\gamma - \eta/2$ otherwise.
#
# So hypothesis $k$ fails in domain $i$ exactly when bit $i$ of $k$ is set. As $k$ counts up in binary,
# every pattern appears. [](#figure-setcover-parabola) draws the case $n = 2$.

# %% tags=["hide-input", "figure-setcover-parabola"]
fig, axes = style.subplots(1, 4, height=3.2, sharey=True)
domain_pair, x_limits = parabola_domains(2, Fraction(1, 10)), np.array([-0.5, 3.5])
for k, ax in enumerate(axes):
    ax.plot(x, x**2, color=style.GREY, lw=0.8)
    ax.plot(0, 0, ".", color=style.GREY)
    boundary = 2 * k * x_limits - k**2 + 0.5
    ax.plot(x_limits, boundary, color=style.BLACK, lw=1)
    ax.fill_between(
        x_limits, boundary, -20, color=style.RED, alpha=0.15, lw=0, label="missed"
    )
    title_lines = [f"hypothesis {k}"]
    for i, (domain, marker_size) in enumerate(zip(domain_pair, [18, 75], strict=True)):
        points = np.array([point for point in domain if point[0] > 0])
        look = style.look(i) | {"facecolors": "none" if i else style.BLUE}
        ax.scatter(*points.T, s=marker_size, label=f"domain {i}", **look)
        outcome = "fails" if parabola_miss_rate(k, domain) >= Fraction(1, 10) else "passes"
        title_lines.append(f"domain {i} {outcome}")
    ax.set(title="\n".join(title_lines), xlim=x_limits, ylim=(-1, 10.5), xlabel="$x_1$")
axes[0].set_ylabel("$x_2$")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show.figure(
    fig,
    "Four linear hypotheses shatter two domains. Each excludes one point of the parabola, and "
    "so fails in the domains that have mass there. The two points of step 3 are not drawn.",
)

# %% [markdown]
# The margins shrink like $2^{-n}$, so we check the construction in exact rational arithmetic.
# `parabola_domains` builds each domain as a dictionary from points to probabilities, and [](#figure-setcover-failure-patterns) shows the patterns.

# %%
exact_gamma = Fraction(str(gamma))
domains = parabola_domains(shattered, exact_gamma)
for domain in domains:
    assert sum(domain.values()) == 1 and min(domain.values()) >= 0

hypotheses = range(2**shattered)
fails = np.array(
    [[parabola_miss_rate(k, s) >= exact_gamma for k in hypotheses] for s in domains]
)
pattern_count = np.unique(fails, axis=1).shape[1]
assert pattern_count == 2**shattered

# %% tags=["remove-input"]
miss_rates = [float(parabola_miss_rate(k, domains[0])) for k in (0, 1)]
show.text(
    "With $\\gamma$ = {gamma:g}, a domain that passes has a miss rate of {low:.3%}, and one that "
    "fails {high:.3%}. The {hypotheses} hypotheses realize {patterns} different patterns on the "
    "{n} domains.",
    gamma=gamma,
    low=miss_rates[0],
    high=miss_rates[1],
    hypotheses=len(hypotheses),
    patterns=pattern_count,
    n=shattered,
)

# %% tags=["hide-input", "figure-setcover-failure-patterns"]
fig, ax = style.subplots(height=2.2)
ax.imshow(fails, cmap="Greys", clim=(-0.1, 1.1), aspect="auto", interpolation="nearest")
ax.set(xlabel="hypothesis $k$", ylabel="domain $i$", yticks=range(shattered))
show.figure(
    fig,
    "Which hypothesis fails (dark) in which domain, from the exact miss rates. The columns "
    "count in binary, so all are distinct.",
)

# %% [markdown]
# ## Uniform convergence fails
#
# Take these domains as the whole population, and suppose that only the first two are sources.
# One hypothesis passes in both, and fails in every other.

# %%
worst_hypothesis = 2**shattered - 4  # Every bit is set but the lowest two.
assert not fails[:2, worst_hypothesis].any() and fails[2:, worst_hypothesis].all()

# %% [markdown]
# The same construction works whichever domains are the sources, and the population can be as large as we
# like. So for any $m$ there is a distribution over domains on which the generalization gap is close to 1. This does not say
# that a sensible learning algorithm would *select* that hypothesis. It says that zero failures on the sources
# are no guarantee by themselves. We must assume something about the domains, as
# [the next chapter](gaussian.ipynb) does.
#
# ## Claims
#
# There is no {term}`claim` for [](#setcover-theorem-3-6). Its construction is exact, so the chapter asserts it, for the chosen number of domains.

# %% tags=["remove-input"]
show.claims(
    Claim(
        statement="With a finite VC dimension, the largest generalization gap falls as 1/√m.",
        where="SET-COVER, Theorem 3.4",
        published="m grows as 1/ε², a slope of −0.5",
        scope="reconstructed",
        measure="slope of the log of the gap against the log of m, for hypotheses with two "
        "thresholds",
        values=slopes,
        region=within(0.05, of=-0.5),
        headline=True,
    ),
    paper="SET-COVER",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - To guarantee a recall in a new domain, treat domains as the sample. The sample complexity counts domains.
# - Uniform convergence needs a finite VC dimension, and that depends on the family of domains as well as the hypothesis class.
# - With arbitrary domains, even linear hypotheses in the plane have infinite VC dimension.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Two thresholds, VC dimension two
#
# Show that the hypotheses with two thresholds shatter some pair of the Gaussian domains, and no three.

# %% [markdown] tags=["solution"]
# Write $z = \Phi^{-1}(\gamma)$. A domain with means $(\mu_0, \mu_1)$ passes exactly when
# $\mu_0 < t_0 + z$ and $\mu_1 > t_1 - z$: a quadrant of the plane of means. Take two domains, one
# harder for class 0 and one harder for class 1. A quadrant can contain either, both or neither.
# Among three domains, pick one with the largest $\mu_0$ and one with the smallest $\mu_1$. A
# quadrant that contains these contains the third too, so one pattern is missing.

# %% [markdown] tags=["exercise"]
# ### 2. Realize a given pattern
#
# Find `w` and `b` for the linear hypothesis $w^\top x + b \ge 0$ that fails in the domains with an even
# index, and passes in the others.

# %% tags=["exercise"]
w, b = (0, 1), 0  # Replace these.

# %% tags=["solution"]
k = sum(2**i for i in range(0, shattered, 2))
w, b = (-2 * k, 1), k**2 - 0.5

# %% tags=["check"]
for i, domain in enumerate(domains):
    miss_rate = sum(mass for point, mass in domain.items() if np.dot(w, point) + b < 0)
    assert (miss_rate >= exact_gamma) == (i % 2 == 0), (
        f"The hypothesis has the wrong outcome in domain {i}."
    )

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `gamma = 0.01`, for a target recall of 99%. Do you need more domains for the same generalization gap in [](#figure-setcover-uniform-convergence)?

# %% [markdown] tags=["solution"]
# No. A new $\gamma$ only shifts the thresholds at which each domain fails, so the hypothesis class realizes the
# same patterns, and the curve does not move. What a small $\gamma$ costs is larger sets, and more
# *samples* to estimate each domain's loss.
