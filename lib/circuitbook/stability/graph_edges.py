"""The edges of one attribution graph, or of several graphs of a prompt laid over each other."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from numpy import ndarray

from circuitbook.errors import InputError
from circuitbook.graphs import pruning
from circuitbook.graphs.attribution_graph import AttributionGraph, describe_edges, subgraph
from circuitbook.graphs.node_table import DESCRIPTIONS
from circuitbook.graphs.pruning import Edges, Network


@dataclass(frozen=True, eq=False)
class GraphEdges:
    graph: AttributionGraph
    network: Network
    influence: Float[ndarray, " edge"]

    @classmethod
    def of(cls, graph: AttributionGraph) -> "GraphEdges":
        return cls(graph, graph.network, graph.network.influence.edges)

    @property
    def strengths(self) -> Float[ndarray, " edge"]:
        return self.network.strengths

    def part(self, edges: Edges, rule: dict[str, object]) -> AttributionGraph:
        return subgraph(self.graph, edges)

    def locate(self, part: AttributionGraph) -> Edges:
        if not isinstance(part, AttributionGraph):
            raise InputError(f"Expected a part of the attribution graph, not a {type(part).__name__}.")
        if _origin(part) != _origin(self.graph):
            raise InputError(
                f"{part!r} has other features ({_origin(part)}) than the consensus's graph "
                f"({_origin(self.graph)}). Give a part of that graph, such as one of the consensus's own "
                "views."
            )
        rows = pd.Index(self.graph.nodes["id"]).get_indexer(part.nodes["id"])
        sources, targets = rows[part.sources.numpy()], rows[part.targets.numpy()]
        keys = np.sort(targets * len(self.graph.nodes) + sources)
        edges = self._keys.searchsorted(keys)
        if (sources < 0).any() or (edges == len(self._keys)).any() or (self._keys[edges] != keys).any():
            raise InputError(
                f"{part!r} has edges that the consensus's graph lacks. Give a part of that graph, such as "
                "one of the consensus's own views."
            )
        return edges

    def describe(self, edges: Int[ndarray, " edge"]) -> pd.DataFrame:
        return describe_edges(self.graph, edges).drop(columns="influence")

    def pruned_without(self, edges: Edges, view: pruning.Thresholds) -> Edges:
        """What pruning keeps once these edges are zeroed."""
        rest = np.delete(np.arange(len(self.graph)), edges)
        return rest[pruning.kept_edges(self.network.only(rest), [view])[0]]

    @cached_property
    def _keys(self) -> Int[ndarray, " edge"]:
        return self.network.targets * len(self.graph.nodes) + self.network.sources


def overlay(
    graphs: Mapping[str, AttributionGraph], match: str | pd.DataFrame | None
) -> tuple[GraphEdges, list[Int[ndarray, " edge"]]]:
    """One graph with the edges of them all, and where each one's edges went in it.

    Edges that fall together are added up within a graph, and averaged over the graphs.
    """
    _check_comparable(graphs, match)
    first = next(iter(graphs.values()))
    tables = [_renamed(graph.nodes, name, match) for name, graph in graphs.items()]
    nodes = pd.concat(tables).drop_duplicates("id").sort_values("layer", kind="stable", ignore_index=True)
    keys = []
    for (name, graph), table in zip(graphs.items(), tables, strict=True):
        rows = pd.Index(nodes["id"]).get_indexer(table["id"])
        starts, ends = rows[graph.sources.numpy()], rows[graph.targets.numpy()]
        if (starts >= ends).any():
            raise InputError(
                f"The graph {name!r} has edges within a layer, so it cannot be laid over others. Take its "
                "consensus alone."
            )
        keys.append(ends * len(nodes) + starts)
    distinct, places = np.unique(np.concatenate(keys), return_inverse=True)

    def mean(values: list[Float[ndarray, " edge"]]) -> Float[ndarray, " edge"]:
        return np.bincount(places, np.concatenate(values), len(distinct)) / len(graphs)

    each = graphs.values()
    targets, sources = map(torch.from_numpy, np.divmod(distinct, len(nodes)))
    weights = torch.from_numpy(mean([graph.weights.numpy() for graph in each]))
    dictionary = first.dictionary if match is None else ""
    groups = {name: ids for graph in each for name, ids in graph.groups.items() if match is None}
    merged = AttributionGraph(
        nodes, sources, targets, weights, first.prompt, first.tokens, first.model, dictionary, groups=groups
    )
    network = replace(merged.network, strengths=mean([graph.network.strengths for graph in each]))
    # As shares, or a dictionary with longer paths would count for more.
    influence = mean([flow / (flow.sum() or 1) for flow in (graph.network.influence.edges for graph in each)])
    return GraphEdges(merged, network, influence), np.split(places, np.cumsum([*map(len, keys)])[:-1])


def _origin(graph: AttributionGraph) -> str:
    """Whose features these are. Every model has "neurons", and some files name their dictionary as `scan`."""
    return f"model {graph.model!r}, dictionary {graph.dictionary!r}"


def _check_comparable(graphs: Mapping[str, AttributionGraph], match: str | pd.DataFrame | None) -> None:
    if len({graph.tokens for graph in graphs.values()}) > 1:
        raise InputError(
            "These graphs are of different prompts, so their positions do not correspond. Take a consensus "
            "for each prompt."
        )
    if len({int(graph.nodes["layer"].max()) for graph in graphs.values()}) > 1:
        raise InputError(
            "These graphs are of models with different numbers of layers. Compare graphs of one model."
        )
    origins = sorted({_origin(graph) for graph in graphs.values()})
    if match is None and len(origins) > 1:
        raise InputError(
            f"These graphs use different dictionaries or models ({'; '.join(origins)}), whose features have "
            'no names in common. Pass match="pool", or a table of matching features. If only the names '
            "differ, make them equal with dataclasses.replace(graph, model=..., dictionary=...)."
        )
    if isinstance(match, pd.DataFrame):
        columns = ["layer", *graphs]
        if not set(columns) <= set(match) or any(match.duplicated(["layer", name]).any() for name in graphs):
            raise InputError(
                f"A table of matching features needs the columns {', '.join(columns)}: a row for each match, "
                "with the feature's index in each graph, and no feature twice."
            )


def _renamed(nodes: pd.DataFrame, name: str, match: str | pd.DataFrame | None) -> pd.DataFrame:
    """With ids that are equal, across graphs, for nodes that count as the same."""
    if match is None:
        return nodes
    nodes, features = nodes.copy(), nodes["kind"] == "feature"
    if isinstance(match, pd.DataFrame):
        known = pd.MultiIndex.from_frame(match[["layer", name]])
        row = pd.Series(known.get_indexer(pd.MultiIndex.from_frame(nodes[["layer", "feature"]])))
        middle = ("match" + row.astype(str)).where(row >= 0, f"{name}:" + nodes["feature"].astype(str))
    else:
        middle = pd.Series("pool", index=nodes.index)
        nodes.loc[features, ["feature", "label", "activation"]] = -1, "", np.nan
        nodes = nodes.drop(columns=list(DESCRIPTIONS), errors="ignore")
    # Tools differ in what they call an error.
    middle = middle.where(features, "-1")
    inner = features | (nodes["kind"] == "error")
    nodes.loc[inner, "id"] = nodes["layer"].astype(str) + "_" + middle + "_" + nodes["position"].astype(str)
    return nodes
