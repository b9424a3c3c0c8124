# %% [markdown]
# # DFDG's generalization bound is vacuous in practice
#
# A classifier does well on its {term}`source domains <source domain>`. What can we *guarantee* about the next domain?
# Nothing, if that domain may be anything. But suppose that domains are themselves drawn independently from one distribution
# over distributions, the sources and the {term}`target <target domain>` alike. The paper calls it the *super distribution*. Then the sources are a
# random sample, and a sample supports a **generalization bound**: a limit on the error rate that holds with high probability.
# The [DFDG](method.ipynb) paper proves one. We evaluate it numerically.

# %% tags=["hide-input"]
from functools import partial

import numpy as np
import pandas as pd

from dgkit import DFDG
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above
from dgkit.seeds import spawn_seeds
from dgkit.studies import run_experiment
from dgkit.studies.scale import Scale
from dgkit.theory.margin_bound import first_below_one, margins, ramp_loss, slack_terms

# %% [markdown]
# Here is such a super distribution. It draws the mean of each {term}`(domain, class) group`, and so its *class-conditional distribution*. Then it draws the group's samples.


# %%
def sample_domains(rng, m, n, c, rotation=0):
    """Sample m domains with n samples in each of c classes.

    The class means lie on a circle, rotated by `rotation` degrees. Each (domain, class) group
    has an independent random offset.
    """
    angles = 2 * np.pi * np.arange(c) / c + np.radians(rotation)
    means = 2 * np.c_[np.cos(angles), np.sin(angles)] + rng.normal(0, 0.8, (m, c, 2))
    X = means[:, :, None] + rng.normal(0, 0.6, (m, c, n, 2))
    domains, y, _ = np.indices((m, c, n)).reshape(3, -1)
    return X.reshape(-1, 2), y, domains


X, y, domains = sample_domains(np.random.default_rng(0), 4, 40, 3)

# %% tags=["hide-input", "figure-dfdg-two-stage-sampling"]
fig, axes = style.subplots(1, 4, height=2.7, sharex=True, sharey=True)
for s, ax in enumerate(axes):
    style.scatter_classes(ax, X[domains == s], y[domains == s], s=12)
    ax.set(title=f"source {s + 1}" if s < 3 else "target", xlabel="$x_1$")
axes[0].set_ylabel("$x_2$")
fig.legend(
    *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=2
)
show.figure(
    fig,
    "Two-stage sampling: first a domain's class-conditional distributions are drawn, and then "
    "samples from each. More samples estimate these distributions better. Only more domains tell "
    "us where the next domain's may lie.",
)

# %% tags=["parameters"]
seed: int = 0  # Seed of the data.
rho: float = 0.1  # The margin ρ at which the loss reaches 0, for a norm bound Λ of 1.
delta: float = 0.05  # The probability δ with which the bound may fail.
new_domains: int = 30  # Number of new domains on which each risk is estimated.
repeats: int = 10  # Number of data sets at each size.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "dfdg/bound",
    globals(),
    seed=(0, 1000000),
    rho=(0.001, 10),
    delta=(0.000001, 0.5),
    new_domains=(10, 500),
    repeats=(2, 100),
)

