"""A Sphinx extension that displays the numbers from ``Numbering`` in place of Sphinx's own."""

from docutils import nodes
from sphinx.application import Sphinx
from sphinx_exercise.nodes import exercise_node


def _apply_numbers(app: Sphinx, doctree: nodes.document, page: str) -> None:
    for equation in doctree.findall(nodes.math_block):
        if (equation.get("label") or "").replace(".", "").isdigit():
            equation["number"] = equation["label"]
    for exercise in doctree.findall(exercise_node):
        title = exercise[0]  # "Exercise", " (", the number and the title, ")".
        title[:] = [title[0], nodes.Text(" "), *title[2:-1]]
    for section in doctree.findall(nodes.section):
        # Both extensions give the body of every box the same id.
        if section["ids"] in (["proof-content"], ["exercise-content"]):
            section["ids"] = []


def setup(app: Sphinx) -> None:
    """Load sphinx-proof and sphinx-exercise, and register the replacement of the numbers."""
    app.setup_extension("sphinx_proof")
    app.setup_extension("sphinx_exercise")
    app.config.proof_title_format = "%t"
    app.config.math_numfig = False
    app.connect("doctree-resolved", _apply_numbers)
