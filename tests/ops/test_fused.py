"""The Triton kernels against the torch path and SciPy: on a GPU, or else interpreted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from problems import make_domain_blobs
from reference import compute_feature_error
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from test_ops import PRECISION_CASES
from torch.testing import assert_close

from dgkit import DFDG, MESSI, ops
from dgkit.errors import InputError
from dgkit.ops import nuclear, shortlists

pytest.importorskip("triton")
from dgkit.ops.fused import neighbours, tiles

# Triton's interpreter emits NumPy warnings.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = st.sampled_from([torch.float32, torch.float64])
few_examples = settings(max_examples=12)


def sample_normal(*shape, dtype=torch.float64):
    values = np.random.default_rng(shape).normal(size=shape)
    return torch.tensor(values, dtype=dtype, device=DEVICE)


@pytest.fixture
def launches(monkeypatch):
    """The names of the modules that launched a kernel, in order."""
    module_names, select_device = [], tiles.select_cuda_device

    def record_launch(tensor):
        module_names.append(sys._getframe(1).f_globals["__name__"].rpartition(".")[2])
        return select_device(tensor)

    monkeypatch.setattr(tiles, "select_cuda_device", record_launch)
    return module_names


@few_examples
@given(
    st.integers(1, 300), st.integers(1, 300), st.integers(1, 70), st.integers(1, 80), DTYPES
)
@example(3, 1100, 5, 40, torch.float32)
@example(129, 129, 33, 1, torch.float32)
def test_fused_product_matches_torch_on_ragged_shapes(n, n_z, p, r, dtype):
    x, z = sample_normal(n, p, dtype=dtype), sample_normal(n_z, p, dtype=dtype)
    groups = np.sort(np.random.default_rng(r).integers(r, size=n_z))
    kernel = np.exp(-cdist(x.cpu(), z.cpu(), "sqeuclidean") / (2 * p))
    sparse = torch.eye(r, device=DEVICE)[groups]
    for weights in (sparse, sample_normal(r, n_z).T):
        arguments = x, None if n == n_z else z, weights, 2 * p
        actual = ops.kernel_product(*arguments, backend="triton")
        atol = n_z**0.5 * (3e-6 if dtype == torch.float32 else 1e-13)
        assert_close(
            actual, ops.kernel_product(*arguments, backend="torch"), atol=atol, rtol=0
        )
        np.testing.assert_allclose(actual.cpu(), kernel @ weights.cpu().numpy(), atol=atol)


@pytest.mark.parametrize("case", PRECISION_CASES)
def test_fused_product_is_accurate_far_from_center(case):
    x = PRECISION_CASES[case](sample_normal(720, 3, dtype=torch.float32).cpu())
    actual = ops.kernel_product(
        x.to(DEVICE), None, sample_normal(720, 2), 6.0, backend="triton"
    )
    expected = np.exp(-cdist(x, x, "sqeuclidean") / 6) @ sample_normal(720, 2).cpu().numpy()
    np.testing.assert_allclose(actual.cpu(), expected, atol=1e-4)


@few_examples
@given(st.integers(1, 70), st.integers(2, 300), st.integers(1, 40), st.floats(0, 1), DTYPES)
@example(5, 1100, 3, 0.3, torch.float32)
def test_fused_neighbors_match_torch_on_ragged_shapes_and_ties(
    n, n_z, p, k_fraction, dtype
):
    k = 1 + int(k_fraction * min(n_z - 1, 20))
    for transform in (torch.clone, torch.round):
        x, z = (
            transform(sample_normal(n, p, dtype=dtype)),
            transform(sample_normal(n_z, p, dtype=dtype)),
        )
        actual = ops.nearest_neighbours(x, z, k, backend="triton")
        assert_close(actual, ops.nearest_neighbours(x, z, k, backend="torch"))
        expected = cdist(x.cpu(), z.cpu()).argsort(axis=1, kind="stable")[:, :k]
        np.testing.assert_array_equal(actual[1].cpu(), expected)


@pytest.mark.parametrize("feature_count", [2, 20, 70])
@pytest.mark.parametrize(("k", "count"), [(1, 8), (12, 22)])
def test_find_candidates_returns_valid_and_tight_bounds(feature_count, k, count):
    """Retries mask wrong candidates in end-to-end tests, so check them directly."""
    x, z = sample_normal(30, feature_count), sample_normal(1030, feature_count)
    indices, bounds = neighbours.FusedIndex(z, z.mean(dim=0)).find_candidates(x, count)
    squared_distances = torch.cdist(x, z).square()
    other_distances = squared_distances.scatter(1, indices, torch.inf)
    assert (bounds <= other_distances.amin(dim=1)).all()
    assert (squared_distances.kthvalue(k).values < bounds).all()


def test_fused_neighbors_handle_overflow_and_multiple_tiles(monkeypatch):
    monkeypatch.setitem(shortlists.TILE_LIMITS, DEVICE, (2**13, 64))
    x = sample_normal(150, 4, dtype=torch.float32)
    for samples in (x, x * 1e30):
        actual = ops.nearest_neighbours(samples[:9], samples, 3, backend="triton")
        assert_close(
            actual, ops.nearest_neighbours(samples[:9], samples, 3, backend="torch")
        )


def compute_value_and_gradients(x, y, a, b, **options):
    x, y = x.clone().requires_grad_(), y.clone().requires_grad_()
    value = ops.sinkhorn(x, y, a, b, **options)
    return value, *torch.autograd.grad((value * sample_normal(*value.shape)).sum(), [x, y])


@few_examples
@given(
    st.integers(1, 40), st.integers(1, 40), st.integers(1, 70), st.integers(1, 9), DTYPES
)
@example(130, 65, 3, 2, torch.float32)
def test_fused_sinkhorn_matches_torch_value_and_gradient(n, k, p, steps, dtype):
    x, y = (
        sample_normal(2, 2, n, p, dtype=dtype) / p**0.5,
        sample_normal(2, 2, k, p, dtype=dtype) / p**0.5,
    )
    a, b = sample_normal(2, 2, n).clamp(min=0), sample_normal(2, 2, k) > -0.5
    options = {
        "epsilon": 0.03,
        "iterations": steps,
        "tolerance": None,
        "anneal": n % 2 == 0,
    }
    actual, expected = (
        compute_value_and_gradients(x, y, a, b, backend=backend, **options)
        for backend in ("triton", "torch")
    )
    tolerance = 1e-3 if dtype == torch.float32 else 1e-9
    assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def test_fused_sinkhorn_uses_three_launches(launches):
    x = torch.tensor([[[0.0], [1.0]]], device=DEVICE)
    value, x_gradient, _ = compute_value_and_gradients(
        x, x + 10, None, None, epsilon=1e-3, backend="triton"
    )
    assert value.item() == pytest.approx(100, rel=1e-4)
    assert_close(
        x_gradient, torch.full_like(x, -10 * sample_normal(1).item()), atol=0, rtol=1e-3
    )
    assert launches == 3 * ["sinkhorn"]


def test_fused_transport_plan_meets_tolerance_or_warns():
    cost = sample_normal(3, 7, 9).square()
    plan = ops.transport_plan(cost, epsilon=0.5, tolerance=1e-6, backend="triton")
    assert (plan.sum(dim=2) * 7 - 1).abs().max() < 1.01e-6
    with pytest.warns(ConvergenceWarning):
        ops.transport_plan(cost, iterations=2, tolerance=1e-9, backend="triton")
    cost[1, 2, 3] = torch.nan
    with pytest.warns(ConvergenceWarning):
        plan = ops.transport_plan(cost, backend="triton")
    assert plan[1].isnan().any() and plan[0].isfinite().all()


@pytest.mark.parametrize(("point_count", "unroll"), [(1025, False), (5, True)])
def test_fused_sinkhorn_falls_back_to_torch(point_count, unroll, launches):
    clouds = sample_normal(1, point_count, 2), sample_normal(1, 4, 2), None, None
    actual = compute_value_and_gradients(*clouds, unroll=unroll, backend="triton")
    assert_close(
        actual, compute_value_and_gradients(*clouds, unroll=unroll, backend="torch")
    )
    assert not launches


def test_estimators_agree_between_backends(monkeypatch, launches):
    X, y, d = make_domain_blobs(200, 8)

    def fit_estimators():
        messi = MESSI(steps=2, batch_size=18, random_state=0, device=DEVICE, n_experts=2)
        features = DFDG(device=DEVICE).fit(X, y, d).transform(X)
        return features, messi.fit(X, y, d).predict_proba(X)

    monkeypatch.setenv("DGKIT_BACKEND", "torch")
    features, probabilities = fit_estimators()
    assert not launches
    monkeypatch.setenv("DGKIT_BACKEND", "triton")
    actual = fit_estimators()
    assert {*launches} >= {"product", "sinkhorn"}
    assert compute_feature_error(actual[0], features) < 1e-8
    np.testing.assert_allclose(actual[1], probabilities, atol=1e-3)


def test_block_nuclear_norm_uses_fused_product_for_unstored_block(monkeypatch, launches):
    monkeypatch.setenv("DGKIT_BACKEND", "triton")
    monkeypatch.setattr(nuclear, "_allocate_block", lambda *_: None)
    monkeypatch.setattr(nuclear, "_MAX_EXACT_SIZE", 0)
    blocks = ops.GaussianBlocks(sample_normal(330, 2), None, 4.0, torch.float32)
    block_slices = slice(0, 150), slice(150, 330)
    expected = ops.centred_nuclear_norm(blocks(*block_slices).double())
    assert ops.block_nuclear_norm(blocks, *block_slices) == pytest.approx(
        expected, rel=0.02
    )
    assert launches


def test_kernel_product_raises_on_unavailable_backend(monkeypatch):
    x = torch.ones(2, 2)
    with pytest.raises(InputError, match="Did you mean 'triton'"):
        ops.kernel_product(x, x, x, 1.0, backend="Triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="tensors on a GPU"):
        ops.kernel_product(x, x, x, 1.0, backend="triton")
    monkeypatch.setenv("DGKIT_BACKEND", "triton")
    assert ops.kernel_product(x, x, x, 1.0).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(("capability", "shared_kb"), [(80, 163), (89, 99), (90, 227)])
def test_kernels_compile_within_shared_memory(capability, shared_kb, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = (
        sys.executable,
        Path(__file__).parents[1] / "support" / "compile_fused.py",
        str(capability),
    )
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    kernels = [json.loads(line) for line in process.stdout.splitlines()]
    assert {kernel["name"] for kernel in kernels} == {
        *("_compute_costs", "_solve_plans", "_compute_gradients"),
        *("_compute_product", "_find_candidates"),
    }
    assert all(k["cubin"] > 0 and k["shared"] <= shared_kb * 1024 for k in kernels)
    # The product stores only its result.
    assert {k["stores"] for k in kernels if k["name"] == "_compute_product"} == {1}


def test_sinkhorn_cost_of_identical_clouds_is_zero():
    x = 30 * sample_normal(2, 12, 16, dtype=torch.float32)
    costs = ops.sinkhorn(x, x, backend="triton")
    assert (costs >= 0).all() and (costs < 1e-6).all()
