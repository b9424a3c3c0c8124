"""Mixed-precision training: the backbone runs in bfloat16, and the losses in float32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

PRECISIONS = ("float32", "bfloat16")


@contextmanager
def use_precision(
    precision: str, backbone: nn.Module, device: torch.device
) -> Iterator[None]:
    """Run ``backbone`` under autocast if ``precision`` is bfloat16; it returns float32."""
    forward = backbone.forward

    def run_with_autocast(x: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            return forward(x).float()

    attributes: dict[str, Any] = vars(backbone)
    if precision == "bfloat16":
        attributes["forward"] = run_with_autocast
    try:
        yield
    finally:
        attributes.pop("forward", None)
