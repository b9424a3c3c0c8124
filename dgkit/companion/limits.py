"""Validation of a chapter's parameters from inside its notebook."""

from dataclasses import replace
from typing import Any

from dgkit.companion.chapters import get_running_chapter


def check_parameters(chapter: str, values: dict[str, Any], /, **constraints: Any) -> None:
    """Declare the valid values of a chapter's parameters, and validate ``values``.

    Parameters
    ----------
    chapter : str
        The chapter's name. The types come from its source, since an edited cell has lost its
        defaults. ``$DGKIT_BOOK`` names another copy of the book to read them from.
    values : dict
        The notebook's ``globals()``. Text is converted in place where the parameter is a
        number: papermill reads ``5e-2`` in a YAML file as text.
    **constraints
        For a parameter, a literal ``(minimum, maximum)`` or a list of choices. The commands
        read them from the source, to reject a value before anything runs.

    Examples
    --------
    >>> check_parameters("dfdg/null", {"n1": 1})
    Traceback (most recent call last):
    dgkit.errors.InputError: n1 must be a whole number from 2 to 300, not 1.
    """
    parameters = get_running_chapter(chapter).parameters
    for name, parameter in parameters.items():
        declared = replace(
            parameter, constraint=constraints.get(name, parameter.constraint)
        )
        if (
            isinstance(value := values.get(name, parameter.default), str)
            and parameter.kind is float
        ):
            values[name] = value = declared.parse(value)
        declared.check(value)
