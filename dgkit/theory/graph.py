"""SLW's augmentation graph, for any finite model of augmentation."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from dgkit.errors import InputError, check_number


class AugmentationGraph:
    """A graph of views, weighted by the probability that two views form a positive pair.

    Parameters
    ----------
    T : array of shape (inputs, views)
        ``T[i, x]`` is the probability that augmenting input i gives view x.
    labels : array of int, of shape (inputs,)
        Each input's class, or −1 if it has no label.
    eta_l, eta_u : float
        The weights of the labeled and of the unlabeled edges.
    wild : array of shape (inputs,), optional
        The probability of each input in the wild data; by default uniform.
    unit_mass : bool
        Divide the weights by their total. That scales the embedding and nothing else.

    Attributes
    ----------
    labelled, unlabelled : ndarray of shape (views, views)
        Aˡ = Σ_j t_j t_jᵀ, with t_j the mean row of T in class j; and Aᵘ = Tᵀ diag(wild) T.
    adjacency, degrees, normalised : ndarray
        A = η_l Aˡ + η_u Aᵘ, its row sums w, and Ã = D^−½ A D^−½ with D = diag(w).

    References
    ----------
    Wang and Li (2024). Bridging OOD Detection and Generalization: A Graph-Theoretic View.
    NeurIPS.

    Examples
    --------
    Two inputs that share no view give two components, and so two eigenvalues of 1.

    >>> T = [[0.5, 0.5, 0.0], [0.0, 0.0, 1.0]]
    >>> AugmentationGraph(T, labels=[0, -1]).eigenvalues.round(6) + 0
    array([1., 1., 0.])
    """

    def __init__(
        self,
        T: ArrayLike,
        labels: ArrayLike,
        eta_l: float = 0.5,
        eta_u: float = 2.0,
        wild: ArrayLike | None = None,
        unit_mass: bool = False,
    ):
        check_number("eta_l", eta_l)
        check_number("eta_u", eta_u)
        T, labels = np.asarray(T, dtype=float), np.asarray(labels)
        wild_probabilities = (
            np.ones(labels.shape) / labels.size if wild is None else np.asarray(wild)
        )
        if T.ndim != 2 or not labels.shape == wild_probabilities.shape == T.shape[:1]:
            raise InputError("T must have one row for each entry of labels, and of wild.")
        if not all(
            np.isfinite(array).all() and array.min() >= 0
            for array in (T, wild_probabilities)
        ):
            raise InputError("T and wild must be finite and non-negative.")
        means = [
            T[labels == label].mean(axis=0) for label in np.unique(labels[labels >= 0])
        ]
        class_means = np.reshape(means, (-1, T.shape[1]))
        self.labelled, self.unlabelled = (
            class_means.T @ class_means,
            T.T * wild_probabilities @ T,
        )
        A = eta_l * self.labelled + eta_u * self.unlabelled
        if not A.any(axis=1).all():
            raise InputError(
                f"View {A.any(axis=1).argmin()} has no edge; remove it from T."
            )
        total_weight = A.sum() if unit_mass else 1
        self.eta_l, self.eta_u, self.adjacency = (
            eta_l / total_weight,
            eta_u / total_weight,
            A / total_weight,
        )
        self.degrees = self.adjacency.sum(axis=1)
        self.normalised = self.adjacency / np.sqrt(np.outer(self.degrees, self.degrees))

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self.normalised)
        return values[::-1].clip(min=0), vectors[:, ::-1]

    @property
    def eigenvalues(self) -> np.ndarray:
        """The eigenvalues of Ã, descending from 1."""
        return self._spectrum[0]

    @property
    def eigenvectors(self) -> np.ndarray:
        """The unit eigenvectors of Ã, as columns in the order of ``eigenvalues``."""
        return self._spectrum[1]

    def embedding(self, q: int) -> np.ndarray:
        """Compute the spectral embedding, which minimizes :meth:`loss`.

        Parameters
        ----------
        q : int
            The number of leading eigenpairs (V, Λ).

        Returns
        -------
        ndarray of shape (views, q)
            Z = D^−½ V Λ^½.

        References
        ----------
        Wang and Li (2024). Bridging OOD Detection and Generalization: A Graph-Theoretic
        View. NeurIPS. Theorem 3.1, as numbered in an earlier submission.
        """
        check_number("q", q, 1, len(self.degrees), integer=True)
        scales = np.sqrt(self.eigenvalues[:q] / self.degrees[:, None])
        return self.eigenvectors[:, :q] * scales

    def terms(self, f: np.ndarray) -> np.ndarray:
        """Compute the population values of the five terms of the loss.

        Parameters
        ----------
        f : ndarray of shape (views, q)
            The embedding of each view.

        Returns
        -------
        ndarray of shape (5,)
            L₁, …, L₅.
        """
        products = f @ f.T
        adjacencies = self.labelled, self.unlabelled
        w_l, w_u = (adjacency.sum(axis=1) for adjacency in adjacencies)
        negative_terms = [
            a @ products**2 @ b for a, b in ((w_l, w_l), (w_l, w_u), (w_u, w_u))
        ]
        return np.array(
            [*((adjacency * products).sum() for adjacency in adjacencies), *negative_terms]
        )

    def loss(self, f: np.ndarray, cross: float = 2.0) -> float:
        """Compute SLW's five-term population loss.

        Parameters
        ----------
        f : ndarray of shape (views, q)
            The embedding of each view.
        cross : float
            The factor on η_l η_u L₄.

        Returns
        -------
        float
            The loss. With ``cross=2`` it equals :meth:`residual` minus ‖Ã‖².

        References
        ----------
        Wang and Li (2024). Bridging OOD Detection and Generalization: A Graph-Theoretic
        View. NeurIPS. Theorem 3.1, as numbered in an earlier submission.
        """
        a, b = self.eta_l, self.eta_u
        return float(self.terms(f) @ [-2 * a, -2 * b, a * a, cross * a * b, b * b])

    def residual(self, f: np.ndarray) -> float:
        """Compute the matrix factorization error of an embedding.

        Parameters
        ----------
        f : ndarray of shape (views, q)
            The embedding of each view.

        Returns
        -------
        float
            ‖Ã − FFᵀ‖² in the Frobenius norm, where F has the rows √w_x f[x].

        References
        ----------
        Wang and Li (2024). Bridging OOD Detection and Generalization: A Graph-Theoretic
        View. NeurIPS. Theorem 3.1, as numbered in an earlier submission.
        """
        F = np.sqrt(self.degrees)[:, None] * f
        return float(np.square(self.normalised - F @ F.T).sum())
