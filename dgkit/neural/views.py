"""The default augmentation of the methods for wild data."""

import torch
from torch import Tensor

from dgkit.data.augment import GaussianNoise, RandomAffine

_RANDOM_AFFINE = RandomAffine(degrees=15, shift=1 / 14, scale=0.15)


def default_views(x: Tensor) -> Tensor:
    """Return a random view of each tabular sample or image.

    A table with p columns gets Gaussian noise of min(1, √p / 4) times each column's
    standard deviation in the batch. Samples are further apart in more dimensions, and their
    views must overlap.

    An image is rotated by up to 15°, rescaled by up to 15% and translated by up to 7%. Each
    channel's gain changes by up to 40% and its offset by up to 0.2, and noise with a
    standard deviation of up to 0.2 is added. The last two are fractions of the batch's
    value range, to which the view is clipped. Images are not flipped, since that would
    change a digit or a letter.

    Parameters
    ----------
    x : Tensor of shape (n_samples, p) or (n_samples, channels, height, width)
        A batch of floating-point samples.

    Returns
    -------
    Tensor
        The views, in the shape of ``x``.
    """
    if x.ndim == 2:
        return GaussianNoise(min(1, x.shape[1] ** 0.5 / 4))(x)
    low, high = x.aminmax()
    gain, offset = 2 * torch.rand(2, *x.shape[:2], 1, 1, device=x.device) - 1
    noise_std = torch.rand(len(x), 1, 1, 1, device=x.device)
    change = 0.2 * (high - low) * torch.addcmul(offset, noise_std, torch.randn_like(x))
    return (
        change.addcmul_(_RANDOM_AFFINE(x - low), 1 + 0.4 * gain).add_(low).clamp_(low, high)
    )
