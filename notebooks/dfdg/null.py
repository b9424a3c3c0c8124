# %% [markdown]
# # DFDG-Eig's divisor is not the null mean of the MMD
#
# [DFDG](method.ipynb) adds up squared [maximum mean discrepancies](../foundations/mmd.ipynb) (MMDs) over many pairs of
# {term}`(domain, class) groups <(domain, class) group>`. Even under the **null hypothesis**, that two groups come from one distribution, their estimated MMD is positive, and it is much larger for some pairs
# than for others. The noisiest pairs would dominate an unweighted sum. How large is that sampling noise, and does DFDG's
# *eigenvalue adjustment*, {term}`Eig`, really divide it away?

# %% tags=["hide-input"]
from itertools import combinations

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from scipy import stats
from scipy.signal import lfilter

from dgkit import ops
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, below, within
from dgkit.seeds import spawn_seeds
from dgkit.theory.mmd import expected_kernel, mmd_squared

# %% [markdown]
# First look at the noise. We draw two groups from one Gaussian distribution, with $p$ features, and estimate their squared MMD from the *Gram matrix* $K$, which holds the
# {term}`kernel` between every two samples. The {term}`bandwidth` is $h = 2p$ throughout.


# %%
def compute_gram(X):
    """Return the Gaussian Gram matrix with h = 2p, the mean squared distance at σ = 1."""
    return ops.gram_matrix(torch.from_numpy(X), None, 2 * X.shape[1]).numpy()


rng = np.random.default_rng(0)
null_estimates = {}
for n, std in [(40, 0.5), (40, 2), (10, 2)]:
    datasets = std * rng.standard_normal((400, 2 * n, 2))
    null_estimates[n, std] = [mmd_squared(compute_gram(X), n) for X in datasets]

# %% tags=["hide-input"]
fig, axes = style.subplots(1, 3, height=2.6, sharex=True, sharey=True)
for ax, ((n, std), estimates) in zip(axes, null_estimates.items(), strict=True):
    sns.histplot(estimates, bins=44, binrange=(-4, 0), log_scale=True, lw=0, alpha=1, ax=ax)
    ax.set(xlabel="estimated MMD²", title=f"{n} samples each, σ = {std}")
axes[0].set_ylabel("pairs of groups")
show.figure(
    fig,
    "The estimated squared MMD between two groups from the same Gaussian, with standard deviation "
    "σ. The true value is zero in every panel. A larger variance or a smaller group raises the "
    "estimate.",
)

# %% tags=["parameters"]
seed: int = 0  # Seed of the data.
n1: int = 30  # Size of the first group in the test of the limit.
n2: int = 60  # Size of the second group.
trials: int = 500  # Number of pairs of groups in each repetition of that test.
repeats: int = 10  # Number of repetitions of each experiment.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/null",
    globals(),
    seed=(0, 1000000),
    n1=(2, 300),
    n2=(2, 300),
    trials=(100, 10000),
    repeats=(2, 100),
)

