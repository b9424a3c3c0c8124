import gzip
import hashlib
import shutil
import struct
import subprocess
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from pictures import make_image_folder
from scipy.io import savemat
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dgkit import data
from dgkit.data import pacs
from dgkit.data.datasets import download, registry
from dgkit.data.datasets.archives import compute_checksum, fetch_archive
from dgkit.data.datasets.download import fetch_files
from dgkit.data.datasets.small_images import load_mnist
from dgkit.data.generators.shifted_gaussians import GAUSSIAN_MEANS
from dgkit.errors import InputError
from dgkit.studies import evaluate
from dgkit.studies.dfdg.tasks import load_image_tasks

CONTENT = b"1,2,3\n" * 50_000
SOURCE = download.Source("toy", "repo", {"a.csv": hashlib.sha256(CONTENT).hexdigest()})


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Replace the download host with a loopback server, and use an empty cache."""
    served_directory = tmp_path / "served" / "repo"
    served_directory.mkdir(parents=True)
    (served_directory / "a.csv").write_bytes(CONTENT)
    handler = partial(SimpleHTTPRequestHandler, directory=served_directory.parent)
    httpd = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(download, "HOST", f"http://127.0.0.1:{httpd.server_port}")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.delenv("DGKIT_DATA", raising=False)
    monkeypatch.delenv("DGKIT_CACHE", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    httpd.served_directory, httpd.cache = served_directory, tmp_path / "cache" / "toy"
    yield httpd
    httpd.shutdown()
    httpd.server_close()


def test_fetch_caches_file_and_replaces_corrupt_copy(server, capsys):
    path = fetch_files(SOURCE)["a.csv"]
    assert path.read_bytes() == CONTENT
    assert "a.csv:" in capsys.readouterr().err  # The progress bar.
    path.write_bytes(CONTENT[:9])
    assert fetch_files(SOURCE)["a.csv"].read_bytes() == CONTENT
    (server.served_directory / "a.csv").unlink()
    assert fetch_files(SOURCE)["a.csv"] == path


def test_fetch_discards_download_with_wrong_checksum(server):
    (server.served_directory / "a.csv").write_bytes(b"other")
    with pytest.raises(InputError, match="fails its checksum"):
        fetch_files(SOURCE)
    assert not list(server.cache.iterdir())


def test_fetch_offline_error_names_destination(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match=r"offline.*save it as .*a\.csv"):
        fetch_files(SOURCE)


def test_fetch_never_writes_to_data_directory(server, tmp_path, monkeypatch):
    data_directory = tmp_path / "own"
    monkeypatch.setenv("DGKIT_DATA", str(data_directory))
    with pytest.raises(InputError, match=r"a\.csv is missing"):
        fetch_files(SOURCE)
    assert not data_directory.exists()
    (data_directory / "toy").mkdir(parents=True)
    (data_directory / "toy" / "a.csv").write_bytes(b"mine")
    with pytest.raises(InputError, match="fails its checksum"):
        fetch_files(SOURCE)
    assert (data_directory / "toy" / "a.csv").read_bytes() == b"mine"


def test_load_office_caltech_reads_decaf6(server, monkeypatch):
    checksums = {}
    for number, name in enumerate(registry.DECAF6.checksums):
        path = server.served_directory / name
        savemat(path, {"feas": np.full((2, 3), number), "labels": [[1], [10]]})
        checksums[name] = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(registry, "DECAF6", download.Source("toy", "repo", checksums))
    dataset = data.load_office_caltech("decaf6")
    assert dataset.domain_names == ["amazon", "caltech", "dslr", "webcam"]
    assert dataset.y[:2].tolist() == ["backpack", "projector"]


def test_load_mnist_downloads_and_checks_decompressed_content(server, monkeypatch):
    contents = {}
    for split in ("train", "t10k"):
        header = struct.pack(">4i", 2051, 2, 28, 28)
        contents[f"{split}-images-idx3-ubyte.gz"] = header + bytes(2 * 28 * 28)
        contents[f"{split}-labels-idx1-ubyte.gz"] = struct.pack(">2i2B", 2049, 2, 7, 3)
    checksums = {
        f"raw/{name}": f"gunzip:{hashlib.md5(content).hexdigest()}"
        for name, content in contents.items()
    }
    source = download.Source("MNIST", "repo", checksums, host=download.HOST)
    monkeypatch.setattr(registry, "MNIST", source)
    for encode in (bytes, lambda content: gzip.compress(content + b"0")):
        for name, content in contents.items():
            (server.served_directory / name).write_bytes(encode(content))
        with pytest.raises(InputError, match="fails its checksum"):
            load_mnist(complete=False)
    for name, content in contents.items():
        (server.served_directory / name).write_bytes(gzip.compress(content))
    assert load_mnist(complete=False)[1].tolist() == [7, 3, 7, 3]


@pytest.fixture
def archive(server, tmp_path, monkeypatch):
    """Serve a small substitute for the PACS archive, with its checksum from sha256sum."""
    images = make_image_folder(tmp_path / "repo" / "Homework-abc" / "PACS", per_cell=5)
    names = sorted(str(path.relative_to(images)) for path in images.rglob("*.png"))
    lines = subprocess.check_output(["sha256sum", *names], cwd=images)
    fields = {
        "url": f"{download.HOST}/repo/abc.zip",
        "checksum": hashlib.sha256(lines).hexdigest(),
    }
    monkeypatch.setattr(registry, "PACS", replace(registry.PACS, **fields))
    shutil.make_archive(server.served_directory / "abc", "zip", tmp_path / "repo")
    return server.served_directory / "abc.zip"


def test_load_pacs_caches_archive_and_replaces_corrupt_copy(archive, tmp_path):
    dataset = pacs.load_pacs(8)
    assert dataset.X.shape == (30, 3, 8, 8)
    (tmp_path / "cache" / "pacs" / "a" / "ant" / "0.png").unlink()
    assert pacs.load_pacs(8).X.paths.tolist() == dataset.X.paths.tolist()
    archive.unlink()
    assert len(pacs.load_pacs()) == 30
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["pacs"]


def test_fetch_archive_finds_images_at_repository_root(archive, tmp_path):
    shutil.make_archive(archive.with_suffix(""), "zip", tmp_path / "repo" / "Homework-abc")
    directory = fetch_archive(replace(registry.PACS, folder="other", path=""))
    assert directory == tmp_path / "cache" / "other"
    assert len(list(directory.glob("*/*/*.png"))) == 30


def test_load_pacs_discards_invalid_archive(archive, tmp_path):
    (tmp_path / "repo/Homework-abc/PACS/a/ant/0.png").write_bytes(b"other")
    shutil.make_archive(archive.with_suffix(""), "zip", tmp_path / "repo")
    for content in (archive.read_bytes(), b"<html>"):
        archive.write_bytes(content)
        with pytest.raises(InputError, match="fails its checksum; it was not kept"):
            pacs.load_pacs()
    archive.unlink()
    with pytest.raises(InputError, match=r"offline.*extract its directory PACS to .*pacs"):
        pacs.load_pacs()
    assert not list((tmp_path / "cache").iterdir())


def test_load_pacs_subset_matches_full_data_set(archive, tmp_path, monkeypatch):
    data_directory = tmp_path / "own"
    with pytest.raises(InputError, match="pacs is missing"):
        pacs.load_pacs(data_dir=data_directory)
    for group in shutil.copytree(
        fetch_archive(registry.PACS), data_directory / "pacs"
    ).glob("*/*"):
        names = [f"{group.parent.name}/{group.name}/{number}.png" for number in range(5)]
        for name in sorted(names, key=lambda n: hashlib.sha256(n.encode()).digest())[3:]:
            (data_directory / "pacs" / name).unlink()
    with pytest.raises(InputError, match="pacs fails its checksum"):
        pacs.load_pacs(per_cell=2, data_dir=data_directory)
    fields = {
        "subset_checksum": compute_checksum(data_directory / "pacs"),
        "subset_group_size": 3,
    }
    monkeypatch.setattr(registry, "PACS", replace(registry.PACS, **fields))
    for per_cell in (2, 3):
        subset, full = (
            pacs.load_pacs(8, per_cell, directory) for directory in (data_directory, None)
        )
        assert len(subset) == 6 * per_cell and subset.X.digests() == full.X.digests()
    for per_cell in (4, None):
        with pytest.raises(InputError, match=r"has only 3 images per \(domain, class\)"):
            pacs.load_pacs(per_cell=per_cell, data_dir=data_directory)
    (data_directory / "pacs").rename(data_directory / "PACS")
    assert len(pacs.load_pacs(per_cell=1, data_dir=data_directory)) == 6


def test_load_pacs_has_four_domains_and_seven_classes():
    counts = pacs.load_pacs(per_cell=80).counts()
    assert counts.index.tolist() == ["art_painting", "cartoon", "photo", "sketch"]
    assert counts.shape == (4, 7) and (counts == 80).all(axis=None)


@pytest.mark.parametrize(
    ("loader", "shape", "counts_shape", "expected"),
    [
        (data.load_office_caltech, (2533, 800), (4, 10), 53.4),
        (data.load_wisdm, (5418, 43), (36, 6), 73.9),
        (data.load_heart_disease, (920, 13), (4, 2), 76.0),
        (data.load_amazon_reviews, (7996, 400), (4, 2), 77.8),
    ],
)
def test_loaders_return_expected_shape_and_accuracy(loader, shape, counts_shape, expected):
    dataset = loader()
    assert (dataset.X.shape, dataset.counts().shape) == (shape, counts_shape)
    if loader is data.load_office_caltech:
        dataset.X[:] = np.sqrt(dataset.X / dataset.X.sum(axis=1, keepdims=True))
    model = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression(tol=1e-3))
    assert evaluate({"linear": model}, dataset).accuracy.mean() == pytest.approx(
        expected, abs=4
    )


def test_load_mnist_writers_aligns_writers_with_digits():
    dataset = data.load_mnist_writers()
    assert dataset.X.shape == (60_000, 1, 28, 28)
    writer_sizes = dataset.counts().sum(axis=1)
    assert (len(writer_sizes), writer_sizes.min(), writer_sizes.max()) == (539, 19, 131)
    (path,) = download.fetch_files(registry.QMNIST).values()
    table = np.frombuffer(gzip.decompress(path.read_bytes())[12:], ">i4").reshape(-1, 8)
    np.testing.assert_array_equal(dataset.y, table[:, 0])


def test_loaders_keep_missing_values():
    assert np.isnan(data.load_wisdm().X).sum() == 615
    swiss = data.load_heart_disease().hold_out("switzerland")[1]
    assert np.isnan(swiss.X[:, swiss.feature_names.index("chol")]).all()


def test_shifted_gaussians_accepts_priors_and_standard_deviations():
    sample = data.shifted_gaussians(("aaed", (1, 3, 1, 1)), rows=6000, random_state=0)
    assert sample.counts()[1].tolist() == [2000, 2000, 1200, 4000]
    stds = [
        sample.X[(sample.domains == d) & (sample.y == 0), 0].std() for d in GAUSSIAN_MEANS
    ]
    np.testing.assert_allclose(stds, [1, 3, 1, 1], rtol=0.07)
    for case in [("aaaz", (1, 1, 1, 1)), ("aaaa", (1, 1))]:
        with pytest.raises(InputError, match="case must have four letters"):
            data.shifted_gaussians(case)


def test_shifted_gaussians_moments():
    sample = data.shifted_gaussians(6, rows=60_000, random_state=0)
    assert sample.counts().loc["D3"].tolist() == [10_000, 40_000, 10_000]
    for name, means in GAUSSIAN_MEANS.items():
        for label, mean in enumerate(means):
            group = sample.X[(sample.domains == name) & (sample.y == label)]
            np.testing.assert_allclose(group.mean(axis=0), mean, atol=0.07)
            np.testing.assert_allclose(group.std(axis=0), 1 if label else 2, atol=0.05)


def test_rotated_digits_rotates_same_images():
    upright, rotated = (data.rotated_digits([a], 20, random_state=0) for a in (0, 90))
    expected = np.rot90(upright.X.reshape(20, 14, 14), axes=(1, 2))
    np.testing.assert_allclose(rotated.X.reshape(20, 14, 14), expected, atol=1e-6)


def test_load_feature_folder_raises_on_unreadable_file(tmp_path):
    path = tmp_path / "a.npz"
    path.mkdir()
    with pytest.raises(InputError, match=r"Cannot read .*a\.npz"):
        data.load_feature_folder(tmp_path)
    path.rmdir()
    np.savez_compressed(path, X=np.eye(50), y=np.arange(50))
    content = path.read_bytes()
    path.write_bytes(content[:55] + b"\xff" * 20 + content[75:])
    with pytest.raises(InputError, match=r"a\.npz must contain arrays"):
        data.load_feature_folder(tmp_path)


def test_load_feature_folder_validates_arrays(tmp_path):
    np.savez(tmp_path / "V.npz", X=np.eye(2), y=["cow", "ant"])
    (tmp_path / "._V.npz").write_bytes(b"junk")
    with pytest.raises(InputError, match="two or more domains"):
        data.load_feature_folder(tmp_path)
    invalid_arrays = {
        "L has 3 features": {"X": np.ones((2, 3)), "y": ["a", "b"]},
        "numeric labels": {"X": np.eye(2), "y": [0, 1]},
        r"L\.npz .* 1 entries for 2 rows": {"X": np.eye(2), "y": ["a"]},
        r"L\.npz must contain arrays X and y": {"features": np.eye(2)},
        "finite": {"X": [[np.nan, 0]], "y": ["a"]},
    }
    for message, arrays in invalid_arrays.items():
        np.savez(tmp_path / "L.npz", **arrays)
        with pytest.raises(InputError, match=message):
            data.load_feature_folder(tmp_path)
    np.savez(tmp_path / "L.npz", X=np.ones((1, 2)), y=[["cow"]])
    assert data.load_feature_folder(tmp_path).counts().to_numpy().tolist() == [
        [0, 1],
        [1, 1],
    ]


def test_image_tasks_hold_out_published_targets(tmp_path):
    assert load_image_tasks("surf")["W,D"][1] == ["webcam", "dslr"]
    sites = ["L100", "L38", "L43", "L46"]
    files = [f"vlcs/{d}" for d in "VLCS"] + [f"terra/{t}/{d}" for t in sites for d in sites]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / name, X=[[len(name.split("/")[1])]], y=[0])
    assert len(load_image_tasks("vlcs", tmp_path)) == 10
    features, held_out = load_image_tasks("terra", tmp_path)["L100"]
    assert held_out == ["L100"] and (features.X == 4).all()


def test_stack_aligns_data_frames_by_column():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    stacked = data.DomainData.stack(
        {"x": (frame, [0, 1]), "y": (frame[["b", "a"]], [0, 1])}
    )
    assert stacked.X.tolist() == [[1, 3], [2, 4]] * 2
    with pytest.raises(InputError, match=r"domain 'y'.*\['b', 'c'\]"):
        data.DomainData.stack(
            {"x": (frame, [0, 1]), "y": (frame.set_axis(["a", "c"], axis=1), [0, 1])}
        )
