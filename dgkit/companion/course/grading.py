"""The instructor's nbgrader course directory: sources, each student's handouts, and the key."""

from pathlib import Path
from typing import Any

import nbformat
import numpy as np
import pandas as pd
from nbformat import NotebookNode

from dgkit.companion.chapters import Book, get_code_cells
from dgkit.companion.course.homework import (
    PRACTICE_SEED,
    compute_answers,
    convert_source,
    release_notebook,
    set_seed,
)
from dgkit.companion.course.roster import (
    SECRET_NAME,
    Students,
    enroll_students,
    load_enrollment,
)
from dgkit.errors import InputError
from dgkit.runtime.files import write_atomically
from dgkit.runtime.output_directory import OutputDirectory
from dgkit.runtime.spreadsheets import to_csv

# Existing course directories import insert_answers by this name.
_NBGRADER_CONFIG = """\
c = get_config()
c.CourseDirectory.course_id = "dgkit"
# Grade each submission with its student's seed, against that student's expected answers.
c.Autograde.sanitize_preprocessors.append("dgkit.companion.course.grading.insert_answers")
# By default, nbgrader gives no points for a test that prints a warning.
c.IgnorePattern.enabled = True
c.IgnorePattern.pattern = ".*"
c.Execute.timeout = 120  # Seconds for one cell.
"""


def load_assignments(book: Book, directory: Path) -> dict[str, NotebookNode]:
    """Return each nbgrader source by name: the instructor's copy, or else the book's."""
    assignments = {}
    for path in sorted(book.root.glob("teaching/homework/week*.py")):
        copy_path = _get_source_path(directory, path.stem)
        try:
            assignments[path.stem] = (
                nbformat.read(copy_path, 4) if copy_path.exists() else convert_source(path)
            )
        except (ValueError, nbformat.ValidationError) as error:
            raise InputError(
                f"{copy_path} is not a notebook. Move it away to get a fresh copy."
            ) from error
    return assignments


def build_practice_files(assignments: dict[str, NotebookNode]) -> dict[str, bytes]:
    """Return the released notebooks with the public seed, by path in the students' directory."""
    return {
        f"homework/{name}.ipynb": _serialize_release(source, PRACTICE_SEED)
        for name, source in assignments.items()
    }


def write_grading_directory(
    directory: Path, assignments: dict[str, NotebookNode], roster: Students
) -> list[str]:
    """Enroll ``roster``, write the directory, and return the edited files that were skipped.

    A source is never replaced, because the gradebook and the handouts depend on it.
    """
    output_directory = OutputDirectory(directory, "roster")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    initial_files = {directory / "nbgrader_config.py": _NBGRADER_CONFIG} | {
        _get_source_path(directory, name): nbformat.writes(source)
        for name, source in assignments.items()
    }
    for path, text in initial_files.items():
        if not path.exists():
            write_atomically(path, text.encode())
    if roster:
        enroll_students(directory, roster)
    if not (students := list(load_enrollment(directory).values())):
        return []
    key_rows = [
        row
        for student in students
        for name, source in assignments.items()
        for row in _compute_key_rows(student, name, source)
    ]
    files = {
        "key.csv": to_csv(pd.DataFrame(key_rows)).encode(),
        "students.csv": to_csv(pd.DataFrame(students).drop(columns="seed")).encode(),
    } | {
        f"handouts/{student['id']}/{name}/{name}.ipynb": _serialize_release(
            source, student["seed"]
        )
        for student in students
        for name, source in assignments.items()
    }
    return output_directory.write_files(files, skip_changed=True)


def insert_answers(
    notebook: NotebookNode, resources: dict[str, Any]
) -> tuple[NotebookNode, dict[str, Any]]:
    """Give a submission its student's seed, and each test cell its ``expected`` values.

    This preprocessor runs in the grading directory, after nbgrader has restored the tests.
    """
    directory, submission = Path.cwd(), resources["nbgrader"]
    students, seed = load_enrollment(directory), PRACTICE_SEED
    if students or (directory / SECRET_NAME).exists():
        if submission["student"].lower() not in students:
            raise InputError(
                f"The student {submission['student']!r} is not enrolled. Rename the directory "
                "in submitted/, or add the id with `dgkit course --roster`."
            )
        seed = students[submission["student"].lower()]["seed"]
    path = Path("source", submission["assignment"], f"{submission['notebook']}.ipynb")
    answers = compute_answers(nbformat.read(path, 4), seed)
    set_seed(notebook, seed)
    for cell in get_code_cells(notebook):
        if expected := answers.get(cell.metadata.get("nbgrader", {}).get("grade_id")):
            cell.source = f"expected = {expected!r}\n{cell.source}"
    return notebook, resources


def _compute_key_rows(
    student: dict[str, Any], name: str, source: NotebookNode
) -> list[dict[str, Any]]:
    try:
        answers = compute_answers(source, student["seed"])
    except Exception as error:  # The instructor may have edited the solutions.
        raise InputError(
            f"The solutions of {name} fail with seed {student['seed']}: {error!r}."
        ) from error
    columns = {"id": student["id"], "seed": student["seed"], "assignment": name}
    return [
        columns | {"test": test, "variable": variable, "expected": _format_value(value)}
        for test, values in answers.items()
        for variable, value in values.items()
    ]


def _format_value(value: Any) -> Any:
    """Return a scalar unchanged, and an array as one line with six significant digits."""
    if not isinstance(value, list):
        return value
    text = np.array2string(np.array(value), formatter={"float": "{:.6g}".format})
    return " ".join(text.split())


def _get_source_path(directory: Path, name: str) -> Path:
    return directory / "source" / name / f"{name}.ipynb"


def _serialize_release(source: NotebookNode, seed: int) -> bytes:
    return nbformat.writes(release_notebook(source, seed)).encode()
