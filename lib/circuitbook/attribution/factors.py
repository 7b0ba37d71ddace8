"""The two factors of a score: each sender's change Δy_u, and the gradient ∂M/∂x_r at each receiver.

A batch is one list of tokens, without padding (`models/packing.py`). The *shared* ones come first: those
before a pair's first difference, which only the reference run holds. The *live* ones follow, and only they
have scores. `widen` turns half precision into float32.
"""

import math
from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.batching import memory
from circuitbook.batching.reference import Runs, run_batches
from circuitbook.circuits.graph import Graph
from circuitbook.errors import InputError
from circuitbook.models.forward import Run, by_head, forward, map_runs
from circuitbook.models.kernels import Buffer
from circuitbook.models.layers import Attention, Weights, widen
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Metric, kl
from circuitbook.tasks.task import Task

CPU_TOKENS = 256  # whose factors are held at a time

PerHead = Float[Tensor, "prompt head position d_head"]
QKV = tuple[PerHead, PerHead, PerHead]


def lambdas(task: Task, m: int | None) -> list[float]:
    """Where gradients are taken, on the line from the reference's embedding (0) to the clean one (1)."""
    # At a zero embedding the norms' gradients explode, so that line is sampled from its other end.
    first = int(task.reference == "zero")
    return [i / m for i in range(first, first + m)] if m else [1.0]


def differentiable_runs(
    model: Model, task: Task, graph: Graph, metric: Metric, m: int | None, batch_size: int | None
) -> Iterator[Runs]:
    """Each batch with its clean and reference runs, in batches that leave memory for the backward pass."""
    footprint = memory.of_scoring(model, m, graph.spans is not None)
    return run_batches(
        model,
        task,
        batch_size,
        "Scoring edges",
        footprint,
        tracked=lambdas(task, m),
        logits=metric.reads_full_logits,
        skips_opening=True,
    )


def sender_changes(
    weights: Weights, clean: Run, reference: Run, *, by_prompt: bool = False, buffer: Buffer | None = None
) -> Float[Tensor, "u *token d"]:
    """Δy_u = y_u − y*_u for the embedding, and then for each layer's heads and its MLP.

    With `by_prompt`, the runs are padded batches, and each prompt's senders lie together in memory.
    """
    embedding = widen(clean.embedding) - widen(reference.embedding)
    per_layer = weights.layers[0].attention.n_heads + 1
    shape = list(embedding.shape)
    shape.insert(int(by_prompt), 1 + len(weights.layers) * per_layer)
    delta_y = (buffer or Buffer()).take(*shape, like=embedding).transpose(0, int(by_prompt))
    delta_y[0] = embedding
    blocks = delta_y[1:].split(per_layer)
    for layer, block, run, starred in zip(
        weights.layers, blocks, clean.layers, reference.layers, strict=True
    ):
        # A head writes z W_O, which is linear in z. `written_z` is z, unless a norm follows, as in Gemma-2.
        delta_z = (widen(run.written_z) - widen(starred.written_z)).flatten(0, -3).transpose(0, 1)
        if by_prompt:
            block[:-1] = layer.head_writes(delta_z).unflatten(1, embedding.shape[:-1])
        else:
            layer.head_writes(delta_z, out=block[:-1].flatten(1, -2))
        torch.sub(widen(run.mlp_output), widen(starred.mlp_output), out=block[-1])
    return delta_y


class BackwardPass(NamedTuple):
    """A run's live tokens, and the gradients of M there. The lists have an item for each layer."""

    run: Run
    at_qkv: list[Float[Tensor, "token qkv head d_head"]]  # before any norm on q and k
    at_z: list[Float[Tensor, "token head d_head"]]
    at_mlp: list[Float[Tensor, "token d"]]
    at_logits: Float[Tensor, "token d"]  # at the stream that the logits read


@torch.enable_grad()
def backward_pass(weights: Weights, runs: Runs, metric: Metric, point: float, points: int) -> BackwardPass:
    """The gradients at one λ, as their share of the mean over so many `points`."""
    batch, clean, reference = runs
    if point == 1 or (point == 0 and reference.final.requires_grad):  # the two ends have been run already
        run = clean if point else reference
    else:
        embedding = reference.embedding[batch.packing.shared :].lerp(clean.embedding, point).detach()
        run = forward(weights, embedding.requires_grad_(), packing=batch.packing, known=reference)
    M = metric.total(metric.at(weights, batch.packing.last(run.final), batch)) / points
    wanted = [tensor for layer in run.layers for tensor in (layer.raw_qkv, layer.z, layer.mlp_input)]
    live = len(clean.final)
    *found, final = (widen(each[-live:]) for each in torch.autograd.grad(M, [*wanted, run.final]))
    return BackwardPass(
        map_runs(lambda x: x.detach()[-live:], run), found[0::3], found[1::3], found[2::3], final
    )


