"""The built site in Chromium, with the network off. Run `dgkit build` first."""

import io
import re
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import nbformat
import pytest
from browser import (
    PHONE,
    SITE_DIRECTORY,
    collect_page_errors,
    find_broken_links,
    get_normalized_text,
    open_page,
    parse_html,
    run_page_check,
)
from bs4 import BeautifulSoup
from playwright.sync_api import expect
from pybtex.database import parse_file
from pypdf import PdfReader
from toybook import ROOT, make_book, replace_in_file

from dgkit.companion.chapters import Book
from dgkit.companion.course.exercises import find_exercises
from dgkit.companion.execution.run import _render_standalone_page
from dgkit.companion.numbering import Numbering
from dgkit.companion.site.build import build_site
from dgkit.companion.site.pdf import open_print_page, render_pdf
from dgkit.companion.verification.evidence import extract_claims
from dgkit.errors import ChapterError

pytestmark = pytest.mark.site
CHAPTERS = Book().chapters
MARKDOWN_PATHS = [
    path.relative_to(ROOT / "book") for path in sorted(ROOT.glob("book/**/*.md"))
]
PAGES = [*(path.with_suffix("").as_posix() for path in MARKDOWN_PATHS), *CHAPTERS]


@pytest.mark.parametrize("name", PAGES)
def test_page_has_no_errors_at_both_widths_in_both_themes(browser, name):
    with open_page(browser, f"{name}.html") as page:
        current_menu_entry = page.locator(".bd-docs-nav a[href='#']")
        expect(current_menu_entry).to_be_visible()
        assert not "\n".join(collect_page_errors(page))
        expect(current_menu_entry).not_to_be_in_viewport()
        page.click(".bd-header-article .primary-toggle")
        expect(page.locator("dialog[open] .logo__title")).to_be_in_viewport()


def test_page_checks_detect_each_error_type(browser, tmp_path):
    (tmp_path / "faulty.html").write_text(
        f'<script src="{(SITE_DIRECTORY / "_static/tex-svg-full.js").as_uri()}"></script><script>'
        "setInterval(() => document.documentElement.dataset.theme = "
        "matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light'); oops()"
        r'</script><article><p class="math">\(\nosuchmacro\)</p><img src="gone.png">'
        '<a href="#gone">$x$</a><p style="color: #ccc">pale</p><p style="width: 500px">wide'
        '</p><div style="overflow: hidden"><table width="900"><tr><td>cut</table></div>'
    )
    with open_page(browser, "faulty.html", tmp_path) as page:
        detected_errors = " ".join(collect_page_errors(page))
    for error in (
        "broken formula",
        "missing image",
        "failed to load",
        "dead link",
        "raw $x$",
        "script error",
        "390, dark: wider than the window",
        "390, light: cut off: TABLE",
        "too faint: pale",
    ):
        assert error in detected_errors
    assert "1280, light: cut off" not in detected_errors


def test_phone_menu_navigates_to_another_page(browser):
    with open_page(browser, "index.html", viewport=PHONE, has_touch=True) as page:
        page.tap(".bd-header-article .primary-toggle")
        page.tap("dialog[open] a[href='lam/theorem.html']")
        expect(page.locator("article h1")).to_contain_text(CHAPTERS["lam/theorem"].title)


def test_index_map_lists_chapters_in_reading_order():
    links = parse_html(SITE_DIRECTORY / "index.html").select("nav.map li a")
    assert [link["href"] for link in links] == [f"{name}.html" for name in CHAPTERS]


def test_chapter_collapses_setup_code_and_solutions_but_not_method(browser):
    with open_page(browser, "dfdg/method.html") as page:
        code = page.locator("article pre")
        expect(code.filter(has_text="def compute_laplacian")).to_be_visible()
        expect(code.filter(has_text="check_parameters").first).to_be_hidden()
        for summary, text in (
            ("Show the set-up code", "import torch"),
            ("Solution", "rank is"),
        ):
            hidden = page.locator("article details :is(pre, p)", has_text=text).first
            expect(hidden).to_be_hidden()
            page.locator("summary", has_text=summary).first.press("Enter")
            expect(hidden).to_be_visible()


