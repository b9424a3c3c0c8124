"""Theorem 1 of the DFDG paper: a margin bound on the risk in a new domain."""

import math
from collections.abc import Callable

import numpy as np

from dgkit.errors import InputError, check_number


def margins(scores: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute each sample's true-class score minus its highest score for another class.

    Parameters
    ----------
    scores : ndarray of shape (n_samples, n_classes)
        The scores, for at least two classes.
    y : ndarray of shape (n_samples,)
        The class codes, from 0.

    Returns
    -------
    ndarray of shape (n_samples,)
        The margins.

    References
    ----------
    Tong, Su, Li, Ding, Zhan and Chen (2023). Distribution Free Domain Generalization. ICML,
    PMLR 202. Theorem 1.

    Examples
    --------
    >>> margins(np.array([[3.0, 1, 0], [3, 1, 0]]), np.array([0, 2])).tolist()
    [2.0, -3.0]
    """
    if scores.ndim != 2 or scores.shape[1] < 2 or y.shape != scores.shape[:1]:
        raise InputError("scores must have len(y) rows and two or more columns.")
    is_true_class = y[:, None] == np.arange(scores.shape[1])
    if not is_true_class.any(axis=1).all():
        raise InputError(f"y must hold class codes from 0 to {scores.shape[1] - 1}.")
    return scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1)


def ramp_loss(margin: np.ndarray, rho: float) -> np.ndarray:
    """Compute the ramp loss: 1 up to margin 0, 0 from ``rho``, and linear in between.

    Parameters
    ----------
    margin : ndarray
        The result of :func:`margins`.
    rho : float
        The positive margin ρ at which the loss reaches 0.

    Returns
    -------
    ndarray
        The losses, with the shape of ``margin``.

    References
    ----------
    Tong, Su, Li, Ding, Zhan and Chen (2023). Distribution Free Domain Generalization. ICML,
    PMLR 202. Theorem 1.
    """
    check_number("rho", rho, strict=True)
    return np.clip(1 - margin / rho, 0, 1)


def slack_terms(
    m: float, rows: float, c: int, q: int, sharpness: float, delta: float = 0.05
) -> dict[str, float]:
    r"""Compute the complexity terms that the bound adds to the empirical ramp loss.

    Parameters
    ----------
    m : float
        The number of source domains.
    rows : float
        The number of samples in each (domain, class) group.
    c : int
        The number of classes.
    q : int
        The number of features.
    sharpness : float
        The constant :math:`\Lambda U_1 U_2 L_K / \rho`.
    delta : float
        The probability that the bound fails.

    Returns
    -------
    dict of str to float
        The terms for estimating the kernel means (``"kernel means"``), for sampling within
        domains (``"rows"``), and for sampling the domains (``"domains"``).

    References
    ----------
    Tong, Su, Li, Ding, Zhan and Chen (2023). Distribution Free Domain Generalization. ICML,
    PMLR 202. Theorem 1.
    """
    for name, value in {"m": m, "rows": rows, "c": c, "q": q}.items():
        check_number(name, value, 1)
    check_number("sharpness", sharpness)
    check_number("delta", delta, 0, 1, strict=True)
    capacity = q * sharpness
    domain_term = 4 * capacity * math.sqrt(c / m) + math.sqrt(
        -math.log(delta) / (2 * c * m)
    )
    return {
        "kernel means": 6 * capacity * math.sqrt(math.log(2 * c * m / delta) / rows),
        "rows": domain_term / math.sqrt(rows),
        "domains": domain_term,
    }


def first_below_one(slack: Callable[[int], float], limit: int = 10**15) -> float:
    """Find the smallest positive integer at which ``slack`` is below 1, by bisection.

    Parameters
    ----------
    slack : callable
        The complexity term, as a decreasing function of an integer sample size.
    limit : int
        The largest size to consider.

    Returns
    -------
    int or float
        The size, or ``inf`` if ``slack(limit)`` is at least 1.

    Examples
    --------
    >>> first_below_one(lambda size: 10 / size), first_below_one(lambda size: 1 + 1 / size)
    (11, inf)
    """
    if slack(limit) >= 1:
        return math.inf
    low, high = 0, limit
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if slack(middle) < 1 else (middle, high)
    return high
