"""A circuit: some edges of a graph."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from jaxtyping import Bool, Float, Int
from pydantic import FiniteFloat
from torch import Tensor

from circuitbook.circuits import eap_ig, headers, matching, names, selection
from circuitbook.circuits import nodes as node_sets
from circuitbook.circuits.graph import Graph, graph_for
from circuitbook.circuits.origin import UNKNOWN, Origin, check_same_edges, fit_task, origin_of
from circuitbook.errors import InputError, unknown, warn, whole_number
from circuitbook.models.model import Model
from circuitbook.storage import PathLike, read_bytes, write_atomically
from circuitbook.tasks.spans import START
from circuitbook.tasks.task import Task, check_pairing

FORMATS = ("circuitbook", "eap-ig")
NEAR_IN_SIZE = 0.95


@dataclass(frozen=True, eq=False, repr=False)
class Circuit:
    """A set of edges. `len` counts them, and two circuits are equal if they hold the same ones.

    `a & b`, `a | b` and `a - b` are the edges in both, in either, and in `a` alone. None of them prunes.

    Attributes:
        graph: All the edges that it was chosen from.
        origin: The model, prompts and method behind it.
        rule: How its edges were ranked and cut.
    """

    graph: Graph
    origin: Origin
    rule: Mapping[str, Any]
    # The engine's own
    indices: Int[Tensor, " edge"]
    edge_scores: Float[Tensor, " graph_edge"]  # NaN where there is none

    @classmethod
    def from_edges(cls, model: Model, task: Task, edges: Iterable[str]) -> "Circuit":
        """A circuit of exactly the named edges. It has positions if their names have spans."""
        check_pairing(model, task)
        edges = names.as_list(edges)
        graph = graph_for(model, task, positional=any("@" in str(name) for name in edges))
        indices = names.locate(graph, edges).unique()
        return cls(graph, origin_of(model, task, "given"), {"select": "given"}, indices, _unscored(graph))

    @classmethod
    def from_nodes(cls, model: Model, task: Task, nodes: Iterable[str], *, mlps: bool = False) -> "Circuit":
        """Every edge from the embedding or a listed node to a listed node or the logits.

        It has positions if any name has a span. A head listed at a span attends from there to all earlier
        ones, and reads its keys and values from the nodes that are listed at those.

        Args:
            nodes: Heads and MLPs, everywhere (`a9.h9`, `m0`) or at a span (`a9.h9@to`).
            mlps: Also list every MLP, everywhere.
        """
        check_pairing(model, task)
        listed = node_sets.as_list(nodes) + [f"m{layer}" for layer in range(model.n_layers) if mlps]
        graph = graph_for(model, task, positional=any("@" in name for name in listed))
        indices = node_sets.edges_among(graph, node_sets.locate(graph, listed))
        return cls(graph, origin_of(model, task, "given"), {"select": "nodes"}, indices, _unscored(graph))

    @property
    def spans(self) -> tuple[str, ...] | None:
        """The names of the spans, or None without positions."""
        return self.graph.spans

    @property
    def edges(self) -> list[str]:
        """The edges' names, strongest first."""
        return self.to_frame()["edge"].tolist()

    @property
    def nodes(self) -> list[str]:
        """The heads and MLPs that write along some edge, from the first layer up: `a9.h9`, or `a9.h9@to`."""
        return node_sets.describe(self.graph, node_sets.writers(self.graph, self.indices))

    @cached_property
    def size(self) -> float:
        """Token-level edges, averaged over the prompts that the circuit was found on."""
        return selection.size(self.graph, self.indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Circuit) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        graph = self.graph
        edges = self.indices.sort().values.numpy().tobytes()
        return graph.n_layers, graph.n_heads, graph.parallel, graph.spans, edges

    def __and__(self, other: "Circuit") -> "Circuit":
        return self._combined("intersection", other, torch.logical_and)

    def __or__(self, other: "Circuit") -> "Circuit":
        return self._combined("union", other, torch.logical_or)

    def __sub__(self, other: "Circuit") -> "Circuit":
        return self._combined("difference", other, lambda ours, theirs: ours & ~theirs)

    def overlap(self, other: "Circuit") -> float:
        """Jaccard's index: the edges in both circuits, as a share of those in either. It is 1 if equal."""
        other = self._counterpart(other)
        either = len(self | other)
        return len(self & other) / either if either else 1.0

    def _counterpart(self, other: "Circuit") -> "Circuit":
        """The other circuit in this one's spans."""
        if not isinstance(other, Circuit):
            raise InputError(
                f"Expected a circuit, not a {type(other).__name__}. To take nodes out, use circuit.without."
            )
        check_same_edges((self.origin, self.graph), (other.origin, other.graph))
        return carried_over(other, self.graph, matching.edge_map(other.graph, self.graph))

    def _combined(self, name: str, other: "Circuit", keep: Callable[[Tensor, Tensor], Tensor]) -> "Circuit":
        other = self._counterpart(other)
        rule = {"select": name, "of": [dict(self.rule), dict(other.rule)]}
        scores = self.edge_scores.where(~self.edge_scores.isnan(), other.edge_scores.to(self.edge_scores))
        return replace(
            self, rule=rule, indices=keep(_mask(self), _mask(other)).nonzero()[:, 0], edge_scores=scores
        )

    def without(self, nodes: Iterable[str]) -> "Circuit":
        """Without the edges into and out of these nodes: `a9.h9` everywhere, or `a9.h9@to` at one span."""
        listed = node_sets.as_list(nodes)
        indices = node_sets.without(self.graph, self.indices, node_sets.locate(self.graph, listed))
        return replace(
            self, rule={"select": "without", "nodes": listed, "of": dict(self.rule)}, indices=indices
        )

    def prune(self) -> "Circuit":
        """Without the edges that lie on no path from an embedding to the logits.

        It runs the same under the strict runner, with the kind of reference that it was found with.
        """
        indices = selection.prune(self.graph, self.indices, self.origin.reference)
        return replace(self, rule={**self.rule, "pruned": True}, indices=indices)

    def complement(self) -> "Circuit":
        """Every other edge. Running it knocks this circuit out."""
        outside = (~_mask(self)).nonzero()[:, 0]
        return replace(self, rule={"select": "complement", "of": dict(self.rule)}, indices=outside)

    def with_start_queries(self) -> "Circuit":
        """Also the query edge onto the start token, for each head output that a crossing edge enters.

        PEAP's own search has no such edges, and the strict runner needs them.
        """
        if not self.graph.has_start:
            return self
        frame = names.describe(self.graph, self.indices[self.indices >= self.graph.n_within])
        extra = names.locate(self.graph, frame["sender"] + f"<q>@{START}=>" + frame["target_span"])
        indices = torch.cat([self.indices, extra]).unique()
        return replace(self, rule={**self.rule, "start_queries": True}, indices=indices)

    def without_positions(self) -> "Circuit":
        """Each edge that this circuit holds in any span, at every position, scored by the sum over the spans.

        All attention between positions is then on, so this is another, larger circuit: judge it anew.
        """
        if self.spans is None:
            return self
        graph, within = pooled(self.graph), self.graph.n_within
        by_span = self.edge_scores[:within].view(-1, len(graph))
        scores = by_span.nansum(0).masked_fill(by_span.isnan().all(0), torch.nan)
        indices = (self.indices[self.indices < within] % len(graph)).unique()
        return Circuit(graph, self.origin, {"select": "pooled", "of": dict(self.rule)}, indices, scores)

    def random_like(self, seed: int = 0) -> "Circuit":
        """Random edges of the same graph, as many as fit this circuit's size after pruning.

        The control has at least 95% of that `size`, or there is a warning. Its `len` can be another.
        """
        generator = torch.Generator().manual_seed(whole_number("seed", seed, least=0))
        ranking = torch.randperm(len(self.graph), generator=generator)
        least = NEAR_IN_SIZE * self.size
        indices = selection.filled(self.graph, ranking, least, self.size, self.origin.reference)
        if (reached := selection.size(self.graph, indices)) < least:
            warn(
                f"The random circuit has the size {reached:,.0f}, and this one {self.size:,.0f}, so it is "
                "too weak a control: few connected circuits are so small. Try another seed or a larger size."
            )
        origin = self.origin.model_copy(
            update={"method": "random", "seed": seed, "metric": None, "steps": None}
        )
        rule = {"select": "within", "size": self.size, "ranked_by": "chance", "pruned": True}
        return Circuit(self.graph, origin, rule, indices, _unscored(self.graph))

    def to_frame(self, limit: int | None = None) -> pd.DataFrame:
        """A row an edge, strongest first: `edge`, `score`, the parts of its name, and its `cost`.

        A crossing edge has its head as the `sender`, so a sum by sender counts that head twice.
        `Scores.by_node` counts it once.
        """
        indices = self.indices.sort().values
        order = self.edge_scores[indices].abs().nan_to_num(-1).argsort(descending=True, stable=True)
        indices = indices[order[: names.row_limit(limit)]]
        frame = names.describe(self.graph, indices)
        frame.insert(1, "score", self.edge_scores[indices].double().numpy())
        return frame

    def save(self, path: PathLike, *, format: str = "circuitbook") -> Path:
        """Write the circuit as JSON: Circuitbook's own, or with `format="eap-ig"` that of EAP-IG and MIB."""
        if format not in FORMATS:
            raise unknown("format", format, FORMATS)
        if format == "eap-ig":
            contents = eap_ig.Contents(self.graph, self.origin, self.rule, self.indices, self.edge_scores)
            return write_atomically(path, eap_ig.write(contents), kind=".json")
        frame = self.to_frame()
        scores = [None if math.isnan(score) else score for score in frame["score"].tolist()]
        content = headers.header("circuit", self.origin, self.graph) | {
            "rule": dict(self.rule),
            "edges": dict(zip(frame["edge"].tolist(), scores, strict=True)),
        }
        return write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n", kind=".json")

    def __repr__(self) -> str:
        spans = "no positions" if self.spans is None else f"{len(self.spans)} spans"
        return f"Circuit({len(self):,} edges, size {self.size:,.0f}, {spans}, by {self.origin.method})"


