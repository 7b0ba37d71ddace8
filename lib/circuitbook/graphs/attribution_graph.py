"""The attribution graph of one prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from numpy import ndarray
from torch import Tensor

from circuitbook.circuits.names import row_limit
from circuitbook.errors import InputError
from circuitbook.graphs import graph_files, pruning
from circuitbook.graphs.metadata import Contents
from circuitbook.graphs.node_table import completed
from circuitbook.graphs.pruning import Network, stages_of
from circuitbook.storage import PathLike


@dataclass(frozen=True, eq=False, repr=False)
class AttributionGraph:
    """Nodes, and the direct effect of each on the later ones. `len` counts the edges.

    Attributes:
        nodes: A row a node, in topological order: `id`, `kind` (embedding, feature, error or logit), `layer`
            (-1 for an embedding, the number of layers for a logit), `position`, `feature` (the token's id for
            an embedding or a logit, -1 for an error), `label`, `activation` and `probability`.
        sources, targets: Each edge's ends, as rows of `nodes`. Edges are in order of target, then source.
        weights: Each edge's signed effect on its target.
        dictionary: The name of the features' dictionary, if it is known.
        groups: Named sets of node ids, such as a file's supernodes. They may name nodes that were pruned.
    """

    nodes: pd.DataFrame
    sources: Int[Tensor, " edge"]
    targets: Int[Tensor, " edge"]
    weights: Float[Tensor, " edge"]
    prompt: str = ""
    tokens: tuple[str, ...] = ()
    model: str = ""
    dictionary: str = ""
    file_content: Mapping[str, Any] = field(default_factory=dict)  # what else its file held, to save it again
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.groups, Mapping) or not all(
            isinstance(ids, list | tuple) and all(isinstance(each, str) for each in (name, *ids))
            for name, ids in self.groups.items()
        ):
            raise InputError('groups must map names to lists of node ids, as in {"French": ["8_430_5"]}.')

    @classmethod
    def from_matrix(
        cls,
        nodes: pd.DataFrame,
        matrix: Float[Tensor | ndarray, "target source"],
        *,
        prompt: str = "",
        tokens: Sequence[str] = (),
        model: str = "",
        dictionary: str = "",
    ) -> "AttributionGraph":
        """A graph with an edge for each entry of `matrix[target, source]` that is not zero.

        `nodes` needs `kind`, `layer` and `position`, and the logits' `probability`. Ids are made if absent.
        """
        nodes, matrix = completed(nodes), torch.as_tensor(matrix).detach().cpu()
        if matrix.shape != (len(nodes), len(nodes)):
            raise InputError(
                f"The matrix has the shape {tuple(matrix.shape)}. Give a row and a column for each of the "
                f"{len(nodes)} nodes."
            )
        targets, sources = (ends.contiguous() for ends in matrix.nonzero(as_tuple=True))
        weights = matrix[targets, sources].to(torch.promote_types(matrix.dtype, torch.float32))
        if not weights.isfinite().all():
            raise InputError("The matrix holds NaN or infinity. Compute it in a wider dtype.")
        for edge in (sources >= targets).nonzero()[:1, 0].tolist():
            source, target = nodes["id"][int(sources[edge])], nodes["id"][int(targets[edge])]
            raise InputError(
                f"The edge from {source} to {target} does not lead to a later node. Put the nodes in "
                "topological order, and index the matrix as [target, source]."
            )
        return cls(nodes, sources, targets, weights, prompt, tuple(tokens), model, dictionary)

    def __len__(self) -> int:
        return len(self.weights)

    def to_matrix(self) -> Float[Tensor, "target source"]:
        """The edges' weights, with a row for each target and a column for each source."""
        matrix = self.weights.new_zeros(len(self.nodes), len(self.nodes))
        return matrix.index_put_((self.targets, self.sources), self.weights)

    def influence(self) -> pd.Series:
        """Each node's influence on the logits, over paths of every length, indexed by its id."""
        return pd.Series(
            self.network.influence.nodes, index=pd.Index(self.nodes["id"]), name="influence", copy=True
        )

    @property
    def replacement_score(self) -> float:
        """Of the influence that starts at an embedding or at an error, the embeddings' share."""
        influence, kinds = self.network.influence.nodes, self.network.kinds
        embeddings, errors = (influence[kinds == kind].sum() for kind in ("embedding", "error"))
        return float(embeddings / (embeddings + errors)) if embeddings + errors else np.nan

    @property
    def completeness_score(self) -> float:
        """The share of a node's input that is not from errors, as a mean weighted by what nodes carry."""
        influence = self.network.influence.nodes
        carried = influence.sum() + self.network.probabilities.sum()
        return float(1 - influence[self.network.kinds == "error"].sum() / carried)

    def prune(self, node_threshold: float = 0.8, edge_threshold: float = 0.98) -> "AttributionGraph":
        """The nodes, and then the edges, that hold these shares of the influence, without dead ends."""
        view = (
            pruning.share("node_threshold", node_threshold),
            pruning.share("edge_threshold", edge_threshold),
        )
        return subgraph(self, pruning.kept_edges(self.network, [view])[0])

    def to_frame(self, limit: int | None = None) -> pd.DataFrame:
        """A row an edge, most influential first: `source`, `target` (node ids), `weight` and `influence`."""
        return describe_edges(
            self, np.argsort(-self.network.influence.edges, kind="stable")[: row_limit(limit)]
        )

    def save(self, path: PathLike, *, format: str = "neuronpedia") -> Path:
        """Write the graph as JSON, to upload to Neuronpedia or with `format="circuit-tracer"` for its viewer.

        The latter also lists it in the folder's `graph-metadata.json`. `load_graph` reads both.
        """
        contents = Contents(**{each.name: getattr(self, each.name) for each in fields(self)})
        return graph_files.write(contents, self.network.influence.nodes, path, format)

    def __repr__(self) -> str:
        return f"AttributionGraph({len(self.nodes):,} nodes, {len(self):,} edges, on {self.prompt!r})"

    @cached_property
    def network(self) -> Network:
        """Its numbers as arrays, for pruning. :meta private:"""
        sources, targets = self.sources.numpy(), self.targets.numpy()
        strengths, probabilities = self.weights.double().abs().numpy(), self.nodes["probability"].to_numpy()
        stages, kinds = stages_of(sources, targets, len(self.nodes)), self.nodes["kind"].to_numpy(dtype=str)
        return Network(sources, targets, strengths, probabilities, stages, kinds)


