"""Batched photo augmentation: random resized crop, flip, color jitter and grayscale."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from dgkit.data.pixels import check_pixels, to_grayscale
from dgkit.errors import check_number
from dgkit.ops.devices import copy_to_device
from dgkit.ops.modes import use_default_modes

_MAX_ASPECT_RATIO = 4 / 3


@dataclass(frozen=True)
class PhotoViews:
    """Generate a random view of each RGB image in a batch, with DomainBed's defaults.

    The ranges have the same meaning as in torchvision. There are two differences: the crop
    is taken from the image at its input resolution, and the order of the four color
    operations is sampled once per batch.

    Parameters
    ----------
    crop : float, default=0.7
        Minimum fraction of the image area in the crop. The crop has an aspect ratio from
        3/4 to 4/3, and is resized to the image size.
    flip : float, default=0.5
        Probability of a horizontal flip.
    jitter : float, default=0.3
        Brightness, contrast and saturation are each multiplied by 1 ± ``jitter``.
    hue : float, default=0.3
        Maximum hue shift, as a fraction of the hue circle.
    jitter_chance : float, default=1.0
        Probability of applying the four color operations of ``jitter`` and ``hue``.
    grey : float, default=0.1
        Probability of converting to grayscale.

    References
    ----------
    Gulrajani and Lopez-Paz, 2021. In Search of Lost Domain Generalization. ICLR.

    Examples
    --------
    >>> PhotoViews()(torch.rand(5, 3, 32, 32)).shape
    torch.Size([5, 3, 32, 32])
    """

    crop: float = 0.7
    flip: float = 0.5
    jitter: float = 0.3
    hue: float = 0.3
    jitter_chance: float = 1.0
    grey: float = 0.1

    def __post_init__(self) -> None:
        check_number("crop", self.crop, 0.01, 1)
        check_number("hue", self.hue, 0, 0.5)
        for name in ("flip", "jitter", "jitter_chance", "grey"):
            check_number(name, getattr(self, name), 0, 1)

    @use_default_modes()
    def __call__(self, x: Tensor) -> Tensor:
        check_pixels(x, "PhotoViews", rgb=True)
        x = self._crop_and_flip(x)
        # Selecting the samples on the CPU avoids a GPU synchronization.
        jitter_uniform, grayscale_uniform = torch.rand(2, len(x))
        indices = copy_to_device((jitter_uniform < self.jitter_chance).nonzero()[:, 0], x)
        x[indices] = self._jitter_colors(x[indices])
        is_grayscale = copy_to_device(grayscale_uniform < self.grey, x)
        return torch.where(is_grayscale.view(-1, 1, 1, 1), to_grayscale(x), x)

    def _crop_and_flip(self, x: Tensor) -> Tensor:
        area, ratio, offset_x, offset_y, flip = torch.rand(5, len(x), 10, device=x.device)
        area = self.crop + (1 - self.crop) * area
        ratio = ((2 * ratio - 1) * math.log(_MAX_ASPECT_RATIO)).exp()
        crop_sizes = torch.stack([area * ratio, area / ratio]).sqrt()
        # Use the first of ten candidate crops that fits in the image, else the full image.
        has_valid_crop, first_valid = (crop_sizes <= 1).all(dim=0).max(dim=1)
        indices = torch.arange(len(x), device=x.device)
        width, height = torch.where(has_valid_crop, crop_sizes[:, indices, first_valid], 1)
        theta = x.new_zeros(len(x), 2, 3)
        theta[:, 0, 0] = torch.where(flip[:, 0] < self.flip, -width, width)
        theta[:, 1, 1] = height
        theta[:, 0, 2] = (1 - width) * (2 * offset_x[:, 0] - 1)
        theta[:, 1, 2] = (1 - height) * (2 * offset_y[:, 0] - 1)
        grid = affine_grid(theta, list(x.shape), align_corners=False)
        return grid_sample(x, grid, padding_mode="border", align_corners=False)

    def _jitter_colors(self, x: Tensor) -> Tensor:
        baselines = (
            torch.zeros_like,
            lambda x: to_grayscale(x).mean(dim=(2, 3), keepdim=True),
            to_grayscale,
        )
        for operation in torch.randperm(4).tolist():
            level = 2 * torch.rand(len(x), 1, 1, 1, device=x.device, dtype=x.dtype) - 1
            if operation < len(baselines):
                x = (x + self.jitter * level * (x - baselines[operation](x))).clamp(0, 1)
            else:
                x = rotate_hue(x, self.hue * level)
        return x


def rotate_hue(x: Tensor, hue_shift: Tensor) -> Tensor:
    """Shift each RGB image's hue by ``hue_shift``, of shape (n_samples, 1, 1, 1); period 1."""
    value, max_channel = x.max(dim=1, keepdim=True)
    chroma = value - x.amin(dim=1, keepdim=True)
    channel_difference = (x.roll(-1, dims=1) - x.roll(1, dims=1)).gather(1, max_channel)
    hue_sector = (
        2 * max_channel + channel_difference / chroma.clamp(min=1e-12) + 6 * hue_shift
    )
    phase = (hue_sector + copy_to_device([5, 3, 1], x, x.dtype).view(3, 1, 1)) % 6
    return value - chroma * torch.minimum(phase, 4 - phase).clamp(0, 1)
