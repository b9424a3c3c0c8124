"""CSV conversion that is safe to open in a spreadsheet."""

import csv
import io
import re
from typing import Any

import pandas as pd

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_NUMBER_PATTERN = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-][0-9]+)?|-?inf")


def to_csv(frame: pd.DataFrame) -> str:
    """Return ``frame`` as CSV, with an apostrophe before each string that starts a formula."""

    def escape_formula(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.startswith(_FORMULA_PREFIXES)
        return f"'{value}" if is_formula else value

    escaped = frame.map(escape_formula).rename(columns=escape_formula)
    return escaped.to_csv(index=False, float_format="%.8g", lineterminator="\n")


def from_csv(text: str) -> list[dict[str, Any]]:
    """Parse the output of ``to_csv`` into records. ``007`` and ``NA`` remain strings.

    Blank rows are skipped. A row of the wrong length raises ``csv.Error``.
    """
    reader = csv.reader(io.StringIO(text))
    column_names = list(map(_unescape_formula, next(reader, [])))
    records = []
    for row in filter(lambda row: "".join(row).strip(), reader):
        if len(row) != len(column_names):
            raise csv.Error(
                f"line {reader.line_num} has {len(row)} comma-separated values, and the "
                f"header has {len(column_names)}."
            )
        records.append(dict(zip(column_names, map(_parse_cell, row), strict=True)))
    return records


def _parse_cell(cell: str) -> Any:
    if _NUMBER_PATTERN.fullmatch(cell):
        return int(cell) if cell.lstrip("-").isdigit() else float(cell)
    return _unescape_formula(cell) or None


def _unescape_formula(cell: str) -> str:
    return (
        cell[1:]
        if cell.startswith("'") and cell[1:].startswith(_FORMULA_PREFIXES)
        else cell
    )
