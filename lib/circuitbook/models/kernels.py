"""Where most of the time goes: the matrix product with a frozen weight, and fresh memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")  # noqa: SLF001


def onednn_works() -> bool:
    """That operator is private to PyTorch, which may remove or change it. So it is tried first."""
    x = torch.arange(4, dtype=torch.float32, device="cpu").view(2, 2)
    try:
        return torch.equal(_onednn_linear(x, x, x[0]), F.linear(x, x, x[0]))
    except (AttributeError, RuntimeError, TypeError):
        return False


# On AMD processors PyTorch's default BLAS leaves AVX-512 unused. The oneDNN that it also ships does not.
# On Intel's, the default is the faster.
ONEDNN_PAYS = (
    "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and onednn_works()
)
TOKENS_FOR_ONE_HEAD = 64  # with fewer, oneDNN's set-up costs more than it saves on so narrow a weight
HUGE_PAGES_FROM, CACHE_LINE = 2**22, 64  # bytes
WIDENED_AT_A_TIME = {"cpu": 2**20, "other": 2**26}  # numbers: to stay in a cache, or to keep a GPU busy


def linear(
    x: Float[Tensor, "... in"], weight: Float[Tensor, "out in"], bias: Float[Tensor, " out"] | None = None
) -> Float[Tensor, "... out"]:
    """`F.linear`, differentiable in `x` only."""
    suits = x.is_cpu and x.dtype == torch.float32 and x.numel() > 0
    if suits and ONEDNN_PAYS and torch.backends.mkldnn.enabled:
        return _OneDNNLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class _OneDNNLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        # oneDNN falls back on a very slow kernel for a weight with gaps, such as a slice of a fused one.
        dense = weight if weight.T.is_contiguous() else weight.contiguous()
        return _onednn_linear(x, dense, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear(gradient, ctx.weight.T), None, None


def wide_linear(x: Float[Tensor, "... in"], weight: Float[Tensor, "out in"]) -> Float[Tensor, "... out"]:
    """`linear` in the format of `x`, with a narrower weight of which no whole copy is made."""
    return _WideLinear.apply(x, weight)


class _WideLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.rows = max(1, WIDENED_AT_A_TIME["cpu" if x.is_cpu else "other"] // weight.shape[1])
        ctx.parts = weight.split(ctx.rows)
        return torch.cat([linear(x, part.to(x.dtype)) for part in ctx.parts], dim=-1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Any, None]:
        pairs = zip(gradient.split(ctx.rows, dim=-1), ctx.parts, strict=True)
        return sum(some @ part.to(some.dtype) for some, part in pairs), None


def gelu_tanh(x: Tensor) -> Tensor:
    """`F.gelu(x, approximate="tanh")`."""
    return _SigmoidGelu.apply(x) if x.is_cpu and x.dtype == torch.float32 else F.gelu(x, approximate="tanh")


class _SigmoidGelu(torch.autograd.Function):
    """(1 + tanh u) / 2 is the sigmoid of 2u, which a CPU computes in half the time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        scale = math.sqrt(8 / math.pi)
        return (x * x).mul_(0.044715 * scale).add_(scale).mul_(x).sigmoid_().mul_(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.gelu_backward(gradient, *ctx.saved_tensors, approximate="tanh")


def empty(shape: Sequence[int], like: Tensor) -> Tensor:
    """`like.new_empty`. NumPy asks Linux for huge pages, which are twice as quick to touch first."""
    size = math.prod(shape) * like.dtype.itemsize
    if not like.is_cpu or size < HUGE_PAGES_FROM:
        return like.new_empty(shape)
    raw = torch.from_numpy(np.empty(size + CACHE_LINE, np.uint8))
    start = -raw.data_ptr() % CACHE_LINE
    return raw[start : start + size].view(like.dtype).view(shape)


class Buffer:
    """Memory for one large result after another, of one dtype. Each `take` may overwrite the last."""

    def __init__(self) -> None:
        self._buffer: Tensor | None = None

    def take(self, *shape: int, like: Tensor) -> Tensor:
        if self._buffer is None or len(self._buffer) < math.prod(shape):
            self._buffer = None  # before its successor is made
            self._buffer = empty([math.prod(shape)], like)
        return self._buffer[: math.prod(shape)].view(shape).detach()
