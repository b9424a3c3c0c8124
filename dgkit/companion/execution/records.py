"""Update the chapters' records from their sources."""

import time

from nbformat import NotebookNode

from dgkit.companion.chapters import Book, Chapter
from dgkit.companion.execution.execute import execute_chapter, run_on_chapters
from dgkit.companion.site.headlines import update_headlines


def update_records(
    book: Book, chapters: list[Chapter], rerun: bool
) -> dict[str, NotebookNode]:
    """Return each chapter's executed notebook, and save it unless the book is installed.

    A chapter runs if its code changed, or if ``rerun`` is true. A Markdown edit needs no run.
    """
    notebooks = {}

    def update_record(chapter: Chapter) -> None:
        notebook = None if rerun else chapter.merge_recorded_outputs()
        if notebook is None:
            print(f"Running {chapter.name} ...", flush=True)
            start_time = time.perf_counter()
            notebook = execute_chapter(chapter, as_record=True)
            print(
                f"Ran {chapter.name} in {time.perf_counter() - start_time:.0f} s.",
                flush=True,
            )
        if not book.is_installed:
            chapter.save_record(notebook)
        notebooks[chapter.name] = notebook

    run_on_chapters(update_record, chapters)
    if not book.is_installed:
        update_headlines(book)
    return {chapter.name: notebooks[chapter.name] for chapter in chapters}
