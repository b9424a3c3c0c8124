"""Base class of the set predictors: cross-fitting, thresholding and calibration reports."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import _safe_indexing
from torch.utils.data import Dataset, Subset

from dgkit.errors import check_number
from dgkit.evaluation.calibration import (
    Calibration,
    compute_min_cell_size,
    compute_miss_rate,
)
from dgkit.evaluation.set_metrics import meets_target_recall
from dgkit.groups import find_scored_samples, select_representatives, split_by_domain
from dgkit.labels import Cells


class SetPredictor:
    r"""A classifier that predicts the set of classes whose scores reach their thresholds.

    By default the thresholds are calibrated on held-out source domains. Each domain is
    scored by a model that was trained without it, and its statistic is the highest
    threshold at which all its classes reach ``recall``. With m domains and δ =
    ``failure_rate``, the threshold is the k-th smallest statistic, where k is δ(m + 1)
    rounded at random so as to keep its mean, and at least 1. If domains are exchangeable, a
    new one then misses the recall in any class with probability at most max(δ, 1 / (m +
    1)). That is exact for a frozen classifier, and approximate for one that is trained
    again on all sources.

    A class counts in a domain if it has 1 / (1 − ``recall``) samples there, so that it may
    miss one. A domain with no such class is left out; unless that is true of most domains,
    and then all its classes count. A class's threshold is lowered further if its mean
    recall over the domains needs it, which protects rare classes.

    Attributes
    ----------
    thresholds_ : ndarray of shape (c,)
        In the order of ``classes_``. At minus infinity the class is always included.
    calibration_ : Calibration
        The scores from which the thresholds were computed.
    cells_ : DataFrame
        For each (domain, class) group: its number of calibration samples (``rows``), the
        ``recall`` on them, whether that is below the target (``short``), and whether the
        group is large enough to count (``usable``). An absent group has 0 samples.
    promise_ : DataFrame
        For each class: the number of ``domains`` with a usable group, the number below the
        target (``short``), and a bound on the ``risk`` that a new domain misses the target
        for that class. ``joint_risk`` bounds the risk that it misses for any class. A risk
        of 1 is no guarantee. With the minimum of m domains' thresholds, as in the papers,
        the risk is 1 / (m + 1), if the groups are large and the scores favor the sources no
        more than a new domain.
    """

    recall: float
    failure_rate: Any
    folds: int
    classes_: np.ndarray
    domains_: np.ndarray

    def class_scores(self, X: Any) -> np.ndarray:
        """Return the class scores, of shape (n_samples, n_classes)."""
        raise NotImplementedError

    def predict_set(self, X: Any, *, non_empty: bool = False) -> np.ndarray:
        """Predict a set of classes for each sample.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in the shape of the training samples.
        non_empty : bool
            Add the highest-scoring class to each set that would be empty.

        Returns
        -------
        ndarray of bool of shape (n_samples, n_classes)
            Whether each class is in each set, in the order of ``classes_``.
        """
        scores = self.class_scores(X)
        sets = scores >= self.thresholds_
        if non_empty:
            empty = np.flatnonzero(~sets.any(axis=1))
            sets[empty, scores[empty].argmax(axis=1)] = True
        return sets

    def _check_calibration_params(self) -> None:
        compute_miss_rate(self.recall)
        check_number("folds", self.folds, 2, integer=True)
        if self.failure_rate is not None:
            check_number("failure_rate", self.failure_rate, 0, 1, strict=True)

    def _cross_fit(
        self,
        cells: Cells,
        groups: np.ndarray,
        rng: np.random.RandomState,
        fit_and_score: Callable[[np.ndarray, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Return each sample's score for its class, from a model trained without its domain.

        ``fit_and_score`` takes masks of the training and the test samples. With one domain,
        the folds are of groups. The score is NaN for a sample that no fold can test.
        """
        labels, units = cells.sample_labels, cells.sample_domains
        if len(cells.domains) == 1:
            units = groups
        fold_indices = (rng.permutation(units.max() + 1) % self.folds)[units]
        scores = np.full(len(labels), np.nan)
        for fold_index in np.unique(fold_indices):
            is_train, is_test = split_by_domain(fold_indices == fold_index, units, groups)
            if is_test.any() and len(np.unique(labels[is_train])) > 1:
                scores[is_test] = get_label_scores(
                    fit_and_score(is_train, is_test), labels[is_test]
                )
        return scores

    def _make_calibration(
        self,
        scores: np.ndarray,
        labels: np.ndarray,
        domains: np.ndarray,
        groups: np.ndarray,
    ) -> Calibration:
        """Collect the scores that are not NaN, with each group in one domain.

        A rank among samples needs them independent, so it gets one per group and class.
        """
        is_missing = np.isnan(scores)
        index: Any = np.flatnonzero(~is_missing) if is_missing.any() else slice(None)
        if not is_missing.all() and groups.max() + 1 < len(groups):
            index = np.flatnonzero(~is_missing & find_scored_samples(domains, groups))
            if not self._ranks_domains:
                priority = np.random.default_rng(0).random(len(index))
                keys = groups[index] * len(self.classes_) + labels[index]
                index = index[select_representatives(keys, priority)]
        shape = len(self.domains_), len(self.classes_)
        return Calibration(scores[index], labels[index], domains[index], shape)

    @property
    def _ranks_domains(self) -> bool:
        """Whether the parameters select the default calibration."""
        raise NotImplementedError

    def _set_thresholds(
        self, calibration: Calibration, thresholds: np.ndarray, *, is_loosest: bool
    ) -> None:
        """Store ``calibration`` and ``thresholds``, and build ``cells_`` and ``promise_``."""
        self.calibration_, self.thresholds_ = calibration, thresholds
        min_size, recalls = (
            compute_min_cell_size(self.recall),
            calibration.recalls(thresholds),
        )
        is_always_included = np.isneginf(thresholds)
        is_usable = calibration.sizes >= min_size
        risk = 1 / (is_usable.sum(axis=0) + 1) if is_loosest else 1.0
        if self._ranks_domains:
            is_usable = calibration.find_counted_cells(self.recall)
            domain_count = int((is_usable & ~is_always_included).any(axis=1).sum())
            risk = max(self.failure_rate, 1 / (domain_count + 1))
            risk = risk if len(self.domains_) > 1 else 1.0
        risks = np.where(is_always_included, 0.0, risk)
        is_short = (calibration.sizes > 0) & ~meets_target_recall(recalls, self.recall)
        classes = pd.Index(self.classes_, name="class", tupleize_cols=False)
        domains = pd.Index(self.domains_, name="domain", tupleize_cols=False)
        columns = {
            "rows": calibration.sizes,
            "recall": recalls,
            "short": is_short,
            "usable": is_usable,
        }
        self.cells_ = pd.DataFrame(
            {name: values.ravel() for name, values in columns.items()},
            pd.MultiIndex.from_product([domains, classes]),
        )
        self.promise_ = pd.DataFrame(
            {
                "domains": is_usable.sum(axis=0),
                "short": is_short.sum(axis=0),
                "risk": risks,
                "joint_risk": risks.max() if self._ranks_domains else min(1.0, risks.sum()),
            },
            classes,
        )
        if is_always_included.any():
            warnings.warn(
                f"The classes {self.classes_[is_always_included].tolist()} are in every set. "
                f"recall={self.recall} needs {min_size} calibration samples of a class, and a "
                "classifier that seldom gives them a probability of 0; see cells_. Add samples "
                "or domains, or lower recall.",
                stacklevel=4,
            )


def get_label_scores(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return each sample's score for its own class."""
    return scores[np.arange(len(labels)), labels]


def select_samples(X: Any, mask: np.ndarray) -> Any:
    """Return the masked samples of an array, a data frame or a ``Dataset``."""
    index = np.flatnonzero(mask)
    return Subset(X, index.tolist()) if isinstance(X, Dataset) else _safe_indexing(X, index)
