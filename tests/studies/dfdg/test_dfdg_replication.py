"""DFDG's replication: its fast grid scores, the authors' prediction rule, and its rerun."""

import hashlib
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import reference
from problems import make_domain_blobs
from scipy.io import savemat
from scipy.spatial.distance import cdist, pdist

from dgkit import CIDG, DFDG, DICA, MDA, SCA, SVM
from dgkit.data import DomainData
from dgkit.data.datasets import registry
from dgkit.evaluation import grid_scores
from dgkit.studies.dfdg.replication import fit_and_predict, score_candidates

OPTIONS = {"kernel": "product", "classifier": "1nn", "scaling": "eigenvalue"}
Q_GRID = {"n_components": [0.5, 0.95, 0.98]}
SCALING_GRID = {"scaling": ["euclidean", "eigenvalue"]}


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (SVM(), {"bandwidth_scale": [0.1, 1, 50], "C": [0.1, 10]}),
        (DICA(**OPTIONS), {"lam": [0.001, 100]} | Q_GRID),
        (SCA(**OPTIONS), {"delta": [1, 1e5]} | Q_GRID | SCALING_GRID),
        (MDA(**OPTIONS), {"alpha": [1, 1e5]} | Q_GRID | SCALING_GRID),
        (CIDG(**OPTIONS), {"sigma": [0.001, 100]} | Q_GRID),
        (DFDG("cov", kernel="product", classifier="1nn"), {"gamma": [0.01, 100]} | Q_GRID),
        (
            DFDG(kernel="product", classifier=SVM()),
            {"bandwidth_scale": [0.1, 5], "gamma": [0.01, 100]}
            | Q_GRID
            | {"classifier__C": [0.1, 10]},
        ),
    ],
)
def test_score_candidates_equals_grid_scores(estimator, grid):
    data = DomainData(*make_domain_blobs(300, 20, c=4))
    train, test = data[:200], data[200:]
    candidates = [dict(zip(grid, row, strict=True)) for row in product(*grid.values())]
    splits = ((split.X, split.y, split.domains) for split in (train, test))
    expected = grid_scores(estimator, candidates, *splits)
    assert len(set(expected)) > 1
    assert score_candidates(estimator, candidates, train, test) == pytest.approx(expected)


def test_authors_prediction_rule_matches_dense_form():
    sources, target = DomainData(*make_domain_blobs(400, 20, m=4, c=4)).hold_out(3)
    X, y, d, X_target, scale = sources.X, sources.y, sources.domains, 2 * target.X + 1, 0.5
    estimator = DFDG(
        kernel="product", classifier="1nn", n_components=3, bandwidth_scale=scale
    )
    y_pred, y_pred_fixed = fit_and_predict(estimator, sources, X_target)

    def compute_kernel(distances, pair_distances):
        return np.exp(-distances / (scale * np.median(pair_distances)))

    K, K_target = (
        compute_kernel(cdist(A, A, "sqeuclidean"), pdist(A, "sqeuclidean"))
        for A in (X, X_target)
    )
    distances = cdist(X_target, X, "sqeuclidean")
    K_cross = compute_kernel(distances, distances)
    for mask in (d == domain for domain in np.unique(d)):
        self_means = K[mask][:, mask].mean() + K_target.mean()
        K_cross[:, mask] *= np.exp(K_cross[:, mask].mean() - self_means / 2)
    h = scale * np.median(pdist(X, "sqeuclidean"))
    K = reference.compute_gram(X, d, X, d, h, product=True)
    B = reference.dfdg(K, y, d, 3)[1]
    Z_target, Z = (
        (A - A.mean(axis=0) - A.mean(axis=1)[:, None] + A.mean()) @ B for A in (K_cross, K)
    )
    np.testing.assert_array_equal(y_pred, y[cdist(Z_target, Z).argmin(axis=1)])

    expected_fixed = estimator.fit(X, y, d).predict(X_target, target.domains)
    np.testing.assert_array_equal(y_pred_fixed, expected_fixed)
    assert (y_pred != y_pred_fixed).any()


@pytest.fixture
def data_dir(tmp_path, monkeypatch):
    """Generated files in the layout of DeCAF6."""
    directory = tmp_path / "data" / registry.DECAF6.folder
    directory.mkdir(parents=True)
    X, y, d = make_domain_blobs(160, 8, m=4)
    for index, name in enumerate(list(registry.DECAF6.checksums)):
        savemat(
            directory / name, {"feas": X[d == index], "labels": y[d == index, None] + 1}
        )
        digest = hashlib.sha256((directory / name).read_bytes()).hexdigest()
        monkeypatch.setitem(registry.DECAF6.checksums, name, digest)
    return str(directory.parent)


def test_rerun_writes_scores_that_a_later_run_reads(run_chapter, data_dir, tmp_path):
    scores_file = tmp_path / "scores.csv"
    parameters = {"repeats": 2, "budget": 3, "scores_file": str(scores_file)}
    variables, claims, tables = run_chapter(
        "dfdg/replication", rerun=True, data_dir=data_dir, **parameters
    )
    row_counts = pd.read_csv(scores_file).experiment.value_counts().to_dict()
    assert row_counts == {"preprocessing": 5 * 2 * 6, "table 3": 10 * 6 * 2}
    assert set(claims.scope) == {"reduced", "reconstructed"}
    candidates = tables["preprocessing"].query("preprocessing != 'published'")
    squared_distances = (candidates.distance**2).groupby(candidates.preprocessing).mean()
    assert variables["selected_preprocessing"] == squared_distances.idxmin()

    missing_directory = str(tmp_path / "missing")
    _, read_claims, _ = run_chapter(
        "dfdg/replication", data_dir=missing_directory, **parameters
    )
    pd.testing.assert_frame_equal(read_claims, claims)


def test_target_labels_affect_only_the_score(run_chapter):
    variables, claims, _ = run_chapter("dfdg/replication", seed=1)
    assert set(claims.verdict) == {"not run"}
    data = DomainData(*make_domain_blobs(160, 8, m=4))
    relabeled = replace(data, y=np.where(data.domains == 3, (data.y + 1) % 3, data.y))
    for name, method in variables["methods"].items():
        first, second = (
            variables["score_task"](version, [3], (*method, 4), 0)
            for version in (data, relabeled)
        )
        changed_columns = {key for key in first if first[key] != second[key]}
        assert {"accuracy"} <= changed_columns <= {"accuracy", "fixed_accuracy"}, name
