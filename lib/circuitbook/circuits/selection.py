"""Prune a set of edges, measure it, and find the longest prefix of a ranking that fits a size.

An edge survives pruning if it lies on a path from an embedding to the logits. Add edges one by one in
ranked order: a path is complete once its worst-ranked edge is in, and an edge comes alive with the first
complete path through it. One sweep up the layers and one down find that moment for every edge, which
prunes every prefix of the ranking at once.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuitbook.circuits.graph import Graph

Edges = Int[Tensor, " edge"]
MOST_PASSED_OVER = 200


def prune(graph: Graph, edges: Edges, reference: str) -> Edges:
    return edges[survives(graph, edges, reference)]


def survives(graph: Graph, edges: Edges, reference: str) -> Bool[Tensor, " edge"]:
    return _alive_from(graph, edges, torch.zeros_like(edges), reference, bundled=False) < len(edges)


def longest_prefix(graph: Graph, ranking: Edges, budget: float, reference: str) -> Edges:
    """The longest prefix of `ranking` whose size after pruning is at most `budget`, pruned."""
    alive = _alive_from(graph, ranking, torch.arange(len(ranking)), reference, bundled=False)
    return _fitting(graph, ranking, alive, budget)


def filled(graph: Graph, ranking: Edges, least: float, budget: float, reference: str) -> Edges:
    """`longest_prefix`, but while that is smaller than `least`, the edge that overshoots is passed over.

    One edge can complete many paths at once, so in a small circuit a prefix can stop far short.
    """
    for _ in range(MOST_PASSED_OVER):
        alive = _alive_from(graph, ranking, torch.arange(len(ranking)), reference, bundled=False)
        taken = _count_fitting(graph, ranking, alive, budget)
        edges = ranking[alive < taken]
        if taken == len(ranking) or (reached := size(graph, edges)) >= least:
            break
        ranking = torch.cat([ranking[:taken], ranking[taken + 1 :]])
        if graph.spans is not None:
            ranking = ranking[: 4 * (taken + MOST_PASSED_OVER)]  # the rest would be swept in vain
        elif budget - reached < graph.head_cost + 2 * graph.span_tokens[0]:
            # There is no room for another head, with an edge into it and one out.
            heads = heads_among(graph, torch.arange(graph.n_senders + 1))
            unused = heads[~torch.isin(heads, touched_nodes(graph, edges))]
            ranking = ranking[~torch.isin(touched_nodes(graph, ranking), unused).any(0)]
    return edges


def most_steps(graph: Graph, edges: Edges, steps: Int[Tensor, " edge"], budget: float) -> Edges:
    """The same for the paper's search, which takes a bundle a step, and prunes alike for any reference."""
    return _fitting(graph, edges, _alive_from(graph, edges, steps, "corrupted", bundled=True), budget)


def bundle(graph: Graph, edges: Edges) -> Edges:
    """`edges`, and the other channels between the same nodes."""
    every = torch.arange(len(graph))
    tail, head, _ = endpoints(graph, every, bundled=True)
    pairs = head * (tail.max() + 1) + tail
    return every[torch.isin(pairs, pairs[edges])]


def touched_nodes(graph: Graph, edges: Edges) -> Int[Tensor, "2 edge"]:
    """Each edge's sender, and the sender that its receiver belongs to."""
    parts = graph.parts(edges)
    return torch.stack([parts.sender, owners(graph)[parts.receiver]])


def heads_among(graph: Graph, by_node: Tensor) -> Tensor:
    """The heads' values, out of one for each sender and one for the logits."""
    return by_node[1:-1].view(graph.n_layers, -1)[:, :-1].flatten()


def _fitting(graph: Graph, edges: Edges, alive: Int[Tensor, " edge"], budget: float) -> Edges:
    return edges[alive < _count_fitting(graph, edges, alive, budget)]


