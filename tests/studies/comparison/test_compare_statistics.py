import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from dgkit.data import DomainData
from dgkit.studies.comparison import differences
from dgkit.studies.comparison.scores import ScoredSamples
from dgkit.studies.comparison.verdict import BaselineComparison


def make_correctness(*counts, domain_size=100):
    return np.concatenate([np.arange(domain_size) < count for count in counts]).astype(
        float
    )


def make_domains(n_domains, domain_size=100):
    return np.repeat(np.arange(n_domains), domain_size)


def make_samples(domain):
    return ScoredSamples(np.zeros_like(domain), domain, np.arange(len(domain)))


def compute_interval(correct, domain):
    return make_samples(domain).compute_interval(correct)


def make_baseline_comparison(correct, domain):
    return BaselineComparison.from_correctness(correct, make_samples(domain))


def test_interval_matches_student_t_for_unequal_domains():
    domain = np.repeat([0, 1, 2], [100, 100, 1000])
    correct = np.r_[make_correctness(50, 70), make_correctness(950, domain_size=1000)]
    expected = stats.ttest_1samp([0.5, 0.7, 0.95], 0).confidence_interval()
    assert compute_interval(correct, domain) == pytest.approx((2.15 / 3, *expected))


def test_interval_is_bounded_below_by_sampling_error():
    assert compute_interval(make_correctness(80, 80), make_domains(2))[2] == pytest.approx(
        0.8 + stats.sem(make_correctness(80, 80)) * stats.t.ppf(0.975, 199), abs=1e-4
    )
    assert compute_interval(make_correctness(100, 100), make_domains(2))[
        1
    ] == pytest.approx(0.985, abs=1e-3)
    correct = {"logistic": make_correctness(80, 80), "dfdg": make_correctness(81, 81)}
    assert not make_baseline_comparison(correct, make_domains(2)).winners


@pytest.mark.parametrize("true_accuracies", [[0.7] * 20, [0.4, 0.9, 1.0]])
def test_worst_domain_interval_covers_minimum_true_accuracy(true_accuracies):
    rng, domain = np.random.default_rng(0), make_domains(len(true_accuracies), 40)
    samples = make_samples(domain)
    simulations = rng.random((400, len(domain))) < np.array(true_accuracies)[domain]
    _, low, high = np.transpose(
        [samples.compute_worst_domain(correct) for correct in simulations]
    )
    assert np.mean((low <= min(true_accuracies)) & (min(true_accuracies) <= high)) >= 0.95
    assert np.mean(high - low) < 0.45


def test_contest_controls_familywise_error_rate():
    rng, domain = np.random.default_rng(0), make_domains(6)
    names = ["logistic", "dfdg", "coral", "irm", "vrex", "dann", "messi", "groupdro"]
    win_count = 0
    for _ in range(150):
        accuracies = rng.uniform(0.6, 0.8, 6) + rng.normal(0, 0.05, (len(names), 6))
        correct = 1.0 * (rng.random((len(names), len(domain))) < accuracies[:, domain])
        win_count += bool(
            make_baseline_comparison(dict(zip(names, correct, strict=True)), domain).winners
        )
    assert win_count / 150 <= 0.05


def test_contest_winner_outperforms_every_baseline():
    correct = {
        "logistic": make_correctness(60, 70, 80, 50),
        "dfdg": make_correctness(70, 81, 89, 60),
    }
    baseline_comparison = make_baseline_comparison(correct, make_domains(4))
    assert baseline_comparison.selected_method == "dfdg"
    assert baseline_comparison.format_headline() == "DFDG beats logistic regression."
    assert (
        "not compared with SVM, boosted trees and ERM"
        in baseline_comparison.format_evidence(4)
    )
    full_contest = make_baseline_comparison(
        correct | dict.fromkeys(["svm", "boosting", "erm"], correct["logistic"]),
        make_domains(4),
    )
    assert full_contest.format_headline() == "DFDG beats the baselines."
    assert "10.0 percentage points higher" in baseline_comparison.format_evidence(4)
    baseline_comparison = make_baseline_comparison(
        correct | {"svm": make_correctness(95, 30, 95, 30)}, make_domains(4)
    )
    assert (
        baseline_comparison.selected_method == "logistic"
        and "is not significant" in baseline_comparison.format_evidence(4)
    )
    assert (
        baseline_comparison.format_headline()
        == "No method significantly beats the baselines."
    )


def test_column_shifts_ignore_label_shift():
    rng, domain = np.random.default_rng(0), make_domains(2, 3000)
    y = rng.random(6000) < np.array([0.2, 0.8])[domain]
    noise = rng.normal(size=(2, 6000))
    X = pd.DataFrame({"class": 3 * y + noise[0], "moved": 2 * domain + noise[1]})
    shifts = differences.compute_column_shifts(DomainData(X, y, domain)).set_index("column")
    # Within a class the domain has variance 0.16, so "moved" has 0.64 beside its noise.
    assert shifts.share.tolist() == pytest.approx([0.64 / 1.64, 0], abs=0.02)
    assert shifts.loc["moved", ["lowest", "highest"]].tolist() == [0, 1]
    subsample = differences.make_encoded_subsample(DomainData(X[["moved"]], y, domain))
    expected = stats.norm.cdf(1), 0.5
    assert differences.score_domain_classifier(subsample) == pytest.approx(
        expected, abs=0.03
    )


def test_balanced_accuracy_weighs_a_class_that_most_domains_lack():
    domain, labels = make_domains(10), 1 * (np.arange(1000) < 5)
    samples = ScoredSamples(labels, domain, np.arange(1000), "balanced_accuracy")
    assert samples.compute_mean(labels == 0) == pytest.approx(0.5)
    assert samples.compute_domain_means(labels == 0) == pytest.approx([0.5] + [1] * 9)


def test_balanced_interval_matches_student_t_over_domain_scores():
    rng, domain = np.random.default_rng(0), make_domains(5, 400)
    labels = 1 * (rng.random(2000) < 0.2)
    correct = rng.random(2000) < np.linspace(0.4, 0.9, 5)[domain]
    scores = [
        balanced_accuracy_score(labels[mask], np.where(correct, labels, 1 - labels)[mask])
        for mask in domain == np.arange(5)[:, None]
    ]
    samples = ScoredSamples(labels, domain, np.arange(2000), "balanced_accuracy")
    expected = np.mean(scores), *stats.ttest_1samp(scores, 0).confidence_interval()
    assert samples.compute_interval(correct) == pytest.approx(expected)


def test_intervals_are_invariant_to_repeats_within_groups():
    correct, domain = make_correctness(80, 70, 75), make_domains(3)
    single = make_samples(domain)
    repeated = ScoredSamples(
        *(v.repeat(20) for v in (single.labels, domain, single.groups))
    )
    assert repeated.compute_sampling_error(correct.repeat(20), 0.99) == pytest.approx(
        single.compute_sampling_error(correct, 0.99)
    )
    assert repeated.compute_worst_domain(correct.repeat(20)) == pytest.approx(
        single.compute_worst_domain(correct)
    )
