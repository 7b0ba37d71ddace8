"""The attribution graph of one prompt (Ameisen et al., 2025).

1. Run the model, and freeze its attention patterns and the scales of its norms.
2. Take the likeliest next tokens as logit nodes.
3. Keep the features of largest total effect on those logits (after Arora et al., 2026).
4. Give each layer and position an error node: what the MLP wrote there and the kept features did not.
5. An edge is the direct effect of one node on another's pre-activation, through the stream and attention.
"""

import numbers
from collections.abc import Sequence

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.errors import InputError, warn, whole_number
from circuitbook.graphs.attribution_graph import AttributionGraph
from circuitbook.graphs.edges import Vectors, Wiring, direct_effects
from circuitbook.graphs.replacement import FrozenLayer, freeze, total_effects
from circuitbook.graphs.texts import check_model, first_position, tokenize
from circuitbook.graphs.transcoders import Transcoders, choose_dictionary
from circuitbook.models.forward import forward
from circuitbook.models.frozen import FrozenNorm
from circuitbook.models.hardware import free_bytes
from circuitbook.models.model import Model
from circuitbook.storage import PathLike
from circuitbook.tasks.prompts import Encoder, Prompt

Places = Int[Tensor, "kept 2"]  # a position, and a row of the frozen layer's features
BYTES_PER_PAIR = 16  # the dense matrix, and the edges drawn from its lower half


@torch.no_grad()
def trace(
    model: Model,
    prompt: str,
    *,
    transcoders: Transcoders | PathLike | None = None,
    features: int = 1500,
    logits: int | Sequence[str] = 10,
    probability: float = 0.95,
) -> AttributionGraph:
    """The unpruned attribution graph of the token that follows `prompt`.

    Args:
        transcoders: `Transcoders`, or a folder or hub name for `load_transcoders`. Without them, the
            features are the MLPs' neurons.
        features: How many to keep at most, counting each position apart. The rest go into the error nodes.
        logits: How many of the likeliest tokens to explain at most; or the tokens themselves, as texts.
        probability: The likeliest tokens stop once they hold this much of the probability.
    """
    check_model(model)
    tokens, weights, first = tokenize(model, prompt), model.weights, first_position(model)
    features = whole_number("features", features, least=0)
    dictionary, name = choose_dictionary(model, transcoders)
    if prompt.endswith(" "):
        warn("The prompt ends in a space, which most tokenizers join to the next word. It was kept.")

    run = forward(weights, weights.embed(tokens[None]))
    probabilities = weights.unembed(run.final[0, -1:])[0].softmax(-1)
    _check_finite(probabilities, model)
    answers = _answers(model, prompt, probabilities, logits, probability)
    unembedding = weights.unembedding.weight
    directions = unembedding[answers] - unembedding.mean(0)
    readers = FrozenNorm.at(weights.final_norm, run.final[0]).pull_back(directions[:, None])[:, 0]

    layers = freeze(weights, dictionary, run, first)
    kept = _strongest(layers, total_effects(layers, readers, probabilities[answers]), features)
    pieces = [model.tokenizer.decode([token]) for token in tokens.tolist()]
    nodes = pd.DataFrame(
        [
            *_embedding_nodes(tokens, pieces),
            *_mlp_nodes(layers, kept, first),
            *_logit_nodes(model, answers, probabilities, len(tokens) - 1),
        ]
    )
    if BYTES_PER_PAIR * len(nodes) ** 2 > free_bytes(model.device):
        raise InputError(
            f"The edges between {len(nodes):,} nodes would not fit in memory. "
            "Keep fewer features, or shorten the prompt."
        )
    matrix = direct_effects(layers, _wire(nodes, layers, kept, first, run.embedding[0], readers))
    _check_finite(matrix, model)
    return AttributionGraph.from_matrix(
        nodes, matrix, prompt=prompt, tokens=pieces, model=model.name, dictionary=name
    )


def _check_finite(values: Tensor, model: Model) -> None:
    if not values.isfinite().all():
        raise InputError(
            f"Tracing gave NaN or infinity in {model.dtype}. Load the model in float32, "
            "and check that any transcoders' weights are finite."
        )


