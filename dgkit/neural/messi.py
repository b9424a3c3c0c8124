"""MESSI: a mixture of experts, each aligned across the domains routed to it."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgkit.errors import check_choice, check_number
from dgkit.neural.backbones import Network
from dgkit.neural.messi_alignment import DISTANCES, REDUCTIONS, WEIGHTINGS, subset_alignment
from dgkit.neural.messi_head import Mixture, MixtureHead
from dgkit.neural.messi_losses import (
    domain_information,
    expert_overlap,
    load_imbalance,
    routing_entropy,
)
from dgkit.neural.penalised import AcrossDomains
from dgkit.neural.training.batches import Batch, TrainingData
from dgkit.neural.training.sample_reader import run_in_batches
from dgkit.ops import to_tensor

_HISTORY_SAMPLE_COUNT = 256


@dataclass(kw_only=True, repr=False, eq=False)
class MESSI(AcrossDomains):
    r"""Subset-shared invariance with a mixture of experts (Nguyen et al., 2026).

    A router maps the backbone's features to probabilities :math:`\pi_e` for :math:`E`
    experts, and a linear layer classifies the mixture :math:`\sum_e \pi_e z_e` of their
    outputs. The domain is not an input of the router, so prediction does not need it. The
    loss is

    .. math:: \mathrm{CE} + \lambda L_\mathrm{ssi} + \lambda_\mathrm{sp} L_\mathrm{sp}
        + \lambda_\mathrm{bal} L_\mathrm{bal} + \lambda_\mathrm{div} L_\mathrm{div},
        \qquad L_\mathrm{ssi} = \sum_{e,\ a \sim b} w_{eab}\, d(Z_{ea}, Z_{eb}).

    Here :math:`a \sim b` are two (domain, class) groups of one class, :math:`Z_{ea}`
    contains expert e's outputs on group a, and :math:`\rho_{ea}` is its mean routing
    probability on that group. Set a weight to 0 to drop its term. The other parameters are
    those of :class:`~dgkit.neural.penalised.Penalised`.

    Parameters
    ----------
    penalty : float
        The weight λ of :func:`~dgkit.neural.subset_alignment`.
    sparsity : float
        The weight :math:`\lambda_\mathrm{sp}` of :func:`~dgkit.neural.routing_entropy`,
        which favors routing each sample to one expert.
    balance : float
        The weight :math:`\lambda_\mathrm{bal}` of :func:`~dgkit.neural.load_imbalance`,
        which favors using all experts equally.
    diversity : float
        The weight :math:`\lambda_\mathrm{div}` of :func:`~dgkit.neural.expert_overlap`,
        which favors experts with orthogonal outputs.
    n_experts : int
        The number of experts E.
    expert_hidden : int, optional
        The hidden layer size of an expert; by default 4 times the backbone's output size.
    expert_units : int, optional
        The output size of an expert; by default that of the backbone.
    distance : {"ot", "mmd"}
        The distance d between two groups: the cost of the entropic transport plan, or the
        unbiased MMD².
    weighting : {"sigmoid", "product", "domain", "global", "random"}
        The weights :math:`w_{eab}` of the alignment terms. The paper's weight is
        :math:`\sigma(4\rho_{ea})\,\sigma(4\rho_{eb})`, which is never below 1/4.
        ``"product"`` is this book's :math:`\rho_{ea}\rho_{eb}`, which can vanish. The
        others are the paper's controls: ρ pooled over classes, equal weights, and equal
        weights on a random 30% of the terms, resampled at each step. All are scaled to the
        same total.
    reduction : {"mean", "sum"}
        Whether :math:`L_\mathrm{ssi}` is divided by the total weight of its terms.
    epsilon : float
        The entropic regularization ε of Sinkhorn's algorithm, in units of squared distance.
    iterations : int
        The maximum number of Sinkhorn iterations. :func:`~dgkit.ops.transport_plan` runs
        them with no tolerance and no annealing.
    unroll : bool
        Backpropagate through the Sinkhorn iterations. By default the transport plan is a
        constant in the gradient.
    normalize_diversity : bool
        Use the paper's form of :math:`L_\mathrm{div}`, and not that of its code.
    standardize : bool
        Scale each expert's outputs over the batch before they are aligned, so that
        shrinking them does not lower the penalty. It is not in the paper.
    grouping : float
        The weight of a reward for :func:`~dgkit.neural.domain_information`, which
        encourages routing by domain. It is not in the paper.

    Attributes
    ----------
    history_ : DataFrame
        It also has the routing ``entropy``, and ``top_load``, the highest mean routing
        probability of an expert. A ``top_load`` near 1 means that the mixture has
        collapsed.

    Notes
    -----
    The paper has ``reduction="sum"`` with ``penalty=0.01``, whose strength grows with the
    classes and with the square of the domains. The default is a mean, at the strength that
    this sum has on PACS. The paper's code has ``unroll=True``. The default holds the plan
    fixed, which is cheaper, and at convergence is the gradient of the paper's own formula.

    References
    ----------
    Nguyen, Tran, Nguyen and Wong (2026). *Learning Subset-Shared Invariances for Domain
    Generalization with Mixture-of-Experts.* arXiv:2606.25665v1.

    Examples
    --------
    >>> from dgkit.data import shifted_gaussians
    >>> data = shifted_gaussians(random_state=0)
    >>> MESSI(steps=20).fit(data.X, data.y, data.domains).routing(data.X[:5]).shape
    (5, 6)
    """

    penalty: float = 0.5
    sparsity: float = 0.02
    balance: float = 0.02
    diversity: float = 0.02
    n_experts: int = 6
    expert_hidden: int | None = None
    expert_units: int | None = None
    distance: str = "ot"
    weighting: str = "sigmoid"
    reduction: str = "mean"
    epsilon: float = 0.1
    iterations: int = 50
    unroll: bool = False
    normalize_diversity: bool = False
    standardize: bool = False
    grouping: float = 0.0

    def routing(self, X: Any) -> np.ndarray:
        """Return the routing probabilities of ``X``.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples, n_experts)
            The probabilities, which sum to 1 for each sample.
        """
        return self._run_inference(X, lambda x: _run_experts(self.network_, x)[0]).numpy()

    def expert_outputs(self, X: Any) -> np.ndarray:
        """Return the output of every expert for ``X``.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples, n_experts, n_units)
            The outputs, before they are weighted by the routing.
        """
        return self._run_inference(
            X, lambda x: _run_experts(self.network_, x)[1].transpose(0, 1)
        ).numpy()

    def _check_params(self) -> None:
        super()._check_params()
        for name in ("sparsity", "balance", "diversity", "grouping"):
            check_number(name, getattr(self, name))
        for name in ("n_experts", "iterations"):
            check_number(name, getattr(self, name), 1, integer=True)
        for name in ("expert_hidden", "expert_units"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), 1, integer=True)
        check_number("epsilon", self.epsilon, strict=True)
        check_choice("distance", self.distance, DISTANCES)
        check_choice("weighting", self.weighting, WEIGHTINGS)
        check_choice("reduction", self.reduction, REDUCTIONS)

    def build_network(self, backbone: nn.Module, width: int, data: TrainingData) -> Network:
        expert_sizes = self.expert_hidden or 4 * width, self.expert_units or width
        return Mixture(
            backbone, MixtureHead(width, self.n_experts, *expert_sizes, len(self.classes_))
        )

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        routing, outputs = _run_experts(network, batch.x)
        loss = cross_entropy(
            cast(Mixture, network).head.combine_experts(routing, outputs), batch.y
        )
        # Grouping the batch by codes on the host avoids a GPU synchronization.
        index = batch.index.ravel()
        host_codes = to_tensor(data.labels[index]), to_tensor(data.domains[index])
        terms = (
            (
                self._get_penalty_weight(batch.progress),
                lambda: self._compute_alignment(routing, outputs, *host_codes),
            ),
            (self.sparsity, lambda: routing_entropy(routing)),
            (self.balance, lambda: load_imbalance(routing)),
            (self.diversity, lambda: expert_overlap(outputs, self.normalize_diversity)),
            (-self.grouping, lambda: domain_information(routing, host_codes[1])),
        )
        return sum((weight * term() for weight, term in terms if weight), loss)

    def _compute_alignment(
        self, routing: Tensor, outputs: Tensor, y: Tensor, domains: Tensor
    ) -> Tensor:
        if self.standardize:
            centered = outputs - outputs.mean(dim=1, keepdim=True)
            outputs = (
                centered * (centered.square().mean(dim=1, keepdim=True) + 1e-12).rsqrt()
            )
        return subset_alignment(
            outputs,
            routing,
            y,
            domains,
            distance=self.distance,
            weighting=self.weighting,
            reduction=self.reduction,
            epsilon=self.epsilon,
            iterations=self.iterations,
            unroll=self.unroll,
        )

    def compute_validation_metrics(
        self, network: Network, data: TrainingData, step: int
    ) -> dict[str, Any]:
        index = data.train[:: 1 + len(data.train) // _HISTORY_SAMPLE_COUNT]
        routing = run_in_batches(
            lambda x: _run_experts(network, x)[0], data.samples, index, data.device
        )
        return super().compute_validation_metrics(network, data, step) | {
            "entropy": float(routing_entropy(routing)),
            "top_load": float(routing.mean(dim=0).max()),
        }


def _run_experts(network: Network, x: Tensor) -> tuple[Tensor, Tensor]:
    return cast(Mixture, network).compute_routing_and_outputs(x)
