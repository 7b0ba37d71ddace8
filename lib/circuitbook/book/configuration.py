"""_config.yml and _toc.yml: where the book is published, and a build's edits to its copy of them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from circuitbook.book.sources import Book, read_yaml
from circuitbook.errors import InputError
from circuitbook.storage import read_bytes, write_atomically

_LISTS = ("parts", "chapters", "sections")
COLAB = "https://colab.research.google.com"


def read_settings(path: Path) -> dict[str, Any]:
    """With YAML's own types, as Jupyter Book reads the file."""
    if not isinstance(read_yaml(path) or {}, dict):  # which also names the line of an error
        raise InputError(f"{path} must hold lines of the form `name: value`. Mend the YAML there.")
    try:
        return yaml.safe_load(read_bytes(path)) or {}
    except (yaml.YAMLError, ValueError) as error:  # such as a date that does not exist
        raise InputError(f"Cannot read {path}: {error}. Put that value in quotes.") from None


@contextmanager
def editing(path: Path) -> Iterator[dict[str, Any]]:
    yield (content := read_settings(path))
    write_atomically(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def sphinx_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The section `sphinx.config`, made if it is missing, as is its `html_theme_options`."""
    section = config
    for name in ("sphinx", "config", "html_theme_options"):
        section[name] = section.get(name) or {}
        section = section[name]
        if not isinstance(section, dict):
            raise InputError(f"In _config.yml, `{name}` must hold indented lines of the form `name: value`.")
    return config["sphinx"]["config"]


def drop_pages(root: Path, *files: str) -> None:
    """Take pages out of the table of contents, and any part that is empty, which Jupyter Book refuses."""
    names = {name for file in files for name in (file, file.rpartition(".")[0])}

    def stays(entry: Any) -> bool:
        if not isinstance(entry, dict):
            return True  # Jupyter Book says what is wrong with it
        for key in (key for key in _LISTS if key in entry and isinstance(entry[key], list | None)):
            entry[key] = [child for child in entry[key] or [] if stays(child)]
            if not entry[key]:
                del entry[key]
        empty = "caption" in entry and not entry.keys() & _LISTS
        return not empty and str(entry.get("file")).removeprefix("./").lstrip("/") not in names

    with editing(root / "_toc.yml") as contents:
        stays(contents)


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
