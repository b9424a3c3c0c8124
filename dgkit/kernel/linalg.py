"""Averaging matrices, and symmetric eigenproblems without numerically null directions."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import scipy.linalg
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator
from threadpoolctl import ThreadpoolController
from torch import Tensor, linalg

_get_threadpool_controller = cache(ThreadpoolController)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread: on small matrices, more only busy-wait on torch's cores."""
    with _get_threadpool_controller().limit(limits=1, user_api="blas"):
        yield


def build_group_averaging(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the matrix whose column g averages over ``codes == g``, with ``weights``."""
    membership = np.eye(codes.max() + 1)[codes] * weights[:, None]
    return membership / membership.sum(axis=0)


def compute_positive_eigenpairs(
    matrix: np.ndarray, rtol: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenpairs above ``rtol`` times the largest eigenvalue, descending."""
    return _select_positive_eigenpairs(np.linalg.eigh(matrix), rtol)


def compute_implicit_eigenpairs(
    matrix: Tensor,
) -> tuple[np.ndarray, LinearOperator | np.ndarray]:
    """Return all eigenvalues, ascending, and the eigenvectors U as a linear operator.

    On the CPU, U is kept as two factors: the Householder reflections that tridiagonalize
    ``matrix``, and the tridiagonal matrix's eigenvectors. Multiplying them would double the
    time. ``matrix`` is overwritten.
    """
    if not matrix.is_cpu:
        values, vectors = linalg.eigh(matrix)
        return values.cpu().numpy(), vectors.cpu().numpy()
    n = len(matrix)
    packed, diagonal, off_diagonal, scales, _ = lapack.dsytrd(
        matrix.numpy().T, lower=True, lwork=64 * n, overwrite_a=True
    )
    values, tridiagonal_vectors = scipy.linalg.eigh_tridiagonal(diagonal, off_diagonal)
    reflections = np.asfortranarray(packed[1:, :-1])

    def apply_reflections(transpose_flag: str, columns: np.ndarray) -> np.ndarray:
        workspace_size = 64 * (columns.shape[1] + 65)
        reflected = lapack.dormqr(
            "L", transpose_flag, reflections, scales, columns[1:], workspace_size
        )[0]
        return np.vstack([columns[:1], reflected])

    return values, LinearOperator(
        (n, n),
        matvec=lambda column: apply_reflections(
            "N", tridiagonal_vectors @ column.reshape(n, 1)
        ),
        matmat=lambda columns: apply_reflections("N", tridiagonal_vectors @ columns),
        rmatmat=lambda columns: tridiagonal_vectors.T @ apply_reflections("T", columns),
        dtype=float,
    )


def solve_generalized_eigenproblem(
    numerator: np.ndarray, denominator: np.ndarray, max_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return up to ``max_count`` leading solutions of ``numerator v = λ denominator v``.

    Each is normalized to ``vᵀ denominator v = 1``.
    """
    try:
        eigenpairs = scipy.linalg.eigh(numerator, denominator)
    except np.linalg.LinAlgError:
        # Rounding error made denominator indefinite. Add a ridge that exceeds that error.
        spectrum = np.linalg.eigvalsh(denominator)
        ridge = 2 * abs(spectrum[0]) + 1e-14 * spectrum[-1]
        eigenpairs = scipy.linalg.eigh(
            numerator, denominator + ridge * np.eye(len(spectrum))
        )
    values, vectors = _select_positive_eigenpairs(eigenpairs, rtol=1e-11)
    return values[:max_count], vectors[:, :max_count]


def _select_positive_eigenpairs(
    eigenpairs: tuple, rtol: float
) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = eigenpairs
    kept_indices = np.flatnonzero(values > rtol * values.max(initial=0))[::-1]
    return values[kept_indices], vectors[:, kept_indices]
