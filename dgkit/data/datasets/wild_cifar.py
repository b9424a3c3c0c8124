"""The SLW paper's task: CIFAR-10 is known, CIFAR-10-C is shifted and SVHN is novel."""

import numpy as np

from dgkit.data.dataset import DomainData
from dgkit.data.datasets.small_images import (
    SEVERITY_COUNT,
    load_cifar10,
    load_cifar10_c,
    load_svhn,
)
from dgkit.data.generators.wild_mixtures import (
    MIXTURE_COMPONENTS,
    WildTask,
    check_mixture_fractions,
)
from dgkit.data.paths import DataDir
from dgkit.errors import InputError

LABELED_FRACTION = 0.55
"""Labeled fraction of CIFAR-10's training set: 50% for training, 5% for the threshold."""


def wild_cifar(
    corruption: str = "gaussian_noise",
    shifted: float = 0.5,
    novel: float = 0.1,
    data_dir: DataDir = None,
    random_state: int | None = None,
    *,
    complete: bool = True,
) -> WildTask:
    """Build a wild-data task of uint8 images from the three data sets in ``data_dir``.

    CIFAR-10's training set provides the labeled samples and the in-distribution wild samples.
    SVHN's training and test sets provide the novel wild and test samples, with label −1.

    CIFAR-10-C contains five copies of each CIFAR-10 *test* image, so it is split by original
    image: the copies of 70% are wild, and the other 30% are the test samples, clean and at
    all five severities. No version of a test image occurs in training.

    The wild set is four times as large as CIFAR-10's training set. A mixture component
    repeats images only after all have been used. For a fixed ``random_state``, the fractions
    ``shifted`` and ``novel`` affect only the wild set.
    """
    check_mixture_fractions(shifted, novel)
    options: dict = {"data_dir": data_dir, "complete": complete}
    (X, y), (clean, labels) = (
        load_cifar10(split, **options) for split in ("train", "test")
    )
    corrupted, corrupted_labels = load_cifar10_c(corruption, **options)
    svhn_train, svhn_test = (load_svhn(split, **options)[0] for split in ("train", "test"))
    if not np.array_equal(labels, corrupted_labels):
        raise InputError(
            "CIFAR-10-C/labels.npy must equal the labels of CIFAR-10's test_batch."
        )
    rng = np.random.default_rng(random_state)
    labeled_indices, known_indices = np.split(
        rng.permutation(len(X)), [round(LABELED_FRACTION * len(X))]
    )
    test_indices, shifted_indices = np.split(
        rng.permutation(len(clean)), [round(0.3 * len(clean))]
    )

    def get_corrupted_copies(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.concatenate(corrupted[:, indices]), np.tile(
            labels[indices], SEVERITY_COUNT
        )

    def add_novel_labels(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return images, np.full(len(images), -1)

    def stack_components(*components: tuple) -> DomainData:
        return DomainData.stack(dict(zip(MIXTURE_COMPONENTS, components, strict=False)))

    pool = stack_components(
        (X[known_indices], y[known_indices]),
        get_corrupted_copies(shifted_indices),
        add_novel_labels(svhn_train),
    )
    sizes = np.rint(4 * len(X) * np.array([1 - shifted - novel, shifted, novel]))
    indices = [
        np.resize(rng.permutation(np.flatnonzero(pool.domains == component)), int(size))
        for component, size in zip(MIXTURE_COMPONENTS, sizes, strict=True)
    ]
    return WildTask(
        stack_components((X[labeled_indices], y[labeled_indices])),
        pool[rng.permutation(np.concatenate(indices))],
        stack_components(
            (clean[test_indices], labels[test_indices]),
            get_corrupted_copies(test_indices),
            add_novel_labels(svhn_test),
        ),
    )
