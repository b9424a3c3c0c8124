# %% [markdown]
# # The MMD detects differences that mean and variance miss
#
# To align the distributions of two {term}`domains <domain>`, we must first measure how much they differ. We have only
# samples from each, and no model of either. Comparing means is not enough: the two
# distributions in [](#figure-mmd-two-distributions) have the same mean and the same variance. What single number detects
# *every* kind of difference?
#
# The **maximum mean discrepancy**, or MMD, does ([Gretton et al. 2012](../references.md)). In this chapter
# we compute it in three lines, check it against a closed form, turn it into a two-sample test, and
# then see when that test has no power. Our two distributions are a normal one, $P$, and a bimodal one, $Q$.

# %% tags=["hide-input"]
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from scipy.spatial.distance import cdist, pdist

from dgkit import ops
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, below, within
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.theory.mmd import (
    expected_kernel,
    gaussian_mmd_squared,
    mmd_squared,
    permutation_test,
)


# %%
def sample_normal(rng, n):
    return rng.standard_normal((n, 1))


def sample_bimodal(rng, n, mode=0.95):
    """Sample a mixture of two Gaussians at ±mode, with mean 0 and variance 1."""
    std = (1 - mode**2) ** 0.5
    return rng.choice([-mode, mode], (n, 1)) + std * sample_normal(rng, n)


# %% tags=["hide-input", "figure-mmd-two-distributions"]
rng = np.random.default_rng(0)
fig, axes = style.subplots(1, 2, height=2.5, sharex=True, sharey=True)
for index, (name, sampler) in enumerate({"P": sample_normal, "Q": sample_bimodal}.items()):
    x = sampler(rng, 5000)[:, 0]
    sns.histplot(
        x,
        bins=40,
        binrange=(-3, 3),
        color=style.COLOURS[index],
        lw=0,
        alpha=1,
        ax=axes[index],
    )
    title = f"${name}$: mean {x.mean():z.1f}, variance {x.var():.1f}"
    axes[index].set(title=title, xlabel="$x$", ylabel="samples")
show.figure(
    fig, "Samples of a normal and a bimodal distribution with the same mean and variance."
)

# %% tags=["parameters"]
seed: int = 0  # The seed of the data.
rows: int = 60  # The number of samples from each distribution.
h: float = 0.5  # The kernel bandwidth, wherever it is not varied.

# The estimate of the bias uses five times as many.
trials: int = 100  # The number of tests in each repetition.

repeats: int = 10  # The number of repetitions of each experiment.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "foundations/mmd",
    globals(),
    seed=(0, 1000000),
    rows=(10, 300),
    h=(0.01, 1000),
    trials=(10, 1000),
    repeats=(2, 100),
)

