"""A claim beside our measurement, with a verdict that a rule computes."""

import math
import re
from dataclasses import asdict, dataclass, field
from typing import Any

from circuitbook.errors import InputError, unknown

REPRODUCED, DIFFERS, UNTESTABLE = "reproduced", "differs", "not testable at this scale"
HOLDS, FAILS = "holds", "does not hold"  # only what a paper said can be reproduced, or differ
KINDS = ("paper", "ours", "check")
# How a table marks a recorded run's setting. Released notebooks write it themselves.
_LABEL = re.compile("^recorded(( run)?: )?")


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A claim holds if a measure lies in a range. It is reproduced if our whole interval lies inside the
    range, differs if all of it lies outside, and is not testable at this scale otherwise.

    Attributes:
        statement: The claim, in a sentence. Measurements with the same statement are one claim.
        question: The same as a question that a newcomer could ask. It heads the card.
        kind: `paper` if its authors said it, `ours` for a question of our own, and `check` for what is true
            by construction or tests our code. The last two hold or do not hold, and are not tallied.
        case: The task or model of this measurement, where the claim has several.
        changed: A sentence on how our method or data differ from the paper's. Such a measurement decides the
            scorecard's verdict only where the claim has no other.
        why: A sentence on why our answer and the paper's may differ, such as a smaller model.
        paper, paper_setting: What its authors report, and on what. Only a paper's claim needs them.
        measure: What we measure to test it.
        unit: The words that follow our value, as in "times smaller". If they start with `%`, the card
            multiplies by 100.
        at_least, at_most: The range, ends included. Give one or both, and choose them before measuring.
        ours, interval, setting: Our value, its 95% interval, and what it was measured on. Where nothing
            could be measured, leave the first two out and say why in `setting`.
        recorded: Whether a recorded run measured it. On a card, it then replaces a live run's measurement.
    """

    statement: str
    question: str = ""
    kind: str = "paper"
    case: str = ""
    changed: str = ""
    why: str = ""
    paper: str = ""
    paper_setting: str = ""
    measure: str
    unit: str = ""
    setting: str
    at_least: float | None = None
    at_most: float | None = None
    ours: float | None = None
    interval: tuple[float, float] | None = None
    recorded: bool = field(default=False, compare=False)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("kind of claim", self.kind, KINDS)
        if self.at_least is None and self.at_most is None:
            raise InputError(f"The claim {self.statement!r} could not fail. Give at_least or at_most.")
        if (self.ours is None) != (self.interval is None):
            raise InputError(
                f"The claim {self.statement!r} needs both `ours` and its `interval`, or neither."
            )
        if self.interval is not None and self.interval[0] > self.interval[1]:
            raise InputError(f"The interval of {self.statement!r} is reversed. Give it as (low, high).")

    @property
    def verdict(self) -> str:
        """Whether our interval lies inside the stated range, outside it, or neither."""
        low, high = (math.nan, math.nan) if self.interval is None else self.interval
        least = -math.inf if self.at_least is None else self.at_least
        most = math.inf if self.at_most is None else self.at_most
        inside, outside = (REPRODUCED, DIFFERS) if self.kind == "paper" else (HOLDS, FAILS)
        if least <= low and high <= most:
            return inside
        return outside if high < least or most < low else UNTESTABLE

    @property
    def rule(self) -> str:
        """The measure and its range, in words."""
        bounds = [("at least", self.at_least), ("at most", self.at_most)]
        limits = " and ".join(f"{words} {bound:g}" for words, bound in bounds if bound is not None)
        return f"{self.measure}: {limits}"


def to_row(claim: Claim) -> dict[str, Any]:
    low, high = (None, None) if claim.interval is None else claim.interval
    numbers = {
        "ours": claim.ours,
        "low": low,
        "high": high,
        "at_least": claim.at_least,
        "at_most": claim.at_most,
    }
    texts = {name: value for name, value in asdict(claim).items() if isinstance(value, str)}
    finite = {name: None if x is None or not math.isfinite(x) else float(x) for name, x in numbers.items()}
    if claim.recorded and not has_label(claim.setting):
        texts["setting"] = f"recorded run: {claim.setting}"
    return {**texts, **finite, "verdict": claim.verdict}


def has_label(setting: str) -> bool:
    return _LABEL.match(setting) is not None


def without_label(setting: str) -> str:
    return _LABEL.sub(lambda label: "" if label[1] else label[0], setting)


def from_row(row: dict[str, Any]) -> Claim:
    """A claim from its row of claims.csv, where an end that is unbounded or unknown is empty."""
    given = {name: value for name, value in row.items() if value is not None}
    fields = {name: value for name, value in given.items() if isinstance(value, str) or not math.isnan(value)}
    low, high = fields.pop("low", -math.inf), fields.pop("high", math.inf)
    del fields["verdict"]
    return Claim(**fields, interval=(low, high) if "ours" in fields else None)
