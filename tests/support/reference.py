"""The papers' n × n algorithms, written plainly on SciPy and sharing no code with dgkit."""

from itertools import combinations

import numpy as np
from scipy import linalg
from sklearn.metrics.pairwise import rbf_kernel


def compute_gram(X, d, Z, e, h, product):
    """The kernel between rows X of domains d and rows Z of domains e."""
    K = rbf_kernel(X, Z, gamma=1 / h)
    if product:
        own = {t: rbf_kernel(Z[e == t], gamma=1 / h).mean() for t in np.unique(e)}
        for s in np.unique(d):
            first = rbf_kernel(X[d == s], gamma=1 / h).mean()
            for t, second in own.items():
                block = np.ix_(d == s, e == t)
                K[block] *= np.exp(-(first + second - 2 * K[block].mean()) / 2)
    return K


def dfdg(K, y, d, q, standardization="eig", gamma=1.0, epsilon=1e-9):
    """Algorithm 1: the q leading eigenvalues, and B with bᵀKb = 1."""
    cells = sorted(set(zip(d.tolist(), y.tolist(), strict=True)))
    rows = [np.flatnonzero((d == s) & (y == j)) for s, j in cells]
    means = np.column_stack([K[:, cell].mean(axis=1) for cell in rows])
    if standardization == "cov":
        S = np.mean([np.cov(means[cell].T, bias=True) for cell in rows], axis=0)
        values, vectors = linalg.eigh(S)
        keep = values > 1e-10 * values[-1]
        means = means @ (vectors[:, keep] / np.sqrt(values[keep])) @ vectors[:, keep].T

    def discrepancy(shared):
        gaps = []
        for a, b in combinations(range(len(cells)), 2):
            if cells[a][shared] != cells[b][shared]:
                continue
            weight = 1.0
            if standardization == "eig":
                block = K[np.ix_(rows[a], rows[b])]
                block = block - block.mean(0) - block.mean(1)[:, None] + block.mean()
                weight = block.size / sum(block.shape) / linalg.svdvals(block).sum()
            gaps.append(np.sqrt(weight) * (means[:, a] - means[:, b]))
        gaps = np.reshape(gaps, (-1, len(K)))
        return gaps.T @ gaps / max(len(gaps), 1)

    n = len(K)
    bottom = discrepancy(1) + gamma * K + epsilon * np.eye(n)
    values, B = linalg.eigh(discrepancy(0), bottom, subset_by_index=[n - q, n - 1])
    return values[::-1], (B / np.sqrt(np.sum(B * (K @ B), axis=0)))[:, ::-1]


def center_kernels(K, K_new):
    """Both kernels, centred on the mean of the training rows."""
    return [A - A.mean(1)[:, None] - K.mean(0) + K.mean() for A in (K, K_new)]


def outer_sum(vectors, weights=1.0):
    vectors = np.reshape(vectors, (len(vectors), -1))
    return vectors.T * weights @ vectors


def baseline_matrices(name, K, y, d, **w):
    """The two sides of a baseline's eigenproblem, on the centred K."""
    n, classes, domains = len(K), np.unique(y), np.unique(d)
    sizes = np.array([np.sum(y == j) for j in classes])
    class_mean = np.array([K[y == j].mean(0) for j in classes])
    domain_mean = np.array([K[d == s].mean(0) for s in domains])
    cell = {(s, j): K[(d == s) & (y == j)].mean(0) for s in domains for j in set(y[d == s])}
    D = np.cov(domain_mean.T, bias=True)
    if name == "DICA":
        H = np.eye(n) - 1 / n
        Ky = H @ (y[:, None] == y) @ H
        top = Ky @ linalg.solve(Ky + n * w["epsilon"] * np.eye(n), K @ K) / n
        return top, D + K + w["lam"] * np.eye(n)
    if name == "MDA":
        prior = {(s, j): np.mean(y[d == s] == j) for s, j in cell}
        mass = np.array([sum(p for (_, k), p in prior.items() if k == j) for j in classes])
        u = np.array(
            [sum(p * cell[a] for a, p in prior.items() if a[1] == j) for j in classes]
        )
        u /= mass[:, None]
        class_gaps = [a - b for a, b in combinations(u, 2)]
        domain_gaps = [cell[a] - cell[b] for a, b in combinations(cell, 2) if a[1] == b[1]]
        F, G = (outer_sum(gaps) / len(gaps) for gaps in (class_gaps, domain_gaps))
        P = outer_sum(u - mass @ u / len(domains), sizes) / n
        W = outer_sum(K - u[np.searchsorted(classes, y)]) / n
        return w["beta"] * F + (1 - w["beta"]) * P, w["gamma"] * G + w["alpha"] * W + K
    P = outer_sum(class_mean - K.mean(0), sizes)
    W = outer_sum(K - class_mean[np.searchsorted(classes, y)])
    top = w["beta"] * P + (1 - w["beta"]) * K @ K / n
    if name == "SCA":
        return top, w["delta"] * D + W + K
    of_class = [np.array([m for a, m in cell.items() if a[1] == j]) for j in classes]
    H = sum(outer_sum(means - means.mean(0)) / len(means) for means in of_class)
    balanced = [np.mean([m for a, m in cell.items() if a[0] == s], axis=0) for s in domains]
    L = np.cov(np.transpose(balanced), bias=True)
    return top, w["delta"] * H + w["gamma"] * L + w["sigma"] * W + K


def baseline(name, K, y, d, q, **weights):
    """The q leading eigenvalues, and BΛ^(−1/2)."""
    top, bottom = baseline_matrices(name, K, y, d, **weights)
    n = len(K)
    if name == "DICA":
        values, B = linalg.eig(linalg.solve(bottom, top))
        keep = np.argsort(values.real)[-q:]
        values, B = values[keep].real, B[:, keep].real
        B = B / np.sqrt(np.sum(B * (K @ B), axis=0))
    else:
        ridge = 1e-13 * np.trace(bottom + 30 * top) * np.eye(n)
        values, B = linalg.eigh(top, bottom + ridge, subset_by_index=[n - q, n - 1])
    return values[::-1], (B / np.sqrt(values))[:, ::-1]


def compute_feature_error(actual, expected):
    """The largest error of any column, up to sign, as a share of that column's range."""
    signs = np.sign(np.sum(actual * expected, axis=0))
    return (np.abs(actual * signs - expected).max(axis=0) / np.ptp(expected, axis=0)).max()
