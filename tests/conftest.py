import os

import hypothesis
import pytest
import torch
from chapter_fixture import run_chapter  # noqa: F401

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")

os.environ |= {"DGKIT_FIT_CACHE": "off", "DGKIT_WORKERS": "1"}

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when a kernel is defined.


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param


@pytest.fixture
def batch_sizes(monkeypatch):
    """Record each training batch's size. Setting ``limit`` interrupts after that many."""
    from dgkit.neural.training.batches import TrainingData

    class Sizes(list):
        limit = None

    sizes, load_batch = Sizes(), TrainingData.load_batch

    def record_batch(data, index, progress):
        if len(sizes) == sizes.limit:
            raise KeyboardInterrupt
        sizes.append(index.size)
        return load_batch(data, index, progress)

    monkeypatch.setattr(TrainingData, "load_batch", record_batch)
    return sizes


@pytest.fixture(scope="module")
def browser():
    from dgkit.companion.site.chromium import launch_chromium

    with launch_chromium() as browser:
        yield browser
