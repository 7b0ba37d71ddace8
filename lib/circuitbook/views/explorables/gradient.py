"""Gradient against truth: the metric as one edge goes from patched to clean, beside two estimates of it."""

import math
import re
from collections.abc import Mapping, Sequence

from circuitbook.views.embedding import View
from circuitbook.views.explorables import explorable

_CHANNELS = {"<q>": "query", "<k>": "key", "<v>": "value"}
_KINDS = ("logits", "MLP", *_CHANNELS.values())


def kind_of_receiver(edge: str) -> str:
    """What an edge enters: the logits, an MLP, or a head's query, key or value."""
    return _CHANNELS.get(edge[-3:], "logits" if edge.endswith("logits") else "MLP")


def gradient_against_truth(
    curves: Mapping[str, Sequence[float]],
    eap: Mapping[str, float],
    eap_ig: Mapping[str, float],
    *,
    metric: str = "The metric M",
    roles: Mapping[str, str] | None = None,
) -> View:
    """The reader picks an edge, and slides it. The view opens on the edge that EAP misses by most.

    Args:
        curves: For each edge, the metric at evenly spaced places from its patched value to its clean one.
            All have one length. An edge with a number that is not finite is left out, and counted.
        eap: Each edge's score, on the same prompt and metric. It is drawn as a slope.
        eap_ig: The same, by EAP-IG.
        metric: The label of the vertical axis.
        roles: A few words on any heads, such as {"a9.h9": "name mover"}.
    """
    usable = [
        edge
        for edge, curve in curves.items()
        if len(curve) > 1 and all(map(math.isfinite, [*curve, eap[edge], eap_ig[edge]]))
    ]
    usable.sort(key=lambda edge: _KINDS.index(kind_of_receiver(edge)))
    misses = [abs(curves[edge][-1] - curves[edge][0] - eap[edge]) for edge in usable]
    data = {
        "curves": [
            {
                "name": edge,
                "kind": kind_of_receiver(edge),
                "words": _in_words(edge, roles or {}),
                "real": [round(float(value), 3) for value in curves[edge]],
                "eap": round(float(eap[edge]), 3),
                "ig": round(float(eap_ig[edge]), 3),
            }
            for edge in usable
        ],
        "first": misses.index(max(misses)) if misses else 0,
        "leftOut": len(curves) - len(usable),
        "metric": metric,
    }
    return explorable(
        "Gradient against truth",
        "when does a slope predict a patch?",
        "Slide from patched to clean, and watch where EAP starts to be right. Then compare a straight "
        "curve with a bent one.",
        data,
        "chart.js",
        "gradient.js",
        "gradient.css",
    )


def _in_words(edge: str, roles: Mapping[str, str]) -> str:
    """The rest of a sentence that starts with the edge's name."""

    def part(node: str) -> str:
        if head := re.fullmatch(r"a(\d+)\.h(\d+)", node):
            return f"head {head[2]} of layer {head[1]}" + (f" ({roles[node]})" if node in roles else "")
        return {"input": "the embedding", "logits": "the logits"}.get(node, f"the MLP of layer {node[1:]}")

    sender, receiver = edge.split("->")
    if channel := _CHANNELS.get(receiver[-3:]):
        return f"is what {part(sender)} sends to the {channel} of {part(receiver[:-3])}."
    return f"is what {part(sender)} sends to {part(receiver)}."
