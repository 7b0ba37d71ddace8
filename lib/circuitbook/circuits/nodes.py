"""Nodes: a head or an MLP, everywhere (`a9.h9`, `m0`) or at one span (`a9.h9@to`).

A set of nodes is a mask over spans and senders. Spans count from 1, so row 0, the start token's, stays empty.
"""

import difflib
import re
from collections.abc import Iterable, Sequence

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuitbook.circuits import selection
from circuitbook.circuits.graph import Graph
from circuitbook.circuits.names import sender_names
from circuitbook.errors import InputError, one_or_several, unknown

Nodes = Bool[Tensor, "span sender"]
Edges = Int[Tensor, " edge"]


def as_list(nodes: Iterable[str]) -> list[str]:
    """One name or several, as a list."""
    return one_or_several(
        nodes,
        "Expected the name of a node, such as 'a1.h0' or 'm0', not a {}. A circuit has its names as .nodes.",
    )


def locate(graph: Graph, nodes: Iterable[str], spans: Sequence[str] | None = None) -> Nodes:
    """The named nodes, over `spans`; by default the graph's."""
    spans = spans or graph.spans
    senders = {name: index for index, name in enumerate(sender_names(graph)) if index}
    mask = torch.zeros(1 + len(spans or [""]), graph.n_senders, dtype=torch.bool)
    for name in as_list(nodes):
        node, at, span = name.partition("@")
        if node not in senders:
            raise _no_such_node(graph, node, senders)
        if at and spans is None:
            raise InputError(f"This circuit has no positions, so {name!r} is not in it. Write {node!r}.")
        if at and spans and span not in spans:
            raise unknown("span", span, spans)
        mask[1 + spans.index(span) if at and spans else slice(1, None), senders[node]] = True
    return mask


def describe(graph: Graph, mask: Nodes) -> list[str]:
    """The nodes' names, from the first layer up."""
    senders, spans = sender_names(graph), [f"@{span}" for span in graph.spans] if graph.spans else [""]
    return [senders[sender] + spans[span - 1] for sender, span in mask.T.nonzero().tolist() if sender]


def writers(graph: Graph, edges: Edges) -> Nodes:
    """The senders that some edge leaves, the embedding included."""
    parts = graph.parts(edges[edges < graph.n_within])
    mask = torch.zeros(graph.n_spans + 1, graph.n_senders, dtype=torch.bool)
    mask[parts.source, parts.sender] = True
    return mask


def edges_among(graph: Graph, listed: Nodes) -> Edges:
    """The edges from the embedding or a listed node to a listed node or the logits."""
    every = torch.arange(len(graph))
    return without(graph, every, ~listed & (torch.arange(graph.n_senders) > 0))


def without(graph: Graph, edges: Edges, dropped: Nodes) -> Edges:
    """A head reads its keys and values for its outputs in later spans too, so those go with the last one."""
    crossing, sender, receiver, source, target = graph.parts(edges)
    owner = selection.owners(graph)[receiver]
    dropped = torch.nn.functional.pad(dropped, (0, 1))  # the logits stay
    kept = ~dropped[target, sender]
    port = receiver % (3 * graph.n_heads + 1)
    is_key_or_value = (graph.n_heads <= port) & (port < 3 * graph.n_heads)
    if graph.spans is None:
        return edges[kept & ~dropped[target, owner]]
    still_read = torch.zeros(graph.n_spans + 1, graph.n_receivers, dtype=torch.bool)
    still_read[source[crossing & kept], receiver[crossing & kept]] = True
    dropped_later = dropped.flip(0).cumsum(0).flip(0) > 0
    unread = dropped_later[target, owner] & ~still_read[target, receiver]
    return edges[kept & (crossing | ~torch.where(is_key_or_value, unread, dropped[target, owner]))]


def _no_such_node(graph: Graph, name: str, known: Iterable[str]) -> InputError:
    # Papers write 9.9, L9H9 or MLP 0, so the numbers in a name say more than its letters.
    numbers = [int(each) for each in re.findall(r"\d{1,6}", name)]
    if len(numbers) == 2:
        nearest = [f"a{min(numbers[0], graph.n_layers - 1)}.h{min(numbers[1], graph.n_heads - 1)}"]
    elif len(numbers) == 1 and "m" in name.lower():
        nearest = [f"m{min(numbers[0], graph.n_layers - 1)}"]
    else:
        nearest = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(
        f"Unknown node {name!r}.{hint} A node is a head, from a0.h0 to "
        f"a{graph.n_layers - 1}.h{graph.n_heads - 1}, or an MLP, from m0 to m{graph.n_layers - 1}."
    )
