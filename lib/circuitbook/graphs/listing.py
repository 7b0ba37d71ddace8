"""graph-metadata.json, the list of a folder's graphs from which circuit-tracer's viewer starts."""

import json
from pathlib import Path
from typing import Any

from circuitbook.errors import InputError
from circuitbook.graphs.metadata import NAME
from circuitbook.locks import locked
from circuitbook.storage import read_bytes, write_atomically

LISTING = "graph-metadata.json"


def check_name(file: Path) -> None:
    if file.suffix != ".json" or not NAME.fullmatch(file.name) or file.name.lower() == LISTING:
        raise InputError(
            f"circuit-tracer's viewer cannot open a graph named {file.name!r}. Use letters from a to z, "
            f"digits, - and _, end the name in .json, and leave {LISTING} to the list of graphs."
        )


def add(file: Path, metadata: dict[str, Any]) -> None:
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
