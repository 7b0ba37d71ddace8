"""Read CSV and TSV, however a spreadsheet or a script saved it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

from circuitbook.datasets.files.cells import HEADER_SEARCH_ROWS, Likeness, Row, Table, no_header, under_header
from circuitbook.errors import InputError

DELIMITERS = ",;\t|"
OPEN_QUOTE = (
    "{where}: a quote opens here and closes only on line {end}, so the lines up to there are one row. If "
    "they are several, delete that quote, or write it twice inside a quoted cell."
)


def read_delimited(text: str, name: str, likeness: Likeness, most_rows: int, *, exact: bool) -> Table:
    """The header is the first line of greatest `likeness` to one."""
    top = list(islice(io.StringIO(text, newline=""), HEADER_SEARCH_ROWS))
    candidates = {
        (index, delimiter): likeness(_split_line(line, delimiter))
        for index, line in enumerate(top)
        for delimiter in DELIMITERS
    }
    index, delimiter = best = max(candidates, key=candidates.__getitem__)
    if not candidates[best]:
        raise no_header(name, text)
    # Where the header has a space after every separator, such spaces are layout and not part of a prompt.
    spaced = not exact and all(cell.startswith(" ") for cell in _split_line(top[index], delimiter)[1:])
    titles = (line.strip(f'{DELIMITERS}" \r\n') for line in top[:index])
    rows = _rows(text[sum(map(len, top[:index])) :], delimiter, name, index + 1, spaced=spaced)
    table = under_header(name, (title for title in titles if title.lower() != "sep="), rows, most_rows)
    if spaced:
        table.notes.append(
            f"{name} has a space after every separator in its header, so the spaces that start a cell were "
            "ignored. `exact` keeps them."
        )
    # A stray quote is a slip. Where most rows take several lines, they are meant to.
    if sum(any("\n" in cell for cell in row.cells.values()) for row in table.rows) > len(table.rows) / 2 >= 1:
        table.rows[:] = [row._replace(doubt="") for row in table.rows]
    return table


def _split_line(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error:
        return []


def _rows(text: str, delimiter: str, name: str, line: int, *, spaced: bool) -> Iterator[Row]:
    """The header and each row under it, the first of which is on that line of the file."""
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for each in io.StringIO(text, newline=""):
            taken.append(each)
            yield each

    reader = csv.reader(
        lines(),
        delimiter=delimiter,
        skipinitialspace=spaced,
        quotechar=None if delimiter == "\t" and _quotes_are_text(text) else '"',
        strict=True,
    )
    width = 0
    try:
        for cells in reader:
            where, width = f"{name}, line {line}", width or len(cells)
            # Two stray quotes make one valid row of lines that could each be a row.
            merged = len(taken) > 1 and all(x.count(delimiter) >= width - 1 for x in taken if x.strip())
            doubt = OPEN_QUOTE.format(where=where, end=line + len(taken) - 1) if merged else ""
            if any(cell.strip() for cell in cells[width:]):
                raise InputError(
                    doubt
                    or f"{where}: there are {len(cells)} cells under {width} column names. "
                    "Put double quotes around a cell that holds the separator."
                )
            yield Row(line, where, {column: cell for column, cell in enumerate(cells[:width]) if cell}, doubt)
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        cause = "a quote opens here and is not closed where a cell ends" if len(taken) > 1 else error
        raise InputError(
            f"{name}, line {line}: {cause}. Check that row's quotes, and that the file is whole."
        ) from None


def _quotes_are_text(text: str) -> bool:
    """Some programs write TSV with no quoting. A cell that goes on after its closing quote shows that."""
    return '""' not in text and re.search(r'[\t\r\n]"[^"\t\r\n]*"[^\t\r\n]', text) is not None
