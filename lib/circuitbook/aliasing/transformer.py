"""One decoder-only transformer for every size: pre-norm blocks, rotary positions, and no biases."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Complex, Float, Int
from torch import Tensor, nn

from circuitbook.aliasing.fields import Amount, Count, Positive, Several, Switch, check_fields
from circuitbook.errors import InputError

EPSILON = 1e-5
QK_GAIN = 2.0


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The shape of the model, and how it starts. The defaults are the small model.

    Attributes:
        layers, width, heads: The blocks, the residual stream, and the heads in each block.
        mlp_width: The width of each block's SwiGLU; 0 for attention only.
        norm: "layer" is LayerNorm without parameters, and "rms" is RMSNorm with a gain.
        qk_norm: Whether each head's q and k pass through an RMSNorm, whose gain starts at 2.
        rotary_base: Sets the wavelength of the slowest rotation.
        embedding_std, read_std, write_std, output_std: The initial standard deviations of the embedding,
            the matrices that read the residual stream, those that write to it, and the unembedding.
    """

    layers: Positive = 2
    width: Several = 32
    heads: Positive = 1
    mlp_width: Count = 0
    norm: Literal["layer", "rms"] = "layer"
    qk_norm: Switch = False
    rotary_base: Positive = 100
    embedding_std: Amount = 1.0
    read_std: Amount = 0.09
    write_std: Amount = 0.09
    output_std: Amount = 0.02

    def __post_init__(self) -> None:
        check_fields(self)
        if self.width % (2 * self.heads):
            raise InputError(
                f"A width of {self.width} does not give each of {self.heads} heads an even number of "
                f"dimensions to rotate. Make it a multiple of {2 * self.heads}."
            )

    @property
    def d_head(self) -> int:
        return self.width // self.heads


