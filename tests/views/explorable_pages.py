"""Opening the explorables that the book's notebooks hold, and the checks that each must pass."""

from pathlib import Path

import nbformat
from bs4 import BeautifulSoup

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
WITH_EXPLORABLES = [
    *["foundations/attention_and_patching", "foundations/how_gpt2_does_ioi", "foundations/edge_attribution"],
    *["peap/smaller_circuits", "circus/consensus", "aliasing/seeds"],
]
MARKUP = "</script><img src=x onerror=alert(1)>&amp;"  # a token that must stay text


def stored_output(notebook):
    """The HTML of a notebook's explorable, as committed."""
    cells = nbformat.read(NOTEBOOKS / f"{notebook}.ipynb", 4).cells
    [cell] = [cell for cell in cells if "explorable" in cell.metadata.get("tags", [])]
    shown = [output.get("data", {}).get("text/html", "") for output in cell.outputs]
    [output] = [each for each in shown if "<iframe" in each]
    return output


def open_stored(tab, notebook, folder):
    """The page of that explorable."""
    document = BeautifulSoup(stored_output(notebook), "html.parser").iframe["srcdoc"]
    (folder / "stored.html").write_text(document, "utf-8")
    return tab.open(folder / "stored.html")


def number(text):
    """A number as a page writes it. A percentage comes back as a share."""
    value = float(text.replace("−", "-").replace(",", "").rstrip("%"))
    return value / 100 if text.endswith("%") else value


def bars(page, heading):
    """The rows of the bar chart with this heading, as {label: number}."""
    rows = page.locator(".bars", has=page.locator("caption", has_text=heading)).locator("tr").all()
    return {row.locator("th").inner_text(): number(row.locator("td").last.inner_text()) for row in rows}
