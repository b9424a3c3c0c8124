"""SCONE and WOODS: reject wild data, subject to constraints on the labeled data."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dgkit.errors import check_number
from dgkit.neural.backbones import Network
from dgkit.neural.familiarity import compute_energy
from dgkit.neural.training.batches import Batch, TrainingData
from dgkit.neural.wild import WildClassifier


def compute_augmented_lagrangian(
    violations: Tensor, multipliers: Tensor, rates: Tensor
) -> Tensor:
    """Return Σ ((λ + rc)₊² − λ²) / 2r, the penalty term for the constraints c ≤ 0."""
    shifted_multipliers = (multipliers + rates * violations).relu()
    return ((shifted_multipliers.square() - multipliers.square()) / (2 * rates)).sum()


@dataclass(kw_only=True, repr=False, eq=False)
class SCONE(WildClassifier):
    r"""SCONE (Bai et al., 2023), and with ``margin=0`` WOODS (Katz-Samuels et al., 2022).

    With :math:`e` the energy, :math:`\eta` the margin and :math:`w` learned, minimize

    .. math:: \operatorname{mean}_\text{wild} \sigma(-we) \quad \text{subject to} \quad
        \operatorname{mean}_\text{labelled} \sigma(w(e - \eta)) \le 1 - \text{recall},

    and to a cross-entropy of at most ``max_risk``. The constraints enter by an augmented
    Lagrangian. At each checkpoint its multipliers are updated by the mean violation since
    the previous checkpoint, and the penalty coefficient of a violated constraint is
    multiplied by 1.5. The other parameters are those of
    :class:`~dgkit.neural.wild.WildClassifier`.

    Parameters
    ----------
    margin : float
        The margin η, at most 0. It keeps labeled samples far from the boundary of the
        accepted region, so that their shifted neighbors stay inside. The paper has −10, for
        much longer runs.
    max_risk : float
        The upper bound on the cross-entropy, a constant. The authors' code instead uses a
        multiple, by default 2, of the pretrained classifier's training loss.
    warmup : float
        The fraction of the steps that use the cross-entropy alone. The papers start from a
        trained classifier, but a wild sample that it already accepts confidently gets
        almost no gradient.

    References
    ----------
    Bai, Canal, Du, Kwon, Nowak and Li (2023). *Feed Two Birds with One Scone: Exploiting
    Wild Data for Both Out-of-Distribution Generalization and Detection.* ICML, PMLR 202.

    Katz-Samuels, Nakhleh, Nowak and Li (2022). *Training OOD Detectors in their Natural
    Habitats.* ICML, PMLR 162.

    Examples
    --------
    >>> model = SCONE(margin=0, steps=100, random_state=0)
    >>> scores = model.fit([[0], [4]], [0, 1], wild=[[2]]).score_samples([[4], [2]])
    >>> bool(scores[0] > scores[1])
    True
    """

    familiarity: str = "energy"
    margin: float = -1.0
    max_risk: float = 0.2
    warmup: float = 0.0

    def _check_params(self) -> None:
        super()._check_params()
        check_number("margin", self.margin, -math.inf, 0)
        check_number("max_risk", self.max_risk, strict=True)
        check_number("warmup", self.warmup, 0, 0.9)

    def build_network(self, backbone: nn.Module, width: int, data: TrainingData) -> Network:
        network = super().build_network(backbone, width, data)
        network.constraints = _Constraints(slope=1 / max(1, -self.margin))
        return network

    def compute_loss(self, network: Any, batch: Batch, data: TrainingData) -> Tensor:
        risk, logits, wild = self._compute_risk_and_logits(network, batch, data)
        if batch.progress < self.warmup:
            return risk
        slope = network.constraints.log_slope.exp()
        accepted = (-slope * compute_energy(wild)).sigmoid().mean()
        rejected = (slope * (compute_energy(logits) - self.margin)).sigmoid().mean()
        violations = torch.stack([rejected - (1 - self.recall), risk - self.max_risk])
        return accepted + network.constraints(violations)

    def compute_validation_metrics(
        self, network: Any, data: TrainingData, step: int
    ) -> dict[str, Any]:
        violations = network.constraints.update().tolist()
        metrics = dict(zip(["excess rejected", "excess risk"], violations, strict=True))
        return super().compute_validation_metrics(network, data, step) | metrics


class _Constraints(nn.Module):
    """The state of the augmented Lagrangian, and the slope w, which stays positive."""

    multipliers: Tensor
    rates: Tensor

    def __init__(self, slope: float):
        super().__init__()
        self.log_slope = nn.Parameter(torch.tensor(math.log(slope)))
        self.register_buffer("multipliers", torch.zeros(2))
        self.register_buffer("rates", torch.ones(2))
        self._seen: list[Tensor] = []

    def forward(self, violations: Tensor) -> Tensor:
        self._seen.append(violations.detach())
        return compute_augmented_lagrangian(violations, self.multipliers, self.rates)

    def update(self) -> Tensor:
        """Update the multipliers, and return the mean violations since the last call."""
        if not self._seen:
            return torch.full((2,), math.nan)
        violations, self._seen = torch.stack(self._seen).mean(dim=0), []
        self.multipliers += torch.maximum(violations, -self.multipliers / self.rates)
        self.rates = torch.where(violations > 0, 1.5 * self.rates, self.rates).clamp(
            max=1e4
        )
        return violations
