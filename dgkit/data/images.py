"""Load image directories laid out as ``domain/class/image``. Imports torch."""

import os
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dgkit.data.dataset import DomainData
from dgkit.data.image_files import SUFFIXES, ImageFiles
from dgkit.errors import InputError

_SYSTEM_FILE_NAMES = frozenset(["__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"])


@dataclass(frozen=True, eq=False)
class ImageData(DomainData):
    """A :class:`~dgkit.data.DomainData` whose ``X`` is a lazily decoded ``ImageFiles``."""

    skipped: tuple[tuple[str, str], ...] = ()
    """``(path, reason)`` for each file or directory that the loader skipped."""

    def _convert_features(self) -> Any:
        return self.X


def load_image_folder(
    folder: str | Path,
    size: int = 224,
    *,
    skip_broken: bool = False,
    allow_truncated: bool = False,
    check: bool = True,
    bit_depth: int | None = None,
) -> ImageData:
    """Load the images in ``folder/domain/class/``, labeled by directory name.

    Hidden entries and the metadata files of macOS and Windows are ignored. Other non-image
    files and empty directories cause a warning, and are listed in ``skipped``.

    Parameters
    ----------
    folder : str or Path
        Root directory, with one subdirectory per domain.
    size : int, default=224
        Height and width to which each image is resized, from 8 to 2,048 pixels. The aspect
        ratio is not preserved.
    skip_broken : bool, default=False
        Skip unreadable images with a warning, instead of raising ``InputError``.
    allow_truncated : bool, default=False
        Decode truncated JPEG files, as DomainBed does.
    check : bool, default=True
        Decode every image now. If False, an unreadable image raises on first access.
    bit_depth : int, optional
        The number of bits that 16-bit files use. By default it is inferred from all the
        images. For new images, pass the training set's ``X.bit_depth``.

    Returns
    -------
    ImageData
        A :class:`~dgkit.data.DomainData` whose ``X`` is an ``ImageFiles``, with the
        additional attribute ``skipped``.
    """
    root = Path(folder).expanduser().absolute()
    entries = dict(scan_directory(root))
    paths = [path for path, reason in entries.items() if not reason]
    skipped = {str(path): reason for path, reason in entries.items() if reason}
    _check_path_depth(root, paths)
    # macOS decomposes accents in file names (NFD), and other systems compose them (NFC).
    names = [[unicodedata.normalize("NFC", part) for part in p.parts[-3:]] for p in paths]
    table = pd.DataFrame(names, columns=["domain", "label", "file"], dtype=object)
    table = table.sort_values(list(table))
    _check_class_spellings(root, table)
    files = ImageFiles(paths, size, allow_truncated=allow_truncated, bit_depth=bit_depth)[
        table.index.to_numpy()
    ]
    unreadable = files.find_unreadable_files() if check or skip_broken else {}
    if unreadable and not skip_broken:
        raise InputError(
            f"{len(unreadable)} of the images in {root} cannot be read: "
            f"{_format_reasons(root, list(unreadable.items()))}. Repair or remove them, "
            "or enable skipping of broken images."
        )
    excluded = tuple((unreadable | skipped).items())
    if len(unreadable) == len(files):
        details = f" Skipped: {_format_reasons(root, excluded)}." if excluded else ""
        raise InputError(f"{root} contains no images at domain/class/image.{details}")
    if excluded:
        warnings.warn(
            f"Left out {len(excluded)} of the files and folders in {root}: "
            f"{_format_reasons(root, excluded)}.",
            stacklevel=2,
        )
    y, domains = (table[column].to_numpy(str) for column in ("label", "domain"))
    return ImageData(files, y, domains, skipped=excluded)[
        ~np.isin(files.paths, list(unreadable))
    ]


def scan_directory(directory: Path) -> Iterator[tuple[Path, str]]:
    """Yield ``(image_path, "")`` or ``(other_path, reason)``, recursively and sorted."""
    try:
        with os.scandir(directory) as iterator:
            entries = [
                (entry.name, entry.is_dir())
                for entry in iterator
                if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_FILE_NAMES
            ]
    except OSError as error:
        raise InputError(
            f"Cannot read the directory {directory}: {error.strerror}."
        ) from error
    if not entries:
        yield directory, "an empty folder"
    for name, is_directory in sorted(entries):
        path = directory / name
        if is_directory:
            yield from scan_directory(path)
        else:
            yield path, "" if path.suffix.lower() in SUFFIXES else "not a known image type"


def _check_path_depth(root: Path, paths: list[Path]) -> None:
    for image in (path for path in paths if len(path.parts) != len(root.parts) + 3):
        hint = (
            f"Did you mean the directory {image.parents[2]}?"
            if len(image.parts) > len(root.parts) + 3
            else "Create one directory per domain, with one subdirectory per class."
        )
        raise InputError(
            f"Images in {root} must be at domain/class/image, but found "
            f"{image.relative_to(root)}. {hint}"
        )


def _check_class_spellings(root: Path, table: pd.DataFrame) -> None:
    """Raise if domains spell a class differently (``Dog``, ``dog``), unless one has both."""
    class_domains = table.groupby("label")["domain"].agg(set)
    for _, variants in class_domains.groupby(lambda name: name.casefold().strip()):
        for first, second in combinations(variants.index, 2):
            if class_domains[first].isdisjoint(class_domains[second]):
                raise InputError(
                    f"In {root}, {min(class_domains[first])} has the class {first!r} and "
                    f"{min(class_domains[second])} has {second!r}. Use one spelling, or they "
                    "would count as two classes."
                )


def _format_reasons(root: Path, reasons: Sequence[tuple[str, str]]) -> str:
    descriptions = [
        f"{Path(path).relative_to(root)} ({reason})" for path, reason in reasons[:3]
    ]
    return ", ".join(descriptions) + (
        f" and {len(reasons) - 3} more" if reasons[3:] else ""
    )
