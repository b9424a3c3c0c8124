"""Parse, validate and expand a grid of a chapter's parameters."""

import csv
import math
import re
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from dgkit.companion.execution.parameters import Parameter, parse_values
from dgkit.errors import InputError, check_choice

MAX_POINTS = 10_000

_LIST_PATTERN = r"\[[^\[\]]*\]"


def parse_grid(
    parameters: Mapping[str, Parameter], pairs: list[tuple[str, str]]
) -> dict[str, list]:
    """Parse ``(name, "V1,V2")`` pairs into typed values. Lists are written ``[a,b],[c,d]``."""
    return parse_values(parameters, pairs, _parse_axis)


def expand_grid(
    parameters: Mapping[str, Parameter], grid: Mapping[str, Iterable]
) -> list[dict[str, Any]]:
    """Validate ``grid``, and return its Cartesian product. The last name varies fastest."""
    if not grid:
        raise InputError(f"Give values for at least one of: {', '.join(parameters)}.")
    axes = {}
    for name, values in grid.items():
        check_choice("parameter", name, parameters)
        axes[name] = _normalize_axis(parameters[name], values)
    if (point_count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(
            f"The grid has {point_count:,} points, and the limit is {MAX_POINTS:,}."
        )
    return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]


def _parse_axis(parameter: Parameter, text: str) -> list:
    return [parameter.parse(item) for item in _split_values(parameter, text)]


def _split_values(parameter: Parameter, text: str) -> list[str]:
    if not isinstance(parameter.default, list):
        try:
            return next(csv.reader([text], skipinitialspace=True, strict=True))
        except csv.Error:
            raise InputError(
                f"Cannot read {text!r} as comma-separated values of {parameter.name}."
            ) from None
    if not re.fullmatch(rf"\s*{_LIST_PATTERN}(\s*,\s*{_LIST_PATTERN})*\s*", text):
        raise InputError(
            f"{parameter.name} is a list, so put each of its values in brackets: "
            f'-p {parameter.name} "[a,b],[c,d]".'
        )
    return re.findall(_LIST_PATTERN, text)


def _normalize_axis(parameter: Parameter, values: Iterable) -> list:
    """Convert ``values`` to the default's built-in type, so that 1 and 1.0 are one point."""
    name, item_type = parameter.name, parameter.kind
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"The values of {name} must be a list, such as [{values!r}].")
    axis: dict[str, Any] = {}
    for raw_value in values:
        parameter.check(raw_value)
        value = (
            list(map(item_type, raw_value))
            if isinstance(raw_value, list | tuple)
            else item_type(raw_value)
        )
        if repr(value) in axis:
            raise InputError(f"The grid has {name} = {value!r} twice.")
        if len(axis) == MAX_POINTS:
            raise InputError(
                f"{name} has more than {MAX_POINTS:,} values, the grid's limit."
            )
        axis[repr(value)] = value
    if not axis:
        raise InputError(f"{name} has no values.")
    return list(axis.values())
