"""Run a comparison, and derive its scores, verdict and final model."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from dgkit.base import METRICS
from dgkit.data import DomainData
from dgkit.data.tables import Reading
from dgkit.data.tables.readers import format_list, normalize_text, quote_value
from dgkit.errors import InputError, check_choice, check_number
from dgkit.evaluation.set_metrics import meets_target_recall
from dgkit.labels import Cells, encode_labels
from dgkit.ops.devices import resolve_device
from dgkit.runtime.workers import check_workers, use_device
from dgkit.seeds import spawn_seeds
from dgkit.studies.comparison.folds import (
    Predictions,
    make_folds,
    run_folds,
    select_scored_samples,
)
from dgkit.studies.comparison.methods import (
    BASELINE,
    SETS,
    Method,
    fit_method,
    requires_multiple_domains,
    select_methods,
)
from dgkit.studies.comparison.model import Model
from dgkit.studies.comparison.scores import ScoredSamples, make_results_table
from dgkit.studies.comparison.task import Task, load_task
from dgkit.studies.comparison.verdict import BaselineComparison

_MIN_DOMAIN_SIZE = 20


@dataclass(frozen=True)
class Comparison:
    """Every method's predictions on held-out domains, and the results derived from them."""

    task: Task
    methods: dict[str, Method]
    answers: dict[str, Predictions]
    folds: list[list]
    seeds: list[int]
    recall: float
    scoring: str
    """The metric by which the methods are tuned, scored and selected."""
    choose: str | None = None
    device: str = "auto"

    @cached_property
    def cells(self) -> Cells:
        """The classes and domains of all samples, as codes."""
        return Cells.from_labels(self.task.data.y, self.task.data.domains)

    @cached_property
    def scored(self) -> DomainData:
        """The samples that were predicted: all, unless groups span domains."""
        return select_scored_samples(self.task.data)

    @cached_property
    def samples(self) -> ScoredSamples:
        """Those samples' codes, and their weights under the metric."""
        labels = pd.Index(self.cells.classes).get_indexer(pd.Index(self.scored.y))
        groups = pd.factorize(self.scored.group_codes)[0]
        return ScoredSamples(
            labels, encode_labels(self.scored.domains)[1], groups, self.scoring
        )

    @cached_property
    def results(self) -> pd.DataFrame:
        """Each domain's scores: ``method``, ``target``, ``seed``, ``metric``, ``value``."""
        names = self.cells.classes, encode_labels(self.scored.domains)[0]
        return make_results_table(
            self.samples, *names, self.answers, self.seeds, self.recall
        )

    @cached_property
    def correctness(self) -> dict[str, np.ndarray]:
        """Each sample's correctness, averaged over seeds, for each method that never failed."""
        return {
            name: (predictions.labels == self.samples.labels).mean(axis=0)
            for name, predictions in self.answers.items()
            if not predictions.errors
        }

    @cached_property
    def baseline_comparison(self) -> BaselineComparison:
        """The paired comparison behind the verdict."""
        return BaselineComparison.from_correctness(
            self.correctness, self.samples, self.methods
        )

    @property
    def selected_method(self) -> str:
        """The name of the method that ``model`` fits."""
        return self.choose or self.baseline_comparison.selected_method

    @cached_property
    def constant_prediction(self) -> tuple[Any, np.ndarray]:
        """The class that scores best as a constant prediction, and the mask of its samples."""
        labels = self.samples.labels
        totals = np.bincount(labels, self.samples.weights).round(9)
        code = np.lexsort([np.bincount(labels), totals])[-1]
        return self.cells.classes[code], labels == code

    def metric(self, name: str) -> pd.DataFrame:
        """Return the metric ``name``, averaged over seeds, as a table of domains by methods."""
        rows = self.results[self.results.metric == name]
        return rows.pivot_table("value", "target", "method", sort=False)

    def summarize(self, correct: np.ndarray) -> dict[str, float]:
        """Return the ``mean`` and ``worst`` score with their intervals, and both metrics."""
        names = [
            f"{name}{suffix}"
            for name in ("mean", "worst")
            for suffix in ("", " low", " high")
        ]
        intervals = (
            self.samples.compute_interval(correct),
            self.samples.compute_worst_domain(correct),
        )
        return dict(zip(names, np.clip(intervals, 0, 1).flat, strict=True)) | {
            metric: self.samples.with_metric(metric).compute_mean(correct)
            for metric in METRICS
        }

    @cached_property
    def summary(self) -> pd.DataFrame:
        """The result of ``summarize`` for each classifier, best first."""
        names = [name for name in self.correctness if self.methods[name].role != SETS]
        rows = [self.summarize(self.correctness[name]) for name in names]
        table = pd.DataFrame(rows, pd.Index(names, name="method"))
        return table.sort_values("mean", ascending=False, kind="stable")

    @cached_property
    def class_recalls(self) -> pd.DataFrame:
        """The mean recall over the domains, as a table of classes by classifiers."""
        correct = pd.DataFrame(
            {name: self.correctness[name] for name in self.summary.index}
        )
        by_cell = correct.groupby([self.scored.y, self.samples.domains]).mean()
        return by_cell.groupby(level=0).mean()

    @cached_property
    def set_summary(self) -> pd.DataFrame:
        """Each set predictor's ``coverage``, ``size`` and so on, over the domains."""
        y, rows = self.samples.labels, {}
        for name in self.correctness:
            if (sets := self.answers[name].sets) is None:
                continue
            covered = sets[:, np.arange(len(y)), y].mean(axis=0)
            method_results = self.results[self.results.method == name]
            values = method_results.groupby(["metric", "target"]).value.mean()
            rows[name] = (
                *np.clip(
                    self.samples.with_metric("accuracy").compute_interval(covered), 0, 1
                ),
                values["coverage"].min(),
                meets_target_recall(values["coverage"], self.recall).sum(),
                values.get("min_recall", pd.Series([np.nan])).min(),
                values["set_size"].mean(),
                values["empty_sets"].mean(),
            )
        names = ["coverage", "low", "high", "worst", "met", "min_recall", "size", "empty"]
        return pd.DataFrame.from_dict(rows, "index", columns=names).rename_axis("method")

    @cached_property
    def verdict(self) -> list[str]:
        """A headline, and the sentences that support it."""
        headline = self.baseline_comparison.format_headline()
        evidence = self.baseline_comparison.format_evidence(len(self.scored.domain_names))
        if not self.task.leaks:
            return list(filter(None, [headline, evidence, self._format_advice()]))
        leaks = sorted(self.task.leaks, key=lambda name: -self.task.leaks[name])
        first = quote_value(leaks[0])
        others = f" So may {format_list(leaks[1:])}." if leaks[1:] else ""
        return [
            f"No verdict yet: the column {first} may leak the label.",
            f"A decision tree on it alone has {self.task.leaks[leaks[0]]:.1%} accuracy."
            f"{others} If such a column is a copy or a consequence of the label, every score "
            f"here is too high: run again with `ignore=[{first}]`. If it will truly be known "
            f"before the label is, confirm that with `keep=[{first}]`.",
            f"If the column is valid: {headline} {evidence}".strip(),
        ]

    def _format_advice(self) -> str:
        name, samples = self.baseline_comparison.selected_method, self.samples
        correct, (constant_class, constant_correct) = (
            self.correctness[name],
            self.constant_prediction,
        )
        domain_scores, constant_scores = map(
            samples.compute_domain_means, (correct, constant_correct)
        )
        title = self.methods[name].title
        title += ", a neural network" * (title == "ERM")
        # At 99%, because the best of several methods is tested.
        error = samples.compute_sampling_error(correct - constant_correct, 0.99)
        difference = samples.compute_mean(correct - constant_correct)
        relation = "not significantly" if difference > 0 else "no"
        recalls, better_count = (
            self.class_recalls[name],
            np.sum(constant_scores > domain_scores),
        )
        return (
            f"Use {title}."
            if difference > error
            else f"The best choice, {title}, is {relation} better than a constant prediction."
        ) + (
            f" In unseen domains, its {self.scoring.replace('_', ' ')} is "
            f"{samples.compute_mean(correct):.1%}, and {domain_scores.min():.1%} in the worst "
            f"({self.task.format_domain(self.scored.domain_names[domain_scores.argmin()])}). "
            f"Its lowest recall is {recalls.min():.1%}, for {quote_value(recalls.idxmin())}. "
            f"Always predicting {quote_value(constant_class)} scores "
            f"{samples.compute_mean(constant_correct):.1%}"
            + f", and does better in {better_count} of the domains" * bool(better_count)
            + "."
        )

    @cached_property
    def cautions(self) -> list[str]:
        """The limitations of the data and of the run that qualify the verdict."""
        cells, messages = self.cells, [*self.task.cautions, *self.task.notes]
        for name, predictions in self.answers.items():
            if errors := predictions.errors:
                messages.append(
                    f"{self.methods[name].title} failed in {len(errors)} of its "
                    f"{len(predictions.fits)} fits, so it is not ranked: {errors[0]}"
                )
        if len(cells.domains) == 2:
            titles = ", ".join(
                m.title for n, m in self.methods.items() if n not in self.answers
            )
            messages.append(
                "With two domains, each method learns from one, and cannot see what varies "
                "between domains." + f" Not run for that reason: {titles}." * bool(titles)
            )
        for fold in self.folds:
            is_held_out = np.isin(cells.domains, fold)[cells.domain]
            if len(
                unseen_classes := np.setdiff1d(
                    cells.label[is_held_out], cells.label[~is_held_out]
                )
            ):
                sample_count = cells.size[np.isin(cells.label, unseen_classes)].sum()
                messages.append(
                    f"No source has the class {format_list(cells.classes[unseen_classes])} "
                    "while its domain is held out, so every method misclassifies "
                    f"those {sample_count:,} samples."
                )
        if unscored_count := len(self.task.data) - len(self.scored):
            messages.append(
                "Some duplicates or groups occur in several domains. Each was scored in one of "
                f"them, by models that saw none of it, so {unscored_count:,} of the "
                f"{len(self.task.data):,} samples were not scored."
            )
        sizes = pd.Series(self.scored.domains).value_counts(sort=False)
        if len(small_domains := sizes.index[sizes < _MIN_DOMAIN_SIZE]):
            messages.append(
                f"Some domains have fewer than {_MIN_DOMAIN_SIZE} samples: "
                f"{format_list(small_domains)}. Their scores are noisy, and weigh "
                "as much as the others'."
            )
        return messages

    @cached_property
    def model(self) -> Model:
        """The selected method, tuned and fitted on all samples."""
        try:
            # One thread, as in the folds; and their warnings are already in ``answers``.
            with (
                warnings.catch_warnings(action="ignore"),
                threadpool_limits(1),
                use_device(self.device),
            ):
                pipeline = fit_method(
                    self.methods[self.selected_method],
                    self.task.data,
                    self.seeds[0],
                    self.recall,
                    self.scoring,
                )
        except ValueError as error:
            raise InputError(
                f"{self.selected_method} failed on the full data set: "
                f"{normalize_text(error)} Name another "
                "method with `choose=`."
            ) from error
        return Model(self.selected_method, pipeline, self.task.input)


