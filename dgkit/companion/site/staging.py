"""Prepare a temporary source directory and its notebooks for Jupyter Book."""

import ast
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
import yaml
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from dgkit.companion.chapters import Book, get_tags
from dgkit.companion.course.exercises import find_exercises
from dgkit.companion.numbering import HTML_LINK, Numbering
from dgkit.companion.site.claim_pages import render_cards
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE

_SOLUTION_HTML = '<details class="solution"><summary>Solution</summary>'
_CHECK_HTML = '<details class="solution check"><summary>Check</summary>'
_PARAMETERS_CAPTION = (
    '<div class="caption">\n\n**Parameters.** To change one, edit it in the notebook, or run '
    "`dgkit run {name} -p NAME VALUE`\n\n</div>"
)


@contextmanager
def create_staging_directory(book: Book) -> Iterator[Path]:
    """Yield a temporary source directory with the configuration, styles and scripts."""
    config = yaml.safe_load((book.root / "_config.yml").read_bytes())
    # Staged notebooks need this extension, whichever copy of the book they come from.
    config["sphinx"]["config"]["extensions"].append("dgkit.companion.site.numbered_nodes")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "_config.yml").write_text(yaml.safe_dump(config), encoding="utf-8")
        shutil.copytree(book.root / "book" / "_static", directory / "_static")
        yield directory


def stage_notebook(numbering: Numbering, name: str, path: Path) -> None:
    """Write the chapter ``name`` to ``path`` with collapsible cells, alt text and anchors."""
    notebook, claim_number = numbering.resolve_chapter(name, HTML_LINK), 1
    for cell in notebook.cells:
        options: dict[str, object] = {}
        for output in cell.get("outputs", []):
            evidence = output.get("data", {}).pop(EVIDENCE_MIME_TYPE, {})
            if caption := evidence.get("caption"):
                options["image"] = {"alt": re.sub(r"[$*`\\]", "", caption)}
            if claims := evidence.get("claims"):
                output.data["text/html"] = render_cards(claims, claim_number)
                claim_number += len(claims)
        code_label = "the code behind this" if cell.get("outputs") else "the set-up code"
        if cell.source.startswith("from dgkit.companion.limits import"):
            code_label = "the valid values"
        options.update(
            code_prompt_show=f"Show {code_label}", code_prompt_hide=f"Hide {code_label}"
        )
        cell.metadata["mystnb"] = options
    _wrap_exercises(notebook)
    index = ["parameters" in get_tags(cell) for cell in notebook.cells].index(True)
    for injected in [c for c in notebook.cells if "injected-parameters" in get_tags(c)]:
        notebook.cells.remove(injected)
        parameters = notebook.cells[index]
        parameters.source = _mark_changed_parameters(parameters.source, injected.source)
    notebook.cells.insert(index, new_markdown_cell(_PARAMETERS_CAPTION.format(name=name)))
    for index, cell in enumerate(notebook.cells):
        cell.id = f"cell-{index}"
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)


def _wrap_exercises(notebook: NotebookNode) -> None:
    """Put each task in a sphinx-exercise box, and collapse its solution and its check."""
    cells = notebook.cells
    for exercise in reversed(find_exercises(notebook)):
        task = cells[exercise.task.start]
        task.source = task.source.partition("\n")[2]
        title = exercise.heading.removeprefix("Exercise ")
        for indices, opening, closing in (
            (exercise.check, _CHECK_HTML, "</details>"),
            (exercise.solution, _SOLUTION_HTML, "</details>"),
            (
                exercise.task,
                f":::{{exercise-start}} {title}\n:nonumber:\n:::",
                ":::{exercise-end}\n:::",
            ),
        ):
            if indices:
                cells.insert(indices.stop, new_markdown_cell(closing))
                cells.insert(indices.start, new_markdown_cell(opening))


def _mark_changed_parameters(source: str, injected_source: str) -> str:
    """Return the parameters cell with papermill's injected values, each marked as changed."""
    values = dict(line.split(" = ", 1) for line in injected_source.split("\n")[1:] if line)
    lines = source.splitlines()
    for node in reversed(ast.parse(source).body):
        assert (
            isinstance(node, ast.Assign | ast.AnnAssign) and node.value and node.end_lineno
        )
        name = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        default = ast.literal_eval(node.value)
        if name in values and ast.literal_eval(values[name]) != default:
            comment = lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode()
            lines[node.lineno - 1 : node.end_lineno] = [
                f"{name} = {values[name]}  # CHANGED from {default!r}. {comment.lstrip('# ')}"
            ]
    return "\n".join(lines)
