from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import make_domain_blobs
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, ParameterGrid
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dgkit import DFDG, DICA, SCA, SVM, SourceSearch, ops
from dgkit.data import DomainData
from dgkit.errors import InputError
from dgkit.evaluation import (
    domain_folds,
    grid_scores,
    leave_one_domain_out,
    mean_interval,
    rank_test,
    validation_mask,
)
from dgkit.studies import evaluate, lead
from dgkit.studies.dfdg.methods import COMPONENT_COUNTS, make_kernel_searches


def test_leave_one_domain_out_holds_out_each_domain_once():
    data = DomainData(*make_domain_blobs())
    splits = list(leave_one_domain_out(data))
    assert [name for name, *_ in splits] == [0, 1, 2]
    for name, sources, target in splits:
        assert set(target.domains) == {name} and name not in sources.domains
        assert len(sources) + len(target) == len(data)
    with pytest.raises(InputError, match="no domain 'x'"):
        data.hold_out("x")


@given(st.integers(9, 200), st.floats(0.01, 0.99))
def test_validation_mask_is_stratified_and_keeps_training_sample(n_samples, fraction):
    _, y, domains = make_domain_blobs(n_samples, seed=n_samples)
    cell_masks = pd.Series(
        validation_mask(y, domains, fraction, random_state=n_samples)
    ).groupby([y, domains])
    assert (cell_masks.sum() < cell_masks.size()).all()
    assert ((cell_masks.sum() - fraction * cell_masks.size()).abs() < 1).all()


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (
            DFDG(classifier=SVM()),
            {
                "gamma": [0, 0.01, 10],
                "n_components": [1, 0.99],
                "kernel": ["gaussian", "product"],
                "standardization": ["eig", "cov"],
                "classifier__C": [0.01, 10],
            },
        ),
        (SCA(), {"beta": [0.1, 0.9], "n_components": [1, 45], "bandwidth_scale": [0.1, 1]}),
        (DICA(), {"lam": [0.001, 100], "scaling": ["unit", "eigenvalue"]}),
    ],
)
def test_grid_scores_match_separate_fits(model, grid):
    X, y, domains = make_domain_blobs(200)
    train, test = (
        (X[mask], y[mask], domains[mask]) for mask in (domains < 2, domains == 2)
    )
    candidates = list(ParameterGrid(grid))
    expected = [
        clone(model).set_params(**candidate).fit(*train).score(*test[:2], domains=test[2])
        for candidate in candidates
    ]
    np.testing.assert_array_equal(grid_scores(model, candidates, train, test), expected)
    assert len(set(expected)) > 1


def test_source_search_pass_count_is_independent_of_grid_size(monkeypatch):
    calls, product = [], ops.GaussianBlocks.product
    monkeypatch.setattr(
        ops.GaussianBlocks, "product", lambda *a, **k: calls.append(1) or product(*a, **k)
    )
    grid = {"gamma": [0.1, 1, 10], "n_components": [1, 2, 3]}
    SourceSearch(DFDG(), grid).fit(*make_domain_blobs())
    assert len(calls) == 3  # The training samples, the validation samples and the refit.


def test_source_search_by_domain_matches_grid_search_cv():
    X, y, domains = make_domain_blobs()
    grid = {"n_neighbors": [1, 5, 25]}
    search = SourceSearch(KNeighborsClassifier(), grid, validation="domains").fit(
        X, y, domains
    )
    reference = GridSearchCV(KNeighborsClassifier(), grid, cv=LeaveOneGroupOut()).fit(
        X, y, groups=domains
    )
    np.testing.assert_allclose(
        search.results_.accuracy, reference.cv_results_["mean_test_score"]
    )
    np.testing.assert_array_equal(search.predict(X), reference.predict(X))


