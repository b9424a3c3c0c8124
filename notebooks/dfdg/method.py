# %% [markdown]
# # DFDG reduces to a small generalized eigenvalue problem
#
# An **invariant feature** separates the classes in the same way in every {term}`domain`. A **spurious
# feature** separates them too, but differently in each domain, and in a new domain it may point the
# wrong way. Can we keep the first kind and drop the second, without a model of either?
#
# *Distribution Free Domain Generalization* ([Tong et al. 2023](../references.md)) answers
# with one {term}`generalized eigenvalue problem`. In this chapter we build it by hand, reduce it from $n \times n$ to
# a few rows and columns, and test it. You need [the problem setting](../foundations/shift.ipynb)
# and some linear algebra. Numbered definitions and algorithms keep the paper's numbers.

# %% tags=["hide-input"]
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import torch

from dgkit import DFDG, SVM
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above
from dgkit.data.generators.spurious_feature import make_spurious_feature_data
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import run_experiment, to_percent
from dgkit.studies.scale import Scale

# %% [markdown]
# Our example has one feature of each kind, three {term}`source domains <source domain>` and a {term}`target domain`.

# %%
example = make_spurious_feature_data(0)

# %% tags=["hide-input", "figure-dfdg-spurious-feature"]
fig, axes = style.subplots(1, 4, height=2.9, sharex=True, sharey=True)
for ax, name in zip(axes, example.domain_names, strict=True):
    domain_data = example[example.domains == name]
    style.scatter_classes(ax, domain_data.X, domain_data.y, s=12)
    ax.set(title=name, xlabel="$x_1$, invariant")
axes[0].set_ylabel("$x_2$, spurious")
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=2
)
show.figure(
    fig,
    "Both features separate the classes in every source domain. But the difference between the "
    "class means of $x_2$ varies among the sources, and in the target its sign is reversed.",
)

# %% tags=["parameters"]
seed: int = 0  # Seed of the data.
rows: int = 60  # Number of samples in each (domain, class) group.

# It sets the computation by hand, and the middle panel of the decision regions.
gamma: float = 0.1  # The regularization weight γ.

repeats: int = 10  # Number of data sets in the experiment.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/method",
    globals(),
    seed=(0, 1000000),
    rows=(10, 300),
    gamma=(0.001, 1000),
    repeats=(2, 100),
)

# %% [markdown]
# ## Kernel mean embeddings
#
# The samples of one class in one domain form a **(domain, class) group**. They come from one
# *class-conditional distribution*, $P^{(s)}_{X \mid Y = j}$ for domain $s$ and class $j$. With $m$ domains and $c$ classes there
# are $r \le mc$ groups. DFDG represents a group by its [**kernel mean embedding**](../foundations/mmd.ipynb), or kernel mean: the
# average of $k(x_i, \cdot)$ over its samples, with the Gaussian {term}`kernel` of {term}`bandwidth` $h$,
#
# $$k(x, x') = \exp\bigl(-\|x - x'\|^2 / h\bigr).$$
#
# The embedding is a function in the kernel's *reproducing kernel Hilbert space* (RKHS), the space spanned by
# the functions $k(x, \cdot)$. Think of a kernel mean as a smoothed histogram. The Gaussian kernel is *characteristic*: two
# distributions with the same embedding are the same distribution. So comparing embeddings compares everything, and no
# parametric model is assumed. That is the "distribution free" of the title.
#
# Let $K$ be the $n \times n$ **Gram matrix** of kernel values between the $n$ source samples (the paper's eq. 8), and let $M$ be the $n \times r$ matrix
# that averages over each group. Column $a$ of $KM$ is then the embedding of group $a$,
# evaluated at every sample. The paper calls $KM$ the *averaged Gram matrix*. We set $h$ to the median squared distance
# between samples, which is called the *median heuristic*.

# %%
sources, target = make_spurious_feature_data(seed, rows).hold_out("target")
X = torch.tensor(sources.X)
n = len(X)

h = torch.pdist(X).square().quantile(0.5)  # The median heuristic.
K = torch.exp(-torch.cdist(X, X).square() / h)

