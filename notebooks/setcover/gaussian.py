# %% [markdown]
# # Linear hypotheses have finite VC dimension on Gaussian domains
#
# The SET-COVER paper's [](#setcover-theorem-3-6) is a negative result: with arbitrary {term}`domains <domain>`, no number of them is
# enough. But those domains were adversarial. If each domain is described by a few
# parameters, that construction is impossible. We first see this for Gaussian domains. Then we
# ask the practical question: *how many hospitals must I visit before I can guarantee anything
# about the next?*
#
# Our running example is one class in the plane. Its covariance is a multiple of `Sigma` in every domain, and the
# {term}`prediction set` includes it where $w^\top x + b > 0$. [](#figure-setcover-gaussian-domains) shows its *miss rate*, one minus its {term}`recall`, in five domains.

# %% tags=["hide-input"]
import math
from fractions import Fraction

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from dgkit import RobustConformal
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above
from dgkit.data import drifting_gaussians
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.theory.sets import gaussian_margin, gaussian_miss_rate, sauer_bound

# %%
Sigma, w, b = np.array([[1.0, 0.6], [0.6, 0.8]]), np.array([1.0, 0.5]), 0.5

# %% tags=["hide-input", "figure-setcover-gaussian-domains"]
circle = np.exp(1j * np.linspace(0, 2 * np.pi, 100))
ellipse = np.column_stack([circle.real, circle.imag]) @ np.linalg.cholesky(Sigma).T

fig, ax = style.subplots(height=3.4)
y_limits = np.array([-3.0, 3.0])
boundary = -(b + w[1] * y_limits) / w[0]
ax.fill_betweenx(y_limits, boundary, -5, color=style.GREY, alpha=0.2, lw=0)
ax.text(-4.2, 0, "class excluded")
for *mean, sigma in [
    (2.5, 1, 1),
    (1.9, -1.1, 0.5),
    (0.3, 0.9, 1.1),
    (4.3, -1, 0.8),
    (0.3, -1.9, 0.7),
]:
    miss_rate = float(gaussian_miss_rate(w, b, np.array(mean), sigma, Sigma))
    color, linestyle = (style.RED, "--") if miss_rate >= 0.1 else (style.BLUE, "-")
    ax.plot(*(mean - norm.ppf(0.1) * sigma * ellipse).T, linestyle, color=color)
    ax.text(*mean, f"{miss_rate:.0%}", color=color, ha="center", va="center")
ax.set(xlim=(-5, 6), ylim=y_limits, xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
show.figure(
    fig,
    "One class in five domains, with its miss rate under one linear hypothesis. The covariances "
    "are equal up to scale. The miss rate is 10% or more exactly where an ellipse reaches "
    "the gray side (dashed).",
)

# %% tags=["parameters"]
seed: int = 0  # Seeds the domains and their samples.
gamma: float = 0.1  # The miss rate γ at which a domain fails.
classes: int = 2  # The number of classes, in the simulation of robust conformal.
cell_rows: int = 50  # The sample size of a small (domain, class) group there.
repeats: int = 10  # How many batches of 1,000 trials are simulated.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "setcover/gaussian",
    globals(),
    seed=(0, 1000000),
    gamma=(0.05, 0.4),
    classes=(1, 10),
    cell_rows=(19, 1000),
    repeats=(2, 100),
)

