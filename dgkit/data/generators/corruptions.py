"""Label-preserving image corruptions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from dgkit.errors import InputError, check_choice, check_number
from dgkit.labels import convert_tensor_to_array


def _add_impulse_noise(
    x: np.ndarray, severity: float, rng: np.random.Generator
) -> np.ndarray:
    return np.where(rng.random(x.shape) < severity / 2, rng.integers(2, size=x.shape), x)


def _apply_blur(x: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
    return ndimage.gaussian_filter(x, severity * x.shape[-1] / 5, axes=(-2, -1))


def _add_haze(x: np.ndarray, severity: float, rng: np.random.Generator) -> np.ndarray:
    row_weights, column_weights = (
        np.maximum(0, 1 - abs(np.linspace(0, 3, size)[:, None] - np.arange(4)))
        for size in x.shape[-2:]
    )
    random_field = (
        row_weights @ rng.random((len(x), *[1] * (x.ndim - 3), 4, 4)) @ column_weights.T
    )
    return x + severity * (random_field - x)


CORRUPTIONS: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "noise": lambda x, severity, rng: rng.normal(x, severity),
    "impulse": _add_impulse_noise,
    "blur": _apply_blur,
    "haze": _add_haze,
}


def corrupt(
    images: Any, kind: str = "noise", severity: float = 0.4, random_state: Any = None
) -> np.ndarray:
    """Return corrupted copies of images.

    Parameters
    ----------
    images : array-like of shape (n_samples, [channels,] height, width)
        Pixel values in [0, 1].
    kind : {"noise", "impulse", "blur", "haze"}, default="noise"
        With s the severity: add Gaussian noise of standard deviation s; set a fraction s/2
        of the values to 0 or 1; apply a Gaussian blur whose standard deviation is s/5 of
        the width; or blend with a smooth random field of weight s.
    severity : float, default=0.4
        From 0 (no change) to 1.
    random_state : int or numpy.random.Generator, optional
        Seed or random number generator.

    Returns
    -------
    ndarray
        float32 images of the same shape as ``images``, clipped to [0, 1].

    Examples
    --------
    >>> corrupt(np.zeros((3, 8, 8)), "haze", random_state=0).shape
    (3, 8, 8)
    """
    check_choice("corruption", kind, CORRUPTIONS)
    check_number("severity", severity, 0, 1)
    x = np.asarray(convert_tensor_to_array(images), dtype=np.float32)
    if x.ndim not in (3, 4) or not ((x >= 0) & (x <= 1)).all():
        raise InputError(
            "images must have pixels from 0 to 1, and shape (n_samples, height, width) "
            "or (n_samples, channels, height, width)."
        )
    corrupted = CORRUPTIONS[kind](x, severity, np.random.default_rng(random_state))
    return corrupted.clip(0, 1).astype(np.float32)
