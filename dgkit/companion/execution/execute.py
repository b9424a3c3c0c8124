"""Run chapters through papermill, in a kernel of the current Python interpreter."""

import logging
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from nbval.plugin import coalesce_streams

from dgkit.companion.chapters import Chapter, normalize_notebook
from dgkit.companion.execution.environment import get_kernel_environment
from dgkit.errors import ChapterError, InputError
from dgkit.runtime.threads import SINGLE_THREAD_ENVIRONMENT


def execute_chapter(
    chapter: Chapter,
    values: dict[str, Any] | None = None,
    *,
    as_record: bool = False,
    in_background: bool = False,
) -> NotebookNode:
    """Run ``chapter`` in the working directory, and return the notebook without saving it.

    With ``in_background``, the kernel has one thread and there is no progress bar.
    ``as_record`` implies that, and also selects the CPU, as verification does.
    """
    launch_command = [sys.executable, "-m", "ipykernel_launcher", "--log-level=CRITICAL"]
    spec = KernelSpec(
        argv=[*launch_command, "-f", "{connection_file}"],
        env=get_kernel_environment(as_record)
        | {"DGKIT_BOOK": str(chapter.root)}
        | (SINGLE_THREAD_ENVIRONMENT if in_background else {}),
        language="python",
    )
    manager_class = type("ThisPython", (AsyncKernelManager,), {"kernel_spec": spec})
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    logging.getLogger("papermill.translators").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "chapter.ipynb")
        nbformat.write(chapter.load_source(), path)
        try:
            notebook = papermill.execute_notebook(
                path,
                path,
                parameters=values,
                kernel_manager_class=manager_class,
                progress_bar=not (as_record or in_background) and sys.stderr.isatty(),
            )
        except papermill.PapermillExecutionError as error:
            raise _convert_error(chapter, error) from error
        except DeadKernelError as error:
            raise ChapterError(
                f"{chapter.name}: its kernel died; out of memory?"
            ) from error
    for cell in notebook.cells:
        if cell.get("outputs"):
            cell.outputs = coalesce_streams(cell.outputs)
    return nbformat.reads(nbformat.writes(normalize_notebook(notebook)), as_version=4)


def _convert_error(chapter: Chapter, error: papermill.PapermillExecutionError) -> Exception:
    first_line = error.source.strip().splitlines()[0]
    location = f"{chapter.name}, code cell {error.exec_count} (`{first_line}`)"
    message = " ".join(error.evalue.split())
    if error.ename == InputError.__name__:
        return InputError(f"{location}: {message}")
    return ChapterError(f"{location} failed: {error.ename}: {message}")


def run_on_chapters(function: Callable[[Chapter], None], chapters: list[Chapter]) -> None:
    """Call ``function`` on each chapter in two threads, experiments first; then raise errors."""
    chapters = sorted(chapters, key=lambda chapter: "scale" not in chapter.parameters)
    pool = ThreadPoolExecutor(2)
    try:
        futures = [pool.submit(function, chapter) for chapter in chapters]
        errors = [error for future in futures if (error := future.exception())]
    finally:
        pool.shutdown(cancel_futures=True)
    if len(errors) > 1:
        raise ChapterError("\n".join(map(str, errors)))
    if errors:
        raise errors[0]
