"""Locate and load the book's files: each chapter's source, and its executed record."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import jupytext
import nbformat
import yaml
from nbformat import NotebookNode

from dgkit.companion.execution.parameters import Parameter, parse_parameter_cell
from dgkit.errors import InputError, check_choice
from dgkit.runtime.files import write_atomically

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_PACKAGED_BOOK_DIRECTORY = _PACKAGE_DIRECTORY / "_book"

NOTEBOOK_METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python", "pygments_lexer": "ipython3"},
}


def get_tags(cell: NotebookNode) -> list[str]:
    """Return the tags of ``cell``."""
    return list(cell.metadata.get("tags", []))


def get_code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    """Return the code cells of ``notebook``, in order."""
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def normalize_notebook(notebook: NotebookNode) -> NotebookNode:
    """Remove timestamps and random cell ids in place, so that equal runs give equal files."""
    notebook.metadata = nbformat.from_dict(NOTEBOOK_METADATA)
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
        cell.metadata = nbformat.from_dict(
            {"tags": get_tags(cell)} if get_tags(cell) else {}
        )
    return notebook


@dataclass(frozen=True)
class Chapter:
    """One chapter, named by its path under ``notebooks/`` without the suffix."""

    root: Path
    name: str

    @property
    def record_path(self) -> Path:
        """Path of the executed notebook."""
        return self.root / "book" / f"{self.name}.ipynb"

    def load_source(self) -> NotebookNode:
        """Load the source as an unexecuted notebook."""
        text = (self.root / "notebooks" / f"{self.name}.py").read_text(encoding="utf-8-sig")
        return normalize_notebook(jupytext.reads(text, fmt="py:percent"))

    @cached_property
    def title(self) -> str:
        """The first heading."""
        for cell in self.load_source().cells[:1]:
            if cell.cell_type == "markdown" and cell.source.startswith("# "):
                return cell.source.splitlines()[0].lstrip("# ")
        raise InputError(
            f"{self.name} must start with a Markdown cell that contains its title."
        )

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters that ``dgkit run -p`` can set, by name."""
        cells = get_code_cells(self.load_source())
        sources = [cell.source for cell in cells if "parameters" in get_tags(cell)]
        if len(sources) != 1:
            raise InputError(f"{self.name} needs exactly one cell tagged `parameters`.")
        checks = [cell.source for cell in cells if "check_parameters(" in cell.source]
        try:
            return parse_parameter_cell(*sources, *checks[:1])
        except (ValueError, SyntaxError) as error:
            raise InputError(f"{self.name}, parameters: {error}") from error

    def load_record(self) -> NotebookNode | None:
        """Load the record; return ``None`` if it is missing, invalid or partly executed."""
        try:
            record = nbformat.read(self.record_path, as_version=4)
        except (FileNotFoundError, ValueError):
            return None
        return (
            record if all(cell.execution_count for cell in get_code_cells(record)) else None
        )

    def merge_recorded_outputs(self) -> NotebookNode | None:
        """Return the source with the record's outputs, or ``None`` if their code differs."""
        notebook, record = self.load_source(), self.load_record()
        source_cells, recorded_cells = (
            get_code_cells(notebook),
            get_code_cells(record) if record else [],
        )
        if [cell.source for cell in source_cells] != [
            cell.source for cell in recorded_cells
        ]:
            return None
        for cell, recorded_cell in zip(source_cells, recorded_cells, strict=True):
            cell.update(
                outputs=recorded_cell.outputs, execution_count=recorded_cell.execution_count
            )
        return notebook

    def is_recorded(self) -> bool:
        """Return whether the record has exactly the source's code, Markdown and tags."""
        notebook = self.merge_recorded_outputs()
        return notebook is not None and notebook == self.load_record()

    def save_record(self, notebook: NotebookNode) -> None:
        """Atomically replace the record with ``notebook``, if they differ."""
        if notebook != self.load_record():
            write_atomically(self.record_path, (nbformat.writes(notebook) + "\n").encode())


class Book:
    """A directory with ``_config.yml``, ``book/`` and ``notebooks/``.

    ``root`` defaults to the copy inside an installed package, or else to the checkout.
    """

    def __init__(self, root: Path | None = None):
        default_root = (
            _PACKAGED_BOOK_DIRECTORY
            if _PACKAGED_BOOK_DIRECTORY.is_dir()
            else _PACKAGE_DIRECTORY.parent
        )
        self.root = (root or default_root).resolve()
        self.is_installed = self.root == _PACKAGED_BOOK_DIRECTORY
        toc_path = self.root / "book" / "_toc.yml"
        if not toc_path.is_file():
            raise InputError(f"{self.root} is not a book: it has no book/_toc.yml.")
        toc_files = _list_toc_files(yaml.safe_load(toc_path.read_text(encoding="utf-8")))
        source_directory = self.root / "notebooks"
        names = [
            path.relative_to(source_directory).with_suffix("").as_posix()
            for path in sorted(source_directory.glob("[!.]*/[!.]*.py"))
        ]
        names.sort(
            key=lambda name: toc_files.index(name) if name in toc_files else len(toc_files)
        )
        self.chapters = {name: Chapter(self.root, name) for name in names}

    def get_chapter(self, name: str) -> Chapter:
        """Return a chapter by its name, or by the path of its source or record."""
        name = re.sub(r"^(notebooks|book)/|\.(py|ipynb)$", "", name)
        check_choice("chapter", name, self.chapters)
        return self.chapters[name]

    def select_chapters(self, names: list[str]) -> list[Chapter]:
        """Return the chapters in ``names``, or all in reading order if it is empty."""
        return [self.get_chapter(name) for name in dict.fromkeys(names or self.chapters)]


def get_running_chapter(name: str) -> Chapter:
    """Return a notebook's own chapter, from ``$DGKIT_BOOK`` or else the default book."""
    root = os.environ.get("DGKIT_BOOK")
    return Book(Path(root) if root else None).get_chapter(name)


def _list_toc_files(entry: dict) -> list[str]:
    children = [*entry.get("parts", []), *entry.get("chapters", [])]
    files = [entry["file"]] if "file" in entry else []
    return files + [name for child in children for name in _list_toc_files(child)]
