"""Class weights: the user's, and those that keep a rare class from being ignored."""

from typing import Any

import numpy as np

from dgkit.errors import InputError, check_choice, check_number

_MIN_RELATIVE_FREQUENCY, _SMALL_CLASS_SIZE = 0.25, 50


def parse_class_weight(
    class_weight: Any, classes: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return the weight of each class for ``None``, ``"balanced"`` or a dict by class."""
    if isinstance(class_weight, str):
        check_choice("class_weight", class_weight, ["balanced"])
        return sizes.mean() / sizes
    weights = {} if class_weight is None else class_weight
    if not isinstance(weights, dict) or weights.keys() - set(classes.tolist()):
        raise InputError(
            f"class_weight must be None, 'balanced' or a dict with keys among "
            f"{classes.tolist()}, not {class_weight!r}."
        )
    for weight in weights.values():
        check_number("Each value of class_weight", weight, strict=True)
    return np.array([weights.get(name, 1) for name in classes.tolist()], dtype=float)


def compute_rare_class_factors(frequencies: np.ndarray) -> np.ndarray:
    """Return the factor that raises each class to a quarter of the mean frequency, or 1."""
    return np.maximum(1, _MIN_RELATIVE_FREQUENCY * frequencies.mean() / frequencies)


def compute_scarcity(sizes: np.ndarray) -> np.ndarray:
    """Return 50 / (50 + size): near 1 for a class too small to estimate, and else near 0."""
    return _SMALL_CLASS_SIZE / (_SMALL_CLASS_SIZE + sizes)


def compute_class_weights(
    class_weight: Any, classes: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Return the weights of ``class_weight``; by default 1, and more for a small rare class.

    Examples
    --------
    >>> compute_class_weights(None, np.arange(3), np.array([1000, 500, 10])).round(1)
    array([1. , 1. , 8.3])
    """
    if class_weight is None:
        return compute_rare_class_factors(sizes) ** compute_scarcity(sizes)
    return parse_class_weight(class_weight, classes, sizes)
