"""Tests of the WILDS loaders, and of the augmentations and networks used with them."""

import json

import numpy as np
import pytest
import torch
import wilds_layouts as layouts
from pictures import save_tiny_backbone

from dgkit.data.datasets.camera_traps import Animals, Distracted, Pasted
from dgkit.data.stains import STAIN_MATRIX, StainJitter
from dgkit.data.wilds import LAYOUTS, load_wilds
from dgkit.errors import InputError
from dgkit.neural.convnets import DenseNet
from dgkit.neural.training.seeding import use_torch_seed
from dgkit.runtime.hashing import compute_digest
from dgkit.studies.setcover.text_features import WordMeans


def load_small_wilds(name, root):
    return load_wilds(name, root, 16, complete=False)


def decode_index(pixel):
    return round(255 * float(pixel[0])) + 256 * round(255 * float(pixel[1]))


def decode_indices(data):
    return [decode_index(data.X[index][:, 0, 0]) for index in range(len(data))]


def test_load_wilds_camelyon17_holds_out_two_hospitals(tmp_path):
    layouts.camelyon17(tmp_path)
    wilds = load_small_wilds("camelyon17", tmp_path)
    assert decode_indices(wilds.data) == list(range(40))
    assert wilds.data.y.tolist() == ([0] * 4 + [1] * 4) * 5
    actual = {
        s: (wilds.split(s).domain_names, len(wilds.split(s)))
        for s in set(wilds.metadata.split)
    }
    assert actual == {
        "train": ([0, 3, 4], 18),
        "id_val": ([0, 3, 4], 6),
        "val": ([1], 8),
        "test": ([2], 8),
    }
    assert wilds.metadata.patient[0] == "004"
    with pytest.raises(InputError, match=r"Unknown split of camelyon17_v1.0 'id_test'"):
        wilds.split("id_test")


def test_load_wilds_fmow_splits_by_year_and_counts_sequestered_rows(tmp_path):
    cases = [
        ("seq", "2010-01-01T00:00:00Z", "PER", None, None),
        ("train", "2012-12-31T23:59:59Z", "PER", "train", "Americas 2012"),
        ("train", "2013-01-01T00:00:00Z", "NAM", "unused", "Africa 2013"),
        ("val", "2002-06-01T10:00:00.125Z", "NAM", "id_val", "Africa 2002"),
        ("seq", "2017-01-01T00:00:00Z", "PER", None, None),
        ("val", "2013-01-01T00:00:00Z", "KO-", "val", "Other 2013"),
        ("val", "2016-01-01T00:00:00Z", "ATA", "unused", "Other 2016"),
        ("test", "2011-01-01T00:00:00Z", "PER", "id_test", "Americas 2011"),
        ("test", "2015-12-31T23:59:59Z", "PER", "unused", "Americas 2015"),
        ("test", "2016-01-01T00:00:00Z", "PER", "test", "Americas 2016"),
    ]
    layouts.fmow(tmp_path, [(case[0], "zoo", *case[1:3]) for case in cases])
    wilds = load_small_wilds("fmow", tmp_path)
    assert decode_indices(wilds.data) == [1, 2, 3, 5, 6, 7, 8, 9]
    actual = zip(wilds.metadata.split, wilds.data.domains, strict=True)
    assert list(actual) == [case[3:] for case in cases if case[3]]


def test_load_wilds_amazon_keeps_text_and_drops_unused_rows(tmp_path):
    texts = ["NA", "", 'say "no",\nthen', "dropped", "12", "wild"]
    rows = zip([0, 1, 2, -1, 3, 13], "aabbcc", [1, 2, 3, 4, 5, 5], texts, strict=True)
    directory = layouts.amazon(tmp_path, list(rows))
    wilds = load_wilds("amazon", tmp_path)
    assert wilds.data.X.text.tolist() == [text for text in texts if text != "dropped"]
    assert wilds.data.y.tolist() == [1, 2, 3, 5, 5]
    assert wilds.metadata.split.tolist() == [
        "train",
        "val",
        "id_val",
        "test",
        "extra_unlabeled",
    ]
    assert wilds.split("test").domains.tolist() == ["c"]
    (directory / "splits" / "user.csv").write_text("split\n0\n")
    with pytest.raises(InputError, match=r"has 6 reviews, and splits/user.csv 1"):
        load_wilds("amazon", tmp_path)


@pytest.mark.parametrize("name", LAYOUTS)
def test_load_wilds_error_names_missing_path(name, tmp_path):
    directory = tmp_path / LAYOUTS[name].folder
    with pytest.raises(InputError, match=f"^.* is missing: expected {directory}.$"):
        load_wilds(name, tmp_path)
    directory.mkdir()
    with pytest.raises(InputError, match=f"^{directory}/.*csv is missing.*$"):
        load_wilds(name, tmp_path)


