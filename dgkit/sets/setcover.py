"""SET-COVER: train the sets directly, with a multiplier per (domain, class) group."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.utils import check_random_state, indexable
from sklearn.utils.metaestimators import available_if
from torch import Tensor, nn
from torch.utils.data import Dataset

from dgkit.errors import InputError, check_choice, check_number
from dgkit.evaluation.calibration import Calibration, subtract_margin
from dgkit.evaluation.set_metrics import meets_target_recall
from dgkit.groups import find_groups
from dgkit.labels import Cells, convert_tensor_to_array
from dgkit.neural.backbones import Network
from dgkit.neural.trainer import NeuralClassifier
from dgkit.neural.training.batches import Batch, TrainingData
from dgkit.neural.training.sample_reader import run_in_batches
from dgkit.ops.checks import check_tensors
from dgkit.ops.modes import use_default_modes
from dgkit.sets.base import SetPredictor, get_label_scores, select_samples

_MAX_RECALL_SAMPLE_COUNT = 2000


@check_tensors(scores="n, classes", y="n", multipliers="n", codes={"y": "classes"})
def set_cover_loss(scores: Tensor, y: Tensor, multipliers: Tensor) -> Tensor:
    r"""Return the hinge loss of the wrong classes, plus the weighted one of the true class.

    .. math::
        \frac1n \sum_i \Big[ \sum_{y \ne y_i} \max(0, 1 + g_y(x_i))
        + C_i \max(0, 1 - g_{y_i}(x_i)) \Big]

    Parameters
    ----------
    scores : Tensor of shape (n, c)
        A class is in the set where its score is positive.
    y : Tensor of shape (n,)
        Class codes.
    multipliers : Tensor of shape (n,)
        The multiplier of each sample's (domain, class) group.

    Returns
    -------
    Tensor
        A scalar.

    References
    ----------
    Tsibulsky, Nevo and Shalit (2025). *Set-Valued Predictions for Robust Domain
    Generalization.* ICML, PMLR 267, arXiv:2507.03146.

    Examples
    --------
    >>> set_cover_loss(torch.tensor([[0.5, 0.0]]), torch.tensor([0]), torch.tensor([4.0]))
    tensor(3.)
    """
    is_label = y[:, None] == torch.arange(scores.shape[1], device=scores.device)
    label_losses = multipliers[:, None] * (1 - scores).relu()
    return torch.where(is_label, label_losses, (1 + scores).relu()).sum(dim=1).mean()


@dataclass(kw_only=True, repr=False, eq=False)
class SetCover(SetPredictor, NeuralClassifier):
    r"""SET-COVER: the smallest sets that reach ``recall`` in every source domain and class.

    The network minimizes :func:`.set_cover_loss`. At each checkpoint, each (domain, class)
    group's recall on its training samples gives
    :math:`f = 1 - (\text{recall}_{s,y} - \text{target})`, and its multiplier
    :math:`C_{s,y}` is multiplied by :math:`f`, or by :math:`2f` if the recall is below the
    target. The last checkpoint is kept.

    A network can reach any recall on its training samples by memorizing them, so by default
    the thresholds are calibrated on held-out source domains, as
    :class:`~dgkit.sets.base.SetPredictor` describes. That takes ``folds`` more fits, and it
    thresholds the log-softmax of the scores, which gives smaller sets than the scores do.
    ``calibration="paper"`` is the published method, with two departures:

    - Multipliers start in proportion to the odds against their class, so that rare classes
      and many classes need no tuning. For two equal classes that changes nothing.
    - Multipliers are bounded.

    Its other parameters are those of :class:`~dgkit.neural.trainer.NeuralClassifier`.

    Parameters
    ----------
    recall : float
        The target recall 1 − γ: the coverage level required in each domain and class.
    calibration : {"domains", "paper"}
        ``"domains"`` calibrates the thresholds on held-out source domains. With ``"paper"``
        the thresholds stay at 0, and ``cells_`` describes the training samples.
    failure_rate : float
        The fraction δ of new domains that may miss the recall.
    folds : int
        The maximum number of folds into which calibration divides the domains.
    noise : float or "auto"
        The standard deviation of Gaussian noise that training adds to the built-in MLP's
        standardized features. It makes the scores in new domains less extreme. ``"auto"``
        is 0.5, or less below 40 features, with the default calibration, and otherwise 0.
    multiplier : float
        The initial Lagrange multiplier of a class with frequency 1/2.
    multiplier_range : float or "auto"
        No multiplier grows or shrinks by more than this factor. ``"auto"`` is 3 with the
        default calibration, since a few noisy groups would otherwise dominate the loss, and
        else 100.
    validation : float or array of bool, optional
        Calibrate on these samples of the source domains instead, in one fit. A class's
        threshold is lowered from 0 to the minimum over its (domain, class) groups, with
        small groups merged. 0 is the same as ``calibration="paper"``.
    checkpoints : int
        The number of multiplier updates, each from up to 2,000 samples per (domain, class)
        group.

    Attributes
    ----------
    multipliers_ : DataFrame
        The multipliers, with one row per checkpoint and one column per non-empty (domain,
        class) group.
    history_ : DataFrame
        For each checkpoint, also the lowest training ``recall`` of a group, and the mean
        set ``size``.
    thresholds_, calibration_, cells_, promise_
        See :class:`~dgkit.sets.base.SetPredictor`.

    References
    ----------
    Tsibulsky, Nevo and Shalit (2025). *Set-Valued Predictions for Robust Domain
    Generalization.* ICML, PMLR 267, arXiv:2507.03146.

    Examples
    --------
    >>> from dgkit.data import shifted_gaussians
    >>> sources, target = shifted_gaussians(random_state=0).hold_out("D4")
    >>> model = SetCover(steps=100, random_state=0).fit(sources.X, sources.y, sources.domains)
    >>> model.predict_set(target.X).shape, bool(model.cells_.short.any())
    ((600, 3), False)
    """

    recall: float = 0.9
    calibration: str = "domains"
    failure_rate: float = 0.1
    folds: int = 5
    noise: float | str = "auto"
    multiplier: float = 5.0
    multiplier_range: float | str = "auto"
    validation: Any = None
    checkpoints: int = 40

    _uses_log_softmax = False

    @use_default_modes()
    def fit(  # type: ignore[override]  # sample_weight would void the recall guarantee.
        self, X: Any, y: Any = None, domains: Any = None, *, groups: Any = None
    ) -> Self:
        """Train the network, and calibrate the thresholds.

        Parameters
        ----------
        X : array-like or Dataset
            The training samples: a table, images or a torch ``Dataset``.
        y, domains : array-like of shape (n_samples,), optional
            The class and the domain of each sample. By default, those in the Dataset's
            items.
        groups : array-like of shape (n_samples,), optional
            Each sample's patient or other unit. Duplicate samples, and samples of one
            group, are never split between training and calibration.

        Returns
        -------
        self
            The fitted estimator.
        """
        data = self._prepare_data(X, y, domains, groups)
        labels, has_validation = data.labels, bool(np.any(self.validation))
        self._uses_log_softmax = self._ranks_domains
        if self._ranks_domains:
            groups = find_groups(X, groups)
            scores = self._compute_held_out_scores(X, data.cells, groups)
        self._fit_network(data)
        if not self._ranks_domains:
            index = data.valid if has_validation else data.train
            groups, scores = data.groups, np.full(len(labels), np.nan)
            with self._use_device(data.device) as network:
                scores[index] = get_label_scores(
                    self._compute_class_scores(network, data, index), labels[index]
                )
        calibration = self._make_calibration(scores, labels, data.domains, groups)
        thresholds = np.zeros(len(self.classes_))
        if self._ranks_domains:
            thresholds = calibration.compute_domain_thresholds(
                self.recall, self.failure_rate, self.random_state
            )
            thresholds = subtract_margin(thresholds, min_scale=1)
        elif has_validation:
            loosest = calibration.loosest(self.recall, merge_small=True)
            thresholds = np.minimum(0, subtract_margin(loosest, min_scale=1))
        self._set_thresholds(calibration, thresholds, is_loosest=has_validation)
        multiplier_history = np.stack(self.history_.pop("multipliers").tolist())
        nonempty_index = data.cells.domain * len(self.classes_) + data.cells.label
        self.multipliers_ = pd.DataFrame(
            multiplier_history[:, nonempty_index],
            self.history_.step,
            self.cells_.index[nonempty_index],
        )
        return self

    def class_scores(self, X: Any) -> np.ndarray:
        """Return the scores that are thresholded, in the order of ``classes_``."""
        scores = self._run_inference(X).double().numpy()
        return log_softmax(scores, axis=1) if self._uses_log_softmax else scores

    @available_if(lambda self: False)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Not available: hinge scores are not probabilities. Use ``class_scores``."""
        raise NotImplementedError

    @property
    def _ranks_domains(self) -> bool:
        return self.calibration == "domains" and self.validation is None

    def _resolve_auto_params(self) -> dict[str, Any]:
        """Return ``noise`` and ``multiplier_range`` as numbers."""
        # Noise would blur the fine boundaries that few features can have.
        noise = 0.5 * min(1, self._row_shape[0] / 40) ** 0.5 * self._ranks_domains
        is_mlp = isinstance(self.backbone, str) and len(self._row_shape) == 1
        bound = 3.0 if self._ranks_domains else 100.0
        return {
            "noise": is_mlp * (noise if self.noise == "auto" else self.noise),
            "multiplier_range": bound
            if self.multiplier_range == "auto"
            else self.multiplier_range,
        }

    def _get_training_params(self) -> dict[str, Any]:
        params = super()._get_training_params() | self._resolve_auto_params()
        for name in ("calibration", "failure_rate", "folds"):
            del params[name]
        return params | {"validation": 0 if self.validation is None else self.validation}

    def _compute_logits(self, X: Any) -> Tensor:
        # Hinge scores are not shifted by oversampling as log-odds are.
        return self._run_inference(X)

    def _compute_held_out_scores(
        self, X: Any, cells: Cells, groups: np.ndarray
    ) -> np.ndarray:
        X = X if isinstance(X, Dataset) else indexable(convert_tensor_to_array(X))[0]

        def fit_and_score(is_train: np.ndarray, is_test: np.ndarray) -> np.ndarray:
            labels = cells.classes[cells.sample_labels[is_train]]
            model = clone(self).set_params(
                calibration="paper", **self._resolve_auto_params()
            )
            model.fit(select_samples(X, is_train), labels, cells.sample_domains[is_train])
            scores = np.full((is_test.sum(), len(cells.classes)), -np.inf)
            columns = np.unique(cells.sample_labels[is_train])
            scores[:, columns] = model.class_scores(select_samples(X, is_test))
            return log_softmax(scores, axis=1)

        return self._cross_fit(
            cells, groups, check_random_state(self.random_state), fit_and_score
        )

    def _check_params(self) -> None:
        super()._check_params()
        self._check_calibration_params()
        check_number("failure_rate", self.failure_rate, 0, 1, strict=True)
        check_choice("calibration", self.calibration, ["domains", "paper"])
        if self.calibration == "paper" and np.any(self.validation):
            raise InputError("calibration='paper' holds out no samples; omit validation.")
        for name, minimum in {"noise": 0, "multiplier_range": 1}.items():
            if getattr(self, name) != "auto":
                check_number(f'{name}, unless "auto",', getattr(self, name), minimum)
        check_number("multiplier", self.multiplier, strict=True)

    def build_network(self, backbone: nn.Module, width: int, data: TrainingData) -> Network:
        network = super().build_network(backbone, width, data)
        cells = data.cells
        frequencies = cells.compute_class_frequencies(data.class_weights)
        start = torch.tensor(
            self.multiplier * (1 - frequencies) / frequencies, dtype=torch.float32
        )
        network.register_buffer("start", start)
        network.register_buffer("multipliers", start.repeat(len(cells.domains), 1))
        return network

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        multipliers = network.get_buffer("multipliers")[batch.domain, batch.y]
        x = batch.x
        if noise := self._resolve_auto_params()["noise"]:
            scale = network.get_buffer("features.0.scale")
            x = x + noise * torch.randn_like(x, dtype=torch.float32) / scale.where(
                scale > 0, 1
            )
        return set_cover_loss(network(x), batch.y, multipliers)

    def compute_validation_metrics(
        self, network: Network, data: TrainingData, step: int
    ) -> dict[str, Any]:
        index = data.train
        if data.cells.size.max() > _MAX_RECALL_SAMPLE_COUNT:
            index = data.rng.permutation(index)
            group_codes = pd.Series(data.cells.of_row[index])
            index = index[
                group_codes.groupby(group_codes).cumcount() < _MAX_RECALL_SAMPLE_COUNT
            ]
        scores, labels = (
            self._compute_class_scores(network, data, index),
            data.labels[index],
        )
        shape = len(self.domains_), len(self.classes_)
        calibration = Calibration(
            get_label_scores(scores, labels), labels, data.domains[index], shape
        )
        recalls = calibration.recalls(np.zeros(len(self.classes_)))
        factors = (1 - (recalls - self.recall)) * np.where(
            meets_target_recall(recalls, self.recall), 1, 2
        )
        start, multipliers = network.get_buffer("start"), network.get_buffer("multipliers")
        multipliers.mul_(torch.from_numpy(np.nan_to_num(factors, nan=1)).to(multipliers))
        bound = self._resolve_auto_params()["multiplier_range"]
        multipliers.clamp_(start / bound, start * bound)
        return {
            "score": math.nan,
            "recall": np.nanmin(recalls),
            "size": np.count_nonzero(scores >= 0) / len(index),
            "multipliers": multipliers.cpu().numpy().flatten(),
        }

    def _compute_class_scores(
        self, network: Network, data: TrainingData, index: np.ndarray
    ) -> np.ndarray:
        if not len(index):
            return np.empty((0, len(self.classes_)))
        return run_in_batches(network, data.samples, index, data.device).numpy()
