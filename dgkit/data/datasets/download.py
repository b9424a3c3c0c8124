"""Find data files in the data directory or the cache, or download and verify them."""

import gzip
import hashlib
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pooch
from tqdm import tqdm

from dgkit.data.paths import (
    DataDir,
    get_cache_directory,
    get_data_directory,
    make_cache_write_error,
)
from dgkit.errors import InputError

HOST = "https://raw.githubusercontent.com"


@dataclass(frozen=True)
class Source:
    """A directory of files at a pinned commit of a public repository."""

    folder: str
    repository_path: str
    checksums: dict[str, str]
    """Maps each file name to its SHA-256, or to ``gunzip:`` and the MD5 after decompression."""
    host: str = ""
    """The server's URL, if it is not GitHub's."""


@dataclass(frozen=True)
class Archive:
    """A zip file of a repository, with images laid out as ``domain/class/file``."""

    folder: str
    url: str
    path: str
    """The images' directory within the repository."""
    checksum: str
    """The SHA-256 of the lines that sha256sum prints for the images, sorted by path."""
    subset_checksum: str | None = None
    subset_group_size: int = 0
    """The number of images in each (domain, class) group of the subset."""


def fetch_files(
    source: Source, data_dir: DataDir = None, *, force_cache: bool = False
) -> dict[str, Path]:
    """Return ``{name: path}`` of the verified files. ``data_dir`` is never written.

    ``force_cache`` selects the download cache even if ``DGKIT_DATA`` is set.
    """
    data_directory = None if force_cache else get_data_directory(data_dir)
    directory = (data_directory or get_cache_directory()) / source.folder
    for name, checksum in source.checksums.items():
        path = directory / name
        url = f"{source.host or HOST}/{source.repository_path}/{path.name}"
        if _matches_checksum(path, checksum):
            continue
        if data_directory:
            reason = "fails its checksum" if path.exists() else "is missing"
            raise InputError(
                f"{path} {reason}. Put a copy of {url} there, or leave data_dir and "
                "DGKIT_DATA unset to have it downloaded."
            )
        _download_verified_file(url, path, checksum)
    return {name: directory / name for name in source.checksums}


def _matches_checksum(path: Path, checksum: str) -> bool:
    if not path.is_file():
        return False
    content = path.read_bytes()
    if checksum.startswith("gunzip:"):
        try:
            return checksum == f"gunzip:{hashlib.md5(gzip.decompress(content)).hexdigest()}"
        except (OSError, EOFError, zlib.error):
            return False
    return checksum == hashlib.sha256(content).hexdigest()


def _download_verified_file(url: str, path: Path, checksum: str) -> None:
    with download_temporary_file(url, path, f"save it as {path}") as temporary_path:
        if not _matches_checksum(temporary_path, checksum):
            raise InputError(f"The download of {url} fails its checksum; it was not kept.")
        temporary_path.replace(path)


@contextmanager
def download_temporary_file(url: str, path: Path, offline_hint: str) -> Iterator[Path]:
    """Download ``url`` into a temporary directory next to ``path``, and yield the file.

    ``offline_hint`` completes the error message if the download fails.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_directory = tempfile.TemporaryDirectory(dir=path.parent, prefix=".")
    except OSError as error:
        raise make_cache_write_error(path.parent, error) from error
    with temporary_directory:
        temporary_path = Path(temporary_directory.name, path.name)
        # pooch calls bool() on the bar, which requires a total, and then sets the real total.
        with tqdm(desc=path.name, total=1, unit="B", unit_scale=True, leave=False) as bar:
            try:
                downloader = pooch.HTTPDownloader(
                    progressbar=bar, chunk_size=2**16, timeout=30
                )
                downloader(url, str(temporary_path), None)
            except OSError as error:
                raise InputError(
                    f"Could not download {url} ({type(error).__name__}). If this machine is "
                    f"offline, fetch the file elsewhere and {offline_hint}."
                ) from error
        yield temporary_path
