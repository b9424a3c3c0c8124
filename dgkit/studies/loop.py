"""The experiment loop: run methods × tasks × seeds as resumable jobs, into one table."""

import os
import pkgutil
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from dgkit.runtime.jobs import Failure, Job, run_jobs

type Task = Callable[[Any, int], dict[str, Any] | list[dict[str, Any]]]
"""``task(method, seed)`` fits the method, and returns one row of results or several."""
type Tasks = Mapping[Any, Task]


def run_experiment(
    methods: Mapping[Any, Any],
    tasks: Tasks | Callable[[int], Tasks],
    seeds: Iterable[int] = (0,),
    *,
    store: str | Path | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    progress: str | None = "Fits",
    record_errors: bool = False,
    record_time: bool = False,
) -> pd.DataFrame:
    """Run every method on every task with every seed.

    Each fit has one thread and its own copy of the method, so the results do not depend on
    the number of workers.

    Parameters
    ----------
    methods : dict of str to estimator
        The unfitted methods by name. Wrap one in ``SourceSearch`` to tune it on the sources.
    tasks : dict of str to callable, or a function of the seed that returns one
        ``task(method, seed)`` returns a dict of JSON-serializable results, or a list of them.
        :func:`make_hold_out_tasks` gives the standard tasks. Bind data to a function of your
        own with the positional arguments of ``functools.partial``: what several tasks share
        is then hashed and sent to a cluster once.
    seeds : iterable of int
        The seeds, such as those of :func:`dgkit.seeds.spawn_seeds`.
    store : path, optional
        A directory that stores each finished fit's results. They are reused while the task,
        the method, the seed and the code are the same.
    workers : int, optional
        The number of local processes. The default is ``$DGKIT_WORKERS``, or one for each core
        if the fits take longer than starting the processes would.
    scheduler : str, optional
        The address of a Dask scheduler to use instead. The default is ``$DGKIT_SCHEDULER``.
    device : str
        The device that ``device="auto"`` selects in the fits.
    progress : str or None
        The label of the progress bar, or ``None`` for no bar.
    record_errors : bool
        Continue after a failed fit, and return the columns ``error`` and ``warnings``. By
        default the first error is raised, and each distinct warning is issued once.
    record_time : bool
        Return the column ``seconds``: each fit's processor time, divided among its rows.

    Returns
    -------
    DataFrame
        ``method``, ``target`` (the task's name) and ``seed``, then the task's results. Every
        accuracy, recall or rate that dgkit's tasks return is a fraction from 0 to 1.

    Examples
    --------
    >>> from dgkit import SVM
    >>> from dgkit.data import shifted_gaussians
    >>> from dgkit.studies import make_hold_out_tasks
    >>> tasks = make_hold_out_tasks(shifted_gaussians(rows=30, random_state=0))
    >>> run_experiment({"SVM": SVM()}, tasks, progress=None).target.tolist()
    ['D1', 'D2', 'D3', 'D4']
    """
    if workers is None and scheduler is None:
        workers, scheduler = get_default_workers()
    labels, jobs = [], []
    for seed in seeds:
        for target, task in (tasks(seed) if callable(tasks) else tasks).items():
            call = partial(task)  # Nested partials are flattened.
            for name, method in methods.items():
                labels.append({"method": name, "target": target, "seed": seed})
                arguments = record_time, call.func, call.keywords, *call.args, method, seed
                jobs.append(Job(_run_task, arguments, name=f"{name} on task {target}"))
    results = run_jobs(
        jobs,
        store,
        workers=workers,
        scheduler=scheduler,
        device=device,
        progress=progress,
        is_isolated=record_errors,
    )
    rows, distinct_warnings = [], dict[tuple, None]()
    for label, result in zip(labels, results, strict=True):
        error = result.message if isinstance(result, Failure) else ""
        task_rows, caught = ([dict[str, Any]()], list[list]()) if error else result
        distinct_warnings |= dict.fromkeys(map(tuple, caught))
        details = {"warnings": caught, "error": error} if record_errors else {}
        rows += [label | row | details for row in task_rows]
    for category, message in () if record_errors else distinct_warnings:
        warnings.warn(message, pkgutil.resolve_name(category), stacklevel=2)
    return pd.DataFrame(rows)


def get_default_workers(workers: int | None = None) -> tuple[Any, str | None]:
    """Return ``workers`` and ``scheduler`` from the environment, or else this ``workers``."""
    if text := os.environ.get("DGKIT_WORKERS"):
        return int(text) if text.isdecimal() else text, None  # run_jobs validates it.
    scheduler = os.environ.get("DGKIT_SCHEDULER")
    return (None, scheduler) if scheduler else (workers, None)


def _run_task(
    record_time: bool, function: Callable, keywords: dict, *arguments: Any
) -> tuple[list, list]:
    """Return the task's rows, and the category and message of each distinct warning."""
    start_time = time.process_time()
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*arguments, **keywords)
    rows = [result] if isinstance(result, dict) else list(result)
    if record_time:
        seconds = time.process_time() - start_time
        rows = [row | {"seconds": round(seconds / len(rows), 4)} for row in rows]
    messages = {(_get_import_name(item.category), str(item.message)) for item in caught}
    return rows, sorted(messages)


def _get_import_name(category: type) -> str:
    """Return ``module:name`` of the class, or of its nearest base that can be imported."""
    names = (f"{base.__module__}:{base.__qualname__}" for base in category.__mro__)
    return next(name for name in names if "<locals>" not in name)
