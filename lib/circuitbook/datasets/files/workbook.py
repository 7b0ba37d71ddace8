"""Read a sheet of an Excel workbook, with its cells as text."""

import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from circuitbook.datasets.files import cells
from circuitbook.datasets.files.cells import Converted, Likeness, Row, Table, named
from circuitbook.errors import InputError

REMEDY = "Save it as CSV, or as .xlsx with no password."
ROW_COST = 8  # in cells, at least: the limit then allows about as many rows as Excel does


def read_workbook(content: bytes, name: str, likeness: Likeness, most_rows: int) -> Table:
    """The first sheet whose header has the greatest `likeness` to one. Hidden sheets come last."""
    try:
        # zipfile unpacks no more of a part than the size that it states.
        size = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
        if size > cells.MOST_BYTES:
            raise _too_large(name, f"unpacks to {size / 1e6:,.0f} MB", f"{cells.MOST_BYTES / 1e6:,.0f} MB")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on styles and extensions
            book = openpyxl.load_workbook(
                io.BytesIO(content), read_only=True, data_only=True, keep_links=False
            )
            return _table(book.worksheets, _Reader(name), likeness, most_rows)
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever a damaged part makes its parsers raise
        raise InputError(
            f"{name} is damaged, or is of a kind that cannot be read, such as .xls or .ods. {REMEDY}"
        ) from None


@dataclass
class _Reader:
    """Counts what it reads: a small file can repeat one long text, or hold cells that lie far apart."""

    name: str
    cells: int = 0
    characters: int = 0

    def rows(self, sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()  # some programs state them wrongly
        for number, row in enumerate(sheet.iter_rows(), start=1):
            texts = {column: _text(cell) for column, cell in enumerate(row) if cell.value not in (None, "")}
            self.cells += max(len(row), ROW_COST)
            self.characters += sum(map(len, texts.values()))
            if self.cells > cells.MOST_CELLS:
                raise _too_large(self.name, "spans too many cells", f"{cells.MOST_CELLS:,}")
            if self.characters > cells.MOST_BYTES:
                raise _too_large(self.name, "holds too many characters", f"{cells.MOST_BYTES:,}")
            if texts:
                yield Row(number, f"{self.name}, row {number}", texts)


def _table(sheets: list[Any], reader: _Reader, likeness: Likeness, most_rows: int) -> Table:
    sheets = sorted(sheets, key=lambda sheet: sheet.sheet_state != "visible")
    tops = {sheet: list(islice(reader.rows(sheet), cells.HEADER_SEARCH_ROWS)) for sheet in sheets}
    candidates = [(sheet, index) for sheet, top in tops.items() for index in range(len(top))]
    if not candidates:
        raise InputError(f"{reader.name} is empty. It needs a header and a row for each prompt.")
    sheet, index = max(candidates, key=lambda at: likeness(list(tops[at[0]][at[1]].cells.values())))
    header, titles = tops[sheet][index], [" ".join(row.cells.values()) for row in tops[sheet][:index]]
    if not likeness(list(header.cells.values())):
        raise cells.no_header(reader.name, ", ".join(header.cells.values()))
    rows = dropwhile(lambda row: row.number != header.number, reader.rows(sheet))
    table = cells.under_header(reader.name, titles, rows, most_rows)
    if others := [each.title for each, top in tops.items() if top and each is not sheet]:
        table.notes.append(
            f"{reader.name}: the sheet {sheet.title!r} was read, and these were ignored: {named(others)}. "
            "To read another, move it to the front."
        )
    return table


def _text(cell: Any) -> str:
    """What the sheet shows, for text and plain numbers. What was typed for anything else is lost."""
    value = cell.value
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, bool):
        return Converted(str(value).upper())
    if isinstance(value, datetime.datetime):
        return Converted(str(value).removesuffix(" 00:00:00"))
    if not isinstance(value, int | float):
        return Converted(value)
    if digits := re.fullmatch(r"0+(?:\.(0+))?", cell.number_format):
        return f"{value:0{len(digits[0]) + (value < 0)}.{len(digits[1] or '')}f}"
    text = f"{value:.15g}"
    return text if cell.number_format in ("General", "@") and "e" not in text else Converted(text)


def _too_large(name: str, what: str, limit: str) -> InputError:
    return InputError(f"{name} {what}, and the limit is {limit}. Save a part of it.")
