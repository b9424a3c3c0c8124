"""The LAM chapters' tasks: train on samples and their pairs, and score on unseen sites."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from dgkit.base import compute_accuracy, get_domain_kwargs
from dgkit.data import DomainData
from dgkit.data.augment import RandAugment
from dgkit.errors import check_choice
from dgkit.neural import ERM, AugmentedERM
from dgkit.neural.trainer import NeuralClassifier
from dgkit.studies.lam.methods import (
    METHODS,
    find_grid_extensions,
    make_grid,
    set_trainer_params,
)
from dgkit.studies.loop import Task, Tasks, run_experiment
from dgkit.studies.protocol import compute_macro_f1, fit_seeded
from dgkit.studies.scale import Scale
from dgkit.studies.user_inputs import make_search_grid

SEARCH_SEED = 2_000_000
"""The seed of the search's data. It exceeds the maximum of a chapter's ``seed``."""

MAX_GRID_EXTENSIONS = 4
"""The maximum number of values that a search adds to one method's grid."""

METRICS = ["accuracy", "macro F1", "ID accuracy"]
"""The scores of a task: two at the test sites, and one in distribution (ID)."""


class MaskedImages(NamedTuple):
    """Test images with a distractor, and masks of shape (n_samples, height, width)."""

    X: np.ndarray
    y: np.ndarray
    object_masks: np.ndarray
    """True on both objects."""
    labeled_regions: np.ndarray
    """True on the labeled object's region of the image."""


