"""compare on dependent samples, rare classes and outliers, and with the user's estimators."""

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from sklearn.dummy import DummyClassifier
from sklearn.neighbors import KNeighborsClassifier
from test_compare import make_table, run_command, run_on_frame  # noqa: F401

from dgkit import load_model
from dgkit.data import DomainData
from dgkit.errors import InputError
from dgkit.studies.comparison.report import render_report
from dgkit.studies.comparison.study import run_comparison

MEMORIZER = {"svm": KNeighborsClassifier(1)}


def make_patients(seed, *, noise, spans_domains=True):
    """Patients with a random label and several samples each."""
    rng = np.random.default_rng(seed)
    patients = np.arange(400) % (100 if spans_domains else 40)
    X = rng.normal(size=(100, 6))[patients] + noise * rng.normal(size=(400, 6))
    return pd.DataFrame(X).assign(
        y=rng.choice(["ill", "well"], 100)[patients],
        site=np.arange(400) // 100 if spans_domains else patients % 4,
        case=patients,
    )


def assert_no_recommendation(comparison):
    assert "than a constant prediction" in comparison.verdict[-1]
    assert comparison.summary["mean"].max() < 0.75


@pytest.mark.parametrize("seed", range(5))
def test_random_labels_with_copies_give_no_recommendation(seed):
    frame = make_patients(seed, noise=0).drop(columns="case")
    comparison = run_on_frame(frame.assign(altitude=frame.site**2), MEMORIZER)
    assert_no_recommendation(comparison)
    assert "300 of the 400 samples were not scored" in str(comparison.cautions)


@pytest.mark.parametrize("spans_domains", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_random_labels_with_groups_give_no_recommendation(seed, spans_domains):
    frame = make_patients(seed, noise=0.1, spans_domains=spans_domains)
    comparison = run_on_frame(frame, MEMORIZER, groups="case")
    assert_no_recommendation(comparison)
    assert "case" not in comparison.task.data.X


@pytest.mark.parametrize(
    ("name", "pattern"), [("patient_id", "{}"), ("Subject", "{}"), ("who", "P{}")]
)
def test_repeated_id_defines_groups(name, pattern):
    frame = make_patients(0, noise=0.1)
    frame[name] = (7 * frame.pop("case") + 100).map(pattern.format)
    comparison = run_on_frame(frame, MEMORIZER)
    assert_no_recommendation(comparison)
    assert f"'{name}' looks like an id, and its values repeat" in comparison.cautions[0]
    assert len(run_on_frame(frame, ignore=name).scored) == 400


def test_groups_from_column_array_and_domain_data_agree(run_command):  # noqa: F811
    frame = make_patients(0, noise=0.1)
    features = frame.drop(columns="case")
    expected = run_on_frame(frame, groups="case").results
    assert run_on_frame(features, groups=frame.case).results.equals(expected)
    assert run_on_frame(frame.sample(frac=1, random_state=0), groups="CASE").results.equals(
        expected
    )
    data = DomainData(features.iloc[:, :6], frame.y, frame.site, groups=frame.case)
    assert run_comparison(data, methods="logistic", workers=1).results.equals(expected)
    frame.to_csv("p.csv", index=False)
    line = "compare p.csv --label y --domain site --methods logistic --workers 1 --group"
    assert "were not scored" in run_command(f"{line} case")[1]
    assert "no column 'cas'" in run_command(f"{line} cas")[1]
    assert "cannot be the label" in run_command(f"{line} y")[1]


def test_groups_that_connect_all_domains_are_rejected():
    with pytest.raises(InputError, match="none can be held out"):
        run_on_frame(make_table().assign(batch="one"), groups="batch")


def test_binary_table_is_scored_in_full():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.choice(["yes", "no"], (600, 4)))
    frame["y"], frame["site"] = (
        (frame[0] == "yes") ^ (rng.random(600) < 0.2),
        np.arange(600) % 4,
    )
    comparison = run_on_frame(frame)
    assert len(comparison.scored) == 600 and comparison.verdict[-1].startswith("Use")
    assert comparison.summary["mean"].max() == pytest.approx(0.8, abs=0.04)


