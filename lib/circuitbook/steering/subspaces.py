"""From examples to a shift of some heads' outputs.

1. A prototype is a head's output z at the last token of some examples, averaged over them.
2. In each head, the prototypes are centred, and their singular vectors are the basis of a subspace.
3. d_s and d_t are the source's and the target's prototype, projected on it, and d̂ their unit vectors.
4. To change a fact, add α ‖d_s − d_t‖ (d̂_t − d̂_s). To change a style, add α ‖d_s‖ (d̂_t − d̂_s).

That the prototypes are the heads' z, with a basis for each head, is our reconstruction.
"""

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from circuitbook.errors import InputError, unknown, whole_number
from circuitbook.models.forward import layer_by_layer
from circuitbook.models.layers import widen
from circuitbook.models.model import Model
from circuitbook.steering.tokenising import TextBatch, encode, in_order, listed, text_batches

RULES, POSITIONS = ("fact", "style"), ("last", "all")


@dataclass(frozen=True, eq=False, repr=False)
class Shift:
    """What to add to each head's output z.

    Attributes:
        vectors: One row for all prompts, or a row for each. Heads that are not steered hold zeros.
        positions: Which tokens of a prompt get it: the `last`, or `all` but the start token. Generated
            tokens always do.
    """

    vectors: Float[Tensor, "prompt layer head d_head"]
    positions: str = "last"

    def __post_init__(self) -> None:
        if (
            not isinstance(self.vectors, Tensor)
            or self.vectors.ndim != 4
            or not self.vectors.isfinite().all()
        ):
            raise InputError(
                "A shift's vectors must be a finite tensor [prompt, layer, head, d_head]. "
                "subspace.shift makes one."
            )
        if self.positions not in POSITIONS:
            raise unknown("choice of positions", self.positions, POSITIONS)

    def __repr__(self) -> str:
        return f"Shift({int(self.vectors.any(-1).any(0).sum())} heads)"


@dataclass(frozen=True, eq=False, repr=False)
class Subspace:
    """Named prototypes in every head of a model.

    Attributes:
        directions: Each name's prototype, centred and projected on the head's basis.
        singular_values: Those of each head's centred prototypes: how far it tells the names apart.
    """

    names: tuple[str, ...]
    directions: Float[Tensor, "name layer head d_head"]
    singular_values: Float[Tensor, "layer head rank"]

    def shift(
        self,
        source: str | Sequence[str],
        target: str | Sequence[str],
        *,
        heads: str | Iterable[str],
        strength: float = 1.0,
        rule: str = "fact",
        positions: str = "last",
    ) -> Shift:
        """The shift that turns the model from one name to another.

        Args:
            source, target: A name for all prompts, or one for each.
            heads: Where to steer, as in `a9.h9`.
            rule: `fact` steps by the distance between the two prototypes, and `style` by the source's length.
            positions: `last` or `all`, as in `Shift`.
        """
        if rule not in RULES:
            raise unknown("rule", rule, RULES)
        if not isinstance(strength, numbers.Real) or not math.isfinite(strength):
            raise InputError(f"strength must be a finite number, such as 1, not {strength!r}.")
        start, end = self._of(source), self._of(target)
        if len(start) != len(end) and 1 not in (len(start), len(end)):
            raise InputError(f"There are {len(start)} sources and {len(end)} targets. Give as many of each.")
        step = (start - end if rule == "fact" else start).norm(dim=-1, keepdim=True)
        turn = F.normalize(end, dim=-1) - F.normalize(start, dim=-1)
        return Shift(float(strength) * step * turn * self._mask(heads)[..., None], positions)

    def _of(self, names: str | Sequence[str]) -> Float[Tensor, "prompt layer head d_head"]:
        chosen = listed(names)
        for name in chosen:
            if name not in self.names:
                raise unknown("prototype", name, map(repr, self.names))
        return self.directions[[self.names.index(name) for name in chosen]]

    def _mask(self, heads: str | Iterable[str]) -> Float[Tensor, "layer head"]:
        mask = torch.zeros_like(self.directions[0, ..., 0])
        n_layers, n_heads = mask.shape
        places = {f"a{layer}.h{head}": (layer, head) for layer in range(n_layers) for head in range(n_heads)}
        for name in listed(heads):
            if name not in places:
                raise InputError(
                    f"There is no head {name!r}. Name heads from 'a0.h0' to {list(places)[-1]!r}."
                )
            mask[places[name]] = 1
        return mask

    def __repr__(self) -> str:
        return f"Subspace({len(self.names)} prototypes, rank {self.singular_values.shape[-1]})"


@torch.no_grad()
def subspace(
    model: Model, examples: Mapping[str, str | Sequence[str]] | Iterable[str], *, rank: int | None = None
) -> Subspace:
    """Find the subspace that some prototypes span in each head.

    Args:
        examples: Answers, each of which is run alone and is its own name: `[" Mary", " John"]`. Or names,
            each with the texts to average over, such as prompts that carry one instruction.
        rank: How many singular vectors to keep; by default all, which leaves the prototypes whole.
    """
    named = dict(examples) if isinstance(examples, Mapping) else {text: text for text in listed(examples)}
    if len(named) < 2:
        raise InputError("A subspace needs at least two different examples to steer between. Add another.")
    groups = [encode(model, texts) for texts in named.values()]
    batches = text_batches(model, [ids for group in groups for ids in group], None, "Running examples")
    outputs = in_order((batch.rows, _last_outputs(model, batch)) for batch in batches)
    prototypes = torch.stack([each.mean(0) for each in outputs.split(list(map(len, groups)))], dim=-2)
    centred = prototypes - prototypes.mean(-2, keepdim=True)
    _, values, basis = torch.linalg.svd(centred, full_matrices=False)
    kept = len(named) - 1 if rank is None else min(len(named) - 1, whole_number("rank", rank, least=1))
    basis = basis[..., :kept, :]
    return Subspace(tuple(named), (centred @ basis.mT @ basis).movedim(-2, 0), values[..., :kept])


def _last_outputs(model: Model, batch: TextBatch) -> Float[Tensor, "batch layer head d_head"]:
    layers = layer_by_layer(model.weights, model.weights.embed(batch.tokens))
    last = torch.arange(len(batch.rows), device=model.device), batch.lengths - 1
    return torch.stack([widen(layer.z[last]) for layer in layers], dim=1)