# %% [markdown]
# ## The theorem
#
# Pair each sample with the class-conditional distribution $P$ that it came from, and call the pair the *extended covariate*
# $\tilde x = (P, x)$. The {term}`product kernel` (the paper's eq. 24) compares two such pairs:
#
# $$k_1(x, x')\, K(\mu_P, \mu_{P'}).$$
#
# Here $k_1$ compares the samples, $\mu_P$ is the {term}`mean embedding <kernel mean embedding>` of $P$ under a {term}`kernel` $k_2$, and $K$ is a kernel between embeddings, not the Gram matrix. The
# [next chapter](synthetic.ipynb) studies the product kernel, which equals the inner product $\langle \phi(\tilde x), \phi(\tilde x')\rangle$ in its {term}`RKHS`, where $\phi$ is its *feature map*.
#
# DFDG picks $q$ unit directions, the columns of $W$, and a
# linear **scoring function** $g$ gives class $j$ the score $a_j^\top W^\top \phi(\tilde x)$. The $a_j$ are the rows of a matrix $A$.
#
# A sample's **margin** is the score of its own class minus the best other score. The **$\rho$-margin loss**, or ramp loss,
# $\min(1, \max(0, 1 - \text{margin}/\rho))$ is 1 for a misclassification, and falls to 0 at margin $\rho$. Write $\hat R_\rho$ for its
# average over the training samples, each paired with the *empirical* distribution of its (domain, class) group. Write $R$ for the **risk**:
# the probability of a margin $\le 0$ in a new domain, averaged over the classes, with the true $P$ in $\tilde x$.
#
# :::{prf:assumption} 2 (DFDG: bounded universal kernels)
# :label: dfdg-assumption-2
# - **(1)** The inputs lie in a compact metric space. The kernels $k_1$ and $k_2$ are universal on it, $k_2$ is continuous, and $K$ is universal on every
#   compact set of embeddings.
# - **(2)** $k_1$, $k_2$ and $K$ are bounded by $U_1^2$, $U_2^2$ and $U_K^2$, and the feature map of $K$ is $L_K$-Lipschitz.
# :::
#
# A kernel is *universal* if the functions that it spans approximate every continuous function, as the Gaussian kernel's do. A map is $L$-*Lipschitz* if it
# stretches no distance by more than the factor $L$.
#
# :::{prf:theorem} 1 (DFDG: the generalization bound, with two more conditions)
# :label: dfdg-theorem-1
# Take $m$ domains and $c \ge 2$ classes, with $\bar n$ independent samples from each class-conditional distribution. Suppose that [](#dfdg-assumption-2) holds, and that
#
# - **(3)** $U_K \le U_2 L_K$;
# - **(4)** all $cm$ class-conditional distributions are drawn independently. Those of one class have the same super distribution,
#   in the sources and in the new domain.
#
# Fix $\rho > 0$, $\Lambda > 0$ and $0 < \delta < 1$, and let $\kappa = q\Lambda U_1 U_2 L_K / \rho$. With probability at least $1 - \delta$,
# every scoring function with $\|A\| \le \Lambda$ has
#
# $$\begin{aligned} R \le \hat R_\rho &+ 6\kappa\sqrt{\frac{\log(2cm/\delta)}{\bar n}} \\ &+ 4\kappa\sqrt{\frac{c}{m\bar n}} + \sqrt{\frac{\log(1/\delta)}{2cm\bar n}} \\ &+ 4\kappa\sqrt{\frac cm} + \sqrt{\frac{\log(1/\delta)}{2cm}}. \end{aligned}$$ (dfdg-generalization-bound)
# :::
#
# The inequality is the paper's. The authors' proof also relies on conditions (3) and (4), which their theorem does not state.
# Without (3) the inequality can fail. The norm of $A$ may be the spectral or the Frobenius norm.
#
# The bound is **uniform**: it holds at once for the whole *hypothesis class*, the set of all these scoring functions.
# All that is added to $\hat R_\rho$ is the **complexity term**. An error rate is at most 1, so a bound above 1 is *vacuous*.
#
# **Why.** Go from the training loss to the risk in three steps, one for each line of [](#dfdg-generalization-bound).
#
# 1. **Mean embeddings.** Replace each estimated embedding by the true one. All $cm$ errors are of order
#    $1/\sqrt{\bar n}$, and the Lipschitz constants carry them into the loss.
# 2. **Samples.** Replace each group's samples by its distribution. This is the standard margin bound on $cm\bar n$ samples, through the
#    *Rademacher complexity*, which measures how well the hypothesis class can fit random signs.
# 3. **Domains.** Replace the observed distributions by the super distribution. It is the same bound again,
#    but on only $cm$ draws.
#
# :::{dropdown} The whole proof
# We bound the *expected* error of each step, and then apply one concentration inequality to the total. Every supremum
# is over the hypothesis class. Condition (1) serves only to make the feature spaces separable and the suprema measurable.
#
# **Three textbook lemmas.** Let $V_1, \dots, V_N$ be independent, but not necessarily identically distributed. Let
# $\sigma_1, \dots, \sigma_N$ be independent uniform signs. For real numbers $u_i(g)$, write
#
# $$\operatorname{Rad}[u] = \mathbb E_\sigma \sup_g \sum_{i=1}^N \sigma_i\, u_i(g).$$
#
# *Contraction (Talagrand).* If $\psi$ is an $L$-Lipschitz function of a real number, then
# $\operatorname{Rad}[\psi(u)] \le L \operatorname{Rad}[u]$.
#
# *Symmetrization.* If each $u_i(g)$ is a bounded function of $V_i$, then
#
# $$\mathbb E \sup_g \sum_i (\mathbb E u_i - u_i) \le 2\, \mathbb E \operatorname{Rad}[u].$$
#
# *McDiarmid's inequality.* If changing any one $V_i$ changes $G(V_1, \dots, V_N)$ by at most $1/N$, then with probability at least $1 - \delta$,
#
# $$G \le \mathbb E G + \sqrt{\frac{\log(1/\delta)}{2N}}.$$
#
# By its definition, $\operatorname{Rad}$ is subadditive. It does not change if we negate $u$, or add to $u_i$ a number that does not depend on $g$.
#
# **Norms.** Class $j$ has the score $\langle w_j, \phi(\tilde x)\rangle$, with $w_j = W a_j$. The columns of $W$ have norm 1, so
#
# $$\|w_j\| \le \|a_j\|_1 \le \sqrt q\, \Lambda \le q\Lambda.$$
#
# The feature map is the tensor product $\phi_K(\mu_P) \otimes \phi_1(x)$ of those of $K$ and $k_1$. So $\|\phi\| \le U_1 U_K$, and (3) gives
# $q\Lambda \|\phi\| \le \kappa\rho$.
#
# **A margin lemma.** Take $N$ independent extended covariates with features $\phi_i$ and *fixed* labels $y_i$. Let $\ell_i(g)$ be their margin losses. We show that
#
# $$\mathbb E \sup_g \frac1N \sum_i (\mathbb E \ell_i - \ell_i) \le \frac{4c\kappa}{\sqrt N}.$$
#
# Condition on the $\phi_i$, and take any class $j$ and any set $I$ of indices. Use the Cauchy–Schwarz inequality, then Jensen's inequality and
# $\mathbb E\, \sigma_i \sigma_{i'} = 0$ for $i \ne i'$:
#
# $$\begin{aligned} &\mathbb E_\sigma \sup_g \sum_{i \in I} \sigma_i \langle w_j, \phi_i\rangle \\ &\quad\le q\Lambda\, \mathbb E_\sigma \Big\|\sum_{i \in I} \sigma_i \phi_i\Big\| \le \kappa\rho\sqrt N. \end{aligned}$$
#
# Now define
#
# $$\begin{aligned} u_i &= \langle w_{y_i}, \phi_i\rangle, \\ v_i &= \max_j \big(\langle w_j, \phi_i\rangle - \rho\, \mathbf 1[j = y_i]\big). \end{aligned}$$
#
# Then $u_i - v_i = \min(\text{margin}, \rho)$, which has the same ramp loss as the margin. Splitting the indices by label gives
# $\operatorname{Rad}[u] \le c\kappa\rho\sqrt N$. For $v$, use the identity $2\max(f, f') = f + f' + |f - f'|$. With contraction for the absolute value, it gives
#
# $$\operatorname{Rad}[\max(f, f')] \le \operatorname{Rad}[f] + \operatorname{Rad}[f'].$$
#
# By induction over the $c$ classes, $\operatorname{Rad}[v] \le c\kappa\rho\sqrt N$ too. The ramp loss is $1/\rho$-Lipschitz, so contraction gives
# $\operatorname{Rad}[\ell] \le 2c\kappa\sqrt N$. Symmetrization doubles this, and dividing by $N$ proves the lemma.
#
# **The decomposition.** Define three more averages of the margin loss, all with the true embeddings:
#
# - $R_1$, over the training samples;
# - $R_2$, over the $cm$ distributions that were drawn;
# - $R_3$, over the super distribution, so that $R_3 = \mathbb E R_2$ by (4).
#
# The margin loss is 1 wherever the margin is $\le 0$, so $R \le R_3$. It remains to bound $G = \sup_g (R_3 - \hat R_\rho)$, which is at most the sum of the three suprema below.
#
# **Step 1: mean embeddings.** A group's empirical embedding $\hat\mu$ is the mean of $\bar n$ independent vectors, each with expectation $\mu$ and norm at most $U_2$. So
# $\mathbb E\|\hat\mu - \mu\|^2 \le U_2^2/\bar n$, and $\mathbb E\|\hat\mu - \mu\| \le U_2/\sqrt{\bar n}$. Replacing $\hat\mu$ by $\mu$ changes every score by at most
# $q\Lambda U_1 L_K \|\hat\mu - \mu\|$, by (2). It changes a margin by at most twice that, and the loss by at most $1/\rho$ times the change in margin. Hence
#
# $$\mathbb E \sup_g (R_1 - \hat R_\rho) \le \frac{2\kappa}{\sqrt{\bar n}}.$$
#
# **Step 2: samples.** Given the $cm$ distributions, the $N = cm\bar n$ samples are independent, and $R_2$ is the expectation of $R_1$. The margin lemma gives
#
# $$\mathbb E \sup_g (R_2 - R_1) \le 4\kappa\sqrt{\frac{c}{m\bar n}}.$$
#
# **Step 3: domains.** Let $R_1'$ be like $R_1$, but over only the first sample of each group. Given the distributions, its expectation is $R_2$ too.
# A supremum of expectations is at most the expectation of the supremum. By (4) these $N = cm$ extended covariates are independent, so the margin lemma gives
#
# $$\begin{aligned} \mathbb E \sup_g (R_3 - R_2) &\le \mathbb E \sup_g (R_3 - R_1') \\ &\le 4\kappa\sqrt{\frac cm}. \end{aligned}$$
#
# **Concentration.** Let $V_i$ be one group's distribution together with its samples. These $cm$ variables are independent by (4). Each affects only its own group's
# mean loss, which lies in $[0, 1]$, so it changes $G$ by at most $1/(cm)$. By McDiarmid's inequality, with probability at least $1 - \delta$,
#
# $$\begin{aligned} G \le{}& \frac{2\kappa}{\sqrt{\bar n}} + 4\kappa\sqrt{\frac{c}{m\bar n}} \\ &+ 4\kappa\sqrt{\frac cm} + \sqrt{\frac{\log(1/\delta)}{2cm}}. \end{aligned}$$
#
# Since $\log(2cm/\delta) > 1$, this is less than the theorem's complexity term. $\square$
#
# The proof gives more than the theorem states. It has 2 in place of $6\sqrt{\log(2cm/\delta)}$, it needs one term fewer, and the bound on $\|w_j\|$ allows
# $\sqrt q$ in place of $q$. This chapter evaluates the published constants.
# :::
#
# :::{dropdown} Where this differs from the paper's proof
# The paper's proof is in Section C of its supplement, and has the same three steps.
#
# **The confidence level.** The supplement bounds each step with probability $1 - \delta$ (its eq. C.39 to C.41), and adds the bounds. A union bound then gives only
# $1 - 3\delta$. One concentration inequality for the total recovers $1 - \delta$. The published 6 is twice the 3 of the supplement's Hoeffding inequality in a Hilbert space (its eq. C.38).
#
# **The loss in step 3.** The supplement applies its margin bound to the 0–1 loss of the observed distributions. That bound needs the margin loss on its empirical side, so $R_2$ uses the margin loss.
#
# **Condition (4).** The paper's model makes the $m$ domains independent, and allows dependence between the classes of one domain. The supplement treats all $cm$
# class-conditional distributions as independent. Step 3 and the concentration step both use that. The data in this chapter satisfy it.
#
# **Condition (3).** The supplement's Lemma C.3 bounds $\|\phi_K(\mu)\|$ by $L_K U_2$. That would follow from $\phi_K(0) = 0$, but a Gaussian kernel has
# $\|\phi_K\| = 1$ everywhere. Without (3), the proof above holds with $\max(U_K, U_2 L_K)$ in place of $U_2 L_K$.
#
# With the published constant and without (3), the inequality is false. For a counterexample, let $c = 2$, $q = 1$, $m = \bar n = 10$ and $\delta = 1/4$. Let both classes be uniform on $[0, 1]$ in every domain, so
# that every scoring function has $R \ge 1/2$. Let $k_1$ and $k_2$ be Gaussian, and for $\tau \ge 1$ let
#
# $$K(\mu, \mu') = \exp\Big(-\frac{\|\mu - \mu'\|^2}{2\tau^2}\Big).$$
#
# Conditions (1), (2) and (4) hold, with $U_1 = U_2 = U_K = 1$ and $L_K = 1/\tau$. The training inputs are almost surely distinct, so the {term}`Gram matrix` of $k_1$ is
# invertible. Hence some $f$ in its RKHS equals $\rho$ on the samples of class 1, and $-\rho$ on those of class 2. Take $w_1 = -w_2 = \phi_K(0) \otimes f$. Every training margin is
# $2\rho K(0, \hat\mu) > \rho$, so $\hat R_\rho = 0$. Choose $\Lambda$ so that $\|A\| = \sqrt2\, \|f\| \le \Lambda$ with probability at least $1/2$; this does not involve $\tau$.
# As $\tau \to \infty$, $\kappa \to 0$ and the complexity term falls below $1/4$. So the inequality fails with probability at least $1/2 > \delta$.
# :::
#
# ## The complexity term beside the generalization gap
#
# The **generalization gap** is the loss in new domains minus the training loss. Our Gaussian kernels have $U_1 = U_2 = U_K = L_K = 1$, so condition (3) holds. We fit DFDG, put a
# least-squares classifier on its features, and scale it to Frobenius norm $\Lambda = 1$.
#
# Two things differ from [](#dfdg-theorem-1). It pairs a sample with its *class-conditional* distribution,
# which is unknown for an unlabeled sample. Like the method, we use the marginal distribution of the whole domain.
# And DFDG centers its features, which adds an intercept to each score.
#
# The library's `slack_terms` returns the three lines of the complexity term.