def make_rare_outcome(seed):
    rng = np.random.default_rng(seed)
    y = rng.random(1500) < 0.06
    frame = pd.DataFrame(rng.normal(0.9 * y[:, None], size=(1500, 3)))
    return frame.assign(y=np.where(y, "ill", "well"), site=np.arange(1500) % 3)


@pytest.mark.parametrize("name", ["logistic", "svm", "boosting", "erm", "dfdg"])
def test_saved_model_finds_rare_class(name):
    comparison, new = (
        run_on_frame(make_rare_outcome(0), name, choose=name),
        make_rare_outcome(1),
    )
    recalls = (comparison.model.predict(new) == new.y).groupby(new.y).mean()
    assert recalls.min() > 0.5 and comparison.class_recalls[name].min() > 0.5


def test_metric_selects_the_score():
    comparison = run_on_frame(make_rare_outcome(0), metric="accuracy")
    recall = comparison.class_recalls.logistic["ill"]
    assert comparison.summary["mean"].logistic > 0.93 and recall < 0.3
    assert comparison.metric("recall: ill").logistic.mean() == pytest.approx(recall)
    assert f"lowest recall is {recall:.1%}, for 'ill'" in comparison.verdict[-1]
    page = BeautifulSoup(render_report(comparison), "html.parser")
    assert f"{100 * recall:.1f}" in page.find(id="recall").text


def test_outliers_do_not_lower_the_score():
    frame = make_table()
    expected = run_on_frame(frame).summary["mean"].logistic
    frame.loc[[3, 100], "x"] = 99999
    assert run_on_frame(frame).summary["mean"].logistic > expected - 0.04


def test_users_estimator_replaces_builtin_method():
    methods = {"svm": DummyClassifier(), "Mine": KNeighborsClassifier(15)}
    comparison = run_on_frame(make_table(), methods, choose="Mine")
    assert comparison.summary["mean"].svm == pytest.approx(0.5)
    assert comparison.baseline_comparison.differences.keys() == {"Mine"}
    assert isinstance(comparison.model.pipeline[-1], KNeighborsClassifier)
    assert "svm (DummyClassifier)" in render_report(comparison)
    with pytest.raises(InputError, match="classifier instance"):
        run_on_frame(make_table(), {"mine": KNeighborsClassifier})


def test_report_gives_worst_class_and_sole_set_predictor():
    comparison = run_on_frame(make_table(), "robustconformal", recall=0.6)
    worst = comparison.metric("min_recall").robustconformal.min()
    assert comparison.set_summary.min_recall.robustconformal == worst
    comparison.set_summary["met"] = 3
    assert "Only RobustConformal reached the coverage level" in render_report(comparison)


def test_command_imports_and_searches_users_method(run_command):  # noqa: F811
    name = "sklearn.linear_model:RidgeClassifier"
    line = "compare t.csv --label y --domain site --workers 1 --methods"
    assert run_command(f"{line} {name} --choose {name}")[0] == 0
    assert load_model("out").pipeline[-1].results_.alpha.tolist() == [1, 20, 0.05]
    assert "gives no probabilities" in run_command("predict out t.csv --probabilities")[1]
    assert (
        "Cannot import the method absent:Method" in run_command(f"{line} absent:Method")[1]
    )


def test_saved_model_gives_probabilities(run_command):  # noqa: F811
    run_command("compare t.csv --label y --domain site --workers 1 --methods logistic")
    assert run_command("predict out t.csv --probabilities")[0] == 0
    written = pd.read_csv("predictions.csv")
    probabilities = written[["probability: ill", "probability: well"]].to_numpy()
    np.testing.assert_allclose(probabilities, load_model("out").predict_proba(make_table()))
    assert ((probabilities[:, 0] > 0.5) == (written.predicted == "ill")).all()
