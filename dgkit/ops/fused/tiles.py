"""Shared by the fused kernels: masked tile access, float16 splitting and launch settings."""

from contextlib import AbstractContextManager

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

MIN_PROGRAM_COUNT = 2048
"""Enough programs that the last wave on a large GPU wastes little time."""
LAUNCH_OPTIONS = {"enable_fp_fusion": True}


@triton.jit
def load_tile(
    matrix: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
) -> tl.tensor:
    """Load ``rows`` × ``columns`` of a contiguous matrix, with zeros out of bounds."""
    mask = (rows < row_count)[:, None] & (columns < column_count)[None, :]
    offsets = rows.to(tl.int64)[:, None] * column_count + columns[None, :]
    return tl.load(matrix + offsets, mask=mask, other=0.0)


@triton.jit
def store_tile(
    matrix: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    values: tl.tensor,
) -> None:
    """Store the ``values`` that are in bounds; the inverse of ``load_tile``."""
    mask = (rows < row_count)[:, None] & (columns < column_count)[None, :]
    offsets = rows.to(tl.int64)[:, None] * column_count + columns[None, :]
    tl.store(matrix + offsets, values, mask=mask)


def split_float16(values: Tensor) -> tuple[Tensor, Tensor]:
    """Return float16 high and low parts, whose sum has 22 bits of ``values``."""
    high = values.half()
    return high, (values - high).half()


def pad_to_multiple(values: Tensor, multiple: int, fill_value: float = 0.0) -> Tensor:
    """Return a contiguous tensor whose last dimension is a multiple of ``multiple``."""
    padding = -values.shape[-1] % multiple
    return (pad(values, (0, padding), value=fill_value) if padding else values).contiguous()


def get_tile_size(size: int, max_size: int) -> int:
    """Return the power of two that covers ``size``, from ``tl.dot``'s minimum of 16."""
    return min(max_size, max(16, triton.next_power_of_2(size)))


def has_large_shared_memory(tensor: Tensor) -> bool:
    """Return whether a program can use 227 KB of shared memory, or only 99 KB."""
    return tensor.is_cuda and torch.cuda.get_device_capability(tensor.device) == (9, 0)


def select_cuda_device(tensor: Tensor) -> AbstractContextManager:
    """Make the GPU of ``tensor`` the current device, on which Triton launches."""
    return torch.cuda.device(tensor.get_device())
