"""The LAM chapters' protocol on iWildCam and Camelyon17."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from dgkit.data import DomainData
from dgkit.data.datasets.camera_traps import Animals, Distracted, Pasted
from dgkit.data.images import ImageData
from dgkit.data.paths import DataDir
from dgkit.data.stains import StainJitter
from dgkit.data.wilds import LAYOUTS, load_wilds
from dgkit.errors import InputError, check_choice
from dgkit.neural.convnets import DenseNet
from dgkit.neural.pretrained import Pretrained
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.studies.lam.digits import BackgroundDigitsExperiment
from dgkit.studies.lam.experiment import METRICS, MaskedImages, PairExperiment
from dgkit.studies.protocol import to_percent
from dgkit.studies.scale import Scale
from dgkit.studies.wilds_options import check_wilds_options


@dataclass(frozen=True)
class TrainingConfig:
    """The training configuration that all methods share on one data set."""

    epochs: int
    params: dict[str, Any]
    checkpoint_split: str
    """The split whose accuracy selects the checkpoint."""
    in_distribution_split: str
    """The split of held-out samples from the training sites."""
    metric: str
    published_score: float
    """LAM's published score in ``metric``, with targeted pairs."""


TRAINING_CONFIGS = {
    "iwildcam": TrainingConfig(
        20,
        {
            "optimizer": "adam",
            "learning_rate": 3.49e-5,
            "weight_decay": 0,
            "schedule": "drop",
            "batch_size": 12,
        },
        "id_val",
        "id_test",
        "macro F1",
        41.2,
    ),
    # LAM's code lacks Camelyon17. This follows Gao et al. (2023), as that code does on iWildCam.
    "camelyon17": TrainingConfig(
        10,
        {
            "optimizer": "sgd",
            "learning_rate": 3.07e-3,
            "weight_decay": 0.01,
            "schedule": "constant",
            "batch_size": 128,
        },
        "val",
        "id_val",
        "accuracy",
        93.5,
    ),
}


