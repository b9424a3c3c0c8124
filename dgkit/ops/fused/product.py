"""The Gaussian kernel times a matrix in one launch: no tile of the Gram matrix is stored.

A float32 operand is split into a high and a low float16 part. Three tensor-core products
then have float32's accuracy. Float64 operands are multiplied as they are.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from dgkit.ops.fused import tiles
from dgkit.ops.fused.tiles import load_tile, store_tile

# These scales keep the low parts out of float16's subnormal range.
_OPERAND_SCALE, _LOG2_VALUE_SCALE = 256, 14
_INVERSE_DOT_SCALE = tl.constexpr(1 / _OPERAND_SCALE**2)
_CHUNK_SIZE = tl.constexpr(8192)
"""The number of terms in a float32 partial sum; the partial sums are added in float64."""


@triton.jit
def _load_parts(matrix: tl.tensor, row: tl.tensor, column: tl.tensor) -> tuple:
    """Load the high and the low part of a tile. Float64 has no low part."""
    high = matrix.load([row, column])
    low = high
    if high.dtype == tl.float16:
        low = matrix.load([row, column + matrix.shape[1] // 2])
    return high, low


@triton.jit
def _add_product(
    a_high: tl.tensor,
    a_low: tl.tensor,
    b_high: tl.tensor,
    b_low: tl.tensor,
    total: tl.tensor,
) -> tl.tensor:
    """Return ``total + a @ b.T``. Tensor cores truncate, so the small terms come first."""
    if a_high.dtype == tl.float16:
        total = tl.dot(a_high, b_low.T, tl.dot(a_low, b_high.T, total))
    return tl.dot(a_high, b_high.T, total, out_dtype=total.dtype)


@triton.jit(do_not_specialize=["x_count", "column_count"])
def _compute_product(
    x: tl.tensor,
    z: tl.tensor,
    x_biases: tl.tensor,
    z_biases: tl.tensor,
    weights: tl.tensor,
    ranges: tl.tensor,
    sums: tl.tensor,
    x_count: tl.tensor,
    column_count: tl.tensor,
    DEPTH: tl.constexpr,
    GROUP_SIZE: tl.constexpr,
) -> None:
    """One program: a tile of x, one group of weight columns, and one span of z."""
    BLOCK_M: tl.constexpr = x.block_shape[0]
    BLOCK_N: tl.constexpr = z.block_shape[0]
    BLOCK_K: tl.constexpr = z.block_shape[1]
    first_row, group, span = tl.program_id(0) * BLOCK_M, tl.program_id(1), tl.program_id(2)
    rows = first_row + tl.arange(0, BLOCK_M)
    columns = group * GROUP_SIZE + tl.arange(0, GROUP_SIZE)
    sums += span.to(tl.int64) * x_count * column_count
    start, stop = tl.load(ranges + 2 * group), tl.load(ranges + 2 * group + 1)
    span_size = tl.cdiv(stop - start, tl.num_programs(2) * BLOCK_N) * BLOCK_N
    start += span * span_size
    stop = tl.minimum(stop, start + span_size)
    x_bias = tl.load(x_biases + rows, mask=rows < x_count, other=0.0)
    if DEPTH == BLOCK_K:
        x_high, x_low = _load_parts(x, first_row, 0)
    for chunk in range(start, stop, _CHUNK_SIZE):
        total = tl.zeros((BLOCK_M, GROUP_SIZE), x_bias.dtype)
        for index in range(chunk, tl.minimum(stop, chunk + _CHUNK_SIZE), BLOCK_N):
            z_rows = tl.multiple_of(index, BLOCK_N) + tl.arange(0, BLOCK_N)
            dots = tl.zeros((BLOCK_M, BLOCK_N), x_bias.dtype)
            if DEPTH == BLOCK_K:
                dots = _add_product(x_high, x_low, *_load_parts(z, index, 0), dots)
            else:
                for k in range(0, DEPTH, BLOCK_K):
                    a_high, a_low = _load_parts(x, first_row, k)
                    dots = _add_product(a_high, a_low, *_load_parts(z, index, k), dots)
            exponents = dots * _INVERSE_DOT_SCALE + tl.load(z_biases + z_rows)[None, :]
            values = tl.exp2(exponents + x_bias[:, None])
            if GROUP_SIZE == 1:
                weight_row = weights + group.to(tl.int64) * tl.cdiv(z.shape[0], 256) * 256
                total += tl.sum(values * tl.load(weight_row + z_rows)[None, :], 1)[:, None]
            else:
                w_high, w_low = _load_parts(weights, group * GROUP_SIZE, index)
                high = values.to(w_high.dtype)
                low = (values - high).to(w_high.dtype)
                total += _add_product(high, low, w_high, w_low, tl.zeros_like(total))
        previous = load_tile(sums, rows, columns, x_count, column_count)
        store_tile(sums, rows, columns, x_count, column_count, previous + total)
        tl.debug_barrier()


def prepare_operand(points: Tensor) -> Tensor:
    """Return the scaled ``points`` in the layout that ``compute_fused_product`` reads.

    The caller guarantees that one of the two operands is near the origin. A coordinate of the
    other that float16 cannot hold then has a kernel value of 0, so it can be clamped.
    """
    scaled = points * _OPERAND_SCALE
    if points.dtype == torch.float32:
        scaled.clamp_(-65000, 65000)
    depth = points.shape[1]
    return _concatenate_parts(scaled, tiles.get_tile_size(depth, 128))


def _concatenate_parts(matrix: Tensor, column_multiple: int) -> Tensor:
    matrix = tiles.pad_to_multiple(matrix, column_multiple)
    if matrix.dtype == torch.float64:
        return matrix
    return torch.cat(tiles.split_float16(matrix), dim=1)


def compute_fused_product(
    x: Tensor, z: Tensor, x_biases: Tensor, z_biases: Tensor, weights: Tensor
) -> Tensor:
    """Return ``exp2(x @ z.T + x_biases[:, None] + z_biases) @ weights`` in float64.

    ``x`` and ``z`` come from ``prepare_operand``. The precision is that of the biases.
    """
    dtype, column_count = x_biases.dtype, weights.shape[1]
    depth = x.shape[1] // (2 if dtype == torch.float32 else 1)
    weights = weights.T.to(torch.float64, memory_format=torch.contiguous_format)
    scales = weights.abs().amax(dim=1, keepdim=True).clamp_(min=1e-290)
    weights = (weights * (2**_LOG2_VALUE_SCALE / scales)).to(dtype)
    # Columns with disjoint nonzero ranges, such as group means, need no second product.
    group_size, ranges = 1, _find_nonzero_ranges(weights, 1)
    if int(ranges.diff().sum()) > 1.5 * len(z):
        group_size = tiles.get_tile_size(column_count, 64 if dtype == torch.float32 else 32)
        ranges = _find_nonzero_ranges(weights, group_size)
    block_m, block_n, block_k, options = _select_tiles(x, depth, group_size)
    weight_tiles = (
        tiles.pad_to_multiple(weights, 256)
        if group_size == 1
        else TensorDescriptor.from_tensor(
            _concatenate_parts(weights, 256), [group_size, block_n]
        )
    )
    grid = triton.cdiv(len(x), block_m), len(ranges)
    span_count = max(1, min(tiles.MIN_PROGRAM_COUNT // (grid[0] * grid[1]), len(z) // 512))
    sums = x.new_zeros(span_count, len(x), column_count, dtype=torch.float64)
    with tiles.select_cuda_device(x):
        _compute_product[*grid, span_count](
            TensorDescriptor.from_tensor(x, [block_m, block_k]),
            TensorDescriptor.from_tensor(z, [block_n, block_k]),
            x_biases.contiguous(),
            tiles.pad_to_multiple(z_biases + _LOG2_VALUE_SCALE, 256, -torch.inf),
            *(weight_tiles, ranges, sums, len(x), column_count),
            DEPTH=depth,
            GROUP_SIZE=group_size,
            **options | tiles.LAUNCH_OPTIONS,
        )
    return sums.sum(dim=0).mul_(scales.T / 4**_LOG2_VALUE_SCALE)


def _select_tiles(x: Tensor, depth: int, group_size: int) -> tuple[int, int, int, dict]:
    """Return the tile's rows of x, rows of z and features, and the launch options."""
    if x.dtype == torch.float64:
        return 64, 64, min(depth, 32), {"num_warps": 4, "num_stages": 2}
    if not tiles.has_large_shared_memory(x):
        return 64, 64, min(depth, 64), {"num_warps": 4, "num_stages": 2}
    return 128, 64, depth if depth <= 128 else 64, {"num_warps": 8, "num_stages": 3}


def _find_nonzero_ranges(weights: Tensor, group_size: int) -> Tensor:
    """Return (start, stop) of the nonzero columns in each group of rows of ``weights``."""
    is_nonzero = tiles.pad_to_multiple(weights != 0, 256).unflatten(1, (-1, 256)).any(dim=2)
    groups = tiles.pad_to_multiple(is_nonzero.T, group_size).unflatten(1, (-1, group_size))
    is_used = groups.any(dim=2).byte()
    start, stop = is_used.argmax(dim=0), len(is_used) - is_used.flip(0).argmax(dim=0)
    return 256 * torch.stack([start, stop * is_used.amax(dim=0)], dim=1).int()
