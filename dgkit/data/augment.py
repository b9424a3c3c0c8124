"""Augmentations: picklable callables that map a batch to an augmented batch.

Random parameters are sampled independently per sample, from torch's default generators.
Images are floats in [0, 1], of shape (n_samples, channels, height, width). The input is
never modified. This module imports torch, so ``dgkit.data`` does not import it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample, one_hot

from dgkit.data.pixels import check_images, check_pixels, to_grayscale
from dgkit.errors import InputError, check_number
from dgkit.labels import convert_tensor_to_array
from dgkit.ops import to_tensor
from dgkit.ops.checks import raise_if_any
from dgkit.ops.devices import copy_to_device
from dgkit.ops.modes import use_default_modes

PerSample = float | Tensor


@use_default_modes()
def affine_warp(
    x: Tensor,
    angle: PerSample = 0.0,
    shift: tuple[PerSample, PerSample] = (0.0, 0.0),
    scale: PerSample = 1.0,
    shear: tuple[PerSample, PerSample] = (0.0, 0.0),
    mode: str = "bilinear",
    padding: str = "zeros",
) -> Tensor:
    """Shear, scale and rotate each image about its center, then translate it.

    Each value in ``angle``, ``shift``, ``scale`` and ``shear`` is a float, or a tensor of
    shape (n_samples,).

    Parameters
    ----------
    x : Tensor of shape (n_samples, channels, height, width)
        Floating-point images.
    angle : float or Tensor, default=0.0
        Counterclockwise rotation in degrees.
    shift : tuple, default=(0.0, 0.0)
        Translation in pixels, to the right and down.
    scale : float or Tensor, default=1.0
        Zoom factor.
    shear : tuple, default=(0.0, 0.0)
        Two slopes, applied in order: the displacement to the right per pixel down, and
        the displacement down per pixel to the right.
    mode : str, default="bilinear"
        Interpolation ``mode`` of ``grid_sample``.
    padding : str, default="zeros"
        ``padding_mode`` of ``grid_sample``.

    Returns
    -------
    Tensor
        The transformed images, of the same shape as ``x``.

    Examples
    --------
    >>> x = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]]).repeat(2, 1, 1, 1)
    >>> affine_warp(x, angle=torch.tensor([0, 90]), mode="nearest").flatten(1)
    tensor([[1., 2., 3., 4.],
            [2., 4., 1., 3.]])
    """
    check_images(x)
    degrees, shift_x, shift_y, zoom, shear_x, shear_y = (
        copy_to_device(parameter, x, x.dtype).expand(len(x))
        for parameter in (angle, *shift, scale, *shear)
    )
    cos, sin = degrees.deg2rad().cos() / zoom, degrees.deg2rad().sin() / zoom
    # The grid maps output pixels to input coordinates, so it needs the inverse transform.
    inverse_rotation = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)
    inverse_shear = torch.stack(
        [1 + shear_x * shear_y, -shear_x, -shear_y, torch.ones_like(shear_x)], dim=1
    ).view(-1, 2, 2)
    inverse = inverse_shear @ inverse_rotation
    offset = -inverse @ torch.stack([shift_x, shift_y], dim=1)[..., None]
    half_size = copy_to_device([x.shape[3] / 2, x.shape[2] / 2], x, x.dtype)
    theta = torch.cat([inverse * half_size, offset], dim=2) / half_size[:, None]
    grid = affine_grid(theta, list(x.shape), align_corners=False)
    return grid_sample(x, grid, mode, padding, align_corners=False)


@dataclass(frozen=True)
class RandomAffine:
    """Apply a rotation, translation and scaling, each sampled uniformly.

    Parameters
    ----------
    degrees : float, default=15.0
        Maximum absolute rotation in degrees, from 0 to 180.
    shift : float, default=0.1
        Maximum absolute translation as a fraction of the width or height, from 0 to 1.
    scale : float, default=0.1
        The zoom factor is in 1 ± ``scale``. From 0 to 0.9.
    """

    degrees: float = 15.0
    shift: float = 0.1
    scale: float = 0.1

    def __post_init__(self) -> None:
        for name, maximum in (("degrees", 180), ("shift", 1), ("scale", 0.9)):
            check_number(name, getattr(self, name), 0, maximum)

    @use_default_modes()
    def __call__(self, x: Tensor) -> Tensor:
        check_images(x)
        angle, shift_x, shift_y, zoom = 2 * torch.rand(4, len(x), device=x.device) - 1
        shift = self.shift * x.shape[3] * shift_x, self.shift * x.shape[2] * shift_y
        return affine_warp(x, self.degrees * angle, shift, 1 + self.scale * zoom)


@dataclass(frozen=True)
class RandAugment:
    """Apply to each image a sequence of operations sampled from the 14 of RandAugment.

    The sign of each operation is random. The operations and their ranges are those of
    torchvision, except that shears are about the image center.

    Parameters
    ----------
    operations : int, default=2
        Number of operations per image.
    magnitude : float, default=9
        Strength of each operation, from 0 to 30.

    References
    ----------
    Cubuk, Zoph, Shlens and Le (2020). RandAugment: Practical Automated Data Augmentation
    with a Reduced Search Space. CVPR Workshops.
    """

    operations: int = 2
    magnitude: float = 9

    def __post_init__(self) -> None:
        check_number("operations", self.operations, 1, integer=True)
        check_number("magnitude", self.magnitude, 0, 30)

    @use_default_modes()
    def __call__(self, x: Tensor) -> Tensor:
        check_pixels(x, "RandAugment")
        for _ in range(self.operations):
            operation_indices = torch.randint(len(OPERATIONS), (len(x),))
            signs = 2 * torch.randint(2, (len(x),), device=x.device) - 1
            x = apply_operations(
                x, operation_indices, signs.to(x.dtype) * (self.magnitude / 30)
            )
        return x


@dataclass(frozen=True, eq=False, repr=False)
class BackgroundSwap:
    """Copy-paste augmentation: ``mask * x + (1 - mask) * background``.

    Call it as ``swap(x, mask)``. ``mask`` has shape (n_samples, 1, height, width), and is 1
    on the foreground object and 0 elsewhere. Each image gets a random background.

    Parameters
    ----------
    backgrounds : array-like of shape (n_backgrounds, channels, height, width)
        Images without a foreground object, as floats or uint8, of the same shape as the
        images in ``x``.

    Examples
    --------
    >>> swap = BackgroundSwap(torch.zeros(5, 1, 1, 3))
    >>> swap(torch.ones(1, 1, 1, 3), torch.tensor([[[[1.0, 0.5, 0.0]]]]))
    tensor([[[[1.0000, 0.5000, 0.0000]]]])
    """

    backgrounds: Any

    def __call__(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        check_images(x)
        if mask is None:
            raise InputError("BackgroundSwap needs a mask for each image: pass masks=.")
        if mask.shape != (len(x), 1, *x.shape[2:]):
            raise InputError(
                f"Masks must have the shape {(1, *x.shape[2:])}, got {tuple(mask.shape[1:])}."
            )
        raise_if_any((mask < 0) | (mask > 1), "Masks must lie in [0, 1].")
        backgrounds = np.asarray(convert_tensor_to_array(self.backgrounds))
        backgrounds = backgrounds[:, None] if backgrounds.ndim == 3 else backgrounds
        if backgrounds.shape[1:] != x.shape[1:] or not len(backgrounds):
            raise InputError(
                f"The backgrounds have the shape {backgrounds.shape}, and each image "
                f"{tuple(x.shape[1:])}."
            )
        sampled = to_tensor(
            backgrounds[torch.randint(len(backgrounds), (len(x),)).numpy()], x.device
        )
        sampled = sampled / 255 if sampled.dtype == torch.uint8 else sampled
        raise_if_any(
            (sampled.max() > 10) & (x.max() <= 1),
            "The backgrounds must be uint8, or floats on the same scale as x.",
        )
        return torch.lerp(sampled.to(x), x, mask.to(x))

    def __repr__(self) -> str:
        return f"BackgroundSwap({len(self.backgrounds)} backgrounds)"


@dataclass(frozen=True)
class GaussianNoise:
    """Add Gaussian noise to each feature or pixel.

    Parameters
    ----------
    scale : float, default=0.1
        Standard deviation of the noise, as a multiple of the feature's standard deviation
        in the batch.
    """

    scale: float = 0.1

    def __post_init__(self) -> None:
        check_number("scale", self.scale)

    def __call__(self, x: Tensor) -> Tensor:
        return x + self.scale * x.std(dim=0, correction=0) * torch.randn_like(x)


@dataclass(frozen=True)
class ColumnSwap:
    """Permute some columns across the batch: the tabular analog of ``BackgroundSwap``.

    Parameters
    ----------
    columns : sequence of int
        Indices of the columns that each sample takes from one random sample of the batch.
    """

    columns: Sequence[int]

    def __call__(self, x: Tensor) -> Tensor:
        for column in self.columns:
            check_number(
                "Each of columns", column, -x.shape[1], x.shape[1] - 1, integer=True
            )
        swapped, columns = x.clone(), copy_to_device(list(self.columns), x, torch.int64)
        swapped[:, columns] = x[:, columns][torch.randperm(len(x), device=x.device)]
        return swapped


def _smooth_images(x: Tensor) -> Tensor:
    smoothed, interior = x.clone(), (..., slice(1, -1), slice(1, -1))
    if min(x.shape[2:]) > 2:
        smoothed[interior] = (9 * avg_pool2d(x, 3, 1) + 4 * x[interior]) / 13
    return smoothed


def _make_blend_operation(
    compute_baseline: Callable[[Tensor], Tensor],
) -> Callable[[Tensor, Tensor], Tensor]:
    """Return an operation that moves ``x`` toward or away from ``compute_baseline(x)``."""
    return lambda x, level: x + 0.9 * level * (x - compute_baseline(x))


def _posterize_images(x: Tensor, level: Tensor) -> Tensor:
    step = 2 ** (4 * level.abs()).round()
    return ((255 * x).round() / step).floor() * step / 255


def _apply_autocontrast(x: Tensor, level: Tensor) -> Tensor:
    low, high = x.amin(dim=(2, 3), keepdim=True), x.amax(dim=(2, 3), keepdim=True)
    return torch.where(high > low, (x - low) / (high - low), x)


def _equalize_histograms(x: Tensor, level: Tensor) -> Tensor:
    """Equalize each channel's 256-bin histogram, with Pillow's rounding."""
    values = (255 * x).round().long().flatten(2)
    counts = values.new_zeros(*x.shape[:2], 256).scatter_add_(
        2, values, torch.ones_like(values)
    )
    step = (values.shape[2] - counts.gather(2, values.amax(dim=2, keepdim=True))) // 255
    lookup = (counts.cumsum(dim=2) - counts + step // 2) // step.clamp(min=1)
    return torch.where(step > 0, lookup.gather(2, values), values).view(x.shape).to(x) / 255


def _apply_geometric_operations(x: Tensor, levels: Tensor) -> Tensor:
    """Apply all five operations in one warp; ``levels`` has shape (n_samples, 5)."""
    shear_x, shear_y, shift_x, shift_y, angle = levels.T
    max_shift = 150 / 331
    shift = (
        (max_shift * x.shape[3] * shift_x).trunc(),
        (max_shift * x.shape[2] * shift_y).trunc(),
    )
    return affine_warp(x, 30 * angle, shift, 1, (0.3 * shear_x, 0.3 * shear_y), "nearest")


_GEOMETRIC_OPERATIONS = ("shear x", "shear y", "shift x", "shift y", "rotate")
_PHOTOMETRIC_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "brightness": _make_blend_operation(torch.zeros_like),
    "colour": _make_blend_operation(to_grayscale),
    "contrast": _make_blend_operation(
        lambda x: to_grayscale(x).mean(dim=(2, 3), keepdim=True)
    ),
    "sharpness": _make_blend_operation(_smooth_images),
    "posterise": _posterize_images,
    "solarise": lambda x, level: torch.where(x >= 1 - level.abs(), 1 - x, x),
    "autocontrast": _apply_autocontrast,
    "equalise": _equalize_histograms,
}
OPERATIONS = (*_GEOMETRIC_OPERATIONS, *_PHOTOMETRIC_OPERATIONS, "identity")
"""The names of RandAugment's operations."""


