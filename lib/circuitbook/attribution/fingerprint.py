"""Circuit Fingerprints (Saurez, Sengar and Har, 2026): edge scores from forward passes alone.

The steps and the symbols are those of the notebook fingerprints/reading.

1. Run the answer and the distractor alone. The difference of their activations gives a target direction d̂
   in the final stream, and a direction d_c for each channel c: a query, a key, a value or an MLP's input.
2. A sender's direct score is its change at the last position, along the target: S = Δy_u · d̂.
3. Shapley values φ_q, φ_k and φ_v split a head's S among its three channels.
4. Every node starts with the credit T = S. From the last layer down, the edge from u into channel c of r
   scores T_r · φ_c / Σφ · share_u, and that is added to T_u. Here share_u = Δy_u · d_c / Σ_u′ Δy_u′ · d_c.

We had only a summary of the paper. So the game of step 3, the MLP's channel and the pass of step 4 are our
reconstruction, and the last three `READINGS` are our own.
"""

from collections.abc import Iterator
from functools import partial
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.attribution.factors import sender_changes
from circuitbook.batching import memory
from circuitbook.batching.reference import Runs, run_batches
from circuitbook.circuits import names
from circuitbook.circuits.graph import CHANNELS, Graph, graph_for
from circuitbook.errors import InputError, unknown, whole_number
from circuitbook.models.forward import LayerRun, by_head, forward
from circuitbook.models.layers import Layer, Norm, widen
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Batch
from circuitbook.tasks.task import Task, check_pairing


class Reading(NamedTuple):
    """Where step 4 looks. A *place* is a position if it is traced, and otherwise there is only one."""

    signed: bool = False  # at the last position alone, with signs; or else at magnitudes
    traced: bool = False  # credit has a position, and follows the attention; or else positions are summed
    connected: bool = False  # the first layer's heads give the embedding a share of 1, where it would be 0/0


READINGS = {
    "traced": Reading(traced=True),
    "pooled": Reading(),
    "literal": Reading(signed=True),
    "connected": Reading(signed=True, connected=True),
}
TARGETS = ("answer", "unembedding", "random")


class Directions(NamedTuple):
    target: Float[Tensor, "prompt d"]  # of length 1
    heads: list[Float[Tensor, "prompt qkv_head d"]]  # one for each layer
    mlps: list[Float[Tensor, "prompt 1 d"]]


class Channels(NamedTuple):
    phi: Float[Tensor, "prompt qkv head position"]
    pattern: Float[Tensor, "prompt head query key"]  # the mean of the clean run's and the reference's


class Measured(NamedTuple):
    """What steps 1 to 3 find in one batch."""

    batch: Batch
    directions: Directions
    delta_y: Float[Tensor, "prompt u position d"]
    S: Float[Tensor, "prompt u"]
    channels: list[Channels]  # one for each layer

    def at_last(self, x: Float[Tensor, "prompt ... position"]) -> Float[Tensor, "prompt ..."]:
        return x[torch.arange(len(x), device=x.device), ..., self.batch.lengths - 1]


def fingerprint_scores(
    model: Model, task: Task, graph: Graph, reading: str, target: str, seed: int, batch_size: int | None
) -> Iterator[tuple[Int[Tensor, " prompt"], Float[Tensor, "prompt edge"]]]:
    """The rows of each batch, and their scores."""
    if reading not in tuple(READINGS):
        raise unknown("reading", reading, READINGS)
    each_batch = measure_batches(model, task, target, seed, batch_size)
    return ((found.batch.rows, pass_down(graph, found, READINGS[reading])) for found in each_batch)


def measure_batches(
    model: Model, task: Task, target: str, seed: int, batch_size: int | None
) -> Iterator[Measured]:
    if target not in TARGETS:
        raise unknown("target", target, TARGETS)
    if not task.pairs[0].distractors:
        raise InputError(
            "A fingerprint is the difference between an answer and a distractor, and this task has no "
            "distractors. Add the column, or use a gradient method with log_prob."
        )
    footprint = memory.of_scoring(model, steps=1)  # its runs are held padded as well as packed
    each_batch = run_batches(model, task, batch_size, "Reading fingerprints", footprint)
    return map(partial(measure, model, task, target, seed), each_batch)


def measure(model: Model, task: Task, target: str, seed: int, runs: Runs) -> Measured:
    weights, batch, (clean, reference) = model.weights, runs.batch, runs.padded()
    d = directions(model, batch, target, seed)  # step 1
    delta_y = sender_changes(weights, clean, reference, by_prompt=True).transpose(0, 1)
    at_last = delta_y[torch.arange(len(batch.rows), device=model.device), :, batch.lengths - 1]
    S = torch.einsum("pud,pd->pu", at_last, d.target)  # step 2
    channels = [
        split_among_channels(layer, run, starred, d.target, is_run=task.reference == "corrupted")  # step 3
        for layer, run, starred in zip(weights.layers, clean.layers, reference.layers, strict=True)
    ]
    return Measured(batch, d, delta_y, S, channels)


