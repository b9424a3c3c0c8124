"""Number the chapters and their items, and resolve references to them.

The site, the downloads, the course and the slides all take their numbers from here.
"""

import copy
import posixpath
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial

from nbformat import NotebookNode
from nbformat.v4 import new_output

from dgkit.companion.chapters import Book, get_tags
from dgkit.companion.course.exercises import find_exercises
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE
from dgkit.errors import InputError

MARKDOWN_LINK = "[{text}]({path}.ipynb#{label})"
HTML_LINK = '<a class="reference internal" href="{path}.html#{label}">{text}</a>'

_EQUATION_PATTERN = re.compile(
    r"^(?P<indent> *)(?P<formula>\$\$.+?\$\$)(?: \((?P<label>[\w-]+)\))?", re.M | re.S
)
_THEOREM_PATTERN = re.compile(
    r"(?P<fence>\{prf:(?P<kind>\w+)\}) *(?P<number>[\w.]*) *(?P<title>.*)\n"
    r":label: (?P<label>[\w-]+)"
)
# Code is matched only so that nothing inside it is rewritten.
_REFERENCE_PATTERN = re.compile(
    r"\[(?P<text>[^\[\]]*)\]\(#(?P<label>[\w-]+)\)|\[\](?=\((?P<path>[\w./-]+)\.ipynb)"
    r"|```\w+\n(?s:.*?)```|(?<!`)(?P<ticks>``?)[^`]+(?P=ticks)"
)
# The item's kind, and the offset of the output with its caption, for each kind of evidence.
_CAPTIONS = {"figure": ("Figure", 1), "sliders": ("Figure", 0), "table": ("Table", -1)}


@dataclass(frozen=True)
class Item:
    """A numbered equation, theorem, figure, table or exercise."""

    chapter: str
    text: str
    """Its kind and number, such as "Figure 7.2"."""
    cell: NotebookNode
    outputs: tuple[NotebookNode, ...] = ()
    """A figure or table, and its caption."""


