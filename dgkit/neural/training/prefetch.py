"""Read batches of a torch ``Dataset``, in this process or in persistent workers."""

import tempfile
import warnings
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np
import torch
from joblib.externals.loky.backend import get_context
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from dgkit.errors import InputError
from dgkit.neural.training.seeding import use_global_seed


class Prefetcher:
    """Worker processes that start at the first ``read``, and end with this object.

    They are loky processes, whatever multiprocessing's start method is. So they need no
    ``__main__`` guard, and they accept lambdas and classes defined in a notebook.
    """

    def __init__(self, dataset: Dataset, worker_count: int):
        self._dataset, self._worker_count = dataset, min(worker_count, joblib.cpu_count())
        self._requests: list[tuple[int, np.ndarray]] = []
        self._loader: DataLoader | None = None

    def read(self, batches: Sequence[np.ndarray], seed: int) -> Iterator[Tensor]:
        """Yield each batch of indices as a tensor. Batch i is read with seed ``seed + i``."""
        self._requests[:] = enumerate(batches, seed)
        if self._loader is None:
            self._loader = self._create_loader()
        for batch in self._loader:
            if isinstance(batch, InputError):
                raise batch
            yield batch

    def _create_loader(self) -> DataLoader:
        path = self._write_dataset() if self._worker_count else None
        options: dict[str, Any] = {
            "num_workers": self._worker_count,
            "persistent_workers": True,
            "multiprocessing_context": get_context("loky"),
        }
        return DataLoader(
            _BatchReader(path or self._dataset),
            batch_size=None,
            sampler=self._requests,
            pin_memory=torch.cuda.is_initialized(),
            generator=torch.Generator(),  # The default generator belongs to the network.
            **(options if path else {}),
        )

    def _write_dataset(self) -> Path | None:
        """Pickle the Dataset to a file. Through a pipe, the workers would start serially."""
        try:
            content = cloudpickle.dumps(self._dataset)
        except Exception as error:  # A user's __reduce__ can raise anything.
            message = (
                f"workers has no effect, because the Dataset cannot be pickled: {error}"
            )
            warnings.warn(message, stacklevel=2)
            return None
        with tempfile.NamedTemporaryFile(prefix="dgkit-dataset-", delete=False) as file:
            weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
            file.write(content)
        return Path(file.name)


class _BatchReader(Dataset):
    """Maps (seed, indices) to a batch, which is therefore the same in any worker."""

    def __init__(self, dataset: Dataset | Path):
        self._dataset = dataset

    def __getitem__(self, request: tuple[int, np.ndarray]) -> Tensor | InputError:
        dataset = self._dataset
        if isinstance(dataset, Path):
            dataset = self._dataset = cloudpickle.loads(dataset.read_bytes())
        try:
            with use_global_seed(request[0]):
                return read_batch(dataset, request[1])
        except InputError as error:
            return error  # Raising would add the worker's traceback to the message.


def read_batch(dataset: Dataset, index: np.ndarray) -> Tensor:
    """Return the samples at ``index``, stacked."""
    items = [torch.as_tensor(get_fields(dataset[i])[0]) for i in index.tolist()]
    if len(shapes := {tuple(item.shape) for item in items}) > 1:
        raise InputError(f"The Dataset's samples differ in shape: {sorted(shapes)}.")
    x = torch.stack(items)
    if x.is_floating_point() and not x.isfinite().all():
        raise InputError("The Dataset returned samples with NaN or infinity.")
    return x


def get_fields(item: Any) -> tuple | list:
    """Return a Dataset's item as ``(x,)``, ``(x, y)`` or ``(x, y, domain)``."""
    return item if isinstance(item, tuple | list) else (item,)
