"""Invariant risk minimization."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from dgkit.neural.backbones import Network
from dgkit.neural.penalised import AcrossDomains
from dgkit.neural.training.batches import Batch, TrainingData
from dgkit.ops.checks import check_tensors


@check_tensors(logits="..., n, classes", y="..., n", codes={"y": "classes"})
def irm_penalty(logits: Tensor, y: Tensor) -> Tensor:
    """Return the mean over domains of the squared derivative of the risk in the logit scale.

    The square is estimated without bias, from products of distinct samples, so it can be
    negative. With one sample per domain it is the uncorrected square.

    Parameters
    ----------
    logits : Tensor of shape (n_domains, n_samples, n_classes)
        The logits of each domain's samples.
    y : Tensor of shape (n_domains, n_samples)
        Their class codes.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz, 2019. *Invariant Risk Minimization.*
    arXiv:1907.02893.
    """
    label_logits = logits.gather(-1, y[..., None])[..., 0]
    derivatives = (logits.softmax(dim=-1) * logits).sum(dim=-1) - label_logits
    n_samples = derivatives.shape[-1]
    bias = derivatives.var(dim=-1) / n_samples if n_samples > 1 else 0
    return (derivatives.mean(dim=-1).square() - bias).mean()


@dataclass(kw_only=True, repr=False, eq=False)
class IRM(AcrossDomains):
    r"""IRMv1 (Arjovsky et al., 2019): no domain should gain by rescaling the logits.

    With :math:`R_s(w)` the cross-entropy in domain :math:`s` of the logits times :math:`w`,
    the loss is

    .. math:: \frac{\operatorname{mean}_s \big( R_s(1) + \lambda R_s'(1)^2 \big)}{\max(1, \lambda)}.

    The division avoids a jump in the gradient norm when the warm-up ends. The paper
    estimates the square from two halves of a batch; we average over all such splits. The
    other parameters are those of :class:`~dgkit.neural.penalised.Penalised`.

    Parameters
    ----------
    penalty : float
        The regularization strength λ. The estimate is noisy, so a large λ needs a large
        ``batch_size``. The default is 10, where DomainBed's is 100.
    warmup : float
        The fraction of the steps that run without the penalty. DomainBed instead warms up
        with λ = 1, and then resets Adam and does not divide the loss.

    References
    ----------
    Arjovsky, Bottou, Gulrajani and Lopez-Paz, 2019. *Invariant Risk Minimization.*
    arXiv:1907.02893.

    Examples
    --------
    >>> from dgkit.data import shifted_gaussians
    >>> data = shifted_gaussians(random_state=0)
    >>> IRM(steps=20).fit(data.X, data.y, data.domains).best_step_ > 10
    True
    """

    penalty: float = 10.0
    warmup: float = 0.1

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        logits, weight = network(batch.x), self._get_penalty_weight(batch.progress)
        penalty = irm_penalty(batch.by_domain(logits), batch.by_domain(batch.y))
        return (cross_entropy(logits, batch.y) + weight * penalty) / max(1, weight)
