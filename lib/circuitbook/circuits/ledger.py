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
        self, gates: Float[Tensor, "sum row"], base: Float[Tensor, "token d"], room: kernels.Room
    ) -> Float[Tensor, "sum token d"]:
        """Differentiable in the gates and the rows, but not in `base`."""
        return _Read.apply(self._link, gates, base, self._buffers, room)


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
        ctx: Any, link: Tensor, gates: Tensor, base: Tensor, buffers: Buffers, room: kernels.Room
    ) -> Tensor:
        ctx.save_for_backward(gates)
        ctx.buffers = buffers
        # The base borrows the first free row, which spares a pass over the sums.
        rows, sums = buffers["rows"][: gates.shape[1] + 1], room.take(len(gates), *base.shape, like=base)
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
