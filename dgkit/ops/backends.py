"""Choose between torch's operations and the fused Triton kernels."""

import importlib.util
import os
import shutil
from functools import cache

import torch
from torch import Tensor

from dgkit.errors import InputError, check_choice


def should_use_triton(backend: str, tensor: Tensor) -> bool:
    """Return whether ``backend`` selects a fused kernel for ``tensor``.

    ``"auto"`` selects it if ``DGKIT_BACKEND=triton`` and Triton supports the device.
    """
    check_choice("backend", backend, ["auto", "torch", "triton"])
    is_required = backend == "triton"
    if backend == "auto":
        backend = os.environ.get("DGKIT_BACKEND") or "torch"
        check_choice("DGKIT_BACKEND", backend, ["torch", "triton"])
    if backend == "torch":
        return False
    is_interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    requirement = _find_missing_requirement(tensor.device, is_interpreted)
    if requirement and is_required:
        raise InputError(f"backend='triton' requires {requirement}.")
    return not requirement


@cache
def _find_missing_requirement(device: torch.device, is_interpreted: bool) -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "the triton package: pip install triton"
    if is_interpreted:
        return None if device.type == "cpu" else "CPU tensors with TRITON_INTERPRET=1"
    if device.type != "cuda":
        return "tensors on a GPU, or TRITON_INTERPRET=1"
    if torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0):
        return "an NVIDIA GPU of compute capability 8.0 or later"
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "a C compiler (gcc, clang or $CC), with which Triton builds its launcher"
    return None