def _answers(
    model: Model, prompt: str, probabilities: Tensor, logits: int | Sequence[str], probability: float
) -> Int[Tensor, " logit"]:
    if isinstance(probability, bool) or not isinstance(probability, numbers.Real) or not 0 < probability <= 1:
        raise InputError(f"probability must be above 0 and at most 1, not {probability!r}.")
    if isinstance(logits, str | list | tuple):
        texts = [logits] if isinstance(logits, str) else logits
        if not texts or not all(isinstance(text, str) for text in texts):
            raise InputError(f"logits must be a count or some tokens, such as [' Paris'], not {logits!r}.")
        encoder = Encoder(model)
        pair, _ = encoder.encode(Prompt(prompt, None, texts, where="logits"))
        for note in encoder.notes:
            warn(note)
        return torch.tensor(pair.answers, device=model.device)
    top = probabilities.topk(min(whole_number("logits", logits, least=1), len(probabilities)))
    return top.indices[: int((top.values.cumsum(0) < probability).sum()) + 1]


def _strongest(layers: list[FrozenLayer], effects: list[Tensor], count: int) -> list[Places]:
    """Each layer's part of the `count` active features of largest effect."""
    scores = [
        each.masked_fill(layer.activations == 0, -1) for each, layer in zip(effects, layers, strict=True)
    ]
    flat = torch.cat([each.flatten() for each in scores])
    chosen = torch.zeros_like(flat, dtype=torch.bool)
    chosen[flat.topk(min(count, int((flat >= 0).sum()))).indices] = True
    parts = chosen.split([each.numel() for each in scores])
    return [part.view_as(each).nonzero() for part, each in zip(parts, scores, strict=True)]


def _embedding_nodes(tokens: Tensor, pieces: list[str]) -> list[dict]:
    return [
        {"kind": "embedding", "layer": -1, "position": position, "feature": token, "label": pieces[position]}
        for position, token in enumerate(tokens.tolist())
    ]


def _mlp_nodes(layers: list[FrozenLayer], kept: list[Places], first: int) -> list[dict]:
    nodes = []
    for index, (layer, places) in enumerate(zip(layers, kept, strict=True)):
        positions, rows = places.T
        columns = positions, layer.features[rows], layer.activations[positions, rows]
        nodes += [
            {"kind": "feature", "layer": index, "position": position, "feature": feature, "activation": value}
            for position, feature, value in zip(*(column.tolist() for column in columns), strict=True)
        ]
        nodes += [
            {"kind": "error", "layer": index, "position": position, "feature": -1}
            for position in range(first, len(layer.wanted))
        ]
    return nodes


def _logit_nodes(model: Model, answers: Tensor, probabilities: Tensor, position: int) -> list[dict]:
    place = {"kind": "logit", "layer": model.n_layers, "position": position}
    return [
        place | {"feature": token, "label": model.tokenizer.decode([token]), "probability": share}
        for token, share in zip(answers.tolist(), probabilities[answers].tolist(), strict=True)
    ]


def _wire(
    nodes: pd.DataFrame,
    layers: list[FrozenLayer],
    kept: list[Places],
    first: int,
    embedding: Float[Tensor, "position d"],
    readers: Float[Tensor, "logit d"],
) -> Wiring:
    """What each node reads and writes."""
    layer_of, position_of = (
        torch.tensor(nodes[column].to_numpy(), device=embedding.device) for column in ("layer", "position")
    )
    reads, writes = [], []
    outputs: list[list[Vectors]] = [[] for _ in layers]
    for index, (layer, places) in enumerate(zip(layers, kept, strict=True)):
        positions, rows = places.T
        own = (layer_of == index).nonzero()[:, 0]
        features, errors = own[: len(rows)], own[len(rows) :]
        reads.append(Vectors(features, layer.encoder[rows]))
        decoded = layer.activations[positions, rows, None, None] * layer.decoder[rows]
        for later, vectors in enumerate(decoded.unbind(1), start=index):
            outputs[later].append(Vectors(features, vectors))
        writers, vectors = (torch.cat(each) for each in zip(*outputs[index], strict=True))
        outputs[index].clear()
        missed = layer.wanted.index_add(0, position_of[writers], vectors, alpha=-1)
        writers, vectors = torch.cat([writers, errors]), torch.cat([vectors, missed[first:]])
        writes.append(Vectors(writers, layer.output_norm.each(vectors, position_of[writers])))
    embeddings, logits = ((layer_of == index).nonzero()[:, 0] for index in (-1, len(layers)))
    return Wiring(
        layer_of, position_of, Vectors(embeddings, embedding), reads, writes, Vectors(logits, readers)
    )
