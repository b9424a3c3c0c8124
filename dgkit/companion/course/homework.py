"""Homework notebooks in nbgrader's format: their sources, released copies and answers."""

import contextlib
import copy
import io
import re
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import numpy as np
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell, new_notebook

from dgkit.companion.chapters import NOTEBOOK_METADATA, get_code_cells, get_tags
from dgkit.errors import InputError

PRACTICE_SEED = 0

_SOLUTION_PATTERN = re.compile(r"^([ \t]*).*BEGIN SOLUTION(?s:.*?)END SOLUTION.*", re.M)
_HIDDEN_TESTS_PATTERN = re.compile(r"\n?.*BEGIN HIDDEN TESTS(?s:.*?)END HIDDEN TESTS.*")
_EXPECTED_PATTERN = re.compile(r"""\bexpected\[["'](\w+)["']\]""")


def convert_source(path: Path) -> NotebookNode:
    """Convert a jupytext source to an nbgrader source, with ``instructions.md`` after its title.

    A cell with ``points`` is a test if it is code, and a manually graded answer if it is
    Markdown. A cell with a solution region is an answer. ``name`` is the cell's ``grade_id``.
    """
    cells = jupytext.reads(path.read_text(encoding="utf-8-sig"), fmt="py:percent").cells
    instructions = path.with_name("instructions.md").read_text(encoding="utf-8")
    cells.insert(1, new_markdown_cell(instructions.strip()))
    for index, cell in enumerate(cells):
        cell.id = cell.metadata.get("name", f"cell-{index}")
        if "parameters" in get_tags(cell):
            # nbgrader would report each student's seed as an edit of a locked cell.
            cell.metadata = {"tags": ["parameters"], "editable": False, "deletable": False}
            continue
        points = cell.metadata.get("points")
        is_solution = "BEGIN SOLUTION" in cell.source or (
            bool(points) and cell.cell_type == "markdown"
        )
        grading = {
            "schema_version": 3,
            "grade_id": cell.id,
            "grade": bool(points),
            "solution": is_solution,
            "locked": not is_solution,
        } | ({"points": points} if points else {})
        cell.metadata = {"nbgrader": grading, "editable": is_solution, "deletable": False}
    return new_notebook(cells=cells, metadata=nbformat.from_dict(NOTEBOOK_METADATA))


def release_notebook(source: NotebookNode, seed: int) -> NotebookNode:
    """Return a copy for ``seed`` without solutions, hidden tests or outputs, as nbgrader does."""
    notebook = copy.deepcopy(source)
    for cell in notebook.cells:
        is_code = cell.cell_type == "code"
        stub = (
            r"\1# YOUR CODE HERE\n\1raise NotImplementedError()"
            if is_code
            else r"\1YOUR ANSWER HERE"
        )
        cell.source, region_count = _SOLUTION_PATTERN.subn(stub, cell.source)
        if cell.metadata.get("nbgrader", {}).get("solution") and not region_count:
            cell.source = stub.replace(r"\1", "").replace(r"\n", "\n")
        cell.source = _HIDDEN_TESTS_PATTERN.sub("", cell.source)
        if marker := re.search("(BEGIN|END) (SOLUTION|HIDDEN TESTS)", cell.source):
            raise InputError(f"The marker {marker[0]} is unmatched in a homework source.")
        if is_code:
            cell.update(outputs=[], execution_count=None)
    set_seed(notebook, seed)
    return notebook


def set_seed(notebook: NotebookNode, seed: int) -> None:
    """Replace the assignment to ``seed`` in the cell tagged ``parameters``."""
    for cell in get_code_cells(notebook):
        if "parameters" in get_tags(cell):
            cell.source = re.sub(r"(?m)^seed\b.*", f"seed = {seed}", cell.source)


def compute_answers(source: NotebookNode, seed: int) -> dict[str, dict[str, Any]]:
    """Run the solutions with ``seed``, and return the expected values by test cell.

    A test cell refers to the solutions' variable ``NAME`` as ``expected["NAME"]``.
    """
    if not any(_EXPECTED_PATTERN.search(cell.source) for cell in source.cells):
        return {}  # An instructor's ordinary nbgrader assignment is not run.
    namespace: dict[str, Any] = {}
    answers = {}
    for cell in get_code_cells(source):
        grading = cell.metadata.get("nbgrader", {})
        if grading.get("grade") and not grading.get("solution"):
            answers[grading["grade_id"]] = {
                name: np.asarray(namespace[name]).tolist()
                for name in _EXPECTED_PATTERN.findall(cell.source)
            }
            continue
        with contextlib.redirect_stdout(io.StringIO()):
            exec(cell.source, namespace)
        if "parameters" in get_tags(cell):
            namespace["seed"] = seed
    return answers
