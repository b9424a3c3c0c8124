# %% [markdown]
# # Augmentations decide which cut a spectral embedding keeps
#
# You have labeled sketches of angels and tigers. Once deployed, your classifier will also
# receive *paintings* of angels and tigers, a **covariate shift** that it should classify, and pandas, a **semantic shift** that it should
# reject. Both are out of distribution (OOD). How could one representation map the paintings
# close to the sketches, and the pandas far from them?
#
# *Spectral learning with wild data*, or SLW ([Wang and Li 2024](../references.md)), collects
# **wild data**, an unlabeled mixture of all three kinds. It connects all images in a graph, and uses the graph's leading
# eigenvectors as features. This chapter solves the paper's five-vertex example, [](#figure-slw-five-images), exactly. You need
# eigenvectors, and nothing from the other parts.

# %% tags=["hide-input", "figure-slw-five-images"]
import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap

from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, within
from dgkit.theory.toy_graph import (
    NODES,
    closed_form,
    crossover,
    probe_errors,
    separability,
    toy_graph,
)

POSITIONS = np.array([[0, 1], [1, 1], [0, 0], [1, 0], [2, 0.5]])
MARKER_STYLES = [style.look(0), style.look(1), style.look(0), style.look(1), style.look(2)]


def draw_vertices(ax, positions, size):
    """Color and shape give the class. Only the labeled vertices are filled."""
    for node, (position, marker_style) in enumerate(
        zip(positions, MARKER_STYLES, strict=True)
    ):
        fill = marker_style["color"] if node < 2 else "white"
        options = {"s": size, "linewidths": 2, "zorder": 3, "label": NODES[node]}
        ax.scatter(
            *position,
            marker=marker_style["marker"],
            c=fill,
            ec=marker_style["color"],
            **options,
        )


fig, ax = style.subplots(height=2.7)
for i, j, name in [(0, 2, "α"), (1, 3, "α"), (0, 1, "β"), (2, 3, "β")]:
    ax.plot(*POSITIONS[[i, j]].T, "-" if name == "α" else "--", color=style.GREY, lw=2)
    midpoint = POSITIONS[[i, j]].mean(axis=0)
    ax.text(*midpoint, name, size=14, ha="center", va="center", backgroundcolor="white")
draw_vertices(ax, POSITIONS, 420)
for name, (x, y) in zip(NODES, POSITIONS, strict=True):
    ax.text(x, y + (0.26 if y else -0.26), name, ha="center", va="center")
for y, row_label in ((1, "labeled"), (0, "covariate shift")):
    ax.text(-0.3, y, row_label, ha="right", va="center", style="italic")
ax.text(2, 0.24, "semantic shift", ha="center", va="center", style="italic")
ax.set(xlim=(-0.9, 2.6), ylim=(-0.4, 1.4))
ax.axis("off")
show.figure(
    fig,
    "Five images. An augmentation can turn one into another of the same class, with weight "
    "α, or into another of the same domain, with weight β. Nothing turns into the panda.",
)

# %% tags=["parameters"]
seed: int = 0  # Seeds the random graphs on which the claims are checked.
alpha: float = 0.03  # The weight α of an augmentation that changes only the domain.
beta: float = 0.01  # The weight β of an augmentation that changes only the class.
points: int = 40  # The number of grid points on each axis of the phase diagram.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "slw/graph",
    globals(),
    seed=(0, 1000000),
    alpha=(0.001, 0.4),
    beta=(0.001, 0.4),
    points=(5, 100),
)

