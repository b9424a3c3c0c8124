"""Pairs of (domain, class) groups, and the graph Laplacian over such pairs."""

import numpy as np

from dgkit.labels import Cells


def find_cross_class_pairs(cells: Cells) -> np.ndarray:
    """Return the pairs of groups that share a domain, of shape (n_pairs, 2)."""
    return _find_equal_pairs(cells.domain)


def find_cross_domain_pairs(cells: Cells) -> np.ndarray:
    """Return the pairs of groups that share a class, of shape (n_pairs, 2)."""
    return _find_equal_pairs(cells.label)


def build_laplacian(
    pairs: np.ndarray, size: int, weights: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return the mean of ``w_ab (e_a − e_b)(e_a − e_b)ᵀ`` over ``pairs``; zero if empty."""
    adjacency = np.zeros((size, size))
    adjacency[pairs[:, 0], pairs[:, 1]] = weights / max(len(pairs), 1)
    adjacency += adjacency.T
    return np.diag(adjacency.sum(axis=1)) - adjacency


def _find_equal_pairs(key: np.ndarray) -> np.ndarray:
    return np.argwhere(np.triu(key[:, None] == key, k=1))
