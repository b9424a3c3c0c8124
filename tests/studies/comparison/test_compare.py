import json
import re
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from pictures import make_image_folder, save_tiny_backbone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dgkit
from dgkit.cli import main
from dgkit.data import DomainData
from dgkit.data.tables import Reading
from dgkit.errors import InputError
from dgkit.labels import Cells
from dgkit.seeds import spawn_seeds
from dgkit.studies.comparison import folds, methods, task
from dgkit.studies.comparison.methods import METHODS
from dgkit.studies.comparison.model import load_model
from dgkit.studies.comparison.outputs import compare
from dgkit.studies.comparison.report import render_report
from dgkit.studies.comparison.study import run_comparison

QUIET_OPTIONS = {"workers": 1, "progress": False}


def make_table(domains="abc", samples_per_domain=60, classes=("ill", "well"), seed=0):
    """Return overlapping classes, with a categorical column and some missing values."""
    rng, n_samples = np.random.default_rng(seed), samples_per_domain * len(domains)
    y, site = (
        np.arange(n_samples) % len(classes),
        np.arange(n_samples) // samples_per_domain,
    )
    return pd.DataFrame(
        {
            "site": np.array(list(domains))[site],
            "x": (1.5 * y + rng.normal(size=n_samples)).round(4),
            "z": np.where(
                rng.random(n_samples) < 0.1, np.nan, site + rng.normal(size=n_samples)
            ).round(4),
            "colour": rng.choice(["red", "green"], n_samples),
            "y": np.array(classes)[y],
        }
    )


def run_on_frame(frame, methods="logistic", **options):
    return run_comparison(frame, "y", "site", methods=methods, **QUIET_OPTIONS | options)


@pytest.fixture(autouse=True)
def reduce_steps(monkeypatch):
    for name, method in METHODS.items():
        step_params = {
            key: 12
            for key in method.estimator.get_params()
            if key.endswith("steps") or (key, name) == ("max_iter", "boosting")
        }
        estimator = methods.clone(method.estimator).set_params(**step_params)
        monkeypatch.setitem(METHODS, name, replace(method, estimator=estimator))


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_table().to_csv("t.csv", index=False)
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


COMPARE_COMMAND = "compare t.csv --label y --domain site --workers 1 --out out"


def test_compare_command_writes_report_and_results(run_command, tmp_path):
    status, output = run_command(COMPARE_COMMAND)
    assert status == 0 and "beats the baselines" in output
    assert "Comparing" in output
    results = pd.read_csv("out/results.csv")
    assert list(results) == ["method", "target", "seed", "metric", "value"]
    accuracy = results[results.metric == "accuracy"]
    assert len(accuracy) == 3 * len(methods.DEFAULTS) and accuracy.value.between(0, 1).all()
    assert "failed" not in set(results.metric) >= {"coverage", "set_size", "empty_sets"}
    page = BeautifulSoup((tmp_path / "out/report.html").read_bytes(), "html.parser")
    assert page.h2.text.startswith("No method")
    terms = {term.text.lower() for term in page("dfn")}
    assert terms >= {"domain", "recall", "paired difference", "coverage", "erm", "groupdro"}
    assert not re.search(r"\b(leads?|cells?|settings)\b", page.body.text, re.IGNORECASE)
    mean = accuracy[accuracy.method == "svm"].value.mean()
    assert f"{100 * mean:.1f}" in page.find(string="SVM").find_parent("tr").text
    assert not page.select("script, link, img, [src]")
    latex_rows = (tmp_path / "out/summary.tex").read_text(encoding="utf-8").splitlines()
    assert latex_rows[2].startswith(r"Method & Balanced accuracy (\%) & Worst domain")
    (svm_row,) = (row for row in latex_rows if row.startswith("SVM &"))
    report_cells = page.find(string="SVM").find_parent("tr")("td")[:3]
    assert re.findall(r"[\d.]+", svm_row) == re.findall(
        r"\d+\.\d", " ".join(cell.get_text(" ") for cell in report_cells)
    )


def test_logistic_regression_matches_scikit_learn(monkeypatch):
    fixed_method = replace(METHODS["logistic"], grid={"alpha": [1.0]})
    monkeypatch.setitem(METHODS, "logistic", fixed_method)
    frame = make_table().dropna().drop(columns="colour")
    comparison = run_on_frame(frame)
    for site, target in frame.groupby("site"):
        sources = frame.drop(target.index)
        model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        model.fit(sources[["x", "z"]], sources.y)
        expected = model.score(target[["x", "z"]], target.y)
        assert comparison.metric("accuracy").logistic[site] == pytest.approx(expected)


