"""Runs that are kept from one job to the next, while several in a row work on the same prompts."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from circuitbook.models.forward import Run, map_runs
from circuitbook.models.hardware import free_bytes
from circuitbook.models.model import Model
from circuitbook.tasks.task import Task

MOST_BYTES = 1e9

Kept = dict[tuple[int, ...], tuple[Run, Run]]  # from a batch's rows to its clean and reference runs

_by_task: ContextVar[dict[Hashable, Kept]] = ContextVar("kept_runs")


@contextmanager
def keeping() -> Iterator[None]:
    """Only for the library's own work: a user could change the weights between two jobs."""
    earlier = _by_task.set({})
    try:
        yield
    finally:
        _by_task.reset(earlier)


def of(model: Model, task: Task) -> Kept:
    return _by_task.get({}).setdefault((model, task.pairs, task.reference, task._schema.counts), {})


def keep(kept: Kept, rows: tuple[int, ...], clean: Run, reference: Run) -> None:
    if not (by_task := _by_task.get({})) or torch.is_inference_mode_enabled():  # whose tensors bar gradients
        return
    held = sum(run.nbytes for each in by_task.values() for runs in each.values() for run in runs)
    if held + clean.nbytes + reference.nbytes <= min(MOST_BYTES, free_bytes(clean.final.device) / 4):
        kept[rows] = map_runs(torch.detach, clean), map_runs(torch.detach, reference)
