"""DFDG's experiment chapters: paper scale on generated files, and the user's inputs."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from sklearn.model_selection import ParameterGrid
from sklearn.neighbors import KNeighborsClassifier

from dgkit import DFDG, SVM, SourceSearch
from dgkit.data import DomainData, shifted_gaussians
from dgkit.data.datasets import registry
from dgkit.errors import InputError
from dgkit.studies import run_experiment
from dgkit.studies.dfdg.methods import (
    EIGENVALUE_FRACTIONS,
    make_extra_searches,
    make_kernel_searches,
)
from dgkit.studies.dfdg.published import OFFICE_CALTECH, SYNTHETIC, TERRA, VLCS
from dgkit.studies.dfdg.tasks import bind_tasks, load_image_tasks, make_user_tasks

CUSTOM_SEARCH = SourceSearch(DFDG(), {"gamma": [0.1, 0.5, 1, 5, 10]})
EXTRA_METHOD = "sklearn.naive_bayes:GaussianNB"


def make_features(rng):
    """Return three well-separated classes."""
    y = np.repeat([1, 2, 3], 7)
    return 5 * np.eye(4)[y] + rng.standard_normal((len(y), 4)), y


@pytest.fixture
def data_dir(tmp_path, monkeypatch):
    """Small files in the layouts of DeCAF6, VLCS and Terra Incognita."""
    rng, root = np.random.default_rng(0), tmp_path / "data"
    decaf = root / registry.DECAF6.folder
    decaf.mkdir(parents=True)
    for name in registry.DECAF6.checksums:
        X, y = make_features(rng)
        savemat(decaf / name, {"feas": X, "labels": y[:, None]})
        digest = hashlib.sha256((decaf / name).read_bytes()).hexdigest()
        monkeypatch.setitem(registry.DECAF6.checksums, name, digest)
    sites = TERRA.columns
    for name in [
        *(f"vlcs/{d}" for d in "VLCS"),
        *(f"terra/{t}/{d}" for t in sites for d in sites),
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        X, y = make_features(rng)
        np.savez(root / name, X=X, y=y)
    return str(root)


@pytest.fixture
def search_sizes(monkeypatch):
    """Record each search's (grid size, ``max_settings``), and reduce it to one candidate."""
    sizes = set()

    def make_single_candidate_searches(*arguments, **options):
        searches = make_kernel_searches(*arguments, **options)
        for search in searches.values():
            sizes.add((len(ParameterGrid(search.grid)), search.max_settings))
            search.grid = {name: values[-1:] for name, values in search.grid.items()}
        return searches

    monkeypatch.setattr(
        "dgkit.studies.dfdg.methods.make_kernel_searches", make_single_candidate_searches
    )
    return sizes


def get_full_grid_sizes(q_count):
    grid_sizes = [70, 50, 630, 1715, 616, 11]
    return {(10, None), (56, None)} | {(size * q_count, None) for size in grid_sizes}


def test_paper_scale_fills_table_2(run_chapter, search_sizes):
    variables, claims, tables = run_chapter(
        "dfdg/synthetic", scale="paper", repeats=1, rows=60, extra_methods=EXTRA_METHOD
    )
    assert f"{EXTRA_METHOD} beats Eig SVM." in claims.index
    assert search_sizes == get_full_grid_sizes(4)
    assert set(tables["accuracy"].target) == set(SYNTHETIC.columns)
    assert "as published" not in set(claims.scope)  # Not with one repeat of 60 samples.
    for run in tables["accuracy"].query("target != 'case 1'").itertuples():
        assert run.configuration in map(str, variables["matches"][run.target])

    # The accuracies by numerical integration agree with fits on a large sample.
    configuration = variables["matches"]["case 6"][0]
    expected = variables["predicted"].set_index("configuration").loc[[configuration]]
    sources, target = shifted_gaussians(configuration, 10_000, 0).hold_out("D4")
    for name, neighbor_count in [("k-NN", 9), ("SVM", 101)]:
        model = KNeighborsClassifier(neighbor_count).fit(sources.X, sources.y)
        actual = 100 * model.score(target.X, target.y)
        assert actual == pytest.approx(expected[name].item(), abs=2.5)


@pytest.mark.parametrize(
    ("name", "table", "title"),
    [
        ("auto", OFFICE_CALTECH, "Office+Caltech with DeCAF6"),
        ("vlcs", VLCS, "VLCS"),
        ("terra", TERRA, "Terra Incognita"),
    ],
    ids=["decaf6", "vlcs", "terra"],
)
def test_paper_scale_fills_tables_3_and_4(
    run_chapter, search_sizes, data_dir, name, table, title
):
    _, claims, tables = run_chapter(
        "dfdg/images", scale="paper", features=name, repeats=1, data_dir=data_dir
    )
    actual = tables["accuracy"].pivot_table("accuracy", "method", "target", sort=False)
    assert search_sizes == get_full_grid_sizes(5)
    assert list(actual) == list(table) and set(table.index) <= set(actual.index)
    assert actual.mean(axis=None) > 80
    reproduced = claims.filter(like="reaches its published accuracy", axis=0)
    assert list(reproduced.index[reproduced.scope != "not run"]) == [
        f"DFDG reaches its published accuracy on {title}."
    ]


def test_book_scale_grids_are_equal_subsets_of_published_grids(run_chapter, data_dir):
    variables, _, _ = run_chapter(
        "dfdg/images", features="decaf6", repeats=2, budget=1, data_dir=data_dir
    )
    published_searches = make_kernel_searches(EIGENVALUE_FRACTIONS)
    for name, search in variables["methods"].items():
        assert len(ParameterGrid(search.grid)) == (10 if name == "k-NN" else 16)
        for parameter, values in search.grid.items():
            assert set(values) <= set(published_searches[name].grid[parameter])
    claims = [claim.build_record() for claim in variables["table_claims"]]
    tested = {claim["where"] for claim in claims if claim["verdict"] != "not run"}
    assert tested == {"DFDG, Table 3", "DFDG, Table S5"}


