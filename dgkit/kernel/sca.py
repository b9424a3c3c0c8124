"""Scatter component analysis."""

from dataclasses import dataclass

from dgkit.kernel.scatter import (
    Scatter,
    ScatterMethod,
    compute_between_class_scatter,
    compute_between_domain_scatter,
)
from dgkit.labels import Cells


@dataclass(repr=False, eq=False)
class SCA(ScatterMethod):
    r"""Scatter component analysis (Ghifary et al., TPAMI 2017).

    .. math:: \big(\beta P + (1 - \beta) K^2 / n\big) B = (\delta D + W + K)\, B \Lambda

    K is the centered kernel. P and W are the between-class and within-class scatter,
    summed over samples, and D is the covariance of the domains' means. Without
    ``n_landmarks`` it needs memory for about five n × n matrices, and checks that first.

    Parameters
    ----------
    beta : float, from 0 to 1
        The weight of the between-class scatter against the total scatter.
    delta : float
        The weight of the domain scatter.
    n_components, n_landmarks
        As in :class:`~dgkit.DICA`.
    kernel, bandwidth, classifier, class_weight, device, bandwidth_scale, scaling
        As in :class:`~dgkit.DFDG`.

    Notes
    -----
    The public MATLAB implementation by Shoubo Hu scales the eigenvectors as the code of
    :class:`~dgkit.MDA` does, which is ``scaling="euclidean"``.

    References
    ----------
    Ghifary, Balduzzi, Kleijn and Zhang (2017). Scatter Component Analysis: A Unified
    Framework for Domain Adaptation and Domain Generalization. IEEE TPAMI.
    """

    beta: float = 0.5
    delta: float = 1.0

    def _compute_scatters(self, cells: Cells) -> tuple[Scatter, Scatter]:
        P = compute_between_class_scatter(cells)
        numerator = (1 - self.beta) / cells.size.sum(), self.beta * P
        return numerator, (1, self.delta * compute_between_domain_scatter(cells) - P)
