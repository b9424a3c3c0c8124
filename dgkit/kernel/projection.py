"""The base class of the kernel methods: factorize, solve, scale and classify."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    clone,
    is_classifier,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from dgkit.base import DomainClassifier, fit_with_metadata
from dgkit.class_weights import compute_class_weights
from dgkit.errors import InputError, check_choice, check_number
from dgkit.kernel.linalg import limit_blas_threads
from dgkit.kernel.source_kernel import SourceKernel, resolve_bandwidth
from dgkit.kernel.svm import SVM
from dgkit.kernel.vote import NeighbourVote
from dgkit.labels import Cells
from dgkit.ops.modes import use_default_modes
from dgkit.sample_weights import drop_zero_weight_samples

_CLASSIFIERS = {"knn": NeighbourVote(), "1nn": NeighbourVote(1), "svm": SVM()}
INSEPARABLE_MESSAGE = (
    "The classes have the same kernel means, so no feature separates them."
)


@dataclass(frozen=True)
class Span:
    """An orthonormal basis of a subspace of feature space that contains all solutions.

    The coordinates of a sample x are ``K(x, kernel.X) @ weights − offset``.
    """

    kernel: SourceKernel
    weights: np.ndarray
    offset: np.ndarray
    coordinates: np.ndarray
    """The coordinates of the training samples, in the order of ``kernel.X``."""


def _predict_models(models: list, span: Span, coordinates: np.ndarray) -> list[tuple]:
    """Return ``(index, predictions)`` per ``(index, model)`` with one eigenproblem."""
    predictions, cache = [], {}
    with limit_blas_threads():
        solution = models[0][1]._solve(span)
        for index, model in models:
            vectors = model._select_components(span, *solution)
            # Several values of n_components often select the same features.
            classifier_key = (
                model.classifier if isinstance(model.classifier, str) else index
            )
            key = vectors.shape[1], model.scaling, classifier_key, repr(model.class_weight)
            if key not in cache:
                cache[key] = model._fit_classifier(span, vectors).predict(
                    coordinates @ vectors
                )
            predictions.append((index, span.kernel.cells.classes[cache[key]]))
    return predictions


def _require_classifier_method(method: str) -> Any:
    return available_if(lambda self: hasattr(self._build_classifier(), method))


@dataclass(kw_only=True, repr=False, eq=False)
class KernelProjection[SpanT: Span](
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, DomainClassifier
):
    """Base class. A subclass implements the expensive ``_factorize`` and cheap ``_solve``."""

    __metadata_request__transform: ClassVar = {"domains": True}
    __metadata_request__predict_proba: ClassVar = {"domains": True}
    __metadata_request__decision_function: ClassVar = {"domains": True}

    n_components: int | float | None = None
    kernel: str = "gaussian"
    bandwidth: str | float = "median"
    bandwidth_scale: float = 1.0
    scaling: str = "unit"
    classifier: Any = "knn"
    class_weight: Any = None
    device: str = "auto"

    @use_default_modes()
    def fit(
        self,
        X: Any,
        y: Any,
        domains: Any = None,
        *,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Fit the projection, and the classifier on the projected samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The training samples.
        y : array-like of shape (n_samples,)
            The class labels.
        domains : array-like of shape (n_samples,)
            The source domain of each sample.
        groups : array-like, optional
            Ignored, because no validation split is made.
        sample_weight : array-like of shape (n_samples,), optional
            An integer weight equals that many copies of the sample, so the scale matters.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_params()
        # If the fit fails, the estimator must not appear fitted.
        self.__dict__.pop("classifier_", None)
        training_set = self._validate_training_set(X, y, domains, groups, sample_weight)
        span = self._factorize(self._build_kernel(*training_set))
        values, vectors = self._solve(span)
        vectors = self._select_components(span, values, vectors)
        self.classifier_ = self._fit_classifier(span, vectors)
        self.eigenvalues_ = values[: vectors.shape[1]]
        self.n_components_ = self._n_features_out = vectors.shape[1]
        self.bandwidth_ = span.kernel.h
        self._source_kernel = span.kernel
        self._weights, self._offset = span.weights @ vectors, span.offset @ vectors
        return self

    def transform(self, X: Any, domains: Any = None) -> np.ndarray:
        """Project samples onto the learned components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        domains : array-like of shape (n_samples,) or scalar, optional
            The domain of each sample, or one for all. Required by ``kernel="product"``, and
            otherwise ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The features.
        """
        return self._compute_features(X, domains)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        domains: Any = None,
        *,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> np.ndarray:
        """Fit with the arguments of :meth:`fit`, and return the features of ``X``."""
        fit_with_metadata(self, X, y, domains, groups, sample_weight)
        return self._compute_features(X, domains)

    def predict(self, X: Any, domains: Any = None) -> np.ndarray:
        """Predict the class of each sample.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        domains : array-like of shape (n_samples,) or scalar, optional
            The domain of each sample, or one for all. Required by ``kernel="product"``, and
            otherwise ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        features = self._compute_features(X, domains)
        return self.classes_[self.classifier_.predict(features)]

    @_require_classifier_method("predict_proba")
    def predict_proba(self, X: Any, domains: Any = None) -> np.ndarray:
        """Return the classifier's class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        domains : array-like of shape (n_samples,) or scalar, optional
            The domain of each sample, or one for all. Required by ``kernel="product"``, and
            otherwise ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The columns follow ``classes_``.
        """
        features = self._compute_features(X, domains)
        return self.classifier_.predict_proba(features)

    @_require_classifier_method("decision_function")
    def decision_function(self, X: Any, domains: Any = None) -> np.ndarray:
        """Return the classifier's decision scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        domains : array-like of shape (n_samples,) or scalar, optional
            The domain of each sample, or one for all. Required by ``kernel="product"``, and
            otherwise ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples,)
            The columns follow ``classes_``.
        """
        features = self._compute_features(X, domains)
        return self.classifier_.decision_function(features)

    def predict_grid(
        self, param_grid: Sequence[dict[str, Any]], train: tuple, test: tuple
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield ``(i, predictions)`` as if fitted with the hyperparameters ``param_grid[i]``.

        ``train`` is ``(X, y, domains)``, optionally followed by ``groups`` and
        ``sample_weight``, and ``test`` is ``(X, domains)``. Candidates share the pass over the
        data where possible, so they are yielded out of order.
        """
        validator = clone(self)
        training_set = validator._validate_training_set(*train)
        X_test = validator._validate_dense_samples(test[0], reset=False)
        models_by_span_key: dict[tuple, dict[tuple, list]] = defaultdict(
            lambda: defaultdict(list)
        )
        for index, params in enumerate(param_grid):
            model = clone(self).set_params(**params)
            model._check_params()
            kernel_key = (model.kernel, model.bandwidth, model.bandwidth_scale)
            models_by_span_key[kernel_key, model._get_span_key()][
                model._get_solve_key()
            ].append((index, model))
        X, _, weights = training_set
        compute_median = cache(partial(resolve_bandwidth, X, "median", 1, weights))
        for models_by_solve_key in models_by_span_key.values():
            first_model = next(iter(models_by_solve_key.values()))[0][1]
            if first_model.bandwidth == "median":
                first_model.set_params(bandwidth=compute_median())
            span = first_model._factorize(first_model._build_kernel(*training_set))
            coordinates = (
                span.kernel.compute_product(X_test, test[1], span.weights) - span.offset
            )
            for models in models_by_solve_key.values():
                yield from _predict_models(models, span, coordinates)

    def _factorize(self, kernel: SourceKernel) -> SpanT:
        """Compute the span shared by all hyperparameters with this ``_get_span_key``."""
        raise NotImplementedError

    def _solve(self, span: SpanT) -> tuple[np.ndarray, np.ndarray]:
        """Return positive eigenvalues, descending, and eigenvectors in the span's basis."""
        raise NotImplementedError

    def _get_span_key(self) -> tuple:
        raise NotImplementedError

    def _get_solve_key(self) -> tuple:
        raise NotImplementedError

    def _get_default_n_components(self, span: SpanT) -> int:
        return len(span.kernel.cells.classes) - 1

    def _check_params(self) -> None:
        check_choice("scaling", self.scaling, ["unit", "eigenvalue", "euclidean"])
        q = self.n_components
        if isinstance(q, Integral):
            check_number("n_components", q, 1, integer=True)
        elif q is not None:
            check_number("n_components, if not an integer,", q, 0, 1, strict=True)
        self._build_classifier()

    def _validate_training_set(
        self, X: Any, y: Any, domains: Any, groups: Any = None, sample_weight: Any = None
    ) -> tuple[np.ndarray, Cells, np.ndarray | None]:
        """Return the samples of positive weight, their cells and their weights."""
        X, weights, kept = drop_zero_weight_samples(
            self._validate_dense_samples(X, reset=True), sample_weight, y=y, domains=domains
        )
        return X, self._validate_labels(kept["y"], kept["domains"], len(X)), weights

    def _build_kernel(
        self, X: np.ndarray, cells: Cells, sample_weight: np.ndarray | None = None
    ) -> SourceKernel:
        h = resolve_bandwidth(X, self.bandwidth, self.bandwidth_scale, sample_weight)
        return SourceKernel(X, cells, self.kernel, h, self.device, sample_weight)

    def _select_components(
        self, span: SpanT, values: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """Return the leading ``n_components`` eigenvectors, scaled, with fixed signs."""
        if not len(values):
            raise InputError(INSEPARABLE_MESSAGE)
        q = self.n_components or self._get_default_n_components(span)
        if q < 1:
            q = int(np.searchsorted(np.cumsum(values), q * values.sum())) + 1
        values, vectors = values[: int(q)], vectors[:, : int(q)]
        if self.scaling == "euclidean":
            # A sample's copies share its coefficient.
            squares = (span.weights @ vectors) ** 2 / span.kernel.copy_counts[:, None]
            vectors = vectors / np.sqrt(squares.sum(axis=0))
        if self.scaling == "unit":
            vectors = vectors / np.linalg.norm(vectors, axis=0)
        else:
            vectors = vectors / np.sqrt(values)
        first_group_mean = span.kernel.average_samples(
            span.coordinates, span.kernel.cells.slices[0]
        )
        return np.where(first_group_mean @ vectors < 0, -vectors, vectors)

    def _build_classifier(self) -> Any:
        if isinstance(self.classifier, str):
            check_choice("classifier", self.classifier, _CLASSIFIERS)
            return clone(_CLASSIFIERS[self.classifier])
        if not hasattr(self.classifier, "fit") or not is_classifier(self.classifier):
            raise InputError(
                "classifier must be 'knn', '1nn', 'svm' or a scikit-learn classifier, "
                f"not {self.classifier!r}."
            )
        return clone(self.classifier)

    def _fit_classifier(self, span: SpanT, vectors: np.ndarray) -> Any:
        labels = span.kernel.cells.label[span.kernel.cell]
        classifier, classes = self._build_classifier(), span.kernel.cells.classes
        if self.class_weight is not None:
            sizes = np.bincount(labels, span.kernel.sample_weight)
            weights = compute_class_weights(self.class_weight, classes, sizes)
            classifier.set_params(class_weight=dict(enumerate(weights)))
        # Equal samples get equal features, so that rounding error cannot order them.
        features = (span.coordinates @ vectors)[span.kernel.first_copies]
        fit_with_metadata(
            classifier, features, labels, sample_weight=span.kernel.sample_weight
        )
        self._set_search_device(classifier)
        return classifier

    def _set_search_device(self, classifier: Any) -> None:
        if isinstance(classifier, NeighbourVote):
            classifier.device = self.device

    @use_default_modes()
    def _compute_features(self, X: Any, domains: Any) -> np.ndarray:
        check_is_fitted(self, "classifier_")
        X = self._validate_dense_samples(X, reset=False)
        self._source_kernel.device = self.device  # device may have been set after loading.
        self._set_search_device(self.classifier_)
        return self._source_kernel.compute_product(X, domains, self._weights) - self._offset
