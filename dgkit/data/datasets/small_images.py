"""Load CIFAR-10, CIFAR-10-C, SVHN and MNIST from their published file formats.

Each loader returns uint8 images with axes (..., channels, height, width), and labels from
0 to 9.
"""

import gzip
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from dgkit.data.datasets import registry
from dgkit.data.datasets.download import fetch_files
from dgkit.data.datasets.manual_download import check_image_count, find_data_path
from dgkit.data.paths import DataDir, get_data_directory
from dgkit.errors import InputError, check_choice

type LabeledImages = tuple[np.ndarray, np.ndarray]

SEVERITY_COUNT = 5
_SPLITS = ("train", "test")
_RGB_SHAPE = (3, 32, 32)


def load_cifar10(
    split: str = "train", data_dir: DataDir = None, *, complete: bool = True
) -> LabeledImages:
    """Load CIFAR-10 from ``cifar-10-batches-bin`` or ``cifar-10-batches-py``.

    The latter contains pickles, which are only allowed to construct NumPy arrays.

    Parameters
    ----------
    split : {"train", "test"}, default="train"
        The split to load.
    data_dir : str or Path, optional
        Directory that contains the data set; by default ``$DGKIT_DATA``.
    complete : bool, default=True
        Raise ``InputError`` if there are fewer images than in the published data set.

    Returns
    -------
    X : ndarray of shape (n_samples, 3, 32, 32)
        uint8 images.
    y : ndarray of shape (n_samples,)
        Labels from 0 to 9.

    References
    ----------
    Krizhevsky (2009). Learning Multiple Layers of Features from Tiny Images. Technical
    report, University of Toronto.
    """
    check_choice("split", split, _SPLITS)
    directory = find_data_path(
        "CIFAR-10", data_dir, "cifar-10-batches-bin", "cifar-10-batches-py"
    )
    names = [f"data_batch_{i}" for i in range(1, 6)] if split == "train" else ["test_batch"]
    parse, suffix = (
        (_parse_cifar_binary, ".bin")
        if directory.name.endswith("bin")
        else (_parse_cifar_pickle, "")
    )
    return _concatenate_batches(
        [
            _read_validated_images(
                "CIFAR-10",
                parse,
                _RGB_SHAPE,
                10_000 * complete,
                directory / f"{name}{suffix}",
            )
            for name in names
        ]
    )


