import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from crepes import WrapClassifier
from problems import DefaultDomainsMixin, make_domain_blobs
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.utils.data import TensorDataset

from dgkit import ERM, PoolingCDF, RobustConformal, SourceSearch
from dgkit.errors import InputError
from dgkit.evaluation import score_sets

parametrize_methods = pytest.mark.parametrize("method", [RobustConformal, PoolingCDF])


class CheckedRobust(DefaultDomainsMixin, RobustConformal): ...


class CheckedPooling(DefaultDomainsMixin, PoolingCDF): ...


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Returns ``X`` as probabilities, with classes in order of first appearance in ``y``."""

    def fit(self, X, y):
        self.classes_ = pd.unique(np.asarray(y))
        return self

    def predict_proba(self, X):
        return np.asarray(X)


def make_frozen_classifier(*classes):
    return FrozenEstimator(IdentityClassifier().fit(None, classes))


@pytest.mark.filterwarnings("ignore:The classes")
@parametrize_with_checks(
    [
        CheckedRobust(LogisticRegression()),
        CheckedPooling(LogisticRegression(), calibration=0.2),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@parametrize_methods
@pytest.mark.parametrize("recall", [0.75, 0.9, 0.95])
def test_single_domain_sets_match_crepes(method, recall):
    X, y, _ = make_domain_blobs(1500, m=1, c=4)
    classifier = LogisticRegression().fit(X[:300], y[:300])
    reference = WrapClassifier(classifier)
    reference.calibrate(X[300:700], y[300:700], class_cond=True)
    model = method(FrozenEstimator(classifier), recall, "paper").fit(
        X[300:700], y[300:700], [0] * 400
    )
    # Conformal sets keep the classes whose p-value is strictly above γ.
    expected = reference.predict_p(X[700:], smoothing=False) > 1 - recall + 1e-12
    # They may differ only within the thresholds' margin for rounding error.
    is_clear = ~np.isclose(model.class_scores(X[700:]), model.thresholds_, 1.01e-4, 0)
    assert is_clear.mean() > 0.999
    np.testing.assert_array_equal(model.predict_set(X[700:])[is_clear], expected[is_clear])


@parametrize_methods
@pytest.mark.parametrize("calibration", [0.3, "domains"])
def test_memorizing_classifier_is_calibrated_on_held_out_samples(method, calibration):
    X, y, d = make_domain_blobs(5400, 20, m=1, c=2)
    X, d = X + np.random.default_rng(1).normal(scale=3, size=X.shape), np.arange(5400) % 2
    forest = RandomForestClassifier(30, bootstrap=False)
    model = method(forest, calibration=calibration).set_params(random_state=0)
    model.fit(X[:1400], y[:1400], d[:1400])
    is_covered = model.predict_set(X[1400:])[np.arange(4000), y[1400:]]
    assert 0.87 < is_covered.mean() < 0.97
    assert model.cells_.rows.sum() == pytest.approx(
        420 if calibration == 0.3 else 1400, abs=2
    )


def test_domain_calibration_keeps_recall_under_domain_shift():
    rng = np.random.default_rng(0)
    y, d = rng.integers(2, size=6000), np.arange(6000) // 100
    X = rng.normal(size=(60, 2, 20))[d, y] + 0.3 * rng.normal(size=(6000, 20))
    X[:, 0] += y
    recalls = {}
    for calibration in (0.3, "domains"):
        model = PoolingCDF(SVC(), calibration=calibration, random_state=0)
        model.fit(X[:2000], y[:2000], d[:2000])
        recalls[calibration] = model.predict_set(X[2000:])[np.arange(4000), y[2000:]].mean()
    assert recalls[0.3] < 0.5 and recalls["domains"] > 0.8


@parametrize_methods
def test_frozen_classifier_is_copied_and_never_refitted(method):
    X, y, d = make_domain_blobs(900)
    classifier = LogisticRegression().fit(X[:300], y[:300])
    model = clone(method(FrozenEstimator(classifier))).fit(X[300:], y[300:], d[300:])
    np.testing.assert_array_equal(model.estimator_.coef_, classifier.coef_)
    assert model.cells_.rows.sum() == 600
    sets = model.predict_set(X)
    classifier.fit(-X, y)
    np.testing.assert_array_equal(model.predict_set(X), sets)


@parametrize_methods
def test_fitted_classifier_does_not_calibrate_on_its_training_samples(method):
    X, y, d = make_domain_blobs(600)
    unfitted = RandomForestClassifier(20, min_samples_leaf=3, random_state=0)
    with pytest.warns(UserWarning, match="already fitted"):
        model = method(clone(unfitted).fit(X, y), random_state=0).fit(X, y, d)
    expected = method(unfitted, random_state=0).fit(X, y, d).thresholds_
    np.testing.assert_array_equal(model.thresholds_, expected)


@parametrize_methods
@pytest.mark.filterwarnings("error")
def test_set_columns_follow_classes_for_any_classifier_order(method):
    y = np.repeat([3, 7, 40], 20)
    X = 0.1 + 0.7 * (y[:, None] == [40, 3, 7])
    model = clone(method(make_frozen_classifier(40, 3, 7))).fit(X, y, [0] * 60)
    assert model.classes_.tolist() == [3, 7, 40]
    np.testing.assert_array_equal(model.predict_set(X), y[:, None] == [3, 7, 40])
    np.testing.assert_array_equal(model.predict(X), y)


@parametrize_methods
@pytest.mark.parametrize(("estimator_classes", "y_classes"), [("cab", "ab"), ("ba", "abc")])
def test_class_missing_from_y_or_classifier_is_always_included(
    method, estimator_classes, y_classes
):
    y = np.repeat(list(y_classes), 20)
    X = (y[:, None] == list(estimator_classes)).astype(float)
    with pytest.warns(UserWarning, match=r"\['c'\] are in every set"):
        model = method(make_frozen_classifier(*estimator_classes)).fit(X, y, [0] * len(y))
    expected = (y[:, None] == list("abc")) | [False, False, True]
    np.testing.assert_array_equal(model.predict_set(X), expected)
    assert model.promise_.risk["c"] == 0


@parametrize_methods
@pytest.mark.parametrize("fitted", [True, False])
def test_fit_warns_and_predicts_full_sets_with_too_few_samples(method, fitted):
    y = np.repeat([0, 1], 8 if fitted else 1)
    with pytest.warns(UserWarning, match="needs 9 calibration samples"):
        model = method(
            make_frozen_classifier(0, 1) if fitted else IdentityClassifier()
        ).fit(np.eye(2)[y], y, 0 * y)
    assert model.predict_set([[0, 0], [1, 0]]).all()


@parametrize_methods
def test_predict_set_may_be_empty_unless_non_empty(method):
    y = np.repeat([0, 1, 2], 9)
    model = method(make_frozen_classifier(0, 1, 2)).fit(0.6 * np.eye(3)[y], y, 0 * y)
    sample = [[0.35, 0.4, 0.25]]
    table = score_sets([1], model.predict_set(sample), ["new"], model.classes_)
    assert table.loc["new"].tolist() == [0, 0, 1, False]
    assert model.predict_set(sample, non_empty=True).tolist() == [[False, True, False]]


def test_report_shows_low_recall_small_and_absent_groups():
    y = ["ill"] * 22 + ["well"] * 29
    d = ["a"] * 19 + ["b"] * 3 + ["a"] * 10 + ["c"] * 19
    X = np.repeat([[0.8, 0.2], [0.1, 0.9], [0.3, 0.7]], [19, 3, 29], axis=0)
    model = RobustConformal(make_frozen_classifier("ill", "well"), calibration="paper").fit(
        X, y, d
    )
    assert model.cells_.rows.tolist() == [19, 10, 3, 0, 0, 19]
    assert model.cells_.query("short").index.tolist() == [("b", "ill")]
    assert model.promise_.to_numpy() == pytest.approx(
        np.array([[1, 1, 1 / 2, 5 / 6], [2, 0, 1 / 3, 5 / 6]])
    )
    pooling = PoolingCDF(make_frozen_classifier("ill", "well"), calibration="paper")
    assert pooling.fit(X, y, d).promise_.risk.tolist() == [1, 1]


@parametrize_methods
def test_random_state_seeds_split_and_classifier(method):
    X, y, d = make_domain_blobs(600)
    fits = [
        method(RandomForestClassifier(5), random_state=s).fit(X, y, d) for s in (3, 3, 4)
    ]
    first, repeated, other = (model.class_scores(X) for model in fits)
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)


@parametrize_methods
def test_default_classifier_accepts_mixed_type_labels(method):
    X, y, d = make_domain_blobs(600)
    labels = [[("a", 1), 7, "z"][code] for code in y]
    model = method(random_state=0).fit(torch.tensor(X), labels, domains=d)
    model = pickle.loads(pickle.dumps(model))
    table = score_sets(labels, model.predict_set(X), d, model.classes_)
    assert table.min_recall.min() > 0.75 and table["size"].max() < 2
    assert model.score(X, labels) > 0.7


def test_fit_accepts_text_and_datasets():
    X, y, d = make_domain_blobs(600)
    texts = [["red rose", "blue sky", "green leaf"][code] for code in y]
    text_model = RobustConformal(make_pipeline(CountVectorizer(), LogisticRegression()))
    np.testing.assert_array_equal(
        text_model.fit(texts, y, d).predict_set(texts), np.eye(3)[y]
    )
    model = RobustConformal(ERM(steps=5, device="cpu"), random_state=0)
    expected = model.fit(X, y, d).thresholds_
    dataset = TensorDataset(torch.tensor(X))
    np.testing.assert_array_equal(model.fit(dataset, y, d).thresholds_, expected)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"recall": 90}, "recall"),
        ({"recall": 1}, "recall"),
        ({"calibration": 0}, "calibration"),
        ({"calibration": "domain"}, "Did you mean"),
        ({"small_cells": "drop"}, "small_cells"),
        ({"estimator": LinearRegression()}, "predict_proba or decision_function"),
        ({"estimator": GaussianMixture()}, "has no classes_"),
        (
            {"estimator": make_frozen_classifier("a", "b")},
            "fitted classifier has the classes",
        ),
        ({"estimator": make_frozen_classifier(0, 1, 2)}, "one score for each class"),
        ({"estimator": SVC(decision_function_shape="ovo")}, "disagrees with its predict"),
        ({"failure_rate": 1}, "failure_rate"),
    ],
)
def test_fit_raises_on_invalid_param(params, message):
    with pytest.raises(InputError, match=message):
        RobustConformal(**params).fit(*make_domain_blobs())


def test_fit_raises_on_nan_scores():
    with pytest.raises(InputError, match="NaN"):
        PoolingCDF(make_frozen_classifier(0, 1)).fit([[np.nan, 1], [0, 1]], [0, 1], [0, 0])


def test_fit_warns_on_threshold_at_zero_probability():
    X, y, d = make_domain_blobs(900, 2)
    search = SourceSearch(
        RobustConformal(KNeighborsClassifier(1), 0.95), {"calibration": [0.5]}
    )
    with pytest.warns(UserWarning, match="in every set.*probability of 0"):
        sets = search.fit(X, y, domains=d).predict_set(X)
    assert (
        sets.all(axis=0).tolist()
        == np.isneginf(search.best_estimator_.thresholds_).tolist()
    )
