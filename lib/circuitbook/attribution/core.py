"""The scorer core: a score for every edge at every token, a batch at a time.

An edge from sender u to receiver r scores (y_u − y*_u) · ∂M/∂(input of r). No hook is needed for that:

1. A clean and a reference run give each sender's change. A head's is linear in its `written_z`.
2. One ordinary backward pass gives the gradient at every q, k, v and z, and at every MLP's input.
3. A head's own input gradient is that at its q, k or v, pulled back through its projection and the norm.
4. At each token, one matrix product of receivers by senders gives all the scores.

Integrated gradients repeat step 2 at points between the two embeddings, and go on with the mean.
"""

import math
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.attribution import crossing
from circuitbook.attribution.receivers import Receivers
from circuitbook.models import kernels
from circuitbook.models.forward import Run, forward, map_runs
from circuitbook.models.layers import Weights, widen
from circuitbook.models.model import Model
from circuitbook.tasks import memory
from circuitbook.tasks.batches import Batch
from circuitbook.tasks.metrics import Metric
from circuitbook.tasks.reference import Runs, run_batches
from circuitbook.tasks.task import Task

CPU_TOKENS = 256  # whose senders' changes are held at a time


class TokenScores(NamedTuple):
    batch: Batch
    within: Float[Tensor, "token edge"]  # for the batch's live tokens; the others score zero
    crossing: Float[Tensor, "layer batch head qkv query key"] | None


class Gradients(NamedTuple):
    qkv: list[Float[Tensor, "token qkv head d_head"]]  # one for each layer, before any norm
    z: list[Float[Tensor, "token head d_head"]]
    mlp_input: list[Float[Tensor, "token d"]]
    final: Float[Tensor, "token d"]


@torch.no_grad()
def token_scores(
    model: Model, task: Task, metric: Metric, *, steps: int | None, crossings: bool, batch_size: int | None
) -> Iterator[TokenScores]:
    """Scores from the gradient on the clean run, or from its mean over `steps` points.

    Point 0 is the reference's embedding, and point 1 the clean one.
    """
    # At a zero embedding the norms' gradients explode, so that path is sampled from its other end.
    first = int(task.reference == "zero")
    points = [step / steps for step in range(first, first + steps)] if steps else [1.0]
    footprint = memory.of_scoring(model, steps, crossings)
    estimate = (crossing.linear if steps else crossing.exact_softmax) if crossings else None
    each_batch = partial(run_batches, tracked=points, logits=metric.reads_full_logits, skips_opening=True)
    for runs in each_batch(model, task, batch_size, "Scoring edges", footprint):
        scores = _score_batch(model._weights, runs, metric, points, estimate)
        del runs  # before the next batch's are made
        yield scores
        del scores


def _score_batch(
    weights: Weights, runs: Runs, metric: Metric, points: list[float], estimate: crossing.Estimate | None
) -> TokenScores:
    batch, clean, reference = runs
    receivers = [Receivers(layer) for layer in weights.layers]
    at_final = torch.zeros_like(widen(clean.final))
    through = None if estimate is None else crossing.zeros(weights, batch, at_final)
    for point in points:
        run = _run_at(weights, runs, point)
        gradients = _backward(weights, run, batch, metric, len(points))
        run = _live(run, runs)
        for index, layer in enumerate(receivers):
            layer.add(run.layers[index], gradients.qkv[index], gradients.mlp_input[index])
        at_final += gradients.final
        if estimate is not None and through is not None:
            crossing.add_every_layer(through, estimate, weights, run, gradients.z, runs)
        del run, gradients
    return TokenScores(batch, _within(weights, receivers, at_final, clean, _live(reference, runs)), through)


def _live(run: Run, runs: Runs) -> Run:
    return map_runs(lambda x: x[-len(runs.clean.final) :], run)


def _run_at(weights: Weights, runs: Runs, point: float) -> Run:
    """A run that can be differentiated. The two ends of the path have been run already."""
    batch, clean, reference = runs
    if point == 1 or (point == 0 and reference.final.requires_grad):
        return clean if point else reference
    embedding = reference.embedding[batch._packing.shared :].lerp(clean.embedding, point).requires_grad_()
    with torch.enable_grad():
        return forward(weights, embedding, packing=batch._packing, known=reference)


def _backward(weights: Weights, run: Run, batch: Batch, metric: Metric, steps: int) -> Gradients:
    """One step's share of the mean gradient, at the live tokens."""
    with torch.enable_grad():
        total = metric.total(metric.at(weights, batch._packing.last(run.final), batch)) / steps
    wanted = [tensor for layer in run.layers for tensor in (layer.raw_qkv, layer.z, layer.mlp_input)]
    live = sum(batch._packing.counts[1:])
    *found, final = (widen(each[-live:]) for each in torch.autograd.grad(total, [*wanted, run.final]))
    return Gradients(found[0::3], found[1::3], found[2::3], final)


def sender_changes(
    weights: Weights, clean: Run, reference: Run, *, by_prompt: bool = False, room: kernels.Room | None = None
) -> Float[Tensor, "sender *token d"]:
    """What each sender adds to the stream in the clean run, less what it adds in the reference.

    With `by_prompt`, the runs are padded batches, and each prompt's senders lie together in memory.
    """
    embedding = widen(clean.embedding) - widen(reference.embedding)
    per_layer = weights.layers[0].attention.n_heads + 1
    shape = list(embedding.shape)
    shape.insert(int(by_prompt), 1 + len(weights.layers) * per_layer)
    changes = (room or kernels.Room()).take(*shape, like=embedding).transpose(0, int(by_prompt))
    changes[0] = embedding
    blocks = changes[1:].split(per_layer)
    for layer, block, live, starred in zip(
        weights.layers, blocks, clean.layers, reference.layers, strict=True
    ):
        z = (widen(live.written_z) - widen(starred.written_z)).flatten(0, -3).transpose(0, 1)
        if by_prompt:
            block[:-1] = layer.head_writes(z).unflatten(1, embedding.shape[:-1])
        else:
            layer.head_writes(z, out=block[:-1].flatten(1, -2))
        torch.sub(widen(live.mlp_output), widen(starred.mlp_output), out=block[-1])
    return changes


def _within(
    weights: Weights,
    receivers: list[Receivers],
    at_final: Float[Tensor, "token d"],
    clean: Run,
    reference: Run,
) -> Float[Tensor, "token edge"]:
    """The scores of the edges inside each position, in the graph's order."""
    per_layer, tokens = weights.layers[0].attention.n_heads + 1, len(at_final)
    for_changes, for_readers, scores = kernels.Room(), kernels.Room(), None
    size = math.ceil(tokens / math.ceil(tokens / CPU_TOKENS)) if at_final.is_cpu else tokens
    for some in (slice(start, start + size) for start in range(0, tokens, size)):
        here = (map_runs(itemgetter(some), run) for run in (clean, reference))
        changes = sender_changes(weights, *here, room=for_changes)
        blocks = [
            block.flatten(1)
            for index, layer in enumerate(receivers)
            for block in layer.scores(some, changes, 1 + index * per_layer, for_readers)
        ]
        blocks.append((changes.transpose(0, 1) @ at_final[some, :, None])[..., 0])
        if scores is None:
            scores = kernels.empty((tokens, sum(block.shape[1] for block in blocks)), like=changes)
        torch.cat(blocks, dim=1, out=scores[some])
    assert scores is not None
    return scores
