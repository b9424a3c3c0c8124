# %% [markdown]
# # DFDG trains in quadratic time and linear memory
#
# {term}`Kernel <kernel>` methods are known to scale badly. With $n$ = 100,000 samples the *Gram matrix* $K$, which holds the kernel's value for every pair, takes 80 GB, and
# a {term}`generalized eigenvalue problem` of that size takes some $10^{15}$ operations. Yet {term}`DFDG` fits that many samples on a
# laptop, and gets the solution of the dense $n \times n$ algorithm, but for a small error in DFDG-Eig's weights. Where did the work go?
#
# Most of it was never needed. This chapter removes it in three steps: a **subspace reduction** shrinks the
# eigenvalue problem, **tiling** keeps $K$ out of memory, and **operator fusion** cuts the memory traffic.
# The same steps serve attention, nearest neighbors and {term}`optimal transport`. You need [DFDG's method](../dfdg/method.ipynb).
#
# Our data are $n$ Gaussian samples with $p$ features, in $r = 6$ {term}`(domain, class) groups <(domain, class) group>`. Each column of the matrix $M$ averages over one group, and $h$ is the kernel's {term}`bandwidth`.

# %% tags=["hide-input"]
import time

import numpy as np
import pandas as pd
import scipy.linalg
import torch
from matplotlib.patches import Rectangle

from dgkit import DFDG, ops
from dgkit.companion import show, style
from dgkit.companion.claims import Claim, above, below
from dgkit.kernel.pairs import (
    build_laplacian,
    find_cross_class_pairs,
    find_cross_domain_pairs,
)
from dgkit.labels import Cells


# %%
def make_data(n, p, seed):
    """Return X, y, domains, M and h for 3 domains and 2 classes, sorted by (domain, class)."""
    rng = np.random.default_rng(seed)
    groups = np.arange(n) * 6 // n
    X = rng.normal(size=(n, p)) + rng.normal(size=(6, p))[groups] / 2
    M = np.eye(6)[groups] / np.bincount(groups)
    return torch.tensor(X), groups % 2, groups // 2, torch.tensor(M), 2.5 * p


x, _, _, M, h = make_data(72, 40, seed=0)
K = ops.gram_matrix(x, None, h)

# %% tags=["hide-input", "figure-speed-tiled-product"]
fig, axes = style.subplots(1, 3, height=4.3, width_ratios=[4, 1.7, 1.7])
panels = {
    "$K$: $n × n$, never stored": K,
    "$M$: $n × r$": M,
    "$KM$: all that is stored": K @ M,
}
rectangles = [(47.5, 23.5, 12), (-0.5, 47.5, 6), (-0.5, 23.5, 6)]
for ax, (title, matrix), (left, top, width) in zip(
    axes, panels.items(), rectangles, strict=True
):
    ax.imshow(matrix, vmax=matrix.quantile(0.98), aspect="auto", interpolation="nearest")
    ax.add_patch(
        Rectangle(
            (left, top), width, 12, fill=False, color=style.RED, lw=2.5, clip_on=False
        )
    )
    ax.set(title=title, xticks=[], yticks=[])
show.figure(
    fig,
    "DFDG needs $K$ only through $KM$, the average of each row of $K$ over each of the $r$ "
    "(domain, class) groups; brighter is larger. The marked tile of $K$, times the marked rows of "
    "$M$, adds to the marked rows of $KM$. Then the tile can be discarded.",
)

# %% tags=["parameters"]
seed: int = 0  # Seeds the data.

# The dense n × n algorithm is timed on up to an eighth of them.
rows: int = 16000  # The largest number of samples that is timed.

features: int = 64  # The number of features, p.
tile: int = 512  # The number of rows and of columns in a tile of the code below.

# %% tags=["hide-input"]
from dgkit.companion.limits import check_parameters

check_parameters(
    "practice/speed",
    globals(),
    seed=(0, 1000000),
    rows=(2000, 64000),
    features=(2, 1024),
    tile=(32, 4096),
)