# %%
def compute_complexity(m, n, c, q):
    return sum(slack_terms(m, n, c, q, sharpness=1 / rho, delta=delta).values())


def fit_scoring_function(model, X, y, domains):
    """Fit `model` and a linear classifier. Return a function from data to margins."""
    Z = model.fit_transform(X, y, domains=domains)
    A = np.linalg.lstsq(Z, np.eye(y.max() + 1)[y], rcond=None)[0]
    A -= A.mean(axis=1, keepdims=True)  # Reduces the norm, and changes no margin.
    A /= np.linalg.norm(A)
    return lambda X, y, domains: margins(model.transform(X, domains=domains) @ A, y)


def measure_losses(m, n, c, q, method, seed):
    rng = np.random.default_rng(seed)
    sources = sample_domains(rng, m, n, c)
    compute_margins = fit_scoring_function(method.set_params(n_components=q), *sources)
    test_margins = compute_margins(*sample_domains(rng, new_domains, n, c))
    return {
        "train_loss": ramp_loss(compute_margins(*sources), rho).mean(),
        "test_loss": ramp_loss(test_margins, rho).mean(),
        "error": np.mean(test_margins <= 0),
    }


default_sizes = {"m": 4, "n": 10, "c": 3, "q": 2}
grids = {"m": [2, 4, 8, 16], "n": [3, 10, 30, 90], "c": [2, 3, 5, 8], "q": [1, 2, 4, 8]}
sizes = {
    (name, value): tuple((default_sizes | {name: value}).values())
    for name, grid in grids.items()
    for value in grid
}

