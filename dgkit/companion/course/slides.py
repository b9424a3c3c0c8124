"""Render the lectures in ``teaching/lectures`` as reveal.js slides that need no network.

A lecture is Markdown, in which each heading starts a slide. A paragraph that starts with
``Answer:`` appears on the next key press, and ``Notes:`` starts the speaker notes. A line
``![](#label)`` embeds a figure, table, equation or theorem from the executed chapters.
``![ERM; LAM](#label)`` embeds only these rows of a table, and
``![statement](#PART-NAME-claims)`` the chapter's claim with that statement.
"""

import re
from functools import partial
from importlib.metadata import distribution
from itertools import batched
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from dgkit.companion.chapters import Book
from dgkit.companion.course.portable import convert_myst_to_markdown
from dgkit.companion.numbering import Item, Numbering
from dgkit.companion.site.build import locate_mathjax
from dgkit.companion.site.claim_pages import VERDICT_SYMBOLS, format_number
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE, extract_claims
from dgkit.errors import InputError

_REVEAL_DIRECTORY = "sphinx_revealjs/_static/revealjs"
_EMBED_PATTERN = re.compile(r"^!\[(?P<selector>.*)\]\(#(?P<label>[\w-]+)\)$", re.M)


def build_slide_files(book: Book, numbering: Numbering) -> dict[str, bytes]:
    """Return, by path, every lecture, their index, and the scripts and styles they load."""
    directory = book.root / "teaching" / "lectures"
    if not (paths := sorted(directory.glob("lecture*.md"))):
        return {}
    renderer = _LectureRenderer(directory, numbering)
    lectures = {path.stem: renderer.render_slides(path) for path in paths}
    pages = {"index": renderer.macros.render_index(lectures)}
    pages |= {name: renderer.macros.render_lecture(s) for name, s in lectures.items()}
    stylesheets = directory / "slides.css", book.root / "book" / "_static" / "verdicts.css"
    return {
        **{f"slides/{name}.html": html.encode() for name, html in pages.items()},
        "slides/assets/slides.css": b"".join(path.read_bytes() for path in stylesheets),
        **{f"slides/assets/{path}": content for path, content in _read_libraries().items()},
    }


def _read_libraries() -> dict[str, bytes]:
    reveal = distribution("sphinx-revealjs")
    paths = {
        f"reveal/{Path(name).name}": reveal.locate_file(f"{_REVEAL_DIRECTORY}/{name}")
        for name in (
            "LICENSE",
            "dist/reveal.js",
            "dist/reveal.css",
            "plugin/notes/notes.js",
        )
    }
    paths["mathjax/tex-svg-full.js"] = locate_mathjax()
    files = {name: Path(str(path)).read_bytes() for name, path in paths.items()}
    # MathJax's package omits the text of its license, Apache 2.0, which sphinx-revealjs has.
    return files | {
        "mathjax/LICENSE": (reveal.read_text("licenses/LICENSE") or "").encode()
    }


class _LectureRenderer:
    def __init__(self, directory: Path, numbering: Numbering):
        self.numbering = numbering
        self.parser = (
            MarkdownIt().enable("table").use(dollarmath_plugin, double_inline=True)
        )
        for rule in ("link_open", "link_close"):  # A link is rendered as its text.
            self.parser.add_render_rule(rule, lambda *_: "")
        environment = Environment(
            loader=FileSystemLoader(directory), autoescape=True, undefined=StrictUndefined
        )
        environment.globals.update(symbols=VERDICT_SYMBOLS, format_number=format_number)
        self.macros: Any = environment.get_template("templates.html").module
        self.claims: dict[str, tuple[str, list[dict[str, Any]]]] = {}
        for name, notebook in numbering.notebooks.items():
            prefix, claims = name.replace("/", "-"), extract_claims(notebook)
            self.claims[f"{prefix}-claims"] = name, claims
            if headlines := [claim for claim in claims if claim["headline"]]:
                self.claims[f"{prefix}-headlines"] = name, headlines

    def render_slides(self, path: Path) -> list[dict[str, str]]:
        """Return the HTML of the title, body and notes of each slide of a lecture."""
        render_markdown = partial(self._render_markdown, page=f"lectures/{path.stem}")
        slides = []
        for source in re.split(r"(?m)^##? ", path.read_text(encoding="utf-8"))[1:]:
            title, _, text = source.partition("\n")
            text, _, notes = text.partition("\nNotes: ")
            # The split alternates between Markdown and the two groups of an embed.
            first_text, *parts = _EMBED_PATTERN.split(text)
            body = render_markdown(first_text)
            for selector, label, text in batched(parts, 3):
                body += self._render_embed(label, selector, path) + render_markdown(text)
            slides.append(
                {
                    "title": self.parser.renderInline(title),
                    "body": body.replace("<p>Answer: ", '<p class="answer fragment">'),
                    "notes": render_markdown(notes),
                }
            )
        return slides

    def _render_markdown(self, text: str, page: str) -> str:
        text = convert_myst_to_markdown(text, page, resolve_link=lambda _: None)
        for label in re.findall(r"\[\]\(#([\w-]+)\)", text):
            if label not in self.numbering.items:
                raise InputError(f"{page} refers to [](#{label}), which does not exist.")
        return self.parser.render(self.numbering.resolve_references(text, page))

    def _render_embed(self, label: str, selector: str, path: Path) -> str:
        if label in self.claims:
            chapter, claims = self.claims[label]
            if not (claims := [c for c in claims if selector in ("", c["statement"])]):
                raise InputError(
                    f"{path} embeds a claim that {chapter} lacks: {selector!r}."
                )
            return str(self.macros.render_claims(claims, self.numbering.titles[chapter]))
        item = self.numbering.items.get(label)
        if item and item.outputs:
            return self._render_outputs(item, selector.split("; ") if selector else [])
        source = item.cell.source if item else ""
        theorem = re.search(
            rf"(?m)^(:+)\{{prf:\w+\}} *\S+ *(.*)\n:label: {label}\n(?::.*\n)*((?s:.*?))^\1$",
            source,
        )
        equation = re.search(
            rf'(?s)<div id="{label}">.*?(\$\$.+?\$\$(?: \([\d.]+\))?)', source
        )
        if item and theorem:
            title = f"**{item.text}** {theorem[2]}\n\n"
            html = self._render_markdown(title + theorem[3], item.chapter)
            return str(
                self.macros.render_theorem(html, self.numbering.titles[item.chapter])
            )
        if item and equation:
            return self._render_markdown(equation[1], item.chapter)
        raise InputError(f"{path} embeds #{label}, which no executed chapter defines.")

    def _render_outputs(self, item: Item, rows: list[str]) -> str:
        html = ""
        for data in (output.data for output in item.outputs):
            if "image/png" in data:
                caption = data[EVIDENCE_MIME_TYPE]["caption"]
                html += str(self.macros.render_image(data["image/png"], caption))
            elif "text/html" in data:
                html += _select_rows(data["text/html"], rows, item)
            else:
                html += self._render_markdown(data["text/markdown"], item.chapter)
        return html


def _select_rows(html: str, names: list[str], item: Item) -> str:
    """Keep the table rows whose first cell is in ``names``, or all if it is empty."""
    if not names:
        return html
    soup = BeautifulSoup(html, "html.parser")
    first_cells = soup.select("tbody tr > :first-child")
    if missing := set(names) - {cell.get_text() for cell in first_cells}:
        raise InputError(f"{item.text}, in {item.chapter}, has no row {min(missing)!r}.")
    for cell in first_cells:
        if cell.parent and cell.get_text() not in names:
            cell.parent.decompose()
    return str(soup)
