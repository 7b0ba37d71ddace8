"""The residual stream while a circuit runs, with each sender's change from the reference kept apart."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from circuitbook.circuits.ledger import Ledger
from circuitbook.circuits.wiring import Wiring
from circuitbook.models import kernels
from circuitbook.models.layers import Layer
from circuitbook.models.packing import Packing


class Workspace:
    """What one circuit leaves to the next: memory, which is slow to touch first, and its MLPs' work."""

    def __init__(self) -> None:
        self.changes, self.inputs = kernels.Room(), kernels.Room()
        self._mlps: dict[Layer, tuple[Tensor, Tensor]] = {}

    def mlp_write(self, layer: Layer, x: Float[Tensor, "token d"]) -> Float[Tensor, "token d"]:
        """One circuit often gives an MLP the same input as the last did, at some tokens or at all."""
        last_input, output = self._mlps.get(layer, (None, x))
        if last_input is None or last_input.shape != x.shape or not x.is_cpu:  # a GPU would wait to compare
            output = layer.mlp_write(x)
        else:
            changed = (x != last_input).any(-1)
            output = output.index_put((changed,), layer.mlp_write(x[changed]))
        self._mlps[layer] = x, output
        return output


class Stream:
    """A span's tokens lie together, so its receivers read its senders in one matrix product.

    Spans are the wiring's. The shared tokens belong to none of them, and have no changes here.
    """

    def __init__(self, wiring: Wiring, packing: Packing, like: Tensor, workspace: Workspace | None) -> None:
        self.wiring, self._packing = wiring, packing
        self._counts, self.firsts = packing.counts, packing.firsts
        if not wiring.graph.spans:
            self._counts = (packing.shared, sum(packing.counts[1:-1]), packing.counts[-1])
            self.firsts = (0, packing.first_live, packing.firsts[-1])
        self.tokens = [slice(*ends) for ends in pairwise(accumulate(self._counts, initial=0))]
        self.workspace = workspace or Workspace()
        rows = [gates.shape[1] + 1 for gates in wiring.gates]
        sizes = [each * tokens for each, tokens in zip(rows, self._counts, strict=True)]
        spaces = self.workspace.changes.take(sum(sizes), like.shape[-1], like=like).split(sizes)
        self._ledgers = [
            Ledger(space.detach().unflatten(0, (each, tokens)))
            for space, each, tokens in zip(spaces, rows, self._counts, strict=True)
        ]

    @property
    def everywhere(self) -> list[int]:
        return self.inhabited(range(1, len(self._counts)))

    def inhabited(self, spans: Iterable[int]) -> list[int]:
        """Those of `spans` that hold a live token of this batch."""
        return [span for span in spans if self._counts[span]]

    def mark(self) -> list[int]:
        """How much has been written, to `rewind` to."""
        return [ledger.written for ledger in self._ledgers]

    def rewind(self, mark: list[int]) -> None:
        """Forget the later writes. The next ones overwrite them, so later marks no longer hold."""
        for ledger, written in zip(self._ledgers, mark, strict=True):
            ledger.written = written

    def span_of_tokens(self, spans: list[int]) -> Int[Tensor, " token"]:
        return torch.tensor([span for span in spans for _ in range(self._counts[span])])

    def places(self, spans: list[int]) -> tuple[Int[Tensor, " some"], Int[Tensor, " some"]]:
        """The row and the position in the batch of each token of some spans."""
        places, width = self.gather(self._packing.places, spans), self._packing.tokens.shape[1]
        return places // width, places % width

    def gather(self, x: Shaped[Tensor, "token ..."], spans: list[int]) -> Shaped[Tensor, "some ..."]:
        """The tokens of some spans, in the order that `write` takes."""
        return torch.cat([x[self.tokens[span]] for span in spans])

    def read(
        self, receivers: Int[Tensor, " receiver"], span: int, reference: Float[Tensor, "token d"]
    ) -> Float[Tensor, "receiver some d"]:
        """The receivers' inputs in one span. Unless gradients are on, the next read overwrites them."""
        ledger = self._ledgers[span]
        room = kernels.Room() if torch.is_grad_enabled() else self.workspace.inputs
        gates = self.wiring.gates[span][receivers, : ledger.written]
        return ledger.mix(gates, reference[self.tokens[span]], room)

    def read_one(
        self, receiver: Int[Tensor, " 1"], spans: list[int], reference: Float[Tensor, "token d"]
    ) -> Float[Tensor, "some d"]:
        return torch.cat([self.read(receiver, span, reference)[0].clone() for span in spans])

    def write(
        self, senders: Int[Tensor, " sender"], spans: list[int], changes: Float[Tensor, "sender some d"]
    ) -> None:
        by_span = changes.split([self._counts[span] for span in spans], dim=1)
        for span, change in zip(spans, by_span, strict=True):
            sending = self.wiring.sends[span, senders].nonzero()[:, 0]
            if len(sending):
                self._ledgers[span].append(change if len(sending) == len(senders) else change[sending])
