"""CIRCUS: the edges that survive the analyst's choices (Parekh, arXiv 2603.00523).

The symbols are those of the notebook circus/consensus.

1. B views each hold a set E_b of the edges of one full graph: an attribution graph, or a model's edges.
2. An edge's stability s(e) is the share of the views that hold it, and C_τ = {e : s(e) ≥ τ}.
3. The core has s = 1, the contingent tier 0.5 ≤ s < 1, and noise is the rest of the views' union.
4. The influence retained by a set of edges is its share of the full graph's edge weight. The paper sums raw
   |weights|, which is `by="weight"` here, and cuts the union by them too.

`ensembles.py` makes the views, which for an attribution graph takes `graphs/pruning.py`.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, Generic

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.special import rel_entr

from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.names import row_limit
from circuitbook.errors import InputError, unknown, warn, whole_number
from circuitbook.graphs.attribution_graph import AttributionGraph
from circuitbook.graphs.pruning import Edges, share
from circuitbook.stability.ensembles import FullGraph, Part, gather
from circuitbook.stability.graph_edges import GraphEdges

TIERS = ("core", "contingent", "noise")


def stability(views: Collection[Edges], n_edges: int) -> Float[ndarray, " e"]:
    """s(e) = (1/B) Σ_b 1[e ∈ E_b]. A view is the numbers of its edges."""
    votes = np.zeros(n_edges)
    for E_b in views:
        votes[E_b] += 1
    return votes / len(views)


def at_least(s: Float[ndarray, " e"], tau: float) -> Edges:
    """C_τ = {e : s(e) ≥ τ}, among the edges that any view holds."""
    # The margin lets 0.28 mean 7 views of 25, whichever way it was rounded.
    return np.flatnonzero((s > 0) & (s >= tau - 1e-10))


def tier(s: Float[ndarray, " e"]) -> ndarray:
    return np.array(TIERS, dtype=object)[(s < 1).astype(int) + (s < 0.5)]


def consensus(
    source: AttributionGraph
    | Iterable[AttributionGraph | Circuit]
    | Mapping[Any, AttributionGraph | Circuit],
    views: int | Iterable[Any] | None = None,
    *,
    match: str | pd.DataFrame | None = None,
) -> "Consensus[Any]":
    """How many of several views hold each edge.

    Args:
        source: An attribution graph; or a list or mapping of circuits, or of graphs of one prompt.
        views: For graphs, a list or mapping of (node threshold, edge threshold) pairs and of parts of the
            graph, or one of the sets 3, 9 and 25. Left out, it is 25 for a single graph, and otherwise each
            graph or circuit is one view.
        match: How to compare views that name their nodes differently. "pool" merges a graph's features by
            layer and position, and a circuit's edges over its spans. A table pairs features off: it has the
            column `layer`, and a column of features for each graph, under that graph's name.
    """
    return Consensus(*gather(source, views, match))


@dataclass(frozen=True, eq=False, repr=False)
class Consensus(Generic[Part]):
    """The stability of each edge that some view holds. `len` counts those edges.

    The sets of edges that it gives are attribution graphs or circuits, as its views are. They hold exactly
    the edges named, dead ends included.
    """

    _full: FullGraph[Part]
    _held: Mapping[str, Edges]

    def __len__(self) -> int:
        return len(self._at(0))

    @cached_property
    def views(self) -> Mapping[str, Part]:
        """What each view holds, by its name."""
        return MappingProxyType({name: self._part(edges, view=name) for name, edges in self._held.items()})

    @property
    def core(self) -> Part:
        """The edges that every view holds."""
        return self.at(1)

    @property
    def union(self) -> Part:
        """The edges that any view holds."""
        return self.at(0)

    @property
    def core_equals(self) -> tuple[str, ...]:
        """The views that are the core itself. If there is one, the others took nothing away from it."""
        size = len(self._at(1))
        return tuple(name for name, edges in self._held.items() if len(edges) == size)

    def at(self, tau: float) -> Part:
        """C_τ: the edges of the union with a stability of at least `tau`."""
        return self._part(self._at(tau), tau=float(tau))

    def rejected(self, tau: float = 0.5) -> Part:
        """The rest of the union. By default that is the noise."""
        return self._part(np.setdiff1d(self._at(0), self._at(tau), assume_unique=True), below=float(tau))

    def alternatives(self, limit: int | None = 10, *, tau: float = 0.5) -> pd.DataFrame:
        """The most influential edges of C_τ outside the core, with the `views` that hold each."""
        edges = np.setdiff1d(self._at(tau), self._at(1), assume_unique=True)
        edges = _strongest(edges, self._full.influence)[: row_limit(limit)]
        names, held = (
            np.array([*self._held]),
            np.array([np.isin(edges, view) for view in self._held.values()]),
        )
        return self._describe(edges).assign(views=[tuple(names[column].tolist()) for column in held.T])

    def retained(self, part: Part, by: str = "influence") -> float:
        """A part's share of the full graph's edge influence, or with `by="weight"` of its raw |weight|."""
        return float(self._shares(by)[self._full.locate(part)].sum())

    def divergence(self, part: Part, by: str = "influence") -> float:
        """KL(full graph ‖ part), in nats, between the logits' shares of what flows into them.

        It is infinite if the part cuts a logit off.
        """
        full, edges, shares = self._graph("divergence"), self._full.locate(part), self._shares(by)
        logits, targets = full.network.kinds == "logit", full.network.targets
        before, kept = (
            np.bincount(targets[some], shares[some], len(logits))[logits] for some in (..., edges)
        )
        return float(rel_entr(before / (before.sum() or 1), kept / (kept.sum() or 1)).sum())

    def cut_union(self, size: int | None = None, by: str = "influence") -> Part:
        """A baseline: the union's strongest edges, as many as the core has unless `size` says otherwise."""
        edges = _strongest(self._at(0), self._shares(by))[: self._size(size)]
        return self._part(np.sort(edges), baseline="cut union", ranked_by=by)

    def random(self, size: int | None = None, seed: int = 0) -> Part:
        """A baseline: random edges of the union, as many as the core has unless `size` says otherwise."""
        seed = whole_number("seed", seed, least=0)
        edges = np.random.default_rng(seed).permutation(self._at(0))[: self._size(size)]
        return self._part(np.sort(edges), baseline="random", seed=seed)

    def boosted(self, node_threshold: float = 0.8, edge_threshold: float = 0.98) -> Part:
        """The core, and what pruning keeps of the graph once the core's edges are zeroed."""
        view = share("node_threshold", node_threshold), share("edge_threshold", edge_threshold)
        core = self._at(1)
        return self._part(np.union1d(core, self._graph("boosted").pruned_without(core, view)))

    def curve(self) -> pd.DataFrame:
        """For each `tau` = 1/B, …, 1: C_τ's `edges`, and its share of the `influence` and `weight`."""
        return self._levels[::-1].cumsum()[::-1].reset_index()

    def tiers(self) -> pd.DataFrame:
        """A row a tier: its `edges`, their `share` of the union, and its `influence` and `weight`."""
        table = self._levels.groupby(tier(self._levels.index.to_numpy())).sum().reindex(TIERS, fill_value=0)
        table.insert(1, "share", table["edges"] / max(len(self), 1))
        return table.rename_axis("tier")

    def to_frame(self, limit: int | None = None) -> pd.DataFrame:
        """A row for each edge of the union, the most stable and then the most influential first.

        The columns are `source` and `target` (for circuits, `edge`), `stability`, `tier`, the signed
        `weight`, and the edge's share of the full graph's `influence`. Circuits add the parts of the names,
        where a crossing edge has its head as the `sender`: a sum by sender counts that head twice.
        """
        edges = _strongest(_strongest(self._at(0), self._full.influence), self._stability)
        return self._describe(edges[: row_limit(limit)])

    def __repr__(self) -> str:
        equal = f", equal to the view {self.core_equals[0]!r}" if self.core_equals else ""
        sizes = f"union of {len(self):,} edges, core of {self._size():,}"
        return f"Consensus({len(self._held)} views, {sizes}{equal})"

    @cached_property
    def _stability(self) -> Float[ndarray, " edge"]:
        return stability(self._held.values(), len(self._full.influence))

    @cached_property
    def _measures(self) -> dict[str, Float[ndarray, " edge"]]:
        totals = {"influence": self._full.influence, "weight": self._full.strengths}
        return {name: values / (values.sum() or 1) for name, values in totals.items()}

    @cached_property
    def _levels(self) -> pd.DataFrame:
        """Totals over the edges of each stability."""
        views = len(self._held)
        weights = {"edges": None, **self._measures}
        votes = np.rint(self._stability * views).astype(int)
        totals = {name: np.bincount(votes, each, views + 1)[1:] for name, each in weights.items()}
        return pd.DataFrame(totals, index=pd.Index(np.arange(1, views + 1) / views, name="tau"))

    def _at(self, tau: float) -> Edges:
        return at_least(self._stability, share("tau", tau))

    def _size(self, size: int | None = None) -> int:
        if size is None:
            return len(self._at(1))
        size = whole_number("size", size, least=0)
        if size > len(self):
            warn(
                f"The union has only {len(self):,} edges, so this baseline is the whole union, and not of "
                f"the {size:,} edges asked for. Add a looser view to get a larger union."
            )
        return size

    def _part(self, edges: Edges, **rule: object) -> Part:
        return self._full.part(edges, {"views": len(self._held), **rule})

    def _shares(self, by: str) -> Float[ndarray, " edge"]:
        if by not in self._measures:
            raise unknown("measure of an edge", by, self._measures)
        return self._measures[by]

    def _graph(self, method: str) -> GraphEdges:
        if not isinstance(self._full, GraphEdges):
            raise InputError(
                f"{method} needs an attribution graph, and these views are circuits. Widen a circuit with "
                "at(tau), and judge it with cb.evaluate."
            )
        return self._full

    def _describe(self, edges: Int[ndarray, " edge"]) -> pd.DataFrame:
        frame, s = self._full.describe(edges), self._stability[edges]
        column = list(frame).index("weight")
        frame.insert(column + 1, "influence", self._shares("influence")[edges])
        frame.insert(column, "tier", pd.Series(tier(s), dtype=str))
        frame.insert(column, "stability", s)
        return frame


def _strongest(edges: Int[ndarray, " edge"], values: ndarray) -> Int[ndarray, " edge"]:
    """Ties keep their order, so that a ranking is the same on every machine."""
    return edges[np.argsort(-values[edges], kind="stable")]
