"""What a job holds in memory, and so how many prompts it takes at a time."""

from typing import NamedTuple

from circuitbook.errors import InputError
from circuitbook.models.hardware import free_bytes
from circuitbook.models.model import Model

# A batch's tokens and bytes on a CPU. One that reaches both of a pair stops growing: at the first because it
# gains no more speed, and at the second because it gains too little for its memory.
CPU_BATCH_LIMITS = ((576, 300e6), (300, 1150e6))
OVERESTIMATE = 1.5  # the most by which a footprint errs; a user's own batch size gets the benefit of it


class Shape(NamedTuple):
    """All that memory depends on, so that a model need not be loaded for an estimate."""

    layers: int
    heads: int
    d_head: int
    d_model: int
    neurons: int
    gated: bool
    vocabulary: int
    itemsize: int


class Footprint(NamedTuple):
    """A job's bytes for a prompt, for each of its tokens, and for each pair of them. It errs upwards."""

    prompt: int
    token: int
    pair: int

    def of(self, length: int, opening: int = 0) -> int:
        """Of an `opening` that is run once for all prompts, each holds only the keys and values."""
        live = length - opening
        return self.prompt + (live + opening // 4) * self.token + live * length * self.pair


def shape_of(model: Model | Shape) -> Shape:
    if isinstance(model, Shape):
        return model
    attention, mlp = model.weights.layers[0].attention, model.weights.layers[0].mlp
    sizes = (model.n_layers, model.n_heads, attention.d_head, model.d_model, len(mlp.up.weight))
    return Shape(*sizes, mlp.gate is not None, model.d_vocab, model.dtype.itemsize)


def of_a_pass(model: Model | Shape) -> Footprint:
    """One forward pass, with its run kept and a metric taken."""
    s = shape_of(model)
    token = s.layers * (3 * s.d_model + 4 * s.heads * s.d_head) + 3 * s.neurons
    return Footprint(24 * s.vocabulary, s.itemsize * token, 4 * s.itemsize * s.heads)


def of_running(model: Model | Shape) -> Footprint:
    """Two passes, and a circuit with every sender and receiver of the model."""
    s, one = shape_of(model), of_a_pass(model)
    return Footprint(one.prompt, 2 * one.token + s.itemsize * _stream(s), 3 * one.pair)


def of_scoring(model: Model | Shape, steps: int | None = None, crossings: bool = True) -> Footprint:
    """Two or three passes, what one keeps for its gradient, and the scores of every token in float32."""
    s, one = shape_of(model), of_a_pass(model)
    heads, wide = s.layers * s.heads, max(s.itemsize, 4)
    kept = s.itemsize * s.layers * s.neurons * (3 if s.gated else 1)
    gradients = wide * s.layers * s.d_model * (8 + (steps or 1))
    token = (3 if steps else 2) * one.token + kept + gradients + wide * (_stream(s) + 2 * heads**2)
    return Footprint(one.prompt, token, 6 * one.pair + heads * (s.itemsize + 3 * wide * crossings))


def _stream(s: Shape) -> int:
    """A token's numbers in the change of every sender, and in the inputs of one layer's heads."""
    return (s.layers * (s.heads + 1) + 4 * s.heads) * s.d_model


def prompts_at_a_time(
    model: Model, footprint: Footprint, length: int, asked: int | None, opening: int = 0
) -> int:
    """How many prompts of `length` tokens make a batch. A batch that cannot fit is refused."""
    each, free = footprint.of(length, opening), free_bytes(model.device)
    if each > free:
        raise InputError(
            f"A prompt of {length:,} tokens would take about {each / 1e9:.1f} GB, and {free / 1e9:.1f} GB "
            "are free. Use shorter prompts, a method without positions, or a smaller model."
        )
    if asked is not None and asked * each > OVERESTIMATE * free:
        raise InputError(
            f"{asked:,} prompts at a time would take about {asked * each / 1e9:.1f} GB, and {free / 1e9:.1f} "
            f"GB are free. Leave batch_size out, or give at most {free // each:,}."
        )
    fitting = free // 2 // each
    if model.device.type != "cuda":
        for tokens, size in CPU_BATCH_LIMITS:
            fitting = min(fitting, max(tokens // (length - opening), int(size // each)))
    return asked or max(1, fitting)