# %% [markdown]
# ## The limit
#
# A statistic's **null distribution** is its distribution under the null hypothesis. DFDG estimates the squared MMD by the *V-statistic*, the
# squared distance between the two groups' empirical {term}`mean embeddings <kernel mean embedding>`. To find its null distribution, subtract the mean embedding $\mu_P$ from
# every $k(x, \cdot)$, which gives the **centered kernel**
# $\tilde k(x, x') = \langle k(x, \cdot) - \mu_P,\ k(x', \cdot) - \mu_P\rangle$. Like a covariance matrix, it has eigenvalues $\lambda_l$ and
# orthonormal eigenfunctions $\psi_l$ under $P$, with the *Mercer expansion* $\tilde k(x, x') = \sum_l \lambda_l\, \psi_l(x)\, \psi_l(x')$.
#
# :::{prf:theorem} (The null distribution of the MMD; the DFDG paper's eq. 12)
# :label: dfdg-null-distribution
# Let two groups of $n_1$ and $n_2$ independent samples come from one distribution $P$. As both grow, the V-statistic obeys
#
# $$T = \frac{n_1 n_2}{n_1 + n_2}\, \mathrm{MMD}^2 \ \longrightarrow\ \sum_l \lambda_l z_l^2$$
#
# in distribution, where the $z_l$ are independent and standard normal. The limit has mean $\sum_l \lambda_l$, the *null mean*.
# :::
#
# **Why.** Centering translates both embeddings alike, so it leaves the MMD as it is. In the eigenbasis,
# $\mathrm{MMD}^2 = \sum_l \lambda_l d_l^2$, where $d_l$ is the difference between the two groups' averages of $\psi_l$. Each
# $\psi_l$ has mean 0 and variance 1, so $d_l$ has variance $1/n_1 + 1/n_2$. The factor in $T$ cancels just that, and
# the central limit theorem makes the scaled $d_l$ independent normals.
#
# We take $P$ to be a standard Gaussian in the plane. Gauss–Hermite quadrature turns the kernel's integral operator into a
# matrix, so its eigenvalues are independent of the samples that we test them on. We then simulate both $T$ and the limit in [](#dfdg-null-distribution).


# %%
def compute_statistic(K, n1):
    """Return T, the scaled squared MMD between the first n1 samples and the rest."""
    return n1 * (len(K) - n1) / len(K) * mmd_squared(K, n1)


nodes, weights = np.polynomial.hermite_e.hermegauss(24)
grid = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2)
weights = np.outer(weights, weights).ravel() / weights.sum() ** 2

centering = np.eye(len(weights)) - weights  # Subtracts the mean under P.
centered_gram = centering @ compute_gram(grid) @ centering.T
operator = np.sqrt(np.outer(weights, weights)) * centered_gram
eigenvalues = np.linalg.eigvalsh(operator)[::-1][:60]
expected_trace = 1 - expected_kernel([0, 0], 2 * np.eye(2), 4)
assert np.isclose(eigenvalues.sum(), expected_trace, 1e-3)

rngs = [np.random.default_rng(s) for s in spawn_seeds(seed, repeats)]
limit_draws = rngs[0].chisquare(1, (50_000, len(eigenvalues))) @ eigenvalues
T = np.empty((repeats, trials))
for repeat, rng in enumerate(rngs):
    datasets = rng.standard_normal((trials, n1 + n2, 2))
    T[repeat] = [compute_statistic(compute_gram(X), n1) for X in datasets]

# %% tags=["hide-input"]
fig, (left, right) = style.subplots(1, 2, height=3.1)
left.bar(np.arange(1, 16), eigenvalues[:15], color=style.GREY)
left.set(title="Eigenvalues", xlabel="$l$", ylabel="$\\lambda_l$", xticks=[1, 5, 10, 15])
options = {"bins": 40, "binrange": (0, 2.5), "stat": "density", "alpha": 1, "ax": right}
sns.histplot(T.ravel(), color=style.SKY, lw=0, label="simulated $T$", **options)
sns.histplot(limit_draws, element="poly", fill=False, color="k", label="limit", **options)
right.set(title=f"{n1} samples against {n2}", xlabel="$T$", ylabel="density")
right.legend()
show.figure(
    fig,
    "A few eigenvalues make up most of the sum, so the limit is skewed like a chi-squared "
    "variable. The simulated statistic is drawn behind it. Nothing is fitted.",
)

