"""A claim's measurements as one card: a question, the paper's answer, ours, and why they may differ."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from html import escape
from typing import Any

from circuitbook.publishing.claims import (
    DIFFERS,
    FAILS,
    HOLDS,
    REPRODUCED,
    UNTESTABLE,
    Claim,
    from_row,
    has_label,
    to_row,
    without_label,
)
from circuitbook.publishing.outputs import FORMAT_VERSION, display, keep_table

Row = dict[str, Any]

MIXED = "mixed"
COLOURS = {
    REPRODUCED: "#0072b2",
    MIXED: "#e69f00",
    DIFFERS: "#d55e00",
    UNTESTABLE: "#8a8f98",
    HOLDS: "#009e73",
    FAILS: "#cc79a7",
}
AS_TYPED = "tex2jax_ignore mathjax_ignore"
_WHOSE = {"paper": "The paper", "ours": "Our own guess", "check": "What should be true"}
_LATER_FIELDS = {"kind": "paper", "question": "", "case": "", "changed": "", "why": "", "unit": ""}


@dataclass(frozen=True)
class Card:
    """One claim, with each measurement of it."""

    rows: list[Row]

    @property
    def statement(self) -> str:
        return self.rows[0]["statement"]

    @property
    def question(self) -> str:
        return next((row["question"] for row in self.rows if row["question"]), self.statement)

    @property
    def kind(self) -> str:
        return self.rows[0]["kind"]

    @property
    def anchor(self) -> str:
        return "-".join(["claim", *re.findall(r"\w+", self.statement.lower())])

    @property
    def shown(self) -> list[Row]:
        """A recorded run is the larger, so it replaces the live ones: of the paper's version, and of ours."""
        versions = ([row for row in self.rows if bool(row["changed"]) == ours] for ours in (False, True))
        return [row for rows in versions for row in _preferring(lambda row: row["recorded"], rows)]

    @property
    def standing(self) -> list[Row]:
        """The measurements that decide. A verdict is about the paper's own version, if we ran that."""
        return _preferring(lambda row: not row["changed"], self.shown)

    @property
    def verdict(self) -> str:
        """A case that could not be tested disagrees with no other."""
        decided = {row["verdict"] for row in self.standing} - {UNTESTABLE}
        return MIXED if len(decided) > 1 else next(iter(decided), UNTESTABLE)

    @property
    def badge(self) -> str:
        changed = self.kind == "paper" and self.standing[0]["changed"] and self.verdict != UNTESTABLE
        look = f"padding:0 0.4em;border-radius:3px;background:{COLOURS[self.verdict]}38"
        measured = [row["verdict"] for row in self.standing if _value(row)]
        agreeing = measured.count(self.verdict)
        cases = f" in {agreeing} of {len(measured)} cases" if 0 < agreeing < len(measured) else ""
        words = self.verdict + cases + ", with our changes" * bool(changed)
        return f'<b class="cb-verdict" style="{look}">{words}</b>'

    def answers(self) -> str:
        """All of the card that follows its question."""
        others = [row for row in self.shown if row not in self.standing]
        why = "Why they may differ" if self.kind == "paper" else "Bear in mind"
        parts = {
            _WHOSE[self.kind]: escape(self.statement.rstrip(".")) + "." + _reported(self.shown),
            "Here": _ours(self.standing),
            "The claim needs": _needed(self.standing),
            why: _sentences(self.standing, "changed", "why"),
        }
        lines = (f"<div><b>{label}:</b> {text}</div>" for label, text in parts.items() if text)
        folds = {"How this is judged": self._method()}
        if others:
            summary = f"With our changes, which do not decide the verdict: {Card(others).verdict}"
            folds = {summary: f"{_sentences(others, 'changed')} {_ours(others)}", **folds}
        folded = (f"<details><summary>{label}</summary>{text}</details>" for label, text in folds.items())
        return "".join([*lines, *folded])

    def _method(self) -> str:
        """What a measurement shares with the one before it is not repeated."""
        lines: list[str] = []
        last: dict[str, str] = {}
        for row in self.rows:
            rule = from_row({name: value for name, value in row.items() if name != "page"}).rule
            terms = {"The paper's setting": row["paper_setting"], "The rule": rule}
            lines += [f"{term}: {text}." for term, text in terms.items() if text and text != last.get(term)]
            last = terms
            measured = f"{_case(row)}{_value(row) or 'not measured'} ({row['setting']})"
            replaced = "" if row in self.shown else " A recorded run replaces this one."
            lines.append(f"{row['verdict'].capitalize()}: {measured}.{replaced}")
        return _bullets(lines)


