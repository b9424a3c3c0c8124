"""Digits on backgrounds that are spuriously correlated with the label."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from dgkit.data.dataset import DomainData
from dgkit.data.datasets.digits import load_digits
from dgkit.errors import check_number

_IMAGE_SIZE = 16


@dataclass(frozen=True)
class Scenes:
    """Labeled images, with the masks and backgrounds from which they are composed."""

    data: DomainData
    """Images of shape (n_samples, 3, height, width) in [0, 1]; the domains are the sites."""
    masks: np.ndarray
    """True on the labeled digit, of shape (n_samples, 1, height, width)."""
    backgrounds: np.ndarray
    """Each image without its digits."""
    distractors: np.ndarray | None
    """The class of each image's distractor digit, or None without distractors."""


@dataclass(frozen=True)
class SiteDigits:
    """The four splits of :func:`background_digits`."""

    train: Scenes
    """3,000 digits at sites 0 to 9."""
    validation: Scenes
    """500 other digits at sites 10 to 29, for hyperparameter selection."""
    test: Scenes
    """1,500 other digits at sites 30 to 49."""
    familiar: Scenes
    """The in-distribution test set: the test digits, assigned to sites as in training."""


def background_digits(
    shortcut: float = 0.95, distractor: bool = False, random_state: int | None = None
) -> SiteDigits:
    """Generate MNIST digits pasted on striped backgrounds, 16 pixels high.

    Each site (domain) has two colors, a stripe angle and a stripe width. At the validation
    and test sites, the background is independent of the label.

    Parameters
    ----------
    shortcut : float, default=0.95
        Probability that a training digit is at the site whose index equals its label.
        Otherwise its site is sampled uniformly.
    distractor : bool, default=False
        Widen the image to 28 pixels, and add a smaller digit of another class from the
        same split.
    random_state : int, optional
        Seed of the random number generator.

    Returns
    -------
    SiteDigits
        The splits ``train``, ``validation``, ``test`` and ``familiar`` (in-distribution
        test). Each has ``data``, ``masks``, ``backgrounds`` and ``distractors``.

    Examples
    --------
    >>> digits = background_digits(distractor=True, random_state=0)
    >>> digits.train.data.X.shape, digits.test.data.domain_names[0]
    ((3000, 3, 16, 28), 30)
    """
    check_number("shortcut", shortcut, 0, 1)
    rng, labels = np.random.default_rng(random_state), load_digits()[1]
    colors = rng.uniform(0, 0.8, (2, 50, 3, 1, 1))
    angle, frequency = rng.uniform([0, 0.5], [np.pi, 2], (50, 2)).T[..., None, None, None]
    row, column = np.indices((_IMAGE_SIZE, 28 if distractor else _IMAGE_SIZE))
    phases = frequency * (column * np.cos(angle) + row * np.sin(angle))

    def generate_scenes(indices: np.ndarray, sites: range) -> Scenes:
        y, site = labels[indices], rng.choice(sites, len(indices))
        if sites.start == 0:
            site = np.where(rng.random(len(y)) < shortcut, y, site)
        blend = (
            1 + np.sin(phases[site] + rng.uniform(0, 2 * np.pi, (len(y), 1, 1, 1)))
        ) / 2
        backgrounds = (blend * colors[0, site] + (1 - blend) * colors[1, site]).astype(
            np.float32
        )
        return _paste_digits(indices, labels, site, backgrounds, distractor, rng)

    train, validation, test = np.split(rng.permutation(len(labels)), [3000, 3500])
    return SiteDigits(
        generate_scenes(train, range(10)),
        generate_scenes(validation, range(10, 30)),
        generate_scenes(test, range(30, 50)),
        generate_scenes(test, range(10)),
    )


def _paste_digits(
    indices: np.ndarray,
    labels: np.ndarray,
    site: np.ndarray,
    backgrounds: np.ndarray,
    distractor: bool,
    rng: np.random.Generator,
) -> Scenes:
    y, n_samples, width = labels[indices], len(indices), backgrounds.shape[3]
    half = rng.integers(2, size=n_samples)
    left = 14 * half if distractor else rng.integers(3, size=n_samples)
    main_layer = foreground = _place_digits(
        _load_resized_digits(14)[indices], rng.integers(3, size=n_samples), left, width
    )
    distractor_labels = None
    if distractor:
        distractor_indices = np.arange(n_samples)
        while len(conflicts := np.flatnonzero(y[distractor_indices] == y)):
            distractor_indices[conflicts] = rng.integers(n_samples, size=len(conflicts))
        distractor_images, distractor_labels = (
            _load_resized_digits(10)[indices[distractor_indices]],
            y[distractor_indices],
        )
        foreground = main_layer + _place_digits(
            distractor_images, rng.integers(7, size=n_samples), 16 - 14 * half, width
        )
    # The foreground is opaque, so masked pixels do not depend on the background.
    X = np.where(foreground > 0.3, 0.85 + 0.15 * foreground, backgrounds)
    return Scenes(DomainData(X, y, site), main_layer > 0.3, backgrounds, distractor_labels)


def _place_digits(
    digits: np.ndarray, top: np.ndarray, left: np.ndarray, width: int
) -> np.ndarray:
    layer, size = (
        np.zeros((len(digits), 1, _IMAGE_SIZE, width), np.float32),
        digits.shape[1],
    )
    for canvas, digit, i, j in zip(layer, digits, top, left, strict=True):
        canvas[0, i : i + size, j : j + size] = digit
    return layer


@cache
def _load_resized_digits(size: int) -> np.ndarray:
    images = map(Image.fromarray, load_digits()[0])
    return np.array([image.resize((size, size), Image.Resampling.BOX) for image in images])
