"""The values that each notebook runs with, from a parameter file and the command line.

Everything is checked here, before any notebook starts.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from circuitbook.book.sources import Book, Notebook, no_break_hint, read_yaml
from circuitbook.errors import InputError, quoted, unknown, warn
from circuitbook.storage import expanded

Values = dict[str, Any]


def for_book(book: Book, file: str | None) -> dict[str, Values]:
    """The values that a file gives to each notebook, by the notebook's name."""
    return _read(book, file, None) if file is not None else {}


def for_notebook(
    book: Book, notebook: Notebook, file: str | None, pairs: Iterable[tuple[str, str]]
) -> Values:
    """The values for one notebook. Those from the command line override the file's."""
    values = _read(book, file, notebook).get(notebook.name, {}) if file is not None else {}
    if file is not None and not values:
        warn(f"{file} sets no parameter of {notebook.name}. To set some, put them under `{notebook.name}:`.")
    return values | from_pairs(notebook, pairs)


def from_pairs(notebook: Notebook, pairs: Iterable[tuple[str, str]]) -> Values:
    """The values of -p. The last one wins, as is usual on a command line."""
    pairs = list(pairs)
    last = dict(pairs)
    values = convert(notebook, last)
    for name in dict.fromkeys(name for name, text in pairs if text != last[name]):
        warn(f"-p {name} is given several values, and only {quoted(last[name])} is used. Give it once.")
    return values


def _read(book: Book, file: str, only: Notebook | None) -> dict[str, Values]:
    with reading(book, file, "parameter file") as content:
        if not isinstance(content, dict):
            raise InputError("It must hold lines of the form `name: value`, with a space after the colon.")
        if only and not any(isinstance(v, dict) or k in ("all", *book.notebooks) for k, v in content.items()):
            return {only.name: convert(only, content)}
        return _sections(book, content)


@contextmanager
def reading(book: Book, file: str, kind: str) -> Iterator[Any]:
    """The content of a YAML file of parameters. An error about it gains the file's name."""
    path = _locate(book, file, kind)
    content = read_yaml(path)
    try:
        yield content
    except InputError as error:
        raise InputError(f"In {path}: {error}{no_break_hint(path)}") from None


def _locate(book: Book, file: str, kind: str) -> Path:
    """A path, or the short name of a file in book/params."""
    path = expanded(file)
    if path.is_file():
        return path
    bundled = {p.stem: p for p in sorted((book.root / "book" / "params").glob("*.yml"))}
    name = path.as_posix().removeprefix("book/params/").removesuffix(".yml")
    if name not in bundled:
        raise InputError(f"{unknown(kind, file, bundled)} Or give the path of a YAML file.")
    return bundled[name]


def _sections(book: Book, content: dict[str, Any]) -> dict[str, Values]:
    for key, section in content.items():
        if not isinstance(section, dict | None):
            raise InputError(f"Put `{key}: ...` under a notebook's name, or under `all:`, and indent it.")
    shared = content.get("all") or {}
    known = dict.fromkeys(name for nb in book.notebooks.values() for name in nb.parameters) if shared else {}
    for name in shared:
        if name not in known:
            raise unknown("parameter", name, known)
    own: dict[str, Values] = {}
    for key in (key for key in content if key != "all"):
        if (name := book.notebook(str(key)).name) in own:
            raise InputError(f"{name} has two sections. Merge them into one.")
        own[name] = content[key] or {}
    return {
        nb.name: convert(nb, {k: v for k, v in shared.items() if k in nb.parameters} | own.get(nb.name, {}))
        for nb in book.notebooks.values()
    }


def convert(notebook: Notebook, given: Values) -> Values:
    try:
        for name in given:
            if name not in notebook.parameters:
                raise unknown("parameter", name, notebook.parameters)
        return {name: notebook.parameters[name].convert(value) for name, value in given.items()}
    except InputError as error:
        raise InputError(f"{notebook.name}: {error}") from None
