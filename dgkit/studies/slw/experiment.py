"""Fit and score a method on a wild-data task, and the paper's published results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from dgkit.base import get_domain_kwargs
from dgkit.data import DomainData, WildTask, corrupt, wild_digits
from dgkit.data.datasets.wild_cifar import wild_cifar
from dgkit.data.generators.wild_mixtures import MIXTURE_COMPONENTS
from dgkit.evaluation import auroc, fpr95
from dgkit.neural import EQRM, NoveltyERM, SharpDRO
from dgkit.neural.trainer import NeuralClassifier
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.studies.loop import run_experiment
from dgkit.studies.slw.methods import GRIDS, SCORE_METHODS, build_backbone
from dgkit.studies.user_inputs import make_search_grid

METRICS = ["ID accuracy", "OOD accuracy", "FPR95", "AUROC"]

PUBLISHED = pd.DataFrame(
    [
        (92.93, 75.71, 51.86, 90.92),
        (94.91, 79.03, 21.24, 96.14),
        (93.10, 86.62, 0.13, 99.98),
    ],
    pd.Index(["EQRM", "SharpDRO", "SLW"], name="method"),
    METRICS,
)
"""The authors' results (%), with CIFAR-10 in-distribution, CIFAR-10-C shifted and SVHN novel."""

CIFAR_CORRUPTIONS = {
    "noise": "gaussian_noise",
    "impulse": "impulse_noise",
    "blur": "gaussian_blur",
    "haze": "fog",
}
"""The closest CIFAR-10-C corruption to each of dgkit's. The paper uses the first."""

_DOMAIN_SEVERITIES = (0.0, 0.067, 0.133, 0.2)


def fit_wild(
    estimator: Any, task: WildTask, seed: int = 0, domain_corruption: str = "noise"
) -> Any:
    """Return a clone fitted on the labeled samples, and on the wild ones if it takes them.

    Parameters
    ----------
    estimator : classifier
        A dgkit network gets the shared backbone. Any other classifier gets flattened samples.
    task : WildTask
        The labeled and the wild samples.
    seed : int
        Seeds the initial weights, and every ``random_state``.
    domain_corruption : str
        For a method that needs domains, images are corrupted at four severities, and each is
        one domain. A table keeps its own domains.

    Returns
    -------
    classifier
        The fitted clone.
    """
    model, labeled = clone(estimator), task.labelled
    seed_names = [name for name in model.get_params() if name.endswith("random_state")]
    model.set_params(**dict.fromkeys(seed_names, seed))
    if isinstance(model, NeuralClassifier):
        with use_torch_seed(seed):
            model.set_params(backbone=build_backbone(labeled.X.shape[1:]), hidden=None)
    X, params = labeled.X, get_domain_kwargs(model, "fit", labeled.domains, labeled.groups)
    domain_keys = [key for key in params if key.endswith("domains")]
    if isinstance(model, NoveltyERM) and not isinstance(model, EQRM | SharpDRO):
        params.pop("domains")
    elif domain_keys and X.ndim > 2:
        X, domains = _make_corruption_domains(X, domain_corruption, seed)
        params |= dict.fromkeys(domain_keys, domains)
    if has_fit_parameter(model, "wild"):
        params["wild"] = _prepare_inputs(model, task.wild.X)
    return model.fit(_prepare_inputs(model, X), labeled.y, **params)