@pytest.mark.parametrize("name", METHODS)
def test_predict_fold_ignores_target_labels_and_outliers(name):
    """The target's labels are randomized, and half of its samples become outliers."""
    frame = make_table("abcd", 30).astype({"colour": object})
    data = DomainData(frame[["x", "z", "colour"]], frame.y, frame.site)
    corrupted = frame.copy()
    corrupted.loc[:29, "y"] = np.random.default_rng(0).choice(["ill", "well", "new"], 30)
    corrupted.loc[15:29, ["x", "z", "colour"]] = 1e6, np.nan, "blue"
    other = DomainData(corrupted[["x", "z", "colour"]], corrupted.y, corrupted.site)
    first, second = (
        folds.predict_fold(variant, ["a"], 0.8, "balanced_accuracy", METHODS[name], 0)
        for variant in (data, other)
    )
    for key in first:
        indices = (
            slice(15) if key in ("predicted", "sets") and first[key] is not None else ...
        )
        np.testing.assert_equal(
            np.array(first[key])[indices], np.array(second[key])[indices]
        )


def test_shuffled_target_labels_change_only_the_score():
    frame = make_table()
    shuffled = frame.copy()
    shuffled.loc[:59, "y"] = np.random.default_rng(0).permutation(frame.y[:60])
    first, second = (run_on_frame(f, "dfdg,poolingcdf") for f in (frame, shuffled))
    for name, predictions in first.answers.items():
        assert (predictions.labels[:, :60] == second.answers[name].labels[:, :60]).all()
        assert predictions.fits.settings[0] == second.answers[name].fits.settings[0]
    assert first.metric("accuracy").logistic["a"] > second.metric("accuracy").logistic["a"]


def test_methods_cover_every_estimator_with_equal_budget():
    for name in set(dgkit.__all__) - {"SourceSearch", "compare", "load_model"}:
        if name in ("OutlierExposure", "EnergyMargin", "SCONE"):
            with pytest.raises(InputError, match="wild samples of new classes"):
                methods.select_methods(name)
        else:
            assert list(methods.select_methods(name)) == ["logistic", name.lower()]
    budgets = {len(values) for m in METHODS.values() for values in m.grid.values()}
    assert budgets == {3} and all(len(m.grid) <= 1 for m in METHODS.values())


def test_results_depend_on_seed_but_not_on_row_or_column_order():
    frame = make_table()
    first = run_on_frame(frame, "erm", seed=3, repeats=2)
    np.random.rand()  # noqa: NPY002
    second = run_on_frame(
        frame.sample(frac=1, random_state=0).iloc[:, ::-1], "erm", seed=3, repeats=2
    )
    pd.testing.assert_frame_equal(first.results, second.results)
    assert set(first.results.seed) == set(spawn_seeds(3, 2))
    assert (first.answers["erm"].labels[0] != first.answers["erm"].labels[1]).any()


def test_many_domains_are_held_out_in_folds_and_scored_separately():
    comparison = run_on_frame(make_table(range(12), 20))
    domains = sorted(domain for fold in comparison.folds for domain in fold)
    assert len(comparison.folds) == 5 and domains == list(range(12))
    assert sorted(comparison.metric("accuracy").index) == list(range(12))
    assert "worst (site " in comparison.verdict[-1]


def test_class_codes_are_correct_when_sources_lack_a_class():
    frame = make_table(classes=(7, 40))
    frame.loc[:9, "y"] = 3
    comparison = run_on_frame(frame, "poolingcdf", choose="poolingcdf")
    assert "class '3'" in comparison.cautions[0] and "10 samples" in comparison.cautions[0]
    sets, correctness = (
        comparison.answers["poolingcdf"].sets[0, :60],
        comparison.correctness["logistic"][:60],
    )
    y = comparison.task.data.y[:60]
    assert not sets[:, 0].any() and sets[y == 7, 1].mean() > 0.7
    assert correctness[y == 3].sum() == 0 and correctness[y != 3].mean() > 0.6
    assert comparison.model.classes_.tolist() == [3, 7, 40]
    assert {7, 40} <= set(comparison.model.predict(frame)) <= {3, 7, 40}


def test_empty_set_counts_as_miss_of_size_zero():
    comparison = run_on_frame(make_table(), "poolingcdf", recall=0.3)
    row = comparison.set_summary.loc["poolingcdf"]
    assert row["empty"] > 0.3 and row["size"] == pytest.approx(1 - row["empty"])
    assert row.coverage <= row["size"]


