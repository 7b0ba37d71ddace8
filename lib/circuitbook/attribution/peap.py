"""PEAP (Haklay et al., 2025): a score for every edge at every position. EAP adds the positions up.

The symbols are those of the notebook peap/why_position_matters. M is the metric. A sender u adds y_u to the
residual stream, and a receiver r reads the stream as x_r. A star marks the reference, which is usually the
run on the corrupted prompt.

1. Run the clean prompts and the reference. That gives each sender's change, Δy_u = y_u − y*_u.
2. Take the gradient of M on the clean run.
3. Within a position t, the edge u → r scores g_t = Δy_u · ∂M/∂x_r.
4. An edge across positions changes a head's output at t from z_t to z′_t. It scores (z_t − z′_t) · ∂M/∂z_t.
5. Add the scores up over the tokens of each span (a named part of the prompt), and average over the prompts.

eap-ig and peap-ig change only step 2. They use integrated gradients: the mean gradient at m points λ, on the
line from the reference's embedding (λ = 0) to the clean one (λ = 1). Without them, m is None and λ is 1.

`factors.py` computes the changes and the gradients that steps 3 and 4 multiply.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.attribution import factors
from circuitbook.attribution.factors import QKV
from circuitbook.batching.reference import Runs
from circuitbook.circuits import names
from circuitbook.circuits.graph import Graph, graph_for
from circuitbook.circuits.scores import SHARDS
from circuitbook.models.layers import Attention, Weights
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Batch, Metric, MetricFunction, check_finite, choose_metric
from circuitbook.tasks.task import Task, check_pairing

Pairs = Float[Tensor, "prompt head t j"]  # the token at t looks at the one at j


class TokenScores(NamedTuple):
    """The scores of one batch. Tokens before a pair's first difference score zero, and are left out."""

    batch: Batch
    within: Float[Tensor, "token edge"]
    across: Float[Tensor, "layer prompt head qkv t j"] | None


def peap_scores(
    model: Model, task: Task, graph: Graph, metric: Metric, m: int | None, batch_size: int | None
) -> Iterator[tuple[Int[Tensor, " shard"], Float[Tensor, "shard edge"]]]:
    """Each batch's scores, added up by shard of prompts. `m` is None for the gradient on the clean run."""
    return map(partial(sum_by_span, graph), token_scores(model, task, graph, metric, m, batch_size))


def token_scores(
    model: Model, task: Task, graph: Graph, metric: Metric, m: int | None, batch_size: int | None
) -> Iterator[TokenScores]:
    each_batch = factors.differentiable_runs(model, task, graph, metric, m, batch_size)  # step 1
    return map(partial(score_batch, model.weights, graph, metric, factors.lambdas(task, m), m), each_batch)


def score_batch(
    weights: Weights, graph: Graph, metric: Metric, lambdas: list[float], m: int | None, runs: Runs
) -> TokenScores:
    gradients = factors.ReceiverGradients(weights)
    across = factors.zeros_for_pairs(weights, runs) if graph.spans else None
    for point in lambdas:  # only once, unless the gradients are integrated
        backward = factors.backward_pass(weights, runs, metric, point, len(lambdas))  # step 2
        gradients.add(backward)
        if across is not None:  # step 4 comes early, since it needs this pass's own attention
            for layer, (attention, qkv, change, dM_dz) in enumerate(
                factors.of_heads(weights, runs, backward)
            ):
                if m is None:
                    by_channel = across_positions(attention, qkv, change, dM_dz)
                else:
                    by_channel = across_positions_linear(attention, qkv, change, dM_dz)
                across[layer] += torch.stack(by_channel, dim=2)
        del backward  # before the next one is made
    within = [
        within_position(delta_y, dM_dx, graph)  # step 3
        for delta_y, dM_dx in factors.by_tokens(weights, runs, gradients)
    ]
    return TokenScores(runs.batch, torch.cat(within), across)


def within_position(
    delta_y: Float[Tensor, "u t d"],
    gradients: Iterable[Float[Tensor, "r t d"]],
    graph: Graph,
) -> Float[Tensor, "t edge"]:
    """g_t = Δy_u · ∂M/∂x_r, for every edge u → r at every token t.

    The axis t lists the tokens of several prompts, and d is the stream's width.
    """
    scores = []
    # The receivers come a layer at a time, and the logits last.
    for layer, dM_dx in zip(graph.layers, gradients, strict=True):
        delta_y_u = delta_y[: layer.senders]  # those that have written so far
        g = torch.einsum("rtd,utd->tru", dM_dx, delta_y_u)  # the score
        scores.extend(layer.edges(g))  # a head cannot read its own layer's heads
    return torch.cat(scores, dim=1)