def _make_corruption_domains(
    X: np.ndarray, corruption: str, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    rng, X = np.random.default_rng(seed), X.copy()
    domains = np.resize(_DOMAIN_SEVERITIES, len(X))
    max_value = 255 if X.dtype == np.uint8 else 1
    for severity in _DOMAIN_SEVERITIES:
        mask = domains == severity
        corrupted = max_value * corrupt(X[mask] / max_value, corruption, severity, rng)
        X[mask] = corrupted.round() if max_value > 1 else corrupted
    return X, domains


def _prepare_inputs(model: Any, X: np.ndarray) -> np.ndarray:
    return X if isinstance(model, NeuralClassifier) else X.reshape(len(X), -1)


def _compute_in_distribution_scores(model: Any, X: np.ndarray) -> np.ndarray:
    name = next(name for name in SCORE_METHODS if hasattr(model, name))
    scores = getattr(model, name)(X)
    if scores.ndim == 2:
        return scores.max(axis=1)
    return scores if name == "score_samples" else abs(scores)  # A binary margin is signed.


def get_swapped_classes(data: DomainData) -> np.ndarray:
    """Return the two classes whose labels a concept shift swaps: the digits 2 and 3."""
    return np.unique(data.y)[:4][-2:]


def compute_wild_metrics(model: Any, task: WildTask) -> dict[str, float]:
    """Score a fitted model on the test samples of ``task``. Every value is a fraction.

    Returns
    -------
    dict
        The four :data:`METRICS`; FPR95 and AUROC compare in-distribution with novel samples.
        A ``NoveltyERM`` adds ``rejected COMPONENT`` for each mixture component. For
        the in-distribution samples of :func:`get_swapped_classes`, it adds ``swap rejected``,
        and the accuracies ``before swap`` and ``after swap``.
    """
    X, y = _prepare_inputs(model, task.test.X), task.test.y
    masks = {name: task.test.domains == name for name in MIXTURE_COMPONENTS}
    is_known, is_shifted, is_novel = masks.values()
    y_pred, scores = model.predict(X), _compute_in_distribution_scores(model, X)
    is_correct, score_pair = y_pred == y, (scores[is_known], scores[is_novel])
    accuracies = is_correct[is_known].mean(), is_correct[is_shifted].mean()
    values = *accuracies, fpr95(*score_pair), auroc(*score_pair)
    metrics = dict(zip(METRICS, values, strict=True))
    if not isinstance(model, NoveltyERM):
        return metrics
    is_rejected, swapped = scores < model.threshold_, get_swapped_classes(task.labelled)
    is_swapped = is_known & np.isin(y, swapped)
    metrics |= {
        f"rejected {name}": is_rejected[mask].mean() for name, mask in masks.items()
    }
    return metrics | {
        "swap rejected": is_rejected[is_swapped].mean(),
        "before swap": is_correct[is_swapped].mean(),
        "after swap": (np.isin(y_pred, swapped) & ~is_correct)[is_swapped].mean(),
    }


@dataclass(frozen=True)
class CifarLoader:
    """Call ``wild_cifar`` inside a job, so that the images are not copied to the workers."""

    corruption: str
    data_dir: str
    complete: bool

    def __call__(self, **options: Any) -> WildTask:
        return wild_cifar(
            self.corruption, data_dir=self.data_dir, complete=self.complete, **options
        )

    def fingerprint(self) -> WildTask:
        """Return the images of one seed, so that a stored fit depends on the files' contents."""
        return self(random_state=0)


def score_wild(
    load_task: Callable[..., WildTask], domain_corruption: str, method: Any, seed: int
) -> dict[str, float]:
    """Fit ``method`` on ``load_task(random_state=seed)``, and return its test metrics."""
    task = load_task(random_state=seed)
    return compute_wild_metrics(fit_wild(method, task, seed, domain_corruption), task)


def score_variants(
    score: Callable[[Any, int], dict[str, Any]], variants: Mapping[str, Any], seed: int
) -> list[dict[str, Any]]:
    """Return ``score(estimator, seed)`` for each of ``variants``, with its ``variant`` name.

    Several variants must be dgkit networks. They share a ``checkpoint_dir``, so those that
    differ only in post-training parameters, such as ``finetune``, are trained once.
    """
    rows = []
    with TemporaryDirectory() as temporary_directory:
        for name, estimator in variants.items():
            if len(variants) > 1 and estimator.checkpoint_dir is None:
                estimator = clone(estimator).set_params(checkpoint_dir=temporary_directory)
            rows.append({"variant": name} | score(estimator, seed))
    return rows


def search_hyperparameters(
    methods: Mapping[str, Any], seed: int = 0, **job_options: Any
) -> dict[str, Any]:
    """Return each method with the grid value that maximizes OOD accuracy minus FPR95.

    That requires labels for shifted and novel samples, which a real task lacks. So the search
    uses a proxy task: the digits 4 to 9 are in-distribution, and the corruption is impulse noise.

    Parameters
    ----------
    methods : dict of str to classifier
        A method that is not in ``GRIDS`` gets the three values of ``make_search_grid``.
    seed : int
        The seed of the proxy task and of the fits.
    **job_options
        Passed to ``run_experiment``.

    Returns
    -------
    dict of str to classifier
        Unfitted estimators. A method without a grid is unchanged.
    """
    candidates = {}
    for name, model in methods.items():
        grid = dict([GRIDS[name]]) if name in GRIDS else make_search_grid(model)
        for param_name, values in grid.items():
            for value in values:
                candidates[name, value] = clone(model).set_params(**{param_name: value})
    load_task = partial(wild_digits, range(4, 10), "impulse")
    tasks = {"proxy": partial(score_wild, load_task, "noise")}
    runs = run_experiment(candidates, tasks, [seed], **job_options).to_dict("records")
    ranked = sorted(runs, key=lambda run: run["FPR95"] - run["OOD accuracy"])
    return {**methods} | {
        run["method"][0]: candidates[run["method"]] for run in ranked[::-1]
    }
