"""Where scores and circuits came from. It is saved with them, and checked before they are used."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from circuitbook.circuits.graph import Graph
from circuitbook.errors import InputError, warn
from circuitbook.models.model import Model
from circuitbook.schema.layouts import has_token_spans, lay_over
from circuitbook.tasks.task import Task, data_hash

UNKNOWN = "unknown"  # the model and task of a circuit from a file that names neither


class Origin(BaseModel):
    model_config = ConfigDict(frozen=True)

    model: str
    revision: str | None
    architecture: str
    d_model: int
    start_token: int | None
    task: str
    prompts: int
    data_hash: str
    reference: Literal["corrupted", "mean", "zero"]
    method: str
    metric: str | None = None
    steps: int | None = None
    seed: int | None = None
    variant: str | None = None
    chat: bool = False

    @property
    def signed(self) -> bool:
        """Whether the scores tell an edge that helps from one that hurts."""
        reading = (self.variant or "").partition(" ")[0]  # as `fingerprint_variant` stores it
        return self.method != "fingerprint" or reading in ("literal", "connected")


def fingerprint_variant(reading: str, target: str) -> str:
    return f"{reading} reading, {target} target"


def origin_of(model: Model, task: Task, method: str, **settings: str | int | None) -> Origin:
    known = {
        "model": model.name,
        "revision": model.revision,
        "architecture": model.architecture,
        "d_model": model.d_model,
        "start_token": task.start_token,
        "task": task.name,
        "prompts": len(task),
        "data_hash": data_hash(task),
        "reference": task.reference,
        "method": method,
        "chat": task.chat,
    }
    return Origin.model_validate(known | settings)


def fit_task(origin: Origin, graph: Graph, model: Model, task: Task) -> Task:
    """The task in the graph's spans. Edges that name other components or other spans are refused."""
    _check_model(origin, graph, model)
    if graph.spans and graph.layout:
        if graph.layout != task.schema.layout and (task.schema.automatic or has_token_spans(task)):
            task = lay_over(task, graph.spans, graph.layout)
    elif graph.spans == task.spans and has_token_spans(task) and origin.data_hash != data_hash(task):
        warn(
            "This circuit has a span for each token, and its file does not say which words stood there, so "
            "they are taken by position. Check that these prompts have the template that it was found on."
        )
    if graph.spans not in (None, task.spans):
        raise InputError(
            f"This circuit has the spans {list(graph.spans or ())}, and the task has {list(task.spans)}. "
            "Judge it on prompts that are cut into the same spans."
        )
    if origin.architecture == UNKNOWN:
        return task
    if origin.chat != task.chat:
        found, judged = ("with", "without") if origin.chat else ("without", "with")
        warn(
            f"This circuit was found {found} a chat template and is judged {judged} one. "
            "Check that this is meant."
        )
    # Other weights of the same shape can be meant, as when comparing checkpoints.
    if origin.model != model.name or (origin.revision and model.revision not in (None, origin.revision)):
        found_in, run_on = (
            f"{name} at {revision[:12]}" if revision else name
            for name, revision in [(origin.model, origin.revision), (model.name, model.revision)]
        )
        warn(f"This circuit was found in {found_in} and is run on {run_on}. Check that this is meant.")
    if origin.reference == "corrupted" != task.reference:
        warn(
            f"This circuit was found with a corrupted reference and is judged with a {task.reference} one, "
            "under which the edges that pruning drops can matter. Check that this is meant."
        )
    return task


def check_same_edges(*two: tuple[Origin, Graph]) -> None:
    """Refuse to combine two circuits in which one index would stand for different edges."""
    (first, a), (second, b) = two
    known = UNKNOWN not in (first.architecture, second.architecture)
    shapes = {
        (graph.n_layers, graph.n_heads, graph.parallel, known and (origin.architecture, origin.d_model))
        for origin, graph in two
    }
    if len(shapes) > 1 or (a.spans and b.spans and a.has_start != b.has_start):
        raise InputError(
            f"These circuits are of different models, {first.model} and {second.model}, so they share no "
            "edges. Find both in one model."
        )
    if a.spans != b.spans:
        ours, theirs = (f"the spans {list(each)}" if each else "no positions" for each in (a.spans, b.spans))
        raise InputError(
            f"One circuit has {ours}, and the other {theirs}. Find both under one schema, or compare "
            "each one's without_positions()."
        )


def _check_model(origin: Origin, graph: Graph, model: Model) -> None:
    known = origin.architecture != UNKNOWN
    kind = _kind(origin.architecture if known else model.architecture, graph.parallel)
    theirs = (kind, graph.n_layers, graph.n_heads, origin.d_model or model.d_model)
    ours = (_kind(model.architecture, model.weights.parallel), model.n_layers, model.n_heads, model.d_model)
    if theirs != ours:
        shape = "{} ({}, {} layers of {} heads, width {})".format
        stated = (origin.model, _kind(origin.architecture, graph.parallel), *theirs[1:])
        raise InputError(
            f"This circuit was made for another model, {shape(*stated)}, not for {shape(model.name, *ours)}. "
            "Load that model, or find a circuit in this one."
        )
    if known and graph.has_start != (model.start_token is not None):
        raise InputError(
            f"This circuit was made for another model, {origin.model}, whose prompts begin "
            f"{'with' if graph.has_start else 'without'} a start token, unlike those of {model.name}. "
            "Load that model, or find a circuit in this one."
        )


def _kind(architecture: str, parallel: bool) -> str:
    return f"{architecture} with parallel blocks" if parallel else architecture
