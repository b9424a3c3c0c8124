"""Input validation and grayscale conversion for augmentations. Imports torch."""

from torch import Tensor

from dgkit.errors import InputError
from dgkit.ops.checks import raise_if_any
from dgkit.ops.devices import copy_to_device


def check_images(x: Tensor) -> None:
    """Raise ``InputError`` unless ``x`` is a 4-D floating-point tensor."""
    if x.ndim != 4 or not x.is_floating_point():
        raise InputError(
            "This augmentation needs images of floats, of shape (n_samples, channels, "
            f"height, width), not {x.dtype} of shape {tuple(x.shape)}."
        )


def check_pixels(x: Tensor, name: str, *, rgb: bool = False) -> None:
    """Raise ``InputError`` unless ``x`` is a batch of images in [0, 1], within 1e-3.

    With ``rgb``, also require three channels. ``name`` is the caller's, for the message.
    """
    check_images(x)
    if rgb and x.shape[1] != 3:
        raise InputError(f"{name} needs three channels, not {x.shape[1]}.")
    minimum, maximum = x.aminmax()
    raise_if_any((minimum < -1e-3) | (maximum > 1.001), f"{name} needs pixels from 0 to 1.")


def to_grayscale(x: Tensor) -> Tensor:
    """Return the luminance of each pixel, as one channel."""
    weights = [0.299, 0.587, 0.114] if x.shape[1] == 3 else [1 / x.shape[1]] * x.shape[1]
    return (x * copy_to_device(weights, x, x.dtype)[:, None, None]).sum(dim=1, keepdim=True)
