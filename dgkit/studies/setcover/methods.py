"""Fit and score set predictors on a shared network, and compare them at matched coverage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator

from dgkit.data import DomainData
from dgkit.evaluation import SourceSearch, score_sets
from dgkit.neural import ERM
from dgkit.neural.trainer import NeuralClassifier
from dgkit.sets import RobustConformal, SetCover
from dgkit.sets.conformal import ConformalClassifier
from dgkit.sets.scorer import get_score_method_name
from dgkit.studies.protocol import fit_seeded, to_percent
from dgkit.studies.user_inputs import import_methods, make_search_grid

CONFORMAL_LEVELS = (0.3, 0.5, 0.6, 0.7, 0.75, 0.8, 0.84, 0.87, 0.9, 0.92, 0.94, 0.96, 0.98)


class Trial(NamedTuple):
    """Source domains, unseen domains, and the network parameters that all methods share."""

    sources: DomainData
    unseen: DomainData
    network_params: dict[str, Any]
    min_group_size: int = 1
    """A smaller (domain, class) group of ``unseen`` is excluded from the min-recall."""

    def fit_method(self, method: Any, seed: int) -> Any:
        """Fit a clone of ``method`` on the sources, with ``network_params`` in each network."""
        estimator = clone(method)
        for component in [estimator, *estimator.get_params().values()]:
            if isinstance(component, NeuralClassifier):
                component.set_params(**{"progress": False} | self.network_params)
        return fit_seeded(estimator, self.sources, seed)


@dataclass(kw_only=True, repr=False, eq=False)
class PublishedSetCover(SetCover):
    """SET-COVER as in the authors' code: all multipliers start equal, and are not clipped."""

    calibration: str = "paper"
    multiplier_range: float | str = 1e30

    def build_network(self, backbone: Any, width: int, data: Any) -> Any:
        network = super().build_network(backbone, width, data)
        network.get_buffer("multipliers").fill_(self.multiplier)
        return network


@dataclass(frozen=True)
class ConformalGroup:
    """The set predictors that threshold one classifier's scores, and so share one fit.

    They are robust conformal prediction at the target recall and at ``CONFORMAL_LEVELS``.

    Parameters
    ----------
    classifier : estimator
        An unfitted classifier with ``predict_proba`` or ``decision_function``.
    calibration : {"paper", "domains", "training"}
        The calibration data: 30% of each (domain, class) group; held-out domains; or the
        training samples, as in the authors' code.
    has_baselines : bool
        Add the methods "ERM", the top class, and "pooling", the pooled threshold.
    """

    classifier: BaseEstimator
    calibration: str = "paper"
    has_baselines: bool = False

    def fit_conformal(self, trial: Trial, recall: float, seed: int) -> RobustConformal:
        """Return robust conformal prediction, fitted on the sources of ``trial``."""
        model = RobustConformal(
            self.classifier, recall, small_cells="merge", failure_rate=None
        )
        if self.calibration != "training":
            return trial.fit_method(model.set_params(calibration=self.calibration), seed)
        frozen = FrozenEstimator(trial.fit_method(self.classifier, seed))
        model.set_params(estimator=frozen, calibration="paper")
        return fit_seeded(model, trial.sources, seed)

    def generate_sets(
        self, model: RobustConformal, X: Any
    ) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
        """Yield the result columns that identify each predictor, and its sets for ``X``."""
        scores, calibration = model.class_scores(X), model.calibration_
        if self.has_baselines:
            class_indices = np.arange(scores.shape[1])
            yield {"method": "ERM"}, scores.argmax(axis=1)[:, None] == class_indices
            yield {"method": "pooling"}, scores >= calibration.pooled(model.recall)
        for level in sorted({model.recall, *CONFORMAL_LEVELS}):
            yield {"level": level}, scores >= calibration.loosest(level, merge_small=True)


