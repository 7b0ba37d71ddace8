"""One module a family. Each reads a transformers checkpoint into `Weights`."""

from collections.abc import Callable

from circuitbook.errors import InputError
from circuitbook.models.families import gemma2, gpt2, gpt_neox, llama, opt, qwen3
from circuitbook.models.families.checkpoint import Checkpoint
from circuitbook.models.layers import Weights

# By `model_type` in config.json. Qwen2 is Llama with biases on q, k and v.
READERS = {
    "gpt2": gpt2.read,
    "llama": llama.read,
    "qwen2": llama.read,
    "opt": opt.read,
    "gemma2": gemma2.read,
    "gpt_neox": gpt_neox.read,
    "qwen3": qwen3.read,
}


def reader_for(model_type: str, name: str) -> Callable[[Checkpoint], Weights]:
    if model_type not in READERS:
        raise InputError(
            f"{name} has the architecture {model_type!r}, which Circuitbook does not know. "
            f"Use a model of one of these families: {', '.join(READERS)}."
        )
    return READERS[model_type]
