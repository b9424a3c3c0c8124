# %% [markdown]
# # Rows of the averaged Gram matrix are nearly uncorrelated
#
# [DFDG](method.ipynb) describes each sample by its mean {term}`kernel` value to every {term}`(domain, class) group`: one row of the **averaged Gram
# matrix** $KM$. The *one-side covariance filter*, {term}`Cov`, then treats that matrix as an ordinary data matrix. It estimates a covariance from the rows,
# and **whitens** them, which transforms that covariance to the identity (the paper's eq. 18). But every row was computed from *all* the samples. May we
# treat the rows as independent?

# %% tags=["hide-input"]
import numpy as np
import pandas as pd
import torch
from scipy.stats import linregress

from dgkit import ops
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, below, within
from dgkit.seeds import spawn_seeds
from dgkit.theory.kernel_moments import NOISES, kernel_mean_moments

# %% [markdown]
# First look at a few entries. A row of $KM$ belongs to a sample, and a column to a group. On each of many Gaussian data sets, we compute the entries
# from two samples of one group to two other groups. Here $p$ is the number of features, and $h$ the kernel's {term}`bandwidth`.


# %%
def compute_kernel_means(x, groups, h):
    """Return the mean kernel value from each sample in x to each of `groups` (r, n, p)."""
    r, n, p = groups.shape
    M = torch.eye(r, dtype=torch.float64).repeat_interleave(n, dim=0) / n
    samples = torch.from_numpy(groups.reshape(-1, p))
    return ops.kernel_product(torch.from_numpy(x), samples, M, h).numpy()


rng = np.random.default_rng(0)
datasets = rng.standard_normal((500, 4, 40, 20))
entries = np.array([compute_kernel_means(X[0, :2], X[1:3], 40) for X in datasets])

# %% tags=["hide-input", "figure-dfdg-entry-correlations"]
entry_indices = {"same row": (0, 1), "same column": (1, 0), "neither": (1, 1)}
fig, axes = style.subplots(1, 3, height=2.9, sharex=True, sharey=True)
for ax, (name, (i, j)) in zip(axes, entry_indices.items(), strict=True):
    ax.scatter(entries[:, 0, 0], entries[:, i, j], s=7, alpha=0.6, linewidths=0)
    ax.set(title=name.capitalize(), xlabel="one entry")
axes[0].set_ylabel("another entry")
show.figure(
    fig,
    "Two entries of $KM$ over 500 independent data sets, with 40 samples in a group. Entries in one "
    "row are strongly correlated. Entries in different rows hardly are, even when they average over "
    "the same group.",
)

# %% tags=["parameters"]
seed: int = 0  # Seed of the data.
p: int = 400  # Number of features p in the check of the mean and the variance.
shift: float = 1.0  # Difference between the two domains' means, in every feature.
rows: int = 200  # Number of samples in the domain that is averaged over, in that check.
repeats: int = 10  # Number of repetitions of each experiment.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/covariance",
    globals(),
    seed=(0, 1000000),
    p=(2, 2000),
    shift=(0, 2),
    rows=(2, 1000),
    repeats=(2, 100),
)

