"""The default calibration of the set predictors, against its theorem."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from test_conformal import make_frozen_classifier

from dgkit import PoolingCDF, RobustConformal, SetCover
from dgkit.evaluation import score_sets
from dgkit.sets import Calibration


def make_domains(domain_count, seed, group_size=20, shift=0.5):
    """Three Gaussian classes, whose means each domain shifts."""
    rng = np.random.default_rng(seed)
    domains, y = np.divmod(np.arange(domain_count * 3 * group_size) // group_size, 3)
    means = 2.5 * np.eye(3, 6)[y] + rng.normal(0, shift, (domain_count, 3, 6))[domains, y]
    return rng.normal(means), y, domains


def score_new_domains(model, seed):
    X, y, domains = make_domains(100, [seed, 1])
    return score_sets(y, model.predict_set(X), domains, model.classes_)


@pytest.mark.parametrize(
    ("domain_count", "failure_rate", "expected"),
    [(3, 0.1, 0.25), (9, 0.1, 0.1), (17, 0.1, 0.1), (30, 0.3, 0.3)],
)
def test_failure_rate_is_exact_for_fixed_scores(domain_count, failure_rate, expected):
    rng, rates = np.random.default_rng(0), []
    domains, labels = np.divmod(np.arange(domain_count * 40) // 10, 4)

    def sample_scores(count):
        return rng.normal(rng.normal(size=(count, 4, 1)), size=(count, 4, 10))

    for seed in range(400):
        scores = sample_scores(domain_count).ravel()
        calibration = Calibration(scores, labels, domains, (domain_count, 4))
        thresholds = calibration.compute_domain_thresholds(0.9, failure_rate, seed)
        miss_counts = (sample_scores(100) < thresholds[:, None]).sum(axis=2)
        rates.append((miss_counts > 1).any(axis=1).mean())
    error = 3 * np.std(rates) / np.sqrt(len(rates))
    assert np.mean(rates) <= expected + error
    # With few domains, the pooled thresholds are often lower still.
    assert np.mean(rates) >= expected - error or domain_count == 3


@pytest.mark.parametrize(
    "model",
    [
        RobustConformal(LogisticRegression()),
        PoolingCDF(LogisticRegression()),
        SetCover(steps=60, checkpoints=4, learning_rate=0.01, folds=3, device="cpu"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_default_reaches_recall_in_new_domains(model):
    tables = [
        score_new_domains(
            model.set_params(random_state=seed).fit(*make_domains(30, seed)), seed
        )
        for seed in range(6)
    ]
    assert np.mean([table.meets.mean() for table in tables]) > 0.85
    assert np.mean([table["size"].mean() for table in tables]) < 2.2
    assert model.promise_.joint_risk.tolist() == [0.1] * 3


def test_set_size_does_not_grow_with_domain_count():
    frozen = FrozenEstimator(LogisticRegression().fit(*make_domains(50, 99)[:2]))

    def compute_mean_size(domain_count):
        models = (
            RobustConformal(frozen, random_state=seed).fit(
                *make_domains(domain_count, seed)
            )
            for seed in range(25)
        )
        return np.mean([score_new_domains(model, 0)["size"].mean() for model in models])

    sizes = [compute_mean_size(count) for count in (9, 18, 100)]
    assert sizes[2] < sizes[0] + 0.05 and sizes[1] < sizes[0] + 0.05


@pytest.mark.parametrize(("domain_count", "risk"), [(1, 1), (2, 1 / 3), (4, 0.2)])
@pytest.mark.parametrize(
    "model", [RobustConformal(LogisticRegression()), SetCover(steps=60, learning_rate=0.01)]
)
def test_joint_risk_is_higher_with_few_domains(model, domain_count, risk):
    model.set_params(random_state=0).fit(*make_domains(domain_count, 0, 200, shift=0))
    X, y, _ = make_domains(1, 1, 1000, shift=0)
    assert model.promise_.joint_risk.tolist() == [risk] * 3
    assert 0.88 < model.predict_set(X)[np.arange(3000), y].mean() < 0.98


def test_class_that_is_small_in_every_domain_reaches_recall():
    rng = np.random.default_rng(0)
    y, domains = 1 * (np.arange(3000) % 100 < 3), np.arange(3000) // 100
    probabilities = np.where(y, rng.uniform(0.01, 0.2, 3000), rng.uniform(0, 0.1, 3000))
    X = np.c_[1 - probabilities, probabilities]
    sets = (
        RobustConformal(make_frozen_classifier(0, 1), random_state=0)
        .fit(X, y, domains)
        .predict_set(X)
    )
    assert 0.9 <= sets[y == 1, 1].mean() < 1


def test_class_of_one_domain_does_not_fill_the_sets():
    X, y, domains = make_domains(12, 0)
    y[:15] = 3
    with pytest.warns(UserWarning, match=r"\[3\] are in every set"):
        model = RobustConformal(LogisticRegression(), random_state=0).fit(X, y, domains)
    assert model.predict_set(X)[:, :3].sum(axis=1).mean() < 2.3


def test_paper_calibration_keeps_thresholds_at_zero():
    data = make_domains(4, 0)
    by_name = SetCover(steps=20, calibration="paper", random_state=0).fit(*data)
    by_fraction = SetCover(steps=20, validation=0, random_state=0).fit(*data)
    assert not by_name.thresholds_.any()
    np.testing.assert_array_equal(
        by_name.class_scores(data[0]), by_fraction.class_scores(data[0])
    )


def test_set_cover_reloads_its_folds_from_checkpoints(tmp_path, monkeypatch):
    data = make_domains(4, 0)
    model = SetCover(steps=10, checkpoints=2, checkpoint_dir=tmp_path, random_state=0)
    expected = model.fit(*data).thresholds_
    assert len(list(tmp_path.iterdir())) == 5
    monkeypatch.setattr("torch.Tensor.backward", None)
    np.testing.assert_array_equal(model.fit(*data).thresholds_, expected)
