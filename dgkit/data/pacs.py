"""PACS: photographs, art paintings, cartoons and sketches. This module imports torch."""

import hashlib

import numpy as np
import pandas as pd

from dgkit.data.datasets import registry
from dgkit.data.datasets.archives import fetch_archive, get_relative_name
from dgkit.data.images import ImageData, load_image_folder
from dgkit.data.paths import DataDir
from dgkit.errors import check_number


def load_pacs(
    size: int = 224, per_cell: int | None = None, data_dir: DataDir = None
) -> ImageData:
    """Load PACS: 9,991 images of seven classes in four domains.

    Parameters
    ----------
    size : int, default=224
        Height and width to which each image is resized, from 8 to 2,048 pixels. The aspect
        ratio is not preserved.
    per_cell : int, optional
        Maximum number of images per (domain, class) group. Those whose path
        ``domain/class/file`` has the smallest SHA-256 are kept. The smallest group has 80.
    data_dir : str or Path, optional
        Directory with one subdirectory per data set; by default ``$DGKIT_DATA``. If
        neither is set, the files are downloaded once into the cache.
        The subdirectory ``pacs`` may contain all images, or only those of ``per_cell=80``.

    Returns
    -------
    ImageData
        A :class:`~dgkit.data.DomainData` whose ``X`` is an ``ImageFiles``.

    References
    ----------
    Li, Yang, Song and Hospedales (2017). Deeper, Broader and Artier Domain Generalization.
    ICCV.
    """
    if per_cell is not None:
        check_number("per_cell", per_cell, 1, integer=True)
    allow_subset = per_cell is not None and per_cell <= registry.PACS.subset_group_size
    directory = fetch_archive(registry.PACS, data_dir, allow_subset=allow_subset)
    data = load_image_folder(directory, size, check=False)
    if per_cell is None:
        return data
    hashes = pd.Series(
        [
            hashlib.sha256(get_relative_name(path).encode()).hexdigest()
            for path in data.X.paths
        ]
    ).sort_values()
    ranks = hashes.groupby([data.domains[hashes.index], data.y[hashes.index]]).cumcount()
    return data[np.sort(ranks.index[ranks < per_cell])]
