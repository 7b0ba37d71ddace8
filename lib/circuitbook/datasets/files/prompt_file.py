"""The columns of a prompt file, DataFrame or Dataset, read into prompts."""

import ast
import codecs
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from circuitbook.datasets.files.arrow_rows import Dataset, is_parquet, read_dataset, read_parquet
from circuitbook.datasets.files.cells import (
    MOST_BYTES,
    MOST_CELLS,
    Converted,
    Row,
    Table,
    as_text,
    named,
    unguarded,
)
from circuitbook.datasets.files.columns import (
    COLUMNS,
    REQUIRED,
    find_columns,
    find_spans,
    holds_ids,
    ignored_note,
    likeness_to_header,
)
from circuitbook.datasets.files.decoding import decode
from circuitbook.datasets.files.delimited import read_delimited
from circuitbook.datasets.files.json_rows import read_json
from circuitbook.datasets.files.mib import MibFile, from_mib
from circuitbook.datasets.files.peap_authors import PeapFile, convert
from circuitbook.errors import InputError
from circuitbook.storage import PathLike, expanded, read_bytes
from circuitbook.tasks.prompts import Prompt
from circuitbook.tasks.spans import check_names

Source: TypeAlias = PathLike | pd.DataFrame | Dataset

MOST_ROWS = 100_000
MOST_CHARACTERS = 100_000  # in a cell; refused before any is tokenised
SPREADSHEET_ERROR = re.compile(r"#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|N/A|ERROR!|SPILL!)")
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # how .xlsx and .ods start, and .xls
SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".parquet")

GUARD = "An apostrophe before =, +, - or @ guards a cell in exported tables"
GUARD_OFF = f"{GUARD}, so it was taken off. To keep one, type two."
GUARD_KEPT = f"{GUARD}. It was kept as text: if these cells come from such a file, pass that file itself."
LINE_BREAK = "A line break inside a cell held a carriage return. It was read as \\n; `exact` keeps it."
CONVERTED = (
    "A cell holds a date, a truth value or a formatted number, which may not be spelt as it was typed. "
    "Store the column as text to be sure."
)
NO_GROUP = "Some rows have no group, as under a merged cell. Each is a group of its own."


class PromptFile(NamedTuple):
    prompts: list[Prompt]
    has_ids: bool  # whether any answer is a token id
    notes: list[str]  # what was guessed or left out
    peap: PeapFile | None = None
    mib: MibFile | None = None


def read_prompts(
    source: Source,
    n: int | None = None,
    *,
    encoding: str | None = None,
    exact: bool = False,
    counterfactual: str | None = None,
) -> PromptFile:
    """The prompts. It gives no warning itself. With `n`, a table may pass the limit on rows."""
    if not isinstance(counterfactual, str | None):
        raise InputError(f"counterfactual must be a name such as 'abc', not {counterfactual!r}.")
    table = _read_table(source, encoding, exact)
    if len(table.rows) > MOST_ROWS and (n is None or n > MOST_ROWS):
        raise InputError(
            f"The table has more than {MOST_ROWS:,} rows, which is the limit. A few hundred are enough to "
            "find a circuit: take the first rows with `n`, or save a sample."
        )
    path = expanded(source) if isinstance(source, str | os.PathLike) else None
    table, mib = from_mib(_filled(table), counterfactual, path.name if path else "The table")
    table, peap = convert(table, path, lambda twin: _filled(_read_table(twin, encoding, exact)))
    if not (rows := table.rows):
        raise InputError("The table has no prompts. Add a row for each.")
    columns, spans = find_columns(table.header), find_spans(table.header)
    if len(rows) * len(spans) > MOST_CELLS:
        raise InputError(
            f"The table has {len(spans):,} spans in each of {len(rows):,} rows, and the limit is "
            f"{MOST_CELLS:,} in all. Use fewer spans, or save a sample."
        )
    check_names(list(spans.values()))
    filled = {column for row in rows for column in row.cells}
    used = {role: column for role, column in columns.items() if role in REQUIRED or column in filled}
    ids = {role for role, column in used.items() if holds_ids(table.header[column])}
    reader = _RowReader(table, used, ids, spans, exact)
    prompts = list(map(reader.prompt, rows))
    notes = [f"{note} First at {where}." for note, where in reader.notes.items()]
    if empty := [table.header[column] for role, column in columns.items() if role not in used]:
        notes.append(f"These columns are empty, and were ignored: {named(empty)}.")
    if ignored := _names(table.header, rows, sorted(filled - {*used.values(), *spans})):
        notes.append(ignored_note(ignored, [role for role in COLUMNS if role not in used]))
    return PromptFile(prompts, bool(ids), table.notes + notes, peap, mib)