methods = {"DFDG": DFDG(kernel="product")}
tasks = {key: partial(measure_losses, *size) for key, size in sizes.items()}
seeds, job_options = spawn_seeds(seed, repeats), Scale().get_job_options()
runs = run_experiment(methods, tasks, seeds, **job_options)
runs["complexity"] = [compute_complexity(*sizes[key]) for key in runs.target]
runs["gap"] = runs.test_loss - runs.train_loss

# %% tags=["hide-input"]
runs["variable"], runs["value"] = zip(*runs.target, strict=True)
axis_labels = {
    "m": "domains, $m$",
    "n": "group size, $\\bar n$",
    "c": "classes, $c$",
    "q": "features, $q$",
}
fig, axes = style.subplots(2, 4, height=4.4, sharex="col", sharey="row")
for (top, bottom), (name, label) in zip(axes.T, axis_labels.items(), strict=True):
    grid_runs = runs[runs.variable == name]
    top.plot(grid_runs.groupby("value").complexity.first(), **style.look(1))
    top.grid(True)
    style.curves(bottom, grid_runs, "value", "gap", by="variable")
    bottom.axhline(0, color=style.BLACK, linewidth=0.8)
    bottom.set(xscale="log", xlabel=label, ylabel="")
    bottom.set_xticks(grids[name], grids[name])
    bottom.minorticks_off()
