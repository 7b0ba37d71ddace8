"""Patch it yourself: a map of every patch on one prompt, and what each does to the next word."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from circuitbook.views.embedding import View
from circuitbook.views.explorables import explorable

MOST_COLUMNS = 24  # on a phone, one more would leave no room for the labels


class Run(NamedTuple):
    """What one run of the model gave."""

    metric: float
    words: Sequence[tuple[str, float]]  # the likeliest next tokens, with their probabilities


def patch_it_yourself(
    tokens: Sequence[str],
    twin_tokens: Sequence[str],
    *,
    metric: str,
    clean: Run,
    twin: Run,
    stream: Sequence[Sequence[Run]],
    heads: Sequence[Sequence[Run]],
) -> View:
    """Each patched run reads the clean prompt, with one activation copied in from the twin's run.

    Args:
        metric: What M is, such as "logit(Ann) − logit(Bob)".
        stream: By layer and position, the run in which the stream that enters that layer is patched there.
        heads: By layer and head, the run in which that head is patched at every position.
    """
    maps = [_map(runs, clean) for runs in (stream, heads)]
    # The map opens at the foot of the column that matters most there, so that the reader can climb it.
    positions = maps[0]["columns"]
    first = max(positions, key=lambda position: _size(stream[0][position], clean), default=None)
    where = "a column" if first is None else f"the column of “{tokens[first].strip()}”"
    data = {
        "prompts": [[prompt[position] for position in positions] for prompt in (tokens, twin_tokens)],
        "metric": metric,
        "clean": _stored(clean),
        "twin": _stored(twin),
        "maps": maps,
    }
    return explorable(
        "Patch it yourself",
        "which patches change the next word?",
        f"Move the marked box up {where}, and watch the next word. You can tap, drag or use the arrows. "
        "Then see whether any one head can do as much.",
        data,
        "patching.css",
        "patching.js",
    )


def _size(run: Run, clean: Run) -> float:
    effect = clean.metric - run.metric
    return abs(effect) if math.isfinite(effect) else 0


def _map(runs: Sequence[Sequence[Run]], clean: Run) -> dict[str, Any]:
    """Of too many columns, those with the largest effects stay."""
    largest = [max(_size(run, clean) for run in column) for column in zip(*runs, strict=True)]
    columns = sorted(sorted(range(len(largest)), key=largest.__getitem__)[-MOST_COLUMNS:])
    kept = [[_stored(row[column]) for column in columns] for row in runs]
    return {"columns": columns, "total": len(largest), "runs": kept}


def _stored(run: Run) -> dict[str, Any]:
    """The words go in alphabetical order, which another processor's rounding cannot change."""
    return {
        "m": round(float(run.metric), 3) if math.isfinite(run.metric) else None,
        "words": sorted((word, round(float(p), 4)) for word, p in run.words if math.isfinite(p)),
    }
