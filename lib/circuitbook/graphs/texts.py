"""Single prompts and plain texts, as tokens and as what each MLP is given."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from circuitbook.errors import InputError
from circuitbook.models.forward import forward
from circuitbook.models.model import Model, check_ready, check_token_ids
from circuitbook.tasks.task import Task, check_pairing

BATCH_TOKENS = 512


class Text(NamedTuple):
    tokens: Int[Tensor, " position"]
    start: int  # the tokens before this position are only context


def check_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise InputError(f"Expected a model, not a {type(model).__name__}. Pass what cb.load_model returns.")
    if model.tokenizer is None:
        raise InputError(f"{model.name} has no tokenizer. Give cb.load_model one.")
    check_ready(model)


def first_position(model: Model) -> int:
    """Features are not read at the start token, whose stream is unlike any other."""
    return int(model.start_token is not None)


def tokenize(model: Model, text: str) -> Int[Tensor, " position"]:
    """The text exactly as typed, after one start token if the model has one."""
    if not isinstance(text, str):
        raise InputError(f"A prompt must be one text, not a {type(text).__name__}.")
    ids = model.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    while ids and ids[0] == model.start_token:
        ids = ids[1:]
    if not ids:
        raise InputError("A prompt is empty. Give it at least one token.")
    check_token_ids(model, ids)
    ids = [model.start_token] * first_position(model) + ids
    if len(ids) > (limit := model.weights.max_tokens):
        raise InputError(f"A prompt has {len(ids)} tokens, and the model takes {limit}. Shorten it.")
    return torch.tensor(ids, device=model.device)


def tokenize_all(model: Model, texts: Iterable[str] | Task) -> list[Int[Tensor, " position"]]:
    """A task gives its clean prompts."""
    if isinstance(texts, Task):
        check_pairing(model, texts)
        return [torch.tensor(pair.clean, device=model.device) for pair in texts.pairs]
    if isinstance(texts, str | pd.DataFrame) or not isinstance(texts, Iterable):
        raise InputError(f"texts must be a list of texts or a task, not a {type(texts).__name__}.")
    if not (sequences := [tokenize(model, text) for text in texts]):
        raise InputError("texts is empty. Give at least one.")
    return sequences


def mlp_runs(
    model: Model, texts: Iterable[Text]
) -> Iterator[list[tuple[Float[Tensor, "token d"], Float[Tensor, "token d"]]]]:
    """For a batch at a time and each layer: the stream before the MLP, and what the MLP adds to it."""
    waiting = sorted(texts, key=lambda text: len(text.tokens), reverse=True)
    while waiting:
        count = max(1, BATCH_TOKENS // len(waiting[0].tokens))
        batch, waiting = waiting[:count], waiting[count:]
        tokens = pad_sequence([text.tokens for text in batch], batch_first=True)
        used = torch.zeros_like(tokens, dtype=torch.bool)
        for row, text in zip(used, batch, strict=True):
            row[text.start : len(text.tokens)] = True
        run = forward(model.weights, model.weights.embed(tokens))
        yield [(layer.mlp_input[used], layer.mlp_output[used]) for layer in run.layers]
