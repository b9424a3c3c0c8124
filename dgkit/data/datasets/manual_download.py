"""Locate and validate data sets that the user downloads manually."""

from pathlib import Path

from dgkit.data.paths import DataDir, get_data_directory
from dgkit.errors import InputError


def find_data_path(title: str, data_dir: DataDir, *relative_paths: str) -> Path:
    """Return the first of ``relative_paths`` that exists in ``data_dir`` or ``$DGKIT_DATA``."""
    directory = get_data_directory(data_dir)
    if directory is None:
        raise InputError(
            f"{title} cannot be downloaded for you: set data_dir to a directory that "
            f"contains {relative_paths[0]}."
        )
    for relative_path in relative_paths:
        if (directory / relative_path).exists():
            return directory / relative_path
    alternatives = "".join(
        f" or {directory / relative_path}" for relative_path in relative_paths[1:]
    )
    raise InputError(
        f"{title} is missing: expected {directory / relative_paths[0]}{alternatives}."
    )


def check_image_count(
    path: Path, actual_count: int, expected_count: int, min_fraction: float = 1
) -> None:
    """Raise ``InputError`` if ``actual_count < min_fraction * expected_count``."""
    if actual_count < min_fraction * expected_count:
        raise InputError(
            f"{path} is incomplete: found {actual_count:,} images, expected {expected_count:,}."
        )
