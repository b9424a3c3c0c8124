import hashlib
import io
import pickle
import struct
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pictures import make_image_folder
from PIL import Image

from dgkit import CORAL, ERM, RobustConformal, SourceSearch
from dgkit.data.image_files import ImageFiles
from dgkit.data.images import load_image_folder
from dgkit.errors import InputError

NOISE = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)


@pytest.fixture
def root(tmp_path):
    return make_image_folder(
        tmp_path / "images", ["photo", "sketch"], ["ant", "bee", "cow"], 2
    )


def save_and_load(image, path, size=16, **options):
    """Save ``image`` to ``path``, and return it as ``ImageFiles`` reads it, in [0, 255]."""
    image.save(path, **options)
    return 255 * ImageFiles([path], size, bit_depth=16)[0].numpy()


def make_truncated_image(image_format):
    content = io.BytesIO()
    Image.fromarray(NOISE).save(content, image_format)
    return content.getvalue()[: content.tell() // 2]


def clear_directory(directory):
    for path in directory.iterdir():
        path.unlink()
    return directory


def test_load_image_folder_allows_class_absent_from_domain(root):
    clear_directory(root / "sketch" / "bee").rmdir()
    data = load_image_folder(root, 8)
    assert data.counts().to_numpy().tolist() == [[2, 2, 2], [2, 0, 2]]
    for path, domain, label in zip(data.X.paths, data.domains, data.y, strict=True):
        assert path.startswith(str(root / domain / label))
    model = CORAL(steps=60, batch_size=8, validation=0, backbone="mlp", random_state=0)
    assert model.fit(data.X, data.y, data.domains).score(data.X, data.y) == 1


@pytest.mark.filterwarnings("error")
def test_load_image_folder_ignores_hidden_and_system_files(root):
    before = load_image_folder(root)
    for directory in (root, root / "photo", root / "photo" / "ant"):
        for name in (".ipynb_checkpoints", "__MACOSX"):
            make_image_folder(directory / name, "a", ["b"], 1)
        for name in ("._0.png", ".DS_Store", "Thumbs.db", "desktop.ini"):
            (directory / name).write_bytes(b"junk")
    after = load_image_folder(root)
    assert after.X.paths.tolist() == before.X.paths.tolist() and not after.skipped


def test_load_image_folder_accepts_hidden_symlinked_and_relative_paths(root, monkeypatch):
    hidden = root.rename(root.with_name(".data"))
    (hidden / "paint").symlink_to(hidden / "photo")
    monkeypatch.chdir(hidden)
    data = load_image_folder(".", 8)
    monkeypatch.chdir(hidden.parent)
    assert data.domain_names == ["paint", "photo", "sketch"]
    assert data.X.load().shape == (18, 3, 8, 8)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.jpg", make_truncated_image("JPEG")),
        ("x.png", make_truncated_image("PNG")),
        ("x.png", b""),
        ("x.jpg", b"<html>"),
    ],
    ids=["truncated-jpeg", "truncated-png", "empty", "html"],
)
def test_load_image_folder_skips_broken_image_only_on_request(root, name, content):
    path = root / "sketch" / "bee" / name
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"1 of the images .* sketch/bee/{name}"):
        load_image_folder(root)
    with pytest.warns(UserWarning, match=f"Left out 1 .* sketch/bee/{name}"):
        data = load_image_folder(root, skip_broken=True)
    assert len(data) == 12 and [skipped_path for skipped_path, _ in data.skipped] == [
        str(path)
    ]
    with pytest.raises(InputError, match=f"Cannot read the image .*{name}"):
        load_image_folder(root, check=False).X.load()


def test_load_image_folder_decodes_truncated_jpeg(root, monkeypatch):
    path = root / "sketch" / "bee" / "x.jpg"
    path.write_bytes(make_truncated_image("JPEG"))
    files = load_image_folder(root, 64, allow_truncated=True).X
    actual = files[files.paths == str(path)][0]
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    with Image.open(path) as image:
        np.testing.assert_allclose(
            255 * actual.permute(1, 2, 0), np.array(image), atol=1e-4
        )


@given(st.integers(0, 255))
def test_image_files_convert_every_mode_to_rgb(tmp_path_factory, level):
    directory, gray = tmp_path_factory.mktemp("modes"), Image.new("L", (9, 5), level)
    images = {f"{mode}.png": gray.convert(mode) for mode in ("L", "LA", "P", "RGB", "RGBA")}
    image_16_bit = Image.fromarray(np.full((5, 9), 257 * level, np.uint16))
    images |= {f"deep.{suffix}": image_16_bit for suffix in ("png", "tif", "pgm")}
    images |= {f"cmyk.{suffix}": gray.convert("CMYK") for suffix in ("jpg", "tif")}
    images |= {f"plain.{suffix}": gray for suffix in ("gif", "bmp")}
    images["float.tif"] = Image.new("F", (9, 5), level / 255)
    for name, image in images.items():
        expected = np.full((3, 16, 16), level)
        actual = save_and_load(image, directory / name)
        np.testing.assert_allclose(actual, expected, atol=1.01, err_msg=name)


