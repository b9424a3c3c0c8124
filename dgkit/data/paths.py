"""Resolve the data, cache and checkpoint directories."""

import os
from pathlib import Path

import pooch

from dgkit.errors import InputError

type DataDir = str | Path | None


def get_data_directory(data_dir: DataDir) -> Path | None:
    """Return ``data_dir``, else ``$DGKIT_DATA``, or ``None`` if neither is set."""
    directory = data_dir or os.environ.get("DGKIT_DATA")
    return Path(directory).expanduser() if directory else None


def get_cache_directory() -> Path:
    """Return the directory for downloads and features: ``$DGKIT_CACHE`` or the OS cache."""
    return Path(os.environ.get("DGKIT_CACHE") or pooch.os_cache("dgkit")).expanduser()


def make_cache_write_error(directory: Path, error: OSError) -> InputError:
    """Return the ``InputError`` for a cache directory that is full or read-only."""
    return InputError(
        f"Cannot write to {directory}: {error.strerror}. "
        "Set DGKIT_CACHE to another directory."
    )


def create_checkpoint_directory(checkpoint_dir: str | Path) -> Path:
    """Create and return ``checkpoint_dir``; raise before training if it is not writable."""
    try:
        path = Path(checkpoint_dir).expanduser()
        path.mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError) as error:
        raise InputError(
            f"checkpoint_dir must be a folder that can be written: {error}."
        ) from error
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write to {path}. Name another checkpoint_dir.")
    return path
