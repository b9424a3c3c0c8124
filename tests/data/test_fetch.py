"""Tests of ``dgkit fetch``. Every URL points to a loopback server."""

import hashlib
import os
import shutil
import sys
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import torch
from pictures import make_image_folder, save_tiny_backbone

from dgkit.cli import main
from dgkit.companion.course import offline
from dgkit.data import pacs
from dgkit.data.datasets import download, registry
from dgkit.data.datasets.archives import compute_checksum
from dgkit.data.datasets.download import fetch_files
from dgkit.neural.pretrained import DEFAULT_BACKBONE, Pretrained

SOURCES = {
    name: download.Source(name, "repo", {f"{name}.csv": hashlib.sha256(b"1,2").hexdigest()})
    for name in ("first", "second")
}


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Serve two small data sets and a small PACS; yield the list of requested paths."""
    served_directory, request_paths = tmp_path / "served", []
    (served_directory / "repo").mkdir(parents=True)
    for name in SOURCES:
        (served_directory / "repo" / f"{name}.csv").write_bytes(b"1,2")
    images = make_image_folder(tmp_path / "zip" / "repo" / "PACS", "ab", per_cell=1)
    shutil.make_archive(served_directory / "pacs", "zip", tmp_path / "zip")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            request_paths.append(self.path)

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=served_directory)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(download, "HOST", host)
        archive = replace(
            registry.PACS, url=f"{host}/pacs.zip", checksum=compute_checksum(images)
        )
        monkeypatch.setattr(registry, "PACS", archive)
        monkeypatch.setattr(offline, "registry", SimpleNamespace(**SOURCES, PACS=archive))
        monkeypatch.setitem(sys.modules, "transformers", None)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("DGKIT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("DGKIT_DATA", str(tmp_path / "own"))
        monkeypatch.chdir(tmp_path)
        yield request_paths
        server.shutdown()


def test_fetch_output_directory_is_relocatable(requests, tmp_path, monkeypatch, capsys):
    shutil.copytree("served/repo", "own/first")
    assert main(["fetch"]) == 0
    assert "backbone: left out" in capsys.readouterr().out
    assert requests == ["/repo/second.csv", "/pacs.zip"]
    shutil.rmtree("cache")
    monkeypatch.setenv("DGKIT_DATA", str(shutil.move("dgkit-data", "moved")))
    assert fetch_files(SOURCES["first"])["first.csv"].read_bytes() == b"1,2"
    assert len(pacs.load_pacs(16)) == 4
    assert main(["fetch", "--out", "moved"]) == 0 and len(requests) == 2


def test_fetch_keeps_environment_during_download(requests, tmp_path, monkeypatch):
    environment_values, downloader = [], download.pooch.HTTPDownloader

    def make_downloader(**options):
        environment_values.append(os.environ.get("DGKIT_DATA"))
        return downloader(**options)

    monkeypatch.setattr(download.pooch, "HTTPDownloader", make_downloader)
    assert main(["fetch", "first", "pacs"]) == 0
    assert environment_values == [str(tmp_path / "own")] * 2


def test_fetch_isolates_failure_and_retries_it(requests, tmp_path, capsys):
    (tmp_path / "served/repo/first.csv").write_bytes(b"1,3")
    assert main(["fetch"]) == 2
    output = capsys.readouterr()
    assert "fails its checksum" in output.out and "Could not fetch first." in output.err
    assert {path.name for path in tmp_path.glob("dgkit-data/*")} == {"pacs", "second"}
    (tmp_path / "served/repo/first.csv").write_bytes(b"1,2")
    assert main(["fetch"]) == 0 and requests[3:] == ["/repo/first.csv"]


def test_fetch_never_overwrites_user_files(requests, tmp_path, capsys):
    user_file = tmp_path / "dgkit-data/pacs/a/ant/0.png"
    user_file.parent.mkdir(parents=True)
    user_file.write_bytes(b"mine")
    assert main(["fetch", "pacs"]) == 2
    assert "0.png is not the published file" in capsys.readouterr().out
    assert [path.read_bytes() for path in tmp_path.glob("dgkit-data/*/*/*/*")] == [b"mine"]


def test_fetch_rejects_extra_images_in_pacs_directory(requests, tmp_path, capsys):
    make_image_folder(tmp_path / "dgkit-data/pacs", "z", per_cell=1)
    assert main(["fetch", "pacs"]) == 2
    assert "files of your own" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frist", "Did you mean 'first'?"),
        ("backbone", "need the transformers package"),
        ("--out served/pacs.zip", "not a writable directory"),
    ],
)
def test_fetch_invalid_arguments_download_nothing(requests, capsys, arguments, message):
    assert main(["fetch", *arguments.split()]) == 2
    assert message in "".join(capsys.readouterr()) and not requests


def test_fetch_backbone_is_loadable_by_name(tmp_path, monkeypatch):
    original = save_tiny_backbone(tmp_path / "own" / "backbones" / DEFAULT_BACKBONE)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("DGKIT_DATA", str(tmp_path / "own"))
    assert main(["fetch", "backbone", "--out", str(tmp_path / "moved")]) == 0
    monkeypatch.setenv("DGKIT_DATA", str(tmp_path / "moved"))
    images = torch.rand(2, 3, 32, 32)
    assert torch.equal(Pretrained()(images), Pretrained(original)(images))
