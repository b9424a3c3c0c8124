import numpy as np
import pytest
import reference
from problems import make_domain_blobs
from sklearn.svm import SVC

import dgkit
from dgkit.errors import InputError

BASELINE_PARAMS = [
    ("DICA", {"lam": 0.001, "epsilon": 0.01}),
    ("DICA", {"lam": 10, "epsilon": 1e3}),
    ("SCA", {"beta": 0.1, "delta": 1e4}),
    ("SCA", {"beta": 0.9, "delta": 0.001}),
    ("CIDG", {"beta": 0.3, "delta": 100, "gamma": 10, "sigma": 0.001}),
    ("CIDG", {"beta": 0.7, "delta": 1, "gamma": 1e3, "sigma": 10}),
    ("MDA", {"beta": 0.2, "alpha": 1e4, "gamma": 10}),
    ("MDA", {"beta": 0.9, "alpha": 0.001, "gamma": 1e3}),
]


@pytest.mark.parametrize(("name", "weights"), BASELINE_PARAMS)
@pytest.mark.parametrize(
    ("p", "kernel"), [(2, "product"), (12, "gaussian"), (200, "product")]
)
def test_baseline_matches_dense_form(name, weights, p, kernel, device):
    X, y, d = make_domain_blobs(420, p, c=4)
    mask = (d > 0) | (y > 0)
    X, y, d = X[mask], y[mask], d[mask]
    model = getattr(dgkit, name)(**weights, n_components=8, kernel=kernel, device=device)
    model.set_params(scaling="eigenvalue").fit(X, y, domains=d)
    assert model.n_components_ == (3 if name in ("DICA", "MDA") else 8)

    X_test, test_domains = X[:50] + 0.2, np.zeros(50)
    K, K_test = reference.center_kernels(
        reference.compute_gram(X, d, X, d, model.bandwidth_, kernel == "product"),
        reference.compute_gram(
            X_test, test_domains, X, d, model.bandwidth_, kernel == "product"
        ),
    )
    values, B = reference.baseline(name, K, y, d, model.n_components_, **weights)
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-4)
    assert (
        reference.compute_feature_error(model.transform(X_test, test_domains), K_test @ B)
        < 1e-3
    )


@pytest.mark.parametrize(("name", "weights"), BASELINE_PARAMS[2::4])
def test_euclidean_scaling_matches_dense_form(name, weights):
    X, y, d = make_domain_blobs(120, 200, c=4)
    model = getattr(dgkit, name)(**weights, n_components=3, scaling="euclidean")
    features = model.fit_transform(X, y, domains=d)
    gram = reference.compute_gram(X, d, X, d, model.bandwidth_, False)
    K, _ = reference.center_kernels(gram, gram)
    values, B = reference.baseline(name, K, y, d, 3, **weights)
    B -= B.mean(axis=0)  # The constant vector is in the null space of K.
    expected = K @ B / np.linalg.norm(B, axis=0) / np.sqrt(values)
    np.testing.assert_allclose(abs(features), abs(expected), atol=1e-4 * expected.max())


@pytest.mark.parametrize(("name", "weights"), BASELINE_PARAMS)
@pytest.mark.parametrize("kernel", ["gaussian", "product"])
def test_n_landmarks_matches_dense_nystroem_form(name, weights, kernel, device):
    X, y, d = make_domain_blobs(300, 12, c=4)
    params = {
        "n_components": 3,
        "kernel": kernel,
        "scaling": "eigenvalue",
        "device": device,
    }
    model = getattr(dgkit, name)(**weights | params, n_landmarks=60).fit(X, y, domains=d)
    landmarks = model._source_kernel.cells.order[model._weights.any(axis=1)]
    assert (
        len(landmarks) == 60 and len({*zip(y[landmarks], d[landmarks], strict=True)}) == 12
    )

    X_test, test_domains = X[:50] + 0.2, np.zeros(50)
    C, C_test = (
        reference.compute_gram(*samples, X, d, model.bandwidth_, kernel == "product")[
            :, landmarks
        ]
        for samples in ((X, d), (X_test, test_domains))
    )
    projection = np.linalg.solve(C[landmarks], C.T)
    K, K_test = reference.center_kernels(C @ projection, C_test @ projection)
    values, B = reference.baseline(name, K, y, d, 3, **weights)
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-4)
    assert (
        reference.compute_feature_error(model.transform(X_test, test_domains), K_test @ B)
        < 1e-3
    )


def test_dica_spans_complex_eigenvector_pair():
    """A rotation by 120° permutes classes and domains, so the eigenvalues are complex."""
    X, y, d = make_domain_blobs(30, 2)
    rotated = [(X @ [1, 1j]) * np.exp(2j * np.pi * k / 3) for k in range(3)]
    X = np.concatenate(rotated).view(float).reshape(-1, 2)
    y, d = (np.concatenate([(codes + k) % 3 for k in range(3)]) for codes in (y, d))
    K = reference.compute_gram(X, d, X, d, 4, False)
    K = reference.center_kernels(K, K)[0]
    numerator, denominator = reference.baseline_matrices(
        "DICA", K, y, d, lam=0.1, epsilon=0.1
    )
    values, B = np.linalg.eig(np.linalg.solve(denominator, numerator))
    assert abs(values[values.real.argmax()].imag) > 1e-6
    Z = dgkit.DICA(0.1, 0.1, bandwidth=4).fit_transform(X, y, domains=d)
    expected = K @ B[:, values.real.argmax()]
    np.testing.assert_allclose(Z @ np.linalg.lstsq(Z, expected)[0], expected, atol=1e-7)


@pytest.mark.parametrize("name", ["DICA", "SCA", "CIDG", "MDA"])
def test_baseline_raises_on_insufficient_memory(name):
    X, y, d = make_domain_blobs(500_000, 2)
    with pytest.raises(InputError, match=r"500,000 samples needs about 10,000.0 GB"):
        getattr(dgkit, name)().fit(X, y, domains=d)


@pytest.mark.parametrize("p", [3, 60])
def test_svm_matches_sklearn(p):
    X, y, _ = make_domain_blobs(200, p)
    model = dgkit.SVM(C=3).fit(X, y)
    expected = SVC(C=3, gamma=1 / model.bandwidth_).fit(X, y).decision_function(X + 0.1)
    np.testing.assert_allclose(model.decision_function(X + 0.1), expected, atol=1e-3)