# %% [markdown]
# ## Kernel means and the witness
#
# The Gaussian **kernel** $k(x, \cdot) = \exp(-\|x - \cdot\|^2/h)$ is a bump at $x$, whose width is set by the
# **bandwidth** $h$. Its average over a distribution is the **kernel mean embedding**, or kernel mean,
# $\mu_P = \mathbb E_{x \sim P}\, k(x, \cdot)$: a smoothed copy of $P$.
#
# Linear combinations of these functions span the **reproducing kernel Hilbert space** (RKHS), with the inner product
# $\langle k(x, \cdot), k(x', \cdot)\rangle = k(x, x')$. It has the *reproducing property*
# $\langle f, k(x, \cdot) \rangle = f(x)$, and a function with a small norm is a smooth one. Now ask: over
# the unit ball of the RKHS, how different can the two expectations be?
#
# $$\mathrm{MMD}(P, Q) = \max_{\|f\| \le 1}\ \mathbb E_P f - \mathbb E_Q f.$$
#
# :::{prf:theorem} (The MMD is a distance between kernel means)
# :label: mmd-kernel-mean-distance
# Let $x, x' \sim P$ and $z, z' \sim Q$ be independent, and let $k$ be bounded. Then
#
# $$\begin{aligned}
# \mathrm{MMD}^2(P, Q) &= \|\mu_P - \mu_Q\|^2 \\
# &= \mathbb E\,k(x, x') + \mathbb E\,k(z, z') - 2\,\mathbb E\,k(x, z).
# \end{aligned}$$
#
# The maximizing $f$ is a multiple of the **witness function** $\mu_P - \mu_Q$. With the Gaussian kernel, the MMD
# is zero only if $P = Q$. A kernel with this property is called *characteristic*.
# :::
#
# **Why.** Expectation commutes with the inner product, so $\mathbb E_P f - \mathbb E_Q f = \langle f, \mu_P - \mu_Q\rangle$.
# By Cauchy–Schwarz this is largest when $f$ points along $\mu_P - \mu_Q$. Expanding the square gives
# the three terms. Finally, $\mu_P$ is a convolution, which multiplies the Fourier transform of $P$ by that of the kernel.
# A Gaussian's transform is nowhere zero, so the embedding is injective.
#
# Given $n_1$ samples of $P$ and $n_2$ of $Q$, stack them, and give each the weight $1/n_1$ or $-1/n_2$ in a vector $w$.
# With $K$ their kernel matrix, or Gram matrix, the witness function at the samples is $Kw$, and the squared MMD is $w^\top K w$.
# We compute both, check them against the library, and draw the witness function in [](#figure-mmd-witness).


# %%
def compute_kernel(a, b, h=h):
    return np.exp(-cdist(a, b, "sqeuclidean") / h)


rng = np.random.default_rng(seed)
X = np.r_[sample_normal(rng, rows), sample_bimodal(rng, rows)]

w = np.repeat([1 / rows, -1 / rows], rows)
witness = compute_kernel(X, X) @ w
observed_mmd = w @ witness

# The library sums the same product in tiles, and never stores K.
tiled = ops.kernel_product(torch.tensor(X), None, torch.tensor(w)[:, None], h)
assert np.allclose(witness, tiled[:, 0], atol=1e-10)
assert np.isclose(observed_mmd, mmd_squared(compute_kernel(X, X), rows))

# %% tags=["hide-input", "figure-mmd-witness"]
grid = np.linspace(-3.5, 3.5, 200)[:, None]
fig, (left, right) = style.subplots(1, 2, height=3, sharex=True)
for index, (name, samples) in enumerate({"P": X[:rows], "Q": X[rows:]}.items()):
    color, mean = style.COLOURS[index], compute_kernel(grid, samples).mean(axis=1)
    left.plot(grid, mean, ["-", "--"][index], color=color, label=f"$\\mu_{name}$")
    left.plot(samples, np.full(rows, -0.03 * (index + 1)), "|", color=color)
left.set(title="Kernel mean embeddings", xlabel="$x$")
left.legend()
right.axhline(0, color=style.GREY, linewidth=0.8)
right.plot(grid, compute_kernel(grid, X) @ w, color=style.BLACK)
right.set(title="Witness function, $\\mu_P - \\mu_Q$", xlabel="$x$")
show.figure(
    fig,
    "The empirical kernel mean embeddings of two distributions; the ticks are the samples. The "
    "witness function is positive where $P$ has more mass, and negative where $Q$ has: it shows "
    "where they differ, at the resolution of the bandwidth.",
)

# %% [markdown]
# ## Two estimates, one of them biased
#
# The estimate $w^\top K w$ is the **V-statistic**. It is a squared norm, so it is positive even when $P = Q$.
# The cause is the diagonal of $K$, where each sample is compared with itself. Leaving the
# diagonal out gives the **U-statistic**, which is unbiased and can be negative. The V-statistic's bias is
#
# $$\frac{1 - \mathbb E\,k(x, x')}{n_1} + \frac{1 - \mathbb E\,k(z, z')}{n_2}.$$ (mmd-v-statistic-bias)
#
# To check this we need a case where the population MMD is known. If $x - z$ is Gaussian with mean $\Delta$ and
# covariance $\Sigma$, completing the square gives
#
# $$\mathbb E\,k(x, z) = \det(I + 2\Sigma/h)^{-1/2} \exp\bigl(-\Delta^\top (hI + 2\Sigma)^{-1}\Delta\bigr).$$
#
# So take $P = N(0, 1)$ and $Q = N(1, \tfrac14)$, and average both estimators over many data sets ([](#figure-mmd-estimator-bias)).

