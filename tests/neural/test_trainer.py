import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from problems import DefaultDomainsMixin, make_domain_blobs
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn
from torch.utils.data import TensorDataset

from dgkit import ERM
from dgkit.errors import InputError
from dgkit.neural.training.batches import sample_balanced_batches


class CheckedERM(DefaultDomainsMixin, ERM): ...


@parametrize_with_checks([CheckedERM(steps=40, learning_rate=0.02, checkpoints=2)])
def test_estimator_checks(estimator, check):
    check(estimator)


def make_model(**params):
    return ERM(**{"steps": 60, "random_state": 3, "device": "cpu"} | params)


def make_bar_images(n=200):
    """Return uint8 images with a vertical or a horizontal bar."""
    rng = np.random.default_rng(0)
    X, y = rng.integers(80, size=(n, 12, 12), dtype=np.uint8), np.arange(n) % 2
    X[np.arange(n), rng.integers(12, size=n)] = 255
    X[y == 1] = X[y == 1].transpose(0, 2, 1)
    return X, y, np.arange(n) % 3


def test_linear_erm_matches_domain_balanced_logistic_regression(device):
    X, y, d = make_domain_blobs(900, 3)
    d = np.where(np.arange(900) < 100, 0, 1)
    X[d == 0] += 1
    params = {"steps": 1500, "batch_size": 2048, "learning_rate": 0.03, "weight_decay": 0}
    model = make_model(hidden=(), validation=0, device=device, **params).fit(X, y, d)
    expected = LogisticRegression(alpha=1e-6).fit(X, y, sample_weight=1 / np.bincount(d)[d])
    assert np.abs(model.predict_proba(X) - expected.predict_proba(X)).mean() < 0.003


def test_fit_is_reproducible_and_preserves_global_rng():
    X, y, d = make_domain_blobs()
    backbone = nn.Sequential(nn.Linear(5, 9), nn.Dropout())
    first = make_model(backbone=backbone).fit(X, y, d).predict_proba(X)
    torch.rand(5)
    state = torch.get_rng_state()
    np.testing.assert_array_equal(
        make_model(backbone=backbone).fit(X, y, d).predict_proba(X), first
    )
    assert torch.equal(state, torch.get_rng_state())
    other = make_model(backbone=backbone, random_state=4).fit(X, y, d)
    assert not np.array_equal(other.predict_proba(X), first)


def test_fit_is_invariant_to_feature_scale_and_offset():
    X, y, d = make_domain_blobs()
    transformed_X = X * [1e-9, 1, 1e9, 1, 1] + [0, 1.7e9, 0, 0, 0]
    expected = make_model().fit(X, y, d).predict_proba(X)
    np.testing.assert_allclose(
        make_model().fit(transformed_X, y, d).predict_proba(transformed_X),
        expected,
        atol=1e-3,
    )


def test_best_checkpoint_is_restored():
    X, y, d = make_domain_blobs(120, 20)
    y = np.where(np.arange(120) % 3, y, (y + 1) % 3)
    model = make_model(steps=200, schedule="constant").fit(X, y, d)
    history = model.history_
    assert (
        model.best_step_ == history.step[history.score == history.score.max()].max() < 200
    )
    stopped = make_model(steps=model.best_step_, schedule="constant", checkpoints=1).fit(
        X, y, d
    )
    np.testing.assert_array_equal(stopped.predict_proba(X), model.predict_proba(X))


def test_images_use_cnn_and_uint8_is_rescaled(device):
    X, y, d = make_bar_images()
    model = pickle.loads(
        pickle.dumps(make_model(device=device, batch_size=32).fit(X, y, d))
    )
    assert model.score(X, y) > 0.95
    assert model.features(X[:3]).shape == (3, 64)
    np.testing.assert_allclose(
        model.predict_proba(X / 255), model.predict_proba(X), atol=1e-4
    )
    with pytest.raises(InputError, match="same dtype"):
        model.predict(X.astype(float))
    with pytest.raises(InputError, match="Samples have shape"):
        model.predict(X[:, :, :5])
    with pytest.raises(InputError, match="channels last"):
        make_model().fit(np.stack([X] * 3, axis=-1), y, d)


def test_dataset_and_array_give_same_model():
    X, y, d = make_domain_blobs()
    expected = make_model(steps=10).fit(X, y, d).predict_proba(X)
    x, labels, domains = map(torch.tensor, (X, y, d))
    for model in (
        make_model(steps=10).fit(TensorDataset(x, labels, domains)),
        make_model(steps=10).fit(TensorDataset(x), y, domains=d),
    ):
        np.testing.assert_array_equal(model.predict_proba(TensorDataset(x)), expected)
    with pytest.raises(InputError, match="`domains` is missing"):
        make_model().fit(TensorDataset(x, labels))


def test_custom_backbone_is_copied_and_keeps_frozen_weights():
    backbone = nn.Sequential(nn.Linear(5, 8).requires_grad_(False), nn.Linear(8, 8))
    before = [weight.clone() for weight in backbone.parameters()]
    with torch.no_grad():
        trained = make_model(backbone=backbone).fit(*make_domain_blobs()).network_.features
    assert all(map(torch.equal, before, backbone.parameters()))
    assert list(map(torch.equal, before, trained.parameters())) == [
        True,
        True,
        False,
        False,
    ]
    with pytest.raises(InputError, match=r"failed on samples of shape \(4,\)"):
        make_model(backbone=backbone).fit(*make_domain_blobs(p=4))


def test_fit_raises_on_non_finite_loss():
    with pytest.raises(InputError, match=r"no longer finite by step 3\b"):
        make_model(learning_rate=1e30).fit(*make_domain_blobs())


