"""What other pages quote from a notebook: its title, its question, its claims and its views."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from circuitbook.book.exercise_cells import SOLUTION, STUB
from circuitbook.book.sources import Notebook
from circuitbook.storage import read_bytes

CIRCUIT_VIEW = '<iframe title="circuit of '


def title(path: Path) -> str:
    """The first heading of a notebook or a Markdown page, or else the file's name."""
    text = read_bytes(path).decode("utf-8-sig", errors="replace")
    if path.suffix == ".ipynb":
        try:
            text = _prose(json.loads(text)["cells"])
        except (ValueError, KeyError, TypeError):  # a draft outside the contents may be anything
            text = ""
    heading = re.search(r"^# +(.+?)\s*$", text, re.M)
    return heading[1] if heading else path.stem


def question(notebook: Notebook) -> str:
    """The bold paragraph under the title, if there is one."""
    bold = re.match(r"\s*# .*\n\s*\*\*((?:.+\n?)+?)\*\*", _prose(notebook.content["cells"]))
    return " ".join(bold[1].split()) if bold else ""


def claims(notebook: Notebook) -> list[dict[str, Any]]:
    """The rows that `show_claims` left in the outputs."""
    marks = (output.get("metadata", {}).get("circuitbook", {}) for output in _outputs(notebook))
    return [row for mark in marks for row in mark.get("claims", [])]


def circuit_view(notebook: Notebook) -> str | None:
    """The first output that draws a circuit, as HTML with its caption."""
    shown = ("".join(output.get("data", {}).get("text/html", "")) for output in _outputs(notebook))
    return next((html for html in shown if CIRCUIT_VIEW in html), None)


def figure(notebook: Notebook, name: str) -> str | None:
    """What the notebook shows under a name, as HTML with its caption and without any fold around it."""
    for output in _outputs(notebook):
        if output.get("metadata", {}).get("circuitbook", {}).get("name") == name:
            html = "".join(output["data"]["text/html"])
            return html[html.index("<figure") :].removesuffix("</details>")
    return None


def _prose(cells: list[dict[str, Any]]) -> str:
    return "\n\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")


def _outputs(notebook: Notebook) -> Iterator[dict[str, Any]]:
    """Without those of the exercises, which are not the book's findings."""
    for cell in notebook.content["cells"]:
        if not {STUB, SOLUTION} & set(cell["metadata"].get("tags", [])):
            yield from cell.get("outputs", [])
