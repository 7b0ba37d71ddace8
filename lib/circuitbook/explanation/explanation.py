"""An explanation: what was measured of a circuit's nodes and groups, and the words for it."""

import json
from dataclasses import asdict, dataclass, fields
from html import escape
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter

from circuitbook.circuits import headers
from circuitbook.storage import PathLike, read_bytes, write_atomically

LOGITS = "logits"
FORMAT = "circuitbook.explanation"


@dataclass(frozen=True)
class Node:
    """A row of `Explanation.to_frame`."""

    node: str
    span: str
    effect: float
    needed: float
    direct: float
    attends_to: str | None
    attention: float | None
    on_answer: float | None
    on_distractor: float | None
    promotes: str
    feeds: str
    group: str


@dataclass(frozen=True)
class Group:
    """Nodes that do one thing.

    Attributes:
        nodes: Its nodes, under the circuit's names for them.
        span, looks_at: The spans of the example at which it acts, and at which its heads look.
        layer: Its nodes' mean depth; or under 1 if it is led from layer 0, and so starts from the embedding.
        effect, needed: The exact ablation of all its nodes at once, in the model and inside the circuit.
        direct: The sum of its nodes' direct effects.
        writes_logits: Whether it acts mostly on the logits, and not through later nodes.
        main: Whether it is strong enough to be drawn.
        caption, paragraph: What it does, in a few words and in full.
    """

    name: str
    nodes: tuple[str, ...]
    span: str
    looks_at: str | None
    layer: float
    effect: float
    needed: float
    direct: float
    writes_logits: bool
    main: bool
    caption: str = ""
    paragraph: str = ""

    @property
    def moves(self) -> bool:
        """Whether it brings information from another span."""
        return self.looks_at not in (None, self.span)


@dataclass(frozen=True)
class Flow:
    """The `peap` score of all the circuit's edges from one group to a channel of another.

    A `target` of None is the logits. `channel` is q, k or v for a head, and otherwise empty.
    """

    source: str
    target: str | None
    channel: str
    score: float


@dataclass(frozen=True)
class Example:
    """One prompt: the text of each span, and the tokens that would be right and wrong."""

    spans: dict[str, str]
    answers: tuple[str, ...]
    distractors: tuple[str, ...]


@dataclass(frozen=True)
class Measurements:
    nodes: tuple[Node, ...]
    groups: tuple[Group, ...]
    flows: tuple[Flow, ...]
    example: Example


@dataclass(frozen=True, repr=False)
class Explanation:
    """What a circuit's strongest nodes do, as `explain` returns it. Print it for a paragraph a group.

    Attributes:
        summary: The main route from the prompt to the answer, in a few sentences.
        coverage: A sentence on how much of the behaviour the explained nodes give.
        normalized: The normalized faithfulness of the circuit with only the explained nodes left in it.
        circuit_normalized: That of the whole circuit, on the same prompts.
    """

    summary: str
    coverage: str
    normalized: float
    circuit_normalized: float
    measured: Measurements  # what the views draw

    @property
    def groups(self) -> dict[str, list[str]]:
        """The nodes of each group, which `ablate` and `Circuit.without` take. The main groups come first."""
        return {group.name: list(group.nodes) for group in self.measured.groups}

    def to_frame(self) -> pd.DataFrame:
        """A row for each node at its span, strongest first. docs/explain.md describes the columns."""
        frame = pd.DataFrame(map(asdict, self.measured.nodes), columns=[field.name for field in fields(Node)])
        return frame.astype(dict.fromkeys(["attention", "on_answer", "on_distractor"], float))

    def __str__(self) -> str:
        paragraphs = [f"{group.name}: {group.paragraph}" for group in self.measured.groups]
        return "\n\n".join([self.summary, self.coverage, *paragraphs])

    def __repr__(self) -> str:
        return f"Explanation({len(self.measured.nodes)} nodes in {len(self.measured.groups)} groups)"

    def _repr_html_(self) -> str:
        opening = f"<p>{escape(self.summary)}</p><p>{escape(self.coverage)}</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{opening}{paragraphs_as_html(self)}</div>'


def write_explanation(explanation: Explanation, path: PathLike) -> Path:
    header = {"format": FORMAT, "format_version": headers.FORMAT_VERSION}
    content = asdict(explanation)
    content |= content.pop("measured")
    return write_atomically(path, json.dumps(header | content, indent=1, ensure_ascii=False) + "\n")


def read_explanation(path: PathLike) -> Explanation:
    text = read_bytes(path)
    with headers.reading(path, "Circuitbook explanation"):
        content = json.loads(text)
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError("it has another format")
        headers.check_version(content)
        measured = TypeAdapter(Measurements).validate_python(content)
        read = TypeAdapter(Explanation).validate_python(content | {"measured": measured})
        used = {span for group in read.measured.groups for span in (group.span, group.looks_at or group.span)}
        if not used or not used <= read.measured.example.spans.keys():
            raise ValueError("its groups do not match its example")
        return read


def paragraphs_as_html(explanation: Explanation) -> str:
    main, minor = (
        [
            f"<p><strong>{escape(group.name)}.</strong> {escape(group.paragraph)}</p>"
            for group in explanation.measured.groups
            if group.main == is_main
        ]
        for is_main in (True, False)
    )
    folded = f"<details><summary>The weaker groups ({len(minor)})</summary>{''.join(minor)}</details>"
    return "".join(main) + folded * bool(minor)