def test_download_from_disk_has_labeled_solutions_and_folded_code(browser):
    with open_page(browser, "lam/theorem.html") as page:
        with page.expect_download() as download:
            page.get_by_role("link", name="Download notebook").click()
        assert download.value.suggested_filename == "lam-theorem.ipynb"
        notebook = nbformat.read(download.value.path(), 4)
    nbformat.validate(notebook)
    assert "**Solution.**" in [cell.source for cell in notebook.cells]
    assert any(
        cell.metadata.get("jupyter", {}).get("source_hidden") for cell in notebook.cells
    )


def test_paper_index_links_to_theorem_with_its_published_number(browser):
    with open_page(browser, "papers/setcover.html") as page:
        page.locator("tr", has_text="Theorem 3.7").locator("a").first.click()
        page.wait_for_url("**/setcover/*.html#*")
        title = page.locator(".proof:target > .admonition-title")
        expect(title).to_contain_text("Theorem 3.7 (")
        expect(title).to_be_in_viewport()
        expect(page.locator(".exercise > .admonition-title").first).to_have_text(
            re.compile(r"Exercise \d+\.1: ")
        )
        expect(page.locator(".eqno").first).to_have_text(re.compile(r"\(\d+\.1\)"))


def test_search_quotes_match_and_links_to_section(browser):
    with open_page(browser, "lam/theorem.html") as page:
        page.click(".bd-sidebar-primary .search-button-field")
        page.keyboard.type("smoothed histogram\n")
        result = page.locator("#search-results li", has_text=CHAPTERS["dfdg/method"].title)
        result.wait_for()
        expect(result).to_contain_text("a kernel mean as a smoothed histogram")
        result.locator("a").click()
        page.wait_for_url("**/dfdg/method.html#*")
        expect(page.locator(":target")).to_contain_text("smoothed histogram")
        assert page.errors + run_page_check(page, "content") == []


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SetCover", "dgkit.SetCover"),
        ("gamma", "DFDG"),
        ("<qqqzzz>", "did not match"),
    ],
)
def test_search_on_a_phone(browser, query, expected):
    with open_page(browser, f"search.html?q={query}", viewport=PHONE) as page:
        expect(page.locator(".search-summary")).not_to_be_empty()
        expect(page.locator("#search-results")).to_contain_text(expected)
        expect(page.locator("#search-results")).not_to_contain_text("\\(")
        assert page.errors == []


@pytest.fixture(scope="module")
def claims():
    return [
        claim | {"chapter": name}
        for name, chapter in CHAPTERS.items()
        for claim in extract_claims(chapter.load_record())
    ]


def test_claim_cards_link_to_their_evidence(claims):
    cards = parse_html(SITE_DIRECTORY / "claims.html").select(".claim")
    links = [card.select_one(".evidence a")["href"] for card in cards]
    assert len(set(links)) == len(claims)
    for claim, card, link in zip(claims, cards, links, strict=True):
        page, anchor = link.split("#")
        (evidence,) = parse_html(SITE_DIRECTORY / page).find_all(id=anchor)
        assert page == f"{claim['chapter']}.html"
        assert evidence.strong.get_text() == claim["statement"]
        assert get_normalized_text(card).startswith(get_normalized_text(evidence))