def load_cifar10_c(
    corruption: str = "gaussian_noise", data_dir: DataDir = None, *, complete: bool = True
) -> LabeledImages:
    """Load one corruption of CIFAR-10-C from the directory ``CIFAR-10-C``.

    Sample i at every severity is a corrupted copy of CIFAR-10's *test* image i. To avoid
    leakage, never split the copies at random, and never train on a copy of an image that
    you test on.

    Parameters
    ----------
    corruption : str, default="gaussian_noise"
        Name of the ``.npy`` file, without the suffix.
    data_dir : str or Path, optional
        Directory that contains the data set; by default ``$DGKIT_DATA``.
    complete : bool, default=True
        Raise ``InputError`` if there are fewer images than in the published data set.

    Returns
    -------
    X : ndarray of shape (5, n_samples, 3, 32, 32)
        uint8 images at five severities, in increasing order.
    y : ndarray of shape (n_samples,)
        Labels from 0 to 9, the same at every severity.

    References
    ----------
    Hendrycks and Dietterich (2019). Benchmarking Neural Network Robustness to Common
    Corruptions and Perturbations. ICLR.
    """
    directory = find_data_path("CIFAR-10-C", data_dir, "CIFAR-10-C")
    files = directory / f"{corruption}.npy", directory / "labels.npy"
    X, y = _read_validated_images(
        "CIFAR-10-C", _parse_npy_files, _RGB_SHAPE, 50_000 * complete, *files
    )
    labels = y[: len(y) // SEVERITY_COUNT]
    if not np.array_equal(y, np.tile(labels, SEVERITY_COUNT)):
        raise InputError(f"{files[1]} must contain the same labels repeated five times.")
    return X.reshape(SEVERITY_COUNT, -1, *_RGB_SHAPE), labels


def load_svhn(
    split: str = "train", data_dir: DataDir = None, *, complete: bool = True
) -> LabeledImages:
    """Load SVHN's cropped digits from ``svhn/{split}_32x32.mat`` or ``{split}_32x32.mat``.

    Parameters
    ----------
    split : {"train", "test"}, default="train"
        The split to load.
    data_dir : str or Path, optional
        Directory that contains the data set; by default ``$DGKIT_DATA``.
    complete : bool, default=True
        Raise ``InputError`` if there are fewer images than in the published data set.

    Returns
    -------
    X : ndarray of shape (n_samples, 3, 32, 32)
        uint8 images.
    y : ndarray of shape (n_samples,)
        Digits from 0 to 9. The files' label 10 is mapped to 0.

    References
    ----------
    Netzer et al. (2011). Reading Digits in Natural Images with Unsupervised Feature
    Learning. NeurIPS Workshop on Deep Learning and Unsupervised Feature Learning.
    """
    check_choice("split", split, _SPLITS)
    name = f"{split}_32x32.mat"
    path = find_data_path("SVHN", data_dir, f"svhn/{name}", name)
    expected_count = 73_257 if split == "train" else 26_032
    return _read_validated_images(
        "SVHN", _parse_mat_file, _RGB_SHAPE, expected_count * complete, path
    )


def load_mnist(data_dir: DataDir = None, *, complete: bool = True) -> LabeledImages:
    """Load all 70,000 MNIST digits from the four ``.gz`` files.

    The files are in ``MNIST/raw``, or in ``MNIST/MNIST/raw`` if DomainBed downloaded them.
    Without a data directory, they are downloaded once into the cache.

    Parameters
    ----------
    data_dir : str or Path, optional
        Directory that contains the data set; by default ``$DGKIT_DATA``.
    complete : bool, default=True
        Raise ``InputError`` if there are fewer images than in the published data set.

    Returns
    -------
    X : ndarray of shape (n_samples, 1, 28, 28)
        uint8 images: the training split, then the test split.
    y : ndarray of shape (n_samples,)
        Digits from 0 to 9.

    References
    ----------
    LeCun, Cortes and Burges (2010). MNIST Handwritten Digit Database. Online.
    """
    if get_data_directory(data_dir):
        directory = find_data_path("MNIST", data_dir, "MNIST/raw", "MNIST/MNIST/raw")
    else:
        directory = next(iter(fetch_files(registry.MNIST).values())).parent
    suffixes = "images-idx3-ubyte.gz", "labels-idx1-ubyte.gz"
    return _concatenate_batches(
        [
            _read_validated_images(
                "MNIST",
                _parse_idx_files,
                (1, 28, 28),
                expected_count * complete,
                *(directory / f"{split}-{suffix}" for suffix in suffixes),
            )
            for split, expected_count in (("train", 60_000), ("t10k", 10_000))
        ]
    )


def _read_validated_images(
    title: str,
    parse: Callable[..., LabeledImages],
    shape: tuple,
    min_count: int,
    *paths: Path,
) -> LabeledImages:
    """Return ``parse(*paths)`` after validating the dtype, shape, labels and image count."""
    for path in paths:
        if not path.is_file():
            raise InputError(f"{title} is incomplete: expected {path}.")
    location = " with ".join(map(str, paths))
    try:
        X, y = parse(*paths)
    except (
        *(OSError, EOFError, LookupError, TypeError, ValueError),
        *(MatReadError, pickle.UnpicklingError, zlib.error),
    ) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{location} is not a valid {title} file: {cause}") from error
    if (
        X.dtype != np.uint8
        or X.shape != (y.size, *shape)
        or not np.isin(y, range(10)).all()
    ):
        raise InputError(
            f"{location} is not a valid {title} file: expected uint8 images, {shape[1]} "
            "pixels wide, with labels from 0 to 9."
        )
    check_image_count(paths[0], len(X), max(min_count, 1))
    return np.ascontiguousarray(X), y.ravel().astype(int)


def _concatenate_batches(batches: list[LabeledImages]) -> LabeledImages:
    X, y = map(np.concatenate, zip(*batches, strict=True))
    return X, y


def _parse_cifar_binary(path: Path) -> LabeledImages:
    records = np.fromfile(path, np.uint8).reshape(-1, 1 + np.prod(_RGB_SHAPE))
    return records[:, 1:].reshape(-1, *_RGB_SHAPE), records[:, 0]


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        reconstruct = np.empty(0).__reduce__()[0]
        allowed = {"_reconstruct": reconstruct, "ndarray": np.ndarray, "dtype": np.dtype}
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(
                f"the pickle references {module}.{name}, which is not allowed."
            )
        return allowed[name]


def _parse_cifar_pickle(path: Path) -> LabeledImages:
    with path.open("rb") as file:
        batch = _ArrayUnpickler(file, encoding="latin1").load()
    return np.reshape(batch["data"], (-1, *_RGB_SHAPE)), np.asarray(batch["labels"])


def _parse_npy_files(images_path: Path, labels_path: Path) -> LabeledImages:
    return np.transpose(np.load(images_path), (0, 3, 1, 2)), np.asarray(
        np.load(labels_path)
    )


def _parse_mat_file(path: Path) -> LabeledImages:
    content = loadmat(path)
    y = content["y"]
    return content["X"].transpose(3, 2, 0, 1), np.where(y == 10, 0, y)


def _parse_idx_files(*paths: Path) -> LabeledImages:
    images, labels = (
        np.frombuffer(gzip.decompress(p.read_bytes()), np.uint8) for p in paths
    )
    return images[16:].reshape(-1, 1, 28, 28), labels[8:]  # Skip the IDX headers.
