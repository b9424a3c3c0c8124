"""Checks on tensor shapes and values that do not make a training step wait for the GPU."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from dgkit.errors import InputError

_pending: ContextVar[dict[str, Tensor] | None] = ContextVar("pending", default=None)


def raise_if_any(is_invalid: Tensor, message: str) -> None:
    """Raise ``InputError`` if any element is true; on a GPU, when ``defer_checks`` exits."""
    pending, has_failed = _pending.get(), is_invalid.any()
    if (pending is None or has_failed.is_cpu) and has_failed:
        raise InputError(message)
    if pending is not None:
        pending[message] = has_failed | pending.get(message, False)


@contextmanager
def defer_checks() -> Iterator[None]:
    """Accumulate the conditions of ``raise_if_any`` on the GPU, and read them on exit."""
    pending: dict[str, Tensor] = {}
    token = _pending.set(pending)
    try:
        yield
    finally:
        _pending.reset(token)
    for message, has_failed in pending.items():
        raise_if_any(has_failed, message)


def check_tensors[**P, R](
    *,
    codes: dict[str, str | None] | None = None,
    probabilities: str | None = None,
    **patterns: str,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function raise ``InputError`` for invalid tensor arguments.

    Parameters
    ----------
    codes : dict, optional
        For each argument of integer codes, the axis that they index, or ``None``.
    probabilities : str, optional
        An argument that holds a probability distribution along its last axis.
    **patterns : str
        The axes of each argument, such as ``"n, classes"``. Axes with one name must have
        one size, so nothing broadcasts. A leading ``...`` stands for any number of axes.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        parameter_names = list(inspect.signature(function).parameters)
        pattern_items = tuple(patterns.items())

        @functools.wraps(function)
        def call_checked(*args: P.args, **kwargs: P.kwargs) -> R:
            arguments: dict = dict(zip(parameter_names, args, strict=False)) | kwargs
            shapes = [_get_shape(name, arguments.get(name)) for name in patterns]
            sizes = _match_shapes(pattern_items, *shapes)
            for name, axis in (codes or {}).items():
                _check_codes(name, arguments[name], sizes[axis] if axis else None)
            if probabilities:
                values = arguments[probabilities].detach()
                # The tolerance admits a softmax in bfloat16.
                raise_if_any(
                    (values.amin(dim=-1) < 0) | ((values.sum(dim=-1) - 1).abs() > 0.01),
                    f"{probabilities} must hold non-negative probabilities that sum to 1 in "
                    "each row. Apply softmax to logits or log-probabilities.",
                )
            return function(*args, **kwargs)

        return call_checked

    return decorate


def _get_shape(name: str, value: object) -> tuple[int, ...]:
    if not isinstance(value, Tensor):
        raise InputError(
            f"{name} must be a tensor, not {type(value).__name__}; convert it with "
            "torch.as_tensor."
        )
    return value.shape


@functools.lru_cache(1024)
def _match_shapes(patterns: tuple[tuple[str, str], ...], *shapes: tuple) -> dict:
    """Return the size of each named axis."""
    sizes: dict = {}
    for (name, pattern), shape in zip(patterns, shapes, strict=True):
        axes = pattern.split(", ")
        split = max(0, len(shape) - len(axes) + 1)
        actual = [shape[:split], *shape[split:]] if axes[0] == "..." else list(shape)
        if len(axes) != len(actual) or actual != list(map(sizes.setdefault, axes, actual)):
            expected = ", ".join(f"{key} ({value})" for key, value in patterns)
            raise InputError(
                f"{name} has shape {tuple(shape)}. Expected the shapes: {expected}."
            )
    return sizes


def _check_codes(name: str, codes: Tensor, count: int | None) -> None:
    message = f"{name} must hold integer codes from 0" + (
        f" to {count - 1}." if count else "."
    )
    if codes.is_floating_point():
        raise InputError(f"{message} Its dtype is {codes.dtype}.")
    # A fit's codes all come from one encoding, so the first step after a checkpoint suffices.
    if message not in (_pending.get() or ()):
        raise_if_any(codes.long().clamp(0, count and count - 1) != codes, message)