# %% [markdown]
# ## The proposition
#
# The paper explains [](#figure-dfdg-entry-correlations) under a *linear model* of each {term}`domain`. It speaks of domains, and the same goes for groups.
# Write the kernel as $f(\|x - x'\|^2/h)$; for us, $f(t) = e^{-t}$.
#
# :::{prf:assumption} 1 (DFDG: a linear model of each domain)
# :label: dfdg-assumption-1
# 1. The samples of domain $s$ are independent, and $x = \Gamma_s u + \eta_s$ (the paper's eq. 21). The noise $u$ has mean 0, identity covariance and finite eighth moments.
#    So $x$ has mean $\eta_s$ and covariance $\Sigma_s = \Gamma_s\Gamma_s^\top$.
# 2. $\operatorname{tr}\Sigma_s$ and $\|\eta_s\|^2$ are $O(p)$, and the operator norm of $\Sigma_s$, its largest eigenvalue, is bounded.
# 3. As the sample size grows, each domain's share of it tends to a limit between 0 and 1. The function $t \mapsto f(t^2)$ has three continuous, bounded derivatives.
# :::
#
# We also take the entries of $u$ to be independent. An entry of $KM$ is
#
# $$T = \frac1n \sum_{j=1}^n k(x, x'_j), \qquad x \text{ from domain } s, \quad x'_j \text{ from domain } s'.$$
#
# :::{prf:proposition} 1 (DFDG: moments of the averaged Gram matrix)
# :label: dfdg-proposition-1
# Under [](#dfdg-assumption-1), let $\operatorname{tr}\Sigma_s$ and $\operatorname{tr}\Sigma_s^2$ be of order $p$. Put $\Delta = \eta_s - \eta_{s'}$, $\sigma_k = (\Gamma_s^\top\Gamma_s)_{kk}$ and
# $\tau = (\operatorname{tr}\Sigma_s + \operatorname{tr}\Sigma_{s'} + \|\Delta\|^2)/h$. To leading order in large $p$ and $n$ (the supplement's eq. B.3 and B.4),
#
# $$\mathbb E\,T \approx f(\tau) + \tfrac12 f''(\tau)\operatorname{var}\big(\|x - x'\|^2/h\big),$$
#
# $$\operatorname{var} T \approx \frac{f'(\tau)^2}{h^2}\Big(2\operatorname{tr}\Sigma_s^2 + \sum_k (\mathbb E u_k^4 - 3)\,\sigma_k^2 + 4\Delta^\top\Sigma_s\Delta\Big).$$ (dfdg-entry-variance)
#
# Two entries in one row have covariance $O(p^2/h^2)$ (the paper's eq. 22). Two in one column have covariance
# $O\big(p^2/(nh^2)\big)$ (the paper's eq. 23). Any other two have covariance 0.
# :::
#
# **Why.** With many features, $\|x - x'\|^2/h$ *concentrates*: it stays close to its mean $\tau$. So take a Taylor expansion of $f$ there, which is the *delta method*. The linear
# term has mean zero, and the quadratic term corrects the mean. Averaging over the $x'_j$ divides their
# variance by $n$, but the noise of $x$ is in every term and stays. So $T$ varies as
# $f'(\tau)\,\|\Gamma_s u + \Delta\|^2/h$ does. Entries in a row share that large noise. Entries in a column
# share only the small, averaged one.
#
# Now expand $\|\Gamma_s u + \Delta\|^2$. It has a part quadratic in $u$ and a part linear in $u$. The bracket in [](#dfdg-entry-variance)
# adds their variances and omits their covariance, which vanishes if the **skewness** $\mathbb E u_k^3$ is zero.
# In general the bracket needs one more term ([](#dfdg-covariance-exercise-1)):
#
# $$4 \sum_k \mathbb E u_k^3\ \sigma_k\, (\Gamma_s^\top\Delta)_k.$$
#
# ## The mean and the variance
#
# We try four noise distributions, on features of unequal scale. Only the exponential is skewed, so
# we shift it both along its long tail and against it. The formulas are asymptotic, so with a small `p`
# or `rows` they are inaccurate for every distribution.


# %%
def simulate_moments(rng, noise, scales, shift, dataset_count=6, query_count=400):
    """Return simulated moments of T, each over its prediction. Γ is diag(scales)."""
    p, mixing = len(scales), np.diag(scales)
    h = 2 * scales @ scales + p * shift**2  # The mean squared distance, so τ = 1.
    predicted = kernel_mean_moments(mixing, mixing, np.full(p, shift), h, noise)
    f_tau, T, remainders = np.exp(-predicted.tau), [], []
    for _ in range(dataset_count):
        x = scales * noise.draw(rng, (query_count, p)) + shift
        x_prime = scales * noise.draw(rng, (1, max(rows, query_count), p))
        T.append(compute_kernel_means(x, x_prime[:, :rows], h))
        # The linear term has mean zero, so it serves as a control variate.
        t = np.square(x - x_prime[0, :query_count]).sum(axis=1) / h
        remainders.append(np.exp(-t) - f_tau + f_tau * (t - predicted.tau))
    return {
        "mean, beyond f(τ)": np.mean(remainders) / (predicted.mean - f_tau),
        "variance, as published": np.var(T) / predicted.published_variance,
        "variance, with skewness": np.var(T) / predicted.variance,
    }