def _count_fitting(graph: Graph, edges: Edges, alive: Int[Tensor, " edge"], budget: float) -> int:
    # The tolerance keeps a size that was summed in another order from missing its own budget.
    return int((_sizes(graph, edges, alive) <= budget * (1 + 1e-9)).sum())


def size(graph: Graph, edges: Edges) -> float:
    """The number of token-level edges, averaged over the prompts."""
    return float(_sizes(graph, edges, torch.zeros_like(edges))[-1]) if len(edges) else 0.0


def _sizes(graph: Graph, edges: Edges, alive: Int[Tensor, " edge"]) -> Float[Tensor, " rank"]:
    """The size of each pruned prefix."""
    never = len(edges)
    growth = torch.zeros(never + 1, dtype=torch.float64).index_add_(0, alive, graph.cost[edges])
    if graph.spans is None:
        joined = torch.full((graph.n_senders + 1,), never)
        joined.scatter_reduce_(0, touched_nodes(graph, edges).flatten(), alive.repeat(2), "amin")
        heads = heads_among(graph, joined)
        growth += graph.head_cost * torch.bincount(heads, minlength=never + 1).double()
    return growth[:never].cumsum(0)


def _alive_from(
    graph: Graph, edges: Edges, rank: Int[Tensor, " edge"], reference: str, *, bundled: bool
) -> Int[Tensor, " edge"]:
    """For each edge, the first rank at which it survives pruning; `len(edges)` if it never does."""
    never = len(edges)
    tail, head, depth = endpoints(graph, edges, bundled=bundled)
    levels = depth.argsort(stable=True).split(torch.bincount(depth).tolist() or [0])
    fed, heard = torch.full((2, graph.n_spans + 1, graph.n_senders + graph.n_receivers), never)
    fed[:, 0] = 0
    if reference != "corrupted":
        fed[:] = 0  # a node without inputs still differs from a mean or from zero
    heard[-1, -1] = 0  # the logits, in the last span
    fed, heard = fed.flatten(), heard.flatten()
    for level in levels:
        fed.scatter_reduce_(0, head[level], rank[level].maximum(fed[tail[level]]), "amin")
    for level in reversed(levels):
        heard.scatter_reduce_(0, tail[level], rank[level].maximum(heard[head[level]]), "amin")
    return rank.maximum(fed[tail]).maximum(heard[head])


def endpoints(graph: Graph, edges: Edges, *, bundled: bool) -> tuple[Edges, Edges, Edges]:
    """The nodes that each edge leaves and enters, and the depth of the one that it enters.

    Each span has a node for every sender and then for every receiver. An MLP is one node, and so is a
    head whose crossing edges are always on. If `bundled`, a head reads q, k and v at one node.
    """
    crossing, sender, receiver, source, target = graph.parts(edges)
    layer, port = receiver // (3 * graph.n_heads + 1), receiver % (3 * graph.n_heads + 1)
    is_mlp, is_logits = port == 3 * graph.n_heads, receiver == graph.n_receivers - 1
    merged = is_mlp if graph.spans is not None else ~is_logits
    if bundled:
        receiver = torch.where(is_mlp, receiver, receiver - port + port % graph.n_heads)
    else:
        # A query edge joins the query at its target to the output there, whichever span it looks at.
        source = torch.where(crossing & (port < graph.n_heads), target, source)
    inlet = torch.where(merged, owners(graph)[receiver], graph.n_senders + receiver)
    width = graph.n_senders + graph.n_receivers
    tail = source * width + torch.where(crossing, inlet, sender)
    head = target * width + torch.where(crossing, sender, inlet)
    return tail, head, 3 * layer + crossing + 2 * is_mlp


def owners(graph: Graph) -> Int[Tensor, " receiver"]:
    """The sender that each receiver belongs to; the logits get an index past the last."""
    layer_owners = torch.tensor([*range(graph.n_heads)] * 3 + [graph.n_heads])
    owners = [graph.head_sender(layer) + layer_owners for layer in range(graph.n_layers)]
    return torch.cat([*owners, torch.tensor([graph.n_senders])])
