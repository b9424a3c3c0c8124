"""Launch the system's Chromium through Playwright."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dgkit.errors import ChapterError, InputError

if TYPE_CHECKING:
    from playwright.sync_api import Browser

_EXECUTABLE_NAMES = ("chromium", "chromium-browser", "google-chrome")


def find_chromium() -> str:
    """Return the executable that ``CHROMIUM`` names, or else the first one on ``PATH``."""
    configured_name = os.environ.get("CHROMIUM")
    for name in [configured_name] if configured_name else _EXECUTABLE_NAMES:
        if path := shutil.which(name):
            return path
    if configured_name:
        raise InputError(f"CHROMIUM is {configured_name!r}, which is not an executable.")
    raise InputError("Install Chromium or Chrome, or put its path in CHROMIUM.")


@contextmanager
def launch_chromium() -> Iterator["Browser"]:
    """Yield a headless browser, and close it on exit."""
    from playwright.sync_api import Error, sync_playwright

    path = find_chromium()
    with sync_playwright() as playwright:
        try:
            yield playwright.chromium.launch(executable_path=path)
        except Error as error:
            raise ChapterError(f"{path} failed: {error.message.splitlines()[0]}") from error
