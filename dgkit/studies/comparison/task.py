"""Load a user's table or image directory as a task, and check its size limits first."""

import re
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dgkit.data import DomainData
from dgkit.data.images import load_image_folder
from dgkit.data.tables import Reading, Table, read_table
from dgkit.data.tables.readers import format_list, normalize_text, quote_value
from dgkit.errors import InputError
from dgkit.groups import find_groups, merge_groups
from dgkit.labels import check_labels, encode_labels
from dgkit.neural.feature_cache import cached_features
from dgkit.neural.pretrained import DEFAULT_BACKBONE, Pretrained
from dgkit.studies.comparison import suspects
from dgkit.studies.comparison.encoding import MAX_CATEGORIES, sort_column_names
from dgkit.studies.comparison.inputs import (
    ImageInput,
    TableInput,
    describe_skipped_files,
)

MAX_CLASSES, MAX_DOMAINS, MAX_IMAGES = 100, 1_000, 20_000
MAX_FEATURES, MAX_VALUES = 10_000, 50_000_000
_MAX_NUMERIC_CLASSES = 20


@dataclass(frozen=True)
class Task:
    """The data of a comparison, and the report's description of how it was read."""

    name: str
    data: DomainData
    """A table's rows are sorted by their values, so the file's row order has no effect."""
    input: TableInput | ImageInput
    roles: str
    """A sentence that states the source of the labels and domains."""
    notes: list[str]
    """What the reader skipped or assumed."""
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    """For each column: its ``kind``, ``missing`` rows, whether it is ``used``, a ``remark``."""
    cautions: list[str] = field(default_factory=list)
    """Cautions on empty columns, and on likely row ids, domain aliases or continuous labels."""
    leaks: dict[str, float] = field(default_factory=dict)
    """Each column that may leak the label, with its single-feature accuracy."""
    domain_kind: str = "domain"

    def format_domain(self, domain: Any) -> str:
        """Return a domain's display name. A number follows ``domain_kind``, as in "user 7"."""
        return f"{self.domain_kind} {domain}" if str(domain).isdigit() else str(domain)


def load_task(
    source: Any,
    label: str | None,
    domain: str | None,
    reading: Reading = Reading(),  # noqa: B008
    groups: Any = None,
    *,
    backbone: str | Path | None = None,
    image_size: int | None = None,
    skip_broken: bool = False,
) -> Task:
    """Return the task of an image directory or a table, and reject the other's options."""
    if isinstance(source, str | Path) and (directory := Path(source).expanduser()).is_dir():
        if reading != Reading() or groups is not None:
            raise InputError(
                f"{source} is a directory, so the options for reading tables do not apply."
            )
        size = 224 if image_size is None else image_size
        return load_image_task(directory, backbone or DEFAULT_BACKBONE, size, skip_broken)
    if backbone is not None or image_size is not None or skip_broken:
        raise InputError(
            "`backbone=`, `image_size=` and `skip_broken=` need an image directory."
        )
    return load_table_task(source, label, domain, reading, groups)


