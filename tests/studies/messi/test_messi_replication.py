"""MESSI's replication: the cached last block, the information bound and the rerun."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import paper_layouts
import pytest
import torch
from pictures import make_image_folder
from safetensors.torch import load_file, save_file
from scipy.stats import entropy

from dgkit import MESSI
from dgkit.data import rotated_colored_digits
from dgkit.data.datasets import archives, registry
from dgkit.data.images import load_image_folder
from dgkit.errors import InputError
from dgkit.studies.messi import last_block

CHAPTER = "messi/replication"
WIDTH, IMAGE_SIZE, PATCH_SIZE, DEPTH = 128, 8, 4, 2
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DGKIT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def image_files(tmp_path):
    return load_image_folder(make_image_folder(tmp_path / "images"), IMAGE_SIZE).X


def save_timm_model(directory, width=WIDTH):
    """Save a random vision transformer in timm's format, and return its path as a string."""
    layers = {"patch_embed.proj": (width, 3, PATCH_SIZE, PATCH_SIZE), "norm": (width,)}
    block_layers = {
        "norm1": (width,),
        "attn.qkv": (3 * width, width),
        "attn.proj": (width, width),
        "norm2": (width,),
        "mlp.fc1": (32, width),
        "mlp.fc2": (width, 32),
    }
    for index in range(DEPTH):
        layers |= {f"blocks.{index}.{name}": shape for name, shape in block_layers.items()}
    shapes = {"cls_token": (1, 1, width), "pos_embed": (1, 5, width)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    generator = torch.Generator().manual_seed(0)
    weights = {
        name: torch.randn(shape, generator=generator) * (1 if "norm" in name else 0.1)
        for name, shape in shapes.items()
    }
    directory.mkdir()
    save_file(weights, directory / "model.safetensors")
    config = {"input_size": [3, IMAGE_SIZE, IMAGE_SIZE], "mean": MEAN, "std": STD}
    (directory / "config.json").write_text(json.dumps({"pretrained_cfg": config}))
    return str(directory)


def compute_reference_features(weights, images):
    """Compute the class token's features from the definition of a vision transformer."""

    def apply_linear(name, x):
        return x @ weights[f"{name}.weight"].flatten(1).T + weights[f"{name}.bias"]

    def apply_norm(name, x):
        variance, mean = torch.var_mean(x, dim=-1, correction=0, keepdim=True)
        standardized = (x - mean) / (variance + 1e-6).sqrt()
        return standardized * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    images = (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    patches = torch.nn.functional.unfold(images, PATCH_SIZE, stride=PATCH_SIZE).mT
    class_tokens = weights["cls_token"].expand(len(images), 1, -1)
    x = torch.cat([class_tokens, apply_linear("patch_embed.proj", patches)], dim=1)
    x = x + weights["pos_embed"]
    for prefix in (f"blocks.{index}." for index in range(DEPTH)):
        fused = apply_linear(prefix + "attn.qkv", apply_norm(prefix + "norm1", x))
        query, key, value = fused.unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = (query @ key.mT / 8).softmax(dim=-1) @ value
        x = x + apply_linear(prefix + "attn.proj", attended.transpose(1, 2).flatten(2))
        hidden = apply_linear(prefix + "mlp.fc1", apply_norm(prefix + "norm2", x))
        x = x + apply_linear(prefix + "mlp.fc2", torch.nn.functional.gelu(hidden))
    return apply_norm("norm", x)[:, 0]


def test_folded_block_matches_whole_block_in_values_and_gradients(tmp_path, image_files):
    model = last_block.cache_tokens(image_files, save_timm_model(tmp_path / "vit")).double()
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randn(3, 7, WIDTH, dtype=torch.float64, generator=generator)
    standardized = torch.nn.functional.layer_norm(tokens, [WIDTH], eps=1e-6)
    actual = model.compute_features(tokens[:, 0], standardized)
    expected = model.norm(model.block(tokens))[:, 0]
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(features.sin().sum(), list(model.parameters()))
            for features in (actual, expected)
        )
    )


def test_cached_features_match_reference_across_shards(tmp_path, image_files, monkeypatch):
    monkeypatch.setattr(last_block, "_IMAGES_PER_SHARD", 5)
    name = save_timm_model(tmp_path / "vit")
    model = last_block.cache_tokens(image_files, name)
    indices = np.random.default_rng(0).permutation(len(image_files))
    weights = load_file(f"{name}/model.safetensors")
    expected = compute_reference_features(weights, image_files[indices].load())
    assert len(model.shard_paths) == 5 and np.load(model.shard_paths[0]).dtype == np.float16
    actual = model(torch.tensor(indices)[:, None].float())
    torch.testing.assert_close(actual, expected, atol=0.01, rtol=0)


def test_cache_is_reused_until_images_or_weights_change(tmp_path, image_files, monkeypatch):
    name = save_timm_model(tmp_path / "vit")
    paths = last_block.cache_tokens(image_files, name).shard_paths
    with monkeypatch.context() as patch:
        patch.delattr(last_block, "_compute_tokens")
        assert last_block.cache_tokens(image_files, name).shard_paths == paths
    assert last_block.cache_tokens(image_files[::-1], name).shard_paths != paths
    other_name = save_timm_model(tmp_path / "other", width=64)
    assert last_block.cache_tokens(image_files, other_name).shard_paths != paths


