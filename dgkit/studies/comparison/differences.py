"""Measure the shift between domains. These use the whole data set; no method uses them."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from dgkit.base import compute_balanced_accuracy
from dgkit.data import DomainData
from dgkit.evaluation import validation_mask
from dgkit.studies.comparison.encoding import make_encoder

_MAX_DOMAINS, _MAX_SAMPLES = 50, 4000


def make_encoded_subsample(data: DomainData) -> DomainData:
    """Return a standardized subsample that is divided equally among the largest domains."""
    shuffled = pd.Series(data.domains).sample(frac=1, random_state=0)
    largest_domains = shuffled.value_counts().index[:_MAX_DOMAINS]
    index_in_domain = shuffled.groupby(shuffled).cumcount()
    subsample = data[
        shuffled.index[
            shuffled.isin(largest_domains)
            & (index_in_domain < _MAX_SAMPLES / len(largest_domains))
        ]
    ]
    return replace(subsample, X=make_encoder(data.X).fit_transform(subsample.X))


def score_domain_classifier(subsample: DomainData) -> tuple[float, float]:
    """Return the held-out balanced accuracy of a linear domain classifier, and chance level."""
    is_test = validation_mask(
        np.zeros(len(subsample)), subsample.domains, 0.5, 0, subsample.group_codes
    )
    model = LogisticRegression(alpha=10, class_weight="balanced", max_iter=50)
    with warnings.catch_warnings(action="ignore"):  # The solver need not converge.
        model.fit(subsample.X[~is_test], subsample.domains[~is_test])
    predicted = model.predict(subsample.X[is_test])
    return compute_balanced_accuracy(subsample.domains[is_test], predicted), 1 / len(
        model.classes_
    )


def compute_pca_projection(subsample: DomainData) -> np.ndarray:
    """Return the first two principal components, scaled and clipped to [0, 1]."""
    # The zero column gives a single feature a second component.
    padded = np.c_[subsample.X, np.zeros(len(subsample))]
    points = PCA(2, random_state=0).fit_transform(padded)
    low, high = np.quantile(points, [0.005, 0.995], axis=0)
    return np.clip((points - low) / np.maximum(high - low, 1e-9), 0, 1)


def compute_column_shifts(data: DomainData) -> pd.DataFrame:
    """Return each column's fraction of within-class variance that the domain explains.

    The fraction, ``share``, is the effect size ε², which is near 0 if the domain has no effect,
    whatever the number of domains. Rows are sorted by it in descending order. Indicators of
    missing values and of categories are tested too, and ``aspect`` names the variable with the
    largest effect. Its mean is ``low`` in the domain ``lowest``, and ``high`` in ``highest``.
    """
    labels, domains = pd.factorize(data.y)[0], pd.factorize(data.domains)[0]
    groups = pd.factorize(domains * (labels.max() + 1) + labels)[0]
    rows = []
    for name, values in data.X.items():
        aspects = {"missing": values.isna()}
        if values.dtype == float:
            aspects["mean"] = values
        else:
            aspects |= {f"= {v}": values == v for v in values.value_counts().index[:5]}
        effect_sizes = {
            aspect: _compute_effect_size(x.to_numpy(float), labels, groups)
            for aspect, x in aspects.items()
        }
        aspect = max(effect_sizes, key=effect_sizes.__getitem__)
        means = aspects[aspect].groupby(data.domains).mean()
        extremes = means.idxmin(), means.min(), means.idxmax(), means.max()
        rows.append((name, aspect, effect_sizes[aspect], *extremes))
    names = ["column", "aspect", "share", "lowest", "low", "highest", "high"]
    table = pd.DataFrame(rows, columns=names)
    return table.sort_values("share", ascending=False, kind="stable", ignore_index=True)


def _compute_effect_size(x: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    def compute_pooled_variance(codes: np.ndarray) -> float:
        sizes = np.bincount(codes)
        means = np.bincount(codes, x) / np.maximum(sizes, 1)
        degrees_of_freedom = len(x) - np.count_nonzero(sizes)
        return (
            np.square(x - means[codes]).sum() / degrees_of_freedom
            if degrees_of_freedom
            else np.nan
        )

    is_observed = ~np.isnan(x)
    x = x[is_observed]
    class_variance, group_variance = (
        compute_pooled_variance(labels[is_observed]),
        compute_pooled_variance(groups[is_observed]),
    )
    return (
        max(0.0, 1 - group_variance / class_variance)
        if class_variance > 1e-20 * np.square(x).mean()
        else 0.0
    )