def load_table_task(
    source: Any, label: str | None, domain: str | None, reading: Reading, groups: Any = None
) -> Task:
    """Return the task of a file, a data frame or a ``DomainData``."""
    if isinstance(source, DomainData):
        groups = source.groups if groups is None else groups
        source, label, domain = _convert_to_frame(source), "(label)", "(domain)"
    elif not isinstance(source, str | Path | pd.DataFrame):
        raise InputError(
            "The data must be a path, a data frame or DomainData(X, y, domains), "
            f"not {type(source).__name__}."
        )
    elif not isinstance(source, pd.DataFrame) and not Path(source).expanduser().exists():
        raise InputError(f"There is no file or directory {source}.")
    if label is None or domain is None:
        raise InputError("A table needs `label=` and `domain=`, each the name of a column.")
    if groups is not None and not isinstance(groups, str):
        if not isinstance(source, pd.DataFrame):
            raise InputError("For a file, groups must be the name of a column.")
        codes = pd.factorize(check_labels(groups, "groups", len(source)), sort=True)[0]
        source, groups = source.assign(**{"(group)": codes}), "(group)"
    categorical = [*reading.categorical, *filter(None, [groups])]
    table = read_table(source, label, domain, replace(reading, categorical=categorical))
    _check_label_counts(
        table.data, *(f"Column {quote_value(n)}" for n in (table.label, table.domain))
    )
    group_columns = _find_group_columns(table, groups)
    column_summary, cautions = _summarize_columns(
        table, group_columns, is_inferred=groups is None
    )
    used = {name: table.columns[name] for name in column_summary.index[column_summary.used]}
    if not used:
        reasons = "".join(
            f" {quote_value(name)}: {text}."
            for name, text in column_summary.remark[:3].items()
        )
        raise InputError(f"{table.name} has no column to learn from.{reasons}")
    categories = {
        name: frozenset(column.values.dropna())
        for name, column in used.items()
        if column.kind == "categories"
    }
    one_hot_count = sum(
        min(MAX_CATEGORIES, len(values)) - 1 for values in categories.values()
    )
    _check_table_size(len(table.data), len(used) + one_hot_count)
    data = _sort_and_group(table.data, list(used), list(group_columns.values()))
    classes, labels = encode_labels(data.y)
    if len(classes) > _MAX_NUMERIC_CLASSES and all(
        re.fullmatch(r"[-\d.,]+", str(c)) for c in classes
    ):
        cautions.append(
            f"The label {quote_value(table.label)} holds {len(classes)} different numbers, and "
            "each counts as a class of its own. If it is a measurement, cut it into ranges."
        )
    leaks = {
        name: accuracy
        for name in used
        if name not in table.kept
        and (
            accuracy := suspects.detect_target_leakage(
                data.X[name], labels, data.group_codes
            )
        )
    }
    return Task(
        table.name,
        data,
        TableInput.from_table(table, list(used), reading),
        f"The label is {quote_value(table.label)}, and the domain is {quote_value(table.domain)}.",
        table.notes,
        column_summary,
        cautions,
        leaks,
        table.domain.strip("()"),
    )


def load_image_task(
    directory: Path, backbone: str | Path, size: int, skip_broken: bool
) -> Task:
    """Return the task of a ``domain/class/image`` directory, with frozen backbone features."""
    with warnings.catch_warnings(action="ignore"):  # The notes list the skipped files.
        unchecked_images = load_image_folder(directory, size, check=False)
        if len(unchecked_images) > MAX_IMAGES:
            raise InputError(
                f"{directory} is over the limit of {MAX_IMAGES:,} images. Use a sample of each "
                "domain's images."
            )
        _check_label_counts(
            unchecked_images, f"The directory {directory}", f"The directory {directory}"
        )
        images = load_image_folder(directory, size, skip_broken=skip_broken)
    network = Pretrained(backbone)
    features = cached_features(images.X, network)
    return Task(
        directory.resolve().name,
        DomainData(features, images.y, images.domains, groups=images.group_codes),
        ImageInput.from_backbone(network, size, images.X.bit_depth),
        f"Directories name the domains and classes. Each image was resized to {size} × {size} "
        f"pixels, and became {network.width:,} features of the frozen backbone {backbone}. "
        "Domains that resemble its pretraining data are not wholly unseen.",
        describe_skipped_files(images.skipped),
    )


def _convert_to_frame(data: DomainData) -> pd.DataFrame:
    if data.X.ndim != 2:
        raise InputError(
            "X must be a table. For images, pass a domain/class/image directory."
        )
    frame = pd.DataFrame(data.X).reset_index(drop=True)
    if data.feature_names:
        frame = frame.set_axis(list(data.feature_names), axis=1)
    names = pd.DataFrame({"(label)": data.y, "(domain)": data.domains})
    return pd.concat([frame, names], axis=1)


def _find_group_columns(table: Table, name: str | None) -> dict[str, Any]:
    """Return the values of the named column, or else of each id column that has repeats."""
    if name is None:
        return {
            name: ids
            for name, column in table.columns.items()
            if name not in table.kept
            and (ids := suspects.find_repeated_ids(name, column, table.data)) is not None
        }
    candidates = {table.domain: table.data.domains, **table.data.X}
    matches = [
        key for key in candidates if key.casefold() == normalize_text(name).casefold()
    ]
    if not matches:
        raise InputError(
            f"The group {quote_value(name)} cannot be the label or an ignored column."
        )
    match = normalize_text(name) if normalize_text(name) in matches else matches[0]
    return {match: candidates[match]}


