"""What a graph's features respond to, and what they promote. Both are measured, and neither is a meaning."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.errors import InputError, warn
from circuitbook.graphs import feature_patching
from circuitbook.graphs.attribution_graph import AttributionGraph
from circuitbook.graphs.dictionaries import Dictionary, Neurons, rows
from circuitbook.graphs.node_table import DESCRIPTIONS
from circuitbook.graphs.texts import Text, check_model, first_position, mlp_runs, tokenize, tokenize_all
from circuitbook.graphs.transcoders import NEURONS, Transcoders, choose_dictionary
from circuitbook.models.kernels import linear
from circuitbook.models.layers import Norm
from circuitbook.models.model import Model
from circuitbook.storage import PathLike
from circuitbook.tasks.task import Task

SENTENCES = Path(__file__).with_name("sentences.txt")  # written by a language model, on mixed topics
EXAMPLES, CONTEXT, PROMOTED = 3, 3, 4  # places quoted, words before each, and tokens promoted
WINDOW = 8  # tokens that are searched for those words
AT_ONCE = 256  # features whose logits are held together

Features = Int[Tensor, "feature 3"]  # a layer, an index and a sign, in the order of the layers


class Place(NamedTuple):
    word: str
    quotation: str


@torch.no_grad()
def describe_features(
    model: Model,
    graph: AttributionGraph,
    texts: Iterable[str] | Task | None = None,
    *,
    transcoders: Transcoders | PathLike | None = None,
) -> AttributionGraph:
    """The graph with three more columns in its `nodes`, which the views show. Labels stay as they are.

    `responds_to` quotes the places at which a feature is most active, with the token in brackets, and
    `top_word` is the word at the first of them. `promotes` has the tokens that its output raises most.

    Args:
        texts: Where to look, besides the graph's own prompt. The default is 60 sentences on mixed topics.
        transcoders: Those that the graph was traced with, if any.
    """
    check_model(model)
    if not isinstance(graph, AttributionGraph) or not graph.prompt:
        raise InputError("graph must be an attribution graph with a prompt, as cb.trace makes one.")
    if transcoders is None and graph.dictionary not in ("", NEURONS):
        raise InputError(f"This graph's features are those of {graph.dictionary!r}. Pass it as transcoders=.")
    dictionary, name = choose_dictionary(model, transcoders)
    prompt, nodes = tokenize(model, graph.prompt), graph.nodes[graph.nodes["kind"] == "feature"]
    others = tokenize_all(model, SENTENCES.read_text("utf-8").splitlines() if texts is None else texts)
    if nodes.empty:
        return replace(graph, nodes=graph.nodes.assign(**dict.fromkeys(DESCRIPTIONS, "")))

    table = feature_patching.checked_features(nodes, dictionary, len(prompt)).assign(set=0)
    places = torch.tensor(
        table[["set", *feature_patching.PLACE]].to_numpy(dtype="int64"), device=model.device
    )
    values = feature_patching.activations_at(model.weights, dictionary, prompt[None], places)[0]
    if not feature_patching.agrees(nodes["activation"], values):
        warn(
            f"The graph's activations are not those of {name} on its prompt, so these may describe other "
            "features. Check the model and transcoders= against the graph's."
        )
    signs = torch.where(values < 0, -1, 1)
    features, row = torch.stack([places[:, 1], places[:, 3], signs], 1).unique(dim=0, return_inverse=True)

    responses = _responses(model, dictionary, features, _distinct([prompt, *others], first_position(model)))
    described = pd.DataFrame(
        [
            (found[0].word if found else "", _quoted(each.quotation for each in found), _quoted(tokens))
            for found, tokens in zip(responses, _promoted(model, dictionary, features), strict=True)
        ],
        columns=list(DESCRIPTIONS),
    )
    described = described.iloc[row.tolist()].set_axis(nodes.index).reindex(graph.nodes.index, fill_value="")
    return replace(graph, nodes=graph.nodes.assign(**described))


def _distinct(sequences: list[Tensor], first: int) -> list[Text]:
    """An opening that several texts share counts once. The longest come first, as `mlp_runs` takes them."""
    texts = []
    for before, ids in pairwise([[], *sorted(each.tolist() for each in sequences)]):
        if (shared := _shared(before, ids)) < len(ids):
            texts.append(Text(sequences[0].new_tensor(ids), max(first, shared)))
    return sorted(texts, key=lambda text: len(text.tokens), reverse=True)


def _shared(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of their common opening."""
    return len([*takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))])