def test_comparison_handles_two_domains_and_singleton_cell():
    frame = make_table("ab")
    frame.loc[0, "y"] = "rare"
    comparison = run_on_frame(frame, None)
    assert "Not run for that reason: CORAL" in str(comparison.cautions)
    assert set(comparison.correctness) == set(methods.DEFAULTS) - {"coral"}
    assert "With two domains" in render_report(comparison)


def test_booleans_are_valid_labels_and_domains():
    frame = make_table("ab").assign(site=lambda f: f.site == "a", y=lambda f: f.y == "ill")
    comparison = run_on_frame(frame.assign(stay=pd.to_timedelta(frame.x, unit="D")))
    assert comparison.task.columns.kind["stay"] == "numbers"
    assert set(comparison.results.target) == {"True", "False"}
    assert "True" in render_report(comparison) and comparison.model.classes_.dtype == bool


def test_failed_method_is_reported_and_not_ranked(monkeypatch):
    def fit_or_fail(method, sources, *args):
        if method.title == "DFDG" and "b" not in sources.domain_names:
            raise RuntimeError("simulated failure")
        return methods.fit_method(method, sources, *args)

    monkeypatch.setattr(folds, "fit_method", fit_or_fail)
    comparison = run_on_frame(make_table(), "dfdg")
    assert (
        comparison.metric("accuracy").dfdg["b"]
        == 0
        < comparison.metric("accuracy").dfdg["a"]
    )
    assert comparison.metric("failed").to_dict() == {"dfdg": {"b": 1}}
    assert list(comparison.summary.index) == ["logistic"]
    assert "failed in 1 of its 3 fits" in render_report(comparison)


def test_subsample_sources_keeps_every_class(monkeypatch):
    monkeypatch.setitem(METHODS, "svm", replace(METHODS["svm"], max_samples=50))
    frame = make_table()
    frame.loc[[0, 70, 130], "y"] = "rare"
    comparison = run_on_frame(frame, "svm")
    sample = methods.subsample_sources(METHODS["svm"], comparison.task.data, 0)
    assert len(sample) <= 52 and set(sample.y) == {"ill", "well", "rare"}
    assert "SVM trained on a subsample" in render_report(comparison)
    monkeypatch.setattr(methods, "MAX_KERNEL_CELLS", 6)
    assert (
        len(
            methods.subsample_sources(METHODS["dfdg"], comparison.task.data, 0).domain_names
        )
        == 2
    )


def test_sample_pair_indices_matches_class_across_domains():
    y, domains = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 1, 0, 1, 0, 0])
    chosen = methods.sample_pair_indices(Cells.from_labels(y, domains), 0)
    assert chosen[:4].tolist() == [1, 0, 3, 2] and set(chosen[4:]) <= {4, 5}


def test_row_id_columns_are_excluded_with_caution():
    rng = np.random.default_rng(0)
    frame = make_table().assign(
        serial=rng.permutation(180) + 1000,
        patientId=rng.integers(10**6, size=180),
        note=[f"seen by nurse {i}" for i in range(180)],
        income=rng.integers(10**4, 10**5, 180),
        age=rng.integers(20, 80, 180),
        ticket=np.cumsum(rng.integers(1, 50, 180)),
        same=1,
    )
    comparison = run_on_frame(frame)
    assert list(comparison.task.data.X) == ["x", "z", "colour", "income", "age", "ticket"]
    column_names = [caution.split("'")[1] for caution in comparison.cautions]
    assert column_names == ["serial", "patientId", "note", "ticket"]
    assert "serial" in run_on_frame(frame, keep="serial").task.data.X


def test_shuffled_index_column_is_excluded(tmp_path):
    make_table().sample(100, random_state=0).to_csv(path := tmp_path / "t.csv")
    assert list(run_on_frame(path).task.data.X) == ["x", "z", "colour"]


def test_domain_aliases_and_empty_columns_get_cautions():
    frame = make_table().assign(
        void=None,
        town=lambda f: f.site * 2,
        code=lambda f: f.site.map(ord),
        coast=lambda f: f.site == "a",
    )
    comparison = run_on_frame(frame)
    assert list(comparison.task.data.X) == ["x", "z", "colour", "code", "coast"]
    assert [caution.split("'")[1] for caution in comparison.cautions] == [
        "void",
        "town",
        "code",
    ]