# %%
true_mmd = gaussian_mmd_squared([1], [[1]], [[0.25]], h)
bias_times_n = sum(1 - expected_kernel([0], [[2 * v]], h) for v in (1, 0.25))
sample_sizes, seeds = np.array([5, 10, 20, 40, 80]), spawn_seeds(seed, repeats)

estimates = []
for run_seed in seeds:
    rng = np.random.default_rng(run_seed)
    for n in np.repeat(sample_sizes, 5 * trials):
        pooled = np.r_[sample_normal(rng, n), 1 + 0.5 * sample_normal(rng, n)]
        K = compute_kernel(pooled, pooled)
        estimates.append((run_seed, n, "V-statistic", mmd_squared(K, n)))
        estimates.append((run_seed, n, "U-statistic", mmd_squared(K, n, unbiased=True)))
estimates = pd.DataFrame(estimates, columns=["seed", "n", "estimator", "estimate"])
estimates = estimates.groupby(["estimator", "n", "seed"]).estimate.mean()

# %% tags=["hide-input", "figure-mmd-estimator-bias"]
fig, ax = style.subplots(height=3)
style.curves(ax, estimates.reset_index(), "n", "estimate", by="estimator")
ax.axhline(true_mmd, color=style.BLACK, linestyle=":", label="closed form")
ax.plot(
    sample_sizes,
    true_mmd + bias_times_n / sample_sizes,
    "k--",
    lw=1,
    label="closed form plus bias",
)
ax.set(xscale="log", xlabel="samples per distribution", ylabel="mean estimate of MMD²")
ax.set_xticks(sample_sizes, sample_sizes)
ax.minorticks_off()
ax.legend()
show.figure(
    fig,
    "Both estimators against the closed form for two Gaussians, with 95% intervals. The "
    "V-statistic's upward bias is largest for small sample sizes.",
)

# %% [markdown]
# ## Is the difference real?
#
# Under the **null hypothesis** $P = Q$, the samples are {term}`exchangeable`, so permuting $w$ gives a statistic with
# the same distribution as the observed one. So permute many times, and count how often the statistic is at
# least as large. That fraction is the p-value of a **permutation test**. The bias does no harm here, because
# every permutation has it too. [](#figure-mmd-null-distribution) shows the {term}`null distribution` that the permutations give.

# %%
rng = np.random.default_rng(derive_seed(seed, "permutations"))
p_value, null_statistics = permutation_test(compute_kernel(X, X), rows, rng, 999)

# %% tags=["hide-input", "figure-mmd-null-distribution"]
fig, ax = style.subplots(height=2.5)
sns.histplot(
    null_statistics,
    bins=40,
    color=style.GREY,
    lw=0,
    alpha=1,
    label="null distribution",
    ax=ax,
)
ax.axvline(observed_mmd, color=style.RED, label=f"observed: p = {p_value:.3f}")
ax.set(xlabel="V-statistic", ylabel="permutations")
ax.legend(loc="upper center")
show.figure(
    fig,
    "The squared MMD between the normal and the bimodal samples, and its distribution under "
    "random permutations.",
)

# %% [markdown]
# ## What a kernel cannot see
#
# Any $h$ makes the Gaussian kernel characteristic. That is a statement about infinite sample sizes.
# With few samples, a very narrow kernel makes $K$ nearly the identity, and a very wide one compares little but
# the means. We count how often the test rejects at the 5% significance level. That rate is the test's **power**
# if the distributions differ, and its **type I error rate** if they do not.
#
# Then we replace the Gaussian kernel of [](#mmd-kernel-mean-distance). The linear kernel $x^\top z$ has a kernel mean that stores
# only the mean of $P$. The quadratic kernel $(1 + x^\top z)^2$ adds the second moments. Neither is
# characteristic, and our two distributions have the same embedding under both. [](#figure-mmd-power) shows both experiments.


