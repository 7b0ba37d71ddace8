"""What a graph's file says that it is a graph of.

The two viewers disagree about `scan`. Neuronpedia takes it for one of its own models. circuit-tracer fetches
the features' examples from it, and keeps the labels that are typed in its viewer under it.
"""

import re
import zlib
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, AliasPath, BaseModel, Field

from circuitbook.graphs.attribution_graph import AttributionGraph
from circuitbook.storage import expanded

# A scan or a slug that Neuronpedia takes, and that a URL holds as it is.
NAME = re.compile(r"[A-Za-z0-9_.-]+")
# Without schema_version 1, Neuronpedia describes the features of some models from a dictionary of its choice.
_NEW: dict[str, Any] = {"transcoder_list": [], "node_threshold": 1.0, "schema_version": 1}
_ON_THE_HUB = re.compile(r"(\w[\w.-]*/[\w.-]+)(?:/+([\w./-]+?))?/*(@.+)?", re.ASCII)
_SOURCE_SETS = {
    ("gemma-2-2b", "mntss/gemma-scope-transcoders"): "gemmascope-transcoder-16k",
    ("gemma-2-2b", "mntss/clt-gemma-2-2b-2.5M"): "clt-hp",
    ("qwen3-4b", "mwhanna/qwen3-4b-transcoders"): "transcoder-hp",
}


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


def is_foreign(graph: AttributionGraph) -> bool:
    """Whether its `scan` is another tool's, which stands for the graph's model."""
    stored = graph._file.get("metadata") or {}
    # Our first files had the model's full name as their scan, and no other mark.
    early = _NEW.items() <= stored.items() and all("circuitbook" in n for n in graph._file["nodes"].values())
    return stored.get("scan") == graph.model and "circuitbook" not in stored and not early


def for_neuronpedia(graph: AttributionGraph, file: Path) -> dict[str, Any]:
    metadata = {"slug": _slug(graph, file)} | _shared(graph)
    if is_foreign(graph):
        return metadata
    if Metadata.model_validate(metadata).model != graph.model or not _is_name(metadata.get("scan")):
        metadata |= {"scan": _model_id(graph.model), "slug": _slug(graph, file)}
    if source_set := _SOURCE_SETS.get((metadata["scan"], _repository(graph.dictionary))):
        metadata.setdefault("feature_details", {"neuronpedia_source_set": source_set})
    return metadata | {"circuitbook": {"model": graph.model}}


def for_circuit_tracer(graph: AttributionGraph, file: Path) -> dict[str, Any]:
    metadata = _shared(graph) | {"slug": file.stem}
    # Older files number their features otherwise than the repositories do.
    if not (scan := _repository(graph.dictionary) if metadata.get("schema_version") == 1 else ""):
        if is_foreign(graph):
            return metadata
        # The viewer looks for such a scan on its own server alone, and so finds nobody else's examples.
        checksum = zlib.crc32(ascii([graph.model, graph.dictionary]).encode())
        scan = f"./{_model_id(graph.model)}-{_words(graph.dictionary) or 'features'}-{checksum:08x}"
    return metadata | {"scan": scan, "circuitbook": {"model": graph.model}}


def _shared(graph: AttributionGraph) -> dict[str, Any]:
    metadata = graph._file.get("metadata") or _NEW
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


def _slug(graph: AttributionGraph, file: Path) -> str:
    """An upload replaces its owner's graph of the same slug, and is refused if the slug is someone else's."""
    names = ascii([file.name, graph.prompt, graph.dictionary]).encode()
    return f"{_words(graph.prompt) or 'graph'}-{zlib.crc32(names + graph.weights.numpy().tobytes()):08x}"


def _words(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:48].rstrip("-")
