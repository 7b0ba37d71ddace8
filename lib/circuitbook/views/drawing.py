"""What the views of circuits, attribution graphs and consensus share."""

import math
import operator
from typing import Any

from circuitbook.errors import InputError
from circuitbook.views.palette import ON_DARK

FIRST_EDGES = 100
ASSETS = (
    "graph.css",
    "graph_model.js",
    "graph_layout.js",
    "graph_routes.js",
    "graph_drawing.js",
    "graph_export.js",
    "graph_details.js",
    "graph_controls.js",
    "graph_interaction.js",
)


def first_shown(edges: Any) -> int:
    if edges is None:
        return FIRST_EDGES
    if isinstance(edges, bool) or not hasattr(edges, "__index__") or edges < 1:
        raise InputError(f"edges is how many edges show at first: pass a whole number from 1, not {edges!r}.")
    return operator.index(edges)


def tones(*styles: tuple[str, str, str]) -> dict[str, dict[str, str]]:
    """From each tone's key, label and colour."""
    return {
        tone: {"label": label, "light": colour, "dark": ON_DARK[colour]} for tone, label, colour in styles
    }


def rounded(score: float) -> float | None:
    return float(f"{score:.4g}") if math.isfinite(score) else None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