# %% [markdown]
# ## From augmentations to edges
#
# An {term}`augmentation`, such as a random crop, turns an input $\bar x$ into a **view** $x$ with the
# **augmentation transformation probability** $T(x \mid \bar x)$. Two views form a **positive pair** in two ways.
#
# - They come from **one wild input**. These are the **self-supervised edges**, with weights
#   $A^u_{xx'} = \mathbb E_{\bar x}\, T(x \mid \bar x)\, T(x' \mid \bar x)$.
# - They come from **one labeled class**. These are the **supervised edges**. With $t_j$ the mean of $T(\cdot \mid \bar x)$ over class $j$,
#   their weights are $A^l = \sum_j t_j t_j^\top$.
#
# The graph has a vertex for each view, and the **adjacency matrix**
#
# $$A = \eta_l A^l + \eta_u A^u.$$ (slw-adjacency)
#
# That is the paper's eq. 2, which writes its
# entries as $w_{xx'}$. Let $w$ hold the **degrees**, the row sums of $A$, and let $D = \operatorname{diag}(w)$. We take the $q$ leading eigenpairs
# $(\Lambda, V)$ of the **normalized adjacency matrix** $\tilde A$. The **spectral embeddings** of the vertices are the rows of $Z$:
#
# $$\tilde A = D^{-1/2} A D^{-1/2}, \qquad Z = D^{-1/2}\, V \Lambda^{1/2}.$$
#
# An eigenvalue near 1 belongs to a **cut**, a partition of the vertices, that crosses little edge weight relative to the parts' degrees. So the
# features indicate the *sparsest cuts*.
#
# In [](#figure-slw-five-images) the views are the five images themselves, and the {term}`domains <domain>` are sketches and paintings. An image stays as it is with weight 1,
# so for small $\alpha$ and $\beta$ the weights are nearly probabilities. The wild data holds all five
# equally. [](#slw-adjacency) has the weights $\eta_u = 5$ and $\eta_l = 1$.

# %%
T = np.array(
    [
        [1, beta, alpha, 0, 0],
        [beta, 1, 0, alpha, 0],
        [alpha, 0, 1, beta, 0],
        [0, alpha, beta, 1, 0],
        [0, 0, 0, 0, 1],
    ]
)
A = 1 * T[:2].T @ T[:2] + 5 * T.T @ T / 5
A /= A.sum()
w = A.sum(axis=1)
A_normalized = A / np.sqrt(np.outer(w, w))
eigenvalues, eigenvectors = np.linalg.eigh(A_normalized)
Z = eigenvectors[:, -3:] * np.sqrt(eigenvalues[-3:] / w[:, None])

# The embedding is unique only up to a rotation, so compare the Gram matrices.
Z_library = toy_graph(alpha, beta).embedding(3)
assert np.allclose(Z @ Z.T, Z_library @ Z_library.T)

# %% tags=["remove-input"]
show.table(
    pd.DataFrame(A_normalized, pd.Index(NODES, name="vertex"), NODES),
    "adjacency",
    f"The normalized adjacency matrix at α = {alpha} and β = {beta}. The panda has no edge "
    "to another vertex.",
    digits=3,
)

