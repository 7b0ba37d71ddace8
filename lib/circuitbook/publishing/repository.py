"""Where the book is published: `repository.url` in _config.yml, and what follows from it."""

import re
from dataclasses import dataclass
from typing import Any

from circuitbook.errors import InputError
from circuitbook.publishing.configuration import read_settings
from circuitbook.publishing.sources import Book

COLAB = "https://colab.research.google.com"


@dataclass(frozen=True)
class Repository:
    url: str
    branch: str

    @property
    def requirement(self) -> str:
        """What pip needs to install the library from there."""
        return f"git+{self.url}@{self.branch}"

    @property
    def theme_options(self) -> dict[str, Any]:
        """The buttons for the repository and for Colab, which opens notebooks from GitHub alone."""
        if not self.url.startswith("https://github.com/"):
            return {}
        return {
            "repository_url": self.url,
            "repository_branch": self.branch,
            "use_repository_button": True,
            "launch_buttons": {"colab_url": COLAB},
        }


def repository_of(book: Book) -> Repository | None:
    path = book.root / "_config.yml"
    given = read_settings(path).get("repository") or {}
    example = "Under `repository:`, write `url: https://github.com/OWNER/NAME`, or leave it empty."
    if not isinstance(given, dict):
        raise InputError(f"In {path}, `repository` must hold `url`. {example}")
    url = str(given.get("url") or "").strip().rstrip("/").removesuffix(".git")
    branch = str(given.get("branch") or "main")
    if not url:
        return None
    levels = "{2}" if url.startswith("https://github.com/") else "{2,}"  # GitLab has groups within groups
    if not re.fullmatch(rf"https://[\w.-]+(:\d+)?(/[\w.~-]+){levels}", url):
        raise InputError(f"In {path}, {url!r} is not the address of a repository. {example}")
    if not re.fullmatch(r"[\w./+-]+", branch):
        raise InputError(f"In {path}, {branch!r} is not the name of a branch. Write one such as `main`.")
    return Repository(url, branch)
