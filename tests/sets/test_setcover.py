import numpy as np
import pytest
import torch
from problems import DefaultDomainsMixin, make_domain_blobs
from scipy.stats import norm
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.nn.functional import hinge_embedding_loss
from torch.utils.data import TensorDataset

from dgkit import SetCover
from dgkit.data import drifting_gaussians
from dgkit.errors import InputError
from dgkit.evaluation import score_sets
from dgkit.sets import set_cover_loss


class CheckedSetCover(DefaultDomainsMixin, SetCover): ...


@pytest.mark.filterwarnings("ignore:The classes")
@parametrize_with_checks(
    [CheckedSetCover(steps=40, learning_rate=0.02, checkpoints=2, folds=2)],
    expected_failed_checks=lambda _: {
        "check_class_weight_classifiers": "The multipliers give every class the same recall."
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def make_model(**params):
    return SetCover(**{"steps": 400, "random_state": 3, "device": "cpu"} | params)


def compute_class_recalls(model, X, y):
    return np.bincount(y, model.predict_set(X)[np.arange(len(y)), y]) / np.bincount(y)


def test_set_cover_loss_matches_torch_hinge_and_bounds_errors():
    rng = torch.Generator().manual_seed(0)
    scores, weights = 2 * torch.randn(50, 4, generator=rng), torch.rand(50, generator=rng)
    y = torch.arange(50) % 4
    signs = 2 * torch.eye(4)[y] - 1
    hinges = hinge_embedding_loss(signs * scores, -torch.ones(50, 4), reduction="none")
    costs = torch.where(signs > 0, weights[:, None], 1)
    loss = set_cover_loss(scores, y, weights)
    assert loss == pytest.approx((costs * hinges).sum() / 50)
    assert loss >= (costs * (signs * scores <= 0)).sum() / 50


def test_set_cover_finds_smallest_sets_in_one_dimension(device):
    rng = np.random.default_rng(0)
    y, d = rng.integers(2, size=(2, 12000))
    x = rng.normal(np.array([[-1, 2], [-2, 0.5]])[d, y])
    model = make_model(
        hidden=(), validation=0, steps=800, learning_rate=0.05, device=device
    )
    model.fit(x[:, None], y, d)
    grid = np.linspace(-3, 3, 601)
    sets = model.predict_set(grid[:, None])
    boundaries = grid[sets[:, 0]].max(), grid[sets[:, 1]].min()
    np.testing.assert_allclose(
        boundaries, [-1 + norm.ppf(0.9), 0.5 - norm.ppf(0.9)], atol=0.2
    )
    last = model.multipliers_.iloc[-1]
    assert last[0, 0] > 10 * last[1, 0] and last[1, 1] > 10 * last[0, 1]


def test_multipliers_follow_published_update():
    X, y, d = make_domain_blobs(600, 2, c=2)
    y = np.where(np.arange(600) % 4, y, 1 - y)
    model = make_model(validation=0, checkpoints=1, multiplier=1.5).fit(X, y, d)
    frequencies = np.mean(
        [np.bincount(y[d == s]) / (d == s).sum() for s in range(3)], axis=0
    )
    f = 1 - (model.cells_.recall - 0.9)
    assert (f > 1).any() and (f < 1).any()
    expected = np.tile(1.5 * frequencies[::-1] / frequencies, 3) * np.where(f > 1, 2 * f, f)
    np.testing.assert_allclose(model.multipliers_.iloc[0], expected, rtol=1e-5)
    assert model.cells_.short.tolist() == (f > 1).tolist()


def test_multipliers_stay_bounded_when_network_is_constant():
    X, y, d = make_domain_blobs()
    model = make_model(learning_rate=1e-12, steps=200, checkpoints=200, validation=0)
    multiplier_history = model.fit(X, y, d).multipliers_
    assert multiplier_history.max(axis=None) == pytest.approx(100 * 5 * 2, rel=0.3)
    assert multiplier_history.min(axis=None) > 0.05


def test_calibration_restores_recall_of_memorizing_network():
    rng = np.random.default_rng(0)
    y, d = rng.integers(2, size=(2, 5000))
    X = rng.normal(size=(5000, 100)) + 0.15 * y[:, None]
    paper, calibrated = (
        make_model(validation=v).fit(X[:800], y[:800], d[:800]) for v in (0, 0.3)
    )
    assert paper.cells_.recall.min() > 0.99
    assert compute_class_recalls(paper, X[800:], y[800:]).max() < 0.8
    assert compute_class_recalls(calibrated, X[800:], y[800:]).min() > 0.87
    assert calibrated.predict_set(X[800:]).sum(axis=1).mean() < 1.7


@pytest.mark.filterwarnings("error")
def test_set_cover_handles_rare_classes_and_small_or_absent_groups():
    rng = np.random.default_rng(0)
    prior = np.array([1] * 5 + [6] * 20) / 125
    y, d = rng.choice(25, 36000, p=prior), rng.integers(6, size=36000)
    d[y == 7] %= 2
    d[:3] = 6
    X = rng.normal(size=(25, 12))[y] + rng.normal(size=(36000, 12))
    model = SetCover(random_state=0, device="cpu").fit(X[:6000], y[:6000], d[:6000])
    recalls = compute_class_recalls(model, X[6000:], y[6000:])
    assert recalls[:5].mean() > 0.87 and recalls[5:].min() > 0.88
    assert model.predict_set(X[6000:]).sum(axis=1).mean() < 6
    assert model.promise_.domains[7] == 2 and model.promise_.risk[0] == 1 / 7
    assert (5, 7) not in model.multipliers_ and model.cells_.rows[5, 7] == 0


def test_class_too_rare_to_calibrate_is_always_included():
    X, y, d = make_domain_blobs(400, c=2)
    y[:5] = 2
    with pytest.warns(UserWarning, match=r"\[2\] are in every set"):
        model = make_model(steps=40).fit(X, y, d)
    assert model.predict_set(X)[:, 2].all() and not model.predict_set(X)[:, 0].all()
    with pytest.warns(UserWarning, match="in every set"):
        assert make_model(steps=2).fit(X[:2], [0, 1], [0, 0]).predict_set(X).all()


def test_set_cover_defaults_reach_recall_in_unseen_domains():
    sources = drifting_gaussians(random_state=0)
    # The rate is near 90%, so an estimate from 50 domains would often be below 85%.
    target = drifting_gaussians(n_domains=600, rows=1000, random_state=1)
    model = SetCover(random_state=0, device="cpu").fit(
        sources.X, sources.y, sources.domains
    )
    table = score_sets(target.y, model.predict_set(target.X), target.domains, [0, 1])
    assert table.meets.mean() >= 0.85 and table["size"].mean() < 1.4


def test_dataset_and_array_give_same_model():
    X, y, d = make_domain_blobs(400)
    first = make_model(steps=4).fit(X, y, d)
    second = make_model(steps=4).fit(TensorDataset(*map(torch.tensor, (X, y, d))))
    np.testing.assert_array_equal(first.class_scores(X), second.class_scores(X))
    np.testing.assert_array_equal(first.thresholds_, second.thresholds_)
    assert not hasattr(first, "predict_proba")


@pytest.mark.parametrize(
    "params", [{"recall": 0}, {"multiplier": 0}, {"multiplier_range": 0.5}]
)
def test_fit_raises_on_invalid_param(params):
    with pytest.raises(InputError, match=next(iter(params))):
        make_model(**params).fit(*make_domain_blobs())
