"""Read a table of text cells from a file, however a spreadsheet or a script saved it."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from circuitbook.errors import InputError
from circuitbook.storage import PathLike, read_bytes

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 20
MOST_BYTES = 200_000_000


class Row(NamedTuple):
    number: Hashable
    where: str  # the same in words, for messages
    cells: Sequence[Any]


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]


def read_table(path: PathLike, likeness: Callable[[Sequence[str]], int], most_rows: int) -> Table:
    """The first `most_rows` rows of CSV, TSV, JSON Lines or a JSON list.

    The header is the first line of greatest `likeness` to one, and the lines above it are skipped.
    """
    name = Path(path).name
    text = _decode(read_bytes(path, most=MOST_BYTES), name).replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise InputError(f"{name} is empty. It needs a header and a row for each prompt.")
    if Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "[{")):
        return _json_table(text, name, most_rows)
    return _delimited_table(text, name, likeness, most_rows)


def _decode(content: bytes, name: str) -> str:
    try:
        text = content.decode(_encoding(content))
    except UnicodeDecodeError as error:
        cause = f"byte {error.start:,} is not {error.encoding}, so it may be cut off or of mixed encodings"
    else:
        if "\0" not in text:
            return text
        cause = "it holds null bytes, as a workbook does"
    raise InputError(f"{name} is not a text file that can be read: {cause}. Save it as CSV, in UTF-8.")


def _encoding(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if content[1:8:2] == b"\0" * 4 or content[:8:2] == b"\0" * 4:
        return "utf-16-be" if content[0] == 0 else "utf-16-le"
    # UTF-8 with a few bad bytes would pass for Windows-1252, with every accent misread.
    text = content.decode("utf-8", "replace")
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return "utf-8-sig" if beyond_ascii >= 2 * text.count("\ufffd") else "cp1252"


def _delimited_table(text: str, name: str, likeness: Callable[[Sequence[str]], int], most_rows: int) -> Table:
    lines = text.split("\n", HEADER_SEARCH_ROWS)
    candidates = {
        (index, delimiter): likeness(_split_line(line, delimiter))
        for index, line in enumerate(lines[:HEADER_SEARCH_ROWS])
        for delimiter in DELIMITERS
    }
    index, delimiter = best = max(candidates, key=candidates.__getitem__)
    if not candidates[best]:
        raise InputError(
            f"{name} has no header that names the prompt and its answer; it starts with "
            f"{text.strip()[:60]!r}. Name the columns clean, corrupted, answer and distractor."
        )
    rows = _rows("\n".join(lines[index:]), delimiter, name, first_line=index + 1)
    header = list(next(rows).cells)
    # Files that were joined end to end repeat their header.
    rows = (row for row in rows if [cell.lstrip("\ufeff") for cell in row.cells] != header)
    return Table(header, [_fit(row, len(header)) for row in islice(rows, most_rows)])


def _split_line(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error:
        return []


def _rows(text: str, delimiter: str, name: str, first_line: int) -> Iterator[Row]:
    # Where the header has a space after every separator, such spaces are layout and not part of a prompt.
    spaced = all(name.startswith(" ") for name in _split_line(text.partition("\n")[0], delimiter)[1:])
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        skipinitialspace=spaced,
        quotechar=None if delimiter == "\t" and _quotes_are_text(text) else '"',
        strict=True,
    )
    line = first_line
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield Row(line, f"{name}, line {line}", cells)
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: {error}. Check that row's quotes, and that the file is whole."
        ) from None


def _quotes_are_text(text: str) -> bool:
    """Some programs write TSV with no quoting. A cell that goes on after its closing quote shows that."""
    return '""' not in text and re.search(r'[\t\n]"[^"\t\n]*"[^\t\n]', text) is not None


def _fit(row: Row, width: int) -> Row:
    if any(cell.strip() for cell in row.cells[width:]):
        raise InputError(
            f"{row.where}: there are {len(row.cells)} cells under {width} column names. "
            "Put double quotes around a cell that holds the separator."
        )
    return row._replace(cells=[*row.cells[:width], *[""] * (width - len(row.cells))])


def _json_table(text: str, name: str, most_rows: int) -> Table:
    if text.lstrip().startswith("["):
        found = ((n, f"{name}, item {n}", item) for n, item in enumerate(_parse(text, name), start=1))
    else:
        lines = ((n, f"{name}, line {n}", line) for n, line in enumerate(io.StringIO(text), start=1))
        found = ((n, where, _parse(line.strip(), where)) for n, where, line in lines if line.strip())
    records = list(islice(found, most_rows))
    for _, where, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{where}: expected an object such as {{"clean": ..., "answer": ...}}.')
    header = list(dict.fromkeys(key for *_, record in records for key in record))
    return Table(header, [Row(n, where, list(map(record.get, header))) for n, where, record in records])


def _parse(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{where}: not valid JSON ({error}). Give one list of objects, or one object a line."
        ) from None
