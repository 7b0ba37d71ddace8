"""The ordinary forward pass, keeping what scoring and running a circuit need.

It takes a padded batch, or the tokens of one packed. Attention always sees them padded, on the right, so the
causal mask alone keeps padding out of every real position.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.models.layers import Weights
from circuitbook.models.packing import Packing


class LayerRun(NamedTuple):
    attention_input: Float[Tensor, "*token d"]  # inputs are read before their norm
    qkv: Float[Tensor, "*token qkv head d_head"]  # after any norm, before rotation
    z: Float[Tensor, "*token head d_head"]
    mlp_input: Float[Tensor, "*token d"]
    mlp_output: Float[Tensor, "*token d"]  # as added to the stream, after any norm
    # z / σ, where a norm follows attention. It is kept apart so that a mean of runs has the mean write.
    scaled_z: Float[Tensor, "*token head d_head"] | None = None
    unnormed_qkv: Float[Tensor, "*token qkv head d_head"] | None = None  # where q and k have norms

    @property
    def raw_qkv(self) -> Float[Tensor, "*token qkv head d_head"]:
        """What the projections give. `ReceiverGradients.add` takes the gradient here."""
        return self.qkv if self.unnormed_qkv is None else self.unnormed_qkv

    @property
    def written_z(self) -> Float[Tensor, "*token head d_head"]:
        """What `Layer.head_writes` takes."""
        return self.z if self.scaled_z is None else self.scaled_z


class Run(NamedTuple):
    embedding: Float[Tensor, "*token d"]
    layers: list[LayerRun]
    final: Float[Tensor, "*token d"]

    @property
    def nbytes(self) -> int:
        return sum(x.nbytes for layer in self.layers for x in layer if x is not None)


def forward(
    weights: Weights,
    embedding: Float[Tensor, "*token d"],
    change_z: Callable[[int, Tensor], Tensor] | None = None,
    *,
    change_mlp: Callable[[int, Tensor], Tensor] | None = None,
    packing: Packing | None = None,
    known: Run | None = None,
) -> Run:
    """`change_z`, if given, takes a layer's index and its heads' outputs, and returns the ones to use.
    `change_mlp` does the same for its MLP's output.

    A packed run is for each prompt's last logits, so its last MLP writes zeros at the other tokens.
    With `known`, a packed run that has the shared tokens, only the live tokens are given and computed.
    """
    residual, layers = embedding, []
    first = 0 if packing is None or known is None else packing.first_live
    for index, layer in enumerate(weights.layers):
        attention = layer.attention
        raw_qkv = attention.project_raw(layer.attention_norm(residual))
        qkv = attention.normalise(raw_qkv, dim=-3)
        earlier = None if known is None else known.layers[index].qkv
        q, k, v = by_head(qkv if packing is None else packing.unpack(qkv, earlier))
        z = (attention.pattern(q[:, :, first:], k) @ v).transpose(1, 2)
        if packing is not None:
            z = packing.pack(z) if known is None else packing.pack_queries(z)
        z = z if change_z is None else change_z(index, z)
        attention_output, written_z = layer.attention_write(z)
        middle = residual + attention_output
        # An alias, whose gradient is the part through this MLP alone.
        mlp_input = (residual if layer.parallel else middle).view_as(middle)
        if packing is None or index + 1 < len(weights.layers):
            mlp_output = layer.mlp_write(mlp_input)
        else:
            at_last = layer.mlp_write(packing.last(mlp_input))
            mlp_output = F.pad(at_last, (0, 0, len(mlp_input) - len(at_last), 0))
        mlp_output = mlp_output if change_mlp is None else change_mlp(index, mlp_output)
        scaled_z = None if written_z is z else written_z
        unnormed_qkv = None if raw_qkv is qkv else raw_qkv
        layers.append(LayerRun(residual, qkv, z, mlp_input, mlp_output, scaled_z, unnormed_qkv))
        residual = middle + mlp_output
    return Run(embedding, layers, residual)


def layer_by_layer(
    weights: Weights,
    embedding: Float[Tensor, "batch position d"],
    change_z: Callable[[int, Tensor], Tensor] = lambda layer, z: z,
) -> Iterator[LayerRun]:
    """The same pass, for a caller that keeps little of each layer."""
    for index, layer in enumerate(weights.layers):
        run = forward(replace(weights, layers=[layer]), embedding, lambda _, z, at=index: change_z(at, z))  # type: ignore[misc]
        embedding = run.final
        yield run.layers[0]


def by_head(
    qkv: Float[Tensor, "batch position qkv head d_head"],
) -> Float[Tensor, "qkv batch head position d_head"]:
    return qkv.permute(2, 0, 3, 1, 4)


def last_logits(
    weights: Weights, final: Float[Tensor, "batch position d"], lengths: Int[Tensor, " batch"]
) -> Float[Tensor, "batch vocabulary"]:
    return weights.unembed(final[torch.arange(len(final), device=final.device), lengths - 1])


def map_runs(function: Callable[..., Tensor], *runs: Run) -> Run:
    """Apply `function` to the matching tensors of the runs. Every one starts with the tokens' axes."""

    def apply(*tensors: Tensor | None) -> Any:
        return None if tensors[0] is None else function(*tensors)

    layers = [LayerRun(*map(apply, *matching)) for matching in zip(*(r.layers for r in runs), strict=True)]
    return Run(function(*(r.embedding for r in runs)), layers, function(*(r.final for r in runs)))
