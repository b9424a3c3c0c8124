"""Per-domain metrics of prediction sets."""

from typing import Any

import numpy as np
import pandas as pd

from dgkit.errors import InputError, check_number
from dgkit.labels import Cells, check_labels, convert_tensor_to_array


def meets_target_recall(recalls: Any, recall: float) -> Any:
    """Return whether each of ``recalls`` is at least ``recall``, up to rounding error."""
    return recalls >= recall - 1e-12


def score_sets(
    y: Any, sets: Any, domains: Any, classes: Any, recall: float = 0.9, min_rows: int = 1
) -> pd.DataFrame:
    """Compute the recall and size of prediction sets in each domain.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        The true class labels.
    sets : bool array of shape (n_samples, n_classes)
        The prediction sets, as returned by ``predict_set``.
    domains : array-like of shape (n_samples,)
        The domain of each sample.
    classes : array-like of shape (n_classes,)
        The class of each column of ``sets``: the model's ``classes_``. Any other class in
        ``y`` has a recall of 0.
    recall : float
        The target recall.
    min_rows : int
        A (domain, class) group with fewer samples is excluded from ``min_recall``. A domain
        without any larger group is omitted.

    Returns
    -------
    DataFrame
        One row for each domain: ``min_recall``, the lowest recall among its classes; the mean
        ``size``; the fraction of ``empty`` sets; and whether it ``meets`` the target recall.
        The mean of ``meets`` is the fraction of domains that do.

    References
    ----------
    Tsibulsky, Nevo and Shalit (2025). Set-Valued Predictions for Robust Domain
    Generalization. ICML, PMLR 267.

    Examples
    --------
    >>> sets = [[True, True], [False, False], [False, True]]
    >>> score_sets(["a", "b", "b"], sets, ["x", "x", "y"], classes=["a", "b"])
            min_recall  size  empty  meets
    domain...
    x              0.0   1.0    0.5  False
    y              1.0   1.0    0.0   True
    """
    check_number("recall", recall, 0, 1)
    check_number("min_rows", min_rows, 1, integer=True)
    sets, classes = (
        np.asarray(convert_tensor_to_array(sets)),
        check_labels(classes, "classes"),
    )
    if sets.ndim != 2 or sets.shape[1] != len(classes) or not np.isin(sets, (0, 1)).all():
        raise InputError(
            f"sets must be true or false, with a column for each of {len(classes)} classes; "
            f"these are {sets.dtype} of shape {sets.shape}."
        )
    cells = Cells.from_labels(y, domains, len(sets))
    column_by_class = {name: column for column, name in enumerate(classes.tolist())}
    column = np.array([column_by_class.get(name, -1) for name in cells.classes.tolist()])
    if (column < 0).all():
        raise InputError(f"No class of y is among the classes {classes.tolist()}.")
    column = column[cells.sample_labels]
    is_covered = (column >= 0) & (sets[np.arange(len(sets)), column] > 0)
    recalls = pd.Series(np.bincount(cells.of_row, is_covered) / cells.size)
    is_counted = cells.size >= min_rows
    table = (
        recalls[is_counted].groupby(cells.domain[is_counted]).min().to_frame("min_recall")
    )
    sizes = pd.Series(sets.sum(axis=1))
    table["size"] = sizes.groupby(cells.sample_domains).mean()
    table["empty"] = (sizes == 0).groupby(cells.sample_domains).mean()
    table["meets"] = meets_target_recall(table.min_recall, recall)
    domain_index = pd.Index(cells.domains[table.index], name="domain", tupleize_cols=False)
    return table.set_axis(domain_index)
