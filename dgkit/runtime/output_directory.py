"""Write results without overwriting user files or losing an earlier result."""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from dgkit.errors import InputError
from dgkit.runtime.files import write_atomically


def check_writable(path: Path) -> None:
    """Raise ``InputError`` if the directory ``path`` cannot be created or written to.

    The directory is not created.
    """
    existing_ancestor = next(p for p in (path, *path.absolute().parents) if p.exists())
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise InputError(
            f"Cannot write to {path}: {existing_ancestor} is not a writable directory."
        )


class OutputDirectory:
    """An output directory in which a job replaces only its own unmodified files.

    A hidden manifest stores the SHA-256 of the files that ``job`` wrote. ``is_resumable`` means
    that a rerun reuses the computation behind them.
    """

    def __init__(self, path: Path, job: str, *, is_resumable: bool = False):
        self.path = path
        self._write_file = partial(write_atomically, is_resumable=is_resumable)
        self._manifest_path = path / f".dgkit-{job}.json"
        check_writable(path)

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Raise ``InputError`` if writing ``names`` would overwrite a user's file or edit."""
        if user_files := self._find_user_files(names):
            raise InputError(
                f"{self.path / user_files[0]} was not written by this command, or was changed "
                "since. Move it, or choose another `out=`."
            )

    def write_files(
        self, files: dict[str, bytes], *, skip_changed: bool = False
    ) -> list[str]:
        """Write ``files``, and remove the unmodified files that only an earlier run wrote.

        A file that the user created or modified raises ``InputError``. With ``skip_changed``,
        it is skipped instead, and the skipped names are returned.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path / ".dgkit.lock"):  # Another command may be writing.
            skipped = self._find_user_files(files) if skip_changed else []
            files = {name: files[name] for name in files if name not in skipped}
            self.check_replaceable(files)
            self._replace_files(files)
        return skipped

    def _find_user_files(self, names: Iterable[str]) -> list[str]:
        manifest = _read_manifest(self._manifest_path)
        return [
            name
            for name in names
            if (self.path / name).exists() and not self._is_unmodified(name, manifest)
        ]

    def _replace_files(self, files: dict[str, bytes]) -> None:
        old_manifest = _read_manifest(self._manifest_path)
        new_manifest = {name: _compute_digests(name, files[name]) for name in files}
        # Until the last file is written, the manifest accepts both digests of each file.
        self._write_manifest(
            {
                k: old_manifest.get(k, []) + new_manifest.get(k, [])
                for k in old_manifest | new_manifest
            }
        )
        for name, content in files.items():
            self._write_file(self.path / name, content)
        for name in old_manifest.keys() - new_manifest.keys():
            is_inside = (self.path / name).resolve().is_relative_to(self.path.resolve())
            if is_inside and self._is_unmodified(name, old_manifest):
                (self.path / name).unlink()
        self._write_manifest(new_manifest)

    def _is_unmodified(self, name: str, manifest: dict[str, list[str]]) -> bool:
        path = self.path / name
        digests = _compute_digests(name, path.read_bytes()) if path.is_file() else []
        return not set(digests).isdisjoint(manifest.get(name, []))

    def _write_manifest(self, files: dict[str, list[str]]) -> None:
        self._write_file(
            self._manifest_path, json.dumps({"format": 1, "files": files}).encode()
        )


def list_recorded_files(path: Path, job_pattern: str) -> set[str]:
    """Return the names of the files in ``path`` that the jobs matching a glob pattern wrote."""
    manifests = map(_read_manifest, path.glob(f".dgkit-{job_pattern}.json"))
    return {name for manifest in manifests for name in manifest}


def _read_manifest(path: Path) -> dict[str, list[str]]:
    try:
        return json.loads(path.read_bytes())["files"]
    except (FileNotFoundError, ValueError, KeyError):
        return {}


def _compute_digests(name: str, content: bytes) -> list[str]:
    """Return the SHA-256 of ``content`` and, for a notebook, that of its sources and outputs.

    Jupyter's autosave rewrites the metadata of a notebook that was only opened.
    """
    contents = [content]
    if name.endswith(".ipynb"):
        from nbformat.v4 import reads

        with suppress(ValueError, AttributeError, TypeError):
            cells = [(cell.source, cell.get("outputs")) for cell in reads(content).cells]
            contents.append(json.dumps(cells, sort_keys=True).encode())
    return [hashlib.sha256(item).hexdigest() for item in contents]
