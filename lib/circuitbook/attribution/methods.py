"""`attribute`, the one entry to every method: it checks the arguments, and averages a method's scores."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.attribution.factors import check_has_gradient
from circuitbook.attribution.fingerprint import fingerprint_scores
from circuitbook.attribution.peap import peap_scores
from circuitbook.batching.reference import changes_nothing
from circuitbook.circuits.graph import Graph, graph_for
from circuitbook.circuits.origin import fingerprint_variant, origin_of
from circuitbook.circuits.scores import Scores, mean_by_shard
from circuitbook.errors import InputError, unknown, warn, whole_number
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import MetricFunction, check_finite, choose_metric
from circuitbook.tasks.task import Task, check_pairing

IMPLAUSIBLE = 10


class Method(NamedTuple):
    positional: bool = False
    integrated: bool = False


METHODS = {
    "eap": Method(),
    "eap-ig": Method(integrated=True),
    "peap": Method(positional=True),
    "peap-ig": Method(positional=True, integrated=True),
    "fingerprint": Method(),
    "random": Method(),
}


@torch.inference_mode(False)
@torch.no_grad()
def attribute(
    model: Model,
    task: Task,
    method: str = "peap-ig",
    *,
    metric: str | MetricFunction | None = None,
    batch_size: int | None = None,
    steps: int = 5,
    seed: int = 0,
    reading: str = "traced",
    target: str = "answer",
) -> Scores:
    """Estimate, for every edge, how much the metric would fall if that edge alone were patched.

    Args:
        method: `eap` or `eap-ig`, without positions; `peap` or `peap-ig`, by the task's spans and with
            crossing edges; `fingerprint`, without positions or gradients; or `random`.
        metric: `logit_diff`, `log_prob`, `prob_diff`, `kl`, or `f(last_logits, batch)`; by default
            the task's. `fingerprint` reads no metric.
        batch_size: Prompts at a time; by default as many as suit the memory. It changes no result.
        steps: The points at which the `-ig` methods take the gradient.
        seed: Draws the `random` scores, and the `random` target.
        reading: How `fingerprint` hands credit down: `traced` from position to position along attention;
            `pooled` over all positions; `literal`, at the last only; or `connected`, which is `literal` with
            the first heads' credit given to the embedding. Only the last two give scores with a sign.
        target: What `fingerprint` projects on: the `answer` run alone, or as controls the `unembedding`
            (the direction that the logit difference reads) and `random` directions.
    """
    check_pairing(model, task)
    if method not in tuple(METHODS):
        raise unknown("method", method, METHODS)
    chosen, (positional, integrated) = choose_metric(metric, task), METHODS[method]
    graph = graph_for(model, task, positional=positional)
    seed = whole_number("seed", seed, least=0)
    if method == "fingerprint":
        return _fingerprint(model, task, graph, reading, target, seed, batch_size)
    if (reading, target) != ("traced", "answer"):
        raise InputError(f"{method} takes no reading or target. Leave them out, or use method='fingerprint'.")
    if method == "random":
        values = torch.randn(1, len(graph), generator=torch.Generator().manual_seed(seed))
        return Scores(graph, origin_of(model, task, method, seed=seed), values, torch.tensor([len(task)]))
    m = whole_number("steps", steps, least=1) if integrated else None
    if not integrated:
        check_has_gradient(chosen, method)
    means, sizes = mean_by_shard(peap_scores(model, task, graph, chosen, m, batch_size), len(task))
    check_finite(means, "scores", model, chosen)
    _check_moved(means, task, f"does not move {chosen.name}")
    if positional and integrated:
        _check_linearity(graph, means.mean(0).abs())
    return Scores(graph, origin_of(model, task, method, metric=chosen.name, steps=m), means, sizes)


def _fingerprint(
    model: Model, task: Task, graph: Graph, reading: str, target: str, seed: int, batch_size: int | None
) -> Scores:
    each_batch = fingerprint_scores(model, task, graph, reading, target, seed, batch_size)
    means, sizes = mean_by_shard(each_batch, len(task))
    if not means.isfinite().all():
        raise InputError(
            f"Some fingerprint scores are not finite in {model.dtype}. Load the model in float32, and use "
            "reading='traced', whose shares cannot grow without bound."
        )
    _check_moved(means, task, "moves nothing along the target")
    variant, drawn_by = fingerprint_variant(reading, target), seed if target == "random" else None
    return Scores(graph, origin_of(model, task, "fingerprint", variant=variant, seed=drawn_by), means, sizes)


def _check_moved(means: Float[Tensor, "shard edge"], task: Task, cause: str) -> None:
    if changes_nothing(task) or not means.any():
        means.zero_()
        warn(f"Every score is zero: the {task.reference} reference {cause} here.")


def _check_linearity(graph: Graph, magnitudes: Float[Tensor, " edge"]) -> None:
    """Whatever crosses into a position leaves it by an edge within it, so the two kinds should be alike."""
    if magnitudes[graph.n_within :].max() > IMPLAUSIBLE * magnitudes[: graph.n_within].max():
        warn(
            "Some crossing edges score far above all others. peap-ig is linear in the attention logits, "
            "and overrates them where those are very large, as in Pythia. Use method='peap'."
        )
