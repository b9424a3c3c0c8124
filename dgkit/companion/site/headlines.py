"""Generate the table of the papers' headline results from the replications' records."""

import re
from typing import Any

from dgkit.companion.chapters import Book
from dgkit.companion.site.claim_pages import VERDICT_SYMBOLS, format_number
from dgkit.companion.verification.evidence import extract_claims
from dgkit.runtime.files import write_atomically

_TABLE_PATTERN = re.compile(r"(?<=<!-- headlines -->\n).*?(?=<!-- /headlines -->)", re.S)
_HEADER = "| Paper | Headline | Published | Ours (95% interval) | Scope | Verdict |"


def update_headlines(book: Book) -> None:
    """Rewrite the table between its two markers, in the README and on the front page."""
    for name, link_prefix in (("README.md", "book/"), ("book/index.md", "")):
        path = book.root / name
        text = path.read_text(encoding="utf-8") if path.is_file() else ""
        if match := _TABLE_PATTERN.search(text):
            table = f"\n{render_headlines(book, link_prefix)}\n\n"
            if table != match[0]:
                new_text = text[: match.start()] + table + text[match.end() :]
                write_atomically(path, new_text.encode())


def render_headlines(book: Book, link_prefix: str) -> str:
    """Return a Markdown table with a row for each headline claim of each replication."""
    rows = [
        _render_row(claim, f"{link_prefix}{name}.ipynb")
        for name, chapter in book.chapters.items()
        if name.endswith("/replication") and (record := chapter.load_record())
        for claim in extract_claims(record)
        if claim["headline"]
    ]
    return "\n".join([_HEADER, "|---" * 6 + "|", *rows])


def _render_row(claim: dict[str, Any], link: str) -> str:
    result, scope = "", ""
    if "mean" in claim:
        _, separator, unit = claim["measure"].rpartition(", in ")
        result = format_number(claim["mean"]) + f" {unit}" * bool(separator)
        if claim["low"] is not None:
            result += f" ({format_number(claim['low'])} to {format_number(claim['high'])})"
        # The note's first sentence says how the test departs from the paper's.
        scope = f"{claim['scope'].capitalize()}. {claim['note'].split('. ')[0]}"
    cells = [
        f"[{claim['paper']}]({link})",
        claim["statement"],
        claim["published"],
        result,
        scope.strip().removesuffix("."),
        f"{VERDICT_SYMBOLS[claim['verdict']]}\N{NO-BREAK SPACE}**{claim['verdict']}**",
    ]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
