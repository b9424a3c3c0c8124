"""Training on pairs: augmentation alone, and penalties on the difference within pairs.

Each penalty takes one row per pair, and returns the mean over pairs, or 0 if there are
none. Gradients flow through both members of a pair.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from dgkit.errors import InputError, check_choice
from dgkit.neural.backbones import Network
from dgkit.neural.penalised import Penalised
from dgkit.neural.trainer import NeuralClassifier
from dgkit.neural.training.batches import Batch, TrainingData, prefetch_batches
from dgkit.neural.training.extra_inputs import check_columns
from dgkit.neural.training.pairs import attach_augmented_pairs, attach_stored_pairs
from dgkit.ops.checks import check_tensors
from dgkit.ops.modes import use_default_modes


@check_tensors(logits="n, classes", partner="n, classes")
def kl_penalty(logits: Tensor, partner: Tensor) -> Tensor:
    """Return KL(p ‖ p̃) between the predictions for samples and their paired samples.

    Parameters
    ----------
    logits, partner : Tensor of shape (n_pairs, n_classes)
        The logits of the samples and of their paired samples.

    Returns
    -------
    Tensor
        The scalar mean over pairs, or 0 if there are none.

    References
    ----------
    Mitrovic, McWilliams, Walker, Buesing and Blundell (2021). *Representation Learning via
    Invariant Causal Mechanisms.* ICLR.
    """
    return _compute_mean_kl(logits.log_softmax(dim=1), partner.log_softmax(dim=1))


@check_tensors(logits="n, classes", partner="n, classes")
def js_penalty(logits: Tensor, partner: Tensor) -> Tensor:
    """Return the Jensen-Shannon divergence: the mean KL from p and p̃ to their average.

    Parameters
    ----------
    logits, partner : Tensor of shape (n_pairs, n_classes)
        The logits of the samples and of their paired samples.

    Returns
    -------
    Tensor
        The scalar mean over pairs, or 0 if there are none.

    References
    ----------
    Hendrycks, Mu, Cubuk, Zoph, Gilmer and Lakshminarayanan (2020). *AugMix: A Simple Data
    Processing Method to Improve Robustness and Uncertainty.* ICLR.
    """
    log_p, log_q = logits.log_softmax(dim=1), partner.log_softmax(dim=1)
    log_mixture = torch.logaddexp(log_p, log_q) - math.log(2)
    return (_compute_mean_kl(log_p, log_mixture) + _compute_mean_kl(log_q, log_mixture)) / 2


@check_tensors(features="..., units", partner="..., units")
def feature_penalty(features: Tensor, partner: Tensor) -> Tensor:
    """Return the squared distance ‖f − f̃‖² between paired feature vectors.

    Parameters
    ----------
    features, partner : Tensor of shape (n_pairs, ..., n_features)
        The features of the samples and of their paired samples.

    Returns
    -------
    Tensor
        The scalar mean over pairs, or 0 if there are none.

    References
    ----------
    Mahajan, Tople and Sharma (2021). *Domain Generalization using Causal Matching.* ICML,
    PMLR 139.
    """
    return mse_loss(features, partner, reduction="sum") / max(len(features), 1)


@check_tensors(logits="n, classes", partner="n, classes")
def logit_penalty(logits: Tensor, partner: Tensor) -> Tensor:
    """Return the squared distance ‖z − z̃‖² between paired logit vectors.

    Parameters
    ----------
    logits, partner : Tensor of shape (n_pairs, n_classes)
        The logits of the samples and of their paired samples.

    Returns
    -------
    Tensor
        The scalar mean over pairs, or 0 if there are none.

    References
    ----------
    Heinze-Deml and Meinshausen (2021). *Conditional Variance Penalties and Domain Shift
    Robustness.* Machine Learning 110.
    """
    return feature_penalty(logits, partner)


@check_tensors(logits="n, classes", partner="n, classes", y="n", codes={"y": "classes"})
def target_logit_penalty(logits: Tensor, partner: Tensor, y: Tensor) -> Tensor:
    """Return the squared difference (z_y − z̃_y)² in the logit of each pair's class.

    Parameters
    ----------
    logits, partner : Tensor of shape (n_pairs, n_classes)
        The logits of the samples and of their paired samples.
    y : Tensor of shape (n_pairs,)
        The class code of each pair.

    Returns
    -------
    Tensor
        The scalar mean over pairs, or 0 if there are none.
    """
    return feature_penalty(logits.gather(1, y[:, None]), partner.gather(1, y[:, None]))


def _compute_mean_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum() / max(len(log_p), 1)


class PairedOutputs(NamedTuple):
    """Network outputs in batch order: samples with a pair, other samples, then the pairs."""

    features: Tensor
    logits: Tensor
    y: Tensor
    """The class code of each pair."""

    def split_pairs(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the entries of ``values`` for the first and the second member of each pair."""
        pair_count = self.y.numel()
        if unpaired_count := values.shape[0] - 2 * pair_count:
            return values[:pair_count], values[pair_count + unpaired_count :]
        first, second = values.split_with_sizes(
            [pair_count, pair_count]
        )  # A cheaper gradient.
        return first, second


