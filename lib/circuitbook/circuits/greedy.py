"""PEAP's greedy search (Haklay et al., 2025), which grows a circuit backwards from the logits.

1. Bundle the q, k and v edges between the same two nodes, and score a bundle by its largest magnitude.
   A head has an in-node and an out-node in each span, joined by its crossing edges.
2. Start with the logits. Take the best bundle that enters a node of the circuit; its sender joins.
3. At the end, prune what no embedding reaches.
"""

import heapq

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.circuits.graph import Graph
from circuitbook.circuits.selection import endpoints


def greedy_steps(
    graph: Graph, scores: Float[Tensor, " edge"]
) -> tuple[Int[Tensor, " edge"], Int[Tensor, " edge"]]:
    """The edges that the search takes if it is never stopped, and the step at which it takes each."""
    edges = torch.arange(len(graph))
    edges = edges[graph.parts(edges).source > 0]  # the paper has no edges with the start token
    tail, head, _ = endpoints(graph, edges, bundled=True)
    nodes = (graph.n_spans + 1) * (graph.n_senders + graph.n_receivers)
    pairs, bundle_of = (head * nodes + tail).unique(return_inverse=True)
    strength = scores.new_zeros(len(pairs)).scatter_reduce(0, bundle_of, scores[edges].abs(), "amax")
    ranking = strength.argsort(descending=True, stable=True)
    order = ranking[_grow(pairs[ranking] % nodes, pairs[ranking] // nodes, nodes)]
    step_of = torch.full((len(pairs),), -1).index_copy(0, order, torch.arange(len(order)))
    steps = step_of[bundle_of]
    return edges[steps >= 0], steps[steps >= 0]


def _grow(tails: Int[Tensor, " bundle"], heads: Int[Tensor, " bundle"], nodes: int) -> Int[Tensor, " step"]:
    """Bundles come best first. Each node offers only its best one left, which keeps the heap small."""
    none = len(heads)
    entered, by_node = heads.sort(stable=True)
    next_best = torch.full((none,), none)
    next_best[by_node[:-1]] = torch.where(entered[1:] == entered[:-1], by_node[1:], none)
    best = torch.full((nodes,), none).scatter_reduce(0, heads, torch.arange(none), "amin")
    senders, successors, waiting = tails.tolist(), next_best.tolist(), best.tolist()
    frontier, order = [waiting[-1]], []  # the logits are the last node
    while (bundle := frontier[0]) != none:
        order.append(bundle)
        heapq.heapreplace(frontier, successors[bundle])
        if waiting[sender := senders[bundle]] != none:
            heapq.heappush(frontier, waiting[sender])
            waiting[sender] = none
    return torch.tensor(order)
