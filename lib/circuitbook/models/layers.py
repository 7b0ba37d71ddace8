"""The parts of a decoder-only transformer, as frozen weights and the functions over them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass, replace
from operator import itemgetter
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.models import kernels

Part = TypeVar("Part")


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Float[Tensor, "out in"]
    bias: Float[Tensor, " out"] | None = None

    def __call__(self, x: Float[Tensor, "... in"]) -> Float[Tensor, "... out"]:
        return kernels.linear(x, self.weight, self.bias)


@dataclass(frozen=True, eq=False)
class Norm:
    """LayerNorm if `centred`, otherwise RMSNorm."""

    weight: Float[Tensor, " d"]
    bias: Float[Tensor, " d"] | None
    eps: float
    centred: bool

    def __call__(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
        if self.centred:
            return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)
        # The gain may be wider than the stream.
        return F.rms_norm(x.to(self.weight.dtype), self.weight.shape, self.weight, self.eps).to(x.dtype)

    def inverse_scale(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... 1"]:
        """1 / σ, for an `x` that is centred already if this norm centres."""
        return (widen(x).square().mean(-1, keepdim=True) + self.eps).rsqrt()

    def standardise(self, x: Float[Tensor, "... d"]) -> tuple[Float[Tensor, "... d"], Float[Tensor, "... 1"]]:
        """x̂, which is the output before the gain and the bias, and 1 / σ."""
        x = x - x.mean(-1, keepdim=True) if self.centred else x
        inverse_scale = self.inverse_scale(x)
        return x * inverse_scale, inverse_scale


@dataclass(frozen=True, eq=False)
class MLP:
    up: Linear
    down: Linear
    activation: Callable[[Tensor], Tensor]
    gate: Linear | None = None

    def __call__(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
        if self.gate is None:
            return self.down(self.activation(self.up(x)))
        return self.down(self.activation(self.gate(x)) * self.up(x))


@dataclass(frozen=True, eq=False)
class Rotary:
    """Turns a head's first `2 × half` dimensions, and leaves the rest as they are."""

    frequencies: Float[Tensor, " half"]
    gain: float

    def __call__(
        self, x: Float[Tensor, "... position d_head"], positions: Tensor | None = None
    ) -> Float[Tensor, "... position d_head"]:
        positions = torch.arange(x.shape[-2], device=x.device) if positions is None else positions
        angles = positions[..., None] * self.frequencies.float()
        cos, sin = (angles.cos() * self.gain).to(x.dtype), (angles.sin() * self.gain).to(x.dtype)
        half = len(self.frequencies)
        first, second, rest = x.split([half, half, x.shape[-1] - 2 * half], dim=-1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)