def _sort_and_group(data: DomainData, names: list[str], ids: list[Any]) -> DomainData:
    """Return these columns, sorted by domain, features, ids and label, with group codes."""
    X = data.X[names]
    keys = [data.domains, *(X[name] for name in sort_column_names(X)), *ids, data.y]
    order = np.lexsort([pd.factorize(key, sort=True)[0] for key in reversed(keys)])
    X, domains = X.iloc[order].reset_index(drop=True), data.domains[order]
    # A column that only describes the domain would hide copies in other domains.
    varies = X.groupby(domains).nunique(dropna=False).max() > 1
    copies = find_groups(X[sort_column_names(X.loc[:, varies])])
    groups = merge_groups(copies, *(pd.factorize(values)[0][order] for values in ids))
    return DomainData(X, data.y[order], domains, groups=groups)


def _check_label_counts(data: DomainData, label_origin: str, domain_origin: str) -> None:
    for values, origin, noun, max_count, advice in (
        (
            data.y,
            label_origin,
            "classes",
            MAX_CLASSES,
            "If it is a measurement, cut it into ranges.",
        ),
        (
            data.domains,
            domain_origin,
            "domains",
            MAX_DOMAINS,
            "Check that it is not a row id.",
        ),
    ):
        names = pd.unique(values)
        if len(names) < 2:
            raise InputError(
                f"{origin} holds only {quote_value(names[0])}. A comparison needs two {noun}."
            )
        if len(names) > min(max_count, len(data) / 3):
            raise InputError(
                f"{origin} has {len(names):,} {noun} in {len(data):,} rows. The limit is "
                f"{max_count:,}, with at least three rows for each on average. {advice}"
            )
    if pd.Series(data.y).groupby(data.domains).nunique().max() == 1:
        counts = len(pd.unique(data.y)), len(pd.unique(data.domains))
        if counts[0] == counts[1]:
            raise InputError(
                "Each domain has a class of its own, so no source holds the target's class. "
                "Check that the domain is not the label under another name."
            )


def _check_table_size(n_samples: int, n_features: int) -> None:
    if n_features > MAX_FEATURES or n_samples * n_features > MAX_VALUES:
        raise InputError(
            f"With a feature for each category, the table has {n_samples:,} rows of {n_features:,} "
            f"features. The limit is {MAX_FEATURES:,} features and {MAX_VALUES:,} values. "
            "Use fewer rows, or pass columns with many categories to `ignore=`."
        )


def _summarize_columns(
    table: Table, group_columns: Collection[str], *, is_inferred: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Return a summary of how each column is used, and the cautions for the report."""
    rows: dict[str, tuple] = {}
    cautions, domains = [], table.data.domains
    empty_names = [
        name for name, column in table.columns.items() if column.values.isna().all()
    ]
    if empty_names:
        cautions.append(f"Empty, and so left out: {format_list(empty_names)}.")
    for name, column in table.columns.items():
        remarks, is_used = [column.remark], True
        if suspects.is_constant_column(column):
            remarks, is_used = (
                ["empty" if name in empty_names else "the same in every row"],
                False,
            )
        elif name in group_columns:
            remarks, is_used = ["identifies groups, which no split separates"], False
            cautions += is_inferred * [
                f"{quote_value(name)} looks like an id, and its values repeat. "
                "It is not a feature, "
                "and rows with one value were kept on one side of every split. If they are "
                f"unrelated, pass `ignore=[{quote_value(name)}]`; to use it, "
                f"`keep=[{quote_value(name)}]`."
            ]
        elif name in table.kept:
            remarks.append("kept as asked")
        elif reason := suspects.get_exclusion_reason(name, column, domains):
            remarks, is_used = [reason], False
            cautions.append(
                f"{quote_value(name)} {reason}, so it was left out. To use it, pass "
                f"`keep=[{quote_value(name)}]`."
            )
        elif caution := suspects.get_column_caution(column, domains):
            cautions.append(
                f"{quote_value(name)} {caution}, pass `ignore=[{quote_value(name)}]`."
            )
        if is_used and column.kind == "categories":
            count = column.values.nunique()
            merged = f", all but the {MAX_CATEGORIES - 1} commonest merged"
            remarks.insert(0, f"{count:,} values" + merged * (count > MAX_CATEGORIES))
        missing_count = int(column.values.isna().sum())
        rows[name] = column.kind, missing_count, is_used, "; ".join(filter(None, remarks))
    rows |= dict.fromkeys(table.ignored, ("", np.nan, False, "ignored as asked"))
    names = ["kind", "missing", "used", "remark"]
    column_summary = pd.DataFrame(
        list(rows.values()), pd.Index(list(rows), name="column"), names
    )
    return column_summary.astype({"used": bool}), cautions