# %% [markdown]
# ## Room for one more cut
#
# We keep $q = 3$ features. The graph has two connected components, the panda and the rest, and each takes
# an eigenvalue of 1. That leaves one feature, and two cuts compete for it. The **class cut**
# separates angels from tigers, and crosses the $\beta$ edges. The **domain cut** separates sketches from
# paintings, and crosses the $\alpha$ edges.
#
# To evaluate the embedding, fit a **linear probe**, a linear classifier on the fixed features, to the two sketches by least squares. The
# **linear probing error** $\mathcal E(f)$ of an embedding $f$, the paper's eq. 7, counts the probe's errors on the two paintings.
#
# :::{prf:theorem} 4.1 (SLW: the linear probing error under covariate shift)
# :label: slw-theorem-4-1
# Let $0 < \alpha, \beta < 1/2$, and count a tie between the classes as an error. The probe makes no error if
#
# $$\frac\beta\alpha < \frac98 \cdot \frac{1}{(1 + \alpha)^2}.$$
#
# It gets both paintings wrong if
#
# $$\frac\beta\alpha > \frac98\, (1 + \alpha)(1 + \beta).$$
#
# So as $\alpha$ and $\beta$ tend to 0, the threshold for $\beta/\alpha$ tends to $9/8$.
# :::
#
# The paper's conditions are $\frac98 \alpha > \beta$ and $\frac98 \alpha < \beta$, for small $\alpha$ and $\beta$. In this graph they hold only to first order: the probe can fail just below
# $9/8$, as [](#figure-slw-phase-diagram) shows. The correction factors and the proof are this book's.
#
# **Why.** Swapping angels with tigers is a symmetry of the graph. So the eigenvectors can be chosen
# symmetric or antisymmetric under the swap, and the four connected vertices give two problems of size $2 \times 2$. The
# leading antisymmetric eigenvector is the class cut, and the second symmetric one is the domain cut. To first order,
#
# $$\begin{aligned} \lambda_\text{class} &\approx 1 - 4\beta, \\ \lambda_\text{domain} &\approx 1 - \tfrac92 \alpha. \end{aligned}$$
#
# If $\lambda_\text{class}$ is the larger, each painting is embedded beside its sketch. If it is the smaller,
# angel and tiger are embedded at the *same point*, and the probe can only tie. [](#figure-slw-embeddings) shows both cases.
#
# :::{dropdown} The whole proof
# **Two textbook lemmas.** Let $M$ be a real symmetric matrix.
#
# *Rayleigh–Ritz.* The largest eigenvalue of $M$ is the maximum of $v^\top M v / v^\top v$ over $v \ne 0$.
#
# *Perron's theorem.* If every entry of $M$ is positive, its largest eigenvalue is positive and simple, and has an eigenvector with positive entries.
#
# **Step 1: the degrees.** Order the vertices as angel sketch, tiger sketch, angel painting, tiger painting, panda. Dividing $A$ by its total leaves $\tilde A$ unchanged and
# multiplies $Z$ by a constant, so we omit it. The matrix $T$ is symmetric. Each of its rows counts once as wild data, and the first two count once more as labeled data. So
#
# $$A = T \operatorname{diag}(2, 2, 1, 1, 1)\, T.$$
#
# The panda is isolated, and gives $\tilde A$ an eigenvalue 1. The other rows of $T$ sum to $u = 1 + \alpha + \beta$. So a sketch and a painting have the degrees
#
# $$\begin{aligned} d_1 &= u\,(2 + 2\beta + \alpha) = u\,(2u - \alpha), \\ d_2 &= u\,(1 + \beta + 2\alpha) = u\,(u + \alpha), \end{aligned}$$
#
# and $d_1 + d_2 = 3u^2$.
#
# **Step 2: the two blocks.** The vectors $(x_1, \pm x_1, x_2, \pm x_2, 0)$ form a plane for each sign: the symmetric and the antisymmetric vectors. With the panda's indicator they span $\mathbb R^5$.
# Each of $T$, $\operatorname{diag}(2, 2, 1, 1, 1)$ and $D$ maps each plane to itself. On the coordinates $x = (x_1, x_2)$, and with $t = 1 \pm \beta$, they act as
#
# $$T_\pm = \begin{pmatrix} t & \alpha \\ \alpha & t \end{pmatrix},$$
#
# $\operatorname{diag}(2, 1)$ and $D_2 = \operatorname{diag}(d_1, d_2)$. So $A$ acts as
#
# $$A_\pm = \begin{pmatrix} 2t^2 + \alpha^2 & 3\alpha t \\ 3\alpha t & t^2 + 2\alpha^2 \end{pmatrix},$$
#
# and $\tilde A$ as $M_\pm = D_2^{-1/2} A_\pm D_2^{-1/2}$. The other four eigenvalues of $\tilde A$ are those of $M_+$ and $M_-$.
#
# **Step 3: the symmetric block.** The rows of $A_+$ sum to $d_1$ and $d_2$. So $M_+$ has the eigenvalue 1, with eigenvector $(\sqrt{d_1}, \sqrt{d_2})$, and its diagonal entries are
# $1 - 3\alpha(1 + \beta)/d_i$. Its other eigenvalue is its trace minus 1:
#
# $$\begin{aligned} 1 - \lambda_\text{domain} &= 3\alpha(1 + \beta)\Big(\frac1{d_1} + \frac1{d_2}\Big) \\ &= \frac{9\alpha\,(1 + \beta)}{(2u - \alpha)(u + \alpha)}. \end{aligned}$$
#
# **Step 4: the antisymmetric block.** Write $a$ and $a'$ for the diagonal entries of $M_-$, and $b$ for the off-diagonal one. Its larger eigenvalue is
#
# $$\lambda_\text{class} = \frac{a + a'}{2} + \sqrt{\frac{(a - a')^2}{4} + b^2}.$$
#
# Bounds are easier to compare than this root. Substitute $v = D_2^{1/2} x$ in Rayleigh–Ritz:
#
# $$1 - \lambda_\text{class} = \min_{x \ne 0} \frac{x^\top (D_2 - A_-)\, x}{d_1 x_1^2 + d_2 x_2^2}.$$
#
# The diagonal entries of $D_2 - A_-$ are $8\beta + 3\alpha(1 + \beta)$ and $4\beta + 3\alpha(1 + \beta)$. So the numerator is a sum of squares:
#
# $$\begin{aligned} 4\beta\,(2x_1^2 + x_2^2) &+ 3\alpha\beta\,(x_1 + x_2)^2 \\ &+ 3\alpha\,(x_1 - x_2)^2. \end{aligned}$$
#
# For an upper bound, take $x = (1, 1)$. For a lower bound, keep only the first term, and use $d_1 \le 2d_2$. This gives
#
# $$\frac{4\beta}{u\,(u + \alpha)} \le 1 - \lambda_\text{class} \le \frac{4\beta\,(1 + \alpha)}{u^2}.$$
#
# **Step 5: the comparison.** Divide by the result of step 3, and call the ratio $r = (1 - \lambda_\text{class})/(1 - \lambda_\text{domain})$. The upper bound gives
#
# $$\begin{aligned} r &\le \frac{8\beta}{9\alpha} \cdot \frac{1 + \alpha}{1 + \beta} \cdot \frac{2u - \alpha}{2u} \cdot \frac{u + \alpha}{u} \\ &\le \frac{8\beta}{9\alpha}\,(1 + \alpha)^2, \end{aligned}$$
#
# since $u \ge 1$. The lower bound gives
#
# $$\begin{aligned} r &\ge \frac{8\beta}{9\alpha} \cdot \frac{1}{1 + \beta} \cdot \frac{2u - \alpha}{2u} \\ &\ge \frac{8\beta}{9\alpha} \cdot \frac{1}{(1 + \alpha)(1 + \beta)}, \end{aligned}$$
#
# since $(2u - \alpha)(1 + \alpha) \ge 2u$. So the theorem's first condition gives $\lambda_\text{class} > \lambda_\text{domain}$, and its second gives the reverse.
#
# **Step 6: the probe.** By steps 3 and 4, the eigenvalue 1 occurs exactly twice, and the others are smaller. Every entry of $M_-$ is positive, so by Perron's theorem
# $\lambda_\text{class}$ is positive, and exceeds the other eigenvalue of $M_-$. So in both cases the third eigenvalue is positive and simple, and $Z$ is unique up to an orthogonal transformation, which does not change the probe's scores.
# For the eigenvalue 1, choose the panda's indicator and the eigenvector of step 3. After the factor $D^{-1/2}$, the first of these two features is 0 on the other four vertices,
# and the second is a nonzero constant on them.
#
# *If $\lambda_\text{class}$ is the larger,* the third feature is $(z_1, -z_1, z_2, -z_2, 0)$, with $z_1, z_2 > 0$ by Perron's theorem. The sketches' embeddings are linearly independent, so the probe fits their
# one-hot labels exactly. Let $s = z_2/z_1$. A painting's embedding is $(1 + s)/2$ times that of its own class's sketch, plus $(1 - s)/2$ times that of the other. These two coefficients are
# therefore its scores, and the correct class has the larger score, by $s > 0$.
#
# *If $\lambda_\text{domain}$ is the larger,* all three features are symmetric. The two sketches have the same embedding, so the minimum-norm least-squares solution gives both classes the same weights.
# Both paintings tie. They too have the same embedding, so no other classifier or rule for ties could get both right. $\square$
# :::
#
# `crossover` finds the exact threshold for $\beta/\alpha$ numerically. We check that it lies between the theorem's two bounds and tends to $9/8$,
# and then embed one graph on each side of it.

