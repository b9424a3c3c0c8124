"""Conformal thresholds over several domains, around any classifier."""

import copy
import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state, indexable
from sklearn.utils.validation import _num_samples, check_is_fitted
from torch.utils.data import Dataset

from dgkit.base import DomainClassifier, fit_with_metadata
from dgkit.errors import InputError, check_choice, check_number
from dgkit.evaluation import validation_mask
from dgkit.evaluation.calibration import Calibration, subtract_margin
from dgkit.groups import find_groups
from dgkit.labels import Cells, are_sklearn_labels, convert_tensor_to_array, encode_labels
from dgkit.neural.erm import ERM
from dgkit.ops.modes import use_default_modes
from dgkit.sets.base import SetPredictor, get_label_scores, select_samples
from dgkit.sets.scorer import Scorer, get_classes, get_score_method_name, is_fitted

_CHECKED_SAMPLE_COUNT = 200


@dataclass(repr=False, eq=False)
class ConformalClassifier(SetPredictor, DomainClassifier):
    """Base class that calibrates one threshold per class on a classifier's held-out scores.

    Parameters
    ----------
    estimator : a classifier with ``predict_proba`` or ``decision_function``, optional
        By default, :class:`~dgkit.neural.erm.ERM`. It is cloned and trained. To use a
        trained one as it is, pass ``FrozenEstimator(classifier)``: every sample given to
        ``fit`` then calibrates, so these must come from domains on which it did not train.
    recall : float
        The target recall, 1 − γ.
    calibration : "domains", "paper" or float
        With ``"domains"``, each of ``folds`` groups of domains is scored by a clone trained
        on the others, and a last clone trains on all samples. ``"paper"`` is the published
        procedure: it holds out 30% of each (domain, class) group, and applies the threshold
        rule of this method. A number replaces that fraction.
    failure_rate : float or None
        With ``calibration="domains"``, the fraction δ of new domains that may miss the
        recall; see :class:`~dgkit.sets.base.SetPredictor`. ``None`` applies the threshold
        rule of this method to the scores of the held-out domains.
    folds : int
        The maximum number of folds with ``calibration="domains"``.
    random_state : int, optional
        Seeds the split, the rounding of the rank, and each ``random_state`` in the
        classifier that is ``None``.

    Attributes
    ----------
    classes_ : ndarray
        The classes of ``y``, and any others of a frozen classifier.
    estimator_
        A fitted copy of the classifier.
    thresholds_, calibration_, cells_, promise_
        See :class:`~dgkit.sets.base.SetPredictor`.
    """

    estimator: Any = None
    recall: float = 0.9
    calibration: float | str = "domains"
    folds: int = 5
    random_state: int | None = None
    failure_rate: float | None = field(default=0.1, kw_only=True)

    _is_loosest: ClassVar[bool]

    @use_default_modes()
    def fit(self, X: Any, y: Any, domains: Any = None, *, groups: Any = None) -> Self:
        """Train the classifier unless it is frozen, and calibrate on held-out samples.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in any format that ``estimator`` accepts.
        y, domains : array-like of shape (n_samples,)
            The class and the domain of each sample.
        groups : array-like of shape (n_samples,), optional
            Each sample's patient or other unit. Duplicate samples, and samples of one
            group, are never split between training and calibration.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_params()
        self.__dict__.pop("thresholds_", None)  # A failed fit leaves the model unfitted.
        if not isinstance(X, Dataset):
            (X,) = indexable(convert_tensor_to_array(X))
        groups = find_groups(X, groups)
        if isinstance(self.estimator, FrozenEstimator):
            cells = Cells.from_labels(y, domains, _num_samples(X))
            labels = self._wrap_frozen_classifier(cells)[cells.sample_labels]
            scores = get_label_scores(self._scorer(X), labels)
        else:
            cells = self._validate_labels(y, domains, _num_samples(X))
            labels, scores = (
                cells.sample_labels,
                self._fit_and_score_classifier(X, cells, groups),
            )
        min_score = (
            0 if get_score_method_name(self.estimator_) == "predict_proba" else -np.inf
        )
        if min_score:
            stride = len(labels) // _CHECKED_SAMPLE_COUNT + 1
            self._scorer.check_columns(
                select_samples(X, np.arange(len(labels)) % stride == 0)
            )
        calibration = self._make_calibration(scores, labels, cells.sample_domains, groups)
        if self.failure_rate is not None and self._ranks_domains:
            thresholds = calibration.compute_domain_thresholds(
                self.recall, self.failure_rate, self.random_state, min_score
            )
        else:
            thresholds = self._compute_thresholds(calibration)
        thresholds = subtract_margin(thresholds, min_scale=1 if min_score else 0)
        thresholds[thresholds <= min_score] = -np.inf
        self._set_thresholds(calibration, thresholds, is_loosest=self._is_loosest)
        return self

    def class_scores(self, X: Any) -> np.ndarray:
        """Return the classifier's score for each class.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in any format that ``estimator`` accepts.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities or decision function values, in the order of ``classes_``.
        """
        check_is_fitted(self, "thresholds_")
        return self._scorer(X)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the highest-scoring class of each sample.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in any format that ``estimator`` accepts.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        codes = self.class_scores(X).argmax(axis=1)
        return self.classes_[codes]

    @property
    def estimator_(self) -> Any:
        return self._scorer.estimator

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    @property
    def _ranks_domains(self) -> bool:
        return self.calibration == "domains" and self.failure_rate is not None

    def _compute_thresholds(self, calibration: Calibration) -> np.ndarray:
        raise NotImplementedError

    def _check_params(self) -> None:
        self._check_calibration_params()
        if isinstance(self.calibration, str):
            check_choice("calibration", self.calibration, ["domains", "paper"])
        else:
            check_number("calibration", self.calibration, 0, 1, strict=True)
        if self.estimator is not None:
            get_score_method_name(self.estimator)

    def _wrap_frozen_classifier(self, cells: Cells) -> np.ndarray:
        """Store a copy of the classifier. Return the new code of each class of ``y``."""
        estimator_classes = get_classes(self.estimator)
        if set(estimator_classes.tolist()).isdisjoint(cells.classes.tolist()):
            raise InputError(
                f"y has the classes {cells.classes.tolist()}, but the fitted classifier "
                f"has the classes {estimator_classes.tolist()}."
            )
        dtype = None if estimator_classes.dtype.kind == cells.classes.dtype.kind else object
        self.classes_, codes = encode_labels(
            np.concatenate([estimator_classes, cells.classes], dtype=dtype)
        )
        if len(self.classes_) == len(estimator_classes):
            self.classes_ = self.classes_.astype(estimator_classes.dtype)
        self.domains_ = cells.domains
        # A copy, so that the thresholds stay valid if the original is refitted.
        estimator = copy.deepcopy(self.estimator)
        self._scorer = Scorer(
            estimator, codes[: len(estimator_classes)], len(self.classes_)
        )
        return codes[len(estimator_classes) :]

    def _fit_and_score_classifier(
        self, X: Any, cells: Cells, groups: np.ndarray
    ) -> np.ndarray:
        """Fit the classifier. Return each sample's held-out score for its class, or NaN."""
        if is_fitted(self.estimator):
            warnings.warn(
                "estimator is already fitted, and a clone of it is trained from scratch. To "
                "calibrate it as it is, on data it has not seen, pass FrozenEstimator(estimator).",
                stacklevel=4,
            )
        rng, labels = check_random_state(self.random_state), cells.sample_labels
        # Class codes work with any classifier if the labels are tuples or of mixed types.
        names = (
            cells.classes
            if are_sklearn_labels(cells.classes)
            else np.arange(len(cells.classes))
        )

        def fit_clone(mask: np.ndarray) -> Scorer:
            model = ERM() if self.estimator is None else clone(self.estimator)
            for name, value in model.get_params().items():
                if name.endswith("random_state") and value is None:
                    model.set_params(**{name: rng.randint(2**31)})
            domains = cells.domains[cells.sample_domains[mask]]
            fit_with_metadata(
                model, select_samples(X, mask), names[labels[mask]], domains, groups[mask]
            )
            return Scorer(model, names.searchsorted(get_classes(model)), len(names))

        if self.calibration == "domains":
            scores = self._cross_fit(
                cells,
                groups,
                rng,
                lambda train, test: fit_clone(train)(select_samples(X, test)),
            )
            self._scorer = fit_clone(np.ones(len(labels), dtype=bool))
            return scores
        fraction = 0.3 if isinstance(self.calibration, str) else self.calibration
        mask = validation_mask(labels, cells.sample_domains, fraction, rng, groups)
        self._scorer, scores = fit_clone(~mask), np.full(len(labels), np.nan)
        if mask.any():
            scores[mask] = get_label_scores(
                self._scorer(select_samples(X, mask)), labels[mask]
            )
        return scores


