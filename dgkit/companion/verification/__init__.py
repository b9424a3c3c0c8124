"""Comparing a new run of a chapter with its record.

pytest loads this package as a plugin wherever dgkit is installed, so it imports nothing.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_configure(config: "pytest.Config") -> None:
    """Load ``nbval_plugin`` if nbval is active."""
    if config.getoption("nbval", False):
        config.pluginmanager.import_plugin(f"{__name__}.nbval_plugin")