class Transformer(nn.Module):
    """The model that `train` trains. Its weights depend on the seed alone, whatever the device."""

    turns: Float[Tensor, " pair"]

    def __init__(self, architecture: Architecture, vocabulary: int, seed: int = 0) -> None:
        super().__init__()
        self.architecture = shape = architecture
        generator = torch.Generator().manual_seed(seed)
        self.embedding = _matrix(vocabulary, shape.width, shape.embedding_std, generator)
        self.blocks = nn.ModuleList(Block(shape, generator) for _ in range(shape.layers))
        self.final_norm = _norm(shape)
        self.unembedding = _matrix(vocabulary, shape.width, shape.output_std, generator)
        turns = shape.rotary_base ** -(torch.arange(0, shape.d_head, 2) / shape.d_head)
        self.register_buffer("turns", turns, persistent=False)  # radians a position, for each pair

    def forward(
        self, tokens: Int[Tensor, "batch position"], at: Int[Tensor, " kept"] | None = None
    ) -> Float[Tensor, "batch kept vocabulary"]:
        """Logits for the next token: at every position, or only `at` some, which spares the last block."""
        x, rotation = F.embedding(tokens, self.embedding), self._rotation(tokens.shape[1])
        *early, last = self.blocks
        for block in early:
            x = block(x, rotation)
        return F.linear(self.final_norm(last(x, rotation, at)), self.unembedding)

    @torch.no_grad()
    def patterns(self, tokens: Int[Tensor, "batch position"]) -> Float[Tensor, "batch layer head query key"]:
        """Every head's attention weights, which the fused kernel of `forward` never forms."""
        x, rotation = F.embedding(tokens, self.embedding), self._rotation(tokens.shape[1])
        future = torch.ones(len(rotation), len(rotation), dtype=torch.bool, device=x.device).triu(1)
        patterns = []
        for block in self.blocks:
            q, k, _ = block.project(x, rotation)  # type: ignore[operator]
            patterns.append((q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(future, -math.inf).softmax(-1))
            x = block(x, rotation)
        return torch.stack(patterns, dim=1)

    def _rotation(self, length: int) -> Complex[Tensor, "position head pair"]:
        angles = torch.arange(length, device=self.turns.device)[:, None, None] * self.turns
        return torch.complex(angles.cos(), angles.sin()).repeat(1, self.architecture.heads, 1)


class Block(nn.Module):
    def __init__(self, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self.heads = shape.heads
        self.norm = _norm(shape)
        self.q, self.k, self.v, self.out = (
            _matrix(shape.width, shape.width, std, generator)
            for std in (shape.read_std, shape.read_std, shape.read_std, shape.write_std)
        )
        self.q_norm, self.k_norm = _head_norm(shape), _head_norm(shape)
        self.mlp = SwiGLU(shape, generator) if shape.mlp_width else None

    def forward(
        self,
        x: Float[Tensor, "batch position d"],
        rotation: Complex[Tensor, "position head pair"],
        at: Int[Tensor, " kept"] | None = None,
    ) -> Float[Tensor, "batch kept d"]:
        q, k, v = self.project(x, rotation, at)
        if at is None:
            z = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            visible = torch.arange(x.shape[1], device=x.device) <= at[:, None]
            z, x = F.scaled_dot_product_attention(q, k, v, attn_mask=visible), x.index_select(1, at)
        x = x + F.linear(z.transpose(1, 2).flatten(2), self.out)
        return x if self.mlp is None else x + self.mlp(x)

    def project(
        self,
        x: Float[Tensor, "batch position d"],
        rotation: Complex[Tensor, "position head pair"],
        at: Int[Tensor, " kept"] | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """q, k and v, each [batch, head, position, d_head]; q only `at` some positions, if they are given."""
        x = self.norm(x)
        asking, their_rotation = (x, rotation) if at is None else (x.index_select(1, at), rotation[at])
        q = _rotate(self.q_norm(self._by_head(asking, self.q)), their_rotation)
        k = _rotate(self.k_norm(self._by_head(x, self.k)), rotation)
        v = self._by_head(x, self.v)
        return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)

    def _by_head(self, x: Float[Tensor, "... d"], matrix: Tensor) -> Float[Tensor, "... head d_head"]:
        # Under autocast the product is in bfloat16, which has no complex numbers to rotate by.
        return F.linear(x, matrix).to(matrix.dtype).unflatten(-1, (self.heads, -1))


class SwiGLU(nn.Module):
    def __init__(self, shape: Architecture, generator: torch.Generator) -> None:
        super().__init__()
        self.norm = _norm(shape)
        self.gate = _matrix(shape.mlp_width, shape.width, shape.read_std, generator)
        self.up = _matrix(shape.mlp_width, shape.width, shape.read_std, generator)
        self.down = _matrix(shape.width, shape.mlp_width, shape.write_std, generator)

    def forward(self, x: Float[Tensor, "... d"]) -> Float[Tensor, "... d"]:
        x = self.norm(x)
        return F.linear(F.silu(F.linear(x, self.gate)) * F.linear(x, self.up), self.down)


def _rotate(x: Float[Tensor, "... d_head"], by: Complex[Tensor, "... pair"]) -> Float[Tensor, "... d_head"]:
    """RoPE: each pair of neighbouring dimensions is a complex number, which its position turns."""
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * by).flatten(-2)


def _matrix(rows: int, columns: int, std: float, generator: torch.Generator) -> nn.Parameter:
    return nn.Parameter(std * torch.randn(rows, columns, generator=generator))


def _norm(shape: Architecture) -> nn.Module:
    if shape.norm == "rms":
        return nn.RMSNorm(shape.width, EPSILON)
    return nn.LayerNorm(shape.width, EPSILON, elementwise_affine=False)


def _head_norm(shape: Architecture) -> nn.Module:
    if not shape.qk_norm:
        return nn.Identity()
    norm = nn.RMSNorm(shape.d_head, EPSILON)
    nn.init.constant_(norm.weight, QK_GAIN)
    return norm
