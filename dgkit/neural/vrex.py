"""Risk extrapolation, by the variance of the domains' risks."""

from dataclasses import dataclass

from torch import Tensor

from dgkit.neural.backbones import Network
from dgkit.neural.penalised import AcrossDomains, compute_domain_risks
from dgkit.neural.training.batches import Batch, TrainingData
from dgkit.ops.checks import check_tensors


@check_tensors(risks="domains")
def vrex_penalty(risks: Tensor) -> Tensor:
    """Return the variance of the domain risks, with their number as the divisor.

    Parameters
    ----------
    risks : Tensor of shape (n_domains,)
        The mean loss in each domain.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Krueger, Caballero, Jacobsen, Zhang, Binas, Zhang, Le Priol and Courville (2021).
    *Out-of-Distribution Generalization via Risk Extrapolation (REx).* ICML, PMLR 139.
    """
    return risks.var(correction=0)


@dataclass(kw_only=True, repr=False, eq=False)
class VREx(AcrossDomains):
    r"""V-REx (Krueger et al., 2021): every domain should have the same risk.

    With :math:`R_s` the cross-entropy in domain :math:`s`, the loss is

    .. math:: \frac{\operatorname{mean}_s R_s + \lambda \operatorname{var}_s R_s}{\max(1, \lambda)}.

    The division avoids a jump in the gradient norm when the warm-up ends. The other
    parameters are those of :class:`~dgkit.neural.penalised.Penalised`.

    Parameters
    ----------
    penalty : float
        The regularization strength λ. Sampling noise adds to the variance, so a large λ
        needs a large ``batch_size``.
    warmup : float
        The fraction of the steps that run without the penalty. DomainBed instead warms up
        with λ = 1, and then resets Adam and does not divide the loss.

    References
    ----------
    Krueger, Caballero, Jacobsen, Zhang, Binas, Zhang, Le Priol and Courville (2021).
    *Out-of-Distribution Generalization via Risk Extrapolation (REx).* ICML, PMLR 139.

    Examples
    --------
    >>> from dgkit.data import shifted_gaussians
    >>> data = shifted_gaussians(random_state=0)
    >>> VREx(steps=20).fit(data.X, data.y, data.domains).best_step_ > 10
    True
    """

    penalty: float = 10.0
    warmup: float = 0.1

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        risks, weight = (
            compute_domain_risks(network(batch.x), batch),
            self._get_penalty_weight(batch.progress),
        )
        return (risks.mean() + weight * vrex_penalty(risks)) / max(1, weight)
