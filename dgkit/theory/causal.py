"""The causal model behind consistency regularization, with finitely many values.

A *domain* is an array P(core, non-core). A *predictor* has a row of class probabilities
for each input. Losses are exact, and in nats.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import entr, xlogy

from dgkit.errors import InputError

_TOLERANCE = 1e-12


@dataclass(frozen=True)
class CausalModel:
    """The mechanisms shared by all domains: factors to input, and core factor to label.

    Parameters
    ----------
    render : ndarray of shape (n_cores, n_noncores, n_inputs)
        P(x | core, non-core).
    label : ndarray of shape (n_cores, n_classes)
        P(y | core).

    References
    ----------
    Gao, Li, Xie, Lin, Huang, Wang, Cao and Zhang (2024). Consistency Regularization for
    Domain Generalization with Logit Attribution Matching. UAI. Theorem 1.

    Examples
    --------
    >>> model = CausalModel.transparent([[0.9, 0.1], [0.2, 0.8]], n_noncore=2)
    >>> round(model.least_loss(np.eye(2) / 2), 5)
    0.41274
    """

    render: np.ndarray
    """P(x | core, non-core), of shape (cores, non-cores, inputs)."""
    label: np.ndarray
    """P(y | core), of shape (cores, classes)."""

    def __post_init__(self) -> None:
        for name, probabilities in (("render", self.render), ("label", self.label)):
            if probabilities.min() < 0 or not np.allclose(probabilities.sum(axis=-1), 1):
                raise InputError(f"{name} must hold probabilities that sum to 1.")

    @classmethod
    def transparent(cls, label: np.ndarray | list, n_noncore: int) -> Self:
        """Build the model whose input encodes both factors, as ``core * n_noncore + noncore``.

        Parameters
        ----------
        label : array-like of shape (n_cores, n_classes)
            P(y | core).
        n_noncore : int
            The number of values of the non-core factor.

        Returns
        -------
        CausalModel
            A model with deterministic inputs.
        """
        render = np.eye(len(label) * n_noncore).reshape(len(label), n_noncore, -1)
        return cls(render, np.asarray(label))

    def joint(self, domain: np.ndarray) -> np.ndarray:
        """Compute the joint distribution of input and label in a domain.

        Parameters
        ----------
        domain : ndarray of shape (n_cores, n_noncores)
            P(core, non-core).

        Returns
        -------
        ndarray of shape (n_inputs, n_classes)
            P(x, y).
        """
        return np.einsum("cn,cnx,cy->xy", domain, self.render, self.label, optimize=True)

    def loss(self, predictor: np.ndarray, domain: np.ndarray) -> float:
        """Compute a predictor's cross-entropy in a domain.

        Parameters
        ----------
        predictor : ndarray of shape (n_inputs, n_classes)
            The class probabilities for each input.
        domain : ndarray of shape (n_cores, n_noncores)
            P(core, non-core).

        Returns
        -------
        float
            The expected loss, in nats.
        """
        return float(-xlogy(self.joint(domain), predictor).sum())

    def least_loss(self, domain: np.ndarray) -> float:
        """Compute the minimum cross-entropy of any predictor in a domain.

        Parameters
        ----------
        domain : ndarray of shape (n_cores, n_noncores)
            P(core, non-core).

        Returns
        -------
        float
            The conditional entropy H(Y | X), in nats.
        """
        joint = self.joint(domain)
        return float(entr(joint).sum() - entr(joint.sum(axis=1)).sum())

    def pairs(self) -> np.ndarray:
        """List all pairs of inputs that can be generated from the same core factor.

        Returns
        -------
        ndarray of shape (n_pairs, 2)
            The input indices.
        """
        support = self.render.sum(axis=1) > 0
        return np.argwhere(support.T @ support)

    def fit(self, domain: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Find the optimal predictor for a domain, subject to equal predictions on ``pairs``.

        Parameters
        ----------
        domain : ndarray of shape (n_cores, n_noncores)
            P(core, non-core).
        pairs : ndarray of shape (n_pairs, 2)
            The indices of inputs that must have equal predictions.

        Returns
        -------
        ndarray of shape (n_inputs, n_classes)
            The predictor. It is uniform on inputs that no chain of pairs connects to the
            domain's support.
        """
        joint = self.joint(domain)
        adjacency = coo_array(
            (np.ones(len(pairs)), tuple(pairs.T)), shape=(len(joint),) * 2
        )
        component_count, components = connected_components(adjacency, directed=False)
        pooled = np.eye(component_count)[components].T @ joint
        pooled[~pooled.any(axis=1)] = 1
        return (pooled / pooled.sum(axis=1, keepdims=True))[components]

    def conditions(
        self, predictor: np.ndarray, source: np.ndarray, target: np.ndarray
    ) -> list[bool]:
        """Check the theorem's conditions (0) to (3).

        In order: the input determines the core; the predictor is invariant; it is optimal in
        the source; every core of the target occurs in the source.

        Parameters
        ----------
        predictor : ndarray of shape (n_inputs, n_classes)
            The class probabilities for each input.
        source, target : ndarray of shape (n_cores, n_noncores)
            The two domains.

        Returns
        -------
        list of bool
            Whether each of the four conditions holds.

        References
        ----------
        Gao, Li, Xie, Lin, Huang, Wang, Cao and Zhang (2024). Consistency Regularization for
        Domain Generalization with Logit Attribution Matching. UAI. Theorem 1.
        """
        first, second = self.pairs().T
        return [
            bool(self.render.any(axis=1).sum(axis=0).max() == 1),
            bool(np.abs(predictor[first] - predictor[second]).max() < _TOLERANCE),
            self.loss(predictor, source) - self.least_loss(source) < _TOLERANCE,
            bool(source.sum(axis=1)[target.sum(axis=1) > 0].all()),
        ]


