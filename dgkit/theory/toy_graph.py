"""The five-node graph of SLW's Theorems 4.1 and 4.2, numerically and in closed form.

The nodes are two labeled sketches, the same two classes as paintings, and a novel panda.
Augmentation keeps a node with weight 1, changes only its domain with weight α, and only
its class with weight β. The closed forms are for γ = 0 and η_u = 5, and are derived
in this book.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from dgkit.errors import check_number
from dgkit.theory.graph import AugmentationGraph

NODES = ("angel sketch", "tiger sketch", "angel painting", "tiger painting", "panda")


def toy_transitions(
    alpha: float, beta: float, gamma: float = 0.0, painted_panda: bool = False
) -> np.ndarray:
    """Build the augmentation matrix T.

    Parameters
    ----------
    alpha, beta : float
        The weights α of changing only the domain, and β of changing only the class.
    gamma : float
        The weight γ between nodes that share neither class nor domain.
    painted_panda : bool
        Put the panda in the painting domain.

    Returns
    -------
    ndarray of shape (5, 5)
        The unnormalized transition weights, in the order of ``NODES``.
    """
    a, b, g, p = alpha, beta, gamma, beta if painted_panda else gamma
    rows = (
        [1, b, a, g, g],
        [b, 1, g, a, g],
        [a, g, 1, b, p],
        [g, a, b, 1, p],
        [g, g, p, p, 1],
    )
    return np.array(rows, dtype=float)


def toy_graph(
    alpha: float,
    beta: float,
    eta_l: float = 1.0,
    gamma: float = 0.0,
    painted_panda: bool = False,
) -> AugmentationGraph:
    """Build the five-node augmentation graph.

    Parameters
    ----------
    alpha, beta : float
        The weights α of changing only the domain, and β of changing only the class.
    eta_l : float
        The weight η_l of the labeled edges.
    gamma : float
        The weight γ between nodes that share neither class nor domain.
    painted_panda : bool
        Put the panda in the painting domain.

    Returns
    -------
    AugmentationGraph
        The graph, with η_u = 5 and then normalized to total weight 1.

    References
    ----------
    Wang and Li (2024). Bridging OOD Detection and Generalization: A Graph-Theoretic View.
    NeurIPS. Theorems 4.1 and 4.2, as numbered in an earlier submission.
    """
    T = toy_transitions(alpha, beta, gamma, painted_panda)
    return AugmentationGraph(T, [0, 1, -1, -1, -1], eta_l, eta_u=5, unit_mass=True)


def probe_errors(Z: np.ndarray) -> int:
    """Count the paintings that a least-squares probe, fitted on the sketches, misclassifies.

    Parameters
    ----------
    Z : ndarray of shape (5, n_features)
        The embedding of each node, in the order of ``NODES``.

    Returns
    -------
    int
        From 0 to 2. A tie counts as an error.
    """
    scores = Z[2:4] @ np.linalg.pinv(Z[:2], rcond=1e-8)
    return int((scores.diagonal() - scores[:, ::-1].diagonal() <= 1e-9).sum())


def separability(Z: np.ndarray) -> float:
    """Compute the mean squared distance from a sketch to the panda.

    Parameters
    ----------
    Z : ndarray of shape (5, n_features)
        The embedding of each node, in the order of ``NODES``.

    Returns
    -------
    float
        The mean over the two sketches.
    """
    return float(np.square(Z[:2] - Z[4]).sum(axis=1).mean())


class ClosedForm(NamedTuple):
    """The toy graph's three eigenvalues below 1, and the results for three features."""

    by_class: float
    """The eigenvalue whose eigenvector separates the classes."""
    by_domain: float
    """The eigenvalue whose eigenvector separates the domains."""
    by_both: float
    """The eigenvalue whose eigenvector separates by both class and domain."""
    errors: int
    """The value of :func:`probe_errors`."""
    separability: float
    """The value of :func:`separability`."""


