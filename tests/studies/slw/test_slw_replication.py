"""The SLW replication chapter, on generated images and a tiny backbone."""

import numpy as np
import pandas as pd
import pytest
import torch
from pictures import make_image_folder, save_tiny_backbone
from PIL import Image

from dgkit.companion import show
from dgkit.data import DomainData
from dgkit.data.datasets import archives

CHAPTER = "slw/replication"


@pytest.fixture(autouse=True)
def skip_rendering(monkeypatch):
    monkeypatch.setattr(show, "figure", lambda fig, *_: show.plt.close(fig))


@pytest.fixture
def variables(run_chapter, tmp_path):
    """Return the chapter's variables after a run without scores."""
    return run_chapter(CHAPTER, scores_file=str(tmp_path / "missing.csv"), steps=6)[0]


def make_features():
    """Return feature groups in which feature 0 is a unique sample identifier."""
    sizes = {"clean": 300, "noisy": 100, "novel": 30, "control": 10}
    sizes |= {"clean test": 20, "noisy test": 20}
    rng, features, offset = np.random.default_rng(0), {}, 0
    for name, size in sizes.items():
        X, indices = rng.normal(size=(size, 3, 4)).astype(np.float32), np.arange(size)
        X[:, :, 0] = (offset + indices[:, None]) / 512
        domains = np.resize(["photo", "amazon", "caltech10"], size)
        features[name], offset = DomainData(X, indices % 2, domains), offset + size
    return features


def test_rerun_writes_scores_that_reproduce_claims(run_chapter, tmp_path, monkeypatch):
    make_image_folder(tmp_path / "cifar-10-images", ["train", "test"], per_cell=24)
    make_image_folder(tmp_path / "office-caltech-images", ["amazon", "caltech10"])
    make_image_folder(tmp_path / "pacs", ["photo"], ["dog", "house"], per_cell=12)
    monkeypatch.setattr(archives, "fetch_archive", lambda item, _: tmp_path / item.folder)
    parameters = {
        "backbone": str(save_tiny_backbone(tmp_path / "backbone")),
        "scores_file": str(tmp_path / "scores.csv"),
    } | {"size": 32, "steps": 3, "repeats": 2}
    variables, claims, _ = run_chapter(CHAPTER, rerun=True, **parameters)

    group_sizes = {name: len(data) for name, data in variables["load_features"]().items()}
    # Four of the 12 dog images are exact copies of Amazon images.
    assert group_sizes == {
        **{"clean": 36, "noisy": 12, "novel": 28, "control": 8},
        **{"clean test": 48, "noisy test": 48},
    }
    means = pd.read_csv(parameters["scores_file"]).groupby("variant").FPR95.mean()
    assert len(means) == 11 and set(claims.scope) == {"reduced"}
    assert claims[claims.headline]["mean"].iloc[0] == pytest.approx(
        100 * (means["SLW, authors' recipe"] - means["SCONE"]), abs=1e-4
    )
    monkeypatch.delattr(archives.ImageFiles, "load")
    pd.testing.assert_frame_equal(run_chapter(CHAPTER, **parameters)[1], claims)


def test_claims_are_not_run_without_scores(run_chapter, tmp_path):
    claims = run_chapter(CHAPTER, scores_file=str(tmp_path / "missing.csv"))[1]
    assert set(claims.verdict) == {"not run"} and claims.headline.sum() == 3


def test_split_is_disjoint_and_has_published_proportions(variables):
    features = make_features()
    labeled, is_validation, wild, test_sets = variables["split_features"](features, 0)
    arrays = [labeled.X, wild, *(data.X for data in test_sets.values())]
    identifiers = [set(X[:, 0, 0]) for X in arrays]
    assert len(set.union(*identifiers)) == sum(map(len, identifiers))
    component_sizes = [
        np.isin(wild[:, 0, 0], features[name].X[:, 0, 0]).sum()
        for name in ("clean", "noisy", "novel")
    ]
    assert component_sizes == [80, 100, 20]
    assert np.bincount(is_validation).tolist() == [200, 20]


@pytest.mark.parametrize("name", ["SCONE", "SLW, factor 4"])
def test_fit_ignores_test_samples_and_wild_labels(variables, name):
    estimator, models = next(iter(variables["methods"][name].values())), []
    fit_method, features = variables["fit_method"], make_features()

    def record_fit(*arguments):
        models.append(fit_method(*arguments))
        return models[-1]

    variables["fit_method"] = record_fit
    changed = {
        key: DomainData(
            data.X if key in ("noisy", "novel") else -data.X, 1 - data.y, data.domains
        )
        for key, data in features.items()
        if key != "clean"
    }
    for groups in (features, features | changed):
        variables["score_method"](groups, estimator, 0)
    np.testing.assert_array_equal(
        *(model.features(features["novel"].X) for model in models)
    )
    assert models[0].threshold_ == models[1].threshold_


def test_sample_cached_views_pairs_distinct_views_of_one_sample(variables):
    batch = torch.arange(900.0).view(300, 1, 3, 1)
    views = variables["sample_cached_views"](torch.cat([batch, batch]))
    first, second = views[:, 0, 0, 0].chunk(2)
    assert torch.equal(first // 3, torch.arange(300.0)) and torch.equal(
        first // 3, second // 3
    )
    pairs = set(zip((first % 3).tolist(), (second % 3).tolist(), strict=True))
    assert pairs == {(i, j) for i in range(3) for j in range(3) if i != j}


def test_save_images_uses_jpeg_quality_of_cifar_files(variables, tmp_path):
    (path,) = variables["save_images"](
        np.zeros((1, 3, 32, 32)), tmp_path / "images", ".jpg"
    )
    with Image.open(path) as image:
        # The first row of the luminance quantization table in the CIFAR-10 files.
        assert image.quantization[0][:8] == [8, 6, 5, 8, 12, 20, 26, 31]
