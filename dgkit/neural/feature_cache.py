"""A cache on disk of a frozen backbone's features of image files.

Each directory is for one backbone, image size, view and device type. Each file is a shard
of features with the SHA-256 of each image's bytes, and is written atomically.
"""

import hashlib
import io
import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dgkit import ops
from dgkit.data.augment import RandAugment, RandomAffine
from dgkit.data.image_files import ImageFiles
from dgkit.data.paths import get_cache_directory, make_cache_write_error
from dgkit.data.photo_views import PhotoViews
from dgkit.errors import InputError, check_number
from dgkit.neural.pretrained import DEFAULT_BACKBONE, Pretrained
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.ops.devices import disable_tf32
from dgkit.ops.modes import use_default_modes
from dgkit.runtime.files import write_atomically

FORMAT = 1
"""Increment when the file layout, or the output of decoding, a view or a backbone, changes."""

_IMAGES_PER_SHARD = 128
_PIXELS_PER_BATCH = {"cpu": 2**18, "cuda": 2**23}
# An augmentation's repr is its cache key, so it must include all of its parameters.
_CACHEABLE_AUGMENTATIONS = PhotoViews, RandAugment, RandomAffine


@use_default_modes()
def cached_features(
    files: ImageFiles,
    backbone: str | Path | Pretrained = DEFAULT_BACKBONE,
    *,
    augment: Any = None,
    seed: int = 0,
    device: str = "auto",
) -> np.ndarray:
    """Return the backbone features of each image, computing only those not yet cached.

    An interrupted call therefore resumes. Images are identified by their bytes and
    backbones by their weights, so renaming either keeps the cache valid, and changing
    either invalidates it.

    Parameters
    ----------
    files : ImageFiles
        The images.
    backbone : str, Path or Pretrained
        The model, or its name or directory.
    augment : PhotoViews, RandAugment or RandomAffine, optional
        Return the features of one random view of each image.
    seed : int
        Seeds the view, which depends on the seed and the image, and not on the other files.
    device : str
        ``"cpu"``, ``"cuda"`` or ``"auto"``.

    Returns
    -------
    ndarray of shape (n_images, n_features)
        The features, as float32.
    """
    if not isinstance(files, ImageFiles):
        raise InputError("files must be ImageFiles, such as load_image_folder(path).X.")
    if augment is not None and type(augment) not in _CACHEABLE_AUGMENTATIONS:
        names = ", ".join(view.__name__ for view in _CACHEABLE_AUGMENTATIONS)
        raise InputError(f"augment must be one of {names}, got {augment!r}.")
    check_number("seed", seed, integer=True)
    torch_device = ops.resolve_device(device)
    model = backbone if isinstance(backbone, Pretrained) else Pretrained(backbone)
    view = None if augment is None else [repr(augment), int(seed)]
    # A GPU rounds differently, so its features have their own cache key.
    gpu_marker = ["cuda"] if torch_device.type == "cuda" else []
    key = json.dumps([model.fingerprint(), files.size, view, *gpu_marker]).encode()
    directory = get_cache_directory() / "features" / f"v{FORMAT}" / _hash_key(key)

    digests = np.array(files.digests(), dtype="S64")
    keys, first_index, inverse = np.unique(digests, return_index=True, return_inverse=True)
    features = np.empty((len(keys), model.width), np.float32)
    missing = np.flatnonzero(~_load_cached_features(features, keys, directory))
    if len(missing):
        model = model.for_inference().to(torch_device)
    with tqdm(
        desc="Features", total=len(keys), initial=len(keys) - len(missing), unit="image",
        leave=False, delay=2,
    ) as progress_bar:  # fmt: skip
        for shard in _split_indices(missing, _IMAGES_PER_SHARD):
            for index in _split_indices(
                shard, _PIXELS_PER_BATCH[torch_device.type] // files.size**2
            ):
                x = files[first_index[index]].load()
                if augment is not None:
                    x = _augment_images(x, keys[index], augment, seed)
                features[index] = _compute_features(model, x.to(torch_device))
                progress_bar.update(len(index))
            _write_shard(directory, keys[shard], features[shard])
    return features[inverse]


def _split_indices(index: np.ndarray, size: int) -> list[np.ndarray]:
    size = max(1, size)
    return [index[start : start + size] for start in range(0, len(index), size)]


def _hash_key(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:32]


def _augment_images(x: Tensor, keys: np.ndarray, augment: Any, seed: int) -> Tensor:
    views = []
    for image, key in zip(x, keys, strict=True):
        with use_torch_seed(
            int(np.random.default_rng([int(key, 16), seed]).integers(2**63))
        ):
            views.append(augment(image[None]))
    return torch.cat(views)


@torch.inference_mode()
@disable_tf32()
def _compute_features(model: Pretrained, x: Tensor) -> np.ndarray:
    try:
        return model(x).cpu().numpy()
    except RuntimeError as error:
        raise InputError(
            f"{model.name} failed on images of size {x.shape[-1]}: {error}"
        ) from error


def _load_cached_features(
    features: np.ndarray, keys: np.ndarray, directory: Path
) -> np.ndarray:
    """Fill ``features`` from the shards, and return a mask of the sorted ``keys`` found."""
    is_cached = np.zeros(len(keys), dtype=bool)
    for path in sorted(directory.glob("*.npz")):
        try:
            with path.open("rb") as file, np.load(file) as shard:
                shard_keys = shard["keys"]
                index = np.searchsorted(keys, shard_keys)
                is_requested = index < np.searchsorted(keys, shard_keys, side="right")
                if is_requested.any():
                    features[index[is_requested]] = shard["features"][is_requested]
                    is_cached[index[is_requested]] = True
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            continue  # A damaged file's images are computed again.
    return is_cached


def _write_shard(directory: Path, keys: np.ndarray, features: np.ndarray) -> None:
    content = io.BytesIO()
    np.savez(content, keys=keys, features=features)
    try:
        write_atomically(
            directory / f"{_hash_key(keys.tobytes())}.npz",
            content.getvalue(),
            is_resumable=True,
        )
    except OSError as error:
        raise make_cache_write_error(directory, error) from error
