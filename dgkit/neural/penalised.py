"""Base classes of the methods with a weighted penalty and a warm-up."""

import math
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy

from dgkit.errors import InputError, check_number
from dgkit.neural.backbones import Network
from dgkit.neural.trainer import NeuralClassifier
from dgkit.neural.training.batches import Batch, TrainingData


@dataclass(kw_only=True, repr=False, eq=False)
class Penalised(NeuralClassifier):
    """Base class of the methods with a penalty of weight λ.

    The other parameters are those of :class:`~dgkit.neural.trainer.NeuralClassifier`.

    Parameters
    ----------
    penalty : float
        The regularization strength λ: the weight of the penalty in the loss.
    warmup : float
        The fraction of the steps that run without the penalty. A network that has hardly
        been penalized often scores best on the sources. So after a warm-up, the checkpoint
        is chosen from the later half of the remaining steps.
    """

    penalty: float = 1.0
    warmup: float = 0.0

    def _get_penalty_weight(self, progress: float) -> float:
        """Return λ when the fraction ``progress`` of training is complete."""
        return self.penalty if progress >= self.warmup else 0.0

    def _check_params(self) -> None:
        super()._check_params()
        check_number("penalty", self.penalty)
        check_number("warmup", self.warmup, 0, 0.9)
        if (self.steps - 1) / self.steps < self.warmup:
            raise InputError(
                f"With steps={self.steps}, warmup={self.warmup} leaves no step for the penalty."
            )

    def compute_validation_metrics(
        self, network: Network, data: TrainingData, step: int
    ) -> dict[str, Any]:
        metrics = super().compute_validation_metrics(network, data, step)
        is_too_early = self.warmup and step / self.steps < (1 + self.warmup) / 2
        return metrics | {"score": math.nan} if is_too_early else metrics


class AcrossDomains(Penalised):
    """Base class of the methods that compare two or more source domains."""

    def _prepare_data(self, *arguments: Any, **options: Any) -> TrainingData:
        data = super()._prepare_data(*arguments, **options)
        if len(self.domains_) < 2:
            raise InputError(
                f"{type(self).__name__} compares source domains, and `domains` holds only one."
            )
        return data


def compute_domain_risks(logits: Tensor, batch: Batch) -> Tensor:
    """Return the mean cross-entropy of each domain in the batch."""
    return batch.by_domain(cross_entropy(logits, batch.y, reduction="none")).mean(dim=1)
