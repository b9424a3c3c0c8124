import base64
import random
import re
import shutil

import nbformat
import numpy as np
import papermill
import pytest
from nbclient import NotebookClient
from toybook import add_chapter, make_book, replace_in_file

from dgkit.cli import main
from dgkit.companion.chapters import Book, get_code_cells, get_tags
from dgkit.companion.checks import check, expect_failure
from dgkit.companion.course.export import build_course_files
from dgkit.companion.course.portable import convert_myst_to_markdown
from dgkit.companion.numbering import Numbering
from dgkit.errors import ChapterError

LESSON_SOURCE = """\
# %% [markdown]
# # A lesson
#
# It follows [the toy](toy.ipynb) and leads to [itself](../part/lesson.ipynb).

# %% tags=["parameters"]
# The seed.
seed = 0

# %% tags=["hide-input"]
print("Set up.")

# %% [markdown] tags=["exercise"]
# ### 1. Think

# %% [markdown] tags=["solution"]
# The secret is symmetry.

# %% [markdown] tags=["exercise"]
# ### 2. Count

# %% tags=["exercise"]
answer = 0

# %% tags=["solution"]
answer = 6 * 7
print("The secret is", answer)

# %% tags=["check"]
secret = 6 * 7
assert answer == secret, "Multiply."
print("The secret was", secret)
"""
STUDENT_PATH = "course/student/part/lesson.ipynb"


@pytest.fixture(scope="module")
def recorded_book(tmp_path_factory):
    root = make_book(tmp_path_factory.mktemp("lesson"))
    add_chapter(root, "part/lesson", LESSON_SOURCE)
    (root / "notebooks/part/toy.py").unlink()
    assert main(["course", "--book", str(root), "--out", str(root / "course")]) == 0
    return root


