"""The residual stream while a circuit runs, with each sender's change from the reference kept apart."""

from itertools import accumulate, pairwise

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from circuitbook.circuits.ledger import Ledger, mix
from circuitbook.circuits.wiring import Wiring
from circuitbook.models import kernels
from circuitbook.models.packing import Packing


class Workspace:
    """Memory that one circuit after another can use, since touching new memory is slow."""

    def __init__(self) -> None:
        self.changes, self.inputs = kernels.Room(), kernels.Room()


class Stream:
    """A span's tokens lie together, so its receivers read its senders in one matrix product.

    Spans are the wiring's. The shared tokens belong to none of them, and are never computed.
    """

    def __init__(self, wiring: Wiring, packing: Packing, like: Tensor, workspace: Workspace | None) -> None:
        self.wiring = wiring
        shared, *live = packing.counts
        self._counts = [shared, *live] if wiring.graph.spans else [shared, sum(live[:-1]), live[-1]]
        self._bounds = list(pairwise(accumulate(self._counts, initial=0)))
        self._workspace = workspace or Workspace()
        rows = [gates.shape[1] + 1 for gates in wiring.gates]
        sizes = [each * tokens for each, tokens in zip(rows, self._counts, strict=True)]
        spaces = self._workspace.changes.take(sum(sizes), like.shape[-1], like=like).split(sizes)
        self._ledgers = [
            Ledger(space.detach().unflatten(0, (each, tokens)))
            for space, each, tokens in zip(spaces, rows, self._counts, strict=True)
        ]

    @property
    def everywhere(self) -> list[int]:
        return self.inhabited(list(range(1, len(self._counts))))

    def inhabited(self, spans: list[int]) -> list[int]:
        """Those of `spans` that hold a live token of this batch."""
        return [span for span in spans if self._counts[span]]

    def span_of_tokens(self, spans: list[int]) -> Int[Tensor, " token"]:
        return torch.tensor([span for span in spans for _ in range(self._counts[span])])

    def gather(self, x: Shaped[Tensor, "token ..."], spans: list[int]) -> Shaped[Tensor, "some ..."]:
        """The tokens of some spans, in the order that `read` and `write` use."""
        return torch.cat([x[slice(*self._bounds[span])] for span in spans])

    def scatter(
        self, x: Float[Tensor, "token ..."], spans: list[int], rows: Float[Tensor, "some ..."]
    ) -> Float[Tensor, "token ..."]:
        """A copy of `x` with `rows` in place of what `gather` would give."""
        new = dict(zip(spans, self._by_span(rows, spans, dim=0), strict=True))
        return torch.cat([new.get(span, old) for span, old in enumerate(x.split(self._counts))])

    def read(
        self, receivers: Int[Tensor, " receiver"], spans: list[int], reference: Float[Tensor, "token d"]
    ) -> Float[Tensor, "receiver some d"]:
        """The receivers' inputs. Unless gradients are on, the next read overwrites them."""
        ledgers = [self._ledgers[span] for span in spans]
        gates = [self.wiring.gates[span][receivers, : self._ledgers[span].written] for span in spans]
        bases = [reference[slice(*self._bounds[span])] for span in spans]
        room = kernels.Room() if torch.is_grad_enabled() else self._workspace.inputs
        return mix(ledgers, gates, bases, room)

    def write(
        self, senders: Int[Tensor, " sender"], spans: list[int], changes: Float[Tensor, "sender some d"]
    ) -> None:
        for span, change in zip(spans, self._by_span(changes, spans, dim=1), strict=True):
            sending = self.wiring.sends[span, senders].nonzero()[:, 0]
            if len(sending):
                self._ledgers[span].append(change if len(sending) == len(senders) else change[sending])

    def _by_span(self, x: Tensor, spans: list[int], dim: int) -> tuple[Tensor, ...]:
        return x.split([self._counts[span] for span in spans], dim)
