"""The LAM replication chapter, on generated images with a small backbone."""

import numpy as np
import pandas as pd
import pytest
from pictures import save_tiny_backbone
from PIL import Image

from dgkit.companion import show
from dgkit.data import pacs
from dgkit.data.datasets import archives
from dgkit.data.datasets.registry import CIFAR10_IMAGES
from dgkit.data.images import load_image_folder

CHAPTER = "lam/replication"
PACS_DOMAINS = "art_painting", "cartoon", "photo", "sketch"


def save_images(directory, domains, class_count, image_count):
    """Save noisy JPEG images whose mean color depends on the class."""
    rng = np.random.default_rng(0)
    colors = rng.integers(128, size=(class_count, 3))
    for domain in domains:
        for label, color in enumerate(colors):
            (class_directory := directory / domain / str(label)).mkdir(parents=True)
            for index in range(image_count):
                pixels = (color + rng.integers(128, size=(8, 8, 3))).astype(np.uint8)
                Image.fromarray(pixels).save(class_directory / f"{index}.jpg")
    return directory


@pytest.fixture
def small_parameters(tmp_path, monkeypatch):
    """Replace the three data sets with generated ones, and return the chapter's parameters."""
    pacs_directory = save_images(tmp_path / "pacs", PACS_DOMAINS, 3, 5)
    cifar_directory = save_images(tmp_path / "cifar", ["train", "test"], 10, 13)
    site_directory = save_images(tmp_path / "sites", ["caltech10"], 1, 350)
    monkeypatch.setattr(
        pacs, "load_pacs", lambda size, *_: load_image_folder(pacs_directory, size)
    )
    monkeypatch.setattr(
        archives,
        "fetch_archive",
        lambda archive, _: cifar_directory if archive is CIFAR10_IMAGES else site_directory,
    )
    monkeypatch.setattr(show, "figure", lambda fig, *_, **__: show.plt.close(fig))
    monkeypatch.setenv("DGKIT_WORKERS", "1")
    monkeypatch.setenv("DGKIT_FIT_CACHE", "off")
    backbone = str(save_tiny_backbone(tmp_path / "backbone"))
    return {"backbone": backbone, "size": 32, "steps": 2, "photo_count": 100, "repeats": 2}


def test_rerun_writes_table_that_reproduces_claims(run_chapter, small_parameters, tmp_path):
    parameters = small_parameters | {"scores_file": str(tmp_path / "scores.csv")}
    variables, claims, _ = run_chapter(CHAPTER, rerun=True, **parameters)
    assert set(claims.scope) == {"reconstructed"} and claims.headline.sum() == 3

    table = pd.read_csv(tmp_path / "scores.csv")
    assert not table.method.str.endswith("penalty=0").any()
    table = table[table.target == "new sites"]
    table[["name", "value"]] = table.method.str.extract(r"(\S+) \w+=(.+)")
    unpenalized = table[table.method == "ERM+DA learning_rate=0.001"]
    table = pd.concat([table, unpenalized.assign(name="LAM", value=0)])
    ranked = table.astype({"value": float}).sort_values(
        ["validation", "value"], ascending=[False, True]
    )
    accuracies = ranked.groupby(["name", "seed"]).accuracy.first()
    (statement,) = (s for s in claims.index if s.endswith("shortcut, LAM beats ERM+DA."))
    expected_gain = 100 * (accuracies["LAM"] - accuracies["ERM+DA"]).mean()
    assert claims["mean"][statement] == pytest.approx(expected_gain)

    # Reading the table must not load the data or the backbone.
    (tmp_path / "backbone" / "config.json").unlink()
    pd.testing.assert_frame_equal(run_chapter(CHAPTER, **parameters)[1], claims)
    scores = variables["scores"]
    pd.testing.assert_index_equal(
        variables["select_candidates"](scores.assign(accuracy=-scores.accuracy)).index,
        variables["selected"].index,
    )


def test_claims_are_not_run_without_scores(run_chapter, small_parameters):
    claims = run_chapter(CHAPTER, **small_parameters)[1]
    assert set(claims.verdict) == {"not run"} and claims.headline.sum() == 3


def test_target_samples_do_not_affect_validation(run_chapter, small_parameters):
    variables = run_chapter(CHAPTER, **small_parameters | {"steps": 30})[0]
    method = variables["make_candidate"]("LAM", 1)[1]
    split = variables["make_pacs_split"]("sketch", 0)
    data, features, paired_features = variables["load_pacs_features"]()
    is_target = data.domains == "sketch"
    data.y[is_target] = np.roll(data.y[is_target], 5)
    features[is_target], paired_features[is_target] = 0, 0
    changed_split = variables["make_pacs_split"]("sketch", 0)
    assert (changed_split["test"][1] != split["test"][1]).all()
    for name in "train", "pairs", "validation":
        np.testing.assert_equal(changed_split[name], split[name])
    original, changed = (
        variables["score_candidate"](s, method, 0) for s in (split, changed_split)
    )
    assert original["validation"] == changed["validation"]


def test_shortcut_exists_only_at_training_sites(run_chapter, small_parameters):
    sample_sites = run_chapter(CHAPTER, **small_parameters)[0]["sample_sites"]
    labels = np.arange(30000) % 10
    roles = np.repeat(["train", "validation", "test"], 10000)
    sites, paired_sites = sample_sites(labels, roles, np.random.default_rng(0))
    site_sets = [set(sites[roles == role]) for role in ("train", "validation", "test")]
    assert list(map(len, site_sets)) == [50, 100, 200]
    assert len(set.union(*site_sets)) == 350 and set(paired_sites) == site_sets[0]

    def compute_majority_accuracy(site_indices, role):
        counts = pd.crosstab(site_indices[roles == role], labels[roles == role])
        return counts.max(axis=1).sum() / 10000

    assert compute_majority_accuracy(sites, "train") == pytest.approx(0.955, abs=0.01)
    assert compute_majority_accuracy(paired_sites, "train") < 0.2
    assert compute_majority_accuracy(sites, "test") < 0.2
