r"""Estimate a nuclear norm from matrix products, by block Lanczos quadrature.

For a random orthonormal block :math:`V` of s columns in n dimensions, the nuclear norm is the
mean of :math:`(n / s) \operatorname{tr} V^\top (C^\top C)^{1/2} V`. Golub–Kahan steps from V
give two quadrature rules for that trace: Gauss's is an upper bound, and Radau's a lower bound.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dgkit.ops.products import compute_inner_products

# The iteration stops at this relative difference between the two rules. The error of their
# mean is at most half of it.
_RTOL = 0.02
# Slowly decaying spectra take about 15 steps. Only rounding noise approaches the limit.
_FIRST_CHECK_STEP, _MAX_STEPS = 5, 40


def estimate_nuclear_norm(
    multiply: Callable[[Tensor], Tensor],
    multiply_transposed: Callable[[Tensor], Tensor],
    sample_probes: Callable[[], Tensor],
    squared_norm: float,
    squared_norm_error: float,
) -> tuple[float, bool]:
    """Estimate the nuclear norm of C, and return whether the estimate converged.

    ``multiply(V)`` returns ``V Cᵀ``, ``multiply_transposed(U)`` returns ``U C``, and
    ``sample_probes()`` returns a new block of Gaussian rows. ``squared_norm`` is the squared
    Frobenius norm of C, within about ``squared_norm_error``.
    """
    basis = right = _orthonormalize_rows(sample_probes())[0]
    block_size, n = basis.shape
    left, coefficients = _orthonormalize_rows(multiply(right))
    blocks, next_check = [coefficients], _FIRST_CHECK_STEP
    while True:
        right, coefficients = _orthonormalize_residual(
            basis, multiply_transposed(left), sample_probes()
        )
        basis = torch.cat([basis, right])
        blocks.append(coefficients.T)
        step_count, is_basis_full = (
            len(blocks) // 2,
            len(basis) + block_size > min(n, _MAX_STEPS * block_size),
        )
        if step_count >= next_check or is_basis_full:
            estimate, width = _evaluate_quadrature(
                blocks, n, squared_norm, squared_norm_error
            )
            if (is_converged := width <= _RTOL * estimate) or is_basis_full:
                return estimate, is_converged
            # The bracket width decays slightly slower than 1 / step_count². For a large
            # matrix a convergence check is cheaper than a step, so check sooner.
            excess = min(6 if n < 5000 else 1.3, 1.1 * width / estimate / _RTOL)
            next_check = math.ceil(step_count * excess**0.6)
        left, coefficients = _orthonormalize_rows(
            multiply(right).addmm_(coefficients, left, alpha=-1)
        )
        blocks.append(coefficients)


def _orthonormalize_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return orthonormal rows Q and a square R, with ``rows = Rᵀ Q``."""
    # On a GPU, Cholesky QR is much faster than Householder QR, but needs independent rows.
    if rows.is_cuda:
        rows_float64 = rows.double()
        lower, error_code = torch.linalg.cholesky_ex(rows_float64 @ rows_float64.T)
        if (error_code == 0) & (lower.diagonal().min() > 1e-4 * lower.abs().max()):
            identity = torch.eye(len(rows), dtype=lower.dtype, device=lower.device)
            inverse = torch.linalg.solve_triangular(lower, identity, upper=False)
            return (inverse @ rows_float64).to(rows.dtype), lower.T.to(rows.dtype)
    q, r = torch.linalg.qr(rows.T)
    return q.T.contiguous(), r


def _orthonormalize_residual(
    basis: Tensor, rows: Tensor, noise: Tensor
) -> tuple[Tensor, Tensor]:
    """Orthonormalize the component of ``rows`` that is orthogonal to ``basis``."""

    def project_out_basis(vectors: Tensor) -> Tensor:
        return vectors.addmm(compute_inner_products(vectors, basis), basis, alpha=-1)

    residual = project_out_basis(rows)
    # If the residual is rank deficient, the noise supplies new directions. Rounding error
    # alone would repeat old ones, whose singular values would then be counted twice.
    directions = residual + noise * (1e-6 * rows.std() + 1e-30)
    for _ in range(2):
        directions = _orthonormalize_rows(project_out_basis(directions))[0]
    return directions, directions @ residual.T


def _evaluate_quadrature(
    blocks: list[Tensor], n: int, squared_norm: float, squared_norm_error: float
) -> tuple[float, float]:
    """Return the estimate and bracket width for alternating (off-)diagonal blocks."""
    block_size = len(blocks[0])
    diagonal, off_diagonal = (torch.block_diag(*blocks[i::2]).double() for i in (0, 1))
    bidiagonal = torch.nn.functional.pad(diagonal, (0, block_size))
    bidiagonal[:, block_size:] += off_diagonal
    tridiagonal = bidiagonal.T @ bidiagonal

    def compute_rule(matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the squared singular values (descending), weights and eigenvectors."""
        nodes, vectors = (factor.flip(-1) for factor in torch.linalg.eigh(matrix))
        return (
            nodes.clamp(min=0),
            vectors[:block_size].square().sum(dim=0) * n / block_size,
            vectors,
        )

    nodes, weights, vectors = compute_rule(tridiagonal[:-block_size, :-block_size])
    lower_nodes, lower_weights, _ = compute_rule(tridiagonal)
    bracket_width = float(weights @ nodes.sqrt() - lower_weights @ lower_nodes.sqrt())

    # Deflation: each converged leading value gets weight 1 instead of its random weight.
    residuals = (tridiagonal[-block_size:, :-block_size] @ vectors).norm(dim=0)
    ranks = torch.arange(1, len(nodes) + 1, device=nodes.device)
    is_converged = (residuals < 0.02 * nodes).cumprod(0).bool()
    is_complete = weights.cumsum(0) < ranks + 4 * (2 * ranks / block_size).sqrt()
    is_deflated = ranks <= (ranks * (is_converged & is_complete)).max()
    random_weights = weights.masked_fill(is_deflated, 0)
    weights = random_weights + is_deflated

    # Control variate: probes that overestimate the known squared Frobenius norm also
    # overestimate the nuclear norm.
    centered_nodes = nodes - random_weights @ nodes / random_weights.sum().clamp(min=1e-300)
    variance = (
        random_weights @ centered_nodes.square() + block_size / 2 * squared_norm_error**2
    )
    slope = random_weights @ (centered_nodes * nodes.sqrt()) / variance.clamp(min=1e-300)
    deficit = squared_norm - weights @ nodes
    estimate = float(weights @ nodes.sqrt() + slope * deficit) - bracket_width / 2
    # A deficit beyond sampling error means that a repeated singular value has not yet been
    # found with its full multiplicity.
    unexplained = (deficit - 6 * (2 / block_size * variance).sqrt()).clamp(min=0).sqrt()
    return max(estimate, float(nodes.sqrt().sum())), bracket_width + 2 * float(unexplained)
