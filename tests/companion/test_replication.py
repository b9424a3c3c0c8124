from functools import partial

import pandas as pd
import pytest
from toybook import make_book

from dgkit import __version__
from dgkit.companion import show
from dgkit.companion.replication import Replication
from dgkit.errors import InputError

METHODS = {"half": 0.5, "=quarter": 0.25}


def score_method(offset, method, seed):
    return [{"accuracy": method + offset + seed / 100, "step": step} for step in (1, 2)]


def make_tasks(seed):
    return {"007": partial(score_method, 0), "NA": partial(score_method, 0.1)}


def refuse_to_run(seed):
    raise AssertionError(f"Seed {seed} must come from the table.")


@pytest.fixture
def table_path(tmp_path, monkeypatch):
    monkeypatch.setenv("DGKIT_BOOK", str(make_book(tmp_path)))
    monkeypatch.setenv("DGKIT_WORKERS", "1")
    monkeypatch.setenv("DGKIT_FIT_CACHE", "off")
    return tmp_path / "book" / "part" / "toy.csv"


@pytest.fixture
def written_scores(table_path):
    replication = Replication("part/toy", True, str(table_path))
    return replication.get_scores("toy", METHODS, make_tasks, [0, 1], steps=5)


def test_committed_table_equals_the_run_that_wrote_it(written_scores):
    scores = Replication("part/toy").get_scores(
        "toy", METHODS, refuse_to_run, [0, 1], steps=5
    )
    pd.testing.assert_frame_equal(scores, written_scores)
    assert len(scores) == 2 * 2 * 2 * 2
    assert set(scores.target) == {"007", "NA"}
    assert set(scores.release) == {__version__}
    assert scores.processor.str.len().min() > 3
    means = scores.groupby("method").accuracy.mean().to_dict()
    assert means == pytest.approx({"half": 0.555, "=quarter": 0.305})


@pytest.mark.parametrize(
    ("experiment", "methods", "seeds", "steps"),
    [
        ("other", METHODS, [0], 5),
        ("toy", METHODS | {"new": 1}, [0], 5),
        ("toy", METHODS, [0, 1, 2], 5),
        ("toy", METHODS, [0], 6),
    ],
)
def test_table_gives_no_rows_for_another_protocol(
    written_scores, experiment, methods, seeds, steps
):
    replication = Replication("part/toy")
    assert replication.get_scores(
        experiment, methods, refuse_to_run, seeds, steps=steps
    ).empty


def test_interrupted_rerun_keeps_finished_seeds_and_resumes(table_path):
    def fail_at_seed_1(seed):
        return refuse_to_run(seed) if seed == 1 else make_tasks(seed)

    def fail_at_seed_0(seed):
        return refuse_to_run(seed) if seed == 0 else make_tasks(seed)

    with pytest.raises(AssertionError, match="Seed 1"):
        Replication("part/toy", True, str(table_path)).get_scores(
            "toy", METHODS, fail_at_seed_1, [0, 1]
        )
    scores = Replication("part/toy", True, str(table_path)).get_scores(
        "toy", METHODS, fail_at_seed_0, [0, 1]
    )
    assert scores.seed.value_counts().to_dict() == {0: 8, 1: 8}


def test_rerun_compares_with_committed_table_and_leaves_it_unchanged(
    written_scores, table_path, monkeypatch
):
    tables, content = {}, table_path.read_bytes()
    monkeypatch.setattr(
        show, "table", lambda frame, name, *_, **__: tables.update({name: frame})
    )
    replication = Replication("part/toy", rerun=True)
    replication.get_scores("toy", {"half": 0.75}, make_tasks, [0, 1], steps=5)
    replication.get_scores("toy", {"half": 0.75}, make_tasks, [0, 1], steps=6)
    replication.show_provenance()
    assert tables["provenance"].fits.tolist() == [8]
    assert tables["comparison"].loc["toy", "half"].tolist() == pytest.approx([0.555, 0.805])
    assert table_path.read_bytes() == content


@pytest.mark.parametrize("content", [b"a,b\n1,2\n", b"a,b\n", b"a,b\n1\n", b"\xff\xfe\x00"])
def test_other_file_is_refused_and_kept(table_path, tmp_path, content):
    path = tmp_path / "notes.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"notes\.csv is not a table of scores"):
        Replication("part/toy", True, str(path))
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("old", "new"),
    [("\n", "\r\n"), ("\n", "\n\n"), ("\n", "\n,,\n"), (",0.25,", ",2.5E-01,")],
)
def test_resaved_scores_file_gives_the_same_scores(written_scores, table_path, old, new):
    path, text = table_path.with_name("mine.csv"), table_path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8-sig", newline="")
    scores = Replication("part/toy", True, str(path)).get_scores(
        "toy", METHODS, refuse_to_run, [0, 1], steps=5
    )
    pd.testing.assert_frame_equal(scores, written_scores)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (',"0,25",', "'0,25' in the column 'accuracy' is not a number"),
        (",#DIV/0!,", "'#DIV/0!' in the column 'accuracy' is not a number"),
        (",0,25,", r"line \d has 11 comma-separated values, and the header has 10"),
    ],
)
def test_invalid_score_is_refused(written_scores, table_path, new, message):
    path = table_path.with_name("mine.csv")
    path.write_text(table_path.read_text("utf-8").replace(",0.25,", new), "utf-8")
    with pytest.raises(InputError, match=message):
        Replication("part/toy", True, str(path))