# %% [markdown]
# ## A half-space of domains
#
# A *linear hypothesis* includes each class $y$ where $w_y^\top x + b_y > 0$. It fails in a domain if some class has a miss rate of $\gamma$ or more, for a fixed $0 < \gamma < 1$.
# Its *generalization gap* is the difference between the fraction of {term}`source domains <source domain>` in which it fails and its probability of failing in a new one.
# A finite {term}`VC dimension` bounds that gap.
#
# :::{prf:theorem} 3.7 (SET-COVER: conditionally Gaussian domains give a finite VC dimension)
# :label: setcover-theorem-3-7
# Let the class-conditional distribution of class $y$ in domain $s$ be Gaussian, with any mean $\mu_{s,y}$ and with covariance
# $\sigma_{s,y}^2 \Sigma_y$, where $\sigma_{s,y} > 0$: shared by all domains up to a scale factor. Then linear hypotheses have a
# finite VC dimension. With $p$ features and $c$ classes, and with independent domains from one distribution,
#
# $$m = O\Big(\frac{c^2\,\big(p + \log(c/\delta)\big)}{\varepsilon^2}\Big)$$
#
# domains suffice: with probability at least $1 - \delta$, every linear hypothesis has a generalization gap of at most $\varepsilon$.
# :::
#
# We had a summary of the paper and not its full text, so the proof is this book's. The summary writes the rate with $\Theta$. It holds as an upper bound, and
# is not tight in $c$: the proof gives $c \log c$ in place of $c^2$.
#
# **Why.** Take one class, and drop its index. Its score is Gaussian,
# with mean $w^\top\mu + b$ and standard deviation $\sigma\sqrt{w^\top\Sigma w}$. So the miss rate of the class is
# $\gamma$ or more exactly when
#
# $$w^\top\mu + b + \Phi^{-1}(\gamma)\,\sqrt{w^\top\Sigma w}\;\sigma \le 0.$$ (setcover-half-space)
#
# Here $\Phi$ is the standard normal CDF.
# For a given hypothesis the left side is *affine* in $(\mu, \sigma)$. A domain has become a point with $p + 1$
# coordinates, and the failing domains form a half-space. Half-spaces there shatter at most
# $p + 2$ points. A domain fails if any class does, and a union of $c$ such half-spaces has a
# VC dimension of order $cp\log c$ at most. The paper's [](#setcover-theorem-3-4) turns that into a number of domains.
#
# :::{dropdown} The whole proof
# **Two textbook lemmas.** Both concern a class of binary functions with finite VC dimension $d \ge 1$.
#
# *Sauer's lemma.* On $n \ge d$ points, the number of patterns that the class realizes is at most
#
# $$\sum_{i=0}^{d} \binom ni \le \Big(\frac{en}{d}\Big)^d.$$
#
# *The fundamental theorem of statistical learning, upper bound.* There is a universal constant $C$ with this property. Take any distribution, any $0 < \varepsilon < 1$ and $0 < \delta < 1$, and
#
# $$m \ge C\, \frac{d + \log(1/\delta)}{\varepsilon^2}$$
#
# independent points. With probability at least $1 - \delta$, the sample mean of every function in the class is within $\varepsilon$ of its expectation. The lemma needs the
# largest deviation to be measurable, as it is for finite unions of half-spaces.
#
# **Step 1: one class fails in a half-space.** Let $r = \sqrt{w^\top \Sigma w}$. If $r > 0$, the miss rate is
#
# $$P(w^\top x + b \le 0) = \Phi\Big(-\frac{w^\top\mu + b}{\sigma r}\Big).$$
#
# Since $\Phi$ is strictly increasing, this is at least $\gamma$ exactly when
#
# $$w^\top\mu + \Phi^{-1}(\gamma)\, r\sigma + b \le 0.$$
#
# If $r = 0$, the score is almost surely $w^\top\mu + b$. The miss rate is then 1 or 0, and the same inequality decides which. So with
# $z = (\mu, \sigma, 1)$ and $\theta = (w, \Phi^{-1}(\gamma)\, r, b)$, the class fails exactly when $\theta^\top z \le 0$. The vector $z$ depends only on the domain.
# The vector $\theta$ depends only on the hypothesis, *because $\Sigma$ is shared*. Both have $v = p + 2$ coordinates.
#
# **Step 2: one class shatters at most $v$ domains.** The vectors $z_i$ of any $v + 1$ domains are linearly dependent: $\sum_i \lambda_i z_i = 0$, with some
# $\lambda_i > 0$ after a change of sign. Suppose that the class passes in exactly the domains with $\lambda_i > 0$. Then every term of $\sum_i \lambda_i\, \theta^\top z_i$ is nonnegative, and at
# least one is positive. But the sum is 0, so that pattern is impossible.
#
# **Step 3: all classes.** Suppose that linear hypotheses shatter $n \ge v$ domains. A hypothesis fails where any class fails, so the $c$ patterns of its classes determine its pattern.
# By step 2 and Sauer's lemma for each class,
#
# $$2^n \le \Big(\frac{en}{v}\Big)^{cv}.$$
#
# With $t = n/(cv)$, this says $2^t/t \le ec$. Let $t_0 = 2\log_2(3c)$. Every $x > 0$ has $e \log_2 x \le x \log_2 e$, so
#
# $$ec\, t_0 \le 6c^2 \log_2 e < 9c^2 = 2^{t_0}.$$
#
# The function $2^t/t$ increases for $t \ge 2$, and $t_0 > 2$. Hence $t < t_0$. That also holds if $n < v$, so the VC dimension over domains is
#
# $$d \le 2c\,(p + 2)\log_2(3c).$$
#
# **Step 4: the rate.** Apply the fundamental theorem to the functions that map a domain to 1 if a hypothesis fails there, and to 0 otherwise. A sample mean is the fraction of source
# domains that fail, and an expectation is the failure probability. So it suffices that
#
# $$m \ge C\, \frac{2c\,(p + 2)\log_2(3c) + \log(1/\delta)}{\varepsilon^2}.$$
#
# Finally, $\log_2(3c) \le 2c$ and $p + 2 \le 3p$. So the numerator is at most $12c^2\big(p + \log(c/\delta)\big)$, which is the theorem's rate. $\square$
#
# **A shorter route, to a weaker result.** Apply the fundamental theorem to each class alone, with $d \le p + 2$, accuracy $\varepsilon/c$ and failure probability $\delta/c$. That takes
#
# $$m \ge C\, \frac{c^2\big(p + 2 + \log(c/\delta)\big)}{\varepsilon^2}$$
#
# domains, which is the stated rate term by term. By two union bounds over the classes, with probability at least $1 - \delta$, every hypothesis that fails in *no* source domain has a failure probability
# of at most $\varepsilon$. This does not bound the gap of the other hypotheses, since the classes' failure rates do not determine the rate of their union.
# :::
#
# We check [](#setcover-half-space) by Monte Carlo: sample from each domain, and count the misses.
# Then we break the assumption, and rotate each domain's covariance by a random angle ([](#figure-setcover-half-space)).

