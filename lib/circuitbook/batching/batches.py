"""Cut a task into padded batches of prompts of similar length."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from tqdm import tqdm

from circuitbook.batching import memory
from circuitbook.errors import whole_number
from circuitbook.models.model import Model, check_ready
from circuitbook.models.packing import pack
from circuitbook.tasks.metrics import Batch
from circuitbook.tasks.task import Pair, Task

SHORTEST_OPENING = 12  # tokens


def batches(
    model: Model,
    task: Task,
    batch_size: int | None,
    label: str | None,
    footprint: memory.Footprint | None = None,
) -> Iterator[Batch]:
    """The task's batches, with a progress bar under `label` if they take long.

    They suit a job of that `footprint`; by default, one forward pass.
    """
    check_ready(model)
    return checked_batches(model, task, batch_size, label, footprint)


def checked_batches(
    model: Model,
    task: Task,
    batch_size: int | None,
    label: str | None,
    footprint: memory.Footprint | None = None,
    opening: int = 0,
) -> Iterator[Batch]:
    """The same, within a job that has checked the model already."""
    groups = group_rows(model, task, batch_size, footprint or memory.of_a_pass(model), opening)
    with progress(label, len(task), "prompt") as bar:
        for rows in groups:
            yield make_batch(model, task, rows)
            bar.update(len(rows))


def progress(label: str | None, total: int, unit: str) -> tqdm:
    # Leaving `disable` out lets TQDM_DISABLE decide.
    hidden = {} if label else {"disable": True}
    return tqdm(desc=label, total=total, unit=unit, delay=2, leave=False, **hidden)  # type: ignore[call-overload]


def make_batch(model: Model, task: Task, rows: Sequence[int]) -> Batch:
    pairs = [task.pairs[row] for row in rows]
    width = max(len(pair.clean) for pair in pairs)

    def padded(sequences: Sequence[Sequence[int]]) -> Tensor:
        return torch.tensor([[*each, *[0] * (width - len(each))] for each in sequences], device=model.device)

    def mask(sets: Sequence[Sequence[int]]) -> Tensor:
        marks = torch.zeros(len(sets), model.d_vocab, dtype=torch.bool)
        for mark, tokens in zip(marks, sets, strict=True):
            mark[list(tokens)] = True
        return marks.to(model.device)

    counts = [(int(task.start_token is not None), *task.schema.counts[row]) for row in rows]
    spans = [[span for span, count in enumerate(each) for _ in range(count)] for each in counts]
    shared = [_shared_tokens(task, pair) for pair in pairs]
    named = sorted({token for pair in pairs for token in pair.answers + pair.distractors})
    packing = pack([pair.clean for pair in pairs], spans, shared, len(task.spans))
    return Batch(
        rows=torch.tensor(rows, device=model.device),
        clean=padded([pair.clean for pair in pairs]),
        corrupted=None if pairs[0].corrupted is None else padded([pair.corrupted or () for pair in pairs]),
        lengths=torch.tensor([len(pair.clean) for pair in pairs], device=model.device),
        spans=padded(spans),
        answers=mask([pair.answers for pair in pairs]),
        distractors=mask([pair.distractors for pair in pairs]),
        row_numbers=rows,
        packing=packing._replace(
            places=packing.places.to(model.device), tokens=packing.tokens.to(model.device)
        ),
        named_tokens=torch.tensor(named, device=model.device),
    )


def _shared_tokens(task: Task, pair: Pair) -> int:
    """How many of a prompt's first tokens the reference has too. The last token never counts."""
    if task.reference != "corrupted" or pair.corrupted is None:
        return int(task.start_token is not None)
    differs = (place for place, (a, b) in enumerate(zip(pair.clean, pair.corrupted, strict=True)) if a != b)
    return next(differs, len(pair.clean) - 1)


def common_opening(task: Task) -> tuple[int, ...]:
    """The tokens that every prompt and its reference begin with, if they are worth a pass of their own."""
    tokens = task.pairs[0].clean[: min(_shared_tokens(task, pair) for pair in task.pairs)]
    while any(pair.clean[: len(tokens)] != tokens for pair in task.pairs):
        tokens = tokens[:-1]
    return tokens if len(tokens) >= SHORTEST_OPENING else ()


def group_rows(
    model: Model, task: Task, batch_size: int | None, footprint: memory.Footprint, opening: int = 0
) -> list[list[int]]:
    """The longest prompts come first, so a job that cannot fit is refused before any work.

    A job that computes nothing in an `opening` of so many tokens takes more prompts at a time.
    """
    lengths = [len(pair.clean) for pair in task.pairs]
    order = sorted(range(len(task)), key=lengths.__getitem__, reverse=True)
    asked = None if batch_size is None else min(whole_number("batch_size", batch_size, least=1), len(task))
    groups, start = [], 0
    while (left := len(order) - start) > 0:
        count = memory.prompts_at_a_time(model, footprint, lengths[order[start]], asked, opening)
        # Even batches, since a last small one would read all the weights for a few tokens.
        count = asked or math.ceil(left / math.ceil(left / count))
        groups.append(order[start : start + count])
        start += count
    return groups
