"""Convert notebooks for plain Jupyter, which has neither MyST nor the book's other pages."""

import posixpath
import re
from collections.abc import Callable
from functools import partial
from html import escape

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from dgkit.companion.chapters import get_tags
from dgkit.companion.course.exercises import find_exercises
from dgkit.companion.numbering import Numbering
from dgkit.companion.site.claim_pages import render_cards
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE

LinkResolver = Callable[[str], str | None]
"""Map a page's path in the book, such as ``dfdg/images.ipynb``, to its new URL."""

_MATH_PATTERN = r"\$\$.+?\$\$|\$[^$]+\$"
# Escapes, code and formulas are matched only so that nothing inside them is rewritten.
_MYST_PATTERN = re.compile(
    r"^(?P<fence>:{3,}|`{3,})\{(?P<directive>[\w:-]+)\}(?P<title>[^\n]*)\n"
    r"(?P<options>(?::[\w-]+:[^\n]*\n)*)(?P<body>.*?)^(?P=fence)$"
    r"|\{(?P<role>[\w:-]+)\}`(?P<content>[^`]+)`"
    r"|^(?P<label>\([\w:-]+\)=\n)"
    r"|\[(?P<link_text>[^\[\]]+)\]\((?P<page>[\w./-]+)(?P<fragment>#[\w-]*)?\)"
    r"|\$\$(?P<formula>[^$]+)\$\$ \((?P<number>[\d.]+)\)"
    rf"|\\.|(?P<ticks>`+).+?(?P=ticks)|{_MATH_PATTERN}",
    re.MULTILINE | re.DOTALL,
)


def make_portable_notebook(
    numbering: Numbering, name: str, resolve_link: LinkResolver
) -> NotebookNode:
    """Return the chapter ``name`` in plain Markdown, with code collapsed and solutions labeled.

    If ``resolve_link`` returns ``None``, the link is replaced by its text.
    """
    notebook = numbering.resolve_chapter(name)
    notebook.metadata["dgkit"] = {"exported": True}
    convert = partial(convert_myst_to_markdown, name=name, resolve_link=resolve_link)
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = convert(cell.source)
        if {"hide-input", "remove-input", "remove-cell"} & set(get_tags(cell)):
            collapse_cell(cell)
        for output in cell.get("outputs", []):
            data = output.get("data", {})
            if claims := data.get(EVIDENCE_MIME_TYPE, {}).get("claims"):
                data["text/html"] = render_cards(claims)
            if "text/markdown" in data:
                data["text/markdown"] = convert(data["text/markdown"])
        # Running a cell replaces its numbered captions, so its first line has the numbers too.
        if cell.cell_type == "code" and (
            numbers := dict.fromkeys(
                item.text
                for item in numbering.items.values()
                if (item.chapter, item.cell.id) == (name, cell.id)
            )
        ):
            cell.source = f"# {', '.join(numbers)}\n{cell.source}"
    for exercise in reversed(find_exercises(notebook)):
        for indices, heading in (exercise.check, "Check"), (exercise.solution, "Solution"):
            if indices:
                label = new_markdown_cell(f"**{heading}.**", id=f"label-{indices.start}")
                label.metadata.tags = ["solution"]
                notebook.cells.insert(indices.start, label)
    return notebook


def collapse_cell(cell: NotebookNode) -> None:
    """Make Jupyter show only the first line of the source of ``cell``."""
    cell.metadata["jupyter"] = {"source_hidden": True}


def convert_myst_to_markdown(text: str, name: str, resolve_link: LinkResolver) -> str:
    """Convert the MyST of the page ``name``: admonitions to block quotes, roles to their text."""
    return _MYST_PATTERN.sub(partial(_convert_match, name, resolve_link), text)


def _convert_match(name: str, resolve_link: LinkResolver, match: re.Match) -> str:
    def make_link(text: str, page: str, fragment: str | None) -> str:
        url = "" if fragment and page == f"{name}.ipynb" else resolve_link(page)
        return text if url is None else f"[{text}]({url}{fragment or ''})"

    if match["directive"]:
        return _convert_directive(
            match, partial(convert_myst_to_markdown, name=name, resolve_link=resolve_link)
        )
    if match["role"] == "math":
        return f"${match['content']}$"
    if match["role"]:
        text, _, target = match["content"].removesuffix(">").partition(" <")
        if match["role"] == "term":
            # The site's anchors have a prefix, and Jupyter's are the headings.
            prefix = "term-" * (resolve_link("glossary.md") or "").endswith(".html")
            anchor = prefix + "-".join((target or text).split())
            return make_link(text, "glossary.md", f"#{anchor}")
        return f"`{text}`" if match["role"] in ("class", "func", "meth", "mod") else text
    if match["page"]:
        page = posixpath.normpath(posixpath.join(posixpath.dirname(name), match["page"]))
        return make_link(match["link_text"], page, match["fragment"])
    if match["formula"]:
        return rf"$${match['formula']} \tag{{{match['number']}}}$$"
    return "" if match["label"] else match[0]


def _convert_directive(match: re.Match, convert: Callable[[str], str]) -> str:
    directive, title, body = (
        match["directive"],
        match["title"].strip(),
        match["body"].strip(),
    )
    if directive == "math":
        return f"$$\n{body}\n$$"
    if directive == "raw":
        return body
    if directive == "dropdown":
        return f"\n<details><summary>{escape(title)}</summary>\n\n{convert(body)}\n\n</details>\n"
    if directive == "glossary":
        return convert(re.sub(r"(?m)^  ", "", re.sub(r"(?m)^(?=\S)", "### ", body)))
    anchor = ""
    if directive.startswith("prf:"):
        title = f"{directive.removeprefix('prf:').title()} {title}"
        anchor = "".join(
            f'<div id="{label}"></div>\n'
            for label in re.findall(r":label: (\S+)", match["options"])
        )
    elif directive != "admonition":
        # The argument of a directive such as `{note}` is the first line of its body.
        title, body = directive.capitalize(), f"{title}\n{body}".strip()
    # Jupyter extracts formulas first, and would read a block quote's ">" as "greater than".
    text = re.sub(
        rf"\\.|{_MATH_PATTERN}",
        lambda formula: formula[0].replace("\n", " "),
        convert(f"**{title}**\n\n{body}"),
        flags=re.DOTALL,
    )
    return f"{anchor}\n" + "".join(
        f"> {line}".rstrip() + "\n" for line in text.splitlines()
    )