def test_claim_filter_works_by_keyboard(browser, claims):
    def assert_visible_claims(expected_claims):
        assert 0 < len(expected_claims) <= len(claims)
        expect(page.locator("form [role=status]")).to_have_text(
            f"{len(expected_claims)} of {len(claims)} claims"
        )
        statements = page.locator(".claim:visible strong").all_text_contents()
        assert statements == [claim["statement"] for claim in expected_claims]
        for headings in "article h2:visible", ".bd-sidebar-secondary li:visible":
            expect(page.locator(headings)).to_have_count(
                len({c["chapter"] for c in expected_claims})
            )

    with open_page(browser, "claims.html?scope=nonsense") as page:
        assert_visible_claims(claims)
        expected_claims = claims
        page.get_by_label(re.compile("^Paper")).focus()
        for keystrokes, predicate in [
            ("DFDG", lambda claim: claim["paper"] == "DFDG"),
            ("a paper's e", lambda claim: claim["source"] == "experiment"),
            ("no", lambda claim: not claim["headline"]),
            ("real", lambda claim: claim["data"] == "real"),
            ("does", lambda claim: claim["verdict"] == "does not hold"),
            ("rec", lambda claim: claim["scope"] == "reconstructed"),
            ("svm BETTER", lambda c: all(w in str(c).lower() for w in ("svm", "better"))),
        ]:
            page.keyboard.type(keystrokes)
            page.keyboard.press("Tab")
            expected_claims = list(filter(predicate, expected_claims))
            assert_visible_claims(expected_claims)
        page.reload()
        assert_visible_claims(expected_claims)
        page.get_by_label("Words").fill("no such words")
        expect(page.locator("form [role=status]")).to_have_text(
            f"0 of {len(claims)} claims"
        )
        page.get_by_role("button", name="Show all").press("Enter")
        assert_visible_claims(claims)
        page.locator(".evidence a").last.press("Enter")
        expect(page.locator(".claim:target")).to_contain_text(claims[-1]["statement"])
        expect(page.locator(".claim:target")).to_be_in_viewport()
        assert page.errors == []


def test_claims_page_shows_all_claims_and_no_filter_without_javascript(browser, claims):
    with open_page(browser, "claims.html", java_script_enabled=False) as page:
        assert page.locator(".claim:visible").count() == len(claims)
        assert page.locator(".claim-filter").is_hidden()


def test_buttons_other_than_download_need_repository_or_pdf(browser, tmp_path):
    book, output_directory = make_book(tmp_path / "toy"), tmp_path / "site"
    shutil.copytree(ROOT / "book/_static", book / "book/_static", dirs_exist_ok=True)

    def build_toy_site(*options):
        command = [
            sys.executable,
            "-m",
            "dgkit",
            "build",
            "--book",
            book,
            "--out",
            output_directory,
        ]
        subprocess.run([*command, *options], check=True, cwd=tmp_path)

    def get_button_links(name):
        with open_page(browser, name, output_directory) as page:
            assert collect_page_errors(page) == []
            links = page.locator("nav.buttons a").all()
            return {link.text_content(): link.get_attribute("href") for link in links}

    build_toy_site(
        "--repository", "https://github.com/ada/book.git", "--revision", "v1", "--pdf"
    )
    colab = "https://colab.research.google.com/github/ada/book/blob/launch/part/toy.ipynb"
    assert get_button_links("part/toy.html") == {
        "Download notebook": "../notebooks/part-toy.ipynb",
        "Colab": colab,
        "Binder": "https://mybinder.org/v2/gh/ada/book/launch?urlpath=lab/tree/part/toy.ipynb",
        "Repository": "https://github.com/ada/book.git",
        "The book as PDF": "../book.pdf",
    }
    assert list(get_button_links("claims.html")) == ["Repository", "The book as PDF"]
    notebook = nbformat.read(output_directory / "notebooks/part-toy.ipynb", as_version=4)
    assert "git+https://github.com/ada/book.git@v1" in notebook.cells[0].source
    assert "A line." in "".join(
        p.extract_text() for p in PdfReader(output_directory / "book.pdf").pages
    )

    build_toy_site()
    assert list(get_button_links("part/toy.html")) == ["Download notebook"]
    files = [path for path in output_directory.rglob("*") if path.is_file()]
    assert not [path for path in files if path.suffix in (".pdf", ".yml")]
    assert not [path for path in files if b"ada/book" in path.read_bytes()]