axes[0, 0].set(ylabel="complexity term", ylim=(0, None))
axes[1, 0].set_ylabel("generalization gap")
show.figure(
    fig,
    "Above, the gap that the theorem allows. Below, the margin loss in new domains minus that in "
    "training, with 95% intervals. Mind the two scales. One size varies at a time, from "
    "4 domains, 10 samples in a group, 3 classes and 2 features.",
    tolerance=0.02,
)

# %% tags=["remove-input"]
gaps = runs.set_index(["variable", "value", "seed"]).gap.sort_index()
show.text(
    "The margin loss is never below the error rate, so this gap is at least $R - \\hat R_\\rho$. Its "
    "largest value in any run is {max_gap:.2f}, and the smallest complexity term is "
    "{min_complexity:,.1f}. The trends are more useful than the level. Going from 2 domains to 16 "
    "takes the mean gap from {gap_m2:.3f} to {gap_m16:.3f}. Going from 10 samples in a group to 90 "
    "takes it from {gap_n10:.3f} to {gap_n90:.3f}. To be fair, a uniform bound must cover every "
    "scoring function under every super distribution, and we measure one of each.",
    max_gap=runs.gap.max(),
    min_complexity=runs.complexity.min(),
    gap_m2=gaps["m", 2].mean(),
    gap_m16=gaps["m", 16].mean(),
    gap_n10=gaps["n", 10].mean(),
    gap_n90=gaps["n", 90].mean(),
    tolerance=0.005,
)

