"""The reference run: the activations that stand in for whatever a circuit leaves out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from circuitbook.models.forward import Run, forward, last_logits, map_runs
from circuitbook.models.layers import widen
from circuitbook.models.model import Model
from circuitbook.tasks.batches import Batch, batches
from circuitbook.tasks.task import Task


class Runs(NamedTuple):
    batch: Batch
    clean: Run
    reference: Run


def run_batches(
    model: Model, task: Task, batch_size: int | None, label: str | None, *, track: bool = False
) -> Iterator[Runs]:
    """Each batch with its clean and its reference run. With `track`, the clean run can be differentiated."""
    weights, reference = model._weights, reference_runner(model, task, batch_size)
    for batch in batches(model, task, batch_size, label):
        with torch.set_grad_enabled(track):
            clean = forward(weights, weights.embed(batch.clean).requires_grad_(track))
        full_logits = last_logits(weights, clean.final.detach(), batch.lengths)
        yield Runs(replace(batch, full_logits=full_logits), clean, reference(batch))
        del clean  # before the next batch's is made


def reference_runner(model: Model, task: Task, batch_size: int | None) -> Callable[[Batch], Run]:
    if task.reference == "corrupted":
        return lambda batch: _run_reference_prompts(model, batch)
    by_span = (
        _mean_by_span(model, task, batch_size) if task.reference == "mean" else _zero_by_span(model, task)
    )
    return lambda batch: map_runs(lambda table: table[0, batch.spans], by_span)


def _run_reference_prompts(model: Model, batch: Batch) -> Run:
    tokens = batch.clean if batch.corrupted is None else batch.corrupted
    return forward(model._weights, model._weights.embed(tokens))


def _mean_by_span(model: Model, task: Task, batch_size: int | None) -> Run:
    """A run of one prompt whose position s holds the mean over all tokens of span s.

    The start token sees only itself, so its mean is its own activation: it is never ablated.
    """
    total, counts = None, torch.zeros(len(task.spans) + 1, device=model.device)
    for batch in batches(model, task, batch_size, "Averaging the reference"):
        real = torch.arange(batch.clean.shape[1], device=model.device) < batch.lengths[:, None]
        members = F.one_hot(batch.spans, len(counts)) * real[..., None]
        sums = _sum_by_span(_run_reference_prompts(model, batch), members)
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
    for layer, run in zip(model._weights.layers, silent.layers, strict=True):
        middle = residual + layer.attention_write(run.z)[0]
        layers.append(
            run._replace(attention_input=residual, mlp_input=residual if layer.parallel else middle)
        )
        residual = middle
    zero = Run(silent.embedding, layers, residual)
    return map_runs(lambda own, other: torch.cat([own[:, :1], other[:, 1:]], dim=1), start, zero)
