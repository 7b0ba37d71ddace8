"""Features of any kind, presented one way: MLP neurons, and per-layer or cross-layer transcoders.

A feature's activation is its pre-activation, which is linear in what it reads, times a gate, which is not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.models.kernels import linear
from circuitbook.models.layers import MLP, Layer, Norm
from circuitbook.models.model import Model

# Where features read and write, under the names that circuit-tracer's configurations use.
BEFORE_NORM = ("hook_resid_mid", "hook_mlp_in")
BEFORE_GAIN = "ln2.hook_normalized"
MLP_INPUT = "mlp.hook_in"
MLP_OUTPUT = "mlp.hook_out"
STREAM = "hook_mlp_out"  # the same as the MLP's output, unless a norm follows the MLP
INPUT_HOOKS = (*BEFORE_NORM, BEFORE_GAIN, MLP_INPUT)
OUTPUT_HOOKS = (MLP_OUTPUT, STREAM)

PerFeature = Float[Tensor, "... feature"]


@dataclass(frozen=True, eq=False)
class Coder:
    """The features that read at one layer. They write to it, and a cross-layer one to all after it too.

    The weights may lie on disk or in another precision. Each use takes what it needs, in the form of `x`.
    """

    encoder: Float[Tensor, "feature d"]
    encoder_bias: Float[Tensor, " feature"] | None
    decoder: Float[Tensor, "feature layer d"]
    decoder_bias: Float[Tensor, " d"] | None

    def gates(self, x: Float[Tensor, "... d"], pre: PerFeature) -> PerFeature:
        raise NotImplementedError

    def skip_weight(self, x: Tensor) -> Float[Tensor, "out in"] | None:
        """A linear path around the features."""
        return None

    def encode(self, x: Float[Tensor, "... d"]) -> tuple[PerFeature, PerFeature]:
        """The activations, and their gates."""
        pre = linear(x, self.encoder.to(x), None if self.encoder_bias is None else self.encoder_bias.to(x))
        gates = self.gates(x, pre)
        return pre * gates, gates

    def baseline(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
        """The output when no feature is active."""
        skip = self.skip_weight(x)
        output = torch.zeros_like(x) if skip is None else linear(x, skip)
        return output if self.decoder_bias is None else output + self.decoder_bias.to(x)


@dataclass(frozen=True, eq=False)
class Neurons(Coder):
    mlp: MLP

    def gates(self, x: Float[Tensor, "... d"], pre: PerFeature) -> PerFeature:
        if self.mlp.gate is not None:
            return self.mlp.activation(self.mlp.gate(x))
        return torch.where(pre == 0, 0, self.mlp.activation(pre) / pre)


@dataclass(frozen=True, eq=False)
class Transcoder(Coder):
    """TopK if it has a `k`, JumpReLU if it has a `threshold`, and otherwise ReLU."""

    threshold: Float[Tensor, " feature"] | None = None
    k: int | None = None
    skip: Float[Tensor, "out in"] | None = None

    def gates(self, x: Float[Tensor, "... d"], pre: PerFeature) -> PerFeature:
        if self.k is not None:
            return torch.zeros_like(pre).scatter_(-1, pre.topk(self.k).indices, 1)
        return (pre > (0 if self.threshold is None else self.threshold.to(pre))).to(pre.dtype)

    def skip_weight(self, x: Tensor) -> Float[Tensor, "out in"] | None:
        return None if self.skip is None else self.skip.to(x)


@dataclass(frozen=True, eq=False)
class Dictionary:
    coders: Sequence[Coder]
    input_hook: str
    output_hook: str

    @property
    def cross_layer(self) -> bool:
        return self.coders[0].decoder.shape[1] > 1

    def input_norm(self, layer: Layer) -> Norm | None:
        """What lies between the stream and the features."""
        if self.input_hook == BEFORE_GAIN:
            return replace(layer.mlp_norm, weight=torch.ones_like(layer.mlp_norm.weight), bias=None)
        return layer.mlp_norm if self.input_hook == MLP_INPUT else None

    def output_norm(self, layer: Layer) -> Norm | None:
        """What lies between the features and the stream."""
        return layer.mlp_output_norm if self.output_hook == MLP_OUTPUT else None

    def input(self, layer: Layer, stream: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
        norm = self.input_norm(layer)
        return stream if norm is None else norm(stream)

    def output(
        self, layer: Layer, stream: Float[Tensor, "... d"], written: Float[Tensor, "... d"]
    ) -> Float[Tensor, "... d"]:
        """The true output, where the features rebuild it, of an MLP that added `written` to `stream`."""
        return written if self.output_norm(layer) is None else layer.mlp(layer.mlp_norm(stream))


def neurons(model: Model) -> Dictionary:
    mlps = (layer.mlp for layer in model.weights.layers)
    coders = [Neurons(m.up.weight, m.up.bias, m.down.weight.T[:, None], m.down.bias, m) for m in mlps]
    return Dictionary(coders, MLP_INPUT, MLP_OUTPUT)


def rows(weight: Tensor, features: Int[Tensor, " feature"], like: Tensor) -> Tensor:
    """Some features' weights, on the device and in the precision of `like`. No others are read from disk."""
    return weight[features.to(weight.device)].to(like)


def decode(coder: Coder, activations: PerFeature) -> Float[Tensor, "... layer d"]:
    """What the features write to each layer that they reach."""
    active = activations.flatten(0, -2).any(0).nonzero()[:, 0]
    return torch.tensordot(activations[..., active], rows(coder.decoder, active, activations), dims=1)
