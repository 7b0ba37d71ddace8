"""How a model is trained: the budget, the schedule and the optimisers."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from circuitbook.aliasing.fields import Amount, Count, Positive, Rate, Share, Switch, check_fields
from circuitbook.aliasing.transformer import Transformer

BETAS = (0.9, 0.95)
MOMENTUM = 0.9


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the small model's.

    Attributes:
        steps, batch_size: The budget. Every document is new.
        schedule: After `warmup` steps, "trapezoid" holds the rate and lowers it to 0 over the last fifth,
            "cosine" lowers it to a tenth, and "constant" holds it.
        learning_rate, weight_decay: AdamW's. Neither the embedding nor the norms decay.
        muon_rate: Muon's learning rate, for the blocks' matrices; 0 leaves them to AdamW.
        clip: The largest norm of the gradient; 0 for any.
        loss_on: "values" or "all": the loss is a mean over the statements' values, or over all tokens.
        answer_weight: How much of the answer's loss is added to that.
        bfloat16: Whether matrix products use bfloat16 on a GPU. A CPU always uses float32.
        probe_every, probe_documents: The steps between two readouts, and the documents that each reads.
            A checkpoint follows every readout.
        snapshot_every: The steps between the copies of the weights that the run keeps; 0 for none.
    """

    steps: Positive = 1000
    batch_size: Positive = 32
    schedule: Literal["trapezoid", "cosine", "constant"] = "trapezoid"
    warmup: Count = 30
    learning_rate: Rate = 0.02
    weight_decay: Share = 0.01
    muon_rate: Rate = 0.012
    clip: Amount = 0.0
    loss_on: Literal["values", "all"] = "values"
    answer_weight: Amount = 1.5
    bfloat16: Switch = False
    probe_every: Positive = 50
    probe_documents: Positive = 400
    snapshot_every: Count = 50

    def __post_init__(self) -> None:
        check_fields(self)

    def rate(self, step: int) -> float:
        """The share of the full learning rate at a step, counted from 1."""
        if step <= self.warmup:
            return step / self.warmup
        if self.schedule == "cosine":
            return 0.55 + 0.45 * math.cos(math.pi * (step - self.warmup) / (self.steps - self.warmup))
        if self.schedule == "trapezoid":
            return min(1, 5 * (self.steps - step + 1) / self.steps)
        return 1

    def keeps_snapshot(self, step: int) -> bool:
        return self.snapshot_every > 0 and step % self.snapshot_every == 0

    def optimisers(self, model: Transformer) -> list[torch.optim.Optimizer]:
        """Each group of parameters holds its full learning rate as `peak`."""
        matrices = [p for p in model.blocks.parameters() if p.ndim == 2]
        gains = [p for p in model.parameters() if p.ndim == 1]
        groups: list[dict] = [
            {"params": [model.unembedding, *([] if self.muon_rate else matrices)]},
            {"params": [model.embedding, *gains], "weight_decay": 0.0},
        ]
        adam = torch.optim.AdamW(
            groups, self.learning_rate, BETAS, weight_decay=self.weight_decay, fused=True
        )
        optimisers = [adam, Muon(matrices, self.muon_rate, self.weight_decay)] if self.muon_rate else [adam]
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["peak"] = group["lr"]
        return list(optimisers)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update made nearly orthogonal.

    `torch.optim.Muon` takes one matrix at a time, in bfloat16. For small matrices on a CPU that costs more
    than the rest of the step, so this takes all those of one shape together, in float32.
    """

    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradient = torch.stack([matrix.grad for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradient))
            updates = _orthogonalise(gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM))
            tallness = math.sqrt(max(1, updates.shape[1] / updates.shape[2]))
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - rate * group["weight_decay"]).sub_(update, alpha=rate * tallness)


def _orthogonalise(x: Float[Tensor, "matrix rows columns"]) -> Float[Tensor, "matrix rows columns"]:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x
