"""Display a chapter's results, so that they can be read, saved and verified.

Each call stores the numbers behind its output. ``tolerance`` is their maximum difference
from the record on another processor: 0 for exact results, ``TIMING`` to skip the comparison.
"""

import io
import math
import re
from dataclasses import replace
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from dgkit.companion.claims import Claim
from dgkit.companion.site.claim_pages import render_cards
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE, make_measurement
from dgkit.companion.verification.fingerprint import compute_figure_fingerprint
from dgkit.runtime.spreadsheets import to_csv

TIMING = math.inf


def text(template: str, tolerance: float = 0, **values: Any) -> None:
    """Display Markdown that contains values from this run.

    Parameters
    ----------
    template : str
        Markdown with ``str.format`` fields.
    tolerance : float, default=0
        Maximum absolute difference of each number from the record. If nonzero, strings in
        ``values``, such as the name of the best method, are not compared.
    **values
        The values of the fields. Strings are escaped.
    """
    measurements = [make_measurement(template, "", 0)]
    for name, value in values.items():
        may_change = isinstance(value, str) and tolerance
        measurements.append(
            make_measurement(name, value, math.inf if may_change else tolerance)
        )
    escaped_values = {
        k: _escape_markdown(v) if isinstance(v, str) else v for k, v in values.items()
    }
    markdown = re.sub(r"(?<=[\s(])-(?=\d)", "−", template.format(**escaped_values))
    display_with_evidence({"text/markdown": markdown}, "text", measurements)


def figure(fig: Figure, caption: str, tolerance: float = 0.01) -> None:
    """Display a figure with a caption, and close it.

    Parameters
    ----------
    fig : matplotlib.figure.Figure
        The figure.
    caption : str
        A self-contained description, which is also the alt text.
    tolerance : float, default=0.01
        Maximum difference from the record, as a fraction of each axis range.
    """
    rendered, compressed = io.BytesIO(), io.BytesIO()
    fig.savefig(rendered, format="png", dpi=150, facecolor="white")
    plt.close(fig)
    # Quantizing to 256 colors reduces the record to a third of its size.
    Image.open(rendered).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        compressed, "png"
    )
    image = {"image/png": compressed.getvalue()}
    display_with_evidence(
        image, "figure", compute_figure_fingerprint(fig, tolerance), caption=caption
    )
    _display_caption("Figure", caption)


def table(
    frame: pd.DataFrame, name: str, caption: str, digits: int = 1, tolerance: float = 0
) -> None:
    """Display a table, which ``dgkit run`` saves as CSV.

    Parameters
    ----------
    frame : pandas.DataFrame
        The table. Its index is shown if it is named.
    name : str
        The table's name in the CSV file name.
    caption : str
        Markdown that is shown above the table.
    digits : int, default=1
        Number of decimals shown.
    tolerance : float, default=0
        Maximum absolute difference of each number from the record.
    """
    formatted = frame.map(lambda value: _format_value(value, digits))
    _display_table(formatted, frame, frame, name, caption, tolerance)


def results(
    runs: pd.DataFrame,
    name: str,
    caption: str,
    *,
    rows: str | list[str],
    columns: str | list[str],
    value: str = "accuracy",
    digits: int = 1,
    tolerance: float = 0,
) -> None:
    """Display the mean ± standard deviation over repeated runs, as a pivot table.

    Parameters
    ----------
    runs : pandas.DataFrame
        One row per run. ``dgkit run`` saves all of them as CSV.
    name : str
        The table's name in the CSV file name.
    caption : str
        Markdown that is shown above the table.
    rows, columns : str or list of str
        The columns of ``runs`` that index the table's rows and columns.
    value : str, default="accuracy"
        The column of ``runs`` to aggregate.
    digits : int, default=1
        Number of decimals shown.
    tolerance : float, default=0
        Maximum absolute difference of each mean from the record.
    """
    pivot_options = {"index": rows, "columns": columns, "values": value, "sort": False}
    mean = runs.pivot_table(**pivot_options)
    std = runs.pivot_table(**pivot_options, aggfunc="std").reindex_like(mean)
    suffix = std.map(
        lambda deviation: "" if pd.isna(deviation) else f" ±\u2009{deviation:.{digits}f}"
    )
    formatted = mean.map(lambda value: _format_value(value, digits)) + suffix
    _display_table(formatted, mean, runs, name, caption, tolerance)


def claims(*statements: Claim, paper: str = "", data: str = "") -> None:
    """Display claims with their verdicts. The claims page collects them.

    Parameters
    ----------
    *statements : Claim
        The claims.
    paper, data : str, optional
        The values for the claims that do not set these fields.
    """
    records = [
        replace(claim, paper=claim.paper or paper, data=claim.data or data).build_record()
        for claim in statements
    ]
    measurements = [
        make_measurement(claim.statement, record.get("mean", "not run"), claim.tolerance)
        for claim, record in zip(statements, records, strict=True)
    ]
    display_with_evidence(
        {"text/html": render_cards(records)}, "claims", measurements, claims=records
    )


def _display_table(
    formatted: pd.DataFrame,
    verified: pd.DataFrame,
    saved: pd.DataFrame,
    name: str,
    caption: str,
    tolerance: float,
) -> None:
    measurements = [
        make_measurement(f"{name}[{row}, {column}]", value, tolerance)
        for row, values in zip(verified.index, verified.to_numpy(object), strict=True)
        for column, value in zip(verified.columns, values, strict=True)
    ]
    formatted = _reset_named_index(formatted).rename_axis(
        columns=[None] * formatted.columns.nlevels
    )
    html = formatted.to_html(index=False, border=0, justify="right")
    _display_caption("Table", caption)
    content = {"text/html": f'<div class="results">{html}</div>'}
    display_with_evidence(
        content, "table", measurements, name=name, csv=to_csv(_reset_named_index(saved))
    )


def _reset_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reset_index() if any(frame.index.names) else frame


def _format_value(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return "–" if math.isnan(value) else f"{value:z,.{digits}f}".replace("-", "−")
    return str(value)


def _escape_markdown(value: str) -> str:
    """Escape ``value`` so that Markdown renders every character literally."""
    return re.sub(
        r"([\\`*_{}\[\]$|~])", r"\\\1", escape(" ".join(value.split()), quote=False)
    )


def _display_caption(label: str, caption: str) -> None:
    markdown = f'<div class="caption">\n\n**{label}.** {caption}\n\n</div>'
    display({"text/markdown": markdown}, raw=True)


def display_with_evidence(
    content: dict[str, Any], output_type: str, measurements: list[list], **extra: Any
) -> None:
    """Display ``content``, with the measurements that verification will compare."""
    display(
        content
        | {EVIDENCE_MIME_TYPE: {"kind": output_type, "checked": measurements, **extra}},
        raw=True,
    )
