"""One prompt's local replacement model: attention and norms frozen, and each MLP as its features."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.graphs.dictionaries import Dictionary, rows
from circuitbook.models.forward import Run
from circuitbook.models.frozen import FrozenAttention, FrozenNorm, Parts
from circuitbook.models.kernels import linear
from circuitbook.models.layers import Weights, widen


@dataclass(frozen=True, eq=False)
class FrozenLayer:
    attention: FrozenAttention
    input_norm: FrozenNorm
    output_norm: FrozenNorm
    features: Int[Tensor, " feature"]  # their indices in the dictionary
    activations: Float[Tensor, "position feature"]
    gates: Float[Tensor, "position feature"]
    encoder: Float[Tensor, "feature d"]
    decoder: Float[Tensor, "feature layer d"]
    skip: Float[Tensor, "out in"] | None
    wanted: Float[Tensor, "position d"]  # the MLP's output, less the dictionary's bias and skip path
    parallel: bool


def freeze(weights: Weights, dictionary: Dictionary, run: Run, first: int) -> list[FrozenLayer]:
    """The layers at the run's one prompt. No feature is active before the position `first`."""
    frozen = []
    for layer, coder, seen in zip(weights.layers, dictionary.coders, run.layers, strict=True):
        stream = seen.mlp_input[0]
        x, output = dictionary.input(layer, stream), dictionary.output(layer, stream, seen.mlp_output[0])
        activations, gates = coder.encode(x)
        activations[:first], gates[:first] = 0, 0
        features = activations.any(0).nonzero()[:, 0]
        if 2 * len(features) > len(coder.encoder):  # most are active, so picking them out would only copy
            features = torch.arange(len(coder.encoder), device=x.device)
            encoder, decoder = coder.encoder.to(x), coder.decoder.to(x)
        else:
            encoder, decoder = rows(coder.encoder, features, x), rows(coder.decoder, features, x)
        frozen.append(
            FrozenLayer(
                attention=FrozenAttention.at(layer, seen),
                input_norm=FrozenNorm.at(dictionary.input_norm(layer), stream),
                output_norm=FrozenNorm.at(dictionary.output_norm(layer), output),
                features=features,
                activations=activations[:, features],
                gates=gates[:, features],
                encoder=encoder,
                decoder=decoder,
                skip=coder.skip_weight(x),
                wanted=output - coder.baseline(x),
                parallel=layer.parallel,
            )
        )
    return frozen


def total_effects(
    layers: list[FrozenLayer], readers: Float[Tensor, "logit d"], shares: Float[Tensor, " logit"]
) -> list[Float[Tensor, "position feature"]]:
    """For each layer's features, the size of their effect on each logit, summed with the weights `shares`.

    `readers` are the logits' gradients at the end of the stream. The effect runs along every path, through
    other features too, with the gates frozen.
    """
    gradient: Parts = readers.new_zeros(len(readers), *layers[0].wanted.shape)
    gradient[:, -1] = readers
    at_outputs: list[Parts] = []
    effects: list[Tensor] = []
    for layer in reversed(layers):
        at_outputs.insert(0, layer.output_norm.pull_back(gradient))
        reached = torch.cat(at_outputs[: layer.decoder.shape[1]], dim=-1)
        at_features = _product(reached, layer.decoder.flatten(1))
        effects.insert(0, torch.tensordot(shares, widen(at_features * layer.activations).abs(), dims=1))
        at_input = _product(at_features * layer.gates, layer.encoder.T)
        if layer.skip is not None:
            at_input += linear(at_outputs[0], layer.skip.T)
        with_mlp = gradient + layer.input_norm.pull_back(at_input)
        gradient = with_mlp + layer.attention.pull_back(gradient if layer.parallel else with_mlp)
    return effects


def _product(x: Float[Tensor, "... in"], weight: Float[Tensor, "out in"]) -> Float[Tensor, "... out"]:
    """A layer may have no active feature, and oneDNN takes no empty weight."""
    return linear(x, weight) if weight.numel() else x @ weight.T
