"""The shared training loop. Subclasses define the loss and may override other hooks."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn
from torch.utils.data import Dataset
from tqdm import tqdm

from dgkit import ops
from dgkit.base import DomainClassifier
from dgkit.class_weights import (
    compute_rare_class_factors,
    compute_scarcity,
    parse_class_weight,
)
from dgkit.errors import InputError, check_choice, check_number
from dgkit.evaluation import validation_mask
from dgkit.groups import find_groups
from dgkit.labels import Cells, check_labels, convert_tensor_to_array
from dgkit.neural.backbones import (
    MLP_HIDDEN_SIZES,
    Network,
    get_hidden_sizes,
    make_backbone,
)
from dgkit.neural.training.batches import (
    Batch,
    TrainingData,
    prefetch_batches,
    sample_balanced_batches,
)
from dgkit.neural.training.checkpoints import TrainingState, get_checkpoint_path
from dgkit.neural.training.extra_inputs import apply_augmentation, check_augment
from dgkit.neural.training.optimizers import OPTIMIZERS, SCHEDULES, make_optimizer
from dgkit.neural.training.precision import PRECISIONS, use_precision
from dgkit.neural.training.sample_reader import (
    SampleReader,
    detect_pixel_format,
    read_dataset_labels,
    run_in_batches,
)
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.ops.checks import defer_checks
from dgkit.ops.modes import use_default_modes
from dgkit.sample_weights import check_sample_weight, drop_zero_weight_samples

# Below this many multiplications per forward pass, a GPU step is bound by launch overhead.
_MIN_GPU_MULTIPLICATION_COUNT = 2**26


@dataclass(kw_only=True, repr=False, eq=False)
class NeuralClassifier(DomainClassifier):
    """Base class of the neural methods: their hyperparameters and training loop.

    ``X`` is a dense or sparse table, an array of images ``(n, channels, height, width)``,
    or a torch ``Dataset``. A Dataset's items are ``x``, ``(x, y)`` or ``(x, y, domain)``;
    passing ``y`` and ``domains`` as arrays saves a pass over it.

    Parameters
    ----------
    backbone : {"auto", "mlp", "cnn"} or torch.nn.Module
        The feature extractor. ``"auto"`` is the MLP for tables and the CNN for images; both
        scale their inputs. A custom module must map a batch to features. It is copied, with
        its weights.
    hidden : tuple of int, optional
        The hidden layer sizes of the MLP, by default (128, 64), or the channel counts of
        the CNN, by default (16, 32, 64).
    views : callable, optional
        A random augmentation of each training batch, paired samples included, such as a
        crop and a flip. It receives a tensor on the device, and is never applied to
        validation samples.
    steps : int
        The number of gradient steps.
    batch_size : int
        The number of samples per step, divided equally among the domains, or among a random
        subset of them if there are many.
    learning_rate : float
        The step size of the optimizer, which ``schedule`` multiplies.
    weight_decay : float
        The coefficient of the L2 regularization of the weights. AdamW decouples it from the
        gradient; the other optimizers add it to the gradient.
    optimizer : {"adamw", "adam", "sgd", "nesterov"} or callable
        The optimizer. A callable, such as ``torch.optim.RMSprop`` or a
        ``functools.partial`` of it, gets the trainable parameters. It sets its own weight
        decay and momentum; the learning rate is set before each step.
    momentum : float
        The momentum of SGD, or Adam's β₁.
    schedule : {"cosine", "constant", "drop"} or callable
        The learning rate schedule. ``"drop"`` divides the rate by 10 for the last quarter
        of the steps. A callable maps the completed fraction of training to a factor on the
        rate.
    validation : float or array of bool
        The fraction of each (domain, class) group that is held out for checkpoint
        selection, or a boolean mask of the held-out samples, for an official split. At 0,
        all samples are used for training and the last step is kept. A fraction never
        separates duplicate samples, or samples with the same value of ``groups``.
    class_weight : None, "balanced" or dict
        Reweights the classes, in sampling and in checkpoint selection. With ``None``, a
        class with under a quarter of the mean frequency is oversampled to that frequency.
        Its probability is corrected for that if it has hundreds of samples, and raised if
        it has under 50.
    checkpoints : int
        The number of times that the network is evaluated during training.
    checkpoint_dir : path, optional
        The directory in which every checkpoint is saved. Repeating the call resumes from
        the last checkpoint, or loads the finished result. It requires an integer
        ``random_state``. Each fit has one file, named by a digest of its data, parameters
        and code, so fits can share the directory. A Dataset is read once for that digest,
        unless it has a ``fingerprint()`` method.
    workers : int
        The number of processes that prefetch batches from a Dataset. They start once per
        fit, and each gets a pickled copy of the Dataset. The result is the same with any
        number, except that a Dataset's own random numbers differ between 0 and more.
    device : str
        ``"cpu"``, ``"cuda"`` or ``"auto"``, which is a GPU if there is one, except for a
        small MLP on a table, where the CPU is faster.
    precision : {"float32", "bfloat16"}
        The dtype of the backbone's products during training steps. Weights, losses,
        validation and predictions stay in float32.
    random_state : int, optional
        Seeds the split, the weights and the batches. On the same CPU and thread count, the
        results are then identical.
    progress : bool
        Show a progress bar once training has taken two seconds.

    Attributes
    ----------
    classes_, domains_ : ndarray
        The class labels and the source domain labels.
    network_ : torch.nn.Module
        With ``features`` and ``head``; on the CPU, in evaluation mode.
    history_ : DataFrame
        For each checkpoint: the ``step``, the mean ``loss`` and the validation ``score``.
    best_step_ : int
        The checkpoint that was kept: the last with the highest score.
    """

    backbone: Any = "auto"
    hidden: tuple[int, ...] | None = None
    views: Callable | None = None
    steps: int = 1000
    batch_size: int = 128
    learning_rate: float = 3e-3
    weight_decay: float = 0.01
    optimizer: str | Callable[..., torch.optim.Optimizer] = "adamw"
    momentum: float = 0.9
    schedule: str | Callable[[float], float] = "cosine"
    validation: Any = 0.2
    class_weight: Any = None
    checkpoints: int = 20
    checkpoint_dir: str | Path | None = None
    workers: int = 0
    device: str = "auto"
    precision: str = "float32"
    random_state: int | None = None
    progress: bool = True

    @use_default_modes()
    def fit(
        self,
        X: Any,
        y: Any = None,
        domains: Any = None,
        *,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train the network.

        Parameters
        ----------
        X : array-like or Dataset
            The training samples: a table, images or a torch ``Dataset``.
        y, domains : array-like of shape (n_samples,), optional
            The class and the domain of each sample. By default, those in the Dataset's
            items.
        groups : array-like of shape (n_samples,), optional
            Each sample's patient or other unit. Samples of one group are never split
            between training and validation.
        sample_weight : array-like of shape (n_samples,), optional
            Batches draw the samples of a domain in proportion to their weights, and the
            validation score is weighted. Only the ratios matter, and a weight of 0 drops
            the sample.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit_network(self._prepare_data(X, y, domains, groups, sample_weight))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each sample.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        codes = self._compute_logits(X).argmax(dim=1).numpy()
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the class probabilities of each sample.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of ``classes_``.
        """
        return self._compute_logits(X).softmax(dim=1).numpy()

    def features(self, X: Any) -> np.ndarray:
        """Return the backbone features of ``X``.

        Parameters
        ----------
        X : array-like or Dataset
            The samples, in the shape of the training samples.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The inputs of the network's head.
        """
        return self._run_inference(X, lambda x: self.network_.features(x)).numpy()

    # Overridden by subclasses. The public names are the documented hooks.

    _POST_TRAINING_PARAMS: ClassVar[tuple[str, ...]] = ()
    """Parameters unused by the training loop, and excluded from the checkpoint name."""
    _REQUIRES_DOMAINS: ClassVar[bool] = True
    _logit_offsets = torch.zeros((), dtype=torch.float32, device="cpu")
    """The offset added to each class's logit at prediction time."""

    def compute_loss(self, network: Network, batch: Batch, data: TrainingData) -> Tensor:
        """Return the scalar loss of one batch. Every method defines this hook.

        Parameters
        ----------
        network : Network
            ``network(x)`` gives logits, as ``network.head(network.features(x))``.
        batch : Batch
            The samples, and their class and domain codes, on the network's device.
        data : TrainingData
            The whole training set and its split. Draw random numbers from torch or from
            ``data.rng``, so that a fit can resume.

        Returns
        -------
        Tensor
            A scalar.
        """
        raise NotImplementedError

    def finish_step(self, network: Network, step: int) -> None:
        """Run after each optimizer step, with gradients disabled.

        Parameters
        ----------
        network : Network
            The network being trained.
        step : int
            The number of completed steps, starting at 1.
        """

    def _check_params(self) -> None:
        for name in ("_loss", "_network", "_draws", "_checkpoint"):
            if hasattr(type(self), name):  # Otherwise it would be silently ignored.
                raise InputError(
                    f"The hook {name} was renamed to a public name; see the changelog."
                )
        for name, min_value in (("steps", 1), ("batch_size", 2), ("checkpoints", 1)):
            check_number(name, getattr(self, name), min_value, integer=True)
        check_number("learning_rate", self.learning_rate, strict=True)
        check_number("weight_decay", self.weight_decay)
        check_number("workers", self.workers, integer=True)
        if not callable(self.optimizer):
            check_choice("optimizer", self.optimizer, OPTIMIZERS)
        check_choice("precision", self.precision, PRECISIONS)
        check_number("momentum", self.momentum, 0, 0.999)
        if self.views is not None:
            check_augment(self.views, "views")
        if not callable(self.schedule):
            check_choice("schedule", self.schedule, SCHEDULES)
        if not np.ndim(self.validation):
            check_number("validation", self.validation or 0, 0, 0.9)
        if self.checkpoint_dir is not None and not isinstance(self.random_state, Integral):
            raise InputError(
                "random_state must be an int when checkpoint_dir is set, "
                f"got {self.random_state!r}."
            )

    def _get_training_params(self) -> dict[str, Any]:
        """Return the parameters, with ``None`` for those that cannot change the weights."""
        ignored = (
            "checkpoint_dir",
            "device",
            "progress",
            "workers",
            *self._POST_TRAINING_PARAMS,
        )
        return self.get_params(deep=False) | dict.fromkeys(ignored)

    def _build_backbone(self, sample: Tensor, data: TrainingData) -> tuple[nn.Module, int]:
        """Return a new backbone for inputs like ``sample``, and its output size."""
        return make_backbone(self.backbone, self.hidden, sample)

    def build_network(self, backbone: nn.Module, width: int, data: TrainingData) -> Network:
        """Return the network to train.

        Keep a method's state in the network's parameters and buffers, which checkpoints
        save.

        Parameters
        ----------
        backbone : torch.nn.Module
            Maps a batch of samples to features.
        width : int
            The number of features that ``backbone`` returns.
        data : TrainingData
            The training data and its split.

        Returns
        -------
        Network
            By default, ``backbone`` with a linear head.
        """
        return Network(backbone, nn.Linear(width, len(self.classes_)))

    def sample_batch_indices(self, data: TrainingData) -> Iterator[np.ndarray]:
        """Return an infinite iterator over the sample indices of each batch.

        For a fit to resume, ``data.rng`` must be the iterator's only state.

        Parameters
        ----------
        data : TrainingData
            The training data and its split.

        Returns
        -------
        iterator of ndarray of shape (n_domains, n_samples_per_domain)
            Indices from ``data.train``: by default at least 16 per domain, if
            ``batch_size`` allows.
        """
        n_domains = min(len(self.domains_), max(2, self.batch_size // 16))
        n_samples_per_domain = max(2, self.batch_size // n_domains)
        groups = data.domains[data.train]
        weights = data.get_sampling_weights(data.train)
        return sample_balanced_batches(
            data.train, groups, n_domains, n_samples_per_domain, data.rng, weights
        )

    def _list_reads(
        self, index: np.ndarray, data: TrainingData
    ) -> list[tuple[SampleReader, np.ndarray]]:
        """Return the reads of one step, consuming ``data.rng`` as that step does."""
        return data.list_reads(index)

    def compute_validation_metrics(
        self, network: Network, data: TrainingData, step: int
    ) -> dict[str, Any]:
        """Compute the metrics of one checkpoint.

        Parameters
        ----------
        network : Network
            The network, in evaluation mode.
        data : TrainingData
            The training data and its split.
        step : int
            The number of completed steps.

        Returns
        -------
        dict
            One row of ``history_``. The checkpoint with the highest ``score`` is kept; a
            NaN score is never selected.
        """
        return {"score": compute_domain_accuracies(network, data).mean()}

    # Private implementation.

    def _prepare_data(
        self, X: Any, y: Any, domains: Any, groups: Any, sample_weight: Any = None
    ) -> TrainingData:
        """Validate the training data, and split it into training and validation samples."""
        self._check_params()
        self.__dict__.pop("network_", None)  # A failed fit leaves the model unfitted.
        samples = self._make_sample_reader(X, reset=True)
        if isinstance(X, Dataset):
            y, domains = read_dataset_labels(X, y, domains)
        if domains is None and not self._REQUIRES_DOMAINS:
            domains = np.zeros(len(samples), dtype=int)
        is_kept = (
            check_sample_weight(1 if sample_weight is None else sample_weight, len(samples))
            > 0
        )
        X, weights, labels = drop_zero_weight_samples(
            X, sample_weight, y=y, domains=domains, groups=groups
        )
        weights = (
            weights / weights.mean() if weights is not None and np.ptp(weights) else None
        )
        kept = np.flatnonzero(is_kept)
        cells = self._validate_labels(labels["y"], labels["domains"], len(kept))
        random_state = check_random_state(self.random_state)
        # Only a random split needs a search for duplicates.
        is_random_split = not np.ndim(self.validation) and self.validation
        groups = find_groups(
            X if is_random_split else np.zeros(len(kept)), labels["groups"]
        )
        is_held_out = self._make_validation_mask(cells, groups, is_kept, random_state)
        rng = np.random.default_rng(random_state.randint(2**31))
        # Indices must refer to X, pairs and masks, so the dropped samples get entries too.
        expansion = (is_kept.cumsum() - 1).clip(min=0)
        return TrainingData(
            samples,
            replace(cells, of_row=cells.of_row[expansion]),
            *(kept[~is_held_out], kept[is_held_out], self._select_device(), rng),
            groups=groups[expansion],
            sample_weight=None if weights is None else weights[expansion] * is_kept,
            class_weights=self._set_class_balance(cells, weights),
        )

    def _set_class_balance(
        self, cells: Cells, sample_weight: np.ndarray | None
    ) -> np.ndarray | None:
        """Store the logit offsets, and return the classes' sampling weights if they differ."""
        frequencies = cells.apply_weights(sample_weight).compute_class_frequencies()
        factors = compute_rare_class_factors(frequencies) ** (self.class_weight is None)
        # For a large class the offset undoes the oversampling. A network memorizes a small
        # one and gives its new samples low logits, so there the offset is positive.
        exponents = 2 * compute_scarcity(np.bincount(cells.sample_labels)) - 1
        self._logit_offsets = torch.from_numpy(exponents * np.log(factors)).float()
        weights = factors * parse_class_weight(
            self.class_weight, cells.classes, frequencies
        )
        return weights if np.ptp(weights) > 1e-9 * weights.max() else None

    def _compute_logits(self, X: Any) -> Tensor:
        return self._run_inference(X) + self._logit_offsets

    def _select_device(self) -> torch.device:
        """Return the device for training and prediction, given the training shape."""
        if isinstance(self.backbone, str) and len(self._row_shape) == 1:
            layer_sizes = [
                *self._row_shape,
                *get_hidden_sizes(self.hidden, MLP_HIDDEN_SIZES),
            ]
            weight_count = sum(a * b for a, b in pairwise(layer_sizes))
            if self.batch_size * weight_count < _MIN_GPU_MULTIPLICATION_COUNT:
                return ops.resolve_device(self.device, flop_count=0)
        return ops.resolve_device(self.device)

    def _make_validation_mask(
        self,
        cells: Cells,
        groups: np.ndarray,
        is_kept: np.ndarray,
        random_state: np.random.RandomState,
    ) -> np.ndarray:
        labels, domains = cells.sample_labels, cells.sample_domains
        if not np.ndim(self.validation):
            if not self.validation:
                return np.zeros(len(labels), dtype=bool)
            return validation_mask(labels, domains, self.validation, random_state, groups)
        mask = check_labels(self.validation, "validation", len(is_kept))[is_kept]
        if mask.dtype != bool:
            raise InputError(
                "validation must be a float in [0, 0.9] or a boolean mask, "
                f"got dtype {mask.dtype}."
            )
        for label_type, names, codes in (
            ("class", cells.classes, labels),
            ("domain", cells.domains, domains),
        ):
            if missing := np.delete(names, codes[~mask]).tolist():
                raise InputError(
                    f"validation holds out every sample of the {label_type} {missing[0]!r}."
                )
        if np.isin(groups[mask], groups[~mask]).any():
            raise InputError("validation holds out only part of one of the groups.")
        return mask

    def _make_sample_reader(self, X: Any, *, reset: bool) -> SampleReader:
        """Validate ``X``, against the training samples unless ``reset``, and wrap it."""
        if not isinstance(X, Dataset):
            X = convert_tensor_to_array(X)
            is_bytes = getattr(X, "ndim", 2) > 2 and X.dtype == np.uint8
            dtypes = [np.uint8] if is_bytes else [np.float64, np.float32]
            X = self._validate_samples(X, reset=reset, allow_nd=True, dtype=dtypes)
        pixel_format = detect_pixel_format(X)
        if reset:
            self._pixels = pixel_format
        elif {pixel_format, self._pixels} == {"bytes", "large floats"}:
            raise InputError(
                f"These images are {pixel_format}, and those in training were {self._pixels}. Only "
                "bytes (uint8) are divided by 255, so pass the same dtype both times."
            )
        samples = SampleReader(X, self.workers)
        if reset:
            self._row_shape = samples.shape
        elif samples.shape != self._row_shape:
            raise InputError(
                f"Samples have shape {samples.shape}, expected {self._row_shape} as in fit."
            )
        return samples

    def _fit_network(self, data: TrainingData) -> Self:
        checkpoint_path = get_checkpoint_path(self, data)
        seed = int(data.rng.integers(2**63))
        with use_torch_seed(seed, data.device), torch.enable_grad():
            sample_count = max(2, data.samples.get_max_batch_size(8))
            sample = data.samples.take(data.rng.permutation(data.train)[:sample_count])
            backbone, n_features = self._build_backbone(sample, data)
            network = self.build_network(backbone, n_features, data).to(data.device)
            optimizer = make_optimizer(
                self.optimizer, network, self.weight_decay, self.momentum
            )
            state = TrainingState(network, optimizer, data)
            if checkpoint_path and checkpoint_path.exists():
                state.load(checkpoint_path)
            for step, loss in self._run_training_steps(state, seed):
                metrics = self.compute_validation_metrics(network.eval(), data, step)
                state.record_metrics({"step": step, "loss": loss} | metrics)
                if step == self.steps:
                    state.restore_best_weights()
                if checkpoint_path:
                    state.save(checkpoint_path)
        network.zero_grad()
        self.network_, self.history_ = network.cpu().eval(), pd.DataFrame(state.history)
        self.best_step_ = state.best_step
        return self

    def _run_training_steps(
        self, state: TrainingState, seed: int
    ) -> Iterator[tuple[int, float]]:
        """Train, and yield each checkpoint's step and mean loss since the previous one."""
        network, optimizer, data = state.network, state.optimizer, state.data
        schedule = self.schedule if callable(self.schedule) else SCHEDULES[self.schedule]
        checkpoint_steps = {
            math.ceil(self.steps * (i + 1) / self.checkpoints)
            for i in range(self.checkpoints)
        }
        batch_indices, param_group = (
            self.sample_batch_indices(data),
            optimizer.param_groups[0],
        )
        bar_options: dict[str, Any] = {
            "desc": type(self).__name__,
            "leave": False,
            "delay": 2,
        }
        bar_options |= {} if self.progress else {"disable": True}
        with tqdm(total=self.steps, initial=state.step, **bar_options) as progress_bar:
            for stop in sorted(stop for stop in checkpoint_steps if stop > state.step):
                network.train()
                losses = []
                with (
                    self._prefetch_steps(data, stop - state.step, seed + stop),
                    use_precision(self.precision, network.features, data.device),
                    defer_checks(),
                ):
                    for step in range(state.step, stop):
                        progress = step / self.steps
                        param_group["lr"] = self.learning_rate * schedule(progress)
                        batch = data.load_batch(next(batch_indices), progress)
                        if self.views is not None:
                            batch = replace(
                                batch, x=apply_augmentation(self.views, batch.x)
                            )
                        losses.append(self._take_step(state, batch))
                        with torch.no_grad():
                            self.finish_step(network, step + 1)
                        progress_bar.update()
                mean_loss = float(torch.stack(losses).mean())
                is_finite = torch.stack([w.isfinite().all() for w in param_group["params"]])
                if not (math.isfinite(mean_loss) and is_finite.all()):
                    raise InputError(
                        f"{type(self).__name__}'s loss or weights were no longer finite by step "
                        f"{stop}. Lower learning_rate or the penalty, or scale the inputs."
                    )
                yield stop, mean_loss

    def _take_step(self, state: TrainingState, batch: Batch) -> Tensor:
        def compute_gradients() -> Any:
            loss = self.compute_loss(state.network, batch, state.data)
            state.optimizer.zero_grad()
            loss.backward()
            return loss.detach()

        # Some optimizers, such as L-BFGS, evaluate the loss several times in a step.
        return torch.as_tensor(state.optimizer.step(compute_gradients))

    def _prefetch_steps(
        self, data: TrainingData, step_count: int, seed: int
    ) -> AbstractContextManager:
        """Prefetch the batches of the next ``step_count`` steps, using a copy of the RNG."""
        if not self.workers:
            return nullcontext()
        data_copy = replace(data, rng=copy.deepcopy(data.rng))
        batch_indices = self.sample_batch_indices(data_copy)
        reads = (
            read
            for _ in range(step_count)
            for read in self._list_reads(next(batch_indices), data_copy)
        )
        return prefetch_batches(reads, seed)

    @use_default_modes()
    def _run_inference(
        self, X: Any, function: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """Apply ``function``, by default the fitted network, to ``X`` in batches."""
        check_is_fitted(self, "network_")
        samples, device = self._make_sample_reader(X, reset=False), self._select_device()
        with self._use_device(device) as network:
            return run_in_batches(
                function or network, samples, np.arange(len(samples)), device
            )

    @contextmanager
    def _use_device(self, device: torch.device) -> Iterator[Network]:
        """Move the fitted network to ``device``, and back to the CPU on exit."""
        try:
            yield self.network_.to(device)
        finally:
            self.network_.cpu()


def compute_domain_accuracies(network: Network, data: TrainingData) -> pd.Series:
    """Return each domain's class-weighted validation accuracy; one NaN if there is no split."""
    if not len(data.valid):
        return pd.Series([math.nan])
    logits = run_in_batches(network, data.samples, data.valid, data.device)
    is_correct = logits.argmax(dim=1).numpy() == data.labels[data.valid]
    weights = data.get_sampling_weights(data.valid)
    weights = pd.Series(np.ones(len(is_correct)) if weights is None else weights)
    domains = data.domains[data.valid]
    return (weights * is_correct).groupby(domains).sum() / weights.groupby(domains).sum()
