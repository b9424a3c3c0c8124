"""A replication's table of scores: read the committed one, or run the fits and write one."""

import csv
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dgkit import __version__
from dgkit.companion import show
from dgkit.companion.chapters import get_running_chapter
from dgkit.errors import InputError
from dgkit.runtime.files import write_atomically
from dgkit.runtime.spreadsheets import from_csv, to_csv
from dgkit.studies.loop import Tasks, run_experiment
from dgkit.studies.scale import Scale

_KEY_COLUMNS = ["experiment", "parameters", "method", "seed"]


class Replication:
    """The scores of one replication chapter, with a row for each result of each fit.

    Parameters
    ----------
    chapter : str
        The chapter's name. Its committed table is ``book/CHAPTER.csv``.
    rerun : bool
        Whether to run the fits. Otherwise their scores come from the committed table.
    scores_file : str
        A CSV file to which a rerun adds its scores after each seed. Fits whose scores it
        already has are skipped, so a run can continue on another machine.
    """

    def __init__(self, chapter: str, rerun: bool = False, scores_file: str = ""):
        record_path = get_running_chapter(chapter).record_path
        self.rerun = rerun
        self.path = Path(scores_file).expanduser() if scores_file else None
        self.committed = _read_scores(record_path.with_suffix(".csv"))
        if self.path:
            numeric_columns = self.committed.select_dtypes("number").columns
            self.scores = _read_scores(self.path, numeric_columns)
        else:
            self.scores = self.committed.iloc[:0][_KEY_COLUMNS] if rerun else self.committed
        self._returned_labels: set[int] = set()

    def get_scores(
        self,
        experiment: str,
        methods: Mapping[str, Any],
        make_tasks: Callable[[int], Tasks],
        seeds: Iterable[int],
        **parameters: Any,
    ) -> pd.DataFrame:
        """Return the rows of every method and seed, or no rows if any are missing.

        Parameters
        ----------
        experiment : str
            The experiment's name within the chapter.
        methods, make_tasks, seeds
            As for ``run_experiment``. Only a rerun calls ``make_tasks(seed)``, so all
            loading of data belongs in it.
        **parameters
            The JSON-serializable values on which the scores depend, besides the method's name
            and the seed. Rows that have other values are not used.
        """
        seeds = list(seeds)
        labels = {
            "experiment": experiment,
            "parameters": json.dumps(parameters, sort_keys=True).replace('"', "'"),
        }
        for seed in seeds:
            finished = set(self._select_rows(labels, methods, [seed]).method)
            pending = {name: methods[name] for name in methods if name not in finished}
            if pending and not self.rerun:
                return self.scores.iloc[:0]
            if pending:
                options = Scale().get_job_options()
                rows = run_experiment(
                    pending, make_tasks, [seed], record_time=True, **options
                )
                self._add_rows(rows, labels)
        rows = self._select_rows(labels, methods, seeds)
        self._returned_labels.update(rows.index)
        return rows.dropna(axis="columns", how="all").infer_objects().reset_index(drop=True)

    def show_provenance(self, value: str = "accuracy") -> None:
        """Display what produced the scores, and compare a new run with the committed table.

        Parameters
        ----------
        value : str
            The column of scores to compare.
        """
        rows = self.scores.loc[sorted(self._returned_labels)]
        if rows.empty:
            show.text(
                "The table has no scores for these parameters. Set `rerun` to `True`."
            )
            return
        groups = rows.groupby(["experiment", "release", "processor"], sort=False)
        fit_columns = ["parameters", "method", "target", "seed"]
        summary = pd.DataFrame({
            "fits": groups.apply(lambda group: group.groupby(fit_columns).ngroups),
            "core-hours": groups.seconds.sum() / 3600,
        })  # fmt: skip
        caption = "The runs behind these results. The time excludes preparing the data."
        show.table(summary, "provenance", caption, digits=2)
        if self.scores is not self.committed and value in self.committed:
            tables = {"committed": self.committed, "this run": rows}
            means = {
                name: table.groupby(["experiment", "method"], sort=False)[value].mean()
                for name, table in tables.items()
            }
            caption = f"The mean {value} in the committed table and in this run."
            show.table(
                pd.DataFrame(means).dropna(how="all"), "comparison", caption, digits=3
            )

    def _select_rows(
        self, labels: dict[str, str], methods: Iterable[str], seeds: list[int]
    ) -> pd.DataFrame:
        allowed_values: dict[str, list] = {name: [label] for name, label in labels.items()}
        allowed_values |= {"method": list(methods), "seed": list(seeds)}
        return self.scores[
            self.scores[_KEY_COLUMNS].isin(allowed_values).all(axis="columns")
        ]

    def _add_rows(self, rows: pd.DataFrame, labels: dict[str, str]) -> None:
        rows = rows.assign(**labels, release=__version__, processor=get_processor_name())
        text = to_csv(pd.concat([self.scores, rows]) if len(self.scores) else rows)
        # Parsing the text gives a rerun the same values and types as a later reading.
        self.scores = pd.DataFrame(from_csv(text))
        if self.path:
            write_atomically(self.path, text.encode(), is_resumable=True)


def get_processor_name() -> str:
    """Return the model of the GPU that fits use, or else that of the CPU."""
    import torch

    from dgkit.ops.devices import resolve_device

    if (device := resolve_device("auto")).type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities()['cpu_name']}, {torch.backends.cpu.get_cpu_capability()}"


def _read_scores(path: Path, numeric_columns: Iterable[str] = ()) -> pd.DataFrame:
    if not path.exists():
        return pd.DataFrame(columns=_KEY_COLUMNS)
    try:
        table = pd.DataFrame(from_csv(path.read_text(encoding="utf-8-sig")))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a table of scores: {error}") from error
    if missing := [name for name in _KEY_COLUMNS if name not in table]:
        raise InputError(
            f"{path} is not a table of scores: it has no column {missing[0]!r}."
        )
    for name in table.columns.intersection(list(numeric_columns)):
        if text_values := [value for value in table[name] if isinstance(value, str)]:
            raise InputError(
                f"{path}: {text_values[0]!r} in the column {name!r} is not a number."
            )
    return table