def apply_operations(x: Tensor, chosen: Tensor, levels: Tensor) -> Tensor:
    """Apply one RandAugment operation to each image.

    Parameters
    ----------
    x : Tensor of shape (n_samples, channels, height, width)
        Images in [0, 1].
    chosen : Tensor of shape (n_samples,)
        Index into ``OPERATIONS`` for each image.
    levels : Tensor of shape (n_samples,)
        Signed magnitude of each operation, in [-1, 1].

    Returns
    -------
    Tensor
        The augmented images, of the same shape as ``x``, clipped to [0, 1].
    """
    counts = chosen.bincount(minlength=len(OPERATIONS)).tolist()
    x, chosen = x.clamp(0, 1), copy_to_device(chosen, x)
    order = chosen.argsort(stable=True)
    geometric_indices, *photometric_indices, _ = order.split(
        [sum(counts[: len(_GEOMETRIC_OPERATIONS)]), *counts[len(_GEOMETRIC_OPERATIONS) :]]
    )
    if len(geometric_indices):
        x[geometric_indices] = _apply_geometric_operations(
            x[geometric_indices],
            levels[geometric_indices, None]
            * one_hot(chosen[geometric_indices], len(_GEOMETRIC_OPERATIONS)),
        )
    for operation, indices in zip(
        _PHOTOMETRIC_OPERATIONS.values(), photometric_indices, strict=True
    ):
        if len(indices):
            x[indices] = operation(x[indices], levels[indices].view(-1, 1, 1, 1))
    return x.clamp_(0, 1)
