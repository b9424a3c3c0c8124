"""The lectures' slides: what they embed from the records, and how Chromium shows them."""

import io
import re
import shutil

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect
from pypdf import PdfReader
from toybook import ROOT, make_book

from dgkit.companion.chapters import Book
from dgkit.companion.course.slides import build_slide_files
from dgkit.companion.numbering import Numbering
from dgkit.companion.site.claim_pages import VERDICT_SYMBOLS
from dgkit.companion.verification.evidence import extract_claims
from dgkit.errors import InputError

LECTURES = [f"lecture{number}" for number in range(1, 7)]
GO_TO_SLIDE = """(selector) =>
  Reveal.slide(Reveal.getSlides().findIndex((slide) => slide.querySelector(selector)))"""
FIND_SLIDE_ERRORS = """() => Reveal.getSlides().flatMap((slide, index) => {
  Reveal.slide(index);
  const body = slide.querySelector(".body").getBoundingClientRect();
  const select = (selector) => [...slide.querySelectorAll(selector)];
  const isOutside = (box) => box.bottom > body.bottom + 1 || box.right > body.right + 1;
  const errors = {
    "overflow": select(".body :is(p, li, img, table, pre, figcaption, mjx-container > svg)")
      .some((node) => isOutside(node.getBoundingClientRect())),
    "small or missing image": select("img").some((node) => !node.naturalWidth || node.height < 250),
    "unrendered formula": select(".math").some((node) => !node.querySelector("svg")),
    "broken formula": select("[data-mjx-error], g[fill=red]").length,
    "raw markup": /[$`]|:::|\\]\\(|\\*\\*/.test(slide.innerText),
  };
  return Object.keys(errors).filter((name) => errors[name]).map((name) => `${index + 1}: ${name}`);
})"""


@pytest.fixture(scope="module")
def numbering():
    return Numbering(Book(), {})


@pytest.fixture
def render_lecture(numbering, tmp_path):
    """Return a function that renders a lecture's Markdown against the book's records."""
    directory = tmp_path / "teaching" / "lectures"
    ignored = shutil.ignore_patterns("*.md")
    shutil.copytree(ROOT / "teaching" / "lectures", directory, ignore=ignored)
    shutil.copytree(ROOT / "book" / "_static", tmp_path / "book" / "_static")
    book = Book()
    book.root = tmp_path

    def render(markdown):
        (directory / "lecture1.md").write_text(f"# Title\n\n{markdown}\n", encoding="utf-8")
        html = build_slide_files(book, numbering)["slides/lecture1.html"]
        return BeautifulSoup(html, "html.parser")

    return render


@pytest.fixture(scope="module")
def slide_files(numbering):
    return build_slide_files(Book(), numbering)


def test_book_without_lectures_has_no_slides(tmp_path):
    book = Book(make_book(tmp_path))
    assert build_slide_files(book, Numbering(book, {})) == {}


@pytest.mark.parametrize("name", LECTURES)
def test_lecture_has_notes_on_every_slide_and_some_questions(slide_files, name):
    html = slide_files[f"slides/{name}.html"].decode()
    slide_count = html.count("<section>")
    assert 20 <= slide_count <= 30
    assert html.count('<aside class="notes"><p>') == slide_count
    assert html.count("<h2>Question:") >= 3
    assert f'href="{name}.html"' in slide_files["slides/index.html"].decode()


def test_libraries_come_with_their_licenses(slide_files):
    assert b"Hakim El Hattab" in slide_files["slides/assets/reveal/LICENSE"]
    assert b"Apache License" in slide_files["slides/assets/mathjax/LICENSE"]


def test_every_verdict_has_a_color(slide_files):
    stylesheet = slide_files["slides/assets/slides.css"].decode()
    for verdict in VERDICT_SYMBOLS:
        assert f".verdict.{verdict.replace(' ', '-')} {{ background" in stylesheet


def test_figure_has_the_recorded_image_and_the_books_number(render_lecture, numbering):
    item = numbering.items["dfdg-bound-figure-2"]
    page = render_lecture("![](#dfdg-bound-figure-2)")
    assert page.img["src"].endswith(item.outputs[0].data["image/png"])
    assert page.select_one(".caption strong").text == f"{item.text}."


def test_table_keeps_only_the_named_rows(render_lecture):
    page = render_lecture("![ERM; LAM](#lam-regularizers-table-targeted)")
    assert [row.td.text for row in page.select("tbody tr")] == ["ERM", "LAM"]