def directions(model: Model, batch: Batch, target: str, seed: int) -> Directions:
    """Step 1. `unembedding` replaces d̂ alone. With `random`, noise stands in for the two lone runs."""
    weights, tokens = model.weights, batch.named_tokens
    assert tokens is not None
    answers, distractors = (
        F.normalize(mask[:, tokens].to(widen(weights.final_norm.weight)), p=1, dim=1)
        for mask in (batch.answers, batch.distractors)
    )
    contrast = answers - distractors
    if target == "random":  # drawn prompt by prompt, so that batching changes nothing
        shape = (2 * model.n_layers + 1, model.d_model)
        noise = [np.random.default_rng([seed, row]).standard_normal(shape) for row in batch.row_numbers]
        *inputs, final = torch.from_numpy(np.stack(noise)).to(contrast).unbind(1)
    else:
        *inputs, final = (contrast @ widen(each) for each in _run_alone(model, tokens))
    if target == "unembedding":
        final = _before(weights.final_norm, contrast @ widen(weights.unembedding.weight[tokens]))
    return Directions(
        target=F.normalize(final, dim=-1),
        heads=[_of_heads(layer, x) for layer, x in zip(weights.layers, inputs[0::2], strict=True)],
        mlps=[_of_mlp(layer, x) for layer, x in zip(weights.layers, inputs[1::2], strict=True)],
    )


def _run_alone(model: Model, tokens: Tensor) -> list[Float[Tensor, "token d"]]:
    """What each block reads after its norm, and then the final residual stream."""
    weights, alone = model.weights, tokens[:, None]
    if model.start_token is not None:
        alone = F.pad(alone, (1, 0), value=model.start_token)
    run, read = forward(weights, weights.embed(alone)), []
    for layer, kept in zip(weights.layers, run.layers, strict=True):
        read += [layer.attention_norm(kept.attention_input[:, -1]), layer.mlp_norm(kept.mlp_input[:, -1])]
    return [*read, run.final[:, -1]]


def _of_heads(layer: Layer, difference: Float[Tensor, "prompt d"]) -> Float[Tensor, "prompt qkv_head d"]:
    """Δq, Δk and Δv before any norm of their own, taken back through the weights that read the stream."""
    attention = layer.attention
    # A last row of zeros gives the biases, which cancel in a difference.
    qkv = widen(attention.project_raw(F.pad(difference, (0, 0, 0, 1)).to(attention.out.weight.dtype)))
    qkv = qkv[:-1] - qkv[-1]
    return _before(layer.attention_norm, attention.pull_back(qkv.permute(1, 2, 0, 3)).transpose(0, 1))


def _of_mlp(layer: Layer, difference: Float[Tensor, "prompt d"]) -> Float[Tensor, "prompt 1 d"]:
    """The same for the pre-activations. A gated MLP has two, which count as one channel."""
    reading = [linear.weight for linear in (layer.mlp.up, layer.mlp.gate) if linear is not None]
    pulled = torch.stack([widen(difference.to(weight.dtype) @ weight.T @ weight) for weight in reading])
    return _before(layer.mlp_norm, pulled.sum(0)[:, None])


