"""Export the built site as one PDF: concatenate its pages, and print them with Chromium."""

import io
import json
import posixpath
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from bs4 import BeautifulSoup, Tag

from dgkit.companion.site.chromium import find_chromium
from dgkit.errors import InputError

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

PDF_NAME = "book.pdf"
_PRINT_NOTE = (
    "On paper, folded code is left out, sliders stay where they start, and the solutions "
    "are at the back."
)

# A printed page cannot scroll, so elements that overflow are scaled down.
_FIT_WIDTH_SCRIPT = """async () => {
  await window.MathJax?.startup?.promise;
  await document.fonts.ready;
  const boxes = "div.math, .output.text_html, .pst-scrollable-table-container";
  const ratios = [...document.querySelectorAll(boxes)]
    .map((box) => [box, box.clientWidth / box.scrollWidth]);
  for (const [box, ratio] of ratios) if (ratio < 1) box.style.zoom = 0.98 * ratio;
}"""
_PAGE_NUMBER_SCRIPT = """(numbers) => document.querySelectorAll(".book-contents a").forEach(
  (link) => (link.dataset.page = numbers[link.hash.slice(1)]))"""


def check_pdf_dependencies() -> None:
    """Raise ``InputError`` if Playwright, pypdf or Chromium is missing, before a long build."""
    if not all(map(find_spec, ("playwright", "pypdf"))):
        raise InputError("A PDF needs two more packages: pip install playwright pypdf")
    find_chromium()


def open_print_page(site_directory: Path, browser: "Browser") -> "Page":
    """Concatenate the pages into ``print.html`` in ``site_directory``, and open it to print."""
    print_path = site_directory / "print.html"
    print_path.write_text(_concatenate_pages(site_directory), encoding="utf-8")
    page = browser.new_page(offline=True)
    page.emulate_media(media="print")
    page.goto(print_path.as_uri(), timeout=0)
    page.evaluate(_FIT_WIDTH_SCRIPT)
    return page


def render_pdf(page: "Page") -> bytes:
    """Return the PDF of the ``page`` that ``open_print_page`` returned."""
    from pypdf import PdfReader

    # Chromium cannot refer to a page's number, so a draft PDF determines the numbers.
    draft = PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True)))
    page_numbers = {
        name.lstrip("/"): (draft.get_destination_page_number(destination) or 0) + 1
        for name, destination in draft.named_destinations.items()
    }
    page.evaluate(_PAGE_NUMBER_SCRIPT, page_numbers)
    return page.pdf(prefer_css_page_size=True, outline=True, tagged=True)


def _concatenate_pages(site_directory: Path) -> str:
    """Return one document: the title, the contents, the pages in menu order, the solutions."""
    index_page = _parse_html(site_directory / "index.html")
    title = escape(index_page.select(".logo__title")[0].get_text())
    contents, articles, solutions = [], {}, []
    for entry in index_page.select(".bd-docs-nav :is(.caption, a)"):
        label = escape(entry.get_text().strip())
        if entry.name != "a":
            contents.append(f"<p>{label}</p>")
            continue
        path = str(entry["href"]).replace("#", "index.html")
        articles[path] = _extract_article(site_directory, path)
        depth = len(entry.find_parents("ul"))
        contents.append(
            f'<a class="depth-{depth}" href="#{_make_anchor(path)}">{label}</a>'
        )
        if solutions_html := _extract_solutions(articles[path]):
            solutions.append(f"<h2>{label}</h2>{solutions_html}")
    if solutions:
        contents.append('<p>Appendix</p><a href="#solutions">Solutions</a>')
        appendix = (
            f'<article id="solutions"><h1>Solutions</h1>{"".join(solutions)}</article>'
        )
        articles["solutions"] = BeautifulSoup(appendix, "html.parser").select("article")[0]
    header_css = "".join(_make_page_header_css(article) for article in articles.values())
    return (
        '<!doctype html><html lang="en" data-theme="light"><meta charset="utf-8">'
        f"<title>{title}</title>{''.join(map(str, index_page.select('link[rel=stylesheet]')))}"
        f"<style>@page {{ size: A4 }} {header_css}</style>"
        '<script>MathJax = {options: {processHtmlClass: "math", enableMenu: false}}</script>'
        '<script defer src="_static/tex-svg-full.js"></script><body class="standalone book">'
        f"<header><h1>{title}</h1><p>{_PRINT_NOTE}</p></header>"
        '<nav class="book-contents"><h1>Contents</h1>'
        f"{''.join(contents)}</nav>{''.join(map(str, articles.values()))}</body></html>"
    )


def _parse_html(path: Path) -> BeautifulSoup:
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


def _make_anchor(path: str, fragment: str = "") -> str:
    """Return the id of ``path#fragment`` in the concatenated document."""
    return "--".join(filter(None, [*path.removesuffix(".html").split("/"), fragment]))


def _extract_article(site_directory: Path, path: str) -> Tag:
    """Return a page's article, without collapsed code, and with URLs relative to the root."""

    def resolve_from_root(url: str) -> str:
        return posixpath.normpath(posixpath.join(posixpath.dirname(path), url))

    article = _parse_html(site_directory / path).select("article")[0]
    for excluded in article.select(
        "details.hide, a.headerlink, .toctree-wrapper, .buttons, form"
    ):
        excluded.extract()
    for dropdown in article.select("details.sd-dropdown"):
        dropdown["open"] = ""
    for download_link in article.select("a.download"):
        download_link.unwrap()
    for node in article.select("[id]"):
        node["id"] = _make_anchor(path, str(node["id"]))
    article["id"] = _make_anchor(path)
    for image in article.select("img[src]:not([src^='data:'])"):
        image["src"] = resolve_from_root(str(image["src"]))
    for link in article.select("a[href]"):
        target = urlsplit(str(link["href"]))
        if not target.scheme:
            page = resolve_from_root(target.path) if target.path else path
            link["href"] = "#" + _make_anchor(page, target.fragment)
    return article


def _extract_solutions(article: Tag) -> str:
    """Remove the solutions, and return them under their exercises' headings."""
    fragments = []
    for details in article.select("details.solution:not(.check)"):
        exercise = details.find_all_previous(class_="exercise", limit=1)[0]
        heading = exercise.select(".admonition-title")[0]
        details.select("summary")[0].decompose()
        fragments.append(f'<p class="rubric">{heading.decode_contents()}</p>')
        fragments.append(details.extract().decode_contents())
    for check in article.select("details.check"):
        check.decompose()
    return "".join(fragments)


def _make_page_header_css(article: Tag) -> str:
    """Return CSS that repeats the article's title at the top of its pages."""
    name = f"page-{article['id']}"
    article["style"] = f"page: {name}"
    title = json.dumps(article.select("h1")[0].get_text(), ensure_ascii=False)
    text = title.replace("<", r"\3c ")
    return f"@page {name} {{ @top-center {{ content: {text} }} }}"
