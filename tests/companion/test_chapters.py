"""Conventions that every chapter must follow."""

import re

import pytest
from toybook import ROOT

from dgkit.companion.chapters import Book, get_code_cells, get_tags
from dgkit.companion.claims import PAPERS
from dgkit.companion.course.exercises import find_exercises
from dgkit.companion.verification.evidence import (
    EVIDENCE_MIME_TYPE,
    extract_claims,
    iter_evidence,
)

pytestmark = pytest.mark.parametrize(
    "chapter", Book().select_chapters([]), ids=lambda c: c.name
)


def test_chapter_is_in_toc_and_has_valid_defaults(chapter):
    assert f"file: {chapter.name}\n" in (ROOT / "book" / "_toc.yml").read_text(
        encoding="utf-8"
    )
    assert "seed" in chapter.parameters
    code = "\n".join(
        c.source
        for c in get_code_cells(chapter.load_source())
        if get_tags(c) != ["parameters"]
    )
    for name, parameter in chapter.parameters.items():
        assert parameter.parse(str(parameter.default)) == parameter.default
        assert re.search(rf"\b{name}\b", code), f"{name} has no effect"


def test_chapter_has_three_exercises_and_one_check(chapter):
    notebook = chapter.load_source()
    exercises = find_exercises(notebook)
    assert len(exercises) >= 3
    assert any(exercise.check for exercise in exercises)
    assert all(notebook.cells[e.task.start].source.startswith("### ") for e in exercises)


def test_record_has_no_stderr_and_every_figure_has_evidence(chapter):
    record = chapter.load_record()
    assert extract_claims(record)
    names = [evidence["name"] for evidence in iter_evidence(record) if "name" in evidence]
    assert len(names) == len({*names} - {"claims"})
    for cell in get_code_cells(record):
        assert all(output.get("name") != "stderr" for output in cell.outputs)
        figures = [
            output.data for output in cell.outputs if "image/png" in output.get("data", {})
        ]
        assert len(figures) <= 1 and all(EVIDENCE_MIME_TYPE in figure for figure in figures)


def test_claims_name_their_paper_and_data(chapter):
    has_paper = chapter.name.split("/")[0] not in ("foundations", "practice")
    for claim in extract_claims(chapter.load_record()):
        assert claim["data"], claim["statement"]
        assert claim["paper"] in PAPERS or not has_paper, claim["statement"]
        assert claim["source"] != "book" or not claim["headline"], claim["statement"]
