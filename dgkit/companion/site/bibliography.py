"""Format the bibliography: for the site as a Sphinx extension, and as plain Markdown."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from pybtex.backends.markdown import Backend
from pybtex.database import Entry, parse_file
from pybtex.plugin import register_plugin
from pybtex.style.formatting.unsrt import Style
from pybtex.style.template import (
    Node,
    field,
    first_of,
    join,
    names,
    optional,
    optional_field,
    sentence,
    tag,
    words,
)

if TYPE_CHECKING:
    from sphinx.application import Sphinx

_DIRECTIVE_PATTERN = r'```{bibliography}\n:list: bullet\n:filter: keywords == "(\w+)"\n```'


class AuthorYearStyle(Style):
    """Format an entry as "Authors (year). *Title.* Venue. Link. **Used for.** Remark"."""

    def _get_template(self, entry: Entry) -> Node:
        authors = names("author", sep=", ", sep2=" and ", last_sep=" and ")
        if str(entry.persons["author"][-1]) == "others":
            authors = words[[*entry.persons["author"][0].rich_last_names, "et al."]]
        venue_fields = ("journal", "booktitle", "publisher", "howpublished")
        venue = [first_of[[optional_field(name) for name in venue_fields]]]
        if entry.type == "techreport":
            venue = [
                words["Technical report", optional_field("number")],
                field("institution"),
            ]
        if "series" in entry.fields:
            venue.append(field("series"))
        return words[
            join[authors, " (", field("year"), ")."],
            tag("em")[sentence[field("title")]],
            sentence[words[join(", ")[venue], optional_field("volume")]],
            self.format_web_refs(entry),
            optional[tag("strong")[sentence[field("usedfor")]]],
            optional_field("annote"),
        ]

    get_article_template = get_inproceedings_template = _get_template
    get_misc_template = get_techreport_template = get_book_template = _get_template


def expand_bibliography(page_path: Path) -> str:
    """Return a page with each ``bibliography`` directive replaced by a Markdown list.

    The entries come from the ``.bib`` file that has the same stem as ``page_path``.
    """
    entries = parse_file(page_path.with_suffix(".bib"), "bibtex").entries.values()

    def render_entries(directive: re.Match) -> str:
        selected = [e for e in entries if e.fields.get("keywords") == directive[1]]
        formatted = AuthorYearStyle().format_entries(selected)
        return "\n".join(f"- {entry.text.render(Backend())}" for entry in formatted)

    return re.sub(_DIRECTIVE_PATTERN, render_entries, page_path.read_text(encoding="utf-8"))


def setup(app: "Sphinx") -> None:
    """Load sphinxcontrib-bibtex with ``AuthorYearStyle``, and the book's ``.bib`` files if any."""
    register_plugin("pybtex.style.formatting", "author_year", AuthorYearStyle)
    app.setup_extension("sphinxcontrib.bibtex")
    app.config.bibtex_default_style = "author_year"
    app.config.bibtex_bibfiles = [path.name for path in Path(app.srcdir).glob("*.bib")]
