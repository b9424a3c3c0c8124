"""Indexes that return candidate neighbors, and a lower bound for all other samples."""

import math

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from dgkit.ops.kernels import compute_robust_center
from dgkit.ops.products import compute_inner_products

# The maximum numbers of elements and of columns in a tile.
TILE_LIMITS = {"cpu": (2**20, 2**14), "cuda": (2**27, 2**17)}


class TreeIndex:
    """A k-d tree, the fastest index on the CPU for few features."""

    def __init__(self, z: Tensor):
        self._tree = KDTree(
            z.double().numpy(), 32, compact_nodes=False, balanced_tree=False
        )

    def find_candidates(
        self, x: Tensor, candidate_count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return distances, indices, and a lower bound on all other squared distances."""
        arrays = self._tree.query(x.double().numpy(), candidate_count)
        distances, indices = (
            torch.from_numpy(array.reshape(-1, candidate_count)) for array in arrays
        )
        return distances, indices, distances[:, -1].square()


class FusedBoundIndex:
    """Lower bounds from a Triton kernel, which stores only the candidates."""

    def __init__(self, z: Tensor):
        from dgkit.ops.fused.neighbours import FusedIndex

        center = compute_robust_center(z).to(torch.promote_types(z.dtype, torch.float32))
        self._z, self._index = z, FusedIndex(z, center)

    def find_candidates(
        self, x: Tensor, candidate_count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As ``TreeIndex.find_candidates``, for ``candidate_count < len(z)``."""
        # The kernel stores about this many candidates per query.
        stored_count = max(len(self._z) // 128, 64 * candidate_count)
        batches = x.split(max(1, 2 * TILE_LIMITS["cuda"][0] // stored_count))
        results = [self._index.find_candidates(batch, candidate_count) for batch in batches]
        indices, bounds = map(torch.cat, zip(*results, strict=True))
        return _compute_distances(x, self._z, indices), indices, bounds


class LowerBoundIndex:
    """Lower bounds on the squared distances to the samples in ``z``, by matrix products.

    For centered samples u and v, the rounding error of ‖u‖² + ‖v‖² − 2u·v is less than
    (2p + 8)·eps·(‖u‖² + ‖v‖²), which is subtracted.
    """

    def __init__(self, z: Tensor, dtype: torch.dtype):
        self._z, self._dtype = z, dtype
        self._center = compute_robust_center(z).to(torch.promote_types(z.dtype, dtype))
        self._norm_scale = 1 - (2 * z.shape[1] + 8) * torch.finfo(dtype).eps
        self._max_tile_elements, max_columns = TILE_LIMITS[z.device.type]
        max_columns = max(64, min(max_columns, 2 * self._max_tile_elements // z.shape[1]))
        self._tile_columns = 64 * math.ceil(len(z) / math.ceil(len(z) / max_columns) / 64)

    def find_candidates(
        self, x: Tensor, candidate_count: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """As ``TreeIndex.find_candidates``; the candidates have the lowest bounds."""
        if candidate_count == len(self._z):
            indices = torch.arange(candidate_count, device=x.device).expand(len(x), -1)
            return _compute_distances(x, self._z, indices), indices, torch.tensor(math.inf)
        left = self._append_norms(x, x.new_empty(len(x), x.shape[1] + 1, dtype=self._dtype))
        norms = left[:, -1].clone()
        left.mul_(-2)[:, -1] = 1
        limits = torch.finfo(self._dtype)
        right, max_norm = (
            left.new_empty(self._tile_columns, left.shape[1]),
            norms.new_zeros(()),
        )
        values, columns = [], []
        for start in range(0, len(self._z), self._tile_columns):
            samples = self._z[start : start + self._tile_columns]
            max_norm = max_norm.maximum(
                self._append_norms(samples, right[: len(samples)])[:, -1].max()
            )
            right[len(samples) :] = 0  # Pad the last tile with samples at infinity.
            right[len(samples) :, -1] = limits.max
            smallest, indices = self._find_smallest_products(
                left, right, min(candidate_count, self._tile_columns)
            )
            values.append(smallest)
            columns.append(indices + start)
            if len(values) == 8 or (start and start + self._tile_columns >= len(self._z)):
                smallest, kept = _find_smallest(torch.cat(values, dim=1), candidate_count)
                values, columns = [smallest], [torch.cat(columns, dim=1).gather(1, kept)]
        excluded_bounds = (
            values[0].amax(dim=1).double() + norms - left.shape[1] * limits.tiny
        )
        # An overflow invalidates the candidates.
        excluded_bounds.masked_fill_(~(norms + max_norm < limits.max / 8), -math.inf)
        indices = columns[0].clamp_(max=len(self._z) - 1)
        return _compute_distances(x, self._z, indices), indices, excluded_bounds

    def _find_smallest_products(self, left: Tensor, right: Tensor, count: int) -> tuple:
        batches = left.split(max(1, self._max_tile_elements // len(right)))
        results = [
            _find_smallest(compute_inner_products(batch, right), count) for batch in batches
        ]
        return tuple(map(torch.cat, zip(*results, strict=True)))

    def _append_norms(self, samples: Tensor, out: Tensor) -> Tensor:
        """Write ``[v, _norm_scale · ‖v‖²]`` to ``out`` for each centered sample v."""
        batch_size = max(1, self._max_tile_elements // 8 // samples.shape[1])
        for batch, centered in zip(
            samples.split(batch_size), out[:, :-1].split(batch_size), strict=True
        ):
            torch.sub(batch, self._center, out=centered)
        out[:, -1] = (
            torch.linalg.vector_norm(out[:, :-1], dim=1).square_().mul_(self._norm_scale)
        )
        return out


def _find_smallest(values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the ``count`` smallest values per row and their columns, unsorted."""
    # A minimum is much faster than topk. So extract a few minima one by one, which
    # overwrites values, or group the columns: the smallest values all lie in the count
    # groups with the smallest minima.
    n_rows, n_columns = values.shape
    count = min(count, n_columns)
    if values.is_cpu and count <= 4:
        array, row_indices = values.numpy(), np.arange(n_rows)
        smallest, columns = (
            np.empty((count, n_rows), array.dtype),
            np.empty((count, n_rows), np.int64),
        )
        for minima, column in zip(smallest, columns, strict=True):
            minima[:] = array[row_indices, array.argmin(axis=1, out=column)]
            array[row_indices, column] = np.inf
        return torch.from_numpy(smallest.T), torch.from_numpy(columns.T)
    group_size = next(
        (
            size
            for size in (16, 8, 4)
            if n_columns % size == 0 and n_columns >= 4 * size * count
        ),
        0,
    )
    if group_size:
        groups = _find_smallest(values.view(n_rows, group_size, -1).amin(dim=1), count)[1]
        offsets = torch.arange(0, n_columns, n_columns // group_size, device=values.device)
        group_columns = (offsets[:, None] + groups[:, None]).flatten(1)
        minima, kept = _find_smallest(values.gather(1, group_columns), count)
        return minima, group_columns.gather(1, kept)
    if not values.is_cpu:
        return values.topk(count, largest=False, sorted=False)
    kept = torch.from_numpy(values.numpy().argpartition(count - 1, axis=1)[:, :count])
    return values.gather(1, kept), kept


def _compute_distances(x: Tensor, z: Tensor, indices: Tensor) -> Tensor:
    """Return the float64 distances from each ``x[i]`` to ``z[indices[i]]``."""
    (n, k), p = indices.shape, x.shape[1]
    max_pairs = max(1, TILE_LIMITS[x.device.type][0] // 8 // p)
    if k > max_pairs:
        return torch.cat(
            [_compute_distances(x, z, batch) for batch in indices.split(max_pairs, dim=1)],
            dim=1,
        )
    batch_size = min(n, max_pairs // k)
    # Reuse the buffers: allocating per batch would cost more than the arithmetic.
    candidates, deltas = (
        z.new_empty(batch_size * k, p),
        z.new_empty(batch_size, k, p, dtype=torch.float64),
    )
    distances = deltas.new_empty(n, k)
    index_batches = indices.flatten().split(batch_size * k)
    batches = (
        x.double()[:, None].split(batch_size),
        index_batches,
        distances.split(batch_size),
    )
    for queries, flat_indices, out in zip(*batches, strict=True):
        if len(queries) < batch_size:
            candidates, deltas = (candidates[: len(flat_indices)], deltas[: len(queries)])
        deltas.view_as(candidates).copy_(
            torch.index_select(z, 0, flat_indices, out=candidates)
        )
        torch.linalg.vector_norm(deltas.sub_(queries), dim=2, out=out)
    return distances
