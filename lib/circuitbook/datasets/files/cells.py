"""A table of cells, from any kind of file, and the guard that keeps a cell from being a formula."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from circuitbook.errors import InputError

HEADER_SEARCH_ROWS = 20
MOST_BYTES = 200_000_000
MOST_CELLS = 10_000_000
MOST_NAMED = 40

# Text that has apostrophes of its own before a formula gets one more, so that reading can take one off.
_FORMULA = r"'*\s*[=+\-@]"
GUARD = re.compile(f"^'(?={_FORMULA})")

Likeness: TypeAlias = Callable[[Sequence[str]], int]  # how much some cells look like a header


class Row(NamedTuple):
    number: Hashable
    where: str  # the same in words, for messages
    cells: Mapping[int, Any]  # by column; those left out are empty, so a wide table costs what it holds
    doubt: str = ""  # why it may not be the row that was meant


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]
    notes: list[str]  # what was guessed or left out
    from_spreadsheet: bool = False
    has_mark: bool = False  # the byte-order mark of UTF-8, as all our exports do


class Converted(str):
    """The text for a value that a spreadsheet made of what was typed, such as a date."""


def as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return str(cell)
    if pd.api.types.is_list_like(cell):
        return "".join(map(as_text, cell))
    if pd.isna(cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def named(names: Sequence[str]) -> str:
    """Names for a message, which stays short however many or long they are."""
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return ", ".join(repr(name[:60]) for name in names[:MOST_NAMED]) + more


def no_header(name: str, start: str) -> InputError:
    return InputError(
        f"{name} has no header that names the prompt and its answer; it starts with "
        f"{start.strip()[:60]!r}. Name the columns clean, corrupted, answer and distractor."
    )


def under_header(name: str, titles: Iterable[str], rows: Iterator[Row], most_rows: int) -> Table:
    """The table of a sheet or of delimited text, given the lines above its header and the rows from there."""
    first = next(rows).cells
    header = [first.get(column, "") for column in range(max(first) + 1)]
    repeats = []

    def body() -> Iterator[Row]:
        for row in rows:
            # Files that were joined end to end repeat their header.
            if {column: cell.lstrip("\ufeff") for column, cell in row.cells.items()} == first:
                repeats.append(row.where)
            elif any(cell.strip() for cell in row.cells.values()):
                yield row

    table = Table(header, list(islice(body(), most_rows)), [], from_spreadsheet=True)
    if skipped := [title for title in titles if title]:
        table.notes.append(f"{name}: what stands above the header was ignored: {named(skipped)}.")
    if repeats:
        table.notes.append(f"{repeats[0]} repeats the header. Such rows were ignored: {len(repeats)} in all.")
    return table


def guarded(text: str) -> str:
    """An apostrophe tells a spreadsheet that a cell is no formula."""
    return f"'{text}" if re.match(_FORMULA, text) else text


def unguarded(cell: str) -> str:
    return GUARD.sub("", cell)
