"""Find an image data set in the data directory or the cache, or download and verify it."""

import hashlib
import shutil
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from dgkit.data.datasets.download import Archive, download_temporary_file
from dgkit.data.image_files import ImageFiles
from dgkit.data.images import scan_directory
from dgkit.data.paths import DataDir, get_cache_directory, get_data_directory
from dgkit.errors import InputError


def fetch_archive(
    archive: Archive,
    data_dir: DataDir = None,
    *,
    allow_subset: bool = False,
    force_cache: bool = False,
) -> Path:
    """Return the verified directory of images. ``data_dir`` is never written.

    ``force_cache`` selects the download cache even if ``DGKIT_DATA`` is set.
    """
    data_directory = None if force_cache else get_data_directory(data_dir)
    directory = (data_directory or get_cache_directory()) / archive.folder
    # DomainBed's directory for PACS is in upper case.
    if data_directory and not directory.exists():
        alternative = data_directory / archive.folder.upper()
        directory = alternative if alternative.exists() else directory
    offline_hint = f"extract its directory {archive.path or 'of images'} to {directory}"
    checksum = compute_checksum(directory)
    is_subset = checksum == archive.subset_checksum
    if checksum == archive.checksum or (is_subset and allow_subset):
        return directory
    if data_directory:
        reason = "fails its checksum" if checksum else "is missing"
        if is_subset:
            reason = (
                f"has only {archive.subset_group_size} images per (domain, class) group"
            )
        raise InputError(
            f"{directory} {reason}. Download {archive.url} and {offline_hint}, or leave "
            "data_dir and DGKIT_DATA unset to have it downloaded."
        )
    zip_path = directory.with_suffix(".zip")
    with download_temporary_file(archive.url, zip_path, offline_hint) as temporary_path:
        extracted = _extract_directory(temporary_path, archive.path)
        if extracted is None or compute_checksum(extracted) != archive.checksum:
            raise InputError(
                f"The download of {archive.url} fails its checksum; it was not kept."
            )
        # Another process may have finished the same download first.
        if compute_checksum(directory) != archive.checksum:
            shutil.rmtree(directory, ignore_errors=True)
            extracted.replace(directory)
    return directory


def compute_checksum(directory: Path) -> str:
    """Return the SHA-256 of the images and their names, or "" if ``directory`` is missing."""
    if not directory.is_dir():
        return ""
    paths = sorted(
        (path for path, reason in scan_directory(directory) if not reason),
        key=get_relative_name,
    )
    pairs = zip(ImageFiles(paths).digests(), map(get_relative_name, paths), strict=True)
    lines = "".join(f"{digest}  {name}\n" for digest, name in pairs)
    return hashlib.sha256(lines.encode()).hexdigest()


def get_relative_name(path: str | Path) -> str:
    """Return ``domain/class/file``."""
    return "/".join(Path(path).parts[-3:])


def _extract_directory(zip_path: Path, path: str) -> Path | None:
    """Extract the file beside itself, and return ``path`` under its top-level directory."""
    try:
        with ZipFile(zip_path) as content:
            content.extractall(zip_path.parent)
    except BadZipFile:
        return None
    return next(zip_path.parent.glob(f"*/{path}"), None)
