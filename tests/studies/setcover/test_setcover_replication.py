"""The SET-COVER replication: its rerun path, and its baseline against a direct computation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dgkit import ERM
from dgkit.data import drifting_gaussians
from dgkit.studies.setcover.methods import PublishedSetCover, Trial

CHAPTER = "setcover/replication"
SMALL_RUN = {"repeats": 2, "variant_repeats": 2, "steps": 2, "max_domains": 9}


@pytest.fixture
def variables(run_chapter):
    """The chapter's variables, for parameters that have no committed scores."""
    variables, claims, _ = run_chapter(CHAPTER, **SMALL_RUN)
    assert set(claims.verdict) == {"not run"} and claims.headline.sum() == 3
    return variables


def test_rerun_writes_scores_that_reproduce_claims(run_chapter, tmp_path):
    parameters = SMALL_RUN | {"scores_file": str(tmp_path / "scores.csv")}
    variables, claims, _ = run_chapter(CHAPTER, rerun=True, **parameters)
    assert "not run" not in set(claims.verdict)
    scores = pd.read_csv(parameters["scores_file"]).query("level == 0.9")
    sizes = scores.query("experiment == 'writers'").set_index("seed")
    expected = (
        sizes.query("predictor == 'robust conformal'").median_size
        - sizes.query("method == 'SET-COVER'").median_size
    )
    statement = (
        "For MNIST's unseen writers, SET-COVER's sets are smaller than robust conformal's."
    )
    assert claims["mean"][statement] == pytest.approx(expected.mean())
    pd.testing.assert_frame_equal(run_chapter(CHAPTER, **parameters)[1], claims)

    runs = variables["runs"]
    runs.loc[runs.method == "SET-COVER", ["pass_rate", "size"]] = 100, 10
    assert (variables["compute_matched_reduction"]("writers") <= 0).all()


def test_trials_hold_out_whole_domains_that_vary_by_seed(variables):
    trials = list(variables["make_trials"]("people", 0))
    unseen_names = [name for trial in trials for name in trial.unseen.domain_names]
    assert len(unseen_names) == len(set(unseen_names)) == 9
    for trial in trials:
        assert set(trial.sources.domains).isdisjoint(trial.unseen.domains)
    other_trial = next(variables["make_trials"]("people", 1))
    assert other_trial.unseen.domain_names != trials[0].unseen.domain_names


@pytest.mark.filterwarnings("ignore:The classes .* are in every set")
def test_set_sizes_do_not_depend_on_unseen_labels(variables):
    trial = next(variables["make_trials"]("people", 0))
    labels = np.random.default_rng(0).permutation(trial.unseen.y)
    shuffled_trial = trial._replace(unseen=replace(trial.unseen, y=labels))
    methods = variables["published_methods"] | variables["make_variants"](2)
    for method in methods.values():
        actual, expected = (
            [row["size"] for row in variables["score_trial"](item, method, 0)]
            for item in (shuffled_trial, trial)
        )
        assert actual == expected


def test_robust_conformal_is_union_of_each_domains_sets(variables):
    sources, unseen = (drifting_gaussians(2, 5, 60, random_state=seed) for seed in (0, 1))
    trial = Trial(sources, unseen, {"steps": 20, "hidden": (4,)})
    model = trial.fit_method(ERM(validation=0), 0)
    source_scores, unseen_scores = (1 - model.predict_proba(d.X) for d in (sources, unseen))
    expected = np.zeros((len(unseen), 2), dtype=bool)
    for domain, label in np.ndindex(5, 2):
        is_in_group = (sources.domains == domain) & (sources.y == label)
        quantile = np.quantile(source_scores[is_in_group, label], 0.9)
        expected[:, label] |= unseen_scores[:, label] <= quantile
    (actual,) = (
        sets
        for columns, sets in variables["generate_sets"](model, trial)
        if columns.get("level") == 0.9
    )
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(actual, expected)


def test_published_multipliers_start_at_five_and_are_not_clipped():
    data = drifting_gaussians(2, 3, 200, random_state=0)
    data = data[(data.y == 0) | (np.arange(len(data)) % 3 == 0)]
    # At this learning rate the weights are constant, so every update has the same factor.
    model = PublishedSetCover(steps=12, checkpoints=12, learning_rate=1e-12, random_state=0)
    model.fit(data.X, data.y, data.domains)
    recalls = model.cells_.recall.to_numpy()
    factors = (1.9 - recalls) * np.where(recalls < 0.9, 2, 1)
    assert (factors**12).max() > 1000
    np.testing.assert_allclose(model.multipliers_.iloc[-1], 5 * factors**12, rtol=1e-4)