class PairExperiment(ABC):
    """A data set and a training configuration that all methods share."""

    title: str
    scale: Scale
    learning_rate: float
    """The learning rate of every method that does not search over it."""
    metric: str
    """The metric that the search maximizes."""

    @abstractmethod
    def get_split(self, name: str, seed: int) -> DomainData:
        """Return the ``"validation"``, ``"test"`` or ``"in-distribution"`` split."""

    @abstractmethod
    def get_distractor_labels(self, seed: int) -> np.ndarray:
        """Return the class of each test image's distractor, or −1 if it has none."""

    @abstractmethod
    def get_masked_images(self, seed: int) -> MaskedImages:
        """Return test images for saliency maps."""

    @abstractmethod
    def _get_known_values(self, pairs: str) -> Mapping[str, float]:
        """Return the stored or published value of the searched hyperparameter, by method."""

    @abstractmethod
    def _get_training_setup(self, seed: int) -> tuple[DomainData, dict[str, Any]]:
        """Return the training data and the trainer's parameters."""

    @abstractmethod
    def _get_targeted_pairs(self, seed: int) -> dict[str, Any]:
        """Return the ``fit`` arguments that generate targeted pairs."""

    @abstractmethod
    def _sample_paired_mask(
        self, is_pairable: np.ndarray, fraction: float, seed: int
    ) -> np.ndarray:
        """Return a mask of a random ``fraction`` of the samples in ``is_pairable``."""

    def choose(
        self,
        methods: Iterable[str] | Mapping[str, Any],
        pairs: str = "targeted",
        *,
        search: bool = False,
        **options: Any,
    ) -> dict[str, Any]:
        """Select one hyperparameter of each method, on the validation split of ``SEARCH_SEED``.

        While a grid's smallest or largest positive value scores strictly best, the grid is
        extended beyond it, up to ``MAX_GRID_EXTENSIONS`` times.

        Parameters
        ----------
        methods : list of str, or dict of str to classifier
            Names in ``METHODS``, or unfitted estimators by name.
        pairs : {"targeted", "generic"}
            The augmentation that generates the pairs.
        search : bool
            Also search for the methods that have a stored or published value.
        **options
            Passed to ``run_experiment``, over the scale's job options.

        Returns
        -------
        dict of str to classifier
            The unfitted methods with their selected values. The smaller value wins a tie.
        """
        check_choice("pairs", pairs, ["targeted", "generic"])
        available = methods if isinstance(methods, Mapping) else METHODS
        known_values = {} if search else self._get_known_values(pairs)
        tasks = {"search": partial(_score_validation_split, self, pairs)}
        options = self.scale.get_job_options() | options

        def make_candidate(name: str, value: float | None) -> Any:
            params = dict.fromkeys(make_search_grid(available[name]), value)
            method = set_trainer_params(
                available[name], {"learning_rate": self.learning_rate}
            )
            return method.set_params(**params)

        best_values, pending = dict[str, Any](), list[tuple[str, float]]()
        for name in methods:
            check_choice("method", name, available)
            best_values[name] = known_values.get(name)
            if name not in known_values:
                grid = make_grid(available[name], self.learning_rate)
                pending += [(name, value) for values in grid.values() for value in values]
        scores: dict[str, dict[float, float]] = {name: {} for name, _ in pending}
        for _ in range(MAX_GRID_EXTENSIONS + 1):
            if not pending:
                break
            candidates = {key: make_candidate(*key) for key in pending}
            runs = self.run_methods(candidates, tasks, [SEARCH_SEED], **options)
            for (name, value), score in zip(runs.method, runs[self.metric], strict=True):
                scores[name][value] = score
            pending = [
                (name, v) for name in scores for v in find_grid_extensions(scores[name])
            ]
        for name, grid_scores in scores.items():
            best_values[name] = max(sorted(grid_scores), key=grid_scores.__getitem__)
        return {name: make_candidate(name, value) for name, value in best_values.items()}

    def run_methods(
        self,
        methods: Mapping[Any, Any],
        tasks: Tasks | Callable[[int], Tasks],
        seeds: Iterable[int],
        **options: Any,
    ) -> pd.DataFrame:
        """Return the table of ``run_experiment``, with one shared fit for ``penalty=0``.

        A class in ``METHODS`` with ``penalty=0`` has the objective of ERM+DA. If its other
        parameters equal those of ERM+DA too, it gets a copy of ERM+DA's rows.
        """
        baseline = AugmentedERM(learning_rate=self.learning_rate)
        shared_names = [
            name
            for name, method in methods.items()
            if type(method) in map(type, METHODS.values())
            and not getattr(method, "penalty", 0)
            and baseline.get_params().items() <= method.get_params().items()
        ]
        fit_names = {n: shared_names[0] if n in shared_names else n for n in methods}
        distinct = {
            n: baseline if n in shared_names else methods[n] for n in fit_names.values()
        }
        rows = run_experiment(distinct, tasks, seeds, **options).to_dict("records")
        return pd.DataFrame(
            row | {"method": name, "hyperparameter": _format_hyperparameter(method)}
            for name, method in methods.items()
            for row in rows
            if row["method"] == fit_names[name]
        )

    def make_task(self, pairs: str = "targeted", paired_fraction: float = 1) -> Task:
        """Return a task for ``run_experiment``: :meth:`fit_model`, then :meth:`score_model`."""
        return partial(_fit_and_score, self, pairs, paired_fraction)

    def fit_model(
        self, method: Any, seed: int, pairs: str = "targeted", paired_fraction: float = 1
    ) -> Any:
        """Return a fitted clone of ``method``.

        Parameters
        ----------
        method : classifier
            A neural method gets the shared trainer parameters, except the one that
            :meth:`choose` selects, and gets the pairs if it subclasses ``AugmentedERM``.
            Those and subclasses of ``ERM`` get one domain, because each site has almost only
            one class; other methods get the sites. A non-neural one gets flattened images.
        seed : int
            The seed of the data and of the training.
        pairs : {"targeted", "generic"}
            The data set's own augmentation, or RandAugment.
        paired_fraction : float
            The fraction of the samples that have a paired sample.
        """
        check_choice("pairs", pairs, ["targeted", "generic"])
        data, params = self._get_training_setup(seed)
        if not isinstance(method, NeuralClassifier):
            flatten = FunctionTransformer(
                np.reshape, kw_args={"shape": (-1, data.X[0].size)}
            )
            return fit_seeded(make_pipeline(flatten, method), data, seed)
        shared_names = params.keys() - make_search_grid(method)
        model = set_trainer_params(method, {name: params[name] for name in shared_names})
        model.set_params(random_state=seed)
        if not isinstance(model, AugmentedERM):
            domains = np.zeros(len(data)) if isinstance(model, ERM) else data.domains
            return model.fit(data.X, data.y, domains=domains)
        fit_params: dict[str, Any] = (
            self._get_targeted_pairs(seed)
            if pairs == "targeted"
            else {"pairs": RandAugment()}
        )
        is_pairable = fit_params.pop("paired", np.ones(len(data), dtype=bool))
        paired = self._sample_paired_mask(is_pairable, paired_fraction, seed)
        return model.fit(data.X, data.y, paired=paired, **fit_params)

    def score_model(self, model: Any, seed: int) -> dict[str, Any]:
        """Return the ``METRICS`` as fractions, and the searched ``hyperparameter`` as text."""
        id_scores = _compute_scores(model, self.get_split("in-distribution", seed))
        return _compute_scores(model, self.get_split("test", seed)) | {
            "ID accuracy": id_scores["accuracy"],
            "hyperparameter": _format_hyperparameter(model),
        }


def _format_hyperparameter(model: Any) -> str:
    method = model[-1] if isinstance(model, Pipeline) else model
    is_unpenalized = getattr(method, "penalty", None) == 0
    grid = {"penalty": [0]} if is_unpenalized else make_search_grid(method)
    label = "".join(f"{name} = {values[0]:g}" for name, values in grid.items())
    return label.replace("penalty", "λ").replace("_", " ") or "none"


def _fit_and_score(
    experiment: PairExperiment, pairs: str, paired_fraction: float, method: Any, seed: int
) -> dict[str, Any]:
    model = experiment.fit_model(method, seed, pairs, paired_fraction)
    return experiment.score_model(model, seed)


def _score_validation_split(
    experiment: PairExperiment, pairs: str, method: Any, seed: int
) -> dict[str, float]:
    model = experiment.fit_model(method, seed, pairs)
    return _compute_scores(model, experiment.get_split("validation", seed))


def _compute_scores(model: Any, data: DomainData) -> dict[str, float]:
    """Return the accuracy and macro F1."""
    y_pred = model.predict(data.X, **get_domain_kwargs(model, "predict", data.domains))
    return {
        "accuracy": compute_accuracy(data.y, y_pred),
        "macro F1": compute_macro_f1(data.y, y_pred),
    }
