from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgkit.errors import InputError
from dgkit.theory.causal import CausalModel, examples, random_world

seeds = st.integers(0, 10**6)


@pytest.mark.parametrize(
    ("case", "violated", "losses"),
    [
        ("all hold", None, (0.41274, 0.41274, 0.41274)),
        ("without (0)", 0, (0.45589, 1.34384, 0.58326)),
        ("without (1)", 1, (0.41274, 1.66697, 0.41274)),
        ("without (2)", 2, (0.68814, 0.68814, 0.41274)),
        ("without (3)", 3, (0.32508, 1.09411, 0.41274)),
    ],
)
def test_examples_violate_one_condition_each(case, violated, losses):
    model, predictor, source, target = examples()[case]
    assert model.conditions(predictor, source, target) == [k != violated for k in range(4)]
    actual = [model.loss(predictor, domain) for domain in (source, target)]
    assert [*actual, model.least_loss(target)] == pytest.approx(losses, abs=1e-5)


@given(seeds)
def test_loss_matches_enumeration(seed):
    rng = np.random.default_rng(seed)
    model, _, target = random_world(rng, 2, 2, 3)
    predictor = rng.dirichlet(np.ones(3), 8)
    expected = sum(
        -target[c, n] * model.render[c, n, x] * model.label[c, y] * np.log(predictor[x, y])
        for c, n, x, y in product(range(2), range(2), range(8), range(3))
    )
    assert model.loss(predictor, target) == pytest.approx(expected)
    assert expected > model.least_loss(target)


@given(seeds)
def test_fit_is_optimal_in_target_only_with_pairs(seed):
    model, source, target = random_world(np.random.default_rng(seed))
    predictor = model.fit(source, model.pairs())
    assert all(model.conditions(predictor, source, target))
    assert model.loss(predictor, target) == pytest.approx(
        model.least_loss(target), abs=1e-12
    )
    unpaired_predictor = model.fit(source, model.pairs()[:0])
    assert model.conditions(unpaired_predictor, source, target) == [True, False, True, True]
    assert model.loss(unpaired_predictor, target) > model.least_loss(target) + 1e-6


def test_causal_model_raises_on_invalid_probabilities():
    with pytest.raises(InputError, match="label must hold probabilities"):
        CausalModel.transparent([[0.5, 0.6]], 2)
