"""What a node does on the clean prompts: where it looks, and what it writes, read as words.

A head's *targets* are the task's spans, in order, and then the `RELATIONS`.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from circuitbook.batching.batches import batches
from circuitbook.batching.reference import run_batches
from circuitbook.models.forward import Run, by_head
from circuitbook.models.layers import Weights, widen
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Batch, Metric
from circuitbook.tasks.task import Task, token_texts

# Tokens that no one span need hold. The first is whichever span a head looks at most in each prompt.
RELATIONS = (
    "a span that varies",
    "their own token",
    "the previous token",
    "an earlier copy",
    "the token after an earlier copy",
    "the answer",
    "the distractor",
)
# Their indices in every list of targets, counted from its end
VARIES, OWN, PREVIOUS, COPY, AFTER_COPY, ANSWER, DISTRACTOR = range(-len(RELATIONS), 0)
TOP = 5


class Place(NamedTuple):
    """A node at a span. `head` is None for an MLP, and spans count from 1."""

    layer: int
    head: int | None
    span: int


class Activity(NamedTuple):
    """One node's means over the prompts in which its span has a token. NaN marks what cannot be measured.

    Attributes:
        attention: A head's attention on each target.
        raises: How far the node's write, less its reference, raises the logits of each target's tokens, in
            standard deviations over the vocabulary. Answers and distractors need not be in the prompt.
        top_tokens: The share of prompts on which a token is among the few that it raises most.
        direct: How far the metric falls when its edge to the logits alone carries the reference.
    """

    attention: Float[np.ndarray, " target"]
    raises: Float[np.ndarray, " target"]
    top_tokens: dict[str, float]
    direct: float


@torch.no_grad()
def observe(
    model: Model, task: Task, places: Sequence[Place], metric: Metric, batch_size: int | None, *, pooled: bool
) -> list[Activity]:
    """With `pooled`, a node stands for all positions, so its direct effect is read at the last anyway."""
    weights, n_spans = model.weights, len(task.spans)
    values: list[list[Tensor]] = [[] for _ in places]
    tops: list[list[Tensor]] = [[] for _ in places]
    for runs in run_batches(model, task, batch_size, "Reading the nodes", logits=metric.reads_full_logits):
        batch, (clean, reference) = runs.batch, runs.padded()
        final = batch.packing.last(runs.clean.final)
        targets = _targets(batch, n_spans).to(widen(final))
        full, rows = metric.at(weights, final, batch), torch.arange(len(final), device=final.device)
        sets = torch.stack([batch.answers, batch.distractors], 1).to(targets)
        for place, kept, top in zip(places, values, tops, strict=True):
            here = (batch.spans == place.span).to(targets)
            share = here / here.sum(1, keepdim=True)  # NaN where the span is empty
            looks = torch.einsum("bq,bqk,btqk->bt", share, _pattern(weights, clean, place).to(share), targets)
            change = _write(weights, clean, place) - _write(weights, reference, place)
            words = _as_words(weights, torch.einsum("bp,bpd->bd", share, change.to(share)))
            keys = torch.einsum("bq,btqk->btk", share, targets[:, :ANSWER])
            in_prompt = torch.einsum("btk,bk->bt", keys, words.gather(1, batch.clean)) / keys.sum(-1)
            most = looks[:, :n_spans].nan_to_num().argmax(1)
            looks[:, n_spans], in_prompt[:, n_spans] = looks[rows, most], in_prompt[rows, most]
            in_sets = torch.einsum("bsv,bv->bs", sets, words) / sets.sum(-1)
            direct = torch.zeros_like(full)
            if pooled or place.span == n_spans:
                direct = full - metric.at(weights, final - change[rows, batch.lengths - 1], batch)
            kept.append(torch.cat([looks, in_prompt, in_sets, direct[:, None]], 1))
            top.append(words.nan_to_num().topk(TOP).indices[words[:, 0].isfinite()])
        del runs, clean, reference  # before the next batch's are made
    means = [torch.cat(each).nanmean(0).cpu().double().numpy() for each in values]
    return [
        Activity(
            mean[: len(mean) // 2],
            mean[len(mean) // 2 : -1],
            _commonest(task, torch.cat(top)),
            float(mean[-1]),
        )
        for mean, top in zip(means, tops, strict=True)
    ]


def spans_holding(model: Model, example: Task) -> list[list[int | None]]:
    """For a head in each span of one prompt, the span that holds each of its targets, counted from 0."""
    (batch,) = batches(model, example, None, None)
    n_spans = len(example.spans)
    in_span = F.one_hot(batch.spans[0], n_spans + 1)[:, 1:].float()
    counts = torch.einsum("qa,tqk,kb->atb", in_span, _targets(batch, n_spans)[0].float(), in_span)
    return [[int(each.argmax()) if each.any() else None for each in rows] for rows in counts.cpu()]


def _targets(batch: Batch, n_spans: int) -> Bool[Tensor, "batch target query key"]:
    tokens, positions = batch.clean, torch.arange(batch.clean.shape[1], device=batch.clean.device)
    back, real = positions[:, None] - positions, batch.spans[:, None] > 0
    copy = (tokens[:, :, None] == tokens[:, None]) & (back > 0) & real
    spans = [batch.spans[:, None] == span for span in range(1, n_spans + 1)]
    sets = [each.gather(1, tokens)[:, None] for each in (batch.answers, batch.distractors)]
    masks = [*spans, torch.zeros_like(copy), back == 0, back == 1, copy, F.pad(copy, (1, -1)), *sets]
    return torch.stack([(mask & real).expand_as(copy) for mask in masks], 1)


def _pattern(weights: Weights, run: Run, place: Place) -> Float[Tensor, "batch query key"]:
    if place.head is None:
        return run.final.new_full((1, 1, 1), torch.nan)
    q, k, _ = widen(by_head(run.layers[place.layer].qkv)[:, :, place.head])
    return weights.layers[place.layer].attention.pattern(q, k)


def _write(weights: Weights, run: Run, place: Place) -> Float[Tensor, "batch position d"]:
    ran = run.layers[place.layer]
    if place.head is None:
        return ran.mlp_output
    z = ran.written_z[:, :, place.head].flatten(0, 1)[None]
    heads = torch.tensor([place.head], device=z.device)
    return weights.layers[place.layer].head_writes(z, heads).view_as(ran.mlp_output)


def _as_words(weights: Weights, write: Float[Tensor, "batch d"]) -> Float[Tensor, "batch vocabulary"]:
    """Standardised, so that the final norm's scale and both biases drop out. NaN for a write of zero."""
    norm = weights.final_norm
    unit = norm.standardise(write)[0] * norm.weight
    logits = F.linear(unit.to(head := widen(weights.unembedding.weight)), head)
    logits -= logits.mean(-1, keepdim=True)
    return logits.div_(logits.norm(dim=-1, keepdim=True) / (len(head) - 1) ** 0.5)


def _commonest(task: Task, tops: Tensor) -> dict[str, float]:
    counts = Counter(tops.flatten().tolist()).most_common(TOP)
    return {token_texts(task, [token])[0]: count / len(tops) for token, count in counts}
