"""Render claims as HTML: the cards in a chapter, and the page that lists all claims."""

from collections import Counter, defaultdict
from html import escape
from typing import Any

# Each verdict has a symbol as well as a color.
VERDICT_SYMBOLS = {
    "holds": "✓",
    "smaller than published": "↓",
    "no difference": "=",
    "does not hold": "✗",
    "inconclusive": "?",
    "not run": "–",
}
_SOURCE_LABELS = {
    "theorem": "a paper's theorem",
    "experiment": "a paper's experiment",
    "book": "the book's own",
}
# Jupyter removes style sheets from an untrusted notebook, but keeps this attribute.
_JUPYTER_STYLE = ' style="border: 1px solid gray; margin: 0 0 12px; padding: 8px 12px"'


def render_cards(claims: list[dict[str, Any]], first_number: int | None = None) -> str:
    """Render one card per claim record: with numbered anchors for the site, or for Jupyter."""
    return "\n".join(
        _render_card(claim, f' id="claim-{number}"' if first_number else _JUPYTER_STYLE)
        for number, claim in enumerate(claims, first_number or 0)
    )


def render_overview(chapters: list[tuple[str, str, list[dict[str, Any]]]]) -> str:
    """Return MyST for each chapter's ``(name, title, claims)``: counts, a filter, the cards."""
    all_claims = [claim for *_, claims in chapters for claim in claims]
    verdict_counts = Counter(claim["verdict"] for claim in all_claims)
    badges = " ".join(
        _render_badge(verdict, f"{verdict}: {verdict_counts[verdict]}")
        for verdict in VERDICT_SYMBOLS
    )
    blocks = [
        _wrap_raw_html(f'<p class="tally">{badges}</p>\n{_render_filter_form(all_claims)}')
    ]
    for name, title, claims in chapters:
        if claims:
            linked_cards = (
                _render_linked_card(claim, name, number)
                for number, claim in enumerate(claims, 1)
            )
            blocks += [f"## {title}", _wrap_raw_html("\n".join(linked_cards))]
    return "\n\n".join(blocks) + "\n"


def _wrap_raw_html(html: str) -> str:
    return f"```{{raw}} html\n{html}\n```"


def _get_facets(claim: dict[str, Any]) -> dict[str, str]:
    """Return the values by which the page can filter ``claim``."""
    return {
        "paper": claim["paper"] or "none",
        "source": _SOURCE_LABELS[claim["source"]],
        "headline": "yes" if claim["headline"] else "no",
        "data": claim["data"] or "unspecified",
        "verdict": claim["verdict"],
        "scope": _get_scope_label(claim),
    }


def _render_filter_form(claims: list[dict[str, Any]]) -> str:
    """Render the filter form, which is hidden until ``claims.js`` enables it."""
    choices = defaultdict(list)
    for claim in claims:
        for facet, value in _get_facets(claim).items():
            choices[facet].append(f"<option>{escape(value)}</option>")
    menus = "".join(
        f'<label>{facet.capitalize()} <select name="{facet}"><option value="">any</option>'
        f"{''.join(sorted(set(options)))}</select></label>"
        for facet, options in choices.items()
    )
    return (
        f'<form class="claim-filter" role="search" aria-label="Claims" hidden>{menus}'
        '<label>Words <input name="words" type="search"></label>'
        '<button type="reset">Show all</button><p role="status"></p></form>'
    )


def _render_linked_card(claim: dict[str, Any], chapter: str, number: int) -> str:
    facets = "".join(f' data-{k}="{escape(v)}"' for k, v in _get_facets(claim).items())
    name = escape(chapter)
    link = f'<a href="{name}.html#claim-{number}">{name}, claim {number}</a>'
    return _render_card(claim, facets, f'<dt>Evidence</dt><dd class="evidence">{link}</dd>')


def _get_scope_label(claim: dict[str, Any]) -> str:
    is_book_claim = claim["source"] == "book" and claim["scope"] == "as published"
    return "as stated" if is_book_claim else claim["scope"]


def _render_badge(verdict: str, label: str) -> str:
    return (
        f'<span class="verdict {verdict.replace(" ", "-")}">'
        f"{VERDICT_SYMBOLS[verdict]} {label}</span>"
    )


def _render_card(claim: dict[str, Any], attributes: str = "", last_row: str = "") -> str:
    rows = {"Source": f"{claim['where']}: {claim['published']}"}
    if "mean" in claim:
        rows["Test"] = f"{claim['measure']}; must be {claim['claimed']}"
        if claim["published_size"]:
            rows["Test"] += (
                f", and was published as {format_number(claim['published_size'])}"
            )
        if claim["margin"]:
            rows["Test"] += f". Within ±{claim['margin']:g} is no difference"
        rows["This run"] = format_number(claim["mean"])
        if claim["low"] is not None:
            interval = f"{format_number(claim['low'])} to {format_number(claim['high'])}"
            rows["This run"] += f" (95% interval {interval}, from {claim['runs']} runs)"
            if claim["headline"] and claim["margin"]:
                effect = format_number(claim["detectable"])
                rows["This run"] += f". The smallest detectable effect is about {effect}"
    scope = _get_scope_label(claim).capitalize()
    if claim["data"] and "mean" in claim:
        scope += f", on {claim['data']} data"
    rows["Scope"] = f"{scope}. {claim['note']}"
    headline_label = '<span class="headline">Headline</span> ' * claim["headline"]
    details = "".join(
        f"<dt>{name}</dt><dd>{escape(' '.join(text.split()))}</dd>"
        for name, text in rows.items()
    )
    return (
        f'<div class="claim"{attributes}><p>{_render_badge(claim["verdict"], claim["verdict"])} '
        f"{headline_label}<strong>{escape(claim['statement'])}</strong></p>"
        f"<dl>{details}{last_row}</dl></div>"
    )


def format_number(value: float) -> str:
    """Format ``value`` to three significant digits, and rounding error as 0."""
    value = round(value, 12)
    return (f"{value:,.0f}" if abs(value) >= 1000 else f"{value:z.3g}").replace("-", "−")