rngs = [np.random.default_rng(s) for s in spawn_seeds(seed, repeats)]
symmetric = ["Gaussian", "uniform", "Laplace"]
cases = {name: (NOISES[name], shift) for name in symmetric}
skewed = {"exponential, along the tail": shift, "exponential, against it": -shift}
cases |= {name: (NOISES["exponential"], value) for name, value in skewed.items()}

scales = np.linspace(0.8, 1.2, p)
moments = pd.DataFrame(
    {"noise": name, "repeat": repeat} | simulate_moments(rng, noise, scales, case_shift)
    for name, (noise, case_shift) in cases.items()
    for repeat, rng in enumerate(rngs)
)

# %% tags=["remove-input"]
show.results(
    moments.melt(["noise", "repeat"], var_name="moment", value_name="ratio"),
    "moments",
    "Simulated moments of $T$, divided by their predictions; 1 is agreement. The first column "
    "tests only the second-order correction to $f(\\tau)$, which is the hard part of the mean.",
    rows="noise",
    columns="moment",
    value="ratio",
    digits=2,
    tolerance=1e-4,
)

# %% tags=["remove-input"]
ratios = moments.set_index(["noise", "repeat"]).sort_index()
mean_ratios, published_ratios, corrected_ratios = (ratios[column] for column in ratios)
along_tail, against_tail = skewed
show.text(
    "With exponential noise, the true variance is {along:.2f} times the published one for a "
    "shift along the tail, and {against:.2f} times for a shift against it. With the skewness "
    "term, the ratios are {along_corrected:.2f} and {against_corrected:.2f}. Skewness is common: "
    "counts, and the outputs of a ReLU, have it. Cov itself is unaffected, because it "
    "estimates its covariance from the data and never uses this formula.",
    along=published_ratios[along_tail].mean(),
    against=published_ratios[against_tail].mean(),
    along_corrected=corrected_ratios[along_tail].mean(),
    against_corrected=corrected_ratios[against_tail].mean(),
    tolerance=1e-4,
)

# %% [markdown]
# ## Rows, columns and the rest
#
# Draw four groups of $n$ samples, and compute the entries from the samples of groups 0 and 1 to the groups
# 2 and 3. Do so many times, and we can estimate each kind of covariance.
#
# One more kind is easy to overlook. $KM$ also has an entry from a sample of group 2 *back* to
# group 0. It shares neither a row nor a column with an entry from group 0 to group 2. Yet
# each of the two averages over the other's sample. We call such a pair **crossed**.


# %%
def simulate_covariances(rng, n, p, dataset_count=150):
    """Return covariances of entries of KM, for standard Gaussian groups and h = 2p."""
    x = torch.from_numpy(rng.standard_normal((dataset_count, 4 * n, p)))
    K = torch.cdist(x[:, : 2 * n], x[:, 2 * n :]).square_().div_(-2 * p).exp_()
    # Each entry minus its exact mean. The axes are data set, group, sample and column.
    exact_mean = (1 + 2 / p) ** (-p / 2)
    T = K.reshape(dataset_count, 2, n, 2, n).mean(dim=-1).numpy() - exact_mean
    # A group's samples are exchangeable, so their average can replace any one of them.
    # The entries from group 2 to group 0 have the same average as those from 0 to 2.
    block_means = T.mean(axis=2)
    return {
        "variance": np.mean(T**2),
        "same row": np.mean(T[..., 0] * T[..., 1]),
        "same column": np.mean(block_means[:, 0] * block_means[:, 1]),
        "crossed": np.mean(block_means**2),
        "disjoint": np.mean(block_means[:, 0] * block_means[:, 1, ::-1]),
    }


def sweep_sizes(sizes):
    results = {
        (n, p, repeat): simulate_covariances(rng, n, p)
        for n, p in sizes
        for repeat, rng in enumerate(rngs)
    }
    return pd.DataFrame(results).T.rename_axis(["n", "p", "repeat"])


by_n = sweep_sizes([(n, 20) for n in (4, 8, 16, 32, 64)]).droplevel("p")
by_p = sweep_sizes([(8, p) for p in (8, 32, 128)]).droplevel("n")

