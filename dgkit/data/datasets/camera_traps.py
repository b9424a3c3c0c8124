"""Copy-paste augmentation on iWildCam: background replacement and animal distractors."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor
from torch.nn.functional import interpolate
from torch.utils.data import Dataset

from dgkit.data.dataset import DomainData
from dgkit.data.datasets.manual_download import find_data_path
from dgkit.data.wilds import Wilds
from dgkit.errors import InputError

EMPTY_CLASS = 0
"""The label of an image without an animal."""


class Animals:
    """The images of some iWildCam splits, with a foreground mask for each.

    The mask is read from ``instance_masks``, or else built from the blurred bounding boxes
    in ``megadetector_results.json`` if the maximum detection confidence is above 0.5.
    """

    def __init__(self, wilds: Wilds, *splits: str):
        self.data: DomainData = wilds.split(*splits)
        metadata = wilds.metadata[wilds.metadata.split.isin(splits)]
        self.split = metadata.split.to_numpy(str)
        mask_directory, detections_path = (
            find_data_path("A part of the LAM authors' iWildCam", wilds.folder, name)
            for name in ("instance_masks", "megadetector_results.json")
        )
        source_by_id = _read_boxes(detections_path) | {
            path.stem: path for path in mask_directory.glob("*.png")
        }
        self._mask_sources: list[Any] = [
            source_by_id.get(name) for name in metadata.image_id
        ]
        self.has_mask = pd.notna(pd.Series(self._mask_sources)).to_numpy() & (
            self.data.y != EMPTY_CLASS
        )
        """Whether each image has an animal and a mask for it."""

    def mask(self, index: int) -> Tensor:
        """Return the mask of shape (1, size, size): 1 on the animal and 0 elsewhere."""
        source, size = self._mask_sources[index], self.data.X.size
        if not self.has_mask[index]:
            return torch.zeros(1, size, size)
        if isinstance(source, Path):
            try:
                with Image.open(source) as image:
                    instance_ids = np.array(
                        image.resize((size, size), Image.Resampling.NEAREST)
                    )
            except OSError as error:
                raise InputError(f"Cannot read the mask {source}: {error}.") from error
            return torch.from_numpy(np.atleast_3d(instance_ids)[..., :3].any(axis=2))[
                None
            ].float()
        canvas = Image.new("L", (size, size))
        for left, top, width, height in size * np.array(source):
            ImageDraw.Draw(canvas).rectangle((left, top, left + width, top + height), 255)
        blurred = canvas.filter(ImageFilter.GaussianBlur(5 * size / 448))
        return torch.from_numpy(np.array(blurred))[None] / 255

    def fingerprint(self) -> Any:
        """Return the images, labels and masks, to be hashed into checkpoint names."""
        sources = [
            hashlib.sha256(source.read_bytes()).digest()
            if isinstance(source, Path)
            else source
            for source in self._mask_sources
        ]
        return self.data, self.split, sources


class Pasted(Dataset):
    """Each training animal on a random empty background, flipped with probability 0.5.

    The background is a training image from a camera that recorded this species in training.
    A sample without a mask or such a background has ``paired`` False, and is unchanged.
    """

    def __init__(self, animals: Animals):
        self.animals, is_train = animals, animals.split == "train"
        y, camera = animals.data.y, animals.data.domains
        self._backgrounds = {
            label: np.flatnonzero(
                is_train
                & (y == EMPTY_CLASS)
                & np.isin(camera, camera[is_train & (y == label)])
            )
            for label in np.unique(y)
        }
        pairable_labels = [
            label for label, indices in self._backgrounds.items() if len(indices)
        ]
        self.paired = is_train & animals.has_mask & np.isin(y, pairable_labels)

    def __len__(self) -> int:
        return len(self.paired)

    def __getitem__(self, index: int) -> Tensor:
        data = self.animals.data
        if not self.paired[index]:
            return data.X[index]
        candidates = self._backgrounds[data.y[index]]
        background = data.X[candidates[int(torch.randint(len(candidates), ()))]]
        pasted = torch.lerp(background, data.X[index], self.animals.mask(index))
        return pasted.flip(-1) if torch.rand(()) < 0.5 else pasted

    def fingerprint(self) -> Any:
        return self.animals


class Distracted(Dataset):
    """Each animal with a distractor behind it: another species, scaled to half size.

    The species is sampled uniformly, and the distractor comes from the same split. An image
    without an animal mask is unchanged, and its entry in ``distractors`` is −1.
    """

    def __init__(self, animals: Animals, seed: int):
        self.animals, rng, y = animals, np.random.default_rng(seed), animals.data.y
        self._distractor_indices, self._corners = (
            np.full(len(y), -1),
            rng.random((len(y), 2)),
        )
        for split in np.unique(animals.split):
            indices = np.flatnonzero(animals.has_mask & (animals.split == split))
            indices = indices[np.argsort(y[indices], kind="stable")]
            _, starts, class_indices, class_sizes = np.unique(y[indices], True, True, True)
            if len(class_sizes) > 1:
                other_classes = (
                    class_indices + rng.integers(1, len(class_sizes), len(indices))
                ) % len(class_sizes)
                self._distractor_indices[indices] = indices[
                    starts[other_classes] + rng.integers(class_sizes[other_classes])
                ]
        self.distractors = np.where(
            self._distractor_indices < 0, -1, y[self._distractor_indices]
        )

    def __len__(self) -> int:
        return len(self._distractor_indices)

    def __getitem__(self, index: int) -> Tensor:
        image, layer = self.animals.data.X[index], self.layer(index)
        return torch.lerp(image, layer[:3], layer[3:] * (1 - self.animals.mask(index)))

    def layer(self, index: int) -> Tensor:
        """Return the positioned distractor as four channels: RGB and its mask."""
        files, distractor_index = self.animals.data.X, self._distractor_indices[index]
        layer, half_size = torch.zeros(4, files.size, files.size), files.size // 2
        if distractor_index >= 0:
            rgba = torch.cat([files[distractor_index], self.animals.mask(distractor_index)])
            top, left = (self._corners[index] * (half_size + 1)).astype(int)
            resized = interpolate(rgba[None], (half_size, half_size), mode="area")[0]
            layer[:, top : top + half_size, left : left + half_size] = resized
        return layer

    def fingerprint(self) -> Any:
        return self.animals, self._distractor_indices, self._corners


def _read_boxes(path: Path) -> dict[str, list]:
    """Return each image's boxes as (left, top, width, height), in fractions of its size."""
    try:
        return {
            image["id"]: [detection["bbox"] for detection in image["detections"]]
            for image in json.loads(path.read_bytes())["images"]
            if image.get("detections") and image["max_detection_conf"] > 0.5
        }
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is not a MegaDetector results file: {error!r}."
        ) from error
