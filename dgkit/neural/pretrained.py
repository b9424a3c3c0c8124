"""Pretrained image backbones, from Hugging Face or from a local directory."""

import copy
import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from tqdm import tqdm

from dgkit.data.paths import DataDir, get_data_directory
from dgkit.errors import InputError
from dgkit.ops.modes import use_default_modes

DEFAULT_BACKBONE = "microsoft/resnet-50"

REVISIONS = {
    DEFAULT_BACKBONE: "34c2154c194f829b11125337b98c8f5f9965ff19",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "microsoft/resnet-18": "65a5785d9156231087c481e0c7dd33a5ff6f7e3e",
    "timm/deit_small_patch16_224.fb_in1k": "91327a9c99f98fe6b524cd4d397b7226b80e1365",
}
"""The Hugging Face commits of the models that the book uses. Other models use ``main``."""

# A classifier's checkpoint has no weights for ViT's pooler, so the class token is used.
_NO_POOLER_OPTIONS = {"add_pooling_layer": False}
_VARIABLE_SIZE_OPTIONS = {"interpolate_pos_encoding": True}
FAMILIES: dict[str, tuple[str, dict, dict]] = {
    "resnet": ("ResNetModel", {}, {}),
    "regnet": ("RegNetModel", {}, {}),
    "convnext": ("ConvNextModel", {}, {}),
    "vit": ("ViTModel", _NO_POOLER_OPTIONS, _VARIABLE_SIZE_OPTIONS),
    "deit": ("DeiTModel", _NO_POOLER_OPTIONS, _VARIABLE_SIZE_OPTIONS),
    "dinov2": ("Dinov2Model", {}, {}),
    "clip": ("CLIPVisionModel", {}, _VARIABLE_SIZE_OPTIONS),
}
"""For each ``model_type``: the class name, and its loading and forward keyword arguments."""


class Pretrained(nn.Module):
    """A pretrained backbone that maps images in [0, 1] to features ``(n, width)``.

    It applies the model's own normalization, and takes grayscale or RGB images
    ``(n, channels, height, width)`` of any size. Pass it as ``backbone=`` to fine-tune a
    copy, with a learning rate such as 5e-5.

    Parameters
    ----------
    name : str or Path
        A model on Hugging Face, which is downloaded once, or a directory that
        ``save_pretrained`` wrote, with its ``preprocessor_config.json``. It must be a
        ResNet, RegNet, ConvNeXt, ViT, DeiT, DINOv2 or CLIP. No code that comes with a model
        is run.
    freeze_batch_norm : bool
        In training, keep batch norm's pretrained statistics. Its scale and shift are still
        trained.
    data_dir : path, optional
        ``name`` is first looked up in its subdirectory ``backbones``. By default,
        ``$DGKIT_DATA``.

    Attributes
    ----------
    model : transformers.PreTrainedModel
        The wrapped model.
    width : int
        The number of features: a convolutional network's pooled last layer, or a
        transformer's class token.
    """

    mean: Tensor
    std: Tensor

    @use_default_modes()
    def __init__(
        self,
        name: str | Path = DEFAULT_BACKBONE,
        *,
        freeze_batch_norm: bool = True,
        data_dir: DataDir = None,
    ):
        super().__init__()
        self.name, self.freeze_batch_norm = str(name), freeze_batch_norm
        self.model, self._options, scaling = load_transformers_model(
            self.name, _read_vision_model, data_dir
        )
        for key, values in scaling.items():
            self.register_buffer(key, torch.tensor(values).float().view(-1, 1, 1))
        config = self.model.config
        self.width: int = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or x.shape[1] not in (1, 3) or not x.is_floating_point():
            raise InputError(
                f"{self.name} needs floats of shape (n, 1 or 3 channels, height, width), "
                f"not {x.dtype} of shape {tuple(x.shape)}."
            )
        # Noise may push a training view out of range. The trainer's first call is in eval mode.
        if not self.training and (x.min() < -0.5 or x.max() > 1.5):
            raise InputError(
                f"{self.name} normalizes pixels itself, and needs them from 0 to 1. These "
                f"range from {x.min():.3g} to {x.max():.3g}."
            )
        x = (x.to(self.mean.dtype).expand(-1, 3, -1, -1) - self.mean) / self.std
        # cuDNN's bfloat16 convolutions are fastest with the channels last.
        is_mixed = x.is_cuda and torch.is_autocast_enabled()
        layout = torch.channels_last if is_mixed else torch.contiguous_format
        output = self.model(x.contiguous(memory_format=layout), **self._options)
        pooled = output.pooler_output
        return output.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.freeze_batch_norm:
            for module in self.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        return self

    @use_default_modes()
    def for_inference(self) -> Self:
        """Return a faster inference-only copy, with batch norms folded into convolutions."""
        fused = copy.deepcopy(self).eval().requires_grad_(False)
        for layer in fused.modules():
            if isinstance(layer, nn.ReLU):
                layer.inplace = True
            match (
                getattr(layer, "convolution", None),
                getattr(layer, "normalization", None),
            ):
                case nn.Conv2d() as convolution, nn.BatchNorm2d() as norm:
                    layer.convolution = fuse_conv_bn_eval(convolution, norm)
                    layer.normalization = nn.Identity()
        # Only here: with the channels last, torch 2.13 crashes in the gradient of a narrow
        # strided 1 × 1 convolution on some CPUs.
        fused.model.to(memory_format=torch.channels_last)
        return fused

    def fingerprint(self) -> str:
        """Return a hash of the configuration, weights and trainability, without the name."""
        config = self.model.config.to_dict()
        for ignored_key in ("_name_or_path", "transformers_version"):
            config.pop(ignored_key, None)
        is_trainable = [weight.requires_grad for weight in self.parameters()]
        description = json.dumps(
            [config, self.freeze_batch_norm, is_trainable], sort_keys=True
        )
        digest = hashlib.sha256(description.encode())
        for weights in self.state_dict().values():
            digest.update(weights.cpu().contiguous().numpy().tobytes())
        return digest.hexdigest()

    def __repr__(self) -> str:
        return f"Pretrained({self.name!r}, freeze_batch_norm={self.freeze_batch_norm})"