@dataclass(repr=False, eq=False)
class RobustConformal(ConformalClassifier):
    r"""Conformal sets that reach the recall in each new domain, around any classifier.

    The default calibration is described in :class:`~dgkit.sets.base.SetPredictor`. With
    ``calibration="paper"`` this is the baseline of the SET-COVER paper, which takes the
    minimum of the source domains' thresholds. With :math:`\gamma` = 1 − ``recall``, a
    (domain, class) group of :math:`n` calibration samples has as its threshold
    :math:`t_{s,y}` the :math:`\lfloor \gamma (n + 1) \rfloor`-th smallest of its scores,
    and

    .. math:: S(x) = \{ y : g_y(x) \ge \min_s t_{s,y} \}.

    A new sample of any usable source group is then covered with probability at least
    ``recall``. The paper takes empirical quantiles; these ranks hold for finite samples.

    Its other parameters are those of :class:`~dgkit.sets.conformal.ConformalClassifier`.

    Parameters
    ----------
    small_cells : {"skip", "merge"}
        For the paper's threshold rule, the treatment of (domain, class) groups with fewer
        than :math:`1/\gamma - 1` calibration samples. If they are skipped, a class with no
        other group is always included, with a warning. If merged, those of one class count
        as one group, and are covered only on average. Either way, a higher ``recall``
        leaves fewer usable groups, and so can give *smaller* sets; see ``cells_``.

    References
    ----------
    Tsibulsky, Nevo and Shalit (2025). *Set-Valued Predictions for Robust Domain
    Generalization.* ICML, PMLR 267, arXiv:2507.03146.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from dgkit.data import shifted_gaussians
    >>> sources, target = shifted_gaussians(random_state=0).hold_out("D4")
    >>> model = RobustConformal(LogisticRegression(), random_state=0)
    >>> model.fit(sources.X, sources.y, sources.domains).predict_set(target.X).shape
    (600, 3)
    >>> model.promise_.joint_risk.tolist()  # Three domains give a weak bound.
    [0.25, 0.25, 0.25]
    """

    small_cells: str = "skip"

    _is_loosest = True

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("small_cells", self.small_cells, ["skip", "merge"])

    def _compute_thresholds(self, calibration: Calibration) -> np.ndarray:
        return calibration.loosest(self.recall, self.small_cells == "merge")


