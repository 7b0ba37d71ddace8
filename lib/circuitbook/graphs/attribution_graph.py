"""The attribution graph of one prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int, Shaped
from numpy import ndarray
from torch import Tensor

from circuitbook.circuits.names import row_limit
from circuitbook.errors import InputError
from circuitbook.graphs import pruning
from circuitbook.graphs.influence import Network, stages_of
from circuitbook.graphs.nodes import completed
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
    _file: Mapping[str, Any] = field(default_factory=dict)  # what else its file held, for saving it again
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
        return pd.Series(self._influence[0], index=pd.Index(self.nodes["id"]), name="influence", copy=True)

    @property
    def replacement_score(self) -> float:
        """Of the influence that starts at an embedding or at an error, the embeddings' share."""
        embeddings, errors = (
            self._influence[0][self._kinds == kind].sum() for kind in ("embedding", "error")
        )
        return float(embeddings / (embeddings + errors)) if embeddings + errors else np.nan

    @property
    def completeness_score(self) -> float:
        """The share of a node's input that is not from errors, as a mean weighted by what nodes carry."""
        influence = self._influence[0]
        carried = influence.sum() + self._network.probabilities.sum()
        return float(1 - influence[self._kinds == "error"].sum() / carried)

    def prune(self, node_threshold: float = 0.8, edge_threshold: float = 0.98) -> "AttributionGraph":
        """The nodes, and then the edges, that hold these shares of the influence, without dead ends."""
        view = (
            pruning.share("node_threshold", node_threshold),
            pruning.share("edge_threshold", edge_threshold),
        )
        return self._only(self._kept_edges([view])[0])

    def to_frame(self, limit: int | None = None) -> pd.DataFrame:
        """A row an edge, most influential first: `source`, `target` (node ids), `weight` and `influence`."""
        return self._describe(np.argsort(-self._influence[1], kind="stable")[: row_limit(limit)])

    def save(self, path: PathLike, *, format: str = "neuronpedia") -> Path:
        """Write the graph as JSON, to upload to Neuronpedia or with `format="circuit-tracer"` for its viewer.

        The latter also lists it in the folder's `graph-metadata.json`. `load_graph` reads both.
        """
        from circuitbook.graphs.files import save_graph  # that module needs this class

        return save_graph(self, path, format)

    def __repr__(self) -> str:
        return f"AttributionGraph({len(self.nodes):,} nodes, {len(self):,} edges, on {self.prompt!r})"

    @cached_property
    def _kinds(self) -> Shaped[ndarray, " node"]:
        return self.nodes["kind"].to_numpy(dtype=str)

    @cached_property
    def _network(self) -> Network:
        sources, targets = self.sources.numpy(), self.targets.numpy()
        strengths, probabilities = self.weights.double().abs().numpy(), self.nodes["probability"].to_numpy()
        return Network(
            sources, targets, strengths, probabilities, stages_of(sources, targets, len(self.nodes))
        )

    @cached_property
    def _influence(self) -> tuple[Float[ndarray, " node"], Float[ndarray, " edge"]]:
        return self._network.influence()

    def _kept_edges(self, views: Sequence[pruning.Thresholds]) -> list[Int[ndarray, " kept"]]:
        return pruning.kept_edges(self._network, self._kinds, self._influence[0], views)

    def _only(self, edges: Int[ndarray, " kept"]) -> "AttributionGraph":
        """The graph of these edges, given in order, with their ends and every embedding and logit."""
        sources, targets = self.sources.numpy()[edges], self.targets.numpy()[edges]
        kept = np.isin(self._kinds, pruning.ALWAYS_KEPT)
        kept[sources] = kept[targets] = True
        row = kept.cumsum() - 1
        return replace(
            self,
            nodes=self.nodes[kept].reset_index(drop=True),
            sources=torch.from_numpy(row[sources]),
            targets=torch.from_numpy(row[targets]),
            weights=torch.from_numpy(self.weights.numpy()[edges]),
        )

    def _describe(self, edges: Int[ndarray, " edge"]) -> pd.DataFrame:
        ids = self.nodes["id"].array
        return pd.DataFrame(
            {
                "source": ids.take(self.sources.numpy()[edges]),
                "target": ids.take(self.targets.numpy()[edges]),
                "weight": self.weights.numpy()[edges].astype(float),
                "influence": self._influence[1][edges],
            }
        )