def test_source_search_accepts_pipelines_frames_and_tuple_labels():
    X, y, domains = make_domain_blobs()
    pipeline = make_pipeline(StandardScaler(), DFDG(kernel="product"))
    search = SourceSearch(pipeline, {"dfdg__gamma": [0.1, 1]}, random_state=0)
    expected = search.fit(X, y, domains).predict(X, domains)
    search.fit(pd.DataFrame(X), [(j, "x") for j in y], domains)
    assert search.predict(pd.DataFrame(X), domains).tolist() == [(j, "x") for j in expected]


def test_evaluate_selection_ignores_target_labels():
    data = DomainData(*make_domain_blobs(400, m=4))
    y = np.where(data.domains == 3, np.random.default_rng(0).permutation(data.y), data.y)
    methods = make_kernel_searches(COMPONENT_COUNTS, "book", budget=3)
    original, shuffled = (
        evaluate(methods, variant, {"last": [3]}) for variant in (data, replace(data, y=y))
    )
    assert original.settings.tolist() == shuffled.settings.tolist()
    assert (original.accuracy > shuffled.accuracy + 15).all()


def test_source_search_respects_seed_and_max_settings():
    data = DomainData(*make_domain_blobs())
    search = SourceSearch(DFDG(), {"gamma": np.geomspace(0.01, 100, 30)}, max_settings=4)
    runs = evaluate({"a": search, "b": search}, data, seeds=[1, 2])
    assert lead(runs, "a", over="b").tolist() == [0, 0]
    assert runs.settings.nunique() > 1
    assert len(search.fit(data.X, data.y, data.domains).results_) == 4


def test_kernel_methods_have_published_grid_sizes():
    sizes = {
        name: len(ParameterGrid(s.grid)) for name, s in make_kernel_searches([2]).items()
    }
    assert sizes == {
        "k-NN": 10,
        "SVM": 56,
        "DICA": 70,
        "SCA": 50,
        "MDA": 630,
        "CIDG": 1715,
    } | {
        f"{name} {classifier}": size
        for name in ("Eig", "Cov")
        for classifier, size in (("SVM", 616), ("1-NN", 11))
    }


def test_mean_interval_matches_scipy():
    values = np.random.default_rng(0).normal(size=7)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values)[1:] == pytest.approx(tuple(expected))


def test_domain_folds_hold_out_each_domain_once():
    folds = domain_folds(DomainData(*make_domain_blobs(m=7)), 3, random_state=0)
    assert sorted(domains for group in folds.values() for domains in group) == list(
        range(7)
    )
    assert sorted(map(len, folds.values())) == [2, 2, 3]


def test_rank_test_matches_formulas():
    scores = pd.DataFrame(np.random.default_rng(0).normal(size=(10, 16)))
    scores.iloc[3] += 100
    result = rank_test(scores)
    assert result.mean_ranks.index[0] == 3 and result.mean_ranks.iloc[0] == 1
    statistic = 12 * 16 / 110 * ((result.mean_ranks - 5.5) ** 2).sum()
    assert result.friedman_p == pytest.approx(stats.chi2.sf(statistic, 9))
    # Demšar's table gives 3.164 for ten methods.
    assert result.critical_difference == pytest.approx(3.164 * np.sqrt(110 / 96), rel=1e-3)
    is_significant = result.mean_ranks - 1 > result.critical_difference
    assert is_significant.tolist() == (result.nemenyi_p[3] < 0.05).tolist()


def test_evaluate_accepts_frames_date_domains_and_scalar_targets():
    X, y, domains = make_domain_blobs()
    frame = pd.DataFrame(X, index=np.zeros(len(X))).add_prefix("x")
    model = make_pipeline(make_column_transformer((StandardScaler(), ["x0", "x3"])), SVM())
    days = pd.to_datetime(domains, unit="D").as_unit("ns")
    by_day = evaluate({"svm": model}, DomainData(frame, y, days))
    assert by_day.target.str[:10].tolist() == ["1970-01-01", "1970-01-02", "1970-01-03"]
    named = DomainData(frame, y, np.array(["A", "C", "AC"])[domains])
    assert evaluate({"svm": model}, named, {"t": "AC"}).accuracy[0] == by_day.accuracy[2]
