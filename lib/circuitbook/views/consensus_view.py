"""A consensus drawn as its graph or circuit is, with tiers for colours and a slider for τ."""

from functools import partial
from typing import TYPE_CHECKING, Any

from circuitbook.errors import InputError
from circuitbook.views.circuit_view import circuit_data
from circuitbook.views.drawing import ASSETS, counted, first_shown, tones
from circuitbook.views.embedding import View
from circuitbook.views.graph_picture import graph_picture
from circuitbook.views.graph_view import MAX_EDGES, graph_data, held_edges
from circuitbook.views.palette import TIERS

if TYPE_CHECKING:
    import pandas as pd

    from circuitbook.stability.consensus import Consensus
    from circuitbook.tasks.task import Task

_TONES = tones(
    ("core", "core: in every view", TIERS["core"]),
    ("contingent", "contingent: in half or more", TIERS["contingent"]),
    ("noise", "noise: in fewer", TIERS["noise"]),
)


def consensus(
    consensus: "Consensus[Any]",
    *,
    title: str | None = None,
    edges: int | None = None,
    tau: float = 0.0,
    task: "Task | None" = None,
) -> View:
    """Draw the views' union, coloured by tier.

    Args:
        consensus: as from `cb.consensus(graph)` or `cb.consensus(circuits)`.
        title: a heading above the view.
        edges: how many edges show at first with τ at its lowest. A slider changes it.
        tau: the least stability that shows at first. A slider changes it.
        task: for circuits with spans, prompts that give example words.
    """
    if not all(hasattr(consensus, name) for name in ("to_frame", "union", "curve")):
        raise InputError(
            f"views.consensus draws a Consensus, but got a {type(consensus).__name__}. "
            "Make one with cb.consensus(graph) or cb.consensus(circuits)."
        )
    first, curve, union = first_shown(edges), consensus.curve(), consensus.union
    consensus.at(tau)  # refuses a τ that is not a share
    frame, views = _in_turns(consensus.to_frame()), len(curve)
    hint = "The tiers take turns to have their strongest edges drawn."
    if "edge" in frame:
        frame = frame.head(MAX_EDGES)
        data = circuit_data(union, frame.rename(columns={"weight": "score"}), task)
        data["hint"] = hint
    else:
        frame = held_edges(union, frame)
        data = graph_data(union, frame, hint)
    holders = [round(stability * views) for stability in frame["stability"]]
    notes = [
        ", ".join(filter(None, [note, f"in {held} of {counted(views, 'view')}"]))
        for note, held in zip(data["edges"]["note"], holders, strict=True)
    ]
    steps = [
        f"τ = {step.tau:.2f}: {counted(step.edges, 'edge')}"
        + (f", {step.influence:.0%} of the influence" if step.influence > 0 else "")
        for step in curve.itertuples()
    ]
    data["edges"] |= {"tone": frame["tier"].tolist(), "level": [held - 1 for held in holders], "note": notes}
    data |= {
        "tones": _TONES,
        "levels": {"label": "τ", "steps": steps, "first": int((curve["tau"] < tau - 1e-9).sum())},
        "shown": min(first, len(frame)),
        "total": len(consensus),
        "empty": "No view holds an edge.",
        "file": "consensus.svg",
    }
    summary = f"consensus of {counted(views, 'view')}"
    return View(summary, title, data, ASSETS, picture=partial(graph_picture, data, title))


def _in_turns(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Tiers take turns to add an edge, and so do the stabilities within a tier.

    The strongest edges overall would all be in the core, and τ would seem to change nothing.
    """
    for group in ("stability", "tier"):
        frame = frame.iloc[frame.groupby(group).cumcount().to_numpy().argsort(kind="stable")]
    return frame