@pytest.mark.parametrize("extra_key", ["dist_token", "blocks.0.ls1.gamma"])
def test_cache_tokens_raises_on_other_architectures(tmp_path, image_files, extra_key):
    name = save_timm_model(tmp_path / "vit")
    path = f"{name}/model.safetensors"
    weights = {key: value.clone() for key, value in load_file(path).items()}
    save_file(weights | {extra_key: torch.zeros(1)}, path)
    with pytest.raises(InputError, match="not a plain vision transformer"):
        last_block.cache_tokens(image_files, name)


def test_sampled_sources_are_nested_and_cover_the_pool():
    mnist = np.zeros((70, 1, 4, 4), np.uint8), np.arange(70) % 10

    def sample_sources(count, seed, pool_size=20):
        data = rotated_colored_digits(
            count, random_state=seed, mnist=mnist, pool_size=pool_size
        )
        return set(data.domain_names) - {5}

    samples = [sample_sources(3, seed) for seed in range(40)]
    assert set(map(len, samples)) == {3}
    assert set.union(*samples) == set(range(20)) - {5}
    assert samples[0] < sample_sources(17, 0)
    with pytest.raises(InputError, match="pool_size"):
        sample_sources(17, 0, pool_size=17)


@pytest.fixture
def chapter(run_chapter, tmp_path):
    """The chapter's variables and claims, with an empty table of scores."""
    return run_chapter(CHAPTER, scores_file=str(tmp_path / "missing.csv"))[:2]


def test_claims_are_not_run_without_scores(chapter):
    claims = chapter[1]
    assert set(claims.verdict) == {"not run"} and claims.headline.sum() == 3


def test_information_bound_matches_binary_symmetric_channel(chapter):
    estimate_information, rng = chapter[0]["estimate_information"], np.random.default_rng(0)
    strata = rng.integers(2, size=20_000)
    labels = strata ^ (rng.random(len(strata)) < 0.2)
    observed = labels ^ (rng.random(len(strata)) < 0.1)
    # I(observed; labels | strata) = H(observed | strata) - H(observed | labels).
    expected = entropy([0.26, 0.74], base=2) - entropy([0.1, 0.9], base=2)
    actual = estimate_information(observed[:, None], labels, strata, 0)
    assert actual == pytest.approx(expected, abs=0.03)
    redundant = estimate_information(strata[:, None], labels, strata, 0)
    assert redundant == pytest.approx(0, abs=0.005)


def test_target_labels_do_not_affect_selection(chapter):
    variables = chapter[0]
    sources, target = rotated_colored_digits(3, rows=300, random_state=0).hold_out(5)
    tables = [
        pd.DataFrame(
            {"method": str(weight), "target": 3, "seed": 0}
            | variables["score_fit"](
                sources, replace(target, y=y), MESSI(penalty=weight, steps=4), 0
            )
            for weight in (0, 1)
        )
        for y in (target.y, 1 - target.y)
    ]
    np.testing.assert_allclose(tables[0].accuracy, 1 - tables[1].accuracy)
    assert tables[0][["validation", "step"]].equals(tables[1][["validation", "step"]])
    runs = tables[0].assign(validation=[0.6, 0.7], accuracy=[0.9, 0.1])
    selected = variables["select_candidates"](runs, {"MESSI": ["0", "1"]})
    assert selected.candidate.tolist() == ["1"]


def test_rerun_writes_scores_and_computes_claims(run_chapter, tmp_path, monkeypatch):
    directory = make_image_folder(tmp_path / "pacs", per_cell=10)
    checksum = archives.compute_checksum(directory)
    monkeypatch.setattr(registry, "PACS", replace(registry.PACS, checksum=checksum))
    images = np.random.default_rng(0).integers(256, size=(700, 28, 28))
    paper_layouts.mnist(tmp_path / "MNIST" / "raw", images, np.arange(700) % 10)
    scores_path = tmp_path / "scores.csv"
    _, claims, tables = run_chapter(
        CHAPTER,
        rerun=True,
        scores_file=str(scores_path),
        data_dir=str(tmp_path),
        backbone=save_timm_model(tmp_path / "vit", width=64),
        repeats=2,
        pacs_steps=1,
        growth_steps=1,
        digit_count=700,
    )
    scores = pd.read_csv(scores_path)
    expected_counts = {"PACS": 11 * 3 * 2, "growth": 8 * 8 * 2}
    assert scores.experiment.value_counts().to_dict() == expected_counts
    assert (claims.verdict == "not run").sum() == 1
    assert set(tables["growth"].sources) == set(range(3, 18, 2))
    means = scores.query("experiment == 'PACS'").groupby("method").accuracy.mean()
    difference = claims["mean"]["At the authors' weights, MESSI beats ERM on PACS."]
    assert difference == pytest.approx(100 * (means["MESSI 0.01"] - means["ERM"]), abs=1e-4)
