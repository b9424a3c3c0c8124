"""The repository in which the book is published, and the URLs derived from it."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from dgkit.errors import InputError

LAUNCH_DIRECTORY = "launch"
"""The site's directory of standalone notebooks, and the branch that mirrors it.

Colab and Binder open only files that are in a repository.
"""

# The URL is written into HTML and into a shell command, so only safe characters are allowed.
_URL_PATTERN = re.compile(r"(https?://[\w.-]+(:\d+)?|file://(/[A-Za-z]:)?)(/[\w.~%+-]+)+/?")
_GITHUB_PATTERN = re.compile(
    r"https?://(?:www\.)?github\.com/(.*?)(?:\.git)?/?", re.IGNORECASE
)


@dataclass(frozen=True)
class Repository:
    """A git repository that holds dgkit, and the commit, tag or branch to install."""

    url: str
    revision: str | None = None

    def __post_init__(self) -> None:
        if not _URL_PATTERN.fullmatch(self.url) or self.github_slug.count("/") > 1:
            raise InputError(
                "--repository must be a URL like https://github.com/OWNER/NAME or "
                "file:///PATH, with no user name, password, branch or spaces in it."
            )
        if self.github_slug and "/" not in self.github_slug:
            raise InputError(f"{self.url} names an owner, but no repository.")
        if self.revision is not None and not re.fullmatch(r"\w[\w./+-]*", self.revision):
            raise InputError(
                f"--revision {self.revision!r} is not a commit, tag or branch."
            )

    @property
    def github_slug(self) -> str:
        """``OWNER/NAME`` for a GitHub repository, otherwise an empty string."""
        match = _GITHUB_PATTERN.fullmatch(self.url)
        return match[1] if match else ""

    def format_requirement(self) -> str:
        """Return the pip requirement that installs dgkit from this repository."""
        revision = f"@{self.revision}" if self.revision else ""
        # Older releases of pip reject a URL that has no host.
        url = self.url.rstrip("/").replace("file:///", "file://localhost/")
        return f"dgkit @ git+{url}{revision}"

    def get_launcher_urls(self, chapter: str) -> dict[str, str]:
        """Return the Colab and Binder URLs of ``chapter``; ``{}`` if not on GitHub."""
        if not self.github_slug:
            return {}
        path = quote(f"{chapter}.ipynb")
        colab, binder = "https://colab.research.google.com", "https://mybinder.org"
        return {
            "Colab": f"{colab}/github/{self.github_slug}/blob/{LAUNCH_DIRECTORY}/{path}",
            "Binder": (
                f"{binder}/v2/gh/{self.github_slug}/{LAUNCH_DIRECTORY}"
                f"?urlpath=lab/tree/{path}"
            ),
        }

    def get_page_url(self, path: str) -> str | None:
        """Return the GitHub Pages URL of a source ``path``, such as ``claims.md``."""
        if not self.github_slug:
            return None
        owner, name = self.github_slug.split("/")
        host = f"{owner.lower()}.github.io"
        root = host if name.lower() == host else f"{host}/{name}"
        return f"https://{root}/" + re.sub(r"\.(md|ipynb)(?=#|$)", ".html", path)
