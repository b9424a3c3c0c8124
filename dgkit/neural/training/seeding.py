"""Context managers that seed the global random generators and restore their state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from dgkit.ops.devices import CPU


def get_torch_generators(device: torch.device) -> dict[str, torch.Generator]:
    """Return the default generators of the CPU and of ``device``, by device type."""
    generators = {"cpu": torch.default_generator}
    if device.type == "cuda":
        torch.cuda.init()
        gpu_index = torch.cuda.current_device() if device.index is None else device.index
        generators["cuda"] = torch.cuda.default_generators[gpu_index]
    return generators


@contextmanager
def use_torch_seed(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's generators for the CPU and ``device``, and restore them on exit."""
    saved_states = [
        (generator, generator.get_state())
        for generator in get_torch_generators(device).values()
    ]
    try:
        for generator, _ in saved_states:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in saved_states:
            generator.set_state(state)


@contextmanager
def use_global_seed(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, which a Dataset may use."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        with use_torch_seed(seed):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