@dataclass(frozen=True, eq=False)
class Attention:
    """Multi-head attention in which every query head has a key and a value of its own.

    Under grouped queries those are copies, so that one head's can be changed without its neighbours'.
    """

    projections: tuple[Linear, Linear, Linear]  # q, k, v
    out: Linear
    n_heads: int
    scale: float
    rotary: Rotary | None = None
    cap: float | None = None  # the soft cap on logits
    window: int | None = None  # how many tokens a query sees, its own included
    qk_norms: tuple[Norm, Norm] | None = None  # on each head's q and k, before they are rotated

    @property
    def d_head(self) -> int:
        return self.out.weight.shape[1] // self.n_heads

    def project(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... qkv head d_head"]:
        """q, k and v when all heads read the same input."""
        return self.normalise(self.project_raw(x), dim=-3)

    def project_raw(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... qkv head d_head"]:
        """The same before any norm on q and k. This is affine in `x`."""
        parts = [linear(x).unflatten(-1, (-1, self.d_head)) for linear in self.projections]
        copies = [
            part.unsqueeze(-2).expand(*part.shape[:-1], self.n_heads // part.shape[-2], -1) for part in parts
        ]
        return torch.stack([each.flatten(-3, -2) for each in copies], dim=-3)

    def project_one(self, x: Float[Tensor, "... d"], channel: int, head: int) -> Float[Tensor, "... d_head"]:
        """One head's raw q, k or v, from a view of its weights."""
        linear, width = self.projections[channel], self.d_head
        start = head * len(linear.weight) // (self.n_heads * width) * width
        rows = slice(start, start + width)
        product = kernels.linear if len(x) >= kernels.TOKENS_FOR_ONE_HEAD else F.linear
        return product(x, linear.weight[rows], None if linear.bias is None else linear.bias[rows])

    def folded(self, norm: Norm) -> Float[Tensor, "qkv head d_head d"]:
        """The projections with the norm's gain and centring in them."""
        heads, gain = torch.arange(self.n_heads, device=norm.weight.device), widen(norm.weight)
        weights = gain.new_empty(3, self.n_heads, self.d_head, len(gain))
        for linear, out in zip(self.projections, weights, strict=True):
            torch.mul(self._slices(linear.weight, heads), gain, out=out)
        return weights.sub_(weights.mean(-1, keepdim=True)) if norm.centred else weights

    def offset(self, norm: Norm) -> Float[Tensor, "qkv head d_head"]:
        """The raw q, k and v of an input of zeros."""
        return widen(self.project_raw(norm(self.out.weight.new_zeros(len(norm.weight)))))

    def normalise(self, raw: Float[Tensor, "... d_head"], dim: int) -> Float[Tensor, "... d_head"]:
        """Apply the norms on q and k, if there are any. `dim` is the axis of q, k and v."""
        if self.qk_norms is None:
            return raw
        (q, k, v), (q_norm, k_norm) = raw.unbind(dim), self.qk_norms
        return torch.stack([q_norm(q), k_norm(k), v], dim)

    def pull_back(
        self, gradient: Float[Tensor, "qkv head token d_head"]
    ) -> Float[Tensor, "qkv_head token d"]:
        """Gradients at each head's own q, k and v input, from those at the raw q, k and v."""
        heads = torch.arange(self.n_heads, device=gradient.device)
        wide = gradient.new_empty(*gradient.shape[:-1], self.out.weight.shape[0])
        for linear, narrow, target in zip(self.projections, gradient, wide, strict=True):
            torch.bmm(narrow, self._slices(linear.weight, heads).to(gradient.dtype), out=target)
        return wide.flatten(0, 1)

    def rotate(
        self, x: Float[Tensor, "... position d_head"], positions: Tensor | None = None
    ) -> Float[Tensor, "... position d_head"]:
        return x if self.rotary is None else self.rotary(x, positions)

    def logits(
        self, q: Float[Tensor, "... query d_head"], k: Float[Tensor, "... key d_head"]
    ) -> Float[Tensor, "... query key"]:
        """Attention logits before the soft cap and the mask. They are linear in q and in k.

        Where there are fewer queries than keys, they are the last ones.
        """
        positions = torch.arange(k.shape[-2] - q.shape[-2], k.shape[-2], device=q.device)
        return (self.rotate(q, positions) * self.scale) @ self.rotate(k).mT

    def softmax_input(self, logits: Float[Tensor, "... query key"]) -> Float[Tensor, "... query key"]:
        return causal(soft_cap(logits, self.cap), self.window)

    def through_cap(self, gradient: Tensor, logits: Tensor) -> Float[Tensor, "... query key"]:
        """Gradients at `logits`, from those after the soft cap."""
        return gradient if self.cap is None else gradient * (1 - (logits / self.cap).tanh().square())

    def capped_change(self, logits: Tensor, fall: Tensor) -> Float[Tensor, "... query key"]:
        """How far the capped logits fall when `logits` fall by `fall`."""
        return fall if self.cap is None else soft_cap(logits, self.cap) - soft_cap(logits - fall, self.cap)

    def pattern(
        self, q: Float[Tensor, "... query d_head"], k: Float[Tensor, "... key d_head"]
    ) -> Float[Tensor, "... query key"]:
        return self.softmax_input(self.logits(q, k)).softmax(-1)

    def write_apart(
        self,
        z: Float[Tensor, "head token d_head"],
        heads: Int[Tensor, " head"] | None = None,
        out: Tensor | None = None,
    ) -> Float[Tensor, "head token d"]:
        """Each head's part of `out`. The output bias belongs to none of them."""
        weight = self.out.weight.T if heads is None else self._slices(self.out.weight.T, heads)
        return torch.bmm(z, weight.view(len(z), self.d_head, -1).to(z.dtype), out=out)

    def _slices(self, stacked: Tensor, heads: Int[Tensor, " head"]) -> Float[Tensor, "head d_head ..."]:
        """Each head's part of a weight or bias. `heads` is sorted, and none repeats."""
        by_head = stacked.unflatten(0, (-1, self.d_head))
        if len(heads) == len(by_head) == self.n_heads:
            return by_head
        return by_head[heads // (self.n_heads // len(by_head))]


@dataclass(frozen=True, eq=False)
class Layer:
    """A block. It may normalise what attention and the MLP give, by RMSNorm, before adding it to the stream.

    A head's write is then its share after that norm: the gain times W_O z / σ, where σ comes from all heads.
    """

    attention_norm: Norm
    attention: Attention
    mlp_norm: Norm
    mlp: MLP
    attention_output_norm: Norm | None = None
    mlp_output_norm: Norm | None = None
    parallel: bool = False  # the MLP reads the block's input, and so nothing of this block's attention

    def attention_write(
        self, z: Float[Tensor, "... head d_head"]
    ) -> tuple[Float[Tensor, "... d"], Float[Tensor, "... head d_head"]]:
        """What attention adds to the stream, and `written_z`: z / σ if a norm follows, or else z itself."""
        output, norm = self.attention.out(z.flatten(-2)), self.attention_output_norm
        if norm is None:
            return output, z
        return norm(output), (z * norm.inverse_scale(output)[..., None]).to(z.dtype)

    def head_writes(
        self,
        written_z: Float[Tensor, "head token d_head"],
        heads: Int[Tensor, " head"] | None = None,
        out: Tensor | None = None,
    ) -> Float[Tensor, "head token d"]:
        """What each head adds to the stream. This is linear in `written_z`."""
        writes, norm = self.attention.write_apart(written_z, heads, out), self.attention_output_norm
        return writes if norm is None else writes.mul_(norm.weight.to(writes.dtype))

    def mlp_write(self, residual: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
        output = self.mlp(self.mlp_norm(residual))
        return output if self.mlp_output_norm is None else self.mlp_output_norm(output)


@dataclass(frozen=True, eq=False)
class Weights:
    token_embedding: Float[Tensor, "vocabulary d"]
    position_embedding: Float[Tensor, "position d"] | None
    layers: Sequence[Layer]
    final_norm: Norm
    unembedding: Linear
    max_tokens: int
    embedding_scale: float = 1.0
    logit_cap: float | None = None

    @property
    def heads_share_a_scale(self) -> bool:
        """Whether what one head writes depends on the other heads of its layer."""
        return any(layer.attention_output_norm is not None for layer in self.layers)

    @property
    def parallel(self) -> bool:
        """Whether the blocks are parallel. Either all are, or none."""
        return self.layers[0].parallel

    def embed_tokens(self, tokens: Int[Tensor, "..."]) -> Float[Tensor, "... d"]:
        """The tokens' own part of the embedding, without that of their positions."""
        return self.token_embedding[tokens] * self.embedding_scale

    def embed(
        self, tokens: Int[Tensor, "... position"], positions: Tensor | None = None
    ) -> Float[Tensor, "... position d"]:
        if self.position_embedding is None:
            return self.embed_tokens(tokens)
        rows = slice(tokens.shape[-1]) if positions is None else positions
        return self.embed_tokens(tokens) + self.position_embedding[rows]

    def unembed(
        self, residual: Float[Tensor, "... d"], tokens: Int[Tensor, " some"] | None = None
    ) -> Float[Tensor, "... vocabulary"]:
        """The logits of all tokens, or of some.

        In float32 at least. GPT-2's logits are near −100, where bfloat16 goes in steps of 0.5.
        """
        head = self.unembedding if tokens is None else map_tensors(itemgetter(tokens), self.unembedding)
        if head.weight.dtype.itemsize >= 4:
            return soft_cap(head(self.final_norm(residual)), self.logit_cap)
        logits = kernels.wide_linear(widened(self.final_norm)(widen(residual)), head.weight)
        return soft_cap(logits if head.bias is None else logits + head.bias, self.logit_cap)


def widen(x: Tensor) -> Tensor:
    """Half precision becomes float32, which sums and softmaxes need."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def map_tensors(function: Callable[[Tensor], Any], part: Any) -> Any:
    """The same weights, or part of them, with `function` applied to each tensor."""
    if isinstance(part, Tensor):
        return function(part)
    if isinstance(part, list | tuple):
        return type(part)(map_tensors(function, each) for each in part)
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{name: map_tensors(function, each) for name, each in vars(part).items()})
    return part


def widened(part: Part) -> Part:
    return map_tensors(widen, part)


def soft_cap(logits: Tensor, cap: float | None) -> Tensor:
    return logits if cap is None else (logits / cap).tanh() * cap


def causal(
    logits: Float[Tensor, "... query key"], window: int | None = None
) -> Float[Tensor, "... query key"]:
    """Attention logits with the future masked out, and the past beyond the window."""
    pairs = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device)
    first = logits.shape[-1] - logits.shape[-2]  # the position of the first query
    hidden = pairs.triu(first + 1) if window is None else pairs.triu(first + 1) | pairs.tril(first - window)
    return logits.masked_fill(hidden, -torch.inf)
