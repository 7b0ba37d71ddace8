"""Everything but the seed that decides a run, at two sizes for a laptop and at the paper's."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from circuitbook.aliasing.language import Language
from circuitbook.aliasing.recipe import Recipe
from circuitbook.aliasing.transformer import Architecture
from circuitbook.errors import unknown


@dataclass(frozen=True)
class Setting:
    """A language, an architecture and a training recipe."""

    language: Language
    architecture: Architecture
    recipe: Recipe

    @classmethod
    def of(cls, size: str = "small", **changes: Any) -> "Setting":
        """The setting of a size, "small", "medium" or "paper", with `changes` as `Setting.but` takes them."""
        if size not in tuple(SIZES):
            raise unknown("size", size, SIZES)
        return SIZES[size].but(**changes)

    def but(self, **changes: Any) -> Self:
        """A copy with other values for fields of the language, the architecture or the recipe.

        None changes nothing. `statements=n` gives every document the same length.
        """
        if (length := changes.pop("statements", None)) is not None:
            changes |= {"min_statements": length, "max_statements": length}
        homes = {field.name: name for name, part in vars(self).items() for field in fields(part)}
        by_part: dict[str, dict[str, Any]] = {name: {} for name in vars(self)}
        for name, value in changes.items():
            if name not in homes:
                raise unknown("part of a setting", name, [*homes, "statements"])
            if value is not None:
                by_part[homes[name]][name] = value
        return replace(self, **{name: replace(part, **by_part[name]) for name, part in vars(self).items()})


SIZES = {
    "small": Setting(Language(), Architecture(), Recipe()),
    # The small model does not learn rarity even from labels by rarity. This one does.
    "medium": Setting(
        Language(min_statements=16, max_statements=16, values=16),
        Architecture(mlp_width=96),
        Recipe(steps=2500, snapshot_every=100),
    ),
    "paper": Setting(
        Language(
            min_distance=4,
            max_distance=12,
            min_statements=45,
            max_statements=55,
            entities=200,
            attributes=8,
            values=512,
            updated=0.5,
            decoys=False,
            punctuated=True,
            spare_tokens=6,  # the paper's vocabulary has 729 tokens
        ),
        Architecture(
            layers=8,
            width=512,
            heads=8,
            mlp_width=1376,
            norm="rms",
            qk_norm=True,
            rotary_base=10_000,
            embedding_std=1 / math.sqrt(512),
            read_std=1 / math.sqrt(512),
            write_std=1 / math.sqrt(512 * 16),
            output_std=1 / math.sqrt(512),
        ),
        Recipe(
            steps=16_000,
            batch_size=256,
            schedule="cosine",
            warmup=500,
            learning_rate=1e-3,
            weight_decay=0.1,
            muon_rate=0,
            clip=1,
            loss_on="all",
            answer_weight=0,
            bfloat16=True,
            probe_every=200,
            snapshot_every=0,
        ),
    ),
}
