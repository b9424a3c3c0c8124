"""sample_weight: an integer equals copies, and zero drops the sample."""

import numpy as np
import pandas as pd
import pytest
import torch
from problems import make_domain_blobs
from scipy.spatial.distance import cdist
from sklearn import pipeline
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter
from torch.utils.data import TensorDataset

import dgkit
from dgkit import CIDG, DFDG, DICA, ERM, LAM, MDA, SCA, SLW, SVM, SourceSearch
from dgkit.errors import InputError
from dgkit.kernel.source_kernel import resolve_bandwidth
from dgkit.neural.training.batches import sample_balanced_batches
from dgkit.pipeline import make_pipeline
from dgkit.scaling import RobustStandardScaler

pytestmark = pytest.mark.filterwarnings("ignore:pairs seem to be")

X, Y, DOMAINS = make_domain_blobs(150)
X_TEST, _, TEST_DOMAINS = make_domain_blobs(60, seed=1)
COUNTS = np.random.default_rng(1).integers(4, size=len(X))  # Seed 0 would replicate Y.
COPIES = np.arange(len(X)).repeat(COUNTS)
NEURAL_PARAMS = {"steps": 6, "checkpoints": 2, "random_state": 0, "device": "cpu"}


@pytest.mark.parametrize("kernel", ["gaussian", "product"])
@pytest.mark.parametrize(
    "model",
    [
        DFDG(),
        DFDG(gamma=0, class_weight="balanced"),
        DFDG("cov", scaling="eigenvalue"),
        DFDG("none", classifier=LogisticRegression(tol=1e-10, max_iter=1000)),
        DICA(),
        SCA(),
        SCA(scaling="euclidean"),
        CIDG(classifier="1nn"),
        MDA(),
    ],
    ids=repr,
)
def test_kernel_projection_integer_weights_equal_copies(model, kernel):
    model = clone(model).set_params(kernel=kernel)
    actual = clone(model).fit(X, Y, DOMAINS, sample_weight=COUNTS)
    expected = model.fit(X[COPIES], Y[COPIES], DOMAINS[COPIES])
    np.testing.assert_allclose(actual.eigenvalues_, expected.eigenvalues_, rtol=1e-5)
    for method in ("transform", "predict_proba"):
        outputs = [getattr(m, method)(X_TEST, TEST_DOMAINS) for m in (actual, expected)]
        np.testing.assert_allclose(*outputs, atol=1e-5)


def test_nystroem_with_weights_approximates_copies():
    actual = SCA(n_landmarks=np.count_nonzero(COUNTS) - 1)
    actual.fit(X, Y, DOMAINS, sample_weight=COUNTS)
    expected = SCA().fit(X[COPIES], Y[COPIES], DOMAINS[COPIES])
    np.testing.assert_allclose(actual.eigenvalues_, expected.eigenvalues_, rtol=1e-2)
    np.testing.assert_allclose(
        actual.transform(X_TEST), expected.transform(X_TEST), atol=1e-2
    )


def test_dfdg_fractional_weights_equal_split_samples():
    weights = np.random.default_rng(0).uniform(0.2, 2, len(X))
    model, twice = DFDG(bandwidth=20.0), np.arange(len(X)).repeat(2)
    actual = clone(model).fit_transform(X, Y, DOMAINS, sample_weight=weights)
    split_weights = np.outer(weights, [0.3, 0.7]).ravel()
    model.fit(X[twice], Y[twice], DOMAINS[twice], sample_weight=split_weights)
    np.testing.assert_allclose(actual, model.transform(X), atol=1e-6)


@pytest.mark.parametrize("scale", [0.001, 0.37, 1e6])
def test_median_bandwidth_follows_weights_of_any_scale(scale):
    weights = scale * COUNTS * (Y == 0)
    distances, pair_weights = cdist(X, X, "sqeuclidean"), np.outer(weights, weights)
    expected = np.quantile(distances, 0.5, method="inverted_cdf", weights=pair_weights)
    assert resolve_bandwidth(X, "median", 1, weights) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("n_features", [5, 40])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_svm_integer_weights_equal_copies(n_features, class_weight):
    X, y, _ = make_domain_blobs(150, n_features, c=2)
    actual = SVM(class_weight=class_weight).fit(X, y, sample_weight=COUNTS)
    expected = SVM(class_weight=class_weight).fit(X[COPIES], y[COPIES])
    assert actual.bandwidth_ == pytest.approx(expected.bandwidth_)
    np.testing.assert_allclose(
        actual.decision_function(X), expected.decision_function(X), atol=5e-3
    )


