import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors
from torch.utils._python_dispatch import TorchDispatchMode

from dgkit.errors import InputError
from dgkit.ops import nearest_neighbours, neighbours, shortlists


def run_search(x, z, k, device="cpu"):
    x, z = (None if a is None else torch.tensor(a, device=device) for a in (x, z))
    return [tensor.cpu().numpy() for tensor in nearest_neighbours(x, z, k)]


def assert_matches_brute_force(x, z, k, device="cpu"):
    all_distances = cdist(x, x if z is None else z)
    if z is None:
        np.fill_diagonal(all_distances, np.inf)
    expected = all_distances.argsort(axis=1, kind="stable")[:, :k]
    distances, indices = run_search(x, z, k, device)
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_allclose(
        distances, np.take_along_axis(all_distances, expected, 1), 1e-12
    )


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nearest_neighbours_matches_sklearn(dtype, offset, device):
    rng = np.random.default_rng(0)
    x, z = ((rng.normal(size=(n, 12)) + offset).astype(dtype) for n in (300, 9000))
    z[-50:], x[:20] = z[:50], z[:20]
    expected = NearestNeighbors(algorithm="kd_tree").fit(z).kneighbors(x, 7)[0]
    distances, indices = run_search(x, z, 7, device)
    np.testing.assert_allclose(distances, expected, rtol=1e-12)
    np.testing.assert_array_equal(indices[:20, :2].T, [range(20), range(8950, 8970)])


@given(
    st.integers(2, 400), st.integers(1, 9), st.floats(0, 1), st.booleans(), st.booleans()
)
def test_nearest_neighbours_is_exact_for_any_shape_and_ties(
    n, p, k_fraction, is_on_grid, is_self_query
):
    rng = np.random.default_rng(n)
    x = rng.integers(3, size=(n, p)) if is_on_grid else rng.normal(size=(n, p))
    k = 1 + int(k_fraction**3 * (n - 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(shortlists.TILE_LIMITS, "cpu", (2**13, 128))
        assert_matches_brute_force(
            x, None, k
        ) if is_self_query else assert_matches_brute_force(x[:20] + 1, x, k)


@pytest.mark.parametrize(
    ("dtype", "separation"), [(np.float32, 3e2), (np.float32, 1e5), (np.float64, 1e11)]
)
def test_nearest_neighbours_is_exact_for_distant_tight_clusters(dtype, separation, device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5)) + separation * rng.normal(size=(3, 5)).repeat(200, axis=0)
    assert_matches_brute_force(x.astype(dtype), None, 4, device)


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e18, 1e30])
def test_nearest_neighbours_is_exact_on_float32_overflow_and_underflow(scale):
    x = np.random.default_rng(0).normal(size=(150, 4)).astype(np.float32)
    assert_matches_brute_force(x * np.float32(scale), None, 3)
    x[7] *= np.float32(scale)
    assert_matches_brute_force(x, None, 3)


@pytest.mark.parametrize("p", [2, 30])
def test_nearest_neighbours_limits_candidates_with_many_duplicates(p, monkeypatch, device):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(4, p))[rng.integers(4, size=8000)]
    candidate_counts, sort_candidates = [], neighbours._sort_candidates
    monkeypatch.setattr(
        neighbours,
        "_sort_candidates",
        lambda d, i: candidate_counts.append(i.shape[1]) or sort_candidates(d, i),
    )
    assert_matches_brute_force(np.r_[z[:200], z[:200] + 0.1], z, 5, device)
    assert max(candidate_counts) < 100


def test_nearest_neighbours_handles_identical_samples():
    assert_matches_brute_force(np.full((100, 2), 7.0), None, 3)


def test_nearest_neighbours_ignores_reduced_precision_modes(device):
    x = np.random.default_rng(0).normal(size=(500, 64)).astype(np.float32)
    x[:200] += 20
    original_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        assert_matches_brute_force(x, None, 5, device)
    finally:
        torch.set_float32_matmul_precision(original_precision)
    with torch.autocast(device):
        assert_matches_brute_force(x, None, 5, device)
        assert_matches_brute_force(x[:30], None, 1, device)


def test_nearest_neighbours_multithreaded_is_exact_and_restores_threads():
    x = torch.tensor(np.random.default_rng(0).normal(size=(1500, 3)), requires_grad=True)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert_matches_brute_force((8 * x.detach().numpy()).round(), None, 2)
        assert not nearest_neighbours(x, x, 1)[0].requires_grad
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(thread_count)


def test_nearest_neighbours_memory_is_subquadratic(monkeypatch):
    # A dispatch mode records only the calling thread.
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    sizes = []

    class SizeRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            sizes.append(result.numel() if torch.is_tensor(result) else 0)
            return result

    with SizeRecorder():
        run_search(np.random.default_rng(0).normal(size=(6000, 3)), None, 2)
    assert 6000 < max(sizes) <= 2**21


def test_nearest_neighbours_accepts_empty_queries():
    assert run_search(np.ones((0, 2)), np.eye(2), 1)[1].shape == (0, 1)


@pytest.mark.parametrize(
    ("x", "z", "k", "message"),
    [
        (np.eye(3), None, 3, "k must be .* from 1 to 2"),
        (np.eye(3), np.eye(3), 0, "k must be"),
        (np.eye(3), np.eye(2), 1, "equal feature counts"),
        (np.eye(2), [[0, np.nan]], 1, "NaN"),
    ],
)
def test_nearest_neighbours_raises_on_invalid_input(x, z, k, message):
    with pytest.raises(InputError, match=message):
        run_search(x, z, k)