class PoolingCDF(ConformalClassifier):
    r"""Conformal sets from the pooled CDFs of the domains' scores (Dunn et al. 2018).

    By default the pooled thresholds are lowered until new domains reach the recall, which
    gives the sets of :class:`RobustConformal`. With ``calibration="paper"`` or
    ``failure_rate=None``, the recall is reached on average over the domains, and not in
    each.

    With :math:`\hat F_{s,y}` the CDF of a (domain, class) group's scores, the threshold of
    class :math:`y` is where :math:`\frac1m \sum_s \hat F_{s,y}` reaches :math:`\gamma` = 1
    − ``recall``. Unlike in the paper, the new sample is counted among the misses. So with
    groups of equal size, the threshold is exactly that of class-wise conformal prediction
    on all their samples.

    Its parameters are those of :class:`~dgkit.sets.conformal.ConformalClassifier`.

    References
    ----------
    Dunn, Wasserman and Ramdas (2018). *Distribution-Free Prediction Sets for Two-Layer
    Hierarchical Models.* arXiv:1809.07441, first under another title; later in the Journal
    of the American Statistical Association 118.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from dgkit.data import shifted_gaussians
    >>> data = shifted_gaussians(random_state=0)
    >>> model = PoolingCDF(LogisticRegression(), calibration="paper", random_state=0)
    >>> bool(model.fit(data.X, data.y, data.domains).cells_.short.any())
    True
    """

    _is_loosest = False

    def _compute_thresholds(self, calibration: Calibration) -> np.ndarray:
        return calibration.pooled(self.recall)
