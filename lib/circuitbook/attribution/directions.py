"""The fingerprint of an answer: the directions that it leaves in the model when it is run alone.

The answer's activations less the distractor's give a target Δr in the final residual stream, and Δq, Δk, Δv
and an MLP's Δpre-activation in each receiver's own space. Each of the latter is taken back through the
receiver's weights and its norm's gain, so that every direction lies in the residual stream. Where q and k
have norms of their own, Δq and Δk are taken before them.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from circuitbook.errors import InputError, unknown
from circuitbook.models.forward import forward
from circuitbook.models.layers import Layer, Norm, widen
from circuitbook.models.model import Model
from circuitbook.tasks.batches import Batch
from circuitbook.tasks.task import Task

TARGETS = ("answer", "unembedding", "random")


class Directions(NamedTuple):
    heads: list[Float[Tensor, "batch qkv_head d"]]  # one for each layer
    mlps: list[Float[Tensor, "batch 1 d"]]
    target: Float[Tensor, "batch d"]  # of length 1


def check_target(task: Task, target: str) -> None:
    if target not in TARGETS:
        raise unknown("target", target, TARGETS)
    if not task.pairs[0].distractors:
        raise InputError(
            "A fingerprint is the difference between an answer and a distractor, and this task has no "
            "distractors. Add the column, or use a gradient method with log_prob."
        )


def directions(model: Model, task: Task, batch: Batch, target: str, seed: int) -> Directions:
    """With `unembedding`, Δr alone is replaced. With `random`, noise stands in for the answers' run."""
    weights = model._weights
    ids = {token for row in batch._rows for token in (*task.pairs[row].answers, *task.pairs[row].distractors)}
    tokens = torch.tensor(sorted(ids), device=model.device)
    answers, distractors = (
        F.normalize(mask[:, tokens].to(widen(weights.final_norm.weight)), p=1, dim=1)
        for mask in (batch.answers, batch.distractors)
    )
    contrast = answers - distractors
    if target == "random":
        *inputs, final = _noise(model, batch, seed).to(contrast).unbind(1)
    else:
        *inputs, final = (contrast @ widen(each) for each in _run_alone(model, tokens))
    if target == "unembedding":
        final = _before(weights.final_norm, contrast @ widen(weights.unembedding.weight[tokens]))
    return Directions(
        heads=[_of_heads(layer, x) for layer, x in zip(weights.layers, inputs[0::2], strict=True)],
        mlps=[_of_mlp(layer, x) for layer, x in zip(weights.layers, inputs[1::2], strict=True)],
        target=F.normalize(final, dim=-1),
    )


def _run_alone(model: Model, tokens: Tensor) -> list[Float[Tensor, "token d"]]:
    """What each block reads after its norm, and then the final residual stream."""
    weights, alone = model._weights, tokens[:, None]
    if model.start_token is not None:
        alone = F.pad(alone, (1, 0), value=model.start_token)
    run, read = forward(weights, weights.embed(alone)), []
    for layer, kept in zip(weights.layers, run.layers, strict=True):
        read += [layer.attention_norm(kept.attention_input[:, -1]), layer.mlp_norm(kept.mlp_input[:, -1])]
    return [*read, run.final[:, -1]]


def _noise(model: Model, batch: Batch, seed: int) -> Float[Tensor, "batch block d"]:
    """Drawn prompt by prompt, so that batching changes nothing."""
    shape = (2 * model.n_layers + 1, model.d_model)
    drawn = [np.random.default_rng([seed, row]).standard_normal(shape) for row in batch._rows]
    return torch.from_numpy(np.stack(drawn))


def _of_heads(layer: Layer, difference: Float[Tensor, "batch d"]) -> Float[Tensor, "batch qkv_head d"]:
    attention = layer.attention
    # A last row of zeros gives the biases, which cancel in a difference.
    qkv = widen(attention.project_raw(F.pad(difference, (0, 0, 0, 1)).to(attention.out.weight.dtype)))
    qkv = qkv[:-1] - qkv[-1]
    return _before(layer.attention_norm, attention.pull_back(qkv.permute(1, 2, 0, 3)).transpose(0, 1))


def _of_mlp(layer: Layer, difference: Float[Tensor, "batch d"]) -> Float[Tensor, "batch 1 d"]:
    """A gated MLP has two pre-activations, which count as one channel."""
    reading = [linear.weight for linear in (layer.mlp.up, layer.mlp.gate) if linear is not None]
    pulled = torch.stack([widen(difference.to(weight.dtype) @ weight.T @ weight) for weight in reading])
    return _before(layer.mlp_norm, pulled.sum(0)[:, None])


def _before(norm: Norm, direction: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
    """The same direction ahead of a norm, leaving out its division, which is the same for all senders."""
    scaled = direction * norm.weight
    return scaled - scaled.mean(-1, keepdim=True) if norm.centred else scaled
