"""Prompt files as PEAP's authors write them (Haklay et al., 2025).

The corrupted prompts are in a second file, row for row. A span's column holds the index of its first token,
the start token being 0, and `length` holds the index after the last. Greater-Than gives only a year.
"""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from glob import escape
from itertools import pairwise
from pathlib import Path

from circuitbook.datasets import greater_than
from circuitbook.datasets.files.cells import Row, Table, named
from circuitbook.datasets.files.columns import find_spans, role_of
from circuitbook.errors import InputError, warn
from circuitbook.models.model import Model
from circuitbook.tasks.prompts import Prompt
from circuitbook.tasks.spans import check_names

# Their other columns. A row and its twin agree in the first kind.
SHARED = ("length", "split", "prompt_id", "id", "pair_id", "s1_token", "s2_token", "io_token")
OTHERS = (
    "",
    "unnamed_0",
    "label",
    "correct_proffesion_idx",
    "top_answer",
    "top_answer_prob",
    "correct_prob",
    "wrong_prob",
)
SAMPLE = 20  # rows by which the layout is recognised
NO_TWIN = (
    "There is no corrupted column, and no file of corrupted prompts. PEAP has two files in one folder, "
    "such as X_clean.csv and X_counter_abc.csv: give the clean one. Or use reference='mean'."
)


@dataclass(frozen=True)
class PeapFile:
    """What remains to be done once the model is known."""

    spans: list[str]
    bounds: dict[Hashable, list[int]]  # by row: each span's first token, and the length
    years: bool  # whether an answer is the year that Greater-Than must exceed
    winobias: bool

    def fit(self, model: Model, prompts: list[Prompt]) -> list[Prompt]:
        """The prompts with their spans as text, and with Greater-Than's answers."""
        if self.years:
            ids = greater_than.year_tokens(model)
            prompts = [_after_year(prompt, ids) for prompt in prompts]
            _warn_of_strangers(prompts)
        texts = [prompt.clean for prompt in prompts]
        cut = model.tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        rows = list(zip(prompts, cut["offset_mapping"], strict=True))
        misfits = [(prompt, len(at) + 1) for prompt, at in rows if len(at) + 1 != self.bounds[prompt.row][-1]]
        if not misfits:
            return [replace(prompt, spans=self._spans(prompt, offsets)) for prompt, offsets in rows]
        prompt, length = misfits[0]
        misfit = (
            f"{prompt.where}: `length` is {self.bounds[prompt.row][-1]} tokens, and {model.name} makes "
            f"{length}. {len(misfits)} of {len(rows)} rows differ so."
        )
        if self.winobias:
            raise InputError(
                f"{misfit} The indices in PEAP's Winobias files count Llama 3's tokens. Load that model, "
                "or use the built-in task winobias."
            )
        warn(
            f"{misfit} The spans count another model's tokens, or prompts were edited, so they are not used."
        )
        return prompts

    def _spans(self, prompt: Prompt, offsets: list[tuple[int, int]]) -> dict[str, str]:
        ends = [0, *(end for _, end in offsets[:-1]), len(prompt.clean)]
        texts = (prompt.clean[ends[a - 1] : ends[b - 1]] for a, b in pairwise(self.bounds[prompt.row]))
        return dict(zip(self.spans, texts, strict=True))


def convert(table: Table, path: Path | None, read: Callable[[Path], Table]) -> tuple[Table, PeapFile | None]:
    """A table of theirs in our columns. Any other comes back as it is."""
    at = _columns(table)
    if not (spans := _span_columns(table)):
        return table, None
    check_names(names := [table.header[column].strip() for column in spans])
    bounds = {row.number: _bounds(row, [*spans, at["length"]]) for row in table.rows}
    if broken := next((row for row in table.rows if not bounds[row.number]), None):
        raise InputError(
            broken.doubt
            or f"{broken.where}: the spans {named(names)} must hold token indices that start at 1, never "
            "fall, and end one short of `length`. Mend them, or delete the row."
        )
    header, notes = list(table.header), list(table.notes)
    said = ["a span's column holds its first token", "every row is used, whatever its `split`"]
    if years := "label" in at and "answer" not in map(role_of, header):
        header[at["label"]] = "answer"
        said.append("the answers are the years after `label`, and the metric is prob_diff")
    if (winobias := "correct_proffesion_idx" in at) and _is_biased(table):
        header[at["wrong_token"]], header[at["correct_token"]] = "answer", "distractor"
        said.append("the answer is `wrong_token`, the biased mistake that the paper studies")
    used = {*spans, *(column for name, column in at.items() if name in SHARED + OTHERS)}
    used -= {column for column, name in enumerate(header) if role_of(name)}
    cells = [{k: cell for k, cell in row.cells.items() if k not in used} for row in table.rows]
    if path and "corrupted" not in map(role_of, header) and (twin := _twin(path)):
        twins = read(twin)
        for own, text in zip(cells, _corrupted(table, twins, twin.name), strict=True):
            own[len(header)] = text
        header.append("corrupted")
        notes += twins.notes
        said.insert(0, f"the corrupted prompts are those of {twin.name}")
    notes.append(f"{path.name if path else 'The table'} was read in PEAP's layout: {'; '.join(said)}.")
    rows = [row._replace(cells=own) for row, own in zip(table.rows, cells, strict=True)]
    return table._replace(header=header, rows=rows, notes=notes), PeapFile(names, bounds, years, winobias)