# %%
rng = np.random.default_rng(seed)
means, sigmas = rng.normal([1, 0.5], 1, (150, 2)), rng.uniform(0.2, 2, 150)
angles = rng.uniform(0, np.pi, 150)
cos, sin = np.cos(angles), np.sin(angles)
rotations = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
covariances = {
    "shared covariance": np.tile(Sigma, (150, 1, 1)),
    "rotated covariances": rotations @ Sigma @ rotations.mT,
}


def estimate_miss_rate(mean, sigma, covariance):
    X = rng.multivariate_normal(mean, sigma**2 * covariance, 20_000, method="cholesky")
    return np.mean(X @ w + b <= 0)


miss_rates = {
    name: np.array(list(map(estimate_miss_rate, means, sigmas, matrices)))
    for name, matrices in covariances.items()
}
is_in_half_space = gaussian_margin(w, b, means, sigmas, Sigma, gamma) <= 0

# An estimate within four standard errors of γ does not decide whether a domain fails.
tolerance = 4 * math.sqrt(gamma * (1 - gamma) / 20_000)
shared_errors, rotated_errors = (
    ((rates >= gamma) != is_in_half_space)[abs(rates - gamma) > tolerance]
    for rates in miss_rates.values()
)
assert not shared_errors.any()

# %% tags=["hide-input", "figure-setcover-half-space"]
fig, axes = style.subplots(1, 2, height=3.5, sharex=True, sharey=True)
scales = np.array([0, 2.1])
boundary = -gaussian_margin(w, 0, np.zeros(2), scales, Sigma, gamma)
for ax, (name, rates) in zip(axes, miss_rates.items(), strict=True):
    points = np.column_stack([means @ w + b, sigmas])
    ax.scatter(*points[rates < gamma].T, s=14, color=style.BLUE, label="passes")
    ax.scatter(*points[rates >= gamma].T, s=18, color=style.RED, marker="x", label="fails")
    ax.plot(boundary, scales, color=style.BLACK, label="boundary of the half-space")
    ax.set(title=name.capitalize(), xlabel=r"mean score, $w^\top\mu + b$")
