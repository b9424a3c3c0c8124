# %% [markdown]
# # A contrastive loss recovers the graph's leading eigenspace
#
# The [last chapter](graph.ipynb) embedded five images with an eigensolver. A real graph has a vertex for
# every possible crop of every image. We cannot store it, let alone factorize it. All that we can do is
# sample pairs of {term}`views <view>`. Is that enough to find its eigenvectors?
#
# It is. [Wang and Li (2024)](../references.md) turn the factorization into a **spectral contrastive loss**, a {term}`contrastive loss` that needs only
# pairs. Here we check their identity on the graph of [](#figure-slw-sixty-points), which is small enough to solve, and check that
# gradient descent converges to the same solution.

# %% tags=["hide-input"]
import numpy as np
import seaborn as sns
import torch
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist
from scipy.special import softmax

from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, below
from dgkit.neural import spectral_loss
from dgkit.neural.slw_loss import clip_norm
from dgkit.seeds import derive_seed, spawn_seeds
from dgkit.studies import run_experiment
from dgkit.studies.scale import Scale
from dgkit.theory.graph import AugmentationGraph

# %% [markdown]
# The data has two known classes, a {term}`covariate-shifted <covariate shift>` cluster beside each, and a novel class. Only the two unshifted clusters are labeled; `labels` is −1 elsewhere.
# The {term}`wild data` is all 60 points, without their labels.

# %%
GROUPS = ["class 0", "class 0, shifted", "class 1", "class 1, shifted", "novel"]
CENTERS = np.array([[0, 1.3], [0, 0], [2.6, 1.3], [2.6, 0], [5, 0.6]])
group = np.repeat(range(5), 12)
labels = np.array([0, -1, 1, -1, -1])[group]


def generate_points(random_state):
    """Return 60 points, and the matrix T of augmentation transformation probabilities."""
    points = np.random.default_rng(random_state).normal(CENTERS[group], 0.3)
    return points, softmax(-cdist(points, points, "sqeuclidean") / 0.8, axis=1)


points, T = generate_points(0)

# %% tags=["hide-input", "figure-slw-sixty-points"]
fig, (left, right) = style.subplots(1, 2, height=3.3, width_ratios=[1.5, 1])
for index, name in enumerate(GROUPS):
    marker_style = style.look(index // 2)
    fill = marker_style["color"] if index in (0, 2) else "white"
    left.scatter(
        *points[group == index].T,
        marker=marker_style["marker"],
        c=fill,
        ec=marker_style["color"],
        label=name,
    )
left.set(aspect="equal", xticks=[], yticks=[], title="the inputs")
right.imshow(AugmentationGraph(T, labels).normalised, cmap="Blues")
right.set(title="$\\tilde A$", xticks=[])
right.set_yticks(12 * np.arange(5) + 5.5, GROUPS)
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=5)
show.figure(
    fig,
    "A data set of 60 points, of which the filled ones are labeled. A view of a point is a random "
    "point nearby. The normalized adjacency matrix has one block for each class, labeled or not.",
)

# %% tags=["parameters"]
seed: int = 0  # Seeds the points, the initial embeddings and the batches.
repeats: int = 5  # The number of data sets that are generated.
q: int = 3  # The embedding dimension q; the data has three clusters.
eta_l: float = 0.5  # The weight of the supervised edges.
eta_u: float = 2.0  # The weight of the self-supervised edges.
steps: int = 500  # The number of gradient descent steps.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "slw/loss",
    globals(),
    seed=(0, 1000000),
    repeats=(2, 30),
    q=(1, 8),
    eta_l=(0.01, 10),
    eta_u=(0.01, 10),
    steps=(20, 10000),
)

