import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

from dgkit.data import background_digits
from dgkit.data.augment import (
    OPERATIONS,
    BackgroundSwap,
    ColumnSwap,
    GaussianNoise,
    RandAugment,
    RandomAffine,
    affine_warp,
    apply_operations,
)
from dgkit.errors import InputError


def make_images(n_samples=6, channels=3, height=30, width=44):
    pixels = np.random.default_rng(0).integers(
        30, 220, (n_samples, channels, height, width)
    )
    return torch.tensor(pixels / 255, dtype=torch.float32)


@given(st.integers(0, 10**6))
def test_affine_warp_matches_scipy_with_per_sample_parameters(seed):
    x = make_images(3, 1, 9, 14).double()
    parameters = np.random.default_rng(seed).uniform(-1, 1, (6, 3)).T * [
        180,
        3,
        3,
        0.4,
        0.4,
        0.4,
    ]
    angle, shift_x, shift_y, size, shear_x, shear_y = torch.tensor(parameters).T
    warped = affine_warp(x, angle, (shift_x, shift_y), 1 + size, (shear_x, shear_y))
    for index, (angle, shift_x, shift_y, size, shear_x, shear_y) in enumerate(parameters):
        cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
        # SciPy's coordinates are (down, right).
        forward = (
            np.array([[cos, -sin], [sin, cos]])
            @ [[1, shear_y], [0, 1]]
            @ [[1, 0], [shear_x, 1]]
        )
        inverse, center = np.linalg.inv((1 + size) * forward), np.array([4, 6.5])
        offset = center - inverse @ (center + np.array([shift_y, shift_x]))
        expected = ndimage.affine_transform(
            x[index, 0], inverse, offset, order=1, mode="grid-constant"
        )
        np.testing.assert_allclose(warped[index, 0], expected, atol=1e-9)


def transform_with_pillow(image, shear_x=0, shear_y=0, shift_x=0, shift_y=0):
    coefficients = (
        1,
        -shear_x,
        shear_x * image.height / 2 - shift_x,
        -shear_y,
        1,
        shear_y * image.width / 2 - shift_y,
    )
    return image.transform(image.size, Image.Transform.AFFINE, coefficients)


PILLOW_OPERATIONS = {
    "shear x": lambda image, level: transform_with_pillow(image, shear_x=0.3 * level),
    "shear y": lambda image, level: transform_with_pillow(image, shear_y=0.3 * level),
    "shift x": lambda image, level: transform_with_pillow(
        image, shift_x=int(150 / 331 * image.width * level)
    ),
    "shift y": lambda image, level: transform_with_pillow(
        image, shift_y=int(150 / 331 * image.height * level)
    ),
    "rotate": lambda image, level: image.rotate(30 * level),
    "brightness": lambda image, level: ImageEnhance.Brightness(image).enhance(
        1 + 0.9 * level
    ),
    "colour": lambda image, level: ImageEnhance.Color(image).enhance(1 + 0.9 * level),
    "contrast": lambda image, level: ImageEnhance.Contrast(image).enhance(1 + 0.9 * level),
    "sharpness": lambda image, level: ImageEnhance.Sharpness(image).enhance(
        1 + 0.9 * level
    ),
    "posterise": lambda image, level: ImageOps.posterize(image, 8 - round(4 * abs(level))),
    "solarise": lambda image, level: ImageOps.solarize(image, 255 * (1 - abs(level))),
    "autocontrast": lambda image, level: ImageOps.autocontrast(image),
    "equalise": lambda image, level: ImageOps.equalize(image),
    "identity": lambda image, level: image,
}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("level", [0.3, -0.7])
def test_apply_operations_matches_pillow(level, channels, device):
    x, operation_indices = make_images(14, channels), torch.arange(14).flip(0)
    levels = torch.full((14,), level, device=device)
    augmented = apply_operations(x.to(device), operation_indices.to(device), levels).cpu()
    for before, after, operation_index in zip(x, augmented, operation_indices, strict=True):
        name = OPERATIONS[operation_index]
        pixels = (255 * before).round().byte().permute(1, 2, 0).squeeze().numpy()
        expected = np.asarray(PILLOW_OPERATIONS[name](Image.fromarray(pixels), level))
        errors = np.abs(255 * after.permute(1, 2, 0).squeeze().numpy() - expected)
        # Pillow rounds down, and nearest-neighbor interpolation may break ties differently.
        tolerance = 0.01 if name in ("posterise", "solarise", "equalise") else 1.5
        assert (errors > tolerance).mean() <= (0.005 if operation_index < 5 else 0), name


