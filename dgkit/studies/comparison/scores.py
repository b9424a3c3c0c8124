"""Compute per-domain scores from predictions, and confidence intervals over domains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from dgkit.evaluation import score_sets
from dgkit.studies.comparison.folds import Predictions

MIN_CELL = 10
type Interval = tuple[float, float, float]
"""An estimate, its lower bound and its upper bound."""


@dataclass(frozen=True)
class ScoredSamples:
    """The class, domain and group codes of the samples that are scored, and the metric.

    Both metrics are weighted means of a value for each sample, such as whether it is correct.
    """

    labels: np.ndarray
    domains: np.ndarray
    groups: np.ndarray
    metric: str = "accuracy"

    def with_metric(self, metric: str) -> Self:
        """Return the same samples under another metric."""
        return replace(self, metric=metric)

    @cached_property
    def weights(self) -> np.ndarray:
        """Each sample's weight in the overall score. They sum to 1.

        Accuracy weighs domains equally. Balanced accuracy weighs classes equally, and then the
        domains that have each class; so a class counts fully even if most domains lack it.
        """
        domains = pd.Series(self.domains).groupby(self._strata)
        weights = self._cell_weights / domains.transform("nunique").to_numpy()
        return weights / weights.sum()

    def compute_mean(self, values: np.ndarray) -> float:
        """Return the overall score."""
        return float(self.weights @ values)

    def compute_domain_means(self, values: np.ndarray) -> np.ndarray:
        """Return the score in each domain, over the classes that it has."""
        weights = self._cell_weights
        return np.bincount(self.domains, weights * values) / np.bincount(
            self.domains, weights
        )

    def compute_interval(self, values: np.ndarray, level: float = 0.95) -> Interval:
        """Return the overall score, with Student's interval over the domains.

        A few domains may agree by chance, so it is never narrower than the sampling error.
        """
        mean = self.compute_mean(values)
        half_width = max(
            self._compute_half_width(values, self.domains, level),
            self.compute_sampling_error(values, level),
        )
        return mean, mean - half_width, mean + half_width

    def compute_sampling_error(self, values: np.ndarray, level: float) -> float:
        """Return the half-width due to sampling other groups from the same domains."""
        # The "rule of three" applies if all samples agree.
        inverse_size = np.square(np.bincount(self.groups, self.weights)).sum()
        minimum = -np.log(1 - level) * inverse_size
        return max(self._compute_half_width(values, self.groups, level), minimum)

    def compute_worst_domain(self, correct: np.ndarray) -> Interval:
        """Return the lowest score among the observed domains, with a 95% interval.

        Each bound is the minimum of the domains' Clopper–Pearson bounds, at their effective sample
        sizes. Any domain can lower the upper bound, so its 2.5% is divided among the domains.
        """
        means = self.compute_domain_means(correct)
        totals = pd.Series(self._cell_weights).groupby([self.domains, self.groups]).sum()
        sizes = totals.groupby(level=0).sum() ** 2 / (totals**2).groupby(level=0).sum()
        correct_counts, error_counts = means * sizes, (1 - means) * sizes
        lows = np.nan_to_num(stats.beta.ppf(0.025, correct_counts, error_counts + 1), nan=0)
        highs = np.nan_to_num(
            stats.beta.ppf(1 - 0.025 / len(sizes), correct_counts + 1, error_counts), nan=1
        )
        return float(means.min()), float(lows.min()), float(highs.min())

    @cached_property
    def _strata(self) -> np.ndarray:
        return self.labels * (self.metric == "balanced_accuracy")

    @cached_property
    def _cell_weights(self) -> np.ndarray:
        cells = self.domains * (self._strata.max() + 1) + self._strata
        return 1 / np.bincount(cells)[cells]

    def _compute_half_width(
        self, values: np.ndarray, clusters: np.ndarray, level: float
    ) -> float:
        """Return Student's half-width from the cluster-robust standard error."""
        totals = np.bincount(clusters, self.weights * (values - self.compute_mean(values)))
        variance = np.square(totals).sum() * len(totals) / (len(totals) - 1)
        return float(stats.t.ppf((1 + level) / 2, len(totals) - 1) * np.sqrt(variance))


def make_results_table(
    samples: ScoredSamples,
    classes: np.ndarray,
    domain_names: np.ndarray,
    predictions: Mapping[str, Predictions],
    seeds: Sequence[int],
    recall: float,
) -> pd.DataFrame:
    """Return ``method``, ``target``, ``seed``, ``metric`` and ``value`` for each domain.

    Where a method failed, every sample counts as wrong, and the metric ``failed`` is 1.
    """
    y, domains, tables = samples.labels, samples.domains, []
    unbalanced, balanced = map(samples.with_metric, ("accuracy", "balanced_accuracy"))
    for name, prediction in predictions.items():
        for index, seed in enumerate(seeds):
            correct, has_failed = (
                prediction.labels[index] == y,
                prediction.labels[index] < 0,
            )
            table = pd.DataFrame(
                {
                    "accuracy": unbalanced.compute_domain_means(correct),
                    "balanced_accuracy": balanced.compute_domain_means(correct),
                    "failed": pd.Series(has_failed)
                    .groupby(domains)
                    .mean()
                    .replace(0, np.nan),
                }
            )
            if prediction.sets is not None:
                sets, codes = prediction.sets[index], np.arange(len(classes))
                table["coverage"] = unbalanced.compute_domain_means(
                    sets[np.arange(len(y)), y]
                )
                all_cells = score_sets(y, sets, domains, codes, recall)
                table["set_size"], table["empty_sets"] = (
                    all_cells["size"],
                    all_cells["empty"],
                )
                large_cells = score_sets(y, sets, domains, codes, recall, MIN_CELL)
                table["min_recall"] = large_cells.min_recall
            recalls = pd.Series(correct).groupby([domains, y]).mean().unstack()
            table = table.join(
                recalls.rename(columns=lambda code: f"recall: {classes[code]}")
            )
            table.index = pd.Index(domain_names, name="target")
            long_table = table.reset_index().melt("target", var_name="metric").dropna()
            tables.append(long_table.assign(method=name, seed=seed))
    columns = ["method", "target", "seed", "metric", "value"]
    return pd.concat(tables, ignore_index=True)[columns]
