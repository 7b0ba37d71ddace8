"""A trained model and its documents in the library's terms, so that its circuits can be found."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from jaxtyping import Int
from torch import Tensor, nn

from circuitbook.aliasing.language import ABSENT, Documents
from circuitbook.aliasing.run import Run, checkpoint_name
from circuitbook.aliasing.transformer import EPSILON, Block, Transformer
from circuitbook.errors import InputError, unknown, whole_number
from circuitbook.models.layers import MLP, Attention, Layer, Linear, Norm, Rotary, Weights
from circuitbook.models.model import Model
from circuitbook.tasks.task import Task

UNKNOWN_WORD = "<unknown>"
TOKENS_A_STATEMENT = 4  # at most; the query is no longer


class _Trained(Model):
    """Its `module` is our own `Transformer`."""

    @property
    def bridge(self) -> Any:
        raise InputError(f"{self.name} has no TransformerLens model. Put your hooks on run.model().")

    @property
    def n_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.module.parameters())


CORRUPTIONS = ("unrelated", "inverted")
SPANS = ("before", "slot", "value", "after", "mark", "query", "arrow")


def as_model(run: Run, step: int | None = None, *, device: str | torch.device | None = "cpu") -> Model:
    """One of a run's `snapshots`, by default the last, as `cb.load_model` would give it.

    Its tokenizer reads the words of the language, with spaces between them, and adds no start token.
    """
    if not isinstance(run, Run):
        raise InputError(f"Expected a Run, not a {type(run).__name__}. Pass what aliasing.train returns.")
    module, language = run.model(step, device=device), run.setting.language
    name = checkpoint_name(run.setting, run.seed).removesuffix(".safetensors")
    return _Trained(
        name=f"aliasing/{name}",
        revision=f"step{run.step if step is None else step}",
        architecture="aliasing",
        tokenizer=_tokenizer(language.vocabulary),
        start_token=None,
        weights=as_weights(module, TOKENS_A_STATEMENT * (language.max_statements + 1)),
        module=module,
    )


def _tokenizer(words: list[str]) -> Any:
    """Any other word gets an id past the model's last, which `load_task` refuses."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    ids = {word: index for index, word in enumerate([*words, UNKNOWN_WORD])}
    tokenizer = Tokenizer(models.WordLevel(ids, UNKNOWN_WORD))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, clean_up_tokenization_spaces=False)


def as_weights(model: Transformer, max_tokens: int) -> Weights:
    """The same function of the tokens. A block without an MLP gets one that writes zero."""
    shape, like = model.architecture, model.embedding.detach()

    def norm(module: nn.Module) -> Norm:
        gain = module.weight.detach() if isinstance(module, nn.RMSNorm) else like.new_ones(shape.width)
        return Norm(gain, None, EPSILON, centred=shape.norm == "layer")

    def split_in_halves(matrix: Tensor) -> Tensor:
        """We rotate neighbouring dimensions together, and the engine rotates i with i + d_head / 2."""
        return matrix.unflatten(0, (shape.heads, -1, 2)).transpose(1, 2).flatten(0, 2)

    def head_norm(module: Any) -> Norm:
        return Norm(module.weight.detach().view(-1, 2).T.flatten(), None, EPSILON, centred=False)

    def layer(block: Block) -> Layer:
        q, k, v, out = map(_linear, (split_in_halves(block.q), split_in_halves(block.k), block.v, block.out))
        norms = (head_norm(block.q_norm), head_norm(block.k_norm)) if shape.qk_norm else None
        scale, rotary = 1 / math.sqrt(shape.d_head), Rotary(model.turns, 1)
        attention = Attention((q, k, v), out, shape.heads, scale, rotary, qk_norms=norms)
        if (mlp := block.mlp) is None:
            nothing = MLP(
                Linear(like.new_zeros(1, shape.width)), Linear(like.new_zeros(shape.width, 1)), F.silu
            )
            return Layer(norm(block.norm), attention, norm(block.norm), nothing)
        swiglu = MLP(_linear(mlp.up), _linear(mlp.down), F.silu, _linear(mlp.gate))
        return Layer(norm(block.norm), attention, norm(mlp.norm), swiglu)

    layers = [layer(block) for block in model.blocks if isinstance(block, Block)]
    return Weights(like, None, layers, norm(model.final_norm), _linear(model.unembedding), max_tokens)


