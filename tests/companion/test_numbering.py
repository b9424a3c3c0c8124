"""Numbers, anchors and cross-references, in a toy book and in the real one."""

import re
from collections import Counter

import pytest
from nbformat.v4 import new_output
from toybook import ROOT, add_chapter, make_book

from dgkit.companion.chapters import Book, get_tags
from dgkit.companion.course.exercises import find_exercises
from dgkit.companion.course.portable import make_portable_notebook
from dgkit.companion.numbering import HTML_LINK, Numbering
from dgkit.companion.site.staging import _mark_changed_parameters
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE, iter_evidence
from dgkit.errors import InputError

SOURCE = """\
# %% [markdown]
# # Sums converge
#
# $$a = b$$
#
# :::{prf:theorem} 3.4 (The paper's)
# :label: published
#
# $$c = d$$ (second)
# :::
#
# :::{prf:lemma} (Ours)
# :label: own
# It holds.
# :::
#
# See [](#published), [](#own), [](#second), [that plot](#figure-plot), [](#figure-plot),
# [](#other-sums-table-mean-scores), [](#other-sums-exercise-1) and [](../part/toy.ipynb),
# but not `[](#own)`.

# %% tags=["figure-plot"]
show_results()

# %% [markdown] tags=["exercise"]
# ### 1. Prove it
# Use [](#own).

# %% [markdown] tags=["solution"]
# By induction.
"""


def make_output(text, **evidence):
    data = {"text/markdown": text} | ({EVIDENCE_MIME_TYPE: evidence} if evidence else {})
    return new_output("display_data", data)


@pytest.fixture
def toy_numbering(tmp_path):
    add_chapter(make_book(tmp_path), "other/sums", SOURCE)
    book = Book(tmp_path)
    notebook = book.chapters["other/sums"].load_source()
    notebook.cells[1].outputs = [
        make_output("image", kind="figure"),
        make_output("**Figure.** A plot."),
        make_output("**Table.** Scores."),
        make_output("table", kind="table", name="Mean scores"),
    ]
    return Numbering(book, {"other/sums": notebook})


def test_portable_notebook_has_numbers_anchors_and_resolved_references(toy_numbering):
    notebook = make_portable_notebook(toy_numbering, "other/sums", lambda page: f"/{page}")
    text, code, exercise = notebook.cells[:3]
    for expected in (
        "# 2. Sums converge",
        r"$$a = b \tag{2.1}$$",
        '<div id="published"></div>\n\n> **Theorem 3.4 (The paper\'s)**',
        r'<div id="second"></div>' "\n>\n" r"> $$c = d \tag{2.2}$$",
        "**Lemma 2.A (Ours)**",
        "[Theorem 3.4](#published), [Lemma 2.A](#own), [Equation 2.2](#second), "
        "[that plot](#figure-plot), [Figure 2.1](#figure-plot),\n"
        "[Table 2.1](#other-sums-table-mean-scores), [Exercise 2.1](#other-sums-exercise-1) "
        "and [1. A toy chapter](/part/toy.ipynb),\nbut not `[](#own)`.",
    ):
        assert expected in text.source
    assert code.source == "# Figure 2.1, Table 2.1\nshow_results()"
    assert [output.data["text/markdown"] for output in code.outputs] == [
        '<div id="other-sums-figure-1"></div><div id="figure-plot"></div>',
        "image",
        "**Figure 2.1.** A plot.",
        '<div id="other-sums-table-1"></div><div id="other-sums-table-mean-scores"></div>',
        "**Table 2.1.** Scores.",
        "table",
    ]
    assert exercise.source.startswith("### Exercise 2.1: Prove it\n")


def test_reference_from_another_page_is_relative_to_it(toy_numbering):
    resolved = toy_numbering.resolve_references("[](#own)", "papers/a.md", HTML_LINK)
    assert resolved.endswith('href="../other/sums.html#own">Lemma 2.A</a>')


def test_reference_to_item_that_a_run_did_not_produce_is_not_an_error(toy_numbering):
    assert toy_numbering.resolve_references("[](#gone)", "index") == "[gone](#gone)"


@pytest.mark.parametrize(
    "code", ["`[](#own)`", "```text\n`a` [](#own)\n```\n\n`[](#own)`", "``[](#own)``"]
)
def test_reference_is_resolved_in_a_directive_but_not_in_code(toy_numbering, code):
    resolved = toy_numbering.resolve_references(
        f"{code}\n```{{note}}\n[](#own)\n```", "index"
    )
    assert resolved == f"{code}\n```{{note}}\n[Lemma 2.A](other/sums.ipynb#own)\n```"


def test_invalid_exercise_is_an_error_only_in_a_requested_chapter(tmp_path):
    add_chapter(make_book(tmp_path), "other/draft", SOURCE.replace('"solution"', '"note"'))
    book = Book(tmp_path)
    toy, draft = (book.chapters[name].load_source() for name in book.chapters)
    assert Numbering(book, {"part/toy": toy}).titles["part/toy"] == "1. A toy chapter"
    with pytest.raises(InputError, match="out of order"):
        Numbering(book, {"other/draft": draft})


def test_changed_parameter_is_shown_once_and_marked():
    source = (
        "gamma: float = 0.1  # γ.\nseed: int = 0  # Seed.\n# Sizes.\nsizes = [\n    1,\n]"
    )
    injected = "# Parameters\ngamma = 10.0\nseed = 0\nsizes = [2, 3]\n"
    assert _mark_changed_parameters(source, injected).splitlines() == [
        "gamma = 10.0  # CHANGED from 0.1. γ.",
        "seed: int = 0  # Seed.",
        "# Sizes.",
        "sizes = [2, 3]  # CHANGED from [1]. ",
    ]


@pytest.fixture(scope="module")
def numbering():
    return Numbering(Book(), {})


def get_markdown(notebook):
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def test_every_item_of_the_book_has_a_number_and_a_unique_label(numbering):
    labels = Counter()
    for name, notebook in numbering.notebooks.items():
        markdown = get_markdown(notebook)
        kinds = Counter(evidence["kind"] for evidence in iter_evidence(notebook))
        expected = {
            "Equation": markdown.count("$$") // 2,
            "Figure": kinds["figure"] + kinds["sliders"],
            "Table": kinds["table"],
            "Exercise": len(find_exercises(notebook)),
        }
        texts = {item.text for item in numbering.items.values() if item.chapter == name}
        assert {k: sum(t.startswith(k) for t in texts) for k in expected} == expected, name
        assert markdown.count("{prf:") == markdown.count(":nonumber:"), name
        assert not re.search(r"\*\*(Figure|Table)\.|<b>Figure\.", str(notebook.cells)), name
        labels.update(re.findall(r'(?:<div id="|:label: )([\w-]+)', str(notebook.cells)))
    assert [label for label, count in labels.items() if count > 1] == []


def test_chapters_have_result_titles_glossary_links_and_no_spoilers(numbering):
    for name, notebook in numbering.notebooks.items():
        assert "?" not in numbering.titles[name]
        assert "{term}" in get_markdown(notebook), name
        for cell in notebook.cells:
            if "exercise" in get_tags(cell):
                assert not re.search(r"dgkit run|`-p ", cell.source), name


def test_map_and_overviews_take_chapter_names_from_titles(numbering):
    index = (ROOT / "book/index.md").read_text(encoding="utf-8")
    for name in numbering.notebooks:
        assert f"[]({name}.ipynb)" in index
        part, chapter = name.split("/")
        overview = numbering.notebooks.get(f"{part}/overview")
        if overview and chapter != "overview":
            assert f"[]({chapter}.ipynb)" in get_markdown(overview), name
