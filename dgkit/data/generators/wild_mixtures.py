"""Wild data: an unlabeled mixture of in-distribution, shifted and novel samples."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dgkit.data.dataset import DomainData
from dgkit.data.datasets.digits import downsample_digits, load_digits
from dgkit.data.generators.corruptions import corrupt
from dgkit.errors import InputError, check_number
from dgkit.labels import Cells

MIXTURE_COMPONENTS = ("known", "shifted", "novel")


class WildTask(NamedTuple):
    """Three disjoint sets of samples: labeled, wild and test.

    The domain of a sample is its mixture component: ``"known"`` (in-distribution),
    ``"shifted"`` (covariate shift) or ``"novel"`` (a new class).
    """

    labelled: DomainData
    """The labeled training set, which is in-distribution."""
    wild: DomainData
    """The unlabeled mixture. An estimator may use only its ``X``."""
    test: DomainData
    """The test set, whose shifted samples are copies of its in-distribution samples."""


def check_mixture_fractions(shifted: float, novel: float) -> None:
    """Raise ``InputError`` unless both fractions are nonnegative and sum to at most 1."""
    check_number("The shifted share", shifted, 0, 1)
    check_number("The novel share", novel, 0, round(1 - shifted, 12))


def wild_mixture(
    X: Any,
    y: Any,
    known: Sequence,
    shift: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    shifted: float = 0.5,
    novel: float = 0.1,
    random_state: int | None = None,
) -> WildTask:
    """Split labeled data into a labeled set, a wild set and a test set.

    A quarter of each class is for testing, and another quarter of each known class is
    labeled. The wild set has as many samples as remain of the known classes, and contains no
    sample twice. For a fixed ``random_state``, ``shifted`` and ``novel`` affect only the
    wild set.

    Parameters
    ----------
    X : array-like of shape (n_samples, ...)
        Features.
    y : array-like of shape (n_samples,)
        Class labels.
    known : sequence
        The in-distribution classes. All other classes are novel.
    shift : callable
        ``shift(X, rng)`` returns covariate-shifted samples; ``rng`` is a NumPy generator.
    shifted : float, default=0.5
        Fraction π_c of the wild set that is shifted.
    novel : float, default=0.1
        Fraction π_s of the wild set that is novel. The remainder is in-distribution.
    random_state : int, optional
        Seed of the random number generator.

    Returns
    -------
    WildTask
        The labeled, wild and test sets.

    References
    ----------
    Wang and Li (2024). Bridging OOD Detection and Generalization: A Graph-Theoretic View.
    NeurIPS, arXiv:2409.18205.

    Examples
    --------
    >>> X, y = np.zeros((300, 1)), np.arange(300) % 3
    >>> task = wild_mixture(X, y, [0, 1], lambda x, rng: x + 1, random_state=0)
    >>> task.wild.counts().sum(axis=1).to_dict()
    {'known': 40, 'novel': 10, 'shifted': 50}
    """
    check_mixture_fractions(shifted, novel)
    data, rng = DomainData(X, y, np.zeros(len(X))), np.random.default_rng(random_state)
    data = data[rng.permutation(len(data))]
    class_groups, known_classes = Cells.from_labels(data.y, data.domains), set(known)
    if not known_classes or not known_classes < set(class_groups.classes):
        raise InputError(
            f"known must name some, but not all, of {class_groups.classes.tolist()}."
        )
    is_known = np.array([name in known_classes for name in class_groups.classes])[
        class_groups.of_row
    ]
    relative_rank = np.empty(len(data))
    for class_slice, size in zip(class_groups.slices, class_groups.size, strict=True):
        relative_rank[class_groups.order[class_slice]] = np.arange(size) / size
    is_test = relative_rank < 0.25
    known_pool, novel_pool = (
        data[is_known & (relative_rank >= 0.5)],
        data[~is_known & ~is_test],
    )
    n_novel = round(novel * len(known_pool))
    n_known = max(0, len(known_pool) - n_novel - round(shifted * len(known_pool)))
    if n_novel > len(novel_pool):
        raise InputError(
            f"novel={novel} needs {n_novel} novel rows, but there are {len(novel_pool)}."
        )

    def stack_components(*components: DomainData) -> DomainData:
        arrays = [(component.X, component.y) for component in components]
        if len(components[1]):
            arrays[1] = shift(components[1].X.copy(), rng), components[1].y
        return DomainData.stack(dict(zip(MIXTURE_COMPONENTS, arrays, strict=True)))

    labeled = data[is_known & ~is_test & (relative_rank < 0.5)]
    test = stack_components(
        data[is_known & is_test], data[is_known & is_test], data[~is_known & is_test]
    )
    wild = stack_components(
        known_pool[:n_known],
        known_pool[n_known : len(known_pool) - n_novel],
        novel_pool[:n_novel],
    )
    return WildTask(
        DomainData.stack({"known": (labeled.X, labeled.y)}),
        wild[rng.permutation(len(wild))],
        test,
    )


def wild_digits(
    known: Sequence[int] = (0, 1, 2, 3, 4, 5),
    corruption: str = "noise",
    severity: float = 0.4,
    shifted: float = 0.5,
    novel: float = 0.1,
    pooled: bool = True,
    random_state: int | None = None,
) -> WildTask:
    """Apply :func:`wild_mixture` to MNIST digits, shifted by :func:`~dgkit.data.corrupt`.

    Parameters
    ----------
    known : sequence of int, default=(0, 1, 2, 3, 4, 5)
        The in-distribution digits. All other digits are novel.
    corruption : {"noise", "impulse", "blur", "haze"}, default="noise"
        The corruption applied to the shifted samples.
    severity : float, default=0.4
        Severity of the corruption, from 0 to 1.
    shifted : float, default=0.5
        Fraction of the wild set that is shifted.
    novel : float, default=0.1
        Fraction of the wild set that is novel.
    pooled : bool, default=True
        If True, the images have shape (1, 14, 14); otherwise (1, 28, 28).
    random_state : int, optional
        Seed of the random number generator.

    Returns
    -------
    WildTask
        The labeled, wild and test sets.
    """
    images, labels = load_digits()
    if pooled:
        images = downsample_digits(images)

    def apply_corruption(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return corrupt(x, corruption, severity, rng)

    return wild_mixture(
        images[:, None], labels, known, apply_corruption, shifted, novel, random_state
    )
