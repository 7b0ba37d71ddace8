"""Documents as a task for the circuit engine: each with a corrupted twin, and cut into spans by role."""

from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Int

from circuitbook.aliasing.documents import ABSENT, Documents
from circuitbook.errors import InputError, unknown, whole_number

if TYPE_CHECKING:
    from circuitbook.models.model import Model
    from circuitbook.tasks.task import Task

CORRUPTIONS = ("unrelated", "inverted")
SPANS = ("before", "slot", "value", "after", "mark", "query", "arrow")


def as_task(documents: Documents, model: "Model", *, corruption: str = "unrelated", seed: int = 0) -> "Task":
    """The task of answering `documents`, as `cb.load_task` would give it. It serves every model of their
    language. The spans are `before`, the queried update's `slot` and `value`, `after`, `mark` and `query`.

    Args:
        model: What `as_model` returns.
        corruption: An "unrelated" twin has other names and asks for another slot, and its answer is the
            distractor. "inverted" is the readout's edit, and the distractor is then the old value.
        seed: Draws the new names.
    """
    from circuitbook.tasks.loading import load_task

    if not isinstance(documents, Documents):
        raise InputError(f"Expected Documents, not a {type(documents).__name__}. Use language.sample(n).")
    if corruption not in CORRUPTIONS:
        raise unknown("corruption", corruption, CORRUPTIONS)
    if (documents.latest != documents.rarest).any():
        raise InputError("Some of these documents are inverted already. Give ones on which the rules agree.")
    words = documents.language.vocabulary
    if not _knows(model, words):
        raise InputError(
            "The model reads other words than these documents'. "
            "Use aliasing.as_model on a run of their language."
        )
    twins = _unrelated(documents, seed) if corruption == "unrelated" else documents.inverted()
    texts = _words(documents)
    frame = pd.DataFrame(
        _spans(documents, text, distance) for text, distance in zip(texts, documents.distance, strict=True)
    )
    frame = frame.add_prefix("span:").assign(
        clean=[" ".join(text) for text in texts],
        corrupted=[" ".join(text) for text in _words(twins)],
        answer=[f" {words[value]}" for value in documents.latest],
        distractor=[f" {words[value]}" for value in twins.rarest],
    )
    return replace(load_task(frame, model), name=f"aliasing, {corruption}")


def _knows(model: object, words: list[str]) -> bool:
    tokenizer = getattr(model, "tokenizer", None)
    return tokenizer is not None and tokenizer.convert_ids_to_tokens(range(len(tokenizer) - 1)) == words


def _unrelated(documents: Documents, seed: int) -> Documents:
    """The same layout, with every slot and value renamed, and a query for the latest of the other slots.

    With new names alone, attention would fall on the same place in both documents, and stay saturated all
    the way between them. No gradient would then see how that place is found.
    """
    rng, rows = np.random.default_rng(whole_number("seed", seed, least=0)), np.arange(len(documents))
    is_other = (documents.slots != documents.query[:, None]) & (documents.slots != ABSENT)
    asked = -1 - is_other[:, ::-1].argmax(1)

    def rename(names: Int[np.ndarray, "document statement"], among: int, avoid: np.ndarray) -> np.ndarray:
        """Each name moves along a random ring: one place, or two if the asked one would land on `avoid`."""
        ring = rng.random((len(rows), among)).argsort(1)
        places = np.take_along_axis(ring.argsort(1), names, axis=1)
        clash = ring[rows, (places[rows, asked] + 1) % among] == avoid
        moved = np.take_along_axis(ring, (places + 1 + clash[:, None]) % among, axis=1)
        return np.where(names == ABSENT, ABSENT, moved)

    slots = rename(documents.slots, documents.language.n_slots, documents.query)
    values = rename(documents.values, documents.language.values, documents.latest)
    return replace(documents, slots=slots, values=values, query=slots[rows, asked])


def _words(documents: Documents) -> list[list[str]]:
    tokens, names = documents.tokens(), documents.language.vocabulary
    rows = zip(tokens.inputs.tolist(), tokens.answer_at.tolist(), strict=True)
    return [[names[token] for token in row[: end + 1]] for row, end in rows]


def _spans(documents: Documents, words: list[str], distance: int) -> dict[str, str]:
    language = documents.language
    slot = 1 + (language.attributes > 1)
    mark = words.index("?")
    update = mark - (distance + 1) * (slot + 1 + language.punctuated)
    cuts = [0, update, update + slot, update + slot + 1, mark, mark + 1, mark + 1 + slot, len(words)]
    spans = {name: " ".join(words[a:b]) for name, (a, b) in zip(SPANS, pairwise(cuts), strict=True)}
    return {name: text for name, text in spans.items() if text or name != "arrow"}
