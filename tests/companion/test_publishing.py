"""Repository URLs, the launch notebooks, and the workflow that publishes them."""

import importlib.metadata
import os
import shlex
import shutil
import subprocess
import tarfile
import tomllib
from types import SimpleNamespace
from urllib.parse import urlsplit

import nbformat
import pytest
import yaml
from IPython.core.inputtransformer2 import TransformerManager
from nbformat.v4 import new_markdown_cell, new_notebook
from packaging.requirements import Requirement
from toybook import ROOT, make_book

from dgkit.cli import main
from dgkit.companion.chapters import Book, get_code_cells
from dgkit.companion.claims import Claim
from dgkit.companion.numbering import Numbering
from dgkit.companion.site.claim_pages import render_overview
from dgkit.companion.site.downloads import build_notebook_files, make_install_cell
from dgkit.companion.site.repository import LAUNCH_DIRECTORY, Repository

REPOSITORY_URL = "https://github.com/Ada/book"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
WORKFLOW = yaml.safe_load((ROOT / ".github/workflows/book.yml").read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("url", "expected_claims_url"),
    [
        (REPOSITORY_URL, "https://ada.github.io/book/claims.html"),
        (f"{REPOSITORY_URL}.git/", "https://ada.github.io/book/claims.html"),
        ("https://github.com/Ada/ada.github.io", "https://ada.github.io/claims.html"),
        ("https://git.example.org:8443/group/team/book.git", None),
        ("file:///home/ada/my%20book", None),
    ],
)
def test_repository_has_requirement_for_any_url_and_pages_only_on_github(
    url, expected_claims_url
):
    repository = Repository(url, "v1.2")
    assert repository.get_page_url("claims.md") == expected_claims_url
    assert list(repository.get_launcher_urls("a/b")) == (
        ["Colab", "Binder"] if expected_claims_url else []
    )
    requirement = Requirement(repository.format_requirement())
    assert requirement.name == "dgkit"
    assert requirement.url.replace("localhost", "") == f"git+{url.rstrip('/')}@v1.2"
    assert urlsplit(requirement.url).hostname


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--repository", ""], "must be a URL like"),
        (["--repository", "ada/book"], "must be a URL like"),
        (["--repository", "git@github.com:ada/book.git"], "must be a URL like"),
        (["--repository", "https://ada:secret@github.com/ada/book"], "password"),
        (["--repository", f"{REPOSITORY_URL}/tree/main"], "branch"),
        (["--repository", f'{REPOSITORY_URL}" x'], "spaces"),
        (["--repository", "https://github.com/ada"], "no repository"),
        (
            ["--repository", REPOSITORY_URL, "--revision", "a b"],
            "not a commit, tag or branch",
        ),
        (["--revision", "v1"], "needs --repository"),
        (["--pdf"], "CHROMIUM is 'absent'"),
    ],
)
def test_build_rejects_invalid_option_before_execution(
    options, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(make_book(tmp_path))
    monkeypatch.setenv("CHROMIUM", "absent")
    assert main(["build", "--book", ".", *options]) == 2
    stdout, stderr = capsys.readouterr()
    assert not stdout and message in stderr and stderr.count("\n") == 1
    assert "secret" not in stderr


def run_install_cell(markdown, is_installed, monkeypatch):
    """Return the arguments of each `%pip install --quiet` that the first cell runs."""
    commands, namespace = [], {}

    def run_line_magic(name, line):
        arguments = shlex.split(line.format(**namespace))
        assert [name, *arguments[:2]] == ["pip", "install", "--quiet"]
        commands.append(arguments[2:])

    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [is_installed])
    cell = make_install_cell(
        new_notebook(cells=[new_markdown_cell(markdown)]), Repository(REPOSITORY_URL)
    )
    namespace["get_ipython"] = lambda: SimpleNamespace(run_line_magic=run_line_magic)
    exec(TransformerManager().transform_cell(cell.source), namespace)
    return commands


@pytest.mark.parametrize("is_installed", [False, True])
@pytest.mark.parametrize("extra", [None, "pretrained", "cluster"])
def test_install_cell_ignores_requires_python_only_for_dgkit(
    extra, is_installed, monkeypatch
):
    markdown = f'pip install ".[{extra}]"' if extra else ""
    *commands, dependencies = run_install_cell(markdown, is_installed, monkeypatch)
    install_dgkit = [
        "--no-deps",
        "--ignore-requires-python",
        f"dgkit @ git+{REPOSITORY_URL}",
    ]
    assert commands == ([] if is_installed else [install_dgkit])
    expected = PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])
    assert set(map(Requirement, dependencies)) == set(map(Requirement, expected))


