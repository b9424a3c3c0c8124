"""A pytest plugin under which nbval compares evidence within its stated tolerance.

It affects only chapters. Outputs without evidence, such as printed text, keep nbval's exact
comparison. Each exercise's check also runs before its solution, and must fail there.
"""

import os
from collections import defaultdict
from collections.abc import Generator
from functools import partial
from typing import Any
from unittest import mock

import pytest
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from nbval.plugin import IPyNbCell, IPyNbFile

from dgkit.companion.chapters import get_tags
from dgkit.companion.course.exercises import Exercise, find_exercises
from dgkit.companion.execution.environment import get_kernel_environment
from dgkit.companion.verification.evidence import (
    EVIDENCE_MIME_TYPE,
    extract_evidence,
    iter_differences,
)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    report = yield
    if isinstance(collector, IPyNbFile) and report.passed and _is_chapter(collector.nb):
        items = report.result
        for item in items:
            item.compare_outputs = partial(_compare_outputs, item)
        for exercise in find_exercises(collector.nb):
            if exercise.check:
                # The solution's first code cell, or the check's if the solution is Markdown.
                remaining_cells = collector.nb.cells[exercise.solution.start :]
                cell = next(cell for cell in remaining_cells if cell.cell_type == "code")
                index = next(i for i, item in enumerate(items) if item.cell is cell)
                items.insert(index, _make_unsolved_check(items[index], exercise))
        collector.setup = partial(_start_kernel, collector)
    return report


def _is_chapter(notebook: NotebookNode) -> bool:
    return any(
        "check" in get_tags(cell) or extract_evidence(cell.get("outputs", []))
        for cell in notebook.cells
    )


def _start_kernel(file: IPyNbFile) -> None:
    """Start the kernel of ``file`` in the environment in which records are made."""
    with mock.patch.dict(os.environ, get_kernel_environment(as_record=True)):
        IPyNbFile.setup(file)


def _make_unsolved_check(next_item: IPyNbCell, exercise: Exercise) -> IPyNbCell:
    """Return an extra cell for the same kernel. It has no recorded output to compare."""
    cells = next_item.parent.nb.cells
    check_source = "\n".join(cells[index].source for index in exercise.check)
    code = (
        "import dgkit.companion.checks as _checks\n"
        f"_checks.expect_failure({check_source!r}, globals())"
    )
    return IPyNbCell.from_parent(
        next_item.parent,
        name=f"Unsolved: {exercise.heading}",
        cell_num=next_item.cell_num,
        cell=new_code_cell(code),
        options=defaultdict(bool),
    )


def _compare_outputs(item: IPyNbCell, actual: list, recorded: list) -> bool:
    if item.parent.nb.metadata.get("dgkit", {}).get("exported"):
        # An exported chapter has numbered captions, and anchors.
        actual, recorded = (
            [o for o in outputs if list(o.get("data", {})) != ["text/markdown"]]
            for outputs in (actual, recorded)
        )
    # With evidence replaced by its "kind", nbval checks the outputs' count and order.
    if not IPyNbCell.compare_outputs(
        item, _mask_evidence(actual), _mask_evidence(recorded)
    ):
        return False
    item.comparison_traceback = [
        difference
        for pair in zip(extract_evidence(recorded), extract_evidence(actual), strict=True)
        for difference in iter_differences(*pair)
    ]
    return not item.comparison_traceback


def _mask_evidence(outputs: list) -> list:
    return [
        type(output)(
            output, data={EVIDENCE_MIME_TYPE: output["data"][EVIDENCE_MIME_TYPE]["kind"]}
        )
        if extract_evidence([output])
        else output
        for output in outputs
    ]
