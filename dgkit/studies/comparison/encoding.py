"""Encode a table's columns, or an image's features, as standardized numbers."""

from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from dgkit.scaling import RobustStandardScaler

MAX_CATEGORIES = 100


def sort_column_names(X: pd.DataFrame) -> list[str]:
    """Return the columns in a canonical order, so that the file's order has no effect."""
    return sorted(X, key=lambda name: (name.casefold(), name))


def make_encoder(X: Any) -> Pipeline:
    """Return an unfitted transformer for samples with the columns of ``X``.

    A missing number becomes the median, with an indicator feature. Categories are one-hot
    encoded. Features that are constant in the training samples are dropped.
    """
    if not isinstance(X, pd.DataFrame):
        return make_pipeline(RobustStandardScaler(), VarianceThreshold())
    names = sort_column_names(X)
    numeric_names = [name for name in names if X[name].dtype == float]
    imputer = SimpleImputer(strategy="median", keep_empty_features=True)
    one_hot = OneHotEncoder(
        max_categories=MAX_CATEGORIES,
        handle_unknown="infrequent_if_exist",
        sparse_output=False,
    )
    columns = ColumnTransformer(
        [
            ("numbers", make_pipeline(RobustStandardScaler(), imputer), numeric_names),
            ("missing", MissingIndicator(error_on_new=False), numeric_names),
            ("categories", one_hot, [name for name in names if X[name].dtype != float]),
        ]
    )
    return make_pipeline(columns, VarianceThreshold())