def load_transformers_model(name: str, read: Callable, data_dir: DataDir = None) -> Any:
    """Call ``read(transformers, source, local_files_only=, revision=)``, with one-line errors.

    If ``name`` is not a directory, it is looked up in ``backbones/`` under ``data_dir`` or
    ``$DGKIT_DATA``, then in Hugging Face's cache, and only then on its hub.
    """
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            "Pretrained backbones need the transformers package. Run pip install "
            '"transformers>=5", or pip install ".[pretrained]" in a clone of dgkit.'
        ) from error
    from safetensors import SafetensorError

    directory = Path(name).expanduser()
    is_local = directory.exists() or directory.is_absolute() or name.startswith(".")
    data_directory = get_data_directory(data_dir)
    if not is_local and data_directory and (data_directory / "backbones" / name).is_dir():
        directory, is_local = data_directory / "backbones" / name, True
    if is_local and not (directory / "config.json").is_file():
        raise InputError(
            f"{directory} must be a directory with a config.json, from save_pretrained."
        )
    source, revision = str(directory) if is_local else name, REVISIONS.get(name, "main")
    with _silence_transformers(transformers), torch.random.fork_rng([]):
        try:
            try:  # A cached model needs no network, and does not change.
                return read(transformers, source, local_files_only=True, revision=revision)
            except OSError:
                if is_local:
                    raise
            with tqdm(desc=f"Downloading {name}", bar_format="{desc}", leave=False):
                return read(transformers, source, local_files_only=False, revision=revision)
        except InputError:
            raise
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            remedy = (
                ""
                if is_local
                else " Check the name, such as microsoft/resnet-50. If this machine is "
                "offline, copy the model's directory here and pass its path."
            )
            reason = str(error).strip().splitlines()[0].rstrip(".")
            raise InputError(
                f"Cannot load the backbone {name}: {reason}.{remedy}"
            ) from error


def _read_vision_model(
    transformers: Any, name: str, **hub_options: bool | str
) -> tuple[Any, dict, dict]:
    """Return the model, its forward keyword arguments, and its pixel mean and std."""

    def read_config(filename: str) -> dict:
        missing = Path(name).is_dir() and not Path(name, filename).is_file()
        path = (
            None
            if missing
            else transformers.utils.cached_file(name, filename, **hub_options)
        )
        if path is None:
            raise OSError(f"it has no {filename}")
        return json.loads(Path(path).read_bytes())

    family = read_config("config.json").get("model_type", "unknown")
    family = family.removesuffix("_vision_model")
    if family not in FAMILIES:
        raise InputError(
            f"{name} is a model of type {family}. A backbone must be one of: "
            f"{', '.join(FAMILIES)}, in the format of transformers."
        )
    preprocessing = read_config("preprocessor_config.json")
    if not preprocessing.get("do_normalize", True):
        preprocessing = {"image_mean": 0, "image_std": 1}
    if not {"image_mean", "image_std"} <= preprocessing.keys():
        raise InputError(
            f"{name}'s preprocessor_config.json lacks image_mean or image_std."
        )
    # A class named here, unlike AutoModel, cannot be replaced by code from the model.
    class_name, load_options, forward_options = FAMILIES[family]
    model, loading_info = getattr(transformers, class_name).from_pretrained(
        name, dtype=torch.float32, output_loading_info=True, **load_options, **hub_options
    )
    if missing := sorted(k for k in loading_info["missing_keys"] if "num_batches" not in k):
        raise InputError(
            f"{name} lacks {len(missing)} of its weights, such as {missing[0]}, which "
            "would be left random."
        )
    return (
        model,
        forward_options,
        {"mean": preprocessing["image_mean"], "std": preprocessing["image_std"]},
    )


@contextmanager
def _silence_transformers(transformers: Any) -> Iterator[None]:
    """Suppress progress bars, and the warning about a checkpoint's unused classifier."""
    loggers = [logging.getLogger(name) for name in ("transformers", "huggingface_hub")]
    transformers_logging = transformers.logging
    levels, had_progress_bars = (
        [logger.level for logger in loggers],
        transformers_logging.is_progress_bar_enabled(),
    )
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if had_progress_bars:
            transformers_logging.enable_progress_bar()
