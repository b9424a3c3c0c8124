"""Exercises: consecutive cells tagged ``exercise``, then ``solution``, then ``check``."""

import re
from dataclasses import dataclass, field

from nbformat import NotebookNode

from dgkit.companion.chapters import get_tags
from dgkit.errors import InputError

_ROLES = ("exercise", "solution", "check")


@dataclass(frozen=True)
class Exercise:
    """The indices of one exercise's cells in its notebook."""

    task: range
    """A Markdown cell that starts with a ``###`` heading, and any starter code."""
    solution: range
    check: range
    """Code that fails until the exercise is solved; empty for a derivation."""
    heading: str = field(default="", compare=False)


def find_exercises(notebook: NotebookNode) -> list[Exercise]:
    """Return the exercises of ``notebook``. Tags in another order raise ``InputError``."""
    roles = "".join(map(_encode_role, notebook.cells))
    pattern = re.compile(r"(Ee*)([Ss]+)(c*)")
    unmatched_roles = pattern.sub(lambda match: "." * len(match[0]), roles)
    if misplaced := re.search(r"[^.]", unmatched_roles):
        source_prefix = notebook.cells[misplaced.start()].source[:40]
        raise InputError(
            f"The cell that starts with {source_prefix!r} is out of order. An exercise is "
            "a Markdown cell tagged `exercise`, any starter code with that tag, cells tagged "
            "`solution`, and any code tagged `check`."
        )
    return [
        Exercise(
            task=range(*match.span(1)),
            solution=range(*match.span(2)),
            check=range(*match.span(3)),
            heading=notebook.cells[match.start()].source.partition("\n")[0].lstrip("# "),
        )
        for match in pattern.finditer(roles)
    ]


def _encode_role(cell: NotebookNode) -> str:
    """Return the initial of the cell's role, uppercase for Markdown, or "." if it has none."""
    letter = next((role[0] for role in _ROLES if role in get_tags(cell)), ".")
    return letter.upper() if cell.cell_type == "markdown" else letter
