"""What a reader does on the built site: figures, drawers, filters, search and the API pages."""

import re
from collections import Counter

import pytest
from browser import PHONE, SITE_DIRECTORY, open_page, parse_html, run_page_check
from playwright.sync_api import expect
from toybook import ROOT

from dgkit.companion.claims import PAPERS

pytestmark = pytest.mark.site
API_PAGES = sorted(path.stem for path in ROOT.glob("book/api/*.md"))


def test_layout_check_detects_code_table_and_figure_errors(browser, tmp_path):
    (tmp_path / "faulty.html").write_text(
        '<article><div class="cell_input"><pre style="width: 80ch">narrow</pre></div>'
        f'<pre style="overflow: auto">{"long " * 99}</pre>'
        '<div class="text_html" style="overflow: auto"><table width="2000"><tr><td>ERM</table>'
        '</div><div class="cell_output"><img alt="small" width="358" height="9" src="data:,">'
    )
    with open_page(browser, "faulty.html", tmp_path) as page:
        assert [error[:29] for error in run_page_check(page, "layout")] == [
            "code does not fit: PRE narrow",
            "code does not fit: PRE long l",
            "first column is not fixed: TA",
            "figure text below 10 px: smal",
        ]


def test_phone_drawer_closes_and_tap_opens_full_figure(browser):
    with open_page(browser, "dfdg/method.html", viewport=PHONE, has_touch=True) as page:
        page.tap(".secondary-toggle")
        page.locator("dialog[open] .toc-h2 > a").nth(2).tap()
        expect(page.locator("dialog[open]")).to_have_count(0)
        expect(page.locator(":target > h2")).to_be_in_viewport()

        link, full_image = page.locator(".figure-link").first, page.locator("dialog img")
        link.tap()
        assert full_image.get_attribute("src") == link.get_attribute("href")
        expect(full_image).to_be_in_viewport(ratio=0.99)
        assert full_image.evaluate("image => image.width") >= 600
        page.get_by_role("button", name="Close", exact=True).tap()
        expect(full_image).to_have_count(0)
        assert page.errors == []


def test_keyboard_opens_and_closes_full_figure(browser):
    with open_page(browser, "dfdg/method.html") as page:
        link, full_image = page.locator(".figure-link").first, page.locator("dialog img")
        link.press("Enter")
        page.keyboard.press("ArrowRight")  # The theme's shortcut for the next page.
        assert full_image.bounding_box()["width"] > 1.5 * link.bounding_box()["width"]
        page.keyboard.press("Escape")
        expect(full_image).to_have_count(0)
        expect(link).to_be_focused()


def test_tally_and_book_claims_follow_paper_filter(browser):
    cards = parse_html(SITE_DIRECTORY / "claims.html").select(".claim")
    with open_page(browser, "claims.html") as page:
        for paper in PAPERS:
            page.select_option("[name=paper]", paper)
            paper_cards = [card for card in cards if card["data-paper"] == paper]
            badges = page.locator(".tally .verdict").all_text_contents()
            tally = {
                badge[2:].split(": ")[0]: int(badge.split(": ")[1]) for badge in badges
            }
            assert Counter(tally) == Counter(card["data-verdict"] for card in paper_cards)

            part = paper.lower().replace("-", "")
            part_selector = f".claim:has(.evidence a[href^='{part}/'])"
            assert page.locator(f"{part_selector}[hidden]").count() == 0
            assert page.locator(f"{part_selector}[data-source^='the book']:visible").count()


@pytest.mark.parametrize(
    ("query", "expected_chapter"),
    [
        ("Sinkhorn", "messi/routing"),
        ("conformal", "setcover/gaussian"),
        ("vc dimensions", "setcover/dimension"),
    ],
)
def test_search_lists_glossary_entry_and_then_chapter(browser, query, expected_chapter):
    with open_page(browser, f"search.html?q={query}") as page:
        links = page.locator("#search-results li > a")
        links.first.wait_for()
        expect(links.nth(1)).to_have_attribute("href", re.compile(f"^{expected_chapter}"))
        links.first.click()
        page.wait_for_url("**/glossary.html#term-*")
        expect(page.locator("dt:target")).to_contain_text(query[:9], ignore_case=True)
        expect(page.locator("dt:target")).to_be_in_viewport()


def extract_descriptions(entry):
    """Return the description of each parameter and attribute of an API entry, by name."""
    descriptions = {
        attribute.select_one(".sig-name").text: attribute.dd.text.strip()
        for attribute in entry.select(":scope > dd > dl.attribute")
    }
    for heading in entry.select(":scope > dd > dl.field-list > dt"):
        if heading.text == "Parameters:":
            for paragraph in heading.find_next_sibling("dd").find_all("p"):
                for name in paragraph.strong.text.split(", "):
                    descriptions[name] = paragraph.text.partition(" – ")[2]
    return descriptions


@pytest.mark.parametrize("name", API_PAGES)
def test_api_entries_describe_every_parameter_in_signature(name):
    page = parse_html(SITE_DIRECTORY / f"api/{name}.html")
    entries, errors = page.select("dl.py:is(.class, .function, .method)"), []
    for entry in entries:
        descriptions = extract_descriptions(entry)
        signature = [node.text.split("=")[0] for node in entry.dt.select(".sig-param")]
        errors += [
            f"{entry.dt['id']} does not describe {parameter}"
            for parameter in set(signature) - {"*", "/"}
            if re.match("$|As in|Alias for", descriptions.get(parameter, ""))
        ]
        if "function" in entry["class"] and not any("**" in name for name in signature):
            errors += [
                f"{entry.dt['id']} lacks {n}" for n in descriptions.keys() - signature
            ]
    assert entries and errors == []


@pytest.mark.parametrize(
    ("page_name", "entry_name", "parameter", "expected_text"),
    [
        ("sets", "SetCover", "learning_rate", "step size"),
        ("sets", "SetCover", "checkpoints", "multiplier updates"),
        ("neural", "LAM", "penalty", "regularization strength"),
        ("neural", "MESSI", "balance", "load_imbalance"),
        ("neural", "SLW", "validation", "calibrate threshold_"),
        ("neural", "SLW", "hidden", "sizes of the MLP.* 256 units"),
        ("kernel", "SCA", "bandwidth", "median squared distance"),
        ("ops", "ops.sinkhorn", "epsilon", "regularization strength"),
        ("evaluation", "compare", "decimal", "decimal mark"),
    ],
)
def test_api_entry_has_text_of_nearest_source(
    page_name, entry_name, parameter, expected_text
):
    page = parse_html(SITE_DIRECTORY / f"api/{page_name}.html")
    descriptions = extract_descriptions(page.find(id=f"dgkit.{entry_name}").parent)
    assert re.search(expected_text, descriptions[parameter])
