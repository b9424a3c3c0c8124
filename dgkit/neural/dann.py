"""Domain-adversarial training."""

import math
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgkit.errors import InputError
from dgkit.neural.backbones import Network, make_mlp
from dgkit.neural.penalised import AcrossDomains, Penalised
from dgkit.neural.training.batches import Batch, TrainingData
from dgkit.ops.checks import check_tensors


def reverse_gradient(x: Tensor, weight: float = 1.0) -> Tensor:
    """Return ``x``, with its gradient multiplied by ``-weight`` in the backward pass.

    Parameters
    ----------
    x : Tensor
        The input, of any shape.
    weight : float
        The scale of the reversed gradient.

    Returns
    -------
    Tensor
        The values of ``x``.

    References
    ----------
    Ganin, Ustinova, Ajakan, Germain, Larochelle, Laviolette, Marchand and Lempitsky (2016).
    *Domain-Adversarial Training of Neural Networks.* JMLR 17.
    """
    if getattr(weight, "ndim", 0):
        raise InputError("weight must be a scalar.")
    return x.detach() - weight * (x - x.detach())


def adversarial_loss(
    adversary: nn.Module, features: Tensor, domain: Tensor, weight: float
) -> Tensor:
    """Return the adversary's cross-entropy, with a reversed gradient for ``features``.

    A descent step updates the adversary to lower this loss, and the features to raise it.

    Parameters
    ----------
    adversary : torch.nn.Module
        Maps features to one logit per domain.
    features : Tensor of shape (n_samples, n_features)
        The adversary's input.
    domain : Tensor of shape (n_samples,)
        The domain codes.
    weight : float
        The scale of the reversed gradient.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Ganin, Ustinova, Ajakan, Germain, Larochelle, Laviolette, Marchand and Lempitsky (2016).
    *Domain-Adversarial Training of Neural Networks.* JMLR 17.
    """
    return _compute_domain_loss(adversary(reverse_gradient(features, weight)), domain)


@check_tensors(logits="n, domains", domain="n", codes={"domain": "domains"})
def _compute_domain_loss(logits: Tensor, domain: Tensor) -> Tensor:
    return cross_entropy(logits, domain)


@dataclass(kw_only=True, repr=False, eq=False)
class Adversarial(Penalised):
    """Base class of the methods whose adversary predicts a sample's group from features."""

    warmup: float = 0.5

    def _get_group_count(self) -> int:
        return len(self.domains_)

    def build_network(self, backbone: nn.Module, width: int, data: TrainingData) -> Network:
        network = super().build_network(backbone, width, data)
        network.adversary = nn.Sequential(
            make_mlp(width, [64]), nn.Linear(64, self._get_group_count())
        )
        return network

    def _get_penalty_weight(self, progress: float) -> float:
        """Return λ, which rises smoothly during the warm-up."""
        is_warming_up = progress < self.warmup
        return self.penalty * (
            math.tanh(2.5 * progress / self.warmup) if is_warming_up else 1.0
        )

    def _compute_adversarial_loss(
        self, network: Network, features: Tensor, group: Tensor, progress: float
    ) -> Tensor:
        adversary = network.get_submodule("adversary")
        return adversarial_loss(
            adversary, features, group, self._get_penalty_weight(progress)
        )


@dataclass(kw_only=True, repr=False, eq=False)
class DANN(Adversarial, AcrossDomains):
    r"""The domain-adversarial network (Ganin et al., 2016), between the source domains.

    An adversary minimizes :math:`R_\text{domain}`, its cross-entropy in predicting the
    domain from the features. The classifier minimizes :math:`R - \lambda R_\text{domain}`.

    The paper discriminates one source from an unlabeled target; here no target is used. The
    other parameters are those of :class:`~dgkit.neural.penalised.Penalised`.

    Adversarial training is unstable, so compare several seeds. Where the domains do not
    overlap, the adversary may separate them perfectly; its gradient then vanishes, and DANN
    trains like ERM.

    Parameters
    ----------
    penalty : float
        The regularization strength λ: the weight of the penalty in the loss.
    warmup : float
        The fraction of the steps during which λ rises smoothly from 0. The default follows
        the paper's schedule.

    References
    ----------
    Ganin, Ustinova, Ajakan, Germain, Larochelle, Laviolette, Marchand and Lempitsky (2016).
    *Domain-Adversarial Training of Neural Networks.* JMLR 17.

    Examples
    --------
    >>> from dgkit.data import shifted_gaussians
    >>> data = shifted_gaussians(random_state=0)
    >>> DANN(steps=20).fit(data.X, data.y, data.domains).best_step_ > 10
    True
    """

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        features = network.features(batch.x)
        risk = cross_entropy(network.head(features), batch.y)
        return risk + self._compute_adversarial_loss(
            network, features, batch.domain, batch.progress
        )
