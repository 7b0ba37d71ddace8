"""Small per-layer TopK transcoders, trained in seconds on the user's own texts.

1. Hold some texts out. A token's stream depends only on the text up to it, so each distinct beginning counts
   once, and a held-out one only if training never met it.
2. Standardise each MLP's inputs and outputs.
3. Start each feature as one training token: it reads that token's input and writes its output.
4. Minimise the squared error with Adam, and fold the standardisation into the weights.
"""

import random
import zlib
from collections.abc import Iterable
from itertools import accumulate

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from circuitbook.batching.batches import progress
from circuitbook.errors import InputError, whole_number
from circuitbook.graphs.dictionaries import MLP_INPUT, STREAM, Dictionary, Transcoder
from circuitbook.graphs.texts import Text, check_model, first_position, mlp_runs, tokenize_all
from circuitbook.graphs.transcoders import Transcoders, measure
from circuitbook.models.layers import widen
from circuitbook.models.model import Model
from circuitbook.tasks.task import Task

HELD_OUT = 0.1
BATCH = 256
LEARNING_RATE = 3e-3


def train_transcoders(
    model: Model,
    texts: Iterable[str] | Task,
    *,
    features: int = 256,
    active: int = 16,
    steps: int = 80,
    seed: int = 0,
) -> Transcoders:
    """Train a transcoder for each layer. Its `held_out` says how well they do on a tenth of the texts.

    So little training can only learn a narrow family of prompts. Give a few hundred like those to be traced.

    Args:
        texts: Plain texts, or a task, for its clean prompts.
        features: How many each layer has.
        active: How many of those are active at a token.
        steps: Steps of Adam for each layer, on 256 tokens each.
        seed: Draws the held-out texts, the first weights and the batches.
    """
    check_model(model)
    features, active = whole_number("features", features, least=1), whole_number("active", active, least=1)
    steps, seed = whole_number("steps", steps, least=0), whole_number("seed", seed, least=0)
    if active > features:
        raise InputError(f"active is {active}, and there are only {features} features. Lower it.")
    sequences = tokenize_all(model, texts)
    training, held_out = _split(sequences, first_position(model), seed)
    with torch.no_grad():
        batches = list(mlp_runs(model, training))

    coders, generator = [], torch.Generator().manual_seed(seed)
    with progress("Training", model.n_layers, "layer") as bar:
        for layer, runs in zip(model.weights.layers, zip(*batches, strict=True), strict=True):
            streams, outputs = (torch.cat(each) for each in zip(*runs, strict=True))
            x, y = widen(layer.mlp_norm(streams)), widen(outputs)
            coders.append(_train(x, y, features, active, steps, generator))
            bar.update()
    dictionary = Dictionary(coders, MLP_INPUT, STREAM)
    # A consensus takes graphs with one dictionary's name to have the same features.
    recipe = zlib.crc32(repr([steps, [tokens.tolist() for tokens in sequences]]).encode())
    name = f"trained-{features}-top{active}-seed{seed}-{recipe:08x}"
    return Transcoders(name, model.name, dictionary, measure(model, dictionary, held_out))


def _split(sequences: list[Tensor], first: int, seed: int) -> tuple[list[Text], list[Text]]:
    distinct = list({tuple(tokens.tolist()): tokens for tokens in sequences}.values())
    random.Random(seed).shuffle(distinct)
    cut = len(distinct) - max(1, round(HELD_OUT * len(distinct)))
    met: set[int] = set()

    def unmet(part: list[Tensor]) -> list[Text]:
        texts = []
        for tokens in part:
            beginnings = list(accumulate(tokens.tolist(), lambda *both: hash(both), initial=0))[1:]
            start = max(first, sum(beginning in met for beginning in beginnings))
            met.update(beginnings)
            if start < len(tokens):
                texts.append(Text(tokens, start))
        return texts

    sides = unmet(distinct[:cut]), unmet(distinct[cut:])
    if any(sum(len(text.tokens) - text.start for text in side) < 2 for side in sides):
        raise InputError(
            f"Training and the held-out tenth each need tokens of their own, and {len(distinct)} distinct "
            "texts leave too few. Give more: a few hundred suit."
        )
    return sides


def _train(
    x: Float[Tensor, "token d"],
    y: Float[Tensor, "token d"],
    features: int,
    active: int,
    steps: int,
    generator: torch.Generator,
) -> Transcoder:
    # Tokens get a norm near 1. Each input dimension has its own scale, since a few dwarf the rest.
    x_mean, y_mean = x.mean(0), y.mean(0)
    x_scale = x.std(0).clamp(min=1e-3 * float(x.std())) * x.shape[1] ** 0.5
    y_scale = (y - y_mean).square().sum(1).mean().sqrt().clamp(min=1e-12)
    x, y = (x - x_mean) / x_scale, (y - y_mean) / y_scale

    starts = torch.randperm(max(len(x), features), generator=generator)[:features] % len(x)
    encoder, decoder = F.normalize(x[starts], dim=1), y[starts] / active
    encoder_bias, decoder_bias = x.new_zeros(features), torch.zeros_like(y_mean)
    weights = [each.requires_grad_() for each in (encoder, encoder_bias, decoder, decoder_bias)]
    optimizer = torch.optim.Adam(weights, fused=True)
    with torch.enable_grad():
        for step in range(steps):
            batch = torch.randint(len(x), (BATCH,), generator=generator)
            values, chosen = F.linear(x[batch], encoder, encoder_bias).topk(active, sorted=False)
            rebuilt = F.embedding_bag(chosen, decoder, per_sample_weights=values, mode="sum") + decoder_bias
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
            optimizer.zero_grad()
            (rebuilt - y[batch]).square().sum(1).mean().backward()
            optimizer.step()

    encoder = encoder.detach() / x_scale
    return Transcoder(
        encoder=encoder,
        encoder_bias=encoder_bias.detach() - encoder @ x_mean,
        decoder=decoder.detach()[:, None] * y_scale,
        decoder_bias=decoder_bias.detach() * y_scale + y_mean,
        k=active,
    )