# %% [markdown]
# ## Does Eig's divisor make the mean 1?
#
# The factor in $T$ has removed the sample sizes. What is left is $\sum_l \lambda_l = 1 - \mathbb E\,k(x, x')$, which
# is larger for a group of larger variance. Dividing by it would give every pair the null mean 1.
#
# Eig's weight, [](#dfdg-eig-weight), divides by something else (the paper's eq. 13 and 14): the **nuclear norm**, or sum of singular values, of the centered $n_1 \times n_2$ block of $K$ between the
# two groups. That block is $\sum_l \lambda_l\, \psi_l(X_1)\, \psi_l(X_2)^\top$, where $X_1$ and $X_2$ are the groups' samples. There are two regimes.
#
# - **Low dimension: many samples, few features.** The vectors $\psi_l(X_1)$ are nearly orthogonal, with length $\sqrt{n_1}$. So the
#   singular values are near $\sqrt{n_1 n_2}\,\lambda_l$, and the norm is near $\sqrt{n_1 n_2}\,\sum_l \lambda_l$.
# - **High dimension: few samples, many features.** There are far more directions than samples, and the block resembles a
#   random matrix with entries of size $1/\sqrt p$. For $n_1 \le n_2$ it has about $n_1$ singular values of size $\sqrt{n_2 / p}$.
#
# With $n$ samples in each group, we expect the norm to grow as $n$ in the first case and as $n^{3/2}$ in the
# second. The null mean that it is meant to estimate does not grow at all.


# %%
def compute_nuclear_norm(K, n1):
    return ops.centred_nuclear_norm(torch.from_numpy(K[:n1, n1:]))


records = []
for repeat, rng in enumerate(rngs):
    for p in (2, 30, 2000):
        for n in (20, 40, 80, 160):
            K = compute_gram(rng.standard_normal((2 * n, p)))
            records.append((repeat, p, n, compute_nuclear_norm(K, n)))
norms = pd.DataFrame(records, columns=["repeat", "p", "n", "norm"])
slopes = norms.groupby(["p", "repeat"])[["n", "norm"]].apply(
    lambda series: stats.linregress(np.log(series.n), np.log(series.norm)).slope
)

# %% tags=["hide-input"]
exact_null_means = {p: 1 - (1 + 2 / p) ** (-p / 2) for p in norms.p.unique()}
norm_ratios = norms.assign(
    ratio=norms.norm / norms.p.map(exact_null_means),
    label=[f"$p$ = {p}: slope {slopes[p].mean():.2f}" for p in norms.p],
)
fig, ax = style.subplots(height=3.2)
style.curves(ax, norm_ratios, "n", "ratio", by="label")
ax.plot([20, 160], [20, 160], "k--", linewidth=1, label="$n$")
ax.axhline(1, color=style.BLACK, linestyle=":", label="needed for a null mean of 1")
ax.set(xscale="log", yscale="log", xlabel="samples in each group, $n$")
ax.set_ylabel("nuclear norm / null mean")
ax.set_xticks(norms.n.unique(), norms.n.unique())
ax.minorticks_off()
fig.legend(loc="outside right center")
show.figure(
    fig,
    "Eig's divisor over the null mean of $T$. It grows with the group size, at a rate that "
    "depends on the number of features $p$.",
)

# %% [markdown]
# ## A divisor that does
#
# Dividing the nuclear norm by $\sqrt{n_1 n_2}$ should correct the first regime, but not the second. There is
# a simpler estimator, which the paper also mentions. The sum of the eigenvalues is a trace, so estimate it by a trace: that of the
# centered Gram matrix of *both* groups pooled, over $n_1 + n_2 - 1$. This makes the null mean exactly 1, for
# any sizes and any $p$ ([](#dfdg-null-exercise-1)), and needs no singular values. [](#dfdg-null-table-null-means) compares the divisors.


# %%
def standardize_statistic(K, n1):
    """Return T over each divisor."""
    n, statistic, norm = len(K), compute_statistic(K, n1), compute_nuclear_norm(K, n1)
    return {
        "none": statistic,
        "Eig": statistic / norm,
        "Eig / √(n₁n₂)": statistic / (norm / np.sqrt(n1 * (n - n1))),
        "trace": statistic / ((K.trace() - K.sum() / n) / (n - 1)),
    }


# Over all splits of 8 samples into 3 and 5, the mean of T over the trace is exactly 1.
K = compute_gram(np.random.default_rng(seed).standard_normal((8, 2)))
orders = [np.r_[first, np.delete(range(8), first)] for first in combinations(range(8), 3)]
split_values = [standardize_statistic(K[np.ix_(i, i)], 3)["trace"] for i in orders]
assert np.isclose(np.mean(split_values), 1)