def test_report_omits_column_without_shift():
    frame = make_table().assign(even=np.arange(180) // 2 % 3)
    page = BeautifulSoup(render_report(run_on_frame(frame)), "html.parser")
    shifts = page.find(string="The columns that shift most").find_next("tbody")
    assert shifts.th.text == "zmean" and "even" not in shifts.text


def test_label_with_many_numbers_gets_caution():
    cautions = task.load_table_task(
        make_table(classes=range(30)), "y", "site", Reading()
    ).cautions
    assert "holds 30 different numbers" in cautions[0]


def test_verdict_recommends_no_method_on_random_labels():
    advice = [
        run_on_frame(
            make_table().assign(y=np.random.default_rng(seed).integers(2, size=180))
        ).verdict[-1]
        for seed in range(6)
    ]
    assert all("than a constant prediction" in text for text in advice)
    assert any("not significantly better" in text for text in advice)
    assert run_on_frame(make_table()).verdict[-1].startswith("Use logistic regression.")


def test_results_are_independent_of_file_format(tmp_path):
    frame = make_table([9.0, 10.0, 11.0], classes=(True, False)).assign(
        colour=lambda f: f.colour == "red"
    )
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx")
    text = frame.to_csv(na_rep="NA").replace("True", "TRUE").replace("False", "FALSE")
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    expected = run_on_frame(frame)
    for path in tmp_path.iterdir():
        comparison = run_on_frame(path)
        pd.testing.assert_frame_equal(comparison.results, expected.results)
        assert (comparison.model.predict(frame) == expected.model.predict(path)).all()


def test_model_detects_changed_unit():
    frame = make_table()
    model = run_on_frame(frame.assign(x=frame.x.astype(str) + " kg")).model
    with pytest.raises(InputError, match="'x' in g, and the model learnt it in kg"):
        model.predict(frame.assign(x=frame.x.astype(str) + " g"))
    with pytest.warns(UserWarning, match="scale is the same"):
        model.predict(frame)
    with pytest.warns(UserWarning, match="'x' is missing in every row"):
        model.predict(frame.assign(x=None))


@pytest.mark.parametrize("leak_type", ["copy", "noisy number", "filled in"])
def test_target_leakage_suspends_verdict(leak_type):
    frame = make_table()
    ill, noise = frame.y == "ill", np.random.default_rng(1).normal(size=len(frame))
    frame["bill"] = {
        "copy": frame.y.str.upper(),
        "noisy number": 10 * ill + noise,
        "filled in": pd.Series(noise).where(ill),
    }[leak_type]
    comparison = run_on_frame(frame)
    assert list(comparison.task.leaks) == ["bill"]
    assert comparison.verdict[0].startswith("No verdict yet: the column 'bill'")
    assert not run_on_frame(frame, keep=["bill"]).task.leaks
    assert run_on_frame(frame, ignore=["bill"]).results.equals(
        run_on_frame(make_table()).results
    )
    with pytest.warns(UserWarning, match="may leak the label"):
        compare(frame, "y", "site", methods="logistic", **QUIET_OPTIONS)


def test_outputs_escape_user_text(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", "$x^$ {{ 7 * 7 }}"]
    frame = make_table(names, classes=("<img src=x>", "@b")).rename(
        columns={"x": "<i id=own>"}
    )
    compare(frame, "y", "site", methods="logistic", out=tmp_path, **QUIET_OPTIONS)
    page = BeautifulSoup((tmp_path / "report.html").read_bytes(), "html.parser")
    assert not page.select("script, img, #own")
    assert all(name in page.text for name in [*names, "<img src=x>", "<i id=own>"])
    assert "'=1+1" in set(pd.read_csv(tmp_path / "results.csv").target)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (make_table("a"), {}, "needs two domains"),
        (make_table(classes=["ill"]), {}, "needs two classes"),
        (make_table().assign(y=lambda f: f.x), {}, "measurement"),
        (make_table().assign(site=range(180)), {}, "row id"),
        (make_table().assign(y=lambda f: f.site), {}, "label under another name"),
        (make_table().assign(y=[0] * 170 + [1] * 10), {}, "Without 'c'"),
        (make_table()[["site", "y"]], {}, "no column to learn from"),
        (make_table(), {"methods": "dfgd"}, "Did you mean 'dfdg'"),
        (make_table(), {"choose": "svm"}, "method to choose"),
        (make_table(), {"folds": 4}, "folds must be"),
        (make_table(), {"recall": 90}, "recall must be"),
        (make_table(), {"ignore": "y"}, "both needed and ignored"),
        (make_table(), {"ignored": "x"}, "Did you mean 'ignore'"),
        (make_table(), {"image_size": 64}, "need an image directory"),
        ("nowhere.csv", {}, "no file or directory"),
    ],
)
def test_run_comparison_raises_on_invalid_input_before_training(
    frame, options, message, monkeypatch
):
    monkeypatch.delattr(folds, "run_experiment")
    with pytest.raises(InputError, match=message):
        run_on_frame(frame, **options)