@pytest.mark.parametrize("augment", [RandAugment(), RandomAffine()])
@pytest.mark.parametrize("shape", [(3, 8, 12), (1, 2, 2), (5, 1, 7)])
def test_image_augmentations_preserve_shape_and_range(augment, shape, device):
    x = make_images(100, *shape).to(device)
    x[::2] = 0.5
    augmented = augment(x)
    assert augmented.shape == x.shape and augmented.device == x.device
    assert augmented.min() >= 0 and augmented.max() <= 1


@pytest.mark.parametrize(
    "augment", [RandAugment(), RandomAffine(), GaussianNoise(), ColumnSwap([0])]
)
def test_augmentations_are_seeded_per_sample_and_do_not_modify_input(augment, device):
    x = make_images(2).repeat(30, 1, 1, 1).to(device)
    before, results = x.clone(), []
    for copy in (augment, pickle.loads(pickle.dumps(augment))):
        torch.manual_seed(1)
        results.append(copy(x))
    assert torch.equal(*results) and torch.equal(x, before)
    assert len(results[0][::2].unique(dim=0)) > 1
    assert not torch.equal(augment(x), results[0])


def test_gaussian_noise_and_column_swap_distributions():
    torch.manual_seed(0)
    x = torch.randn(4000, 3) * torch.tensor([1, 100, 1])
    noise = GaussianNoise(0.2)(x) - x
    np.testing.assert_allclose(noise.std(dim=0), [0.2, 20, 0.2], rtol=0.06)
    swapped = ColumnSwap([1, -1])(x)
    assert (
        torch.equal(swapped[:, 0], x[:, 0]) and (swapped != x)[:, 1].float().mean() > 0.99
    )
    assert torch.equal(swapped[:, 1:].unique(dim=0), x[:, 1:].unique(dim=0))


def test_background_swap_keeps_foreground_and_samples_backgrounds(device):
    x, mask = make_images(60).to(device), (make_images(60, 1) > 0.5).float().to(device)
    scenes = np.full((2, 3, 30, 44), 255, np.uint8) * np.uint8([0, 1])[:, None, None, None]
    background = BackgroundSwap(scenes)(x, mask) - mask * x
    brightness = background.amax(dim=(1, 2, 3), keepdim=True)
    assert brightness.unique().tolist() == [0, 1]
    assert torch.equal(background, (brightness * (1 - mask)).expand_as(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: RandAugment()(255 * x), "from 0 to 1"),
        (lambda x: RandAugment(magnitude=31), "magnitude"),
        (lambda x: RandomAffine()(x.flatten(1)), "needs images"),
        (lambda x: ColumnSwap([3])(x), "columns"),
        (lambda x: BackgroundSwap(x)(x), "needs a mask"),
        (lambda x: BackgroundSwap(x)(x, 255 * x[:, :1]), r"in \[0, 1\]"),
        (lambda x: BackgroundSwap(x[..., 1:])(x, x[:, :1]), "backgrounds have the shape"),
        (lambda x: BackgroundSwap(255 * x)(x, x[:, :1]), "uint8"),
    ],
)
def test_augmentations_raise_on_invalid_input(call, message):
    with pytest.raises(InputError, match=message):
        call(make_images())


@pytest.mark.parametrize("distractor", [False, True])
def test_background_digits_shortcut_only_in_training_domains(distractor):
    digits = background_digits(0.8, distractor, random_state=0)
    for scenes in (digits.train, digits.familiar):
        assert np.mean(scenes.data.domains == scenes.data.y) == pytest.approx(
            0.82, abs=0.03
        )
    assert digits.validation.data.domain_names == list(range(10, 30))
    test = digits.test
    assert test.data.domain_names == list(range(30, 50))
    assert test.data.counts().to_numpy().max() < 25
    foreground = (test.backgrounds != test.data.X).any(axis=1, keepdims=True)
    assert foreground[test.masks].all() and test.masks.any(axis=(1, 2, 3)).all()
    assert (foreground & ~test.masks).any(axis=(1, 2, 3)).mean() == distractor
    assert (
        (test.distractors != test.data.y).all() if distractor else test.distractors is None
    )
