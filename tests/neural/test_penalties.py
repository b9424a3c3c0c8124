"""CORAL, IRM, V-REx, group DRO and DANN: formulas, and tasks with known solutions."""

from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from problems import DefaultDomainsMixin, make_domain_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.nn.functional import cross_entropy

from dgkit import CORAL, DANN, ERM, IRM, GroupDRO, VREx
from dgkit.errors import InputError
from dgkit.neural import (
    adversarial_loss,
    coral_penalty,
    group_dro_step,
    irm_penalty,
    vrex_penalty,
)

METHODS = [CORAL, IRM, VREx, GroupDRO, DANN]
seeds = st.integers(0, 10**6)


class CheckedCORAL(DefaultDomainsMixin, CORAL): ...


class CheckedIRM(DefaultDomainsMixin, IRM): ...


class CheckedVREx(DefaultDomainsMixin, VREx): ...


class CheckedGroupDRO(DefaultDomainsMixin, GroupDRO): ...


class CheckedDANN(DefaultDomainsMixin, DANN): ...


@parametrize_with_checks(
    [
        method(steps=20, learning_rate=0.03, checkpoints=1, hidden=(32,))
        for method in (CheckedCORAL, CheckedVREx, CheckedGroupDRO, CheckedDANN)
    ]
    + [CheckedIRM(steps=30, learning_rate=0.03, checkpoints=1, hidden=(32,), warmup=0.5)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@given(seeds, st.lists(st.integers(2, 9), min_size=2, max_size=5))
def test_coral_penalty_matches_mean_over_domain_pairs(seed, sizes):
    rng = np.random.default_rng(seed)
    domain_features = [rng.normal(size=(size, 3)) for size in sizes]
    expected = np.mean(
        [
            np.mean((a.mean(0) - b.mean(0)) ** 2)
            + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
            for a, b in combinations(domain_features, 2)
        ]
    )
    assert coral_penalty(list(map(torch.tensor, domain_features))) == pytest.approx(
        expected
    )
    stacked = torch.tensor(np.stack([features[:2] for features in domain_features]))
    assert coral_penalty(stacked) == pytest.approx(float(coral_penalty(list(stacked))))


@pytest.mark.parametrize("n_samples", [1, 4])
def test_penalty_gradients_are_finite_for_identical_or_single_samples(n_samples):
    x = torch.tensor([2.0, 5.0]).repeat(3, n_samples, 1).requires_grad_()
    distance, variance = coral_penalty(x), vrex_penalty(x[:, 0, 0])
    (distance + variance + irm_penalty(x, torch.zeros(3, n_samples, dtype=int))).backward()
    assert distance == variance == 0 and x.grad.isfinite().all()
    assert coral_penalty([torch.tensor([[4.0]]), torch.tensor([[0.0], [2.0]])]) == 9


@given(seeds)
def test_irm_penalty_matches_mean_product_over_half_splits(seed):
    rng = np.random.default_rng(seed)
    logits, y = (
        torch.tensor(rng.normal(size=(2, 4, 3))),
        torch.tensor(rng.integers(3, size=(2, 4))),
    )

    def compute_derivative(domain, n_samples):
        w = torch.ones((), dtype=float, requires_grad=True)
        return torch.autograd.grad(
            cross_entropy(w * logits[domain, n_samples], y[domain, n_samples]), w
        )[0]

    products = [
        compute_derivative(domain, list(half))
        * compute_derivative(domain, list({0, 1, 2, 3} - set(half)))
        for domain in range(2)
        for half in combinations(range(4), 2)
    ]
    assert irm_penalty(logits, y) == pytest.approx(np.mean(products))


def test_vrex_and_group_dro_follow_their_formulas():
    risks, q = torch.tensor([1.0, 2.0, 6.0], requires_grad=True), np.array([0.5, 0.3, 0.2])
    assert vrex_penalty(risks).item() == pytest.approx(14 / 3)
    loss, log_weights = group_dro_step(risks, torch.tensor(np.log(q)).float(), 0.1)
    q *= np.exp([0.1, 0.2, 0.6])
    loss.backward()
    np.testing.assert_allclose(log_weights.softmax(0), q / q.sum(), rtol=1e-5)
    np.testing.assert_allclose(risks.grad, q / q.sum(), rtol=1e-5)


def test_adversarial_loss_reverses_only_feature_gradient():
    adversary, domain = torch.nn.Linear(3, 2), torch.tensor([0, 1, 1])
    x = torch.randn(3, 3, requires_grad=True)
    baseline = torch.autograd.grad(
        cross_entropy(adversary(x), domain), [x, adversary.weight]
    )
    adversarial_loss(adversary, x, domain, 0.3).backward()
    torch.testing.assert_close(
        [x.grad, adversary.weight.grad], [-0.3 * baseline[0], baseline[1]]
    )


def make_colored_data(agreements, n_samples=3000):
    """Shape matches the label with probability 0.75, and color with ``agreements[domain]``."""
    rng, d = np.random.default_rng(0), np.repeat(np.arange(len(agreements)), n_samples)
    y = rng.integers(2, size=len(d))
    agree = rng.random((2, len(d))) < [np.full(len(d), 0.75), np.array(agreements)[d]]
    return np.where(agree, y, 1 - y).T.astype(float), y, d


@pytest.mark.parametrize("method", [IRM, VREx])
def test_irm_and_vrex_ignore_spurious_color(method, device):
    sources, target = make_colored_data([0.95, 0.75]), make_colored_data([0.1])[:2]
    params = {"hidden": (16,), "steps": 400, "batch_size": 1024, "learning_rate": 0.02}
    params |= {"random_state": 0, "device": device}
    baseline = ERM(**params).fit(*sources)
    model = method(penalty=100, **params).fit(*sources)
    assert baseline.score(*target) < 0.2 and model.score(*target) > 0.7
    assert baseline.score(*sources[:2]) > model.score(*sources[:2]) + 0.05


@pytest.mark.parametrize("batch_size", [32, 512])
def test_group_dro_finds_minimax_prediction(batch_size, device):
    # With constant features ERM predicts the mean class frequency; the minimax value is 0.5.
    d = np.repeat([0, 1, 2], 200)
    y = np.tile(np.arange(200), 3) < np.array([180, 180, 40])[d]
    data = np.zeros((600, 1)), y, d
    params = {"hidden": (), "steps": 400, "learning_rate": 0.05, "validation": 0}
    params |= {"batch_size": batch_size, "random_state": 0, "device": device}
    model = GroupDRO(step_size=0.1, **params).fit(*data)
    assert ERM(**params).fit(*data).predict_proba([[0]])[0, 1] == pytest.approx(
        2 / 3, abs=0.03
    )
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(0.5, abs=0.04)
    assert model.domain_weights_.argmax() == 2


@pytest.mark.parametrize(
    ("method", "penalty", "max_ratio"), [(CORAL, 1000, 0.2), (DANN, 10, 0.75)]
)
def test_alignment_reduces_prediction_difference_between_domains(
    method, penalty, max_ratio, device
):
    # The second column correlates with the domain, which sets the majority class. ERM's
    # predictions must differ between domains; those from aligned features cannot.
    rng, d = np.random.default_rng(0), np.arange(4000) % 2
    y = np.where(rng.random(4000) < 0.7, d, 1 - d)
    X = rng.normal(np.column_stack([2 * y, 2 * d]))

    def compute_prediction_difference(model, seed):
        model.set_params(steps=500, validation=0, random_state=seed, device=device)
        p = model.fit(X, y, d).predict_proba(X)[:, 1]
        assert model.score(X, y) > 0.65
        return abs(p[d == 1].mean() - p[d == 0].mean())

    aligned = np.mean(
        [compute_prediction_difference(method(penalty=penalty), seed) for seed in range(3)]
    )
    assert aligned < max_ratio * compute_prediction_difference(ERM(), 0)


@pytest.mark.parametrize(
    "model", [CORAL(penalty=0), IRM(penalty=0), VREx(penalty=0), GroupDRO(step_size=0)]
)
def test_methods_equal_erm_at_zero_penalty(model):
    X, y, d = make_domain_blobs()
    params = {"steps": 20, "validation": 0, "random_state": 0, "device": "cpu"}
    expected = ERM(**params).fit(X, y, d).predict_proba(X)
    actual = model.set_params(**params).fit(X, y, d).predict_proba(X)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_defaults_fit_arbitrary_labels_and_single_sample_domain(method, device):
    X, y, d = make_domain_blobs()
    y, d = np.array(["ant", "bee", "cow"])[y], [("site", k) for k in d]
    d[0] = "alone"
    model = method(steps=100, random_state=0, device=device).fit(X, y, d)
    assert model.score(X, y) > 0.85


@pytest.mark.parametrize("method", [CORAL, IRM, VREx, DANN])
def test_checkpoint_selection_skips_warmup(method):
    model = method(steps=20, warmup=0.5).fit(*make_domain_blobs())
    assert model.history_.dropna().step.tolist() == list(range(15, 21))
    assert model.best_step_ >= 15
    with pytest.raises(InputError, match="no step for the penalty"):
        method(steps=1, warmup=0.5).fit(*make_domain_blobs())
    with pytest.raises(InputError, match="holds only one"):
        method().fit(*make_domain_blobs(m=1))
    with pytest.raises(InputError, match="penalty must be"):
        method(penalty=-1).fit(*make_domain_blobs())
