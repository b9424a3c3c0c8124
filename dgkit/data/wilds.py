"""Load four WILDS data sets from their published directory layouts. Imports torch."""

import csv
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dgkit.data.dataset import DomainData
from dgkit.data.datasets.manual_download import check_image_count, find_data_path
from dgkit.data.image_files import ImageFiles
from dgkit.data.images import ImageData
from dgkit.data.paths import DataDir
from dgkit.errors import InputError, check_choice

_AMAZON_SPLITS = dict(enumerate(["train", "val", "id_val", "test", "id_test"])) | {
    11: "val_unlabeled",
    12: "test_unlabeled",
    13: "extra_unlabeled",
}


@dataclass(frozen=True)
class Wilds:
    """The samples of a WILDS data set, with their metadata."""

    data: DomainData
    """``X`` is an ``ImageFiles``; for Amazon, a DataFrame with the column ``text``."""
    metadata: pd.DataFrame
    """One row per sample: ``y``, ``domain``, the official ``split``, and extra columns."""
    folder: Path

    def split(self, *names: str) -> DomainData:
        """Return the samples of the named splits, such as "train", "id_val", "val", "test"."""
        available_splits = self.metadata.split.unique()
        for name in names:
            check_choice(f"split of {self.folder.name}", name, available_splits)
        return self.data[self.metadata.split.isin(names).to_numpy()]


def load_wilds(
    name: str, data_dir: DataDir = None, size: int | None = None, *, complete: bool = True
) -> Wilds:
    """Load a directory created by ``wilds.get_dataset(name, download=True)``.

    No image is opened.

    ============ ===================== ================= =======================
    Name         Directory             Domain            Extra metadata
    ============ ===================== ================= =======================
    camelyon17   ``camelyon17_v1.0``   hospital          ``patient``, ``slide``
    fmow         ``fmow_v1.1``         region and year   ``region``, ``year``
    iwildcam     ``iwildcam_v2.0``     camera            ``image_id``
    amazon       ``amazon_v2.1``       reviewer
    ============ ===================== ================= =======================

    The splits ``val`` and ``test`` are from new domains, and ``id_val`` and ``id_test`` from
    the domains of ``train``. FMoW's sequestered samples are excluded, and those in no
    official split are in ``unused``. Amazon keeps its ``*_unlabeled`` splits, whose ratings
    are in the file.

    Parameters
    ----------
    name : {"camelyon17", "fmow", "iwildcam", "amazon"}
        Name of the data set.
    data_dir : str or Path, optional
        Directory that contains the data set; by default ``$DGKIT_DATA``.
    size : int, optional
        Height and width of the images. By default 96 for Camelyon17, 224 for FMoW and 448
        for iWildCam, as in WILDS.
    complete : bool, default=True
        Raise ``InputError`` if there are fewer training images than published.

    Returns
    -------
    Wilds
        ``data`` has all samples, ``metadata`` has one row per sample, and
        ``split(*names)`` selects official splits.

    References
    ----------
    Koh et al. (2021). WILDS: A Benchmark of in-the-Wild Distribution Shifts. ICML, PMLR 139.
    """
    check_choice("WILDS data set", name, LAYOUTS)
    layout = LAYOUTS[name]
    directory = find_data_path(layout.title, data_dir, layout.folder)
    table = layout.read(directory).reset_index(drop=True)
    y, domains = table.y.to_numpy(), table.domain.to_numpy()
    if "text" in table:
        return Wilds(DomainData(table.pop("text").to_frame(), y, domains), table, directory)
    if complete:
        check_image_count(
            directory, int((table.split == "train").sum()), layout.training_image_count
        )
    paths = f"{directory}/" + table.pop("file")
    if missing := [path for path in paths if not os.path.exists(path)]:  # noqa: PTH110
        raise InputError(
            f"{layout.title} lacks {len(missing):,} of its images, such as {missing[0]}."
        )
    files = ImageFiles(paths, size or layout.size)
    return Wilds(ImageData(files, y, domains), table, directory)


