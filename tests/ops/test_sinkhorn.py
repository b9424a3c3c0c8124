import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize, root
from scipy.special import logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from torch.testing import assert_close

from dgkit.errors import InputError
from dgkit.ops import sinkhorn, squared_distances, transport_plan

pytestmark = pytest.mark.filterwarnings("error")
STRICT_OPTIONS = {"tolerance": 1e-10, "iterations": 100_000}


def make_1d_cloud(*points):
    return torch.tensor(points, dtype=torch.float32)[:, None].requires_grad_()


def make_clouds(problem_count, n, k, seed=0):
    """Return random points and weights; about a third of the points are padding."""
    rng = np.random.default_rng(seed)
    x, y = (
        rng.normal(size=(problem_count, n, 3)),
        rng.normal(size=(problem_count, k, 3)) + 0.5,
    )
    a, b = (
        rng.random((problem_count, s)) * (rng.random((problem_count, s)) > 0.3)
        for s in (n, k)
    )
    a[:, -1] = b[:, 0] = 0.5
    return [torch.tensor(v) for v in (x, y, a / a.sum(1)[:, None], b / b.sum(1)[:, None])]


def run_log_domain_sinkhorn(cost, a, b, epsilon, iterations):
    """Return the plan of the unoptimized log-domain iteration."""
    scores, g = -cost / epsilon, b.log()[:, None]
    for _ in range(iterations):
        f = a.log()[..., None] - (scores + g).logsumexp(2, keepdim=True)
        g = b.log()[:, None] - (scores + f).logsumexp(1, keepdim=True)
    return (scores + f + g).exp()


def solve_entropic_dual(a, b, cost, epsilon):
    """Return the optimal plan, from SciPy's solution of the semi-dual problem."""

    def compute_plan(potential):
        return a[:, None] * softmax((potential - cost) / epsilon, axis=1)

    def compute_loss(potential):
        conjugate = epsilon * logsumexp((potential - cost) / epsilon, axis=1)
        # The last term fixes the potential's additive constant.
        return a @ conjugate - b @ potential + potential.sum() * potential.mean() / 2

    def compute_gradient(potential):
        return compute_plan(potential).sum(0) - b + potential.mean()

    estimate = minimize(compute_loss, np.zeros(len(b)), jac=compute_gradient).x
    plan = compute_plan(root(compute_gradient, estimate, tol=1e-14).x)
    np.testing.assert_allclose(plan.sum(0), b, rtol=0, atol=1e-12)
    return plan


@pytest.mark.parametrize("shape", [(16, 4, 6), (2, 30, 25)])
@pytest.mark.parametrize("anneal", [False, True])
def test_sinkhorn_value_and_gradient_match_dual_solution(shape, anneal, device):
    x, y, a, b = make_clouds(*shape)
    x.requires_grad_(), y.requires_grad_()
    on_device = [v.to(device) for v in (x, y, a, b)]
    actual = sinkhorn(*on_device, epsilon=0.7, anneal=anneal, **STRICT_OPTIONS).cpu()
    expected = []
    for xi, yi, ai, bi in zip(x, y, a, b, strict=True):
        cost = (xi[ai > 0, None] - yi[bi > 0]).square().sum(2)
        arrays = (v.detach().numpy() for v in (ai[ai > 0], bi[bi > 0], cost))
        plan = solve_entropic_dual(*arrays, epsilon=0.7)
        expected.append((torch.tensor(plan) * cost).sum())
    assert_close(actual, torch.stack(expected))
    assert_close(
        torch.autograd.grad(actual.sum(), [x, y]),
        torch.autograd.grad(sum(expected), [x, y]),
    )


@given(
    st.sampled_from([(20, 3, 5), (2, 9, 1), (3, 25, 20)]),
    st.sampled_from([1e-3, 0.02, 0.1, 5.0]),
    st.integers(1, 150),
    st.integers(0, 1000),
)
def test_transport_plan_matches_log_domain_iterates(shape, epsilon, iterations, seed):
    x, y, a, b = make_clouds(*shape, seed)
    cost = torch.cdist(x, y).square()
    expected = run_log_domain_sinkhorn(cost, a, b, epsilon, iterations)
    options = {
        "epsilon": epsilon,
        "iterations": iterations,
        "tolerance": None,
        "anneal": False,
    }
    assert_close(transport_plan(cost, a, b, **options), expected, atol=1e-9, rtol=0)
    float32_plan = transport_plan(cost.float(), a, b, **options)
    assert_close(float32_plan.double(), expected, atol=1e-5 + 1e-6 / epsilon, rtol=0)


@pytest.mark.parametrize("epsilon", [0.5, 2, 20])
def test_sinkhorn_matches_two_point_closed_form(epsilon):
    diagonal_mass = 1 / (1 + math.exp(-2 / epsilon))  # The costs are 4, 9 and 16, 1.
    cost = sinkhorn(
        make_1d_cloud(0, 1).double(),
        make_1d_cloud(2, 4).double(),
        epsilon=epsilon,
        **STRICT_OPTIONS,
    )
    assert cost.item() == pytest.approx(6.5 * diagonal_mass + 8.5 * (1 - diagonal_mass))