# %% [markdown]
# Your timings will differ from those shown, which come from one core. They are never verified, and no claim
# rests on them. The [benchmarks](../benchmarks.md) have careful measurements, beside other libraries.
#
# ## Subspace reduction: from $n$ dimensions to $r$
#
# DFDG solves the generalized eigenvalue problem $Fb = \lambda\,(Q + \gamma K)\,b$ (the DFDG paper's eq. 10), where $F = KM L_F M^\top K$ is the matrix of the
# pairwise cross-class discrepancy ({term}`PCD`), and $Q = KM L_Q M^\top K$ that of the cross-domain discrepancy ({term}`PDD`).
# The graph Laplacians $L_F$ and $L_Q$ are only $r \times r$: they compare the {term}`kernel mean embeddings <kernel mean embedding>` of the $r$ groups.
#
# :::{prf:proposition} (The solutions lie in the span of the kernel mean embeddings)
# :label: speed-subspace-reduction
# Let $K$ be invertible and $\gamma > 0$. Every solution with $\lambda \ne 0$ is $b = Ma$, for some $a$ with $r$
# entries. With $G = M^\top K M$, it solves
#
# $$G L_F G\, a = \lambda\,(G L_Q G + \gamma G)\, a.$$
# :::
#
# **Why.** Every term of the equation begins with $K$, so cancel it:
# $\lambda\gamma\, b = M\,(L_F - \lambda L_Q)\, M^\top K b$. The right side is in the column space of $M$. Substitute $b = Ma$ into the
# original problem, and multiply by $M^\top$. (The proof of [](#dfdg-exact-reduction) gives the geometric
# reason, which needs no inverse.) Here are both algorithms, without {term}`standardization` and with $\gamma = 1$.


# %%
def solve_eigenproblem(KM, regularizer, y, domains):
    """Return the leading eigenvector: b given KM and K, or a given G and G."""
    groups = Cells.from_labels(y, domains, len(y))
    pair_sets = find_cross_class_pairs(groups), find_cross_domain_pairs(groups)
    F, Q = (KM @ build_laplacian(pairs, 6) @ KM.T for pairs in pair_sets)
    last = len(F) - 1
    return scipy.linalg.eigh(F, Q + regularizer, subset_by_index=[last, last])[1][:, 0]


def compute_dense_feature(x, y, domains, M, h, epsilon=1e-11):
    K = ops.gram_matrix(x, None, h).numpy()
    regularizer = K + epsilon * np.eye(len(K))
    return K @ solve_eigenproblem(K @ M.numpy(), regularizer, y, domains)


def compute_reduced_feature(x, y, domains, M, h):
    KM = ops.kernel_product(x, None, M, h).numpy()
    G = M.numpy().T @ KM
    return KM @ solve_eigenproblem(G, G, y, domains)


def fit_dfdg(x, y, domains, M, h):
    return DFDG("none", bandwidth=h, n_components=1).fit(x, y, domains=domains)


def compute_distance(first, second):
    """Return the distance between two vectors, after normalizing scale and sign."""
    first, second = first / np.linalg.norm(first), second / np.linalg.norm(second)
    return np.linalg.norm(first * np.sign(first @ second) - second)


small_data = make_data(600, features, seed)
feature = compute_reduced_feature(*small_data)
library_feature = fit_dfdg(*small_data).transform(small_data[0])[:, 0]
assert compute_distance(feature, compute_dense_feature(*small_data)) < 1e-6
assert compute_distance(feature, library_feature) < 1e-6

# %% [markdown]
# The three agree. Now we time the dense algorithm and the library, doubling the number of samples each time.


# %%
def time_function(function, *arguments):
    """Return the minimum duration in seconds of 3 calls, or of fewer if they exceed 0.5 s."""
    durations = []
    while len(durations) < 3 and sum(durations) < 0.5:
        start = time.perf_counter()
        function(*arguments)
        durations.append(time.perf_counter() - start)
    return min(durations)


