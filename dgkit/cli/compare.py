"""The commands that compare methods on a user's data, and apply the selected model."""

import re
import textwrap
import warnings
from collections import UserString
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from dgkit.cli._shared import (
    device_option,
    make_out_option,
    scheduler_option,
    workers_option,
)
from dgkit.errors import InputError
from dgkit.runtime.flags import translate_to_flags

_TABLE_OPTIONS = (
    click.option(
        "--encoding", metavar="NAME", help="Such as cp1252; default: UTF-8, or the model's."
    ),
    click.option(
        "--sheet", metavar="NAME", help="Of a workbook, if several have the columns."
    ),
    click.option(
        "--decimal", type=click.Choice(["point", "comma"]), help="If 1,234 is ambiguous."
    ),
    click.option(
        "--dates", type=click.Choice(["dmy", "mdy"]), help="If 01/02/2024 is ambiguous."
    ),
    click.option(
        "--missing", multiple=True, metavar="VALUE", help="Also means missing; repeatable."
    ),
)


def _add_table_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_TABLE_OPTIONS):
        command = option(command)
    return command


def _drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the options that are ``None``, so that the library's defaults apply."""
    return {name: value for name, value in options.items() if value is not None}


def _print_wrapped(text: str, indent: str = "") -> None:
    """Print a wrapped paragraph."""
    wrapped = textwrap.fill(
        translate_to_flags(text), 88,
        initial_indent=indent, subsequent_indent=" " * len(indent),
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip
    print(wrapped)


@click.command("compare")
@click.argument("data", type=Path)
@click.option("--label", metavar="COL", help="The column of classes.")
@click.option("--domain", metavar="COL", help="The column of domains.")
@click.option(
    "--group",
    "groups",
    metavar="COL",
    help="The column of patients or other units, which no split separates; default: an id "
    "column whose values repeat.",
)
@click.option(
    "--metric",
    type=click.Choice(["balanced_accuracy", "accuracy"]),
    help="The metric for model selection and evaluation; default: balanced_accuracy.",
)
@click.option(
    "--methods",
    metavar="A,B",
    help="Lower-case names of estimators, such as dfdg,irm,svm,boosting, or your own "
    "package.module:Class; only these and logistic regression then run.",
)
@make_out_option("out")
@click.option(
    "--choose", metavar="METHOD", help="Save this method, not the verdict's choice."
)
@click.option(
    "--folds",
    type=int,
    metavar="N",
    help="Folds of held-out domains; default: one for each domain, or 5 if over 8.",
)
@click.option("--seed", type=int, metavar="N", help="Default: 0.")
@click.option(
    "--repeats", type=int, metavar="N", help="Seeds per method and fold; default: 1."
)
@click.option(
    "--recall",
    type=float,
    metavar="R",
    help="The coverage level of the prediction sets; default: 0.9.",
)
@workers_option
@scheduler_option
@device_option
@_add_table_options
@click.option(
    "--ignore", multiple=True, metavar="COL", help="Exclude this column; repeatable."
)
@click.option(
    "--keep",
    multiple=True,
    metavar="COL",
    help="Use this column despite a suspected row id, label leakage or misspelling; repeatable.",
)
@click.option(
    "--categorical",
    multiple=True,
    metavar="COL",
    help="Read this numeric column as categorical; repeatable.",
)
@click.option("--drop-unlabelled", is_flag=True, help="Skip rows with no label or domain.")
@click.option(
    "--backbone",
    metavar="NAME",
    help="For images: a model on Hugging Face, or its directory; default: microsoft/resnet-50.",
)
@click.option("--image-size", type=int, metavar="PIXELS", help="Default: 224.")
@click.option("--skip-broken", is_flag=True, help="Skip images that cannot be read.")
def compare_methods(data: Path, out: Path, **options: Any) -> None:
    """Compare methods on your own data, and write a report.

    DATA is a CSV, TSV, Parquet or Excel file, or a domain/class/image directory.
    """
    import pandas as pd

    from dgkit.studies.comparison.outputs import OUTPUT_FILE_NAMES, run_and_save_comparison

    comparison = run_and_save_comparison(out, data, **_drop_unset_options(options))
    table = comparison.summary[["balanced_accuracy", "accuracy", "worst"]].assign(
        recall=comparison.class_recalls.min()
    )
    headings = ["balanced accuracy", "accuracy", "worst domain", "lowest recall"]
    table = table.set_axis(pd.Index(headings, name="(%)"), axis=1).rename_axis(None)
    print((100 * table).round(1).to_string(), end="\n\n")
    for sentence in comparison.verdict:
        _print_wrapped(sentence)
    for caution in comparison.cautions:
        _print_wrapped(caution, "- ")
    print(f"\nWrote {', '.join(OUTPUT_FILE_NAMES)} in {out}")
    print(f"Open {(out / OUTPUT_FILE_NAMES[0]).resolve().as_uri()}")


def _format_cell(cell: Any) -> str | UserString:
    """Return ``cell`` as text; a signed number as ``UserString``, which is not escaped."""
    text = str(cell)
    return UserString(text) if re.fullmatch(r"[+-][\d.,]+([eE][+-]?\d+)?", text) else text


@click.command("predict")
@click.argument("model_path", metavar="MODEL", type=Path)
@click.argument("data", type=Path)
@make_out_option("predictions.csv", "FILE")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option("--backbone", metavar="NAME", help="The model's backbone, if it has moved.")
@device_option
@_add_table_options
def apply_model(
    model_path: Path,
    data: Path,
    out: Path,
    backbone: str | None,
    device: str,
    **options: Any,
) -> None:
    """Apply a model that compare saved.

    MODEL is a model.dgkit; loading it runs its code. DATA is a table, an image or a directory
    of images.
    """
    from dgkit.runtime.output_directory import OutputDirectory
    from dgkit.runtime.spreadsheets import to_csv
    from dgkit.runtime.workers import use_device
    from dgkit.studies.comparison.model import Model, load_model

    if out.suffix.lower() != ".csv":
        raise InputError(f"--out must name a .csv file, not {out}.")
    if out.resolve() == data.resolve():
        raise InputError(f"{out} is the input file. Choose another --out.")
    output_directory = OutputDirectory(out.parent, f"predict-{out.name}")
    output_directory.check_replaceable([out.name])
    with (
        use_device(device),
        warnings.catch_warnings(record=True) as caught_warnings,
    ):
        warnings.simplefilter("always", UserWarning)
        model = load_model(model_path, backbone)
        if not isinstance(model, Model):
            raise InputError(f"{model_path} is a pickle; predict needs a model.dgkit.")
        predictions = model.annotate(data, **_drop_unset_options(options))
    # On a nullable integer column, map would convert the values to float64.
    csv_text = to_csv(predictions.astype(object).map(_format_cell, na_action="ignore"))
    output_directory.write_files({out.name: csv_text.encode("utf-8-sig")})
    for warning in caught_warnings:
        _print_wrapped(str(warning.message), "- ")
    print(f"Wrote {len(predictions):,} predictions of {model.method} to {out}")
