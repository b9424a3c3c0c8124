"""``workers`` with Datasets as users define them, under each start method."""

import json
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
from problems import make_domain_blobs

from dgkit import ERM

# As in a notebook: a class and a lambda in __main__, and no __main__ guard.
SCRIPT = """
import json, multiprocessing, os, pathlib, sys
import psutil, torch, dgkit

multiprocessing.set_start_method(sys.argv[1])

class Samples(torch.utils.data.Dataset):
    transform = staticmethod(lambda index: torch.tensor([index % 2, index / 40]))

    def __len__(self):
        return 40

    def __getitem__(self, index):
        pathlib.Path(f"{os.getpid()}.pid").touch()
        return self.transform(index), index % 2, index % 3

losses = [
    dgkit.ERM(steps=12, checkpoints=4, workers=count, random_state=0)
    .fit(Samples()).history_.loss.tolist()
    for count in (0, 1)
]
pids = {int(path.stem) for path in pathlib.Path().glob("*.pid")} - {os.getpid()}
print(json.dumps([losses, [psutil.pid_exists(pid) for pid in pids]]))
"""


@pytest.mark.parametrize("start_method", ["forkserver", "spawn"])
def test_workers_start_once_per_fit_and_exit(start_method, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    process = subprocess.run(
        [sys.executable, "script.py", start_method],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path), "TQDM_DISABLE": "1"},
        capture_output=True,
        text=True,
    )
    assert (process.returncode, process.stderr) == (0, "")
    (serial_losses, worker_losses), is_worker_running = json.loads(process.stdout)
    assert worker_losses == serial_losses
    assert is_worker_running == [False]
    assert not list(tmp_path.glob("dgkit-dataset-*"))


def test_unpicklable_dataset_is_read_in_process_with_a_warning():
    X, y, domains = make_domain_blobs()
    dataset = torch.utils.data.TensorDataset(torch.tensor(X))
    expected = ERM(steps=4, checkpoints=1, random_state=0).fit(dataset, y, domains)
    dataset.lock = threading.Lock()
    with pytest.warns(UserWarning, match="cannot be pickled"):
        actual = ERM(steps=4, checkpoints=1, random_state=0, workers=2).fit(
            dataset, y, domains
        )
    np.testing.assert_array_equal(actual.history_.loss, expected.history_.loss)