def test_load_wilds_raises_on_corrupt_copy(tmp_path):
    directory = layouts.camera_traps(tmp_path)
    with pytest.raises(InputError, match="found 14 images, expected 129,809"):
        load_wilds("iwildcam", tmp_path)
    wilds = load_small_wilds("iwildcam", tmp_path)
    (directory / "megadetector_results.json").write_text("[]")
    with pytest.raises(InputError, match="not a MegaDetector results file"):
        Animals(wilds, "train")
    (directory / "megadetector_results.json").unlink()
    with pytest.raises(InputError, match=r"missing: expected .*megadetector_results.json"):
        Animals(wilds, "train")
    (directory / "train" / "0003-abc.jpg").unlink()
    with pytest.raises(InputError, match=r"lacks 1 of its images, such as .*0003-abc.jpg"):
        load_small_wilds("iwildcam", tmp_path)
    (directory / "metadata.csv").write_text("split,y\ntrain,0\n")
    with pytest.raises(
        InputError, match=r"does not match the WILDS format.*location_remapped"
    ):
        load_small_wilds("iwildcam", tmp_path)


def test_pasted_uses_empty_training_images_of_same_cameras(tmp_path):
    directory = layouts.camera_traps(tmp_path)
    boxes = json.loads((directory / "megadetector_results.json").read_text())
    boxes["images"][12]["max_detection_conf"] = 0.5
    (directory / "megadetector_results.json").write_text(json.dumps(boxes))
    pasted = Pasted(Animals(load_small_wilds("iwildcam", tmp_path), "train", "id_val"))
    assert np.flatnonzero(pasted.paired).tolist() == [2, 3, 4, 5, 6, 7, 10, 11, 13]

    def sample_index_pairs(index, first, last):
        with use_torch_seed(0):
            return {
                (decode_index(x[first]), decode_index(x[last]))
                for x in (pasted[index].movedim(0, -1) for _ in range(60))
            }

    # Samples 0 and 1 are camera 0's empty images, and 8 and 9 are camera 1's.
    assert sample_index_pairs(7, (0, 0), (0, -1)) == {(7, 0), (7, 1), (0, 7), (1, 7)}
    assert sample_index_pairs(3, (0, 8), (-1, 8)) == {(3, 0), (3, 1), (3, 8), (3, 9)}
    before = compute_digest(pasted)
    layouts.save_image(directory / "instance_masks" / "0007-abc.png", (0, 0, 0))
    assert compute_digest(pasted) != before


def test_distracted_places_other_species_of_same_split_behind(tmp_path):
    layouts.camera_traps(tmp_path)
    animals = Animals(load_small_wilds("iwildcam", tmp_path), "train", "id_val")
    images, y = Distracted(animals, 0), animals.data.y
    assert ((images.distractors < 0) == (y == 0)).all() and (images.distractors != y).all()
    visible_count = 0
    for index in np.flatnonzero(y):
        layer, original = images.layer(index), animals.data.X[index]
        distractor_index = decode_index(layer[:3, layer[3] > 0.9][:, 0])
        assert (y[distractor_index], animals.split[distractor_index]) == (
            images.distractors[index],
            animals.split[index],
        )
        changed = (images[index] != original).any(dim=0)
        assert not changed[animals.mask(index)[0] == 1].any() and changed.sum() <= 8 * 8
        visible_count += changed.any()
    assert visible_count > 8
    assert torch.equal(images[0], animals.data.X[0])
    assert (
        compute_digest(images)
        == compute_digest(Distracted(animals, 0))
        != compute_digest(Distracted(animals, 1))
    )


def test_stain_jitter_samples_gain_and_offset_per_stain_and_image(device):
    x = 0.02 + 0.1 * torch.rand(200, 3, 4, 4, dtype=torch.float64, device=device)
    torch.testing.assert_close(StainJitter(0)(x), x)

    def compute_concentrations(images):
        density = -np.log(255 * images.flatten(2).cpu().numpy())
        return np.linalg.solve(np.transpose(STAIN_MATRIX), density).reshape(600, 16)

    fits = [
        np.polyfit(a, b, 1, full=True)
        for a, b in zip(
            compute_concentrations(x),
            compute_concentrations(StainJitter(0.1)(x)),
            strict=True,
        )
    ]
    assert max(fit[1][0] for fit in fits) < 1e-10
    changes = np.array([fit[0] for fit in fits]) - [1, 0]
    np.testing.assert_allclose(np.abs(changes).max(axis=0), 0.1, atol=3e-3)
    assert np.abs(np.corrcoef(changes.reshape(200, 6).T) - np.eye(6)).max() < 0.3


def test_densenet_121_has_published_size():
    network = DenseNet().eval()
    classifier = 1024 * 1000 + 1000
    assert sum(weight.numel() for weight in network.parameters()) + classifier == 7_978_856
    assert sum(isinstance(m, torch.nn.Conv2d) for m in network.modules()) + 1 == 121
    assert network(torch.rand(2, 3, 96, 96)).shape == (2, 1024)


def test_word_means_averages_word_embeddings(tmp_path):
    good, bad, book, _ = layouts.save_tiny_bert(tmp_path / "bert")
    actual = WordMeans(tmp_path / "bert")(
        ["Good book good", "", "bad " * 510 + "good", "book"]
    )
    np.testing.assert_allclose(
        actual, [(2 * good + book) / 3, 0 * good, bad, book], atol=1e-6
    )
    with pytest.raises(InputError, match="not a language model"):
        WordMeans(save_tiny_backbone(tmp_path / "resnet"))
    for file in (tmp_path / "bert").glob("tokenizer*"):
        file.unlink()
    with pytest.raises(InputError, match="no tokenizer"):
        WordMeans(tmp_path / "bert")