def gather(rows: Iterable[Row]) -> list[Card]:
    """Measurements with one statement make one card. Those of the first release lack some fields."""
    alike: dict[tuple[Any, Any], list[Row]] = {}
    for row in (_LATER_FIELDS | {"recorded": has_label(stored["setting"])} | stored for stored in rows):
        alike.setdefault((row["kind"], row["statement"]), []).append(row)
    return [Card(rows) for rows in alike.values()]


def show_claims(*claims: Claim, name: str = "claims") -> None:
    """Show a card for each statement. The claims are exported as tables/NAME.csv, and kept as metadata."""
    import pandas as pd

    rows = [to_row(claim) for claim in claims]
    keep_table(pd.DataFrame(rows), name)
    rows = [
        row | {"recorded": True} if claim.recorded else row for row, claim in zip(rows, claims, strict=True)
    ]
    text = "\n".join(
        f"{claim.verdict}: {claim.statement}" + (f" ({claim.case})" if claim.case else "") for claim in claims
    )
    cards = "".join(
        f'<div class="cb-claim" id="{escape(card.anchor)}" style="padding:0.3em 0.8em;margin:0 0 1em;'
        f'border-left:4px solid {COLOURS[card.verdict]}">'
        f"<div><b>{escape(card.question)}</b> {card.badge}</div>{card.answers()}</div>"
        for card in gather(rows)
    )
    display(
        {"text/html": f'<div class="cb-figure {AS_TYPED}">{cards}</div>', "text/plain": text},
        {"circuitbook": {"format_version": FORMAT_VERSION, "claims": rows}},
    )


def _sentences(rows: list[Row], *fields: str) -> str:
    """What the rows say in those fields, with each sentence once."""
    said = (each for field in fields for row in rows for each in re.split(r"(?<=\.) ", row[field]))
    return escape(" ".join(filter(None, dict.fromkeys(said))))


def _reported(rows: list[Row]) -> str:
    """The paper's figures, under their cases where they differ."""
    figures = {row["paper"]: row for row in reversed(rows) if row["paper"]}
    if len(figures) > 1:
        return _bullets(dict.fromkeys(_case(row) + row["paper"] for row in rows if row["paper"]))
    return "".join(f" It reports: {escape(figure.rstrip('.'))}." for figure in figures)


def _ours(rows: list[Row]) -> str:
    def answer(row: Row) -> str:
        return _value(row) or f"no fair test ({without_label(row['setting'])})"

    if len(rows) == 1:
        return escape(f"{answer(rows[0])}." + f" The case: {rows[0]['case']}." * bool(rows[0]["case"]))
    differ = len({row["verdict"] for row in rows}) > 1
    lines = (_case(row) + answer(row) + f" ({row['verdict']})" * bool(differ and _value(row)) for row in rows)
    return _bullets(dict.fromkeys(lines))


def _needed(rows: list[Row]) -> str:
    """The range, if the measured cases share one."""
    ranges = {(row["at_least"], row["at_most"], row["unit"].startswith("%")) for row in rows if _value(row)}
    if len(ranges) != 1:
        return ""
    [(least, most, percent)] = ranges
    ends = {word: end for word, end in [("at least", least), ("at most", most)] if end is not None}
    limits = (f"{word} {100 * end:g}%" if percent else f"{word} {end:g}" for word, end in ends.items())
    uncertain = any(row["low"] != row["high"] for row in rows)
    return " and ".join(limits) + ", over the whole 95% interval in brackets" * uncertain + "."


def _value(row: Row) -> str:
    """A row has None for an end that is unbounded, and for what was not measured."""
    percent = row["unit"].startswith("%")
    scale, unit = (100, row["unit"]) if percent else (1, f" {row['unit']}".rstrip())
    bounds = [scale * row[end] for end in ("at_least", "at_most") if row[end] is not None]
    ours, low, high = (
        row[k] is not None and _number(scale * row[k], bounds) for k in ("ours", "low", "high")
    )
    if low and high:
        interval = "" if low == high == ours else f"{low} to {high}"
    else:
        interval = f"{low} or more" if low else f"{high} or less" if high else ""
    parts = [ours and f"{ours}{unit}", interval and f"[{interval}]"]
    return " ".join(map(str, filter(None, parts)))


def _number(value: float, bounds: list[float]) -> str:
    """To three digits, or as many more as show on which side of a bound it lies."""
    for digits in range(3, 8):
        rounded = float(f"{value:.{digits}g}")
        if all((rounded > bound, rounded < bound) == (value > bound, value < bound) for bound in bounds):
            break
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{rounded:z.7g}"


def _case(row: Row) -> str:
    return f"{row['case']}: " if row["case"] else ""


def _bullets(lines: Iterable[str]) -> str:
    return f'<ul style="margin:0 0 0.2em">{"".join(f"<li>{escape(line)}</li>" for line in lines)}</ul>'


def _preferring(test: Callable[[Row], bool], rows: list[Row]) -> list[Row]:
    return [row for row in rows if test(row)] or rows
