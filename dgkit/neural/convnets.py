"""Published networks that train from scratch. Each maps images to features."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from dgkit.errors import InputError, check_number
from dgkit.ops.devices import copy_to_device


class WideResNet(nn.Sequential):
    """The wide residual network of Zagoruyko and Komodakis (2016), without its classifier.

    It takes RGB images in [0, 1], standardizes them by CIFAR-10's mean and standard
    deviation, and returns 64 × ``width`` features. The defaults are WRN-40-2, as in the SLW
    paper's code.

    Parameters
    ----------
    depth : int
        The number of layers: 6n + 4, and at least 10.
    width : int
        The widening factor of the channel counts.
    dropout : float
        The dropout probability within each block.

    Examples
    --------
    >>> WideResNet(10, 1)(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 64])
    """

    def __init__(self, depth: int = 40, width: int = 2, dropout: float = 0.3):
        check_number("depth", depth, 10, integer=True)
        check_number("width", width, 1, integer=True)
        check_number("dropout", dropout, 0, 0.9)
        if depth % 6 != 4:
            raise InputError(f"depth must be 10, 16, 22 or a later 6n + 4, not {depth}.")
        channel_counts = [16, 16 * width, 32 * width, 64 * width]
        blocks = [
            _Block(n_out, n_out, 1, dropout)
            if i
            else _Block(n_in, n_out, 2 if stage else 1, dropout)
            for stage, (n_in, n_out) in enumerate(pairwise(channel_counts))
            for i in range(depth // 6)
        ]
        pooling = (
            nn.BatchNorm2d(channel_counts[-1]),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        scale = _Scale((125.3, 123.0, 113.9), (63.0, 62.1, 66.7), white=255)
        super().__init__(scale, _make_conv(3, 16, 3), *blocks, *pooling)


class DenseNet(nn.Sequential):
    """The densely connected network of Huang et al. (2017), without its classifier.

    It takes RGB images in [0, 1], of at least 32 pixels, and standardizes them by
    ImageNet's mean and standard deviation. The defaults are DenseNet-121, with 1,024
    features.

    Parameters
    ----------
    blocks : tuple of int
        The number of layers in each block. Between blocks, the height, the width and the
        channel count are halved.
    growth : int
        The number of channels that each layer adds.

    Examples
    --------
    >>> DenseNet((2, 2), growth=4)(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 16])
    """

    def __init__(self, blocks: Sequence[int] = (6, 12, 24, 16), growth: int = 32):
        n_channels = 2 * growth
        scale = _Scale((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), white=1)
        layers = [
            scale,
            nn.Conv2d(3, n_channels, 7, 2, 3, bias=False),
            *_make_norm_relu(n_channels),
        ]
        layers.append(nn.MaxPool2d(3, 2, 1))
        for block_index, depth in enumerate(blocks):
            if block_index:
                layers += [
                    *_make_preactivated_conv(n_channels, n_channels // 2, 1),
                    nn.AvgPool2d(2),
                ]
                n_channels //= 2
            layers += [_Dense(n_channels + i * growth, growth) for i in range(depth)]
            n_channels += depth * growth
        super().__init__(
            *layers, *_make_norm_relu(n_channels), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)


def make_mnist_cnn(n_channels: int) -> nn.Sequential:
    """Return DomainBed's MNIST network: four convolutions with group norm; 128 features."""
    layers: list[nn.Module] = []
    for depth, (a, b) in enumerate(pairwise([n_channels, 64, 128, 128, 128])):
        stride = 2 if depth == 1 else 1
        layers += [nn.Conv2d(a, b, 3, stride, padding=1), nn.ReLU(), nn.GroupNorm(8, b)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class _Scale(nn.Module):
    """Standardize each channel by ``mean`` and ``std``, given on a scale of 0 to ``white``."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], white: int):
        super().__init__()
        self.moments, self.white = [mean, std], white

    def forward(self, x: Tensor) -> Tensor:
        mean, std = copy_to_device(self.moments, x, x.dtype)[..., None, None]
        return (self.white * x - mean) / std


class _Block(nn.Module):
    """A residual block of two convolutions, each after a batch norm and a ReLU."""

    def __init__(self, n_in: int, n_out: int, stride: int, dropout: float):
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(n_in), nn.ReLU())
        self.residual = nn.Sequential(
            _make_conv(n_in, n_out, 3, stride),
            nn.BatchNorm2d(n_out),
            nn.ReLU(),
            nn.Dropout(dropout),
            _make_conv(n_out, n_out, 3),
        )
        self.project = None if n_in == n_out else _make_conv(n_in, n_out, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        active = self.activate(x)
        return self.residual(active) + (x if self.project is None else self.project(active))


class _Dense(nn.Sequential):
    """A bottleneck and a 3 × 3 convolution, whose output is concatenated to the input."""

    def __init__(self, n_channels: int, growth: int):
        super().__init__(
            *_make_preactivated_conv(n_channels, 4 * growth, 1),
            *_make_preactivated_conv(4 * growth, growth, 3),
        )

    def forward(self, input: Tensor) -> Tensor:
        return torch.cat([input, super().forward(input)], dim=1)


def _make_norm_relu(n_channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(n_channels), nn.ReLU(inplace=True)]


def _make_preactivated_conv(n_in: int, n_out: int, kernel_size: int) -> list[nn.Module]:
    return [
        *_make_norm_relu(n_in),
        nn.Conv2d(n_in, n_out, kernel_size, padding=kernel_size // 2, bias=False),
    ]


def _make_conv(n_in: int, n_out: int, kernel_size: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(n_in, n_out, kernel_size, stride, kernel_size // 2, bias=False)
    torch.nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer
