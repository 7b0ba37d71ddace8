"""Figures and interactive views. They show results, and compute none."""

from typing import TYPE_CHECKING

from circuitbook.views.attention_view import attention
from circuitbook.views.circuit_view import circuit
from circuitbook.views.consensus_view import consensus
from circuitbook.views.embedding import View
from circuitbook.views.graph_view import graph
from circuitbook.views.mechanism_view import mechanism
from circuitbook.views.palette import HELPS, HURTS, NEUTRAL, TIERS, style
from circuitbook.views.palette import signed_colormap as _signed_colormap

if TYPE_CHECKING:
    from matplotlib.colors import Colormap

    SIGNED: Colormap

__all__ = [
    "HELPS",
    "HURTS",
    "NEUTRAL",
    "SIGNED",
    "TIERS",
    "View",
    "attention",
    "circuit",
    "consensus",
    "graph",
    "mechanism",
    "style",
]


def __getattr__(name: str) -> "Colormap":
    if name == "SIGNED":  # made on first use, since it needs matplotlib
        return _signed_colormap()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