# %%
for a in np.geomspace(1e-4, 0.3, 20):
    ratio = crossover(a)
    assert 9 / 8 / (1 + a) ** 2 <= ratio <= 9 / 8 * (1 + a) * (1 + ratio * a)
assert abs(crossover(1e-4) - 9 / 8) < 0.001

embeddings = {pair: toy_graph(*pair).embedding(3) for pair in [(0.03, 0.01), (0.01, 0.03)]}

# %% tags=["hide-input", "figure-slw-embeddings"]
fig, axes = style.subplots(1, 2, height=3.2, sharex=True, sharey=True)
for ax, (pair, embedding) in zip(axes, embeddings.items(), strict=True):
    third_feature = embedding[:, 2] * np.sign(embedding[0, 2])
    panda_projection = embedding @ embedding[4] / np.linalg.norm(embedding[4])
    draw_vertices(ax, np.column_stack([third_feature, panda_projection]), 60)
    for node, size, zorder in [(1, 170, 2), (2, 260, 1), (3, 520, 0.9)]:
        ax.collections[node].set(sizes=[size], zorder=zorder)
    ax.set(xlabel="third feature", xlim=(-2, 2), ylim=(-0.7, 3.3))
    ax.set_title(f"α = {pair[0]}, β = {pair[1]}: {probe_errors(embedding)} errors")
