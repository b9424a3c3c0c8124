import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from problems import make_domain_blobs
from scipy.spatial.distance import pdist
from sklearn.neighbors import KNeighborsClassifier

from dgkit import DFDG
from dgkit.data import shifted_gaussians
from dgkit.errors import InputError
from dgkit.ops import nuclear


def assert_matches_algorithm_1(X, y, d, q, device="cpu", **params):
    model = DFDG(n_components=q, device=device, **params).fit(X, y, domains=d)
    h, is_product = model.bandwidth_, model.kernel == "product"
    K = reference.compute_gram(X, d, X, d, h, is_product)
    epsilon = 1e-9 if model.gamma else 1e-5
    values, B = reference.dfdg(K, y, d, q, model.standardization, model.gamma, epsilon)
    X_test, test_domains = X[::3] + 0.3, np.arange(len(X[::3])) % 2
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-4)
    assert reference.compute_feature_error(model.transform(X, d), K @ B) < 1e-3
    expected = reference.compute_gram(X_test, test_domains, X, d, h, is_product) @ B
    assert (
        reference.compute_feature_error(model.transform(X_test, test_domains), expected)
        < 1e-3
    )


@pytest.mark.parametrize("standardization", ["eig", "cov", "none"])
@pytest.mark.parametrize("kernel", ["gaussian", "product"])
@pytest.mark.parametrize("gamma", [0.01, 1, 100])
def test_dfdg_matches_algorithm_1(standardization, kernel, gamma, device):
    params = {"standardization": standardization, "kernel": kernel, "gamma": gamma}
    assert_matches_algorithm_1(*make_domain_blobs(), 5, device, **params)


@pytest.mark.parametrize("standardization", ["eig", "cov"])
def test_dfdg_matches_algorithm_1_on_paper_data(standardization):
    data = shifted_gaussians(5, rows=240, random_state=0).hold_out("D4")[0]
    params = {"standardization": standardization, "kernel": "product"}
    assert_matches_algorithm_1(data.X, data.y, data.domains, 5, **params)


@pytest.mark.parametrize(
    ("standardization", "scale"), [("eig", 1), ("cov", 1), ("cov", 50)]
)
def test_dfdg_matches_algorithm_1_in_float32(standardization, scale, device):
    X, y, d = make_domain_blobs(1100, 900, c=4)
    params = {"standardization": standardization, "bandwidth_scale": scale}
    assert_matches_algorithm_1(X + 100, y, d, 4, device, **params)


@pytest.mark.parametrize("standardization", ["eig", "cov"])
def test_dfdg_gamma_zero_uses_epsilon_ridge(standardization):
    assert_matches_algorithm_1(
        *make_domain_blobs(), 2, standardization=standardization, gamma=0
    )


@pytest.mark.parametrize("standardization", ["eig", "cov"])
def test_dfdg_handles_empty_groups_and_single_domain(standardization):
    X, y, d = make_domain_blobs(300)
    mask = ~((d == 0) & (y == 1)) & ~((d == 2) & (y == 0))
    assert_matches_algorithm_1(
        X[mask], y[mask], d[mask], 4, standardization=standardization
    )
    assert_matches_algorithm_1(X, y, 0 * d, 2, standardization=standardization)


def test_dfdg_cov_handles_single_sample_group():
    X, y, d = make_domain_blobs()
    y[0] = 9
    assert_matches_algorithm_1(X, y, d, 3, standardization="cov")


@pytest.mark.parametrize("duplicate_count", [1, 4])
def test_dfdg_eig_gives_constant_group_median_weight(duplicate_count):
    """Only one pair of groups has a nonzero norm, so all pairs get its weight."""
    X, y, _ = make_domain_blobs(60, m=1, c=2)
    X, y = np.r_[X, np.full((duplicate_count, 5), 3.0)], np.r_[y, [2] * duplicate_count]
    eig, unstandardized = (
        DFDG(name, classifier="1nn").fit(X, y, domains=0 * y) for name in ("eig", "none")
    )
    assert (
        reference.compute_feature_error(eig.transform(X), unstandardized.transform(X))
        < 1e-9
    )
    assert eig.predict(X[-1:]) == [2]


