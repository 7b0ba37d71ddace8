"""Edges' names, to and from their indices.

a5.h5->a8.h6<v>            without positions
a5.h5->a8.h6<v>@subject    inside a span
a9.h9<v>@first=>to         through attention, from one span to another or to itself
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from jaxtyping import Int
from torch import Tensor

from circuitbook.circuits.graph import CHANNELS, Graph
from circuitbook.errors import InputError, whole_number
from circuitbook.tasks.spans import START


def describe(graph: Graph, edges: Int[Tensor, " edge"]) -> pd.DataFrame:
    """A row an edge: its name, the parts of its name, and its cost."""
    crossing, sender, receiver, source, target = (part.numpy() for part in graph.parts(edges))
    spans, senders, receivers = [START, *(graph.spans or [""])], sender_names(graph), _receivers(graph)
    nodes, channels = zip(*receivers, strict=True)
    # A name is three picks from short lists, which spares making each of its parts for every edge.
    starts = _pick([*(f"{name}->" for name in senders), ""], np.where(crossing, len(senders), sender))
    ports = _pick([_port(*each) for each in receivers], receiver)
    names = starts + ports
    if graph.spans is not None:
        places = [f"@{last}" for last in spans] + [f"@{first}=>{last}" for first in spans for last in spans]
        names = names + _pick(places, target + crossing * (source + 1) * len(spans))
    columns = {
        "edge": names,
        "sender": _pick(senders, sender),
        "receiver": _pick(nodes, receiver),
        "channel": _pick(channels, receiver),
        "source_span": _pick(spans, source),
        "target_span": _pick(spans, target),
    }
    return pd.DataFrame(columns | {"cost": graph.cost[edges].numpy()})


def _pick(texts: Sequence[str], indices: np.ndarray) -> pd.Series:
    return pd.Series(pd.Series(texts, dtype=str).array.take(indices))


def row_limit(limit: int | None) -> int | None:
    return None if limit is None else whole_number("limit", limit, least=0)


def as_list(edges: Iterable[str]) -> list[str]:
    """One name or several, as a list."""
    if not isinstance(edges, Iterable):
        raise InputError(
            f"Expected names of edges, not a {type(edges).__name__}. A circuit has them as .edges."
        )
    return [edges] if isinstance(edges, str) else list(edges)


def locate(graph: Graph, names: Iterable[str]) -> Int[Tensor, " edge"]:
    """The index of each named edge."""
    senders = {name: index for index, name in enumerate(sender_names(graph))}
    receivers = {_port(*receiver): index for index, receiver in enumerate(_receivers(graph))}
    spans = {name: index for index, name in enumerate([START, *graph.spans] if graph.spans else [START, ""])}
    read = graph.connected.sum(1)
    counts, firsts = read.tolist(), (read.cumsum(0) - read).tolist()
    crossings = {tuple(each): index for index, each in enumerate(graph.crossings.tolist())}

    def index(name: str) -> int:
        nodes, _, place = name.partition("@")
        sender, arrow, receiver = nodes.rpartition("->")
        if arrow:
            if senders[sender] >= counts[receivers[receiver]] or spans[place] == 0:
                raise KeyError(name)
            return (spans[place] - 1) * len(graph.connections) + firsts[receivers[receiver]] + senders[sender]
        layer, port = divmod(receivers[receiver], 3 * graph.n_heads + 1)
        channel, head = divmod(port, graph.n_heads)
        source, _, target = place.partition("=>")
        if layer == graph.n_layers:
            raise KeyError(name)
        crossing = crossings[channel, spans[target], spans[source]]
        return graph.n_within + (layer * graph.n_heads + head) * len(crossings) + crossing

    indices = []
    for name in names:
        try:
            indices.append(index(str(name)))
        except KeyError:
            raise _no_such_edge(graph, name) from None
    return torch.tensor(indices, dtype=torch.long)


def sender_names(graph: Graph) -> list[str]:
    names = ["input"]
    for layer in range(graph.n_layers):
        names += [*(f"a{layer}.h{head}" for head in range(graph.n_heads)), f"m{layer}"]
    return names


def _receivers(graph: Graph) -> list[tuple[str, str]]:
    """Each receiver's node and channel."""
    names = []
    for layer in range(graph.n_layers):
        names += [(f"a{layer}.h{head}", channel) for channel in CHANNELS for head in range(graph.n_heads)]
        names.append((f"m{layer}", ""))
    return [*names, ("logits", "")]


def _port(node: str, channel: str) -> str:
    return f"{node}<{channel}>" if channel else node


def _no_such_edge(graph: Graph, name: str) -> InputError:
    forms = "'input->m0' or 'm0->a1.h0<v>'"
    if graph.spans is not None:
        first, last = graph.spans[0], graph.spans[-1]
        forms = f"'input->m0@{last}' or 'a1.h0<v>@{first}=>{last}', over the spans {', '.join(graph.spans)}"
    beside = ", so none joins a head to the MLP that runs beside it" if graph.parallel else ""
    return InputError(
        f"There is no edge {name!r}. Layers run from 0 to {graph.n_layers - 1}, heads from 0 to "
        f"{graph.n_heads - 1}, and an edge leads forwards{beside}. Write it like {forms}."
    )
