"""The command that exports the course."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dgkit.cli._shared import book_option, chapters_argument, make_out_option
from dgkit.errors import InputError

if TYPE_CHECKING:
    from dgkit.companion.chapters import Book


@click.command("course")
@chapters_argument
@click.option(
    "--roster",
    type=Path,
    metavar="FILE",
    help="A table with the column `id`: each student gets homework with their own data.",
)
@click.option("--encoding", metavar="NAME", help="The roster's encoding; default: UTF-8.")
@click.option("--sheet", metavar="NAME", help="The roster's worksheet, if it has several.")
@make_out_option("course")
@book_option
def export_course(
    book: "Book",
    chapters: Sequence[str],
    roster: Path | None,
    encoding: str | None,
    sheet: str | None,
    out: Path,
) -> None:
    """Make a course: notebooks, quizzes, slides and graded homework."""
    from dgkit.companion.course import grading
    from dgkit.companion.course.export import build_course_files
    from dgkit.companion.course.roster import read_roster
    from dgkit.companion.course.slides import build_slide_files
    from dgkit.companion.execution.records import update_records
    from dgkit.companion.numbering import Numbering
    from dgkit.runtime.output_directory import OutputDirectory

    output_directory, grading_directory = OutputDirectory(out, "course"), out / "grading"
    students = read_roster(roster, encoding, sheet) if roster else {}
    has_homework = bool(roster) or not chapters
    assignments = grading.load_assignments(book, grading_directory) if has_homework else {}
    if roster and not assignments:
        raise InputError(
            f"--roster needs homework, and {book.root} has no teaching/homework."
        )
    notebooks = update_records(book, book.select_chapters(list(chapters)), rerun=False)
    numbering = Numbering(book, notebooks)
    homework = grading.build_practice_files(assignments)
    files = build_course_files(book, numbering, list(notebooks), homework)
    files |= {} if chapters else build_slide_files(book, numbering)
    kept_paths = [
        out / name for name in output_directory.write_files(files, skip_changed=True)
    ]
    if assignments:
        kept_names = grading.write_grading_directory(
            grading_directory, assignments, students
        )
        kept_paths += [grading_directory / name for name in kept_names]
    for path in kept_paths:
        print(f"Kept your {path}. Move it away to get a fresh copy.")
    for audience in ("student", "instructor"):
        print(f"The {audience}'s notebooks start at {out / audience / 'index.ipynb'}")
    if "slides/index.html" in files:
        print(f"The slides start at {out / 'slides' / 'index.html'}")
    if assignments:
        print(f"Run nbgrader in {grading_directory}, and keep that directory private.")
    if roster:
        print(
            f"Students on the roster: {len(students)}. Their homework is in "
            f"{grading_directory / 'handouts'}, and the key is {grading_directory / 'key.csv'}"
        )
