import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output
from toybook import ROOT, add_chapter, make_book

from dgkit.companion.chapters import Book
from dgkit.companion.claims import PAPERS, Claim, above
from dgkit.companion.site.headlines import render_headlines, update_headlines
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE


@pytest.mark.parametrize(
    ("path", "link_prefix"), [("README.md", "book/"), ("book/index.md", "")]
)
def test_committed_table_matches_records_and_has_every_paper(path, link_prefix):
    table = render_headlines(Book(), link_prefix)
    assert table in (ROOT / path).read_text(encoding="utf-8"), "Run `dgkit record`."
    assert all(f"| [{paper}](" in table for paper in PAPERS)


def test_update_replaces_only_the_marked_table(tmp_path):
    add_chapter(make_book(tmp_path), "part/replication", "# %% [markdown]\n# # Title\n")
    fields = {"where": "LAM, Table 1", "published": "+9 | +8", "headline": True}
    claims = [
        Claim(
            statement="It wins.",
            scope="reduced",
            values=[4, 5, 6],
            region=above(0),
            measure="the gain in accuracy, in points",
            published_size=9,
            note="One layer of 0.5 M weights. More detail.",
            **fields,
        ),
        Claim(statement="It scales.", scope="not run", **fields),
        Claim(statement="A detail.", scope="not run", where="This book", published=""),
    ]
    evidence = {EVIDENCE_MIME_TYPE: {"claims": [claim.build_record() for claim in claims]}}
    cell = new_code_cell(execution_count=1, outputs=[new_output("display_data", evidence)])
    book = Book(tmp_path)
    book.get_chapter("part/replication").save_record(new_notebook(cells=[cell]))
    readme = tmp_path / "README.md"
    readme.write_text("Before\n<!-- headlines -->\nstale\n<!-- /headlines -->\nAfter\n")
    update_headlines(book)
    lines = readme.read_text(encoding="utf-8").replace("\xa0", " ").splitlines()
    link = "| [LAM](book/part/replication.ipynb)"
    assert lines[:3] == ["Before", "<!-- headlines -->", ""]
    assert lines[5:] == [
        rf"{link} | It wins. | +9 \| +8 | 5 points (2.52 to 7.48) "
        "| Reduced. One layer of 0.5 M weights | ↓ **smaller than published** |",
        rf"{link} | It scales. | +9 \| +8 |  |  | – **not run** |",
        "",
        "<!-- /headlines -->",
        "After",
    ]
    assert (tmp_path / "book" / "index.md").read_text() == "# Toy\n"
