"""Split samples into training, validation and target sets."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from dgkit.data.dataset import DomainData
from dgkit.errors import check_number
from dgkit.groups import select_representatives
from dgkit.labels import Cells, check_labels


def leave_one_domain_out(
    data: DomainData,
) -> Iterator[tuple[Hashable, DomainData, DomainData]]:
    """Hold out each domain in turn.

    Parameters
    ----------
    data : DomainData
        The samples of all domains.

    Yields
    ------
    name : hashable
        The target domain.
    sources : DomainData
        The samples of the other domains.
    target : DomainData
        The samples of the target domain.
    """
    for name in data.domain_names:
        yield name, *data.hold_out(name)


def validation_mask(
    y: Any, domains: Any, share: float = 0.3, random_state: Any = None, groups: Any = None
) -> np.ndarray:
    """Sample a validation set that is stratified by domain and class.

    Each (domain, class) stratum keeps at least one training sample.

    Parameters
    ----------
    y, domains : array-like of shape (n_samples,)
        The class and the domain of each sample.
    share : float in (0, 1)
        The fraction of each stratum to hold out.
    random_state : int or RandomState, optional
        The seed of the sampling.
    groups : array-like of shape (n_samples,), optional
        If given, whole groups are held out. Each belongs to the stratum of its rarest class.
        If the strata have too few groups, only the class stratifies. Every class keeps a
        training group.

    Returns
    -------
    bool ndarray of shape (n_samples,)
        True for the validation samples.

    Examples
    --------
    >>> int(validation_mask([0] * 10 + [1], ["a"] * 11, random_state=0).sum())
    3
    """
    check_number("The validation fraction", share, 0, 1, strict=True)
    cells, rng = Cells.from_labels(y, domains), check_random_state(random_state)
    if groups is None:
        return _sample_strata(cells.of_row, share, rng)
    labels = cells.sample_labels
    groups = pd.factorize(check_labels(groups, "groups", len(labels)))[0]
    representatives = select_representatives(groups, np.bincount(labels)[labels])
    mask = _sample_strata(cells.of_row[representatives], share, rng)[groups]
    if not mask.any() and len(representatives) < len(groups):
        mask = _sample_strata(labels[representatives], share, rng)[groups]
    return mask & ~np.isin(groups, groups[~np.isin(labels, labels[~mask])])


def _sample_strata(strata: np.ndarray, fraction: float, rng: Any) -> np.ndarray:
    """Return a mask of ``fraction`` of each stratum, but never of all its members."""
    sizes = np.bincount(strata)
    validation_counts = np.minimum(np.floor(fraction * sizes + 0.5), sizes - 1)
    shuffled = rng.permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    ends = np.cumsum(sizes) - sizes + validation_counts
    mask = np.empty(len(order), dtype=bool)
    mask[order] = np.arange(len(order)) < np.repeat(ends, sizes)
    return mask


def domain_folds(data: DomainData, folds: int, random_state: Any = None) -> dict[str, list]:
    """Partition the domains at random into folds, each to be held out together.

    Parameters
    ----------
    data : DomainData
        The samples of all domains.
    folds : int
        The number of folds, from 2 to the number of domains.
    random_state : int or RandomState, optional
        The seed of the partition.

    Returns
    -------
    dict of str to list
        The domain names of each fold, under the keys ``"group 1"``, ``"group 2"`` and so on.
    """
    names = data.domain_names
    check_number("folds", folds, 2, len(names), integer=True)
    order = check_random_state(random_state).permutation(len(names))
    return {f"group {k + 1}": [names[i] for i in order[k::folds]] for k in range(folds)}
