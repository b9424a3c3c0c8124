"""Conditional invariant domain generalization."""

from dataclasses import dataclass

import numpy as np

from dgkit.kernel.linalg import build_group_averaging
from dgkit.kernel.scatter import (
    Scatter,
    ScatterMethod,
    compute_between_class_scatter,
    compute_weighted_covariance,
)
from dgkit.labels import Cells


@dataclass(repr=False, eq=False)
class CIDG(ScatterMethod):
    r"""Conditional invariant domain generalization (Li et al., AAAI 2018), reconstructed.

    .. math:: \big(\beta P + (1 - \beta) K^2 / n\big) B
              = (\delta H + \gamma L + \sigma W + K)\, B \Lambda

    P, W and K are as in :class:`~dgkit.SCA`. H sums over the classes the covariance of
    that class's means across domains. L is the covariance of the domains' means after
    giving all classes the same prior. The authors' code was not available: which weight
    goes with which term is inferred from the grids in the DFDG paper's supplement.

    Parameters
    ----------
    beta : float, from 0 to 1
        The weight of the between-class scatter against the total scatter.
    delta : float
        The weight of H, the scatter of the class-conditional distributions across domains.
    gamma : float
        The weight of L, the scatter of the prior-normalized marginal distributions.
    sigma : float
        The weight of the within-class scatter W.
    n_components, n_landmarks
        As in :class:`~dgkit.DICA`.
    kernel, bandwidth, classifier, class_weight, device, bandwidth_scale, scaling
        As in :class:`~dgkit.DFDG`.

    References
    ----------
    Li, Gong, Tian, Liu and Tao (2018). Domain Generalization via Conditional Invariant
    Representations. AAAI.
    """

    beta: float = 0.5
    delta: float = 1.0
    gamma: float = 1.0
    sigma: float = 10.0

    def _compute_scatters(self, cells: Cells) -> tuple[Scatter, Scatter]:
        P, uniform_weights = compute_between_class_scatter(cells), np.ones(len(cells.size))
        class_averaging = build_group_averaging(cells.label, uniform_weights)
        H = np.diag(class_averaging.sum(axis=1)) - class_averaging @ class_averaging.T
        L = compute_weighted_covariance(
            build_group_averaging(cells.domain, uniform_weights)
        )
        numerator = (1 - self.beta) / cells.size.sum(), self.beta * P
        return numerator, (self.sigma, self.delta * H + self.gamma * L - self.sigma * P)