def _before(norm: Norm, direction: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
    """The same direction ahead of a norm, leaving out its division, which is the same for all senders."""
    scaled = direction * norm.weight
    return scaled - scaled.mean(-1, keepdim=True) if norm.centred else scaled


def split_among_channels(
    layer: Layer, clean: LayerRun, reference: LayerRun, target: Float[Tensor, "prompt d"], *, is_run: bool
) -> Channels:
    """Step 3, at every position. `is_run` says that the reference is a real run, and not a mean or zero."""
    attention, norm, runs = layer.attention, layer.attention_output_norm, (reference, clean)
    own = (target if norm is None else target * norm.weight) @ widen(attention.out.weight)
    own = own.unflatten(-1, (attention.n_heads, -1, 1))  # the target in each head's own space
    # Index 0 is the reference, and 1 the clean run.
    q, k, v = zip(*(widen(by_head(run.qkv)) for run in runs), strict=True)
    offered = [values @ own for values in v]
    # Where a norm follows attention, each run's own scale goes with its values.
    scales = [1 if norm is None else norm.inverse_scale(attention.out(run.z.flatten(2))).mT for run in runs]
    patterns = {(i, j): attention.pattern(q[i], k[j]) for i, j in product((0, 1), repeat=2)}
    score_with: dict[tuple[int, ...], Tensor] = {
        (*query_key, value): (pattern @ offered[value])[..., 0] * scales[value]
        for query_key, pattern in patterns.items()
        for value in (0, 1)
    }
    if not is_run:  # its output is then not the attention over its own q, k and v
        score_with[0, 0, 0] = (widen(reference.written_z).transpose(1, 2) @ own)[..., 0]
    return Channels(shapley(score_with), (patterns[0, 0] + patterns[1, 1]) / 2)


def shapley(score_with: dict[tuple[int, ...], Tensor]) -> Tensor:
    """φ_q, φ_k and φ_v: what each channel adds, as a mean over all six orders.

    `score_with[1, 0, 1]` is the score when q and v come from the clean prompt.
    """
    orders = list(permutations(range(3)))
    added = torch.stack([torch.zeros_like(score_with[0, 0, 0])] * 3, dim=1)
    for order in orders:
        is_clean = [0, 0, 0]
        for channel in order:
            before = score_with[tuple(is_clean)]
            is_clean[channel] = 1
            added[:, channel] += score_with[tuple(is_clean)] - before
    return added / len(orders)


def pass_down(graph: Graph, found: Measured, reading: Reading) -> Float[Tensor, "prompt edge"]:
    """Step 4. It finds the blocks of edges in the reverse of the graph's order."""
    size = torch.positive if reading.signed else torch.abs
    position = torch.arange(found.delta_y.shape[2], device=found.S.device)
    last = (found.batch.lengths - 1)[:, None, None]

    def project(d_c: Tensor, senders: int) -> Float[Tensor, "prompt channel u place"]:
        along = size(d_c @ found.delta_y[:, :senders].flatten(1, 2).mT).unflatten(-1, (senders, -1))
        if reading.traced:
            return along
        if reading.connected and senders == 1:
            return torch.ones_like(along[..., :1])
        counted = position == last if reading.signed else position <= last
        return (along * counted[:, None]).sum(-1, keepdim=True)

    def hand_down(edges: Float[Tensor, "prompt channel u place"]) -> None:
        T[:, : edges.shape[2]] += edges.sum(1)
        scores.append(edges.sum(-1).flatten(1))

    scores = [size(found.S)]  # those of the edges to the logits
    T = scores[0][..., None] * (position == last if reading.traced else 1)
    for layer in reversed(range(graph.n_layers)):
        first, mlp = graph.head_sender(layer), graph.mlp_sender(layer)
        along = project(found.directions.mlps[layer], graph.mlp_reads(layer))
        hand_down(T[:, mlp, None, None] * shares(along, dim=2))
        phi, pattern = found.channels[layer]
        phi = size(phi if reading.traced else found.at_last(phi)[..., None])
        along = project(found.directions.heads[layer], first)
        hand_down(edges_into_heads(T[:, first:mlp], phi, along, pattern if reading.traced else None))
    return torch.cat(scores[::-1], dim=1)


def edges_into_heads(
    T: Float[Tensor, "prompt head place"],
    phi: Float[Tensor, "prompt qkv head place"],
    along: Float[Tensor, "prompt qkv_head u place"],
    attention: Float[Tensor, "prompt head place place"] | None,
) -> Float[Tensor, "prompt qkv_head u place"]:
    """T_r · φ_c / Σφ · share_u, for every edge into one layer's heads.

    `along` is Δy_u · d_c. Only the traced reading gives the `attention`.
    """
    credit = T[:, None] * shares(phi, dim=1)
    if attention is not None:
        # The credit of keys and values moves to the words that are looked at,
        # as far as the head attends to each and the channel's input changed.
        changed = along.sum(2).view_as(credit)[:, 1:, :, None]
        routes = shares(attention[:, None] * changed, dim=-1)
        credit[:, 1:] = (credit[:, 1:, :, None] @ routes)[..., 0, :]
    return credit.flatten(1, 2)[:, :, None] * shares(along, dim=2)  # the score


def shares(parts: Tensor, dim: int) -> Tensor:
    """They add up to one, or are all zero."""
    total = parts.sum(dim, keepdim=True)
    return torch.where(total != 0, parts / total, 0)


@torch.no_grad()
def direct_scores(
    model: Model, task: Task, *, target: str = "answer", seed: int = 0, batch_size: int | None = None
) -> pd.DataFrame:
    """Each component's direct score on each prompt, and how a head's divides among its channels.

    A score is how far the component's write at the last position moves from the reference's, along a
    direction of length 1. It is in the units of the residual stream and not of the logits, with
    `target="unembedding"` too, since the final norm's division is left out. For an effect on the logits,
    use `cb.patch` on an edge such as `a9.h9->logits`.

    The columns are `row` (the prompt), `node`, `score`, and the Shapley values `q`, `k` and `v`, which add
    up to the score and are NaN outside heads. `target` and `seed` are those of `attribute`.
    """
    check_pairing(model, task)
    graph = graph_for(model, task, positional=False)
    table = widen(model.weights.final_norm.weight).new_full((len(task), graph.n_senders, 4), torch.nan)
    heads = table[:, 1:].unflatten(1, (model.n_layers, -1))[:, :, :-1]
    for found in measure_batches(model, task, target, whole_number("seed", seed, least=0), batch_size):
        rows = found.batch.rows
        table[rows, :, 0] = found.S
        values = found.at_last(torch.stack([each.phi for each in found.channels], dim=1))
        heads[rows, ..., 1:] = values.mT
    index = pd.MultiIndex.from_product([range(len(task)), names.sender_names(graph)], names=["row", "node"])
    return pd.DataFrame(table.flatten(0, 1).cpu().double().numpy(), index, ["score", *CHANNELS]).reset_index()
