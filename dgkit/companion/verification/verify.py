"""Re-execute the records under nbval, and fail on any difference."""

import os
import subprocess
import sys
import time

from dgkit.companion.chapters import Chapter
from dgkit.companion.execution.environment import get_kernel_environment
from dgkit.companion.execution.execute import run_on_chapters
from dgkit.errors import ChapterError


def verify_chapters(chapters: list[Chapter]) -> None:
    """Raise ``ChapterError`` unless each record matches its source and a fresh run.

    In that run, each exercise's check must also fail on the starter code.
    """
    if stale_names := [chapter.name for chapter in chapters if not chapter.is_recorded()]:
        raise ChapterError(
            f"The record of {', '.join(stale_names)} is missing or does not match its source. "
            "Run `dgkit build`, and commit the record."
        )
    run_on_chapters(_run_nbval, chapters)
    print(f"{len(chapters)} passed, 0 failed")


def _run_nbval(chapter: Chapter) -> None:
    path, start_time = chapter.record_path, time.perf_counter()
    command = [
        *(sys.executable, "-m", "pytest", path.name, "-x", "-q", "--color=no"),
        *("-c", os.devnull, "--rootdir=.", "--noconftest", "-p", "no:cacheprovider"),
        *("-p", "nbval.plugin", "-p", "dgkit.companion.verification"),
        *("--nbval", "--nbval-current-env", "--show-capture=no", "--disable-warnings"),
    ]
    pytest_isolation = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    environment = os.environ | get_kernel_environment(as_record=True) | pytest_isolation
    environment["DGKIT_BOOK"] = str(chapter.root)
    result = subprocess.run(
        command, cwd=path.parent, env=environment, capture_output=True, encoding="utf-8"
    )
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
        if "::Unsolved" in result.stdout:
            raise ChapterError(f"A check in {chapter.name} does not fail as it should.")
        raise ChapterError(f"{chapter.name} does not reproduce its record.")
    print(
        f"Verified {chapter.name} in {time.perf_counter() - start_time:.0f} s.", flush=True
    )
