"""Read rows from JSON: one a line, a list, a list inside an object, or any of pandas's tables."""

import io
import json
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from circuitbook.datasets.files.cells import Likeness, Row, Table, named
from circuitbook.errors import InputError


def read_json(text: str, name: str, likeness: Likeness, most_rows: int) -> Table:
    notes: list[str] = []
    if _has_a_value_a_line(text):
        lines = ((n, line.strip()) for n, line in enumerate(io.StringIO(text, newline=None), start=1))
        places = ((n, f"{name}, line {n}", line) for n, line in lines if line)
        found = ((n, where, _parse(line, where)) for n, where, line in places)
    else:
        records = _records(_parse(text, name), name, likeness, notes)
        found = ((n, f"{name}, item {n}", record) for n, record in enumerate(records, start=1))
    columns: dict[str, int] = {}
    rows = []
    for number, where, record in islice(found, most_rows):
        if not isinstance(record, dict):
            raise InputError(f'{where}: expected an object such as {{"clean": ..., "answer": ...}}.')
        cells = {columns.setdefault(key, len(columns)): cell for key, cell in record.items()}
        rows.append(Row(number, where, cells))
    return Table(list(columns), rows, notes)


def _has_a_value_a_line(text: str) -> bool:
    """Whether the first line is a whole object, and others follow."""
    lines = io.StringIO(text.strip(), newline=None)
    try:
        return isinstance(json.loads(next(lines)), dict) and next(lines, None) is not None
    except (ValueError, RecursionError):
        return False


def _records(value: Any, name: str, likeness: Likeness, notes: list[str]) -> Iterable[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    parts = list(value.values())
    if likeness(list(value)) > 1 and all(isinstance(part, list | dict) for part in parts):
        return _by_column(value)
    lists = [key for key, part in value.items() if _is_list_of(dict, part)]
    if len(lists) > 1:
        lists = [key for key in lists if likeness(list(value[key][0]))]
    if len(lists) > 1:
        raise InputError(f"{name} holds several lists of rows: {named(lists)}. Save one of them alone.")
    if lists and likeness(list(value[lists[0]][0])) >= likeness(list(value)):
        if others := [key for key in value if key != lists[0]]:
            notes.append(f"{name}: the rows are those under {named(lists)}. Ignored: {named(others)}.")
        return value[lists[0]]
    header, rows = value.get("columns", []), value.get("data", [])
    if _is_list_of(str, header) and _is_list_of(list, rows):
        if any(len(row) != len(header) for row in rows):
            raise InputError(f"{name}: not every row has {len(header)} cells. Give each column one.")
        return (_distinct(list(zip(header, row, strict=True))) for row in rows)
    return parts if _is_list_of(dict, parts) else [value]


def _by_column(columns: dict[str, Any]) -> Iterable[dict[str, Any]]:
    records: dict[object, dict[str, Any]] = {}
    for key, cells in columns.items():
        for label, cell in cells.items() if isinstance(cells, dict) else enumerate(cells):
            records.setdefault(label, {})[key] = cell
    return records.values()


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _parse(text: str, where: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_distinct)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{where}: not valid JSON ({error}). Give one list of objects, or one object a line."
        ) from None


def _distinct(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python would keep the last of two equal keys without a word."""
    if len(record := dict(items)) < len(items):
        [(key, _)] = Counter(key for key, _ in items).most_common(1)
        raise InputError(f"an object has the key {named([key])} twice. Rename or delete one.")
    return record
