from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist
from torch.utils._python_dispatch import TorchDispatchMode

from dgkit import ops
from dgkit.errors import InputError
from dgkit.ops import nuclear, products
from dgkit.ops.products import compute_inner_products


def compute_dense_kernel(x, z, h):
    return np.exp(-cdist(x.double().cpu(), z.double().cpu(), "sqeuclidean") / h)


@given(st.integers(1, 1300), st.integers(1, 1300), st.integers(1, 40), st.booleans())
def test_kernel_product_matches_dense_product(n, n2, p, is_symmetric):
    rng = np.random.default_rng([n, n2, p])
    x = torch.tensor(rng.normal(size=(n, p)))
    z = x if is_symmetric else torch.tensor(rng.normal(size=(n2, p)))
    groups = np.sort(rng.integers(4, size=len(z)))
    weights = np.eye(5)[groups] * rng.normal(size=(len(z), 1))
    product = ops.kernel_product(x, None if is_symmetric else z, torch.tensor(weights), p)
    np.testing.assert_allclose(product, compute_dense_kernel(x, z, p) @ weights, atol=1e-11)


PRECISION_CASES = {
    "baseline": lambda x: x,
    "far from the origin": lambda x: x + 1e4,
    "two distant clusters": lambda x: x + 3e3 * (torch.arange(len(x)) % 2)[:, None],
    "outlier": lambda x: x.index_fill(0, torch.tensor([3, 700]), 1e12),
    "overflow": lambda x: x.index_fill(0, torch.tensor([3]), 1e30),
}


@pytest.mark.parametrize("case", PRECISION_CASES)
@pytest.mark.parametrize("p", [2, 300])
def test_kernel_product_float32_is_accurate(case, p, device):
    x = PRECISION_CASES[case](
        torch.randn(900, p, generator=torch.Generator().manual_seed(0))
    ).to(device)
    product = ops.kernel_product(x, None, torch.eye(900, device=device), 2.0 * p)
    np.testing.assert_allclose(
        product.cpu(), compute_dense_kernel(x, x, 2.0 * p), atol=1e-5
    )


def test_kernel_product_allocates_at_most_one_tile():
    sizes = []

    class SizeRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with SizeRecorder():
        ops.kernel_product(torch.rand(4000, 8), None, torch.ones(4000, 3), 1.0)
    assert max(sizes) == 512 * 512


@given(st.integers(2, 200), st.sampled_from([1e-6, 1, 1e6]), st.sampled_from([0, 1e7]))
def test_median_squared_distance_is_exact_for_small_data(n, scale, shift):
    x = np.random.default_rng(n).normal(size=(n, 3)) * scale + shift
    expected = np.median(pdist(x, "sqeuclidean"))
    assert ops.median_squared_distance(torch.tensor(x)) == pytest.approx(expected, rel=1e-9)


def test_median_squared_distance_approximation_is_order_invariant():
    x = np.random.default_rng(0).lognormal(size=(5000, 6))
    actual = ops.median_squared_distance(torch.tensor(x))
    assert actual == pytest.approx(np.median(pdist(x, "sqeuclidean")), rel=0.01)
    assert ops.median_squared_distance(torch.tensor(x[::-1].copy())) == pytest.approx(
        actual
    )


@pytest.mark.parametrize("n", [50, 40_000])
def test_median_squared_distance_ignores_duplicates(n):
    x = torch.full((n, 2), 0.1, dtype=torch.float64)
    with pytest.raises(InputError, match="identical"):
        ops.median_squared_distance(x)
    x[7, 0] += 3
    assert ops.median_squared_distance(x) == pytest.approx(9)


@given(st.integers(1, 60), st.integers(1, 60), st.sampled_from([1, 30]))
def test_centred_nuclear_norm_matches_svd(a, b, p):
    rng = np.random.default_rng([a, b])
    block = compute_dense_kernel(
        *(torch.tensor(rng.normal(size=(n, p))) for n in (a, b)), 2 * p
    )
    centered = (np.eye(a) - 1 / a) @ block @ (np.eye(b) - 1 / b)
    actual = ops.centred_nuclear_norm(torch.tensor(block))
    assert actual == pytest.approx(np.linalg.norm(centered, "nuc"), rel=1e-6, abs=1e-12)


def test_map_over_cores_restores_thread_count():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert ops.map_over_cores(lambda i: i * torch.get_num_threads(), [3, 4], 2) == [
            3,
            4,
        ]
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(thread_count)


def test_resolve_device_raises_on_unavailable_device():
    with pytest.raises(InputError, match="'cuda:99' is not available"):
        ops.resolve_device("cuda:99")


@pytest.mark.parametrize("p", [2, 30, 600])
def test_centred_nuclear_norm_float32_is_accurate(p):
    x, z = torch.randn(2, 400, p, generator=torch.Generator().manual_seed(0))
    block = compute_dense_kernel(x, z, 2 * p)
    centered = block - block.mean(0) - block.mean(1, keepdims=True) + block.mean()
    actual = ops.centred_nuclear_norm(torch.tensor(block).float())
    assert actual == pytest.approx(np.linalg.norm(centered, "nuc"), rel=1e-4)


