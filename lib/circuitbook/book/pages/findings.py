"""The notebooks' claims, gathered and counted, as HTML for the scorecard."""

from collections import Counter
from collections.abc import Callable
from html import escape

from circuitbook.book.pages import quoting
from circuitbook.book.sources import Notebook
from circuitbook.publishing.cards import AS_TYPED, COLOURS, MIXED, Card, gather
from circuitbook.publishing.claims import DIFFERS, REPRODUCED, UNTESTABLE

_TALLIED = {verdict: f"--verdict:{COLOURS[verdict]}" for verdict in (REPRODUCED, MIXED, DIFFERS, UNTESTABLE)}


def findings(notebooks: list[Notebook]) -> list[Card]:
    """Each row also names the `page` that shows it."""
    return gather(row | {"page": notebook.page} for notebook in notebooks for row in quoting.claims(notebook))


def tally(notebooks: list[Notebook]) -> Counter[str]:
    return Counter(each.verdict for each in findings(notebooks) if each.kind == "paper")


def tally_table(parts: dict[str, list[Notebook]]) -> str:
    """The verdicts on the papers' claims in each part of the book, as numbers and as a bar."""
    counts = {caption: tally(notebooks) for caption, notebooks in parts.items()}
    counts = {caption: count for caption, count in counts.items() if count}
    if not counts:
        return "<p>No notebook in this build has a paper's claim among its outputs.</p>"
    most = max(count.total() for count in counts.values())

    def bar(count: Counter[str]) -> str:
        pieces = (f'<i style="{s};width:{count[v] / most:.1%}"></i>' for v, s in _TALLIED.items())
        return f'<span class="cb-bar" aria-hidden="true">{"".join(pieces)}</span>'

    def line(heading: str, count: Counter[str]) -> str:
        return f'<tr><th scope="row">{heading}</th>{"".join(f"<td>{count[v]}</td>" for v in _TALLIED)}</tr>'

    head = "".join(f'<th scope="col" style="{style}">{verdict}</th>' for verdict, style in _TALLIED.items())
    body = "".join(line(escape(caption) + bar(count), count) for caption, count in counts.items())
    return (
        f'<table class="cb-tally {AS_TYPED}"><thead><tr><td></td>{head}</tr></thead><tbody>{body}</tbody>'
        f"<tfoot>{line('All', sum(counts.values(), Counter()))}</tfoot></table>"
    )


def row(card: Card, url: Callable[[str], str]) -> str:
    """A claim's question and verdict, with the rest of its card folded. `url` gives a page's address."""
    address = f"{url(card.standing[0]['page'])}#{card.anchor}"
    return (
        f'<div class="cb-claim cb-row {AS_TYPED}" style="border-left-color:{COLOURS[card.verdict]}">'
        f'<div><a href="{escape(address)}">{escape(card.question)}</a> {card.badge}</div>'
        f"<details><summary>The answers</summary>{card.answers()}</details></div>"
    )