def random_world(
    rng: np.random.Generator, cores: int = 4, noncores: int = 3, classes: int = 3
) -> tuple[CausalModel, np.ndarray, np.ndarray]:
    """Sample a model with noisy inputs, and domains that meet conditions (0) and (3).

    In the source, each core occurs with only one value of the non-core factor.

    Parameters
    ----------
    rng : numpy.random.Generator
        The source of randomness.
    cores, noncores, classes : int
        The numbers of values of the core factor, the non-core factor and the label.

    Returns
    -------
    model : CausalModel
        The sampled model.
    source, target : ndarray of shape (cores, noncores)
        The two domains.
    """
    inputs_per_core = 2 * noncores
    noise = rng.dirichlet(np.ones(2), (cores, noncores))
    render = (
        np.eye(cores * inputs_per_core).reshape(cores, noncores, 2, -1) * noise[..., None]
    )
    model = CausalModel(render.sum(axis=2), rng.dirichlet(np.ones(classes), cores))
    source = np.eye(noncores)[rng.integers(noncores, size=cores)]
    target = rng.dirichlet(np.ones(cores * noncores)).reshape(cores, noncores)
    return model, source * rng.dirichlet(np.ones(cores))[:, None], target


def examples() -> dict[str, tuple[CausalModel, np.ndarray, np.ndarray, np.ndarray]]:
    """Build one example that meets all conditions, and one that violates each condition.

    Returns
    -------
    dict of str to tuple
        ``(model, predictor, source, target)`` under the keys ``"all hold"`` and ``"without
        (0)"`` to ``"without (3)"``.
    """
    label = np.array([[0.9, 0.1], [0.2, 0.8]])
    model = CausalModel.transparent(label, 2)
    constant_input_model = CausalModel(np.ones((2, 2, 1)), label)
    source, target = np.eye(2) / 2, (1 - np.eye(2)) / 2
    rare, common, single_core = (
        np.diag([0.9, 0.1]),
        np.diag([0.1, 0.9]),
        np.diag([1.0, 0.0]),
    )
    return {
        "all hold": (model, label[[0, 0, 1, 1]], source, target),
        "without (0)": (
            constant_input_model,
            constant_input_model.fit(rare, constant_input_model.pairs()),
            rare,
            common,
        ),
        "without (1)": (model, label[[0, 1, 0, 1]], source, target),
        "without (2)": (model, np.tile(label.mean(axis=0), (4, 1)), source, target),
        "without (3)": (model, label[[0, 0, 0, 0]], single_core, target),
    }