class Numbering:
    """The numbered chapters of ``book``. ``notebooks`` replace their records.

    Attributes
    ----------
    notebooks : dict
        A numbered copy of every chapter, in MyST, with its references unresolved.
    titles : dict
        Each chapter's number and title.
    items : dict
        Each ``Item``, by label.
    """

    def __init__(self, book: Book, notebooks: dict[str, NotebookNode]):
        self.notebooks: dict[str, NotebookNode] = {}
        self.titles: dict[str, str] = {}
        self.items: dict[str, Item] = {}
        self._chapter_numbers = {name: i for i, name in enumerate(book.chapters, 1)}
        self._counts: Counter[tuple[str, str]] = Counter()
        for name, chapter in book.chapters.items():
            notebook = copy.deepcopy(notebooks.get(name))
            notebook = notebook or chapter.load_record() or chapter.load_source()
            self.notebooks[name] = notebook
            try:
                self._number_chapter(name, notebook)
            except InputError:
                # An invalid draft of another chapter must not discard a finished run.
                if name in notebooks:
                    raise

    def resolve_references(self, text: str, page: str, link: str = MARKDOWN_LINK) -> str:
        """Complete each ``[](#label)`` and ``[](chapter.ipynb)`` in the MyST of ``page``."""
        directory = posixpath.dirname(page) or "."

        def resolve_reference(match: re.Match) -> str:
            if item := self.items.get(match["label"]):
                path = posixpath.relpath(item.chapter, directory)
                text = match["text"] or item.text
                return link.format(text=text, path=path, label=match["label"])
            if match["path"]:
                name = posixpath.normpath(posixpath.join(directory, match["path"]))
                if name in self.titles:
                    return f"[{self.titles[name]}]"
            # A run with other parameters may lack the item. The site's build reports this.
            is_dangling = match["label"] and not match["text"]
            return f"[{match['label']}](#{match['label']})" if is_dangling else match[0]

        return _REFERENCE_PATTERN.sub(resolve_reference, text)

    def resolve_chapter(self, name: str, link: str = MARKDOWN_LINK) -> NotebookNode:
        """Return a numbered copy of the chapter ``name``, with its references resolved."""
        notebook = copy.deepcopy(self.notebooks[name])
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = self.resolve_references(cell.source, name, link)
            for output in cell.get("outputs", []):
                if text := output.get("data", {}).get("text/markdown"):
                    output.data["text/markdown"] = self.resolve_references(text, name, link)
        return notebook

    def _number_chapter(self, name: str, notebook: NotebookNode) -> None:
        heading = notebook.cells[0].source.partition("\n")[0]
        self.titles[name] = f"{self._chapter_numbers[name]}. {heading.lstrip('# ')}"
        notebook.cells[0].source = notebook.cells[0].source.replace(
            heading, f"# {self.titles[name]}", 1
        )
        for exercise in find_exercises(notebook):
            cell = notebook.cells[exercise.task.start]
            number, anchors = self._add_item(name, "Exercise", cell)
            title = re.sub(r"^\d+\. ", "", exercise.heading)
            body = cell.source.partition("\n")[2]
            cell.source = f"### Exercise {number}: {title}\n\n{anchors}\n{body}"
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                for pattern, replace in (
                    (_EQUATION_PATTERN, self._number_equation),
                    (_THEOREM_PATTERN, self._number_theorem),
                ):
                    cell.source = pattern.sub(partial(replace, name, cell), cell.source)
            elif cell.cell_type == "code":
                self._number_outputs(name, cell)

    def _number_equation(self, name: str, cell: NotebookNode, match: re.Match) -> str:
        number, anchors = self._add_item(name, "Equation", cell, match["label"])
        return "{indent}{0}\n\n{indent}{formula} ({1})".format(
            anchors, number, **match.groupdict()
        )

    def _number_theorem(self, name: str, cell: NotebookNode, match: re.Match) -> str:
        number = match["number"]
        if not number:  # A letter distinguishes the book's own statements from a paper's.
            self._counts[name, "Theorem"] += 1
            letter = chr(ord("A") + self._counts[name, "Theorem"] - 1)
            number = f"{self._chapter_numbers[name]}.{letter}"
        self.items.setdefault(
            match["label"], Item(name, f"{match['kind'].title()} {number}", cell)
        )
        return "{fence} {0} {title}\n:label: {label}\n:nonumber:".format(
            number, **match.groupdict()
        )

    def _number_outputs(self, name: str, cell: NotebookNode) -> None:
        figure_labels = (tag for tag in get_tags(cell) if tag.startswith("figure-"))
        outputs = list(cell.outputs)
        for index, output in enumerate(outputs):
            evidence = output.get("data", {}).get(EVIDENCE_MIME_TYPE, {})
            if evidence.get("kind") not in _CAPTIONS:
                continue
            kind, offset = _CAPTIONS[evidence["kind"]]
            start, stop = sorted((index, index + offset))
            label = (
                _make_label(name, kind, evidence["name"])
                if kind == "Table"
                else next(figure_labels, None)
            )
            number, anchors = self._add_item(
                name, kind, cell, label, tuple(outputs[start : stop + 1])
            )
            caption = outputs[index + offset].data
            for mime_type, markup in ("text/markdown", "**"), ("text/html", "<b>"):
                if mime_type in caption:
                    caption[mime_type] = caption[mime_type].replace(
                        f"{markup}{kind}.", f"{markup}{kind} {number}.", 1
                    )
            anchor_output = new_output("display_data", {"text/markdown": anchors})
            cell.outputs.insert(start - len(outputs), anchor_output)

    def _add_item(
        self,
        name: str,
        kind: str,
        cell: NotebookNode,
        custom_label: str | None = None,
        outputs: tuple[NotebookNode, ...] = (),
    ) -> tuple[str, str]:
        """Register the chapter's next item of ``kind``; return its number and HTML anchors."""
        self._counts[name, kind] += 1
        number = f"{self._chapter_numbers[name]}.{self._counts[name, kind]}"
        default_label = _make_label(name, kind, str(self._counts[name, kind]))
        anchors = ""
        for label in dict.fromkeys(filter(None, [default_label, custom_label])):
            self.items.setdefault(label, Item(name, f"{kind} {number}", cell, outputs))
            anchors += f'<div id="{label}"></div>'
        return number, anchors


def _make_label(*words: str) -> str:
    return re.sub(r"[\W_]+", "-", "-".join(words).lower())
