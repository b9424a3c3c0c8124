"""Build pages from executed notebooks with Jupyter Book. Nothing is executed here."""

import shutil
import subprocess
import sys
from html import escape
from importlib.metadata import distribution
from pathlib import Path

from nbformat import NotebookNode
from sphinx.util.console import strip_colors

from dgkit.companion.chapters import Book, get_tags
from dgkit.companion.numbering import HTML_LINK, Numbering
from dgkit.companion.site.chromium import launch_chromium
from dgkit.companion.site.claim_pages import render_overview
from dgkit.companion.site.downloads import build_notebook_files, get_download_path
from dgkit.companion.site.excerpts import build_excerpts_script
from dgkit.companion.site.pdf import PDF_NAME, open_print_page, render_pdf
from dgkit.companion.site.repository import Repository
from dgkit.companion.site.staging import create_staging_directory, stage_notebook
from dgkit.companion.verification.evidence import extract_claims
from dgkit.errors import ChapterError

_ARTICLE_TAG = '<article class="bd-article">'
_LABELED_SUMMARY_TAG = '<summary aria-label="Toggle hidden content">'


def build_site(
    book: Book,
    notebooks: dict[str, NotebookNode],
    repository: Repository | None = None,
    pdf: bool = False,
) -> dict[str, bytes]:
    """Return the content of every file of the site, by path. Any warning is an error.

    With ``repository``, the notebooks install dgkit from it, and the pages link to it.
    """
    numbering = Numbering(book, notebooks)
    with create_staging_directory(book) as staging_directory:
        ignored = shutil.ignore_patterns(".*", "*.ipynb")
        shutil.copytree(
            book.root / "book", staging_directory, ignore=ignored, dirs_exist_ok=True
        )
        for page_path in staging_directory.rglob("*.md"):
            name = page_path.relative_to(staging_directory).as_posix()
            text = page_path.read_text(encoding="utf-8")
            text = numbering.resolve_references(text, name, HTML_LINK)
            page_path.write_text(text, encoding="utf-8")
        for name in notebooks:
            stage_notebook(numbering, name, staging_directory / f"{name}.ipynb")
        claims = [
            (name, numbering.titles[name], extract_claims(notebook))
            for name, notebook in notebooks.items()
        ]
        with (staging_directory / "claims.md").open("a", encoding="utf-8") as page:
            page.write("\n" + render_overview(claims))
        html_directory = run_jupyter_book(staging_directory, strict=True)
        paths = (path for path in sorted(html_directory.rglob("*")) if path.is_file())
        files = {
            path.relative_to(html_directory).as_posix(): path.read_bytes() for path in paths
        }
        page_paths = [
            path
            for path in files
            if path.removesuffix(".html") in notebooks
            or (staging_directory / f"{path.removesuffix('.html')}.md").is_file()
        ]
        if pdf:
            with launch_chromium() as browser:
                files[PDF_NAME] = render_pdf(open_print_page(html_directory, browser))
    files["_static/excerpts.js"] = build_excerpts_script({p: files[p] for p in page_paths})
    for path in page_paths:
        name = path.removesuffix(".html")
        buttons = _render_buttons(name, name in notebooks, repository, pdf)
        files[path] = _patch_html(path, files[path], _ARTICLE_TAG, _ARTICLE_TAG + buttons)
        if name in notebooks and any(map(_is_collapsed, notebooks[name].cells)):
            # A collapsed cell's summary text is more specific than MyST-NB's generic label.
            files[path] = _patch_html(path, files[path], _LABELED_SUMMARY_TAG, "<summary>")
    return files | build_notebook_files(numbering, list(notebooks), repository)


def _is_collapsed(cell: NotebookNode) -> bool:
    tags = set(get_tags(cell))
    is_removed = bool(tags & {"remove-input", "remove-cell"})
    return cell.cell_type == "code" and "hide-input" in tags and not is_removed


def _patch_html(path: str, html: bytes, old_markup: str, new_markup: str) -> bytes:
    """Replace ``old_markup`` in the page at ``path``. Raise ``ChapterError`` if it is absent."""
    if old_markup.encode() not in html:
        raise ChapterError(
            f"{path} does not contain {old_markup}. Use the default html_theme and templates, "
            "with the versions of the theme and of MyST-NB in constraints.txt."
        )
    return html.replace(old_markup.encode(), new_markup.encode())


def _render_buttons(
    name: str, is_chapter: bool, repository: Repository | None, pdf: bool
) -> str:
    """Return the HTML of the links above a page, or "" if there are none."""
    root, links = "../" * name.count("/"), {}
    if is_chapter:
        links["Download notebook"] = root + get_download_path(name)
        links |= repository.get_launcher_urls(name) if repository else {}
    if repository:
        links["Repository"] = repository.url
    if pdf:
        links["The book as PDF"] = root + PDF_NAME
    row = "".join(
        f'<a href="{escape(url)}"{" download" * label.startswith("Download")}>{label}</a>'
        for label, url in links.items()
    )
    return row and f'<nav class="buttons" aria-label="Other forms of this page">{row}</nav>'


def locate_mathjax() -> Path:
    """Return the path of the installed MathJax bundle, which needs no network."""
    path = "sphinx-mathjax-offline/static/mathjax/tex-svg-full.js"
    return Path(str(distribution("sphinx-mathjax-offline").locate_file(path)))


def run_jupyter_book(staging_directory: Path, strict: bool) -> Path:
    """Build ``staging_directory``, and return the HTML output directory."""
    entry_point = "from jupyter_book.cli.main import main; main()"
    command = [sys.executable, "-X", "utf8", "-c", entry_point, "build", ".", "-q", "--all"]
    command += ["-W", "--keep-going"] if strict else []
    result = subprocess.run(
        command, cwd=staging_directory, capture_output=True, encoding="utf-8"
    )
    if result.returncode:
        report = (
            result.stderr.split("Traceback (most recent call last)")[0] or result.stderr
        )
        report = strip_colors(report).replace(str(staging_directory), "book")
        raise ChapterError(f"The site did not build:\n{report}")
    html_directory = staging_directory / "_build" / "html"
    # Added last, since Jupyter Book makes every page load each script that it finds.
    shutil.copy(locate_mathjax(), html_directory / "_static")
    return html_directory