@pytest.fixture
def root(recorded_book, tmp_path, monkeypatch):
    shutil.copytree(recorded_book, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def execute_notebook(notebook):
    """Execute ``notebook`` as Jupyter would; return each cell's errors and printed text."""
    NotebookClient(notebook, allow_errors=True).execute()
    return [
        "".join(
            output.get("text") or f"{output.ename}: {output.evalue}"
            for output in cell.outputs
        )
        for cell in get_code_cells(notebook)
    ]


def test_check_fails_for_student_until_solved_and_passes_for_instructor(root):
    student = nbformat.read(STUDENT_PATH, 4)
    assert not re.search(r"secret|6 \* 7", nbformat.writes(student))
    assert "the toy and leads to [itself](lesson.ipynb)" in student.cells[0].source
    assert student.cells[3].metadata.jupyter.source_hidden
    assert student.cells[3].outputs[0].text == "Set up.\n"
    attempt_cells = [
        nbformat.v4.new_code_cell(c) for c in ("answer = 42", student.cells[-1].source)
    ]
    student.cells += attempt_cells
    failure_output = "Not solved yet. Multiply.\n"
    success_output = "The secret was 42\nCorrect.\n"
    assert execute_notebook(student) == [
        "",
        "",
        "Set up.\n",
        "",
        failure_output,
        "",
        success_output,
    ]
    assert "6 * 7" not in nbformat.writes(student)  # Not even in the traceback.

    instructor = nbformat.read(STUDENT_PATH.replace("student", "instructor"), 4)
    assert all(text in nbformat.writes(instructor) for text in ("symmetry", "secret is 42"))
    assert execute_notebook(instructor)[3:] == [
        "",
        "The secret is 42\n",
        "The secret was 42\n",
    ]


def test_course_rerun_keeps_student_edits_and_updates_other_files(root, capsys):
    replace_in_file(root / STUDENT_PATH, "answer = 0", "answer = 41")
    replace_in_file(root / "notebooks/part/lesson.py", "1. Think", "1. Ponder")
    for _ in range(2):
        assert main(["course", "--book", "."]) == 0
        assert f"Kept your {STUDENT_PATH}" in capsys.readouterr().out
        assert "answer = 41" in (root / STUDENT_PATH).read_text()
    assert "Exercise 1.1: Ponder" in (root / "course/student/index.ipynb").read_text()
    (root / STUDENT_PATH).unlink()
    assert main(["course", "--book", "."]) == 0
    assert "Ponder" in (root / STUDENT_PATH).read_text()


def test_course_rerun_replaces_notebooks_that_jupyter_only_autosaved(root):
    for path in STUDENT_PATH, "course/student/index.ipynb":
        notebook = nbformat.read(path, 4)
        notebook.metadata.kernelspec.display_name = "Python 3 (ipykernel)"
        nbformat.write(notebook, path)
    replace_in_file(root / "notebooks/part/lesson.py", "1. Think", "1. Ponder")
    assert main(["course", "--book", "."]) == 0
    for path in STUDENT_PATH, "course/student/index.ipynb":
        assert "Ponder" in (root / path).read_text()


def test_unsolved_student_notebook_runs_in_papermill_and_finds_data(root, monkeypatch):
    monkeypatch.delenv("DGKIT_DATA", raising=False)
    (root / "course/student/data").mkdir()
    notebook = nbformat.read(STUDENT_PATH, 4)
    notebook.cells.append(
        nbformat.v4.new_code_cell("print(seed, os.environ['DGKIT_DATA'])")
    )
    executed = papermill.execute_notebook(
        notebook, None, {"seed": 7}, cwd="course/student/part", progress_bar=False
    )
    assert executed.cells[-1].outputs[0].text == f"7 {root / 'course/student/data'}\n"


@pytest.mark.parametrize(("starter", "exit_code"), [("answer = 0", 0), ("answer = 42", 1)])
def test_verify_requires_check_to_fail_on_starter_code(root, capsys, starter, exit_code):
    for path in ("notebooks/part/lesson.py", "book/part/lesson.ipynb"):
        replace_in_file(root / path, "answer = 0", starter)
    assert main(["verify", "--book", "."]) == exit_code
    assert ("passes before the exercise is solved" in capsys.readouterr().out) == exit_code


def test_check_exception_fails_verification_and_is_explained_to_student():
    with pytest.raises(ChapterError, match="not raise TypeError"):
        expect_failure("assert answer > 1", {"answer": None})
    with pytest.raises(AssertionError, match=r"Not solved yet.*NameError.*cells above"):
        check(base64.b64encode(b"assert answer").decode(), {})


def test_expect_failure_preserves_namespace_and_random_state():
    import torch

    sampling_code = (
        "drawn = rng.random(), np.random.rand(), random.random(), torch.rand(1).item()"
    )
    namespace = {
        "rng": np.random.default_rng(0),
        "np": np,
        "random": random,
        "torch": torch,
    }
    namespace["log"] = []
    expect_failure(f"{sampling_code}; log.append(drawn); assert False", namespace)
    assert "drawn" not in namespace
    exec(sampling_code, namespace)
    assert namespace["log"] == [namespace["drawn"]]


@pytest.mark.parametrize(
    ("myst", "expected"),
    [
        (
            ":::{admonition} Lemma $1$\n:class: theorem\nIf $a\n> b$:\n\n$$x\n= y$$\n:::\nNext.",
            "> **Lemma $1$**\n>\n> If $a > b$:\n>\n> $$x = y$$\n\nNext.",
        ),
        (
            "::::{note} One.\n```{warning}\n[Two](b.ipynb#c).\n```\n::::",
            "> **Note**\n>\n> One.\n>\n> > **Warning**\n> >\n> > [Two](/part/b.ipynb#c).",
        ),
        ("(here)=\n```{math}\n:label: e\nx\n```", "$$\nx\n$$"),
        ("{term}`cells <cell>`, {class}`DFDG`, {math}`x`", "cells, `DFDG`, $x$"),
        (":::{glossary}\n:sorted:\n\nrisk\n  The\n  loss.\n:::", "### risk\nThe\nloss."),
        (
            ":::{dropdown} A. If $a < b$\n:class-container: quiz-option\nNo.\n:::",
            "<details><summary>A. If $a &lt; b$</summary>\n\nNo.\n\n</details>",
        ),
        ("[Tong et\nal.](../references.md)", "Tong et\nal."),
        (r"`[a](b.md)` $f[a](b)$ \[a\](b.md) [a](https://b.org/c.md) [a](#b)", None),
        ("```python\nmodels[a](b)\n```", None),
    ],
)
def test_convert_myst_to_markdown(myst, expected):
    def resolve_link(page):
        return f"/{page}" if page.endswith(".ipynb") else None

    assert convert_myst_to_markdown(myst, "part/a", resolve_link).strip() == (
        expected or myst
    )


def test_course_files_have_no_myst_student_solutions_or_broken_links(tmp_path):
    book = Book()
    notebooks = {
        name: c.load_record() or c.load_source() for name, c in book.chapters.items()
    }
    files = build_course_files(book, Numbering(book, notebooks), list(notebooks))
    files = {tmp_path / k: v for k, v in files.items() if not k.endswith(".bib")}
    for page in (*notebooks, "index", "claims", "glossary", "notation", "references"):
        assert all(
            tmp_path / f"{a}/{page}.ipynb" in files for a in ("student", "instructor")
        )
    for path, content in files.items():
        notebook = nbformat.reads(content.decode(), 4)
        nbformat.validate(notebook)
        for cell in notebook.cells:
            texts = [
                output.get("data", {}).get("text/markdown", "")
                for output in cell.get("outputs", [])
            ]
            markdown = "\n".join([cell.source] if cell.cell_type == "markdown" else texts)
            assert not re.search(r":::|```\{|\{[\w:]+\}`", markdown), path
            for page in re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))", markdown):
                assert (path.parent / page).resolve() in files
            if path.is_relative_to(tmp_path / "student"):
                assert "solution" not in get_tags(cell)
                if {"exercise", "check"} & set(get_tags(cell)):
                    assert not cell.get("outputs")
