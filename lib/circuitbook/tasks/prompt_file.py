"""The columns of a prompt file or DataFrame, read into prompts."""

import re
from collections.abc import Mapping, Sequence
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
MOST_ROWS = 100_000
MOST_CHARACTERS = 100_000  # in a cell; refused before any is tokenised
SPREADSHEET_ERROR = re.compile(r"#(NAME\?|VALUE!|REF!|DIV/0!|NUM!|N/A|ERROR!|SPILL!)")


def read_prompts(source: PathLike | pd.DataFrame, n: int | None = None) -> tuple[list[Prompt], bool]:
    """The prompts, and whether any answer is a token id. With `n`, a table may pass the limit on rows."""
    if isinstance(source, pd.DataFrame):
        table = _from_frame(source.iloc[: MOST_ROWS + 1])
    else:
        table = read_table(source, _likeness_to_header, MOST_ROWS + 1)
    if len(table.rows) > MOST_ROWS and (n is None or n > MOST_ROWS):
        raise InputError(
            f"The table has more than {MOST_ROWS:,} rows, which is the limit. A few hundred are enough to "
            "find a circuit: take the first rows with `n`, or save a sample."
        )
    table = table._replace(rows=[row for row in table.rows if not all(map(_is_blank, row.cells))])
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
        if name in ("clean", "answer") or not all(_is_blank(row.cells[index]) for row in table.rows)
    }
    ids = {name for name, index in used.items() if keys[index].endswith("_idx")}
    prompts = [_prompt(row, used, ids, spans) for row in table.rows]
    return prompts, bool(ids)


def _from_frame(frame: pd.DataFrame) -> Table:
    labels = frame.index.tolist() if frame.index.is_unique else range(len(frame))
    rows = zip(labels, frame.itertuples(name=None), strict=True)
    return Table(list(map(str, frame.columns)), [Row(n, f"Row {n!r}", cells[1:]) for n, cells in rows])


def _key(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _likeness_to_header(cells: Sequence[str]) -> int:
    """How many of the two columns that a table needs are named here. A title may happen to name one."""
    keys = set(map(_key, cells)) if len(cells) > 1 else set()
    return sum(not keys.isdisjoint(COLUMNS[name]) for name in ("clean", "answer"))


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
        _check_cell(cell, name, where)
        if name != "group" and _is_blank(cell):
            raise InputError(f"{where}: the {name!r} cell is empty. Fill it in, or delete the row.")
    for index, name in spans.items():
        _check_cell(cells[index], f"span:{name}", where)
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


def _check_cell(cell: Any, column: str, where: str) -> None:
    is_set = column in ("answer", "distractor", "group") and not isinstance(cell, Mapping)
    for each in _listed(cell) if is_set else [cell]:
        if pd.api.types.is_list_like(each):
            problem = f"holds a {type(each).__name__}. Give each prompt a row, and each cell plain text"
        elif len(text := _text(each)) > MOST_CHARACTERS:
            problem = f"has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. Shorten it"
        elif column != "group" and SPREADSHEET_ERROR.fullmatch(text):
            problem = f"holds a spreadsheet's error, {text}. Format the column as text, and type it again"
        elif re.search(r"[\ud800-\udfff]", text):
            problem = "holds half of a character, as text that was cut off can. Type it again"
        else:
            continue
        raise InputError(f"{where}: the {column!r} cell {problem}.")


def _listed(cell: Any) -> list[Any]:
    return list(cell) if pd.api.types.is_list_like(cell) else [cell]


def _is_blank(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell
    return not any(pd.api.types.is_list_like(each) or _text(each) for each in _listed(cell))


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if pd.api.types.is_list_like(cell):
        return "".join(map(_text, cell))
    if pd.isna(cell):
        return ""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _tokens(cell: Any, as_ids: bool, where: str) -> Sequence[str | int]:
    texts = [_text(each) for each in _listed(cell)]
    if "" in texts:
        raise InputError(f"{where}: the list {cell!r} has an empty item. Delete it.")
    if not as_ids:
        return [text.rstrip(" ") or text for text in texts]
    if not all(re.fullmatch(r"\s*\d{1,12}(\.0*)?\s*", text) for text in texts):
        raise InputError(
            f"{where}: {cell!r} is not a token id. For text, name the column answer or distractor."
        )
    return [int(float(text)) for text in texts]
