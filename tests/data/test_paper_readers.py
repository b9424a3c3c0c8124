import colorsys
import io
import pickle
import shutil

import numpy as np
import paper_layouts
import pytest
import torch

from dgkit.data import load_digits, rotated_colored_digits
from dgkit.data.datasets.small_images import (
    load_cifar10,
    load_cifar10_c,
    load_mnist,
    load_svhn,
)
from dgkit.data.datasets.wild_cifar import wild_cifar
from dgkit.data.domainbed import find_domainbed, load_domainbed
from dgkit.data.photo_views import PhotoViews, rotate_hue
from dgkit.errors import InputError
from dgkit.neural.convnets import WideResNet, make_mnist_cnn
from dgkit.neural.training.seeding import use_torch_seed

IDENTITY_PARAMS = {"crop": 1, "flip": 0, "jitter_chance": 0, "grey": 0}


def to_channels_last(X):
    return np.moveaxis(X, -3, -1)


@pytest.mark.parametrize(
    ("name", "directory", "first_domain", "shape"),
    [
        ("pacs", "PACS", "art_painting", (4, 7)),
        ("vlcs", "VLCS", "Caltech101", (4, 5)),
        ("officehome", "office_home", "Art", (4, 65)),
        ("terra", "terra_incognita", "location_100", (4, 10)),
        ("domainnet", "domain_net", "clipart", (6, 345)),
    ],
)
def test_load_domainbed_accepts_incomplete_copy_only_on_request(
    name, directory, first_domain, shape, tmp_path
):
    assert paper_layouts.domainbed(tmp_path, name, per_cell=1) == tmp_path / directory
    data = load_domainbed(name, tmp_path, 16, complete=False)
    assert data.counts().shape == shape and data.domain_names[0] == first_domain
    assert data.X[0].shape == (3, 16, 16)
    with pytest.raises(
        InputError, match=f"{directory} is incomplete: found {len(data):,} "
    ):
        load_domainbed(name, tmp_path)


def test_domainbed_errors_name_missing_data(tmp_path, monkeypatch):
    monkeypatch.delenv("DGKIT_DATA", raising=False)
    with pytest.raises(
        InputError, match="set data_dir to a directory that contains office_home"
    ):
        find_domainbed("officehome")
    with pytest.raises(InputError, match=f"VLCS is missing: expected {tmp_path / 'VLCS'}"):
        find_domainbed("vlcs", tmp_path)
    root = paper_layouts.domainbed(tmp_path, "vlcs", per_cell=1)
    for image in root.glob("*/class 0/*"):
        image.write_bytes(b"")
    with pytest.raises(InputError, match="4 classes; VLCS has 4 and 5"), pytest.warns():
        load_domainbed("vlcs", tmp_path, complete=False)
    shutil.rmtree(root / "SUN09" / "class 3")
    with pytest.raises(InputError, match=r"SUN09 has 4 subdirectories; .* 5 classes"):
        find_domainbed("vlcs", tmp_path)
    shutil.rmtree(root / "LabelMe")
    with pytest.raises(InputError, match=f"expected the directory {root / 'LabelMe'}"):
        find_domainbed("vlcs", tmp_path)


@pytest.mark.parametrize("file_format", ["bin", "py"])
def test_load_cifar_and_svhn_preserve_pixel_layout(file_format, tmp_path):
    written, options = (
        paper_layouts.cifar(tmp_path, file_format),
        {"data_dir": tmp_path, "complete": False},
    )
    train = [
        np.concatenate([written[n][i] for n in paper_layouts.BATCHES[:5]]) for i in (0, 1)
    ]
    for split, (images, labels) in {"train": train, "test": written["test_batch"]}.items():
        X, y = load_cifar10(split, **options)
        assert np.array_equal(to_channels_last(X), images) and np.array_equal(y, labels)
        X, y = load_svhn(split, **options)
        assert np.array_equal(to_channels_last(X), written[split][0])
        assert y[:10].tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]
    X, y = load_cifar10_c(**options)
    assert (to_channels_last(X)[:, :, :-1] == images[:, :-1]).all() and np.array_equal(
        y, labels
    )
    assert (X[:, :, 0, -1, -1].T == [1, 2, 3, 4, 5]).all()
    for load in load_cifar10, load_cifar10_c, load_svhn:
        with pytest.raises(InputError, match="is incomplete: found"):
            load(data_dir=tmp_path)


