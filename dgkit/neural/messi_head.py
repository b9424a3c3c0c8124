"""A mixture of experts on top of a backbone."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from dgkit.neural.backbones import Network


class MixtureHead(nn.Module):
    """A linear router, experts of two layers, and a linear classifier of their mixture."""

    def __init__(
        self, n_features: int, n_experts: int, hidden_size: int, n_out: int, n_classes: int
    ):
        super().__init__()
        self.router = nn.Linear(n_features, n_experts)
        self.first = _Linears(n_experts, n_features, hidden_size)
        self.second = _Linears(n_experts, hidden_size, n_out)
        self.classifier = nn.Linear(n_out, n_classes)

    def forward(self, features: Tensor) -> Tensor:
        return self.combine_experts(*self.compute_routing_and_outputs(features))

    def compute_routing_and_outputs(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return routing (n_samples, n_experts) and outputs (n_experts, n_samples, n_units)."""
        routing = self.router(features).softmax(dim=1)
        return routing, self.second(gelu(self.first(features)))

    def combine_experts(self, routing: Tensor, outputs: Tensor) -> Tensor:
        """Return the logits of the routing-weighted mixture of ``outputs``."""
        return self.classifier((routing.T[..., None] * outputs).sum(dim=0))


class Mixture(Network):
    """A network whose head is a mixture."""

    head: MixtureHead

    def forward(self, x: Tensor) -> Tensor:
        return self.head.combine_experts(*self.compute_routing_and_outputs(x))

    def compute_routing_and_outputs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the routing probabilities and the expert outputs for ``x``."""
        return self.head.compute_routing_and_outputs(self.features(x))


class _Linears(nn.Module):
    """One linear layer per expert, in one batched product, initialized like ``nn.Linear``."""

    def __init__(self, n_experts: int, n_in: int, n_out: int):
        super().__init__()
        bound = n_in**-0.5
        self.weight = nn.Parameter(
            torch.empty(n_experts, n_in, n_out).uniform_(-bound, bound)
        )
        self.bias = nn.Parameter(torch.empty(n_experts, 1, n_out).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)