groups = [(s, j) for s in sources.domain_names for j in (0, 1)]
masks = np.array([(sources.domains == s) & (sources.y == j) for s, j in groups])
M = torch.tensor(masks / masks.sum(axis=1, keepdims=True)).T
KM = K @ M
print(f"K has shape {tuple(K.shape)}, and KM has shape {tuple(KM.shape)}.")

# %% [markdown]
# ## Two discrepancies, one ratio
#
# Write $\mu^s_j$ for the embedding of class $j$ in domain $s$. The distance between two embeddings is their {term}`maximum mean discrepancy` (MMD).
# DFDG averages its square over two sets of pairs.
#
# :::{prf:definition} 1 (DFDG: pairwise cross-domain discrepancy)
# :label: dfdg-definition-1
# The **PDD** is the mean of $\|\mu^s_j - \mu^{s'}_j\|^2$ over all classes $j$ and all pairs of domains $s < s'$.
# :::
#
# :::{prf:definition} 2 (DFDG: pairwise cross-class discrepancy)
# :label: dfdg-definition-2
# The **PCD** is the mean of $\|\mu^s_j - \mu^s_{j'}\|^2$ over all domains $s$ and all pairs of classes $j < j'$.
# :::
#
# We want features whose PDD is small and whose PCD is large.
# A learned feature is a function in the RKHS, $z(x) = \sum_i b_i\, k(x_i, x)$ (the paper's eq. 5). Its mean over group
# $a$ is entry $a$ of $M^\top K b$, and the feature's discrepancies have these means in place of the embeddings.
#
# Either one is then $b^\top K M L M^\top K b$, for the coefficient vector $b$. Here $L$ is a *graph Laplacian*: the average of
# $w_{ab}(e_a - e_b)(e_a - e_b)^\top$ over the pairs of groups, indexed by the subscripts $a$ and $b$, where $e_a$ is
# column $a$ of the $r \times r$ identity and, so far, every weight $w_{ab}$ is 1. The PCD gives the matrix $F$, and the PDD gives $Q$ (the paper's eq. 7 and 6):
#
# $$\begin{aligned} F &= KML_FM^\top K, \\ Q &= KML_QM^\top K. \end{aligned}$$ (dfdg-discrepancy-matrices)
#
# The paper keeps a few pairs from dominating by **standardization**, in one of two ways. The *eigenvalue
# adjustment*, **DFDG-Eig**, divides each pair by a measure of its sampling noise. For groups of $n_a$ and $n_b$ samples, let $\tilde K_{ab}$ be the block of $K$ between them,
# with its rows and columns centered. (We center each block by itself, as the authors' code does; the paper's text centers all of $K$.) The *nuclear norm* $\|\tilde K_{ab}\|_*$ is the sum of the block's singular values, and the weight is
#
# $$w_{ab} = \frac{n_a n_b}{n_a + n_b} \cdot \frac1{\|\tilde K_{ab}\|_*}.$$ (dfdg-eig-weight)
#
# :::{prf:definition} 3 (DFDG: scaled PDD)
# :label: dfdg-definition-3
# The **SPDD** is the PDD of the empirical embeddings, with each term multiplied by its weight $w_{ab}$.
# :::
#
# :::{prf:definition} 4 (DFDG: scaled PCD)
# :label: dfdg-definition-4
# The **SPCD** is the PCD of the empirical embeddings, with each term multiplied by its weight $w_{ab}$.
# :::
#
# The *one-side covariance filter*, **DFDG-Cov** (the paper's eq. 18–20), leaves $w = 1$ and
# *whitens* the rows of $KM$: it transforms their covariance to the identity. You will build it in [](#dfdg-method-exercise-2). Here is Eig.


# %%
def compute_laplacian(pairs):
    L, e = 0, torch.eye(len(groups), dtype=K.dtype)
    for a, b in pairs:
        block = K[masks[a]][:, masks[b]]
        centered = block - block.mean(0) - block.mean(1, keepdim=True) + block.mean()
        n_a, n_b = block.shape
        weight = n_a * n_b / (n_a + n_b) / torch.linalg.matrix_norm(centered, "nuc")
        L = L + weight * torch.outer(e[a] - e[b], e[a] - e[b])
    return L / len(pairs)


