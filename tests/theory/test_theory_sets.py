from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dgkit.theory.sets import (
    gaussian_margin,
    gaussian_miss_rate,
    parabola_domains,
    parabola_miss_rate,
    sauer_bound,
)


@given(st.integers(1, 6), st.fractions(Fraction(1, 100), Fraction(99, 100)))
def test_parabola_domains_are_shattered_distributions(n, gamma):
    for i, domain in enumerate(parabola_domains(n, gamma)):
        assert sum(domain.values()) == 1 and min(domain.values()) >= 0
        for k in range(2**n):
            miss_rate = parabola_miss_rate(k, domain)
            assert miss_rate > gamma if k >> i & 1 else miss_rate < gamma


@pytest.mark.parametrize("seed", range(5))
def test_gaussian_miss_rate_matches_monte_carlo(seed):
    rng = np.random.default_rng(seed)
    (w, mean), root = rng.normal(size=(2, 3)), rng.normal(size=(3, 3))
    X = rng.multivariate_normal(mean, 1.5**2 * root @ root.T, 100_000)
    expected = gaussian_miss_rate(w, 0.4, mean, 1.5, root @ root.T)
    assert (X @ w + 0.4 <= 0).mean() == pytest.approx(expected, abs=0.006)


@given(st.floats(0.01, 0.99))
def test_gaussian_margin_is_affine_and_sign_matches_miss_rate(gamma):
    rng = np.random.default_rng(0)
    means, sigmas = 3 * rng.normal(size=(200, 2)), rng.uniform(0.1, 2, 200)
    arguments = np.array([1, -2]), 0.5, means, sigmas, np.array([[2, 0.5], [0.5, 1]])
    margin = gaussian_margin(*arguments, gamma)
    np.testing.assert_array_equal(margin > 0, gaussian_miss_rate(*arguments) < gamma)
    design = np.column_stack([means, sigmas, np.ones(200)])
    assert np.linalg.lstsq(design, margin)[1] < 1e-20


@pytest.mark.parametrize("m", range(1, 8))
def test_sauer_bound_is_attained_by_intervals(m):
    endpoints = product(range(m + 1), repeat=2)
    assert len({tuple(a <= i < b for i in range(m)) for a, b in endpoints}) == sauer_bound(
        m, 2
    )
