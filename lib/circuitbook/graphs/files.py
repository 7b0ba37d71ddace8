"""Attribution graphs in the JSON of circuit-tracer and Neuronpedia. docs/consensus.md has the format."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import AliasChoices, AliasPath, BaseModel, Field, FiniteFloat

from circuitbook.circuits.files import FORMAT_VERSION, PICKLE_STARTS, check_version, reading
from circuitbook.errors import InputError
from circuitbook.graphs import annotations, links, records
from circuitbook.graphs.attribution_graph import AttributionGraph
from circuitbook.storage import PathLike, read_bytes, write_atomically

FORMAT = "circuitbook.graph"


@dataclass(slots=True)
class _Link:
    source: str
    target: str
    weight: FiniteFloat


class _Metadata(BaseModel):
    scan: str = ""
    prompt: str = ""
    prompt_tokens: list[str] = []
    dictionary: str | None = Field(
        default=None,
        validation_alias=AliasChoices(
            AliasPath("info", "transcoder_set"),
            AliasPath("info", "neuronpedia_source_set"),
            AliasPath("feature_details", "neuronpedia_source_set"),
        ),
    )


class _GraphFile(BaseModel):
    nodes: list[records.Node]
    links: list[_Link]
    metadata: _Metadata = _Metadata()
    error_links: dict[str, list[str]] = {}


def load_graph(path: PathLike) -> AttributionGraph:
    """Read a graph that circuit-tracer, Neuronpedia or `AttributionGraph.save` wrote. It needs no model."""
    text = read_bytes(path)
    with reading(path, "graph"):
        content = _parse(text)
        stored = _GraphFile.model_validate(content)
        labels, groups, odd = annotations.read(content)
        nodes = records.table_of(stored.nodes, stored.error_links, labels)
        sources, targets = links.join(
            nodes,
            [node.node_id for node in stored.nodes],
            [link.source for link in stored.links],
            [link.target for link in stored.links],
            stored.error_links,
        )
        order = links.topological_order(nodes, sources, targets)
    annotations.report(odd)
    ids, row = nodes["id"].tolist(), order.argsort()
    edges = np.lexsort((row[sources], row[targets]))
    annotated = {
        (ids[source], ids[target]): link
        for source, target, link in zip(sources.tolist(), targets.tolist(), content["links"], strict=True)
        if len(link) > len(_Link.__annotations__)
    }
    return AttributionGraph(
        nodes.iloc[order].reset_index(drop=True),
        torch.from_numpy(row[sources[edges]]),
        torch.from_numpy(row[targets[edges]]),
        torch.tensor([link.weight for link in stored.links], dtype=torch.float64)[edges],
        prompt=stored.metadata.prompt,
        tokens=tuple(stored.metadata.prompt_tokens),
        model=stored.metadata.scan,
        dictionary=stored.metadata.dictionary or "",
        _file=content | {"nodes": dict(zip(ids, content["nodes"], strict=True)), "links": annotated},
        groups=groups,
    )


def _parse(text: bytes) -> dict[str, Any]:
    if text.startswith(PICKLE_STARTS):
        raise InputError(
            "it is an archive or a pickle, such as circuit-tracer's .pt, and opening a pickle can run code. "
            "Export the graph as JSON with circuit_tracer.utils.create_graph_files, and load that."
        )
    content = json.loads(text)
    if not isinstance(content, dict) or not {"nodes", "links"} <= content.keys():
        raise InputError(
            "it has no nodes and links, so it is not an attribution graph. Give the JSON that "
            "circuit-tracer, Neuronpedia or graph.save wrote. cb.load_circuit reads circuits."
        )
    if content.get("format") == FORMAT:
        check_version(content)
    return content


def save_graph(graph: AttributionGraph, path: PathLike) -> Path:
    loaded = graph._file.get("nodes", {})
    labels = annotations.read(graph._file).labels
    stale = records.relabelled_keys(graph.nodes, loaded, labels)
    labels = {key: label for key, label in labels.items() if key not in stale}
    nodes = records.records_of(graph.nodes, graph._influence[0], loaded, labels)
    ids, names = graph.nodes["id"].tolist(), [node["node_id"] for node in nodes]
    # Nodes go back to their places in the file, and links follow them, as the front ends expect.
    place = {name: row for row, name in enumerate(dict.fromkeys([*loaded, *ids]))}
    places = np.array([place[name] for name in ids])
    sources, targets = graph.sources.numpy(), graph.targets.numpy()
    order = np.lexsort((places[sources], places[targets]))
    edges = zip(*(each[order].tolist() for each in (sources, targets, graph.weights.numpy())), strict=True)

    annotated, written = graph._file.get("links", {}), []
    error_links: dict[str, list[str]] = {
        name: [] for ours, name in zip(ids, names, strict=True) if ours != name
    }
    for source, target, weight in edges:
        link = {"source": names[source], "target": names[target], "weight": weight}
        written.append(annotated.get((ids[source], ids[target]), {}) | link)
        if ids[source] != names[source]:
            error_links[names[source]].append(names[target])
    groups = {name: tuple(members) for name, members in graph.groups.items()}
    content = {
        **graph._file,
        "qParams": annotations.written(graph._file, groups, stale),
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "metadata": _metadata(graph),
        "error_links": error_links,
        "nodes": [nodes[row] for row in places.argsort()],
        "links": written,
    }
    return write_atomically(path, json.dumps(content, separators=(",", ":")) + "\n", kind=".json")


def _metadata(graph: AttributionGraph) -> dict[str, Any]:
    slug = "-".join(re.findall(r"[a-z0-9]+", graph.prompt.lower()))[:60] or "graph"
    metadata = graph._file.get("metadata") or {
        "transcoder_list": [],
        "node_threshold": 1.0,
        "schema_version": 1,
    }
    if graph.dictionary and graph.dictionary != _Metadata.model_validate(metadata).dictionary:
        metadata = metadata | {"info": (metadata.get("info") or {}) | {"transcoder_set": graph.dictionary}}
    return {
        "slug": slug,
        **metadata,
        "scan": graph.model,
        "prompt": graph.prompt,
        "prompt_tokens": graph.tokens,
    }