def test_sinkhorn_small_epsilon_matches_sorted_assignment():
    x, y = torch.randn(2, 20, 8, 1, generator=torch.Generator().manual_seed(0))
    expected = (x.sort(1).values - y.sort(1).values).square().mean((1, 2))
    assert_close(
        sinkhorn(x, y, epsilon=1e-3, iterations=5000, tolerance=0.01),
        expected,
        atol=0.01,
        rtol=0.01,
    )


def test_sinkhorn_default_gradient_matches_regularized_minimum():
    x, y, a, b = make_clouds(1, 4, 3)

    def compute_minimum(x):
        cost = torch.cdist(x, y).square()
        plan = transport_plan(cost, a, b, epsilon=1, **STRICT_OPTIONS)
        ratio = plan / (a[..., None] * b[:, None]).clamp(min=1e-300)
        return (plan * cost + plan.xlogy(ratio)).sum()

    step = 1e-4 * torch.linspace(-1, 1, 12, dtype=x.dtype).view_as(x)
    expected = (compute_minimum(x + step) - compute_minimum(x - step)) / 2
    sinkhorn(x.requires_grad_(), y, a, b, epsilon=1, **STRICT_OPTIONS).backward()
    assert_close((x.grad * step).sum(), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("problem_count", [2, 16])
def test_sinkhorn_unrolled_gradient_passes_gradcheck(problem_count):
    x, y, a, b = make_clouds(problem_count, 4, 3)
    a[0] = 0
    options = {"iterations": 25, "tolerance": None, "unroll": True}
    assert torch.autograd.gradcheck(
        lambda x, y: sinkhorn(x, y, a, b, **options),
        (x.requires_grad_(), y.requires_grad_()),
        fast_mode=True,
    )


def test_sinkhorn_does_not_underflow_on_distant_clouds():
    x, y = make_1d_cloud(0, 1), make_1d_cloud(10, 11)
    assert sinkhorn(x, y, epsilon=0.001).item() == pytest.approx(100, abs=0.05)
    with pytest.warns(ConvergenceWarning, match="did not converge in 20 iterations"):
        assert 90 < sinkhorn(x, y, epsilon=0.001, iterations=20, anneal=False) < 110


@pytest.mark.parametrize("unroll", [False, True])
def test_sinkhorn_ignores_zero_weights_and_empty_clouds(unroll):
    x, y = make_1d_cloud(0, 1e6), make_1d_cloud(3)
    weights = torch.tensor([[1.0, 0], [0, 0]])
    cost = sinkhorn(x.expand(2, 2, 1), y.expand(2, 1, 1), weights, unroll=unroll)
    cost.sum().backward()
    assert_close(cost, torch.tensor([9.0, 0]))
    assert_close(torch.cat([x.grad, y.grad]).flatten(), torch.tensor([-6.0, 0, 6]))
    assert sinkhorn(x[:0], y) == 0 and sinkhorn(x[None][:0], y[None][:0]).shape == (0,)


@pytest.mark.parametrize("unroll", [False, True])
def test_sinkhorn_is_zero_for_identical_points(unroll):
    x = torch.tensor([[2.0, 5.0]], requires_grad=True)
    cost = sinkhorn(x, x.detach(), unroll=unroll)
    cost.backward()
    assert cost == 0 and not x.grad.any()


def test_sinkhorn_is_invariant_to_translation_and_half_precision():
    x, y = make_1d_cloud(0, 1), make_1d_cloud(2, 4)
    assert_close(sinkhorn(x + 1e5, y + 1e5, epsilon=2), sinkhorn(x, y, epsilon=2))
    assert_close(sinkhorn(x.half(), y.half(), epsilon=2), sinkhorn(x, y, epsilon=2))


def test_sinkhorn_propagates_nan():
    with pytest.warns(ConvergenceWarning):
        assert sinkhorn(make_1d_cloud(0, math.nan), make_1d_cloud(1), iterations=3).isnan()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epsilon": 0}, "epsilon"),
        ({"iterations": 0}, "iterations"),
        ({"tolerance": -1}, "tolerance"),
        ({"a": torch.tensor([1.0, -1])}, "non-negative"),
        ({"b": torch.ones(3)}, "b must have shape"),
        ({"y": torch.ones(2, 2)}, "y has shape"),
    ],
)
def test_sinkhorn_raises_on_invalid_input(overrides, message):
    with pytest.raises(InputError, match=message):
        sinkhorn(**{"x": make_1d_cloud(0, 1), "y": make_1d_cloud(2, 4)} | overrides)


def test_sinkhorn_raises_on_numpy_input():
    with pytest.raises(InputError, match="x must be a tensor"):
        sinkhorn(np.ones((2, 1)), torch.ones(2, 1))


@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize("shape", [(20, 16), (3, 20, 64), (32, 5, 200)])
def test_sinkhorn_avoids_cancellation_for_near_duplicates(shape, unroll):
    generator = torch.Generator().manual_seed(0)
    x = 30 * torch.randn(shape, generator=generator)
    costs = sinkhorn(x, x, unroll=unroll)
    assert (costs >= 0).all() and (costs < 1e-6).all()
    assert (squared_distances(x, x) >= 0).all()
    # The plan is the identity, so the cost is the mean squared displacement.
    y = (x + 0.1 * torch.randn(shape, generator=generator)).requires_grad_()
    actual, expected = sinkhorn(x, y, unroll=unroll), (x - y).square().sum(-1).mean(-1)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=0)
    gradients = [torch.autograd.grad(cost.sum(), y)[0] for cost in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
