"""The training data of a fit, and domain-balanced batch sampling."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from dgkit.labels import Cells
from dgkit.neural.training.sample_reader import SampleReader
from dgkit.ops import to_tensor


@dataclass(frozen=True)
class Batch:
    """An equal number of samples from each of several domains, ordered by domain."""

    x: Tensor
    """The samples."""
    y: Tensor
    """Class codes."""
    domain: Tensor
    """Domain codes."""
    index: np.ndarray
    """The sample indices, of shape (n_domains, n_samples_per_domain)."""
    progress: float
    """The completed fraction of training."""

    def by_domain(self, values: Tensor) -> Tensor:
        """Reshape per-sample values so that the first axis is the domain.

        Parameters
        ----------
        values : Tensor of shape (n_samples, ...)
            One entry for each sample of the batch.

        Returns
        -------
        Tensor of shape (n_domains, n_samples_per_domain, ...)
            The same values.
        """
        return values.unflatten(0, (len(self.index), -1))


@dataclass
class TrainingData:
    """The training data of one fit, its validation split and its random generator.

    Indices refer to ``X``. A sample of weight 0 is in neither ``train`` nor ``valid``, and its
    entries in the other arrays are arbitrary.
    """

    samples: SampleReader
    """The reader of the samples."""
    cells: Cells
    """The nonempty (domain, class) groups, and the group of each sample."""
    train: np.ndarray
    """The indices of the training samples."""
    valid: np.ndarray
    """The indices of the held-out source samples; may be empty."""
    device: torch.device
    """The device on which the network trains."""
    rng: np.random.Generator
    """The random number generator, whose state checkpoints save."""
    _: KW_ONLY
    groups: np.ndarray
    """The group code of each sample."""
    sample_weight: np.ndarray | None
    """Each sample's weight, with mean 1 over the positive ones; ``None`` if those are equal."""
    class_weights: np.ndarray | None
    """Each class's relative probability of being drawn; ``None`` if all are equal."""

    @classmethod
    def from_data(cls, data: "TrainingData", **extra_fields: Any) -> Self:
        """Return a copy of ``data`` with the additional fields of this subclass."""
        shared = {field.name: getattr(data, field.name) for field in fields(TrainingData)}
        return cls(**shared, **extra_fields)

    @cached_property
    def labels(self) -> np.ndarray:
        """The class code of each sample."""
        return self.cells.sample_labels

    @cached_property
    def domains(self) -> np.ndarray:
        """The domain code of each sample."""
        return self.cells.sample_domains

    def load_batch(self, index: np.ndarray, progress: float) -> Batch:
        """Return the batch of the samples at ``index``, on the device."""
        flat_index = index.ravel()
        return Batch(
            self.samples.take(flat_index, self.device),
            *self._load_codes(flat_index),
            index,
            progress,
        )

    def list_reads(self, index: np.ndarray) -> list[tuple[SampleReader, np.ndarray]]:
        """Return the (reader, indices) pairs that ``load_batch`` will read."""
        return [(self.samples, index.ravel())]

    def fingerprint(self) -> Any:
        """Return the values that determine training. Groups matter only through the split."""
        ignored = ("device", "groups", "class_weights", "sample_weight")
        values = [
            getattr(self, field.name) for field in fields(self) if field.name not in ignored
        ]
        # Without weights, the values are those that name a checkpoint of 0.2.0.
        if self.sample_weight is not None:
            return [*values, self.class_weights, self.sample_weight]
        return values if self.class_weights is None else [*values, self.class_weights]

    def get_sample_weights(self, index: np.ndarray) -> np.ndarray | None:
        """Return ``sample_weight`` at ``index``, or ``None`` if the weights are equal."""
        return None if self.sample_weight is None else self.sample_weight[index]

    def get_sampling_weights(self, index: np.ndarray) -> np.ndarray | None:
        """Return the products of the sample and the class weights; ``None`` if all are equal."""
        weights = self.get_sample_weights(index)
        if self.class_weights is None:
            return weights
        return self.class_weights[self.labels[index]] * (1 if weights is None else weights)

    def _load_codes(self, index: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the class and domain codes at ``index``, on the device."""
        y, domain = self.labels[index], self.domains[index]
        return to_tensor(y, self.device), to_tensor(domain, self.device)


@contextmanager
def prefetch_batches(
    reads: Iterable[tuple[SampleReader, np.ndarray]], seed: int
) -> Iterator[None]:
    """Prefetch ``reads``, a sequence of (reader, indices) pairs, in order."""
    batches_by_reader = defaultdict(list)
    for reader, index in reads:
        batches_by_reader[reader].append(index)
    rng = np.random.default_rng(seed)
    with ExitStack() as stack:
        for reader, batches in batches_by_reader.items():
            stack.enter_context(reader.prefetch(batches, int(rng.integers(2**62))))
        yield


def sample_balanced_batches(
    indices: np.ndarray,
    groups: np.ndarray,
    n_groups: int,
    n_samples: int,
    rng: np.random.Generator,
    weights: np.ndarray | None = None,
) -> Iterator[np.ndarray]:
    """Yield arrays (n_groups, n_samples) of ``indices`` from random groups, indefinitely.

    ``groups`` gives the group of each of ``indices``. Sampling is with replacement, so a
    group of any size contributes ``n_samples``. Within a group, the probabilities are
    proportional to ``weights``, if given.
    """
    order = np.argsort(groups, kind="stable")
    indices, sizes = indices[order], np.unique(groups, return_counts=True)[1]
    starts = np.cumsum(sizes) - sizes
    cumulative = None
    if weights is not None:
        totals = np.add.reduceat(weights := weights[order], starts)
        if (
            totals.min() < 1e-9 * totals.sum()
        ):  # The cumulative sum would round a group away.
            weights = weights / totals.repeat(sizes)
        cumulative = np.append(0, weights.cumsum())
    while True:
        chosen = np.sort(rng.permutation(len(sizes))[:n_groups])[:, None]
        first, shape = starts[chosen], (len(chosen), n_samples)
        if cumulative is None:
            yield indices[first + rng.integers(sizes[chosen], size=shape)]
        else:
            points = rng.uniform(
                cumulative[first], cumulative[first + sizes[chosen]], shape
            )
            yield indices[cumulative[:-1].searchsorted(points, side="right") - 1]
