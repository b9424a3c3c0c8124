"""Metrics of out-of-distribution (OOD) detection.

Higher scores mean in-distribution, which is the positive class. Some papers make the novel
samples the positive class, which gives a different FPR95.
"""

import math
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from dgkit.errors import InputError, check_number
from dgkit.labels import convert_tensor_to_array


def fpr95(known: Any, novel: Any, recall: float = 0.95) -> float:
    """Compute the false positive rate at a true positive rate of 95%.

    The threshold is the highest that accepts a fraction ``recall`` of the in-distribution
    samples. A score equal to the threshold is accepted.

    Parameters
    ----------
    known : array-like of shape (n_known,)
        The scores of in-distribution samples. Higher means more in-distribution.
    novel : array-like of shape (n_novel,)
        The scores of novel samples.
    recall : float in (0, 1)
        The true positive rate.

    Returns
    -------
    float
        The fraction of novel samples that are accepted.

    Examples
    --------
    >>> fpr95(known=range(1, 21), novel=[0, 0, 0, 10.5])
    0.25
    """
    check_number("recall", recall, 0, 1, strict=True)
    known, novel = _check_scores(known, "known"), _check_scores(novel, "novel")
    accepted_count = max(1, math.ceil(round(recall * len(known), 6)))
    return float(np.mean(novel >= np.sort(known)[-accepted_count]))


def auroc(known: Any, novel: Any) -> float:
    """Compute the area under the ROC curve, with in-distribution samples as positives.

    Only ranks matter. Pass raw scores, because a saturating transform can round them to ties.

    Parameters
    ----------
    known : array-like of shape (n_known,)
        The scores of in-distribution samples. Higher means more in-distribution.
    novel : array-like of shape (n_novel,)
        The scores of novel samples.

    Returns
    -------
    float
        The probability that an in-distribution sample scores higher than a novel one. A tie
        counts as one half.

    Examples
    --------
    >>> auroc(known=[-60, -61], novel=[-70, -71])
    1.0
    """
    known, novel = _check_scores(known, "known"), _check_scores(novel, "novel")
    ranks = np.unique(np.concatenate([known, novel]), return_inverse=True)[1]
    return float(roc_auc_score(np.arange(len(ranks)) < len(known), ranks))


def _check_scores(values: Any, name: str) -> np.ndarray:
    scores = np.asarray(convert_tensor_to_array(values))
    if scores.ndim != 1 or not len(scores) or scores.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be a nonempty 1d array of numbers, got {scores.dtype} "
            f"of shape {scores.shape}."
        )
    if np.isnan(scores).any():
        raise InputError(f"{name} contains NaN.")
    return scores
