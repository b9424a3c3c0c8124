"""Claims: a statement, the values measured in this run, and the resulting verdict."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dgkit.errors import InputError, check_choice
from dgkit.evaluation.statistics import compute_detectable_effect, mean_interval

SCOPES = ("as published", "reduced", "reconstructed", "not run")
PAPERS = ("DFDG", "SET-COVER", "LAM", "MESSI", "SLW")
SOURCES = ("theorem", "experiment", "book")
DATA_KINDS = ("real", "generated")


@dataclass(frozen=True)
class Region:
    """The closed interval of values for which a statement is true.

    Create one with ``above``, ``below``, ``at_least``, ``at_most`` or ``within``.
    """

    description: str
    low: float = -math.inf
    high: float = math.inf


def above(threshold: float) -> Region:
    """Return the region of values greater than ``threshold``."""
    return Region(f"above {threshold:g}", low=math.nextafter(threshold, math.inf))


def below(threshold: float) -> Region:
    """Return the region of values less than ``threshold``."""
    return Region(f"below {threshold:g}", high=math.nextafter(threshold, -math.inf))


def at_least(threshold: float) -> Region:
    """Return the region of values greater than or equal to ``threshold``."""
    return Region(f"at least {threshold:g}", low=threshold)


def at_most(threshold: float) -> Region:
    """Return the region of values less than or equal to ``threshold``."""
    return Region(f"at most {threshold:g}", high=threshold)


def within(distance: float, *, of: float) -> Region:
    """Return the region of values that differ from ``of`` by at most ``distance``."""
    description = f"within {distance:g} of {of:g}" if distance else f"exactly {of:g}"
    return Region(description, of - distance, of + distance)


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A statement, with the values measured in this run. All text is plain, without TeX.

    Examples
    --------
    >>> Claim(
    ...     statement="The method beats the baseline.", where="Table 1",
    ...     published="by 2 points", scope="reduced", measure="its gain in points",
    ...     values=[1.9, 2.4, 2.0], region=above(0),
    ... ).build_record()["verdict"]
    'holds'
    """

    statement: str
    where: str
    """The paper and the location in it, or "This book" for the book's own statement."""
    published: str
    scope: str
    """One of "as published", "reduced", "reconstructed" and "not run"."""
    measure: str = ""
    """The quantity that ``values`` measure, with its unit."""
    values: ArrayLike | None = None
    """One value for each seed; or a single number, if it has no sampling error."""
    region: Region | None = None
    tolerance: float = 0
    """Maximum absolute difference from the recorded mean on another processor."""
    note: str = ""
    published_size: float | None = None
    """The paper's nonzero value of the same ``measure``, if that is a difference."""
    margin: float | None = None
    """The largest absolute difference that counts as none. Set it before the run."""
    headline: bool = False
    """Whether this is one of the paper's main results."""
    source: str = ""
    """One of "theorem", "experiment" and "book". By default it follows from ``where``."""
    paper: str = ""
    """The paper that the claim concerns, if any. By default, the one in ``where``."""
    data: str = ""
    """Either "real" or "generated"."""

    def build_record(self) -> dict[str, Any]:
        """Return the claim as a JSON-serializable dict, with its 95% interval and verdict."""
        check_choice("scope", self.scope, SCOPES)
        check_choice("source", self.source, ("", *SOURCES))
        check_choice("data", self.data, ("", *DATA_KINDS))
        if (self.scope == "not run") != (self.values is None or self.region is None):
            raise InputError(
                "values and region must both be set if and only if scope is not 'not run'."
            )
        copied_fields = "statement where published scope measure note headline data"
        record = {name: getattr(self, name) for name in copied_fields.split()}
        cited_paper = self.where.split(",")[0]
        record["paper"] = cited_paper if cited_paper in PAPERS else self.paper
        record["source"] = self.source or _infer_source(self.where)
        if self.values is None or self.region is None:
            return record | {"verdict": "not run"}
        values = np.asarray(self.values, dtype=float)
        if not values.size or not np.isfinite(values).all():
            raise InputError(
                f"The claim {self.statement!r} has empty, NaN or infinite values."
            )
        mean, low, high = mean_interval(values) if values.ndim else (float(values),) * 3
        has_interval = values.size > 1
        numbers = {
            "published_size": self.published_size,
            "margin": self.margin,
            "mean": mean,
            "low": low if has_interval else None,
            "high": high if has_interval else None,
            "detectable": compute_detectable_effect(values) if has_interval else None,
        }
        return record | {
            "claimed": self.region.description,
            **{k: None if v is None else float(f"{v:.8g}") for k, v in numbers.items()},
            "runs": values.size,
            "verdict": self._compute_verdict(self.region, low, high),
        }

    def _compute_verdict(self, region: Region, low: float, high: float) -> str:
        """Return the first verdict that applies to the interval ``[low, high]``."""
        size = self.published_size or 0
        excludes_published_size = high < size if size > 0 else size < min(low, 0)
        if region.low <= low and high <= region.high:
            return "smaller than published" if excludes_published_size else "holds"
        if self.margin is not None and -self.margin <= low and high <= self.margin:
            return "no difference"
        if high < region.low or region.high < low or excludes_published_size:
            return "does not hold"
        return "inconclusive"


def _infer_source(where: str) -> str:
    if where == "This book":
        return "book"
    is_theorem = re.search("Theorem|Proposition|Lemma|Corollary", where)
    return "theorem" if is_theorem else "experiment"


def make_advantage_claims(
    runs: pd.DataFrame, methods: Iterable[str], baseline: str, value: str = "accuracy"
) -> list[Claim]:
    """Return, for each of a reader's ``methods``, the claim that it beats ``baseline``.

    ``runs`` is a table from ``run_experiment``, in which a larger ``value`` is better.
    """
    means = runs.pivot_table(value, "seed", "method")
    return [
        Claim(
            statement=f"{name} beats {baseline}.",
            where="This book",
            published="no such comparison",
            scope="reduced",
            measure=f"its {value} minus that of {baseline}, averaged over the tasks",
            values=means[name] - means[baseline],
            region=above(0),
        )
        for name in methods
    ]