cases = {  # The two group sizes, the standard deviation σ, and p.
    "40 + 40 samples": (40, 40, 1, 2),
    "40 + 40, σ = 0.5": (40, 40, 0.5, 2),
    "10 + 10 samples": (10, 10, 1, 2),
    "10 + 160 samples": (10, 160, 1, 2),
    "40 + 40, 300 features": (40, 40, 1, 300),
}
records = []
for repeat, rng in enumerate(rngs):
    for case, (n_a, n_b, std, p) in cases.items():
        datasets = std * rng.standard_normal((150 if p == 2 else 20, n_a + n_b, p))
        statistics = [standardize_statistic(compute_gram(X), n_a) for X in datasets]
        means = pd.DataFrame(statistics).mean()
        records += [(repeat, case, divisor, mean) for divisor, mean in means.items()]
null_runs = pd.DataFrame(records, columns=["repeat", "groups", "divisor", "value"])

# %% tags=["remove-input"]
show.results(
    null_runs,
    "null_means",
    "The mean of $T$ over each divisor, under the null hypothesis. A column of equal numbers "
    "treats all pairs alike. Unless stated, there are two features, with standard deviation σ = 1.",
    rows="groups",
    columns="divisor",
    value="value",
    digits=3,
    tolerance=1e-4,
)

# %% tags=["remove-input"]
null_means = null_runs.set_index(["divisor", "groups", "repeat"]).value.sort_index()
reference, half_std, small_groups, imbalanced, high_dimension = cases


def compute_ratio(divisor, case):
    """Return the null mean in `case` over that in the reference case."""
    return null_means[divisor, case].mean() / null_means[divisor, reference].mean()


show.text(
    "Read each column against its first row. Halving the standard deviation multiplies the "
    "unstandardized mean by {unstandardized:.2f}, and Eig's by {half_std:.2f}: this is the "
    "difference that Eig is there to remove. But groups of 10 samples multiply Eig's mean by "
    "{small_groups:.1f}, and 300 features by {high_dimension:.1f}. The pair of 10 and 160 samples "
    "has the same $\\sqrt{{n_1 n_2}}$ as the first, and its factor is {imbalanced:.2f}.",
    unstandardized=compute_ratio("none", half_std),
    half_std=compute_ratio("Eig", half_std),
    small_groups=compute_ratio("Eig", small_groups),
    high_dimension=compute_ratio("Eig", high_dimension),
    imbalanced=compute_ratio("Eig", imbalanced),
    tolerance=1e-3,
)

# %% [markdown]
# ## The alternative hypothesis, and dependent samples
#
# So is the trace the better divisor for DFDG? Not so fast. DFDG cares about the *alternative hypothesis*, groups that do
# differ, and there the MMD tends to a constant, so $T$ grows like $n$. With the trace, a pair's weight is
# proportional to its sample size, and large groups dominate small ones. For similar groups with few
# features, Eig's whole weight is close to
#
# $$w_{ab} \approx \frac{\sqrt{n_a n_b}}{n_a + n_b} \cdot \frac1{\sum_l \lambda_l},$$
#
# which depends on the *ratio* of the two sizes alone. We break the null hypothesis by shifting one group's mean.
#
# We also break independence, as overlapping windows of one recording do. Each sample still has
# the distribution $P$, but it is correlated with the sample before it: a first-order *autoregressive process*, AR(1). We measure the
# **false positive rate**, how often $T$ exceeds the limit's 95% quantile under the null hypothesis.


# %%
def sample_ar1(rng, n, correlation):
    """Return n standard Gaussian samples with this lag-1 autocorrelation."""
    innovations = rng.standard_normal((n, 2))
    innovations[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], innovations, axis=0)


