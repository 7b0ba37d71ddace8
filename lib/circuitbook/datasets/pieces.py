"""Answers of several tokens, by the chain rule: log P(a₁ … aₙ | x) = Σ log P(aₖ | x, a₁ … aₖ₋₁)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from circuitbook.datasets.files.prompt_file import MOST_ROWS
from circuitbook.errors import InputError
from circuitbook.tasks.task import Pair, Task


def row_a_piece(task: Task, later: Sequence[tuple[int, ...]]) -> Task:
    """A row for each term of the sum, given a task of first pieces and the later pieces of each answer.

    The spans are still the prompts' own: `with_own_spans` adds those of the pieces.
    """
    if (total := sum(1 + len(pieces) for pieces in later)) > MOST_ROWS:
        raise InputError(
            f"The answers have {total:,} pieces, a row each, and the limit is {MOST_ROWS:,} rows. "
            "A few hundred are enough to find a circuit: take the first answers with `n`."
        )
    pairs: list[Pair] = []
    sources: list[int] = []
    appended: list[int] = []
    for source, (pair, pieces) in enumerate(zip(task.pairs, later, strict=True)):
        first = pair._replace(group=pair.group or f"row {task.rows[source]}")
        pairs += accumulate(pieces, _followed_by, initial=first)
        sources += [source] * (1 + len(pieces))
        appended += range(1 + len(pieces))
    return replace(task[sources], pairs=tuple(pairs), appended=tuple(appended))


def _followed_by(pair: Pair, piece: int) -> Pair:
    """Ids are appended, since the text of a prompt and half an answer can have other tokens."""
    return pair._replace(
        clean=pair.clean + pair.answers,
        corrupted=pair.corrupted and pair.corrupted + pair.answers,
        answers=(piece,),
    )
