"""A circuit laid out for the runner: its gates as matrices, and the nodes to compute in each span.

A circuit without positions gets two spans here, the last token and the rest, with the same edges in both.
Many of its nodes then matter in the last one alone.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuitbook.circuits import selection
from circuitbook.circuits.graph import Graph
from circuitbook.models.model import Model

Joined = Bool[Tensor, "span receiver sender"]
Crossed = Bool[Tensor, "head qkv target source"]


class LayerWiring(NamedTuple):
    """The heads and the MLP of one layer that are computed. Lists hold spans, counted from 1."""

    heads: Int[Tensor, " head"]
    head_receivers: Int[Tensor, " qkv_head"]
    head_senders: Int[Tensor, " head"]
    head_inputs: dict[int, Int[Tensor, " input"]]  # for each span, places in `head_receivers`
    head_outputs: list[int]
    crossing: Float[Tensor, "head qkv target source"]
    mlp_receiver: Int[Tensor, " 1"]
    mlp_sender: Int[Tensor, " 1"]
    mlp_spans: list[int]


class Wiring(NamedTuple):
    graph: Graph
    sends: Bool[Tensor, "span sender"]
    receives: Bool[Tensor, "span receiver"]
    gates: list[Float[Tensor, "receiver sending"]]  # for each span, over the senders that send in it
    crossing: Float[Tensor, "layer head qkv target source"]  # by the graph's spans
    layers: list[LayerWiring]


def wire(
    model: Model,
    graph: Graph,
    edges: Int[Tensor, " edge"],
    reference: str,
    gates: Float[Tensor, " edge"] | None = None,
) -> Wiring:
    """Lay out `edges` for the strict runner, each open as far as its gate says; by default fully."""
    if model.weights.heads_share_a_scale:
        kept = ~_leaves_a_stray_head(graph, edges)
        edges, gates = edges[kept], None if gates is None else gates[kept]
    return lay_out(model, graph, edges, reference, gates, strict=True)


def _leaves_a_stray_head(graph: Graph, edges: Int[Tensor, " edge"]) -> Bool[Tensor, " edge"]:
    """The edges out of heads that lie on no path from an embedding to the logits.

    Through a shared scale, such a head would move its neighbours' writes or be moved by them. Information
    would then pass where there is no edge to the logits or from the prompt, and pruning would change results.
    """
    parts, heads = graph.parts(edges), selection.heads_among(graph, torch.arange(graph.n_senders + 1))
    on_a_path = selection.survives(graph, edges, "corrupted")
    return torch.isin(parts.sender, heads) & ~parts.crossing & ~on_a_path


def lay_out(
    model: Model,
    graph: Graph,
    edges: Int[Tensor, " edge"],
    reference: str,
    gates: Float[Tensor, " edge"] | None = None,
    *,
    strict: bool = False,
) -> Wiring:
    """A sender is computed where an edge leaves it; if `strict`, only where that can reach the logits."""
    gates = (torch.ones(len(edges)) if gates is None else gates).to(model.dtype).to(model.device)
    crossing, sender, receiver, _, span = graph.parts(edges)
    copies = list(range(graph.n_spans + 1)) if graph.spans else [0, 1, 1]
    joined = torch.zeros(graph.n_spans + 1, graph.n_receivers, graph.n_senders, dtype=torch.bool)
    joined[span[~crossing], receiver[~crossing], sender[~crossing]] = True
    crossed = _crossing_matrix(graph, edges[crossing], torch.ones(int(crossing.sum()))) > 0
    joined, crossed = joined[copies], crossed[..., copies, :][..., copies].tril()
    sends = _heard(graph, joined, crossed, model.weights.heads_share_a_scale) if strict else joined.any(1)
    column, by_span = sends.cumsum(1) - 1, []
    for index, copied in enumerate(copies):
        here = (~crossing & (span == copied) & sends[index, sender]).nonzero()[:, 0]
        matrix = gates.new_zeros(graph.n_receivers, int(sends[index].sum()))
        matrix[receiver[here], column[index, sender[here]]] = gates[here]
        by_span.append(matrix)
    crossing_gates = _crossing_matrix(graph, edges[crossing], gates[crossing.nonzero()[:, 0]])
    receives = joined.any(2)
    # An input with no edge is that of the corrupted run. A mean input, though, does not give the mean q.
    moves = receives if reference == "corrupted" else torch.ones_like(receives)
    layers = [_layer(graph, n, sends, moves, crossing_gates[n], crossed[n]) for n in range(graph.n_layers)]
    return Wiring(graph, sends, receives, by_span, crossing_gates, layers)


def _heard(graph: Graph, joined: Joined, crossed: Tensor, shared_scale: bool) -> Bool[Tensor, "span sender"]:
    """Where each sender can move the last token's logits, found from those logits backwards."""
    heard = torch.zeros_like(joined[:, 0])
    heard[-1] = joined[-1, -1]
    for layer in reversed(range(graph.n_layers)):
        heads, mlp = slice(graph.head_sender(layer), graph.mlp_sender(layer)), graph.mlp_sender(layer)
        heard |= joined[:, graph.mlp_receiver(layer)] & heard[:, mlp, None]
        if shared_scale:
            heard[:, heads] = joined[..., heads].any(1) & heard[:, heads].any(1, keepdim=True)
        inputs = joined[:, graph.head_receiver(layer) : graph.mlp_receiver(layer)]
        heard |= (inputs & _read(crossed[layer], heard[:, heads].T).flatten(0, 1).T[..., None]).any(1)
    return heard


