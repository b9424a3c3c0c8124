"""The LAM chapters' experiment on digits with spurious backgrounds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from dgkit.data import DomainData
from dgkit.data.augment import BackgroundSwap
from dgkit.data.generators.background_digits import SiteDigits, background_digits
from dgkit.studies.lam.experiment import MaskedImages, PairExperiment
from dgkit.studies.lam.methods import BOOK_SCALE_PARAMS
from dgkit.studies.scale import Scale

_SELECTED_VALUES: dict[tuple[str, bool], dict[str, float]] = {
    ("targeted", False): {
        "ERM": 0.01,
        "ERM+DA": 0.01,
        "DANN": 0.3,
        "KL": 3,
        "JS": 3,
        "Logit": 0.03,
        "Feature": 0.03,
        "Target logit": 0.3,
        "LAM": 1,
    },
    ("generic", False): {
        "ERM+DA": 0.01,
        "DANN": 0,
        "KL": 0,
        "JS": 0.3,
        "Logit": 0,
        "Feature": 0,
        "Target logit": 0,
        "LAM": 0,
    },
    ("targeted", True): {
        "ERM": 0.01,
        "ERM+DA": 0.01,
        "KL": 10,
        "Logit": 0.1,
        "Feature": 0.03,
        "LAM": 3,
    },
}
"""The values that the search selected at book scale, by ``(pairs, distractor)`` and method."""

_generate_digits = lru_cache(2)(background_digits)


@dataclass(frozen=True)
class BackgroundDigitsExperiment(PairExperiment):
    """Digits on striped backgrounds, with a small network.

    Parameters
    ----------
    scale : Scale
        Paper scale has the paper's batch size, about its 20 epochs, a wider network, and a
        checkpoint that is selected on the training sites.
    shortcut, distractor
        As in :func:`dgkit.data.background_digits`.
    """

    scale: Scale = Scale()  # noqa: RUF009
    shortcut: float = 0.95
    distractor: bool = False

    title, learning_rate, metric = "digits", BOOK_SCALE_PARAMS["learning_rate"], "accuracy"

    def get_split(self, name: str, seed: int) -> DomainData:
        attribute = "familiar" if name == "in-distribution" else name
        return getattr(self._get_digits(seed), attribute).data

    def get_distractor_labels(self, seed: int) -> np.ndarray:
        return np.asarray(self._get_digits(seed).test.distractors)

    def get_masked_images(self, seed: int) -> MaskedImages:
        test = self._get_digits(seed).test
        object_masks = (test.backgrounds != test.data.X).any(axis=1)
        is_left_column = np.arange(object_masks.shape[2]) < object_masks.shape[2] // 2
        is_object_left = test.masks[..., is_left_column].any(axis=(1, 2, 3))
        labeled_half = np.broadcast_to(
            is_left_column == np.reshape(is_object_left, (-1, 1, 1)), object_masks.shape
        )
        return MaskedImages(test.data.X, test.data.y, object_masks, labeled_half)

    def _get_digits(self, seed: int) -> SiteDigits:
        return _generate_digits(self.shortcut, self.distractor, seed)

    def _get_known_values(self, pairs: str) -> Mapping[str, float]:
        return (
            {}
            if self.scale.is_paper
            else _SELECTED_VALUES.get((pairs, self.distractor), {})
        )

    def _get_training_setup(self, seed: int) -> tuple[DomainData, dict[str, Any]]:
        default_steps = 1000 if self.distractor else BOOK_SCALE_PARAMS["steps"]
        params = BOOK_SCALE_PARAMS | {"steps": self.scale.steps or default_steps}
        if self.scale.is_paper:
            params |= {"batch_size": 12, "hidden": (32, 64, 128), "validation": 0.1}
            params |= self.scale.get_training_params(5000, 250)
        return self.get_split("train", seed), params

    def _get_targeted_pairs(self, seed: int) -> dict[str, Any]:
        train = self._get_digits(seed).train
        return {"pairs": BackgroundSwap(train.backgrounds), "masks": train.masks}

    def _sample_paired_mask(
        self, is_pairable: np.ndarray, fraction: float, seed: int
    ) -> np.ndarray:
        # The samples are already in random order.
        return np.arange(len(is_pairable)) < fraction * len(is_pairable)