class _CircuitFile(headers.Header):
    rule: dict[str, Any]
    edges: dict[str, FiniteFloat | None]


def load_circuit(path: PathLike, *, model: Model | None = None, task: Task | None = None) -> Circuit:
    """Read what `Circuit.save` wrote, or the JSON of EAP-IG and MIB. It needs no model.

    Args:
        model, task: What the circuit is meant for, which is checked. EAP-IG's files name neither, so until
            you give both, `size` is that on a prompt of one token, and `cb.consensus` takes the circuit
            for one of another model.
    """
    text = read_bytes(path)
    with headers.reading(path, "circuit"):
        if text.startswith(headers.PICKLE_STARTS):
            raise InputError(
                "it is an archive or a pickle, such as EAP-IG's .pt, and opening a pickle can run code. "
                "Export the circuit with Graph.to_json, and load that."
            )
        content = json.loads(text)
        circuit = Circuit(*eap_ig.read(content)) if eap_ig.is_eap_ig(content) else _read(content)
    if circuit.rule.get("select") in ("imported", "ranking") and not len(circuit):
        warn(f"{path} marks no edge as in_graph, so the circuit is empty. cb.load_scores reads its scores.")
    if model is None and task is None:
        return circuit
    if model is None or task is None:
        raise InputError("Give load_circuit both a model and a task, or neither.")
    check_pairing(model, task)
    fit_task(circuit.origin, circuit.graph, model, task)
    if circuit.origin.architecture != UNKNOWN:
        return circuit
    graph, origin = graph_for(model, task, positional=False), origin_of(model, task, "imported")
    return replace(circuit, graph=graph, origin=origin)