axes[0].set_ylabel(r"scale, $\sigma$")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show.figure(
    fig,
    "Each point is a whole domain, labeled by its estimated miss rate. With a shared covariance, "
    "those that pass are linearly separable from those that fail. With rotated covariances they "
    "need not be.",
)

# %% tags=["remove-input"]
show.text(
    "Excluding domains whose miss rate is within sampling error of $\\gamma$, the half-space "
    "misclassifies {shared} of {shared_total} on the left, and {rotated} of {rotated_total} on "
    "the right.",
    shared=int(shared_errors.sum()),
    shared_total=len(shared_errors),
    rotated=int(rotated_errors.sum()),
    rotated_total=len(rotated_errors),
)

# %% [markdown]
# A finite VC dimension limits the **growth function**, the number of patterns of pass and fail. By Sauer's lemma, $m$ domains allow at
# most $\sum_{i \le p + 2} \binom{m}{i}$ of them, and not $2^m$. We sample many hypotheses, and count ([](#figure-setcover-growth-function)).

# %%
weights = rng.normal(size=(50_000, 1, 2))
weights /= np.linalg.norm(weights, axis=2, keepdims=True)
biases = rng.uniform(-4, 8, (50_000, 1))

domain_counts, pattern_counts = np.array([2, 4, 6, 10, 15, 20, 30]), {}
for name, matrices in covariances.items():
    rates = gaussian_miss_rate(weights, biases, means[:30], sigmas[:30], matrices[:30])
    codes = (rates >= gamma) @ 2 ** np.arange(30)  # Each pattern as a binary number.
    pattern_counts[name] = [len(np.unique(codes % 2**m)) for m in domain_counts]
sauer_bounds = np.array([sauer_bound(m, 2 + 2) for m in domain_counts])
assert (pattern_counts["shared covariance"] <= sauer_bounds).all()

# %% tags=["hide-input", "figure-setcover-growth-function"]
fig, ax = style.subplots(height=3.3)
ax.plot(
    domain_counts, 2.0**domain_counts, ":", color=style.BLACK, label="all $2^m$ patterns"
)
ax.plot(domain_counts, sauer_bounds, "--", color=style.GREY, label="Sauer's bound")
for index, (name, counts) in enumerate(pattern_counts.items()):
    ax.plot(domain_counts, counts, label=name, **style.look(index))
ax.set(yscale="log", ylim=(1, 1e6), xlabel="domains, $m$", ylabel="patterns")
ax.legend(loc="lower right", ncols=2)
show.figure(
    fig,
    "Patterns of pass and fail that 50,000 random linear hypotheses realize on Gaussian domains "
    "in the plane. A random search gives only a lower bound on the growth function.",
)

# %% [markdown]
# Rotating the covariances broke the proof, but the count hardly changes. That is no accident. With
# any covariance, failure is decided by polynomials of degree two in $(w, b)$, and such classes
# have a finite VC dimension too. A shared covariance is sufficient, and it is not necessary.
#
# ## How many domains do you need?
#
# [](#setcover-theorem-3-7) is a uniform bound, over all hypotheses at once, and it does not give its constant. For one particular
# method we can be exact. **Conformal prediction** starts from a classifier's score $g_y(x)$ for each
# class, and includes the class if its score reaches a threshold. It *calibrates* that threshold on samples
# that the classifier did not train on. **Robust conformal** prediction does so domain by domain. In each
# source it finds the threshold $t_{s,y}$ at which the miss rate of the
# class is $\gamma$, and then it keeps the lowest, which is the most conservative:
#
# $$S(x) = \{\,y : g_y(x) \ge \min_s t_{s,y}\,\}.$$ (setcover-robust-conformal)
#
# :::{prf:proposition} (The coverage guarantee of robust conformal prediction)
# :label: setcover-coverage-guarantee
# Let the scores be fixed before the domains are sampled, and let the $m$ sources and the new domain
# be {term}`exchangeable`: equally likely to have come in any order. With exact thresholds, the new domain has a miss rate above $\gamma$ for some class
# with probability at most $c/(m + 1)$.
# :::
#
# **Why.** The new domain has a threshold of its own. It fails for class $y$ only if that threshold
# is the strict minimum of all $m + 1$, and each of them is equally likely to be. Take a union bound over the classes.
# This proposition is the book's. It needs no Gaussians.
#
# In practice a **(domain, class) group**, one class in one domain, has $n$ samples, and its threshold is their $k$-th smallest score, with
# $k = \lfloor\gamma(n + 1)\rfloor$. The true miss rate at that order statistic has a
# Beta$(k, n + 1 - k)$ distribution, so we can simulate groups without generating their samples ([](#figure-setcover-failure-rates)).


