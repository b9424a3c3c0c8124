"""Figures with sliders. The tests marked `site` use Chromium, after `dgkit build`."""

import base64
import io
import json
from html import escape
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image
from toybook import ROOT

from dgkit.companion import show, sliders
from dgkit.companion.chapters import Book
from dgkit.companion.execution.run import run_chapter
from dgkit.companion.sliders import Slider
from dgkit.companion.verification.evidence import (
    EVIDENCE_MIME_TYPE,
    iter_differences,
    iter_evidence,
)
from dgkit.errors import InputError

WIDTH, HEIGHT = Slider("Width", [1, 2, 3], start=2), Slider("Height", [4, 8], 8, "{} m")
OVERVIEWS = [name for name in Book().chapters if name.endswith("/overview")]
PHONE = {"width": 390, "height": 660}
HEAD = (
    '<!doctype html><meta charset=utf-8><meta name=viewport content="width=device-width">'
)
MARKUP = '</script><img src=x onerror="alert(1)"> & $x$ \'{{}}'


def draw_bar(left, right, width, height, offset=0):
    left.bar(0, height, width, color="red", align="edge")
    left.set(xlim=(0, 4), ylim=(0, 10))
    right.plot([0, 1], [0, 10**width + offset])  # Its tick labels grow with the slider.
    return {"area": width * height}


def render_sliders(draw=draw_bar, controls=(WIDTH, HEIGHT), **options):
    texts = {"panels": ["Bar", "Line"], "readout": "Area {area}.", "caption": "A bar."}
    displayed = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(show, "display", lambda data, raw: displayed.append(data))
        sliders.figure(draw, *controls, **(texts | {"height": 1.5} | options))
    (data,) = displayed
    return data["text/html"], data[EVIDENCE_MIME_TYPE]


@pytest.fixture(scope="module")
def bar_output():
    return render_sliders()


def extract_frames(html):
    element = BeautifulSoup(html, "html.parser").select_one("dgkit-sliders")
    return json.loads(element["data-figure"])["frames"]


def decode_pixels(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))), int)


def test_frames_match_slider_values(bar_output):
    frames, scales = extract_frames(bar_output[0]), []
    for (i, width), (j, height) in product(*map(enumerate, [WIDTH.values, HEIGHT.values])):
        frame = frames.pop(f"{i},{j}")
        assert frame["readout"] == f"Area {width * height}."
        assert frame["alts"][1] == (
            f"Line. Width: {width}; Height: {height} m. Area {width * height}."
        )
        image = decode_pixels(frame["images"][0])
        scales.append((image[..., 0] - image[..., 1] > 128).sum() / (width * height))
    assert not frames and np.allclose(scales, scales[0], rtol=0.06)


def test_axes_position_is_fixed_when_tick_labels_grow(bar_output):
    dark_masks = [
        decode_pixels(f["images"][1]).max(axis=2) < 128
        for f in extract_frames(bar_output[0]).values()
    ]
    assert len({mask.sum(axis=0).argmax() for mask in dark_masks}) == 1  # The left spine.


def test_figure_is_deterministic_and_leaves_no_figure_open(bar_output):
    before = plt.get_fignums()
    assert render_sliders() == bar_output and plt.get_fignums() == before
    assert not BeautifulSoup(bar_output[0], "html.parser").select("[id]")


def test_verification_detects_changed_readout_or_plot(bar_output):
    def draw_with_wrong_area(left, right, width, height):
        return {
            "area": draw_bar(left, right, width, height)["area"] + (width * height == 8)
        }

    messages = list(
        iter_differences(bar_output[1], render_sliders(draw_with_wrong_area)[1])
    )
    assert any(line.startswith("Width: 2; Height: 4 m; area") for line in messages)
    messages = list(
        iter_differences(
            bar_output[1], render_sliders(lambda *a: draw_bar(*a, offset=2))[1]
        )
    )
    assert messages and all("Line" in line for line in messages)


