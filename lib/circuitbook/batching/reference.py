"""A batch's two runs: the clean one, and the reference that stands in for what a circuit leaves out.

While several jobs in a row work on the same prompts, their runs can be kept.
"""

from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from circuitbook.batching import memory
from circuitbook.batching.batches import checked_batches, common_opening, group_rows
from circuitbook.models.forward import Run, forward, map_runs
from circuitbook.models.hardware import free_bytes
from circuitbook.models.layers import widen
from circuitbook.models.model import Model, check_ready
from circuitbook.tasks.metrics import Batch
from circuitbook.tasks.task import Task

MOST_KEPT_BYTES = 1e9
Kept = dict[tuple[int, ...], tuple[Run, Run]]  # from a batch's rows to its clean and reference runs
_by_task: ContextVar[dict[Hashable, Kept]] = ContextVar("kept_runs")


class Runs(NamedTuple):
    """A batch and its two runs, packed. The reference has all tokens, and the clean run the live ones."""

    batch: Batch
    clean: Run
    reference: Run

    def padded(self) -> tuple[Run, Run]:
        unpack = self.batch.packing.unpack
        return map_runs(unpack, self.clean, self.reference), map_runs(unpack, self.reference)


def run_batches(
    model: Model,
    task: Task,
    batch_size: int | None,
    label: str | None,
    footprint: memory.Footprint | None = None,
    *,
    tracked: Collection[float] = (),
    logits: bool = True,
    skips_opening: bool = False,
) -> Iterator[Runs]:
    """Each batch with its runs.

    Args:
        tracked: The points at which gradients will be taken, on the path from the reference (0) to the clean
            prompt (1). A clean run at such a point can be differentiated, and so may the reference.
        logits: Whether the job reads `batch.full_logits`.
        skips_opening: Whether the job computes nothing before the first live token.
    """
    footprint, opening = footprint or memory.of_running(model), skips_opening * len(common_opening(task))
    group_rows(model, task, batch_size, footprint, opening)  # refuses before a mean is taken
    reference, kept = reference_runner(model, task, batch_size), _kept_for(model, task)
    for batch in checked_batches(model, task, batch_size, label, footprint, opening):
        clean, starred = kept.get(rows := tuple(batch.row_numbers), (None, None))
        with torch.set_grad_enabled(0 in tracked):
            starred = starred or reference(batch)
        if clean is None or 1 in tracked:
            with torch.set_grad_enabled(1 in tracked):
                clean = run_packed(model, batch, batch.clean, known=starred)
        _keep(kept, rows, clean, starred)
        yield Runs(with_logits(model, batch, clean) if logits else batch, clean, starred)
        del clean, starred  # before the next batch's are made


def changes_nothing(task: Task) -> bool:
    """Whether the reference is the clean run. Rounding would otherwise pass for a difference between them."""
    return task.reference == "corrupted" and all(pair.clean == pair.corrupted for pair in task.pairs)


def with_logits(model: Model, batch: Batch, clean: Run) -> Batch:
    return replace(batch, full_logits=model.weights.unembed(batch.packing.last(clean.final).detach()))


def run_packed(model: Model, batch: Batch, prompts: Tensor, known: Run | None = None) -> Run:
    """The run of the batch's clean or corrupted `prompts`. It can be differentiated if gradients are on."""
    weights, packing = model.weights, batch.packing
    embedding = packing.pack(weights.embed(prompts), live=known is not None)
    return forward(weights, embedding.requires_grad_(torch.is_grad_enabled()), packing=packing, known=known)


def reference_runner(model: Model, task: Task, batch_size: int | None) -> Callable[[Batch], Run]:
    check_ready(model)
    if tokens := common_opening(task):
        with torch.no_grad():
            opening = forward(model.weights, model.weights.embed(torch.tensor([tokens], device=model.device)))
        return partial(_run_after, map_runs(itemgetter(0), opening), model)
    if task.reference == "corrupted":
        return lambda batch: run_packed(model, batch, _reference_prompts(batch))
    by_span = (
        _mean_by_span(model, task, batch_size) if task.reference == "mean" else _zero_by_span(model, task)
    )
    return lambda batch: map_runs(lambda table: table[0, batch.packing.pack(batch.spans)], by_span)


@torch.no_grad()
def _run_after(opening: Run, model: Model, batch: Batch) -> Run:
    """The corrupted run, given that of the prompts' common opening."""
    rest = replace(batch, packing=batch.packing.after(len(opening.final)))
    run = run_packed(model, rest, _reference_prompts(batch), known=opening)
    return map_runs(lambda *parts: torch.cat(parts), opening, run)


def _reference_prompts(batch: Batch) -> Tensor:
    return batch.clean if batch.corrupted is None else batch.corrupted


def _mean_by_span(model: Model, task: Task, batch_size: int | None) -> Run:
    """A run of one prompt whose position s holds the mean over all tokens of span s.

    The start token sees only itself, so its mean is its own activation: it is never ablated.
    """
    weights, total, counts = model.weights, None, torch.zeros(len(task.spans) + 1, device=model.device)
    for batch in checked_batches(model, task, batch_size, "Averaging the reference"):
        real = torch.arange(batch.clean.shape[1], device=model.device) < batch.lengths[:, None]
        members = F.one_hot(batch.spans, len(counts)) * real[..., None]
        sums = _sum_by_span(forward(weights, weights.embed(_reference_prompts(batch))), members)
        total = sums if total is None else map_runs(torch.add, total, sums)
        counts += members.sum((0, 1))
    assert total is not None
    return map_runs(lambda x: (x.movedim(1, -1) / counts.clamp(min=1)).movedim(-1, 1).to(model.dtype), total)


def _sum_by_span(run: Run, members: Tensor) -> Run:
    return map_runs(lambda x: torch.tensordot(members.to(widen(x)), widen(x), ([0, 1], [0, 1]))[None], run)


def _zero_by_span(model: Model, task: Task) -> Run:
    """Like `_mean_by_span`, with every sender silent. The stream still holds the biases of attention."""
    start = _mean_by_span(model, task[0], None)
    silent = map_runs(torch.zeros_like, start)
    residual, layers = silent.embedding, []
    for layer, run in zip(model.weights.layers, silent.layers, strict=True):
        middle = residual + layer.attention_write(run.z)[0]
        layers.append(
            run._replace(attention_input=residual, mlp_input=residual if layer.parallel else middle)
        )
        residual = middle
    zero = Run(silent.embedding, layers, residual)
    return map_runs(lambda own, other: torch.cat([own[:, :1], other[:, 1:]], dim=1), start, zero)


@contextmanager
def keeping_runs() -> Iterator[None]:
    """Keep runs from one job to the next. Only the library does so: a user could change the weights."""
    earlier = _by_task.set({})
    try:
        yield
    finally:
        _by_task.reset(earlier)


def _kept_for(model: Model, task: Task) -> Kept:
    return _by_task.get({}).setdefault((model, task.pairs, task.reference, task.schema.counts), {})


def _keep(kept: Kept, rows: tuple[int, ...], clean: Run, reference: Run) -> None:
    if not (by_task := _by_task.get({})) or torch.is_inference_mode_enabled():  # whose tensors bar gradients
        return
    held = sum(run.nbytes for each in by_task.values() for runs in each.values() for run in runs)
    if held + clean.nbytes + reference.nbytes <= min(MOST_KEPT_BYTES, free_bytes(clean.final.device) / 4):
        kept[rows] = map_runs(torch.detach, clean), map_runs(torch.detach, reference)