# %%
def simulate_failure_rate(m, rng, source_size=None, test_size=None, std_ratio=1):
    """Scores are N(shift, 1), with a random shift for each (domain, class) group."""
    shifts = rng.normal(0, 0.3, (1000, m, classes))
    levels = gamma
    if source_size:
        k = math.floor(Fraction(str(gamma)) * (source_size + 1))
        levels = rng.beta(k, source_size + 1 - k, shifts.shape)
    thresholds = (shifts + norm.ppf(levels)).min(axis=1)
    miss_rates = norm.cdf(thresholds - rng.normal(0, 0.3 * std_ratio, thresholds.shape))
    if test_size:
        miss_rates = rng.binomial(test_size, miss_rates) / test_size
    return 100 * (miss_rates > gamma).any(axis=1).mean()


cases = {
    "exact thresholds": {},
    "small source groups": {"source_size": cell_rows},
    "small test groups": {"test_size": cell_rows},
    "new domains vary twice as much": {"std_ratio": 2},
}
source_counts, records = np.array([2, 5, 10, 20, 50, 100]), []
for run_seed in spawn_seeds(seed, repeats):
    rng = np.random.default_rng(derive_seed(run_seed, "simulation"))
    for case, options in cases.items():
        for m in source_counts:
            failure_rate = simulate_failure_rate(m, rng, **options)
            records.append((case, run_seed, m, failure_rate))
failures = pd.DataFrame(records, columns=["case", "seed", "m", "failure_rate"])

# With exact thresholds the bound c/(m + 1) holds, within five standard errors.
bound = np.minimum(100, 100 * classes / (source_counts + 1))
standard_errors = np.sqrt(bound * (100 - bound) / (1000 * repeats))
exact_rates = failures.query("case == 'exact thresholds'").groupby("m").failure_rate.mean()
assert (exact_rates <= bound + 5 * standard_errors).all()

# %% tags=["hide-input", "figure-setcover-failure-rates"]
fig, ax = style.subplots(height=4)
style.curves(ax, failures, "m", "failure_rate", by="case")
ax.plot(source_counts, bound, "--", color=style.BLACK, label="the bound, $c/(m + 1)$")
ax.set(xscale="log", yscale="log", xlabel="source domains, $m$")
ax.set_ylabel("new domains that fail (%)")
ax.set_xticks(source_counts, map(str, source_counts))
ax.yaxis.set_major_formatter("{x:g}")
ax.legend(loc="lower left")
show.figure(
    fig,
    "How often robust conformal prediction fails in a new domain. With exact thresholds the "
    "bound is nearly tight once $m$ is well above $c$. Both axes are logarithmic.",
)