axes[0].set_ylabel("projection on the panda")
legend = fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=5)
for handle in legend.legend_handles:
    handle.set_sizes([60])
show.figure(
    fig,
    "The embeddings; markers differ in size only so that none is hidden. Left: the third "
    "feature is the class, and each painting is close to its sketch. Right: it is the domain, and "
    "the classes are lost. The panda is separated in both.",
)

# %% [markdown]
# ## How far away is the panda?
#
# To detect the panda we want it far from the labeled data. Let the **separability** $S$ be the mean
# squared distance from a sketch to the panda. The paper's Theorem 4.2 gives $S$ on each side of the
# same threshold. We did not have its formula, so this one is our own derivation.
#
# :::{prf:theorem} 4.2 (SLW, reconstructed: the separability)
# :label: slw-theorem-4-2
# Let $u = 1 + \alpha + \beta$. Let $\lambda_3$ be the third eigenvalue, and $v_1$ the entry of its unit
# eigenvector at a sketch. Then exactly
#
# $$S = (1 + 6u^2) \Big(1 + \frac{1}{6u^2} + \frac{\lambda_3\, v_1^2}{u\,(u + 1 + \beta)}\Big).$$
#
# For small $\alpha$ and $\beta$, $S$ is near $28/3$ if the class cut wins, and near $35/4$ if it loses.
# :::
#
# **Why.** Before we divide by the total, the panda's connected component has degree 1, the other $6u^2$, and a sketch
# $u(u + 1 + \beta)$. The first two features are the indicators of the components, each over the square root of
# its total degree, and they give the first two terms. The third feature is zero at the panda.
#
# The two $2 \times 2$ problems have explicit roots, which `closed_form` evaluates with no
# eigensolver. We check it against the numerical solution on random graphs, and [](#slw-graph-table-closed-form) compares the two at our $\alpha$ and $\beta$.

# %%
solution = closed_form(alpha, beta)
exact = [*sorted(solution[:3], reverse=True), solution.errors, solution.separability]
numerical = [*eigenvalues[2::-1], probe_errors(Z), separability(Z)]

weight_pairs = np.random.default_rng(seed).uniform(0.001, 0.1, size=(500, 2))
for pair in weight_pairs:
    numerical_separability = separability(toy_graph(*pair).embedding(3))
    assert np.isclose(closed_form(*pair).separability, numerical_separability)

# %% tags=["remove-input"]
comparison = pd.DataFrame(
    [exact, numerical],
    pd.Index(["closed form", "eigenvectors"], name="method"),
    ["λ₃", "λ₄", "λ₅", "errors", "S"],
)
show.table(
    comparison,
    "closed-form",
    f"The closed form and the numerical solution, at α = {alpha} and β = {beta}.",
    digits=6,
)

# %% [markdown]
# ## The phase diagram
#
# Now solve the graph numerically over a grid of $\alpha$ and $\beta$. We also solve it with no
# labels, $\eta_l = 0$, and with a panda that is itself a painting, for use below.

# %%
step = 0.1 / points
alphas = step * (np.arange(points) + 0.75)
betas = step * (np.arange(points) + 0.25)  # Avoids the tie at α = β, η_l = 0.


def solve_grid(**params):
    """Return the linear probing error and the separability, indexed by (β, α)."""
    grid = [[toy_graph(a, b, **params).embedding(3) for a in alphas] for b in betas]
    return [
        np.array([[metric(embedding) for embedding in row] for row in grid])
        for metric in (probe_errors, separability)
    ]


errors, S = solve_grid()
_, S_unlabeled = solve_grid(eta_l=0)
errors_painted, S_painted = solve_grid(painted_panda=True)

