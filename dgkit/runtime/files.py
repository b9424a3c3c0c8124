"""Atomic file writes."""

import os
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes, *, is_resumable: bool = False) -> None:
    """Write ``content`` to ``path``; an interruption leaves the old or the complete new file.

    An ``OSError`` names ``path``. With ``is_resumable``, it also says that a rerun resumes.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    except OSError as error:
        resume_hint = " (saved work is kept, and a rerun resumes from it)" * is_resumable
        raise OSError(
            error.errno, f"{error.strerror or error}{resume_hint}", str(path)
        ) from error
    finally:
        if os.path.lexists(temporary_path):
            temporary_path.unlink()
