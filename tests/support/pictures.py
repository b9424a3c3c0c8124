"""Tiny image folders and tiny random backbones, for the tests of anything that reads them."""

import json

import numpy as np
from PIL import Image

from dgkit.neural.pretrained import FAMILIES
from dgkit.neural.training.seeding import use_torch_seed

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]

_CNN = {"hidden_sizes": [8, 16], "depths": [1, 1], "embedding_size": 8}
_TRANSFORMER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "image_size": 32,
    "patch_size": 8,
}
_CONFIGS = {
    "resnet": _CNN,
    "regnet": _CNN | {"groups_width": 4},
    "convnext": _CNN | {"num_stages": 2},
}


def make_image_folder(root, domains="abc", classes=("ant", "bee"), per_cell=4, side=16):
    """``root/domain/class/N.png``. A class is a color, and a domain a brightness."""
    rng = np.random.default_rng(0)
    colors = rng.uniform(0, 140, (len(classes), 3))
    for domain_index, domain in enumerate(domains):
        for color, name in zip(colors, classes, strict=True):
            (root / domain / name).mkdir(parents=True)
            for number in range(per_cell):
                pixels = color + 5 * domain_index + rng.uniform(0, 60, (side, side, 3))
                image = Image.fromarray(pixels.astype(np.uint8))
                image.save(root / domain / name / f"{number}.png")
    return root


def save_tiny_backbone(directory, family="resnet", seed=0):
    """Save a random model with 16 features, as a classifier's checkpoint where there is one."""
    import transformers

    name = FAMILIES[family][0]
    if family != "clip":
        name = name.replace("Model", "ForImageClassification")
    model_class = getattr(transformers, name)
    with use_torch_seed(seed):
        model = model_class(model_class.config_class(**_CONFIGS.get(family, _TRANSFORMER)))
    model.save_pretrained(directory)
    scaling = {"image_mean": MEAN, "image_std": STD}
    (directory / "preprocessor_config.json").write_text(json.dumps(scaling))
    return directory
