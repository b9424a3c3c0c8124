"""Proposition 1 of the DFDG paper: the moments of one sample's mean kernel to a domain.

A sample is ``x = Γu + η``, where u has independent entries of mean 0 and variance 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dgkit.errors import InputError, check_number


@dataclass(frozen=True)
class Noise:
    """A distribution for the entries of u.

    Parameters
    ----------
    draw : callable
        ``draw(rng, shape)`` returns an array of independent samples.
    skewness, excess_kurtosis : float
        The third standardized moment, and the fourth minus 3.
    """

    draw: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    skewness: float
    excess_kurtosis: float


NOISES = {
    "Gaussian": Noise(lambda rng, shape: rng.standard_normal(shape), 0, 0),
    "uniform": Noise(lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape), 0, -1.2),
    "Laplace": Noise(lambda rng, shape: rng.laplace(0, 0.5**0.5, shape), 0, 3),
    "exponential": Noise(lambda rng, shape: rng.standard_exponential(shape) - 1, 2, 6),
}


@dataclass(frozen=True)
class Moments:
    """The approximate moments of T, the mean of k(x, ·) over the other domain."""

    tau: float
    """The expected squared distance between the two domains' samples, divided by h."""
    mean: float
    """The mean of T."""
    published_variance: float
    """The variance of T by the paper's formula."""
    variance: float
    """The variance of T with the term for skewed noise, which the paper omits."""


def squared_norm_variance(
    mixing: np.ndarray, shift: np.ndarray, skewness: float, excess_kurtosis: float
) -> float:
    """Compute the exact variance of ``‖mixing @ u + shift‖²``.

    Parameters
    ----------
    mixing : ndarray of shape (p, d)
        The matrix Γ.
    shift : ndarray of shape (p,)
        The mean of the vector.
    skewness, excess_kurtosis : float
        The moments of the entries of u.

    Returns
    -------
    float
        The variance.

    Examples
    --------
    A chi-squared variable with three degrees of freedom:

    >>> squared_norm_variance(np.eye(3), np.zeros(3), 0, 0)
    6.0
    """
    diagonal, linear = np.square(mixing).sum(axis=0), shift @ mixing
    return float(
        2 * np.square(mixing @ mixing.T).sum()
        + excess_kurtosis * diagonal @ diagonal
        + 4 * linear @ linear
        + 4 * skewness * diagonal @ linear
    )


def kernel_mean_moments(
    own: np.ndarray, other: np.ndarray, shift: np.ndarray, h: float, noise: Noise
) -> Moments:
    """Approximate the moments of one sample's mean Gaussian kernel to another domain.

    The Taylor expansion assumes that the other domain has many samples.

    Parameters
    ----------
    own : ndarray of shape (p, d)
        The Γ of the sample's domain.
    other : ndarray of shape (p, d')
        The Γ of the domain that is averaged over.
    shift : ndarray of shape (p,)
        The mean of the sample's domain minus that of the other domain.
    h : float
        The kernel bandwidth.
    noise : Noise
        The distribution of the entries of u.

    Returns
    -------
    Moments
        The approximate mean and variance.

    References
    ----------
    Tong, Su, Li, Ding, Zhan and Chen (2023). Distribution Free Domain Generalization. ICML,
    PMLR 202. Proposition 1.
    """
    check_number("h", h, strict=True)
    if own.ndim != 2 or other.ndim != 2 or not shift.shape == (len(own),) == (len(other),):
        raise InputError(
            "own and other must be matrices with one row per entry of shift, got shapes "
            f"{own.shape}, {other.shape} and {shift.shape}."
        )
    joint_mixing, kurtosis = np.hstack([own, -other]), noise.excess_kurtosis
    tau = float(np.square(joint_mixing).sum() + shift @ shift) / h
    distance_variance = (
        squared_norm_variance(joint_mixing, shift, noise.skewness, kurtosis) / h**2
    )
    kernel_at_tau = float(np.exp(-tau))
    published, corrected = (
        (kernel_at_tau / h) ** 2 * squared_norm_variance(own, shift, skewness, kurtosis)
        for skewness in (0, noise.skewness)
    )
    return Moments(tau, kernel_at_tau * (1 + distance_variance / 2), published, corrected)
