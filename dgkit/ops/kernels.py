r"""The Gaussian kernel :math:`k(x, z) = \exp(-\|x - z\|^2 / h)`, one tile at a time."""

import math
from functools import cached_property

import torch
from torch import Tensor

from dgkit.errors import InputError, check_number
from dgkit.ops.backends import should_use_triton
from dgkit.ops.modes import use_default_modes
from dgkit.ops.products import compute_inner_products

# A square tile of this size fits in a CPU's cache, or saturates a GPU.
_TILE_SIZE = {"cpu": 512, "cuda": 8192}

# Expanding ‖x − z‖² into ‖x‖² + ‖z‖² − 2x·z puts an error of about eps·‖x‖² into the
# exponent. Up to these squared norms, in units of h, it stays near 1e-6 and 1e-9.
_MAX_SQUARED_NORM = {torch.float32: 16.0, torch.float64: 1e7}


class GaussianBlocks:
    """Blocks of the Gaussian kernel matrix between the samples in ``x`` and in ``z``.

    Both sets are centered on ``z`` and extended by two columns, so that one matrix product
    gives the exponents of a block. If both operands of a block are too far from that center
    for ``dtype``, it is computed from the original samples in higher precision.

    Parameters
    ----------
    x : Tensor of shape (n, p)
        The samples that index the rows.
    z : Tensor of shape (n', p), or None
        The samples that index the columns. ``None`` means ``x``.
    bandwidth : float
        The h in ``exp(−‖x − z‖² / h)``.
    dtype : torch.float32 or torch.float64
        The dtype of the blocks.
    """

    @use_default_modes()
    def __init__(self, x: Tensor, z: Tensor | None, bandwidth: float, dtype: torch.dtype):
        self._x, self._z = x, x if z is None else z
        self._bandwidth, self._dtype, self.device = bandwidth, dtype, x.device
        center = compute_robust_center(self._z)
        # The scale turns exp into the faster exp2.
        scale = math.sqrt(2 / (bandwidth * math.log(2)))
        self._left, self._x_norms = _extend_operand(x, center, scale, dtype)
        if z is None:
            self._right, self._z_norms = self._left.clone(), self._x_norms
        else:
            self._right, self._z_norms = _extend_operand(z, center, scale, dtype)
        self._right[:, -2:] = self._right[:, -2:].flip(1)

    @use_default_modes()
    def __call__(self, rows: slice = slice(None), columns: slice = slice(None)) -> Tensor:
        """Return the block ``K[rows, columns]``."""
        if self._is_expansion_accurate(rows, columns):
            return compute_inner_products(self._left[rows], self._right[columns]).exp2_()
        x, z = self._x[rows], self._z[columns]
        if self._dtype == torch.float32:
            return GaussianBlocks(x, z, self._bandwidth, torch.float64)().float()
        return compute_direct_kernel(x, z, self._bandwidth)

    @use_default_modes()
    def product(
        self,
        weights: Tensor,
        rows: slice = slice(None),
        columns: slice = slice(None),
        backend: str = "auto",
    ) -> Tensor:
        """Compute ``K[rows, columns] @ weights`` in tiles, as :func:`kernel_product` does.

        Parameters
        ----------
        weights : Tensor of shape (n_columns, r)
            One row for each selected column of K.
        rows, columns : slice
            The block of K; by default all of it.
        backend : {"auto", "torch", "triton"}
            As in :func:`kernel_product`.

        Returns
        -------
        Tensor of shape (n_rows, r)
            In float64.
        """
        if should_use_triton(backend, self._x):
            if self._is_expansion_accurate(rows, columns):
                from dgkit.ops.fused.product import compute_fused_product

                left, right = self._fused_operands
                biases = self._left[rows, -2], self._right[columns, -1]
                return compute_fused_product(left[rows], right[columns], *biases, weights)
            if self._dtype == torch.float32:
                x, z = self._x[rows], self._z[columns]
                float64_blocks = GaussianBlocks(x, z, self._bandwidth, torch.float64)
                return float64_blocks.product(weights, backend=backend)
        row_range, column_range = range(len(self._x))[rows], range(len(self._z))[columns]
        is_symmetric = self._x is self._z and row_range == column_range
        row_tiles, column_tiles = (
            _split_into_tiles(index_range, _TILE_SIZE[self.device.type])
            for index_range in (row_range, column_range)
        )
        weight_tiles = [
            _trim_zero_columns(weights[relative_slice], self._dtype)
            for relative_slice, _ in column_tiles
        ]
        product = self._x.new_zeros(len(row_range), weights.shape[1], dtype=torch.float64)
        for i, (relative_slice, tile) in enumerate(row_tiles):
            for j in range(i if is_symmetric else 0, len(column_tiles)):
                block = self(tile, column_tiles[j][1])
                nonzero_columns, weight_tile = weight_tiles[j]
                product[relative_slice, nonzero_columns].add_(
                    compute_inner_products(block, weight_tile)
                )
                if is_symmetric and j > i:
                    nonzero_columns, weight_tile = weight_tiles[i]
                    product[column_tiles[j][0], nonzero_columns].add_(
                        compute_inner_products(weight_tile, block.T).T
                    )
        return product

    @cached_property
    def _fused_operands(self) -> tuple[Tensor, Tensor]:
        from dgkit.ops.fused.product import prepare_operand

        left = prepare_operand(self._left[:, :-2])
        return left, left if self._x is self._z else prepare_operand(self._right[:, :-2])

    def _is_expansion_accurate(self, rows: slice, columns: slice) -> bool:
        smaller_norm, larger_norm = sorted(
            (self._x_norms[rows].max(), self._z_norms[columns].max())
        )
        return smaller_norm <= _MAX_SQUARED_NORM[self._dtype] and larger_norm < 1e30