def _check_source(source: object) -> None:
    """Refuse what is not one table, such as all the splits of a data set."""
    kind = type(source).__name__
    if isinstance(source, Mapping) and source and all(isinstance(each, Dataset) for each in source.values()):
        splits = list(map(str, source))
        raise InputError(f"A {kind} holds the splits {named(splits)}. Give one, such as data[{splits[0]!r}].")
    if kind.startswith("IterableDataset"):
        raise InputError(f"An {kind} is read as it arrives. Load one split, without streaming=True.")
    if isinstance(source, Mapping) or not isinstance(source, str | os.PathLike | pd.DataFrame | Dataset):
        raise InputError(f"Cannot load a task from a {kind}. Give a name, path, DataFrame or Dataset.")
    if not isinstance(source, str | os.PathLike):
        return
    if os.path.isdir(path := expanded(source)):  # noqa: PTH112
        raise _folder(path)
    if os.fspath(source).startswith("mib-bench/") and not os.path.exists(path):  # noqa: PTH110
        raise InputError(
            f"There is no file {source}, and data sets are not downloaded. Give one of its files, or the "
            "split that datasets.load_dataset returns."
        )


def _folder(path: Path) -> InputError:
    if any(path.glob("dataset_*.json")):
        remedy = "Open it with datasets.load_from_disk, and give one split or its to_parquet file."
    else:
        inside = (file for file in [*path.glob("*"), *path.glob("*/*")] if file.suffix.lower() in SUFFIXES)
        files = sorted(file.relative_to(path).as_posix() for file in inside)
        remedy = f"Give one of its files: {named(files)}." if files else "Give the path of a prompt file."
    return InputError(f"{path} is a folder. {remedy}")


def _filled(table: Table) -> Table:
    """Without blank cells, and without the rows that have no others."""
    rows = (
        row._replace(cells={k: x for k, x in row.cells.items() if not _is_blank(x)}) for row in table.rows
    )
    return table._replace(rows=[row for row in rows if row.cells])


def _read_table(source: Source, encoding: str | None, exact: bool) -> Table:
    _check_source(source)
    if isinstance(source, pd.DataFrame):
        return _from_frame(source.iloc[: MOST_ROWS + 1])
    if isinstance(source, Dataset):
        return read_dataset(source, MOST_ROWS + 1)
    path, content = Path(source), read_bytes(source, most=MOST_BYTES)
    if is_parquet(content):
        return read_parquet(content, path.name, MOST_ROWS + 1)
    if content.startswith(WORKBOOKS):
        from circuitbook.datasets.files.workbook import read_workbook  # openpyxl is slow to import

        return read_workbook(content, path.name, likeness_to_header, MOST_ROWS + 1)
    text, notes = decode(content, path.name, encoding)
    if not text.strip():
        raise InputError(f"{path.name} is empty. It needs a header and a row for each prompt.")
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(r"\s*(\[\s*)?\{", text):
        table = read_json(text, path.name, likeness_to_header, MOST_ROWS + 1)
    else:
        table = read_delimited(text, path.name, likeness_to_header, MOST_ROWS + 1, exact=exact)
    return table._replace(notes=notes + table.notes, has_mark=content.startswith(codecs.BOM_UTF8))


def _from_frame(frame: pd.DataFrame) -> Table:
    labels = frame.index.tolist() if frame.index.is_unique else range(len(frame))
    rows = zip(labels, frame.itertuples(name=None), strict=True)
    header = list(map(str, frame.columns))
    return Table(header, [Row(n, f"Row {n!r}", dict(enumerate(cells[1:]))) for n, cells in rows], [])


def _names(header: list[str], rows: list[Row], columns: list[int]) -> list[str]:
    """These columns' names, but for the row numbers that pandas writes first, which hold nothing to lose."""
    if header[0] in ("", "Unnamed: 0") and all(as_text(row.cells.get(0)).isdigit() for row in rows):
        columns = [column for column in columns if column]
    return ["".join(header[column : column + 1]).strip() or f"column {column + 1}" for column in columns]