def _read(crossed: Crossed, heard: Bool[Tensor, "head span"]) -> Bool[Tensor, "qkv head span"]:
    """A query is read where it looks from; keys and values are read where they are looked at."""
    q, k, v = (crossed & heard[:, None, :, None]).unbind(1)
    return torch.stack([q.any(2), k.any(1), v.any(1)])


def _crossing_matrix(
    graph: Graph, edges: Int[Tensor, " edge"], gates: Float[Tensor, " edge"]
) -> Float[Tensor, "layer head qkv target source"]:
    shape = (graph.n_layers, graph.n_heads, *graph.crossable.shape)
    if graph.spans is None:
        return graph.crossable.to(gates).expand(shape)
    flat = gates.new_zeros(len(graph) - graph.n_within)
    flat[edges - graph.n_within] = gates
    return gates.new_zeros(shape).masked_scatter(graph.crossable.to(gates.device), flat)


def _layer(
    graph: Graph,
    layer: int,
    sends: Bool[Tensor, "span sender"],
    moves: Bool[Tensor, "span receiver"],
    gates: Float[Tensor, "head qkv target source"],
    crossed: Crossed,
) -> LayerWiring:
    first, mlp = graph.head_sender(layer), graph.mlp_sender(layer)
    heard = sends[:, first:mlp].T
    heads = heard.any(1).nonzero()[:, 0]
    receivers = (graph.head_receiver(layer) + graph.n_heads * torch.arange(3)[:, None] + heads).flatten()
    computed = _read(crossed, heard)[:, heads].flatten(0, 1).T & moves[:, receivers]
    return LayerWiring(
        heads=heads.to(gates.device),
        head_receivers=receivers,
        head_senders=first + heads,
        head_inputs={span: computed[span].nonzero()[:, 0] for span in _where(computed.any(1)) if span},
        head_outputs=_where(heard.any(0)),
        crossing=gates[heads],
        mlp_receiver=torch.tensor([graph.mlp_receiver(layer)]),
        mlp_sender=torch.tensor([mlp]),
        mlp_spans=_where(sends[:, mlp]),
    )


def _where(mask: Bool[Tensor, " span"]) -> list[int]:
    return mask.nonzero()[:, 0].tolist()
