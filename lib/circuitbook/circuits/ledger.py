"""A matrix that grows by rows and is read in weighted sums, with gradients and without copies.

It behaves like `base + gates @ torch.cat(rows)`. Written so, every layer would copy all earlier rows, and
their gradients too. Here the rows share one buffer and their gradients another.
"""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from circuitbook.models import kernels

Buffers = dict[str, Tensor]


class Ledger:
    def __init__(self, space: Float[Tensor, "row token d"]) -> None:
        """`space` needs one row more than will be written."""
        self.written = 0
        self._buffers: Buffers = {"rows": space}
        # Each write hands this empty tensor on, so autograd comes to it only after all later reads.
        self._link = torch.empty(0)

    def append(self, rows: Float[Tensor, "row token d"]) -> None:
        place = slice(self.written, self.written + len(rows))
        self._link = _Write.apply(self._link, rows, place, self._buffers)
        self.written = place.stop


def mix(
    ledgers: list[Ledger],
    gates: list[Float[Tensor, "sum row"]],
    bases: list[Float[Tensor, "token d"]],
    room: kernels.Room,
) -> Float[Tensor, "sum all_tokens d"]:
    """The sums of several ledgers, side by side. Differentiable in gates and rows, but not in the bases."""
    buffers = [ledger._buffers for ledger in ledgers]
    return _Read.apply(buffers, bases, room, *gates, *(ledger._link for ledger in ledgers))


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
        ctx: Any, each_buffers: list[Buffers], bases: list[Tensor], room: kernels.Room, *inputs: Tensor
    ) -> Tensor:
        each_gates, ctx.tokens = inputs[: len(bases)], [len(base) for base in bases]
        ctx.save_for_backward(*each_gates)
        ctx.each_buffers = each_buffers
        sums = room.take(len(each_gates[0]), sum(ctx.tokens), bases[0].shape[1], like=bases[0])
        for buffers, gates, base, out in zip(
            each_buffers, each_gates, bases, sums.split(ctx.tokens, 1), strict=True
        ):
            # The base borrows the first free row, which spares a pass over the sums.
            rows = buffers["rows"][: gates.shape[1] + 1]
            rows[-1] = base
            torch.mm(F.pad(gates, (0, 1), value=1), rows.flatten(1), out=out.flatten(1))
        return sums

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        at_gates = []
        for buffers, gates, part in zip(
            ctx.each_buffers, ctx.saved_tensors, gradient.split(ctx.tokens, 1), strict=True
        ):
            if "gradients" not in buffers:
                buffers["gradients"] = torch.zeros_like(buffers["rows"])
            rows, at_rows = (buffers[name][: gates.shape[1]].flatten(1) for name in ("rows", "gradients"))
            at_rows.addmm_(gates.T, part.flatten(1))
            at_gates.append(part.flatten(1) @ rows.T)
        return None, None, None, *at_gates, *(torch.empty(0) for _ in at_gates)
