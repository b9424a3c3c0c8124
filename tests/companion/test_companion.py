import numpy as np
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from scipy import stats

from dgkit.companion.claims import Claim, above, at_least, below, within
from dgkit.companion.course.exercises import Exercise, find_exercises
from dgkit.companion.execution.parameters import parse_parameter_cell, parse_values
from dgkit.companion.verification.evidence import iter_differences, make_measurement
from dgkit.errors import InputError
from dgkit.runtime.output_directory import OutputDirectory

PARAMETER_CELL = """
# Passes.
epochs = 10
# Rate.
lr = 0.1
# Hurry.
quick = True
# Where.
site = "a"
# Sizes, over
# two lines.
sizes = [
    1, 2,
]
# How large.
scale = "book"
"""
CHECK_CELL = 'check_parameters("a/b", globals(), sizes=(1, 50), scale=["book", "paper"])'


def test_parameters_take_the_types_of_their_defaults():
    pairs = {"epochs": "3", "lr": "1", "quick": "false", "site": "007", "sizes": "[4, 5]"}
    values = parse_values(parse_parameter_cell(PARAMETER_CELL), list(pairs.items()))
    assert repr(list(values.values())) == "[3, 1.0, False, '007', [4, 5]]"


@pytest.mark.parametrize(
    "pair",
    [("epocs", "3"), ("lr", "nan"), ("quick", "maybe"), ("sizes", "1,51"), ("scale", "x")],
)
def test_parse_values_names_invalid_parameter(pair):
    with pytest.raises(InputError, match=pair[0]):
        parse_values(parse_parameter_cell(PARAMETER_CELL, CHECK_CELL), [pair])


@pytest.mark.parametrize(
    "cell", ["a = 1", "# A.\na = 2 * b", "# A.\na = None", "# A.\nf()"]
)
def test_parameter_cell_requires_commented_literals(cell):
    with pytest.raises(InputError, match="not a parameter"):
        parse_parameter_cell(cell)


def make_claim(**fields):
    return Claim(
        **{"statement": "s", "where": "w", "published": "p", "scope": "reduced"} | fields
    )


@pytest.mark.parametrize(
    ("values", "region", "expected"),
    [
        ([4, 5, 6], above(2.5), "holds"),  # The interval is 5 ± 2.484.
        ([4, 5, 6], above(2.6), "inconclusive"),
        ([4, 5, 6], above(7.5), "does not hold"),
        ([4, 5, 6], below(2.5), "does not hold"),
        ([4, 5, 6], within(2.5, of=5), "holds"),
        ([4, 5, 6], within(1, of=5), "inconclusive"),
        ([5], above(0), "inconclusive"),
        (5, above(0), "holds"),
        ([0, 0], above(0), "does not hold"),
        ([0, 0], at_least(0), "holds"),
    ],
)
def test_claim_verdict(values, region, expected):
    assert make_claim(values=values, region=region).build_record()["verdict"] == expected


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("center", "published_size", "margin", "expected"),
    [
        (5, 7.4, None, "holds"),  # The interval is center ± 2.484.
        (5, 1, None, "holds"),
        (5, 7.5, None, "smaller than published"),
        (3, 9, 6, "smaller than published"),
        (0, 9, 2.5, "no difference"),
        (0, None, 2.5, "no difference"),
        (-3, None, 6, "no difference"),
        (0, 9, 2.4, "does not hold"),
        (-5, None, 1, "does not hold"),
        (0, 2, 2.4, "inconclusive"),
    ],
)
def test_verdict_with_published_size_and_margin(
    center, published_size, margin, expected, sign
):
    claim = make_claim(
        values=sign * (center + np.array([-1, 0, 1])),
        region=above(0) if sign > 0 else below(0),
        published_size=published_size and sign * published_size,
        margin=margin,
    )
    assert claim.build_record()["verdict"] == expected


@pytest.mark.parametrize("run_count", [3, 5, 20])
def test_detectable_effect_has_power_near_80_percent(run_count):
    values = np.random.default_rng(0).normal(size=run_count)
    effect = make_claim(values=values, region=above(0)).build_record()["detectable"]
    noncentrality = effect / stats.sem(values)
    critical_value = stats.t.ppf(0.975, run_count - 1)
    power = stats.nct.sf(critical_value, run_count - 1, noncentrality)
    assert power == pytest.approx(0.8, abs=0.035)


@pytest.mark.parametrize(
    ("where", "paper", "source"),
    [
        ("LAM, Theorem 1", "LAM", "theorem"),
        ("SET-COVER, Table 2", "SET-COVER", "experiment"),
        ("This book", "SLW", "book"),
    ],
)
def test_claim_attribution_follows_from_where(where, paper, source):
    record = make_claim(where=where, paper="SLW", scope="not run").build_record()
    assert (record["paper"], record["source"]) == (paper, source)


def test_claim_requires_values_unless_not_run():
    assert make_claim(scope="not run").build_record()["verdict"] == "not run"
    for fields in ({}, {"scope": "not run", "values": 1}, {"values": [1, float("nan")]}):
        with pytest.raises(InputError):
            make_claim(region=above(0), **fields).build_record()


@pytest.mark.parametrize(
    ("new_verdict", "is_allowed"),
    [("holds", True), ("inconclusive", True), ("does not hold", False)],
)
def test_differences_allow_inconclusive_but_not_opposite_verdict(new_verdict, is_allowed):
    old, new = (
        {"checked": [], "claims": [{"statement": "s", "verdict": verdict}]}
        for verdict in ("holds", new_verdict)
    )
    assert (not list(iter_differences(old, new))) == is_allowed


@pytest.mark.parametrize(
    ("new_value", "tolerance", "is_allowed"),
    [
        (1 + 1e-7, 0, True),
        (1.0001, 0, False),
        (float("nan"), 9, False),
        (50, float("inf"), True),
    ],
)
def test_differences_apply_recorded_tolerance(new_value, tolerance, is_allowed):
    old, new = (
        {"checked": [make_measurement("x", value, tolerance)]} for value in (1, new_value)
    )
    assert (not list(iter_differences(old, new))) == is_allowed


def test_find_exercises_returns_indices_and_rejects_misplaced_tags():
    def make_cell(cell_factory, tag):
        return cell_factory("text", metadata={"tags": [tag]})

    cells = [
        make_cell(new_markdown_cell, "exercise"),
        make_cell(new_code_cell, "exercise"),
        make_cell(new_code_cell, "solution"),
        make_cell(new_code_cell, "check"),
    ]
    assert find_exercises(new_notebook(cells=cells)) == [
        Exercise(range(2), range(2, 3), range(3, 4))
    ]
    with pytest.raises(InputError, match="out of order"):
        find_exercises(new_notebook(cells=cells[:2]))


def test_output_directory_replaces_only_own_unmodified_files(tmp_path):
    output_directory = OutputDirectory(tmp_path, "job")
    output_directory.write_files({"kept": b"1", "dropped": b"1", "edited": b"1"})
    (tmp_path / "edited").write_bytes(b"mine")
    (tmp_path / "foreign").write_bytes(b"mine")
    for name in ("edited", "foreign"):
        with pytest.raises(InputError, match=name):
            output_directory.write_files({"kept": b"9", name: b"2"})
    assert (tmp_path / "kept").read_bytes() == b"1"
    output_directory.write_files({"kept": b"2"})
    files = {path.name: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    assert files == {"kept": b"2", "edited": b"mine", "foreign": b"mine"}
