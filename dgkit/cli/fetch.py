"""The command that downloads all data in advance, for offline use."""

import shlex
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import click

from dgkit.cli._shared import make_out_option
from dgkit.errors import InputError, check_choice


@click.command("fetch")
@click.argument("names", nargs=-1)
@make_out_option("dgkit-data")
def fetch_resources(names: Sequence[str], out: Path) -> None:
    """Fetch the data, for use with no network.

    NAMES are data sets such as wisdm, or backbone. The default is all of them, except
    the images that only a replication reads.
    """
    from dgkit.companion.course.offline import (
        BACKBONE,
        REPLICATION_DATASETS,
        export_backbone,
        export_dataset,
        get_dataset_locators,
    )
    from dgkit.runtime.output_directory import check_writable

    valid_names = [*get_dataset_locators(), BACKBONE]
    for name in names:
        check_choice("data set", name, valid_names)
    check_writable(out)
    failed_names = []
    default_names = [name for name in valid_names if name not in REPLICATION_DATASETS]
    for name in dict.fromkeys(names or default_names):
        if name == BACKBONE and not names and not find_spec("transformers"):
            print(f'{name}: left out. It needs pip install "transformers>=5".')
            continue
        try:
            if name == BACKBONE:
                export_backbone(out)
            else:
                export_dataset(name, out)
        except InputError as error:
            failed_names.append(name)
            print(f"{name}: {error}", flush=True)
        else:
            print(f"{name}: ready", flush=True)
    if failed_names:
        raise InputError(
            f"Could not fetch {', '.join(failed_names)}. A second run adds only those."
        )
    quoted_path = shlex.quote(str(out.resolve()))
    print(f"To use this directory, or a copy of it: export DGKIT_DATA={quoted_path}")
