"""What a job holds in memory, and so how many prompts it takes at a time."""

from typing import NamedTuple

from circuitbook.errors import InputError
from circuitbook.models.hardware import free_bytes
from circuitbook.models.model import Model

# On a CPU, a batch gains nothing once it has this many tokens and, in a small model, this many bytes.
CPU_BATCH_TOKENS, CPU_BATCH_BYTES = 600, 300e6


class Footprint(NamedTuple):
    """A job's bytes for a prompt, for each of its tokens, and for each pair of them. It errs upwards."""

    prompt: int
    token: int
    pair: int

    def of(self, length: int) -> int:
        return self.prompt + length * self.token + length**2 * self.pair


def of_a_pass(model: Model) -> Footprint:
    """One forward pass, with its run kept and a metric taken."""
    attention = model._weights.layers[0].attention
    kept = 3 * model.d_model + 4 * attention.n_heads * attention.d_head
    size = model.dtype.itemsize
    token = size * (model.n_layers * kept + 3 * _neurons(model))
    return Footprint(24 * model.d_vocab, token, 4 * size * model.n_heads)


def of_running(model: Model) -> Footprint:
    """Two passes, and a circuit with every sender and receiver of the model."""
    one, size = of_a_pass(model), model.dtype.itemsize
    return Footprint(one.prompt, 2 * one.token + size * _stream(model), 3 * one.pair)


def of_scoring(model: Model, steps: int | None = None, crossings: bool = True) -> Footprint:
    """Two or three passes, what one keeps for its gradient, and the scores of every token in float32."""
    one, size = of_a_pass(model), model.dtype.itemsize
    heads, wide = model.n_layers * model.n_heads, max(size, 4)
    for_gradient = size * model.n_layers * (1 if model._weights.layers[0].mlp.gate is None else 3)
    for_gradient *= _neurons(model)
    gradients = wide * model.n_layers * model.d_model * (8 + (steps or 1))
    scores = wide * (_stream(model) + 2 * heads**2)
    token = (3 if steps else 2) * one.token + for_gradient + gradients + scores
    return Footprint(one.prompt, token, 6 * one.pair + heads * (size + 3 * wide * crossings))


def prompts_at_a_time(model: Model, footprint: Footprint, length: int, asked: int | None) -> int:
    """How many prompts of `length` tokens make a batch. A batch that cannot fit is refused."""
    each, free = footprint.of(length), free_bytes(model.device)
    if each > free:
        raise InputError(
            f"A prompt of {length:,} tokens would take about {each / 1e9:.1f} GB, and {free / 1e9:.1f} GB "
            "are free. Use shorter prompts, a method without positions, or a smaller model."
        )
    if asked is not None and asked * each > free:
        raise InputError(
            f"{asked:,} prompts at a time would take about {asked * each / 1e9:.1f} GB, and {free / 1e9:.1f} "
            f"GB are free. Leave batch_size out, or give at most {free // each:,}."
        )
    fitting = free // 2 // each
    if model.device.type != "cuda":
        fitting = min(fitting, max(CPU_BATCH_TOKENS // length, int(CPU_BATCH_BYTES // each)))
    return asked or max(1, fitting)


def _neurons(model: Model) -> int:
    return len(model._weights.layers[0].mlp.up.weight)


def _stream(model: Model) -> int:
    """A token's numbers in the change of every sender, and in the inputs of one layer's heads."""
    return (model.n_layers * (model.n_heads + 1) + 4 * model.n_heads) * model.d_model
