"""Scores of the edges that cross positions through attention (PEAP, Haklay et al., 2025).

Let A be the pattern and g_t the gradient at the head's z at t. Then u_tj = g_t · v_j is what the key at j
is worth to the query at t, and the head's contribution to the metric is, to first order, ū_t = Σ_j A_tj u_tj.
A value edge changes one u_tj. A query edge or a key edge changes one attention logit.
"""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.models.forward import Run, by_head
from circuitbook.models.layers import Attention, Weights, widen
from circuitbook.tasks.batches import Batch
from circuitbook.tasks.reference import Runs

QKV = Float[Tensor, "qkv batch head position d_head"]
AtZ = Float[Tensor, "batch head query d_head"]
Pairs = Float[Tensor, "batch head query key"]
Estimate = Callable[[Attention, QKV, QKV, AtZ], tuple[Pairs, Pairs, Pairs]]


def zeros(weights: Weights, batch: Batch, like: Tensor) -> Float[Tensor, "layer batch head qkv query key"]:
    """The queries begin at the first live token. No earlier one has a score."""
    (prompts, keys), heads = batch.clean.shape, weights.layers[0].attention.n_heads
    return like.new_zeros(len(weights.layers), prompts, heads, 3, keys - batch._packing.first_live, keys)


def add_every_layer(
    totals: Tensor, estimate: Estimate, weights: Weights, run: Run, at_z: Sequence[Tensor], runs: Runs
) -> None:
    """`run` and `at_z` hold the live tokens of one step."""
    packing = runs.batch._packing
    for index, layer in enumerate(weights.layers):
        here, clean, starred = (widen(each.layers[index].qkv) for each in (run, runs.clean, runs.reference))
        qkv, change = packing.unpack(here, starred), packing.unpack(clean - starred[packing.shared :])
        gradient = packing.unpack(at_z[index])[:, packing.first_live :].transpose(1, 2)
        scores = estimate(layer.attention, by_head(qkv).contiguous(), by_head(change), gradient.contiguous())
        for total, each in zip(totals[index].unbind(2), scores, strict=True):
            total += each


def exact_softmax(attention: Attention, qkv: QKV, change: QKV, at_z: AtZ) -> tuple[Pairs, Pairs, Pairs]:
    """PEAP: patch one logit and redo the softmax exactly.

    The other keys keep their proportions, so weight only moves between key j and the rest of its row:
    the score is (A_tj − A′_tj)(u_tj − the rest's mean u), and A′_tj is a sigmoid of the patched log-odds.
    """
    (q, k, v), (dq, dk, dv) = _split(qkv, at_z), _split(change, at_z)
    logits, worth = attention.logits(q, k), at_z @ v.mT
    log_odds, rest_worth = _against_the_rest(attention.softmax_input(logits), worth)
    weight = log_odds.sigmoid()

    def patched(logit_change: Pairs) -> Pairs:
        patched_log_odds = log_odds - attention.capped_fall(logits, logit_change)
        return (weight - patched_log_odds.sigmoid()) * (worth - rest_worth)

    return patched(attention.logits(dq, k)), patched(attention.logits(q, dk)), weight * (at_z @ dv.mT)


def _split(qkv: QKV, at_z: AtZ) -> tuple[Tensor, Tensor, Tensor]:
    q, k, v = qkv
    return q[:, :, -at_z.shape[2] :], k, v


def _against_the_rest(logits: Pairs, worth: Pairs) -> tuple[Pairs, Pairs]:
    """For each key, its log-odds against the other keys of its row, and their mean worth."""
    pattern = logits.softmax(-1)
    log_odds = logits.log_softmax(-1) - torch.log1p(-pattern)
    rest_worth = ((pattern * worth).sum(-1, keepdim=True) - pattern * worth) / (1 - pattern)
    # Both divide by 1 − A, which rounds to zero in a sharp head. Only the strongest key can come near
    # that, so for it the rest gets a softmax of its own.
    strongest = logits.argmax(-1, keepdim=True)
    rest = logits.scatter(-1, strongest, -torch.inf)
    log_odds.scatter_(-1, strongest, logits.gather(-1, strongest) - rest.logsumexp(-1, keepdim=True))
    rest_pattern = rest.softmax(-1).nan_to_num()  # the first token has no other key
    return log_odds, rest_worth.scatter_(-1, strongest, (rest_pattern * worth).sum(-1, keepdim=True))


def linear(attention: Attention, qkv: QKV, change: QKV, at_z: AtZ) -> tuple[Pairs, Pairs, Pairs]:
    """PEAP-IG's step: the gradient at each logit, A_tj (u_tj − ū_t), times the logit's change."""
    (q, k, v), (dq, dk, dv) = _split(qkv, at_z), _split(change, at_z)
    logits, worth = attention.logits(q, k), at_z @ v.mT
    pattern = attention.softmax_input(logits).softmax(-1)
    at_logit = attention.through_cap(pattern * (worth - (pattern * worth).sum(-1, keepdim=True)), logits)
    return at_logit * attention.logits(dq, k), at_logit * attention.logits(q, dk), pattern * (at_z @ dv.mT)
