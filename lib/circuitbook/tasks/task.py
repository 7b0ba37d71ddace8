"""A task: tokenised prompt pairs, their answers and their spans."""

import hashlib
import json
import random
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from circuitbook.errors import InputError, warn, whole_number
from circuitbook.models.model import Model
from circuitbook.tasks.spans import Schema, in_template, with_pieces

REFERENCES = ("corrupted", "mean", "zero")
SHOWN = 5  # of a set of answers, in a preview
LOPSIDED = 0.2  # a split warns if its smaller side is off by more than this share, and by more than a prompt


class _NoSuchRow(InputError, IndexError):
    """An IndexError too, since that is what ends a loop over a task."""


class Pair(NamedTuple):
    """One prompt as token ids, with the start token if the model has one."""

    clean: tuple[int, ...]
    corrupted: tuple[int, ...] | None
    answers: tuple[int, ...]
    distractors: tuple[int, ...]
    group: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Task:
    """Prompts for one tokenizer, as `load_task` returns them.

    Attributes:
        pairs: The prompts: `clean`, `corrupted`, `answers` and `distractors` are tuples of token ids.
        reference: What stands in for an edge outside a circuit: `corrupted`, `mean` or `zero`.
        metric: The metric used when none is named.
        kept: The share of drawn prompts that passed a built-in task's `keep=`, or of a file's rows in use.
        rows: Where each prompt came from: its line in a file, its item in a JSON list (both from 1),
            its label in a DataFrame, or its number in a Parquet file, a Dataset or a built-in task (from 0).
            The pieces of an answer have the same.
        dropped: The rows that `drop_unequal` or MIB's rules left out at loading, each with the reason.
        chat: Whether the prompts stand in the model's chat template.
    """

    name: str
    pairs: tuple[Pair, ...]
    reference: str
    metric: str
    kept: float
    start_token: int | None
    rows: tuple[Hashable, ...]
    dropped: Mapping[Hashable, str]
    chat: bool
    # The engine's own
    templates: tuple[tuple[int, int], ...]  # the chat template's tokens before and after each prompt
    schema: Schema
    tokenizer: Any
    vocabulary_hash: str
    appended: tuple[int, ...] = ()  # with `every_piece`, how many pieces of its answer follow each prompt

    @property
    def spans(self) -> tuple[str, ...]:
        """The names of the spans, in order."""
        return self.schema.names

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, rows: int | slice | Sequence[int]) -> "Task":
        """The task on some of its prompts: `task[0]`, `task[:8]`, `task[[1, 4]]`, or by a mask."""
        try:
            chosen = (
                np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)].ravel().tolist()
            )
        except IndexError:
            raise _NoSuchRow(
                f"{rows!r} does not select from {len(self)} prompts. Give row numbers, a slice, or a mask "
                "with a value for each prompt; task.to_frame() has the columns."
            ) from None
        if not chosen:
            raise InputError(f"That selects none of the task's {len(self)} prompts. Select at least one.")

        def part(each: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(each[row] for row in chosen)

        return replace(
            self,
            pairs=part(self.pairs),
            rows=part(self.rows),
            templates=part(self.templates),
            appended=self.appended and part(self.appended),
            schema=replace(self.schema, counts=part(self.schema.counts)),
        )

    def split(self, fraction: float = 0.5, seed: int = 0) -> tuple["Task", "Task"]:
        """Two tasks, the first with about `fraction` of the prompts. A group stays on one side."""
        if not isinstance(fraction, float) or not 0 < fraction < 1:
            raise InputError(f"The fraction must lie between 0 and 1, not {fraction!r}.")
        members: dict[str | int, list[int]] = {}
        for row, pair in enumerate(self.pairs):
            members.setdefault(row if pair.group is None else pair.group, []).append(row)
        groups = list(members.values())
        if len(groups) < 2:
            raise InputError("A split needs two prompts that are not in the same group. Add more prompts.")
        random.Random(whole_number("seed", seed, least=0)).shuffle(groups)
        totals = list(accumulate(map(len, groups)))
        cut = min(range(1, len(groups)), key=lambda count: abs(totals[count - 1] - fraction * len(self)))
        first, second = (
            sorted(row for rows in side for row in rows) for side in (groups[:cut], groups[cut:])
        )
        asked = fraction * len(self)
        if abs(len(first) - asked) > max(1, LOPSIDED * min(asked, len(self) - asked)):
            warn(
                f"The split has {len(first)} and {len(second)} prompts, far from the fraction "
                f"{fraction:.3g}, since each of the {len(groups)} groups stays on one side and the largest "
                f"has {max(map(len, groups))}. Try another seed, or use more and smaller groups."
            )
        return self[first], self[second]

    def tokens(self, row: int = 0, *, corrupted: bool = False) -> list[str]:
        """A prompt as the model sees it, start token included."""
        pair = self[row].pairs[0]
        ids = pair.corrupted if corrupted else pair.clean
        if ids is None:
            raise InputError("This task has no corrupted prompts. Leave `corrupted` out.")
        return token_texts(self, ids)

    def preview(self, n: int = 3) -> str:
        """The first `n` prompts as text to print: each token in quotes, and a bar between spans.

        A space shows as ␣, unless it is the single one before a word.
        """
        lines = []
        for row, pair in enumerate(self.pairs[: whole_number("n", n, least=1)]):
            bounds = list(pairwise(accumulate([self.start_token is not None, *self.schema.counts[row]])))
            bounds = [(0, 1), *bounds] if self.start_token is not None else bounds
            piece = f", piece {self.appended[row] + 1}" if self.appended else ""
            lines.append(f"Row {self.rows[row]}{piece}")
            for name, ids in [("clean", pair.clean), ("corrupted", pair.corrupted)]:
                if ids:
                    lines.append(f"  {name:<11}{' | '.join(self._quoted(ids[a:b]) for a, b in bounds)}")
            for name, ids in [("answer", pair.answers), ("distractor", pair.distractors)]:
                if ids:
                    more = f" and {len(ids) - SHOWN} more" if len(ids) > SHOWN else ""
                    lines.append(f"  {name:<11}{self._quoted(ids[:SHOWN])}{more}")
        return "\n".join(lines)

    def to_frame(self) -> pd.DataFrame:
        """The prompts decoded from the tokens in use, in the columns of a prompt file."""
        frame = pd.DataFrame(map(self._row, self.pairs, self.schema.counts))
        if self.appended:
            frame.insert(3, "piece", np.add(self.appended, 1))
        return frame.dropna(axis="columns", how="all")

    def _quoted(self, ids: Iterable[int]) -> str:
        return " ".join(repr(re.sub(r"(?<=\s) | (?!\S)", "␣", piece)) for piece in token_texts(self, ids))

    def _row(self, pair: Pair, counts: Sequence[int]) -> dict[str, Any]:
        decode, start = self.tokenizer.decode, int(self.start_token is not None)
        bounds = pairwise(accumulate(counts, initial=start))
        answers, distractors = token_texts(self, pair.answers), token_texts(self, pair.distractors)
        return {
            "clean": decode(pair.clean[start:]),
            "corrupted": pair.corrupted and decode(pair.corrupted[start:]),
            "answer": answers[0] if len(answers) == 1 else answers,
            "distractor": distractors[0] if len(distractors) == 1 else distractors or None,
            "group": pair.group,
        } | {f"span:{name}": decode(pair.clean[a:b]) for name, (a, b) in zip(self.spans, bounds, strict=True)}

    def __repr__(self) -> str:
        return f"Task({self.name}: {len(self)} prompts, {len(self.spans)} spans, {self.reference} reference)"


def check_pairing(model: Model, task: Task) -> None:
    """Refuse a task whose token ids would mean something else to this model."""
    if not isinstance(model, Model) or not isinstance(task, Task):
        raise InputError(
            f"Expected a model and a task, not a {type(model).__name__} and a {type(task).__name__}. "
            "Pass what cb.load_model and cb.load_task return, in that order."
        )
    if model.tokenizer is None or task.vocabulary_hash != model.vocabulary_hash:
        raise InputError(f"This task was tokenised for another model. Load it again with {model.name}.")


def with_own_spans(task: Task, schema: Schema) -> Task:
    """Under a schema that leaves out any chat template and any pieces of the answer."""
    schema = in_template(schema, task.templates) if task.chat else schema
    return replace(task, schema=with_pieces(schema, task.appended) if task.appended else schema)


def own_positions(task: Task) -> list[range]:
    """Where each prompt stands among the start token, a chat template and the pieces of its answer."""
    start = task.start_token is not None
    rows = zip(task.pairs, task.templates, task.appended or [0] * len(task), strict=True)
    return [range(start + a, len(pair.clean) - b - count) for pair, (a, b), count in rows]


def rows_by_answer(task: Task) -> list[list[int]]:
    """The rows of each answer: one, or one for each piece."""
    key = task.rows.__getitem__ if task.appended else None
    return [list(rows) for _, rows in groupby(range(len(task)), key)]


def token_texts(task: Task, ids: Iterable[int]) -> list[str]:
    """Each token's text. SentencePiece would decode a token that stands alone without its space."""
    names = ((token, task.tokenizer.convert_ids_to_tokens(token) or "") for token in ids)
    decode = task.tokenizer.decode
    return [name.replace("▁", " ") if name.startswith("▁") else decode([token]) for token, name in names]


def data_hash(task: Task) -> str:
    content = json.dumps([task.pairs, task.spans, task.schema.counts])
    return hashlib.sha256(content.encode()).hexdigest()