# %% tags=["hide-input", "figure-dfdg-covariance-orders"]
fig, axes = style.subplots(1, 2, height=3.4, sharey=True)
for ax, results, key in zip(axes, [by_n, by_p], "np", strict=True):
    covariances = results[["same row", "same column", "crossed"]].melt(ignore_index=False)
    style.curves(ax, covariances.reset_index(), key, "value", by="variable")
    ax.set(xscale="log", yscale="log", ylabel="")
    ax.set_xticks(results.index.unique(key), results.index.unique(key))
    ax.minorticks_off()
axes[0].set(xlabel="samples in a group, $n$", ylabel="covariance", title="With 20 features")
axes[1].set(xlabel="features, $p$", title="With 8 samples in a group")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show.figure(
    fig,
    "Covariance between two entries of $KM$, with 95% intervals. More samples leave the covariance "
    "within a row as it is, and shrink the others. More features shrink all three alike.",
)

# %% [markdown]
# A covariance of order $n^\alpha$ is a line of slope $\alpha$ in [](#figure-dfdg-covariance-orders). We fit these slopes, to compare them with [](#dfdg-proposition-1).


# %%
def fit_slopes(values):
    """Return, for each repetition, the slope of log `values` on the log of the other index."""
    table = np.log(values.abs()).unstack("repeat")
    return table.apply(lambda column: linregress(np.log(table.index), column).slope)


correlations = by_n.div(by_n.variance, axis=0)
# Disjoint entries are independent, so their estimated correlation is sampling error.
assert abs(correlations["disjoint"][16].mean()) < 0.05

# %% tags=["remove-input"]
show.text(
    "The fitted log-log slopes in $n$ are {row_slope:z.2f} within a row, {column_slope:.2f} within a "
    "column and {crossed_slope:.2f} for crossed entries. With 16 samples in a group, crossed entries "
    "have correlation {crossed:.3f}, and disjoint entries, which share no samples, have "
    "{disjoint:z.3f}. So the proposition's last sentence needs a condition, but the exceptions decay "
    "at the rate of the columns. In $p$, the slope within a row is {slope_in_p:.2f}. Since $h = 2p$, "
    "the stated order $p^2/h^2$ would allow 0: the bound is true, but not tight. The "
    "Taylor expansion gives the order $p/h^2$, and so the slope −1.",
    row_slope=fit_slopes(by_n["same row"]).mean(),
    column_slope=fit_slopes(by_n["same column"]).mean(),
    crossed_slope=fit_slopes(by_n["crossed"]).mean(),
    crossed=correlations["crossed"][16].mean(),
    disjoint=correlations["disjoint"][16].mean(),
    slope_in_p=fit_slopes(by_p["same row"]).mean(),
    tolerance=1e-4,
)

# %% [markdown]
# [](#dfdg-covariance-exercise-2) derives the order $p/(nh^2)$ for a column, with its constant.
#
# ## What this means for Cov
#
# There is a strong covariance within rows, which is worth removing, and little between rows,
# so it can be estimated in the usual way. Cov's $S$ is the *pooled within-group covariance*: that of the rows of $KM$ within
# a group, averaged over the groups (the paper's eq. 18). If it is a good estimate, $S^{-1/2}$ will also whiten the rows of *new* samples.
# The **condition number** of their covariance, the ratio of their largest variance to their smallest over all directions, should approach 1.


# %%
def compute_pooled_covariance(x, groups):
    KM = compute_kernel_means(x.reshape(-1, 20), groups, 60).reshape(*x.shape[:2], -1)
    return np.mean([np.cov(group_rows.T, ddof=0) for group_rows in KM], axis=0)


def compute_condition_number(covariance):
    variances = np.linalg.eigvals(covariance).real
    return variances.max() / variances.min()


group_means, records = 3 * np.eye(4, 20)[:, None], []
for repeat, rng in enumerate(rngs):
    for n in (4, 16, 64, 256):
        train = group_means + rng.standard_normal((4, n, 20))
        test = group_means + rng.standard_normal((4, 1000, 20))
        S = compute_pooled_covariance(train, train)
        S_test = compute_pooled_covariance(test, train)
        whitened = np.linalg.solve(S, S_test)  # Similar to the whitened covariance.
        records.append((repeat, n, "none", compute_condition_number(S_test)))
        records.append((repeat, n, "whitening", compute_condition_number(whitened)))
