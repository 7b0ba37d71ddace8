"""EAP, PEAP and their integrated forms: the core's token-level scores, summed by span."""

import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.attribution.core import TokenScores, token_scores
from circuitbook.attribution.shards import mean_by_shard
from circuitbook.circuits.graph import Graph
from circuitbook.circuits.origin import origin_of
from circuitbook.circuits.scores import Scores
from circuitbook.errors import InputError, warn
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Metric, check_finite, kl
from circuitbook.tasks.task import Task


def gradient_scores(
    model: Model,
    task: Task,
    graph: Graph,
    method: str,
    metric: Metric,
    steps: int | None,
    batch_size: int | None,
) -> Scores:
    if steps is None:
        check_has_gradient(metric, method)
    crossings = graph.spans is not None
    each_batch = token_scores(model, task, metric, steps=steps, crossings=crossings, batch_size=batch_size)
    by_span = map(lambda each: (each.batch.rows, sum_by_span(graph, each)), each_batch)  # keeps no batch
    means, sizes = mean_by_shard(by_span, len(task))
    check_finite(means, "scores", model, metric)
    if not means.any():
        warn(f"Every score is zero: the {task.reference} reference does not move {metric.name} here.")
    origin = origin_of(model, task, method, metric=metric.name, steps=steps)
    return Scores(graph, origin, means, sizes)


def check_has_gradient(metric: Metric, method: str) -> None:
    if metric.function is kl:
        raise InputError(
            f"kl is at its peak on the clean run, where its gradient is zero, so {method} would score every "
            f"edge 0. Use another metric, or attribute with method='{method}-ig'."
        )


def sum_by_span(graph: Graph, scores: TokenScores) -> Float[Tensor, "batch edge"]:
    """An edge's score is the signed sum over the token-level edges that it covers."""
    packing, spans = scores.batch._packing, graph.span_of(scores.batch.spans)
    prompts = torch.arange(len(spans), device=spans.device)[:, None]
    cells = packing.pack(prompts * graph.n_spans + spans - 1, live=True)
    within = scores.within.new_zeros(len(spans) * graph.n_spans, scores.within.shape[1])
    within = within.index_add_(0, cells, scores.within).view(len(spans), -1)
    if scores.crossing is None:
        return within
    members = (spans[..., None] == torch.arange(graph.n_spans + 1, device=spans.device)).to(within)
    summed = [torch.einsum("bhcqk,bqt,bks->bhcts", layer, members, members) for layer in scores.crossing]
    return torch.cat([within, *(each[:, :, *graph.crossings.T].flatten(1) for each in summed)], dim=1)