threshold = np.quantile(limit_draws, 0.95)
shifted_runs, ar1_runs = [], []
for repeat, rng in enumerate(rngs):
    for n in np.repeat([20, 40, 80, 160], 5):
        X = rng.standard_normal((2 * n, 2))
        X[n:, 0] += 1.5
        values = standardize_statistic(compute_gram(X), n)
        shifted_runs += [(repeat, n, name, values[name]) for name in ("Eig", "trace")]
    for correlation in np.repeat([0, 0.2, 0.4, 0.6, 0.8], 60):
        X = np.r_[sample_ar1(rng, n1, correlation), sample_ar1(rng, n2, correlation)]
        is_rejected = compute_statistic(compute_gram(X), n1) > threshold
        ar1_runs.append((repeat, correlation, is_rejected))
shifted_runs = pd.DataFrame(shifted_runs, columns=["repeat", "n", "divisor", "value"])
shifted_means = shifted_runs.groupby(["divisor", "n", "repeat"]).value.mean()
ar1_runs = pd.DataFrame(ar1_runs, columns=["repeat", "correlation", "rate"])
false_positive_rates = 100 * ar1_runs.groupby(["correlation", "repeat"]).rate.mean()

# %% tags=["hide-input"]
fig, (left, right) = style.subplots(1, 2, height=3.2)
style.curves(left, shifted_means.reset_index(), "n", "value", by="divisor")
left.set(xscale="log", yscale="log", title="The groups differ")
left.set(xlabel="samples in each group", ylabel="$T$ / divisor")
left.set_xticks(norms.n.unique(), norms.n.unique())
left.minorticks_off()
left.legend(title="divisor")
rates = false_positive_rates.reset_index().assign(label="simulated")
style.curves(right, rates, "correlation", "rate", by="label")
right.axhline(5, color=style.BLACK, linestyle="--", label="nominal level")
right.set(title="The samples are dependent", xlabel="lag-1 autocorrelation")
right.set(ylabel="false positive rate (%)", ylim=(0, 100))
right.legend()
show.figure(
    fig,
    "Left: a true difference has about the same weight at every size under Eig, and a growing "
    "weight under the trace. Right: dependent samples indicate a difference where there is none.",
)

# %% [markdown]
# ## Claims

