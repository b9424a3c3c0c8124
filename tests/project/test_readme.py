"""The README's shell commands and the Makefile's setup, in a copy of the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from toybook import ROOT

pytestmark = pytest.mark.skipif(os.name == "nt", reason="needs bash and make")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns("__pycache__")
    for name in ("book", "dgkit", "notebooks", "scripts", "teaching"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignored)
    for name in (
        "Makefile",
        "_config.yml",
        "constraints.txt",
        "pyproject.toml",
        ".python-version",
    ):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("MAKEFLAGS", "MAKELEVEL", "PYTHON"):  # `make test` exports them.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    return tmp_path


def run_command(*arguments):
    return subprocess.run(arguments, capture_output=True, encoding="utf-8")


def test_readme_commands_run(checkout):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    commands = "".join(re.findall(r"```bash\n(.*?)```", readme, re.DOTALL))
    # This environment replaces .venv. `make` only prints its recipes, so it cannot recurse.
    (checkout / ".venv/installed").touch()
    (checkout / ".venv/bin/activate").write_text(
        f"export PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH PYTHONPATH=$PWD"
    )
    result = run_command("bash", "-exc", f"export MAKEFLAGS=--dry-run\n{commands}")
    assert result.returncode == 0, result.stderr
    for expected in (".venv/bin/dgkit build", ".venv/bin/pytest", "dgkit 0."):
        assert expected in result.stdout
    assert len(pd.read_csv("out/dfdg-method-claims.csv")) > 0
    scores = pd.read_csv("out/results.csv").query("metric == 'accuracy'")
    assert scores.target.nunique() == 4 and scores.value.mean() > 0.6
    index = (checkout / "out/course/student/index.ipynb").read_text(encoding="utf-8")
    for path in "dfdg/method.ipynb", "dfdg/quiz.ipynb", "homework/week6.ipynb":
        assert path in index and (checkout / "out/course/student" / path).is_file()
    assert (checkout / "out/course/slides/lecture6.html").is_file()


def test_make_rejects_old_python_and_recreates_environment(checkout):
    old_python = checkout / ".venv/bin/python"
    old_python.write_text(
        f'#!/bin/sh\nexec "{sys.executable}" -c "import sys; sys.version_info = (3, 14); $2"\n'
    )
    old_python.chmod(0o755)
    result = run_command("make", "book", f"PYTHON={old_python}")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert "is not Python 3.15 or later. Retry with PYTHON=" in result.stderr

    retry_command = "make", "--dry-run", "book", f"PYTHON={sys.executable}"
    assert f'"{sys.executable}" -m venv --clear .venv' in run_command(*retry_command).stdout
    old_python.unlink()
    old_python.symlink_to(sys.executable)
    recipe = run_command(*retry_command).stdout
    assert "uv pip install" in recipe and "--clear" not in recipe
