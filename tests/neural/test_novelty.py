import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_curve

from dgkit.data import corrupt, wild_digits, wild_mixture
from dgkit.data.generators.corruptions import CORRUPTIONS
from dgkit.errors import InputError
from dgkit.evaluation import auroc, fpr95

score_lists = st.lists(st.integers(0, 30), min_size=1, max_size=60)


def test_fpr95_treats_in_distribution_as_positive():
    known, novel = np.arange(1, 21), np.array([0, 0, 0, 10.5])
    assert fpr95(known, novel) == 0.25
    assert fpr95(-novel, -known) == 0.5  # The other convention.


def test_auroc_uses_raw_ranks():
    assert auroc([-60, -61], [-70, -71]) == auroc([71, 70], [61, 60]) == 1
    assert auroc([np.inf, 0], [-np.inf, 0]) == 0.875


@given(score_lists, score_lists)
def test_metrics_match_definitions(known, novel):
    y_true = [1] * len(known) + [0] * len(novel)
    fpr, tpr, _ = roc_curve(y_true, known + novel, drop_intermediate=False)
    assert fpr95(known, novel) == pytest.approx(fpr[tpr >= 0.95][0])
    wins = np.sign(np.subtract.outer(known, novel)).mean()
    assert auroc(known, novel) == pytest.approx((1 + wins) / 2)


@pytest.mark.parametrize("metric", [fpr95, auroc])
@pytest.mark.parametrize("invalid_scores", [[], [np.nan], [[1, 2]], ["a"]])
def test_metrics_raise_on_invalid_scores(metric, invalid_scores):
    with pytest.raises(InputError, match="novel"):
        metric([1, 2], invalid_scores)


def make_indexed_mixture(shifted, novel, known=("a", "b")):
    """Return a mixture whose samples equal their indices, plus 0.5 if shifted."""
    X, y = np.arange(800.0)[:, None], np.resize(list("abcd"), 800)
    return wild_mixture(X, y, known, lambda x, rng: x + 0.5, shifted, novel, 0), y


@pytest.mark.parametrize(("shifted", "novel"), [(0.5, 0.1), (0, 0), (0.9, 0.1), (0, 1)])
def test_wild_mixture_has_requested_fractions_and_disjoint_splits(shifted, novel):
    task, y = make_indexed_mixture(shifted, novel)
    assert np.mean(task.wild.domains == "shifted") == shifted
    assert np.mean(task.wild.domains == "novel") == novel
    for split in task:
        np.testing.assert_array_equal(split.y, y[split.X[:, 0].astype(int)])
        np.testing.assert_array_equal(split.X[:, 0] % 1 > 0, split.domains == "shifted")
        np.testing.assert_array_equal(split.y > "b", split.domains == "novel")
    originals = [task.labelled, task.wild, task.test[task.test.domains != "shifted"]]
    indices = np.concatenate([split.X[:, 0] for split in originals]).astype(int)
    assert len(set(indices)) == len(indices) == 100 + 200 + 200


def test_wild_fractions_change_only_wild_split():
    one, other = (wild_digits(novel=fraction, random_state=1) for fraction in (0, 0.3))
    np.testing.assert_array_equal(one.labelled.X, other.labelled.X)
    np.testing.assert_array_equal(one.test.X, other.test.X)
    assert one.wild.X.shape == other.wild.X.shape == (1500, 1, 14, 14)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0.6, 0.6), "novel share"),
        ((0.5, 0.1, ["z"]), "known must name"),
        ((0, 1, list("abc")), "needs 300 novel rows"),
    ],
)
def test_wild_mixture_raises_on_infeasible_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        make_indexed_mixture(*arguments)


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_corruption_grows_with_severity(kind):
    x = np.random.default_rng(0).random((20, 3, 9, 12), dtype=np.float32)
    results = [corrupt(x, kind, severity, 1) for severity in (0, 0.2, 0.5, 1)]
    changes = [np.abs(result - x).mean() for result in results]
    assert changes[0] == 0 and (np.diff(changes) > 0).all()
    assert np.min(results) >= 0 and np.max(results) <= 1
    np.testing.assert_array_equal(corrupt(x, kind, 1, 1), results[-1])
    with pytest.raises(InputError, match="from 0 to 1"):
        corrupt(255 * x, kind)


def test_corruption_severity_matches_documented_magnitude():
    gray = np.full((200, 10, 10), 0.5)
    assert corrupt(gray, "noise", 0.1, 0).std() == pytest.approx(0.1, rel=0.03)
    assert np.mean(corrupt(gray, "impulse", 0.4, 0) != 0.5) == pytest.approx(0.2, abs=0.01)
    assert corrupt(0 * gray, "haze", 0.4, 0).mean() == pytest.approx(0.2, abs=0.01)