columns = ["repeat", "group size", "transform", "condition number"]
whitening = pd.DataFrame(records, columns=columns)

# %% tags=["remove-input"]
show.results(
    whitening,
    "whitening",
    "Condition number of the covariance of new samples' rows of $KM$, for four groups with 20 "
    "features. The columns give the size of each training group. Perfect whitening gives 1.",
    rows="transform",
    columns="group size",
    value="condition number",
    tolerance=1e-3,
)

# %% [markdown]
# ## When distances do not concentrate
#
# The expansion needs many features that each matter a little: [](#dfdg-assumption-1) bounds the operator norm of $\Sigma$. We break that with a
# **spiked covariance**, in which one direction carries half of the variance, as overall brightness might in images. Then
# $\operatorname{tr}\Sigma$ is still of order $p$, but $\operatorname{tr}\Sigma^2$ is of order $p^2$.


# %%
def make_spiked_scales(p):
    return np.r_[np.sqrt(p - 1), np.ones(p - 1)]


spectra = {"isotropic": np.ones, "spiked": make_spiked_scales}
spectrum_runs = pd.DataFrame(
    {"spectrum": name, "p": size}
    | simulate_moments(rng, NOISES["Gaussian"], make_scales(size), 0.0, dataset_count=3)
    for name, make_scales in spectra.items()
    for size in (4, 16, 64, 256)
    for rng in rngs
).rename(columns={"variance, as published": "ratio"})

# %% tags=["hide-input"]
fig, ax = style.subplots(height=3)
style.curves(ax, spectrum_runs, "p", "ratio", by="spectrum")
ax.axhline(1, color=style.BLACK, linestyle="--", linewidth=1)
ax.set(xscale="log", xlabel="features, $p$", ylabel="simulated / predicted variance")
ax.set_xticks(spectrum_runs.p.unique(), spectrum_runs.p.unique())
ax.minorticks_off()
fig.legend(loc="outside lower center", ncols=2)
show.figure(
    fig,
    "The variance formula with Gaussian noise, and 95% intervals. With an isotropic covariance, "
    "equal in all directions, it becomes accurate as features are added. With a spiked one it "
    "does not.",
)

# %% [markdown]
# ## Claims

# %% tags=["remove-input"]
paper_fields = {"where": "DFDG, Proposition 1", "scope": "as published", "tolerance": 1e-4}
book_fields = paper_fields | {"where": "This book"}
condition_numbers = whitening.set_index(["transform", "group size"]).sort_index()


def select_worst_case(ratios, names):
    """Return the ratios of the case in `names` whose mean is furthest from 1."""
    return max((ratios[name] for name in names), key=lambda case: abs(case.mean() - 1))


