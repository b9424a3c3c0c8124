"""Exact nearest neighbors: a fast candidate search, verified by a lower bound."""

import numpy as np
import torch
from torch import Tensor

from dgkit.errors import InputError, check_number
from dgkit.ops.backends import should_use_triton
from dgkit.ops.devices import (
    count_pairwise_flops,
    map_over_cores,
    resolve_device,
    to_tensor,
)
from dgkit.ops.modes import use_default_modes
from dgkit.ops.shortlists import TILE_LIMITS, FusedBoundIndex, LowerBoundIndex, TreeIndex


@use_default_modes()
def nearest_neighbours(
    x: Tensor, z: Tensor | None, k: int, backend: str = "auto"
) -> tuple[Tensor, Tensor]:
    """Find the ``k`` Euclidean nearest neighbors in ``z`` of each sample in ``x``.

    A float32 matrix product gives a lower bound on every distance. The distances to the
    candidates with the lowest bounds are then computed directly, in float64. The result is
    exact if the k-th of them is below the bounds of all other samples. Otherwise the query
    is retried in float64 with more candidates, so rounding affects only the run time.
    On the CPU with few features, a k-d tree selects the candidates instead.

    Parameters
    ----------
    x : Tensor of shape (n, p)
        The queries.
    z : Tensor of shape (n', p), or None
        The samples to search. ``None`` searches ``x``, and excludes each query from its own
        neighbors.
    k : int
        The number of neighbors.
    backend : {"auto", "torch", "triton"}
        ``"triton"`` computes the first bounds on float16 tensor cores, and stores only the
        lowest. ``"auto"`` follows ``DGKIT_BACKEND``.

    Returns
    -------
    distances : Tensor of shape (n, k)
        In float64, ascending, without a gradient.
    indices : Tensor of shape (n, k)
        Indices into ``z``. Ties are ordered by index.

    Examples
    --------
    >>> x = torch.tensor([[0.0], [1.0], [3.0]]) + 1e6
    >>> [part.tolist() for part in nearest_neighbours(x, None, 1)]
    [[[1.0], [1.0], [2.0]], [[1], [0], [1]]]
    """
    if z is None:
        check_number("k", k, 1, len(x) - 1, integer=True)
        return _exclude_self(*nearest_neighbours(x, x, k + 1, backend))
    x, z = x.detach(), z.detach()
    _check_inputs(x, z)
    check_number("k", k, 1, len(z), integer=True)
    distances = x.new_empty(len(x), k, dtype=torch.float64)
    indices = x.new_empty(len(x), k, dtype=torch.int64)
    is_fused, dtype = should_use_triton(backend, x), torch.float32
    # Rounding error grows with the feature count, and the differences between neighbor
    # distances shrink with k.
    search_index: TreeIndex | FusedBoundIndex | None = None
    if is_fused:
        search_index, extra_count = FusedBoundIndex(z), 7 + k // 4
    elif _should_use_tree(x, z, k):
        search_index, extra_count = TreeIndex(z), 1
    else:
        extra_count = 2 + k * x.shape[1] // 4096
    candidate_count = min(k + extra_count, len(z))

    def search_batch(query_indices: Tensor) -> Tensor:
        """Store the neighbors of these queries, and return the unverified queries."""
        candidate_distances, candidates, excluded_bounds = active_index.find_candidates(
            x[query_indices], candidate_count
        )
        candidate_distances, candidates = _sort_candidates(candidate_distances, candidates)
        distances[query_indices], indices[query_indices] = (
            candidate_distances[:, :k],
            candidates[:, :k],
        )
        return query_indices[~(candidate_distances[:, k - 1].square() < excluded_bounds)]

    pending, attempt_count = torch.arange(len(x), device=x.device), 0
    while len(pending):
        attempt_count += 1
        # Ties that remain after two attempts are mostly duplicates, of which at most k can
        # be neighbors.
        if attempt_count == 3 and len(kept_indices := _limit_duplicates(z, k)) < len(z):
            kept_distances, kept_neighbors = nearest_neighbours(
                x[pending], z[kept_indices], k, backend
            )
            distances[pending], indices[pending] = (
                kept_distances,
                kept_indices[kept_neighbors],
            )
            break
        if is_fused and (attempt_count == 3 or candidate_count == len(z)):
            search_index = None
        active_index = search_index or LowerBoundIndex(z, dtype)
        # Split by query, so that the tiles of each worker stay in the cache of its core.
        operation_count = len(pending) * (
            200 * candidate_count + (0 if search_index else len(z))
        )
        worker_count = min(
            torch.get_num_threads(), 1 + operation_count // 2**24, 1 + len(pending) // 256
        )
        worker_count = worker_count if x.is_cpu and not is_fused else 1
        max_batch_size = max(
            1, TILE_LIMITS[x.device.type][0] // max(candidate_count, x.shape[1])
        )
        batches = pending.split(min(max_batch_size, -(-len(pending) // worker_count)))
        pending = torch.cat(map_over_cores(search_batch, batches, worker_count))
        if candidate_count == len(z):
            break
        dtype, candidate_count = torch.float64, min(4 * candidate_count + 16, len(z))
    return distances, indices


def find_neighbors(
    X: np.ndarray, Z: np.ndarray, k: int, device: str
) -> tuple[np.ndarray, np.ndarray]:
    """Run :func:`nearest_neighbours` on arrays, on the device that ``device`` selects."""
    selected = resolve_device(device, count_pairwise_flops(len(X), *Z.shape))
    distances, indices = nearest_neighbours(
        to_tensor(X, selected), to_tensor(Z, selected), k
    )
    return distances.cpu().numpy(), indices.cpu().numpy()


def _should_use_tree(x: Tensor, z: Tensor, k: int) -> bool:
    """Return whether building and searching a k-d tree is cheaper than brute force."""
    # Approximate nanoseconds per query.
    tree_cost = 120 * 1.75 ** min(x.shape[1], 30) * (1 + k / 7)
    brute_force_cost = 1200 + len(z) / 2 + 90 * k
    return x.is_cpu and 90 * len(z) < len(x) * (brute_force_cost - tree_cost)


def _limit_duplicates(z: Tensor, k: int) -> Tensor:
    """Return the ascending indices of ``z``, with at most ``k`` duplicates of a sample."""
    direction = torch.linspace(1, 2, z.shape[1], device=z.device).exp()
    order = (z * direction).sum(dim=1).argsort(stable=True)
    sorted_samples, positions = z[order], torch.arange(len(z), device=z.device)
    run_starts = positions * (sorted_samples != sorted_samples.roll(1, dims=0)).any(dim=1)
    return order[positions - run_starts.cummax(dim=0).values < k].sort().values


def _sort_candidates(distances: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Sort each query's candidates by distance, and ties by index."""
    if distances.is_cpu:  # NumPy's vectorized sort is several times faster.
        order = torch.from_numpy(distances.numpy().argsort(axis=1))
    else:
        order = distances.argsort(dim=1)
    distances, indices = distances.gather(1, order), indices.gather(1, order)
    tied_rows = (distances[:, 1:] == distances[:, :-1]).any(dim=1).nonzero()[:, 0]
    if len(tied_rows):
        sorted_indices, order = indices[tied_rows].sort(dim=1)
        order = distances[tied_rows].gather(1, order).argsort(dim=1, stable=True)
        indices[tied_rows] = sorted_indices.gather(1, order)
    return distances, indices


def _exclude_self(distances: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    is_self = indices == torch.arange(len(indices), device=indices.device)[:, None]
    # With more than k duplicates, a query's own index may be missing from its neighbors.
    is_self[:, -1] |= ~is_self.any(dim=1)
    return (
        distances[~is_self].view(len(is_self), -1),
        indices[~is_self].view(len(is_self), -1),
    )


def _check_inputs(x: Tensor, z: Tensor) -> None:
    if x.ndim != 2 or z.ndim != 2 or x.shape[1] != z.shape[1] or not z.numel():
        raise InputError(
            "x and z must be matrices with equal feature counts, and z non-empty, got shapes "
            f"{tuple(x.shape)} and {tuple(z.shape)}."
        )
    for samples in (x, z):
        if len(samples) and not all(
            abs(float(extreme)) < 1e150 for extreme in samples.aminmax()
        ):
            raise InputError("x and z must not contain NaN or magnitudes of 1e150 or more.")
