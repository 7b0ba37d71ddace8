"""Whether two runs of a cell show the same, allowing for the rounding of another processor."""

import html
import json
import math
import re
from decimal import Decimal
from typing import Any

from circuitbook.publishing.outputs import failed_findings, recorded

_NUMBER = re.compile(r"((?:(?<![\w.])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?)")
_IMAGE = re.compile(r"data:image/[\w+]+;base64,[\w+/=]+|(?<=max-width:)\d+(?=px)")  # its pixels and its width
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")
_VIEW_DATA = re.compile(r"(?<=^const DATA = ).*(?=;$)", re.M)
RELATIVE, ABSOLUTE = 1e-3, 1e-4
LARGE_COUNTS = 1e-4  # of 100,000 edges, a few lie within rounding of any threshold


def difference(stored: list[Any], rerun: list[Any], *, words_only: bool = False) -> str | None:
    """The first place at which two lists of outputs disagree, or None.

    With `words_only`, numbers and the data of views may be anything. A verdict is a word, and a finding
    must hold.
    """
    if failed := failed_findings(rerun):
        return f"A finding does not hold: {failed[0]}"
    old, new = (_NUMBER.split(_text(outputs, words_only)) for outputs in (stored, rerun))
    for i, (a, b) in enumerate(zip([*old, None], [*new, None], strict=False)):
        if a != b and not (i % 2 and a and b and (words_only or _close(a, b))):
            start = len("".join(old[:i])), len("".join(new[:i]))
            same = next((k for k, (x, y) in enumerate(zip(a or "", b or "", strict=False)) if x != y), 0)
            was, now = (
                "".join(t)[max(0, s + same - 60) :][:160] for t, s in zip((old, new), start, strict=True)
            )
            return f"stored: {was!r}\nrerun:  {now!r}"
    return None


def _text(outputs: list[Any], words_only: bool) -> str:
    """All that is compared. Pixels and warnings are left out: they vary with fonts and installed versions."""
    shown, printed = [], []
    for output in outputs:
        if output.get("name") == "stdout":
            printed.append(output.text)
        if (values := recorded(output)) is not None:
            # In full, since 0.5 and 0.6 are not roundings of one value.
            shown += [
                f"{k} = {v:.9e}" if isinstance(v, float) else f"{k} = {v}" for k, v in sorted(values.items())
            ]
        for kind, content in sorted(output.get("data", {}).items()):
            text = kind if kind.startswith("image/") else _IMAGE.sub("image", str(content))
            shown.append(_VIEW_DATA.sub("" if words_only else _in_order_of_name, text))
    return _ADDRESS.sub(">", "\n".join(["".join(printed), *shown]))


def _in_order_of_name(found: re.Match[str]) -> str:
    """A view lists its edges by strength, and among thousands, noise swaps some that nearly tie."""
    try:
        data = json.loads(html.unescape(found[0]))
        if "edges" in data:
            names = [node["name"] for node in data["nodes"]]
            edges = data["edges"] | {
                end: [names[i] for i in data["edges"][end]] for end in ("source", "target")
            }
            edges.pop("needed", None)  # it counts ranks
            data["edges"] = sorted(zip(*edges.values(), strict=True), key=lambda edge: edge[0])
            data["nodes"].sort(key=lambda node: node["name"])
    except (ValueError, KeyError, TypeError):  # not one of our views
        return found[0]
    return json.dumps(data, ensure_ascii=False)


def _close(a: str, b: str) -> bool:
    """Small counts must be equal. Decimals may differ by noise, or by one in their last digit."""
    slack = LARGE_COUNTS if "," in a else 0
    a, b = a.replace(",", ""), b.replace(",", "")
    last_digit = min(int(Decimal(number).as_tuple().exponent) for number in (a, b))
    if last_digit >= 0:
        return Decimal(a) == Decimal(b) or (slack > 0 and math.isclose(float(a), float(b), rel_tol=slack))
    return math.isclose(float(a), float(b), rel_tol=RELATIVE, abs_tol=max(ABSOLUTE, 1.01 * 10.0**last_digit))