# %% [markdown]
# ## When is the bound nonvacuous?
#
# Assume a training loss of zero. With 3 classes and 2 features, we look for the
# sizes at which the complexity term drops below 1. [](#figure-dfdg-nonvacuous-sizes) shows them.

# %%
min_domain_count = first_below_one(lambda m: compute_complexity(m, 1e30, 3, 2))
min_equal_size = first_below_one(lambda size: compute_complexity(size, size, 3, 2))

domain_counts = min_domain_count * (1 + np.geomspace(0.02, 1e4, 60))
min_group_sizes = [
    first_below_one(partial(compute_complexity, m, c=3, q=2)) for m in domain_counts
]

# %% tags=["hide-input", "figure-dfdg-nonvacuous-sizes"]
fig, (left, right) = style.subplots(1, 2, height=3.5)
m_grid = np.geomspace(2, 1e8, 9)
terms = pd.DataFrame([slack_terms(m, 200, 3, 2, 1 / rho, delta) for m in m_grid], m_grid)
terms = terms.rename(columns={"kernel means": "mean embeddings", "rows": "samples"})
for index, step in enumerate(terms):
    left.loglog(terms[step], label=step, **style.look(index))
left.axhline(1, color=style.BLACK, linestyle="--", linewidth=1)
left.set_title("The three steps, with 200 samples in a group")
left.set_ylabel("part of the complexity term")
left.legend()
y_max = 3 * max(min_group_sizes)
right.loglog(domain_counts, min_group_sizes, color=style.BLACK)
right.fill_between(domain_counts, min_group_sizes, y_max, color=style.SKY, alpha=0.4, lw=0)
right.plot(3, 200, "*", color=style.RED, markersize=11)
right.annotate("the paper's synthetic data", (3, 200), (8, -3), textcoords="offset points")
right.text(0.97, 0.92, "below 1", transform=right.transAxes, ha="right")
right.text(0.97, 0.03, "vacuous", transform=right.transAxes, ha="right")
right.set(title="Where the complexity term is below 1", ylabel="group size, $\\bar n$")
right.set_ylim(1, y_max)
for ax in left, right:
    ax.set_xlabel("domains, $m$")
show.figure(
    fig,
    "Left: more domains shrink two parts of the complexity term, but each new domain adds mean "
    "embeddings to estimate. Right: the bound needs many domains and many samples in each, at once.",
)

