"""Exact ablation of nodes: a node's output carries the reference, and all that follows is computed anew.

Nothing below the lowest ablated node can change, and nothing in an earlier span. So each ablation resumes
the run that has none, from that layer and, in the whole model, from that span.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from circuitbook.batching.batches import progress
from circuitbook.batching.reference import Runs, run_batches
from circuitbook.circuits import nodes as node_sets
from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.graph import graph_for
from circuitbook.errors import InputError
from circuitbook.evaluation.faithfulness import fit_circuits
from circuitbook.evaluation.runner import read_final, run_layer, start_stream
from circuitbook.evaluation.wiring import Wiring, wire
from circuitbook.models.forward import forward, map_runs
from circuitbook.models.layers import Weights
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import MetricFunction, check_finite, choose_metric
from circuitbook.tasks.task import Task

Ablation = Bool[Tensor, "layer span node"]  # a layer's nodes are its heads, and then its MLP
Final = Float[Tensor, "batch d"]  # the stream that the logits read


@torch.no_grad()
def ablate(
    model: Model,
    task: Task,
    nodes: Iterable[str | Iterable[str]],
    *,
    circuit: Circuit | None = None,
    metric: str | MetricFunction | None = None,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """How much the metric falls when a node's output carries the reference: `node`, `score` and `stderr`.

    Args:
        nodes: A row for each item, in order. An item is a head or an MLP, everywhere (`a9.h9`, `m0`) or at
            a span (`a8.h6@to`); or a list of them, which are ablated together.
        circuit: Ablate inside this circuit, and not in the whole model.
        metric, batch_size: As for `attribute`.
    """
    task = fit_circuits(model, task, [] if circuit is None else [circuit])
    given = [nodes] if isinstance(nodes, str) or not isinstance(nodes, Iterable) else nodes
    items, chosen = [node_sets.as_list(item) for item in given], choose_metric(metric, task)
    if not items or not all(items):
        raise InputError("There are no nodes to ablate. Name at least one in each list, such as 'a1.h0'.")
    graph = graph_for(model, task, positional=False)
    masks = [node_sets.locate(graph, item, task.spans) for item in items]
    ablations = [mask[:, 1:].unflatten(1, (model.n_layers, -1)).transpose(0, 1) for mask in masks]
    order = sorted(range(len(items)), key=lambda item: _lowest_layer(ablations[item]), reverse=True)
    top_down = [ablations[item] for item in order]
    weights = model.weights
    wiring = None if circuit is None else wire(model, circuit.graph, circuit.indices, task.reference)
    wide = torch.promote_types(model.dtype, torch.float32)
    effects = torch.empty(len(items), len(task), dtype=wide, device=model.device)
    with progress("Ablating nodes", effects.numel(), "run") as bar:
        for runs in run_batches(
            model, task, batch_size, None, logits=chosen.reads_full_logits, skips_opening=True
        ):
            batch = runs.batch
            outcomes = (
                _in_model(weights, runs, top_down)
                if wiring is None
                else _in_circuit(weights, runs, top_down, wiring)
            )
            intact = chosen.at(weights, next(outcomes), batch)
            for item, final in zip(order, outcomes, strict=True):
                effects[item, batch.rows] = intact - chosen.at(weights, final, batch)
                bar.update(len(intact))
            del runs, outcomes  # before the next batch's are made
    by_prompt = effects.cpu().double()
    check_finite(by_prompt, "values", model, chosen)
    frame = pd.DataFrame(by_prompt.numpy())
    names = [", ".join(item) for item in items]
    return pd.DataFrame({"node": names, "score": frame.mean(axis=1), "stderr": frame.sem(axis=1)})


def _lowest_layer(ablation: Ablation) -> int:
    return int(ablation.nonzero()[:, 0].min())


def _in_model(weights: Weights, runs: Runs, ablations: Sequence[Ablation]) -> Iterator[Final]:
    """The whole model's final stream, and then that under each ablation."""
    batch, clean, reference = runs
    yield batch.packing.last(clean.final)
    shared = batch.packing.shared
    intact = map_runs(lambda live, starred: torch.cat([starred[:shared], live]), clean, reference)
    runs = Runs(batch, intact, reference)
    for ablation in ablations:
        yield _resumed(weights, runs, ablation)


def _resumed(weights: Weights, runs: Runs, ablation: Ablation) -> Final:
    """Here the clean run has the shared tokens too."""
    batch, intact, reference = runs
    first_layer, first_span, _ = ablation.nonzero().amin(0).tolist()
    packing = batch.packing.from_span(first_span)
    live = slice(packing.shared, None)
    ablated = ablation.to(batch.spans.device)[:, packing.pack(batch.spans, live=True)]

    def change_z(above: int, z: Tensor) -> Tensor:
        layer = first_layer + above
        return torch.where(ablated[layer, :, :-1, None], reference.layers[layer].z[live], z)

    def change_mlp(above: int, output: Tensor) -> Tensor:
        layer = first_layer + above
        return torch.where(ablated[layer, :, -1:], reference.layers[layer].mlp_output[live], output)

    rest = replace(weights, layers=weights.layers[first_layer:])
    known = intact._replace(layers=intact.layers[first_layer:])
    stream = known.layers[0].attention_input[live]
    run = forward(rest, stream, change_z, change_mlp=change_mlp, packing=packing, known=known)
    return packing.last(run.final)


def _in_circuit(
    weights: Weights, runs: Runs, ablations: Sequence[Ablation], wiring: Wiring
) -> Iterator[Final]:
    """The same for a circuit. Each run overwrites the stream above it, so the highest must come first."""
    batch, _, reference = runs
    stream, marks = start_stream(weights, wiring, batch, reference, None), []
    for layer in range(len(weights.layers)):
        marks.append(stream.mark())
        run_layer(weights, layer, stream, batch, reference)
    yield read_final(stream, reference)
    spans = batch.packing.pack(batch.spans)
    for ablation in ablations:
        first_layer, ablated = _lowest_layer(ablation), ablation.to(spans.device)[:, spans]
        stream.rewind(marks[first_layer])
        for layer in range(first_layer, len(weights.layers)):
            run_layer(weights, layer, stream, batch, reference, ablated[layer])
        yield read_final(stream, reference)
