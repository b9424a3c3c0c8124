"""The squared maximum mean discrepancy (MMD): estimators, a test, and a closed form."""

import numpy as np
from numpy.typing import ArrayLike

from dgkit.errors import InputError, check_number


def mmd_squared(K: ArrayLike, n_first: int, unbiased: bool = False) -> float:
    """Estimate the squared MMD between two sets of samples.

    Parameters
    ----------
    K : array-like of shape (n, n)
        The kernel matrix of the two sets of samples, concatenated.
    n_first : int
        The size of the first set.
    unbiased : bool
        Return the U-statistic, which omits the diagonal of ``K``, instead of the
        V-statistic.

    Returns
    -------
    float
        The estimate.

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A Kernel Two-Sample Test. JMLR
    13.

    Examples
    --------
    >>> mmd_squared(np.eye(4), 2), mmd_squared(np.eye(4), 2, unbiased=True)
    (1.0, 0.0)
    """
    K = _validate_kernel_matrix(K, n_first, min_count=2 if unbiased else 1)
    within = 0.0
    for block in K[:n_first, :n_first], K[n_first:, n_first:]:
        n = len(block)
        within += (block.sum() - block.trace()) / (n * n - n) if unbiased else block.mean()
    return float(within - 2 * K[:n_first, n_first:].mean())


def permutation_test(
    K: ArrayLike, n_first: int, rng: np.random.Generator, shuffles: int = 199
) -> tuple[float, np.ndarray]:
    """Test whether two sets of samples have one distribution, using the MMD V-statistic.

    The observed split counts as one of the permutations, so that the rejection rate on
    exchangeable samples never exceeds the significance level.

    Parameters
    ----------
    K : array-like of shape (n, n)
        The kernel matrix of the two sets of samples, concatenated.
    n_first : int
        The size of the first set.
    rng : numpy.random.Generator
        The source of the permutations.
    shuffles : int
        The number of random permutations.

    Returns
    -------
    p_value : float
        At least ``1 / (1 + shuffles)``.
    null_statistics : ndarray of shape (shuffles,)
        The V-statistic under each permutation.

    References
    ----------
    Gretton, Borgwardt, Rasch, Schölkopf and Smola (2012). A Kernel Two-Sample Test. JMLR
    13.
    """
    K = _validate_kernel_matrix(K, n_first, min_count=1)
    check_number("shuffles", shuffles, 1, integer=True)
    signed_weights = np.where(
        np.arange(len(K)) < n_first, 1 / n_first, -1 / (len(K) - n_first)
    )
    shuffled = rng.permuted(np.tile(signed_weights, (shuffles, 1)), axis=1)
    null_statistics = (shuffled @ K * shuffled).sum(axis=1)
    tolerance = 1e-12 * np.abs(K).max()  # Count ties despite rounding error.
    exceedance_count = int(
        (null_statistics >= signed_weights @ K @ signed_weights - tolerance).sum()
    )
    return (1 + exceedance_count) / (1 + shuffles), null_statistics


def expected_kernel(shift: ArrayLike, covariance: ArrayLike, h: float) -> float:
    r"""Compute the expectation of :math:`\exp(-\|d\|^2 / h)` for a Gaussian vector d.

    .. math:: \det(I + 2\Sigma/h)^{-1/2} \exp\big(-\Delta^\top (hI + 2\Sigma)^{-1} \Delta\big)

    Parameters
    ----------
    shift : array-like of shape (p,)
        The mean Δ of d.
    covariance : array-like of shape (p, p)
        The covariance Σ of d.
    h : float
        The kernel bandwidth.

    Returns
    -------
    float
        The expectation.

    Examples
    --------
    >>> round(expected_kernel([0], [[1.5]], h=1), 9)
    0.5
    """
    check_number("h", h, strict=True)
    shift, covariance = np.asarray(shift, float), np.asarray(covariance, float)
    if shift.ndim != 1 or covariance.shape != shift.shape * 2:
        raise InputError(
            "shift and covariance must have shapes (p,) and (p, p), "
            f"not {shift.shape} and {covariance.shape}."
        )
    inflated_covariance = np.eye(len(shift)) + 2 * covariance / h
    distance = shift @ np.linalg.solve(inflated_covariance, shift) / h
    return float(np.exp(-np.linalg.slogdet(inflated_covariance)[1] / 2 - distance))


def gaussian_mmd_squared(
    shift: ArrayLike, first: ArrayLike, second: ArrayLike, h: float
) -> float:
    """Compute the exact squared MMD between two Gaussians, under the Gaussian kernel.

    Parameters
    ----------
    shift : array-like of shape (p,)
        The difference between the means.
    first, second : array-like of shape (p, p)
        The two covariances.
    h : float
        The kernel bandwidth.

    Returns
    -------
    float
        The squared MMD.
    """
    covariances = np.asarray(first, float), np.asarray(second, float)
    within = sum(
        expected_kernel(np.zeros_like(shift), 2 * covariance, h)
        for covariance in covariances
    )
    return within - 2 * expected_kernel(shift, covariances[0] + covariances[1], h)


def _validate_kernel_matrix(K: ArrayLike, n_first: int, min_count: int) -> np.ndarray:
    K = np.asarray(K, dtype=float)
    if K.ndim != 2 or K.shape[0] != K.shape[1] or not np.isfinite(K).all():
        raise InputError("K must be a square matrix of finite kernel values.")
    check_number("n_first", n_first, min_count, len(K) - min_count, integer=True)
    return K