# %% tags=["remove-input"]
show.text(
    "At $\\rho = {rho:g}$, even infinitely many samples need **{domain_count:,} domains**. With as many "
    "samples in a group as there are domains, the complexity term first falls below 1 at "
    "$m = \\bar n$ = {equal_size:,}, which is {sample_count:,} samples in all. The paper's "
    "[synthetic data](synthetic.ipynb) have 3 sources with 200 samples in a group, and a "
    "complexity term of {complexity:,.1f}.",
    rho=rho,
    domain_count=min_domain_count,
    equal_size=min_equal_size,
    sample_count=3 * min_equal_size**2,
    complexity=compute_complexity(3, 200, 3, 2),
)

# %% [markdown]
# A larger $\rho$ lowers the complexity term, but raises the training loss. With so few domains, the bound is vacuous for
# every choice ([](#dfdg-bound-exercise-1)). We check that, for our runs and for the size of the paper's synthetic data.

# %%
smallest_run_bound = (runs.train_loss + runs.complexity).min()

# No margin exceeds 2, so the training loss is at least 1 − 2/ρ.
smallest_paper_bound = min(
    max(0, 1 - 2 / margin) + sum(slack_terms(3, 200, 3, 2, 1 / margin, delta).values())
    for margin in np.geomspace(1e-3, 1e3, 200)
)
assert min(smallest_run_bound, smallest_paper_bound) >= 1

# %% tags=["remove-input"]
show.text(
    "The smallest bound in any of our runs is {run_bound:,.1f}. On the paper's synthetic data, "
    "no $\\rho$ from 0.001 to 1,000 takes it below {paper_bound:.2f}. So none of these "
    "experiments could violate the bound, and none is evidence for the theorem.",
    run_bound=smallest_run_bound,
    paper_bound=smallest_paper_bound,
    tolerance=0.02,
)

# %% [markdown]
# ## A target unlike the sources
#
# A vacuous bound cannot be violated, so imagine enough data: $m = \bar n = 10^7/\rho^2$, which is a billion
# at $\rho = 0.1$. We cannot train on that, and need not. The bound is uniform, so fix one scoring function. On so large a sample, its
# training loss would equal its expected loss under the super distribution, and we can estimate that.
#
# Now rotate the target's class means around the origin. The target then no longer comes from the sources' super distribution.


# %%
def measure_rotated_errors(method, seed):
    rng = np.random.default_rng(seed)
    compute_margins = fit_scoring_function(method, *sample_domains(rng, 8, 20, 3))
    new_sources = sample_domains(rng, 3 * new_domains, 20, 3)
    expected_loss = ramp_loss(compute_margins(*new_sources), rho).mean()
    results = []
    for rotation in (0, 30, 60, 90, 120):
        targets = sample_domains(rng, new_domains, 20, 3, rotation)
        error = np.mean(compute_margins(*targets) <= 0)
        results.append({"rotation": rotation, "error": error, "loss": expected_loss})
    return results


methods = {"DFDG": DFDG(kernel="product", n_components=2)}
tasks = {"rotated": measure_rotated_errors}
rotated = run_experiment(methods, tasks, seeds, **job_options)
large_size = 1e7 / rho**2
rotated["bound"] = rotated.loss + compute_complexity(large_size, large_size, 3, 2)

# %% tags=["hide-input", "figure-dfdg-rotated-target"]
labels = {"error": "error in the target", "bound": "the bound"}
curves = rotated.rename(columns=labels).melt("rotation", list(labels.values()))
fig, ax = style.subplots(height=3)
style.curves(ax, curves, "rotation", "value", by="variable")
ax.set(xlabel="rotation of the target, in degrees", ylabel="error rate", ylim=(0, None))
ax.set_xticks(rotated.rotation.unique())
ax.legend()
show.figure(
    fig,
    f"The bound that {large_size:,.0f} sources would give, and the error in rotated targets, with "
    "95% intervals. The bound depends only on the sources, so the rotation does not change it.",
    tolerance=0.02,
)

# %% [markdown]
# ## Claims