def across_positions(
    attention: Attention,
    clean: QKV,
    change: QKV,
    dM_dz: Float[Tensor, "prompt head t d_head"],
) -> tuple[Pairs, Pairs, Pairs]:
    """(z_t − z′_t) · ∂M/∂z_t, for the q, k and v edges from every j to every t.

    A is the attention on j, and w is what j's value is worth to the metric.
    Patching a query or a key changes one attention logit. The other words
    keep their proportions, so attention moves only between j and the rest.
    """
    (q, k, v), (delta_q, delta_k, delta_v) = clean, change
    logits = attention.logits(q, k)
    w = dM_dz @ v.mT
    masked = attention.softmax_input(logits)  # t cannot look ahead
    log_odds, w_rest = against_the_rest(masked, w)
    A = log_odds.sigmoid()

    def patch_logit(delta: Pairs) -> Pairs:
        delta = attention.capped_change(logits, delta)  # only Gemma-2 caps logits
        A_patched = (log_odds - delta).sigmoid()
        return (A - A_patched) * (w - w_rest)  # the score

    return (
        patch_logit(attention.logits(delta_q, k)),  # the query edges
        patch_logit(attention.logits(q, delta_k)),  # the key edges
        A * (dM_dz @ delta_v.mT),  # the value edges
    )


def against_the_rest(logits: Pairs, w: Pairs) -> tuple[Pairs, Pairs]:
    """For each j, its log-odds against the other words that t looks at, and their mean worth."""
    A = logits.softmax(-1)
    log_odds = logits.log_softmax(-1) - torch.log1p(-A)
    w_rest = ((A * w).sum(-1, keepdim=True) - A * w) / (1 - A)
    # Both need 1 − A, which rounds to zero in a sharp head. Only the strongest key can come near
    # that, so for it the rest gets a softmax of its own.
    strongest = logits.argmax(-1, keepdim=True)
    rest = logits.scatter(-1, strongest, -torch.inf)
    log_odds.scatter_(-1, strongest, logits.gather(-1, strongest) - rest.logsumexp(-1, keepdim=True))
    A_rest = rest.softmax(-1).nan_to_num()  # the first token has no other key
    return log_odds, w_rest.scatter_(-1, strongest, (A_rest * w).sum(-1, keepdim=True))


def across_positions_linear(
    attention: Attention, run: QKV, change: QKV, dM_dz: Float[Tensor, "prompt head t d_head"]
) -> tuple[Pairs, Pairs, Pairs]:
    """The same at one point λ of peap-ig: the gradient at each attention logit, times that logit's change."""
    (q, k, v), (delta_q, delta_k, delta_v) = run, change
    logits, w = attention.logits(q, k), dM_dz @ v.mT
    A = attention.softmax_input(logits).softmax(-1)
    dM_dlogit = attention.through_cap(A * (w - (A * w).sum(-1, keepdim=True)), logits)
    return (
        dM_dlogit * attention.logits(delta_q, k),
        dM_dlogit * attention.logits(q, delta_k),
        A * (dM_dz @ delta_v.mT),
    )


def sum_by_span(
    graph: Graph, scores: TokenScores
) -> tuple[Int[Tensor, " shard"], Float[Tensor, "shard edge"]]:
    """Step 5. An edge's score is the signed sum over the tokens, or the pairs of tokens, that it covers."""
    batch, spans = scores.batch, graph.span_of(scores.batch.spans)
    shards = torch.tensor(batch.row_numbers) % SHARDS
    present, shard_of = (each.to(spans.device) for each in shards.unique(return_inverse=True))
    cells = batch.packing.pack(shard_of[:, None] * graph.n_spans + spans - 1, live=True)
    within = scores.within.new_zeros(len(present) * graph.n_spans, scores.within.shape[1])
    within = within.index_add_(0, cells, scores.within).view(len(present), -1)
    if scores.across is None:
        return present, within
    span_of_j = (spans[..., None] == torch.arange(graph.n_spans + 1, device=spans.device)).to(within)
    span_of_t = span_of_j[:, batch.packing.first_live :]
    by_span = (torch.einsum("phctj,pta,pjb->phcab", layer, span_of_t, span_of_j) for layer in scores.across)
    across = torch.cat([each[:, :, *graph.crossings.T].flatten(1) for each in by_span], dim=1)
    across = across.new_zeros(len(present), across.shape[1]).index_add_(0, shard_of, across)
    return present, torch.cat([within, across], dim=1)


@torch.inference_mode(False)
@torch.no_grad()
def position_totals(
    model: Model, task: Task, *, metric: str | MetricFunction | None = None, batch_size: int | None = None
) -> pd.DataFrame:
    """A row for each edge without positions, from its PEAP score g at each token t of each prompt.

    The columns are `edge` and three means over prompts: `sum_of_magnitudes`, Σ_t |g|; `magnitude_of_sum`,
    |Σ_t g|, in which opposite signs cancel; and `largest_magnitude`, max_t |g|, to which small effects
    at many positions add nothing. PEAP's Table 1 compares the three.
    """
    check_pairing(model, task)
    chosen, graph = choose_metric(metric, task), graph_for(model, task, positional=False)
    factors.check_has_gradient(chosen, "peap")
    totals = torch.zeros(3, len(graph), device=model.device)
    for batch, within, _ in token_scores(model, task, graph, chosen, None, batch_size):
        g = batch.packing.unpack(within) * (batch.spans > 0)[..., None]
        totals = totals + torch.stack([g.abs().sum(1), g.sum(1).abs(), g.abs().amax(1)]).sum(1)
    check_finite(totals, "scores", model, chosen)
    columns = ["sum_of_magnitudes", "magnitude_of_sum", "largest_magnitude"]
    edges = names.describe(graph, torch.arange(len(graph)))[["edge"]]
    return edges.join(pd.DataFrame(totals.cpu().double().T.numpy() / len(task), columns=columns))
