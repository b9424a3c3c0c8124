"""Evidence: the numbers that are stored with an output, and their comparison between runs."""

import math
from collections.abc import Iterator
from typing import Any

from nbformat import NotebookNode

EVIDENCE_MIME_TYPE = "application/vnd.dgkit+json"

_OPPOSITE_VERDICTS = {"holds", "does not hold"}


def make_measurement(label: str, value: Any, tolerance: float) -> list:
    """Return ``[label, value, tolerance]``. Strings, and numbers with tolerance 0, must match.

    An infinite tolerance, as for a timing, is stored as ``None`` and disables the comparison.
    """
    if not isinstance(value, str):
        value = float(f"{value:.8g}") if math.isfinite(value) else str(float(value))
    return [label, value, float(f"{tolerance:.3g}") if math.isfinite(tolerance) else None]


def extract_evidence(outputs: list) -> list[dict[str, Any]]:
    """Return the evidence of those ``outputs`` that have any, in order."""
    return [
        output["data"][EVIDENCE_MIME_TYPE]
        for output in outputs
        if EVIDENCE_MIME_TYPE in output.get("data", {})
    ]


def iter_evidence(notebook: NotebookNode) -> Iterator[dict[str, Any]]:
    """Yield the evidence of every output of ``notebook``, in order."""
    for cell in notebook.cells:
        yield from extract_evidence(cell.get("outputs", []))


def extract_claims(notebook: NotebookNode) -> list[dict]:
    """Return the claim records of ``notebook``."""
    return [
        claim
        for evidence in iter_evidence(notebook)
        for claim in evidence.get("claims", [])
    ]


def iter_differences(recorded: dict[str, Any], actual: dict[str, Any]) -> Iterator[str]:
    """Yield a message for each difference from ``recorded`` that exceeds its tolerance."""
    recorded_entries, actual_entries = recorded["checked"], actual["checked"]
    if [entry[0] for entry in recorded_entries] != [entry[0] for entry in actual_entries]:
        changed_labels = {entry[0] for entry in recorded_entries} ^ {
            entry[0] for entry in actual_entries
        }
        yield f"the output has other entries than the record: {sorted(changed_labels)[:4]}"
        return
    for (label, recorded_value, tolerance), (_, actual_value, _) in zip(
        recorded_entries, actual_entries, strict=True
    ):
        if not _is_within_tolerance(recorded_value, actual_value, tolerance):
            yield f"{label}: recorded {recorded_value}, now {actual_value} (tolerance {tolerance})"
    for old_claim, new_claim in zip(
        recorded.get("claims", []), actual.get("claims", []), strict=True
    ):
        if {old_claim["verdict"], new_claim["verdict"]} == _OPPOSITE_VERDICTS:
            yield (
                f"{old_claim['statement']}: recorded {old_claim['verdict']}, "
                f"now {new_claim['verdict']}"
            )


def _is_within_tolerance(
    recorded_value: float | str, actual_value: float | str, tolerance: float | None
) -> bool:
    if tolerance is None:
        return True
    if isinstance(recorded_value, str) or isinstance(actual_value, str):
        return recorded_value == actual_value
    return math.isclose(
        recorded_value, actual_value, rel_tol=1e-6, abs_tol=max(tolerance, 1e-9)
    )