def _read_camelyon17(directory: Path) -> pd.DataFrame:
    columns = ["patient", "node", "x_coord", "y_coord", "tumor", "slide", "center", "split"]
    metadata = _read_csv(directory / "metadata.csv", columns, dtype={"patient": str})
    slide = "patient_" + metadata.patient + "_node_" + metadata.node.astype(str)
    coordinates = (
        "_x_" + metadata.x_coord.astype(str) + "_y_" + metadata.y_coord.astype(str)
    )
    # The split column covers all hospitals. Hospitals 1 and 2 are then held out entirely.
    in_distribution_split = metadata.split.map({0: "train", 1: "id_val"})
    return metadata[["patient", "slide"]].assign(
        y=metadata.tumor,
        domain=metadata.center,
        split=metadata.center.map({1: "val", 2: "test"}).fillna(in_distribution_split),
        file="patches/" + slide + "/patch_" + slide + coordinates + ".png",
    )


def _read_fmow(directory: Path) -> pd.DataFrame:
    path = directory / "rgb_metadata.csv"
    metadata = _read_csv(path, ["split", "category", "timestamp", "country_code"])
    countries = _read_csv(directory / "country_code_mapping.csv", ["alpha-3", "region"])
    regions = dict(countries.dropna()[["alpha-3", "region"]].to_numpy())
    region = metadata.country_code.map(regions).fillna("Other")
    with _translate_read_errors(path):
        year = pd.to_datetime(metadata.timestamp, format="ISO8601", utc=True).dt.year
    in_distribution_split = metadata.split.map(
        {"train": "train", "val": "id_val", "test": "id_test"}
    )
    split = np.select(
        [
            year < 2013,
            (year < 2016) & (metadata.split == "val"),
            (year >= 2016) & (metadata.split == "test"),
        ],
        [in_distribution_split, "val", "test"],
        "unused",
    )
    table = pd.DataFrame({"region": region, "year": year, "y": metadata.category}).assign(
        domain=region + " " + year.astype(str),
        split=split,
        # Images are numbered by row index, including the sequestered rows.
        file="images/rgb_img_" + metadata.index.astype(str) + ".png",
    )
    return table[metadata.split != "seq"]


def _read_iwildcam(directory: Path) -> pd.DataFrame:
    columns = ["split", "location_remapped", "y", "filename", "image_id"]
    metadata = _read_csv(directory / "metadata.csv", columns, dtype={"image_id": str})
    # The images of every split are in train/.
    return metadata[["image_id", "y", "split"]].assign(
        domain=metadata.location_remapped, file="train/" + metadata.filename
    )


def _read_amazon(directory: Path) -> pd.DataFrame:
    path = directory / "reviews.csv"
    split = _read_csv(directory / "splits" / "user.csv", ["split"]).split.map(
        _AMAZON_SPLITS
    )
    dtypes = {"reviewerID": str, "reviewText": str, "overall": float}
    # na_filter=False keeps "NA" and empty reviews as text.
    options = {"na_filter": False, "quoting": csv.QUOTE_NONNUMERIC, "chunksize": 500_000}
    chunks, review_count = [], 0
    with (
        _translate_read_errors(path),
        pd.read_csv(path, usecols=list(dtypes), dtype=dtypes, **options) as reader,
    ):
        for chunk in reader:
            chunks.append(chunk[split.reindex(chunk.index).notna()])
            review_count += len(chunk)
    if review_count != len(split):
        raise InputError(
            f"{path} has {review_count:,} reviews, and splits/user.csv {len(split):,}."
        )
    reviews = pd.concat(chunks)
    return pd.DataFrame(
        {
            "text": reviews.reviewText,
            "y": reviews.overall.astype(int),
            "domain": reviews.reviewerID,
        }
    ).assign(split=split)


def _read_csv(path: Path, columns: list[str], **options: object) -> pd.DataFrame:
    with _translate_read_errors(path):
        return pd.read_csv(path, usecols=columns, **options)


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing; it is part of the WILDS download.") from error
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"{path} does not match the WILDS format: {reason}") from error


@dataclass(frozen=True)
class Layout:
    """The directory name, metadata reader and published sizes of a WILDS data set."""

    title: str
    folder: str
    read: Callable[[Path], pd.DataFrame]
    size: int = 0
    training_image_count: int = 0


LAYOUTS = {
    "camelyon17": Layout("Camelyon17", "camelyon17_v1.0", _read_camelyon17, 96, 302_436),
    "fmow": Layout("FMoW", "fmow_v1.1", _read_fmow, 224, 76_863),
    "iwildcam": Layout("iWildCam", "iwildcam_v2.0", _read_iwildcam, 448, 129_809),
    "amazon": Layout("Amazon", "amazon_v2.1", _read_amazon),
}
