"""Hyperparameter search on the source domains only."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import check_random_state, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _num_samples, check_is_fitted

from dgkit.base import METRICS, DomainClassifier, fit_with_metadata, get_domain_kwargs
from dgkit.errors import InputError, check_choice, check_number
from dgkit.evaluation.splits import validation_mask
from dgkit.groups import find_groups, find_scored_samples, split_by_domain
from dgkit.indexing import select_fit_params
from dgkit.labels import Cells, are_sklearn_labels, check_labels, convert_tensor_to_array
from dgkit.sample_weights import drop_zero_weight_samples

_SAMPLE_ARGUMENTS = "X", "y", "domains", "groups", "sample_weight"


def grid_scores(
    estimator: Any, settings: Sequence[dict[str, Any]], train: tuple, test: tuple
) -> np.ndarray:
    """Compute the test accuracy of each hyperparameter candidate.

    Parameters
    ----------
    estimator : classifier
        If it has a ``predict_grid`` method, as the kernel methods do, all candidates share
        one pass over the data. Otherwise a clone is fitted for each.
    settings : sequence of dict
        The parameters of each candidate.
    train, test : tuple
        The training and the test set, each as ``(X, y, domains)``.

    Returns
    -------
    ndarray of shape (n_candidates,)
        The accuracies, from 0 to 1.
    """
    train_set, test_set = (
        dict(zip(_SAMPLE_ARGUMENTS, arrays, strict=False)) for arrays in (train, test)
    )
    return _score_candidates(estimator, settings, train_set, test_set)[
        "accuracy"
    ].to_numpy()


def _score_candidates(
    estimator: Any, candidates: Sequence[dict[str, Any]], train: dict, test: dict
) -> pd.DataFrame:
    """Return every metric of each candidate. ``train`` and ``test`` are arguments of ``fit``."""
    X_test, test_domains = test["X"], test["domains"]
    if hasattr(estimator, "predict_grid") and train.keys() <= set(_SAMPLE_ARGUMENTS):
        train_arrays = tuple(map(train.get, _SAMPLE_ARGUMENTS))
        predictions = estimator.predict_grid(
            candidates, train_arrays, (X_test, test_domains)
        )
    else:
        models = (_fit_candidate(estimator, candidate, train) for candidate in candidates)
        predictions = enumerate(
            model.predict(X_test, **get_domain_kwargs(model, "predict", test_domains))
            for model in models
        )
    scores, weights = np.empty((len(candidates), len(METRICS))), test.get("sample_weight")
    for index, y_pred in predictions:
        scores[index] = [metric(test["y"], y_pred, weights) for metric in METRICS.values()]
    return pd.DataFrame(scores, columns=list(METRICS))


def _fit_candidate(estimator: Any, candidate: dict[str, Any], train: dict) -> Any:
    model = clone(estimator).set_params(**clone(candidate, safe=False))
    return fit_with_metadata(model, **train)


def _available_if_estimator_has(method: str) -> Any:
    return available_if(
        lambda self: hasattr(getattr(self, "best_estimator_", self.estimator), method)
    )


class SourceSearch(MetaEstimatorMixin, DomainClassifier):
    """Grid search that validates on the source domains only, for any classifier.

    For a kernel method, all candidates share one pass over the data. To keep that speedup,
    put the search inside a ``Pipeline``, not the pipeline inside the search.

    Parameters
    ----------
    estimator : scikit-learn classifier
        ``domains`` is passed to each of its methods that accepts it.
    grid : dict or list of dict
        As ``param_grid`` in ``GridSearchCV``.
    validation : float or "domains"
        The fraction of each (domain, class) group that is held out; or ``"domains"``, to hold
        out each source domain in turn.
    max_settings : int, optional
        The maximum number of candidates, sampled at random. It gives methods with different
        grids the same search budget.
    refit : bool
        Refit the best candidate on all source samples. ``False`` excludes the validation
        samples, and requires a float for ``validation``.
    random_state : int, optional
        The seed of the split and of the sampling of candidates.
    scoring : {"balanced_accuracy", "accuracy"}
        The selection metric. Accuracy can favor a candidate that ignores a rare class.

    Attributes
    ----------
    best_params_ : dict
        The first candidate with the highest validation score.
    best_score_ : float
        Its validation score.
    best_estimator_ : estimator
        The estimator fitted with ``best_params_``.
    results_ : DataFrame
        Each candidate's parameters, its validation ``accuracy`` and any other ``scoring``.

    Examples
    --------
    >>> from dgkit import DFDG
    >>> from dgkit.data import shifted_gaussians
    >>> data = shifted_gaussians(rows=90, random_state=0)
    >>> search = SourceSearch(DFDG(), {"gamma": [0.1, 1], "n_components": [2, 3]})
    >>> len(search.fit(data.X, data.y, domains=data.domains).results_)
    4
    """

    def __init__(
        self,
        estimator: Any,
        grid: dict[str, Sequence] | list[dict[str, Sequence]],
        validation: float | str = 0.3,
        max_settings: int | None = None,
        refit: bool = True,
        random_state: int | None = None,
        scoring: str = "balanced_accuracy",
    ):
        self.estimator = estimator
        self.grid = grid
        self.validation = validation
        self.max_settings = max_settings
        self.refit = refit
        self.random_state = random_state
        self.scoring = scoring

    def fit(
        self,
        X: Any,
        y: Any,
        domains: Any = None,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        **params: Any,
    ) -> Self:
        """Score the candidates on held-out source samples, and fit the best.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The source samples.
        y : array-like of shape (n_samples,)
            Their class labels.
        domains : array-like of shape (n_samples,)
            Their domains.
        groups : array-like of shape (n_samples,), optional
            No split separates samples with the same value, or duplicates of a sample.
        sample_weight : array-like of shape (n_samples,), optional
            Weights each fit and the validation score. Samples of weight 0 are dropped first.
        **params
            Passed to the estimator's ``fit``, such as ``pairs`` or ``wild``. Those with an
            entry for each sample are split with ``X``; ``wild`` is never split.

        Returns
        -------
        self
            The fitted search.
        """
        check_choice("scoring", self.scoring, METRICS)
        (X,) = indexable(convert_tensor_to_array(X))
        X, sample_weight, arguments = drop_zero_weight_samples(
            X, sample_weight, y=y, domains=domains, groups=groups, **params
        )
        y, groups = arguments["y"], arguments["groups"]
        cells = self._validate_labels(y, arguments["domains"], _num_samples(X))
        arguments |= {
            "X": X,
            # Class codes work with any scikit-learn classifier, whatever the labels' type.
            "y": check_labels(y, "y")
            if are_sklearn_labels(cells.classes)
            else cells.sample_labels,
            "domains": cells.domains[cells.sample_domains],
            "groups": find_groups(X, groups),
            "sample_weight": sample_weight,
        }
        rng = check_random_state(self.random_state)
        splits = self._make_splits(cells, arguments["groups"], rng)
        candidates = self._sample_candidates(rng)
        scores = pd.concat(
            _score_candidates(
                self.estimator,
                candidates,
                *(select_fit_params(arguments, mask) for mask in masks),
            )
            for masks in splits
        )
        means = scores.groupby(level=0).mean()[sorted({"accuracy", self.scoring})]
        self.results_ = pd.DataFrame(candidates).join(means)
        self.best_params_ = candidates[int(self.results_[self.scoring].argmax())]
        self.best_score_ = float(self.results_[self.scoring].max())
        if not self.refit:
            arguments = select_fit_params(arguments, splits[0][0])
        self.best_estimator_ = _fit_candidate(self.estimator, self.best_params_, arguments)
        return self

    def predict(self, X: Any, domains: Any = None) -> np.ndarray:
        """Predict class labels with ``best_estimator_``.

        Parameters
        ----------
        X : array-like of shape (n_samples, ...)
            The samples.
        domains : array-like of shape (n_samples,), optional
            Passed to the estimator's ``predict`` if that accepts it.

        Returns
        -------
        ndarray of shape (n_samples,)
            The predicted labels.
        """
        y_pred = self._call_best_estimator("predict", X, domains)
        return y_pred if are_sklearn_labels(self.classes_) else self.classes_[y_pred]

    @_available_if_estimator_has("predict_proba")
    def predict_proba(self, X: Any, domains: Any = None) -> np.ndarray:
        """Return the class probabilities of ``best_estimator_``."""
        return self._call_best_estimator("predict_proba", X, domains)

    @_available_if_estimator_has("decision_function")
    def decision_function(self, X: Any, domains: Any = None) -> np.ndarray:
        """Return the decision scores of ``best_estimator_``."""
        return self._call_best_estimator("decision_function", X, domains)

    @_available_if_estimator_has("predict_set")
    def predict_set(self, X: Any) -> np.ndarray:
        """Return the prediction sets of ``best_estimator_``, which was selected on ``predict``."""
        return self._call_best_estimator("predict_set", X, None)

    @_available_if_estimator_has("is_novel")
    def is_novel(self, X: Any) -> np.ndarray:
        """Return whether the best estimator finds each sample novel."""
        return self._call_best_estimator("is_novel", X, None)

    def _call_best_estimator(self, method: str, X: Any, domains: Any) -> np.ndarray:
        check_is_fitted(self, "best_estimator_")
        metadata = get_domain_kwargs(self.best_estimator_, method, domains)
        return getattr(self.best_estimator_, method)(convert_tensor_to_array(X), **metadata)

    def _make_splits(
        self, cells: Cells, groups: np.ndarray, rng: np.random.RandomState
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return masks of the training and of the validation samples."""
        domains = cells.sample_domains
        if not isinstance(self.validation, str):
            mask = validation_mask(
                cells.sample_labels, domains, self.validation, rng, groups
            )
            if not mask.any():
                raise InputError(
                    f"The (domain, class) groups are too small for validation={self.validation}."
                )
            return [(~mask, mask)]
        check_choice("validation", self.validation, ["domains"])
        if len(cells.domains) < 2 or not self.refit:
            raise InputError(
                "validation='domains' needs two source domains and refit=True."
            )
        codes = np.unique(domains[find_scored_samples(domains, groups)])
        return [split_by_domain(domains == code, domains, groups) for code in codes]

    def _sample_candidates(self, rng: np.random.RandomState) -> list[dict[str, Any]]:
        grid = ParameterGrid(self.grid)
        if self.max_settings is None:
            return list(grid)
        check_number("max_settings", self.max_settings, 1, integer=True)
        return [grid[i] for i in np.sort(rng.permutation(len(grid))[: self.max_settings])]