def _read(content: Any) -> Circuit:
    stored = _CircuitFile.model_validate(headers.check_kind(content, "circuit"))
    indices, scores = names.locate(stored.graph, stored.edges), _unscored(stored.graph)
    known = [math.nan if score is None else score for score in stored.edges.values()]
    scores[indices] = torch.tensor(known, dtype=scores.dtype)
    return Circuit(headers.with_patterns(stored, scores), stored.origin, stored.rule, indices, scores)


def pooled(graph: Graph) -> Graph:
    """The graph of the same model and prompts without positions."""
    pairs = sum(map(sum, graph.span_pairs))
    return replace(
        graph, spans=None, span_tokens=(sum(graph.span_tokens),), span_pairs=((pairs,),), layout=None
    )


def _mask(circuit: Circuit) -> Bool[Tensor, " graph_edge"]:
    return torch.zeros(len(circuit.graph), dtype=torch.bool).index_fill_(0, circuit.indices, True)


def _unscored(graph: Graph) -> Float[Tensor, " graph_edge"]:
    return torch.full((len(graph),), torch.nan, dtype=torch.float64)


def carried_over(circuit: Circuit, graph: Graph, places: Int[Tensor, " graph_edge"] | None) -> Circuit:
    if places is None:
        return replace(circuit, graph=graph)
    scores = matching.moved_scores(circuit.edge_scores, places)
    return replace(circuit, graph=graph, indices=places[circuit.indices].unique(), edge_scores=scores)
