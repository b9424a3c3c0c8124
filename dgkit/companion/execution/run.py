"""Run one chapter with new parameters; write its notebook, a standalone page, and its tables."""

import base64
import re
from html import escape
from pathlib import Path

import nbformat
import pandas as pd
from bs4 import BeautifulSoup
from nbformat import NotebookNode

from dgkit.companion.chapters import Book, Chapter
from dgkit.companion.course.portable import make_portable_notebook
from dgkit.companion.execution.execute import execute_chapter
from dgkit.companion.execution.parameters import parse_values
from dgkit.companion.numbering import Numbering
from dgkit.companion.site.build import run_jupyter_book
from dgkit.companion.site.staging import create_staging_directory, stage_notebook
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE, extract_claims
from dgkit.runtime.latex import format_latex_table
from dgkit.runtime.output_directory import OutputDirectory
from dgkit.runtime.spreadsheets import to_csv


def run_chapter(
    book: Book, chapter: Chapter, pairs: list[tuple[str, str]], output_path: Path
) -> list[Path]:
    """Run ``chapter`` with ``(name, text)`` parameters, and return the paths written."""
    values = parse_values(chapter.parameters, pairs)
    stem = chapter.name.replace("/", "-")
    output_directory = OutputDirectory(output_path, stem)
    expected_files = _serialize_notebook_and_tables(
        chapter.load_record() or chapter.load_source(), stem
    )
    output_directory.check_replaceable([f"{stem}.html", *expected_files])
    numbering = Numbering(book, {chapter.name: execute_chapter(chapter, values)})
    files = {f"{stem}.html": _render_standalone_page(book, chapter, numbering)}
    notebook = make_portable_notebook(numbering, chapter.name, lambda page: None)
    files |= _serialize_notebook_and_tables(notebook, stem)
    output_directory.write_files(files)
    return [output_path / name for name in files]


def _serialize_notebook_and_tables(notebook: NotebookNode, stem: str) -> dict[str, bytes]:
    files = {f"{stem}.ipynb": nbformat.writes(notebook).encode()}
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            evidence = output.get("data", {}).get(EVIDENCE_MIME_TYPE, {})
            if "csv" not in evidence:
                continue
            # The byte-order mark tells Excel that a table is UTF-8.
            files[f"{stem}-{evidence['name']}.csv"] = evidence["csv"].encode("utf-8-sig")
            if html := output.data.get("text/html"):
                latex = format_latex_table(_parse_html_table(html))
                files[f"{stem}-{evidence['name']}.tex"] = latex.encode()
    if claims := extract_claims(notebook):
        files[f"{stem}-claims.csv"] = to_csv(pd.DataFrame(claims)).encode("utf-8-sig")
    return files


def _parse_html_table(html: str) -> pd.DataFrame:
    """Return a displayed table as strings. ``pd.read_html`` would reformat its numbers."""
    table = BeautifulSoup(html, "html.parser")
    header_rows, body_rows = (
        [
            [
                cell.text
                for cell in row(["th", "td"])
                for _ in range(int(str(cell.get("colspan", "1"))))
            ]
            for row in table.select(selector)
        ]
        for selector in ("thead tr", "tbody tr")
    )
    return pd.DataFrame(
        body_rows, columns=header_rows if header_rows[1:] else header_rows[0]
    )


def _render_standalone_page(book: Book, chapter: Chapter, numbering: Numbering) -> bytes:
    """Render the chapter as one HTML file, with its styles, figures and MathJax inlined."""
    with create_staging_directory(book) as staging_directory:
        stage_notebook(numbering, chapter.name, staging_directory / "index.ipynb")
        (staging_directory / "_toc.yml").write_text(
            "format: jb-book\nroot: index\n", encoding="utf-8"
        )
        html_directory = run_jupyter_book(staging_directory, strict=False)

        def read_asset(url: object) -> bytes:
            return (html_directory / str(url).split("?")[0]).read_bytes()

        page = BeautifulSoup(read_asset("index.html"), "html.parser")
        for link in page.select("article a.internal"):
            link["href"] = "#" + (anchor := str(link["href"]).partition("#")[2])
            if not page.find(id=anchor):
                link.unwrap()  # The target is another page of the book.
        for image in page.select("article img:not([src^='data:'])"):
            image["src"] = (
                "data:image/png;base64,"
                + base64.b64encode(read_asset(image["src"])).decode()
            )
        stylesheets = (
            read_asset(link["href"]).decode()
            for link in page.select("link[rel=stylesheet]")
        )
        styles = re.sub(r"@font-face\s*{[^}]*}|@import [^;]*;", "", "\n".join(stylesheets))
        scripts = "".join(
            '<script defer src="data:text/javascript;charset=utf-8;base64,'
            f'{base64.b64encode(path.read_bytes()).decode()}"></script>'
            for name in ("tex-svg-full.js", "page.js")
            for path in html_directory.glob(f"_static/{name}")
        )
    return (
        '<!doctype html><html lang="en" data-theme="light"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(chapter.title)}</title><style>{styles}</style>"
        '<script>MathJax = {options: {processHtmlClass: "math"}}</script>'
        f'{scripts}<body class="standalone">{page.select_one("article")}</body></html>'
    ).encode()
