"""Chapters under plain nbval, without the dgkit command."""

import os
import subprocess
import sys

import nbformat
from nbformat.v4 import new_code_cell, new_notebook, new_output
from toybook import make_book

from dgkit.cli import main
from dgkit.companion.chapters import Book
from dgkit.companion.numbering import Numbering
from dgkit.companion.site.downloads import build_notebook_files


def test_plain_nbval_applies_tolerances_to_record_and_download_only(tmp_path):
    book = Book(make_book(tmp_path))
    assert main(["record", "--book", str(tmp_path)]) == 0
    files = build_notebook_files(Numbering(book, {}), ["part/toy"], None)
    (tmp_path / "download.ipynb").write_bytes(files["notebooks/part-toy.ipynb"])
    output = new_output("stream", name="stdout", text="None\n")
    source = "import os; print(os.environ.get('DGKIT_DEVICE'))"
    other = new_notebook(cells=[new_code_cell(source, outputs=[output], execution_count=1)])
    nbformat.write(other, tmp_path / "other.ipynb")
    paths = "book/part/toy.ipynb", "download.ipynb", "other.ipynb"
    # DRIFT changes the displayed table, within its tolerance.
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--nbval", "--nbval-current-env", "-q", *paths],
        cwd=tmp_path,
        env=os.environ | {"DGKIT_BOOK": str(tmp_path), "DRIFT": "0.09"},
        capture_output=True,
        text=True,
    )
    assert "9 passed" in result.stdout and result.returncode == 0, result.stdout
