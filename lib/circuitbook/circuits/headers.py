"""The header that files of circuits and of scores share, and the checks on reading one."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import compress
from typing import Any, Self

from jaxtyping import Float
from pydantic import BaseModel, ValidationError, model_validator
from safetensors import SafetensorError
from torch import Tensor

from circuitbook.circuits.graph import Graph
from circuitbook.circuits.origin import Origin
from circuitbook.errors import InputError
from circuitbook.schema.layouts import recovered
from circuitbook.storage import PathLike
from circuitbook.tasks.spans import Layout, check_names, is_by_token, own_names

FORMAT_VERSION = 1
PICKLE_STARTS = (b"PK\x03\x04", b"\x80")  # torch.save's archive, and a bare pickle
MOST_LAYERS, MOST_HEADS = 256, 10_000  # above any model's; a damaged count could exhaust the memory


class Header(BaseModel):
    origin: Origin
    graph: Graph

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        graph = self.graph
        check_names(graph.spans or ())
        lists = [graph.span_tokens, graph.span_pairs, *graph.span_pairs]
        if graph.spans == () or {len(each) for each in lists} != {len(graph.spans or [None])}:
            raise ValueError("its spans and their sizes do not match")
        if not all(
            0 <= size < math.inf for sizes in (graph.span_tokens, *graph.span_pairs) for size in sizes
        ):
            raise ValueError("a span has an impossible size")
        if graph.layout and not _fits(graph.layout, own_names(graph.spans or ())):
            raise ValueError("its alignment does not match its spans")
        if not (1 <= graph.n_layers <= MOST_LAYERS and 1 <= graph.n_layers * graph.n_heads <= MOST_HEADS):
            raise ValueError("it has an impossible number of layers or heads")
        return self


def _fits(layout: Layout, names: tuple[str, ...]) -> bool:
    anchors, spans = list(layout.anchors), len(names)
    return (
        anchors == sorted(set(anchors).intersection(range(len(layout.profile))))
        and len(layout.gaps) == len(anchors) + 1
        and len(anchors) + sum(layout.gaps) + 1 == spans > 1
        and (len(layout.profile) == len(anchors) == spans - 1 or not is_by_token(names))
        and len(layout.example) in (0, spans)
        and all(0 <= span < spans for pattern in layout.patterns for span in pattern)
    )


def with_patterns(stored: Header, scores: Float[Tensor, " edge"]) -> Graph:
    """The graph, with what the scores tell of the prompts if an early file does not record it.

    An edge from the embedding scores exactly zero in a span where no pair differs.
    """
    graph, origin = stored.graph, stored.origin
    if graph.spans is None:
        return graph
    differing = []
    if origin.reference == "corrupted" and origin.method in ("peap", "peap-ig", "consensus"):
        embedded = scores[: graph.n_within].view(graph.n_spans, -1)[:, graph.connections[:, 1] == 0]
        differing = list(compress(graph.spans, embedded.nan_to_num(0).ne(0).any(1).tolist()))
    return replace(graph, layout=recovered(graph.spans, graph.layout, differing))


def header(kind: str, origin: Origin, graph: Graph) -> dict[str, Any]:
    return {
        "format": f"circuitbook.{kind}",
        "format_version": FORMAT_VERSION,
        "origin": origin.model_dump(),
        "graph": asdict(graph),
    }


def parse(text: str | bytes, kind: str) -> dict[str, Any]:
    """The JSON of a file, once it is known to be of this kind and of a version that we read."""
    return check_kind(json.loads(text), kind)


def check_kind(content: Any, kind: str) -> dict[str, Any]:
    if not isinstance(content, dict) or content.get("format") != f"circuitbook.{kind}":
        raise InputError(f"it is not a Circuitbook {kind} file. Give one that {kind}.save wrote.")
    check_version(content)
    return content


def check_version(content: dict[str, Any]) -> None:
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"its format version, {version}, is newer than this Circuitbook reads ({FORMAT_VERSION}). "
            "Upgrade Circuitbook."
        )
    if version != FORMAT_VERSION:
        raise ValueError("it has no format version")


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[None]:
    """Whatever is wrong with a file becomes one message that names it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"Cannot load {path}: it is not UTF-8 text, so it is damaged or not a {kind} file, or an editor "
            "saved it in another encoding. Copy it again, or save it as UTF-8."
        ) from None
    except (ValueError, KeyError, RecursionError, SafetensorError) as error:
        cause = str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = " ".join([".".join(map(str, first["loc"])), first["msg"]]).strip()
        raise InputError(
            f"Cannot load {path}: it is cut off, damaged or not a {kind} file ({cause}). "
            "Copy or save it again."
        ) from None
