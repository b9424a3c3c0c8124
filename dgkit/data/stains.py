"""A targeted augmentation for histology slides, whose staining varies by hospital."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgkit.data.pixels import check_pixels
from dgkit.errors import check_number
from dgkit.ops.devices import copy_to_device
from dgkit.ops.modes import use_default_modes

STAIN_MATRIX = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))
"""RGB absorbance of hematoxylin, eosin and DAB, one row each (Ruifrok and Johnston, 2001)."""


@dataclass(frozen=True)
class StainJitter:
    """Randomly scale and offset the concentration of each stain (Tellez et al., 2018).

    The concentrations are a linear function of the logarithm of the pixel values. As in the
    code of Gao et al. (2023), pixels are scaled to [0, 255] first, so the white background
    also changes.

    Parameters
    ----------
    strength : float, default=0.1
        Each concentration is multiplied by 1 ± ``strength`` and offset by ± ``strength``.

    Examples
    --------
    >>> StainJitter()(torch.rand(5, 3, 8, 8)).shape
    torch.Size([5, 3, 8, 8])
    """

    strength: float = 0.1

    def __post_init__(self) -> None:
        check_number("strength", self.strength, 0, 1)

    @use_default_modes()
    def __call__(self, x: Tensor) -> Tensor:
        check_pixels(x, "StainJitter", rgb=True)
        stains = torch.tensor(STAIN_MATRIX, dtype=x.dtype)
        stains, inverse, noise = (
            copy_to_device(tensor, x, x.dtype)
            for tensor in (stains, stains.inverse(), torch.rand(2, len(x), 1, 1, 3))
        )
        gain, offset = self.strength * (2 * noise - 1)
        concentrations = -(255 * x.clamp(min=0).movedim(1, -1) + 1e-6).log() @ inverse
        pixels = (-(concentrations * (1 + gain) + offset) @ stains).exp() / 255
        return pixels.movedim(-1, 1).clamp(0, 1)
