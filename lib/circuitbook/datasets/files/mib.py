"""Prompts as the benchmark MIB lays them out (Mueller et al., 2025).

A row has a `prompt`, and a nested column `NAME_counterfactual` for each way to corrupt it. No column holds
the answer's text: each task has its own rule. The tokens and the rows are those of MIB's circuit track.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pandas as pd

from circuitbook.datasets.files.cells import Row, Table, as_text, named
from circuitbook.datasets.files.columns import COUNTERFACTUAL, find_spans, role_of
from circuitbook.errors import InputError, unknown
from circuitbook.tasks.prompts import Encoder, Prompt

SAMPLE = 20  # rows by which the task is recognised
# Each task's mark among the fields, its default counterfactual, and what to say of its answers.
TASKS = {
    "ioi": ("metadata.indirect_object", "s2_io_flip", "the indirect object, and the distractor the subject"),
    "choice": (
        "choices.label",
        "symbol",
        "the right choice's label with no space before it, and the distractor the counterfactual's",
    ),
    "arithmetic": ("label", "random", "`label`, and the distractor the counterfactual's"),
}


@dataclass(frozen=True)
class MibFile:
    """What remains to be done once the model is known.

    Attributes:
        rows: All of the table's, in order.
        lacking: The rows without this counterfactual, each with the reason.
        third_names: By row, another name of IOI that must be as long as the answer.
    """

    task: str
    rows: list[Hashable]
    lacking: dict[Hashable, str]
    third_names: dict[Hashable, str]

    def fit(self, encoder: Encoder, prompts: list[Prompt]) -> tuple[list[Prompt], dict[Hashable, str]]:
        """The prompts that can be used, and the reason for each of the others."""
        tokens = cache(lambda text: encoder.model.tokenizer(text, add_special_tokens=False)["input_ids"])
        kept, dropped = [], dict(self.lacking)
        for prompt in prompts:
            words = [*prompt.answers, *prompt.distractors, self.third_names.get(prompt.row)]
            pieces = {word: tokens(word) for word in words if word}
            answer, distractor = (tuple(tokens(word)[:1]) for word in words[:2])
            lengths = {*map(len, pieces.values()), *([1] if self.task == "arithmetic" else [])}
            if encoder.every_piece:
                kept.append(prompt)
            elif not (answer and distractor) or (len(lengths) > 1 and not encoder.first_piece):
                rule = "one token each" if self.task == "arithmetic" else "of one length in tokens"
                dropped[prompt.row] = f"{prompt.where}: {named([*map(str, pieces)])} are not {rule}."
            elif answer == distractor:
                dropped[prompt.row] = f"{prompt.where}: the answer and the distractor start with one token."
            else:
                # MIB tokenises an answer on its own. A reply in a chat is spelt differently.
                kept.append(
                    prompt if encoder.chat else replace(prompt, answers=answer, distractors=distractor)
                )
        if not kept:
            raise InputError(
                f"No row can be used on {encoder.model.name}. {dropped[prompts[0].row]} Choose another "
                "`counterfactual`, or measure the answers' log-probability with `every_piece`."
            )
        return kept, dropped


def from_mib(table: Table, counterfactual: str | None, name: str) -> tuple[Table, MibFile | None]:
    """A table of theirs in our columns. One with answers of its own only gets the counterfactual."""
    found = {match[1]: None for column in table.header if (match := COUNTERFACTUAL.fullmatch(column))}
    has_answers = "answer" in map(role_of, table.header)
    if not table.rows or (counterfactual is None and (has_answers or not found)):
        return table, None
    if not found:
        raise InputError(f"{name} has no column NAME_counterfactual to choose. Leave `counterfactual` out.")
    if counterfactual is not None:
        if (chosen := counterfactual.removesuffix("_counterfactual")) not in found:
            raise unknown("counterfactual", counterfactual, found)
        if has_answers:
            return _with_corrupted(table, chosen), None
    task = _task_of(table, name)
    _, default, answers = TASKS[task]
    if counterfactual is None:
        chosen = next(iter(found)) if len(found) == 1 else default
    if chosen not in found:
        raise InputError(
            f"{name} lacks MIB's default, {default!r}. Give `counterfactual`: {named([*found])}."
        )

    twin, mib = f"{chosen}_counterfactual.", MibFile(task, [row.number for row in table.rows], {}, {})
    own = [at for at, column in enumerate(table.header) if role_of(column) == "group"]
    own += find_spans(table.header)
    rows = []
    for row in table.rows:
        fields = _fields(table, row)
        clean, corrupted = fields.get("prompt"), fields.get(f"{twin}prompt")
        answer, distractor = _answers(task, fields, twin)
        if clean is None or not answer or (task == "ioi" and not distractor):
            raise InputError(f"{row.where}: its prompt or answer is missing. Mend it, or delete the row.")
        if not as_text(corrupted) or not distractor:
            mib.lacking[row.number] = f"{row.where}: it has no {chosen!r} counterfactual with an answer."
            continue
        if task == "ioi":
            mib.third_names[row.number] = _name(fields, "random_c")
        cells = [clean, corrupted, answer, distractor, *map(row.cells.get, own)]
        rows.append(row._replace(cells={at: cell for at, cell in enumerate(cells) if cell is not None}))
    if not rows:
        raise InputError(
            f"No row of {name} has the counterfactual {chosen!r}. Choose from {named([*found])}."
        )
    header = ["clean", "corrupted", "answer", "distractor", *(table.header[at] for at in own)]
    note = f"{name} was read in MIB's layout, with the counterfactual {chosen!r}. The answer is {answers}."
    return table._replace(header=header, rows=rows, notes=[*table.notes, note]), mib


def _task_of(table: Table, name: str) -> str:
    if table.from_spreadsheet:
        raise InputError(
            f"{name} has no column named answer, and a sheet cannot hold MIB's nested columns. Add the "
            "column, or save MIB's rows as Parquet or JSON."
        )
    fields = {name for row in table.rows[:SAMPLE] for name in _fields(table, row)}
    if task := next((task for task, (mark, *_) in TASKS.items() if mark in fields), None):
        return task
    raise InputError(
        f"{name} has counterfactuals, but not the answers of MIB's IOI, MCQA, ARC or arithmetic: the columns "
        f"are {named(table.header)}. Add a column named answer, and give `counterfactual`."
    )


def _with_corrupted(table: Table, chosen: str) -> Table:
    """The chosen counterfactual takes the place of all the others, and of any corrupted column."""
    column = f"{chosen}_counterfactual"
    gone = [
        at for at, x in enumerate(table.header) if COUNTERFACTUAL.fullmatch(x) or role_of(x) == "corrupted"
    ]
    header = ["" if at in gone else name for at, name in enumerate(table.header)]
    header[gone[0]], rows = "corrupted", []
    for row in table.rows:
        fields = _fields(table, row)
        if (corrupted := fields.get(f"{column}.prompt", fields.get(column))) is None:
            raise InputError(
                row.doubt or f"{row.where}: {column!r} holds no prompt. Fill it in, or delete the row."
            )
        cells = {at: cell for at, cell in row.cells.items() if at not in gone}
        rows.append(row._replace(cells=cells | {gone[0]: corrupted}))
    return table._replace(header=header, rows=rows)


def _fields(table: Table, row: Row) -> dict[str, Any]:
    """A row's values under names such as `metadata.subject`, which a flattened table has already."""
    fields = {}
    waiting = [(table.header[at], cell) for at, cell in row.cells.items() if at < len(table.header)]
    while waiting:
        name, cell = waiting.pop()
        if isinstance(cell, Mapping):
            waiting += [(f"{name}.{key}", part) for key, part in cell.items()]
        elif cell is not None:
            fields[name] = cell
    return fields


def _answers(task: str, fields: dict[str, Any], twin: str) -> tuple[str, str]:
    """The answer and the distractor. One that is missing is empty."""
    if task == "ioi":
        return _name(fields, "indirect_object"), _name(fields, "subject")
    if task == "choice":
        return _label(fields, ""), _label(fields, twin)
    return as_text(fields.get("label")).strip(), as_text(fields.get(f"{twin}label")).strip()


def _name(fields: dict[str, Any], role: str) -> str:
    return (name := as_text(fields.get(f"metadata.{role}")).strip()) and f" {name}"


def _label(fields: dict[str, Any], prefix: str) -> str:
    labels: Any = fields.get(f"{prefix}choices.label")
    by_key = {str(key): x for key, x in enumerate(labels if pd.api.types.is_list_like(labels) else ())}
    return as_text(by_key.get(as_text(fields.get(f"{prefix}answerKey")))).strip()
