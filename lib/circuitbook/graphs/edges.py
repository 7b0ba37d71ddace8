"""The direct effect of every node on every later one.

An edge is a source's output dotted with the gradient of a target's pre-activation. The map between the
two is linear, so it can be applied from either end. We carry the sources' outputs forwards: an output
reaches only later layers and positions, and most nodes lie at the last positions, where little is left.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.batching.batches import progress
from circuitbook.graphs.replacement import FrozenLayer
from circuitbook.models.frozen import Parts
from circuitbook.models.kernels import linear
from circuitbook.models.layers import widen

STREAM_VALUES = 2**22  # how many numbers are carried at once


class Vectors(NamedTuple):
    """The directions that some nodes write or read, each at its own position."""

    nodes: Int[Tensor, " node"]
    vectors: Float[Tensor, "node d"]


class Wiring(NamedTuple):
    """Nodes are numbered by layer, from the embeddings (layer −1) to the logits."""

    layer: Int[Tensor, " node"]
    position: Int[Tensor, " node"]
    embeddings: Vectors
    reads: list[Vectors]  # at each layer's dictionary input
    writes: list[Vectors]  # onto the stream, after each layer
    logits: Vectors  # from the end of the stream


def direct_effects(layers: list[FrozenLayer], wiring: Wiring) -> Float[Tensor, "target source"]:
    count = len(wiring.layer)
    matrix = widen(wiring.logits.vectors[:0]).new_zeros(count, count)
    with progress("Tracing", count - len(wiring.logits.nodes), "node") as bar:
        for position, sources in _groups(wiring):
            matrix[:, sources] = _carry(layers, wiring, position, sources).to(matrix.dtype)
            bar.update(len(sources))
    return matrix


def _groups(wiring: Wiring) -> Iterator[tuple[int, Int[Tensor, " source"]]]:
    """Sources that share a position, in the order of their layers."""
    length, width = wiring.embeddings.vectors.shape
    positions = wiring.position[: -len(wiring.logits.nodes)]
    for position in range(length):
        size = max(1, STREAM_VALUES // ((length - position) * width))
        for sources in (positions == position).nonzero()[:, 0].split(size):
            yield position, sources


def _carry(
    layers: list[FrozenLayer], wiring: Wiring, position: int, sources: Int[Tensor, " source"]
) -> Float[Tensor, "target source"]:
    length, width = wiring.embeddings.vectors.shape
    streams: Parts = wiring.embeddings.vectors.new_zeros(len(sources), length - position, width)
    edges = streams.new_zeros(len(wiring.layer), len(sources))

    def write(written: Vectors) -> None:
        here = torch.isin(written.nodes, sources)
        streams[torch.searchsorted(sources, written.nodes[here]), 0] += written.vectors[here]

    write(wiring.embeddings)
    for index, (layer, reads, writes) in enumerate(zip(layers, wiring.reads, wiring.writes, strict=True)):
        if begun := int((wiring.layer[sources] < index).sum()):
            live = streams[:begun]
            before = live.clone() if layer.parallel else None
            live += layer.attention(live)
            x = layer.input_norm(live if before is None else before)
            later = wiring.position[reads.nodes] >= position
            if len(targets := reads.nodes[later]):
                own = torch.arange(len(targets), device=targets.device)
                seen = linear(x, reads.vectors[later])
                edges[targets, :begun] = seen[:, wiring.position[targets] - position, own].T
            if layer.skip is not None:
                live += layer.output_norm(linear(x, layer.skip))
        write(writes)
    edges[wiring.logits.nodes] = wiring.logits.vectors @ streams[:, -1].T
    return edges
