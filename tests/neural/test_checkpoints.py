import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from problems import make_domain_blobs
from torch import nn
from torch.utils.data import Dataset, Subset

from dgkit import neural
from dgkit.data.augment import GaussianNoise
from dgkit.errors import InputError
from dgkit.neural import ERM, LAM
from dgkit.neural.training.checkpoints import TrainingState
from dgkit.neural.wild import WildClassifier
from dgkit.sets import SetCover

X, Y, DOMAINS = make_domain_blobs(240)
BASE_PARAMS = {
    "steps": 12,
    "checkpoints": 4,
    "batch_size": 32,
    "random_state": 1,
    "device": "cpu",
}
METHODS = [
    (ERM, {"optimizer": "nesterov", "learning_rate": 0.9}),
    (neural.DANN, {"optimizer": "adam", "views": GaussianNoise(0.5)}),
    (neural.GroupDRO, {}),
    (neural.IRM, {}),
    (neural.EQRM, {}),
    (neural.SharpDRO, {}),
    (neural.MESSI, {"weighting": "random", "iterations": 3}),
    (neural.SCONE, {"warmup": 0.6, "optimizer": "sgd"}),
    (neural.SLW, {"finetune": 3}),
    (LAM, {"augment": GaussianNoise(0.5)}),
    (SetCover, {"recall": 0.7, "calibration": "paper"}),
]


class Interrupted(Exception): ...


class CountingDataset(Dataset):
    def __init__(self, values, noise=0.0):
        self.values, self.noise, self.read_count = values, noise, 0

    def __len__(self):
        return len(self.values)

    def __getitem__(self, i):
        self.read_count += 1
        return self.values[i] + (self.noise and self.noise * torch.randn(5).numpy())


def fit_model(method=ERM, samples=X, y=Y, fit_params=None, **params):
    wild = {"wild": X + 1} if issubclass(method, WildClassifier) else {}
    return method(**BASE_PARAMS | params).fit(
        samples, y, DOMAINS, **wild | (fit_params or {})
    )


def assert_same_fit(first, second):
    weights = [model.network_.state_dict() for model in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    pd.testing.assert_frame_equal(first.history_, second.history_, check_exact=True)
    assert first.best_step_ == second.best_step_


def fit_with_interruptions(monkeypatch, *args, **params):
    """Interrupt and restart the fit after every save. Return the model and saved steps."""
    save, saved_steps = TrainingState.save, []

    def save_and_interrupt(state, path):
        save(state, path)
        saved_steps.append(state.step)
        raise Interrupted

    with monkeypatch.context() as patch:
        patch.setattr(TrainingState, "save", save_and_interrupt)
        for _ in range(9):
            try:
                return fit_model(*args, **params), saved_steps
            except Interrupted:
                torch.rand(3)
    raise AssertionError("The fit makes no progress.")


@pytest.mark.parametrize(
    "method, params", METHODS, ids=lambda v: getattr(v, "__name__", "")
)
def test_resumed_fit_equals_uninterrupted_fit(method, params, tmp_path, monkeypatch):
    backbone = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.2))
    params = params | {"backbone": backbone}
    resumed, saved_steps = fit_with_interruptions(
        monkeypatch, method, checkpoint_dir=tmp_path, **params
    )
    assert saved_steps[:4] == [3, 6, 9, 12] and len(saved_steps) <= 5
    expected = fit_model(method, **params)
    assert_same_fit(resumed, expected)
    for name in ("multipliers_", "thresholds_", "threshold_"):
        np.testing.assert_array_equal(getattr(resumed, name, 0), getattr(expected, name, 0))