def test_verification_allows_the_stated_tolerances():
    def draw_within_tolerance(*arguments):
        return {"area": draw_bar(*arguments, offset=0.1)["area"] + 0.4}

    recorded = render_sliders(tolerance=0.02, readout_tolerance=0.5)[1]
    assert not list(iter_differences(recorded, render_sliders(draw_within_tolerance)[1]))


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: Slider("a", [1], 1), "two or more values"),
        (lambda: Slider("a", [1.1, 1.2], 1.1, "{:.0f}"), "distinct when formatted"),
        (lambda: Slider("a", [1, 2], 3), "start=3 is not in"),
        (lambda: render_sliders(controls=()), "number of sliders"),
        (lambda: render_sliders(controls=[WIDTH] * 3), "number of sliders"),
        (
            lambda: render_sliders(controls=[Slider("a", range(11), 0)] * 2),
            "frames .* not 121",
        ),
        (lambda: render_sliders(panels=["a", "b", "c"]), "number of panels"),
        (lambda: render_sliders(readout="{volume}"), "readout names 'volume'"),
    ],
)
def test_sliders_raise_on_invalid_input(call, expected_message):
    with pytest.raises(InputError, match=expected_message):
        call()


def test_paper_overviews_come_first_with_small_slider_figure():
    book = Book()
    papers = {name.split("/")[0] for name in book.chapters} - {"foundations", "practice"}
    for paper in papers:
        chapter = book.get_chapter(f"{paper}/overview")
        assert [
            evidence["kind"] for evidence in iter_evidence(chapter.load_record())
        ].count("sliders")
        assert chapter.record_path.stat().st_size < 700_000
        source_text = "".join(cell.source for cell in chapter.load_source().cells)
        chapter_names = [
            n.split("/")[1] for n in book.chapters if n.startswith(f"{paper}/")
        ]
        assert chapter_names[0] == "overview"
        assert all(
            f"]({chapter_name}.ipynb)" in source_text for chapter_name in chapter_names[1:]
        )