def _linear(matrix: torch.Tensor) -> Linear:
    return Linear(matrix.detach())


def as_task(documents: Documents, model: Model, *, corruption: str = "unrelated", seed: int = 0) -> Task:
    """The task of answering `documents`, as `cb.load_task` would give it. It serves every model of their
    language. The spans are `before`, the queried update's `slot` and `value`, `after`, `mark` and `query`.

    Args:
        model: What `as_model` returns.
        corruption: An "unrelated" twin has other names and asks for another slot, and its answer is the
            distractor. "inverted" is the readout's edit, and the distractor is then the old value.
        seed: Draws the new names.
    """
    from circuitbook.datasets.load_task import load_task

    if not isinstance(documents, Documents):
        raise InputError(f"Expected Documents, not a {type(documents).__name__}. Use language.sample(n).")
    if corruption not in CORRUPTIONS:
        raise unknown("corruption", corruption, CORRUPTIONS)
    if (documents.latest != documents.rarest).any():
        raise InputError("Some of these documents are inverted already. Give ones on which the rules agree.")
    words = documents.language.vocabulary
    if not _knows(model, words):
        raise InputError(
            "The model reads other words than these documents'. "
            "Use aliasing.as_model on a run of their language."
        )
    twins = _unrelated(documents, seed) if corruption == "unrelated" else documents.inverted()
    texts = _words(documents)
    frame = pd.DataFrame(
        _spans(documents, text, distance) for text, distance in zip(texts, documents.distance, strict=True)
    )
    frame = frame.add_prefix("span:").assign(
        clean=[" ".join(text) for text in texts],
        corrupted=[" ".join(text) for text in _words(twins)],
        answer=[f" {words[value]}" for value in documents.latest],
        distractor=[f" {words[value]}" for value in twins.rarest],
    )
    return replace(load_task(frame, model), name=f"aliasing, {corruption}")


def _knows(model: object, words: list[str]) -> bool:
    tokenizer = getattr(model, "tokenizer", None)
    return tokenizer is not None and tokenizer.convert_ids_to_tokens(range(len(tokenizer) - 1)) == words


def _unrelated(documents: Documents, seed: int) -> Documents:
    """The same layout, with every slot and value renamed, and a query for the latest of the other slots.

    With new names alone, attention would fall on the same place in both documents, and stay saturated all
    the way between them. No gradient would then see how that place is found.
    """
    rng, rows = np.random.default_rng(whole_number("seed", seed, least=0)), np.arange(len(documents))
    is_other = (documents.slots != documents.query[:, None]) & (documents.slots != ABSENT)
    asked = -1 - is_other[:, ::-1].argmax(1)

    def rename(names: Int[np.ndarray, "document statement"], among: int, avoid: np.ndarray) -> np.ndarray:
        """Each name moves along a random ring: one place, or two if the asked one would land on `avoid`."""
        ring = rng.random((len(rows), among)).argsort(1)
        places = np.take_along_axis(ring.argsort(1), names, axis=1)
        clash = ring[rows, (places[rows, asked] + 1) % among] == avoid
        moved = np.take_along_axis(ring, (places + 1 + clash[:, None]) % among, axis=1)
        return np.where(names == ABSENT, ABSENT, moved)

    slots = rename(documents.slots, documents.language.n_slots, documents.query)
    values = rename(documents.values, documents.language.values, documents.latest)
    return replace(documents, slots=slots, values=values, query=slots[rows, asked])


def _words(documents: Documents) -> list[list[str]]:
    tokens, names = documents.tokens(), documents.language.vocabulary
    rows = zip(tokens.inputs.tolist(), tokens.answer_at.tolist(), strict=True)
    return [[names[token] for token in row[: end + 1]] for row, end in rows]


def _spans(documents: Documents, words: list[str], distance: int) -> dict[str, str]:
    language = documents.language
    slot = 1 + (language.attributes > 1)
    mark = words.index("?")
    update = mark - (distance + 1) * (slot + 1 + language.punctuated)
    cuts = [0, update, update + slot, update + slot + 1, mark, mark + 1, mark + 1 + slot, len(words)]
    spans = {name: " ".join(words[a:b]) for name, (a, b) in zip(SPANS, pairwise(cuts), strict=True)}
    return {name: text for name, text in spans.items() if text or name != "arrow"}