def test_image_files_preserve_channel_order(tmp_path):
    for mode, name in (("RGB", "a.png"), ("CMYK", "a.tif"), ("P", "a.gif")):
        orange = Image.new("RGB", (4, 4), (255, 102, 0)).convert(mode)
        np.testing.assert_allclose(
            save_and_load(orange, tmp_path / name)[:, 0, 0], [255, 102, 0]
        )


def test_image_files_composite_transparency_on_white(tmp_path):
    alpha = np.repeat([0, 128, 255, 255], 4)[None].repeat(16, 0).astype(np.uint8)
    black_image = Image.fromarray(np.dstack([0 * alpha] * 3 + [alpha]))
    np.testing.assert_allclose(
        save_and_load(black_image, tmp_path / "a.png")[1], 255 - alpha, atol=1e-4
    )
    assert (
        save_and_load(Image.new("P", (4, 4)), tmp_path / "b.png", transparency=0).min()
        == 255
    )


@pytest.mark.parametrize(("tag", "quarter_turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_image_files_apply_exif_orientation(tmp_path, tag, quarter_turns):
    exif = Image.Exif()
    exif[0x0112] = tag
    stored = save_and_load(Image.fromarray(NOISE), tmp_path / "a.jpg", 64)
    oriented = save_and_load(Image.fromarray(NOISE), tmp_path / "b.jpg", 64, exif=exif)
    np.testing.assert_array_equal(oriented, np.rot90(stored, quarter_turns, axes=(1, 2)))


def test_image_files_draft_decoding_matches_full_decoding(tmp_path):
    large = Image.fromarray(NOISE[:8, :8]).resize((1200, 900), Image.Resampling.BICUBIC)
    downscaled = save_and_load(large, tmp_path / "a.jpg", 32, quality=95)
    assert np.abs(downscaled - save_and_load(large, tmp_path / "a.png", 32)).mean() < 2


def test_image_files_raise_on_out_of_range_pixels(tmp_path):
    with pytest.raises(InputError, match=r"a\.tif: its pixels run from -3"):
        save_and_load(Image.new("F", (4, 4), -3), tmp_path / "a.tif")


def test_load_image_folder_raises_on_invalid_size(root):
    for size in (0, 7, 100_000, 22.5, "224"):
        with pytest.raises(InputError, match="size must be a whole number from 8 to 2048"):
            load_image_folder(root, size)
    path = root / "photo" / "ant" / "0.png"
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + content[24:29]
    path.write_bytes(
        content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    )
    with pytest.raises(InputError, match=r"ant/0\.png \(it has too many pixels"):
        load_image_folder(root)


def test_load_image_folder_normalizes_file_names(root):
    (root / "photo" / "bee").rename(root / "photo" / "caf\u00e9")
    (root / "sketch" / "bee").rename(root / "sketch" / "cafe\u0301")
    (root / "photo" / "ant" / "0.png").rename(root / "photo" / "ant" / "IMG 0.JPEG")
    counts = load_image_folder(root).counts()
    assert list(counts) == ["ant", "caf\u00e9", "cow"] and (counts == 2).all(axis=None)


def test_load_image_folder_raises_on_inconsistent_class_spelling(root, tmp_path):
    (root / "sketch" / "cow").rename(root / "sketch" / "Cow")
    with pytest.raises(InputError, match="sketch has the class 'Cow' and photo has 'cow'"):
        load_image_folder(root)
    letters = make_image_folder(tmp_path / "letters", "xy", ["a", "a "], 1)
    assert load_image_folder(letters).counts().shape == (2, 2)


def test_load_image_folder_warns_on_other_files_and_empty_directories(root):
    (root / "photo" / "ant" / "IMG_1.heic").write_bytes(b"?")
    (root / "README.txt").write_text("Hello")
    (root / "paint").mkdir()
    clear_directory(root / "sketch" / "cow")
    with pytest.warns(UserWarning, match=r"Left out 4 .*IMG_1\.heic .* and 1 more"):
        data = load_image_folder(root)
    assert len(data) == 10 and len(data.hold_out("photo")[0].skipped) == 4


def test_load_image_folder_raises_on_wrong_directory(root, tmp_path):
    expected_messages = {
        tmp_path: f"images/photo/ant/0.png. Did you mean the directory {root}",
        root / "photo": "found ant/0.png. Create one directory per domain",
        root / "absent": "absent: No such file or directory",
        root / "photo" / "ant" / "0.png": "Not a directory",
        clear_directory(root / "sketch" / "cow"): "contains no images",
    }
    for directory, message in expected_messages.items():
        with pytest.raises(InputError, match=message):
            load_image_folder(directory)


def test_image_files_are_lazy_and_support_array_indexing(root):
    files = load_image_folder(root, 32).X
    loaded = files.load()
    assert torch.equal(loaded[-1], files[-1]) and loaded.shape == files.shape
    assert len(pickle.dumps(files)) < loaded.numpy().nbytes
    for indices in (slice(2, 9, 3), [5, 0, 5], np.arange(12) % 5 == 0, slice(0)):
        assert torch.equal(
            pickle.loads(pickle.dumps(files[indices])).load(), loaded[indices]
        )


def test_image_files_fingerprint_depends_on_content_not_paths(root):
    files = load_image_folder(root, 8).X
    before = files.fingerprint()
    assert before not in (
        files[::-1].fingerprint(),
        ImageFiles(files.paths, 9).fingerprint(),
    )
    moved = root.rename(root.with_name("moved"))
    assert load_image_folder(moved, 8).X.fingerprint() == before
    Image.fromarray(NOISE).save(moved / "photo" / "ant" / "0.png")
    assert load_image_folder(moved, 8).X.fingerprint() != before


def test_estimators_match_on_image_files_and_tensors(tmp_path):
    data = load_image_folder(make_image_folder(tmp_path, per_cell=8), 8)
    network = ERM(steps=4, batch_size=6, checkpoints=1, random_state=0)
    search = SourceSearch(network, {"learning_rate": [0.01, 0.1]}, random_state=0)
    for model in (search, RobustConformal(network, recall=0.5, random_state=0)):
        scores = getattr(model, "class_scores", None) or model.predict_proba
        results = []
        for X in (data.X, data.X.load()):
            model.fit(X, data.y, data.domains)
            results.append(scores(X))
        np.testing.assert_allclose(*results, atol=1e-5)


def write_16_bit_rgb_png(path, pixels):
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + b"".join(
            struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
            for chunk in chunks
        )
    )


def write_16_bit_rgb_tiff(path, pixels, compression):
    data = pixels.astype("<u2").tobytes()
    data = zlib.compress(data) if compression == 8 else data
    tags = {256: pixels.shape[1], 257: pixels.shape[0], 258: 16, 259: compression, 262: 2}
    tags |= {273: 8 + 2 + 12 * 9 + 4, 277: 3, 278: pixels.shape[0], 279: len(data)}
    entries = b"".join(
        struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items()
    )
    path.write_bytes(
        b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + data
    )


def write_16_bit_ramp(path, maximum):
    pixels = np.linspace(0, maximum, 256).round().reshape(16, 16).astype(np.uint16)
    if path.name == "rgb.png":
        write_16_bit_rgb_png(path, np.dstack([pixels] * 3))
    elif path.name.startswith("rgb"):
        write_16_bit_rgb_tiff(
            path, np.dstack([pixels] * 3), 8 if "deflate" in path.name else 1
        )
    else:
        Image.fromarray(pixels).save(path)
    return path


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    "name", ["a.png", "a.tif", "rgb.png", "rgb.tif", "rgb-deflate.tif"]
)
def test_16_bit_file_keeps_its_contrast(tmp_path, name, bit_depth):
    files = ImageFiles([write_16_bit_ramp(tmp_path / name, 2**bit_depth - 1)], 16)
    np.testing.assert_allclose(255 * files[0][1].ravel(), np.arange(256), atol=1e-4)
    assert files.bit_depth == bit_depth


def test_image_files_subsets_share_bit_depth_and_digests_include_it(tmp_path):
    paths = [
        write_16_bit_ramp(tmp_path / f"{maximum}.png", maximum) for maximum in (1023, 4095)
    ]
    subset, independent = ImageFiles(paths, 16)[:1], ImageFiles(paths[:1], 16)
    explicit = ImageFiles(paths[:1], 16, bit_depth=12)
    for files in (pickle.loads(pickle.dumps(subset)), subset, explicit):
        assert files.load().max() == pytest.approx(64 / 255)
        assert files.digests() == explicit.digests() != independent.digests()
    assert subset.fingerprint() != independent.fingerprint()
    with pytest.raises(InputError, match=r"0 to 4095, outside .* 0 to 1023"):
        ImageFiles(paths, 16, bit_depth=10).load()


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_8_bit_files_skip_bit_depth_scan_and_keep_digests(tmp_path, monkeypatch, suffix):
    Image.fromarray(NOISE).save(path := tmp_path / f"a.{suffix}")
    monkeypatch.delattr("dgkit.data.image_files._infer_bit_depth")
    files = ImageFiles([path], 16)
    assert files.load().shape == files.shape
    assert files.digests() == [hashlib.sha256(path.read_bytes()).hexdigest()]