def _columns(table: Table) -> dict[str, int]:
    return {_plain(name): column for column, name in enumerate(table.header)}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.strip().lower())


def _span_columns(table: Table) -> list[int]:
    """Empty, unless the table is in their layout."""
    at, rows = _columns(table), table.rows[:SAMPLE]
    if not {"prompt", "length", "split"} <= at.keys() or find_spans(table.header):
        return []
    spans = [
        column
        for column, name in enumerate(table.header)
        if _plain(name) not in SHARED + OTHERS and not role_of(name)
        if any(_number(row.cells.get(column)) for row in rows)
    ]
    # The columns may have been moved, and then the indices give their order.
    by_index = sorted(spans, key=lambda column: sum(_number(row.cells.get(column)) or 0 for row in rows))
    for order in (spans, by_index):
        if len(order) > 1 and any(_bounds(row, [*order, at["length"]]) for row in rows):
            return order
    return []


def _number(cell: object) -> int | None:
    digits = re.fullmatch(r"\s*([0-9]{1,6})([.,]0*)?\s*", str(cell))
    return int(digits[1]) if digits else None


def _bounds(row: Row, columns: list[int]) -> list[int]:
    """Empty, unless these cells cut a prompt into spans."""
    bounds = [_number(row.cells.get(column)) or 0 for column in columns]
    return bounds if bounds[0] == 1 and bounds == sorted(bounds) and bounds[-2] + 1 == bounds[-1] else []


def _is_biased(table: Table) -> bool:
    at = _columns(table)
    return {"top_answer", "wrong_token", "correct_token"} <= at.keys() and all(
        row.cells.get(at["top_answer"]) == row.cells.get(at["wrong_token"]) for row in table.rows
    )


def _after_year(prompt: Prompt, ids: list[int]) -> Prompt:
    year = _number(prompt.answers[0])
    if year is None or year > 98:
        raise InputError(f"{prompt.where}: `label` must be a year's last two digits, from 00 to 98. Mend it.")
    return replace(prompt, answers=ids[year + 1 :], distractors=ids[: year + 1])


def _warn_of_strangers(prompts: list[Prompt]) -> None:
    """No column of Greater-Than would show that one of its two files was sorted."""

    def without_year(text: str) -> str:
        return re.sub(r"(?<=[0-9]{2})[0-9]{2}", "", text)

    strangers = [p for p in prompts if p.corrupted and without_year(p.clean) != without_year(p.corrupted)]
    if strangers:
        warn(
            f"{strangers[0].where}: the two prompts differ in more than the year's last digits, as in "
            f"{len(strangers)} of {len(prompts)} rows. Check that both files are in one order."
        )


def _twin(path: Path) -> Path | None:
    """The file of corrupted prompts: X_counter_abc.csv, say, beside X_clean.csv."""
    start, clean, _ = path.stem.rpartition("clean")
    twins = sorted(path.parent.glob(f"{escape(start)}counter*{escape(path.suffix)}")) if clean else []
    if len(twins) > 1:
        raise InputError(
            f"Each of {named([twin.name for twin in twins])} could hold the corrupted prompts of "
            f"{path.name}. Leave only one in its folder."
        )
    return twins[0] if twins else None


def _corrupted(table: Table, twins: Table, name: str) -> list[object]:
    """The twins' prompts. Only their order ties them to the clean ones, so all else must agree."""
    own, theirs = _columns(table), _columns(twins)
    if "prompt" not in theirs or len(twins.rows) != len(table.rows):
        raise InputError(
            f"{name} has {len(twins.rows)} rows, and needs a `prompt` for each of the {len(table.rows)} "
            "clean ones, in their order. Change both files alike."
        )
    shared = [column for column in SHARED if column in own and column in theirs]
    for row, twin in zip(table.rows, twins.rows, strict=True):
        for column in shared:
            a, b = str(row.cells.get(own[column])).strip(), str(twin.cells.get(theirs[column])).strip()
            if a != b and (_number(a) is None or _number(a) != _number(b)):
                raise InputError(
                    f"{twin.where} is not the twin of {row.where}: they differ in {named([column])}. "
                    "Keep the rows of both files in one order."
                )
    return [twin.cells.get(theirs["prompt"]) for twin in twins.rows]