pairs = list(combinations(range(len(groups)), 2))
cross_class_pairs = [(a, b) for a, b in pairs if groups[a][0] == groups[b][0]]
cross_domain_pairs = [(a, b) for a, b in pairs if groups[a][1] == groups[b][1]]
L_F, L_Q = compute_laplacian(cross_class_pairs), compute_laplacian(cross_domain_pairs)
F, Q = KM @ L_F @ KM.T, KM @ L_Q @ KM.T

# %% [markdown]
# DFDG maximizes the *generalized Rayleigh quotient* (the paper's eq. 9)
#
# $$\frac{b^\top F b}{b^\top (Q + \gamma K)\, b}.$$ (dfdg-rayleigh-quotient)
#
# The term $b^\top K b$ is the squared RKHS norm of the feature. This *regularizer* keeps the feature
# smooth, and the {term}`hyperparameter` $\gamma$ is its weight: a small $\gamma$ enforces invariance, and a large one
# ignores the domains. The best $q$ features are the leading solutions of the **generalized eigenvalue problem** (the paper's eq. 10)
#
# $$F B = (Q + \gamma K + \varepsilon I)\, B \Lambda.$$ (dfdg-eigenvalue-problem)
#
# Each column of $B$ is one solution $b$, the diagonal matrix $\Lambda$ holds the eigenvalues, and a tiny $\varepsilon$ keeps the right side invertible.
#
# :::{prf:algorithm} 1 (DFDG)
# :label: dfdg-algorithm-1
# Given the labeled source samples, a kernel, $\gamma$ and $q$:
#
# 1. Compute the Gram matrix $K$.
# 2. Compute $F$ and $Q$ by [](#dfdg-discrepancy-matrices), standardized by Eig or by Cov.
# 3. Solve [](#dfdg-eigenvalue-problem), and keep the $q$ leading eigenvectors as $B$.
# 4. Scale each to unit RKHS norm, $b^\top K b = 1$ (the paper's eq. 17).
# 5. Return the features $Z = KB$. Those of new samples are $K_t B$, where $K_t$ holds their kernel values with the source samples.
# :::
#
# An ordinary classifier is then trained on $Z$. Here are steps 3 to 5.


# %%
def solve_eigenproblem(numerator, denominator, q=2):
    """Return the q leading eigenpairs of numerator·v = λ·denominator·v."""
    whitening = torch.linalg.inv(torch.linalg.cholesky(denominator))
    values, vectors = torch.linalg.eigh(whitening @ numerator @ whitening.T)
    return values.flip(0)[:q], (whitening.T @ vectors).flip(1)[:, :q]


def run_algorithm_1(epsilon):
    """Return the eigenvalues and the features Z."""
    values, B = solve_eigenproblem(F, Q + gamma * K + epsilon * torch.eye(n))
    return values, K @ B / (B * (K @ B)).sum(0).sqrt()


eigenvalues_dense, Z_dense = run_algorithm_1(epsilon=1e-9)
print(f"Z has shape {tuple(Z_dense.shape)}.")
print(f"The leading eigenvalues are {eigenvalues_dense.numpy().round(2)}.")

