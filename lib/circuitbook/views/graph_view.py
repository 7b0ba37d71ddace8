"""An attribution graph as the nodes and edges that the graph scripts draw."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from circuitbook.errors import InputError
from circuitbook.views.drawing import ASSETS, counted, first_shown, rounded, tones
from circuitbook.views.embedding import View
from circuitbook.views.graph_picture import graph_picture
from circuitbook.views.graph_words import (
    IN_A_TITLE,
    cut,
    feature_noun,
    node_words,
    one_line,
    pill_hint,
    token_at,
)
from circuitbook.views.palette import HELPS, HURTS

if TYPE_CHECKING:
    import pandas as pd

    from circuitbook.graphs.attribution_graph import AttributionGraph

MAX_EDGES = 600  # most of them meet at the last position, where more cannot be read
MAX_FOR_GROUPS = 200

_TONES = tones(("+", "raises its target", HELPS), ("-", "lowers it", HURTS))
_KINDS = {
    "embedding": {"label": "embedding", "shape": "box"},
    "feature": {"label": "feature", "shape": "pill"},
    "error": {"label": "error", "shape": "ghost"},
    "logit": {"label": "logit", "shape": "solid"},
}


def graph(graph: "AttributionGraph", *, title: str | None = None, edges: int | None = None) -> View:
    """Draw an attribution graph with its layers up and its tokens across.

    Args:
        graph: as from `cb.trace(model, prompt).prune()` or `cb.load_graph(path)`.
        title: a heading above the view.
        edges: how many of the most influential edges show at first. The view's slider changes it.
    """
    if not all(hasattr(graph, name) for name in ("to_frame", "nodes", "tokens")):
        raise InputError(
            f"views.graph draws an AttributionGraph, but got a {type(graph).__name__}. Make one with "
            "cb.trace(model, prompt) or cb.load_graph(path). views.circuit draws circuits."
        )
    first = first_shown(edges)
    frame = held_edges(graph, graph.to_frame(limit=None if graph.groups else MAX_EDGES))
    hint = "Information flows up and to the right. A score is influence, with the weight's sign."
    data = graph_data(graph, frame, hint) | {
        "shown": min(first, len(frame), MAX_EDGES),
        "ranked": min(len(frame), MAX_EDGES),
        "total": len(graph),
        "empty": "This graph has no edges.",
        "file": "graph.svg",
    }
    summary = f"attribution graph of {counted(len(graph), 'edge')}"
    return View(summary, title, data, ASSETS, picture=partial(graph_picture, data, title))


def held_edges(graph: "AttributionGraph", frame: "pd.DataFrame") -> "pd.DataFrame":
    """The first rows, and the first of each node in a group, which could not be marked without an edge."""
    ends = frame[["source", "target"]].reset_index(drop=True).stack()
    members = ends[ends.isin({each for ids in graph.groups.values() for each in ids})].drop_duplicates()
    later = sorted({row for row, _ in members.index if row >= MAX_EDGES})
    return frame.iloc[[*range(min(len(frame), MAX_EDGES)), *later[:MAX_FOR_GROUPS]]]


def graph_data(graph: "AttributionGraph", frame: "pd.DataFrame", hint: str) -> dict[str, Any]:
    """The drawing of some of a graph's edges, given as rows with their `weight` and `influence`."""
    links = list(frame.itertuples(index=False))
    ends = {end for link in links for end in (link.source, link.target)}
    nodes = [node for node in graph.nodes.itertuples() if node.id in ends]
    index = {node.id: number for number, node in enumerate(nodes)}
    positions = sorted({*range(len(graph.tokens)), *(node.position for node in nodes)})
    layers = sorted({node.layer for node in nodes if node.kind in ("feature", "error")})
    rows = ["input", *(f"layer {layer}" for layer in layers), "logits"]

    def drawn(node: Any) -> dict[str, Any]:
        row = {"embedding": "input", "logit": "logits"}.get(node.kind, f"layer {node.layer}")
        return {
            "name": node.id,
            **node_words(graph, node),
            "kind": node.kind,
            "row": rows.index(row),
            "column": positions.index(node.position),
        }

    groups = [
        {
            "name": cut(one_line(name), IN_A_TITLE),
            "nodes": sorted({index[each] for each in ids if each in index}),
        }
        for name, ids in graph.groups.items()
    ]
    blank = [""] * len(links)
    return {
        "rows": rows,
        "columns": [token_at(graph, position) or str(position) for position in positions],
        "hint": f"{pill_hint(graph, nodes)} {hint}".strip(),
        "kinds": _KINDS | {"feature": _KINDS["feature"] | {"label": feature_noun(graph)}},
        "tones": _TONES,
        "channels": {"": {"label": "", "dash": "solid", "side": 0}},
        "nodes": [*map(drawn, nodes)],
        "groups": [group for group in groups if group["nodes"]],
        "edges": {
            "name": [f"{link.source} → {link.target}" for link in links],
            "score": [rounded(math.copysign(link.influence, link.weight)) for link in links],
            "tone": ["-" if link.weight < 0 else "+" for link in links],
            "channel": blank,
            "source": [index[link.source] for link in links],
            "sourcePort": blank,
            "target": [index[link.target] for link in links],
            "targetPort": blank,
            "note": [f"weight {link.weight:+.3g}" for link in links],
        },
    }
