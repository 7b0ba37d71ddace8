"""Influence on the logits, and circuit-tracer's rule for pruning an attribution graph by it.

The symbols are those of the notebook circus/attribution_graphs. G_ru is the weight of the edge u → r. Ĝ is
|G| with each receiver's row scaled to add up to 1, and p holds the logits' probabilities.

A node's influence is I = pĜ + pĜ² + …, and an edge's is the credit that flows down it, (I_r + p_r) Ĝ_ru.

1. Keep the most influential nodes, down to the one at which their running share reaches the node
   threshold, ties included. Embeddings and logits always stay.
2. Work out influence again without the other nodes, and cut the edges in the same way at the edge threshold.
3. Until nothing changes, drop features and errors with no edge out, and features with no edge in.
"""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy import ndarray

from circuitbook.errors import InputError

Thresholds = tuple[float, float]
Edges = Int[ndarray, " edge"]  # indices of some edges, ascending
ALWAYS_KEPT = ("embedding", "logit")


@dataclass(frozen=True, eq=False)
class Network:
    """An attribution graph's numbers, with the edges in order of their targets.

    Attributes:
        strengths: |G|, for each edge.
        probabilities: p, which is zero but for the logits.
        stages: The bounds of runs of nodes with no edge inside, such as layers.
    """

    sources: Int[ndarray, " edge"]
    targets: Int[ndarray, " edge"]
    strengths: Float[ndarray, " edge"]
    probabilities: Float[ndarray, " node"]
    stages: Int[ndarray, " bound"]
    kinds: Shaped[ndarray, " node"]

    @cached_property
    def influence(self) -> "Influence":
        return influence(self)

    def only(self, edges: Int[ndarray, " kept"] | Bool[ndarray, " edge"]) -> "Network":
        """The same nodes with some of the edges, which must stay in order."""
        return replace(
            self, sources=self.sources[edges], targets=self.targets[edges], strengths=self.strengths[edges]
        )


class Influence(NamedTuple):
    nodes: Float[ndarray, " node"]
    edges: Float[ndarray, " edge"]


def influence(network: Network) -> Influence:
    """I = pĜ + pĜ² + … solves I = (I + p)Ĝ, so one pass down finds it."""
    u, r = network.sources, network.targets  # the two ends of each edge
    G, p = network.strengths, network.probabilities
    into = np.bincount(r, G, len(p))
    scale = np.divide(1, into, out=np.zeros(len(p)), where=into > 0)  # Ĝ / |G|
    I, flow = np.zeros(len(p)), np.empty(len(G))
    layers = [slice(*ends) for ends in pairwise(r.searchsorted(network.stages))]
    for edges in reversed(layers):
        flow[edges] = G[edges] * ((I + p) * scale)[r[edges]]  # (I_r + p_r) Ĝ_ru
        I += np.bincount(u[edges], flow[edges], len(p))
    return Influence(I, flow)


def kept_edges(network: Network, views: Sequence[Thresholds]) -> list[Edges]:
    """The edges that survive each pair of a node and an edge threshold.

    The node thresholds go from the loosest down, so that each looks only
    at the edges that the last one left.
    """
    always, I = np.isin(network.kinds, ALWAYS_KEPT), network.influence.nodes
    edges, found = np.arange(len(network.sources)), {}
    by_node = sorted({node for node, _ in views}, reverse=True)
    for node, least in zip(by_node, cuts(I, by_node), strict=True):
        stays = always | (I >= least)  # step 1
        between = np.flatnonzero(stays[network.sources] & stays[network.targets])
        network, edges = network.only(between), edges[between]
        flow = network.influence.edges
        by_edge = [edge for other, edge in views if other == node]
        for edge, cut in zip(by_edge, cuts(flow, by_edge), strict=True):
            strong = np.flatnonzero(flow >= cut)  # step 2
            found[node, edge] = edges[without_dead_ends(network, strong)]  # step 3
    return [found[view] for view in views]


def cuts(scores: Float[ndarray, " item"], thresholds: Sequence[float]) -> list[float]:
    """For each threshold, the score at which the running share of the largest scores first reaches it."""
    ranked = np.sort(scores[scores > 0])[::-1]
    if not len(ranked):
        return [np.inf] * len(thresholds)
    running = ranked.cumsum()
    # At 1, rounding in the running sum must not cost the smallest scores their place.
    return [ranked[-1 if each == 1 else running.searchsorted(each * running[-1])] for each in thresholds]


def without_dead_ends(network: Network, edges: Int[ndarray, " edge"]) -> Int[ndarray, " kept"]:
    fixed, is_feature = np.isin(network.kinds, ALWAYS_KEPT), network.kinds == "feature"
    sources, targets = network.sources[edges], network.targets[edges]
    while True:
        sends, receives = np.zeros_like(fixed), np.zeros_like(fixed)
        sends[sources], receives[targets] = True, True
        alive = fixed | (sends & (receives | ~is_feature))
        if alive[sends | receives].all():
            return edges
        kept = alive[sources] & alive[targets]
        edges, sources, targets = edges[kept], sources[kept], targets[kept]


def stages_of(
    sources: Int[ndarray, " edge"], targets: Int[ndarray, " edge"], count: int
) -> Int[ndarray, " bound"]:
    """Cut nodes in topological order into the fewest runs that hold no edge."""
    latest_source = np.full(count, -1)
    np.maximum.at(latest_source, targets, sources)
    bounds = [0]
    for node, source in enumerate(latest_source.tolist()):
        if source >= bounds[-1]:
            bounds.append(node)
    return np.array([*bounds, count])


def share(name: str, value: object) -> float:
    """`value` as a float between 0 and 1, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, such as 0.8, not {value!r}.")
    return float(value)
