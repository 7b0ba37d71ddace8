"""The graph of edges. An edge is an index, so scores are one vector and a circuit is one mask.

Senders, in the order in which they write: the embedding, then each layer's heads and its MLP.
Receivers, in the order in which they read: each layer's queries, keys and values, its MLP, then the logits.
The edges within each span come first, span by span; the crossing edges follow, head by head.
A graph without positions is the same graph with one span, whose crossing edges are always on.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuitbook.errors import InputError
from circuitbook.models.hardware import free_bytes
from circuitbook.models.model import Model
from circuitbook.schema.layouts import layout_of
from circuitbook.tasks.spans import Layout
from circuitbook.tasks.task import Task

CHANNELS = ("q", "k", "v")
BYTES_PER_EDGE = 200  # the shards of its score, and the indices that selection needs


class Parts(NamedTuple):
    """What some edges join. Spans count from 1, and 0 is the start token.

    A crossing edge has its head as the sender, and that head's channel as the receiver.
    """

    crossing: Bool[Tensor, " edge"]
    sender: Int[Tensor, " edge"]
    receiver: Int[Tensor, " edge"]
    source: Int[Tensor, " edge"]
    target: Int[Tensor, " edge"]


class Receivers(NamedTuple):
    """One layer's queries, keys and values, and then its MLP: how many senders each kind reads."""

    heads_read: int
    senders: int

    def edges(self, table: Float[Tensor, "token receiver sender"]) -> list[Float[Tensor, "token edge"]]:
        """The entries that are edges, in the graph's order."""
        return [table[:, :-1, : self.heads_read].flatten(1), table[:, -1]]


