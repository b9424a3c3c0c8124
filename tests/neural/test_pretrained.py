import json
import logging
import pickle
import re
import shutil
import sys

import numpy as np
import pytest
import torch
import transformers
from pictures import MEAN, STD, make_image_folder, save_tiny_backbone
from PIL import Image
from safetensors.torch import load_file, save_file
from simulated_gpu import simulate_gpu
from toybook import ROOT

from dgkit import ERM
from dgkit.data.augment import RandAugment
from dgkit.data.image_files import ImageFiles
from dgkit.data.images import load_image_folder
from dgkit.data.photo_views import PhotoViews
from dgkit.errors import InputError
from dgkit.neural import feature_cache
from dgkit.neural.feature_cache import cached_features
from dgkit.neural.pretrained import FAMILIES, REVISIONS, Pretrained

IMAGES = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def resnet(tmp_path):
    return save_tiny_backbone(tmp_path / "resnet")


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("DGKIT_CACHE", str(tmp_path / "cache"))
    return load_image_folder(make_image_folder(tmp_path / "images"), 16)


@pytest.fixture
def forward_batch_sizes(monkeypatch):
    """The sizes of the batches that ``cached_features`` passes to a backbone."""
    sizes, compute_features = [], feature_cache._compute_features
    monkeypatch.setattr(
        feature_cache,
        "_compute_features",
        lambda m, x: sizes.append(len(x)) or compute_features(m, x),
    )
    return sizes


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", FAMILIES)
def test_pretrained_features_match_classifier_input(tmp_path, family):
    backbone = pickle.loads(pickle.dumps(Pretrained(save_tiny_backbone(tmp_path, family))))
    name = json.loads((tmp_path / "config.json").read_text())["architectures"][0]
    reference = getattr(transformers, name).from_pretrained(tmp_path).eval()
    mean, std = (torch.tensor(values)[:, None, None] for values in (MEAN, STD))
    if family == "clip":
        expected = reference((IMAGES - mean) / std).pooler_output
    else:
        recorded = []
        reference.classifier.register_forward_pre_hook(lambda _, x: recorded.extend(x))
        reference((IMAGES - mean) / std)
        expected = recorded[0].flatten(1)[
            :, :16
        ]  # DINOv2's also receives the mean patch token.
    torch.testing.assert_close(backbone(IMAGES), expected)
    torch.testing.assert_close(backbone.for_inference()(IMAGES), expected)
    assert backbone(torch.rand(2, 1, 48, 48)).shape == (2, backbone.width) == (2, 16)


def test_for_inference_folds_batch_norm_in_a_copy(resnet):
    model = Pretrained(resnet, freeze_batch_norm=False).train()
    model(IMAGES)
    folded = model.for_inference()
    assert model.training and all(weight.requires_grad for weight in model.parameters())
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(IMAGES), model.eval()(IMAGES))


@pytest.mark.parametrize("frozen", [True, False])
def test_fine_tuning_updates_copy_of_backbone(resnet, data, frozen):
    backbone = Pretrained(resnet, freeze_batch_norm=frozen)
    model = ERM(backbone=backbone, steps=40, batch_size=6, validation=0, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(data.X, data.y, data.domains)))
    before = Pretrained(resnet).state_dict()
    after = model.network_.features.module.state_dict()
    changed = {
        key.split(".")[-1] for key in before if not torch.equal(before[key], after[key])
    }
    assert "weight" in changed and ("running_mean" in changed) != frozen
    torch.testing.assert_close(backbone.state_dict(), before)
    shutil.rmtree(resnet)
    assert model.score(data.X, data.y) == 1


def test_loading_is_silent_and_preserves_global_state(tmp_path, capfd):
    save_tiny_backbone(tmp_path, "vit")
    capfd.readouterr()
    state, level = torch.get_rng_state(), logging.getLogger("transformers").level
    Pretrained(tmp_path)
    assert capfd.readouterr() == ("", "")
    assert torch.equal(state, torch.get_rng_state())
    assert logging.getLogger("transformers").level == level
    assert transformers.logging.is_progress_bar_enabled()


def test_pretrained_does_not_run_model_code(resnet):
    (resnet / "mine.py").write_text("raise SystemExit('This ran.')")
    update_json(
        resnet / "config.json", auto_map={"AutoModel": "mine.A", "AutoConfig": "mine.B"}
    )
    assert Pretrained(resnet).width == 16
    update_json(resnet / "config.json", model_type="mine")
    with pytest.raises(
        InputError, match=r"of type mine\. A backbone must be one of: resnet"
    ):
        Pretrained(resnet)