def test_paper_scale_tests_standardization_on_terra(run_chapter, search_sizes, data_dir):
    variables, claims, _ = run_chapter(
        "dfdg/imbalance",
        scale="paper",
        repeats=1,
        ratios=[1000],
        data_dir=data_dir,
        extra_methods=EXTRA_METHOD,
    )
    assert f"{EXTRA_METHOD} beats Eig." in claims.index
    assert set(variables["runs"].target) == set(TERRA.columns)
    assert variables["methods"]["Eig"].estimator.kernel == "product"
    assert (
        claims.verdict["Standardization helps more as the imbalance ratio grows."]
        == "not run"
    )


def test_paper_scale_ranks_the_16_tasks_of_table_3(run_chapter, search_sizes, data_dir):
    variables, claims, _ = run_chapter(
        "dfdg/sensitivity",
        scale="paper",
        repeats=1,
        data_dir=data_dir,
        extra_methods=EXTRA_METHOD,
    )
    assert claims.runs[f"{EXTRA_METHOD} beats SVM."] == 16
    assert search_sizes == get_full_grid_sizes(4) | get_full_grid_sizes(5)
    assert set(variables["per_task"].index) == set(variables["table_3"].columns)


def test_image_tasks_validates_user_features(data_dir):
    X, y = make_features(np.random.default_rng(0))
    np.savez(f"{data_dir}/vlcs/L", X=X, y=y - 1)
    with pytest.raises(InputError, match=r"only L\.npz has the class 0"):
        load_image_tasks("vlcs", data_dir)
    Path(data_dir, "terra/L46/L46.npz").unlink()
    with pytest.raises(InputError, match=r"L46 must contain exactly L100\.npz, L38\.npz"):
        load_image_tasks("terra", data_dir)
    with pytest.raises(InputError, match=r"vlcs must contain exactly C\.npz"):
        load_image_tasks("vlcs", Path(data_dir, "missing"))


def test_images_runs_extra_methods_on_user_table(run_chapter, tmp_path):
    rng = np.random.default_rng(0)
    y = np.tile([0, 1], 45)
    sites = ["$\\unknown$", "<b>north</b>", "south"]
    pd.DataFrame(
        {
            "signal": 4 * y + rng.standard_normal(90),
            "incomplete": np.where(rng.random(90) < 0.1, np.nan, rng.standard_normal(90)),
            "category": rng.choice(["a", "b"], 90),
            "outcome": np.array(["no", "yes"])[y],
            "site": np.repeat(sites, 30),
        }
    ).to_csv(tmp_path / "table.csv", index=False)
    extra_methods = ["sklearn.svm:SVC", "dgkit:DFDG"]
    _, claims, tables = run_chapter(
        "dfdg/images",
        data=str(tmp_path / "table.csv"),
        label="outcome",
        domain="site",
        extra_methods=",".join(extra_methods),
        repeats=2,
        budget=1,
    )
    runs = tables["accuracy"]
    assert set(runs.target) == set(sites) and "published" not in tables
    assert set(claims["where"]) == {"This book"}
    means = runs.groupby("method").accuracy.mean()
    for name in extra_methods:
        assert means[name] > 70
        difference = claims["mean"][f"{name} beats SVM."]
        assert difference == pytest.approx(means[name] - means["SVM"], abs=1e-4)


def test_extra_searches_share_budget_and_kernel():
    names = f"sklearn.svm:SVC, dgkit:SCA, {__name__}:CUSTOM_SEARCH"
    svc, sca, custom = make_extra_searches(names, "book", 4, "product").values()
    assert (svc.estimator.kernel, svc.grid) == ("rbf", {"C": [1, 10, 0.1]})
    assert sca.estimator.kernel == custom.estimator.kernel == "product"
    assert custom.grid == CUSTOM_SEARCH.grid
    assert CUSTOM_SEARCH.estimator.kernel == "gaussian"
    for search in (svc, sca, custom):
        assert (search.max_settings, search.refit, search.scoring) == (4, False, "accuracy")


@pytest.mark.parametrize("name", ["dgkit:LAM", "dgkit:SLW"])
def test_extra_searches_reject_methods_that_need_other_inputs(name):
    with pytest.raises(InputError, match=f"{name} needs (pairs|wild)="):
        make_extra_searches(name)


@pytest.mark.parametrize(("domain_count", "task_count"), [(2, 2), (6, 6), (20, 6)])
def test_user_tasks_hold_out_each_domain_once(domain_count, task_count):
    indices = np.arange(2 * domain_count)
    tasks = make_user_tasks(DomainData(indices[:, None], indices % 2, indices // 2), 0)
    held_out = [domain for _, domains in tasks.values() for domain in domains]
    assert len(tasks) == task_count and sorted(held_out) == list(range(domain_count))


def test_standardized_tasks_ignore_feature_units():
    rng = np.random.default_rng(0)
    y = np.tile([0, 1], 60)
    X = np.c_[6 * y + rng.standard_normal(120), 1e6 * rng.standard_normal(120)]
    hold_outs = {"last": (DomainData(X, y, np.repeat([0, 1], 60)), [1])}
    raw, standardized = (
        run_experiment({"SVM": SVM()}, bind_tasks(hold_outs, standardize)).accuracy[0]
        for standardize in (False, True)
    )
    assert raw < 0.7 and standardized > 0.9