def test_run_comparison_raises_on_too_many_features(monkeypatch):
    monkeypatch.setattr(task, "MAX_FEATURES", 3)
    with pytest.raises(InputError, match="180 rows of 4 features"):
        run_on_frame(make_table())


def test_finished_fits_are_reused_only_for_same_data(run_command, monkeypatch):
    fits = []
    monkeypatch.setattr(
        folds, "fit_method", lambda *args: fits.append(1) or methods.fit_method(*args)
    )
    for seed, total in (0, 3), (0, 3), (1, 6):
        make_table(seed=seed).to_csv("t.csv", index=False)
        assert (
            run_command(f"{COMPARE_COMMAND} --methods logistic")[0] == 0
            and len(fits) == total
        )


@pytest.mark.parametrize(
    "name", ["report.html", "results.csv", "summary.tex", "model.dgkit"]
)
def test_compare_command_rejects_existing_user_file_before_training(
    run_command, tmp_path, monkeypatch, name
):
    monkeypatch.delattr(folds, "run_experiment")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    status, output = run_command(COMPARE_COMMAND)
    assert status == 2 and name in output and output.count("\n") == 1
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_predict_command_reads_other_file_conventions(run_command, tmp_path):
    assert (
        run_command(
            f"{COMPARE_COMMAND} --methods poolingcdf --choose poolingcdf --missing -9"
        )[0]
        == 0
    )
    new = make_table("d", seed=1).assign(long=0.1234567890123)
    new.loc[0, "colour"] = "blue"
    model = load_model("out")
    with pytest.warns(UserWarning, match="such as 'blue'"):
        expected, sets = model.predict(new), model.predict_set(new)
    assert (expected == new.y).mean() > 0.6
    new.fillna(-9).iloc[:, ::-1].to_csv("new.csv", sep=";", decimal=",", index=False)
    status, output = run_command("predict out/model.dgkit new.csv")
    written = pd.read_csv("predictions.csv")
    assert status == 0 and "'blue'" in output and written.long[0] == "0,1234567890123"
    assert written.predicted.tolist() == expected.tolist()
    assert (written[["set: ill", "set: well"]].to_numpy() == sets).all()
    assert written.x.tolist() == [str(x).replace(".", ",") for x in new.x]

    new.drop(columns="z").to_csv("short.csv")
    for line, message in {
        "out short.csv": "no column 'z'",
        "out new.csv --out t.csv": "not written by this command",
        "out new.csv --out new.csv": "is the input file",
        "t.csv new.csv": "not a model",
    }.items():
        status, output = run_command(f"predict {line}")
        assert status == 2 and message in output


def test_model_file_is_versioned_and_never_overwritten(tmp_path):
    X = make_table()[["x", "z"]].to_numpy()
    data = DomainData(X, make_table().y == "ill", make_table().site)
    model = run_comparison(data, methods="dfdg", choose="dfdg", **QUIET_OPTIONS).model
    model.save(path := tmp_path / "m.dgkit")
    predicted = load_model(path).predict(X)
    assert predicted.dtype == bool and (predicted == model.predict(X)).all()
    with pytest.raises(InputError, match="already exists"):
        model.save(path)
    with pytest.raises(InputError, match="gives no sets"):
        model.predict_set(X)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model.json", json.dumps({"format": 2}))
    with pytest.raises(InputError, match="has format 2"):
        load_model(path)


def test_image_directory_runs_from_report_to_predictions(
    run_command, tmp_path, monkeypatch
):
    pytest.importorskip("transformers")
    monkeypatch.setenv("DGKIT_CACHE", str(tmp_path / "cache"))
    make_image_folder(tmp_path / "photos", per_cell=6)
    save_tiny_backbone(tmp_path / "net")
    (tmp_path / "photos/a/ant/cut.png").write_bytes(b"\x89PNG")
    line = "compare photos --backbone net --image-size 16 --methods dfdg --workers 1"
    assert "cut.png" in run_command(line)[1]
    assert "inside the image directory" in run_command(f"{line} --out photos/out")[1]
    assert run_command(f"{line} --skip-broken")[0] == 0
    assert "cut.png" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert run_command("predict out photos/b")[0] == 0
    written = pd.read_csv("predictions.csv")
    assert len(written) == 12
    assert all(row.predicted in row.file for row in written.itertuples())
    save_tiny_backbone(tmp_path / "net", seed=1)
    assert (
        "not the one that the model was trained with"
        in run_command("predict out photos/b")[1]
    )
