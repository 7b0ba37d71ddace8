"""Plain texts as batches of token ids, padded on the right."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from circuitbook.batching.batches import progress
from circuitbook.errors import InputError, one_or_several, whole_number
from circuitbook.models.model import Model, check_ready, check_token_ids
from circuitbook.tasks.prompts import Encoder

BATCH_TOKENS = 2048


class TextBatch(NamedTuple):
    rows: Int[Tensor, " batch"]
    tokens: Int[Tensor, "batch position"]
    lengths: Int[Tensor, " batch"]


def listed(given: str | Iterable[str]) -> list[str]:
    """One text or several, as a list."""
    return one_or_several(
        given,
        "Expected a text or a list of texts, and found a {}. Name heads as "
        "'a9.h9', and take a task's prompts from task.to_frame()['clean'].",
    )


def encode(model: Model, texts: str | Sequence[str], *, room: int = 0) -> list[tuple[int, ...]]:
    """Each text with exactly one start token, or none, and with `room` for more tokens after it."""
    if not isinstance(model, Model):
        raise InputError("Steering needs a model with a tokenizer. Pass what cb.load_model returns.")
    if model.tokenizer is None:
        raise InputError(f"{model.name} has no tokenizer. Pass one to cb.load_model as tokenizer=.")
    encoded = [Encoder(model).text(text) for text in listed(texts)]
    if not encoded:
        raise InputError("The list of texts is empty. Give at least one.")
    check_token_ids(model, map(max, encoded))
    if (longest := max(map(len, encoded))) + room > (limit := model.weights.max_tokens):
        more = f", {room} are to follow," if room else ","
        raise InputError(f"A text has {longest} tokens{more} and the model takes {limit}. Shorten it.")
    return encoded


def text_batches(
    model: Model, encoded: Sequence[tuple[int, ...]], batch_size: int | None, label: str
) -> Iterator[TextBatch]:
    check_ready(model)
    lengths = torch.tensor([len(ids) for ids in encoded])
    fitting = max(1, BATCH_TOKENS // int(lengths.max()))
    size = fitting if batch_size is None else whole_number("batch_size", batch_size, least=1)
    with progress(label, len(encoded), "text") as bar:
        for rows in lengths.argsort(descending=True, stable=True).split(size):
            tokens = pad_sequence([torch.tensor(encoded[row]) for row in rows.tolist()], batch_first=True)
            yield TextBatch(*(each.to(model.device) for each in (rows, tokens, lengths[rows])))
            bar.update(len(rows))


def in_order(batches: Iterable[tuple[Int[Tensor, " batch"], Tensor]]) -> Tensor:
    """Results by batch, with their rows, as one tensor in the order of the texts."""
    rows, results = map(torch.cat, zip(*batches, strict=True))
    return results[rows.argsort().to(results.device)]
