"""Greedy decoding over cached keys and values, with a vector added to each head's output."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuitbook.models.forward import LayerRun, by_head, layer_by_layer
from circuitbook.models.layers import Attention, Weights, soft_cap

Cache = Float[Tensor, "key_value batch head position d_head"]


def decode(
    weights: Weights,
    tokens: Int[Tensor, "batch position"],
    lengths: Int[Tensor, " batch"],
    added: Float[Tensor, "batch layer head d_head"],
    earlier: Bool[Tensor, " position"],
    steps: int,
) -> Iterator[Float[Tensor, "batch vocabulary"]]:
    """The logits of each step. `added` applies from a prompt's last token on, and where `earlier` says."""

    def add(layer: int, z: Tensor) -> Tensor:
        return z + earlier[:, None, None] * added[:, None, layer]

    if earlier.any():
        caches = _caches(weights, layer_by_layer(weights, weights.embed(tokens), add), steps - 1)
    else:  # rows with the same prompt then have the same keys and values
        prompts, rows = tokens.unique(dim=0, return_inverse=True)
        caches = _caches(weights, layer_by_layer(weights, weights.embed(prompts)), steps - 1)
        for index, cache in enumerate(caches):  # in place, so that only one layer's is held twice
            caches[index] = cache[:, rows]
    # The first step runs each prompt's last token again.
    position = lengths - 1
    token = tokens.gather(1, position[:, None])[:, 0]
    for _ in range(steps):
        residual = weights.embed(token, position)
        for layer, cache, vectors in zip(weights.layers, caches, added.unbind(1), strict=True):
            z = _attend(layer.attention, layer.attention_norm(residual), position, cache)
            middle = residual + layer.attention_write(z + vectors)[0]
            residual = middle + layer.mlp_write(residual if layer.parallel else middle)
        logits = weights.unembed(residual)
        yield logits
        token, position = logits.argmax(-1), position + 1


def _caches(weights: Weights, prompts: Iterator[LayerRun], room: int) -> list[Cache]:
    caches = []
    for layer, run in zip(weights.layers, prompts, strict=True):
        _, k, v = by_head(run.qkv)
        caches.append(F.pad(torch.stack([layer.attention.rotate(k), v]), (0, 0, 0, room)))
    return caches


def _attend(
    attention: Attention, x: Float[Tensor, "batch d"], position: Int[Tensor, " batch"], cache: Cache
) -> Float[Tensor, "batch head d_head"]:
    """Each prompt writes at its own position, over its padding."""
    q, k, v = attention.project(x).unbind(1)
    q, k = (attention.rotate(each, position[:, None]) for each in (q, k))
    keys, values = cache
    rows = torch.arange(len(x), device=x.device)
    keys[rows, :, position], values[rows, :, position] = k, v
    logits = soft_cap((q * attention.scale)[:, :, None] @ keys.mT, attention.cap)
    back = position[:, None] - torch.arange(keys.shape[2], device=x.device)
    hidden = (back < 0) | (back >= (attention.window or keys.shape[2]))
    return (logits.masked_fill(hidden[:, None, None], -torch.inf).softmax(-1) @ values)[:, :, 0]