def score_set_method(
    method: Any, trial: Trial, recall: float, seed: int
) -> list[dict[str, Any]]:
    """Fit ``method`` on the sources, and score its prediction sets in each unseen domain.

    Parameters
    ----------
    method : ConformalGroup, or an estimator with ``predict_set``
        The unfitted method.
    trial : Trial
        The data and the network parameters.
    recall : float
        The target recall, against which ``meets`` is computed.
    seed : int
        The value of every ``random_state``.

    Returns
    -------
    list of dict
        Rows for ``run_experiment``: the recall ``level`` for which the sets were fitted, the
        ``domain``, and the columns of ``score_sets``.
    """
    unseen = trial.unseen
    if isinstance(method, ConformalGroup):
        model = method.fit_conformal(trial, recall, seed)
        predictions = list(method.generate_sets(model, unseen.X))
    else:
        model = trial.fit_method(method, seed)
        level = method.get_params().get("recall", recall)
        predictions = [({"level": level}, model.predict_set(unseen.X))]
    return [
        {"level": recall, **columns, "domain": str(domain), **scores}
        for columns, sets in predictions
        for domain, scores in score_sets(
            unseen.y, sets, unseen.domains, model.classes_, recall, trial.min_group_size
        )
        .to_dict("index")
        .items()
    ]


def import_set_methods(
    names: str, recall: float, *, has_search: bool = False, has_images: bool = False
) -> dict[str, Any]:
    """Return a user's methods for :func:`score_set_method`, by name.

    A method with ``predict_set`` is scored as it is. Any other classifier gives the scores of
    robust conformal prediction.

    Parameters
    ----------
    names : str
        As in ``import_methods``.
    recall : float
        The target recall, which is set on each method that has the parameter ``recall``.
    has_search : bool
        Whether the shared network is selected by a search. A classifier that does not use
        that network then gets a search of the same size.
    has_images : bool
        Whether the samples are image files, which only dgkit's neural methods read.
    """
    methods = import_methods(names, {"recall": recall}, available=(), is_lazy=has_images)
    for name, method in methods.items():
        if isinstance(method, ConformalClassifier) and method.estimator is None:
            method.set_params(estimator=ERM(validation=0))
        components = [method, *method.get_params().values()]
        is_neural = any(isinstance(item, NeuralClassifier) for item in components)
        if hasattr(method, "predict_set"):
            continue
        get_score_method_name(method)  # Raises InputError if there are no class scores.
        if isinstance(method, NeuralClassifier):
            method.set_params(validation=0)
        needs_search = has_search and not is_neural
        grid = make_search_grid(method) if needs_search else {}
        classifier = SourceSearch(method, grid, scoring="accuracy") if grid else method
        methods[name] = ConformalGroup(classifier)
    return methods


def summarize_sets(runs: pd.DataFrame) -> pd.DataFrame:
    """Aggregate ``runs`` over the unseen domains, for each target, method, level and seed.

    Parameters
    ----------
    runs : DataFrame
        A table from ``run_experiment`` with the rows of :func:`score_set_method`.

    Returns
    -------
    DataFrame
        The median (``min-recall``), mean and 10th percentile of the min-recall; the mean and
        median set size; the fraction of ``empty`` sets; and the ``pass rate``, the fraction of
        domains that meet the target recall. All except the sizes are in percent.
    """
    groups = runs.groupby(["target", "method", "level", "seed"], sort=False)
    fractions = {
        "min-recall": groups.min_recall.median(),
        "mean min-recall": groups.min_recall.mean(),
        "10th percentile": groups.min_recall.quantile(0.1),
        "empty": groups["empty"].mean(),
        "pass rate": groups.meets.mean(),
    }
    sizes = {"size": groups["size"].mean(), "median size": groups["size"].median()}
    return to_percent(pd.DataFrame(fractions | sizes), fractions).reset_index()


def compute_size_reduction(
    summary: pd.DataFrame,
    method: str,
    over: Sequence[str],
    *,
    recall: float,
    coverage: str,
    n_classes: int,
) -> pd.Series:
    """Return, for each seed, the baselines' set size at ``method``'s coverage minus its size.

    ``method`` is taken at the target ``recall``. The size of the baselines, ``over``, is
    interpolated over their Pareto-optimal recall levels, with empty and full sets as the end
    points. This uses the target's labels, so it compares frontiers, and must not be used to
    select a level.
    """
    size_differences = {}
    for seed, rows in summary.groupby("seed"):
        method_row = rows[(rows.method == method) & (rows.level == recall)].iloc[0]
        points = rows.loc[rows.method.isin(over), [coverage, "size"]].to_numpy()
        points = np.unique([(0, 0), *points, (100, n_classes)], axis=0)
        points = points[np.unique(points[:, 0], return_index=True)[1]]
        frontier = points[points[:, 1] == np.minimum.accumulate(points[::-1, 1])[::-1]]
        size_differences[seed] = (
            np.interp(method_row[coverage], *frontier.T) - method_row["size"]
        )
    return pd.Series(size_differences)