# %% tags=["remove-input"]
rates_at_20 = failures[failures.m == 20].groupby("case").failure_rate.mean()
show.text(
    "With 20 sources and exact thresholds, {exact:.1f}% of new domains fail. With source "
    "groups of {n} samples it is {small:.1f}%: the minimum of many noisy thresholds is biased "
    "low, which is conservative, and makes the sets larger. If the thresholds are exact but we "
    "*evaluate* the new domain on {n} samples of a class, {test:.1f}% seem to fail, since a domain "
    "near the target recall can fall below it by sampling error. And if new domains are not "
    "exchangeable with the sources, the guarantee does not apply: {shifted:.1f}% fail.",
    n=cell_rows,
    **dict(
        zip(["exact", "small", "test", "shifted"], rates_at_20[list(cases)], strict=True)
    ),
)
show.table(
    pd.DataFrame(
        {
            f"{risk}% may fail": [100 * c // risk - 1 for c in (2, 5, 10, 100)]
            for risk in (20, 10, 5)
        },
        pd.Index([2, 5, 10, 100], name="classes"),
    ),
    "domains_needed",
    "The number of source domains that the guarantee requires. The union bound is loose if the "
    "same domains are hard for every class.",
)

# %% [markdown]
# [](#setcover-gaussian-table-domains-needed) solves the bound for $m$. The library computes the bound for your data, as `promise_`
# ([](#setcover-gaussian-table-promise)). Here a third of the domains lack class 1, so they count for class 0 alone.

# %%
data = drifting_gaussians(n_domains=12, rows=400, random_state=seed)
data = data[(data.domains < 8) | (data.y == 0)]
model = RobustConformal(
    LogisticRegression(), 1 - gamma, calibration="paper", random_state=seed
)
guarantee = model.fit(data.X, data.y, domains=data.domains).promise_

# %% tags=["remove-input"]
show.table(
    guarantee,
    "promise",
    "For each class: the domains that gave a threshold, those below the target recall "
    "(`short`), and a bound on the probability that a new domain falls below it (`risk`). "
    "`joint_risk` is the sum of the risks.",
    digits=3,
)

# %% [markdown]
# One condition is easy to overlook. The scores must be fixed *before* the domains are sampled.
# A classifier that trained on other samples of the same domains fits them better than it will
# fit a new one. That matters little for a linear model, and a great deal
# [on real people](real.ipynb). The library's [default calibration](calibration.ipynb) holds out whole domains.
#
# ## Claims
#
# The half-space of [](#setcover-half-space) and the bound of [](#setcover-coverage-guarantee) are proved, so the chapter asserts
# them, up to sampling error. It does not measure the rate of [](#setcover-theorem-3-7). One {term}`claim` remains, about a broken assumption.

# %% tags=["remove-input"]
ratios = failures.failure_rate / (100 * classes / (failures.m + 1))
ratios = ratios.groupby([failures.case, failures.seed]).mean()
show.claims(
    Claim(
        statement="Robust conformal's coverage guarantee is lost if new domains vary more than "
        "the sources.",
        where="This book",
        published="it needs exchangeable domains",
        scope="as published",
        measure="fraction of new domains that fail, divided by c/(m + 1); mean over m",
        values=ratios["new domains vary twice as much"],
        region=above(1),
    ),
    paper="SET-COVER",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - A Gaussian domain is a point in parameter space, and a linear hypothesis fails in a half-space of these points.
# - The lowest threshold of $m$ domains fails for a class about once in $m + 1$ new domains. With
#   four hospitals you can guarantee little, however many patients they have.
# - Small source groups make sets larger. Small test groups make domains seem to fail.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. A finite-sample guarantee
#
# Let every source group have $n$ samples, and evaluate the new domain on $n$ samples of each class as well.
# Show that its *empirical* miss rate exceeds $\gamma$ for some class with probability at most $c/(m + 1)$.

# %% [markdown] tags=["solution"]
# To miss more than $\gamma n$ samples is to miss at least $\lfloor\gamma n\rfloor + 1 \ge k$ of them. Then the
# new group's own $k$-th smallest score lies below the thresholds of all $m$ sources. These $m + 1$
# order statistics are exchangeable, so that has probability at most $1/(m + 1)$ for each class.

# %% [markdown] tags=["exercise"]
# ### 2. The smallest feasible bias
#
# Keep the weight vector `w`. Find the smallest bias `min_bias` with which none of the 150 domains with a
# shared covariance has a miss rate above $\gamma$.

# %% tags=["exercise"]
min_bias = 0.0  # Replace this.

# %% tags=["solution"]
min_bias = -gaussian_margin(w, 0, means, sigmas, Sigma, gamma).min()

# %% tags=["check"]
max_miss_rate = gaussian_miss_rate(w, min_bias, means, sigmas, Sigma).max()
assert np.isclose(max_miss_rate, gamma), (
    "With `min_bias`, the hardest domain should have a miss rate of exactly γ."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `classes = 10`. Where does the curve for exact thresholds in [](#figure-setcover-failure-rates) depart from the
# bound, and why?

# %% [markdown] tags=["solution"]
# On the left. The classes shift independently here, so the true failure rate is $1 - (m/(m + 1))^c$. The
# union bound adds the classes' probabilities, and so counts twice a domain that fails for two. That is
# rare only once $m$ is well above $c$.
