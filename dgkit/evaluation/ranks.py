"""Rank tests that compare several methods over several tasks (Demšar 2006)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from dgkit.errors import InputError


@dataclass(frozen=True)
class RankTest:
    """The results of the Friedman test, and of the Nemenyi test for each pair of methods."""

    mean_ranks: pd.Series
    """Sorted from best to worst. Rank 1 is the highest score; ties get their average rank."""
    friedman_p: float
    """The p-value of the null hypothesis that all methods perform equally."""
    nemenyi_p: pd.DataFrame
    critical_difference: float
    """The difference of mean ranks above which two methods differ at the 5% level."""


def rank_test(scores: pd.DataFrame) -> RankTest:
    """Run the Friedman and Nemenyi tests on a table of scores.

    The tests assume independent tasks, so average over seeds first.

    Parameters
    ----------
    scores : DataFrame of shape (n_methods, n_tasks)
        At least 3 methods and 2 tasks, without missing values. Higher is better.

    Returns
    -------
    RankTest
        ``mean_ranks``, best first; the p-value ``friedman_p``; the table ``nemenyi_p`` of
        pairwise p-values; and the ``critical_difference`` of mean ranks at the 5% level.

    References
    ----------
    Demšar (2006). Statistical Comparisons of Classifiers over Multiple Data Sets. JMLR 7.
    """
    n_methods, n_tasks = scores.shape
    if n_methods < 3 or n_tasks < 2 or scores.isna().any(axis=None):
        raise InputError(
            "scores must have at least 3 methods (rows), 2 tasks (columns) and no NaN, "
            f"got shape {scores.shape}."
        )
    ranks = scores.rank(ascending=False).mean(axis=1).sort_values(kind="stable")
    standard_error = np.sqrt(n_methods * (n_methods + 1) / (12 * n_tasks))
    differences = np.abs(np.subtract.outer(ranks.to_numpy(), ranks.to_numpy()))
    return RankTest(
        ranks,
        float(stats.friedmanchisquare(*scores.to_numpy()).pvalue),
        pd.DataFrame(
            stats.studentized_range.sf(differences / standard_error, n_methods, np.inf),
            ranks.index,
            ranks.index,
        ),
        float(stats.studentized_range.ppf(0.95, n_methods, np.inf) * standard_error),
    )
