from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from dgkit.errors import InputError
from dgkit.neural import spectral_loss
from dgkit.theory.graph import AugmentationGraph
from dgkit.theory.toy_graph import (
    closed_form,
    crossover,
    probe_errors,
    separability,
    toy_graph,
)

weights = st.floats(0.1, 5)


def make_random_graph(seed, eta_l=0.5, eta_u=2.0):
    rng = np.random.default_rng(seed)
    T, wild = rng.dirichlet(np.full(9, 0.5), 6), rng.dirichlet(np.ones(6))
    return AugmentationGraph(T, [0, 0, 3, -1, -1, -1], eta_l, eta_u, wild), rng


def test_graph_edges_are_positive_pair_probabilities():
    graph = AugmentationGraph([[1, 0, 0], [0, 0.5, 0.5]], [7, 7], 1, 0, wild=[0.2, 0.8])
    np.testing.assert_allclose(
        graph.unlabelled, [[0.2, 0, 0], [0, 0.2, 0.2], [0, 0.2, 0.2]]
    )
    np.testing.assert_allclose(16 * graph.adjacency, [[4, 2, 2], [2, 1, 1], [2, 1, 1]])


@given(st.integers(0, 99), weights, weights)
def test_graph_loss_equals_residual_minus_constant(seed, eta_l, eta_u):
    graph, rng = make_random_graph(seed, eta_l, eta_u)
    f, constant = rng.normal(size=(9, 3)), np.square(graph.eigenvalues).sum()
    assert graph.residual(f) - graph.loss(f) == pytest.approx(constant)
    assert graph.residual(f) - graph.loss(f, cross=4) != pytest.approx(constant)


@given(st.integers(0, 99), st.integers(1, 5))
def test_graph_embedding_attains_eckart_young_bound(seed, q):
    graph, _ = make_random_graph(seed)
    singular_values = np.linalg.svd(graph.normalised, compute_uv=False)
    assert singular_values[0] == pytest.approx(1)
    assert graph.loss(graph.embedding(q)) == pytest.approx(
        -np.square(singular_values[:q]).sum()
    )


def test_spectral_loss_expectation_matches_graph_residual():
    T = np.array([[0.3, 0.7, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0.4, 0.6]])
    wild = [0, 0.25, 0, 0.75]
    graph = AugmentationGraph(T, [0, 0, 1, -1], 0.7, 1.9, wild)
    f = torch.tensor(np.random.default_rng(0).normal(size=(4, 2)))

    def list_outcomes(probabilities):
        joint = np.einsum("i,ia,ib->ab", probabilities, T, T)
        return [
            (views, probability)
            for views, probability in np.ndenumerate(joint)
            if probability
        ]

    first, second, unlabeled = map(list_outcomes, ([0.5, 0.5, 0, 0], [0, 0, 1, 0], wild))
    y, expected = torch.tensor([0, 1, 0, 1, 1]), 0
    for batch in product(first, second, first, second, second, unlabeled, unlabeled):
        views, probabilities = zip(*batch, strict=True)
        z = f[torch.tensor(views).T]
        expected += (
            np.prod(probabilities) * spectral_loss(z[:, :5], y, z[:, 5:], 0.7, 1.9).item()
        )
    constant = np.square(graph.normalised).sum()
    assert expected + constant == pytest.approx(graph.residual(f.numpy()), rel=1e-10)


@given(st.floats(0.002, 0.49), st.floats(0.002, 0.49), st.floats(0, 8))
def test_closed_form_matches_numerical_solution(alpha, beta, eta_l):
    form, graph = closed_form(alpha, beta, eta_l), toy_graph(alpha, beta, eta_l)
    assume(abs(form.by_class - form.by_domain) > 1e-5)
    np.testing.assert_allclose(
        graph.eigenvalues, sorted([1, 1, *form[:3]])[::-1], atol=1e-12
    )
    assert probe_errors(graph.embedding(3)) == form.errors
    assert separability(graph.embedding(3)) == pytest.approx(form.separability)


@pytest.mark.parametrize(("eta_l", "limit"), [(0, 1), (1, 9 / 8), (4, 1.8)])
def test_crossover_matches_limit_and_probe_errors(eta_l, limit):
    assert crossover(1e-6, eta_l) == pytest.approx(limit, abs=1e-4)
    threshold = 0.05 * crossover(0.05, eta_l)
    embeddings = [
        toy_graph(0.05, threshold * factor, eta_l).embedding(3) for factor in (0.999, 1.001)
    ]
    assert list(map(probe_errors, embeddings)) == [0, 2]


@pytest.mark.parametrize(
    ("T", "message"),
    [([[1, 0]], "View 1 has no edge"), ([[2, -1]], "negative"), (np.eye(2), "one row")],
)
def test_graph_raises_on_invalid_transitions(T, message):
    with pytest.raises(InputError, match=message):
        AugmentationGraph(T, [0])
