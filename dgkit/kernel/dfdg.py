"""Distribution-free domain generalization, through an exact r × r reduction."""

from dataclasses import dataclass

import numpy as np

from dgkit.errors import InputError, check_choice, check_number
from dgkit.kernel.linalg import (
    compute_positive_eigenpairs,
    limit_blas_threads,
    solve_generalized_eigenproblem,
)
from dgkit.kernel.pairs import (
    build_laplacian,
    find_cross_class_pairs,
    find_cross_domain_pairs,
)
from dgkit.kernel.projection import INSEPARABLE_MESSAGE, KernelProjection, Span
from dgkit.kernel.source_kernel import SourceKernel
from dgkit.kernel.standardization import compute_cov_whitening, compute_eig_weights
from dgkit.ops import GaussianBlocks

EPSILON = 1e-5


@dataclass(frozen=True)
class _DFDGSpan(Span):
    """A span with F, Q and the ridge (K, or εI when γ = 0) in its basis."""

    F: np.ndarray
    Q: np.ndarray
    ridge: np.ndarray


@dataclass(repr=False, eq=False)
class DFDG(KernelProjection[_DFDGSpan]):
    r"""Distribution-free domain generalization (Tong et al., ICML 2023).

    It finds features that separate the classes within each domain, and align the
    domains within each class: the leading solutions of

    .. math:: F B = (Q + \gamma K) B \Lambda, \qquad
              F = K M L_F M^\top K, \quad Q = K M L_Q M^\top K.

    K is the n × n Gram matrix and M averages over each of the r (domain, class)
    groups. :math:`L_F` and :math:`L_Q` take the mean squared difference over pairs of
    groups that share a domain, or a class. Every solution has the form B = MA, so only
    KM is computed, in tiles, and the eigenproblem has size r.

    Parameters
    ----------
    standardization : {"eig", "cov", "none"}
        ``"eig"`` divides each pair by the nuclear norm of its centered kernel block
        (Definitions 3 and 4), which it estimates within 2% where groups have over 600
        samples. ``"cov"`` whitens the group means (eq. 18–20). ``"none"`` does neither.
    gamma : float
        The weight of K. Larger values penalize the difference between domains less.
        At 0, the paper's ablation, :math:`10^{-5} I` replaces :math:`\gamma K`.
    n_components : int, float or None
        The number of features q; below 1, the fraction of the eigenvalue sum to keep.
        At most rank F ≤ m(c − 1) exist, and ``None`` keeps them all.
    kernel : {"gaussian", "product"}
        The kernel. ``"product"`` (DFDG's Equation 24) multiplies the Gaussian kernel by a
        similarity between the two samples' domains. It estimates a new domain's
        distribution from its unlabeled samples, so ``predict`` and ``transform`` then need
        ``domains=`` too.
    bandwidth : "median" or float
        The h in :math:`\exp(-\|x - x'\|^2 / h)`. ``"median"`` is the median squared
        distance between training samples. Features are not rescaled: apply a
        ``RobustStandardScaler`` first if their units differ.
    bandwidth_scale : float
        A factor on the bandwidth h.
    scaling : {"unit", "eigenvalue", "euclidean"}
        The normalization of the eigenvectors. ``"unit"`` gives each column :math:`b^\top K
        b = 1` (DFDG's Equation 17). ``"eigenvalue"`` uses :math:`B \Lambda^{-1/2}`, where
        each column first has :math:`b^\top C b = 1` for the matrix C on the eigenproblem's
        right side. ``"euclidean"`` starts from :math:`b^\top b = 1` instead, as the public
        code of :class:`~dgkit.MDA` and :class:`~dgkit.SCA` does.
    classifier : "knn", "1nn", "svm" or a scikit-learn classifier
        The classifier of the features. The DFDG paper uses ``"1nn"`` and ``"svm"``.
        ``"knn"`` is a vote of k = √(median class size) neighbors, which is robust to noise.
    class_weight : None, "balanced" or dict
        The weight of each class in the classifier, which must have this parameter too.
        With ``None``, the built-in classifiers raise the weight of a small rare class.
    device : str
        ``"cpu"``, ``"cuda"``, or ``"auto"``: a GPU if there is one and the data is large.

    Attributes
    ----------
    classes_, domains_ : ndarray
        The distinct labels and source domains.
    eigenvalues_ : ndarray of shape (q,)
        In descending order.
    n_components_ : int
        The number of features q.
    bandwidth_ : float
        The bandwidth h, including ``bandwidth_scale``.
    classifier_ : estimator
        The classifier, fitted on class codes.

    Notes
    -----
    Eig centers each block separately, as the authors' code does. Empty groups are
    excluded from the pairs. A pair whose nuclear norm is zero, as with a one-sample
    group, gets the median weight. With one domain, Q = 0.

    The authors' MATLAB code differs in two ways that can change accuracy. It reads a q
    below 1 as a fraction of the n training samples; ``n_components`` follows the paper's
    supplement. And at prediction time it estimates a new bandwidth from the test batch and
    centers the kernel on that batch; dgkit keeps ``bandwidth_`` and does not center on
    test data.

    References
    ----------
    Tong, Su, Li, Ding, Zhan and Chen (2023). Distribution Free Domain Generalization. ICML,
    PMLR 202. Algorithm 1.

    Examples
    --------
    >>> from dgkit.data import shifted_gaussians
    >>> sources, target = shifted_gaussians(random_state=0).hold_out("D4")
    >>> model = DFDG(kernel="product").fit(sources.X, sources.y, domains=sources.domains)
    >>> model.score(target.X, target.y, domains=target.domains) > 0.8
    True
    """

    standardization: str = "eig"
    gamma: float = 1.0

    def _check_params(self) -> None:
        check_choice("standardization", self.standardization, ["eig", "cov", "none"])
        check_number("gamma", self.gamma)
        super()._check_params()

    def _get_span_key(self) -> tuple:
        return self.standardization, self.gamma == 0

    def _get_solve_key(self) -> tuple:
        return (self.gamma,)

    def _get_default_n_components(self, span: _DFDGSpan) -> int:
        return len(span.F)

    @limit_blas_threads()
    def _factorize(self, kernel: SourceKernel) -> _DFDGSpan:
        if len(kernel.cells.size) == len(kernel.cells.domains):
            raise InputError(
                "DFDG compares classes within a domain, and no domain has two classes. "
                "Check that `domains` is neither the label nor a sample ID."
            )
        M, blocks = kernel.build_averaging_matrix(), kernel.build_blocks()
        KM = kernel.compute_kernel_means(M, blocks)
        gram = kernel.average_by_group(KM)
        if (
            np.sum(gram * build_laplacian(find_cross_class_pairs(kernel.cells), len(gram)))
            < 1e-14
        ):
            raise InputError(INSEPARABLE_MESSAGE)
        L_F, L_Q = self._compute_laplacians(kernel, blocks, KM)
        # Solutions are combinations of the columns of M, or of KM when γ = 0.
        W, KW = M, KM
        if self.gamma == 0:
            # A sample's copies share its coefficient, which divides its ridge by their number.
            scale = np.sqrt(kernel.copy_counts)[:, None]
            W = scale * np.linalg.qr(scale * KM)[0]
            KW = kernel.compute_product(kernel.X, kernel.domain, W, kernel.sample_weight)
            gram = W.T @ KW
        norms, directions = compute_positive_eigenpairs(gram, rtol=1e-13)
        basis = directions / np.sqrt(norms)
        weights, coordinates = W @ basis, KW @ basis
        R = kernel.average_by_group(coordinates)
        ridge = np.diag(EPSILON / norms) if self.gamma == 0 else np.eye(len(norms))
        F, Q = R.T @ L_F @ R, R.T @ L_Q @ R
        return _DFDGSpan(kernel, weights, np.zeros(len(norms)), coordinates, F, Q, ridge)

    def _compute_laplacians(
        self, kernel: SourceKernel, blocks: GaussianBlocks, KM: np.ndarray
    ) -> list[np.ndarray]:
        pair_sets = (
            find_cross_class_pairs(kernel.cells),
            find_cross_domain_pairs(kernel.cells),
        )
        r = KM.shape[1]
        if self.standardization == "eig":
            weights = np.split(
                compute_eig_weights(kernel, blocks, np.vstack(pair_sets)),
                [len(pair_sets[0])],
            )
            return [
                build_laplacian(pairs, r, w)
                for pairs, w in zip(pair_sets, weights, strict=True)
            ]
        whitening = (
            compute_cov_whitening(kernel, KM)
            if self.standardization == "cov"
            else np.eye(r)
        )
        return [whitening @ build_laplacian(pairs, r) @ whitening for pairs in pair_sets]

    def _solve(self, span: _DFDGSpan) -> tuple[np.ndarray, np.ndarray]:
        cells = span.kernel.cells
        rank = len(cells.size) - len(cells.domains)
        return solve_generalized_eigenproblem(
            span.F, span.Q + (self.gamma or 1) * span.ridge, rank
        )
