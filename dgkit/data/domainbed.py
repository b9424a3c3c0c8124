"""Load the five image data sets of DomainBed. Imports torch."""

from pathlib import Path
from typing import NamedTuple

from dgkit.data.datasets.manual_download import check_image_count, find_data_path
from dgkit.data.images import ImageData, load_image_folder
from dgkit.data.paths import DataDir
from dgkit.errors import InputError, check_choice


class Layout(NamedTuple):
    """The ``folder/domain/class/image`` layout that DomainBed's download script creates."""

    title: str
    folder: str
    domains: tuple[str, ...]
    classes: int
    image_count: int


LAYOUTS = {
    "pacs": Layout(
        "PACS", "PACS", ("art_painting", "cartoon", "photo", "sketch"), 7, 9_991
    ),
    "vlcs": Layout(
        "VLCS", "VLCS", ("Caltech101", "LabelMe", "SUN09", "VOC2007"), 5, 10_729
    ),
    "officehome": Layout(
        "OfficeHome", "office_home", ("Art", "Clipart", "Product", "Real World"), 65, 15_588
    ),
    "terra": Layout(
        "TerraIncognita",
        "terra_incognita",
        ("location_100", "location_38", "location_43", "location_46"),
        10,
        24_788,
    ),
    "domainnet": Layout(
        "DomainNet",
        "domain_net",
        ("clipart", "infograph", "painting", "quickdraw", "real", "sketch"),
        345,
        586_575,
    ),
}

# Since TerraIncognita's labels were revised, the script yields only 24,330 of its images.
_MIN_IMAGE_FRACTION = 0.98


def load_domainbed(
    name: str, data_dir: DataDir = None, size: int = 224, *, complete: bool = True
) -> ImageData:
    """Load one of DomainBed's image data sets lazily.

    Every image is decoded once for validation. As in DomainBed, truncated JPEG files are
    decoded partially. Other unreadable images are skipped with a warning.

    Parameters
    ----------
    name : {"pacs", "vlcs", "officehome", "terra", "domainnet"}
        Name of the data set.
    data_dir : str or Path, optional
        The directory passed to DomainBed's download script; by default ``$DGKIT_DATA``.
    size : int, default=224
        Height and width to which each image is resized, from 8 to 2,048 pixels. The aspect
        ratio is not preserved.
    complete : bool, default=True
        Require 98% of the published number of images. All domains and classes are
        required in either case.

    Returns
    -------
    ImageData
        A :class:`~dgkit.data.DomainData` whose ``X`` is an ``ImageFiles``.

    References
    ----------
    Gulrajani and Lopez-Paz, 2021. In Search of Lost Domain Generalization. ICLR.
    """
    root, layout = find_domainbed(name, data_dir), LAYOUTS[name]
    data = load_image_folder(root, size, skip_broken=True, allow_truncated=True)
    counts = len(data.domain_names), len(set(data.y))
    if counts != (len(layout.domains), layout.classes):
        raise InputError(
            f"{root} has images of {counts[0]} domains and {counts[1]} classes; {layout.title} "
            f"has {len(layout.domains)} and {layout.classes}."
        )
    if complete:
        check_image_count(root, len(data), layout.image_count, _MIN_IMAGE_FRACTION)
    return data


def find_domainbed(name: str, data_dir: DataDir = None) -> Path:
    """Return the data set's directory after checking its subdirectories; open no image."""
    check_choice("data set", name, LAYOUTS)
    layout = LAYOUTS[name]
    root = find_data_path(
        layout.title, data_dir, *dict.fromkeys([layout.folder, layout.folder.lower()])
    )
    for domain in layout.domains:
        if not (root / domain).is_dir():
            raise InputError(
                f"{layout.title} is incomplete: expected the directory {root / domain}."
            )
        class_count = sum(path.is_dir() for path in (root / domain).glob("[!.]*"))
        if class_count != layout.classes:
            raise InputError(
                f"{root / domain} has {class_count} subdirectories; {layout.title} has one "
                f"for each of {layout.classes} classes."
            )
    return root