def test_theorem_is_embedded_without_its_proof(render_lecture):
    text = render_lecture("![](#lam-theorem-1)").select_one(".theorem").text.strip()
    assert text.startswith("Theorem 1")
    assert re.search(r"minimizes the cross-entropy in the target\.\s+Chapter \d+$", text)


def test_verdicts_are_those_of_the_record(render_lecture):
    claims = extract_claims(Book().chapters["slw/replication"].load_record())
    page = render_lecture("![](#slw-replication-headlines)")
    assert [badge.text[2:] for badge in page.select(".verdict")] == [
        claim["verdict"] for claim in claims if claim["headline"]
    ]


def test_claim_is_selected_by_its_statement(render_lecture, numbering):
    claim = extract_claims(numbering.notebooks["foundations/shift"])[1]
    page = render_lecture(f"![{claim['statement']}](#foundations-shift-claims)")
    (card,) = page.select(".claim")
    assert claim["statement"] in card.text and claim["verdict"] in card.text


@pytest.mark.parametrize(
    ("markdown", "message"),
    [
        ("![It works.](#foundations-shift-claims)", "foundations/shift lacks: 'It works.'"),
        ("![](#dfdg-bound-figure-99)", "lecture1.md embeds #dfdg-bound-figure-99"),
        ("![](#dfdg-bound-exercise-1)", "lecture1.md embeds #dfdg-bound-exercise-1"),
        ("![ERM; BAM](#lam-regularizers-table-targeted)", "has no row 'BAM'"),
        ("See [](#no-such-theorem).", "lecture1 refers to [](#no-such-theorem)"),
    ],
)
def test_invalid_reference_raises(render_lecture, markdown, message):
    with pytest.raises(InputError, match=re.escape(message)):
        render_lecture(markdown)


@pytest.fixture(scope="module")
def open_slides(browser, slide_files, tmp_path_factory):
    """Yield a function that opens a page offline. Any script or request error fails."""
    directory, errors = tmp_path_factory.mktemp("course"), []
    for path, content in slide_files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content)
    with browser.new_page(offline=True, viewport={"width": 1280, "height": 720}) as page:
        page.on("requestfailed", lambda request: errors.append(request.url))
        page.on("pageerror", lambda error: errors.append(str(error)))

        def open_page(relative_url):
            errors.clear()
            page.goto("about:blank")
            page.goto(f"{directory.as_uri()}/slides/{relative_url}")
            page.wait_for_function("Reveal.isReady()")
            assert errors == []
            return page

        yield open_page


@pytest.mark.site
@pytest.mark.parametrize("name", LECTURES)
def test_every_slide_fits_and_renders(open_slides, name):
    assert open_slides(f"{name}.html").evaluate(FIND_SLIDE_ERRORS) == []


@pytest.mark.site
def test_keys_navigate_answers_sliders_and_notes(open_slides):
    page = open_slides("lecture2.html")
    title = page.locator("section.present h2")
    page.keyboard.press("ArrowRight")
    expect(title).to_have_text(page.locator("h2").nth(1).text_content())

    page.evaluate(GO_TO_SLIDE, ".answer")
    expect(page.locator("section.present .answer")).to_be_hidden()
    page.keyboard.press("ArrowRight")
    expect(page.locator("section.present .answer")).to_be_visible()

    page.evaluate(GO_TO_SLIDE, ".sliders")
    readout, slider_title = page.locator(".readout"), title.text_content()
    initial_readout = readout.text_content()
    page.locator("input[type=range]").last.click(position={"x": 2, "y": 10})
    expect(readout).not_to_have_text(initial_readout)
    expect(page.locator("input:focus")).to_have_count(0)
    page.keyboard.press("ArrowRight")
    expect(title).not_to_have_text(slider_title)

    notes = page.locator("section.present .notes").text_content()
    with page.expect_popup() as popup:
        page.keyboard.press("s")
    expect(popup.value.locator(".speaker-controls-notes .value")).to_have_text(notes)
    popup.value.close()


@pytest.mark.site
def test_pdf_has_one_page_for_each_slide(open_slides):
    page = open_slides("lecture5.html?print-pdf")
    expect(page.locator(".pdf-page")).to_have_count(page.locator("section").count())
    pdf_pages = PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages
    assert len(pdf_pages) == page.locator("section").count()
    assert "Summary" in pdf_pages[-1].extract_text()