# %% tags=["remove-input"]
theorem_fields = {
    "where": "DFDG, eq. 12",
    "source": "theorem",
    "scope": "as published",
    "tolerance": 1e-3,
}
book_fields = theorem_fields | {"where": "This book", "source": "book"}
eig_fields = theorem_fields | {
    "where": "DFDG, Definitions 3 and 4",
    "scope": "reconstructed",
}
show.claims(
    Claim(
        statement="Under the null, the scaled MMD follows a weighted sum of chi-squares.",
        published="convergence in distribution",
        measure="Kolmogorov–Smirnov distance between the two distributions, over all draws",
        values=stats.ks_2samp(T.ravel(), limit_draws, method="asymp").statistic,
        region=below(0.03),
        note=f"With {T.size:,} draws, sampling error alone gives a distance of up to "
        f"{stats.kstwo.ppf(0.95, T.size):.3f} in 95% of runs. This verdict means little "
        "unless that is well below 0.03.",
        **theorem_fields,
    ),
    Claim(
        statement="Its mean is the sum of the eigenvalues.",
        published="the mean of the limit",
        measure="mean of T over the sum of the eigenvalues",
        values=T.mean(axis=1) / eigenvalues.sum(),
        region=within(0.05, of=1),
        **theorem_fields,
    ),
    Claim(
        statement="Eig's divisor removes the effect of a group's variance.",
        published="the purpose of the divisor",
        measure="null mean after Eig's division at standard deviation 1 over that at 0.5, with "
        "40 + 40 samples and two features",
        values=null_means["Eig", reference] / null_means["Eig", half_std],
        region=within(0.25, of=1),
        **eig_fields,
    ),
    Claim(
        statement="Eig's divisor makes the null mean 1.",
        published="the nuclear norm estimates the null mean",
        measure="null mean after Eig's division, with 40 + 40 samples and two features",
        values=null_means["Eig", reference],
        region=within(0.25, of=1),
        note="Each block is centered by itself, as in the authors' code. A factor common to "
        "all pairs would only rescale γ, but this one depends on the group sizes.",
        **eig_fields,
    ),
    *(
        Claim(
            statement=f"With {p:,} features, the nuclear norm grows as n to the power {power}.",
            published=f"the {regime}-dimensional regime",
            measure="slope of log norm on log n, from 20 to 160 samples",
            values=slopes[p],
            region=within(0.15, of=power),
            **book_fields,
        )
        for p, power, regime in [(2, 1, "low"), (2000, 1.5, "high")]
    ),
    Claim(
        statement="Under Eig, a true difference has equal weight in small and large groups.",
        published="with two features and equal group sizes",
        measure="its value with 160 samples in each group over that with 40",
        values=shifted_means["Eig", 160] / shifted_means["Eig", 40],
        region=within(0.25, of=1),
        **book_fields,
    ),
    Claim(
        statement="The limit needs independent samples.",
        published="5% of draws should exceed its 95% quantile",
        measure="false positive rate at autocorrelation 0.8, in percent",
        values=false_positive_rates[0.8],
        region=above(10),
        **book_fields,
    ),
    paper="DFDG",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - Under the null hypothesis, the squared MMD is about $(1/n_1 + 1/n_2)\sum_l \lambda_l$: small groups and high-variance groups are noisy.
# - Eig's divisor is not the null mean $\sum_l \lambda_l$. With few features it is about $\sqrt{n_1 n_2}$ times as large.
# - So Eig removes the effect of variance, and keeps large groups from dominating. It leaves small groups
#   noisier than large ones. Whether that trade-off pays is a question for [imbalanced data](imbalance.ipynb).
# - None of these divisors corrects for dependent samples.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Why the trace is exact
#
# Fix the $n = n_1 + n_2$ samples, and split them at random, as a {term}`permutation test` does. Show that the mean of $T$ over the splits is
# $\operatorname{tr}(HKH)/(n - 1)$, where $H = I - \mathbf 1 \mathbf 1^\top / n$ is the *centering matrix*.

# %% [markdown] tags=["solution"]
# The squared MMD is $w^\top K w$, where $w$ holds $1/n_1$ and $-1/n_2$ in random order. By symmetry, $\mathbb E\,ww^\top$ has one value on
# its diagonal and another off it. Its rows sum to zero, so it is a multiple of $H$. Its trace is
# $\|w\|^2 = n/(n_1 n_2)$, and that of $H$ is $n - 1$, which fixes the multiple. Hence
# $\mathbb E\,T = \operatorname{tr}(KH)/(n-1) = \operatorname{tr}(HKH)/(n - 1)$. Under the null every split is equally likely, and the
# divisor is the same for all of them, so the ratio has mean 1.

# %% [markdown] tags=["exercise"]
# ### 2. A threshold without simulation
#
# Find the variance of $\sum_l \lambda_l z_l^2$. Then set `gamma_threshold` to the 95% quantile of the gamma distribution
# (`stats.gamma`) with the same mean and variance. This is *moment matching*.

# %% tags=["exercise"]
gamma_threshold = 0.0  # Replace this.

# %% tags=["solution"]
mean, variance = eigenvalues.sum(), 2 * np.square(eigenvalues).sum()
gamma_threshold = stats.gamma(mean**2 / variance, scale=variance / mean).ppf(0.95)

# %% tags=["check"]
assert np.isclose(gamma_threshold, threshold, rtol=0.05), (
    "Each z² has variance 2. A gamma distribution has mean shape × scale, "
    "and variance shape × scale²."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Shrink the groups to two samples each: set `n1 = 2` and `n2 = 2`. Which of the first two claims survives?

# %% [markdown] tags=["solution"]
# The second. The [bias of the V-statistic](../foundations/mmd.ipynb) is $(1/n_1 + 1/n_2)(1 - \mathbb E\,k)$ at every size, so the
# mean of $T$ is exact. The distribution is only asymptotic. With two samples each, $T$ cannot exceed 2, while the
# limit is unbounded.
