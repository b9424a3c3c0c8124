"""Domain-invariant component analysis."""

from dataclasses import dataclass

import numpy as np

from dgkit.errors import check_number
from dgkit.kernel.scatter import ScatterMethod, compute_between_domain_scatter
from dgkit.kernel.spectrum import Spectrum


@dataclass(repr=False, eq=False)
class DICA(ScatterMethod):
    r"""Domain-invariant component analysis (Muandet et al., ICML 2013).

    .. math:: \tfrac1n K_y (K_y + n \varepsilon I)^{-1} K^2 B = (D + K + \lambda I)\, B \Lambda

    K is the centered kernel, :math:`K_y` the centered kernel that is 1 for equal labels,
    and D the covariance of the domains' means. At most c − 1 features exist. The problem
    is not symmetric: a complex pair of solutions gives its real and its imaginary part,
    and each column has :math:`b^\top K b = 1` before ``scaling`` is applied.

    Parameters
    ----------
    lam : float
        The ridge λ on the inputs.
    epsilon : float, above 0
        The ridge ε on the labels.
    n_components : int, float or None
        The number of features q; below 1, the fraction of the sum of the 40 leading
        eigenvalues to keep. ``None`` keeps c − 1 features, for c classes.
    n_landmarks : int, optional
        Use the Nyström approximation of K on this many samples,
        a fixed random subset. Time and memory are then linear in the number of samples,
        except for the domain factors of ``kernel="product"``. By default K is exact.
    kernel, bandwidth, classifier, class_weight, device, bandwidth_scale, scaling
        As in :class:`~dgkit.DFDG`.

    References
    ----------
    Muandet, Balduzzi and Schölkopf (2013). Domain Generalization via Invariant Feature
    Representation. ICML.
    """

    lam: float = 0.1
    epsilon: float = 0.001

    def _check_params(self) -> None:
        check_number("epsilon", self.epsilon, strict=True)
        super()._check_params()

    def _solve(self, span: Spectrum) -> tuple[np.ndarray, np.ndarray]:
        # With Y the centered class indicators, the left side is Y (YᵀY + nε)⁻¹ Yᵀ K² / n.
        # It has rank c − 1, so the solutions follow from a c × c eigenproblem.
        cells, C, S = span.kernel.weighted_cells, span.means, span.total[:, None]
        n, c = cells.size.sum(), len(cells.classes)
        class_membership = np.eye(c)[cells.label] * cells.size[:, None]
        sizes, Y = class_membership.sum(axis=0), C @ class_membership
        regularized_gram = np.diag(sizes + n * self.epsilon) - np.outer(sizes, sizes) / n
        denominator = (
            np.diag(span.total + self.lam)
            + S * C @ compute_between_domain_scatter(cells) @ C.T
        )
        candidates = np.linalg.solve(denominator, Y)
        values, coefficients = np.linalg.eig(
            np.linalg.solve(regularized_gram, (S * Y).T @ candidates) / n
        )
        kept_indices = np.argsort(-values.real, kind="stable")[: c - 1]
        kept_indices = kept_indices[values.real[kept_indices] > 1e-11 * values.real.max()]
        vectors = (
            candidates
            @ np.where(values.imag < 0, coefficients.imag, coefficients.real)[
                :, kept_indices
            ]
        )
        return values.real[kept_indices], vectors / np.linalg.norm(vectors, axis=0)
