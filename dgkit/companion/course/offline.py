"""Collect all of the book's downloads in one directory, for use as ``DGKIT_DATA``."""

import filecmp
import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from dgkit.data.datasets import registry
from dgkit.data.datasets.archives import fetch_archive
from dgkit.data.datasets.download import Archive, Source, fetch_files
from dgkit.data.paths import get_data_directory
from dgkit.errors import InputError
from dgkit.neural.pretrained import DEFAULT_BACKBONE, Pretrained
from dgkit.runtime.files import write_atomically

BACKBONE = "backbone"
REPLICATION_DATASETS = (
    registry.OFFICE_CALTECH_IMAGES.folder,
    registry.CIFAR10_IMAGES.folder,
)

FileLocator = Callable[[Path | None], dict[str, Path]]
"""Return verified files by relative path: from the given data directory, or else downloaded."""


def get_dataset_locators() -> dict[str, FileLocator]:
    """Return the locator of each downloadable dataset, by the name of its directory."""
    return {
        value.folder: partial(_locate_files, value)
        for value in vars(registry).values()
        if isinstance(value, Source | Archive)
    }


def export_dataset(name: str, output_directory: Path) -> None:
    """Copy a dataset to ``output_directory`` from ``DGKIT_DATA``, the cache, or a download."""
    locate_files = get_dataset_locators()[name]
    for directory in filter(None, (output_directory, get_data_directory(None))):
        with suppress(InputError):
            files = locate_files(directory)
            break
    else:
        files = locate_files(None)
    _copy_missing_files(files, output_directory)
    try:
        locate_files(output_directory)
    except InputError:
        raise InputError(
            f"{output_directory / name} also holds files of your own. Move them, or "
            "choose another --out."
        ) from None


def export_backbone(output_directory: Path, name: str = DEFAULT_BACKBONE) -> None:
    """Save a backbone for ``Pretrained(name)`` to load with ``DGKIT_DATA=output_directory``."""
    relative_path = Path("backbones", name)
    with suppress(InputError):
        Pretrained((output_directory / relative_path).resolve())
        return
    backbone = Pretrained(name)
    with tempfile.TemporaryDirectory() as temporary_directory:
        backbone.model.save_pretrained(temporary_directory)
        normalization = {"image_mean": backbone.mean, "image_std": backbone.std}
        text = json.dumps(
            {key: value.flatten().tolist() for key, value in normalization.items()}
        )
        Path(temporary_directory, "preprocessor_config.json").write_text(
            text, encoding="utf-8"
        )
        _copy_missing_files(
            {
                str(relative_path / path.name): path
                for path in Path(temporary_directory).iterdir()
            },
            output_directory,
        )


def _locate_files(source: Source | Archive, directory: Path | None) -> dict[str, Path]:
    if isinstance(source, Source):
        files = fetch_files(source, directory, force_cache=not directory)
        return {f"{source.folder}/{name}": path for name, path in files.items()}
    root = fetch_archive(source, directory, allow_subset=True, force_cache=not directory)
    return {str(path.relative_to(root.parent)): path for path in root.glob("*/*/*.*")}


def _copy_missing_files(files: dict[str, Path], output_directory: Path) -> None:
    """Copy the missing files. If an existing file differs, raise before any is written."""
    missing = {
        name: path for name, path in files.items() if not (output_directory / name).exists()
    }
    for name in sorted(files.keys() - missing.keys()):
        if not filecmp.cmp(files[name], output_directory / name, shallow=False):
            raise InputError(
                f"{output_directory / name} is not the published file. Move it, or "
                "choose another --out."
            )
    for name, path in missing.items():
        write_atomically(output_directory / name, path.read_bytes())