# %% [markdown]
# ## From $n \times n$ to $r \times r$
#
# That eigenvalue problem takes $O(n^3)$ time and $O(n^2)$ memory. But $F$ and $Q$ depend on the data only through $r$
# embeddings, so it would be odd if the solution needed $n$ dimensions. It does not.
#
# :::{prf:proposition} (The exact reduction)
# :label: dfdg-exact-reduction
# Let $\gamma > 0$ and $\varepsilon = 0$. Write $G = M^\top K M = U D U^\top$ for its eigendecomposition, without the zero eigenvalues, and let $R = U D^{1/2}$.
# The nonzero eigenvalues of [](#dfdg-eigenvalue-problem) are those of the $r \times r$ problem
#
# $$R^\top L_F R\, v = \lambda\, (R^\top L_Q R + \gamma I)\, v,$$
#
# and with $\|v\| = 1$ the features are $z = (KM)\, U D^{-1/2} v$.
# :::
#
# **Why.** As in the proof of the *representer theorem*, split any feature into a component in the span of the $r$ embeddings
# and a component orthogonal to them. The second has mean zero on every group, so it changes neither discrepancy. It only
# adds to the norm in the denominator of [](#dfdg-rayleigh-quotient). The best feature therefore has no such component, and
# $b = M\alpha$ for some $\alpha$ with $r$ entries. Substitute, and change to an orthonormal basis.
#
# The reduction is this book's, not the paper's. Only $KM$ is needed, and it can be summed one
# tile of $K$ at a time, so $K$ is never stored. A new $\gamma$ or $q$ costs one more $r \times r$ problem.
# Eig's weights still need blocks of $K$, so for groups of more than 600 samples the library estimates them.
#
# We solve the reduced problem, and compare both solutions with the library's in [](#dfdg-method-table-eigenvalues).

# %%
D, U = torch.linalg.eigh(M.T @ KM)
R = U * D.sqrt()
identity = torch.eye(len(groups), dtype=K.dtype)
F_reduced, Q_reduced = R.T @ L_F @ R, R.T @ L_Q @ R
eigenvalues_reduced, V = solve_eigenproblem(F_reduced, Q_reduced + gamma * identity)
Z_reduced = KM @ (U / D.sqrt()) @ (V / V.norm(dim=0))

model = DFDG(standardization="eig", gamma=gamma, n_components=2)
model.fit(sources.X, sources.y, domains=sources.domains)
Z_library = torch.tensor(model.transform(sources.X))
_, Z_paper = run_algorithm_1(epsilon=1e-5)  # The paper's ε.


def compute_max_error(Z):
    """Return max |Z − Z_library|, after matching the arbitrary sign of each column."""
    return float((Z * (Z * Z_library).sum(0).sign() - Z_library).abs().max())


assert compute_max_error(Z_reduced) < 1e-5 and compute_max_error(Z_dense) < 1e-3
# At most m(c − 1) eigenvalues are nonzero; the first exercise proves it.
assert torch.linalg.matrix_rank(F, rtol=1e-9, hermitian=True) <= 3

# %% tags=["remove-input"]
show.table(
    pd.DataFrame(
        [eigenvalues_dense.numpy(), eigenvalues_reduced.numpy(), model.eigenvalues_],
        pd.Index(
            [f"by hand, {n} × {n}", f"by hand, {len(D)} × {len(D)}", "dgkit.DFDG"],
            name="implementation",
        ),
        ["first eigenvalue", "second eigenvalue"],
    ),
    "eigenvalues",
    f"Three implementations of the same generalized eigenvalue problem, at $\\gamma$ = {gamma:g}.",
    digits=5,
    tolerance=1e-4,
)
show.text(
    "The first row uses $\\varepsilon = 10^{{-9}}$. With the paper's $10^{{-5}}$, the features "
    "differ from the library's by at most {percent:.2g}% of their largest value. The reduction "
    "needs no $\\varepsilon$.",
    percent=100 * compute_max_error(Z_paper) / float(Z_library.abs().max()),
    tolerance=1e-3,
)

# %% [markdown]
# ## What $\gamma$ does
#
# Now let the method choose between the two features of [](#figure-dfdg-spurious-feature). We learn one
# feature, $q = 1$, classify it with a support vector machine (SVM), and vary $\gamma$.


# %%
def make_dfdg(gamma):
    return DFDG(gamma=gamma, n_components=1, classifier="svm")


models = [
    make_dfdg(value).fit(sources.X, sources.y, domains=sources.domains)
    for value in (100, gamma, 0.01)
]