# %% [markdown]
# ## Expand the square
#
# Let $\tilde A$ be the normalized form of the adjacency matrix $A$ of [](#slw-adjacency). By the Eckart–Young theorem, the matrix $F$ with $q$ columns that minimizes the squared Frobenius norm
# $\|\tilde A - FF^\top\|^2$ is $V \Lambda^{1/2}$, from the $q$ leading eigenpairs, up to a rotation. So an
# eigenproblem is already a minimization. Now write row $x$ of $F$ as $\sqrt{w_x}\, f(x)$, where $w_x$ is
# the degree of the view $x$, and $f$ will be a network. The resulting loss $L$ is the paper's eq. 6.
#
# :::{prf:theorem} 3.1 (SLW: the factorization is a contrastive loss)
# :label: slw-theorem-3-1
# For every $f$, $\;\|\tilde A - FF^\top\|^2 = L(f) + \|\tilde A\|^2$, where
#
# $$\begin{aligned} L = {}&-2\eta_l L_1 - 2\eta_u L_2 \\ &+ \eta_l^2 L_3 + 2\eta_l\eta_u L_4 + \eta_u^2 L_5. \end{aligned}$$ (slw-spectral-loss)
#
# | term | is the expectation of | for views $x$ and $x'$ of |
# |---|---|---|
# | $L_1$ | $f(x)^\top f(x')$ | two inputs of one class |
# | $L_2$ | $f(x)^\top f(x')$ | one wild input |
# | $L_3$ | $(f(x)^\top f(x'))^2$ | two labeled inputs |
# | $L_4$ | $(f(x)^\top f(x'))^2$ | a labeled and a wild input |
# | $L_5$ | $(f(x)^\top f(x'))^2$ | two wild inputs |
#
# Wherever an input is labeled, the expectations are taken within each class and then summed.
# :::
#
# **Why.** Entry $(x, x')$ of $\tilde A$ is $A_{xx'} / \sqrt{w_x w_{x'}}$. When we expand the square, the square roots cancel:
#
# $$\begin{aligned} &\|\tilde A - FF^\top\|^2 = \|\tilde A\|^2 \\ &\quad - 2 \sum_{x, x'} A_{xx'}\, f(x)^\top f(x') \\ &\quad + \sum_{x, x'} w_x w_{x'} \big(f(x)^\top f(x')\big)^2. \end{aligned}$$
#
# Now substitute $A = \eta_l A^l + \eta_u A^u$, and likewise $w = \eta_l w^l + \eta_u w^u$. The first sum gives two terms, which
# *pull* positive pairs together. The second gives three, which *push* all pairs toward orthogonality.
# Every weight is a probability, so every term is an expectation that we can estimate by sampling.
#
# We compute both sides of the identity, for 25 random embeddings.


# %%
def compute_population_loss(f, graph, cross=2):
    A_l, A_u = torch.tensor(graph.labelled), torch.tensor(graph.unlabelled)
    w_l, w_u = A_l.sum(1), A_u.sum(1)
    G = f @ f.T
    L1, L2 = (A_l * G).sum(), (A_u * G).sum()
    L3, L4, L5 = w_l @ G**2 @ w_l, w_l @ G**2 @ w_u, w_u @ G**2 @ w_u
    positive_terms = eta_l * L1 + eta_u * L2
    negative_terms = eta_l**2 * L3 + cross * eta_l * eta_u * L4 + eta_u**2 * L5
    return -2 * positive_terms + negative_terms


_, T = generate_points(seed)
graph = AugmentationGraph(T, labels, eta_l, eta_u)
rng = np.random.default_rng(derive_seed(seed, "embeddings"))
embeddings = [std * rng.normal(size=(60, q)) for std in np.linspace(0.05, 0.6, 25)]
residuals = np.array([graph.residual(f) for f in embeddings])
losses = np.array([compute_population_loss(torch.tensor(f), graph) for f in embeddings])

constant = np.square(graph.normalised).sum()
assert np.allclose(residuals, losses + constant)

# %% [markdown]
# The identity holds for embeddings drawn at random, not just for good ones. The factor 2 before $L_4$ in [](#slw-spectral-loss)
# matters. The authors' code adds up both ways of pairing a labeled view with a wild one, each at
# that weight, which makes the factor 4. With that factor the identity fails, as [](#figure-slw-batch-loss) shows.
#
# ## A loss that needs only a batch
#
# Here is what a training run can see: a few labeled inputs, a few wild ones, and two views of each.
# `spectral_loss`, which trains `dgkit.SLW`, replaces each expectation by the mean over the minibatch.


