"""The scorer core: a score for every edge at every token, a batch at a time.

An edge from sender u to receiver v scores (z_u − z*_u) · ∂M/∂(input of v). No hook is needed for that:

1. A clean and a reference run give each sender's change. A head's is linear in its `written_z`.
2. One ordinary backward pass gives the gradient at every q, k, v and z, and at every MLP's input.
3. A head's own input gradient is that at its q, k or v, pulled back through its projection and the norm.
4. At each token, one matrix product of receivers by senders gives all the scores.

Integrated gradients repeat steps 2 to 4 at points between the two embeddings, and take the mean.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.attribution import crossing
from circuitbook.models.forward import Run, forward, last_logits
from circuitbook.models.layers import Weights, widen
from circuitbook.models.model import Model
from circuitbook.tasks.batches import Batch
from circuitbook.tasks.metrics import Metric
from circuitbook.tasks.reference import Runs, run_batches
from circuitbook.tasks.task import Task

Changes = Float[Tensor, "sender token d"]


class TokenScores(NamedTuple):
    batch: Batch
    within: Float[Tensor, "batch position edge"]
    crossing: Float[Tensor, "batch layer head qkv query key"] | None


class Gradients(NamedTuple):
    qkv: tuple[Float[Tensor, "batch position qkv head d_head"], ...]  # one for each layer, before any norm
    z: tuple[Float[Tensor, "batch position head d_head"], ...]
    mlp_input: tuple[Float[Tensor, "batch position d"], ...]
    final: Float[Tensor, "batch position d"]


@torch.no_grad()
def token_scores(
    model: Model, task: Task, metric: Metric, *, steps: int | None, crossings: bool, batch_size: int | None
) -> Iterator[TokenScores]:
    """Scores from the gradient on the clean run, or from its mean over `steps` points."""
    for runs in run_batches(model, task, batch_size, "Scoring edges", track=steps is None):
        # At a zero embedding the norms' gradients explode, so that path is sampled from its other end.
        first = int(task.reference == "zero")
        points = [step / steps for step in range(first, first + steps)] if steps else None
        scores = _score_batch(model._weights, runs, metric, points, crossings)
        del runs  # before the next batch's are made
        yield scores


def _score_batch(
    weights: Weights, runs: Runs, metric: Metric, points: list[float] | None, crossings: bool
) -> TokenScores:
    batch, clean, reference = runs
    changes = sender_changes(weights, clean, reference).flatten(1, 2)
    within, through = None, None
    for run in _along_path(weights, clean, reference, points) if points else [clean]:
        gradients = _backward(weights, run, batch, metric)
        within = _add(within, _within(weights, run, gradients, changes))
        if crossings:
            estimate = crossing.linear if points else crossing.exact_softmax
            through = _add(
                through, crossing.every_layer(estimate, weights, run, gradients.z, clean, reference)
            )
    assert within is not None
    count = len(points or [clean])
    within = within.unflatten(0, batch.clean.shape).div_(count)
    return TokenScores(batch, within, None if through is None else through.div_(count))


def _add(total: Tensor | None, term: Tensor) -> Tensor:
    return term if total is None else total.add_(term)


def _along_path(weights: Weights, clean: Run, reference: Run, points: list[float]) -> Iterator[Run]:
    for point in points:
        embedding = reference.embedding.lerp(clean.embedding, point).requires_grad_()
        with torch.enable_grad():
            run = forward(weights, embedding)
        yield run


def sender_changes(
    weights: Weights, clean: Run, reference: Run, *, by_prompt: bool = False
) -> Float[Tensor, "sender batch position d"]:
    """What each sender adds to the stream in the clean run, less what it adds in the reference.

    With `by_prompt`, each prompt's senders lie together in memory.
    """
    embedding = widen(clean.embedding) - widen(reference.embedding)
    per_layer = weights.layers[0].attention.n_heads + 1
    shape = (1 + len(weights.layers) * per_layer, *embedding.shape)
    layout = (1, 0, 2, 3) if by_prompt else (0, 1, 2, 3)
    changes = torch.empty_permuted(shape, layout, dtype=embedding.dtype, device=embedding.device)
    changes[0] = embedding
    blocks = changes[1:].split(per_layer)
    for layer, block, live, starred in zip(
        weights.layers, blocks, clean.layers, reference.layers, strict=True
    ):
        z = (widen(live.written_z) - widen(starred.written_z)).flatten(0, 1).transpose(0, 1)
        block[:-1] = layer.head_writes(z).unflatten(1, embedding.shape[:2])
        block[-1] = widen(live.mlp_output) - widen(starred.mlp_output)
    return changes


def _backward(weights: Weights, run: Run, batch: Batch, metric: Metric) -> Gradients:
    with torch.enable_grad():
        total = metric.total(last_logits(weights, run.final, batch.lengths), batch)
    wanted = [tensor for layer in run.layers for tensor in (layer.raw_qkv, layer.z, layer.mlp_input)]
    *found, final = map(widen, torch.autograd.grad(total, [*wanted, run.final]))
    return Gradients(tuple(found[0::3]), tuple(found[1::3]), tuple(found[2::3]), final)


def _within(
    weights: Weights, run: Run, gradients: Gradients, changes: Changes
) -> Float[Tensor, "token edge"]:
    """The scores of the edges inside each position, in the graph's order."""

    def scores(at_inputs: Float[Tensor, "receiver token d"], senders: int) -> Tensor:
        return (at_inputs.transpose(0, 1) @ changes[:senders].permute(1, 2, 0)).flatten(1)

    blocks, written = [], 1
    for index, layer in enumerate(weights.layers):
        at_norm = layer.attention.pull_back(gradients.qkv[index].flatten(0, 1).permute(1, 2, 0, 3))
        residual = widen(run.layers[index].attention_input).flatten(0, 1)
        blocks.append(scores(layer.attention_norm.pull_back(at_norm, residual), written))
        heard = written if layer.parallel else written + layer.attention.n_heads
        blocks.append(scores(gradients.mlp_input[index].flatten(0, 1)[None], heard))
        written += layer.attention.n_heads + 1
    blocks.append(scores(gradients.final.flatten(0, 1)[None], written))
    return torch.cat(blocks, dim=1)
