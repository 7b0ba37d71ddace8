"""The book's experiments for the reader: each module makes one view from a notebook's own results.

They belong to their notebooks, and are no part of the library's stable interface.
"""

from typing import Any

from circuitbook.views.diagram import COLOURS
from circuitbook.views.embedding import View
from circuitbook.views.palette import ON_DARK, TIERS

_COLOURS = {
    name: (light, ON_DARK[light])
    for name, light in (COLOURS | {"amber": TIERS["contingent"]}).items()
    if light in ON_DARK
} | {"grey": (TIERS["noise"], ON_DARK[TIERS["noise"]])}


def explorable(name: str, question: str, try_this: str, data: dict[str, Any], *assets: str) -> View:
    """`assets` are its own files in assets/explorables, and `chart.js` or `wiring.js` if it uses them."""
    files = tuple(f"explorables/{file}" for file in ("base.css", "base.js", *assets))
    return View(name, f"{name}: {question}", data | {"try": try_this, "colours": _COLOURS}, files)