@dataclass(frozen=True)
class Graph:
    """Every edge of a model under one schema; `len` counts them.

    Attributes:
        spans: The spans' names, or None for a graph without positions.
        has_start: Whether prompts begin with a start token, which queries can look at.
        span_tokens: The mean number of tokens in each span.
        span_pairs: For a target span and a source span, the mean number of pairs of a query and a key.
        layout: How the spans were cut, unless they were given.
        parallel: Whether each MLP reads its block's input, so that its own layer's heads have no edge to it.
    """

    n_layers: int
    n_heads: int
    spans: tuple[str, ...] | None
    has_start: bool
    span_tokens: tuple[float, ...]
    span_pairs: tuple[tuple[float, ...], ...]
    layout: Layout | None
    parallel: bool = False

    @property
    def n_spans(self) -> int:
        return len(self.span_tokens)

    @property
    def n_senders(self) -> int:
        return self.head_sender(self.n_layers)

    @property
    def n_receivers(self) -> int:
        return self.head_receiver(self.n_layers) + 1

    @property
    def n_within(self) -> int:
        return self.n_spans * len(self.connections)

    def __len__(self) -> int:
        return self.n_within + self.n_layers * self.n_heads * len(self.crossings)

    def head_sender(self, layer: int) -> int:
        """The index of a layer's first head, which is also how many senders its attention reads."""
        return 1 + layer * (self.n_heads + 1)

    def mlp_sender(self, layer: int) -> int:
        return self.head_sender(layer) + self.n_heads

    def mlp_reads(self, layer: int) -> int:
        """How many senders a layer's MLP reads."""
        return self.head_sender(layer) if self.parallel else self.mlp_sender(layer)

    def head_receiver(self, layer: int) -> int:
        """The index of a layer's first query. Head h's channel c is c × n_heads + h further on."""
        return layer * (3 * self.n_heads + 1)

    def mlp_receiver(self, layer: int) -> int:
        return self.head_receiver(layer) + 3 * self.n_heads

    @cached_property
    def connected(self) -> Bool[Tensor, "receiver sender"]:
        """A receiver reads every sender that has written before it."""
        written = []
        for layer in range(self.n_layers):
            written += [self.head_sender(layer)] * 3 * self.n_heads + [self.mlp_reads(layer)]
        return torch.arange(self.n_senders) < torch.tensor([*written, self.n_senders])[:, None]

    @property
    def layers(self) -> list[Receivers]:
        """Each layer's receivers, and then the logits, which read as an MLP with no heads before it would."""
        layers = [Receivers(self.head_sender(n), self.mlp_reads(n)) for n in range(self.n_layers)]
        return [*layers, Receivers(0, self.n_senders)]

    @cached_property
    def connections(self) -> Int[Tensor, "edge 2"]:
        """The receiver and sender of each edge in one span."""
        return self.connected.nonzero()

    @cached_property
    def crossable(self) -> Bool[Tensor, "channel target source"]:
        """Attention looks back. The start token is never ablated, so only queries have edges with it."""
        allowed = torch.ones(3, self.n_spans + 1, self.n_spans + 1, dtype=torch.bool).tril()
        allowed[:, :, 0] = False
        allowed[0, 1:, 0] = self.has_start
        return allowed

    @cached_property
    def crossings(self) -> Int[Tensor, "edge 3"]:
        """The channel, target and source of each crossing edge of one head."""
        return (self.crossable & (self.spans is not None)).nonzero()

    def parts(self, edges: Int[Tensor, " edge"]) -> Parts:
        crossing = edges >= self.n_within
        source = edges // len(self.connections) + 1
        receiver, sender = self.connections[edges % len(self.connections)].unbind(-1)
        target = source.clone()
        if crossing.any():
            offset = edges[crossing] - self.n_within
            channel, target[crossing], source[crossing] = self.crossings[offset % len(self.crossings)].T
            layer, head = torch.unravel_index(offset // len(self.crossings), (self.n_layers, self.n_heads))
            sender[crossing] = 1 + layer * (self.n_heads + 1) + head
            receiver[crossing] = layer * (3 * self.n_heads + 1) + channel * self.n_heads + head
        return Parts(crossing, sender, receiver, source, target)

    @cached_property
    def cost(self) -> Float[Tensor, " edge"]:
        """How many token-level edges each edge stands for, on average."""
        within = torch.tensor(self.span_tokens, dtype=torch.float64).repeat_interleave(len(self.connections))
        _, target, source = self.crossings.T
        return torch.cat([within, self._pairs[target, source].repeat(self.n_layers * self.n_heads)])

    @cached_property
    def head_cost(self) -> float:
        """What a head adds to the size of a circuit without positions: all its crossing edges."""
        return 0.0 if self.spans is not None else float((self._pairs * self.crossable).sum())

    @cached_property
    def _pairs(self) -> Float[Tensor, "target source"]:
        pairs = torch.zeros(self.n_spans + 1, self.n_spans + 1, dtype=torch.float64)
        pairs[1:, 1:] = torch.tensor(self.span_pairs, dtype=torch.float64)
        pairs[1:, 0] = torch.tensor(self.span_tokens, dtype=torch.float64)
        return pairs

    def span_of(self, spans: Int[Tensor, "batch position"]) -> Int[Tensor, "batch position"]:
        """A task's spans as this graph's."""
        return spans if self.spans is not None else spans.clamp(max=1)

    def __repr__(self) -> str:
        spans = "no positions" if self.spans is None else f"{self.n_spans} spans"
        layers = "parallel layers" if self.parallel else "layers"
        return f"Graph({self.n_layers} {layers} of {self.n_heads} heads, {spans}, {len(self):,} edges)"


def graph_for(model: Model, task: Task, *, positional: bool) -> Graph:
    counts = torch.tensor(task.schema.counts, dtype=torch.float64)
    if positional:
        _check_fits(model, len(task.spans))
    else:
        counts = counts.sum(1, keepdim=True)
    # Between spans every query meets every key; inside one, only those up to itself.
    pairs = (counts.T @ counts).tril(-1) + torch.diag((counts * (counts + 1) / 2).sum(0))
    return Graph(
        n_layers=model.n_layers,
        n_heads=model.n_heads,
        spans=task.spans if positional else None,
        has_start=task.start_token is not None,
        span_tokens=tuple(counts.mean(0).tolist()),
        span_pairs=tuple(map(tuple, (pairs / len(counts)).tolist())),
        layout=layout_of(task) if positional else None,
        parallel=model.weights.parallel,
    )


def _check_fits(model: Model, spans: int) -> None:
    heads = model.n_layers * model.n_heads
    needed, free = BYTES_PER_EDGE * 1.5 * heads * spans * (heads + spans), free_bytes(torch.device("cpu"))
    if needed > free:
        raise InputError(
            f"Scores for {spans} spans would take about {needed / 1e9:.0f} GB, and {free / 1e9:.0f} GB are "
            "free. Cut the prompts into fewer spans with span: columns, or use a method without positions."
        )