class Python2Pickler(pickle._Pickler):
    """Pickle bytes as Python 2 strings, the format of the pixels in CIFAR-10's files."""

    def save_bytes(self, value):
        self.write(pickle.BINSTRING + len(value).to_bytes(4, "little") + value)

    dispatch = pickle._Pickler.dispatch | {bytes: save_bytes}


def test_load_cifar10_unpickles_python2_arrays_only(tmp_path):
    paper_layouts.cifar(tmp_path, "py")
    X, y = load_cifar10("test", tmp_path, complete=False)
    path, buffer = tmp_path / "cifar-10-batches-py" / "test_batch", io.BytesIO()
    Python2Pickler(buffer, 2).dump({b"data": X.reshape(len(X), -1), b"labels": y.tolist()})
    path.write_bytes(buffer.getvalue().replace(b"numpy._core", b"numpy.core"))
    assert np.array_equal(load_cifar10("test", tmp_path, complete=False)[0], X)

    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    path.write_bytes(pickle.dumps({"data": FileCreator()}))
    with pytest.raises(InputError, match="open, which is not allowed"):
        load_cifar10("test", tmp_path, complete=False)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize(
    "name",
    [
        "cifar-10-batches-bin/data_batch_3.bin",
        "cifar-10-batches-py/test_batch",
        "CIFAR-10-C/gaussian_noise.npy",
        "CIFAR-10-C/labels.npy",
        "svhn/test_32x32.mat",
    ],
)
def test_wild_cifar_raises_on_truncated_empty_or_missing_file(name, tmp_path):
    paper_layouts.cifar(tmp_path, "py" if "-py/" in name else "bin", per_batch=10)
    path = tmp_path / name
    for content in path.read_bytes()[:-7], b"<html>Not found</html>", b"", None:
        path.unlink() if content is None else path.write_bytes(content)
        with pytest.raises(InputError, match=str(path)) as raised:
            wild_cifar(data_dir=tmp_path, complete=False)
        assert "\n" not in str(raised.value)


def test_wild_cifar_test_images_are_disjoint_from_training(tmp_path):
    paper_layouts.cifar(tmp_path)
    options = {"data_dir": tmp_path, "random_state": 0, "complete": False}
    labeled, wild, test = wild_cifar(**options)

    def get_original_ids(data):
        return {image[:, 0].tobytes() for image in data.X}

    assert len(get_original_ids(labeled)) == 220 and len(get_original_ids(test)) == 24 + 50
    assert get_original_ids(test).isdisjoint(
        get_original_ids(wild) | get_original_ids(labeled)
    )
    assert get_original_ids(labeled).isdisjoint(get_original_ids(wild))
    sizes = {"known": 640, "novel": 160, "shifted": 800}
    assert wild.counts().sum(axis=1).to_dict() == sizes
    known, shifted = (test[test.domains == component] for component in ("known", "shifted"))
    label_by_image = {
        x[:, 0].tobytes(): label for x, label in zip(known.X, known.y, strict=True)
    }
    assert [label_by_image[x[:, 0].tobytes()] for x in shifted.X] == shifted.y.tolist()
    assert np.bincount(shifted.X[:, 0, -1, -1]).tolist() == [0, 24, 24, 24, 24, 24]
    other = wild_cifar(shifted=0.9, **options)
    assert "known" not in other.wild.domains and np.array_equal(other.test.X, test.X)

    labels = tmp_path / "CIFAR-10-C" / "labels.npy"
    np.save(labels, np.load(labels)[::-1])
    with pytest.raises(InputError, match="must equal the labels of CIFAR-10's test_batch"):
        wild_cifar(**options)
    np.save(labels, np.sort(np.load(labels)))
    with pytest.raises(InputError, match="repeated five times"):
        wild_cifar(**options)


