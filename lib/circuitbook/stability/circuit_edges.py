"""The edges of a model, weighted by the scores that some circuits were cut from."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from numpy import ndarray

from circuitbook.circuits import names
from circuitbook.circuits.circuit import Circuit, carried_over, pooled
from circuitbook.circuits.graph import Graph
from circuitbook.circuits.matching import edge_map
from circuitbook.circuits.origin import Origin
from circuitbook.errors import InputError, warn
from circuitbook.graphs.pruning import Edges


@dataclass(frozen=True, eq=False)
class CircuitEdges:
    """Metrics differ in their units, so an edge's influence is its mean share of a view's total |score|."""

    graph: Graph
    origin: Origin
    scores: Float[ndarray, " edge"]  # the mean over the views that have one, or NaN
    influence: Float[ndarray, " edge"]

    @classmethod
    def of(cls, circuits: Mapping[str, Circuit], *, pool: bool) -> "CircuitEdges":
        first = next(iter(circuits.values()))
        graph = pooled(first.graph) if pool else first.graph
        total, scored, influence = np.zeros((3, len(graph)))
        for name, circuit in circuits.items():
            _check_comparable(name, circuit, first, pool)
            scores = circuit.edge_scores.double().numpy()
            known = ~np.isnan(scores)
            scores = np.where(known, scores, 0)
            if pool:
                by_span = (each[: circuit.graph.n_within].reshape(-1, len(graph)) for each in (scores, known))
                scores, known = next(by_span).sum(0), next(by_span).any(0)
            total, scored = total + scores, scored + known
            influence += np.abs(scores) / (np.abs(scores).sum() or 1) / len(circuits)
        means = np.divide(total, scored, out=np.full(len(graph), np.nan), where=scored > 0)
        return cls(graph, _joint_origin([circuit.origin for circuit in circuits.values()]), means, influence)

    @property
    def strengths(self) -> Float[ndarray, " edge"]:
        return np.abs(np.nan_to_num(self.scores))

    def part(self, edges: Edges, rule: dict[str, object]) -> Circuit:
        rule = {"select": "consensus", **rule, "pruned": False}
        return Circuit(self.graph, self.origin, rule, torch.tensor(edges), torch.from_numpy(self.scores))

    def locate(self, part: Circuit) -> Edges:
        """Without positions, an edge is held if it is held in any span."""
        if not isinstance(part, Circuit):
            raise InputError(f"Expected a Circuit, not a {type(part).__name__}.")
        ours, theirs, edges = self.graph, part.graph, part.indices.numpy()
        if _shape(ours) != _shape(theirs) or ours.spans not in (None, theirs.spans):
            raise InputError(
                f"{part!r} has other layers, heads or spans than the consensus. Give one like its views."
            )
        if ours.spans and (places := edge_map(theirs, ours)) is not None:
            edges = places.numpy()[edges]
        return np.unique(edges if ours.spans else edges[edges < theirs.n_within] % len(ours))

    def describe(self, edges: Int[ndarray, " edge"]) -> pd.DataFrame:
        frame = names.describe(self.graph, torch.tensor(edges))
        frame.insert(1, "weight", self.scores[edges])
        return frame


def in_one_layout(circuits: Mapping[str, Circuit]) -> dict[str, Circuit]:
    """The circuits in the spans of the first. Each other layout is matched, and spoken of, once."""
    first = next(iter(circuits.values()))
    for name, circuit in circuits.items():
        _check_comparable(name, circuit, first, pool=False)
    graphs = {circuit.graph.layout: circuit.graph for circuit in circuits.values()}
    places = {layout: edge_map(graph, first.graph) for layout, graph in graphs.items()}
    return {
        name: carried_over(each, first.graph, places[each.graph.layout]) for name, each in circuits.items()
    }


def _shape(graph: Graph) -> tuple[int, int, bool, bool]:
    return graph.n_layers, graph.n_heads, graph.parallel, graph.has_start


def _check_comparable(name: str, circuit: Circuit, first: Circuit, pool: bool) -> None:
    ours, theirs = (
        (*_shape(each.graph), each.origin.architecture, each.origin.d_model) for each in (first, circuit)
    )
    if ours != theirs:
        raise InputError(
            f"The circuit {name!r} is of another kind of model ({circuit.origin.model}) than the first "
            f"({first.origin.model}), so their edges do not correspond. Give circuits of one model."
        )
    if not pool and circuit.spans != first.spans:
        raise InputError(
            f"The circuit {name!r} has the spans {circuit.spans}, and the first has {first.spans}. Pass "
            'match="pool" to compare them without positions.'
        )


def _joint_origin(origins: list[Origin]) -> Origin:
    if len(models := sorted({origin.model for origin in origins})) > 1:
        warn(f"These circuits were found in different models: {', '.join(models)}. Check that this is meant.")
    # Pruning drops least under a mean or a zero reference, so a view with one of those speaks for all.
    first = min(origins, key=lambda origin: origin.reference == "corrupted")
    varied = [
        name for name in ("metric", "steps", "seed") if len({getattr(each, name) for each in origins}) > 1
    ]
    return first.model_copy(update={"method": "consensus", **dict.fromkeys(varied)})
