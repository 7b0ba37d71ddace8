"""Be the analyst: prune a graph, keep some of the views, and see them vote.

Edges that the same views hold always share a tier. A million edges fall into a few hundred such groups, so
the page can count the vote of any set of views exactly.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy import ndarray

from circuitbook.views.embedding import View
from circuitbook.views.explorables import explorable

if TYPE_CHECKING:
    from circuitbook.graphs.attribution_graph import AttributionGraph

NODE_THRESHOLDS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
EDGE_THRESHOLDS = (0.6, 0.7, 0.8, 0.9, 0.95, 0.97, 0.98, 0.99)
SETTINGS = [(node, edge) for node in NODE_THRESHOLDS for edge in EDGE_THRESHOLDS]
KEPT_AT_FIRST = [(0.8, 0.9), (0.8, 0.95), (0.8, 0.99)]

# The data grow with the square of the drawing's cells.
_MOST_BANDS, _MOST_COLUMNS = 4, 8


def analyst(graph: "AttributionGraph", views: Mapping[tuple[float, float], "AttributionGraph"]) -> View:
    """`views` holds what pruning leaves of `graph` at each of the `SETTINGS`."""
    frame, ids = graph.to_frame(), pd.Index(graph.nodes["id"])
    sources, targets = ids.get_indexer(frame["source"]), ids.get_indexer(frame["target"])
    keys = pd.Index(targets * len(ids) + sources)

    # At one node threshold the views are nested, so it is enough to count those that lack an edge.
    lacking = np.full((len(NODE_THRESHOLDS), len(frame)), len(EDGE_THRESHOLDS), dtype=np.int8)
    for node, edge in SETTINGS:
        view = views[node, edge]
        rows = ids.get_indexer(pd.Index(view.nodes["id"]))
        held = keys.get_indexer(pd.Index(rows[view.targets.numpy()] * len(ids) + rows[view.sources.numpy()]))
        lacking[NODE_THRESHOLDS.index(node), held] -= 1

    cells, drawing = _cells(graph)
    table = pd.DataFrame(lacking.T).assign(
        start=cells[sources], end=cells[targets], influence=frame["influence"] / frame["influence"].sum()
    )[lacking.min(0) < len(EDGE_THRESHOLDS)]
    groups = table.groupby(list(range(len(NODE_THRESHOLDS))))
    data = drawing | {
        "nodeThresholds": NODE_THRESHOLDS,
        "edgeThresholds": EDGE_THRESHOLDS,
        "first": SETTINGS.index((0.8, 0.98)),
        "kept": [SETTINGS.index(setting) for setting in KEPT_AT_FIRST],
        "total": len(graph),
        "groups": {
            "firstHeld": groups.size().index.to_frame().to_numpy().tolist(),
            "size": groups.size().tolist(),
            "influence": groups["influence"].sum().round(7).tolist(),
        },
        "bundles": _bundles(table.assign(group=groups.ngroup())),
    }
    return explorable(
        "Be the analyst",
        "when does a vote add anything?",
        "The three views kept so far are nested. Keep a fourth, with a node threshold of 0.6 and an edge "
        "threshold of 0.99. Is the core still one of your views?",
        data,
        "wiring.js",
        "analyst.js",
        "analyst.css",
    )


def _cells(graph: "AttributionGraph") -> tuple[Int[ndarray, " node"], dict[str, Any]]:
    """Each node's cell, counted along the rows from the bottom, and the labels of the rows and columns."""
    nodes = graph.nodes
    inner = nodes["kind"].isin(["feature", "error"])
    depth = max(nodes["layer"][inner], default=-1) + 1
    band = max(math.ceil(depth / _MOST_BANDS), 1)
    ranges = [(low, min(low + band, depth) - 1) for low in range(0, depth, band)]
    layers = ["input", *(f"{low}–{high}" if low < high else str(low) for low, high in ranges), "logits"]
    rows = np.select([inner, nodes["kind"] == "logit"], [nodes["layer"] // band + 1, len(layers) - 1], 0)

    tokens = dict(enumerate(graph.tokens))
    positions = range(nodes["position"].max() + 1)
    words = [
        tokens.get(position, str(position)).replace("<|endoftext|>", "(start)") for position in positions
    ]
    merged = max(len(words) - _MOST_COLUMNS, 0)
    if merged:
        words = [f"first {merged + 1}", *words[merged + 1 :]]
    columns = (nodes["position"].to_numpy() - merged).clip(0)
    return rows * len(words) + columns, {"words": words, "layers": layers, "merged": bool(merged)}


def _bundles(table: pd.DataFrame) -> list[dict[str, Any]]:
    """For each pair of cells, how many edges of each group join them."""
    bundles = []
    for _, bundle in table.groupby(["start", "end"]):
        groups, sizes = np.unique(bundle["group"], return_counts=True)
        bundles.append(
            {
                "cells": bundle[["start", "end"]].iloc[0].tolist(),
                "steps": np.diff(groups, prepend=0).tolist(),  # from one group's number to the next: shorter
                "sizes": sizes.tolist(),
            }
        )
    return bundles
