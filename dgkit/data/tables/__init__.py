"""Read a user's table, and raise ``InputError`` if its interpretation is ambiguous.

No row is dropped and no column is converted silently: ``Table`` records each decision.
"""

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api import types

from dgkit.data.dataset import DomainData
from dgkit.data.tables.readers import (
    Dialect,
    Sheet,
    format_list,
    normalize_text,
    quote_value,
    read_sheet,
)
from dgkit.data.tables.type_inference import Column, RawColumn, strip_zero_fraction
from dgkit.errors import InputError, check_choice
from dgkit.scaling import find_outliers

type TableSource = str | Path | pd.DataFrame

_INTEGER = re.compile(r"(0|-?[1-9]\d{0,17}|-?[1-8]\d{18})(\.0)?", re.ASCII)  # Fits int64.
_REGION = re.compile(r"[A-Z]{2}|EMEA|APAC|LATAM|Europe|Asia")
_TOTAL = re.compile(
    r"(grand |sub)?totals?|sum|mean|average|summe|gesamt(summe|ergebnis)?|mittelwert"
    r"|somme|moyenne|total général",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Options for reading a table. The options of ``dgkit compare`` have the same names.

    Parameters
    ----------
    encoding : str, optional
        The text encoding. By default UTF-8; for a saved model, the encoding of its training
        file.
    sheet : str, optional
        The worksheet; required only if several worksheets contain the columns.
    decimal : str, optional
        The decimal mark of ambiguous values such as 1,234: "point" or "comma".
    dates : str, optional
        The field order of ambiguous dates such as 01/02/2024: "dmy" or "mdy".
    missing : sequence of str
        Additional missing values, such as -999.
    categorical : sequence of str
        Columns to read as categories, even if their values are numeric.
    ignore : sequence of str
        Columns to exclude.
    keep : sequence of str
        Columns to use unchanged, even if a column check flags them.
    drop_unlabelled : bool
        Drop rows without a label or a domain, and report their count.
    """

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    dates: str | None = None
    missing: Sequence[str] = ()
    categorical: Sequence[str] = ()
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    drop_unlabelled: bool = False

    def __post_init__(self) -> None:
        for name in ("missing", "categorical", "ignore", "keep"):
            value = getattr(self, name)
            values = [value] if np.isscalar(value) else value
            object.__setattr__(self, name, tuple(map(str, values)))
        if self.decimal is not None:
            check_choice("decimal", self.decimal, ["point", "comma"])
        if self.dates is not None:
            check_choice("dates", self.dates, ["dmy", "mdy"])


@dataclass(frozen=True)
class Table:
    """Labeled samples, with a record of how each column was parsed."""

    data: DomainData
    """``X`` is a DataFrame of floats and strings, indexed by line or row number in the file."""
    columns: dict[str, Column]
    name: str
    label: str
    domain: str
    ignored: list[str]
    kept: list[str]
    notes: list[str]
    dialect: Dialect | None = None


def read_table(
    source: TableSource, label: str, domain: str, reading: Reading | None = None
) -> Table:
    """Read a CSV, TSV, Parquet or Excel file, or a DataFrame.

    ``label`` and ``domain`` name the columns of the class labels and the domain labels.

    Examples
    --------
    >>> frame = pd.DataFrame({"site": ["a", "b"], "kg": ["1,5", "?"], "ill": [1, 0]})
    >>> read_table(frame, "ill", "site").data.X.kg.tolist()
    [1.5, nan]
    """
    reading = reading or Reading()
    sheet = read_sheet(source, [label, domain], reading.encoding, reading.sheet)
    label, domain = _find_column(sheet, label), _find_column(sheet, domain)
    ignored, kept, categorical = (
        [_find_column(sheet, name) for name in names]
        for names in (reading.ignore, reading.keep, reading.categorical)
    )
    if label == domain:
        raise InputError(f"{quote_value(label)} cannot be both the label and the domain.")
    for name in {label, domain, *kept}.intersection(ignored):
        raise InputError(
            f"{quote_value(name)} is both needed and ignored. Remove it from `ignore=`."
        )
    if not {label, domain}.intersection(kept):
        _check_no_totals_row(sheet)
    sheet = _select_labeled_rows(sheet, {"label": label, "domain": domain}, reading, kept)
    y, domains = (
        _parse_labels(RawColumn(sheet, name, reading.missing), name in kept)
        for name in (label, domain)
    )
    if domains.dtype == bool:  # A boolean index would be interpreted as a mask.
        domains = domains.astype(str)
    column_types = {
        name: "categories" if name in categorical else None
        for name in sheet.cells.columns.drop([label, domain, *ignored])
    }
    columns = _read_columns(sheet, column_types, reading, None, {})
    data = DomainData(_build_frame(columns, sheet), y, domains)
    notes = sheet.notes + _describe_outliers(sheet, data.X.select_dtypes(float))
    return Table(
        data, columns, sheet.name, label, domain, ignored, kept, notes, sheet.dialect
    )


def read_new_samples(
    source: TableSource,
    kinds: Mapping[str, str],
    reading: Reading | None = None,
    units: Mapping[str, str] | None = None,
    dialect: Dialect | None = None,
    conventions: Mapping[str, str] | None = None,
) -> tuple[pd.DataFrame, Sheet]:
    """Parse new samples with the column types ``kinds``; return them and their sheet.

    ``units``, ``dialect`` and ``conventions`` are those of the training file, and the options
    in ``reading`` override them. A different unit raises ``InputError``; a unit in only one
    of the two files adds a note to the sheet.
    """
    reading = reading or Reading()
    sheet = read_sheet(source, list(kinds), reading.encoding, reading.sheet, dialect)
    columns = _read_columns(sheet, kinds, reading, dialect, conventions or {})
    for name, column in columns.items():
        saved_unit, unit = (units or {}).get(name, column.unit), column.unit
        if column.values.isna().all():
            sheet.notes.append(f"{quote_value(name)} is missing in every row.")
        elif saved_unit and unit and saved_unit != unit:
            raise InputError(
                f"{sheet.name} gives {quote_value(name)} in {unit}, and the model learnt it in "
                f"{saved_unit}. Convert it."
            )
        elif saved_unit != unit:
            sheet.notes.append(
                f"{quote_value(name)} is in {unit or 'bare numbers'}, and the model learnt it in "
                f"{saved_unit or 'bare numbers'}. Check that the scale is the same."
            )
    return _build_frame(columns, sheet), sheet


def _find_column(sheet: Sheet, name: str) -> str:
    """Return the column called ``name``, ignoring case if the match is unique."""
    if sheet.cells.empty:
        raise InputError(f"{sheet.name} is empty, or has no rows of data.")
    name, names = normalize_text(name), sheet.cells.columns
    matches = (
        [name] if name in names else [n for n in names if n.casefold() == name.casefold()]
    )
    if len(matches) == 1:
        return matches[0]
    suggestions = matches or difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {quote_value(suggestions[0])}?" if suggestions else ""
    raise InputError(
        f"{sheet.name} has no column {quote_value(name)}.{hint} Its header has: "
        f"{format_list(names, 20)}."
    )


def _check_no_totals_row(sheet: Sheet) -> None:
    for name, value in sheet.cells.iloc[-1].items():
        column, text = RawColumn(sheet, str(name)), normalize_text(value)
        if _TOTAL.fullmatch(text.rstrip(":")) and column.get_texts().eq(text).sum() == 1:
            column.raise_cell_error(text, "marks a row of totals", "Delete that row.")


def _select_labeled_rows(
    sheet: Sheet, roles: dict[str, str], reading: Reading, kept: list[str]
) -> Sheet:
    """Return the rows that have both a label and a domain."""
    cells = sheet.cells
    for role, name in roles.items():
        column = RawColumn(sheet, name, reading.missing)
        texts = column.get_texts()[cells.index]
        markers = [
            marker
            for marker in column.get_markers()
            if name not in kept and _is_missing_marker(marker, column, role)
        ]
        is_missing = texts.isna() | texts.isin(markers)
        if not is_missing.any():
            continue
        count = f"{is_missing.sum():,} of {len(sheet.cells):,} rows"
        if is_missing.all() or not reading.drop_unlabelled:
            raise InputError(
                f"{sheet.format_location(is_missing.idxmax())} has no {role} in column "
                f"{quote_value(name)}, which {count} lack. Fill them in, delete them, or pass "
                "`drop_unlabelled=True`."
                + "".join(
                    f" If {marker!r} is a name, pass `keep=[{quote_value(name)}]`."
                    for marker in markers[:1]
                )
            )
        sheet.notes.append(
            f"{count} had no {role} and were left out; the first is {sheet.unit} "
            f"{is_missing.idxmax()}."
        )
        cells = cells[~is_missing]
    return replace(sheet, cells=cells)


def _is_missing_marker(marker: str, column: RawColumn, role: str) -> bool:
    """Return whether a marker such as NA is a missing value in the label or domain column.

    Among strings it is missing only if it also occurs in a numeric or date column, or is the
    only unquoted value, as R writes it. NA may also be North America or Namibia.
    """
    sheet, names = column.sheet, sorted(set(column.get_texts().dropna()) - {marker})
    if (
        column.is_boolean
        or column.kind != "categories"
        or (
            {f'"{name}"' in sheet.text for name in names[:20]} == {True}
            and f'"{marker}"' not in sheet.text
        )
    ):
        return True
    is_missing_elsewhere = any(
        marker in other.get_markers() and (other.kind != "categories" or other.is_boolean)
        for other in (RawColumn(sheet, name) for name in sheet.cells)
    )
    is_region = marker == "NA" and any(map(_REGION.fullmatch, names))
    if is_missing_elsewhere and is_region != (role == "domain"):
        column.raise_cell_error(
            marker,
            "may be a name, although it means missing in other columns",
            f"Pass `keep=[{quote_value(column.name)}]` if it is a name, or else "
            f"`missing=[{quote_value(marker)}]` and `drop_unlabelled=True`.",
        )
    return is_missing_elsewhere and not is_region


def _parse_labels(column: RawColumn, keep_unchanged: bool) -> np.ndarray:
    """Return class or domain labels as bool or int if that is lossless, else as strings."""
    raw, texts, notes = column.raw, column.get_texts(), column.sheet.notes
    distinct = set(texts.unique())
    if not keep_unchanged:
        if variants := column.find_spelling_variant():
            column.raise_cell_error(
                variants[0],
                f"looks like another spelling of {quote_value(variants[1])}",
                f"Correct it, or pass `keep=[{quote_value(column.name)}]` if they do differ.",
            )
        aliases = {
            text: stripped
            for text in sorted(distinct)
            if text != (stripped := strip_zero_fraction(text)) in distinct
        }
        notes.extend(
            f"In {quote_value(column.name)}, {text} and {aliases[text]} count as the same."
            for text in list(aliases)[:1]
        )
        texts = texts.map(lambda text: aliases.get(text, text))
        notes.extend(
            f"In {quote_value(column.name)}, {quote_value(text)} counts as a name. If it means "
            f"missing, pass `missing=[{quote_value(text)}]` and `drop_unlabelled=True`."
            for text in column.get_markers()
        )
    converted = strings = texts.to_numpy(object)
    if not column.sheet.text and types.infer_dtype(raw.astype(object)) == "string":
        return strings
    if all(text.casefold() in ("true", "false") for text in distinct):
        converted = texts.str.casefold().eq("true").to_numpy()
    elif all(map(_INTEGER.fullmatch, texts.unique())):
        converted = texts.map(strip_zero_fraction).to_numpy(object).astype(np.int64)
    return converted if len(pd.unique(converted)) == texts.nunique() else strings


def _read_columns(
    sheet: Sheet,
    column_types: Mapping[str, str | None],
    reading: Reading,
    dialect: Dialect | None,
    saved_conventions: Mapping[str, str],
) -> dict[str, Column]:
    """Parse each column as its type in ``column_types``, or infer the type if that is None.

    ``dialect`` and ``saved_conventions`` come from a saved model. A column of ambiguous
    values such as 1,234 uses the first available of: the option, the convention inferred
    from the other columns, the saved one, and, without a model, the default.
    """
    options, separator = (
        {"numbers": reading.decimal, "dates": reading.dates},
        sheet.dialect.separator,
    )
    # A file with a new separator is from another program, which may use the other mark.
    has_new_separator = dialect is not None and separator != dialect.separator
    unlikely_mark = (
        {",": "comma", ";": "point"}.get(separator) if has_new_separator else None
    )
    columns, pending, inferred = {}, [], set()
    for name, kind in column_types.items():
        column = RawColumn(sheet, _find_column(sheet, name), reading.missing)
        kind = kind or column.kind
        expected = (
            # In a training file, ``decimal`` applies only to columns with an ambiguous mark.
            (options.get(kind) if saved_conventions or kind == "dates" else None)
            or (
                ""
                if saved_conventions.get(name) == unlikely_mark
                else saved_conventions.get(name)
            )
            or (
                "point"
                if (saved_conventions.get(name), kind, separator) == ("", "numbers", ",")
                else ""
            )
        )
        if convention := column.infer_convention(kind):
            columns[name] = column.read(kind, convention, expected)
            inferred |= {(kind, convention)} - {(kind, expected)}
        else:
            pending.append((name, column, kind, expected))
    for name, column, kind, expected in pending:
        candidates = [
            convention for other_kind, convention in inferred if other_kind == kind
        ]
        convention = (
            options[kind]
            or (candidates[0] if len(candidates) == 1 else expected)
            or (
                ""
                if saved_conventions and kind == "numbers"
                else column.get_default_convention(kind)
            )
        )
        columns[name] = column.read(kind, convention, expected)
    return {name: columns[name] for name in column_types}


def _describe_outliers(sheet: Sheet, X: pd.DataFrame) -> list[str]:
    """Return a note that locates the most extreme cell of each column with outliers."""
    distances = (X - X.median()).abs()
    scores = (distances / distances[distances > 0].median()).where(
        find_outliers(X.to_numpy(float))
    )
    descriptions = [
        f"{sheet.unit} {scores[name].idxmax()}, "
        f"{quote_value(normalize_text(sheet.cells[name][scores[name].idxmax()]))} "
        f"in column {quote_value(name)} "
        f"({scores[name].count():,} in all)"
        for name in scores.max().dropna().sort_values(ascending=False, kind="stable").index
    ]
    return [
        f"{sheet.name} has values far from the rest of their column: "
        f"{format_list(descriptions, show=str)}. Correct any that is an error; if one is "
        "a code for missing, pass it to `missing=`."
    ] * bool(descriptions)


def _build_frame(columns: dict[str, Column], sheet: Sheet) -> pd.DataFrame:
    return pd.DataFrame({name: c.values for name, c in columns.items()}, sheet.cells.index)
