"""The closed forms of the kernel chapters, against enumeration and quadrature."""

import math
from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel

from dgkit.errors import InputError
from dgkit.theory.kernel_moments import NOISES, kernel_mean_moments, squared_norm_variance
from dgkit.theory.margin_bound import first_below_one, margins, ramp_loss, slack_terms
from dgkit.theory.mmd import (
    expected_kernel,
    gaussian_mmd_squared,
    mmd_squared,
    permutation_test,
)

SEEDS = range(4)


def build_gaussian_quadrature(mean, root, order=30):
    """Return Gauss–Hermite nodes and weights for a bivariate Gaussian."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    points = np.array(list(product(nodes, repeat=2))) @ root.T + mean
    return points, np.outer(weights, weights).ravel() / weights.sum() ** 2


@pytest.mark.parametrize("seed", SEEDS)
def test_mmd_squared_with_linear_kernel_is_distance_between_means(seed):
    X = np.random.default_rng(seed).normal(size=(12, 3))
    difference = X[:5].mean(axis=0) - X[5:].mean(axis=0)
    assert mmd_squared(X @ X.T, 5) == pytest.approx(difference @ difference)


def test_mmd_squared_bias_matches_enumeration():
    k, P, Q = rbf_kernel([[0], [1]]), np.array([0.3, 0.7]), np.array([0.8, 0.2])
    means = np.zeros(2)
    for samples in map(np.array, product([0, 1], repeat=5)):
        probability = P[samples[:2]].prod() * Q[samples[2:]].prod()
        K = k[np.ix_(samples, samples)]
        means += probability * np.array([mmd_squared(K, 2, True), mmd_squared(K, 2)])
    population_mmd, bias = (P - Q) @ k @ (P - Q), (1 - P @ k @ P) / 2 + (1 - Q @ k @ Q) / 3
    assert means == pytest.approx([population_mmd, population_mmd + bias])


@pytest.mark.parametrize("seed", SEEDS)
def test_gaussian_mmd_squared_matches_quadrature(seed):
    rng = np.random.default_rng(seed)
    shift, (A, B) = rng.normal(size=2), 0.5 * rng.normal(size=(2, 2, 2))
    (x, v), (z, w) = build_gaussian_quadrature(shift, A), build_gaussian_quadrature(0, B)
    signs = np.r_[v, -w]
    expected = signs @ rbf_kernel(np.r_[x, z], gamma=1 / 3) @ signs
    assert gaussian_mmd_squared(shift, A @ A.T, B @ B.T, 3) == pytest.approx(expected)


def test_permutation_test_converges_to_exact_test():
    rng = np.random.default_rng(0)
    K = rbf_kernel(rng.normal(size=(7, 2)))
    orders = [[*a, *set(range(7)).difference(a)] for a in combinations(range(7), 3)]
    all_statistics = np.array([mmd_squared(K[np.ix_(order, order)], 3) for order in orders])
    p_value, null = permutation_test(K, 3, rng, shuffles=40_000)
    assert p_value == pytest.approx((all_statistics >= all_statistics[0]).mean(), abs=0.01)
    assert np.abs(null[:, None] - all_statistics).min(axis=1).max() < 1e-12


def test_permutation_test_counts_ties_and_is_positive():
    rng = np.random.default_rng(0)
    assert permutation_test(np.full((30, 30), 0.1), 7, rng)[0] == 1
    separated_kernel = rbf_kernel(np.repeat([[0], [5]], 20, axis=0))
    assert permutation_test(separated_kernel, 20, rng, shuffles=99)[0] == 0.01


@pytest.mark.parametrize("name", NOISES)
def test_noise_moments_match_samples(name):
    noise = NOISES[name]
    u = noise.draw(np.random.default_rng(0), (1_000_000,))
    assert [u.mean(), u.var()] == pytest.approx([0, 1], abs=0.01)
    assert stats.skew(u) == pytest.approx(noise.skewness, abs=0.03)
    assert stats.kurtosis(u) == pytest.approx(noise.excess_kurtosis, rel=0.05, abs=0.03)


@pytest.mark.parametrize("seed", SEEDS)
def test_squared_norm_variance_is_exact_for_bernoulli_noise(seed):
    rng, bernoulli = np.random.default_rng(seed), stats.bernoulli(0.2)
    mixing, shift = rng.normal(size=(3, 5)), rng.normal(size=3)
    outcomes = np.array(list(product([0, 1], repeat=5)))
    norms = np.square(
        (outcomes - bernoulli.mean()) / bernoulli.std() @ mixing.T + shift
    ).sum(axis=1)
    expected = np.cov(norms, aweights=bernoulli.pmf(outcomes).prod(axis=1), ddof=0)
    assert squared_norm_variance(mixing, shift, *bernoulli.stats("sk")) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("shift", [-1.0, 1.0])
def test_kernel_mean_moments_match_quadrature_only_with_skewness(shift):
    p, h = 800, 3000
    nodes, weights = np.polynomial.laguerre.laggauss(60)
    u = nodes - 1
    # The kernel is a product over independent features, and so are the moments of T.
    factor = np.exp(-np.square(u[:, None] + shift - 0.5 * u) / h) @ weights
    mean = (weights @ factor) ** p
    variance = (weights @ factor**2) ** p - mean**2
    moments = kernel_mean_moments(
        np.eye(p), 0.5 * np.eye(p), np.full(p, shift), h, NOISES["exponential"]
    )
    kernel_at_tau = math.exp(-moments.tau)
    assert moments.mean - kernel_at_tau == pytest.approx(mean - kernel_at_tau, rel=0.02)
    assert moments.variance == pytest.approx(variance, rel=0.02)
    assert variance / moments.published_variance == pytest.approx(
        1 + shift * 2 / 3, rel=0.02
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_ramp_loss_is_between_error_and_margin_error(seed):
    rng = np.random.default_rng(seed)
    scores, y = rng.normal(size=(200, 4)), rng.integers(4, size=200)
    margin = margins(scores, y)
    loss = ramp_loss(margin, 0.5)
    assert np.array_equal(loss == 1, scores.argmax(axis=1) != y)
    assert np.array_equal(loss == 0, margin >= 0.5)
    assert ramp_loss(np.array([0.125]), 0.5) == [0.75]


@pytest.mark.parametrize("seed", SEEDS)
def test_slack_terms_sum_to_published_formula(seed):
    m, n, c, q = np.random.default_rng(seed).integers(2, 50, size=4)
    roots = np.sqrt([np.log(2 * c * m / 0.1) / n, c / (m * n), c / m])
    tails = np.sqrt(np.log(10) / (2 * c * m * np.array([n, 1])))
    published = q * 3 * roots @ [6, 4, 4] + tails.sum()
    assert sum(slack_terms(m, n, c, q, 3, 0.1).values()) == pytest.approx(published)


@pytest.mark.parametrize("threshold", [0, 1, 7, 10**9])
def test_first_below_one_finds_threshold(threshold):
    assert first_below_one(lambda size: threshold / size) == threshold + 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mmd_squared(np.ones((2, 3)), 1), "square"),
        (lambda: mmd_squared(np.full((2, 2), np.nan), 1), "finite"),
        (lambda: mmd_squared(np.eye(4), 1, unbiased=True), "n_first"),
        (lambda: permutation_test(np.eye(4), 2, None, shuffles=0), "shuffles"),
        (lambda: expected_kernel([0, 0], [[1]], 1), "shapes"),
        (lambda: expected_kernel([0], [[1]], 0), "h must"),
        (lambda: kernel_mean_moments(np.eye(2), np.eye(3), np.ones(2), 1, None), "shapes"),
        (lambda: margins(np.ones((2, 1)), np.zeros(2)), "two or more"),
        (lambda: margins(np.eye(2), np.array([0, -1])), "class codes"),
        (lambda: ramp_loss(np.ones(2), 0), "rho"),
        (lambda: slack_terms(0, 10, 2, 1, 1), "m must"),
        (lambda: slack_terms(3, 10, 2, 1, 1, delta=1), "delta"),
    ],
)
def test_theory_functions_raise_on_invalid_input(call, message):
    with pytest.raises(InputError, match=message):
        call()