# %%
def compute_batch_loss(f, T, rng):
    class_indices = [np.flatnonzero(labels == j) for j in (0, 1)]
    labeled_inputs = [rng.choice(indices, 16) for indices in class_indices]
    inputs = np.concatenate([*labeled_inputs, rng.choice(60, 64)])
    views = (rng.random((2, len(inputs), 1)) > T[inputs].cumsum(1)[:, :-1]).sum(2)
    z = f[torch.from_numpy(views)]  # Two views, 96 inputs, q features.
    return spectral_loss(z[:, :32], torch.arange(32) // 16, z[:, 32:], eta_l, eta_u)


optimum = torch.tensor(graph.embedding(q))
batch_losses = np.array([compute_batch_loss(optimum, T, rng) for _ in range(2000)])

# %% tags=["hide-input", "figure-slw-batch-loss"]
fig, (left, right) = style.subplots(1, 2, height=3.2)
for index, (name, cross) in enumerate({"the theorem": 2, "factor 4": 4}.items()):
    differences = residuals - [graph.loss(f, cross) for f in embeddings]
    left.scatter(residuals, differences, label=name, s=18, **style.look(index))
left.set(xlabel="$\\|\\tilde A - FF^\\top\\|^2$", ylabel="factorization error minus loss")
left.legend()
# With q = 1, the losses differ only by rounding error.
sns.histplot(batch_losses.round(9), bins=40, color=style.SKY, alpha=1, lw=0, ax=right)
right.axvline(graph.loss(optimum.numpy()), color=style.BLACK, label="population loss")
right.set(xlabel="loss of one batch", ylabel="batches")
right.legend()
show.figure(
    fig,
    "Left: for random embeddings, the loss differs from the error of the factorization by a "
    "constant, unless the factor is 4. Right: at the optimal embedding, the losses of single "
    "batches have the population loss as their mean.",
)

# %% [markdown]
# ## Does gradient descent find the eigenvectors?
#
# The loss is not convex. But a low-rank approximation has no spurious local minima, only saddle points, so
# gradient descent should converge to the optimum. We give each view a free vector $f(x)$, start at random, and measure how far
# $FF^\top$ is from the best approximation of rank $q$. We also measure the largest *principal angle* between the column spaces of $F$ and of the optimum, which is 0 if they are equal. We never call an eigensolver to train.
#
# Besides the population loss and its minibatch estimate, two more runs break the theorem's assumptions as the authors' code does. One uses the factor 4. The other
# clips each $f(x)$ to a norm of at most 1, as `dgkit.SLW` does too, to keep a network's training stable.


# %%
def compute_errors(f, graph):
    """Return the relative error of FFᵀ, and the largest principal angle of F."""
    root_degrees = np.sqrt(graph.degrees)[:, None]
    F, F_optimal = root_degrees * f.numpy(), root_degrees * graph.embedding(q)
    expected = F_optimal @ F_optimal.T
    return {
        "error": np.linalg.norm(F @ F.T - expected) / np.linalg.norm(expected),
        "angle": np.degrees(subspace_angles(F, F_optimal).max()),
    }


def train_embedding(objective, seed):
    """Minimize one objective with Adam, and return its errors at 20 steps."""
    _, T = generate_points(seed)
    graph = AugmentationGraph(T, labels, eta_l, eta_u)
    rng = np.random.default_rng(derive_seed(seed, "training"))
    weights = torch.tensor(0.1 * rng.normal(size=(60, q)), requires_grad=True)
    optimizer = torch.optim.Adam([weights], lr=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    transform = clip_norm if objective.get("clip") else torch.clone
    logged_steps, rows = set(np.linspace(1, steps, 20, dtype=int)), []
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        f = transform(weights)
        if objective.get("minibatch"):
            compute_batch_loss(f, T, rng).backward()
        else:
            compute_population_loss(f, graph, objective["cross"]).backward()
        optimizer.step()
        schedule.step()
        if step in logged_steps:
            errors = compute_errors(transform(weights.detach()), graph)
            rows.append({"step": step} | errors)
    return rows


objectives = {
    "population loss": {"cross": 2},
    "minibatches": {"minibatch": True},
    "factor 4": {"cross": 4},
    "clipped": {"cross": 2, "clip": True},
}
seeds, job_options = spawn_seeds(seed, repeats), Scale().get_job_options()
runs = run_experiment(objectives, {"graph": train_embedding}, seeds, **job_options)

# %% tags=["hide-input", "figure-slw-convergence"]
fig, axes = style.subplots(1, 2, height=3.4)
lower_limits = {"error": 1e-6, "angle": 1e-4}
for ax, (column, lower_limit) in zip(axes, lower_limits.items(), strict=True):
    for index, (name, rows) in enumerate(runs.groupby("method", sort=False)):
        median = rows.groupby("step")[column].median().clip(lower=lower_limit)
        ax.plot(median, label=name, **style.look(index))
    ax.set(yscale="log", xlabel="step")
    ax.grid(True)
axes[0].set_ylabel("relative error of $FF^\\top$")
axes[1].set_ylabel("angle to the eigenspace (degrees)")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
show.figure(
    fig,
    "The distance from the eigensolver's solution, as a median over the data sets. Values below "
    "$10^{-6}$ (left) or $10^{-4}$ (right) are drawn at that limit. A curve that levels off above "
    "that of the population loss is limited by minibatch noise, or has another minimizer. If "
    "every curve stays high, gradient descent needs more steps.",
    tolerance=0.03,
)

# %% tags=["remove-input"]
final = runs[runs.step == steps].set_index(["method", "seed"])[["error", "angle"]]
means = final.groupby("method").mean()
show.text(
    "After {steps} steps on the population loss, the relative error of $FF^\\top$ is "
    "{population:.1f}%. With minibatches, gradient descent ends {minibatch:.1f}° from the leading "
    "eigenspace. The factor 4 adds repulsion, which shrinks the embedding: the error is "
    "{error:.0f}%, and the angle {angle:.1f}°. With clipping the error is {clipped:.0f}%. "
    "Clipping moves the minimizer if the optimal embedding has norms above 1, and in the first "
    "data set its largest is {max_norm:.2f}. A modified loss may still give useful features, but "
    "the theorem no longer says which.",
    steps=steps,
    population=100 * means.error["population loss"],
    minibatch=means.angle["minibatches"],
    error=100 * means.error["factor 4"],
    angle=means.angle["factor 4"],
    clipped=100 * means.error["clipped"],
    max_norm=float(optimum.norm(dim=1).max()),
    tolerance=0.1,
)

# %% [markdown]
# ## Claims
#
# The identity of [](#slw-theorem-3-1) is asserted above. The {term}`claims <claim>` concern what training does with it.

# %% tags=["remove-input"]
theorem_fields = {"where": "SLW, Theorem 3.1", "scope": "as published"}
book_fields = {"where": "This book", "scope": "as published"}
show.claims(
    Claim(
        statement="Minimizing the loss recovers the leading eigenspace.",
        published="the minimizer is the spectral embedding, up to a rotation",
        measure="largest principal angle between the two spaces after gradient descent, in degrees",
        values=final.angle["population loss"].round(4),
        region=below(0.1),
        tolerance=0.001,
        headline=True,
        note="Convergence is slow unless q equals the number of clusters, which is three.",
        **theorem_fields,
    ),
    Claim(
        statement="Sampled pairs of views are enough to come near that eigenspace.",
        published="the runs on minibatches",
        measure="largest principal angle between the two spaces, in degrees",
        values=final.angle["minibatches"],
        region=below(10),
        tolerance=0.1,
        **book_fields,
    ),
    Claim(
        statement="With the weight that the authors' code gives to L₄, the minimizer is another one.",
        published="the runs with the factor 4",
        measure="distance of FFᵀ from the best approximation, in percent of its norm",
        values=100 * final.error["factor 4"],
        region=above(1),
        tolerance=0.1,
        note="dgkit.SLW uses the theorem's factor, and cross=4 gives the code's.",
        **book_fields,
    ),
    paper="SLW",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - Pulling positive pairs together and pushing all pairs toward orthogonality is a spectral decomposition.
# - The graph is never built. The degrees cancel, and what remains are expectations over pairs.
# - The minimizer is the spectral embedding only with the theorem's weights and unconstrained norms. The authors' code minimizes a
#   related loss, not the theorem's.
#
# In the [next chapter](wild.ipynb), $f$ is a network and the views are real images.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. How long is an embedding?
#
# Suppose that the graph has $q$ connected components, and that their degrees sum to $W_1, \dots, W_q$. Let $f$ be a constant
# vector on each, with the $q$ vectors orthogonal. Find their optimal norms, and the loss. Which
# component does clipping affect most?

# %% [markdown] tags=["solution"]
# With squared norm $\ell$, a component adds $-2W\ell + W^2\ell^2$ to the loss. That is minimized at $\ell = 1/W$,
# where it is $-1$, so the loss is $-q$. Every component lowers the loss equally, however small its degree, and
# the smallest gets the largest norm. Clipping is active wherever $W < 1$, and then the component lowers the loss by only
# $2W - W^2$. So it weakens the reward for a rare novel class most.

# %% [markdown] tags=["exercise"]
# ### 2. The lowest loss
#
# Compute `min_loss`, the minimum of $L$ over all embeddings with $q$ features, from `graph.eigenvalues` alone.

# %% tags=["exercise"]
min_loss = 0.0  # Replace this.

# %% tags=["solution"]
# The minimum residual is the sum of the other squared eigenvalues, and the constant
# is the sum of all.
min_loss = -np.square(graph.eigenvalues[:q]).sum()

# %% tags=["check"]
assert np.isclose(min_loss, float(compute_population_loss(optimum, graph))), (
    "What is left of the sum of squares after the best approximation of rank q?"
)

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `q = 2`, although the data has three clusters. Will gradient descent find the eigenspace sooner or
# later than in [](#figure-slw-convergence)? Think of the leading eigenvalues of a graph with three nearly separate blocks.

# %% [markdown] tags=["solution"]
# Later, and from minibatches perhaps never. The three leading eigenvalues are all close to 1. Trading the second
# eigenvector for the third costs only $\lambda_2^2 - \lambda_3^2$, so the loss is nearly flat in that direction, and noise
# decides. What makes an eigenspace easy to find is the **eigengap** below it.
