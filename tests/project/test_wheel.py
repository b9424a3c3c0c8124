"""The package installed from a wheel, and run in an empty directory."""

import os
import subprocess
import sys

import pandas as pd
from toybook import ROOT


def test_wheel_runs_chapter_on_real_data(tmp_path):
    def run_module(*arguments, **options):
        subprocess.run([sys.executable, "-m", *arguments], check=True, **options)

    run_module("build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    install_directory, working_directory = tmp_path / "site", tmp_path / "empty"
    run_module(
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "-t",
        install_directory,
        *tmp_path.glob("*.whl"),
    )
    assert (install_directory / "dgkit/_book/notebooks/dfdg/images.py").exists()
    working_directory.mkdir()
    command = "run dfdg/images -p seed 1 -p repeats 1 -p budget 1 --out out"
    run_module(
        "dgkit",
        *command.split(),
        cwd=working_directory,
        env=os.environ | {"PYTHONPATH": str(install_directory)},
    )

    assert [path.name for path in working_directory.iterdir()] == ["out"]
    assert {".ipynb", ".html", ".csv", ".tex"} == {
        path.suffix for path in working_directory.glob("out/[!.]*")
    }
    runs = pd.read_csv(working_directory / "out/dfdg-images-accuracy.csv")
    assert (len(runs), set(runs.seed)) == (20, {1})
    assert runs.accuracy.mean() > 25  # Random guessing scores 10.
