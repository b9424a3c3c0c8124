"""Export the book as a course: student notebooks, and instructor notebooks with solutions."""

import posixpath
import re
from functools import partial

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from dgkit.companion.chapters import Book, normalize_notebook
from dgkit.companion.checks import encode_check_cell
from dgkit.companion.course.exercises import find_exercises
from dgkit.companion.course.portable import (
    collapse_cell,
    convert_myst_to_markdown,
    make_portable_notebook,
)
from dgkit.companion.numbering import Numbering
from dgkit.companion.site.bibliography import expand_bibliography
from dgkit.companion.site.claim_pages import render_cards
from dgkit.companion.verification.evidence import extract_claims

_INSTRUCTIONS = {
    "student": (
        "Open a chapter and run all its cells: the exercises at its end build on them. A check "
        "shows a hint until you have solved its exercise. Where an exercise sets a "
        "parameter, write down your prediction, change the value in the cell of parameters, "
        "and run all again. Click a folded cell to see its code."
    ),
    "instructor": (
        "These notebooks hold the solutions, the checks and all outputs. Give your students "
        "the directory `student`, and keep this one."
    ),
}
_REFERENCE_PAGES = ("claims", "glossary", "notation", "references")
_DATA_CELL = """\
# Use the course's data directory, if there is one.
import os

for _directory in filter(os.path.isdir, ["../data", "../../student/data"]):
    os.environ.setdefault("DGKIT_DATA", os.path.abspath(_directory))"""


def build_course_files(
    book: Book,
    numbering: Numbering,
    names: list[str],
    homework: dict[str, bytes] | None = None,
) -> dict[str, bytes]:
    """Return, by path, each audience's chapters ``names``, quizzes, references and index.

    ``homework`` has more notebooks for both audiences, by their path in each one's directory.
    """
    pages = _load_pages(book, numbering, names)
    exported_paths = {f"{name}.ipynb": f"{name}.ipynb" for name in names}
    exported_paths |= {f"{name}.md": f"{name}.ipynb" for name in pages}
    shared_files = {path.name: path.read_bytes() for path in book.root.glob("book/*.bib")}
    shared_files |= homework or {}
    for name, text in pages.items():
        resolve_link = partial(_resolve_link, name, exported_paths)
        text = numbering.resolve_references(text, name)
        markdown = convert_myst_to_markdown(text, name, resolve_link)
        shared_files[f"{name}.ipynb"] = _serialize_markdown(markdown)
    files = {}
    for audience, instructions in _INSTRUCTIONS.items():
        index = f"# Domain generalization: the {audience}'s notebooks\n\n{instructions}\n\n"
        index += _render_contents(numbering, names, pages)
        for number, path in enumerate(homework or {}, 1):
            index += f"\n- [Homework {number}]({path})"
        files[f"{audience}/index.ipynb"] = _serialize_markdown(index)
        files |= {f"{audience}/{path}": content for path, content in shared_files.items()}
    for name in names:
        resolve_link = partial(_resolve_link, name, exported_paths)
        notebook = make_portable_notebook(numbering, name, resolve_link)
        notebook.cells.insert(1, new_code_cell(_DATA_CELL, id="data-directory"))
        collapse_cell(notebook.cells[1])
        files[f"instructor/{name}.ipynb"] = nbformat.writes(notebook).encode()
        _remove_solutions(notebook)
        files[f"student/{name}.ipynb"] = nbformat.writes(notebook).encode()
    return files


def _load_pages(book: Book, numbering: Numbering, names: list[str]) -> dict[str, str]:
    """Return the MyST of the reference pages, and of the quizzes of the chapters ``names``."""
    pages = {}
    for page in (*(f"{posixpath.dirname(name)}/quiz" for name in names), *_REFERENCE_PAGES):
        if (path := book.root / "book" / f"{page}.md").is_file():
            has_bibliography = path.with_suffix(".bib").is_file()
            pages[page] = (
                expand_bibliography(path) if has_bibliography else path.read_text("utf-8")
            )
    for name, notebook in numbering.notebooks.items():
        if "claims" in pages and (claims := extract_claims(notebook)):
            cards = f"```{{raw}} html\n{render_cards(claims)}\n```"
            pages["claims"] += f"\n## []({name}.ipynb)\n\n{cards}\n"
    return pages


def _remove_solutions(notebook: NotebookNode) -> None:
    cells = notebook.cells
    for exercise in reversed(find_exercises(notebook)):
        for index in exercise.check:
            cells[index].source = encode_check_cell(cells[index].source)
            collapse_cell(cells[index])
        for index in (*exercise.task, *exercise.check):
            if cells[index].cell_type == "code":
                cells[index].update(outputs=[], execution_count=None)
        # An exercise with starter code needs no separate answer cell.
        answer = new_markdown_cell("*Your answer.*", id=f"answer-{exercise.task.start}")
        answer_cells = [] if exercise.task[1:] else [answer]
        cells[exercise.solution.start : exercise.solution.stop] = answer_cells


def _resolve_link(name: str, exported_paths: dict[str, str], page: str) -> str | None:
    """Return the URL of ``page`` relative to the chapter ``name``, if ``page`` is exported."""
    path = exported_paths.get(page)
    return path and posixpath.relpath(path, posixpath.dirname(name) or ".")


def _serialize_markdown(markdown: str) -> bytes:
    """Return a notebook with a Markdown cell for each section."""
    cells = [new_markdown_cell(text) for text in re.split(r"\n(?=## )", markdown)]
    return nbformat.writes(normalize_notebook(new_notebook(cells=cells))).encode()


def _render_contents(numbering: Numbering, names: list[str], pages: dict[str, str]) -> str:
    lines = []
    for name in names:
        lines.append(f"- [{numbering.titles[name]}]({name}.ipynb) (`{name}`)")
        lines += [f"  - {e.heading}" for e in find_exercises(numbering.notebooks[name])]
    for name, text in pages.items():
        lines.append(f"- [{text.splitlines()[0].lstrip('# ')}]({name}.ipynb)")
    return "\n".join(lines)