def test_bibliography_is_on_page_in_download_and_in_pdf(browser, tmp_path):
    root, site_directory = make_book(tmp_path / "toy"), tmp_path / "site"
    shutil.copytree(ROOT / "book/_static", root / "book/_static", dirs_exist_ok=True)
    bib_path = Path(shutil.copy(ROOT / "book/references.bib", root / "book"))
    page_path = Path(shutil.copy(ROOT / "book/references.md", root / "book"))
    for link in "(api.md)", "(data.md)":
        replace_in_file(page_path, link, "(claims.md)")
    replace_in_file(root / "book/_toc.yml", "part/toy", "references")
    for path, content in build_site(Book(root), {}).items():
        (site_directory / path).parent.mkdir(parents=True, exist_ok=True)
        (site_directory / path).write_bytes(content)
    entry_count = len(parse_file(bib_path).entries)
    with open_page(browser, "references.html", site_directory) as page:
        expect(page.locator("article li")).to_have_count(entry_count)
        download_path = site_directory / page.locator("a.download").get_attribute("href")
        assert download_path.read_bytes() == bib_path.read_bytes()
        assert collect_page_errors(page) == []
    with open_print_page(site_directory, browser) as page:
        assert list(find_broken_links(page)) == []
        pdf = PdfReader(io.BytesIO(render_pdf(page)))
    text = "".join(pdf_page.extract_text() for pdf_page in pdf.pages)
    assert len(re.findall(r"\(\d{4}\)\.", text)) == entry_count


def test_build_site_raises_if_theme_lacks_article_tag(tmp_path):
    root = make_book(tmp_path)
    replace_in_file(root / "book/_toc.yml", "- file: part/toy\n", "")
    (root / "book/layout.html").write_text(
        "<article>{% block body %}{% endblock %}</article>"
    )
    replace_in_file(
        root / "_config.yml", "  config:\n", "  config:\n    templates_path: [.]\n"
    )
    with pytest.raises(
        ChapterError, match='html does not contain <article class="bd-article">'
    ):
        build_site(Book(root), {})


def test_build_site_removes_generic_label_of_collapsed_cell(tmp_path):
    book = Book(make_book(tmp_path))
    notebook = book.chapters["part/toy"].load_source()
    notebook.cells[2].metadata.tags = ["hide-input"]
    html = build_site(book, {"part/toy": notebook})["part/toy.html"]
    summary = BeautifulSoup(html, "html.parser").select_one("details.hide summary")
    assert summary.attrs == {} and "Show the set-up code" in summary.get_text()


def test_run_page_is_standalone(browser, tmp_path):
    chapter = CHAPTERS["setcover/overview"]
    (tmp_path / "run.html").write_bytes(
        _render_standalone_page(Book(), chapter, Numbering(Book(), {}))
    )
    with open_page(browser, "run.html", tmp_path, viewport=PHONE) as page:
        assert (
            run_page_check(page, "content") + run_page_check(page, "layout") + page.errors
            == []
        )
        expect(page.get_by_role("slider").first).to_be_visible()


@pytest.fixture(scope="module")
def print_page(browser, tmp_path_factory):
    site_directory = shutil.copytree(
        SITE_DIRECTORY, tmp_path_factory.mktemp("print") / "site"
    )
    with open_print_page(site_directory, browser) as page:
        yield page


def test_print_page_has_no_overflow_and_solutions_in_appendix(print_page):
    assert [
        *run_page_check(print_page, "content"),
        *run_page_check(print_page, "paper"),
        *find_broken_links(print_page),
    ] == []
    assert print_page.locator("body > article").count() == len(PAGES) + 1
    assert print_page.locator("details.solution").count() == 0
    exercise_count = sum(len(find_exercises(c.load_record())) for c in CHAPTERS.values())
    assert print_page.locator("#solutions .rubric").count() == exercise_count


def test_pdf_contents_have_correct_page_numbers(print_page):
    def normalize_text(text):
        return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text))

    pdf = PdfReader(io.BytesIO(render_pdf(print_page)))
    contents = normalize_text("".join(page.extract_text() for page in pdf.pages[1:3]))
    for name, chapter in CHAPTERS.items():
        destination = pdf.named_destinations["/" + name.replace("/", "--")]
        index = pdf.get_destination_page_number(destination)
        title, text = (
            normalize_text(chapter.title),
            normalize_text(pdf.pages[index].extract_text()),
        )
        assert f"{title}{index + 1}" in contents
        assert text.count(title) >= 2  # The heading, and the page header.
        assert str(index + 1) in text
    assert pdf.outline