@pytest.fixture
def open_offline_page(browser, tmp_path):
    """Open HTML or a file, offline. A script error or a failed request fails the test."""
    pages, errors = [], []

    def open_page(source, **options):
        if isinstance(source, str):
            (tmp_path / "page.html").write_text(HEAD + source, encoding="utf-8")
            source = tmp_path / "page.html"
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("pageerror", errors.append)
        page.on("requestfailed", errors.append)
        page.goto(source.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors


def get_visible_frame(figure):
    """Return the displayed images, alt texts and readout, in the format of a frame."""
    return figure.evaluate("""async (figure) => {
      const images = [...figure.querySelectorAll("img")];
      await Promise.all(images.map((image) => image.decode()));
      return {images: images.map((image) => image.src), alts: images.map((image) => image.alt),
              readout: figure.querySelector(".readout").textContent};
    }""")


def assert_keyboard_reaches_every_frame(page):
    figure, url = page.locator("figure.sliders"), page.url
    controls, frames = (
        figure.get_by_role("slider").all(),
        extract_frames(figure.inner_html()),
    )
    for position, frame in frames.items():
        for control, steps in zip(controls, position.split(","), strict=True):
            control.focus()
            for key in ["Home", *["ArrowRight"] * int(steps)]:
                page.keyboard.press(key)
        assert get_visible_frame(figure) == frame
    assert page.url == url  # The site's arrow-key shortcuts must not navigate.
    assert len({tuple(frame["images"]) for frame in frames.values()}) == len(frames)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.site
def test_sliders_support_keyboard_and_screen_readers(open_offline_page, bar_output):
    page = open_offline_page(bar_output[0])
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowLeft")
    height = page.get_by_role("slider", name="Height")
    assert height.get_attribute("aria-valuetext") == "4 m"
    assert page.locator(".setting b").all_inner_texts() == ["2", "4 m"]
    assert_keyboard_reaches_every_frame(page)


@pytest.mark.site
def test_phone_layout_stacks_panels_and_accepts_taps(open_offline_page):
    page = open_offline_page(
        render_sliders(height=3.5)[0], viewport=PHONE, has_touch=True, is_mobile=True
    )
    upper, lower = (image.bounding_box() for image in page.locator("img").all())
    assert upper["x"] == lower["x"] and upper["width"] > 0.6 * PHONE["width"]
    control = page.get_by_role("slider", name="Width")
    box = control.bounding_box()
    assert box["height"] >= 24 and box["y"] + box["height"] < 0.9 * PHONE["height"]
    control.tap(position={"x": box["width"] - 4, "y": box["height"] / 2})
    assert page.locator(".readout").inner_text() == "Area 24."


@pytest.mark.site
@pytest.mark.parametrize("environment", ["print", "no JavaScript", "untrusted notebook"])
def test_static_fallback_shows_initial_frame_and_values(
    open_offline_page, bar_output, environment
):
    html = BeautifulSoup(bar_output[0], "html.parser")
    if environment == "untrusted notebook":
        for element in html.select("script, style, dgkit-sliders"):
            element.decompose()
    page = open_offline_page(str(html), java_script_enabled=environment != "no JavaScript")
    page.emulate_media(media="print" if environment == "print" else "screen")
    assert not page.locator("input:visible").count()
    images = [image.get_attribute("src") for image in page.locator("img:visible").all()]
    assert images == extract_frames(bar_output[0])["1,1"]["images"]
    visible_text = " ".join(page.locator("body").inner_text().split())
    notice, _, figure_text = visible_text.partition("Width")
    assert figure_text == ": 2 Height: 8 m Area 16. Figure. A bar."
    assert notice == "" if environment == "print" else "Trust Notebook" in notice


@pytest.mark.site
def test_sliders_keep_position_after_back_and_reload(open_offline_page, bar_output):
    page = open_offline_page(bar_output[0])
    assert "JavaScript" not in page.locator("body").inner_text()
    page.get_by_role("slider", name="Width").press("Home")
    page.goto("about:blank")
    for navigate in page.go_back, page.reload:
        navigate()
        frame = get_visible_frame(page.locator("figure"))
        assert frame == extract_frames(bar_output[0])["0,1"]
        assert [s.input_value() for s in page.get_by_role("slider").all()] == ["0", "1"]
        assert page.locator(".setting b").all_inner_texts() == ["1", "8 m"]


@pytest.mark.site
def test_sliders_work_without_session_storage(open_offline_page, bar_output):
    page = open_offline_page(
        f'<iframe sandbox="allow-scripts" srcdoc="{escape(bar_output[0])}"></iframe>'
    )
    frame = page.frame_locator("iframe")
    frame.get_by_role("slider", name="Width").press("End")
    assert frame.locator(".readout").inner_text() == "Area 24."


@pytest.mark.site
def test_figures_keep_independent_sliders_when_inserted_or_moved(
    open_offline_page, bar_output
):
    page = open_offline_page(bar_output[0])
    append_script = (
        "html => document.body.append("
        "document.createRange().createContextualFragment(html))"
    )
    page.evaluate(append_script, bar_output[0])
    page.get_by_role("slider", name="Width").first.press("End")
    page.evaluate("document.body.append(document.querySelector('figure'))")
    assert page.get_by_role("slider").count() == 4
    assert page.locator(".readout").all_inner_texts() == ["Area 16.", "Area 24."]


@pytest.mark.site
def test_figure_escapes_markup_in_all_text(open_offline_page):
    html, _ = render_sliders(
        lambda ax, value: {"n": len(value)},
        [Slider(MARKUP, [MARKUP, f"{MARKUP}!"], MARKUP)],
        panels=[MARKUP],
        readout=MARKUP,
        caption=MARKUP,
    )
    page = open_offline_page(html)
    page.get_by_role("slider", name=MARKUP).press("End")
    assert page.locator("img").count() == page.locator("script").count() == 1
    assert page.locator("img").get_attribute("alt").startswith(f"{MARKUP}. {MARKUP}: ")
    assert page.locator(".setting").text_content() == f"{MARKUP}: {MARKUP}!"
    assert page.locator(".readout").text_content() == MARKUP.format()
    assert page.locator("figcaption").text_content() == f"Figure. {MARKUP}"


@pytest.mark.site
@pytest.mark.parametrize("name", OVERVIEWS)
def test_sliders_work_in_site_on_phone_in_dark_theme(open_offline_page, name):
    path = ROOT / "_build" / "html" / f"{name}.html"
    assert_keyboard_reaches_every_frame(
        open_offline_page(path, viewport=PHONE, color_scheme="dark")
    )


@pytest.mark.site
def test_sliders_work_in_run_page(open_offline_page, tmp_path):
    book = Book()
    run_chapter(
        book, book.get_chapter("messi/overview"), [("strength", "0")], tmp_path / "out"
    )
    page = open_offline_page(tmp_path / "out" / "messi-overview.html")
    assert_keyboard_reaches_every_frame(page)
    assert "A gets 50.0% and B gets 99.9%" in page.locator(".readout").inner_text()