# %% tags=["hide-input", "figure-slw-phase-diagram"]
fig, (left, right) = style.subplots(1, 2, height=3.9, sharey=True)
left.pcolormesh(alphas, betas, errors, cmap=ListedColormap(["#CFE6F5", "#F7D9BF"]))
left.text(0.07, 0.02, "class cut:\nno error", ha="center")
left.text(0.025, 0.075, "domain cut:\ntwo errors", ha="center")
left.plot([0, 0.1], [0, 0.1125], color=style.BLACK, label="β = 9α/8")
boundary = [a * crossover(a) for a in alphas]
left.plot(alphas, boundary, "--", color=style.RED, label="the exact boundary")
left.plot(
    [0, 0.1], [0, 0.1], ":", color=style.GREY, label="β = α, the boundary with no labels"
)
fig.colorbar(right.pcolormesh(alphas, betas, S), ax=right)
left.set(title="linear probing error", ylabel="β, changes the class")
right.set(title="separability $S$")
for ax in (left, right):
    ax.set(xlim=(alphas[0], 0.1), ylim=(0, betas[-1]), xlabel="α, changes the domain")
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show.figure(
    fig,
    "Left: the probe succeeds below a line that starts with slope 9/8. Right: the "
    "separability jumps at the same line, and is larger on the side where the probe succeeds.",
)

# %% tags=["remove-input"]
predicted = 2 * (betas[:, None] > 9 / 8 * alphas)
show.text(
    "The 9/8 threshold is correct on {agreement:.1f}% of this grid. It is a first-order result: the exact "
    "ratio is {small:.4f} at $\\alpha = 0.001$, and {large:.4f} at $\\alpha = 0.1$. The thin wedge "
    "between the dotted line and the boundary is the labels' whole effect on the error. They also "
    "raise $S$, by {gain:.2f} on average, but only because we scale the total weight to 1.",
    agreement=100 * np.mean(predicted == errors),
    small=crossover(0.001),
    large=crossover(0.1),
    gain=np.mean(S - S_unlabeled),
)

# %% [markdown]
# ## When the panda is a painting
#
# So far no augmentation could reach the panda, which made detecting it easy. Let us break that.
# If the panda is a painting, it has $\beta$ edges to the other two paintings. Reviews describe a theorem of the paper for this case, which one of them
# numbers B.1: the probe then makes no error. We do not have its statement, and test that description.

# %% tags=["hide-input", "figure-slw-shared-domain"]
fig, (left, right) = style.subplots(1, 2, height=3.1)
column = points // 4
cases = {"disconnected panda": (errors, S), "painted panda": (errors_painted, S_painted)}
for index, (name, grids) in enumerate(cases.items()):
    for ax, grid in zip((left, right), grids, strict=True):
        ax.plot(betas, grid[:, column], label=name, markevery=3, **style.look(index))
left.set(xlabel="β", ylabel="linear probing error", yticks=[0, 1, 2])
right.set(xlabel="β", ylabel="separability $S$")
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=2)
show.figure(
    fig,
    f"A slice at α = {alphas[column]:.3f}. With a painted panda the probe no longer fails, but "
    "as β grows the panda moves toward the sketches.",
)

# %% [markdown]
# In [](#figure-slw-shared-domain) the probe's failure is gone. The panda is now connected to the paintings, so one feature orders the
# sketches, the paintings and the panda, and replaces two. That leaves one feature for the
# class cut. It also shows how much [](#slw-theorem-4-1) depends on keeping exactly three features.
#
# ## Claims
#
# The graph's weights are reconstructed from the authors' public responses and from reviews. The
# theorems carry their numbers in the ICLR 2024 submission. The first {term}`claim` is the paper's rule, without the correction factors of
# [](#slw-theorem-4-1). Given the proof, it shows only that our reconstruction has the paper's constant. We count the random graphs that obey it.


# %%
def compute_agreement(pairs):
    """Return the percentage of (α, β) pairs for which the 9/8 threshold is correct."""
    error_counts = [probe_errors(toy_graph(a, b).embedding(3)) for a, b in pairs]
    return 100 * np.mean(error_counts == 2 * (pairs[:, 1] > 9 / 8 * pairs[:, 0]))


small_weight_agreement = compute_agreement(weight_pairs / 1000)
large_weight_agreement = compute_agreement(weight_pairs)

