"""Candidate neighbors from float16 tensor cores, with a lower bound on all other distances.

The rows of z are partitioned into groups, one per (span, lane) of the kernel. For each query,
a group keeps its lowest distance bounds in registers, with the tile index packed into the
low mantissa bits, so the loop has no reduction across threads. All but the highest of those
are candidates, and the highest bounds the rest of the group.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from dgkit.ops.fused import tiles
from dgkit.ops.fused.tiles import store_tile

_TILES_PER_SPAN = tl.constexpr(256)
_PADDING_BOUND = tl.constexpr(1e37)


@triton.jit(do_not_specialize=["x_count"])
def _find_candidates(
    x: tl.tensor,
    z: tl.tensor,
    x_biases: tl.tensor,
    z_biases: tl.tensor,
    candidates: tl.tensor,
    bounds: tl.tensor,
    x_count: tl.tensor,
    DEPTH: tl.constexpr,
    SLOT_COUNT: tl.constexpr,
) -> None:
    """One program: a tile of queries against one span of z."""
    BLOCK_M: tl.constexpr = x.block_shape[0]
    BLOCK_N: tl.constexpr = z.block_shape[0]
    BLOCK_K: tl.constexpr = z.block_shape[1]
    first_row, span = tl.program_id(0) * BLOCK_M, tl.program_id(1)
    rows, lanes = first_row + tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_N)
    span_count = tl.num_programs(1)
    x_bias = tl.load(x_biases + rows, mask=rows < x_count, other=0.0)
    if DEPTH == BLOCK_K:
        x_tile = x.load([first_row, 0])
    first = tl.full((BLOCK_M, BLOCK_N), _PADDING_BOUND, tl.float32)
    second, last = first, first
    for tile in range(tl.cdiv(tl.cdiv(z.shape[0], BLOCK_N) - span, span_count)):
        index = (tile * span_count + span) * BLOCK_N
        if DEPTH == BLOCK_K:
            dots = tl.dot(x_tile, z.load([index, 0]).T)
        else:
            dots = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
            for k in range(0, DEPTH, BLOCK_K):
                dots = tl.dot(x.load([first_row, k]), z.load([index, k]).T, dots)
        bound = tl.load(z_biases + index + lanes)[None, :] - dots + x_bias[:, None]
        bits = (bound.to(tl.int32, bitcast=True) & -_TILES_PER_SPAN) | tile
        value = bits.to(tl.float32, bitcast=True)
        first, value = tl.minimum(first, value), tl.maximum(first, value)
        if SLOT_COUNT == 2:
            second, value = tl.minimum(second, value), tl.maximum(second, value)
        last = tl.minimum(last, value)
    columns, width = span * SLOT_COUNT * BLOCK_N + lanes, span_count * SLOT_COUNT * BLOCK_N
    store_tile(candidates, rows, columns, x_count, width, first)
    if SLOT_COUNT == 2:
        store_tile(candidates, rows, columns + BLOCK_N, x_count, width, second)
    offsets = rows.to(tl.int64) * span_count + span
    tl.store(bounds + offsets, tl.min(last, 1), mask=rows < x_count)


class FusedIndex:
    """The rows of ``z``, centered on ``center`` and scaled to float16's range."""

    def __init__(self, z: Tensor, center: Tensor):
        self._center = center
        centered = z - center
        max_norm = torch.linalg.vector_norm(centered, dim=1).max()
        # Queries can lie 64 times as far from the center as any row of z.
        self._scale = (1000 / max_norm).clamp_(1e-30, 1e30)
        self._z, biases = self._encode(centered, is_query=False)
        self._biases = tiles.pad_to_multiple(biases, 128, _PADDING_BOUND.value)

    def _encode(self, centered: Tensor, is_query: bool) -> tuple[Tensor, Tensor]:
        """Return the float16 operand, and ‖v‖²/2 less its share of the rounding error."""
        scaled = centered.mul_(self._scale).float()
        # With few features, neighbors are close relative to their norms: use 22 bits.
        if scaled.shape[1] <= 21:
            high, low = tiles.split_float16(scaled)
            operand = torch.cat([high, high, low] if is_query else [high, low, high], dim=1)
            error = 2**-19 + operand.shape[1] * 2**-22
        else:
            operand, error = scaled.half(), 2**-10 + (scaled.shape[1] + 8) * 2**-22
        norms = torch.linalg.vector_norm(scaled, dim=1)
        # The constant covers subnormal rounding. An overflow gives a bound that proves nothing.
        biases = norms.square().mul_((1 - error) / 2).sub_(2**-20)
        biases = biases.where(norms < 65000, -_PADDING_BOUND.value)
        multiple = tiles.get_tile_size(operand.shape[1], 64)
        return tiles.pad_to_multiple(operand.nan_to_num_(), multiple), biases

    def find_candidates(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return ``count`` row indices per query, and a bound on other squared distances."""
        x, x_biases = self._encode(x - self._center, is_query=True)
        block_m, block_n, block_k, options = _select_tiles(x)
        slot_count, tile_count = 1 if count <= 8 else 2, triton.cdiv(len(self._z), block_n)
        row_tile_count = triton.cdiv(len(x), block_m)
        span_count = max(
            triton.cdiv(tile_count, _TILES_PER_SPAN.value),
            min(max(count // 2, 256 // row_tile_count), tile_count),
        )
        candidates = x_biases.new_empty(len(x), span_count * slot_count * block_n)
        bounds = x_biases.new_empty(len(x), span_count)
        with tiles.select_cuda_device(x):
            _find_candidates[row_tile_count, span_count](
                TensorDescriptor.from_tensor(x, [block_m, block_k]),
                TensorDescriptor.from_tensor(self._z, [block_n, block_k]),
                *(x_biases, self._biases, candidates, bounds, len(x)),
                DEPTH=x.shape[1],
                SLOT_COUNT=slot_count,
                **options | tiles.LAUNCH_OPTIONS,
            )
        lowest, columns = candidates.topk(count, largest=False, sorted=False)
        tile = lowest.view(torch.int32) % _TILES_PER_SPAN.value
        span, lane = columns // (slot_count * block_n), columns % block_n
        indices = (tile * span_count + span) * block_n + lane
        # Packing the tile index changed each bound by less than 2⁻¹⁵ of its value.
        bound = torch.minimum(lowest.amax(dim=1), bounds.amin(dim=1)).double()
        bound *= 2 * (1 - 2**-14) / self._scale.double().square()
        return indices.clamp_(max=len(self._z) - 1), bound


def _select_tiles(x: Tensor) -> tuple[int, int, int, dict]:
    """Return the tile's queries, rows of z and features, and the launch options."""
    return 64, 64, min(x.shape[1], 64), {"num_warps": 4, "num_stages": 3}
