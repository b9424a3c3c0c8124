"""Generalization of recall to new domains: shattering, and the Gaussian half-space."""

import math
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from dgkit.errors import check_number

type Point = tuple[int, int]


def parabola_rule(k: int, point: Point) -> bool:
    """Return whether linear rule ``k`` includes the class at ``point``.

    Of the integer points on the parabola y = x², the rule excludes only (k, k²).

    Parameters
    ----------
    k : int
        The index of the rule.
    point : tuple of int
        The coordinates (x, y).

    Returns
    -------
    bool
        Whether the prediction set contains the class.
    """
    return 2 * (point[1] - 2 * k * point[0] + k * k) >= 1


def parabola_domains(n: int, gamma: Fraction) -> list[dict[Point, Fraction]]:
    """Construct ``n`` distributions in the plane that the linear rules shatter.

    Rule k fails on domain i if and only if bit i of k is set. Each miss rate is strictly
    above or below ``gamma``, so the result does not depend on how ties are counted.

    Parameters
    ----------
    n : int
        The number of domains, from 1 to 16.
    gamma : Fraction
        The maximum allowed miss rate γ, strictly between 0 and 1.

    Returns
    -------
    list of dict
        For each domain, the probability of each point.

    References
    ----------
    Tsibulsky, Nevo and Shalit (2025). Set-Valued Predictions for Robust Domain
    Generalization. ICML, PMLR 267. Theorem 3.6.

    Examples
    --------
    >>> domains = parabola_domains(2, Fraction(1, 10))
    >>> [str(parabola_miss_rate(1, domain)) for domain in domains]
    ['3/20', '1/20']
    """
    check_number("n", n, 1, 16, integer=True)
    check_number("gamma", gamma, 0, 1, strict=True)
    eta = min(gamma, (1 - gamma) / 2 ** (n - 1))
    domains = []
    for i in range(n):
        masses = {(k, k * k): eta for k in range(2**n) if k >> i & 1}
        masses[0, -(4**n)] = gamma - eta / 2  # Every rule misses this point.
        masses[0, 1] = 1 - sum(masses.values(), Fraction())  # No rule misses this one.
        domains.append(masses)
    return domains


def parabola_miss_rate(k: int, domain: dict[Point, Fraction]) -> Fraction:
    """Compute the probability that rule ``k`` excludes the class.

    Parameters
    ----------
    k : int
        The index of the rule.
    domain : dict
        A distribution from :func:`parabola_domains`.

    Returns
    -------
    Fraction
        The exact miss rate.
    """
    excluded_masses = (
        mass for point, mass in domain.items() if not parabola_rule(k, point)
    )
    return sum(excluded_masses, Fraction())


def gaussian_miss_rate(
    w: np.ndarray, b: ArrayLike, mean: np.ndarray, sigma: ArrayLike, covariance: np.ndarray
) -> np.ndarray:
    """Compute P(wᵀx + b ≤ 0) for x from N(mean, σ²·covariance). Leading axes broadcast.

    Parameters
    ----------
    w : ndarray of shape (..., p)
        The weights of the linear rule.
    b : array-like of shape (...)
        Its intercept.
    mean : ndarray of shape (..., p)
        The mean of x.
    sigma : array-like of shape (...)
        The domain's scale σ.
    covariance : ndarray of shape (..., p, p)
        The covariance of x at σ = 1.

    Returns
    -------
    ndarray of shape (...)
        The miss rate.

    References
    ----------
    Tsibulsky, Nevo and Shalit (2025). Set-Valued Predictions for Robust Domain
    Generalization. ICML, PMLR 267. Theorem 3.7.
    """
    return ndtr(
        -((w * mean).sum(axis=-1) + b) / (_compute_projected_std(w, covariance) * sigma)
    )


def gaussian_margin(
    w: np.ndarray,
    b: ArrayLike,
    mean: np.ndarray,
    sigma: ArrayLike,
    covariance: np.ndarray,
    gamma: float,
) -> np.ndarray:
    """Compute a margin that is positive exactly if the miss rate is below ``gamma``.

    Parameters
    ----------
    w : ndarray of shape (..., p)
        The weights of the linear rule.
    b : array-like of shape (...)
        Its intercept.
    mean : ndarray of shape (..., p)
        The mean of x.
    sigma : array-like of shape (...)
        The domain's scale σ.
    covariance : ndarray of shape (..., p, p)
        The covariance of x at σ = 1.
    gamma : float
        The maximum allowed miss rate γ.

    Returns
    -------
    ndarray of shape (...)
        The margin, an affine function of ``(mean, sigma)``.

    References
    ----------
    Tsibulsky, Nevo and Shalit (2025). Set-Valued Predictions for Robust Domain
    Generalization. ICML, PMLR 267. Theorem 3.7.
    """
    return (
        (w * mean).sum(axis=-1)
        + b
        + ndtri(gamma) * _compute_projected_std(w, covariance) * sigma
    )


def sauer_bound(m: int, dimension: int) -> int:
    """Compute Sauer's bound on the number of failure patterns on ``m`` domains.

    Parameters
    ----------
    m : int
        The number of domains.
    dimension : int
        The VC dimension of the hypothesis class.

    Returns
    -------
    int
        The maximum number of distinct patterns.

    Examples
    --------
    >>> sauer_bound(3, 3), sauer_bound(4, 3)
    (8, 15)
    """
    return sum(math.comb(m, i) for i in range(dimension + 1))


def _compute_projected_std(w: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...ij,...j", w, covariance, w))
