"""EAP, PEAP and their integrated forms: the core's token-level scores, summed by span."""

from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.attribution.core import TokenScores, token_scores
from circuitbook.attribution.shards import mean_by_shard
from circuitbook.circuits.graph import Graph
from circuitbook.circuits.origin import origin_of
from circuitbook.circuits.scores import SHARDS, Scores
from circuitbook.errors import InputError, warn
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Metric, check_finite, kl
from circuitbook.tasks.reference import changes_nothing
from circuitbook.tasks.task import Task

IMPLAUSIBLE = 10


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
    by_shard = map(partial(sum_by_shard, graph), each_batch)  # which keeps no batch while the next is scored
    means, sizes = mean_by_shard(by_shard, len(task))
    check_finite(means, "scores", model, metric)
    if changes_nothing(task) or not means.any():
        means.zero_()
        warn(f"Every score is zero: the {task.reference} reference does not move {metric.name} here.")
    if crossings and steps:
        _check_linearity(graph, means.mean(0).abs())
    origin = origin_of(model, task, method, metric=metric.name, steps=steps)
    return Scores(graph, origin, means, sizes)


def _check_linearity(graph: Graph, magnitudes: Float[Tensor, " edge"]) -> None:
    """Whatever crosses into a position leaves it by an edge within it, so the two kinds should be alike."""
    if magnitudes[graph.n_within :].max() > IMPLAUSIBLE * magnitudes[: graph.n_within].max():
        warn(
            "Some crossing edges score far above all others. peap-ig is linear in the attention logits, "
            "and overrates them where those are very large, as in Pythia. Use method='peap'."
        )


def check_has_gradient(metric: Metric, method: str) -> None:
    if metric.function is kl:
        raise InputError(
            f"kl is at its peak on the clean run, where its gradient is zero, so {method} would score every "
            f"edge 0. Use another metric, or attribute with method='{method}-ig'."
        )


def sum_by_shard(
    graph: Graph, scores: TokenScores
) -> tuple[Int[Tensor, " shard"], Float[Tensor, "shard edge"]]:
    """An edge's score is the signed sum over the token-level edges that it covers."""
    batch, spans = scores.batch, graph.span_of(scores.batch.spans)
    present, shard_of = (
        each.to(spans.device) for each in (torch.tensor(batch._rows) % SHARDS).unique(return_inverse=True)
    )
    cells = batch._packing.pack(shard_of[:, None] * graph.n_spans + spans - 1, live=True)
    within = scores.within.new_zeros(len(present) * graph.n_spans, scores.within.shape[1])
    within = within.index_add_(0, cells, scores.within).view(len(present), -1)
    if scores.crossing is None:
        return present, within
    members = (spans[..., None] == torch.arange(graph.n_spans + 1, device=spans.device)).to(within)
    queries = members[:, batch._packing.first_live :]
    by_span = (torch.einsum("bhcqk,bqt,bks->bhcts", layer, queries, members) for layer in scores.crossing)
    crossing = torch.cat([each[:, :, *graph.crossings.T].flatten(1) for each in by_span], dim=1)
    summed = crossing.new_zeros(len(present), crossing.shape[1]).index_add_(0, shard_of, crossing)
    return present, torch.cat([within, summed], dim=1)
