"""MESSI's alignment loss: weighted distances between (domain, class) groups, per expert."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgkit import ops
from dgkit.errors import check_choice
from dgkit.labels import convert_tensor_to_array
from dgkit.ops.checks import check_tensors
from dgkit.ops.devices import copy_to_device
from dgkit.ops.modes import use_default_modes

DISTANCES = ("ot", "mmd")
WEIGHTINGS = ("sigmoid", "product", "domain", "global", "random")
REDUCTIONS = ("mean", "sum")
MMD_BANDWIDTHS = (1, 2, 4, 8, 16)
SIGMOID_SLOPE = 4
RANDOM_SLOT_FRACTION = 0.3


@dataclass(frozen=True)
class GroupPairs:
    """A batch's (domain, class) groups, padded to one size, and their same-class pairs.

    The tensors are on the CPU, where index arithmetic needs no GPU synchronization.
    """

    indices: Tensor
    """The sample indices, of shape (n_groups, max_group_size)."""
    mask: Tensor
    """False where ``indices`` is padding."""
    domain: Tensor
    """The domain of each group."""
    first: Tensor
    second: Tensor
    """The two groups of each pair; the first has the lower domain code."""

    @classmethod
    def from_codes(cls, y: Tensor, domains: Tensor, min_size: int = 1) -> "GroupPairs":
        """Group samples by class and domain, and omit groups smaller than ``min_size``."""
        labels, domain_codes = convert_tensor_to_array(y), convert_tensor_to_array(domains)
        order = np.lexsort((domain_codes, labels))
        labels, domain_codes = labels[order], domain_codes[order]
        changes = (labels[1:] != labels[:-1]) | (domain_codes[1:] != domain_codes[:-1])
        edges = np.flatnonzero(np.concatenate([[True], changes, [True]]))
        sizes = np.diff(edges)
        starts, sizes = edges[:-1][sizes >= min_size], sizes[sizes >= min_size]
        offsets = np.arange(sizes.max(initial=1))
        mask = offsets < sizes[:, None]
        indices = order[starts[:, None] + offsets * mask]
        pairs = np.triu(labels[starts, None] == labels[starts], 1).nonzero()
        arrays = indices, mask, domain_codes[starts], *pairs
        return cls(*map(ops.to_tensor, arrays))

    def compute_mean_routing(self, routing: Tensor) -> Tensor:
        """Return ρ, the mean routing probabilities, of shape (n_experts, n_groups)."""
        indices, mask = (copy_to_device(t, routing) for t in (self.indices, self.mask))
        return (routing.T[:, indices] * mask).sum(dim=2) / mask.sum(dim=1)


@use_default_modes()
@check_tensors(
    outputs="experts, n, units",
    routing="n, experts",
    y="n",
    domains="n",
    probabilities="routing",
    codes={"y": None, "domains": None},
)
def subset_alignment(
    outputs: Tensor,
    routing: Tensor,
    y: Tensor,
    domains: Tensor,
    *,
    distance: str = "ot",
    weighting: str = "sigmoid",
    reduction: str = "mean",
    epsilon: float = 0.1,
    iterations: int = 50,
    unroll: bool = False,
) -> Tensor:
    """Return MESSI's alignment loss: a weighted sum or mean of distances between groups.

    It has one term for each expert, class and pair of domains that both have that class in
    the batch. The batch size therefore bounds the number of terms, for any number of
    domains. No gradient reaches ``routing``.

    Parameters
    ----------
    outputs : Tensor of shape (n_experts, n_samples, n_units)
        The output of each expert for each sample.
    routing : Tensor of shape (n_samples, n_experts)
        The routing probabilities, which sum to 1 for each sample.
    y, domains : Tensor of shape (n_samples,)
        Non-negative integer codes, in any order. Codes on the CPU avoid a GPU
        synchronization.
    distance, weighting, reduction, epsilon, iterations, unroll
        As in :class:`~dgkit.MESSI`.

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
    >>> outputs = torch.tensor([[[0.0], [1.0], [2.0], [4.0]]])
    >>> batch = torch.ones(4, 1), torch.zeros(4, dtype=int), torch.tensor([0, 0, 1, 1])
    >>> round(float(subset_alignment(outputs, *batch)), 3)
    6.485
    >>> round(float(subset_alignment(outputs, *batch, distance="mmd")), 4)
    0.2435
    """
    check_choice("distance", distance, DISTANCES)
    check_choice("weighting", weighting, WEIGHTINGS)
    check_choice("reduction", reduction, REDUCTIONS)
    groups = GroupPairs.from_codes(y, domains, min_size=2 if distance == "mmd" else 1)
    if not len(groups.first):
        return 0 * outputs.sum()
    centered = outputs - outputs.detach().mean(dim=1, keepdim=True)
    squared_distances = ops.squared_distances(centered, centered)
    if distance == "mmd":
        distances = _compute_mmd(squared_distances, groups)
    else:
        cost = _gather_pair_blocks(squared_distances, groups, groups.first, groups.second)
        masks = groups.mask[groups.first], groups.mask[groups.second]
        solver_options: dict = {"tolerance": None, "anneal": False, "unroll": unroll}
        plan = ops.transport_plan(
            cost, *masks, epsilon=epsilon, iterations=iterations, **solver_options
        )
        distances = (plan * cost).sum(dim=(2, 3))
    weights = compute_slot_weights(routing.detach(), domains, groups, weighting)
    total = (weights * distances).sum()
    return total if reduction == "sum" else total / weights.sum().clamp(min=1e-12)


def compute_slot_weights(
    routing: Tensor, domains: Tensor, groups: GroupPairs, weighting: str
) -> Tensor:
    """Return weights (n_experts, n_pairs), scaled to the total of the paper's weights."""
    mean_routing = groups.compute_mean_routing(routing)
    paper_weights = _multiply_within_pairs(
        torch.sigmoid(SIGMOID_SLOPE * mean_routing), groups
    )
    if weighting == "sigmoid":
        return paper_weights
    if weighting == "product":
        weights = _multiply_within_pairs(mean_routing, groups)
    elif weighting == "domain":
        members = domains.cpu()[:, None] == groups.domain
        members = copy_to_device(members, routing, routing.dtype)
        weights = _multiply_within_pairs(
            torch.sigmoid(SIGMOID_SLOPE * routing.T @ members / members.sum(0)), groups
        )
    elif weighting == "random":
        ranks = torch.randperm(paper_weights.numel(), device=routing.device).view_as(
            paper_weights
        )
        weights = (ranks < max(1, round(RANDOM_SLOT_FRACTION * ranks.numel()))).to(
            routing.dtype
        )
    else:
        weights = torch.ones_like(paper_weights)
    return weights * (paper_weights.sum() / weights.sum().clamp(min=1e-12))


