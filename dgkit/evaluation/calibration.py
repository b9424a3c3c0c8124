"""Compute a threshold for each class from exact order statistics of calibration scores."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from dgkit.errors import check_number
from dgkit.labels import make_slices


def compute_miss_rate(recall: float) -> Fraction:
    """Return γ = 1 − ``recall`` as an exact fraction; in floats, 1 − 0.9 is below 0.1."""
    check_number("recall", recall, 0, 1, strict=True)
    exact = 1 - Fraction(float(recall))
    rounded = exact.limit_denominator(10**6)
    return rounded if 0 < rounded < 1 else exact


def compute_min_cell_size(recall: float) -> int:
    """Return the minimum group size that gives a finite threshold at ``recall``.

    Examples
    --------
    >>> compute_min_cell_size(0.9), compute_min_cell_size(0.95)
    (9, 19)
    """
    return math.ceil(1 / compute_miss_rate(recall)) - 1


def subtract_margin(thresholds: np.ndarray, min_scale: float) -> np.ndarray:
    """Lower thresholds by 1e-4 of their magnitude, or of ``min_scale`` if that is larger.

    A threshold is a calibration sample's score, which equal samples reproduce only up to
    rounding error that depends on the batch. With the margin, they always pass.
    """
    return thresholds - 1e-4 * np.maximum(np.abs(thresholds), min_scale)


class Calibration:
    """The true-class scores of calibration samples, sorted within each (domain, class) group.

    A class is in a sample's prediction set if its score is at least the class's threshold. A
    threshold of minus infinity means that the class is always included.

    Parameters
    ----------
    scores : ndarray of shape (n_samples,)
        Each sample's score for its true class.
    labels, domains : ndarray of shape (n_samples,)
        Each sample's class code and domain code.
    shape : (int, int)
        ``(n_domains, n_classes)``.

    Attributes
    ----------
    sizes : ndarray of shape (n_domains, n_classes)
        The number of samples in each group.

    Examples
    --------
    >>> scores, zeros = np.arange(1.0, 39.0), np.zeros(38, dtype=int)
    >>> two_domains = Calibration(scores, zeros, np.repeat([0, 1], 19), (2, 1))
    >>> two_domains.loosest(0.9), two_domains.pooled(0.9)
    (array([2.]), array([3.]))
    """

    def __init__(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        domains: np.ndarray,
        shape: tuple[int, int],
    ):
        n_domains, n_classes = shape
        # NumPy sorts narrow integers in linear time.
        cell_indices = (labels * n_domains + domains).astype(
            np.min_scalar_type(n_domains * n_classes)
        )
        self.sizes = (
            np.bincount(cell_indices, minlength=n_domains * n_classes)
            .reshape(n_classes, n_domains)
            .T
        )
        grouped_scores = scores[np.argsort(cell_indices, kind="stable")].astype(
            float, copy=False
        )
        cells = [
            np.sort(grouped_scores[cell_slice])
            for cell_slice in make_slices(self.sizes.T.ravel())
        ]
        self._by_class = [
            cells[label * n_domains : (label + 1) * n_domains] for label in range(n_classes)
        ]

    def loosest(self, recall: float, merge_small: bool = False) -> np.ndarray:
        """Return each class's minimum, over its groups, of the ⌊γ(n + 1)⌋-th smallest score.

        Here γ = 1 − ``recall``, and n is the size of the group.

        Parameters
        ----------
        recall : float in (0, 1)
            The target recall.
        merge_small : bool
            Merge each class's groups that are too small to have that rank into one additional
            group. By default they are skipped.

        Returns
        -------
        ndarray of shape (n_classes,)
            The thresholds; minus infinity for a class without a large enough group.
        """
        gamma, min_size = compute_miss_rate(recall), compute_min_cell_size(recall)
        thresholds = []
        for cells in self._by_class:
            small_cells = [cell for cell in cells if len(cell) < min_size]
            merged = (
                [np.sort(np.concatenate(small_cells))]
                if merge_small and small_cells
                else []
            )
            quantiles = (
                cell[(len(cell) + 1) * gamma.numerator // gamma.denominator - 1]
                for cell in [*cells, *merged]
                if len(cell) >= min_size
            )
            thresholds.append(min(quantiles, default=-math.inf))
        return np.array(thresholds)

    def pooled(self, recall: float) -> np.ndarray:
        """Return each class's score at which the mean of its groups' CDFs reaches 1 − ``recall``.

        Small groups are included, unless their weight would make the threshold minus infinity.

        Parameters
        ----------
        recall : float in (0, 1)
            The target recall.

        Returns
        -------
        ndarray of shape (n_classes,)
            The thresholds.
        """
        gamma, min_size = compute_miss_rate(recall), compute_min_cell_size(recall)
        thresholds = np.array(
            [_compute_pooled_threshold(cells, 1, gamma) for cells in self._by_class]
        )
        for label in np.flatnonzero(np.isneginf(thresholds)):
            thresholds[label] = _compute_pooled_threshold(
                self._by_class[label], min_size, gamma
            )
        return thresholds

    def find_counted_cells(self, recall: float) -> np.ndarray:
        """Return a mask of the groups that can miss a sample and still reach ``recall``.

        If most domains have no such group, all groups with samples count in those domains.
        """
        is_large = self.sizes > compute_min_cell_size(recall)
        has_large = is_large.any(axis=1, keepdims=True)
        return np.where(has_large | (has_large.mean() >= 0.5), is_large, self.sizes > 0)

    def compute_domain_thresholds(
        self,
        recall: float,
        failure_rate: float,
        random_state: Any = None,
        min_score: float = -math.inf,
    ) -> np.ndarray:
        """Return thresholds at which a new domain fails with probability ``failure_rate``.

        :class:`~dgkit.sets.base.SetPredictor` gives the rule.

        Parameters
        ----------
        recall : float in (0, 1)
            The target recall.
        failure_rate : float
            The probability δ that a new domain misses ``recall`` in some class.
        random_state : int or RandomState, optional
            The seed of the rounding of the rank δ(m + 1).
        min_score : float
            The lowest possible score. A class whose pooled threshold equals it is always
            included, so it constrains no other.
        """
        gamma, pooled = compute_miss_rate(recall), self.pooled(recall)
        is_counted = self.find_counted_cells(recall) & (pooled > min_score)
        statistics = np.full(len(self.sizes), math.inf)
        for domain, label in np.argwhere(is_counted):
            cell = self._by_class[label][domain]
            statistics[domain] = min(statistics[domain], cell[int(gamma * len(cell))])
        count = int(is_counted.any(axis=1).sum())
        rank = int(failure_rate * (count + 1) + check_random_state(random_state).random())
        return np.minimum(pooled, np.sort(statistics)[max(1, min(rank, count)) - 1])

    def recalls(self, thresholds: np.ndarray) -> np.ndarray:
        """Return each group's fraction of scores that reach ``thresholds``; NaN if it is empty.

        Parameters
        ----------
        thresholds : ndarray of shape (n_classes,)
            The threshold of each class.
        """
        miss_counts = [
            [cell.searchsorted(threshold) for cell in cells]
            for cells, threshold in zip(self._by_class, thresholds, strict=True)
        ]
        return (self.sizes - np.transpose(miss_counts)) / np.where(
            self.sizes, self.sizes, np.nan
        )


def _compute_pooled_threshold(
    cells: list[np.ndarray], min_size: int, gamma: Fraction
) -> float:
    """Return the weighted conformal threshold of the groups with at least ``min_size`` samples."""
    cells = [cell for cell in cells if len(cell) >= min_size]
    if not cells:
        return -math.inf
    sizes = [len(cell) for cell in cells]
    # All cells have the same total weight. Equal sizes give integer weights and exact sums.
    weights = max(sizes) / np.array(sizes)
    # The test sample has the mean weight and counts as a miss: the "+ 1" in ⌊γ(n + 1)⌋.
    test_weight = Fraction(weights.mean())
    max_miss_weight = float(gamma * (max(sizes) * len(cells) + test_weight) - test_weight)
    if max_miss_weight < 0:
        return -math.inf
    # Above max_score, every cell exceeds its part of max_miss_weight, so no sort is needed.
    cutoff_ranks = (max_miss_weight / len(cells) / weights).astype(int) + 1
    max_score = max(
        cell[min(i, len(cell) - 1)] for cell, i in zip(cells, cutoff_ranks, strict=True)
    )
    prefixes = [cell[: cell.searchsorted(max_score, side="right")] for cell in cells]
    scores = np.concatenate(prefixes)
    order = np.argsort(scores)
    cumulative_weights = np.repeat(weights, [len(prefix) for prefix in prefixes])[
        order
    ].cumsum()
    return scores[order[cumulative_weights.searchsorted(max_miss_weight, side="right")]]
