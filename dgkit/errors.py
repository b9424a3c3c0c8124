"""Exception classes, and the parameter checks that raise them."""

import difflib
import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Invalid data, parameter value or file. The message states the cause."""


class ChapterError(RuntimeError):
    """A chapter failed to run, to build or to match its recorded outputs."""


def check_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    """Raise ``InputError`` if ``value`` is not in ``choices``; suggest the closest match."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return
    matches = difflib.get_close_matches(str(value), choices, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    raise InputError(f"Unknown {name} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def check_number(
    name: str,
    value: Any,
    low: float = 0,
    high: float = math.inf,
    *,
    strict: bool = False,
    integer: bool = False,
) -> None:
    """Raise ``InputError`` unless ``value`` is a finite number in [``low``, ``high``].

    ``strict`` excludes both bounds, and ``integer`` requires an integer. A bool is invalid.
    """
    number: Any = value
    if (
        isinstance(value, Integral if integer else Real)
        and not isinstance(value, bool)
        and -math.inf < number < math.inf
        and (low < number < high if strict else low <= number <= high)
    ):
        return
    if high == math.inf:
        bounds = f"above {low}" if strict else f"of at least {low}"
    else:
        bounds = f"strictly between {low} and {high}" if strict else f"from {low} to {high}"
    type_name = "a whole number" if integer else "a number"
    raise InputError(f"{name} must be {type_name} {bounds}, not {value!r}.")