def _multiply_within_pairs(values: Tensor, groups: GroupPairs) -> Tensor:
    first, second = (copy_to_device(t, values) for t in (groups.first, groups.second))
    return values[:, first] * values[:, second]


def _gather_pair_blocks(
    squared_distances: Tensor, groups: GroupPairs, first: Tensor, second: Tensor
) -> Tensor:
    """Return each group pair's block of ``squared_distances``, for every expert."""
    entries = (
        groups.indices[first, :, None] * squared_distances.shape[2]
        + groups.indices[second, None, :]
    )
    return _gather_entries(squared_distances, entries.flatten()).unflatten(1, entries.shape)


def _gather_entries(squared_distances: Tensor, entries: Tensor) -> Tensor:
    """Return each expert's matrix at the flat indices ``entries``."""
    index = copy_to_device(entries, squared_distances).expand(len(squared_distances), -1)
    return squared_distances.flatten(1).gather(1, index)


def _compute_mmd(squared_distances: Tensor, groups: GroupPairs) -> Tensor:
    """Return the unbiased MMD² of each slot, with a mean of Gaussian kernels."""
    group_index = torch.arange(len(groups.indices))
    first, second = (
        torch.cat([group_index, groups.first]),
        torch.cat([group_index, groups.second]),
    )
    is_counted = groups.mask[first, :, None] & groups.mask[second, None, :]
    is_counted[: len(group_index)].diagonal(dim1=1, dim2=2).fill_(False)
    pair, i, j = is_counted.nonzero(as_tuple=True)
    entries = (
        groups.indices[first[pair], i] * squared_distances.shape[2]
        + groups.indices[second[pair], j]
    )
    rates = [-0.5 / bandwidth**2 for bandwidth in MMD_BANDWIDTHS]
    rate_tensor = copy_to_device(rates, squared_distances, squared_distances.dtype)[
        :, None, None
    ]
    kernel = (rate_tensor * _gather_entries(squared_distances, entries)).exp_().mean(dim=0)
    pair, counts, first_groups, second_groups = (
        copy_to_device(tensor, squared_distances)
        for tensor in (pair, is_counted.sum(dim=(1, 2)), groups.first, groups.second)
    )
    sums = kernel.new_zeros(len(squared_distances), len(first)).scatter_add(
        1, pair.expand_as(kernel), kernel
    )
    within, across = (sums / counts).split([len(group_index), len(groups.first)], 1)
    return within[:, first_groups] + within[:, second_groups] - 2 * across
