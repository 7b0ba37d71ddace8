"""The residual stream while a circuit runs, with each sender's change from the reference kept apart."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from circuitbook.evaluation.wiring import Wiring
from circuitbook.models import kernels
from circuitbook.models.layers import Layer
from circuitbook.models.packing import Packing

Buffers = dict[str, Tensor]


class Workspace:
    """What one circuit leaves to the next: memory, which is slow to touch first, and its MLPs' work."""

    def __init__(self) -> None:
        self.changes, self.inputs = kernels.Buffer(), kernels.Buffer()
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
        self.wiring, self.packing = wiring, packing
        self._counts, self.firsts = packing.counts, packing.firsts
        if not wiring.graph.spans:
            self._counts = (packing.shared, sum(packing.counts[1:-1]), packing.counts[-1])
            self.firsts = (0, packing.first_live, packing.firsts[-1])
        self.tokens = [slice(*ends) for ends in pairwise(accumulate(self._counts, initial=0))]
        self.workspace = workspace or Workspace()
        rows = [gates.shape[1] + 1 for gates in wiring.gates]
        sizes = [each * tokens for each, tokens in zip(rows, self._counts, strict=True)]
        spaces = self.workspace.changes.take(sum(sizes), like.shape[-1], like=like).split(sizes)
        self.changes = [
            Changes(space.detach().unflatten(0, (each, tokens)), self.workspace.inputs)
            for space, each, tokens in zip(spaces, rows, self._counts, strict=True)
        ]

    @property
    def everywhere(self) -> list[int]:
        return self.nonempty(range(1, len(self._counts)))

    def nonempty(self, spans: Iterable[int]) -> list[int]:
        """Those of `spans` that hold a live token of this batch."""
        return [span for span in spans if self._counts[span]]

    def mark(self) -> list[int]:
        """How much has been written, to `rewind` to."""
        return [rows.written for rows in self.changes]

    def rewind(self, mark: list[int]) -> None:
        """Forget the later writes. The next ones overwrite them, so later marks no longer hold."""
        for rows, written in zip(self.changes, mark, strict=True):
            rows.written = written

    def span_of_tokens(self, spans: list[int]) -> Int[Tensor, " token"]:
        return torch.tensor([span for span in spans for _ in range(self._counts[span])])

    def places(self, spans: list[int]) -> tuple[Int[Tensor, " some"], Int[Tensor, " some"]]:
        """The row and the position in the batch of each token of some spans."""
        places, width = self.gather(self.packing.places, spans), self.packing.tokens.shape[1]
        return places // width, places % width

    def gather(self, x: Shaped[Tensor, "token ..."], spans: list[int]) -> Shaped[Tensor, "some ..."]:
        """The tokens of some spans, in the order that `write` takes."""
        return torch.cat([x[self.tokens[span]] for span in spans])

    def write(
        self, senders: Int[Tensor, " sender"], spans: list[int], changes: Float[Tensor, "sender some d"]
    ) -> None:
        by_span = changes.split([self._counts[span] for span in spans], dim=1)
        for span, change in zip(spans, by_span, strict=True):
            sending = self.wiring.sends[span, senders].nonzero()[:, 0]
            if len(sending):
                self.changes[span].append(change if len(sending) == len(senders) else change[sending])


class Changes:
    """The senders' changes in one span, as a matrix that grows by rows, with gradients and without copies.

    With `torch.cat`, every layer would copy all earlier rows, and their gradients too. Here the rows share
    one buffer and their gradients another.
    """

    def __init__(self, space: Float[Tensor, "row token d"], sums: kernels.Buffer) -> None:
        """`space` needs one row more than will be written."""
        self.written = 0
        self._buffers: Buffers = {"rows": space}
        self._sums = sums
        # Each write hands this empty tensor on, so autograd comes to it only after all later reads.
        self._link = torch.empty(0)

    def append(self, rows: Float[Tensor, "row token d"]) -> None:
        place = slice(self.written, self.written + len(rows))
        self._link = _Write.apply(self._link, rows, place, self._buffers)
        self.written = place.stop

    def addmm(
        self, base: Float[Tensor, "token d"], gates: Float[Tensor, "sum row"]
    ) -> Float[Tensor, "sum token d"]:
        """`base + gates @ rows`, with no gradient for `base`. Under no_grad, the next call overwrites it."""
        sums = kernels.Buffer() if torch.is_grad_enabled() else self._sums
        return _Read.apply(self._link, gates, base, self._buffers, sums)


class _Write(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, link: Tensor, rows: Tensor, place: slice, buffers: Buffers) -> Tensor:
        ctx.place, ctx.buffers = place, buffers
        buffers["rows"][place] = rows
        return link.clone()

    @staticmethod
    def backward(ctx: Any, link: Tensor) -> tuple[Tensor, Tensor, None, None]:
        gradients = ctx.buffers["gradients"]
        own = gradients[ctx.place].clone()
        gradients[ctx.place] = 0  # ready for another backward pass
        return link, own, None, None


class _Read(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, link: Tensor, gates: Tensor, base: Tensor, buffers: Buffers, out: kernels.Buffer
    ) -> Tensor:
        ctx.save_for_backward(gates)
        ctx.buffers = buffers
        # The base borrows the first free row, which spares a pass over the sums.
        rows, sums = buffers["rows"][: gates.shape[1] + 1], out.take(len(gates), *base.shape, like=base)
        rows[-1] = base
        torch.mm(F.pad(gates, (0, 1), value=1), rows.flatten(1), out=sums.flatten(1))
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
        (gates,), buffers = ctx.saved_tensors, ctx.buffers
        if "gradients" not in buffers:
            buffers["gradients"] = torch.zeros_like(buffers["rows"])
        rows, at_rows = (buffers[name][: gates.shape[1]].flatten(1) for name in ("rows", "gradients"))
        at_rows.addmm_(gates.T, gradient.flatten(1))
        return torch.empty(0), gradient.flatten(1) @ rows.T, None, None, None
