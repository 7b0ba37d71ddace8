"""Whether half precision is enough for a model, judged on a few prompts against float32.

Scores are gradients, and those go wrong long before the logits do, so gradients are what is compared.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.errors import warn
from circuitbook.models.forward import forward
from circuitbook.models.layers import Layer, Weights, widen, widened
from circuitbook.models.model import Model

PROMPTS, TOKENS = 5, 6
LEAST_AGREEMENT = 0.8  # in bfloat16, SmolLM2 has 0.98 and sound scores, and Pythia-70m under 0.1


def warn_if_too_coarse(model: Model) -> bool:
    """Whether it warned."""
    if model.dtype.itemsize >= 4 or (found := agreement(model)) >= LEAST_AGREEMENT:
        return False
    warn(
        f"{str(model.dtype).removeprefix('torch.')} is too coarse for {model.name}. On {PROMPTS} trial "
        f"prompts its gradients correlate at {found:.2f} with those in float32, so rounding would distort "
        "scores and circuits. Load it with dtype='float32'."
    )
    return True


def agreement(model: Model) -> float:
    """The median cosine between a prompt's gradients in the two formats, at the stream before each layer."""
    weights = model.weights
    embedding = weights.embed(_tokens(model))
    exact, contrast = _gradients(weights, widen(embedding), widened)
    rounded, _ = _gradients(weights, embedding, lambda layer: layer, contrast)
    if not exact.any():  # there is nothing to round
        return 1.0
    return float(torch.cosine_similarity(exact, rounded, dim=-1, eps=1e-30).nan_to_num().median())


def _tokens(model: Model) -> Int[Tensor, "prompt position"]:
    """Spread over the vocabulary, since a model need not read English or have a tokenizer."""
    length = min(TOKENS, model.weights.max_tokens)
    tokens = torch.linspace(0, model.d_vocab - 1, PROMPTS * length).long().view(length, -1).T
    if model.start_token is not None:
        tokens[:, 0] = model.start_token
    return tokens.to(model.device)


def _gradients(
    weights: Weights, embedding: Tensor, converted: Callable[[Layer], Layer], contrast: Tensor | None = None
) -> tuple[Float[Tensor, "prompt number"], Int[Tensor, "prompt 2"]]:
    """Those of a logit difference: by default, between the two likeliest tokens.

    Each layer runs again on the way back, so that only one is ever held in float32.
    """

    def block(layer: Layer, stream: Tensor) -> Tensor:
        return forward(replace(weights, layers=[converted(layer)]), stream).final

    streams = [embedding]
    with torch.no_grad():
        for layer in weights.layers:
            streams.append(block(layer, streams[-1]))
    with torch.enable_grad():
        logits = weights.unembed((stream := streams.pop().requires_grad_())[:, -1])
        contrast = logits.topk(2).indices if contrast is None else contrast
        found = list(torch.autograd.grad(logits.gather(1, contrast).diff().sum(), stream))
        for layer in reversed(weights.layers):
            stream = streams.pop().requires_grad_()
            found += torch.autograd.grad(block(layer, stream), stream, found[-1])
    return torch.cat([widen(each).flatten(1) for each in found[1:]], dim=1), contrast