durations = {"dense algorithm": {}, "dgkit": {}}
for n in [rows // 2**exponent for exponent in range(5, -1, -1)]:
    data = make_data(n, features, seed)
    durations["dgkit"][n] = time_function(fit_dfdg, *data)
    if n <= rows // 8:
        durations["dense algorithm"][n] = time_function(compute_dense_feature, *data)

# %% tags=["hide-input"]
sample_counts = np.geomspace(100, 1e6, 9)
tile_entries = np.minimum(sample_counts, 512) ** 2
memory_bytes = {
    "dense algorithm": 4 * 8 * sample_counts**2,  # K, F, Q and the denominator
    "dgkit": 8 * (sample_counts * (3 * features + 4 * 6) + tile_entries),
}

fig, (left, right) = style.subplots(1, 2)
for index, (name, exponent) in enumerate(zip(durations, (3, 2), strict=True)):
    n, seconds = np.array(list(durations[name].items())).T
    left.loglog(n, seconds, label=name, **style.look(index))
    extrapolated_n = np.array([n[-1], 2 * rows])
    extrapolated_seconds = seconds[-1] * (extrapolated_n / n[-1]) ** exponent
    left.loglog(extrapolated_n, extrapolated_seconds, ":", color=style.COLOURS[index])
    left.annotate(f" $n^{exponent}$", (2 * rows, extrapolated_seconds[1]), va="center")
    right.loglog(sample_counts, memory_bytes[name] / 1e9, **style.look(index))
right.axhline(16, color=style.GREY, linestyle="--")
right.annotate("16 GB", (100, 16), xytext=(0, 4), textcoords="offset points")
left.set(title="Fit time, measured", xlabel="samples", ylabel="seconds")
right.set(title="Memory, calculated", xlabel="samples", ylabel="GB")
left.legend()
show.figure(
    fig,
    "The reduction lowers the time complexity from $O(n^3)$ to $O(n^2)$, and tiling lowers the "
    "memory from $O(n^2)$ to $O(n)$. Dotted lines extrapolate from the largest size that ran. "
    "With few samples, fixed overhead dominates the time.",
    tolerance=show.TIMING,
)

# %% [markdown]
# ### Break it: another regularizer
#
# The proof of [](#speed-subspace-reduction) canceled $K$ from *every* term. The paper adds the ridge term $\varepsilon I$ to the denominator, to keep it
# invertible, and that term has no $K$ to cancel. So the reduction solves the problem with $\varepsilon = 0$. How much does that matter?

# %%
distances = {
    epsilon: compute_distance(feature, compute_dense_feature(*small_data, epsilon))
    for epsilon in (1e-7, 1e-5, 1e-3, 0.1, 10, 1000)
}

# %% tags=["remove-input"]
show.table(
    pd.DataFrame([distances.values()], columns=[f"ε = {value:g}" for value in distances]),
    "ridge",
    "The distance between the reduced feature and the dense one, both of unit norm. The paper's "
    r"$\varepsilon$ is $10^{-5}$. A large one is a different regularizer, with a different solution.",
    digits=7,
    tolerance=1e-6,
)

# %% [markdown]
# ## Tiling and fusion: memory traffic
#
# What remains is $KM$: $n^2$ kernel values, each from $p$ multiplications for $p$ features. No algebra removes those. But a processor
# multiplies far faster than it reads from main memory. Code with a low *arithmetic intensity*, the number of operations per byte moved, is
# therefore *memory-bound*; with a high one it is *compute-bound*. Each elementwise
# operation in `multiply_dense` reads an $n \times n$ matrix and writes another.
#
# `multiply_tiled` runs the same lines on a *tile*, a block that fits in the cache, as in [](#figure-speed-tiled-product). `multiply_augmented` also fuses the elementwise
# steps of the exponent into the matrix product. With $u = x\sqrt{2/h}$, vectors augmented by two entries give the whole exponent:
#
# $$-\frac{\|x - x'\|^2}{h} = \Bigl[u,\ {-\tfrac12}\|u\|^2,\ 1\Bigr] \cdot \Bigl[u',\ 1,\ {-\tfrac12}\|u'\|^2\Bigr].$$


# %%
def multiply_dense(x, M, h, z=None):
    z = x if z is None else z
    squared_distances = x.square().sum(1)[:, None] + z.square().sum(1) - 2 * x @ z.T
    return torch.exp(-squared_distances / h) @ M


def multiply_tiled(x, M, h):
    blocks = list(zip(x.split(tile), M.split(tile), strict=True))
    return torch.cat(
        [sum(multiply_dense(a, m, h, b) for b, m in blocks) for a in x.split(tile)]
    )


def multiply_augmented(x, M, h):
    u = x * (2 / h) ** 0.5
    offset, ones = -u.square().sum(1, keepdim=True) / 2, torch.ones(len(u), 1)
    left, right = torch.hstack([u, offset, ones]), torch.hstack([u, ones, offset])
    blocks = list(zip(right.split(tile), M.split(tile), strict=True))
    return torch.cat(
        [sum((a @ b.T).exp_() @ m for b, m in blocks) for a in left.split(tile)]
    )


implementations = {
    "dense": multiply_dense,
    "tiled": multiply_tiled,
    "augmented": multiply_augmented,
    "dgkit": lambda x, M, h: ops.kernel_product(x, None, M, h).float(),
}
x, _, _, M, h = small_data
for multiply in implementations.values():
    actual = multiply(x.float(), M.float(), h).double()
    assert torch.allclose(actual, multiply_dense(x, M, h), atol=1e-5)

# %% [markdown]
# All four compute the same product. We time each as the number of features grows.

# %%
n, feature_counts = min(rows // 4, 8000), [2, 8, 32, 128, 512]
nanoseconds = {name: [] for name in implementations}
for p in feature_counts:
    x, _, _, M, h = make_data(n, p, seed)
    for name, multiply in implementations.items():
        seconds = time_function(multiply, x.float(), M.float(), h)
        nanoseconds[name].append(1e9 * seconds / n**2)

# %% tags=["hide-input", "figure-speed-implementations"]
fig, ax = style.subplots()
for index, (name, values) in enumerate(nanoseconds.items()):
    ax.loglog(feature_counts, values, label=name, **style.look(index))
ax.set(xlabel="features", ylabel="nanoseconds per entry of $K$")
ax.set_xticks(feature_counts, feature_counts)
ax.set_xticks([], minor=True)
ax.grid(True)
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
show.figure(
    fig,
    f"Four implementations of $KM$, on {n:,} samples in float32. Where a curve is flat, memory "
    "traffic and elementwise operations dominate the time; where it rises, the matrix product does. "
    "dgkit also computes only half of the symmetric $K$, skips the zeros of $M$, and selects "
    "torch's fastest routines.",
    tolerance=show.TIMING,
)

# %% [markdown]
# A tile is still written to the cache and read back between operations. On a GPU, whose arithmetic outpaces its memory
# bandwidth even more, the last step is a **fused kernel**. (Any GPU program is called a kernel; it is unrelated to the Gaussian kernel.) One
# program computes a tile's exponents, their exponentials and the product with $M$, all in registers. The tile is never written to memory. In outline:
#
# ```text
# for each block of rows, in parallel:
#     total = 0
#     for each block of columns:
#         total += exp(left[rows] · right[columns]ᵀ) · M[columns]
#     write total to KM[rows]
# ```
#
# dgkit has such kernels, written in Triton, for this product, for nearest neighbors and for
# {term}`Sinkhorn's algorithm`. [They have not run on a GPU](../gpu.md), so they are disabled by default.
#
# ### Break it: data far from the origin
#
# The matrix product computes $\|x - x'\|^2$ as a difference of terms of size $\|x\|^2$. Float32 keeps seven
# digits of those terms, however small their difference: this is *catastrophic cancellation*. Distances are translation-invariant, but this
# formula's rounding error is not. So the library first centers the data, and recomputes in float64 any tile that is still too far from the origin.
# We shift the data, and compare two implementations with a float64 reference.

# %%
x, _, _, M, h = small_data
errors = {"augmented": {}, "dgkit": {}}
for shift in (1, 10, 100, 1000):
    shifted = (x + shift).float()
    centered = shifted.double() - shift
    expected = torch.exp(-torch.cdist(centered, centered).square() / h) @ M
    for name in errors:
        actual = implementations[name](shifted, M.float(), h)
        errors[name][shift] = float((actual - expected).abs().max())
assert max(errors["dgkit"].values()) < 1e-5

# %% tags=["hide-input"]
fig, ax = style.subplots(height=2.6)
for index, (name, error) in enumerate(errors.items(), 2):
    ax.loglog(error.keys(), error.values(), label=name, **style.look(index))
ax.set(
    xlabel="shift added to every feature", ylabel="maximum error in $KM$", ylim=(1e-9, 10)
)
ax.grid(True)
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
show.figure(
    fig,
    "The entries of $KM$ lie between 0 and 1. On features with a standard deviation of 1 and a mean "
    "of 1,000, as air pressures might have, the augmented product has hardly a correct digit.",
    tolerance=0.1,
)

# %% [markdown]
# ## The last cubic cost: DFDG-Eig's weights
#
# DFDG-Eig divides the weight of each pair of groups by the *nuclear norm* of their centered block $C$ of $K$, the sum of its singular
# values ([](#dfdg-eig-weight)). A full singular value decomposition is cubic in the group size. A truncated one will not do, because hundreds
# of small singular values can make up much of the sum.
#
# But the sum is a trace, $\operatorname{tr}\,(C^\top C)^{1/2}$, and a trace is an expectation: $\operatorname{tr} A = \mathbb E\, v^\top A v$ for
# random $v$ with zero mean and identity covariance. Averaging over a few $v$ is *stochastic trace estimation*. *Lanczos quadrature* bounds each
# $v^\top A v$ from both sides after a dozen products with $C$, and products can be tiled. dgkit uses this estimate above 600 samples in a group.
# We compare it with the exact sum, for two groups of 1,200 samples.

# %%
records, partial_sums = [], {}
group_slices = slice(0, 1200), slice(1200, 2400)
for p in (2, 16, 256):
    x = torch.tensor(np.random.default_rng(seed).normal(size=(2400, p)))
    blocks = ops.GaussianBlocks(x, None, 2.0 * p, torch.float64)
    C = blocks(*group_slices)
    singular_values = torch.linalg.svdvals(
        C - C.mean(0) - C.mean(1, keepdim=True) + C.mean()
    )
    exact = float(singular_values.sum())
    estimate = ops.block_nuclear_norm(blocks, *group_slices)
    records.append((p, exact, estimate, 100 * (estimate / exact - 1)))
    partial_sums[p] = 100 * singular_values.cumsum(0) / exact

# %% tags=["hide-input"]
fig, ax = style.subplots(height=2.9)
for index, (p, percent) in enumerate(partial_sums.items()):
    ax.semilogx(
        range(1, 1201), percent, label=f"{p} features", markevery=0.1, **style.look(index)
    )
ax.set(xlabel="rank of the truncation", ylabel="fraction of the nuclear norm (%)")
ax.grid(True)
ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
show.figure(
    fig,
    "The centered block between two Gaussian groups of 1,200 samples. With few features its "
    "numerical rank is low. With many, a low-rank approximation would miss much of the norm.",
)

# %% tags=["remove-input"]
norms = pd.DataFrame(records, columns=["features", "exact", "estimated", "error (%)"])
show.table(
    norms,
    "norms",
    "The same blocks' nuclear norms, by both methods.",
    digits=2,
    tolerance=3,
)

# %% [markdown]
# ## Claims

# %% tags=["remove-input"]
book_fields = {"where": "This book", "scope": "as published"}
show.claims(
    Claim(
        statement="Omitting the paper's ε changes the feature negligibly.",
        published="ε = 0.00001 only keeps the denominator invertible",
        measure="the distance between the two features, both of unit norm",
        values=distances[1e-5],
        region=below(0.001),
        tolerance=1e-6,
        **book_fields,
    ),
    Claim(
        statement="The reduction needs the regularizer to be a multiple of K.",
        published="the proof cancels K from every term",
        measure="the same distance with ε = 1000",
        values=distances[1000],
        region=above(0.001),
        tolerance=1e-6,
        **book_fields,
    ),
    Claim(
        statement="DFDG-Eig's estimated nuclear norms are within 2% of the exact ones.",
        published="quadrature bounds of 2%, and a small sampling error",
        measure="the maximum relative error over the three blocks, in percent",
        values=norms["error (%)"].abs().max(),
        region=below(2),
        tolerance=0.6,
        **book_fields,
    ),
    paper="DFDG",
    data="generated",
)

# %% [markdown]
# ## What to take away
#
# - Ask first what the method needs of a large matrix. Here it is a product with $r$ columns.
# - With few features the product is memory-bound, and tiling and fusion gain most. With many, it is compute-bound.
# - A fast formula can be numerically unstable. Test it against the slow formula, on badly scaled data.
# - Time still grows as $n^2$: ten times the samples take a hundred times as long.
#
# ## Exercises

# %% [markdown] tags=["exercise"]
# ### 1. When does memory stop mattering?
#
# A GPU does $6 \times 10^{13}$ operations a second, and has a memory bandwidth of $3 \times 10^{12}$ bytes a second. Each entry of $K$ costs
# $2p$ operations. In `multiply_augmented` it is also written, read and written again for the exponential, and read for the product
# with $M$, at four bytes an access. At what $p$ do arithmetic and memory take equal time? What could fusion gain at $p = 16$?

# %% [markdown] tags=["solution"]
# Arithmetic takes $2p / (6 \times 10^{13})$ seconds, and memory $16 / (3 \times 10^{12})$. They are equal at $p = 160$. At $p = 16$
# memory takes ten times as long as arithmetic, so removing it could gain a factor of about eleven. The exponential
# and the product with $M$, which we left out, make the true gain smaller. This kind of estimate is the *roofline model*.

# %% [markdown] tags=["exercise"]
# ### 2. Half the work
#
# $K$ is symmetric, so a tile above the diagonal is also the transpose of one below. Complete `multiply_symmetric`, so that it
# returns $KM$ and calls `compute_tile(i, j)` only for $i \le j$. `M_blocks` is $M$, split into blocks of rows.


# %% tags=["exercise"]
def multiply_symmetric(compute_tile, M_blocks):
    KM = [torch.zeros_like(block) for block in M_blocks]
    # Add each tile's contribution here.
    return torch.cat(KM)


# %% tags=["solution"]
def multiply_symmetric(compute_tile, M_blocks):
    KM = [torch.zeros_like(block) for block in M_blocks]
    for i in range(len(M_blocks)):
        for j in range(i, len(M_blocks)):
            K_tile = compute_tile(i, j)
            KM[i] += K_tile @ M_blocks[j]
            if j > i:
                KM[j] += K_tile.T @ M_blocks[i]
    return torch.cat(KM)


# %% tags=["check"]
x, _, _, M, h = small_data
x_blocks, requested_tiles = x.split(250), []


def compute_tile(i, j):
    requested_tiles.append((i, j))
    return ops.gram_matrix(x_blocks[i], x_blocks[j], h)


actual = multiply_symmetric(compute_tile, M.split(250))
assert torch.allclose(actual, multiply_dense(x, M, h)), (
    "An off-diagonal tile adds to two blocks of rows, and a diagonal tile to one."
)
assert all(i <= j for i, j in requested_tiles), "Compute only the tiles with i <= j."

# %% [markdown] tags=["exercise"]
# ### 3. Predict first
#
# Set `tile = 32`, and then `tile = 4096`. What happens to the curves for the tiled and the augmented product in [](#figure-speed-implementations)?

# %% [markdown] tags=["solution"]
# Expect both extremes to be slow, for opposite reasons. A tile of 32 has a thousand entries, so Python's overhead of microseconds
# per call outweighs the arithmetic. A tile of 4,096 takes 67 MB and no longer fits in the cache,
# so the tiled product becomes the dense one. The best tile is the largest that fits.
