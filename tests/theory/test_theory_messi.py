import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy

from dgkit.errors import InputError
from dgkit.theory.information import (
    all_encoders,
    best_invariant_encoder,
    domain_leak,
    encode,
    label_information,
    noisy_copies,
    pairwise_leak,
)

seeds = st.integers(0, 1000)
rates = st.floats(0.01, 0.5)


def sample_joint_distribution(seed, shape=(3, 2, 4)):
    return np.random.default_rng(seed).dirichlet(np.ones(np.prod(shape))).reshape(shape)


def test_all_encoders_are_distinct_and_count_is_bell_number():
    assert [len(all_encoders(n)) for n in (1, 2, 5, 8)] == [1, 2, 52, 4140]
    assert len({(E @ E.T).tobytes() for E in all_encoders(5)}) == 52


@given(rates)
def test_label_information_matches_binary_symmetric_channel(rate):
    capacity = 1 - entropy([rate, 1 - rate], base=2)
    assert label_information(noisy_copies([[rate, 0.5]])) == pytest.approx(
        capacity, abs=1e-12
    )


@given(rates, rates)
def test_domain_leak_matches_jensen_shannon_divergence(p, q):
    expected = np.nan_to_num(jensenshannon([p, 1 - p], [q, 1 - q], base=2)) ** 2
    assert domain_leak(noisy_copies([[p], [q]])) == pytest.approx(expected, abs=1e-12)
    assert pairwise_leak(noisy_copies([[p], [q], [p]])) == pytest.approx(
        2 * expected, abs=1e-12
    )


@given(seeds)
def test_information_satisfies_chain_rule_and_data_processing(seed):
    joint = sample_joint_distribution(seed)
    joint_information = label_information(joint.reshape(1, 6, 4))
    assert label_information(joint) + domain_leak(joint) == pytest.approx(joint_information)
    for measure in label_information, domain_leak:
        assert measure(encode(joint, all_encoders(4))).max() == pytest.approx(
            measure(joint)
        )


@given(rates, rates)
def test_best_invariant_encoder_matches_worse_domain_accuracy(p, q):
    joint = noisy_copies([[p, 0.5], [0.5, q]])
    joint_with_domain = np.stack(
        [np.pad(w, [(0, 0), (4 * s, 4 - 4 * s)]) for s, w in enumerate(joint)]
    )
    encoded = encode(joint_with_domain, best_invariant_encoder(joint_with_domain))
    assert encoded.sum(axis=0).trace() == pytest.approx(1 - max(p, q), abs=1e-6)
    assert domain_leak(encoded) == pytest.approx(0, abs=1e-9)


def test_information_functions_raise_on_invalid_input():
    with pytest.raises(InputError, match="probabilities"):
        noisy_copies([[1.5]])
    with pytest.raises(InputError, match="n_inputs"):
        all_encoders(16)
    with pytest.raises(InputError, match="every label"):
        best_invariant_encoder(np.eye(2)[..., None] / 2)