# %% tags=["remove-input"]
show.claims(
    Claim(
        statement="For small α and β, the probe makes no error if 9α/8 > β, and two if 9α/8 < β.",
        where="SLW, Theorem 4.1",
        published="0 errors or 2",
        scope="reconstructed",
        measure="percentage of 500 random graphs, with α and β below 0.0001, that obey the rule",
        values=small_weight_agreement,
        region=above(99.5),
        headline=True,
        note="The rule is exact only in the limit. With α and β a thousand times as large, "
        f"{large_weight_agreement:.1f}% obey it.",
    ),
    Claim(
        statement="The separability has a closed form on each side of the threshold.",
        where="SLW, Theorem 4.2",
        published="a formula that we do not have",
        scope="not run",
        note="The formula in this chapter is the book's own, and agrees with the eigenvectors. "
        "We cannot compare it with the paper's.",
    ),
    Claim(
        statement="With the graph's total weight scaled to 1, labels raise S.",
        where="This book",
        published="the grid of the phase diagram",
        scope="reconstructed",
        measure="minimum gain in S from the labels, over the grid",
        values=float(np.min(S - S_unlabeled)),
        region=above(0),
        note="That is an effect of the scaling: the novel class is orthogonal either way.",
    ),
    Claim(
        statement="If the novel class is in the covariate-shifted domain, the probe makes no error.",
        where="SLW, Theorem B.1",
        published="0 errors, as reviews describe it",
        scope="reconstructed",
        measure="maximum linear probing error over the grid",
        values=int(errors_painted.max()),
        region=within(0, of=0),
    ),
    paper="SLW",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - The features are the graph's sparsest cuts. A novel class that no augmentation reaches is the
#   sparsest of all, so it gets a feature without ever getting a label.
# - Covariate-shifted data is classified correctly if augmentations cross domains more readily than they cross
#   classes. Labels move that threshold only a little.
# - The augmentation decides everything. The wild data supplies vertices, but only an augmentation can connect
#   them across domains.
#
# Real graphs are far too large to store. The [next chapter](loss.ipynb) finds their eigenvectors anyway.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. Where does 9/8 come from?
#
# For any $\eta_l$, write $h = 1 + \eta_l$. To first order a sketch has degree $h$ and a painting 1. The edge
# between the sketches weighs $2h\beta$, that between the paintings $2\beta$, and each edge across the
# domains $(h + 1)\alpha$. A cut into parts of total degree $W$ and $W'$ that crosses the weight $E$ has
# $1 - \lambda \approx E\,(1/W + 1/W')$. Find the threshold for $\beta / \alpha$.

# %% [markdown] tags=["solution"]
# The class cut crosses $2(h + 1)\beta$, between two parts of degree $h + 1$. So $1 - \lambda = 4\beta$, whatever the
# labels weigh. The domain cut crosses $2(h + 1)\alpha$, between parts of degree $2h$ and 2. So
# $1 - \lambda = (h + 1)^2 \alpha / h$. The two are equal at $\beta / \alpha = (h + 1)^2 / 4h$, which is 1 with no labels and
# $9/8$ at $h = 2$. Labels help by unbalancing the two parts of the domain cut.

# %% [markdown] tags=["exercise"]
# ### 2. More label weight, or more features
#
# At $\alpha = 0.01$ and $\beta = 0.03$ the probe fails. Find the smallest integer `eta_l` that gives no error with
# three features, and the smallest `q` that gives none with $\eta_l = 1$.
# `probe_errors(toy_graph(α, β, eta_l).embedding(q))` counts the errors.

# %% tags=["exercise"]
eta_l, q = 1, 3  # Replace these.

# %% tags=["solution"]
eta_l = next(
    n for n in range(1, 99) if not probe_errors(toy_graph(0.01, 0.03, n).embedding(3))
)
graph = toy_graph(0.01, 0.03)
q = next(q for q in range(1, 6) if not probe_errors(graph.embedding(q)))
show.text("It takes $\\eta_l = {eta_l}$, or just {q} features.", eta_l=eta_l, q=q)

# %% tags=["check"]
assert crossover(0.01, eta_l - 1) < 3 < crossover(0.01, eta_l), (
    "`eta_l` should be the smallest integer at which the probe makes no error."
)
error_counts = [probe_errors(toy_graph(0.01, 0.03).embedding(n)) for n in (q - 1, q)]
assert error_counts == [2, 0], "`q` should be the fewest features with no error."

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Swap the two weights: set `alpha = 0.01` and `beta = 0.03`. What happens to the errors and to $S$ in [](#slw-graph-table-closed-form)?
# And would $S$ still tell the two cases apart if we scaled each embedding to unit norm?

# %% [markdown] tags=["solution"]
# The domain cut wins, so there are two errors, and $S$ drops. (It nears the limits $28/3$ and $35/4$ only for
# far smaller $\alpha$ and $\beta$.) But in both cases the panda is orthogonal to the sketches. At unit norm, its squared distance is
# exactly 2, with labels or without. In this graph $S$ measures norms, not angles, and labels raise it
# by shrinking the panda's fraction of the total weight.
