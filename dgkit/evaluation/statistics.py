"""Confidence intervals over repeated runs."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


def mean_interval(values: ArrayLike, level: float = 0.95) -> tuple[float, float, float]:
    """Compute the mean and its Student's t confidence interval.

    Parameters
    ----------
    values : array-like
        Independent observations. With only one, the bounds are infinite.
    level : float
        The confidence level.

    Returns
    -------
    mean, low, high : float
        The mean, and the lower and upper bounds.

    Examples
    --------
    >>> [round(end, 2) for end in mean_interval([1, 2, 3])]
    [2.0, -0.48, 4.48]
    """
    sample = np.asarray(values, dtype=float).ravel()
    mean, count = float(sample.mean()), len(sample)
    if count < 2:
        return mean, -math.inf, math.inf
    half_width = float(
        stdtrit(count - 1, (1 + level) / 2) * sample.std(ddof=1) / math.sqrt(count)
    )
    return mean, mean - half_width, mean + half_width


def compute_detectable_effect(values: ArrayLike) -> float:
    """Estimate the smallest mean whose 95% interval would exclude 0 in 80% of experiments.

    The experiments have the size and the standard deviation of ``values``.
    """
    sample = np.asarray(values, dtype=float).ravel()
    quantile_sum = stdtrit(len(sample) - 1, [0.975, 0.8]).sum()
    return float(quantile_sum * sample.std(ddof=1) / math.sqrt(len(sample)))