def fit_neural(estimator_class, index=slice(None), **fit_params):
    if has_fit_parameter(estimator_class, "pairs"):
        fit_params["pairs"] = X[index] + 0.1
    if has_fit_parameter(estimator_class, "wild"):
        fit_params["wild"] = X + 0.1
    model = estimator_class(**NEURAL_PARAMS)
    return model.fit(X[index], Y[index], DOMAINS[index], **fit_params)


def assert_same_fit(actual, expected):
    np.testing.assert_array_equal(
        actual.predict_proba(X_TEST), expected.predict_proba(X_TEST)
    )
    pd.testing.assert_frame_equal(actual.history_, expected.history_, check_exact=True)
    assert getattr(actual, "threshold_", None) == getattr(expected, "threshold_", None)


@pytest.mark.parametrize(
    "estimator_class", [ERM, dgkit.GroupDRO, dgkit.MESSI, LAM, SLW, dgkit.SCONE]
)
def test_neural_weights_are_relative_and_zero_drops_sample(estimator_class):
    unweighted = fit_neural(estimator_class)
    assert_same_fit(
        fit_neural(estimator_class, sample_weight=np.full(len(X), 0.3)), unweighted
    )
    weights = (
        COUNTS * (Y != 0) * (DOMAINS != 1)
    )  # A whole class and domain are dropped too.
    actual = fit_neural(estimator_class, sample_weight=weights)
    is_kept = weights > 0
    assert_same_fit(
        actual, fit_neural(estimator_class, is_kept, sample_weight=4 * weights[is_kept])
    )
    assert actual.classes_.tolist() == [1, 2] and actual.domains_.tolist() == [0, 2]
    assert_same_fit(
        fit_neural(estimator_class, sample_weight=is_kept),
        fit_neural(estimator_class, is_kept),
    )


def test_zero_weight_drops_sample_from_dataset_groups_and_validation_mask():
    is_kept, groups = COUNTS > 0, np.arange(len(X)) // 2
    dataset = TensorDataset(*map(torch.from_numpy, (X, Y, DOMAINS)))
    for validation in (0.2, groups % 4 == 0):
        actual = ERM(validation=validation, **NEURAL_PARAMS)
        actual.fit(dataset, groups=groups, sample_weight=is_kept)
        expected = ERM(
            validation=validation[is_kept] if np.ndim(validation) else validation,
            **NEURAL_PARAMS,
        )
        expected.fit(X[is_kept], Y[is_kept], DOMAINS[is_kept], groups=groups[is_kept])
        assert_same_fit(actual, expected)


@pytest.mark.parametrize("estimator_class", [ERM, SLW])
def test_neural_probability_equals_weighted_class_frequency(estimator_class):
    y, X = np.arange(200) % 2, np.zeros((200, 1))
    model = estimator_class(
        steps=150, learning_rate=0.05, hidden=(4,), validation=0, random_state=0
    )
    wild = {"wild": X} if estimator_class is SLW else {}
    model.fit(X, y, np.zeros(200), sample_weight=1 + 2 * y, **wild)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("estimator_class", [ERM, LAM, SLW])
def test_batches_draw_samples_in_proportion_to_weights(estimator_class):
    batches = []

    class Recording(estimator_class):
        def compute_loss(self, network, batch, data):
            batches.append(batch.index.ravel())
            return super().compute_loss(network, batch, data)

    fit_neural(Recording, sample_weight=COUNTS**2)
    drawn_weights = (COUNTS**2)[np.concatenate(batches)]
    assert drawn_weights.min() > 0
    assert drawn_weights.mean() == pytest.approx(
        np.average(COUNTS**2, weights=COUNTS**2), 0.1
    )


def test_sample_balanced_batches_keeps_group_of_tiny_weights():
    weights, groups = np.array([1, 1, 1e-20, 3e-20]), np.array([0, 0, 1, 1])
    rng = np.random.default_rng(0)
    batch = next(sample_balanced_batches(np.arange(4), groups, 2, 2000, rng, weights))
    assert np.bincount(batch[1]) / 2000 == pytest.approx([0, 0, 0.25, 0.75], abs=0.04)