@pytest.mark.parametrize(
    "params", [{"steps": 0}, {"hidden": 5}, {"validation": 1}, {"backbone": "resnet"}]
)
def test_fit_raises_on_invalid_param(params):
    with pytest.raises(InputError, match=next(iter(params))):
        make_model(**params).fit(*make_domain_blobs())


@given(st.lists(st.integers(1, 50), min_size=3, max_size=12))
def test_balanced_batches_weight_groups_equally(sizes):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)) * 2, sizes))
    batches = sample_balanced_batches(np.arange(len(groups)) + 100, groups, 3, 4, rng)
    sampled_groups = groups[np.array([next(batches) for _ in range(600)]) - 100]
    assert (sampled_groups == sampled_groups[..., :1]).all() and (
        np.diff(sampled_groups[..., 0]) > 0
    ).all()
    fractions = np.unique(sampled_groups, return_counts=True)[1] / sampled_groups.size
    np.testing.assert_allclose(fractions, 1 / len(sizes), atol=0.03)


@pytest.mark.parametrize("optimizer", ["sgd", "nesterov", "adam", "adamw"])
@pytest.mark.parametrize(
    "schedule, factors",
    [
        ("drop", [1, 1, 1, 0.1]),
        ("cosine", [1, 0.5 + 0.5**1.5, 0.5, 0.5 - 0.5**1.5]),
        (lambda progress: 4 * progress, [0, 1, 2, 3]),
    ],
)
def test_optimizer_steps_match_reference_updates(optimizer, schedule, factors):
    class QuadraticLoss(ERM):
        def compute_loss(self, network, batch, problem):
            return (network.features.module.weight - 3).square().sum() / 2

    layer = nn.Linear(5, 2)
    params = {"learning_rate": 0.1, "weight_decay": 0.2, "momentum": 0.8, "validation": 0}
    model = QuadraticLoss(
        backbone=layer, steps=4, optimizer=optimizer, schedule=schedule, **params
    )
    w, first, second = layer.weight.detach().numpy().astype(float), 0, 0
    for t, rate in enumerate(0.1 * np.array(factors), 1):
        gradient = w - 3 + (0 if optimizer == "adamw" else 0.2 * w)
        first, second = 0.8 * first + gradient, 0.999 * second + 0.001 * gradient**2
        adam = 0.2 * first / (1 - 0.8**t) / np.sqrt(second / (1 - 0.999**t))
        updates = {"sgd": first, "nesterov": gradient + 0.8 * first, "adam": adam}
        w = w - rate * updates.get(optimizer, adam + 0.2 * w)
    actual = model.fit(*make_domain_blobs()).network_.features.module.weight
    np.testing.assert_allclose(actual.detach(), w, atol=1e-5)


def test_validation_mask_is_scored_but_not_trained_on():
    X, y, d = make_domain_blobs()
    is_held_out = np.arange(len(y)) < len(y) // 4
    clean, mislabeled = (
        make_model(validation=is_held_out, checkpoints=1).fit(
            X, (y + shift * is_held_out) % 3, d
        )
        for shift in (0, 1)
    )
    np.testing.assert_array_equal(clean.predict_proba(X), mislabeled.predict_proba(X))
    assert clean.history_.score[0] > 0.6 > 0.3 > mislabeled.history_.score[0]
    for mask, message in [
        (y == 0, "every sample of the class 0"),
        (is_held_out[1:], "entries"),
        (y, "boolean mask"),
    ]:
        with pytest.raises(InputError, match=message):
            make_model(validation=mask).fit(X, y, d)


def test_views_apply_only_to_training_samples():
    X, y, d = make_domain_blobs()
    model = make_model(hidden=(), views=lambda x: 2 * x.mean(dim=0) - x, steps=200).fit(
        X, y, d
    )
    assert model.history_.score.iloc[-1] < 0.1
    with pytest.raises(InputError, match="views must be a function"):
        make_model(views="flip").fit(X, y, d)


def test_precision_bfloat16_applies_only_to_the_backbone_in_training_steps(device):
    X, y, domains = make_domain_blobs()
    backbone, dtypes = torch.nn.Sequential(torch.nn.Linear(5, 16), torch.nn.ReLU()), set()
    backbone[0].register_forward_hook(
        lambda layer, inputs, output: dtypes.add((layer.training, output.dtype))
    )
    params = {"backbone": backbone, "steps": 40, "random_state": 0, "device": device}
    model = ERM(precision="bfloat16", **params).fit(X, y, domains)
    actual = model.predict_proba(X)
    assert dtypes == {(True, torch.bfloat16), (False, torch.float32)}
    assert "forward" not in vars(model.network_.features)
    expected = ERM(**params).fit(X, y, domains).predict_proba(X)
    assert 0 < np.abs(actual - expected).max() < 0.02
    with pytest.raises(InputError, match="Did you mean 'bfloat16'"):
        ERM(precision="bf16").fit(X, y, domains)


@pytest.mark.parametrize("is_in_eval_mode", [True, False])
def test_frozen_backbone_keeps_its_features(is_in_eval_mode):
    X, y, d = make_domain_blobs()
    layers = torch.nn.Linear(5, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout()
    backbone = torch.nn.Sequential(*layers).train(not is_in_eval_mode).requires_grad_(False)
    features = make_model(backbone=backbone).fit(X, y, d).features(X)
    np.testing.assert_array_equal(features, backbone.eval()(torch.tensor(X).float()))


def test_batch_norm_keeps_its_individual_eval_mode():
    backbone = torch.nn.Sequential(torch.nn.BatchNorm1d(5).eval(), torch.nn.BatchNorm1d(5))
    first, second = (
        make_model(backbone=backbone).fit(*make_domain_blobs()).network_.features.module
    )
    assert first.num_batches_tracked == 0 < second.num_batches_tracked
