import math
import pickle
from itertools import combinations, permutations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from problems import DefaultDomainsMixin, make_domain_blobs
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.testing import assert_close

from dgkit import MESSI, ops
from dgkit.errors import InputError
from dgkit.neural import (
    domain_information,
    expert_overlap,
    load_imbalance,
    routing_entropy,
    subset_alignment,
)
from dgkit.neural.messi_alignment import WEIGHTINGS, GroupPairs, compute_slot_weights
from dgkit.theory.mmd import mmd_squared


class CheckedMESSI(DefaultDomainsMixin, MESSI): ...


@parametrize_with_checks(
    [CheckedMESSI(hidden=(16,), steps=30, learning_rate=0.03, checkpoints=1, iterations=3)]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def make_batch(seed=0, n_samples=30, n_experts=3):
    """Return outputs, routing, labels and domains, with uneven, singleton and empty groups."""
    rng = np.random.default_rng(seed)
    outputs, routing = (
        rng.normal(size=(n_experts, n_samples, 2)),
        rng.dirichlet([1] * n_experts, n_samples),
    )
    y, domains = (
        rng.choice(3, n_samples, p=[0.6, 0.3, 0.1]),
        rng.choice([2, 5, 11], n_samples),
    )
    return [torch.tensor(values) for values in (outputs, routing, y, domains)]


def compute_transport_cost(first, second):
    """Return the cost after 7 normalizations of the Gibbs kernel's samples and columns."""
    cost = (first[:, None] - second).square().sum(2)
    log_plan = -cost / 0.1
    for _ in range(7):
        log_plan = log_plan.log_softmax(1) - math.log(len(first))
        log_plan = log_plan.log_softmax(0) - math.log(len(second))
    return (log_plan.exp() * cost).sum()


def compute_mmd(first, second):
    if min(len(first), len(second)) < 2:
        return 0
    both = torch.cat([first, second]).detach()
    K = sum(
        (-torch.cdist(both, both).square() / (2 * s**2)).exp() for s in (1, 2, 4, 8, 16)
    )
    return mmd_squared(K.numpy() / 5, len(first), unbiased=True)


def compute_reference_alignment(distance, outputs, routing, y, domains):
    total = 0
    for z, expert_routing in zip(outputs, routing.T, strict=True):
        for label in y.unique():
            groups = [(y == label) & (domains == s) for s in domains[y == label].unique()]
            for a, b in combinations(groups, 2):
                weight = (4 * expert_routing[a].mean()).sigmoid() * (
                    4 * expert_routing[b].mean()
                ).sigmoid()
                total = total + weight * distance(z[a], z[b])
    return total


@pytest.mark.parametrize("seed", range(4))
def test_subset_alignment_matches_loop_over_slots(seed, device):
    outputs, *other_args = make_batch(seed)
    device_args = [values.to(device) for values in (outputs.requires_grad_(), *other_args)]
    actual = subset_alignment(
        *device_args, reduction="sum", iterations=7, unroll=True
    ).cpu()
    expected = compute_reference_alignment(compute_transport_cost, outputs, *other_args)
    assert_close(actual, expected)
    assert_close(
        torch.autograd.grad(actual, outputs), torch.autograd.grad(expected, outputs)
    )
    actual = subset_alignment(*device_args, reduction="sum", distance="mmd").cpu()
    assert_close(actual, compute_reference_alignment(compute_mmd, outputs, *other_args))


def test_subset_alignment_gradient_is_correct_and_skips_routing():
    outputs, routing, *codes = make_batch(n_samples=14)
    assert torch.autograd.gradcheck(
        lambda z: subset_alignment(z, routing, *codes, distance="mmd"),
        outputs.requires_grad_(),
        fast_mode=True,
    )
    subset_alignment(outputs, routing.requires_grad_(), *codes).backward()
    assert routing.grad is None


@pytest.mark.parametrize("distance", ["ot", "mmd"])
def test_subset_alignment_is_zero_without_shared_classes(distance):
    outputs, routing, y, _ = make_batch()
    loss = subset_alignment(outputs.requires_grad_(), routing, y, y, distance=distance)
    loss.backward()
    assert loss == 0 and not outputs.grad.any()


@given(st.integers(0, 1000), st.sampled_from(WEIGHTINGS))
def test_slot_weights_have_same_total_for_all_weightings(seed, weighting):
    _, routing, y, domains = make_batch(seed)
    groups = GroupPairs.from_codes(y, domains)
    paper, other = (
        compute_slot_weights(routing, domains, groups, w) for w in ("sigmoid", weighting)
    )
    assert_close(other.sum(), paper.sum())
    assert paper.min() >= 0.25 and other.min() >= 0
    if weighting == "random":
        assert (other > 0).sum() == round(0.3 * other.numel())
    if weighting == "global":
        assert other.min() == other.max()


def test_slot_weights_vanish_for_product_and_pool_for_domain():
    y, domains = torch.tensor([0, 1, 0, 1]), torch.tensor([0, 0, 1, 1])
    routing, groups = torch.eye(3)[y], GroupPairs.from_codes(y, domains)
    weights = {w: compute_slot_weights(routing, domains, groups, w) for w in WEIGHTINGS}
    assert_close(weights["sigmoid"][2], torch.tensor([0.25, 0.25]))
    assert_close(weights["product"] > 0, torch.eye(3, 2, dtype=bool))
    assert_close(weights["domain"][0, 0], weights["domain"][0, 1])
    disjoint_args = torch.eye(2)[domains], y, domains
    assert subset_alignment(torch.randn(2, 4, 3), *disjoint_args, weighting="product") == 0


@pytest.mark.parametrize("units", [2, 20])
def test_expert_overlap_matches_sum_over_ordered_pairs(units):
    outputs = torch.tensor(np.random.default_rng(0).normal(size=(3, 12, units)))
    expected = sum((a.T @ b / 12).square().sum() for a, b in permutations(outputs, 2))
    assert_close(expert_overlap(outputs), expected)
    copies = outputs[0, :, :1].expand(3, 12, units)
    assert expert_overlap(copies, normalize=True).item() == pytest.approx(6 / 12**2)


def test_routing_losses_match_entropy_variance_and_mutual_information():
    _, routing, y, _ = make_batch()
    assert routing_entropy(routing).item() == pytest.approx(entropy(routing, axis=1).mean())
    assert_close(load_imbalance(routing), 3 * routing.mean(0).var(correction=0))
    hard, domains = torch.eye(3)[y].requires_grad_(), torch.arange(30) % 5
    information = domain_information(hard, domains)
    assert information.item() == pytest.approx(mutual_info_score(y, domains), abs=1e-6)
    (information + routing_entropy(hard)).backward()
    assert hard.grad.isfinite().all()


def make_model(**params):
    return MESSI(
        **{"hidden": (16,), "steps": 8, "checkpoints": 1, "random_state": 0} | params
    )


@pytest.mark.parametrize("distance", ["ot", "mmd"])
def test_messi_fits_table_and_exposes_routing_and_expert_outputs(distance, device):
    X, y, d = make_domain_blobs(400)
    model = make_model(hidden=None, steps=100, distance=distance, device=device)
    model = pickle.loads(pickle.dumps(model.fit(X, np.array(list("abc"))[y], domains=d)))
    assert model.score(X, np.array(list("abc"))[y]) > 0.85
    routing, outputs = model.routing(X), model.expert_outputs(X)
    mixed = torch.tensor(np.einsum("ne,neu->nu", routing, outputs))
    expected = model.network_.head.classifier(mixed).softmax(1).detach()
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    assert model.history_.top_load.item() == pytest.approx(routing.mean(0).max(), abs=0.1)
    assert 0 <= model.history_.entropy.item() <= math.log(6)


def test_slot_count_is_bounded_by_batch_size(monkeypatch):
    shapes, solve = [], ops.transport_plan

    def record_and_solve(cost, *masks, **options):
        shapes.append(cost.shape)
        return solve(cost, *masks, **options)

    monkeypatch.setattr(ops, "transport_plan", record_and_solve)
    rng = np.random.default_rng(0)
    images, y = rng.random((900, 1, 8, 8)), rng.integers(4, size=900)
    model = make_model().fit(images, y, domains=rng.integers(400, size=900))
    assert np.isfinite(model.predict_proba(images)).all()
    assert len(shapes) == 8 and max(s[0] * s[1] for s in shapes) <= 6 * 4 * math.comb(8, 2)


def test_each_option_changes_predictions():
    X, y, d = make_domain_blobs()
    options = [{name: 0} for name in ("penalty", "sparsity", "balance", "diversity")]
    options += [{name: True} for name in ("unroll", "normalize_diversity", "standardize")]
    options += [{"weighting": name} for name in WEIGHTINGS]
    options += [{"distance": "mmd"}, {"reduction": "sum"}, {"grouping": 1}, {"epsilon": 1}]
    options += [
        {"iterations": 1},
        {"expert_units": 1},
        {"expert_hidden": 3},
        {"warmup": 0.5},
    ]
    fits = {make_model(**s).fit(X, y, d).predict_proba(X).tobytes() for s in options}
    assert len(fits) == len(options)


@pytest.mark.parametrize(
    "params",
    [
        {"n_experts": 0},
        {"distance": "kl"},
        {"weighting": 1},
        {"balance": -1},
        {"epsilon": 0},
    ],
)
def test_fit_raises_on_invalid_param(params):
    with pytest.raises(InputError, match=next(iter(params))):
        make_model(**params).fit(*make_domain_blobs())


def test_messi_raises_on_invalid_data():
    X, y, _ = make_domain_blobs()
    with pytest.raises(InputError, match="holds only one"):
        make_model().fit(X, y, domains=0 * y)
    outputs, *other_args = make_batch()
    with pytest.raises(InputError, match="Expected the shapes"):
        subset_alignment(outputs.transpose(0, 1), *other_args)
