"""The columns of a prompt file or DataFrame, read into prompts."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from circuitbook.errors import InputError
from circuitbook.schema.spans import check_names
from circuitbook.storage import PathLike
from circuitbook.tasks.prompts import Prompt
from circuitbook.tasks.tables import Row, Table, read_table

# Where a file has two names for one column, the earlier wins.
COLUMNS = {
    "clean": ("clean", "prompt"),
    "corrupted": ("corrupted", "corrupt", "counterfactual"),
    "answer": ("answer", "correct", "correct_token", "correct_idx"),
    "distractor": ("distractor", "wrong", "wrong_token", "incorrect_idx"),
    "group": ("group",),
}
SPAN = re.compile(r"\s*span\s*:\s*(.*?)\s*", re.IGNORECASE | re.DOTALL)


def read_prompts(source: PathLike | pd.DataFrame) -> tuple[list[Prompt], bool]:
    """The prompts, and whether any answer is a token id."""
    table = _from_frame(source) if isinstance(source, pd.DataFrame) else read_table(source, _is_header)
    keys = [_key(name) for name in table.header]
    columns = _find_columns(keys)
    if not table.rows:
        raise InputError("The table has no prompts. Add a row for each.")
    if missing := [name for name in ("clean", "answer") if name not in columns]:
        raise InputError(
            f"No column holds {missing[0]!r}: the columns are {table.header}. "
            f"Name one of them {' or '.join(COLUMNS[missing[0]])}."
        )
    spans = {index: match[1] for index, name in enumerate(table.header) if (match := SPAN.fullmatch(name))}
    check_names(list(spans.values()))
    # A column that is empty throughout is as good as absent.
    used = {
        name: index
        for name, index in columns.items()
        if name in ("clean", "answer") or any(_text(row.cells[index]) for row in table.rows)
    }
    ids = {name for name, index in used.items() if keys[index].endswith("_idx")}
    prompts = [_prompt(row, used, ids, spans) for row in table.rows]
    return prompts, bool(ids)


def _from_frame(frame: pd.DataFrame) -> Table:
    rows = [Row(label, f"Row {label!r}", cells) for label, *cells in frame.itertuples(name=None)]
    return Table(list(map(str, frame.columns)), [row for row in rows if any(map(_text, row.cells))])


def _key(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _is_header(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(_key(cell) in COLUMNS["clean"] + COLUMNS["answer"] for cell in cells)


def _find_columns(keys: list[str]) -> dict[str, int]:
    columns = {}
    for name, aliases in COLUMNS.items():
        if present := [alias for alias in aliases if alias in keys]:
            if keys.count(present[0]) > 1:
                raise InputError(f"Two columns are named {present[0]!r}. Rename or delete one.")
            columns[name] = keys.index(present[0])
    return columns


def _prompt(source: Row, columns: dict[str, int], ids: set[str], spans: dict[int, str]) -> Prompt:
    number, where, cells = source
    row = {name: cells[index] for name, index in columns.items()}
    for name, cell in row.items():
        if name != "group" and not _text(cell):
            raise InputError(f"{where}: the {name!r} cell is empty. Fill it in, or delete the row.")
    return Prompt(
        clean=_text(row["clean"]),
        corrupted=_text(row.get("corrupted")) or None,
        answers=_tokens(row["answer"], "answer" in ids, where),
        distractors=_tokens(row["distractor"], "distractor" in ids, where) if "distractor" in row else (),
        spans={name: _text(cells[index]) for index, name in spans.items()} or None,
        group=_text(row.get("group")).strip() or None,
        where=where,
        row=number,
    )


def _text(cell: Any) -> str:
    if pd.api.types.is_list_like(cell):
        return "".join(map(_text, cell))
    if pd.isna(cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _tokens(cell: Any, as_ids: bool, where: str) -> Sequence[str | int]:
    texts = [_text(each) for each in (cell if pd.api.types.is_list_like(cell) else [cell])]
    if not as_ids:
        return [text.rstrip(" ") or text for text in texts]
    if not all(re.fullmatch(r"\s*\d{1,12}(\.0*)?\s*", text) for text in texts):
        raise InputError(
            f"{where}: {cell!r} is not a token id. For text, name the column answer or distractor."
        )
    return [int(float(text)) for text in texts]
