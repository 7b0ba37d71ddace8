"""Markdown for authors' text, and quoting that keeps users' text out of it."""

import re
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Sphinx gives its maths the same class, so one MathJax setting finds both.
MATHS = 'class="math'
# Sphinx loads MathJax only where it sees maths, and it does not look into captions.
HIDDEN_MATHS = "<span hidden>${}$</span>"


def visible(text: str) -> str:
    """Mark the white space that a page would swallow: " Mary" and "Mary" are different tokens."""
    text = re.sub(r"\A +| +\Z| {2,}", lambda spaces: "␣" * len(spaces[0]), text)
    return text.replace("\n", "\\n").replace("\r", "\\r").replace("\t", "\\t")


def code(text: object) -> str:
    """Quote any text as a Markdown code span. Spaces at its ends show as ␣."""
    shown = visible(str(text)) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    padding = " " if "`" in shown else ""
    return f"{fence}{padding}{shown}{padding}{fence}"


def listed(items: Iterable[object]) -> str:
    """The items as they stand in a sentence: "a, b and c"."""
    texts = list(map(str, items))
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def markdown_parser(*, allow_html: bool) -> "MarkdownIt":
    """CommonMark with tables and dollar maths, as the book reads it."""
    from markdown_it import MarkdownIt
    from mdit_py_plugins.dollarmath import dollarmath_plugin

    parser = MarkdownIt("commonmark", {"html": allow_html}).enable("table")
    return parser.use(dollarmath_plugin, double_inline=True, renderer=_delimit)


def _delimit(tex: str, options: dict[str, Any]) -> str:
    return rf"\[{escape(tex)}\]" if options["display_mode"] else rf"\({escape(tex)}\)"