@pytest.mark.parametrize("q", [2, 9])
@pytest.mark.parametrize("classifier", ["1nn", "knn"])
def test_dfdg_knn_matches_sklearn(q, classifier):
    X, y, d = make_domain_blobs(c=4)
    model = DFDG(n_components=q, classifier=classifier).fit(X, y, domains=d)
    k = 1 if classifier == "1nn" else round(np.median(np.bincount(y)) ** 0.5)
    expected = KNeighborsClassifier(k).fit(model.transform(X), y)
    Z = model.transform(X + 0.5)
    np.testing.assert_allclose(model.predict_proba(X + 0.5), expected.predict_proba(Z))
    np.testing.assert_array_equal(model.predict(X + 0.5), expected.predict(Z))


def test_dfdg_n_neighbors_ignores_rare_class():
    X, y, d = make_domain_blobs(600)
    y[0] = 9
    assert DFDG().fit(X, y, domains=d).classifier_.n_neighbors_ == 14


def test_dfdg_bandwidth_is_median_squared_distance():
    X, y, d = make_domain_blobs()
    model = DFDG(bandwidth_scale=3).fit(X, y, domains=d)
    assert model.bandwidth_ == pytest.approx(3 * np.median(pdist(X, "sqeuclidean")))
    assert DFDG(bandwidth=2.5).fit(X, y, domains=d).bandwidth_ == 2.5


def test_dfdg_n_components_respects_rank_and_fraction():
    X, y, d = make_domain_blobs()
    values = DFDG(n_components=50).fit(X, y, domains=d).eigenvalues_
    assert len(values) == 3 * (3 - 1)
    for fraction in (0.3, 0.9, 0.999):
        q = DFDG(n_components=fraction).fit(X, y, domains=d).n_components_
        assert values[: q - 1].sum() < fraction * values.sum() <= values[:q].sum()


@given(st.integers(0, 1000), st.sampled_from(["eig", "cov"]))
def test_dfdg_is_invariant_to_order_rotation_shift_and_scale(seed, standardization):
    X, y, d = make_domain_blobs(90, seed=seed)
    rng = np.random.default_rng(seed)
    X_transformed = 1e3 * X @ np.linalg.qr(rng.normal(size=(5, 5)))[0] + 1e6
    order = rng.permutation(len(X))
    first = DFDG(standardization, n_components=2).fit(X, y, domains=d)
    second = DFDG(standardization, n_components=2).fit(
        X_transformed[order], y[order], d[order]
    )
    np.testing.assert_allclose(
        first.transform(X), second.transform(X_transformed), atol=1e-6
    )


def test_dfdg_product_kernel_requires_domains_and_ignores_names():
    X, y, d = make_domain_blobs()
    model = DFDG(kernel="product").fit(X, y, domains=d)
    with pytest.raises(InputError, match="domains="):
        model.predict(X)
    np.testing.assert_allclose(model.transform(X, d), model.transform(X, 2 - d))


def test_dfdg_raises_on_degenerate_data():
    X, y, d = make_domain_blobs()
    with pytest.raises(InputError, match="no domain has two classes"):
        DFDG().fit(X, y, domains=y)
    with pytest.raises(InputError, match="zero in every group"):
        DFDG("cov").fit(X[:9], y[:9], domains=d[:9])
    with pytest.raises(InputError, match="same kernel means"):
        DFDG().fit(np.r_[X, X], np.repeat([0, 1], len(X)), domains=np.r_[d, d])


@pytest.mark.parametrize("p", [3, 60])
def test_dfdg_eig_estimate_matches_exact_on_large_groups(p, monkeypatch, device):
    X, y, d = make_domain_blobs(4400, p, m=2, c=2)

    def fit_model():
        return DFDG(device=device).fit(X[:3400], y[:3400], domains=d[:3400])

    estimated = fit_model()
    monkeypatch.setattr(nuclear, "_MAX_EXACT_SIZE", 3400)
    exact = fit_model()
    assert (estimated.eigenvalues_ != exact.eigenvalues_).all()
    np.testing.assert_allclose(estimated.eigenvalues_, exact.eigenvalues_, rtol=0.02)
    assert np.mean(estimated.predict(X[3400:]) == exact.predict(X[3400:])) >= 0.995


@pytest.mark.parametrize("bandwidth_scale", [10, 50, 100])
def test_cov_without_regularizer_fits_at_large_bandwidth(bandwidth_scale):
    sources, _ = shifted_gaussians(random_state=0).hold_out("D4")
    model = DFDG("cov", gamma=0, kernel="product", bandwidth_scale=bandwidth_scale)
    model.fit(sources.X, sources.y, domains=sources.domains)
    assert model.score(sources.X, sources.y, domains=sources.domains) > 0.6
