"""Train only the last block of a vision transformer, on input tokens that are cached on disk."""

import io
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, gelu, layer_norm, linear
from tqdm import tqdm

from dgkit.data.image_files import ImageFiles
from dgkit.data.paths import DataDir, get_cache_directory
from dgkit.errors import InputError
from dgkit.neural.pretrained import load_transformers_model
from dgkit.ops.devices import disable_tf32, resolve_device
from dgkit.runtime.files import write_atomically
from dgkit.runtime.hashing import compute_digest

FORMAT = 1
"""Increment when the layout or the values of the cached tokens change."""

_EPSILON = 1e-6
_HEAD_WIDTH = 64
_IMAGES_PER_SHARD = 128
_TORCH_NAMES = {
    "attn.qkv.": "self_attn.in_proj_",
    "attn.proj.": "self_attn.out_proj.",
    "mlp.fc1.": "linear1.",
    "mlp.fc2.": "linear2.",
    "norm1.": "norm1.",
    "norm2.": "norm2.",
}
"""For each layer of a timm block, its prefix in ``nn.TransformerEncoderLayer``."""


class LastBlock(nn.Module):
    """A backbone that maps image indices ``(n, 1)`` to the class token's final features.

    Only the class token's output is needed. So its query is multiplied into the key weights,
    and the tokens are averaged before the value projection. The result equals that of the
    whole block, and no token but the class token is multiplied by a weight matrix.

    Parameters
    ----------
    block : nn.TransformerEncoderLayer
        The last block, with ``norm_first=True``, GELU and no dropout.
    norm : nn.LayerNorm
        The normalization after it.
    shard_paths : sequence of Path
        The files of :func:`cache_tokens`. They are memory-mapped, so processes share them.
    """

    def __init__(
        self,
        block: nn.TransformerEncoderLayer,
        norm: nn.LayerNorm,
        shard_paths: Sequence[Path],
    ):
        super().__init__()
        self.block, self.norm, self.shard_paths = block, norm, list(map(str, shard_paths))

    def forward(self, indices: Tensor) -> Tensor:
        batches = indices.flatten().long().split(_IMAGES_PER_SHARD)
        return torch.cat([self.compute_features(*self._read_tokens(b)) for b in batches])

    def compute_features(self, class_token: Tensor, standardized: Tensor) -> Tensor:
        """Return features ``(n, width)`` from the block's input.

        ``class_token`` has shape ``(n, width)``. ``standardized`` has all tokens, the class
        token first, after layer normalization without its scale and shift.
        """
        block, attention = self.block, self.block.self_attn
        scale, shift, head_shape = block.norm1.weight, block.norm1.bias, (-1, _HEAD_WIDTH)
        query_weight, key_weight, value_weight = attention.in_proj_weight.chunk(3)
        query_bias, _, value_bias = attention.in_proj_bias.chunk(3)
        query = linear(block.norm1(class_token), query_weight, query_bias)
        # The key bias and `shift` add one constant to all scores, which the softmax cancels.
        folded_query = torch.einsum(
            "nhd,hdw->nhw",
            query.unflatten(1, head_shape) / _HEAD_WIDTH**0.5,
            key_weight.unflatten(0, head_shape),
        )
        scores = (folded_query * scale).contiguous() @ standardized.mT
        pooled = scores.softmax(dim=2) @ standardized * scale + shift
        values = torch.einsum("nhw,hdw->nhd", pooled, value_weight.unflatten(0, head_shape))
        x = class_token + attention.out_proj(values.flatten(1) + value_bias)
        return self.norm(x + block.linear2(gelu(block.linear1(block.norm2(x)))))

    def _read_tokens(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        locations = (divmod(index, _IMAGES_PER_SHARD) for index in indices.tolist())
        rows = [_open_shard(self.shard_paths[shard])[row] for shard, row in locations]
        tokens = torch.from_numpy(np.stack(rows)).to(indices.device).float()
        return tokens[:, 0], tokens[:, 1:]


def cache_tokens(files: ImageFiles, name: str, data_dir: DataDir = None) -> LastBlock:
    """Cache the last block's input for each image in float16, and return that block.

    An interrupted call resumes. DeiT-S needs 152 kB for each image.

    Parameters
    ----------
    files : ImageFiles
        The images, which are resized to the model's input size. Index i is ``files[i]``.
    name : str
        A plain vision transformer in timm's format with 64 units per attention head, such as
        ``timm/deit_small_patch16_224.fb_in1k``, or a directory with its files.
    data_dir : path, optional
        As for :class:`~dgkit.neural.pretrained.Pretrained`.
    """
    weights, config = load_transformers_model(name, _read_timm_model, data_dir)
    device = resolve_device("auto")
    model_key = compute_digest([weights, config, device.type])
    depth = sum(key.endswith("attn.qkv.weight") for key in weights)
    *frozen_blocks, last_block = (_build_block(weights, index) for index in range(depth))
    encoder = nn.Sequential(*frozen_blocks).to(device)
    files, paths = ImageFiles(files.paths, config["input_size"][-1]), []
    starts = range(0, len(files), _IMAGES_PER_SHARD)
    for start in tqdm(starts, "Tokens", unit="shard", leave=False, delay=2):
        shard = files[start : start + _IMAGES_PER_SHARD]
        key = compute_digest([model_key, shard.fingerprint()])[:32]
        paths.append(get_cache_directory() / "tokens" / f"v{FORMAT}" / f"{key}.npy")
        if not paths[-1].exists():
            batches = shard.load().to(device).split(4 if device.type == "cpu" else 64)
            tokens = [_compute_tokens(x, encoder, weights, config) for x in batches]
            np.save(content := io.BytesIO(), torch.cat(tokens).numpy())
            write_atomically(paths[-1], content.getvalue(), is_resumable=True)
    norm = nn.LayerNorm(len(weights["norm.weight"]), _EPSILON)
    norm.load_state_dict({key: weights[f"norm.{key}"] for key in ("weight", "bias")})
    return LastBlock(last_block, norm, paths)


def _read_timm_model(transformers: Any, name: str, **hub_options: Any) -> tuple[dict, dict]:
    """Return the weights, and the configuration of the preprocessing."""
    from safetensors.torch import load_file

    config_path, weights_path = (
        transformers.utils.cached_file(name, filename, **hub_options)
        for filename in ("config.json", "model.safetensors")
    )
    weights = load_file(weights_path) if weights_path else {}
    # These prefixes exclude variants with a distillation token, registers or layer scale.
    prefixes = {"cls_token", "pos_embed", "patch_embed", "blocks", "norm"}
    if {key.split(".")[0] for key in weights} - {"head"} != prefixes or any(
        key.endswith("gamma") for key in weights
    ):
        raise InputError(f"{name} is not a plain vision transformer in timm's format.")
    return weights, json.loads(Path(config_path).read_bytes())["pretrained_cfg"]


def _build_block(weights: dict[str, Tensor], index: int) -> nn.TransformerEncoderLayer:
    hidden_size, width = weights[f"blocks.{index}.mlp.fc1.weight"].shape
    block = nn.TransformerEncoderLayer(
        width, width // _HEAD_WIDTH, hidden_size, dropout=0, activation="gelu",
        layer_norm_eps=_EPSILON, batch_first=True, norm_first=True, device="meta",
    )  # fmt: skip
    state = {
        torch_name + suffix: weights[f"blocks.{index}.{timm_name}{suffix}"].clone()
        for timm_name, torch_name in _TORCH_NAMES.items()
        for suffix in ("weight", "bias")
    }
    block.load_state_dict(state, assign=True)
    return block


@torch.no_grad()
@disable_tf32()
def _compute_tokens(
    images: Tensor, encoder: nn.Module, weights: dict[str, Tensor], config: dict
) -> Tensor:
    """Return the class token followed by all standardized tokens, on the CPU in float16."""
    mean, std = images.new_tensor([config["mean"], config["std"]])[..., None, None]
    kernel, bias, class_token, positions = (
        weights[key].to(images.device)
        for key in (
            "patch_embed.proj.weight",
            "patch_embed.proj.bias",
            "cls_token",
            "pos_embed",
        )
    )
    patches = conv2d((images - mean) / std, kernel, bias, kernel.shape[-1]).flatten(2).mT
    x = encoder(
        torch.cat([class_token.expand(len(images), -1, -1), patches], 1) + positions
    )
    standardized = layer_norm(x, x.shape[-1:], eps=_EPSILON)
    return torch.cat([x[:, :1], standardized], dim=1).half().cpu()


@cache
def _open_shard(path: str) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))
