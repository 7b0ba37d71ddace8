"""Read a table of text cells from a file, however a spreadsheet or a script saved it."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from circuitbook.errors import InputError
from circuitbook.storage import PathLike, read_bytes

DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 20


class Row(NamedTuple):
    number: Hashable
    where: str  # the same in words, for messages
    cells: Sequence[Any]


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]


def read_table(path: PathLike, is_header: Callable[[Sequence[str]], bool]) -> Table:
    """CSV, TSV, JSON Lines or a JSON list. Rows above the first that `is_header` accepts are skipped."""
    name = Path(path).name
    text = _decode(read_bytes(path), name).replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise InputError(f"{name} is empty. It needs a header and a row for each prompt.")
    if Path(path).suffix.lower() in (".json", ".jsonl", ".ndjson") or text.lstrip().startswith(("{", "[{")):
        return _json_table(text, name)
    return _delimited_table(text, name, is_header)


def _decode(content: bytes, name: str) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif content[1:8:2] == b"\0" * 4 or content[:8:2] == b"\0" * 4:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text
    raise InputError(f"{name} is not a text file that can be read. Save it as CSV, in UTF-8.")


def _delimited_table(text: str, name: str, is_header: Callable[[Sequence[str]], bool]) -> Table:
    for delimiter in DELIMITERS:
        for index, line in enumerate(lines := text.split("\n", HEADER_SEARCH_ROWS)):
            if index < HEADER_SEARCH_ROWS and is_header(_split_line(line, delimiter)):
                first, *rows = _rows("\n".join(lines[index:]), delimiter, name, first_line=index + 1)
                header = list(first.cells)
                return Table(
                    header, [row._replace(cells=_fit(list(row.cells), header, row.where)) for row in rows]
                )
    raise InputError(
        f"{name} has no header that names the prompt and its answer; it starts with {text.strip()[:60]!r}. "
        "Name the columns clean, corrupted, answer and distractor."
    )


def _split_line(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter), [])
    except csv.Error:
        return []


def _rows(text: str, delimiter: str, name: str, first_line: int) -> Iterator[Row]:
    # Where the header has a space after every separator, such spaces are layout and not part of a prompt.
    spaced = all(name.startswith(" ") for name in _split_line(text.partition("\n")[0], delimiter)[1:])
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced, strict=True)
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


def _fit(cells: list[str], header: list[str], where: str) -> list[str]:
    if any(cell.strip() for cell in cells[len(header) :]):
        raise InputError(
            f"{where}: there are {len(cells)} cells under {len(header)} column names. "
            "Put double quotes around a cell that holds the separator."
        )
    return (cells + [""] * len(header))[: len(header)]


def _json_table(text: str, name: str) -> Table:
    if text.lstrip().startswith("["):
        records = [(n, f"{name}, item {n}", item) for n, item in enumerate(_parse(text, name), start=1)]
    else:
        lines = [(n, f"{name}, line {n}", line) for n, line in enumerate(text.split("\n"), start=1)]
        records = [(n, where, _parse(line, where)) for n, where, line in lines if line.strip()]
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
