"""The book and its notebooks: finding them, reading them without a run, and copying them."""

import hashlib
import json
import posixpath
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from circuitbook import folders
from circuitbook.book.notebook_files import INSTALL, declared, notebook_json, tagged
from circuitbook.errors import InputError, unknown
from circuitbook.folders import move_all
from circuitbook.publishing.asking import CLAUDE, asks_claude
from circuitbook.publishing.book_files import SOURCES, find_root
from circuitbook.publishing.parameters import Parameter
from circuitbook.safe_yaml import TAG_ERRORS, TextLoader
from circuitbook.storage import read_bytes

MANUAL = "docs"  # a source too, of a book whose contents list it
MOST_YAML_BYTES = 2_000_000  # the largest grid, with each cell written out
SENSITIVE = "rounding-sensitive"  # the tag of a cell in which training or a near tie magnifies rounding


@dataclass(frozen=True)
class Notebook:
    name: str  # its path under notebooks/, without the extension
    path: Path

    @cached_property
    def content(self) -> dict[str, Any]:
        return notebook_json(self.path)

    @property
    def settings(self) -> dict[str, Any]:
        return self.content["metadata"].get("circuitbook", {})

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        cells = [cell for cell in self._code() if "parameters" in cell["metadata"].get("tags", [])]
        if len(cells) > 1:
            raise InputError(f"{self.name} has {len(cells)} cells tagged `parameters`. Merge them into one.")
        return declared("".join(cells[0]["source"]), self.name) if cells else {}

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in self.parameters.items()}

    def changed(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those that make a run differ from one with no values. Naming Claude's default model does."""
        kept = {CLAUDE} if asks_claude(values) else set()
        return {name: v for name, v in values.items() if name in kept or v != self.parameters[name].default}

    @property
    def code_hash(self) -> str:
        """Changes with the code cells alone, so that editing prose costs no run."""
        code = ["".join(cell["source"]) for cell in self._code()]
        return hashlib.sha256(json.dumps(code).encode("ascii")).hexdigest()

    @property
    def sensitive_cells(self) -> int:
        return sum(SENSITIVE in cell["metadata"].get("tags", []) for cell in self._code())

    @property
    def page(self) -> str:
        """Its name in the table of contents and on the site."""
        return f"notebooks/{self.name}"

    def stale(self) -> str | None:
        """Why the stored outputs do not belong to the code, if they do not."""
        unrun = any(
            cell.get("execution_count") is None and "".join(cell["source"]).strip() for cell in self._code()
        )
        if unrun or "code_hash" not in self.settings:
            reason = "has no stored run"
        elif self.settings["code_hash"] != self.code_hash:
            reason = "has code that was edited after its outputs were stored"
        else:
            return None
        return f"{self.name} {reason}. Run `circuitbook refresh {self.name}`."

    def _code(self) -> list[dict[str, Any]]:
        return code_cells(self.content["cells"])


@dataclass(frozen=True)
class Book:
    root: Path

    @cached_property
    def contents(self) -> list[Notebook]:
        """The notebooks in the table of contents, in its order."""
        return self._listed(self._toc)

    @cached_property
    def parts(self) -> dict[str, list[Notebook]]:
        """The same notebooks, under the caption of their part."""
        parts = self._toc.get("parts") or []
        captions = {nb.name: part.get("caption") for part in parts for nb in self._listed(part)}
        grouped: dict[str, list[Notebook]] = {}
        for notebook in self.contents:
            grouped.setdefault(captions.get(notebook.name) or "Notebooks", []).append(notebook)
        return grouped

    @cached_property
    def notebooks(self) -> dict[str, Notebook]:
        """All notebooks by name, those outside the table of contents last."""
        return {notebook.name: notebook for notebook in (*self.contents, *self._on_disk)}

    def notebook(self, given: str) -> Notebook:
        """Look up a name, also as a shell completes it: notebooks/NAME.ipynb."""
        name = given.replace("\\", "/").removeprefix("./").removeprefix("notebooks/").removesuffix(".ipynb")
        if name not in self.notebooks:
            raise unknown("notebook", given, self.notebooks)
        return self.notebooks[name]

    def copy_to(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        clutter = shutil.ignore_patterns(".*", "__pycache__")
        has_manual = any(page.startswith(f"{MANUAL}/") for _, page in _pages(self._toc))
        names = (*SOURCES, MANUAL) if has_manual else SOURCES
        for source in (self.root / name for name in names):
            # copyfile leaves permissions behind: an installed copy may be read-only.
            if source.is_dir():
                shutil.copytree(source, folder / source.name, ignore=clutter, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(source, folder / source.name)

    @cached_property
    def _toc(self) -> dict[str, Any]:
        content = read_yaml(path := self.root / "_toc.yml") or {}
        if not isinstance(content, dict):
            raise InputError(f"{path} must hold lines of the form `name: value`. Mend the YAML there.")
        return content

    @cached_property
    def _on_disk(self) -> list[Notebook]:
        folder = self.root / "notebooks"
        names = {p.relative_to(folder).with_suffix("").as_posix(): p for p in sorted(folder.rglob("*.ipynb"))}
        return [Notebook(name, path) for name, path in names.items() if "/." not in f"/{name}"]

    def _listed(self, entry: object) -> list[Notebook]:
        found = {notebook.page: notebook for notebook in self._on_disk}
        pages = [page for key, name in dict.fromkeys(_pages(entry)) for page in _matching(key, name, found)]
        return [found[page] for page in dict.fromkeys(pages) if page in found]


def code_cells(cells: list[Any]) -> list[Any]:
    """Without the set-up cell, on which no result depends, so that a new address costs no run."""
    return [cell for cell in cells if cell["cell_type"] == "code" and not tagged(cell, INSTALL)]


def find_book() -> Book:
    return Book(find_root())


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(read_bytes(path, most=MOST_YAML_BYTES), TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"Cannot read {path}{line}: {error.problem}. {_remedy(path, error)}") from None
    except yaml.YAMLError:
        raise InputError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except InputError:
        raise
    except TAG_ERRORS:
        raise InputError(
            f"Cannot read {path}: a value does not fit its !!tag, or is nested too deeply. Write it plainly."
        ) from None


def no_break_hint(path: Path) -> str:
    pasted = "\N{NO-BREAK SPACE}".encode() in read_bytes(path)  # as from a web page
    return " The file holds no-break spaces: retype them as plain ones." if pasted else ""


def _remedy(path: Path, error: yaml.MarkedYAMLError) -> str:
    remedies = {"character '\\t'": "Use spaces in place of tabs.", "character '`'": "Remove the backticks."}
    known = (remedy for sign, remedy in remedies.items() if sign in str(error.problem))
    return next(known, f"Mend the YAML there.{no_break_hint(path)}")


def _pages(entry: object) -> Iterator[tuple[str, str]]:
    if isinstance(entry, list):
        for child in entry:
            yield from _pages(child)
    elif isinstance(entry, dict):
        for key, value in entry.items():
            if key in ("root", "file", "glob"):
                yield key, posixpath.normpath(str(value).lstrip("/")).removesuffix(".ipynb")
            else:
                yield from _pages(value)


def _matching(key: str, name: str, pages: Iterable[str]) -> list[str]:
    """Only a `glob` is a pattern, so a file's name may hold brackets."""
    if key != "glob":
        return [name]
    from sphinx.util.matching import patfilter  # slow to import

    try:
        return patfilter(pages, name)
    except re.error:
        raise InputError(f"In _toc.yml, `glob: {name}` is not a pattern. Mend its brackets.") from None


def copy_book(book: Book, folder: Path) -> None:
    in_use = InputError(f"{folder} is not an empty folder. Name a new one.")
    if folder.is_dir():
        folders.clear(folder)
    if folder.exists() and (not folder.is_dir() or any(p.name != folders.LOCK for p in folder.iterdir())):
        raise in_use
    if any(folder.resolve().is_relative_to(book.root / name) for name in ("book", "notebooks", MANUAL)):
        raise InputError(f"{folder} is inside the sources that would be copied. Name a folder outside them.")
    with folders.scratch(folder) as made:
        book.copy_to(made)
        with folders.locked(folder):
            names = [name for name in (*SOURCES, MANUAL) if (made / name).exists()]
            if any((folder / name).exists() for name in names):
                raise in_use
            move_all([(made / name, folder / name) for name in names])