# %% tags=["hide-input", "figure-dfdg-decision-regions"]
fig, axes = style.subplots(1, 3, height=3.3, sharex=True, sharey=True)
axes[0].set(xlim=(-3.8, 3.8), ylim=(-4.8, 4.8), ylabel="$x_2$, spurious")
for ax, model in zip(axes, models, strict=True):
    style.shade_regions(ax, model.predict, 2, steps=120)
    style.scatter_classes(ax, sources.X, sources.y, faint=True, s=12)
    style.scatter_classes(ax, target.X, target.y, s=14)
    label = "parameter gamma" if ax is axes[1] else "$\\gamma$"
    accuracy = model.score(target.X, target.y)
    ax.set_title(f"{label} = {model.gamma:g}\ntarget accuracy {accuracy:.0%}")
    ax.set_xlabel("$x_1$, invariant")
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=2
)
show.figure(
    fig,
    "The decision regions, with the target in strong color and the sources faint. The middle "
    "panel follows the parameter `gamma`. The smaller $\\gamma$ is, the closer the decision "
    "boundary is to vertical, and the less it depends on the spurious feature.",
)

# %% [markdown]
# ## When the spurious feature is the same in every source
#
# These fits used no target data. DFDG discounted $x_2$ only because its class-conditional distributions differ among the *sources*.
# That is its one assumption: whatever will change in the target already varies among the
# sources. We break it by giving all three sources the same class means of $x_2$.
#
# `run_experiment` calls each *task*, a function that fits and scores, with every method and seed. The baseline is an SVM on the original features.

# %%
scenarios = {"different sources": (0.5, 1.5, 2.5), "identical sources": (1.5, 1.5, 1.5)}


def score_method(sample_count, spurious_means, method, seed):
    """Fit on the sources, and score on new source samples and on the target."""
    data = make_spurious_feature_data(seed, sample_count, spurious_means)
    sources, target = data.hold_out("target")
    test_seed = derive_seed(seed, "test data")
    test_data = make_spurious_feature_data(test_seed, sample_count, spurious_means)
    new_sources, _ = test_data.hold_out("target")
    method.fit(sources.X, sources.y, domains=sources.domains)
    return [
        {"test set": name, "accuracy": method.score(test.X, test.y)}
        for name, test in {"new source samples": new_sources, "target": target}.items()
    ]


gammas = [0.001, 0.01, 0.1, 1, 10, 100]
methods = {value: make_dfdg(value) for value in gammas} | {"SVM": SVM()}
tasks = {name: partial(score_method, rows, means) for name, means in scenarios.items()}
seeds = spawn_seeds(seed, repeats)
runs = run_experiment(methods, tasks, seeds, **Scale().get_job_options())
runs = to_percent(runs, ["accuracy"]).rename(columns={"target": "scenario"})

# %% tags=["hide-input", "figure-dfdg-gamma-accuracy"]
accuracies = runs.pivot(
    index=["scenario", "test set", "seed"], columns="method", values="accuracy"
)
dfdg_runs = runs[runs.method != "SVM"].astype({"method": float})
fig, axes = style.subplots(1, 2, height=3.4, sharey=True)
for ax, scenario in zip(axes, scenarios, strict=True):
    scenario_runs = dfdg_runs[dfdg_runs.scenario == scenario]
    style.curves(ax, scenario_runs, "method", "accuracy", by="test set")
    svm_accuracy = accuracies["SVM"][scenario, "target"].mean()
    ax.axhline(svm_accuracy, color=style.GREY, linestyle="--", label="target, SVM baseline")
    ax.axvline(gamma, color=style.BLACK, linestyle=":", label="parameter gamma")
    ax.set(xscale="log", title=scenario.capitalize(), xlabel="$\\gamma$", ylabel="")
axes[0].set(ylabel="accuracy (%)", ylim=(0, 102))
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
show.figure(
    fig,
    "Accuracy against $\\gamma$, with 95% intervals over independent data sets. A small "
    "$\\gamma$ raises the target accuracy only if the spurious feature varies among the sources.",
)

