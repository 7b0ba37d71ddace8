"""What the views say about an attribution graph's nodes: in a pill, in a heading and in the details."""

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from circuitbook.graphs.attribution_graph import AttributionGraph

IN_A_PILL, IN_A_TITLE, IN_A_NOTE = 13, 30, 300  # letters
START_TOKENS = ("<|endoftext|>", "<|begin_of_text|>", "<bos>", "<s>", "</s>")
_PILLS = {
    "label": "its label",
    "word": "the word that it responds to most (in quotes)",
    "group": "its group",
    "number": "its number",
}


def feature_noun(graph: "AttributionGraph") -> str:
    return "neuron" if graph.dictionary == "neurons" else "feature"


def token_at(graph: "AttributionGraph", position: int) -> str:
    token = graph.tokens[position] if position < len(graph.tokens) else ""
    return "(start)" if position == 0 and token in START_TOKENS else visible(token)


def node_words(graph: "AttributionGraph", node: Any) -> dict[str, str]:
    """The `label`, `title` and `note` of a row of `graph.nodes`."""
    token = token_at(graph, node.position)
    at = {"": f"position {node.position}", "(start)": "the start token"}.get(token, f"“{token}”")
    place, label = f"in layer {node.layer}, at {at}", _text(node, "label")
    if node.kind == "embedding":
        pill, title, note = token or label or "input", f"the embedding of {at}", []
    elif node.kind == "logit":
        pill = visible(node.label) or f"token {node.feature}"
        title, note = f"the logit of “{cut(pill, IN_A_TITLE)}”", [f"probability {node.probability:.3g}"]
    elif node.kind == "error":
        pill, title = "error", f"the error {place}"
        note = [f"what this MLP wrote and the graph's {feature_noun(graph)}s did not"]
    else:
        noun, (source, name) = feature_noun(graph), _feature_name(graph, node)
        pill = f"“{cut(name, IN_A_PILL - 2)}”" if source == "word" else name
        title = f"a {noun} {place}" if node.feature >= 0 else f"the {noun}s {place}"
        note = _feature_note(node, noun)
    return {"label": cut(pill, IN_A_PILL), "title": title, "note": "\n".join(note)}


def pill_hint(graph: "AttributionGraph", nodes: list[Any]) -> str:
    """What the pills of these nodes mean."""
    used = {_feature_name(graph, node)[0] for node in nodes if node.kind == "feature" and node.feature >= 0}
    meanings = [meaning for source, meaning in _PILLS.items() if source in used]
    return f"A pill is a {feature_noun(graph)}, and shows {', or else '.join(meanings)}." if meanings else ""


def _feature_name(graph: "AttributionGraph", node: Any) -> tuple[str, str]:
    """The best name that is known, after where it comes from."""
    names = {
        "label": _text(node, "label"),
        "word": _text(node, "top_word"),
        "group": next((one_line(name) for name, ids in graph.groups.items() if node.id in ids), ""),
        "silent": "no word" if _text(node, "promotes") else "",
        "number": str(node.feature) if node.feature >= 0 else f"{feature_noun(graph)}s",
    }
    return next((source, name) for source, name in names.items() if name)


def _feature_note(node: Any, noun: str) -> list[str]:
    label, responses, promoted = (_text(node, column) for column in ("label", "responds_to", "promotes"))
    numbered = f"{noun} {node.feature}" if node.feature >= 0 else ""
    activation = f"activation {node.activation:.3g} here" if math.isfinite(node.activation) else ""
    lines = [
        label and f"labelled “{label}”",
        (responses or promoted) and f"responds to {responses or 'no word of the texts searched'}",
        promoted and f"promotes {promoted}",
        ", ".join(filter(None, [numbered, activation])),
    ]
    return [cut(line, IN_A_NOTE) for line in lines if line]


def _text(node: Any, column: str) -> str:
    """A column may be absent, have gaps, or be the user's own."""
    value = getattr(node, column, "")
    return one_line(value) if isinstance(value, str) else ""


def one_line(text: str) -> str:
    return " ".join(text.split())


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"


def visible(token: str) -> str:
    """SVG would swallow a line break, and a token of spaces alone."""
    token = token.replace("\n", "⏎")
    return token.strip() or "␣" * len(token)
