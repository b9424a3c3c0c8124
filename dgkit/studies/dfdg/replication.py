"""Fast scoring of DFDG's published grids, and the prediction rule of the authors' code."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import torch
from scipy.spatial.distance import squareform
from sklearn import config_context
from sklearn.base import clone
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dgkit.data import DomainData
from dgkit.evaluation import grid_scores
from dgkit.kernel import SVM
from dgkit.kernel.projection import KernelProjection
from dgkit.kernel.source_kernel import resolve_bandwidth

type Candidates = Sequence[dict[str, Any]]


def score_candidates(
    estimator: Any, candidates: Candidates, train: DomainData, test: DomainData
) -> np.ndarray:
    """Return the accuracies of ``grid_scores``, with distances shared between candidates.

    A projection's classifier must be ``"1nn"`` or ``SVM()``, and classes are not weighted.
    Only consecutive candidates share work, so ``bandwidth_scale`` should vary slowest, and
    ``n_components``, ``scaling`` and ``classifier__C`` fastest.
    """
    if isinstance(estimator, KernelProjection):
        return np.fromiter(_score_projections(estimator, candidates, train, test), float)
    if isinstance(estimator, SVM):
        score = _make_scorer(train.X, train.y, test.X, test.y)
        return np.array([score(**candidate) for candidate in candidates])
    splits = ((split.X, split.y, split.domains) for split in (train, test))
    return grid_scores(estimator, candidates, *splits)


def _score_projections(
    estimator: KernelProjection, candidates: Candidates, train: DomainData, test: DomainData
) -> Iterator[float]:
    model = clone(estimator)
    X, cells, _ = model._validate_training_set(train.X, train.y, train.domains)
    codes = np.unique(np.r_[train.y[cells.order], test.y], return_inverse=True)[1]
    y, y_test = np.split(codes, [len(X)])
    model.bandwidth = resolve_bandwidth(X, model.bandwidth, 1)
    for scale, group in groupby(candidates, lambda c: c.get("bandwidth_scale", 1)):
        model.bandwidth_scale = scale
        span, solve_key = model._factorize(model._build_kernel(X, cells)), None
        test_product = span.kernel.compute_product(test.X, test.domains, span.weights)
        coordinates = np.vstack([span.coordinates, test_product - span.offset])
        for candidate in group:
            vars(model).update(candidate)  # set_params would dominate the run time.
            if solve_key != (solve_key := model._get_solve_key()):
                solution, scorers = model._solve(span), {}
            vectors = model._select_components(span, *solution)
            if (key := (vectors.shape[1], model.scaling)) not in scorers:
                Z, Z_test = np.split(coordinates @ vectors, [len(X)])
                scorers[key] = _make_scorer(Z[span.kernel.first_copies], y, Z_test, y_test)
            yield scorers[key](candidate.get("classifier__C"))


def _make_scorer(
    X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray
) -> Callable[..., float]:
    """Return ``score(C, bandwidth_scale)``: an SVM's test accuracy; 1-NN's if C is None."""
    center = X.mean(axis=0)  # Centering limits the cancellation in the distances.
    X, X_test = X - center, X_test - center

    @cache
    def compute_exponents() -> torch.Tensor:
        distances = torch.cdist(torch.tensor(np.r_[X, X_test]), torch.tensor(X)).square_()
        return distances.div_(-np.median(squareform(distances[: len(X)], checks=False)))

    @cache
    def compute_kernels(bandwidth_scale: float) -> list[np.ndarray]:
        return np.split((compute_exponents() / bandwidth_scale).exp_().numpy(), [len(X)])

    @cache
    def score(C: float | None, bandwidth_scale: float = 1) -> float:
        if C is None:
            offsets = np.c_[X_test, np.ones(len(X_test))] @ np.c_[-2 * X, (X**2).sum(1)].T
            return np.mean(y[offsets.argmin(axis=1)] == y_test)
        K, K_test = compute_kernels(bandwidth_scale)
        with config_context(assume_finite=True, skip_parameter_validation=True):
            y_pred = SVC(C=C, kernel="precomputed").fit(K, y).predict(K_test)
        return np.mean(y_pred == y_test)

    return score


def fit_and_predict(
    estimator: Any, sources: DomainData, X: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Fit on ``sources``, and predict ``X`` by the authors' rule and by ``predict``.

    Both treat ``X`` as one domain. In the authors' MATLAB code, each block of a projection's
    kernel takes its bandwidth from its own median squared distance, and the features of the
    sources and of ``X`` are each centered on their own mean. For any other classifier the
    two predictions are equal.
    """
    model = clone(estimator)
    if not isinstance(model, KernelProjection):
        y_pred = model.fit(sources.X, sources.y).predict(X)
        return y_pred, y_pred
    classifier = make_pipeline(StandardScaler(with_std=False), model._build_classifier())
    model.set_params(classifier=classifier).fit(sources.X, sources.y, sources.domains)
    kernel = model._source_kernel
    distances = euclidean_distances(X, kernel.X, squared=True)
    K = np.exp(-distances / (model.bandwidth_scale * np.median(distances)))
    within = squareform(euclidean_distances(X, squared=True), checks=False)
    self_mean = np.exp(
        -squareform(within) / (model.bandwidth_scale * np.median(within))
    ).mean()
    cross_means = np.bincount(kernel.domain, K.mean(axis=0)) / np.bincount(kernel.domain)
    squared_mmds = self_mean + kernel._self_means - 2 * cross_means
    features = K * np.exp(-squared_mmds / 2)[kernel.domain] @ model._weights
    codes = model.classifier_[-1].predict(features - features.mean(axis=0))
    return model.classes_[codes], model.predict(X, np.zeros(len(X)))
