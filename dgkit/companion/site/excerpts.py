"""Extract the sentences and the glossary entries that the search ranks and quotes.

Sphinx fetches each matching page, which browsers forbid for ``file:`` URLs. So the text is
collected in one script, which can be loaded from any origin.
"""

import json
import re
from collections.abc import Iterator
from urllib.parse import urljoin

from bs4 import BeautifulSoup, SoupStrainer, Tag


def build_excerpts_script(pages: dict[str, bytes]) -> bytes:
    """Return JavaScript that sets ``GLOSSARY``, and ``EXCERPTS``: (anchor, sentence) by page."""
    excerpts, glossary = {}, list[dict]()
    for path, html in pages.items():
        article = BeautifulSoup(
            html.decode(), "html.parser", parse_only=SoupStrainer("article")
        )
        for element in article.select(".headerlink, .static-notice, summary"):
            element.extract()
        excerpts[path] = _extract_sentences(article)
        glossary += _iter_glossary_entries(article, path)
    data = json.dumps([excerpts, glossary], separators=(",", ":"))
    return f"const [EXCERPTS, GLOSSARY] = {data};".encode()


def _extract_sentences(article: Tag) -> list[tuple[str, str]]:
    """Return each distinct sentence of ``article``, with the anchor of its first occurrence."""
    anchors: dict[str, str] = {}
    for paragraph in article.find_all(["p", "dd", "h2", "h3"]):
        if not paragraph.find("p") and (anchor := _find_anchor(paragraph)):
            for sentence in re.split(r"(?<=[a-z)][.?!]) (?=[A-Z])", _get_text(paragraph)):
                anchors.setdefault(sentence, anchor)
    return [(anchor, sentence) for sentence, anchor in anchors.items()]


def _find_anchor(paragraph: Tag) -> str | None:
    """Return the id of the nearest enclosing element, glossary entry or API entry."""
    for parent in paragraph.parents:
        target = parent.find_previous_sibling("dt") if parent.name == "dd" else parent
        if target and target.get("id"):
            return str(target["id"])
    return None


def _iter_glossary_entries(article: Tag, path: str) -> Iterator[dict]:
    for term in article.select("dl.glossary > dt"):
        if definition := term.find_next_sibling("dd"):
            links = definition.select("a[href]:not([href*='#term-'])")
            yield {
                "term": _get_text(term),
                "url": f"{path}#{term['id']}",
                "definition": _get_text(definition),
                "links": [urljoin(path, str(link["href"])) for link in links],
            }


def _get_text(element: Tag) -> str:
    return " ".join(element.get_text().split())
