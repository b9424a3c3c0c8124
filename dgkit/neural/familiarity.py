"""Classifiers that also compute an in-distribution score, and detect novel samples."""

import math
import warnings
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from dgkit.errors import check_choice, check_number
from dgkit.evaluation.calibration import Calibration, compute_min_cell_size, subtract_margin
from dgkit.groups import select_representatives
from dgkit.neural.backbones import Network, Standardize
from dgkit.neural.trainer import NeuralClassifier, compute_domain_accuracies
from dgkit.neural.training.batches import Batch, TrainingData
from dgkit.neural.training.extra_inputs import apply_augmentation, check_augment
from dgkit.neural.training.sample_reader import run_in_batches
from dgkit.neural.views import default_views
from dgkit.ops.modes import use_default_modes
from dgkit.ops.neighbours import find_neighbors


def compute_energy(logits: Tensor) -> Tensor:
    """Return −log Σ exp(logits) for each sample. It is low where some logit is high."""
    return -logits.logsumexp(dim=1)


@dataclass(kw_only=True, repr=False, eq=False)
class NoveltyERM(NeuralClassifier):
    """ERM on two random views of each sample, with an in-distribution score.

    It is the base class of the methods that detect novel classes. The held-out samples are
    used only to set the threshold, so the last step is kept, and ``history_`` has their
    ``accuracy`` in place of a score. The other parameters are those of
    :class:`~dgkit.neural.trainer.NeuralClassifier`.

    Parameters
    ----------
    augment : "auto", callable or None
        Generates a random view of each sample in a batch; see :mod:`dgkit.data.augment`.
        ``"auto"`` is :func:`~dgkit.neural.views.default_views`.
    familiarity : {"knn", "energy", "softmax"}
        The in-distribution score: the negative distance to the k-th nearest training
        sample, between unit-norm features; the negative energy; or the log-odds of the most
        probable class, which rank samples as its probability does, without ties from
        rounding.
    n_neighbors : int
        The k of ``familiarity="knn"``. It is capped at half the number of training samples
        in the smallest class.
    recall : float
        The minimum probability that a new sample from the distribution of ``X`` reaches the
        threshold. There is no guarantee for shifted samples.
    validation : float or array of bool
        The fraction of each (domain, class) group that is held out to calibrate
        ``threshold_``, or a boolean mask of the held-out samples. A fraction never
        separates duplicate samples, or samples with the same value of ``groups``.

    Attributes
    ----------
    threshold_ : float
        The ⌊(1 − recall)(n + 1)⌋-th lowest score of n held-out samples, one from each
        group, less a margin for rounding error; or minus infinity, if they are too few.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(4 * np.eye(3)[[0, 1] * 100])
    >>> model = NoveltyERM(steps=50, random_state=0).fit(X, [0, 1] * 100)
    >>> model.is_novel([[4, 0, 0], [0, 0, 30]]).tolist()
    [False, True]
    """

    _POST_TRAINING_PARAMS: ClassVar[tuple[str, ...]] = ("familiarity", "n_neighbors")
    _REQUIRES_DOMAINS = False

    batch_size: int = 64
    augment: Any = "auto"
    familiarity: str = "knn"
    n_neighbors: int = 10
    recall: float = 0.95

    @use_default_modes()
    def score_samples(self, X: Any) -> np.ndarray:
        """Compute the in-distribution score that ``familiarity`` selects.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            Higher for samples that are more similar to the labeled training samples.
        """
        return self._compute_scores(self._run_inference(X, self._compute_score_inputs))

    def is_novel(self, X: Any) -> np.ndarray:
        """Predict whether each sample is out of distribution.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in the shape of the training samples.

        Returns
        -------
        ndarray of bool of shape (n_samples,)
            Whether ``score_samples(X)`` is below ``threshold_``.
        """
        check_is_fitted(self, "network_")
        if self._no_threshold:
            warnings.warn(self._no_threshold, stacklevel=2)
        return self.score_samples(X) < self.threshold_

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("familiarity", self.familiarity, ["knn", "energy", "softmax"])
        check_number("n_neighbors", self.n_neighbors, 1, integer=True)
        check_number("recall", self.recall, 0, 1, strict=True)
        if self.augment not in ("auto", None):
            check_augment(self.augment)

    def _build_backbone(self, sample: Tensor, data: TrainingData) -> tuple[nn.Module, int]:
        # Standardize zeroes constant features. Keep their scale nonzero, so that a new value
        # affects the in-distribution score.
        backbone, n_features = super()._build_backbone(sample, data)
        for layer in backbone.children():
            if isinstance(layer, Standardize) and sample.ndim == 2:
                deviation = self._compute_wild_deviation(layer.mean, data)
                fallback_scale = torch.where(
                    deviation > 1e-12 * layer.mean.abs(), 1 / deviation, 1
                )
                layer.scale = torch.where(layer.scale == 0, fallback_scale, layer.scale)
        return backbone, n_features

    def _compute_wild_deviation(self, mean: Tensor, data: Any) -> Tensor:
        """Return each feature's RMS deviation from ``mean`` in the wild data, or zeros."""
        return torch.zeros_like(mean)

    def _make_two_views(self, x: Tensor) -> Tensor:
        """Return two random views of ``x``, concatenated along the first axis."""
        repeated = torch.cat([x, x])
        if self.augment is None:
            return repeated
        return apply_augmentation(
            default_views if self.augment == "auto" else self.augment, repeated
        )

    def _expand_to_views(self, batch: Batch) -> Batch:
        """Return ``batch`` with each sample replaced by two consecutive views of it."""
        if self.augment is None:
            return batch
        x = (
            self._make_two_views(batch.x)
            .unflatten(0, (2, -1))
            .transpose(0, 1)
            .flatten(0, 1)
        )
        y, domain = batch.y.repeat_interleave(2), batch.domain.repeat_interleave(2)
        return Batch(x, y, domain, batch.index.repeat(2, axis=1), batch.progress)

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        batch = self._expand_to_views(batch)
        return cross_entropy(network(batch.x), batch.y)

    def compute_validation_metrics(
        self, network: Network, data: TrainingData, step: int
    ) -> dict[str, Any]:
        return {
            "score": math.nan,
            "accuracy": compute_domain_accuracies(network, data).mean(),
        }

    def _fit_network(self, data: TrainingData) -> Self:
        super()._fit_network(data)
        self._finalize_network(data)
        self._calibrate_threshold(data)
        return self

    def _finalize_network(self, data: TrainingData) -> None:
        """Modify the trained ``network_`` before the threshold is calibrated."""

    def _calibrate_threshold(self, data: TrainingData) -> None:
        self._kind, self._known = self.familiarity, torch.empty(0)
        if self._kind == "knn":
            self._known = self._compute_outputs(
                self._compute_score_inputs, data, data.train
            ).float()
        min_class_size = int(np.bincount(data.labels[data.train]).min())
        self._k = int(max(1, min(self.n_neighbors, min_class_size // 2)))
        # The rank has its guarantee only for independent samples.
        priority = np.random.default_rng(0).random(len(data.valid))
        valid = data.valid[select_representatives(data.groups[data.valid], priority)]
        valid_count, min_count = len(valid), compute_min_cell_size(self.recall)
        self.threshold_, self._no_threshold = -math.inf, ""
        if valid_count < min_count:
            self._no_threshold = (
                f"is_novel is always False: recall={self.recall} needs {min_count} held-out "
                f"samples of different groups, and there were {valid_count}. Raise validation, "
                "or lower recall."
            )
            return
        scores = self._compute_scores(
            self._compute_outputs(self._compute_score_inputs, data, valid)
        )
        zero_codes = np.zeros(valid_count, dtype=int)
        calibration = Calibration(scores, zero_codes, zero_codes, (1, 1))
        self.threshold_ = float(subtract_margin(calibration.loosest(self.recall), 1)[0])

    def _compute_outputs(
        self, function: Any, data: TrainingData, index: np.ndarray
    ) -> Tensor:
        """Apply ``function``, which uses ``network_``, to the samples at ``index``."""
        with self._use_device(data.device):
            return run_in_batches(function, data.samples, index, data.device)

    def _compute_score_inputs(self, x: Tensor) -> Tensor:
        if self._kind == "knn":
            return normalize(self.network_.features(x).double())
        return self.network_(x).double()

    def _compute_scores(self, score_inputs: Tensor) -> np.ndarray:
        if self._kind == "energy":
            return -compute_energy(score_inputs).numpy()
        if self._kind == "softmax":
            logits = score_inputs.sort(dim=1, descending=True).values
            return (logits[:, 0] + compute_energy(logits[:, 1:])).numpy()
        queries, references = score_inputs.numpy(), self._known.numpy()
        return -find_neighbors(queries, references, self._k, self.device)[0][:, -1]
