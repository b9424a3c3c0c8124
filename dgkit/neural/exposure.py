"""Two baselines that treat every wild sample as an outlier."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgkit.errors import InputError, check_number
from dgkit.neural.backbones import Network
from dgkit.neural.familiarity import compute_energy
from dgkit.neural.training.batches import Batch, TrainingData
from dgkit.neural.wild import WildClassifier
from dgkit.ops.checks import check_tensors


@check_tensors(wild="n, classes")
def exposure_penalty(wild: Tensor) -> Tensor:
    """Return the mean cross-entropy of ``wild`` against the uniform distribution.

    Parameters
    ----------
    wild : Tensor of shape (n_wild, n_classes)
        The logits of the wild samples.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Hendrycks, Mazeika and Dietterich (2019). *Deep Anomaly Detection with Outlier
    Exposure.* ICLR.
    """
    return -wild.log_softmax(dim=1).mean()


@check_tensors(logits="n, classes", wild="m, classes")
def energy_margin_penalty(
    logits: Tensor, wild: Tensor, margins: tuple[float, float] = (-25.0, -5.0)
) -> Tensor:
    """Return the mean squared hinge losses of the labeled and the wild energies.

    Parameters
    ----------
    logits : Tensor of shape (n_samples, n_classes)
        The logits of the labeled samples.
    wild : Tensor of shape (n_wild, n_classes)
        The logits of the wild samples.
    margins : (float, float)
        Labeled energies are penalized above the first, and wild energies below the second.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Liu, Wang, Owens and Li (2020). *Energy-based Out-of-distribution Detection.* NeurIPS.

    Examples
    --------
    >>> energy_margin_penalty(torch.tensor([[22.0]]), torch.tensor([[7.0]]))
    tensor(13.)
    """
    violations = compute_energy(logits) - margins[0], margins[1] - compute_energy(wild)
    return torch.stack([violation.relu().square().mean() for violation in violations]).sum()


@dataclass(kw_only=True, repr=False, eq=False)
class OutlierExposure(WildClassifier):
    r"""Outlier exposure (Hendrycks et al., 2019): predict uniformly on wild samples.

    With :math:`o` the logits, the loss is the cross-entropy plus

    .. math:: \lambda \operatorname{mean}_\text{wild} (\operatorname{logsumexp} o - \bar o).

    The paper uses only true outliers. Wild data also contains in-distribution samples,
    which are penalized too. The other parameters are those of
    :class:`~dgkit.neural.wild.WildClassifier`.

    Parameters
    ----------
    penalty : float
        The regularization strength λ: the weight of the penalty in the loss.

    References
    ----------
    Hendrycks, Mazeika and Dietterich (2019). *Deep Anomaly Detection with Outlier
    Exposure.* ICLR.

    Examples
    --------
    >>> model = OutlierExposure(steps=50, random_state=0)
    >>> scores = model.fit([[0], [4]], [0, 1], wild=[[9]]).score_samples([[4], [9]])
    >>> bool(scores[0] > scores[1])
    True
    """

    familiarity: str = "softmax"
    penalty: float = 0.5

    def _check_params(self) -> None:
        super()._check_params()
        check_number("penalty", self.penalty)

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        risk, logits, wild = self._compute_risk_and_logits(network, batch, data)
        return risk + self.penalty * self._compute_penalty(logits, wild)

    def _compute_penalty(self, logits: Tensor, wild: Tensor) -> Tensor:
        return exposure_penalty(wild)


@dataclass(kw_only=True, repr=False, eq=False)
class EnergyMargin(OutlierExposure):
    r"""Energy-bounded learning (Liu et al., 2020): give wild samples a high energy :math:`e`.

    It is :class:`OutlierExposure` with the penalty

    .. math:: \operatorname{mean}_\text{labelled} (e - m_\text{in})_+^2
        + \operatorname{mean}_\text{wild} (m_\text{out} - e)_+^2.

    Parameters
    ----------
    margins : (float, float)
        The two margins, the lower first.
    penalty : float
        The weight of the penalty.

    References
    ----------
    Liu, Wang, Owens and Li (2020). *Energy-based Out-of-distribution Detection.* NeurIPS.

    Examples
    --------
    >>> model = EnergyMargin(steps=50, random_state=0)
    >>> scores = model.fit([[0], [4]], [0, 1], wild=[[2]]).score_samples([[4], [2]])
    >>> bool(scores[0] > scores[1])
    True
    """

    familiarity: str = "energy"
    penalty: float = 0.1
    margins: tuple[float, float] = (-25.0, -5.0)

    def _check_params(self) -> None:
        super()._check_params()
        if not isinstance(self.margins, tuple | list) or len(self.margins) != 2:
            raise InputError(f"margins must be two numbers, not {self.margins!r}.")
        check_number("The first of margins", self.margins[0], -torch.inf)
        check_number("The second of margins", self.margins[1], self.margins[0])

    def _compute_penalty(self, logits: Tensor, wild: Tensor) -> Tensor:
        return energy_margin_penalty(logits, wild, self.margins)
