"""The site's notebooks, to download and for the launch buttons. Each runs in plain Jupyter."""

import json

import nbformat
import yaml
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell

from dgkit.companion.chapters import get_code_cells
from dgkit.companion.course.portable import make_portable_notebook
from dgkit.companion.numbering import Numbering
from dgkit.companion.site.repository import LAUNCH_DIRECTORY, Repository

_CHAPTER_EXTRAS = ("pretrained", "cluster")
_CPU_TORCH_INDEX = "--extra-index-url https://download.pytorch.org/whl/cpu"

# Colab's Python is older than dgkit's requires-python. --ignore-requires-python would also
# apply to the dependencies and select releases for a later Python, so they have their own
# command. The cell looks up the distribution, because any directory named dgkit imports.
_INSTALL_CELL = """\
# Install what is missing.
from importlib.metadata import distributions, requires

if not any(distributions(name="dgkit")):
    %pip install --quiet --no-deps --ignore-requires-python "{requirement}"
dependencies = " ".join(
    '"' + line.split(";")[0] + '"'
    for line in requires("dgkit")
    if "extra ==" not in line or any(extra in line for extra in {extras})
)
%pip install --quiet {{dependencies}}"""


def get_download_path(name: str) -> str:
    """Return the path in the site of the notebook of the chapter ``name``."""
    return f"notebooks/{name.replace('/', '-')}.ipynb"


def build_notebook_files(
    numbering: Numbering, names: list[str], repository: Repository | None
) -> dict[str, bytes]:
    """Return each chapter's download by path; with ``repository``, also the launch files."""
    files = {}
    for name in names:
        get_url = repository.get_page_url if repository else lambda page: None
        notebook = make_portable_notebook(numbering, name, get_url)
        if repository:
            notebook.cells.insert(0, make_install_cell(notebook, repository))
        files[get_download_path(name)] = text = nbformat.writes(notebook)
        # page.js loads this copy if the site is opened from disk.
        files[f"{get_download_path(name)}.js"] = f"saveNotebook({json.dumps(text)});"
        if repository:
            for cell in get_code_cells(notebook):
                cell.update(outputs=[], execution_count=None)
            files[f"{LAUNCH_DIRECTORY}/{name}.ipynb"] = nbformat.writes(notebook)
    if repository:
        files[f"{LAUNCH_DIRECTORY}/environment.yml"] = _render_environment(repository)
    return {path: text.encode() for path, text in files.items()}


def _render_environment(repository: Repository) -> str:
    """Return Binder's environment file."""
    # PyPI's torch would install several gigabytes of CUDA.
    packages = [
        "python=3.15",
        "pip",
        {"pip": [_CPU_TORCH_INDEX, repository.format_requirement()]},
    ]
    environment = {"channels": ["conda-forge"], "dependencies": packages}
    return yaml.safe_dump(environment, width=1000)


def make_install_cell(notebook: NotebookNode, repository: Repository) -> NotebookNode:
    """Return a cell that installs dgkit if missing, and each extra that ``notebook`` names."""
    text = "\n".join(cell.source for cell in notebook.cells)
    extras = [extra for extra in _CHAPTER_EXTRAS if f".[{extra}]" in text]
    source = _INSTALL_CELL.format(
        requirement=repository.format_requirement(), extras=extras
    )
    return new_code_cell(source, id="install", metadata={"tags": ["nbval-ignore-output"]})