show.claims(
    Claim(
        statement="The mean of an entry is f(τ) plus a second-order correction.",
        published="half of f″(τ) times the variance of the scaled squared distance",
        measure="simulated over predicted correction, in the worst of the five cases",
        values=select_worst_case(mean_ratios, cases),
        region=within(0.1, of=1),
        **paper_fields,
    ),
    *(
        Claim(
            statement=statement,
            published=formula,
            measure="simulated over predicted variance, in the worst of "
            f"{len(names)} cases",
            values=select_worst_case(variance_ratios, names),
            region=within(0.1, of=1),
            **fields,
        )
        for statement, formula, variance_ratios, names, fields in [
            (
                "The variance formula is right for symmetric noise.",
                "three terms",
                published_ratios,
                symmetric,
                paper_fields,
            ),
            (
                "The variance formula is right for skewed noise.",
                "three terms",
                published_ratios,
                skewed,
                paper_fields,
            ),
            (
                "A skewness term corrects the variance formula.",
                "four terms",
                corrected_ratios,
                skewed,
                book_fields,
            ),
        ]
    ),
    Claim(
        statement="The covariance within a row does not fall with the group size.",
        published="O(p²/h²), with no n",
        measure="slope of log covariance on log n",
        values=fit_slopes(by_n["same row"]),
        region=within(0.15, of=0),
        **paper_fields,
    ),
    Claim(
        statement="The covariance within a column falls as 1/n.",
        published="O(p²/(n h²))",
        measure="slope of log covariance on log n",
        values=fit_slopes(by_n["same column"]),
        region=within(0.15, of=-1),
        **paper_fields,
    ),
    *(
        Claim(
            statement=f"The covariance within a {axis} is of order p/{divisor}, below the "
            "proposition's bound.",
            published="the linear term of the Taylor expansion; the paper has "
            f"O(p²/{divisor})",
            measure="slope of log covariance on log p, with h = 2p",
            values=fit_slopes(by_p[f"same {axis}"]),
            region=within(0.15, of=-1),
            **book_fields,
        )
        for axis, divisor in [("row", "h²"), ("column", "(n h²)")]
    ),
    Claim(
        statement="All entries in different rows and columns are uncorrelated.",
        published="covariance 0",
        measure="correlation of crossed entries, with 16 samples in a group",
        values=correlations["crossed"][16],
        region=within(0.02, of=0),
        note="It is true of entries that share no samples. The correlation of crossed entries "
        "falls with the group size.",
        **paper_fields,
    ),
    Claim(
        statement="The rows are independent enough for Cov to estimate their covariance.",
        published="the reason for the covariance filter",
        measure="condition number for new samples after whitening, with 256 samples in a group",
        values=condition_numbers["condition number"]["whitening", 256],
        region=below(1.5),
        **paper_fields | {"where": "DFDG, eq. 18–20", "source": "theorem"},
    ),
    Claim(
        statement="The variance formula fails if one direction dominates.",
        published="an assumption broken",
        measure="predicted over simulated variance, with a spiked covariance and 256 features",
        values=1 / spectrum_runs.query("spectrum == 'spiked' and p == 256").ratio,
        region=above(1.1),
        **book_fields,
    ),
    paper="DFDG",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - The variance of an entry of $KM$ comes mainly from its own row's sample, and no sample size changes that.
# - Different rows have covariance of order $1/n$. Large groups give Cov many nearly independent rows,
#   and small groups give it a few dependent ones. See what that does on [imbalanced data](imbalance.ipynb).
# - The published variance assumes noise with zero skewness. One more term corrects it.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Find the missing term
#
# Write $\|\Gamma u + \Delta\|^2 = u^\top A u + 2b^\top u + \|\Delta\|^2$, with $A = \Gamma^\top\Gamma$ and $b = \Gamma^\top\Delta$. Find the
# covariance between the first two terms.

# %% [markdown] tags=["solution"]
# It is $2\sum_{i,j,k} A_{ij} b_k\, \mathbb E\,u_i u_j u_k$. The entries of $u$ are independent with mean zero, so only the
# terms with $i = j = k$ survive. That leaves $2\sum_k A_{kk} b_k\, \mathbb E u_k^3$. The variance of a sum counts the
# covariance twice, which gives the factor 4.

# %% [markdown] tags=["exercise"]
# ### 2. The constant in front of $1/n$
#
# For standard Gaussian groups with $h = 2p$, use the linear term of the expansion to predict the
# covariance within a column. Complete `predict_column_covariance`.


# %% tags=["exercise"]
def predict_column_covariance(n, p):
    return 1 / n  # Replace this.


# %% tags=["solution"]
def predict_column_covariance(n, p):
    # The entries share the mean of n values of ‖x′‖², each of variance 2p. Here τ = 1.
    return (np.exp(-1) / (2 * p)) ** 2 * 2 * p / n


# %% tags=["check"]
rng = np.random.default_rng(0)
simulated = simulate_covariances(rng, n=8, p=64, dataset_count=2000)["same column"]
assert np.isclose(predict_column_covariance(8, 64), simulated, rtol=0.2, atol=0), (
    "Find the term that two entries of a column share, its variance, "
    "and its factor f′(τ)/h."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Give both domains the same mean: set `shift = 0`. The exponential noise is as skewed as before. What
# happens to the published variance in [](#dfdg-covariance-table-moments)?

# %% [markdown] tags=["solution"]
# It becomes as accurate as the corrected one. The missing term is linear in $\Delta$, so the error needs both
# skewness and a shift. A check within one domain would never have found it.