# %% tags=["remove-input"]
paper_fields = {"where": "DFDG, Theorem 1", "scope": "reconstructed", "tolerance": 0.005}
book_fields = paper_fields | {"where": "This book", "scope": "as published"}
show.claims(
    Claim(
        statement="The risk in a new domain is at most the training margin loss plus the "
        "complexity term.",
        where="DFDG, Theorem 1",
        published="with probability 1 − δ",
        scope="not run",
        headline=True,
        note="The bound exceeds 1 in every run of this chapter, so none could violate it. At "
        f"ρ = {rho:g}, a test needs at least {min_domain_count:,} source domains. The chapter "
        "proves the theorem, under two more conditions.",
    ),
    Claim(
        statement="More source domains narrow the generalization gap.",
        published="terms in 1/√m",
        measure="gap in margin loss with 2 domains minus that with 16",
        values=gaps["m", 2] - gaps["m", 16],
        region=above(0),
        note="The theorem predicts this for an upper bound on the gap. Samples are paired with "
        "their domain's marginal distribution, not their class-conditional one.",
        **paper_fields,
    ),
    Claim(
        statement="More samples alone do not close the generalization gap.",
        published="the terms without n̄",
        measure="gap in margin loss with 4 domains and 90 samples in a group",
        values=gaps["n", 90],
        region=above(0),
        **book_fields,
    ),
    Claim(
        statement="The bound fails for a target that is not drawn like the sources.",
        published="an assumption broken",
        measure="error at a rotation of 120 degrees, minus the bound for "
        f"{large_size:,.0f} sources",
        values=(rotated.error - rotated.bound)[rotated.rotation == 120],
        region=above(0),
        note="The training loss at that size is estimated on new domains like the sources.",
        **book_fields,
    ),
    paper="DFDG",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - For a new domain, the effective sample size is the number of domains. More samples in each cannot replace them ([](#figure-dfdg-two-stage-sampling)).
# - The theorem shows that the generalization gap vanishes as domains and samples both grow. At practical sizes,
#   it is vacuous.
# - It holds uniformly over the directions $W$, so it does not show that DFDG's are good ones. That
#   is left to [experiments](synthetic.ipynb).
# - A target from another super distribution is outside the theorem, however much data there is.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. No margin helps
#
# Let $U_1 = U_2 = L_K = 1$ and $\|\phi\| = 1$, and let $\Lambda$ bound the Frobenius norm of $A$. Show that no margin exceeds
# $\Lambda\sqrt{2q}$. Deduce that the bound is at least 1 for every $\rho$ and $\bar n$, whenever $m \le 8cq$.

# %% [markdown] tags=["solution"]
# Each of the $q$ features in $z = W^\top\phi$ is at most 1 in absolute value, so $\|z\| \le \sqrt q$. A margin is $(a_y - a_j)^\top z$ for some $j$, and
# $\|a_y - a_j\| \le \sqrt2\,\Lambda$. Hence $\hat R_\rho \ge 1 - \Lambda\sqrt{2q}/\rho$. The complexity term is more than $4q\Lambda\sqrt{c/m}/\rho$. Their sum is at
# least 1 if $4q\sqrt{c/m} \ge \sqrt{2q}$, which is $m \le 8cq$.

# %% [markdown] tags=["exercise"]
# ### 2. Solve for the domains
#
# Let $\bar n \to \infty$, and find in closed form the real $m$ at which the complexity term equals 1. Complete
# `solve_domain_count`, using the parameters `rho` and `delta`.


# %% tags=["exercise"]
def solve_domain_count(c, q):
    return 1.0  # Replace this.


# %% tags=["solution"]
def solve_domain_count(c, q):
    return (4 * q / rho * np.sqrt(c) + np.sqrt(np.log(1 / delta) / (2 * c))) ** 2


# %% tags=["check"]
for c, q in [(3, 2), (10, 9)]:
    m = solve_domain_count(c, q)
    assert m >= 1 and np.isclose(compute_complexity(m, 1e30, c, q), 1), (
        "Only the two terms without n̄ remain, and both fall as 1/√m."
    )

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Ask for ten times the margin: set `rho = 1`. By what factor does the number of domains needed fall?
# Look at [](#figure-dfdg-rotated-target) before you celebrate.

# %% [markdown] tags=["solution"]
# It falls almost a hundredfold, since it grows as $1/\rho^2$. But that count assumed a training loss
# of zero. Few samples have a margin anywhere near 1, so the margin loss rises, and with it the bound
# in [](#figure-dfdg-rotated-target).