class WildsStudy(PairExperiment):
    """The experiment on the official splits of a WILDS data set, with a large network.

    Parameters
    ----------
    name : {"iwildcam", "camelyon17"}
        The data set.
    data_dir : path, optional
        The directory that contains it.
    scale : Scale
        The number of training steps, and the checkpoint directory.
    backbone : str
        A pretrained model's name or directory. If empty, a pretrained ResNet-50 on iWildCam,
        and a randomly initialized DenseNet-121 on Camelyon17.
    size : int
        The height and width of the images, or 0 for the WILDS default.
    workers : int
        The number of data loading processes.
    distractor : bool
        On iWildCam, paste a small animal of another species into every split.
    """

    def __init__(
        self,
        name: str,
        data_dir: DataDir = None,
        scale: Scale = Scale("paper"),  # noqa: B008
        *,
        backbone: str = "",
        size: int = 0,
        workers: int = 8,
        distractor: bool = False,
    ):
        check_choice("dataset", name, ["iwildcam"] if distractor else TRAINING_CONFIGS)
        self.title, self.config, self.scale = (
            LAYOUTS[name].title,
            TRAINING_CONFIGS[name],
            scale,
        )
        self.metric, self.learning_rate = (
            self.config.metric,
            self.config.params["learning_rate"],
        )
        self.workers, self.distractor = workers, distractor
        self.wilds = load_wilds(name, data_dir, size or None, complete=scale.complete)
        splits = ["train", self.config.checkpoint_split]
        self._source_data, sample_splits = (
            self.wilds.split(*splits),
            self.wilds.metadata.split,
        )
        self._validation_mask = (
            sample_splits[sample_splits.isin(splits)] != "train"
        ).to_numpy()
        self._split_names = {
            "validation": "val",
            "test": "test",
            "in-distribution": self.config.in_distribution_split,
        }
        self.wilds.split(*self._split_names.values())  # Raise early if a split is missing.
        self._pasted, self._pretrained = None, None
        if name == "iwildcam":
            self._pasted = Pasted(Animals(self.wilds, *splits))
            if not self._pasted.paired.any():
                raise InputError(
                    f"No animal in {self.wilds.folder} has a mask and a background."
                )
            backbone = backbone or "microsoft/resnet-50"
        if backbone:
            self._pretrained = Pretrained(
                backbone, freeze_batch_norm=False, data_dir=data_dir
            )

    def compare(self, methods: Mapping[str, Any], seeds: Iterable[int]) -> pd.DataFrame:
        """Fit the methods with targeted pairs, and score them.

        Parameters
        ----------
        methods : dict of str to classifier
            The result of :meth:`choose`.
        seeds : iterable of int
            One fit of each method has each seed.

        Returns
        -------
        DataFrame
            The table of ``run_experiment``, with the scores in percent.
        """
        tasks, options = {"targeted": self.make_task()}, self.scale.get_job_options()
        return to_percent(self.run_methods(methods, tasks, seeds, **options), METRICS)

    def fingerprint(self) -> Any:
        """Return what determines a fit's scores, to be hashed into the keys of stored jobs."""
        data = self.wilds.data, self.wilds.metadata.split.to_numpy(str), self._pasted
        return data, self.config, self._pretrained, self.scale.steps, self.distractor

    def get_split(self, name: str, seed: int) -> DomainData:
        data = self.wilds.split(self._split_names[name])
        if not self.distractor:
            return data
        images = Distracted(Animals(self.wilds, self._split_names[name]), seed)
        return ImageData(images, data.y, data.domains)

    def get_distractor_labels(self, seed: int) -> np.ndarray:
        return self.get_split("test", seed).X.distractors

    def get_masked_images(self, seed: int) -> MaskedImages:
        test = self.get_split("test", seed)
        candidates = np.flatnonzero(test.X.distractors >= 0)
        indices = np.random.default_rng(seed).permutation(candidates)[:64].tolist()
        labeled_masks = (
            torch.cat([test.X.animals.mask(index) for index in indices]).numpy() > 0.5
        )
        distractor_masks = (
            torch.stack([test.X.layer(index)[3] for index in indices]).numpy() > 0.5
        )
        X = torch.stack([test.X[index] for index in indices]).numpy()
        return MaskedImages(
            X, test.y[indices], labeled_masks | distractor_masks, labeled_masks
        )

    def _get_known_values(self, pairs: str) -> Mapping[str, float]:
        published_values = dict.fromkeys(["ERM", "ERM+DA"], self.learning_rate)
        published_values |= {"LAM": 5} if self._pasted else {}
        return published_values if pairs == "targeted" else {}

    def _get_training_setup(self, seed: int) -> tuple[DomainData, dict[str, Any]]:
        data, params = self._source_data, self.config.params
        if self.distractor and self._pasted:
            data = replace(data, X=Distracted(self._pasted.animals, seed))
        steps_per_epoch = math.ceil((~self._validation_mask).sum() / params["batch_size"])
        with use_torch_seed(seed):
            backbone: nn.Module = self._pretrained or DenseNet()
        run_params = {
            "backbone": backbone,
            "validation": self._validation_mask,
            "workers": self.workers,
        }
        return data, params | run_params | self.scale.get_training_params(
            self.config.epochs * steps_per_epoch, steps_per_epoch
        )

    def _get_targeted_pairs(self, seed: int) -> dict[str, Any]:
        if self._pasted is None:
            return {"pairs": StainJitter()}
        return {"pairs": self._pasted, "paired": self._pasted.paired}

    def _sample_paired_mask(
        self, is_pairable: np.ndarray, fraction: float, seed: int
    ) -> np.ndarray:
        # Validation samples are not paired, so that they only select the checkpoint.
        order = np.random.default_rng(seed).permutation(
            np.flatnonzero(is_pairable & ~self._validation_mask)
        )
        return np.isin(
            np.arange(len(is_pairable)), order[: math.ceil(fraction * len(order))]
        )


def make_pair_experiment(
    dataset: str,
    data_dir: DataDir,
    scale: Scale,
    shortcut: float,
    *,
    backbone: str,
    size: int,
    workers: int,
    distractor: bool = False,
) -> PairExperiment:
    """Return the experiment for a chapter's ``dataset``: ``"digits"`` or a WILDS data set."""
    check_wilds_options(dataset != "digits", scale, backbone, size)
    if dataset == "digits":
        return BackgroundDigitsExperiment(scale, shortcut, distractor)
    options: dict[str, Any] = {"backbone": backbone, "size": size, "workers": workers}
    return WildsStudy(dataset, data_dir, scale, distractor=distractor, **options)
