"""Run a model under a shift, for one step or for many. It takes no hook, so none can be left behind."""

from collections.abc import Iterator, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.errors import InputError, whole_number
from circuitbook.models.generation import decode
from circuitbook.models.model import Model
from circuitbook.steering.subspaces import Shift
from circuitbook.steering.tokenising import encode, in_order, text_batches


@torch.no_grad()
def next_logits(
    model: Model, prompts: str | Sequence[str], shift: Shift | None = None, *, batch_size: int | None = None
) -> Float[Tensor, "prompt vocabulary"]:
    """The logits of each prompt's next token, on the CPU."""
    each_batch = _decoded(model, encode(model, prompts), shift, 1, batch_size)
    return in_order((rows, next(steps).cpu()) for rows, steps in each_batch)


@torch.no_grad()
def generate(
    model: Model,
    prompts: str | Sequence[str],
    shift: Shift | None = None,
    *,
    tokens: int = 32,
    batch_size: int | None = None,
) -> list[str]:
    """Each prompt's greedy continuation, of at most `tokens` tokens."""
    encoded = encode(model, prompts, room=whole_number("tokens", tokens, least=1))
    texts, ends = [""] * len(encoded), _end_tokens(model)
    for rows, steps in _decoded(model, encoded, shift, tokens, batch_size):
        new, going = [], torch.ones_like(rows, dtype=torch.bool)
        for logits in steps:
            token = logits.argmax(-1)
            going &= ~torch.isin(token, ends)
            new.append(token.where(going, -1))
            if not going.any():
                break
        for row, ids in zip(rows.tolist(), torch.stack(new, dim=1).cpu(), strict=True):
            texts[row] = model.tokenizer.decode(ids[ids >= 0], skip_special_tokens=True)
    return texts


def _decoded(
    model: Model, encoded: list[tuple[int, ...]], shift: Shift | None, steps: int, batch_size: int | None
) -> Iterator[tuple[Int[Tensor, " batch"], Iterator[Float[Tensor, "batch vocabulary"]]]]:
    vectors = _fit(model, shift, len(encoded))
    everywhere = shift is not None and shift.positions == "all"
    for rows, tokens, lengths in text_batches(model, encoded, batch_size, "Steering"):
        after_start = torch.arange(tokens.shape[1], device=model.device) >= int(model.start_token is not None)
        yield rows, decode(model.weights, tokens, lengths, vectors[rows], after_start & everywhere, steps)


def _end_tokens(model: Model) -> Int[Tensor, " token"]:
    """A chat model may have several."""
    own = getattr(getattr(model.module, "generation_config", None), "eos_token_id", None)
    ends = [model.tokenizer.eos_token_id, *(own if isinstance(own, list) else [own])]
    return torch.tensor([end for end in ends if end is not None], dtype=torch.long, device=model.device)


def _fit(model: Model, shift: Shift | None, prompts: int) -> Float[Tensor, "prompt layer head d_head"]:
    shape = (model.n_layers, model.n_heads, model.weights.layers[0].attention.d_head)
    if shift is None:
        shift = Shift(torch.zeros(1, *shape))
    if not isinstance(shift, Shift):
        raise InputError(f"Expected a shift, not a {type(shift).__name__}. Make one with subspace.shift.")
    if shift.vectors.shape[1:] != shape:
        raise InputError(f"This shift was made for another model. Find the subspace in {model.name}.")
    if len(shift.vectors) not in (1, prompts):
        raise InputError(
            f"The shift is for {len(shift.vectors)} prompts, and there are {prompts}. "
            "Name one source and target for all prompts, or one for each."
        )
    return shift.vectors.to(model.device, model.dtype).expand(prompts, *shape)