def load_graph(path: PathLike) -> AttributionGraph:
    """Read a graph that circuit-tracer, Neuronpedia or `AttributionGraph.save` wrote. It needs no model."""
    return AttributionGraph(**graph_files.read(path)._asdict())


def subgraph(graph: AttributionGraph, edges: Int[ndarray, " kept"]) -> AttributionGraph:
    """The graph of these edges, given in order, with their ends and every embedding and logit."""
    sources, targets = graph.sources.numpy()[edges], graph.targets.numpy()[edges]
    kept = np.isin(graph.network.kinds, pruning.ALWAYS_KEPT)
    kept[sources] = kept[targets] = True
    row = kept.cumsum() - 1
    return replace(
        graph,
        nodes=graph.nodes[kept].reset_index(drop=True),
        sources=torch.from_numpy(row[sources]),
        targets=torch.from_numpy(row[targets]),
        weights=torch.from_numpy(graph.weights.numpy()[edges]),
    )


def describe_edges(graph: AttributionGraph, edges: Int[ndarray, " edge"]) -> pd.DataFrame:
    ids = graph.nodes["id"].array
    return pd.DataFrame(
        {
            "source": ids.take(graph.sources.numpy()[edges]),
            "target": ids.take(graph.targets.numpy()[edges]),
            "weight": graph.weights.numpy()[edges].astype(float),
            "influence": graph.network.influence.edges[edges],
        }
    )
