"""Finding the book, and reading its notebooks without running them."""

import hashlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from circuitbook.errors import InputError, unknown
from circuitbook.publishing.parameters import Parameter, TextLoader, declared
from circuitbook.storage import read_bytes

PACKAGE = Path(__file__).resolve().parents[1]
SOURCES = ("_config.yml", "_toc.yml", "book", "notebooks")
SENSITIVE = "rounding-sensitive"  # the tag of a cell in which training or a near tie magnifies rounding


@dataclass(frozen=True)
class Notebook:
    name: str  # its path under notebooks/, without the extension
    path: Path

    @cached_property
    def content(self) -> dict[str, Any]:
        # Plain JSON, since importing nbformat would take most of the time of `circuitbook list`.
        data = read_bytes(self.path)
        try:
            content = json.loads(data)
            return {"cells": content["cells"], "metadata": content["metadata"]}
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.path} is not a whole notebook. Restore it, or remove it.") from None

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
        return {name: value for name, value in values.items() if value != self.parameters[name].default}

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

    @property
    def static_url(self) -> str:
        """The site's static folder, as seen from this notebook's page."""
        return "../" * (1 + self.name.count("/")) + "_static"

    def stale(self) -> str | None:
        """Why the stored outputs do not belong to the code, if they do not."""
        unrun = any(
            cell["execution_count"] is None and "".join(cell["source"]).strip() for cell in self._code()
        )
        if unrun or "code_hash" not in self.settings:
            reason = "has no stored run"
        elif self.settings["code_hash"] != self.code_hash:
            reason = "has code that was edited after its outputs were stored"
        else:
            return None
        return f"{self.name} {reason}. Run `circuitbook refresh {self.name}`."

    def _code(self) -> list[dict[str, Any]]:
        return [cell for cell in self.content["cells"] if cell["cell_type"] == "code"]


@dataclass(frozen=True)
class Book:
    root: Path

    @cached_property
    def contents(self) -> list[Notebook]:
        """The notebooks in the table of contents, in its order."""
        return self._listed(read_yaml(self.root / "_toc.yml"))

    @cached_property
    def parts(self) -> dict[str, list[Notebook]]:
        """The same notebooks, under the caption of their part."""
        parts = read_yaml(self.root / "_toc.yml").get("parts") or []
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
        for source in (self.root / name for name in SOURCES):
            # copyfile leaves permissions behind: an installed copy may be read-only.
            if source.is_dir():
                shutil.copytree(source, folder / source.name, ignore=clutter, copy_function=shutil.copyfile)
            else:
                shutil.copyfile(source, folder / source.name)

    @cached_property
    def _on_disk(self) -> list[Notebook]:
        folder = self.root / "notebooks"
        names = {p.relative_to(folder).with_suffix("").as_posix(): p for p in sorted(folder.rglob("*.ipynb"))}
        return [Notebook(name, path) for name, path in names.items() if "/." not in f"/{name}"]

    def _listed(self, entry: object) -> list[Notebook]:
        files = [file for page in _pages(entry) for file in self._files(page)]
        found = {notebook.path: notebook for notebook in self._on_disk}
        return [found[file] for file in dict.fromkeys(files) if file in found]

    def _files(self, page: str) -> list[Path]:
        return sorted(self.root.glob(f"{page.removesuffix('.ipynb')}.ipynb"))


def book_around(path: Path) -> Book | None:
    """The book that a path lies in."""
    folders = (path.resolve(), *path.resolve().parents)
    return next((Book(f) for f in folders if all((f / name).exists() for name in SOURCES)), None)


def find_book() -> Book:
    """The book around the current folder, else the wheel's copy, else an editable install's checkout."""
    book = book_around(Path.cwd()) or book_around(PACKAGE / "_book")
    if book is None:
        raise InputError(f"Found no book. Change to a folder that holds {', '.join(SOURCES)}.")
    return book


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(read_bytes(path), TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"Cannot read {path}{line}: {error.problem}. Mend the YAML there.") from None
    except yaml.YAMLError:
        raise InputError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except InputError:
        raise
    except (ValueError, LookupError, AttributeError, RecursionError):  # from a tag's own constructor
        raise InputError(
            f"Cannot read {path}: a value does not fit its !!tag, or is nested too deeply. Write it plainly."
        ) from None


def _pages(entry: object) -> Iterator[str]:
    if isinstance(entry, list):
        for child in entry:
            yield from _pages(child)
    elif isinstance(entry, dict):
        for key, value in entry.items():
            yield from [str(value).lstrip("/")] if key in ("root", "file", "glob") else _pages(value)
