"""Detect columns that are constant, identify samples or domains, or leak the label."""

import re

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from dgkit.data import DomainData
from dgkit.data.tables.type_inference import Column
from dgkit.groups import MAX_GROUP_FRACTION

_ID_NAME_PATTERN = re.compile(
    r"(?i:(^|[\W_])(id|uid|uuid|idx)$|^id[\W_]|^(row|rownum|rownames)$"
    r"|^(patient|subject|participant|person|user|customer|household|mrn)"
    r"[\W_]?(id|no|nr|number|code)?$)|[a-z](ID|Id)$"
    r"|^(Unnamed: 0|\.\.\.1)$"
)
_UNNAMED_COLUMN = "(column 1)"  # Where R and pandas write their row names.
_MIN_SAMPLES, _MAX_SAMPLES = 20, 4000


def is_constant_column(column: Column) -> bool:
    """Return whether the column is constant or entirely missing."""
    return column.values.nunique(dropna=False) < 2


def get_exclusion_reason(name: str, column: Column, domains: np.ndarray) -> str:
    """Return why the column cannot generalize to a new domain, or "". Labels are not used."""
    if column.kind == "categories" and _is_domain_alias(column, domains):
        return "maps one-to-one to the domains"
    return _explain_row_id(name, column, domains)


def find_repeated_ids(name: str, column: Column, data: DomainData) -> pd.Series | None:
    """Return the column's values if they look like ids and repeat; a placeholder is NaN.

    Besides what looks like a row id, that is text with many values that each have one label.
    """
    values = column.values
    ids = values.mask(values.map(values.value_counts()) > MAX_GROUP_FRACTION * len(values))
    if not _MIN_SAMPLES <= ids.nunique() < ids.count() or _is_domain_alias(
        column, data.domains
    ):
        return None
    label_counts = pd.Series(data.y).groupby(ids.to_numpy()).nunique()
    determines_label = column.kind == "categories" and label_counts.max() == 1
    return ids if determines_label or _explain_row_id(name, column, data.domains) else None


def get_column_caution(column: Column, domains: np.ndarray) -> str:
    """Return a caution about a column that is used nevertheless, or ""."""
    if _is_increasing_integer(column):
        return "increases with every row. It was used; if it is a row id"
    if _is_domain_alias(column, domains):
        return "has one value for each domain. It was used; if it is the domain's code"
    return ""


def detect_target_leakage(
    values: pd.Series, labels: np.ndarray, groups: np.ndarray
) -> float | None:
    """Return the accuracy of a decision tree on ``values`` alone if it suggests leakage.

    It does if the tree makes at most a tenth of the errors of predicting the majority class.
    The tree is fitted on half of the groups, and scored on the others. ``labels`` and
    ``groups`` are integer codes.
    """
    if len(labels) < _MIN_SAMPLES or not groups.any():
        return None
    index = np.random.default_rng(0).permutation(len(labels))[:_MAX_SAMPLES]
    is_test = pd.factorize(groups[index])[0] % 2 == 1
    train, test = index[~is_test], index[is_test]
    # Missing values get a code too, because missingness itself may leak the label.
    codes = pd.factorize(values, sort=True)[0][:, None]
    tree = DecisionTreeClassifier(min_samples_leaf=2, max_leaf_nodes=256, random_state=0)
    error_count = np.sum(
        tree.fit(codes[train], labels[train]).predict(codes[test]) != labels[test]
    )
    majority_error_count = len(test) - np.bincount(labels[test]).max()
    return (
        float(1 - error_count / len(test))
        if majority_error_count >= max(3, 10 * error_count)
        else None
    )


def _explain_row_id(name: str, column: Column, domains: np.ndarray) -> str:
    """Return why the column looks like a row id, or ""."""
    values = column.values.dropna()
    unique_count = values.nunique()
    if unique_count < _MIN_SAMPLES or column.kind == "dates":
        return ""
    if column.kind == "categories" and unique_count > len(values) / 2:
        return f"has {unique_count:,} distinct strings, like a row id or free text"
    if column.kind == "numbers" and (values % 1 != 0).any():
        return ""
    if name == _UNNAMED_COLUMN or _ID_NAME_PATTERN.search(name):
        description = "has no name," if name == _UNNAMED_COLUMN else "is named"
        return f"{description} like a row id, and has {unique_count:,} distinct values"
    if column.kind == "numbers":
        sorted_values = values.sort_values()
        domain_series = pd.Series(domains, column.values.index)
        if (
            max(
                (s == 1).sum() / max(1, s.count())
                for s in _compute_differences(sorted_values, domain_series)
            )
            >= 0.9
        ):
            return "holds consecutive integers, like a row id"
    return ""


def _is_domain_alias(column: Column, domains: np.ndarray) -> bool:
    """Return whether the column's values map one-to-one to the domains."""
    pairs = pd.DataFrame({"value": column.values, "domain": domains}).drop_duplicates()
    return pairs.value.is_unique and pairs.domain.is_unique


def _is_increasing_integer(column: Column) -> bool:
    """Return whether the values are strictly increasing integers, as in an id or a sort key."""
    values = column.values
    return bool(
        column.kind == "numbers"
        and len(values) >= _MIN_SAMPLES
        and (values % 1 == 0).all()
        and (values.diff().iloc[1:] > 0).all()
    )


def _compute_differences(
    sorted_values: pd.Series, domains: pd.Series
) -> tuple[pd.Series, pd.Series]:
    """Return the differences of consecutive values: overall, and within each domain."""
    return sorted_values.diff(), sorted_values.groupby(domains).diff()