@pytest.mark.parametrize("estimator_class", [ERM, LAM])
def test_checkpoint_score_is_weighted_accuracy(estimator_class):
    mask, pairs = np.arange(len(X)) % 2 == 0, {"pairs": X} if estimator_class is LAM else {}
    model = estimator_class(validation=mask, **NEURAL_PARAMS)
    model.fit(X, Y, np.zeros(len(X)), sample_weight=COUNTS**2, **pairs)
    expected = model.score(X[mask], Y[mask], COUNTS[mask] ** 2)
    assert expected != model.score(X[mask], Y[mask], COUNTS[mask] > 0)
    assert model.history_.score.max() == pytest.approx(expected)


def test_checkpoint_name_depends_on_relative_weights(tmp_path):
    model, file_counts = ERM(checkpoint_dir=tmp_path, **NEURAL_PARAMS), []
    for weights in (None, np.full(len(X), 2), COUNTS > 0, COUNTS, 2 * COUNTS, COUNTS**2):
        model.fit(X, Y, DOMAINS, sample_weight=weights)
        file_counts.append(len(list(tmp_path.iterdir())))
    assert file_counts == [1, 1, 2, 3, 3, 4]


@pytest.mark.parametrize(
    "estimator, grid",
    [
        (DFDG(), {"gamma": [0.01, 100]}),
        (
            pipeline.make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)),
            {"logisticregression__alpha": [0.01, 1]},
        ),
    ],
)
def test_source_search_integer_weights_equal_copies(estimator, grid):
    actual = SourceSearch(estimator, grid, "domains").fit(
        X, Y, DOMAINS, sample_weight=COUNTS
    )
    expected = SourceSearch(estimator, grid, "domains")
    expected.fit(X[COPIES], Y[COPIES], DOMAINS[COPIES])
    pd.testing.assert_frame_equal(actual.results_, expected.results_)
    np.testing.assert_allclose(
        actual.predict_proba(X_TEST), expected.predict_proba(X_TEST), atol=1e-6
    )


def test_source_search_weights_select_candidate():
    search = SourceSearch(
        DummyClassifier(strategy="constant"), {"constant": [0, 1, 2]}, scoring="accuracy"
    )
    for label in range(3):
        search.fit(X, Y, DOMAINS, sample_weight=1 + 9 * np.equal(Y, label))
        assert search.best_params_ == {"constant": label}


def test_pipeline_integer_weights_equal_copies():
    model = make_pipeline(StandardScaler(), DFDG())
    actual = clone(model).fit(X, Y, DOMAINS, sample_weight=COUNTS)
    expected = model.fit(X[COPIES], Y[COPIES], DOMAINS[COPIES])
    np.testing.assert_allclose(
        actual.transform(X_TEST), expected.transform(X_TEST), atol=1e-6
    )


def test_pipeline_drops_zero_weight_before_unweighted_step():
    model, is_kept = make_pipeline(RobustStandardScaler(), LAM(**NEURAL_PARAMS)), COUNTS > 0
    frame, y = pd.DataFrame(X), pd.Categorical(Y)
    actual = clone(model).fit(
        frame, y, "one", pairs=frame + 0.1, sample_weight=is_kept.tolist()
    )
    expected = model.fit(frame[is_kept], Y[is_kept], pairs=frame[is_kept] + 0.1)
    assert_same_fit(actual[-1], expected[-1])


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), dgkit.SetCover()),
        SourceSearch(dgkit.RobustConformal(), {}),
        DFDG(classifier=KNeighborsClassifier()),
    ],
)
def test_fit_rejects_weights_that_estimator_cannot_take(model):
    with pytest.raises(InputError, match="fit does not take sample_weight"):
        model.fit(X, Y, DOMAINS, sample_weight=COUNTS)


@pytest.mark.parametrize(
    "model", [ERM(), SVM(), SCA(), SourceSearch(SVM(), {}), make_pipeline(SVM())], ids=repr
)
@pytest.mark.parametrize(
    "weights, message",
    [
        (COUNTS[1:], r"shape \(149,\), expected \(150,\)"),
        (COUNTS - 1, "non-negative, got -1"),
        (np.where(COUNTS, 1, np.nan), "finite"),
        (0 * COUNTS, "zero for every sample"),
        (["heavy"] * len(X), "numbers"),
        (Y == 0, "only one class"),
    ],
)
def test_fit_rejects_invalid_weights(model, weights, message):
    with pytest.raises(InputError, match=message):
        clone(model).fit(X, Y, DOMAINS, sample_weight=weights)