def compute_direct_kernel(x: Tensor, z: Tensor, bandwidth: float) -> Tensor:
    """Return ``K(x, z)`` in float64 from differences, which is slow but does not cancel."""
    mode = "donot_use_mm_for_euclid_dist"
    distances = torch.cdist(x.double(), z.double(), compute_mode=mode)
    return distances.square_().div_(-bandwidth).exp_()


def compute_robust_center(x: Tensor) -> Tensor:
    """Return the per-feature median of a subsample, which is robust to outliers."""
    return x[:: max(1, len(x) // 31)].median(dim=0).values


def _extend_operand(x: Tensor, center: Tensor, scale: float, dtype: torch.dtype) -> tuple:
    """Return ``[u, −‖u‖²/2, 1]`` and ``‖u‖²/2``, for ``u = scale · (x − center)``."""
    extended = x.new_ones(len(x), x.shape[1] + 2, dtype=dtype)
    compute_dtype = torch.promote_types(x.dtype, dtype)
    batch_size = max(1, (2**18 if x.is_cpu else 2**26) // x.shape[1])
    for batch, out in zip(x.split(batch_size), extended.split(batch_size), strict=True):
        out[:, :-2] = (batch.to(compute_dtype) - center).mul_(scale)
        out[:, -2] = out[:, :-2].square().sum(dim=1).div_(-2)
    return extended, extended[:, -2].neg().cpu().numpy()


@use_default_modes()
def kernel_product(
    x: Tensor,
    z: Tensor | None,
    weights: Tensor,
    bandwidth: float,
    dtype: torch.dtype | None = None,
    backend: str = "auto",
) -> Tensor:
    """Compute ``K(x, z) @ weights`` without storing ``K``.

    Columns of ``weights`` that are zero throughout a tile cost nothing there, so
    averaging over many groups is as cheap as over one if ``z`` is sorted by group.

    Parameters
    ----------
    x : Tensor of shape (n, p)
        The samples that index the rows of K.
    z : Tensor of shape (n', p), or None
        The samples that index the columns. ``None`` means ``x``, and halves the work by
        symmetry.
    weights : Tensor of shape (n', r)
        The matrix by which K is multiplied.
    bandwidth : float
        The h in ``exp(−‖x − z‖² / h)``.
    dtype : torch.float32 or torch.float64, optional
        The precision within a tile; by default that of ``x``.
    backend : {"auto", "torch", "triton"}
        ``"triton"`` fuses the distances, the exponential and the sums, and writes no tile.
        ``"auto"`` follows ``DGKIT_BACKEND``.

    Returns
    -------
    Tensor of shape (n, r)
        In float64, in which the tiles are summed. It has no gradient.

    Examples
    --------
    >>> x = torch.tensor([[0.0], [1.0]])
    >>> kernel_product(x, None, torch.eye(2), bandwidth=1.0).round(decimals=4).tolist()
    [[1.0, 0.3679], [0.3679, 1.0]]
    """
    dtype = dtype or torch.promote_types(x.dtype, torch.float32)
    _check_inputs(x, x if z is None else z, weights, bandwidth)
    if not len(x) or not weights.numel():
        return x.new_zeros(len(x), weights.shape[1], dtype=torch.float64)
    with torch.no_grad():
        return GaussianBlocks(x, z, bandwidth, dtype).product(weights, backend=backend)


def gram_matrix(x: Tensor, z: Tensor | None, bandwidth: float) -> Tensor:
    """Compute the full Gaussian kernel matrix ``K(x, z)``.

    Parameters
    ----------
    x : Tensor of shape (n, p)
        The samples that index the rows of K.
    z : Tensor of shape (n', p), or None
        The samples that index the columns. ``None`` means ``x``.
    bandwidth : float
        The h in ``exp(−‖x − z‖² / h)``.

    Returns
    -------
    Tensor of shape (n, n')
        In float64.
    """
    return GaussianBlocks(x, z, bandwidth, torch.float64)()


def _check_inputs(x: Tensor, z: Tensor, weights: Tensor, bandwidth: float) -> None:
    check_number("bandwidth", float(bandwidth), strict=True)
    shapes = [tuple(tensor.shape) for tensor in (x, z, weights)]
    if {*map(len, shapes)} != {2} or x.shape[1] != z.shape[1] or len(z) != len(weights):
        raise InputError(
            f"x, z and weights must have shapes (n, p), (n', p) and (n', r), not {shapes}."
        )


def _split_into_tiles(indices: range, tile_size: int) -> list[tuple[slice, slice]]:
    """Return each tile's slice relative to ``indices``, and its absolute slice."""
    relative_slices = [
        slice(start, start + tile_size) for start in range(0, len(indices), tile_size)
    ]
    return [
        (tile, slice(indices[tile].start, indices[tile].stop)) for tile in relative_slices
    ]


def _trim_zero_columns(weights: Tensor, dtype: torch.dtype) -> tuple[slice, Tensor]:
    """Return the slice that covers the nonzero columns, and those columns transposed."""
    columns = weights.any(dim=0).nonzero().flatten().tolist() or [0]
    column_slice = slice(columns[0], columns[-1] + 1)
    return column_slice, weights[:, column_slice].T.to(dtype).contiguous()
