"""SLW at paper scale, for a few steps on small copies of its data."""

import numpy as np
import paper_layouts
import pytest
import torch
from chapter_runs import InProcessChapter
from torch import nn
from torch.utils.data import TensorDataset

from dgkit import SLW
from dgkit.data.datasets.wild_cifar import wild_cifar
from dgkit.errors import InputError
from dgkit.runtime.hashing import compute_digest
from dgkit.studies.scale import Scale
from dgkit.studies.slw import methods
from dgkit.studies.slw.experiment import CifarLoader, fit_wild


@pytest.fixture(autouse=True)
def checkpoint_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("DGKIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "checkpoints"


def build_linear_backbone():
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(3 * 8 * 8, 8))


def test_wild_chapter_raises_on_missing_data_before_training(
    tmp_path, monkeypatch, batch_sizes
):
    with pytest.raises(InputError, match=f"is missing: expected {tmp_path}"):
        InProcessChapter(monkeypatch, "slw/wild", data_dir=str(tmp_path))
    assert not batch_sizes


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"search": True}, "search is for book scale"),
        ({"data": "table.csv"}, "data is for book scale"),
        ({"novel_class": "a"}, "require data"),
        ({"extra_methods": "dgkit:Missing"}, "Cannot import the method"),
    ],
)
def test_wild_chapter_raises_on_invalid_parameters(values, message, monkeypatch):
    with pytest.raises(InputError, match=message):
        InProcessChapter(monkeypatch, "slw/wild", **values)


def test_wild_chapter_runs_on_cifar(tmp_path, monkeypatch, checkpoint_dir):
    paper_layouts.cifar(tmp_path, per_batch=100)
    monkeypatch.setattr(methods, "WideResNet", build_linear_backbone)
    monkeypatch.setattr(methods, "PhotoViews", lambda **_: torch.fliplr)
    run = InProcessChapter(monkeypatch, "slw/wild", data_dir=str(tmp_path))
    assert run.scopes() == {"reduced", "not run"}
    assert run.scopes(plan=Scale("paper")) == {"reconstructed", "not run"}
    recipe = run.names["runs"].query("method.str.contains('recipe')")
    svhn = "Trained on CIFAR-10, SLW rejects nearly all of SVHN."
    assert run.claims()[svhn]["mean"] == pytest.approx(recipe.FPR95.mean())
    assert run.claims(corruption="haze")[svhn]["verdict"] == "not run"
    # Variants that differ only after training share it: three of SLW, and two other mixtures.
    assert len(list(checkpoint_dir.glob("SLW-*"))) == (3 + 2) * 2
    assert len(list(checkpoint_dir.glob("NoveltyERM-*"))) == 2 * 2


def test_cifar_loader_key_depends_on_file_contents(tmp_path):
    paper_layouts.cifar(tmp_path, per_batch=20)
    loader, path = (
        CifarLoader("gaussian_noise", str(tmp_path), False),
        tmp_path / "CIFAR-10-C/gaussian_noise.npy",
    )
    digests = [compute_digest(loader), compute_digest(loader)]
    np.save(path, 255 - np.load(path))
    assert digests[0] == digests[1] != compute_digest(loader)


def test_wide_resnet_resumes_to_same_fine_tuned_model(tmp_path, batch_sizes):
    paper_layouts.cifar(tmp_path, per_batch=20)
    task = wild_cifar(data_dir=tmp_path, random_state=0, complete=False)
    scale = Scale("paper", 2)
    model = methods.make_wild_methods(scale)["SLW"].set_params(
        **methods.get_fine_tuning_params(scale)
    )
    model.set_params(batch_size=2, wild_batch_size=2, finetune_batch_size=4, checkpoints=2)
    batch_sizes.limit = 1
    with pytest.raises(KeyboardInterrupt):
        fit_wild(model, task)
    batch_sizes.limit = None
    resumed = fit_wild(model, task).features(task.test.X[:4])
    assert batch_sizes == [20, 20, 4, 4] and resumed.shape == (4, 128)
    reloaded = fit_wild(model, task).features(task.test.X[:4])
    assert len(batch_sizes) == 4 and np.array_equal(reloaded, resumed)
    uncached = fit_wild(model.set_params(checkpoint_dir=None), task)
    np.testing.assert_array_equal(uncached.features(task.test.X[:4]), resumed)


def test_wild_samples_get_same_views_and_are_prefetched():
    X = torch.tensor(np.random.default_rng(0).normal(size=(40, 3))).float()
    y, view_sizes = np.arange(40) % 2, []

    def record_views(x):
        view_sizes.append(len(x))
        return x

    class RecordingDataset(TensorDataset):
        def __getitem__(self, index):
            reads.append(index)  # A worker appends to its own copy.
            return super().__getitem__(index)

    results = []
    for workers in 0, 1:
        reads, params = [], {"batch_size": 8, "wild_batch_size": 6, "checkpoints": 1}
        model = SLW(steps=3, views=record_views, workers=workers, random_state=0, **params)
        results.append((model.fit(X, y, wild=RecordingDataset(X)).features(X), len(reads)))
    assert view_sizes == 6 * [8, 6] and results[0][1] - results[1][1] == 3 * 6
    np.testing.assert_array_equal(results[0][0], results[1][0])
