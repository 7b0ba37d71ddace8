"""Three ways to sum an edge's scores over positions, which PEAP's Table 1 compares."""

import pandas as pd
import torch

from circuitbook.attribution.core import token_scores
from circuitbook.attribution.gradient import check_has_gradient
from circuitbook.circuits import names
from circuitbook.circuits.graph import graph_for
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import MetricFunction, check_finite, choose_metric
from circuitbook.tasks.task import Task, check_pairing


@torch.inference_mode(False)
def position_totals(
    model: Model, task: Task, *, metric: str | MetricFunction | None = None, batch_size: int | None = None
) -> pd.DataFrame:
    """A row for each edge without positions, from its PEAP score g at each token t of each prompt.

    The columns are `edge` and three means over prompts: `sum_of_magnitudes`, Σ_t |g|; `magnitude_of_sum`,
    |Σ_t g|, in which opposite signs cancel; and `largest_magnitude`, max_t |g|, to which small effects
    at many positions add nothing.
    """
    check_pairing(model, task)
    chosen, graph = choose_metric(metric, task), graph_for(model, task, positional=False)
    check_has_gradient(chosen, "peap")
    totals = torch.zeros(3, len(graph), device=model.device)
    each_batch = token_scores(model, task, chosen, steps=None, crossings=False, batch_size=batch_size)
    for batch, live, _ in each_batch:
        g = batch._packing.unpack(live) * (batch.spans > 0)[..., None]
        totals = totals + torch.stack([g.abs().sum(1), g.sum(1).abs(), g.abs().amax(1)]).sum(1)
    check_finite(totals, "scores", model, chosen)
    columns = ["sum_of_magnitudes", "magnitude_of_sum", "largest_magnitude"]
    edges = names.describe(graph, torch.arange(len(graph)))[["edge"]]
    return edges.join(pd.DataFrame(totals.cpu().double().T.numpy() / len(task), columns=columns))
