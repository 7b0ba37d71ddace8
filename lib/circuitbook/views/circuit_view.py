"""A circuit as the nodes and edges that the graph scripts draw. docs/views.md gives the format."""

from functools import partial
from typing import TYPE_CHECKING, Any

from circuitbook.errors import InputError
from circuitbook.views.drawing import ASSETS, counted, first_shown, rounded, tones
from circuitbook.views.embedding import View
from circuitbook.views.graph_picture import graph_picture
from circuitbook.views.palette import HELPS, HURTS, NEUTRAL
from circuitbook.views.paths import complete_paths

if TYPE_CHECKING:
    import pandas as pd

    from circuitbook.circuits.circuit import Circuit
    from circuitbook.tasks.task import Task

MAX_EDGES = 2000  # more cannot be read, and would swell the notebook

_TONES = tones(
    ("+", "helps the metric", HELPS),
    ("-", "hurts it", HURTS),
    ("0", "no effect", NEUTRAL),
    ("?", "no score", NEUTRAL),
)
_UNSIGNED_TONES = _TONES | tones(("+", "matters (these scores have no sign)", HELPS))
_CHANNELS = {
    "q": {"label": "query", "dash": "dotted", "side": -1},
    "k": {"label": "key", "dash": "dashed", "side": 0},
    "v": {"label": "value", "dash": "solid", "side": 1},
    "": {"label": "", "dash": "solid", "side": 0},
}
_KINDS = {
    "head": {"label": "head (layer.head)", "shape": "pill"},
    "source": {"label": "head only reads here", "shape": "ghost"},
    "mlp": {"label": "MLP", "shape": "box"},
    "end": {"label": "", "shape": "solid"},
}

Place = tuple[str, str]  # a component's name, and its span


def circuit(
    circuit: "Circuit", *, title: str | None = None, edges: int | None = None, task: "Task | None" = None
) -> View:
    """Draw a circuit with its layers up, and its spans (or else its heads) across.

    Args:
        circuit: as from `scores.top(300)` or `cb.load_circuit(path)`.
        title: a heading above the view.
        edges: how many of the strongest edges show at first. The view's slider changes it. The weaker
            edges that connect them to the input and the logits show too.
        task: prompts with the circuit's spans. The words of one of them stand under the spans' names.
    """
    if not all(hasattr(circuit, name) for name in ("to_frame", "spans", "graph", "size")):
        raise InputError(
            f"views.circuit draws a Circuit, but got a {type(circuit).__name__}. "
            "Select one from scores, as in scores.top(300), or read one with cb.load_circuit(path)."
        )
    first = first_shown(edges)
    frame = circuit.to_frame(limit=MAX_EDGES)
    data = circuit_data(circuit, frame, task)
    data["edges"]["needed"], path = complete_paths(data)
    data |= {
        "path": [data["edges"]["name"][edge] for edge in path],
        "shown": min(first, len(frame)),
        "total": len(circuit),
        "empty": "This circuit has no edges.",
        "file": "circuit.svg",
    }
    origin = getattr(circuit, "origin", None)
    if origin and not origin.signed:
        data |= {"tones": _UNSIGNED_TONES, "unsigned": True}
    summary = f"circuit of {counted(len(circuit), 'edge')}"
    return View(summary, title, data, ASSETS, picture=partial(graph_picture, data, title))


def circuit_data(circuit: "Circuit", frame: "pd.DataFrame", task: "Task | None" = None) -> dict[str, Any]:
    """The drawing of some of a circuit's edges, given as rows of its frame."""
    links, spans = list(frame.itertuples(index=False)), circuit.spans
    n_layers, n_heads = circuit.graph.n_layers, circuit.graph.n_heads
    rows = ["input", *(f"{part} {layer}" for layer in range(n_layers) for part in ("attn", "MLP")), "logits"]
    if spans is None:  # the MLPs, the input and the logits form a spine between the heads
        columns = [f"h{head}" for head in range(n_heads)]
        columns.insert(half := n_heads // 2, "")
        into = [0] * half + [1] + [2] * (n_heads - half)
        more: dict[str, Any] = {"merged": {"columns": ["", "", ""], "into": into}}
    else:
        columns = list(spans)
        more = {} if task is None else {"examples": example_words(task, spans)}

    ends = [_ends(link, positional=spans is not None) for link in links]
    places = sorted({place for edge in ends for place, _ in edge}, key=lambda p: (_head_of(p[0]), p))
    index = {place: number for number, place in enumerate(places)}
    writers = {place for edge in ends for place, port in edge if not port}
    row_of, column_of = ({name: at for at, name in enumerate(names)} for names in (rows, columns))

    def node(name: str, span: str) -> dict[str, Any]:
        head = _head_of(name)
        if head >= 0:
            layer = name[1:].partition(".")[0]
            label, row = f"{layer}.{head}", f"attn {layer}"
            kind = "head" if (name, span) in writers else "source"
        elif name in ("input", "logits"):
            label, row, kind = name, name, "end"
        else:
            label, row, kind = name, f"MLP {name[1:]}", "mlp"
        column = span if spans is not None else f"h{head}" if head >= 0 else ""
        return {
            "name": f"{name}@{span}" if span else name,
            "label": label,
            "kind": kind,
            "row": row_of[row],
            "column": column_of[column],
        }

    scores = [rounded(link.score) for link in links]
    return {
        "rows": rows,
        "columns": columns,
        **more,
        "hint": "Information flows up." if spans is None else "Information flows up and to the right.",
        "kinds": _KINDS,
        "tones": _TONES,
        "channels": _CHANNELS,
        "nodes": [node(*place) for place in places],
        "edges": {
            "name": [link.edge for link in links],
            "score": scores,
            "tone": [_tone(score) for score in scores],
            "channel": [link.channel for link in links],
            "source": [index[place] for (place, _), _ in ends],
            "sourcePort": [port for (_, port), _ in ends],
            "target": [index[place] for _, (place, _) in ends],
            "targetPort": [port for _, (_, port) in ends],
            "note": [_note(link) for link in links],
        },
    }


def example_words(task: "Task", spans: tuple[str, ...]) -> list[str]:
    """The text of each span, in the first of the prompts that leave fewest of them empty."""
    if not hasattr(task, "to_frame") or not set(spans) <= set(getattr(task, "spans", ())):
        raise InputError(
            f"task gives the example words, so it needs the circuit's spans: {', '.join(spans)}. "
            "Pass the task that the circuit was found on, or leave it out."
        )
    texts = task[:100].to_frame()[[f"span:{span}" for span in spans]]
    return texts.iloc[texts.eq("").sum(axis="columns").argmin()].tolist()


def _ends(link: Any, positional: bool) -> tuple[tuple[Place, str], tuple[Place, str]]:
    """Where information enters and leaves an edge. Port "" is a node's output.

    With spans, a head's q, k and v reach its output only through crossing edges. Without spans they
    always do, so the head is a single port.
    """
    sender, receiver = (link.sender, link.source_span), (link.receiver, link.target_span)
    if link.sender != link.receiver:
        return (sender, ""), (receiver, link.channel if positional else "")
    # A query is read where the head writes. Its source span says only what it looks at.
    return (receiver if link.channel == "q" else sender, link.channel), (receiver, "")


def _head_of(name: str) -> int:
    return int(name.partition(".h")[2] or -1)


def _tone(score: float | None) -> str:
    return "?" if score is None else "+" if score > 0 else "-" if score < 0 else "0"


def _note(link: Any) -> str:
    return f"looking at {link.source_span}" if link.sender == link.receiver and link.channel == "q" else ""