def run_comparison(
    data: Any,
    label: str | None = None,
    domain: str | None = None,
    *,
    groups: Any = None,
    metric: str = "balanced_accuracy",
    methods: str | Sequence[str] | Mapping[str, Any] | None = None,
    choose: str | None = None,
    folds: int | None = None,
    seed: int = 0,
    repeats: int = 1,
    recall: float = 0.9,
    backbone: str | Path | None = None,
    image_size: int | None = None,
    skip_broken: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    progress: bool = True,
    store: str | Path | None = None,
    **reading: Any,
) -> Comparison:
    """Hold out each domain in turn, and predict its samples with every method.

    Parameters
    ----------
    data : path, DataFrame or DomainData
        A CSV, TSV, Parquet or Excel file, or a ``domain/class/image`` directory.
    label, domain : str
        The names of the label and domain columns, for a file or a data frame.
    groups : str or array, optional
        The column, or for data in memory the values, of each sample's patient or other unit.
        No split separates a group, or the duplicates of a sample. By default it is any id
        column whose values repeat.
    metric : {"balanced_accuracy", "accuracy"}
        The metric by which methods are tuned, scored and selected. Under balanced accuracy,
        every ``class_weight`` that is ``None`` becomes ``"balanced"``.
    methods : list of str, or dict of str to estimator, optional
        Lower-case names of built-in methods, or custom classifiers. Logistic regression is
        always included.
    choose : str, optional
        The method that ``model`` fits, instead of the one that the verdict selects.
    folds : int, optional
        The number of folds into which the domains are partitioned. By default each domain is
        one fold if there are at most 8, and otherwise there are 5 folds.
    seed, repeats : int
        Each method is fitted ``repeats`` times, with seeds derived from ``seed``.
    recall : float
        The target recall of the set predictors.
    backbone : str or Path, optional
        For images, the pretrained feature extractor. The default is ResNet-50.
    image_size : int, optional
        For images, the height and width in pixels. The default is 224.
    skip_broken : bool
        For images, skip unreadable files instead of raising an error.
    workers : int, optional
        The number of local processes. The default is one for each core.
    scheduler : str, optional
        The address of a Dask scheduler, to use instead of local processes.
    device : str
        The device of the estimators and the backbone, such as ``"cpu"`` or ``"cuda:1"``.
    progress : bool
        Show a progress bar.
    store : path, optional
        A directory that stores each finished fit's predictions, so that a second call resumes.
    **reading
        The fields of :class:`~dgkit.data.tables.Reading`, such as ``ignore=["notes"]``.

    Returns
    -------
    Comparison
        It has the per-domain ``results``, their ``summary``, the ``verdict``, the ``cautions``
        and the final ``model``.
    """
    selected = select_methods(methods)
    if choose is not None and choose not in selected:
        check_choice("method to choose", choose := str(choose).lower(), selected)
    check_choice("metric", metric, METRICS)
    check_number("seed", seed, 0, 10**9, integer=True)
    check_number("repeats", repeats, 1, 100, integer=True)
    check_number("recall", recall, 0, 1, strict=True)
    if folds is not None:
        check_number("folds", folds, 2, integer=True)
    check_workers(workers, scheduler)
    resolve_device(device)
    for name in reading:
        check_choice("option", name, Reading.__dataclass_fields__)
    with use_device(device):
        task = load_task(
            data,
            label,
            domain,
            Reading(**reading),
            groups,
            backbone=backbone,
            image_size=image_size,
            skip_broken=skip_broken,
        )

    fold_domains = make_folds(task.data, folds, seed)
    has_one_source = len(task.data.domain_names) == 2
    runnable = {
        n: m
        for n, m in selected.items()
        if not (has_one_source and requires_multiple_domains(m))
    }
    if choose is not None and choose not in runnable:
        raise InputError(f"{choose} compares source domains, so it needs three domains.")
    seeds = spawn_seeds(seed, repeats)
    predictions = run_folds(
        task.data,
        runnable,
        fold_domains,
        seeds,
        recall,
        metric,
        store=store,
        workers=workers,
        scheduler=scheduler,
        device=device,
        progress="Comparing" if progress else None,
    )
    if all(
        prediction.errors
        for name, prediction in predictions.items()
        if selected[name].role == BASELINE
    ):
        raise InputError(
            f"No baseline could be trained: {predictions['logistic'].errors[0]}"
        )
    return Comparison(
        task, selected, predictions, fold_domains, seeds, recall, metric, choose, device
    )
