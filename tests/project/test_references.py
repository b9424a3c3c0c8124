"""Every work that is cited by author and year is in the bibliography."""

import re

import nbformat
import pytest
from pybtex.database import parse_file
from toybook import ROOT

from dgkit.companion.chapters import Book
from dgkit.companion.course.export import build_course_files
from dgkit.companion.numbering import Numbering

ENTRIES = parse_file(ROOT / "book" / "references.bib").entries
NAME_PATTERN = r"[A-Z][a-zäöüšé]+(?:-?[A-Z][a-z]+)?"
YEAR_PATTERN = r"(?:[A-Z]+ )?((?:19|20)\d\d)\b"
CITATION_PATTERNS = (
    rf"\b({NAME_PATTERN})(?: et al\.|(?:, {NAME_PATTERN})* and {NAME_PATTERN}),? \(?{YEAR_PATTERN}",
    rf"[(\[]({NAME_PATTERN}),? {YEAR_PATTERN}[)\]]",
    rf"(?<!and )\b({NAME_PATTERN}) \({YEAR_PATTERN}\)",
)


def find_citations(text):
    """Return each citation's (first author, year), even if it spans two comment lines."""
    text = re.sub(r"\s*\n[\s#]*", " ", text)
    text = re.sub(r", (?:von|Le) ", ", ", text)  # A particle does not start an author list.
    return {
        citation for pattern in CITATION_PATTERNS for citation in re.findall(pattern, text)
    }


def test_find_citations_matches_every_format():
    text = """As Gao et al. (2024) and [Wang and
    # Li 2024](x) say (Demšar 2006) (Hu et al., UAI 2019). Kwapisz, Weiss and Moore 2010,
    Katz-Samuels et al., 2022, Cuturi (2013) and (Krizhevsky, 2009). From 1 to 2000."""
    assert find_citations(text) == {
        ("Gao", "2024"),
        ("Wang", "2024"),
        ("Demšar", "2006"),
        ("Hu", "2019"),
        ("Kwapisz", "2010"),
        ("Katz-Samuels", "2022"),
        ("Cuturi", "2013"),
        ("Krizhevsky", "2009"),
    }


def find_missing_citations(text):
    """Return the citations in ``text`` that match no entry's first author and year."""
    return find_citations(text) - {
        (str(entry.persons["author"][0].rich_last_names[-1]), entry.fields["year"])
        for entry in ENTRIES.values()
    }


def test_find_missing_citations_reports_unknown_author_or_year():
    text = "Tong et al. 2023, Tong et al. 2022, Demšar (2006) and (Nobody 2023)."
    assert find_missing_citations(text) == {("Tong", "2022"), ("Nobody", "2023")}


def test_bibliography_contains_every_citation():
    patterns = "notebooks/**/*.py", "dgkit/**/*.py", "book/**/*.md", "README.md"
    texts = {
        path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
        for pattern in patterns
        for path in ROOT.glob(pattern)
    }
    assert any(("Tong", "2023") in find_citations(text) for text in texts.values())
    missing_citations = {
        citation: path
        for path, text in texts.items()
        for citation in find_missing_citations(text)
    }
    assert missing_citations == {}


def test_references_page_selects_every_entry():
    page = (ROOT / "book" / "references.md").read_text(encoding="utf-8")
    keywords = {entry.fields["keywords"] for entry in ENTRIES.values()}
    assert sorted(re.findall(r':filter: keywords == "(.*)"', page)) == sorted(keywords)


@pytest.mark.parametrize("audience", ["student", "instructor"])
def test_course_lists_every_entry_and_links_citations(audience):
    book = Book()
    notebook = book.chapters["dfdg/overview"].load_source()
    notebook.cells[0].source += "\n[Tong et al. 2023](../references.md)"
    numbering = Numbering(book, {"dfdg/overview": notebook})
    files = build_course_files(book, numbering, ["dfdg/overview"])
    assert b"2023](../references.ipynb)" in files[f"{audience}/dfdg/overview.ipynb"]
    assert (
        files[f"{audience}/references.bib"] == (ROOT / "book/references.bib").read_bytes()
    )
    cells = nbformat.reads(files[f"{audience}/references.ipynb"].decode(), 4).cells
    text = "\n".join(cell.source for cell in cells)
    items = re.findall(r"^- (.*)", text.replace("\\", ""), re.MULTILINE)
    assert len(items) == len(ENTRIES)
    assert (
        "Koh et al. (2021). *WILDS: A Benchmark of in-the-Wild Distribution Shifts.* ICML, "
        "PMLR 139. [arXiv:2012.07421](https://arxiv.org/abs/2012.07421). **WILDS, with its "
        "versions of Camelyon17, FMoW, iWildCam and Amazon.**"
    ) in items
