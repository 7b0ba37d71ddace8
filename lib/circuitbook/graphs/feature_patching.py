"""Patch features from one prompt into another, in the real model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.errors import InputError, warn
from circuitbook.graphs.attribution_graph import AttributionGraph
from circuitbook.graphs.dictionaries import Dictionary, decode
from circuitbook.graphs.texts import BATCH_TOKENS, check_model, tokenize
from circuitbook.graphs.transcoders import Transcoders, choose_dictionary
from circuitbook.models.forward import forward
from circuitbook.models.layers import Weights
from circuitbook.models.model import Model
from circuitbook.storage import PathLike

Nodes: TypeAlias = AttributionGraph | pd.DataFrame
PLACE = ["layer", "position", "feature"]
MISMATCH = 0.25  # a relative error in activations, far above that of half precision


@torch.no_grad()
def patch_nodes(
    model: Model,
    source: str,
    target: str,
    nodes: Nodes | Sequence[Nodes],
    *,
    transcoders: Transcoders | PathLike | None = None,
) -> Float[Tensor, "*set vocabulary"]:
    """The last logits of the prompt `target`, with some features held at their activations on `source`.

    Nothing is frozen: attention, norms and every other feature respond. A transcoder's feature is changed
    by adding its decoder to the output of the true MLP, so the error of reconstruction stays in.

    Args:
        nodes: A graph, or rows of its `nodes`, of which the features are patched. Any DataFrame with
            `layer`, `position` and `feature` will do. A list of them gives a row of logits for each.
        transcoders: Those that the graph was traced with, if any.
    """
    check_model(model)
    tokens = [tokenize(model, prompt) for prompt in (source, target)]
    if len(tokens[0]) != len(tokens[1]):
        first, second = ([model.tokenizer.decode([token]) for token in each.tolist()] for each in tokens)
        raise InputError(
            f"The source has {len(first)} tokens, {first}, and the target {len(second)}, {second}. "
            "Patching needs them to line up: change a word."
        )
    dictionary, name = choose_dictionary(model, transcoders)
    sets: Sequence[object] = nodes if isinstance(nodes, list | tuple) else [nodes]
    frames = [checked_features(each, dictionary, len(tokens[0])) for each in sets]
    if not frames:
        raise InputError("There are no sets of nodes to patch. Give at least one.")
    table = pd.concat(frames, keys=range(len(frames)), names=["set", None]).reset_index("set")
    places = torch.tensor(table[["set", *PLACE]].to_numpy(dtype="int64"), device=model.device)

    values = activations_at(model.weights, dictionary, torch.stack(tokens), places)
    if "activation" in table and not any(agrees(table["activation"], each) for each in values):
        warn(
            f"These nodes' activations are not those of {name} on either prompt. "
            "Check the model, the prompts and transcoders= against the graph's."
        )
    logits, size = [], max(1, BATCH_TOKENS // len(tokens[1]))
    for start in range(0, len(frames), size):
        here = (places[:, 0] >= start) & (places[:, 0] < start + size)
        shifted = places[here] - places.new_tensor([start, 0, 0, 0])
        batch = tokens[1].expand(min(size, len(frames) - start), -1)
        logits.append(_run_patched(model.weights, dictionary, batch, shifted, values[0, here]).cpu())
    return torch.cat(logits) if sets is nodes else logits[0][0]


def checked_features(nodes: object, dictionary: Dictionary, length: int) -> pd.DataFrame:
    frame = nodes.nodes if isinstance(nodes, AttributionGraph) else nodes
    if not isinstance(frame, pd.DataFrame) or not set(PLACE) <= set(frame.columns):
        raise InputError(
            "nodes must be a graph, or rows of graph.nodes with the columns layer, position and feature. "
            "To select by id, use graph.nodes[graph.nodes['id'].isin(ids)]."
        )
    if "kind" in frame:
        frame = frame[frame["kind"] == "feature"]
    numbers = frame[PLACE].apply(pd.to_numeric, errors="coerce").astype(float)
    sizes = numbers["layer"].map(dict(enumerate(len(coder.encoder) for coder in dictionary.coders)))
    fits = ((numbers >= 0) & (numbers % 1 == 0)).all(axis="columns")
    fits &= (numbers["position"] < length) & (numbers["feature"] < sizes)
    for layer, position, feature in frame.loc[~fits, PLACE].head(1).itertuples(index=False):
        raise InputError(
            f"There is no feature {feature} in layer {layer} at position {position}. "
            "Use the model, the transcoders and prompts of the length that the graph was traced with."
        )
    return numbers.assign(**frame.filter(["activation"]))


def activations_at(
    weights: Weights, dictionary: Dictionary, tokens: Tensor, places: Int[Tensor, "node 4"]
) -> Float[Tensor, "prompt node"]:
    run = forward(weights, weights.embed(tokens))
    values = run.final.new_zeros(len(tokens), len(places))
    for index in places[:, 1].unique().tolist():
        here = places[:, 1] == index
        x = dictionary.input(weights.layers[index], run.layers[index].mlp_input)
        values[:, here] = dictionary.coders[index].encode(x)[0][:, places[here, 2], places[here, 3]]
    return values


def agrees(recorded: pd.Series, computed: Float[Tensor, " node"]) -> bool:
    recorded = pd.to_numeric(recorded, errors="coerce")
    return (recorded - computed.cpu().double().numpy()).abs().sum() <= MISMATCH * recorded.abs().sum()


def _run_patched(
    weights: Weights,
    dictionary: Dictionary,
    tokens: Int[Tensor, "set position"],
    places: Int[Tensor, "node 4"],
    values: Float[Tensor, " node"],
) -> Float[Tensor, "set vocabulary"]:
    stream = weights.embed(tokens)
    added = stream.new_zeros(*tokens.shape, len(weights.layers), stream.shape[-1])
    for index, (layer, coder) in enumerate(zip(weights.layers, dictionary.coders, strict=True)):
        seen = forward(replace(weights, layers=[layer]), stream).layers[0]
        if (here := places[:, 1] == index).any():
            sets, _, positions, features = places[here].T
            live, _ = coder.encode(dictionary.input(layer, seen.mlp_input))
            change = torch.zeros_like(live)
            change[sets, positions, features] = values[here] - live[sets, positions, features]
            added[:, :, index : index + coder.decoder.shape[1]] += decode(coder, change)
        output = dictionary.output(layer, seen.mlp_input, seen.mlp_output) + added[:, :, index]
        norm = dictionary.output_norm(layer)
        middle = stream + layer.attention_write(seen.z)[0] if layer.parallel else seen.mlp_input
        stream = middle + (output if norm is None else norm(output))
    return weights.unembed(stream[:, -1])
