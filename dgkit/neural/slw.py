"""Spectral learning with wild data."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from dgkit.class_weights import compute_class_weights
from dgkit.errors import InputError, check_number
from dgkit.neural.backbones import Network
from dgkit.neural.erm import ERM
from dgkit.neural.slw_loss import clip_norm, spectral_loss
from dgkit.neural.training.batches import Batch, TrainingData, sample_balanced_batches
from dgkit.neural.wild import WildClassifier

_MAX_UNSCALED_CLASS_COUNT = 10


@dataclass(kw_only=True, repr=False, eq=False)
class SLW(WildClassifier):
    r"""Spectral learning with wild data (Wang and Li, 2024).

    An edge joins two views if they come from one wild sample, with weight :math:`\eta_u`,
    or from one class, with weight :math:`\eta_l`. SLW learns the leading eigenvectors of
    that graph by minimizing :func:`~dgkit.neural.spectral_loss`,

    .. math:: -2\eta_l L_1 - 2\eta_u L_2 + \eta_l^2 L_3 + 2\eta_l\eta_u L_4 + \eta_u^2 L_5,

    on embeddings clipped to norm 1. A logistic regression on the embedding gives the class,
    and the distance to labeled samples gives the in-distribution score.

    The threshold is calibrated on held-out samples of ``X``. Strongly shifted samples often
    fall below it, even when ``predict`` classifies them correctly.

    Three things differ from the authors' code. The batch estimates are unbiased, and every
    batch contains each class. :math:`L_4` has the weight of the paper's Theorem 3.1, where
    the code has twice that. And the embedding stays frozen, as in the theory, while the
    published figures are for a fine-tuned network.

    ``fit`` and the other parameters are those of :class:`~dgkit.neural.wild.WildClassifier`
    and its parents. The loss does not use the domains.

    Parameters
    ----------
    eta_l : float
        The weight of the labeled edges. With c > 10 classes the loss uses :math:`\eta_l` =
        ``eta_l`` · 10 / c, so that these edges keep their total weight.
    eta_u : float
        The weight of the edges between two views of one wild sample.
    cross : float
        The factor of :math:`\eta_l\eta_u L_4`: 2 in the theorem, 4 in the authors' code.
    n_components : int, optional
        The output size of a linear layer after the backbone, whose output is the embedding.
        By default twice the number of classes, but from 64 to 256. At 0 there is no such
        layer, as in the authors' code.
    finetune : int
        The number of additional cross-entropy steps on the whole network, with a new head,
        no views, and a third of the learning rate.
    finetune_rate : float, optional
        A constant learning rate for the ``finetune`` steps.
    finetune_batch_size : int, optional
        The batch size of the ``finetune`` steps; by default the sum of ``batch_size`` and
        ``wild_batch_size``.
    hidden : tuple of int, optional
        As in :class:`~dgkit.neural.trainer.NeuralClassifier`. For a table with more than 32
        classes, the default is one layer of 256 units.
    class_weight : None, "balanced" or dict
        The weight of each class in the logistic regression or the fine-tuning. It does not
        apply to the spectral loss.

    References
    ----------
    Wang and Li (2024). *Bridging OOD Detection and Generalization: A Graph-Theoretic View.*
    NeurIPS, arXiv:2409.18205.

    Examples
    --------
    The wild samples contain the two known clusters and a third.

    >>> rng, centers = np.random.default_rng(0), 8 * np.eye(3)
    >>> X, wild = rng.normal(centers[[0, 1] * 100]), rng.normal(centers[[0, 1, 2] * 100])
    >>> model = SLW(steps=100, random_state=0).fit(X, ["a", "b"] * 100, wild=wild)
    >>> model.predict(centers[:2]).tolist(), model.is_novel(centers).tolist()
    (['a', 'b'], [False, False, True])
    """

    _POST_TRAINING_PARAMS: ClassVar = (
        *WildClassifier._POST_TRAINING_PARAMS,
        *("finetune", "finetune_rate", "finetune_batch_size"),
    )

    eta_l: float = 0.5
    eta_u: float = 2.0
    cross: float = 2.0
    n_components: int | None = None
    finetune: int = 0
    finetune_rate: float | None = None
    finetune_batch_size: int | None = None

    def _check_params(self) -> None:
        super()._check_params()
        for name in ("eta_l", "eta_u", "cross"):
            check_number(name, getattr(self, name))
        if not self.eta_l + self.eta_u:
            raise InputError("With eta_l and eta_u both 0, the graph has no edges.")
        if self.n_components is not None:
            check_number("n_components", self.n_components, integer=True)
        check_number("finetune", self.finetune, integer=True)
        if self.finetune_rate is not None:
            check_number("finetune_rate", self.finetune_rate, strict=True)
        if self.finetune_batch_size is not None:
            check_number("finetune_batch_size", self.finetune_batch_size, 2, integer=True)

    def _get_class_mass(self) -> float:
        """Return the factor on each class's weight in the graph.

        L₁ has a term for each class, and L₃ for each pair of classes. With many classes at
        full weight, L₃ shrinks all embeddings to 0, and the backbone's ReLUs die.
        """
        return min(1, _MAX_UNSCALED_CLASS_COUNT / len(self.classes_))

    def _build_backbone(self, sample: Tensor, data: TrainingData) -> tuple[nn.Module, int]:
        # The default MLP's last 64 units limit the rank, and the loss needs one for each class.
        is_narrow = self.hidden is None and sample.ndim == 2 and len(self.classes_) > 32
        model = replace(self, hidden=(256,)) if is_narrow else self
        return WildClassifier._build_backbone(model, sample, data)

    def build_network(self, backbone: nn.Module, width: int, data: TrainingData) -> Network:
        if self.n_components == 0:
            return Network(backbone, _Probe(width, len(self.classes_)))
        n_components = self.n_components or min(256, max(64, 2 * len(self.classes_)))
        features = nn.Sequential(backbone, nn.Linear(width, n_components))
        return Network(features, _Probe(n_components, len(self.classes_)))

    def sample_batch_indices(self, data: TrainingData) -> Iterator[np.ndarray]:
        n_classes, labels = len(self.classes_), data.labels[data.train]
        n_samples_per_class = max(2, self.batch_size // n_classes)
        weights = data.get_sample_weights(data.train)
        return sample_balanced_batches(
            data.train, labels, n_classes, n_samples_per_class, data.rng, weights
        )

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        labeled, wild = map(
            clip_norm, self._forward_labeled_and_wild(network.features, batch, data)
        )
        eta_l = self.eta_l * self._get_class_mass()
        return spectral_loss(labeled, batch.y, wild, eta_l, self.eta_u, self.cross)

    def compute_validation_metrics(
        self, network: Network, data: TrainingData, step: int
    ) -> dict[str, Any]:
        return {"score": math.nan}  # There is no classifier to score until the end.

    def _finalize_network(self, data: TrainingData) -> None:
        if self.finetune:
            shared_params = ["optimizer", "momentum", "weight_decay"]
            shared_params += ["checkpoint_dir", "workers", "progress"]
            tuner = _FineTuning(
                backbone=self.network_.features,
                steps=self.finetune,
                batch_size=self.finetune_batch_size
                or self.batch_size + self.wild_batch_size,
                learning_rate=self.finetune_rate or self.learning_rate / 3,
                schedule="constant" if self.finetune_rate else "cosine",
                checkpoints=1,
                **{name: getattr(self, name) for name in shared_params},
            )
            tuner.classes_, tuner.domains_ = self.classes_, self.domains_
            self.network_ = tuner._fit_network(data).network_
            return
        z = clip_norm(self._compute_outputs(self.network_.features, data, data.train))
        labels, sample_weight = data.labels[data.train], data.get_sample_weights(data.train)
        sizes = np.bincount(labels, sample_weight)
        weights = compute_class_weights(self.class_weight, self.classes_, sizes)[labels]
        # More classes leave fewer samples for each of the probe's weights.
        probe = LogisticRegression(alpha=0.01 / self._get_class_mass(), max_iter=1000)
        self._logit_offsets = 0 * self._logit_offsets  # The probe oversamples no class.
        probe.fit(
            z.double().numpy(),
            labels,
            weights * (1 if sample_weight is None else sample_weight),
        )
        # With two classes, scikit-learn gives the second's logit, and the first's stays 0.
        for name, values in (("weight", probe.coef_), ("bias", probe.intercept_)):
            self.network_.head.get_buffer(name)[-len(values) :] = torch.from_numpy(values)


class _Probe(nn.Module):
    """A linear head on the clipped embedding. Its weights are buffers, fitted separately."""

    weight: Tensor
    bias: Tensor

    def __init__(self, n_features: int, n_classes: int):
        super().__init__()
        self.register_buffer("weight", torch.zeros(n_classes, n_features))
        self.register_buffer("bias", torch.zeros(n_classes))

    def forward(self, z: Tensor) -> Tensor:
        return torch.addmm(self.bias, clip_norm(z), self.weight.T)


class _FineTuning(ERM):
    """ERM on the backbone itself. A copy would round a table to float32 before scaling it."""

    def build_network(self, backbone: nn.Module, width: int, data: TrainingData) -> Network:
        return super().build_network(self.backbone, width, data)
