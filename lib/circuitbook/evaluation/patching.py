"""Exact patching: what the estimates estimate, at the price of one run an edge."""

from collections.abc import Iterable

import pandas as pd
import torch

from circuitbook.batching.batches import progress
from circuitbook.batching.reference import Runs, run_batches
from circuitbook.circuits import names
from circuitbook.circuits.graph import Graph, graph_for
from circuitbook.errors import InputError
from circuitbook.evaluation.runner import run_circuit
from circuitbook.evaluation.stream import Workspace
from circuitbook.evaluation.wiring import wire
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import MetricFunction, check_finite, choose_metric
from circuitbook.tasks.task import Task, check_pairing


@torch.no_grad()
def patch(
    model: Model,
    task: Task,
    edges: Iterable[str],
    *,
    metric: str | MetricFunction | None = None,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """How much the metric falls when each named edge alone carries the reference.

    The columns are those of `Scores.to_frame`, and the rows are in the order given. Names with and
    without spans may be mixed. `metric` and `batch_size` are as in `attribute`.
    """
    check_pairing(model, task)
    listed, chosen = names.as_list(edges), choose_metric(metric, task)
    if not listed:
        raise InputError("There are no edges to patch. Name at least one, such as 'input->m0'.")
    positional = ["@" in str(name) for name in listed]
    graphs = {kind: graph_for(model, task, positional=kind) for kind in set(positional)}
    located = [
        (graphs[kind], names.locate(graphs[kind], [n])) for kind, n in zip(positional, listed, strict=True)
    ]
    wide = torch.promote_types(model.dtype, torch.float32)
    effects = torch.empty(len(listed), len(task), dtype=wide, device=model.device)
    workspace = Workspace()
    with progress("Patching edges", effects.numel(), "run") as bar:
        for runs in run_batches(model, task, batch_size, None):
            assert runs.batch.full_logits is not None
            full = chosen(runs.batch.full_logits, runs.batch)
            for effect, (graph, edge) in zip(effects, located, strict=True):
                effect[runs.batch.rows] = full - chosen(
                    _without(model, task, graph, edge, runs, workspace), runs.batch
                )
                bar.update(len(full))
            del runs  # before the next batch's are made
    effects = effects.cpu().double()
    check_finite(effects, "values", model, chosen)
    frame = pd.concat([names.describe(graph, edge) for graph, edge in located], ignore_index=True)
    frame.insert(1, "score", effects.mean(1).numpy())
    frame.insert(2, "stderr", pd.DataFrame(effects.numpy()).sem(axis="columns"))
    return frame


def _without(
    model: Model, task: Task, graph: Graph, edge: torch.Tensor, runs: Runs, workspace: Workspace
) -> torch.Tensor:
    every = torch.arange(len(graph))
    wiring = wire(model, graph, every[every != edge], task.reference)
    return run_circuit(model.weights, wiring, runs.batch, runs.reference, workspace)
