"""Which nodes carry a circuit, and whom they feed, from `peap` scores.

Nodes go by the circuit's own names: `a9.h9@to`, or `a9.h9` where it has no positions.
"""

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.circuits import names
from circuitbook.circuits import nodes as node_sets
from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.graph import CHANNELS
from circuitbook.circuits.scores import Scores

STRONG_EDGES = 5000


def routes(circuit: Circuit, scores: Scores) -> pd.DataFrame:
    """A row for each of the circuit's edges that leaves a head or an MLP, in each span where it runs.

    The columns are `source`, `span`, `receiver`, `channel`, `score` and `target`: the node that is fed. For
    a key or a value, that is the head at the later span which takes the most from this one.
    """
    graph, edges = scores.graph, circuit.indices
    if circuit.spans is None:
        edges = (edges + len(graph.connections) * torch.arange(graph.n_spans)[:, None]).flatten()
    edges = edges[edges < graph.n_within]
    frame = names.describe(graph, edges).assign(score=scores.values[edges].double().numpy())
    frame = frame.assign(source=frame["sender"], span=frame["source_span"], target=frame["receiver"])
    if circuit.spans is not None:
        parts = graph.parts(edges)
        layer, port = torch.unravel_index(parts.receiver, (graph.n_layers + 1, 3 * graph.n_heads + 1))
        channel, head = port // graph.n_heads, port % graph.n_heads
        written = node_sets.writers(graph, circuit.indices)[:, 1:].T.unflatten(0, (graph.n_layers, -1))
        taken = (crossing_scores(scores).abs() + 1e-30 * graph.crossable) * written[:, :-1, None, :, None]
        later, at = (channel == 1) | (channel == 2), parts.source.clone()
        at[later] = taken.argmax(3)[layer[later], head[later], channel[later], at[later]]
        frame["source"] += "@" + frame["span"]
        frame["target"] += [f"@{circuit.spans[span - 1]}" for span in at.tolist()]
        frame.loc[frame["receiver"] == "logits", "target"] = "logits"
    columns = ["source", "span", "receiver", "channel", "score", "target"]
    return frame.loc[frame["sender"] != "input", columns]


def by_strength(routes: pd.DataFrame) -> pd.DataFrame:
    """By node, strongest first: its `strength`, its `net` score, and the `span` where it does most.

    Strength adds up the magnitudes of a node's edges. Their sum would hide a head whose loss others make
    up for, and such a head can be the model's main route to the answer. In a large circuit only the
    strongest edges count in full, or an early node would outrank it by its thousands of negligible ones.
    """
    size = routes["score"].abs()
    is_strong = size.rank(ascending=False, method="first") <= STRONG_EDGES
    sizes = routes.assign(strength=size.where(is_strong, size / 1000), net=routes["score"])
    by_span = sizes.groupby(["source", "span"], as_index=False)[["strength", "net"]].sum()
    nodes = by_span.sort_values("strength", ascending=False, kind="stable").groupby("source")
    table = nodes.agg(strength=("strength", "sum"), net=("net", "sum"), span=("span", "first"))
    return table.sort_values("strength", ascending=False, kind="stable")


def crossing_scores(scores: Scores) -> Float[Tensor, "layer head channel target source"]:
    graph = scores.graph
    dense = scores.values.new_zeros(graph.n_layers, graph.n_heads, len(CHANNELS), *graph.crossable.shape[1:])
    dense[:, :, graph.crossable] = scores.values[graph.n_within :].view(graph.n_layers, graph.n_heads, -1)
    return dense