@pytest.mark.parametrize("directory", ["MNIST/raw", "MNIST/MNIST/raw"])
def test_rotated_colored_digits_partitions_full_mnist(directory, tmp_path):
    images, digits = (array[::25][:196] for array in load_digits())
    images = np.rint(255 * images).astype(np.uint8)
    paper_layouts.mnist(tmp_path / directory, images, digits)
    with pytest.raises(InputError, match="expected 60,000"):
        load_mnist(tmp_path)
    X, y = mnist = load_mnist(tmp_path, complete=False)
    assert np.array_equal(X[:, 0], images) and np.array_equal(y, digits)
    data = rotated_colored_digits(21, target_noise=0, random_state=0, mnist=mnist)
    assert data.counts().sum(axis=1).tolist() == [8] * 5 + [28] + [8] * 16
    digit_by_image = {
        image.tobytes(): digit for image, digit in zip(images, digits, strict=True)
    }
    target, upright = data[data.domains == 5], np.rot90(data.X.max(axis=1), -1, (1, 2))
    assert [
        digit_by_image[x.max(axis=0).tobytes()] < 5 for x in target.X
    ] == target.y.tolist()
    assert all(x.tobytes() in digit_by_image for x in upright[data.domains == 20])


def test_rotate_hue_matches_colorsys():
    x, hue_shifts = torch.tensor(np.random.default_rng(0).random((2, 200, 3, 1, 1)))
    x[:20, 1], x[:5] = x[:20, 0], 0.5  # Tied channels, and gray pixels.
    rotated = rotate_hue(x, hue_shifts[:, :1] - 0.5).view(-1, 3)
    for pixel, hue_shift, actual in zip(
        x.view(-1, 3), hue_shifts[:, 0].ravel(), rotated, strict=True
    ):
        h, s, v = colorsys.rgb_to_hsv(*pixel.tolist())
        expected = colorsys.hsv_to_rgb((h + float(hue_shift) - 0.5) % 1, s, v)
        assert actual.tolist() == pytest.approx(expected)


def test_photo_views_crop_is_within_bounds():
    ramp = (torch.arange(32) + 0.5) / 32
    x = torch.stack([ramp.expand(32, 32), ramp[:, None].expand(32, 32), torch.ones(32, 32)])
    with use_torch_seed(0):
        views = PhotoViews(**IDENTITY_PARAMS | {"crop": 0.5, "flip": 0.25})(
            x.expand(1000, 3, 32, 32)
        )
    width = 32 / 29 * (views[:, 0, 0, -2] - views[:, 0, 0, 1])
    height = 32 / 29 * (views[:, 1, -2, 0] - views[:, 1, 1, 0])
    area, ratio = width.abs() * height, width.abs() / height
    assert area.aminmax() == pytest.approx((0.5, 1), abs=0.02)
    assert ratio.aminmax() == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert (width < 0).float().mean() == pytest.approx(0.25, abs=0.04)
    assert (
        (views[:, 0].mean(dim=(1, 2)) - 0.5).abs() <= (1 - width.abs()) / 2 + 0.01
    ).all()


def test_photo_views_color_probabilities_and_ranges(device):
    with use_torch_seed(0):
        x = torch.rand(1000, 3, 4, 4).to(device)
        original, gray = x.clone(), torch.full_like(x, 0.5)
        torch.testing.assert_close(PhotoViews(**IDENTITY_PARAMS)(x), x)
        jittered = PhotoViews(**IDENTITY_PARAMS | {"jitter_chance": 0.2})(x)
        grayscale = PhotoViews(**IDENTITY_PARAMS | {"grey": 0.3})(x)
        levels = PhotoViews(jitter=0.4)(gray).cpu()
    changed = ((jittered - x).abs().amax(dim=(1, 2, 3)) > 1e-4).float().mean().item()
    assert changed == pytest.approx(0.2, abs=0.04) and torch.equal(x, original)
    assert (grayscale[:, 0] == grayscale[:, 1]).float().mean().item() == pytest.approx(
        0.3, abs=0.04
    )
    assert levels.aminmax() == pytest.approx((0.3, 0.7), abs=0.005)
    with pytest.raises(InputError, match="pixels from 0 to 1"):
        PhotoViews()(255 * x)


def test_convnets_have_published_sizes():
    wide, x = WideResNet().eval(), torch.rand(2, 3, 32, 32)
    kernels = [m.kernel_size[0] for m in wide.modules() if isinstance(m, torch.nn.Conv2d)]
    assert (kernels.count(3), kernels.count(1)) == (37, 3)
    parameter_count = sum(w.numel() for w in wide.parameters()) + 128 * 10 + 10
    assert round(parameter_count / 1e6, 2) == 2.24
    assert wide(x).shape == make_mnist_cnn(2)(x[:, :2]).shape == (2, 128)
    with pytest.raises(InputError, match="6n"):
        WideResNet(41)
