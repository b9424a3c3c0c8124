"""Open pages in Chromium with the network off, and check them."""

import re
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from bs4 import BeautifulSoup
from toybook import ROOT

SITE_DIRECTORY = ROOT / "_build" / "html"
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
DISPLAY_MODES = (DESKTOP, "light"), (DESKTOP, "dark"), (PHONE, "dark"), (PHONE, "light")
CHECKS_SCRIPT = (ROOT / "tests/companion/page_checks.js").read_text(encoding="utf-8")


@cache
def get_browser_context(browser, **options):
    """Return a cached context, which avoids most of Chromium's cost of opening a page."""
    return browser.new_context(offline=True, reduced_motion="reduce", **options)


@contextmanager
def open_page(
    browser, relative_url, site_directory=SITE_DIRECTORY, viewport=DESKTOP, **options
):
    """Yield an offline page. Its `errors` collect request, script and console errors."""
    context = get_browser_context(browser, **options)
    page = context.pages[0] if context.pages else context.new_page()
    page.goto("about:blank")
    page.set_viewport_size(viewport)
    page.emulate_media(color_scheme="light")
    errors = page.errors = []
    listeners = {
        "requestfailed": lambda request: errors.append(f"failed to load {request.url}"),
        "pageerror": lambda error: errors.append(f"script error: {error}"),
        "console": lambda message: message.type == "error" and errors.append(message.text),
    }
    with ExitStack() as stack:
        for event, listener in listeners.items():
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)
        page.goto(f"{site_directory.as_uri()}/{relative_url}")
        yield page


def run_page_check(page, name):
    return page.evaluate(f"async () => {{ {CHECKS_SCRIPT}; return await {name}(); }}")


@cache
def parse_html(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@cache
def find_anchors(path):
    return set(re.findall(r'<[^<>]* id="([^"]+)"', path.read_text(encoding="utf-8")))


def find_broken_links(page):
    links = page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)")
    for link in (urlsplit(link) for link in set(links) if link.startswith("file:")):
        target, anchor = Path(url2pathname(link.path)), unquote(link.fragment)
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            yield f"dead link {link.geturl()}"


def collect_page_errors(page):
    """Return the errors at both widths and in both themes, with all `details` expanded."""
    detected_errors = [*run_page_check(page, "content"), *find_broken_links(page)]
    page.eval_on_selector_all("article details", "all => all.forEach(d => d.open = true)")
    for size, scheme in DISPLAY_MODES:
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        page.wait_for_function(f"document.documentElement.dataset.theme == '{scheme}'")
        mode_errors = run_page_check(page, "layout") + (
            run_page_check(page, "contrast") if size is DESKTOP else []
        )
        detected_errors += [f"{size['width']}, {scheme}: {error}" for error in mode_errors]
    return page.errors + detected_errors


def get_normalized_text(node):
    return " ".join(node.get_text().split())