class ReceiverGradients:
    """∂M/∂x_r for every receiver, summed over the backward passes that are added.

    A pass gives it outright for the MLPs and the logits. But all the heads of a layer read one stream, so it
    has no x_r for a single head. We take the gradient at the head's q, k or v, and pull it back by hand.

    A head reads x through a norm and a projection, which together give q = W x / σ + offset. Here W holds
    the norm's gain and centring too. If x̂ is x normalised, and has d numbers, the chain rule gives

        ∂M/∂x = Wᵀ b − a x̂,  where b = (∂M/∂q) / σ and a = b · (q − offset) / d.

    Both a and b are small. So they are what we keep of each pass, and the wide products are done once.
    """

    def __init__(self, weights: Weights) -> None:
        self._layers, self._buffer = weights.layers, Buffer()
        self._offsets = [layer.attention.offset(layer.attention_norm) for layer in weights.layers]
        self._sums: dict[tuple[str, int], Tensor] = {}
        # x̂ differs from one pass to the next, so these terms cannot be summed yet.
        self._a_and_x_hat: list[list[tuple[Tensor, Tensor]]] = [[] for _ in weights.layers]

    def add(self, backward: BackwardPass) -> None:
        for index, (layer, run) in enumerate(zip(self._layers, backward.run.layers, strict=True)):
            x_hat, inverse_sigma = layer.attention_norm.standardise(widen(run.attention_input))
            b = backward.at_qkv[index] * inverse_sigma[..., None, None]
            a = torch.linalg.vecdot(b, run.raw_qkv - self._offsets[index]) / x_hat.shape[-1]
            self._a_and_x_hat[index].append((a.flatten(1).T.contiguous()[..., None], x_hat))
            self._add(("b", index), b)
            self._add(("mlp", index), backward.at_mlp[index])
        self._add(("logits", 0), backward.at_logits)

    def _add(self, key: tuple[str, int], gradient: Tensor) -> None:
        self._sums[key] = self._sums[key].add_(gradient) if key in self._sums else gradient

    def at(self, tokens: slice) -> Iterator[Float[Tensor, "r t d"]]:
        """For each layer's q, k, v and MLP inputs, and then for the logits. Each overwrites the last."""
        for index, layer in enumerate(self._layers):
            b = self._sums["b", index][tokens].flatten(1, 2).transpose(0, 1)
            W = layer.attention.folded(layer.attention_norm).flatten(0, 1)
            dM_dx = self._buffer.take(len(b) + 1, b.shape[1], W.shape[-1], like=b)
            (a, x_hat), *other_passes = self._a_and_x_hat[index]
            heads = torch.mul(-a[:, tokens], x_hat[tokens], out=dM_dx[:-1])  # − a x̂
            for a, x_hat in other_passes:
                heads.addcmul_(a[:, tokens], x_hat[tokens], value=-1)
            heads.baddbmm_(b, W)  # + Wᵀ b
            dM_dx[-1] = self._sums["mlp", index][tokens]
            yield dM_dx
        yield self._sums["logits", 0][None, tokens]


def by_tokens(
    weights: Weights, runs: Runs, gradients: ReceiverGradients
) -> Iterator[tuple[Float[Tensor, "u t d"], Iterator[Float[Tensor, "r t d"]]]]:
    """Δy and ∂M/∂x at the live tokens, a few hundred at a time: each token has a vector for each node."""
    live, buffer = len(runs.clean.final), Buffer()
    reference = map_runs(lambda x: x[-live:], runs.reference)
    size = math.ceil(live / math.ceil(live / CPU_TOKENS)) if runs.clean.final.is_cpu else live
    for tokens in (slice(start, start + size) for start in range(0, live, size)):
        here = (map_runs(itemgetter(tokens), run) for run in (runs.clean, reference))
        yield sender_changes(weights, *here, buffer=buffer), gradients.at(tokens)


def of_heads(
    weights: Weights, runs: Runs, backward: BackwardPass
) -> Iterator[tuple[Attention, QKV, QKV, PerHead]]:
    """For each layer: q, k and v, their change from the reference, and ∂M/∂z, all by prompt and position.

    The queries begin at the first live token. No earlier one has a score.
    """
    packing, first = runs.batch.packing, runs.batch.packing.first_live
    for index, layer in enumerate(weights.layers):
        here, clean, starred = (
            widen(run.layers[index].qkv) for run in (backward.run, runs.clean, runs.reference)
        )
        q, k, v = by_head(packing.unpack(here, known=starred)).contiguous()  # with the shared tokens
        delta_q, delta_k, delta_v = by_head(packing.unpack(clean - starred[packing.shared :]))
        dM_dz = packing.unpack(backward.at_z[index])[:, first:].transpose(1, 2).contiguous()
        yield layer.attention, (q[:, :, first:], k, v), (delta_q[:, :, first:], delta_k, delta_v), dM_dz


def zeros_for_pairs(weights: Weights, runs: Runs) -> Float[Tensor, "layer prompt head qkv t j"]:
    (prompts, keys), heads = runs.batch.clean.shape, weights.layers[0].attention.n_heads
    queries = keys - runs.batch.packing.first_live
    return widen(runs.clean.final[:0]).new_zeros(len(weights.layers), prompts, heads, 3, queries, keys)


def check_has_gradient(metric: Metric, method: str) -> None:
    if metric.function is kl:
        raise InputError(
            f"kl is at its peak on the clean run, where its gradient is zero, so {method} would score every "
            f"edge 0. Use another metric, or attribute with method='{method}-ig'."
        )