def _responses(
    model: Model, dictionary: Dictionary, features: Features, texts: list[Text]
) -> list[list[Place]]:
    """For each feature, the places of its highest activations above zero."""
    best = torch.zeros(EXAMPLES, len(features), device=model.device)
    where, seen = torch.zeros_like(best, dtype=torch.int64), 0
    for batch in mlp_runs(model, texts):
        columns = []
        for index in features[:, 0].unique().tolist():
            _, chosen, signs = features[features[:, 0] == index].T
            coder = dictionary.coders[index]
            values = coder.encode(dictionary.input(model.weights.layers[index], batch[index][0]))[0]
            # Only a neuron of a gated MLP fires in both directions. Any other is merely off below zero.
            two_sided = isinstance(coder, Neurons) and coder.mlp.gate is not None
            columns.append(values[:, chosen].float() * (signs if two_sided else 1))
        values = torch.cat(columns, 1)
        numbers = torch.arange(seen, seen := seen + len(values), device=model.device)
        best, kept = torch.cat([best, values]).topk(EXAMPLES, dim=0)
        where = torch.cat([where, numbers[:, None].expand_as(values)]).gather(0, kept)
    places = [(text, position) for text in texts for position in range(text.start, len(text.tokens))]
    found = {number: _place(model, *places[number]) for number in where.unique().tolist()}
    return [
        [found[number] for number in numbers[active].tolist()]
        for numbers, active in zip(where.T, best.T > 0, strict=True)
    ]


def _promoted(model: Model, dictionary: Dictionary, features: Features) -> list[list[str]]:
    """By the direct path alone. What a cross-layer feature writes to each layer is added up."""
    weights, directions = model.weights, []
    unembedding = weights.unembedding.weight
    for index in features[:, 0].unique().tolist():
        _, chosen, signs = features[features[:, 0] == index].T
        decoders = rows(dictionary.coders[index].decoder, chosen, unembedding).unbind(1)
        written = [
            _through(dictionary.output_norm(layer), vectors)
            for layer, vectors in zip(weights.layers[index:], decoders, strict=False)
        ]
        directions.append(_through(weights.final_norm, torch.stack(written).sum(0)) * signs[:, None])
    promoted, known = [], min(len(unembedding), len(model.tokenizer))  # an unembedding may be padded
    for part in torch.cat(directions).split(AT_ONCE):
        # With some to spare, since tokens that differ by a space read the same.
        for top in linear(part, unembedding)[:, :known].topk(min(2 * PROMOTED, known)).indices.tolist():
            promoted.append([*dict.fromkeys(_visible(model.tokenizer.decode([each])) for each in top)])
    return [tokens[:PROMOTED] for tokens in promoted]


def _through(norm: Norm | None, x: Float[Tensor, "feature d"]) -> Float[Tensor, "feature d"]:
    """A norm as it acts on a direction: without its bias, and without the scale, which varies by token."""
    if norm is None:
        return x
    return ((x - x.mean(-1, keepdim=True) if norm.centred else x) * norm.weight).to(x.dtype)


def _place(model: Model, text: Text, position: int) -> Place:
    """Decoded as one run of text, since some tokenizers drop the space before a lone token."""
    start = max(first_position(model), position - WINDOW)
    before, through, whole = (
        model.tokenizer.decode(text.tokens[start:end].tolist())
        for end in (position, position + 1, position + WINDOW)
    )
    before = before[: _shared(before, through)].rstrip("\ufffd")  # a letter may take several tokens
    token = through[len(before) :]
    if token.strip(" "):
        before, token = before + " " * token.startswith(" "), token.strip(" ")
    # A comma or a piece of a word says little alone, so the word around it is added.
    opening = re.split(r"\W", before)[-1]
    ending = re.split(r"\W", whole[len(through) :])[0] if token[-1:].isalnum() else ""
    before = " ".join(before.split(" ")[-CONTEXT - 1 :])
    return Place(_visible(opening + token + ending), _visible(f"{before}[{_visible(token)}]{ending}"))


def _visible(text: str) -> str:
    return text.replace("\n", "⏎").strip() or "␣"


def _quoted(texts: Iterable[str]) -> str:
    return ", ".join(f"“{text}”" for text in dict.fromkeys(texts))
