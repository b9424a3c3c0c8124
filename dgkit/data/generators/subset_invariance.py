"""Data sets whose predictive features are shared by only a subset of the domains."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import ndimage

from dgkit.data.dataset import DomainData
from dgkit.data.datasets.digits import rotated_digits
from dgkit.errors import InputError, check_number

SUBSET_STRENGTHS = (2.0, 1.0, 0.5, 0.25)
TARGET_ENVIRONMENT = 5


def subset_gaussians(
    n_sources: int = 8,
    rows: int = 3840,
    strengths: Sequence[float] = SUBSET_STRENGTHS,
    cue: float = 1.0,
    random_state: int | None = None,
) -> DomainData:
    """Generate pairs of domains, each pair with a different predictive feature.

    Source k, counted from 0, is in subset ⌊k/2⌋. With G strengths, the features are G
    *signals*, G *cues*, and two *style* features with a random offset per domain. All have
    Gaussian noise, of standard deviation 0.1 in the cues and 1 elsewhere.

    Parameters
    ----------
    n_sources : int, default=8
        Number of source domains, at most 2G.
    rows : int, default=3840
        Total number of source samples, divided equally among the sources.
    strengths : sequence of float, default=(2.0, 1.0, 0.5, 0.25)
        In subset g, the class means of signal g are ± ``strengths[g]``.
    cue : float, default=1.0
        Mean of cue g in subset g. If 0, only the signal identifies the subset.
    random_state : int, optional
        Seed of the random number generator.

    Returns
    -------
    DomainData
        The sources, and the target domain −1: a new domain of subset 0 with 2,000 samples.
    """
    n_subsets = len(strengths)
    check_number("n_sources", n_sources, 1, 2 * n_subsets, integer=True)
    check_number("rows", rows, 2 * n_sources, integer=True)
    check_number("cue", cue)
    rng, domain_arrays = np.random.default_rng(random_state), {}
    for domain in range(-1, n_sources):
        size, subset = (2000, 0) if domain < 0 else (rows // n_sources, domain // 2)
        y = np.arange(size) % 2
        style = rng.standard_normal(2)
        X = rng.standard_normal((size, 2 * n_subsets + 2))
        X[:, subset] += strengths[subset] * (2 * y - 1)
        X[:, n_subsets:-2] *= 0.1
        X[:, n_subsets + subset] += cue
        X[:, -2:] += style
        domain_arrays[domain] = X, y
    return DomainData.stack(domain_arrays)


def list_source_environments(n_sources: int) -> list[int]:
    """Return the first ``n_sources`` non-target environments of Rotated-Colored MNIST."""
    check_number("n_sources", n_sources, 1, 79, integer=True)
    return [e for e in range(n_sources + 1) if e != TARGET_ENVIRONMENT][:n_sources]


def rotated_colored_digits(
    n_sources: int = 9,
    rows: int | None = None,
    positive_share: float = 0.5,
    target_noise: float = 0.25,
    random_state: int | None = None,
    mnist: tuple[np.ndarray, np.ndarray] | None = None,
    pool_size: int | None = None,
) -> DomainData:
    """Generate Rotated-Colored MNIST, in which no digit is used twice.

    The label is whether the digit is below 5, flipped with probability 0.25. Environment e
    rotates the digit by 45°·⌊e/10⌋, and puts it in the channel of its label or, with
    probability (e mod 10)/10, in the other channel.

    Parameters
    ----------
    n_sources : int, default=9
        Number of sources: the first environments other than 5. Environment 5 is the target,
        with 1,000 samples that do not depend on ``n_sources``. The paper does not state
        which environments it uses, so this is a reconstruction.
    rows : int, optional
        Total number of source samples, divided equally among the sources. By default, all
        images that are not in the target.
    positive_share : float, default=0.5
        If below 0.5, class 1 is subsampled to about this fraction of the source samples.
    target_noise : float, default=0.25
        Probability that a target label is flipped.
    random_state : int, optional
        Seed of the random number generator.
    mnist : tuple of (images, digits), optional
        The result of :func:`~dgkit.data.load_mnist`, to use instead of the 5,000 bundled
        digits. The images remain 28 × 28 and uint8, and the target has a seventh of them.
    pool_size : int, optional
        If given, the sources are sampled without replacement from the first ``pool_size``
        environments, without the target. For one ``random_state``, a larger ``n_sources``
        keeps the sources of a smaller one.

    Returns
    -------
    DomainData
        Images of shape (2, 14, 14), or (2, 28, 28) with ``mnist``. The domain labels are
        the environment numbers.

    References
    ----------
    Nguyen, Tran, Nguyen and Wong (2026). Learning Subset-Shared Invariances for Domain
    Generalization with Mixture-of-Experts. arXiv:2606.25665v1.
    """
    sources = list_source_environments(n_sources)
    n_images, n_target = (
        (5000, 1000) if mnist is None else (len(mnist[0]), len(mnist[0]) // 7)
    )
    rows = n_images - n_target if rows is None else rows
    check_number("rows", rows, n_sources, n_images - n_target, integer=True)
    check_number("positive_share", positive_share, 0, 0.5)
    check_number("target_noise", target_noise, 0, 0.5)
    if not positive_share:
        raise InputError("positive_share must be above 0, or the sources have one class.")
    rng, domain_arrays = np.random.default_rng(random_state), {}
    order = rng.permutation(n_images)
    if pool_size is not None:
        check_number("pool_size", pool_size, max(n_sources, 5) + 1, 80, integer=True)
        candidates = list_source_environments(pool_size - 1)
        sources = rng.permutation(candidates)[:n_sources].tolist()
    source_indices = np.split(
        order[n_target : n_target + rows - rows % n_sources], n_sources
    )
    for environment, indices in zip(
        [TARGET_ENVIRONMENT, *sources], [order[:n_target], *source_indices], strict=True
    ):
        images, digits = _rotate_digits(indices, 45 * (environment // 10), mnist)
        is_target, (flip_uniform, color_uniform, drop_uniform) = (
            environment == TARGET_ENVIRONMENT,
            rng.random((3, len(indices))),
        )
        y = ((digits < 5) ^ (flip_uniform < (target_noise if is_target else 0.25))).astype(
            int
        )
        X = np.zeros((len(y), 2, *images.shape[1:]), dtype=images.dtype)
        X[np.arange(len(y)), y ^ (color_uniform < environment % 10 / 10)] = images
        keep_mask = (
            is_target | (y == 0) | (drop_uniform < positive_share / (1 - positive_share))
        )
        domain_arrays[environment] = X[keep_mask], y[keep_mask]
    return DomainData.stack(domain_arrays)


def _rotate_digits(indices: np.ndarray, angle: int, mnist: tuple | None) -> tuple:
    """Return the images at ``indices``, rotated and without a channel axis, and labels."""
    if mnist is None:
        subset = _load_rotated_digits(angle)[indices]
        return subset.X.reshape(-1, 14, 14), subset.y
    images, digits = (array[indices] for array in mnist)
    return ndimage.rotate(images[:, 0], angle, (1, 2), reshape=False, order=1), digits


@cache
def _load_rotated_digits(angle: int) -> DomainData:
    """Return all 5,000 digits rotated by ``angle``, in the same order for every angle."""
    return rotated_digits([angle], 5000, random_state=0)