@dataclass(kw_only=True, repr=False, eq=False)
class AugmentedERM(NeuralClassifier):
    """ERM with augmentation: the mean cross-entropy over samples and paired samples.

    It is the base class of the methods that train on pairs. The other parameters are those
    of :class:`~dgkit.neural.trainer.NeuralClassifier`.

    The paired sample of a validation sample is never trained on. A checkpoint's score is
    the mean of its accuracies on the validation samples and on their paired samples. The
    LAM paper scores the samples alone, but that favors checkpoints that still use the
    spurious feature.

    Parameters
    ----------
    augment : callable, optional
        Generates new paired samples at every step, from a tensor of samples on the device.
        See :mod:`dgkit.data.augment`. Without it, pass ``pairs`` to ``fit``.
    batch_size : int
        As in :class:`~dgkit.neural.trainer.NeuralClassifier`. It does not count the paired
        samples.

    Examples
    --------
    >>> from dgkit.data.augment import ColumnSwap
    >>> X, y = np.tile([[0.0, 0.0], [1.0, 1.0]], (20, 1)), ["no", "yes"] * 20
    >>> model = AugmentedERM(augment=ColumnSwap([1]), steps=50, random_state=0).fit(X, y)
    >>> model.predict([[0, 1], [1, 0]]).tolist()
    ['no', 'yes']
    """

    __metadata_request__fit: ClassVar = {"pairs": True, "paired": True, "masks": True}

    _REQUIRES_DOMAINS = False

    augment: Callable | None = None

    @use_default_modes()
    def fit(
        self,
        X: Any,
        y: Any = None,
        domains: Any = None,
        pairs: Any = None,
        paired: Any = None,
        masks: Any = None,
        *,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train on samples and their paired samples.

        Parameters
        ----------
        X : array-like or Dataset
            The training samples: a table, images or a torch ``Dataset``.
        y, domains : array-like of shape (n_samples,), optional
            The class and the domain of each sample. By default, those in the Dataset's
            items. Without domains, all samples form one domain.
        pairs : array-like, Dataset or callable, optional
            The paired sample of each sample, preprocessed like ``X``, or all NaN if it has
            none. A callable is used as ``augment``. :class:`dgkit.pipeline.Pipeline`
            preprocesses ``pairs`` with ``X``. Pairs that seem shuffled or scaled
            differently give a warning.
        paired : array-like of bool, optional
            A mask of the samples that have a paired sample. ``pairs`` may then contain only
            those entries, in order.
        masks : array-like, optional
            The foreground mask of each image, for ``augment(x, mask)``. A sample with an
            empty mask has no paired sample.
        groups : array-like of shape (n_samples,), optional
            Each sample's patient or other unit. Samples of one group are never split
            between training and validation.
        sample_weight : array-like of shape (n_samples,), optional
            As in :meth:`dgkit.neural.trainer.NeuralClassifier.fit`. A paired sample has
            the weight of its original.

        Returns
        -------
        self
            The fitted estimator.
        """
        data = self._prepare_data(X, y, domains, groups, sample_weight)
        if (pairs is None) == (self.augment is None):
            raise InputError(
                f"{type(self).__name__} needs exactly one source of paired samples: pass "
                "pairs= to fit, or set augment=."
            )
        if pairs is None or callable(pairs):
            augment = self.augment if pairs is None else pairs
            return self._fit_network(attach_augmented_pairs(data, augment, paired, masks))
        if masks is not None:
            raise InputError("masks requires an augmentation, but pairs is precomputed.")
        check_columns(X, pairs, "pairs")
        return self._fit_network(attach_stored_pairs(data, pairs, paired))

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        # One forward pass, so that both members share their batch norm statistics.
        features = network.features(batch.x)
        outputs = PairedOutputs(
            features, network.head(features), batch.y[batch.index.size :]
        )
        risk = cross_entropy(outputs.logits, batch.y)
        if not outputs.y.numel():
            return risk
        return self._add_penalty(risk, network, outputs, batch.progress)

    def _add_penalty(
        self, risk: Tensor, network: Network, outputs: PairedOutputs, progress: float
    ) -> Tensor:
        return risk

    @torch.no_grad()
    def compute_validation_metrics(
        self, network: Network, data: Any, step: int
    ) -> dict[str, Any]:
        metrics = super().compute_validation_metrics(network, data, step)
        valid_index = data.valid[data.paired[data.valid]]
        if not len(valid_index):
            return metrics
        batch_count = math.ceil(len(valid_index) / (2 * self.batch_size))
        batches, is_correct = np.array_split(valid_index, batch_count), []
        with prefetch_batches(
            (read for index in batches for read in data.list_reads(index)), 0
        ):
            for index in batches:
                batch, pair_slice = data.load_batch(index, 1), slice(len(index), None)
                is_correct.append(
                    network(batch.x[pair_slice]).argmax(dim=1) == batch.y[pair_slice]
                )
        weights = data.get_sample_weights(valid_index)
        pair_accuracy = np.average(torch.cat(is_correct).cpu().numpy(), weights=weights)
        return metrics | {"score": (metrics["score"] + pair_accuracy) / 2}


@dataclass(kw_only=True, repr=False, eq=False)
class Consistency(Penalised, AugmentedERM):
    """:class:`AugmentedERM`, plus ``penalty`` times the mean distance within pairs.

    A subclass defines the distance, and a default ``penalty`` that suits its scale. The
    parameters are those of :class:`AugmentedERM` and
    :class:`~dgkit.neural.penalised.Penalised`.
    """

    def _compute_penalty(self, network: Network, outputs: PairedOutputs) -> Tensor:
        raise NotImplementedError

    def _add_penalty(
        self, risk: Tensor, network: Network, outputs: PairedOutputs, progress: float
    ) -> Tensor:
        return risk.add(
            self._compute_penalty(network, outputs),
            alpha=self._get_penalty_weight(progress),
        )


@dataclass(kw_only=True, repr=False, eq=False)
class ProbabilityMatching(Consistency):
    """A :class:`.Consistency` method that penalizes the divergence between predictions.

    Parameters
    ----------
    divergence : {"kl", "js"}
        :func:`.kl_penalty`, as in ReLIC, or :func:`.js_penalty`, as in AugMix.

    References
    ----------
    Mitrovic, McWilliams, Walker, Buesing and Blundell (2021). *Representation Learning via
    Invariant Causal Mechanisms.* ICLR.

    Hendrycks, Mu, Cubuk, Zoph, Gilmer and Lakshminarayanan (2020). *AugMix: A Simple Data
    Processing Method to Improve Robustness and Uncertainty.* ICLR.

    Examples
    --------
    >>> model = ProbabilityMatching(divergence="js", steps=20, random_state=0)
    >>> model.fit([[0], [9]], ["a", "b"], pairs=[[1], [8]]).predict([[2]]).tolist()
    ['a']
    """

    divergence: str = "kl"

    def _check_params(self) -> None:
        super()._check_params()
        check_choice("divergence", self.divergence, ["kl", "js"])

    def _compute_penalty(self, network: Network, outputs: PairedOutputs) -> Tensor:
        penalty = kl_penalty if self.divergence == "kl" else js_penalty
        return penalty(*outputs.split_pairs(outputs.logits))


@dataclass(kw_only=True, repr=False, eq=False)
class LogitMatching(Consistency):
    """A :class:`.Consistency` method that penalizes ‖z − z̃‖² over all logits, as in CoRE.

    Parameters
    ----------
    penalty : float
        The weight of :func:`.logit_penalty`.

    References
    ----------
    Heinze-Deml and Meinshausen (2021). *Conditional Variance Penalties and Domain Shift
    Robustness.* Machine Learning 110.

    Examples
    --------
    >>> model = LogitMatching(steps=20, random_state=0)
    >>> model.fit([[0], [9]], ["a", "b"], pairs=[[1], [8]]).predict([[2]]).tolist()
    ['a']
    """

    penalty: float = 0.03

    def _compute_penalty(self, network: Network, outputs: PairedOutputs) -> Tensor:
        return logit_penalty(*outputs.split_pairs(outputs.logits))


@dataclass(kw_only=True, repr=False, eq=False)
class TargetLogitMatching(Consistency):
    """A :class:`.Consistency` method that penalizes (z_y − z̃_y)² for the pair's class y.

    Parameters
    ----------
    penalty : float
        The weight of :func:`.target_logit_penalty`.

    Examples
    --------
    >>> model = TargetLogitMatching(steps=20, random_state=0)
    >>> model.fit([[0], [9]], ["a", "b"], pairs=[[1], [8]]).predict([[2]]).tolist()
    ['a']
    """

    penalty: float = 0.1

    def _compute_penalty(self, network: Network, outputs: PairedOutputs) -> Tensor:
        return target_logit_penalty(*outputs.split_pairs(outputs.logits), outputs.y)


@dataclass(kw_only=True, repr=False, eq=False)
class FeatureMatching(Consistency):
    """A :class:`.Consistency` method that penalizes ‖f − f̃‖² on features, as in MatchDG.

    Parameters
    ----------
    penalty : float
        The weight of :func:`.feature_penalty`.

    References
    ----------
    Mahajan, Tople and Sharma (2021). *Domain Generalization using Causal Matching.* ICML,
    PMLR 139.

    Examples
    --------
    >>> model = FeatureMatching(steps=20, random_state=0)
    >>> model.fit([[0], [9]], ["a", "b"], pairs=[[1], [8]]).predict([[2]]).tolist()
    ['a']
    """

    penalty: float = 0.01

    def _compute_penalty(self, network: Network, outputs: PairedOutputs) -> Tensor:
        return feature_penalty(*outputs.split_pairs(outputs.features))
