"""Circuits and scores in the JSON of the EAP-IG package, which MIB takes too. See docs/formats.md."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from pydantic import BaseModel, FiniteFloat
from torch import Tensor

from circuitbook.circuits import headers, names, selection
from circuitbook.circuits.graph import Graph
from circuitbook.circuits.origin import UNKNOWN, Origin
from circuitbook.errors import InputError, warn

OURS = "circuitbook"  # the key for what their format lacks; their reader passes over it
RANKING = {"select": "ranking"}  # the rule of a file that scores every edge and selects none


class Contents(NamedTuple):
    """A circuit's fields."""

    graph: Graph
    origin: Origin
    rule: Mapping[str, Any]
    indices: Int[Tensor, " edge"]
    scores: Float[Tensor, " graph_edge"]


class _Config(BaseModel):
    n_layers: int
    n_heads: int
    parallel_attn_mlp: bool = False
    d_model: int = 0  # early versions left it out


class _Node(BaseModel):
    in_graph: bool
    neurons: list[bool] = []


class _Edge(BaseModel):
    in_graph: bool
    score: FiniteFloat | None = None


class _File(BaseModel):
    cfg: _Config
    nodes: dict[str, _Node | bool] = {}  # early versions gave a bare flag
    edges: dict[str, _Edge]


class _Ours(headers.Header):
    rule: dict[str, Any]


def is_eap_ig(content: Any) -> bool:
    return isinstance(content, dict) and "cfg" in content and "format" not in content


def read(content: dict[str, Any]) -> Contents:
    stored = _File.model_validate(content)
    for name, node in stored.nodes.items():
        if isinstance(node, _Node) and node.in_graph and not all(node.neurons):
            raise InputError(
                f"it keeps only some neurons of {name!r}, and Circuitbook's circuits are made of whole "
                "edges. Export a circuit at the level of edges or nodes."
            )
    header = _header(stored.cfg, content.get(OURS))
    listed = names.locate(header.graph, stored.edges)
    edges = stored.edges.values()
    indices = listed[torch.tensor([edge.in_graph for edge in edges], dtype=torch.bool)]
    scores = torch.full((len(header.graph),), torch.nan, dtype=torch.float64)
    # A graph that was never scored holds zeros.
    if header.rule == RANKING or any(edge.score for edge in edges):
        given = [torch.nan if edge.score is None else edge.score for edge in edges]
        scores[listed] = torch.tensor(given, dtype=torch.float64)
    # The edges into the logits add up to the clean metric minus the corrupted one, which should be positive.
    if OURS not in content and scores[-header.graph.n_senders :].sum() < 0:
        warn("This file gives negative scores to the edges that help. Their signs were reversed.")
        return Contents(header.graph, header.origin, header.rule | {"signs": "reversed"}, indices, -scores)
    return Contents(header.graph, header.origin, header.rule, indices, scores)


def is_json(text: bytes) -> bool:
    """As opposed to safetensors, which start with a length in eight bytes that end in zeros."""
    return text[4:8] != bytes(4) and b"{" in text[:64]


def read_scores(text: bytes) -> Contents:
    if not is_eap_ig(content := json.loads(text)):
        raise InputError(
            "it is JSON, but not EAP-IG's. Give what scores.save wrote; cb.load_circuit reads circuits."
        )
    if (contents := read(content)).scores.isnan().any():
        raise InputError("not all of its edges have scores. Read it with cb.load_circuit.")
    return contents


def _header(config: _Config, ours: Any) -> _Ours:
    if ours is not None:
        header = _Ours.model_validate(headers.check_kind(ours, "circuit"))
        if header.graph.spans is not None or _config(header.graph, header.origin) != config:
            raise ValueError(f"its cfg and its {OURS} entry describe different models")
        return header
    # With no prompts to go by, sizes are those on one token. Queries may see a start token, if there is one.
    graph = Graph(config.n_layers, config.n_heads, None, True, (1,), ((1,),), None, config.parallel_attn_mlp)
    origin = Origin(
        model=UNKNOWN,
        revision=None,
        architecture=UNKNOWN,
        d_model=config.d_model,
        start_token=None,
        task=UNKNOWN,
        prompts=0,
        data_hash="",
        reference="corrupted",
        method="imported",
    )
    return _Ours(origin=origin, graph=graph, rule={"select": "imported"})


def _config(graph: Graph, origin: Origin) -> _Config:
    return _Config(
        n_layers=graph.n_layers,
        n_heads=graph.n_heads,
        parallel_attn_mlp=graph.parallel,
        d_model=origin.d_model,
    )


def write(circuit: Contents) -> str:
    """Every edge of the model, since MIB ranks them all by score. One that has no score gets 0."""
    graph, origin, rule, indices, scores = circuit
    if graph.spans is not None:
        raise InputError(
            "EAP-IG's format has no positions, and this circuit has spans. Save circuit.without_positions(), "
            "which is larger, or find a circuit with the method 'eap-ig'."
        )
    every = torch.arange(len(graph))
    edges = (
        names.describe(graph, every)["edge"],
        scores.nan_to_num(0).tolist(),
        torch.isin(every, indices).tolist(),
    )
    used = {*selection.touched_nodes(graph, indices).flatten().tolist(), graph.n_senders}
    nodes = [*names.sender_names(graph), "logits"]
    content = {
        "cfg": _config(graph, origin).model_dump(),
        OURS: headers.header("circuit", origin, graph) | {"rule": dict(rule)},
        "nodes": {name: {"in_graph": index in used} for index, name in enumerate(nodes)},
        "edges": {name: {"score": score, "in_graph": held} for name, score, held in zip(*edges, strict=True)},
    }
    return json.dumps(content) + "\n"