# %%
def compute_rejection_rates(kernel, sampler, n):
    """Return each repetition's percentage of tests that reject P = Q."""
    rates = []
    for run_seed in seeds:
        rng = np.random.default_rng(run_seed)
        pools = [np.r_[sample_normal(rng, n), sampler(rng, n)] for _ in range(trials)]
        p_values = [permutation_test(kernel(x, x), n, rng, 99)[0] for x in pools]
        rates.append(100 * np.mean(np.array(p_values) <= 0.05))
    return pd.Series(rates, name="rate")


samplers = {"normal against bimodal": sample_bimodal, "null hypothesis": sample_normal}
by_bandwidth = pd.concat(
    {
        (case, bandwidth): compute_rejection_rates(
            partial(compute_kernel, h=bandwidth), sampler, rows
        )
        for case, sampler in samplers.items()
        for bandwidth in np.logspace(-4, 2, 7)
    },
    names=["case", "h", "repeat"],
)

kernels = {
    "Gaussian": compute_kernel,
    "linear": lambda a, b: a @ b.T,
    "quadratic": lambda a, b: (1 + a @ b.T) ** 2,
}
by_kernel = pd.concat(
    {
        (name, n): compute_rejection_rates(kernel, sample_bimodal, n)
        for name, kernel in kernels.items()
        for n in (12, 25, 50, 100)
    },
    names=["kernel", "n", "repeat"],
)

# %% tags=["hide-input", "figure-mmd-power"]
median = np.median(pdist(X, "sqeuclidean"))
fig, (left, right) = style.subplots(1, 2, height=3.8, sharey=True)
style.curves(left, by_bandwidth.reset_index(), "h", "rate", by="case")
left.axvline(median, color=style.GREY, linestyle="--", label="median heuristic")
left.set(xscale="log", xlabel="bandwidth $h$", ylabel="rejection rate (%)")
left.set_title(f"Gaussian kernel, {rows} samples per distribution")
style.curves(right, by_kernel.reset_index(), "n", "rate", by="kernel")
right.set(title=f"Normal against bimodal, $h$ = {h:g}", xlabel="samples per distribution")
right.set(ylabel="", ylim=(-5, 105))
for ax in left, right:
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.22))
show.figure(
    fig,
    "The test's rejection rate, with 95% intervals. Left: the bandwidth must match the scale of "
    "the difference. Right: more samples do not help a kernel that is not characteristic.",
)

# %% tags=["remove-input"]
power = by_bandwidth["normal against bimodal"].groupby("h").mean()
show.text(
    "No bandwidth on the grid has more power than $h = {best:g}$, which rejects in {max_power:.0f}% "
    "of trials. The largest rejects in {last_power:.0f}%. The usual default is the *median heuristic*: "
    "the median squared distance between samples, here {median:.1f}. It follows the overall scale of "
    "the data, and ignores finer structure. The kernel methods of this book start from it.",
    best=power.idxmax(),
    max_power=power.max(),
    last_power=power.iloc[-1],
    median=median,
)

# %% [markdown]
# ## Claims
#
# By exchangeability, the permutation test's type I error rate is at most its significance level, so a higher measured rate is simulation error.
# All bandwidths share the same samples, and averaging over them reduces that error only in part.

