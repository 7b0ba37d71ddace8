"""What a graph's file, and the list of its folder's graphs, say that it is a graph of.

The two viewers disagree about `scan`. Neuronpedia takes it for one of its own models. circuit-tracer fetches
the features' examples from it, and keeps the labels that are typed in its viewer under it.
"""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import AliasChoices, AliasPath, BaseModel, Field
from torch import Tensor

from circuitbook.errors import InputError
from circuitbook.folders import locked
from circuitbook.storage import expanded, read_bytes, write_atomically

# A scan or a slug that Neuronpedia takes, and that a URL holds as it is.
NAME = re.compile(r"[A-Za-z0-9_.-]+")
LISTING = "graph-metadata.json"  # the list of a folder's graphs, from which circuit-tracer's viewer starts
# Without schema_version 1, Neuronpedia describes the features of some models from a dictionary of its choice.
_NEW: dict[str, Any] = {"transcoder_list": [], "node_threshold": 1.0, "schema_version": 1}
_ON_THE_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:/+([\w./-]+?))?/*(@.+)?", re.ASCII)
_SOURCE_SETS = {
    ("gemma-2-2b", "mntss/gemma-scope-transcoders"): "gemmascope-transcoder-16k",
    ("gemma-2-2b", "mntss/clt-gemma-2-2b-2.5M"): "clt-hp",
    ("qwen3-4b", "mwhanna/qwen3-4b-transcoders"): "transcoder-hp",
}


class Contents(NamedTuple):
    """What a file holds: the fields of an `AttributionGraph`."""

    nodes: pd.DataFrame
    sources: Tensor
    targets: Tensor
    weights: Tensor
    prompt: str
    tokens: tuple[str, ...]
    model: str
    dictionary: str
    file_content: Mapping[str, Any]
    groups: Mapping[str, Sequence[str]]


class Metadata(BaseModel):
    """The fields that we read."""

    model: str = Field(default="", validation_alias=AliasChoices(AliasPath("circuitbook", "model"), "scan"))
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


def is_foreign(graph: Contents) -> bool:
    """Whether its `scan` is another tool's, which stands for the graph's model."""
    stored = graph.file_content.get("metadata") or {}
    # Our first files had the model's full name as their scan, and no other mark.
    early = _NEW.items() <= stored.items() and all(
        "circuitbook" in n for n in graph.file_content["nodes"].values()
    )
    return stored.get("scan") == graph.model and "circuitbook" not in stored and not early


def for_neuronpedia(graph: Contents, file: Path) -> dict[str, Any]:
    metadata = {"slug": _slug(graph, file)} | _shared(graph)
    if is_foreign(graph):
        return metadata
    if Metadata.model_validate(metadata).model != graph.model or not _is_name(metadata.get("scan")):
        metadata |= {"scan": _model_id(graph.model), "slug": _slug(graph, file)}
    if source_set := _SOURCE_SETS.get((metadata["scan"], _repository(graph.dictionary))):
        metadata.setdefault("feature_details", {"neuronpedia_source_set": source_set})
    return metadata | {"circuitbook": {"model": graph.model}}


def for_circuit_tracer(graph: Contents, file: Path) -> dict[str, Any]:
    metadata = _shared(graph) | {"slug": file.stem}
    # Older files number their features otherwise than the repositories do.
    if not (scan := _repository(graph.dictionary) if metadata.get("schema_version") == 1 else ""):
        if is_foreign(graph):
            return metadata
        # The viewer looks for such a scan on its own server alone, and so finds nobody else's examples.
        checksum = zlib.crc32(ascii([graph.model, graph.dictionary]).encode())
        scan = f"./{_model_id(graph.model)}-{_words(graph.dictionary) or 'features'}-{checksum:08x}"
    return metadata | {"scan": scan, "circuitbook": {"model": graph.model}}


def _shared(graph: Contents) -> dict[str, Any]:
    metadata = graph.file_content.get("metadata") or _NEW
    if graph.dictionary and graph.dictionary != Metadata.model_validate(metadata).dictionary:
        metadata = metadata | {"info": (metadata.get("info") or {}) | {"transcoder_set": graph.dictionary}}
    return metadata | {"prompt": graph.prompt, "prompt_tokens": graph.tokens}


def _is_name(value: object) -> bool:
    return isinstance(value, str) and NAME.fullmatch(value) is not None


def _model_id(model: str) -> str:
    """What Neuronpedia calls a model of the hub. A name with no owner is taken for such an id already."""
    if model in ("gpt2", "openai-community/gpt2"):
        return "gpt2-small"
    if _is_name(model):
        return model
    name = re.split(r"[/\\]", model.rstrip("/\\"))[-1].lower()
    name = re.sub(r"^llama-(?=3\.)", "llama", re.sub(r"-instruct$", "-it", name))
    return "-".join(NAME.findall(name)) or "model"


def _repository(dictionary: str) -> str:
    """Transcoders on the hub, as circuit-tracer spells them. As in loading, a folder here comes first."""
    if not (found := _ON_THE_HUB.fullmatch(dictionary)) or expanded(dictionary).is_dir():
        return ""
    return "//".join(filter(None, found.group(1, 2))) + (found[3] or "")


def _slug(graph: Contents, file: Path) -> str:
    """An upload replaces its owner's graph of the same slug, and is refused if the slug is someone else's."""
    names = ascii([file.name, graph.prompt, graph.dictionary]).encode()
    return f"{_words(graph.prompt) or 'graph'}-{zlib.crc32(names + graph.weights.numpy().tobytes()):08x}"


def _words(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:48].rstrip("-")


def check_name(file: Path) -> None:
    if file.suffix != ".json" or not NAME.fullmatch(file.name) or file.name.lower() == LISTING:
        raise InputError(
            f"circuit-tracer's viewer cannot open a graph named {file.name!r}. Use letters from a to z, "
            f"digits, - and _, end the name in .json, and leave {LISTING} to the list of graphs."
        )


def add_to_listing(file: Path, metadata: dict[str, Any]) -> None:
    """List the graph that was saved as `file`. All else that the list holds stays as it is."""
    path = file.with_name(LISTING)
    with locked(path.parent, f".{LISTING}.lock"):  # the runs of a sweep may share the folder
        try:
            content = json.loads(read_bytes(path)) if path.exists() else {"graphs": []}
            slugs = [entry["slug"] for entry in content["graphs"]]
            if metadata["slug"] in slugs:
                entry = content["graphs"][slugs.index(metadata["slug"])]
                entry.pop("node_threshold", None)  # the viewer would prune the new graph by the old one's
                entry.update(metadata)
            else:
                content["graphs"].append(metadata)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{file} is saved, but the viewer will not list it: {path} is not a list of graphs that can "
                "be read, so it was left alone. Mend it or move it away, and save again."
            ) from None
        write_atomically(path, json.dumps(content, indent=2) + "\n")
