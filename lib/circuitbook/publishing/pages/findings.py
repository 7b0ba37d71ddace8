"""The notebooks' claims, gathered and counted, as HTML for the scorecard and the front page."""

import math
from collections import Counter
from dataclasses import dataclass
from html import escape
from typing import Any

from circuitbook.publishing.claims import DIFFERS, REPRODUCED, UNTESTABLE, from_row, number
from circuitbook.publishing.pages import reading
from circuitbook.publishing.sources import Notebook

Row = dict[str, Any]

_STYLES = {REPRODUCED: "cb-reproduced", DIFFERS: "cb-differs", UNTESTABLE: "cb-untestable"}
_RECORDED = "recorded"  # a claim's setting starts with this if a recorded run measured it
_AS_TYPED = "tex2jax_ignore mathjax_ignore"


@dataclass(frozen=True)
class Finding:
    """One claim, with each measurement of it: the live run's and those of recorded runs."""

    rows: list[Row]

    @property
    def statement(self) -> str:
        return self.rows[0]["statement"]

    @property
    def standing(self) -> list[Row]:
        """The measurements that count. A recorded run is the larger, so it replaces the live one."""
        return [row for row in self.rows if _is_recorded(row)] or self.rows


def findings(notebook: Notebook) -> list[Finding]:
    alike: dict[str, list[Row]] = {}
    for row in reading.claims(notebook):
        alike.setdefault(row["statement"], []).append(row)
    return [Finding(rows) for rows in alike.values()]


def tally(notebooks: list[Notebook]) -> Counter[str]:
    return Counter(row["verdict"] for nb in notebooks for each in findings(nb) for row in each.standing)


def tally_table(parts: dict[str, list[Notebook]]) -> str:
    """The verdicts of each part of the book, as numbers and as a bar."""
    counts = {caption: tally(notebooks) for caption, notebooks in parts.items()}
    counts = {caption: count for caption, count in counts.items() if count}
    if not counts:
        return "<p>No notebook in this build has a claim among its outputs.</p>"
    most = max(count.total() for count in counts.values())

    def bar(count: Counter[str]) -> str:
        pieces = (f'<i class="{s}" style="width:{count[v] / most:.1%}"></i>' for v, s in _STYLES.items())
        return f'<span class="cb-bar" aria-hidden="true">{"".join(pieces)}</span>'

    def line(heading: str, count: Counter[str]) -> str:
        return f'<tr><th scope="row">{heading}</th>{"".join(f"<td>{count[v]}</td>" for v in _STYLES)}</tr>'

    head = "".join(f'<th scope="col" class="{style}">{verdict}</th>' for verdict, style in _STYLES.items())
    body = "".join(line(escape(caption) + bar(count), count) for caption, count in counts.items())
    return (
        f'<table class="cb-tally {_AS_TYPED}"><thead><tr><td></td>{head}</tr></thead><tbody>{body}</tbody>'
        f"<tfoot>{line('All', sum(counts.values(), Counter()))}</tfoot></table>"
    )


def card(finding: Finding, link: str, *, brief: bool = False) -> str:
    """A claim with its paper's value and ours. A brief card has only the measurements that count."""
    lines: list[tuple[str, str]] = []
    last: dict[str, str] = {}
    for row in finding.standing if brief else finding.rows:
        terms = {"Rule": escape(_rule(row)), "Paper": _with_setting(row["paper"], row["paper_setting"])}
        lines += [(term, text) for term, text in terms.items() if text != last.get(term)]
        last = terms
        setting = row["setting"].removeprefix(f"{_RECORDED} run:").removeprefix(f"{_RECORDED}:").strip()
        verdict = f'<b class="cb-verdict {_STYLES[row["verdict"]]}">{row["verdict"]}</b>'
        term = "Ours, recorded" if _is_recorded(row) else "Ours"
        lines.append((term, f"{verdict} {_with_setting(_measured(row), setting)}"))
    body = "".join(f"<dt>{term}</dt><dd>{text}</dd>" for term, text in lines)
    return (
        f'<div class="cb-finding {_AS_TYPED}">'
        f'<p><a href="{escape(link)}">{escape(finding.statement)}</a></p><dl>{body}</dl></div>'
    )


def _is_recorded(row: Row) -> bool:
    return row["setting"].startswith(_RECORDED)


def _rule(row: Row) -> str:
    return from_row({name: math.nan if value is None else value for name, value in row.items()}).rule


def _with_setting(value: str, setting: str) -> str:
    return f"{escape(value)} <small>{escape(setting)}</small>"


def _measured(row: Row) -> str:
    """A row has None for a value that is unbounded, and for one that was not measured."""
    ours, low, high = (None if row[name] is None else number(row[name]) for name in ("ours", "low", "high"))
    if low and high:
        interval = "" if low == high == ours else f"from {low} to {high}"
    else:
        interval = f"{low} or more" if low else f"{high} or less" if high else ""
    return ", ".join(filter(None, [ours, interval])) or "not measured"
