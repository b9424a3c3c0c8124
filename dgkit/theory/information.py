"""Exact mutual information, in bits, for finite inputs.

The parameter ``world`` is a joint distribution ``P[domain, label, input]``. An *encoder* is a
matrix ``E[x, z]`` = P(z | x), from inputs to representations. Leading axes are batch axes.
"""

from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linprog
from scipy.special import entr

from dgkit.errors import InputError, check_number


def noisy_copies(rates: ArrayLike) -> np.ndarray:
    """Build a joint distribution whose input bits are noisy copies of a binary label.

    Domains and labels are uniform. An input's index is its bits read in binary, with bit 0
    as the most significant.

    Parameters
    ----------
    rates : array-like of shape (n_domains, n_bits)
        ``rates[s][i]`` is the probability that bit i is flipped in domain s.

    Returns
    -------
    ndarray of shape (n_domains, 2, 2**n_bits)
        ``P[domain, label, input]``.

    Examples
    --------
    >>> noisy_copies([[0.25]]).tolist()
    [[[0.375, 0.125], [0.125, 0.375]]]
    """
    rates = np.asarray(rates, dtype=float)
    if rates.ndim != 2 or not ((rates >= 0) & (rates <= 1)).all():
        raise InputError("rates must be probabilities, with one row for each domain.")
    bits = np.array(list(product([0, 1], repeat=rates.shape[1])))
    flipped, rates = bits != np.arange(2)[:, None, None], rates[:, None, None]
    return np.where(flipped, rates, 1 - rates).prod(axis=-1) / (2 * len(rates))


def all_encoders(n_inputs: int) -> np.ndarray:
    """Enumerate the deterministic encoders, up to a permutation of their outputs.

    Parameters
    ----------
    n_inputs : int
        The number of inputs, from 1 to 10.

    Returns
    -------
    ndarray of shape (n_partitions, n_inputs, n_inputs)
        One encoder for each partition of the inputs.

    Examples
    --------
    >>> all_encoders(3).shape
    (5, 3, 3)
    """
    check_number("n_inputs", n_inputs, 1, 10, integer=True)
    codes = [[0]]
    for _ in range(n_inputs - 1):
        codes = [[*prefix, code] for prefix in codes for code in range(max(prefix) + 2)]
    return np.eye(n_inputs)[codes]


def encode(world: np.ndarray, encoders: np.ndarray) -> np.ndarray:
    """Apply an encoder, or a batch of encoders, to a joint distribution.

    Parameters
    ----------
    world : ndarray of shape (..., n_domains, n_labels, n_inputs)
        ``P[domain, label, input]``.
    encoders : ndarray of shape (..., n_inputs, n_codes)
        ``E[x, z]``.

    Returns
    -------
    ndarray of shape (..., n_domains, n_labels, n_codes)
        ``P[domain, label, z]``.
    """
    return world @ encoders[..., None, :, :]


def label_information(world: np.ndarray) -> np.ndarray:
    """Compute I(Z; Y), with the domains pooled.

    Parameters
    ----------
    world : ndarray of shape (..., n_domains, n_labels, n_codes)
        The joint distribution of domain D, label Y and representation Z. Slice it to
        condition on some domains.

    Returns
    -------
    ndarray of shape (...)
        The information, in bits.
    """
    pooled = _normalize_joint(world).sum(axis=-3, keepdims=True)
    return (
        _compute_entropy(pooled, -1)
        + _compute_entropy(pooled, -2)
        - _compute_entropy(pooled)
    )


def domain_leak(world: np.ndarray) -> np.ndarray:
    """Compute I(Z; D | Y), the conditional mutual information of representation and domain.

    Parameters
    ----------
    world : ndarray of shape (..., n_domains, n_labels, n_codes)
        The joint distribution of domain D, label Y and representation Z.

    Returns
    -------
    ndarray of shape (...)
        The information, in bits.

    References
    ----------
    Nguyen, Tran, Nguyen and Wong (2026). Learning Subset-Shared Invariances for Domain
    Generalization with Mixture-of-Experts. arXiv:2606.25665v1.
    """
    P = _normalize_joint(world)
    return (
        _compute_entropy(P, -1)
        + _compute_entropy(P, -3)
        - _compute_entropy(P)
        - _compute_entropy(P, (-3, -1))
    )


def pairwise_leak(world: np.ndarray) -> np.ndarray:
    """Sum :func:`domain_leak` over all pairs of domains.

    Parameters
    ----------
    world : ndarray of shape (..., n_domains, n_labels, n_codes)
        The joint distribution of domain D, label Y and representation Z.

    Returns
    -------
    ndarray of shape (...)
        The information, in bits.

    References
    ----------
    Nguyen, Tran, Nguyen and Wong (2026). Learning Subset-Shared Invariances for Domain
    Generalization with Mixture-of-Experts. arXiv:2606.25665v1.
    """
    pairs = combinations(range(world.shape[-3]), 2)
    leaks = (domain_leak(world[..., pair, :, :]) for pair in pairs)
    return sum(leaks, np.zeros(world.shape[:-3]))


def best_invariant_encoder(world: np.ndarray) -> np.ndarray:
    """Find the most accurate domain-invariant prediction of the label, by a linear program.

    Given the label, the prediction has the same distribution in all domains. No invariant
    encoder allows a higher accuracy, because a prediction from its output is invariant too.

    Parameters
    ----------
    world : ndarray of shape (n_domains, n_labels, n_inputs)
        The joint distribution. Every domain must have every label.

    Returns
    -------
    ndarray of shape (n_inputs, n_labels)
        The encoder, which may be stochastic.
    """
    _, n_labels, n_inputs = world.shape
    if not world.sum(axis=2).all():
        raise InputError("Every domain must have every label.")
    conditionals = world / world.sum(axis=2, keepdims=True)
    invariance_constraints = np.kron(
        (conditionals[1:] - conditionals[0]).reshape(-1, n_inputs), np.eye(n_labels)
    )
    sum_constraints = np.kron(np.eye(n_inputs), np.ones(n_labels))
    solution = linprog(
        -world.sum(axis=0).T.ravel(),
        A_eq=np.vstack([invariance_constraints, sum_constraints]),
        b_eq=np.concatenate([np.zeros(len(invariance_constraints)), np.ones(n_inputs)]),
    )
    return solution.x.reshape(n_inputs, n_labels).clip(0, 1)


def _normalize_joint(world: np.ndarray) -> np.ndarray:
    return world / world.sum(axis=(-3, -2, -1), keepdims=True)


def _compute_entropy(
    world: np.ndarray, marginalized_axes: int | tuple[int, ...] = ()
) -> np.ndarray:
    return entr(world.sum(axis=marginalized_axes, keepdims=True)).sum(
        axis=(-3, -2, -1)
    ) / np.log(2)
