"""The methods that the LAM chapters compare, and their hyperparameter grids."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from dgkit import neural
from dgkit.evaluation import SourceSearch
from dgkit.neural.backbones import Network
from dgkit.neural.consistency import Consistency, PairedOutputs
from dgkit.neural.dann import Adversarial
from dgkit.neural.trainer import NeuralClassifier
from dgkit.studies.comparison.methods import wrap_from_sources
from dgkit.studies.user_inputs import make_search_grid, set_shared_params


@dataclass(kw_only=True, repr=False, eq=False)
class PairedDANN(Adversarial, Consistency):
    """DANN as in the LAM paper: the samples are one domain, and their paired samples another."""

    def _get_group_count(self) -> int:
        return 2

    def _add_penalty(
        self, risk: Tensor, network: Network, outputs: PairedOutputs, progress: float
    ) -> Tensor:
        features = torch.cat(outputs.split_pairs(outputs.features))
        pair_domains = torch.arange(2, device=features.device).repeat_interleave(
            len(outputs.y)
        )
        return risk + self._compute_adversarial_loss(
            network, features, pair_domains, progress
        )


CONSISTENCY_BASELINES: dict[str, Any] = {
    "KL": neural.ProbabilityMatching(penalty=1),
    "JS": neural.ProbabilityMatching(divergence="js", penalty=3),
    "Logit": neural.LogitMatching(penalty=0.03),
    "Feature": neural.FeatureMatching(penalty=0.01),
    "Target logit": neural.TargetLogitMatching(penalty=0.1),
}
"""The consistency regularizers other than LAM. Each ``penalty`` is the center of its grid."""

PUBLISHED_BASELINES = ["KL", "JS", "Logit", "Feature"]
"""The consistency regularizers that the authors name as their baselines."""

METHODS: dict[str, Any] = {
    "ERM": neural.ERM(),
    "ERM+DA": neural.AugmentedERM(),
    "DANN": PairedDANN(penalty=0.3),
    **CONSISTENCY_BASELINES,
    "LAM": neural.LAM(penalty=1),
}

BOOK_SCALE_PARAMS: dict[str, Any] = {
    "backbone": "auto",
    "hidden": None,
    "steps": 600,
    "batch_size": 32,
    "learning_rate": 0.01,
    "validation": 0,
    "progress": False,
}
"""The trainer parameters that all neural methods share at book scale."""


def shift_grid_value(value: float, offset: int) -> float:
    """Return the value ``offset`` positions from ``value`` in the sequence 0.1, 0.3, 1, 3, …"""
    return float(f"{10 ** ((round(2 * np.log10(value)) + offset) / 2):.1g}")


def find_grid_extensions(
    scores: Mapping[float, float],
    shift_value: Callable[[float, int], float] = shift_grid_value,
) -> list[float]:
    """Return the unscored neighbors of a grid's best value, unless it is 0 or tied.

    ``scores`` maps each value to its validation score, and ``shift_value(value, offset)``
    returns the neighbor at ``offset`` −1 or 1.
    """
    best_value, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    if not (best_value and others and scores[best_value] > scores[others[0]]):
        return []
    neighbors = shift_value(best_value, -1), shift_value(best_value, 1)
    return [value for value in neighbors if value not in scores]


def make_grid(method: Any, learning_rate: float) -> dict[str, list[float]]:
    """Return five values, two per decade, of the parameter that ``make_search_grid`` selects.

    The center is the method's own value, or ``learning_rate`` for a neural method's learning
    rate. A ``penalty`` also gets 0. The grid is empty if the method has no such parameter.
    """
    method = set_trainer_params(method, {"learning_rate": learning_rate})
    return {
        name: [0.0] * (name == "penalty")
        + [shift_grid_value(values[0], offset) for offset in range(-2, 3)]
        for name, values in make_search_grid(method).items()
    }


def set_trainer_params(method: Any, params: Mapping[str, Any]) -> Any:
    """Return a clone of ``method``, with ``params`` and no ``augment`` if it is neural."""
    is_neural = isinstance(method, NeuralClassifier)
    return set_shared_params(method, {**params, "augment": None} if is_neural else {})


def make_source_search(method: Any, steps: int = 0) -> SourceSearch:
    """Return a search over the method's grid on the source domains, for data without pairs.

    Parameters
    ----------
    method : classifier
        If it trains on pairs, each sample is paired with a random sample of its class, from
        another source domain if possible.
    steps : int
        The number of training steps, or 0 for that of ``BOOK_SCALE_PARAMS``.
    """
    params = BOOK_SCALE_PARAMS | ({"steps": steps} if steps else {})
    method = set_trainer_params(method, params)
    grid: dict[str, Any] = make_grid(method, params["learning_rate"])
    if isinstance(method, neural.AugmentedERM):
        method, grid = wrap_from_sources(method, grid, "pairs")
    return SourceSearch(method, grid)


def find_best_baseline(runs: pd.DataFrame, value: str = "accuracy") -> str:
    """Return the one of ``PUBLISHED_BASELINES`` with the highest mean ``value`` in ``runs``."""
    return runs.groupby("method")[value].mean().reindex(PUBLISHED_BASELINES).idxmax()