def closed_form(alpha: float, beta: float, eta_l: float = 1.0) -> ClosedForm:
    """Solve the toy graph's eigenproblem exactly.

    The graph is invariant under swapping the two classes. So its four connected nodes give
    two 2 × 2 eigenproblems: for the symmetric and for the antisymmetric vectors.

    Parameters
    ----------
    alpha, beta : float
        The weights α of changing only the domain, and β of changing only the class, each
        strictly between 0 and 1/2.
    eta_l : float
        The weight η_l of the labeled edges.

    Returns
    -------
    ClosedForm
        The eigenvalues, the probe errors and the separability.

    References
    ----------
    Wang and Li (2024). Bridging OOD Detection and Generalization: A Graph-Theoretic View.
    NeurIPS. Theorems 4.1 and 4.2, as numbered in an earlier submission.

    Examples
    --------
    >>> closed_form(0.03, 0.01).errors, closed_form(0.01, 0.03).errors
    (0, 2)
    """
    check_number("alpha", alpha, 0, 0.5, strict=True)
    check_number("beta", beta, 0, 0.5, strict=True)
    check_number("eta_l", eta_l)
    s, h, symmetric, antisymmetric = 1 + alpha + beta, 1 + eta_l, 1 + beta, 1 - beta
    sketch_degree, painting_degree = (
        s * (h * symmetric + alpha),
        s * (h * alpha + symmetric),
    )
    # The first problem has the eigenvalue 1, so the other is its determinant.
    by_domain = h * (symmetric**2 - alpha**2) ** 2 / (sketch_degree * painting_degree)
    a, d = (
        (h * antisymmetric**2 + alpha**2) / sketch_degree,
        (h * alpha**2 + antisymmetric**2) / painting_degree,
    )
    b = (h + 1) * alpha * antisymmetric / math.sqrt(sketch_degree * painting_degree)
    radius = math.hypot((a - d) / 2, b)
    by_class, by_both = (a + d) / 2 + radius, (a + d) / 2 - radius
    # The third eigenvalue, and the squared entry of its vector at a sketch.
    if by_class > by_domain:
        errors, third_eigenvalue, squared_entry = (
            0,
            by_class,
            (1 + (a - d) / (2 * radius)) / 4,
        )
    else:
        errors, third_eigenvalue, squared_entry = (
            2,
            by_domain,
            painting_degree / (sketch_degree + painting_degree) / 2,
        )
    component_volume = 2 * (sketch_degree + painting_degree)
    distance = (1 + component_volume) * (
        1 + 1 / component_volume + third_eigenvalue * squared_entry / sketch_degree
    )
    return ClosedForm(by_class, by_domain, by_both, errors, distance)


def crossover(alpha: float, eta_l: float = 1.0) -> float:
    """Find the ratio β/α above which the probe misclassifies the paintings.

    As α tends to 0, the ratio tends to (2 + η_l)² / (4 + 4η_l).

    Parameters
    ----------
    alpha : float
        The weight α of changing only the domain, strictly between 0 and 1/2.
    eta_l : float
        The weight η_l of the labeled edges.

    Returns
    -------
    float
        The ratio, or ``inf`` if the probe is correct for every β below 1/2.

    References
    ----------
    Wang and Li (2024). Bridging OOD Detection and Generalization: A Graph-Theoretic View.
    NeurIPS. Theorem 4.1, as numbered in an earlier submission.

    Examples
    --------
    >>> round(crossover(1e-6), 4)
    1.125
    """

    def compute_eigengap(beta: float) -> float:
        solution = closed_form(alpha, beta, eta_l)
        return solution.by_class - solution.by_domain

    max_beta = math.nextafter(0.5, 0)
    if compute_eigengap(max_beta) > 0:
        return math.inf
    return brentq(compute_eigengap, 1e-3 * alpha, max_beta, xtol=1e-9 * alpha) / alpha