# %% tags=["remove-input"]
book_fields = {"where": "This book", "scope": "as published"}
show.claims(
    Claim(
        statement="The U-statistic is unbiased.",
        published="the closed form for two Gaussians",
        measure="mean estimate over all sample sizes, divided by the closed form",
        values=estimates["U-statistic"].groupby("seed").mean() / true_mmd,
        region=within(0.05, of=1),
        **book_fields,
    ),
    Claim(
        statement="The V-statistic's bias is a known multiple of 1/n.",
        published="(1 − E k)/n for each distribution",
        measure="its excess over the closed form with 5 samples per distribution, divided by the predicted bias",
        values=(estimates["V-statistic", 5] - true_mmd) / (bias_times_n / 5),
        region=within(0.1, of=1),
        **book_fields,
    ),
    Claim(
        statement="The permutation test has its nominal significance level.",
        published="a type I error rate of 5%",
        measure="the type I error rate in percent, averaged over the bandwidths",
        values=by_bandwidth["null hypothesis"].groupby("repeat").mean(),
        region=within(2.5, of=5),
        **book_fields,
    ),
    Claim(
        statement="The Gaussian kernel detects a difference beyond mean and variance.",
        published="it is characteristic",
        measure=f"the power with 100 samples per distribution and h = {h:g}, in percent",
        values=by_kernel["Gaussian", 100],
        region=above(50),
        **book_fields,
    ),
    Claim(
        statement="The quadratic kernel does not detect it.",
        published="it compares two moments only",
        measure="the power with 100 samples per distribution, in percent",
        values=by_kernel["quadratic", 100],
        region=below(10),
        **book_fields,
    ),
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - The MMD is the distance between two kernel mean embeddings, and needs only the product $Kw$.
# - The V-statistic has a bias of order $1/n$. Its values at different sample sizes are
#   not comparable, a point that [returns in DFDG](../dfdg/null.ipynb).
# - A small MMD means "similar" only at the scale of the bandwidth, and only in the moments that the kernel compares.
#
# A distance that we can compute is one that we can try to minimize. That is the idea of the first
# paper, [DFDG](../dfdg/overview.ipynb).
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Derive the bias
#
# Show that the V-statistic exceeds $\mathrm{MMD}^2$, on average, by the amount in [](#mmd-v-statistic-bias).

# %% [markdown] tags=["solution"]
# The first distribution's block of $K$ has $n_1$ diagonal entries equal to 1, and $n_1^2 - n_1$ others with mean
# $\kappa = \mathbb E\,k(x, x')$. Its average has expectation $\kappa + (1 - \kappa)/n_1$. The second block is alike. The
# cross block pairs only independent samples, so it has no bias.

# %% [markdown] tags=["exercise"]
# ### 2. The U-statistic in tiles
#
# Complete `compute_u_statistic`, for two tensors of $n$ samples each, from `ops.kernel_product` alone.
# Hint: you know the diagonal without computing it.


# %% tags=["exercise"]
def compute_u_statistic(x, z, h):
    return 0.0  # Replace this.


# %% tags=["solution"]
def compute_u_statistic(x, z, h):
    n = len(x)

    def sum_kernel(a, b):
        return float(ops.kernel_product(a, b, a.new_ones(n, 1), h).sum())

    within_sum = sum_kernel(x, x) + sum_kernel(z, z) - 2 * n
    return within_sum / (n * n - n) - 2 * sum_kernel(x, z) / n**2


# %% tags=["check"]
expected = mmd_squared(compute_kernel(X, X), rows, unbiased=True)
actual = compute_u_statistic(*torch.tensor(X).split(rows), h)
assert np.isclose(actual, expected, atol=1e-12), (
    "Omit the diagonal from both within-distribution sums, and divide by n(n − 1)."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `h = 1000`. The kernel is still characteristic. What shape will the witness function
# have, and which curve in the right panel of [](#figure-mmd-power) will the Gaussian kernel follow?

# %% [markdown] tags=["solution"]
# For large $h$, $k(x, z) \approx 1 - \|x - z\|^2/h$, and so $w^\top K w \approx \frac2h\|\bar x - \bar z\|^2$. This is the
# linear kernel's statistic, up to a factor that the test ignores, so the two curves coincide. The
# witness function becomes a nearly straight line, whose slope is set by the chance difference between
# the sample means.