SPECTRA = {
    "low rank": lambda rng, n: rng.normal(size=(n, 2)),
    "flat": lambda rng, n: rng.normal(size=(n, 400)),
    "power law": lambda rng, n: rng.normal(size=(n, 200)) / np.arange(1, 201) ** 0.5,
    "heavy tails": lambda rng, n: rng.standard_t(2, size=(n, 40)),
    "one-hot": lambda rng, n: np.eye(200)[rng.integers(200, size=n)],
    "fifty equal values": lambda rng, n: np.eye(50)[np.arange(n) % 50],
    "two distinct samples": lambda rng, n: np.eye(2)[np.arange(n) % 2],
    "five distinct samples": lambda rng, n: rng.normal(size=(5, 9))[
        rng.integers(5, size=n)
    ],
}


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("scale", [0.2, 1, 1e4])
@pytest.mark.parametrize("case", SPECTRA)
def test_block_nuclear_norm_estimate_is_within_two_percent(
    case, scale, is_stored, monkeypatch, device
):
    x = torch.tensor(SPECTRA[case](np.random.default_rng(1), 1500))
    h = scale * ops.median_squared_distance(x[:300])
    if not is_stored:
        monkeypatch.setattr(nuclear, "_allocate_block", lambda *_: None)
    blocks = ops.GaussianBlocks(x.to(device), None, h, torch.float64)
    actual = ops.block_nuclear_norm(blocks, slice(0, 650), slice(650, 1500))
    expected = ops.centred_nuclear_norm(blocks(slice(0, 650), slice(650, 1500)))
    assert actual != expected
    assert actual == pytest.approx(expected, rel=0.02)


def test_block_nuclear_norm_is_independent_of_memory_budget(monkeypatch):
    x = torch.randn(1400, 40, generator=torch.Generator().manual_seed(0))
    blocks = ops.GaussianBlocks(x, None, 80.0, torch.float32)
    monkeypatch.setitem(nuclear._MAX_STORED_BYTES, "cpu", 0)
    norms = []
    for free_bytes, worker_count, is_stored in (
        (8e6, 1, True),
        (7e6, 1, False),
        (8e6, 2, False),
    ):
        core_count = worker_count * torch.get_num_threads()
        monkeypatch.setattr(nuclear, "cpu_count", Mock(return_value=core_count))
        monkeypatch.setattr(nuclear, "get_free_memory", Mock(return_value=free_bytes))
        assert (nuclear._allocate_block(700, 700, x.device) is not None) == is_stored
        norms.append(ops.block_nuclear_norm(blocks, slice(0, 700), slice(700, 1400)))
    assert norms == pytest.approx([norms[0]] * 3, rel=1e-4)


@pytest.mark.parametrize("duplicate_slice", [slice(0, 700), slice(700, 1500)])
def test_block_nuclear_norm_is_zero_for_identical_samples(duplicate_slice):
    x = torch.randn(1500, 5, generator=torch.Generator().manual_seed(0))
    x[duplicate_slice] = 1
    blocks = ops.GaussianBlocks(x, None, 10.0, torch.float64)
    assert 0 <= ops.block_nuclear_norm(blocks, slice(0, 700), slice(700, 1500)) < 1e-4


def test_block_nuclear_norm_is_deterministic_and_preserves_global_rng():
    blocks = ops.GaussianBlocks(torch.rand(1400, 9), None, 1.0, torch.float32)
    state, halves = torch.get_rng_state(), (slice(0, 700), slice(700, 1400))
    assert len({ops.block_nuclear_norm(blocks, *halves) for _ in range(2)}) == 1
    assert torch.equal(state, torch.get_rng_state())


@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 200), st.integers(0, 2))
def test_inner_products_supports_any_shape_and_layout(n, m, p, layout):
    left, right = torch.randn(2, 400, 200, generator=torch.Generator().manual_seed(p))
    left, right = left[:n, :p].contiguous(), right[:m, :p]
    right = [right, right.contiguous(), right.T.contiguous().T][layout]
    expected = left.double() @ right.double().T
    np.testing.assert_allclose(compute_inner_products(left, right), expected, atol=1e-4)


@pytest.mark.parametrize("instruction_set", ["AVX2", "AVX512"])
@pytest.mark.parametrize("row_count", [16, 33])
def test_inner_products_with_large_transposed_operand(
    monkeypatch, instruction_set, row_count
):
    monkeypatch.setattr(products, "_get_onednn_instruction_set", lambda: instruction_set)
    matrix = torch.randn(1100, 1100, generator=torch.Generator().manual_seed(0))
    actual = compute_inner_products(matrix[:row_count], matrix.T)
    assert actual.is_contiguous()
    np.testing.assert_allclose(
        actual, matrix[:row_count].double() @ matrix.double(), atol=1e-3
    )


def test_kernel_product_validates_input_and_accepts_empty_x():
    x = torch.ones(3, 2)
    with pytest.raises(InputError, match="must have shapes"):
        ops.kernel_product(x, x.T, x, 1.0)
    with pytest.raises(InputError, match="bandwidth"):
        ops.kernel_product(x, x, x, 0.0)
    assert ops.kernel_product(x[:0], x, x, 1.0).shape == (0, 2)


def test_block_nuclear_norm_falls_back_or_warns_if_unconverged(monkeypatch):
    x = torch.randn(1400, 8, generator=torch.Generator().manual_seed(0))
    blocks = ops.GaussianBlocks(x, None, 2.0, torch.float64)
    halves = slice(0, 700), slice(700, 1400)
    centering = np.eye(700) - 1 / 700
    expected = np.linalg.norm(centering @ blocks(*halves).numpy() @ centering, "nuc")
    monkeypatch.setattr("dgkit.ops.lanczos._MAX_STEPS", 2)
    assert ops.block_nuclear_norm(blocks, *halves) == pytest.approx(expected, rel=1e-5)
    monkeypatch.setattr("dgkit.ops.nuclear.get_free_memory", lambda device: 0)
    with pytest.warns(UserWarning, match="700 × 700 kernel block did not converge"):
        assert ops.block_nuclear_norm(blocks, *halves) != pytest.approx(expected, rel=1e-3)