def test_fit_resumes_after_process_is_killed(tmp_path, monkeypatch):
    script = (
        "import os, sys, test_checkpoints as t\n"
        f"State = t.{TrainingState.__name__}; record = State.record_metrics\n"
        "State.record_metrics = lambda s, metrics: (\n"
        "    os.kill(os.getpid(), 9) if metrics['step'] == 9 else record(s, metrics))\n"
        "t.fit_model(t.LAM, t.CountingDataset(t.X), augment=t.add_noise, "
        "checkpoint_dir=sys.argv[1])"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run([sys.executable, "-c", script, tmp_path], env=env)
    assert process.returncode == -signal.SIGKILL
    resumed, saved_steps = fit_with_interruptions(
        monkeypatch, LAM, CountingDataset(X), augment=add_noise, checkpoint_dir=tmp_path
    )
    assert saved_steps == [9, 12]
    assert_same_fit(resumed, fit_model(LAM, augment=add_noise))


NOISE_STD = 0.3


def add_noise(x):
    return x + NOISE_STD * torch.randn_like(x)


def test_checkpoint_path_depends_on_data_and_params(tmp_path, monkeypatch):
    changed, layer = X.copy(), nn.Linear(5, 4)
    layer.pattern = re.compile("a")  # It can be reduced only through copyreg.
    changed[117, 2] += 1e-9
    variants = [
        {},
        {"samples": changed},
        {"samples": CountingDataset(X)},
        {"samples": CountingDataset(changed)},
        {"samples": Subset(CountingDataset(X), range(239, -1, -1))},
        {"y": np.roll(Y, 1)},
        {"steps": 2},
        {"random_state": 2},
        {"backbone": layer},
        {"backbone": nn.Linear(5, 4)},
        {"backbone": nn.Sequential(layer, nn.Dropout(0.1))},
        {"backbone": nn.Sequential(layer, nn.Dropout(0.2))},
        {"schedule": lambda progress: 1 - progress},
        {"schedule": lambda progress: 1 + progress},
        *({"schedule": lambda progress, k=k: k} for k in (1, 2)),
        {"method": neural.GroupDRO},
        *({"method": LAM, "fit_params": {"pairs": samples}} for samples in (X, changed)),
        *(
            {"method": neural.SCONE, "fit_params": {"wild": samples}}
            for samples in (X, changed)
        ),
        *({"method": LAM, "augment": GaussianNoise(std)} for std in (1, 2)),
        {"method": LAM, "augment": add_noise},
    ]
    mtimes = {}
    for count, variant in enumerate(2 * variants, 1):
        fit_model(**{"checkpoint_dir": tmp_path, "steps": 1} | variant)
        new_mtimes = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
        assert (
            len(new_mtimes) == min(count, len(variants))
            and mtimes.items() <= new_mtimes.items()
        )
        mtimes = new_mtimes
    fit_model(checkpoint_dir=str(tmp_path), steps=1, progress=False, workers=1)
    assert set(tmp_path.iterdir()) == set(mtimes)
    monkeypatch.setitem(globals(), "NOISE_STD", 0.4)
    fit_model(LAM, augment=add_noise, checkpoint_dir=tmp_path, steps=1)
    assert len(list(tmp_path.iterdir())) == len(mtimes) + 1


def test_checkpoint_key_supports_annotated_classes(tmp_path):
    @dataclass
    class Schedule:
        factor: float

        def __call__(self, progress: float) -> float:
            return self.factor

    for factor in (1.0, 0.5, 1.0):
        fit_model(schedule=Schedule(factor), checkpoint_dir=tmp_path, steps=1)
    assert len(list(tmp_path.iterdir())) == 2


def test_checkpoint_key_does_not_read_dataset_with_fingerprint(tmp_path):
    class FingerprintedDataset(CountingDataset):
        def fingerprint(self):
            return "blobs"

    baseline, checkpointed = FingerprintedDataset(X), FingerprintedDataset(X)
    assert_same_fit(
        fit_model(samples=baseline),
        fit_model(samples=checkpointed, checkpoint_dir=tmp_path),
    )
    assert baseline.read_count == checkpointed.read_count


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "damaged"),
        (
            lambda path: torch.save({"format": 1, "code": Interrupted()}, path),
            "not a checkpoint",
        ),
        (lambda path: torch.save({"format": 2}, path), "has format 2"),
        (lambda path: torch.save({"format": 1, "name": "other"}, path), "another fit"),
    ],
)
def test_fit_raises_on_invalid_checkpoint_and_keeps_it(corrupt, message, tmp_path):
    fit_model(checkpoint_dir=tmp_path, steps=1)
    (path,) = tmp_path.iterdir()
    corrupt(path)
    content = path.read_bytes()
    with pytest.raises(InputError, match=f"{path.name}.*{message}"):
        fit_model(checkpoint_dir=tmp_path, steps=1)
    assert path.read_bytes() == content


def test_fit_raises_on_unusable_checkpoint_dir(tmp_path):
    with pytest.raises(InputError, match="random_state"):
        fit_model(checkpoint_dir=tmp_path, random_state=None)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"must be a (folder|directory)"):
        fit_model(checkpoint_dir=tmp_path / "file")


@pytest.mark.parametrize("method", [ERM, LAM, neural.SCONE])
def test_workers_read_batches_without_changing_result(method):
    def fit_and_count_reads(workers):
        samples, pairs = CountingDataset(X), CountingDataset(X + 0.01)
        fit_params = {"pairs": pairs, "paired": Y > 0} if method is LAM else {}
        model = fit_model(
            method, samples, fit_params=fit_params, workers=workers, checkpoints=2
        )
        return model, samples.read_count, pairs.read_count

    (serial_model, *serial_reads), (parallel_model, *parallel_reads) = (
        fit_and_count_reads(0),
        fit_and_count_reads(2),
    )
    assert_same_fit(serial_model, parallel_model)
    if method is not neural.SCONE:
        assert serial_reads[0] - parallel_reads[0] >= 12 * 32
    if method is LAM:
        assert serial_reads[1] - parallel_reads[1] > 12 * 16


def test_random_dataset_resumes_with_any_worker_count(tmp_path, monkeypatch):
    params = {"samples": CountingDataset(X, noise=0.5), "checkpoints": 2}
    resumed, _ = fit_with_interruptions(
        monkeypatch, workers=1, checkpoint_dir=tmp_path, **params
    )
    assert_same_fit(resumed, fit_model(workers=2, **params))


def test_worker_error_message_has_no_traceback():
    model = fit_model(samples=CountingDataset(X), workers=1, steps=1)
    with pytest.raises(
        InputError, match=r"^The Dataset returned samples with NaN or infinity.$"
    ):
        model.predict(CountingDataset(np.vstack([X[:3], np.full((8200, 5), np.nan)])))
