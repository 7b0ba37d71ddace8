"""Attribution graphs in the JSON of circuit-tracer and Neuronpedia. docs/consensus.md has the format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, FiniteFloat

from circuitbook.circuits.headers import FORMAT_VERSION, PICKLE_STARTS, check_version, reading
from circuitbook.errors import InputError, unknown
from circuitbook.graphs import annotations, links, metadata, records
from circuitbook.graphs.metadata import Contents, Metadata
from circuitbook.storage import PathLike, expanded, read_bytes, write_atomically

FORMAT = "circuitbook.graph"
VIEWERS = ("neuronpedia", "circuit-tracer")


@dataclass(slots=True)
class _Link:
    source: str
    target: str
    weight: FiniteFloat


class _GraphFile(BaseModel):
    nodes: list[records.Node]
    links: list[_Link]
    metadata: Metadata = Metadata()
    error_links: dict[str, list[str]] = {}


def read(path: PathLike) -> Contents:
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
    return Contents(
        nodes.iloc[order].reset_index(drop=True),
        torch.from_numpy(row[sources[edges]]),
        torch.from_numpy(row[targets[edges]]),
        torch.tensor([link.weight for link in stored.links], dtype=torch.float64)[edges],
        prompt=stored.metadata.prompt,
        tokens=tuple(stored.metadata.prompt_tokens),
        model=stored.metadata.model,
        dictionary=stored.metadata.dictionary or "",
        file_content=content | {"nodes": dict(zip(ids, content["nodes"], strict=True)), "links": annotated},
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


def write(graph: Contents, influence: np.ndarray, path: PathLike, viewer: str) -> Path:
    if viewer not in VIEWERS:
        raise unknown("format", viewer, VIEWERS)
    file = expanded(path)
    if viewer == "neuronpedia":
        _write(
            graph,
            influence,
            path,
            metadata.for_neuronpedia(graph, file),
            as_it_came=metadata.is_foreign(graph),
        )
    else:
        metadata.check_name(file)
        _write(graph, influence, path, about := metadata.for_circuit_tracer(graph, file), as_it_came=False)
        metadata.add_to_listing(file, about)
    return file


def _write(
    graph: Contents, influence: np.ndarray, path: PathLike, about: dict[str, Any], *, as_it_came: bool
) -> None:
    loaded = graph.file_content.get("nodes", {})
    stored = graph.file_content if as_it_came else annotations.for_either_viewer(graph.file_content)
    labels = annotations.read(stored).labels
    stale = records.relabelled_keys(graph.nodes, loaded, labels)
    labels = {key: label for key, label in labels.items() if key not in stale}
    nodes = records.records_of(graph.nodes, influence, loaded, labels)
    ids, names = graph.nodes["id"].tolist(), [node["node_id"] for node in nodes]
    # Nodes go back to their places in the file, and links follow them, as the front ends expect.
    place = {name: row for row, name in enumerate(dict.fromkeys([*loaded, *ids]))}
    places = np.array([place[name] for name in ids])
    sources, targets = graph.sources.numpy(), graph.targets.numpy()
    order = np.lexsort((places[sources], places[targets]))
    edges = zip(*(each[order].tolist() for each in (sources, targets, graph.weights.numpy())), strict=True)

    annotated, written = graph.file_content.get("links", {}), []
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
        **stored,
        "qParams": annotations.written(stored, groups, stale),
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "metadata": about,
        "error_links": error_links,
        "nodes": [nodes[row] for row in places.argsort()],
        "links": written,
    }
    write_atomically(path, json.dumps(content, separators=(",", ":")) + "\n", kind=".json")
