"""Backbones that map samples to features: an MLP, a small CNN, or a custom module."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn

from dgkit.errors import InputError, check_choice, check_number
from dgkit.scaling import LINEAR_RANGE, compute_standardization

MLP_HIDDEN_SIZES, CNN_HIDDEN_SIZES = (128, 64), (16, 32, 64)


class Network(nn.Module):
    """``head(features(x))``. An objective may add modules and buffers of its own."""

    def __init__(self, features: nn.Module, head: nn.Module):
        super().__init__()
        self.features, self.head = features, head

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


class Standardize(nn.Module):
    """Scale each channel of an image, or each feature as ``RobustStandardScaler`` does."""

    mean: Tensor
    scale: Tensor
    linear_range = math.inf
    """Standardized values beyond it are compressed. Images and older pickles have no limit."""

    def __init__(self, sample: Tensor):
        super().__init__()
        if sample.ndim == 2:
            # A table may hold small differences between large numbers, such as timestamps.
            moments = compute_standardization(sample.double().numpy())
            mean, scale = (torch.from_numpy(values[None]) for values in moments)
            self.linear_range = LINEAR_RANGE
        else:
            axes = [0, *range(2, sample.ndim)]
            deviation, mean = torch.std_mean(sample, axes, correction=0, keepdim=True)
            scale = torch.where(deviation > 1e-6 * mean.abs(), 1 / deviation, 0)
        self.register_buffer("mean", mean)
        self.register_buffer("scale", scale)

    def forward(self, x: Tensor) -> Tensor:
        standardized = ((x - self.mean) * self.scale).float()
        if x.ndim == 4:
            # Convolutions and batch norm are about a quarter faster in this layout.
            return standardized.contiguous(memory_format=torch.channels_last)
        limit = self.linear_range
        # Reading the maximum would synchronize with the GPU.
        if limit == math.inf or (x.is_cpu and standardized.abs().amax() <= limit):
            return standardized
        clipped = standardized.clamp(-limit, limit)
        return clipped + clipped.sign() * (1 + (standardized - clipped).abs()).log()


class _Own(nn.Module):
    """Wraps a custom module: casts floating-point inputs to float32, and flattens the output.

    A submodule stays in evaluation mode if its parameters are frozen, or if it alone was in
    that mode. Otherwise training would update its batch norm statistics.
    """

    frozen_modules: tuple[nn.Module, ...] = ()

    def __init__(self, module: nn.Module):
        super().__init__()
        self.module = copy.deepcopy(module)
        self.frozen_modules = tuple(
            submodule
            for submodule in self.module.modules()
            if (module.training and not submodule.training)
            or {weight.requires_grad for weight in submodule.parameters()} == {False}
        )

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for submodule in self.frozen_modules:
            submodule.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        features = self.module(x.float() if x.is_floating_point() else x)
        if not isinstance(features, Tensor) or features.ndim < 2:
            raise InputError(
                "A backbone must return one tensor, of shape (n_samples, n_features)."
            )
        return features.flatten(1)


def make_mlp(n_inputs: int, hidden_sizes: Sequence[int]) -> nn.Sequential:
    """Return linear layers of sizes ``hidden_sizes``, each followed by a ReLU."""
    layers = [(nn.Linear(a, b), nn.ReLU()) for a, b in pairwise([n_inputs, *hidden_sizes])]
    return nn.Sequential(nn.Flatten(), *(module for layer in layers for module in layer))


def make_small_cnn(n_channels: int, hidden_sizes: Sequence[int]) -> nn.Sequential:
    """Return convolutions with batch norm, of stride 2 but the last, and global max pooling."""
    layers: list[nn.Module] = []
    for depth, (n_in, n_out) in enumerate(pairwise([n_channels, *hidden_sizes]), 1):
        kernel_size, stride = 5 if depth == 1 else 3, 2 if depth < len(hidden_sizes) else 1
        convolution = nn.Conv2d(
            n_in, n_out, kernel_size, stride, kernel_size // 2, bias=False
        )
        layers += [convolution, nn.BatchNorm2d(n_out), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten())


def make_backbone(
    backbone: Any, hidden: Sequence[int] | None, sample: Tensor
) -> tuple[nn.Module, int]:
    """Return a new backbone for inputs like ``sample``, and its output size."""
    if isinstance(backbone, nn.Module):
        module: nn.Module = _Own(backbone).cpu()
    else:
        module = nn.Sequential(
            Standardize(sample), _make_builtin_backbone(backbone, hidden, sample)
        )
    try:
        with torch.no_grad():
            return module, module.eval()(sample[:2]).shape[1]
    except RuntimeError as error:
        shape = tuple(sample.shape[1:])
        raise InputError(
            f"The backbone failed on samples of shape {shape}: {error}"
        ) from error


def get_hidden_sizes(hidden: Any, default: Sequence[int]) -> Sequence[int]:
    """Return the validated ``hidden`` parameter, or ``default`` if it is ``None``."""
    if not isinstance(hidden, tuple | list | None):
        raise InputError(
            f"hidden must be a tuple of layer sizes, such as (64, 64), not {hidden!r}."
        )
    for size in hidden or ():
        check_number("Each layer size in hidden", size, 1, integer=True)
    return default if hidden is None else hidden


def _make_builtin_backbone(
    name: Any, hidden: Sequence[int] | None, sample: Tensor
) -> nn.Module:
    check_choice("backbone", name, ["auto", "mlp", "cnn"])
    if name == "mlp" or (name == "auto" and sample.ndim == 2):
        return make_mlp(sample[0].numel(), get_hidden_sizes(hidden, MLP_HIDDEN_SIZES))
    if sample.ndim != 4:
        raise InputError(
            "The CNN needs images, of shape (n_samples, channels, height, width)."
        )
    return make_small_cnn(sample.shape[1], get_hidden_sizes(hidden, CNN_HIDDEN_SIZES))