@pytest.mark.parametrize(
    "pin",
    [
        "ipykernel==6.17.1",
        "ipywidgets==7.7.1",
        "torch==2.11.0",
        "numpy==2.1.3",
        "pandas==2.2.3",
        "matplotlib==3.10.0",
    ],
)
def test_dependencies_admit_colab_versions(pin):
    name, version = pin.split("==")
    specifiers = {
        requirement.name: requirement.specifier
        for requirement in map(Requirement, PROJECT["dependencies"])
    }
    assert version in specifiers[name]


def test_environments_require_the_same_python(launch_build):
    version = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
    assert PROJECT["requires-python"] == f">={version}"
    for content in (
        (ROOT / "environment.yml").read_bytes(),
        launch_build[1][f"{LAUNCH_DIRECTORY}/environment.yml"],
    ):
        assert f"python={version}" in yaml.safe_load(content)["dependencies"]


@pytest.fixture(scope="module")
def launch_build():
    book = Book()
    sources = {name: chapter.load_source() for name, chapter in book.chapters.items()}
    repository = Repository(REPOSITORY_URL, "abc123")
    return sources, build_notebook_files(
        Numbering(book, sources), list(sources), repository
    )


def test_launch_notebook_keeps_all_code_and_is_standalone(launch_build):
    sources, files = launch_build
    for name, source in sources.items():
        notebook = nbformat.reads(
            files[f"{LAUNCH_DIRECTORY}/{name}.ipynb"].decode(), as_version=4
        )
        nbformat.validate(notebook)
        install, *code = (cell.source for cell in get_code_cells(notebook))
        assert f"git+{REPOSITORY_URL}@abc123" in install
        assert code == [cell.source for cell in get_code_cells(source)]
        markdown = "".join(c.source for c in notebook.cells if c.cell_type == "markdown")
        assert not [
            marker for marker in (":::", ".ipynb)", ".md)") if marker in markdown
        ], name
    environment = yaml.safe_load(files[f"{LAUNCH_DIRECTORY}/environment.yml"])
    assert f"dgkit @ git+{REPOSITORY_URL}@abc123" in environment["dependencies"][-1]["pip"]


@pytest.mark.skipif(not shutil.which("bash"), reason="the workflow's steps are bash")
def test_workflow_pushes_files_for_colab_and_binder(launch_build, tmp_path):
    sources, files = launch_build
    for name, content in (files | {"index.html": b""}).items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_bytes(content)
    remote = tmp_path / "remote"
    subprocess.run(["git", "init", "--quiet", "--bare", remote], check=True)
    script = "gh() { :; }\n" + WORKFLOW["jobs"]["launch"]["steps"][-1]["run"]
    for sha in "first", "second":
        (tmp_path / sha).mkdir()
        with tarfile.open(tmp_path / sha / "artifact.tar", "w") as artifact:
            artifact.add(tmp_path / "site", ".")
        github = {"SERVER_URL": str(tmp_path), "REPOSITORY": "remote", "SHA": sha}
        environment = os.environ | {f"GITHUB_{k}": value for k, value in github.items()}
        subprocess.run(
            ["bash", "-ec", script], cwd=tmp_path / sha, env=environment, check=True
        )

    def run_git(*arguments):
        return subprocess.check_output(
            ["git", "-C", remote, *arguments], text=True
        ).splitlines()

    assert run_git("log", "--format=%s", LAUNCH_DIRECTORY) == ["Notebooks of second"]
    linked_paths = {
        Repository(REPOSITORY_URL)
        .get_launcher_urls(name)["Colab"]
        .split(f"/blob/{LAUNCH_DIRECTORY}/")[1]
        for name in sources
    }
    assert set(run_git("ls-tree", "-r", "--name-only", LAUNCH_DIRECTORY)) == {
        "environment.yml",
        *linked_paths,
    }


def test_workflow_writes_only_on_main_after_tests():
    jobs = WORKFLOW["jobs"]
    assert WORKFLOW["permissions"] == {}
    assert jobs["test"]["permissions"] == {"contents": "read"}
    assert {"run": "make test"} in jobs["test"]["steps"]
    for name in jobs.keys() - {"test"}:
        assert jobs[name]["if"] == "github.ref == 'refs/heads/main'"
        assert jobs[name]["needs"] in jobs


def test_claims_overview_escapes_html():
    text = '"><b>x'
    claim = Claim(statement=text, where=text, published=text, note=text, scope="not run")
    page = render_overview([("part/toy", "Toy", [claim.build_record()])])
    assert "<b>" not in page and 'href="part/toy.html#claim-1"' in page
