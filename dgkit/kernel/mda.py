"""Multidomain discriminant analysis."""

from dataclasses import dataclass

import numpy as np

from dgkit.kernel.linalg import build_group_averaging
from dgkit.kernel.pairs import build_laplacian, find_cross_domain_pairs
from dgkit.kernel.scatter import (
    Scatter,
    ScatterMethod,
    compute_between_class_scatter,
    compute_weighted_covariance,
)
from dgkit.labels import Cells


@dataclass(repr=False, eq=False)
class MDA(ScatterMethod):
    r"""Multidomain discriminant analysis (Hu et al., UAI 2019).

    .. math:: \big(\beta F + (1 - \beta) P\big) B = (\gamma G + \alpha W + K)\, B \Lambda

    A class center is the average of the class's means in each domain, weighted by the
    class's prior in that domain. F is the mean squared difference over pairs of centers,
    and G the same over pairs of (domain, class) groups of one class. P and W are the
    scatter of the centers, and of the samples around them, averaged over samples. At most
    c − 1 features exist.

    Parameters
    ----------
    beta : float, from 0 to 1
        The weight of F against P.
    alpha : float, optional
        The weight of the within-class scatter W. W is an average and K is not, so a good
        ``alpha`` grows with the number of samples n; ``None`` means 10 n.
    gamma : float
        The weight of G, the discrepancy between domains within each class.
    n_components, n_landmarks
        As in :class:`~dgkit.DICA`.
    kernel, bandwidth, classifier, class_weight, device, bandwidth_scale, scaling
        As in :class:`~dgkit.DFDG`.

    Notes
    -----
    The authors' code multiplies eigenvectors of Euclidean norm 1 by :math:`\Lambda^{-1/2}`.
    That is ``scaling="euclidean"``, whereas ``"eigenvalue"`` first normalizes them against
    the matrix on the eigenproblem's right side. The directions are the same, but their
    relative scales differ, and so can the classifier's accuracy.

    References
    ----------
    Hu, Zhang, Chen and Chan (2019). Domain Generalization via Multidomain Discriminant
    Analysis. UAI.
    """

    beta: float = 0.5
    alpha: float | None = None
    gamma: float = 1.0

    def _compute_scatters(self, cells: Cells) -> tuple[Scatter, Scatter]:
        n, c = cells.size.sum(), len(cells.classes)
        priors = cells.size / np.bincount(cells.domain, cells.size)[cells.domain]
        centers = build_group_averaging(cells.label, priors)
        class_fractions = np.bincount(cells.label, cells.size) / n

        def compute_center_scatter(references: np.ndarray) -> np.ndarray:
            return (centers - references) * class_fractions @ (centers - references).T

        F = compute_weighted_covariance(centers) * 2 * c / (c - 1)
        P = compute_center_scatter(priors[:, None] / priors.sum())
        G = build_laplacian(find_cross_domain_pairs(cells), len(priors))
        # W is the scatter around the pooled class means, plus their offset from the centers.
        W = (
            compute_center_scatter(build_group_averaging(cells.label, cells.size))
            - compute_between_class_scatter(cells) / n
        )
        numerator = 0, self.beta * F + (1 - self.beta) * P
        alpha = 10 * n if self.alpha is None else self.alpha
        return numerator, (alpha / n, self.gamma * G + alpha * W)
