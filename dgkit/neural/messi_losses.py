"""MESSI's routing and diversity losses. The alignment loss is in ``messi_alignment``."""

import torch
from torch import Tensor

from dgkit.ops.checks import check_tensors
from dgkit.ops.devices import copy_to_device


@check_tensors(routing="n, experts", probabilities="routing")
def routing_entropy(routing: Tensor) -> Tensor:
    """Return the mean routing entropy in nats: 0 if each sample is routed to one expert.

    Parameters
    ----------
    routing : Tensor of shape (n_samples, n_experts)
        The routing probabilities, which sum to 1 for each sample.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Nguyen, Tran, Nguyen and Wong (2026). *Learning Subset-Shared Invariances for Domain
    Generalization with Mixture-of-Experts.* arXiv:2606.25665v1.

    Examples
    --------
    >>> routing_entropy(torch.tensor([[0.5, 0.5], [1.0, 0.0]]))
    tensor(0.3466)
    """
    return (
        -(routing * routing.clamp(min=torch.finfo(routing.dtype).tiny).log()).sum(1).mean()
    )


@check_tensors(routing="n, experts", probabilities="routing")
def load_imbalance(routing: Tensor) -> Tensor:
    """Return the squared distance of the mean routing from the uniform distribution.

    Parameters
    ----------
    routing : Tensor of shape (n_samples, n_experts)
        The routing probabilities, which sum to 1 for each sample.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Nguyen, Tran, Nguyen and Wong (2026). *Learning Subset-Shared Invariances for Domain
    Generalization with Mixture-of-Experts.* arXiv:2606.25665v1.

    Examples
    --------
    >>> load_imbalance(torch.tensor([[1.0, 0.0], [1.0, 0.0]]))
    tensor(0.5000)
    """
    return (routing.mean(dim=0) - 1 / routing.shape[1]).square().sum()


@check_tensors(outputs="experts, n, units")
def expert_overlap(outputs: Tensor, normalize: bool = False) -> Tensor:
    r"""Return the sum of :math:`\lVert H_e^\top H_f / B \rVert_F^2` over experts :math:`e \ne f`.

    :math:`H_e` contains expert e's outputs on the B samples. As in the authors' code, zero
    outputs minimize it.

    Parameters
    ----------
    outputs : Tensor of shape (n_experts, n_samples, n_units)
        The output of each expert for each sample.
    normalize : bool
        First scale each :math:`H_e` to norm 1, as the paper does, which caps the sum at
        :math:`E(E - 1) / B^2`.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Nguyen, Tran, Nguyen and Wong (2026). *Learning Subset-Shared Invariances for Domain
    Generalization with Mixture-of-Experts.* arXiv:2606.25665v1.

    Examples
    --------
    >>> expert_overlap(torch.tensor([[[1.0], [1.0]], [[3.0], [3.0]]]))
    tensor(18.)
    """
    n_experts, n_samples, n_units = outputs.shape
    if normalize:
        outputs = torch.nn.functional.normalize(outputs.flatten(1)).view_as(outputs)
    if n_experts * n_units**2 <= n_samples**2 / 4:
        columns = outputs.transpose(0, 1).flatten(1)
        products = (columns.T @ columns).view(n_experts, n_units, n_experts, n_units)
        overlaps = (products * products).sum(dim=(1, 3))
    else:  # The same values, from Gram matrices whose size is independent of n_units.
        grams = (outputs @ outputs.mT).flatten(1)
        overlaps = grams @ grams.T
    return 2 * overlaps.triu(1).sum() / n_samples**2


@check_tensors(
    routing="n, experts", domains="n", probabilities="routing", codes={"domains": None}
)
def domain_information(routing: Tensor, domains: Tensor) -> Tensor:
    """Return the mutual information between a sample's expert and its domain, in nats.

    It is largest when each domain is routed to one expert, and the domains are divided
    equally among the experts. All domains in the batch have equal weight. This term is not
    in the MESSI paper.

    Parameters
    ----------
    routing : Tensor of shape (n_samples, n_experts)
        The routing probabilities, which sum to 1 for each sample.
    domains : Tensor of shape (n_samples,)
        Non-negative integer domain codes.

    Returns
    -------
    Tensor
        A scalar.

    Examples
    --------
    >>> domain_information(torch.eye(2), torch.tensor([7, 9]))
    tensor(0.6931)
    """
    members = copy_to_device(domains.unique()[:, None] == domains, routing, routing.dtype)
    mean_routing = members @ routing / members.sum(dim=1, keepdim=True)
    return routing_entropy(mean_routing.mean(dim=0, keepdim=True)) - routing_entropy(
        mean_routing
    )
