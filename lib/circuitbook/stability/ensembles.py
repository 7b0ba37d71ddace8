"""What the user gives `consensus`, as one full graph and the edges that each view holds of it."""

import numbers
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy import ndarray

from circuitbook.circuits.circuit import Circuit
from circuitbook.errors import InputError
from circuitbook.graphs.attribution_graph import AttributionGraph
from circuitbook.graphs.pruning import Edges, Thresholds, kept_edges, share
from circuitbook.stability.circuit_edges import CircuitEdges, in_one_layout
from circuitbook.stability.graph_edges import GraphEdges, overlay

# Our reconstruction of the paper's three sets of views. The smaller two move the thresholds apart.
PRESETS = {
    3: [(0.6, 0.99), (0.8, 0.98), (0.9, 0.95)],
    9: [(round(0.6 + 0.0375 * step, 4), round(0.99 - 0.005 * step, 4)) for step in range(9)],
    25: [(node, edge) for node in (0.5, 0.6, 0.7, 0.8, 0.9) for edge in (0.9, 0.95, 0.97, 0.98, 0.99)],
}


Part = TypeVar("Part")


class FullGraph(Protocol[Part]):
    """The numbered edges that the views were cut from. A part is a graph or a circuit."""

    @property
    def influence(self) -> Float[ndarray, " edge"]: ...

    @property
    def strengths(self) -> Float[ndarray, " edge"]:
        """The magnitudes of the raw weights."""

    def part(self, edges: Edges, rule: dict[str, object]) -> Part: ...

    def locate(self, part: Part) -> Edges: ...

    def describe(self, edges: Int[ndarray, " edge"]) -> pd.DataFrame:
        """A row an edge, with the columns that name it first and then `weight`."""


def gather(source: Any, views: Any, match: Any) -> tuple[FullGraph[Any], dict[str, Edges]]:
    if not (match is None or isinstance(match, pd.DataFrame) or (isinstance(match, str) and match == "pool")):
        raise InputError(f'match is "pool" or a table of matching features, not {match!r}.')
    if isinstance(source, AttributionGraph):
        if match is None:
            return GraphEdges.of(source), _cut(source, _settings(25 if views is None else views))
        return _of_graphs({"graph": source}, 25 if views is None else views, match)
    members = _named(source) if _is_collection(source) else {}
    kinds = {type(member) for member in members.values()}
    if kinds == {AttributionGraph}:
        return _of_graphs(members, views, match)
    if kinds != {Circuit}:
        given = " and ".join(sorted(kind.__name__ for kind in kinds)) or type(source).__name__
        raise InputError(
            "consensus takes an attribution graph, or a list or mapping that holds either graphs or "
            f"circuits, at least one. It got: {given}. Read a file with cb.load_graph, and cut circuits from "
            "scores with scores.top(k)."
        )
    if views is not None or isinstance(match, pd.DataFrame):
        raise InputError("Each circuit is a view already. Leave out views=, and any table of features.")
    members = in_one_layout(members) if match is None else members
    full = CircuitEdges.of(members, pool=match is not None)
    return full, {name: full.locate(circuit) for name, circuit in members.items()}


def _of_graphs(
    graphs: dict[str, AttributionGraph], views: Any, match: Any
) -> tuple[GraphEdges, dict[str, Edges]]:
    settings = None if views is None else _settings(views)
    full, places = overlay(graphs, match)
    held = {}
    for (name, graph), place in zip(graphs.items(), places, strict=True):
        if settings is None:
            held[name] = np.unique(place)
        else:
            held |= {
                f"{name}: {view}": np.unique(place[edges]) for view, edges in _cut(graph, settings).items()
            }
    return full, held


def _cut(graph: AttributionGraph, settings: dict[str, Thresholds | AttributionGraph]) -> dict[str, Edges]:
    pairs = [view for view in settings.values() if isinstance(view, tuple)]
    pruned, full = dict(zip(pairs, kept_edges(graph.network, pairs), strict=True)), GraphEdges.of(graph)
    return {
        name: pruned[view] if isinstance(view, tuple) else full.locate(view)
        for name, view in settings.items()
    }


def _settings(views: Any) -> dict[str, Thresholds | AttributionGraph]:
    if isinstance(views, numbers.Integral):
        if int(views) not in PRESETS:
            raise InputError(
                f"There is no set of {views} views. Give 3, 9, 25 or a list of pairs of thresholds."
            )
        views = PRESETS[int(views)]
    if not _is_collection(views):
        raise _not_a_view(views)
    if isinstance(views, Mapping):
        settings = _named({name: _setting(view) for name, view in views.items()})
    else:
        settings = _named([_setting(view) for view in views])
    if not settings:
        raise InputError("views is empty. Give at least one pair of thresholds, as in views=[(0.8, 0.98)].")
    return settings


def _setting(view: Any) -> Thresholds | AttributionGraph:
    if isinstance(view, AttributionGraph):
        return view
    if not isinstance(view, tuple | list | np.ndarray) or len(view) != 2:
        raise _not_a_view(view)
    return share("A view's node threshold", view[0]), share("A view's edge threshold", view[1])


def _not_a_view(given: object) -> InputError:
    return InputError(
        f"{given!r} is not a list of views or a view. Each is a pair of a node threshold and an edge "
        "threshold, as in views=[(0.6, 0.99), (0.9, 0.95)], or a part of the graph."
    )


def _is_collection(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | pd.DataFrame)


def _named(items: Iterable[Any]) -> dict[str, Any]:
    """Thresholds are named by their values and the rest by their places. A view given twice counts twice."""
    if isinstance(items, Mapping):
        pairs = [(str(name), item) for name, item in items.items()]
    else:
        pairs = [
            ("{:g}/{:g}".format(*item) if _is_pair(item) else str(at), item) for at, item in enumerate(items)
        ]
    seen: Counter[str] = Counter()
    named = {}
    for name, item in pairs:
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} #{seen[name]}"] = item
    return named


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and all(isinstance(each, float) for each in item)
