"""Isolate dgkit's computations from torch's global modes."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_backends: Any = torch.backends
# A level at "none" inherits, so it shows its own value only after its parents are cleared.
_DEFAULT_PRECISIONS = (
    (_backends, "none"),
    (_backends.cudnn, "none"),
    (_backends.cuda.matmul, "ieee"),
    (_backends.mkldnn.matmul, "ieee"),
    (_backends.mkldnn.conv, "ieee"),
    (_backends.mkldnn.rnn, "ieee"),
)
_lock, _process_restorers = threading.Lock(), ExitStack()
_active_calls: list[ExitStack] = []


@contextmanager
def use_default_modes() -> Iterator[None]:
    """Run with torch's default dtype, device and precision, and restore the caller's.

    Autocast and inference mode are disabled; whether gradients are recorded is unchanged.
    Deterministic algorithms stay in use, but an operator without one only warns.
    The dtype, precision and determinism are shared by all threads, so the last concurrent
    call to exit restores them.
    """
    with ExitStack() as stack:
        with _lock:
            _active_calls.append(stack)
            stack.callback(_release_process_modes, stack)
            _reset_process_modes()
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
            # Leaving inference mode enables gradients.
            stack.enter_context(torch.no_grad())
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        yield


def _reset_process_modes() -> None:
    """Reset the process-wide modes. A mode at its default is not written to."""
    on_exit = _process_restorers.callback
    if torch.get_default_dtype() != torch.float32:
        on_exit(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
    if torch.get_deterministic_debug_mode() == 2:
        on_exit(torch.set_deterministic_debug_mode, "error")
        torch.set_deterministic_debug_mode("warn")
    if any(level.fp32_precision in ("tf32", "bf16") for level, _ in _DEFAULT_PRECISIONS):
        for level, precision in _DEFAULT_PRECISIONS:
            on_exit(setattr, level, "fp32_precision", level.fp32_precision)
            level.fp32_precision = precision
        # torch stores this setting separately, and raises if it contradicts the others.
        on_exit(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")


def _release_process_modes(call: ExitStack) -> None:
    with _lock:
        _active_calls.remove(call)
        if not _active_calls:
            _process_restorers.close()
