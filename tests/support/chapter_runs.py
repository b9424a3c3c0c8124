"""A chapter at paper scale, run in the test's own process."""

from dgkit.companion import show
from dgkit.companion.chapters import Book, get_code_cells, get_tags
from dgkit.companion.verification.evidence import EVIDENCE_MIME_TYPE


class InProcessChapter:
    """A chapter's cells, run in this process so that a test can shrink its network."""

    def __init__(self, monkeypatch, name, **values):
        self.shown, self.names = [], {}
        monkeypatch.setattr(
            show,
            "display",
            lambda out, raw: self.shown.append(out.get(EVIDENCE_MIME_TYPE, {})),
        )
        monkeypatch.setattr(show, "figure", lambda fig, *_, **__: show.plt.close(fig))
        self.cells = get_code_cells(Book().get_chapter(name).load_source())
        for cell in self.cells:
            exec(cell.source, self.names)
            if "parameters" in get_tags(cell):
                self.names |= {"scale": "paper", "repeats": 2, "steps": 2} | values

    def claims(self, **changes):
        """The claims, by statement, as they would be labelled after these changes."""
        cell = next(cell for cell in self.cells if "show.claims(" in cell.source)
        exec(cell.source, self.names | changes)
        return {claim["statement"]: claim for claim in self.shown[-1]["claims"]}

    def scopes(self, **changes):
        return {claim["scope"] for claim in self.claims(**changes).values()}
