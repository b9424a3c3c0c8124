"""Render a comparison as one self-contained HTML page, without scripts or network access."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from dgkit.data import DomainData
from dgkit.runtime.flags import translate_to_flags
from dgkit.scaling import LINEAR_RANGE
from dgkit.studies.comparison import differences, methods, scores
from dgkit.studies.comparison.study import Comparison

_MAX_PANELS, _MAX_POINTS = 8, 250
_DESCRIPTIONS = {
    "SVM": "a support vector machine",
    "ERM": "empirical risk minimization, a neural network with no domain penalty",
    "DFDG": "kernel features that separate the classes and not the domains",
    "CORAL": "a network that matches the domains' feature means and covariances",
    "GroupDRO": "a network that minimizes the worst source domain's loss",
}


def render_report(comparison: Comparison) -> str:
    """Return the report's HTML. All text from the user's data is escaped."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_percent": lambda fraction: (
            "–" if pd.isna(fraction) else f"{100 * fraction:.1f}"
        ),
        "format_points": lambda fraction: f"{100 * fraction:+z.1f}".replace("-", "−"),
        "format_count": lambda number: "" if pd.isna(number) else f"{int(number):,}",
        "format_number": _format_number,
        "split_options": lambda text: re.split(
            r"(--[a-z-]+(?: '[^']*')?)", translate_to_flags(text)
        ),
        "get_title": lambda name: comparison.methods[name].title,
        "format_date": lambda days: np.datetime64(round(days), "D"),
    }
    template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    data, summary = comparison.task.data, comparison.summary
    accuracy = comparison.metric(comparison.scoring)[summary.index]
    domains_by_score = (
        accuracy[comparison.baseline_comparison.selected_method]
        .sort_values(kind="stable")
        .index
    )
    subsample = differences.make_encoded_subsample(data)
    min_bound = summary[["mean low", "worst low"]].min(axis=None)
    return environment.from_string(template).render(
        comparison=comparison,
        task=comparison.task,
        methods=methods,
        linear_range=LINEAR_RANGE,
        descriptions=_DESCRIPTIONS,
        min_group_size=scores.MIN_CELL,
        counts=data.counts(),
        accuracy=accuracy.loc[domains_by_score],
        constant_scores=comparison.summarize(comparison.constant_prediction[1]),
        metric=comparison.scoring.replace("_", " "),
        axis_min=min(0.8, np.floor(5 * min_bound) / 5),
        domain_scores=differences.score_domain_classifier(subsample),
        shifts=differences.compute_column_shifts(data).query("share >= 0.001").head(6)
        if len(comparison.task.columns)
        else [],
        panels=_make_scatter_paths(subsample, domains_by_score),
        subsampled_methods=[
            name
            for name in comparison.answers
            if len(methods.subsample_sources(comparison.methods[name], data, 0)) < len(data)
        ],
        n_features=subsample.X.shape[1],
        version=version("dgkit"),
    )


def _format_number(value: float) -> str:
    text = f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    return text.replace("-", "−")


def _make_scatter_paths(
    subsample: DomainData, domains_by_score: pd.Index
) -> dict[Any, str]:
    """Return SVG scatter paths of the PCA projection by domain; the key ``None`` has all."""
    points = np.rint(4 + 192 * differences.compute_pca_projection(subsample)).astype(int)

    def format_path(coordinates: np.ndarray) -> str:
        return "".join(f"M{x} {200 - y}h0" for x, y in coordinates)

    names = domains_by_score[domains_by_score.isin(subsample.domains)].tolist()
    if len(names) > _MAX_PANELS:
        names = names[: _MAX_PANELS // 2] + names[-_MAX_PANELS // 2 :]
    domain_paths = {
        name: format_path(points[subsample.domains == name][:_MAX_POINTS]) for name in names
    }
    return {None: format_path(points[: 4 * _MAX_POINTS]), **domain_paths}