@dataclass
class _RowReader:
    """Makes prompts of rows, noting the first place at which it made each kind of guess."""

    table: Table
    columns: dict[str, int]
    ids: set[str]
    spans: dict[int, str]
    exact: bool
    notes: dict[str, str] = field(default_factory=dict)

    def prompt(self, row: Row) -> Prompt:
        try:
            cells = {role: self._cell(row, column, role) for role, column in self.columns.items()}
            spans = {name: as_text(self._cell(row, at, f"span:{name}")) for at, name in self.spans.items()}
            for role, cell in cells.items():
                if cell is None and role != "group":
                    raise InputError(f"the {role!r} cell is empty. Fill it in, or delete the row.")
                if cell is None:
                    self.notes.setdefault(NO_GROUP, row.where)
            return Prompt(
                clean=as_text(cells["clean"]),
                corrupted=as_text(cells.get("corrupted")) or None,
                answers=_tokens(cells["answer"], "answer" in self.ids),
                distractors=_tokens(cells.get("distractor", ()), "distractor" in self.ids),
                spans=spans or None,
                group=as_text(cells.get("group")).strip() or None,
                where=row.where,
                row=row.number,
                doubt=row.doubt,
            )
        except InputError as error:
            raise InputError(row.doubt or f"{row.where}: {error}") from None

    def _cell(self, row: Row, column: int, role: str) -> Any:
        if (cell := row.cells.get(column)) is None:
            return None
        _check_cell(cell, role)
        if role != "group" and (isinstance(cell, Converted) or pd.api.types.is_bool(cell)):
            self.notes.setdefault(CONVERTED, f"{row.where}, read as {str(cell)!r}")
        if not isinstance(cell, str):
            return cell
        if (bare := unguarded(cell)) != cell:
            # In a file that may be ours, a guard is no more part of the cell than its quotes are.
            if self.table.from_spreadsheet and (self.table.has_mark or not self.exact):
                self.notes.setdefault(GUARD_OFF, row.where)
                cell = bare
            elif not self.exact:
                self.notes.setdefault(GUARD_KEPT, row.where)
        if "\r" in cell and self.table.from_spreadsheet and not self.exact:
            self.notes.setdefault(LINE_BREAK, row.where)
            cell = re.sub(r"\r\n?", "\n", cell)
        if role in ("answer", "distractor") and (items := _written_list(cell, role in self.ids)):
            _check_cell(items, role)
            return items
        return cell


def _written_list(text: str, as_ids: bool) -> list[Any] | None:
    """A set of answers in one cell of text, as pandas and our exports write it: [' a', ' b']."""
    if text.startswith("[") and text.endswith("]"):
        # The parser meets deep nesting with the last two, and warns of odd escapes.
        with suppress(SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            with warnings.catch_warnings(action="ignore"):
                items = ast.literal_eval(text)
            if isinstance(items, list) and all(type(x) is (int if as_ids else str) for x in items):
                return None if items == [""] else items
    return None


def _check_cell(cell: Any, column: str) -> None:
    is_set = column in ("answer", "distractor", "group") and not isinstance(cell, Mapping)
    for each in _listed(cell) if is_set else [cell]:
        if pd.api.types.is_list_like(each):
            problem = f"holds a {type(each).__name__}. Give each prompt a row, and each cell plain text"
        elif len(text := as_text(each)) > MOST_CHARACTERS:
            problem = f"has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. Shorten it"
        elif column != "group" and SPREADSHEET_ERROR.fullmatch(text):
            problem = f"holds a spreadsheet's error, {text}. Format the column as text, and type it again"
        elif re.search(r"[\ud800-\udfff]", text):
            problem = "holds half of a character, as text that was cut off can. Type it again"
        else:
            continue
        raise InputError(f"the {named([column])} cell {problem}.")


def _listed(cell: Any) -> list[Any]:
    return list(cell) if pd.api.types.is_list_like(cell) else [cell]


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell
    return not any(pd.api.types.is_list_like(each) or as_text(each) for each in _listed(cell))


def _tokens(cell: Any, as_ids: bool) -> Sequence[str | int]:
    texts = [as_text(each) for each in _listed(cell)]
    if "" in texts:
        raise InputError(f"the list {cell!r:.200} has an empty item. Delete it.")
    if not as_ids:
        return texts
    if not all(re.fullmatch(r"\s*\d{1,12}(\.0*)?\s*", text) for text in texts):
        raise InputError(f"{cell!r:.200} is not a token id. For text, name the column answer or distractor.")
    return [int(float(text)) for text in texts]