def test_pretrained_raises_on_invalid_directory(resnet):
    def assert_raises_one_line(message):
        with pytest.raises(InputError, match=message) as caught:
            Pretrained(resnet)
        assert "\n" not in str(caught.value)

    weights = resnet / "model.safetensors"
    save_file({k: v for k, v in load_file(weights).items() if "embedder" not in k}, weights)
    assert_raises_one_line("lacks 5 of its weights")
    weights.write_bytes(weights.read_bytes()[:999])
    assert_raises_one_line("Cannot load the backbone")
    (resnet / "preprocessor_config.json").write_text("{}")
    assert_raises_one_line("lacks image_mean")
    (resnet / "preprocessor_config.json").unlink()
    assert_raises_one_line(r"it has no preprocessor_config\.json")
    shutil.rmtree(resnet)
    assert_raises_one_line(r"must be a directory with a config\.json")


def test_pretrained_loads_from_hub_cache_offline(tmp_path, monkeypatch):
    repository, commit = tmp_path / "models--someone--tiny", "a" * 40
    save_tiny_backbone(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert Pretrained("someone/tiny").width == 16
    with pytest.raises(InputError, match=r"Check the name.*offline"):
        Pretrained("someone/else")


def test_pinned_revision_is_loaded_after_main_moves(tmp_path, monkeypatch):
    repository = tmp_path / "models--microsoft--resnet-50"
    pinned = save_tiny_backbone(repository / "snapshots" / REVISIONS["microsoft/resnet-50"])
    save_tiny_backbone(repository / "snapshots" / ("a" * 40), seed=1)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert Pretrained(data_dir=tmp_path).fingerprint() == Pretrained(pinned).fingerprint()


def test_pretrained_prefers_data_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    save_tiny_backbone(tmp_path / "backbones" / "microsoft" / "resnet-50")
    assert Pretrained(data_dir=tmp_path).width == 16
    monkeypatch.setenv("DGKIT_DATA", str(tmp_path))
    assert Pretrained().width == 16


def test_checkpoint_key_depends_on_backbone_content(resnet, data, tmp_path):
    def fit_and_count_checkpoints(backbone):
        directory = tmp_path / "checkpoints"
        model = ERM(backbone=backbone, steps=1, checkpoint_dir=directory, random_state=0)
        model.fit(data.X, data.y, data.domains)
        return len(list(directory.glob("*.pt")))

    assert fit_and_count_checkpoints(Pretrained(resnet)) == 1
    assert (
        fit_and_count_checkpoints(Pretrained(shutil.copytree(resnet, tmp_path / "copy")))
        == 1
    )
    assert fit_and_count_checkpoints(Pretrained(resnet, freeze_batch_norm=False)) == 2
    assert fit_and_count_checkpoints(Pretrained(resnet).requires_grad_(False)) == 3


def test_pretrained_raises_install_hint_without_transformers(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r'pip install "\.\[pretrained\]"'):
        Pretrained()


def test_pretrained_raises_on_invalid_pixels(resnet):
    for X in (255 * IMAGES, (IMAGES - 0.5) / 0.25):
        with pytest.raises(InputError, match="needs them from 0 to 1"):
            ERM(backbone=Pretrained(resnet), steps=1).fit(X, [0, 1, 0], [0, 0, 0])
    with pytest.raises(InputError, match="1 or 3 channels"):
        Pretrained(resnet)(torch.rand(2, 4, 8, 8))


def test_cached_features_are_reused_after_renaming(
    resnet, data, forward_batch_sizes, tmp_path
):
    expected = Pretrained(resnet)(data.X.load()).detach()
    index = [7, 2, 7, 20]
    np.testing.assert_allclose(
        cached_features(data.X[index], resnet), expected[index], atol=1e-5
    )
    np.testing.assert_allclose(cached_features(data.X, resnet), expected, atol=1e-5)
    assert forward_batch_sizes == [3, 21]
    moved = load_image_folder((tmp_path / "images").rename(tmp_path / "moved"), 16)
    actual = cached_features(moved.X, resnet.rename(tmp_path / "renamed"))
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert (
        forward_batch_sizes == [3, 21]
        and len(list((tmp_path / "moved").rglob("*.*"))) == 24
    )


def test_cached_features_invalidates_on_input_change(
    resnet, data, forward_batch_sizes, monkeypatch
):
    files, recorded = data.X[:1], []

    def is_new(files=files, **options):
        features = cached_features(files, resnet, **options)
        new = not any(np.allclose(features, old) for old in recorded)
        recorded.append(features)
        return new

    assert is_new() and not is_new(seed=1)
    assert is_new(ImageFiles(files.paths, 32))
    assert is_new(augment=PhotoViews()) and is_new(augment=PhotoViews(), seed=1)
    assert is_new(augment=PhotoViews(grey=1))
    Image.new("RGB", (16, 16), "red").save(files.paths[0])
    assert is_new()
    save_tiny_backbone(resnet, seed=1)
    assert is_new()
    update_json(resnet / "preprocessor_config.json", image_mean=[0, 0, 0])
    assert is_new()
    update_json(resnet / "config.json", hidden_act="gelu")
    assert is_new()
    monkeypatch.setattr(feature_cache, "FORMAT", feature_cache.FORMAT + 1)
    assert not is_new() and len(forward_batch_sizes) == len(recorded) - 1


def test_cached_view_depends_only_on_image_and_seed(resnet, data, tmp_path):
    model, state = Pretrained(resnet), torch.get_rng_state()
    all_features = cached_features(data.X, model, augment=RandAugment())
    shutil.rmtree(tmp_path / "cache")
    subset_features = cached_features(data.X[[9, 4]], model, augment=RandAugment())
    np.testing.assert_allclose(subset_features, all_features[[9, 4]], atol=1e-5)
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(InputError, match="augment must be one of"):
        cached_features(data.X, model, augment=lambda x: x)


def test_cached_features_recomputes_only_missing_or_corrupt_shards(
    resnet, data, forward_batch_sizes, monkeypatch, tmp_path
):
    model, compute_features = Pretrained(resnet), feature_cache._compute_features

    def compute_or_interrupt(model, x):
        if len(forward_batch_sizes) == 2:
            raise KeyboardInterrupt
        return compute_features(model, x)

    monkeypatch.setattr(feature_cache, "_IMAGES_PER_SHARD", 10)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(feature_cache, "_compute_features", compute_or_interrupt)
        cached_features(data.X, model)
    first = next((tmp_path / "cache").rglob("*.npz"))
    features = cached_features(data.X, model)
    assert forward_batch_sizes == [10, 10, 4]
    content = first.read_bytes()
    for damaged in (b"", content[:500], content[:1200] + b"oops" + content[1204:]):
        first.write_bytes(damaged)
        np.testing.assert_array_equal(cached_features(data.X, model), features)
    assert forward_batch_sizes[3:] == [10, 10, 10]


def test_cached_features_raises_on_unwritable_cache(resnet, data, tmp_path):
    (tmp_path / "cache").write_text("A file is in the way.")
    with pytest.raises(InputError, match=r"Cannot write to .* Set DGKIT_CACHE"):
        cached_features(data.X, resnet)


def test_cached_features_raises_on_images_smaller_than_patch(data, tmp_path):
    model = Pretrained(save_tiny_backbone(tmp_path / "next", "convnext"))
    model.model.embeddings.patch_embeddings.stride = (16, 16)
    with pytest.raises(InputError, match="failed on images of size 16"):
        cached_features(data.X, model)


def test_manual_examples_run(tmp_path, monkeypatch, capsys):
    make_image_folder(tmp_path / "my-images", ["paint", "photo", "sketch"])
    save_tiny_backbone(tmp_path / "backbones" / "microsoft" / "resnet-50")
    for name in ("DGKIT_DATA", "DGKIT_CACHE"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "book" / "images.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    exec(code.replace("batch_size=96, workers=4", "batch_size=4, steps=2"), {})
    assert capsys.readouterr().out == "1.0\n"


def test_cached_features_from_gpu_are_not_reused_on_cpu(data, resnet, forward_batch_sizes):
    with simulate_gpu():
        gpu_features = cached_features(data.X, resnet, device="cuda")
    gpu_image_count = sum(forward_batch_sizes)
    np.testing.assert_allclose(cached_features(data.X, resnet, device="cpu"), gpu_features)
    assert sum(forward_batch_sizes) == 2 * gpu_image_count > 0
