"""The nuclear norm of a centered kernel block."""

import warnings
from functools import partial

import numpy as np
import torch
from joblib import cpu_count
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from dgkit.ops.kernels import GaussianBlocks, compute_direct_kernel
from dgkit.ops.lanczos import estimate_nuclear_norm
from dgkit.ops.memory import get_free_memory
from dgkit.ops.modes import use_default_modes
from dgkit.ops.products import compute_inner_products

# The norm is exact if the shorter dimension is at most 600, or at most 128 in a block of
# 2**24 entries or more.
_MAX_EXACT_SIZE, _MAX_EXACT_SIZE_IF_LARGE, _LARGE_ENTRY_COUNT = 600, 128, 2**24
# A larger block is stored only on the CPU, and only within a quarter of the free memory.
_MAX_STORED_BYTES = {"cpu": 2**29, "cuda": 2**32}
# The exact norm holds the block, a centered copy, a Gram matrix and LAPACK's workspace.
_EXACT_BYTES_PER_ENTRY = 64
_PANEL_ENTRY_COUNT = {"cpu": 2**20, "cuda": 2**26}


@use_default_modes()
def block_nuclear_norm(blocks: GaussianBlocks, first: slice, second: slice) -> float:
    """Compute :func:`centred_nuclear_norm` of a kernel block in bounded memory.

    If both dimensions exceed 600, or 128 in a block of 2²⁴ entries or more, the norm is
    estimated within 2%. The estimate uses a few dozen products with the block, by Lanczos
    quadrature from a fixed random start. If that does not converge, the norm is computed
    exactly; or, if the block does not fit in memory, the estimate is returned with a
    ``ConvergenceWarning``.

    Parameters
    ----------
    blocks : GaussianBlocks
        The kernel of one set of samples with itself.
    first, second : slice
        The rows and the columns of the block, each with a start and a stop.

    Returns
    -------
    float
        The nuclear norm of the centered ``blocks(first, second)``.

    Examples
    --------
    >>> x = torch.randn(1800, 8, generator=torch.Generator().manual_seed(0))
    >>> blocks = GaussianBlocks(x, None, 16.0, torch.float64)
    >>> halves = slice(0, 900), slice(900, 1800)
    >>> exact = centred_nuclear_norm(blocks(*halves))
    >>> abs(block_nuclear_norm(blocks, *halves) / exact - 1) < 0.02
    True
    """
    short_slice, long_slice = sorted(
        (first, second), key=lambda indices: indices.stop - indices.start
    )
    n_columns, n_rows = (
        short_slice.stop - short_slice.start,
        long_slice.stop - long_slice.start,
    )
    if n_columns <= (
        _MAX_EXACT_SIZE
        if n_columns * n_rows < _LARGE_ENTRY_COUNT
        else _MAX_EXACT_SIZE_IF_LARGE
    ):
        return centred_nuclear_norm(blocks(first, second))
    device = blocks.device
    stored = _allocate_block(n_rows, n_columns, device)
    squared_norm, column_sums = (
        0.0,
        torch.zeros(n_columns, dtype=torch.float64, device=device),
    )
    panel_rows = max(64, _PANEL_ENTRY_COUNT[device.type] // n_columns)
    for offset in range(0, n_rows, panel_rows):
        start = long_slice.start + offset
        panel = blocks(slice(start, min(start + panel_rows, long_slice.stop)), short_slice)
        panel -= panel.mean(dim=1, keepdim=True)
        if not offset:
            # Subtract approximate column means, which would otherwise exhaust float32's
            # precision.
            approximate_means = panel.mean(dim=0)
        panel -= approximate_means
        column_sums += panel.sum(dim=0)
        if stored is not None:
            stored[offset : offset + panel_rows] = panel
        squared_norm += float(panel.square_().sum())
    centered_squared_norm = squared_norm - float(column_sums @ column_sums) / n_rows
    # Entries this small are within float64's rounding error.
    if centered_squared_norm < 1e-26 * n_columns * n_rows:
        return 0.0

    def multiply_block(vectors: Tensor, is_transposed: bool) -> Tensor:
        vectors = _center_rows(vectors)
        if stored is None:
            rows, columns = (
                (short_slice, long_slice) if is_transposed else (long_slice, short_slice)
            )
            return _center_rows(blocks.product(vectors.T, rows, columns).T).float()
        if is_transposed:
            return _center_rows(compute_inner_products(vectors, stored.T))
        return _center_rows(compute_inner_products(stored, vectors).T)

    probe_count = 16 if n_columns < 2000 else 32
    if n_columns * n_rows > 2**27:
        # More vectors save few steps, and are cheap only on a GPU.
        probe_count = 16 if device.type == "cpu" else 64
    generator = torch.Generator().manual_seed(0)
    estimate, is_converged = estimate_nuclear_norm(
        partial(multiply_block, is_transposed=False),
        partial(multiply_block, is_transposed=True),
        lambda: torch.randn(
            probe_count, n_columns, dtype=torch.float32, generator=generator
        ).to(device),
        centered_squared_norm,
        squared_norm_error=1e-6 * squared_norm,
    )
    if not is_converged:
        if _EXACT_BYTES_PER_ENTRY * n_columns * n_rows < get_free_memory(device):
            return centred_nuclear_norm(blocks(first, second))
        warnings.warn(
            f"The nuclear norm of a {n_rows} × {n_columns} kernel block did not "
            "converge, so its error may exceed 2%. The exact norm needs about "
            f"{_EXACT_BYTES_PER_ENTRY * n_columns * n_rows / 1e9:,.1f} GB of free "
            "memory.",
            ConvergenceWarning,
            stacklevel=4,
        )
    # The Cauchy–Schwarz bound caps an estimate that consists of rounding error.
    return min(estimate, (n_columns * centered_squared_norm) ** 0.5)


def _allocate_block(
    row_count: int, column_count: int, device: torch.device
) -> Tensor | None:
    """Return storage for a float32 block, or ``None`` if each product must recompute it.

    The choice changes the estimate only by rounding.
    """
    shape, byte_count = (row_count, column_count), 4 * row_count * column_count
    is_large = byte_count > _MAX_STORED_BYTES[device.type]
    if device.type != "cpu":
        return None if is_large else torch.empty(shape, dtype=torch.float32, device=device)
    if is_large:
        # Parallel workers allocate at the same time, so each gets its fraction of the cores.
        core_count = cpu_count(only_physical_cores=True)
        core_fraction = min(1, torch.get_num_threads() / core_count)
        if byte_count > core_fraction * get_free_memory() / 4:
            return None
    # NumPy requests huge pages, which are faster to fill and read.
    return torch.from_numpy(np.empty(shape, np.float32))


def compute_small_block_norms(
    x: Tensor, bandwidth: float, rows: Tensor, columns: Tensor
) -> Tensor:
    """Return :func:`centred_nuclear_norm` of each block ``K(x[rows[i]], x[columns[i]])``.

    One batched SVD replaces a Python call per block. ``rows`` and ``columns`` are index
    tensors of shapes (blocks, n) and (blocks, n').
    """
    blocks = compute_direct_kernel(x[rows], x[columns], bandwidth)
    for axis in (1, 2):
        blocks -= blocks.mean(dim=axis, keepdim=True)
    return torch.linalg.svdvals(blocks).sum(dim=1)


def _center_rows(rows: Tensor) -> Tensor:
    return (rows - rows.mean(dim=1, keepdim=True)).contiguous()


@use_default_modes()
def centred_nuclear_norm(block: Tensor) -> float:
    """Compute the sum of a matrix's singular values, after centering rows and columns.

    The singular values come from the smaller of the two Gram matrices, which is several
    times faster than an SVD but less accurate for the smallest. A float32 result is used only
    if that error is below 1e-4 of the sum. In float64, singular values below 1e-7 of the
    largest are dropped.

    Parameters
    ----------
    block : Tensor of shape (n, n')
        The matrix, in float32 or float64.

    Returns
    -------
    float
        The nuclear norm.

    Examples
    --------
    >>> round(centred_nuclear_norm(torch.eye(4, dtype=torch.float64)), 9)
    3.0
    """
    wide = block if len(block) <= block.shape[1] else block.T
    centered = (wide - wide.mean(dim=0)).contiguous()
    centered -= centered.mean(dim=1, keepdim=True)
    eigenvalues = torch.linalg.eigvalsh(compute_inner_products(centered, centered)).double()
    if block.dtype == torch.float64:
        return float(eigenvalues[eigenvalues > 1e-14 * eigenvalues[-1]].sqrt().sum())
    singular_values = eigenvalues.clamp(min=0).sqrt()
    rounding_errors = (
        singular_values.square() + 1e-7 * eigenvalues[-1]
    ).sqrt() - singular_values
    if rounding_errors.sum() < 1e-4 * singular_values.sum():
        return float(singular_values.sum())
    return centred_nuclear_norm(block.double())