# %% tags=["remove-input"]
gain = accuracies[0.01] - accuracies["SVM"]
gamma_effect = accuracies[0.01] - accuracies[100]
show.text(
    "At $\\gamma = 0.01$, DFDG's target accuracy minus the SVM's is {left:+z.0f} points in the "
    "left panel and {right:+z.0f} in the right. Now look at the upper curve on the left. On new "
    "samples of the *sources*, going from $\\gamma = 100$ to $0.01$ changes accuracy by "
    "{source_change:+z.1f} points. The sources are easy either way, so a hyperparameter search "
    "that validates on source samples (*training-domain validation*) learns little about which "
    "$\\gamma$ is best for the target. Keep this in mind when we come to "
    "[real images](images.ipynb).",
    left=gain["different sources", "target"].mean(),
    right=gain["identical sources", "target"].mean(),
    source_change=gamma_effect["different sources", "new source samples"].mean(),
    tolerance=0.5,
)

# %% [markdown]
# ## Claims

# %% tags=["remove-input"]
show.claims(
    Claim(
        statement="DFDG can drop a spurious feature that varies among the sources.",
        where="This book",
        published="the scenario with different sources, at γ = 0.01",
        scope="as published",
        measure="target accuracy of DFDG minus that of an SVM, in points",
        values=gain["different sources", "target"],
        region=above(0),
        margin=1,
        tolerance=0.5,
        note="The value of γ is set to show the effect; it is not the result of a search.",
    ),
    paper="DFDG",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - DFDG is Fisher's discriminant analysis on kernel mean embeddings: the cross-class discrepancy is the numerator, and the
#   cross-domain discrepancy is in the denominator.
# - Apart from Eig's weights, it depends on the data only through $KM$, and it never stores an $n \times n$ matrix.
# - It can remove only variation that the sources show, and {term}`training-domain validation` may not
#   detect whether it does.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Count the features
#
# Show that $F$ has rank at most $m(c - 1)$, so that asking for more features is pointless.

# %% [markdown] tags=["solution"]
# $F = KML_FM^\top K$, so its rank is at most that of $L_F$. Both groups of a pair are in one domain, so
# $L_F$ is block diagonal, with one $c \times c$ block for each domain. Each block is a sum of terms in $e_a - e_b$,
# which all vanish on the constant vector. That leaves rank at most $c - 1$ in each of $m$ blocks.

# %% [markdown] tags=["exercise"]
# ### 2. Build Cov
#
# Cov replaces each $L$ by $S^{-1/2} L S^{-1/2}$, with all weights 1. Here $S$ is the mean, over the
# groups, of the covariance (with divisor $n_a$) of that group's rows of $KM$ (the paper's eq. 18). Compute
# `whitener`, the matrix $S^{-1/2}$.

# %% tags=["exercise"]
whitener = torch.eye(len(groups), dtype=K.dtype)  # Replace this.

# %% tags=["solution"]
covariance = torch.stack([KM[mask].T.cov(correction=0) for mask in masks]).mean(0)
variances, directions = torch.linalg.eigh(covariance)
whitener = directions / variances.sqrt() @ directions.T

# %% tags=["check"]
matrices = []
for pair_set in (cross_class_pairs, cross_domain_pairs):
    contrasts = torch.stack([identity[a] - identity[b] for a, b in pair_set])
    L = contrasts.T @ contrasts / len(pair_set)
    matrices.append(R.T @ whitener @ L @ whitener @ R)
actual, _ = solve_eigenproblem(matrices[0], matrices[1] + gamma * identity)
cov_model = DFDG("cov", gamma, n_components=2)
cov_model.fit(sources.X, sources.y, domains=sources.domains)
assert np.allclose(actual, cov_model.eigenvalues_, rtol=1e-3), (
    "`whitener` should be symmetric, and its square should be the inverse of S."
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `gamma = 100` and run the chapter, and then again with `gamma = 1000`. What will the tenfold $\gamma$ do to
# the eigenvalues in [](#dfdg-method-table-eigenvalues), and what to the middle panel of [](#figure-dfdg-decision-regions)?

# %% [markdown] tags=["solution"]
# With $\gamma$ that large, $Q$ is negligible, and the problem is $R^\top L_F R\,v = \lambda\gamma\, v$. The
# eigenvalues fall tenfold. The eigenvectors, and so the features and the decision regions, stay almost as they were.
# That is why the curves of [](#figure-dfdg-gamma-accuracy) are flat at large $\gamma$.
