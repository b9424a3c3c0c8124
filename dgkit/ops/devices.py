"""Select a device, copy arrays to it, and distribute calls over CPU cores."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from dgkit.errors import InputError
from dgkit.ops.modes import use_default_modes

CPU = torch.device("cpu")
_MIN_GPU_FLOP_COUNT = 3e11
"""Two CPU cores finish fewer operations in about the time that CUDA takes to initialize."""


def resolve_device(
    device: str | torch.device = "auto", flop_count: float = math.inf
) -> torch.device:
    """Return the torch device that a ``device`` parameter selects.

    Parameters
    ----------
    device : str or torch.device
        ``"auto"`` is the environment variable ``DGKIT_DEVICE`` if that is set. Otherwise it
        is a GPU that this build of torch supports, or the CPU if there is none.
    flop_count : float
        The size of the workload. For a small one, ``"auto"`` is the CPU, and CUDA stays
        uninitialized.

    Returns
    -------
    torch.device
        The CPU or a CUDA device.
    """
    name = str(device)
    if name == "auto":
        name = os.environ.get("DGKIT_DEVICE") or name
    if name == "cpu" or (name == "auto" and flop_count < _MIN_GPU_FLOP_COUNT):
        return CPU
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [f"cuda:{index}" for index in range(gpu_count) if _is_supported(index)]
    if gpus and _is_supported(torch.cuda.current_device()):
        gpus.insert(0, "cuda")
    if name == "auto":
        return torch.device(gpus[0]) if gpus else CPU
    if name not in gpus:
        reason = " This build of torch does not support the GPU." * (gpu_count > len(gpus))
        choices = ", ".join(["auto", "cpu", *gpus])
        raise InputError(
            f"device {name!r} is not available; choose from: {choices}.{reason}"
        )
    return torch.device(name)


def count_pairwise_flops(x_count: int, z_count: int, feature_count: int) -> int:
    """Return the cost of all pairwise distances; processing one counts as 32 features."""
    return 2 * x_count * z_count * (feature_count + 32)


def _is_supported(gpu_index: int) -> bool:
    """Return whether torch has machine code for the GPU, or PTX that compiles for it."""
    capability = torch.cuda.get_device_capability(gpu_index)
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not targets or any(  # A ROCm build lists no CUDA targets.
        (int(major), int(minor)) <= capability
        and (code_type == "compute" or int(major) == capability[0])
        for code_type, major, minor in targets
    )


def to_tensor(array: np.ndarray, device: torch.device | str = CPU) -> torch.Tensor:
    """Convert an array to a tensor, without waiting for queued GPU work.

    Parameters
    ----------
    array : ndarray
        The array. On the CPU it is copied only if it is read-only or not contiguous.
    device : torch.device or str
        The device of the result; by default the CPU.

    Returns
    -------
    Tensor
        With the shape and dtype of ``array``.
    """
    is_shareable = (
        array.flags.c_contiguous
        and array.flags.writeable
        and min(array.strides, default=0) >= 0
    )
    tensor = torch.from_numpy(array if is_shareable else array.copy())
    return tensor.to(device, non_blocking=True)


def copy_to_device(values: Any, like: torch.Tensor, dtype: Any = None) -> torch.Tensor:
    """Return ``values`` on the device of ``like``, without waiting for queued GPU work."""
    return torch.as_tensor(values, dtype=dtype, device=getattr(values, "device", CPU)).to(
        like.device, non_blocking=like.is_cuda
    )


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Run GPU convolutions in float32. By default cuDNN rounds their inputs to 11 bits."""
    convolution = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    previous, convolution.fp32_precision = convolution.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolution.fp32_precision = previous


@use_default_modes()
def map_over_cores(function: Callable, items: Iterable, workers: int) -> list[Any]:
    """Apply ``function`` to each item in parallel, with one torch thread per call.

    This is faster than multithreading within LAPACK routines that scale poorly.

    Parameters
    ----------
    function : callable
        Called with one item.
    items : iterable
        The arguments.
    workers : int
        The maximum number of concurrent calls, capped at ``torch.get_num_threads()``.

    Returns
    -------
    list
        The results, in the order of ``items``.
    """
    thread_count = torch.get_num_threads()
    if min(thread_count, workers) <= 1:
        return list(map(function, items))
    if torch.cuda.is_initialized():
        # torch loads CUDA's linear algebra lazily, and raises on concurrent first calls.
        torch.linalg.eigvalsh(torch.ones(1, 1, device="cuda"))
    try:
        with ThreadPoolExecutor(
            min(thread_count, workers), "", torch.set_num_threads, (1,)
        ) as pool:
            return list(pool.map(function, items))
    finally:
        torch.set_num_threads(thread_count)
