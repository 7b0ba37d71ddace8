"""The IOI mechanism as a diagram in which the reader switches groups of heads off."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from circuitbook.errors import InputError
from circuitbook.views.embedding import View
from circuitbook.views.explorables import explorable

if TYPE_CHECKING:
    from pandas import DataFrame

# Wang et al.'s roles, in the script's order. The last three write the next word.
_ROLES = {
    "previous token": ("Previous token", "mark the next word: “I follow {bob}”", "green"),
    "duplicate token": ("Duplicate token", "notice that “{bob}” came before", "green"),
    "induction": ("Induction", "spot the repeat by an earlier “I follow {bob}”", "green"),
    "S-inhibition": ("S-inhibition", "tell the three groups above not to look at “{bob}”", "purple"),
    "name mover": ("Name movers", "copy the other name, “{ann}”", "blue"),
    "negative name mover": ("Negative name movers", "resist the name they look at", "orange"),
    "backup name mover": ("Backup name movers", "stand by to copy it too", "blue"),
}


def knockouts(
    tokens: Sequence[str],
    places: Sequence[int],
    heads: Mapping[str, Sequence[str]],
    cases: "DataFrame",
    prompts: int,
) -> View:
    """Seven switches over one prompt, and what the model predicts for each setting of them.

    Args:
        tokens: The example prompt.
        places: Where the answer stands in it, and then the two mentions of the other name.
        heads: The heads of each of the seven roles.
        cases: A row for each of the 128 settings. `ROLE off` says whether a role is ablated. The rest are
            means over prompts: the probabilities `answer` and `distractor`, their logit difference `M`,
            whether it is above 0 (`right`), and `ROLE direct` for the three kinds of name mover.
        prompts: How many prompts those are.
    """
    by_setting = {
        sum(2**bit for bit, role in enumerate(_ROLES) if row[f"{role} off"]): row
        for row in cases.to_dict("records")
    }
    if len(by_setting) != 2 ** len(_ROLES):
        raise InputError(f"Expected a row for each of the 128 settings, and found {len(by_setting)} of them.")
    # The words between two names share a cell, so a prompt of any length has seven cells at most.
    cuts = sorted({0, len(tokens), *places, *(place + 1 for place in places)})
    words = [_shortened("".join(tokens[start:end])) for start, end in pairwise(cuts)]
    ann, bob = (_shortened(tokens[place]).strip() for place in places[:2])
    data = {
        "words": words,
        "places": [cuts.index(place) for place in places],
        "prompts": prompts,
        "groups": [
            {"title": title, "does": does.format(ann=ann, bob=bob), "colour": colour, "heads": [*heads[role]]}
            for role, (title, does, colour) in _ROLES.items()
        ],
        "cases": [
            {
                "chances": [_rounded(row["answer"]), _rounded(row["distractor"])],
                "lead": _rounded(row["M"]),
                "right": _rounded(row["right"]),
                "pushes": [_rounded(row[f"{role} direct"]) for role in list(_ROLES)[-3:]],
            }
            for _, row in sorted(by_setting.items())
        ],
    }
    return explorable(
        "Take IOI apart",
        "which heads does the model need?",
        "Each box is a group of attention heads. Switch off the name movers, and watch the backups. "
        "Then switch off S-inhibition.",
        data,
        "knockouts.css",
        "knockouts.js",
    )


def _shortened(text: str) -> str:
    return text if len(text) <= 48 else f"{text[:20]} … {text[-20:]}"


def _rounded(value: float) -> float | None:
    return round(value, 4) + 0.0 if math.isfinite(value) else None  # adding zero turns -0.0 into 0.0
