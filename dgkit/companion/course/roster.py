"""Read a class roster, and give each student a permanent seed."""

import hmac
import json
import re
import secrets
from pathlib import Path
from typing import Any

from filelock import FileLock

from dgkit.data.tables.readers import format_list, normalize_text, quote_value, read_sheet
from dgkit.data.tables.type_inference import strip_zero_fraction
from dgkit.errors import InputError
from dgkit.runtime.files import write_atomically

SECRET_NAME, ENROLLMENT_NAME = "secret.txt", "enrollment.json"

_ID_COLUMNS = ("id", "student_id", "student id")
_DETAIL_COLUMNS = ("first_name", "last_name", "email", "lms_user_id")
_SUMMARY_LABELS = ("total", "totals", "subtotal", "grand total", "count", "average")
# A directory name on every system: Windows reserves device names and drops a final dot.
_ID_PATTERN = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9][\w.@-]{0,63}(?<!\.)",
    re.ASCII | re.IGNORECASE,
)

type Students = dict[str, dict[str, Any]]
"""Each student's nbgrader columns, by lowercase id. Enrollment adds ``seed``."""


def read_roster(
    path: Path, encoding: str | None = None, sheet_name: str | None = None
) -> Students:
    """Read a table of students. An unsafe, duplicate or missing id raises ``InputError``."""
    sheet = read_sheet(path, _ID_COLUMNS + _DETAIL_COLUMNS, encoding, sheet_name)
    columns = {name.casefold().replace(" ", "_"): name for name in sheet.cells.columns}
    id_columns = [name for name in sheet.cells.columns if name.casefold() in _ID_COLUMNS]
    if len(id_columns) != 1:
        raise InputError(
            f"{sheet.name} needs exactly one column named id or student_id. Its header has: "
            f"{format_list(sheet.cells.columns, 20) or 'nothing'}."
        )
    if footer_notes := [note for note in sheet.notes if "footer" in note]:
        raise InputError(
            f"{sheet.name}: {footer_notes[0]} If that is a student, fill in a second "
            "column. Otherwise delete it."
        )
    if sheet.cells.empty:
        raise InputError(f"{sheet.name} lists no students.")
    students: Students = {}
    for number, row in sheet.cells.astype("string").fillna("").iterrows():
        student_id = strip_zero_fraction(normalize_text(row[id_columns[0]]))
        location = sheet.format_location(number)
        if not student_id:
            raise InputError(f"{location}: the id is missing.")
        if student_id.lower() in _SUMMARY_LABELS:
            raise InputError(f"{location}: {student_id!r} is a summary row. Delete it.")
        if not _ID_PATTERN.fullmatch(student_id):
            raise InputError(
                f"{location}: the id {quote_value(student_id)} is not a safe directory name. "
                "Use up to 64 ASCII letters and digits, with . _ - or @ between them."
            )
        if duplicate := students.get(student_id.lower()):
            raise InputError(
                f"{location}: the id {student_id!r} duplicates {duplicate['id']!r}."
            )
        students[student_id.lower()] = {"id": student_id} | {
            name: normalize_text(row[columns[name]])
            for name in _DETAIL_COLUMNS
            if name in columns
        }
    return students


def load_enrollment(directory: Path) -> Students:
    """Return every student who was ever enrolled in the grading directory ``directory``."""
    path = directory / ENROLLMENT_NAME
    try:
        return json.loads(path.read_bytes())["students"] if path.exists() else {}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is corrupt. Restore it from a backup.") from None


def enroll_students(directory: Path, roster: Students) -> None:
    """Add ``roster`` to the enrollment. Enrolled students keep their id and their seed."""
    with FileLock(directory / ".enrollment.lock"):
        students, secret = load_enrollment(directory), _load_or_create_secret(directory)
        for key, student in roster.items():
            digest = hmac.digest(secret, key.encode(), "sha256")
            seed = 10**9 + int.from_bytes(digest) % (9 * 10**9)  # Ten digits.
            enrolled = students.get(key, {"id": student["id"], "seed": seed})
            students[key] = enrolled | student | {"id": enrolled["id"]}
        text = json.dumps({"format": 1, "students": students}, indent=1)
        write_atomically(directory / ENROLLMENT_NAME, text.encode())


def _load_or_create_secret(directory: Path) -> bytes:
    path = directory / SECRET_NAME
    if not path.exists() and not (directory / "handouts").exists():
        write_atomically(path, secrets.token_hex(32).encode())
    secret = path.read_bytes().strip() if path.exists() else b""
    if not re.fullmatch(rb"[0-9a-f]{64}", secret):
        raise InputError(
            f"{path} is missing or corrupt, and the students' seeds derive from it. Restore "
            "it from a backup, or start a new course with another --out."
        )
    return secret
