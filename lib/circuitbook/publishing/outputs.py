"""What a notebook shows and hands over. Live, these only display; under a command they also write files."""

import base64
import inspect
import io
import json
import math
import os
import pkgutil
import re
import textwrap
from collections.abc import Callable, Iterable
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from circuitbook.errors import InputError, quoted, warn
from circuitbook.publishing.markup import markdown_parser
from circuitbook.storage import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from circuitbook.views.diagram import Diagram

EXPORT_VARIABLE = "CIRCUITBOOK_EXPORT"
TEXT_VARIABLE = "CIRCUITBOOK_NOTE_TEXT"  # set by `record`, which needs to know what a CSV file does not say
FORMAT_VERSION = 1
RESULTS, REPORT = "results.json", "report.html"
NOT_THE_BOOKS = "*The book's own run found otherwise, and the text around this describes that run.*"

Value = bool | int | float | str | None


class Savable(Protocol):
    def save(self, path: Path, /) -> object: ...


class Viewable(Savable, Protocol):
    def _repr_html_(self) -> str: ...


def show_figure(fig: "Figure", name: str, *, caption: str, alt: str, folded: str = "") -> None:
    """Show a figure and close it. It is exported as figures/NAME.png and figures/NAME.svg.

    With `folded`, only those words show until the reader opens it.
    """
    from matplotlib import pyplot
    from PIL import Image

    def draw(target: Path | io.BytesIO, kind: str, dpi: int) -> None:
        fig.savefig(target, format=kind, dpi=dpi, bbox_inches="tight", facecolor="white")

    pyplot.close(fig)  # or Jupyter draws it again when the cell ends
    _export("figures", f"{name}.png", lambda path: draw(path, "png", 200))
    _export("figures", f"{name}.svg", lambda path: draw(path, "svg", 200))
    draw(full := io.BytesIO(), "png", 180)
    # A palette makes the copy that the notebook stores a third of the size.
    picture = Image.open(full).convert("RGB").quantize(dither=Image.Dither.NONE)
    picture.save(png := io.BytesIO(), "png")
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode('ascii')}"
    look = f'style="width:100%;max-width:{picture.width * 2 // 3}px"'  # the spare pixels keep a phone sharp
    _show(f'<img src="{source}" alt="{escape(alt)}" {look}>', name, caption, folded)


def show_diagram(diagram: "Diagram", name: str, *, caption: str, alt: str) -> None:
    """Show a diagram. It is exported as figures/NAME.svg."""
    _export("figures", f"{name}.svg", lambda path: write_atomically(path, diagram.svg()))
    source = base64.b64encode(diagram.svg(themed=True).encode()).decode("ascii")
    # The class tells the site's theme not to dim it, since it has dark colours of its own.
    look = f'class="dark-light" style="width:100%;max-width:{1.3 * diagram.width:.0f}px"'
    _show(f'<img src="data:image/svg+xml;base64,{source}" alt="{escape(alt)}" {look}>', name, caption)


def show_table(frame: "DataFrame", name: str, *, caption: str, digits: int = 3, folded: str = "") -> None:
    """Show a table, rounded to `digits` decimals. It is exported unrounded as tables/NAME.csv.

    With `folded`, only those words show until the reader opens it.
    """
    from circuitbook.publishing import tables

    keep_table(frame, name)
    _show(tables.to_html(frame, digits), name, caption, folded)


def keep_table(frame: "DataFrame", name: str) -> None:
    """Export a table without showing it, such as the points of a figure."""
    from circuitbook.publishing import tables

    _export("tables", f"{name}.csv", lambda path: write_atomically(path, tables.to_csv(frame)))
    if os.environ.get(TEXT_VARIABLE):
        texts = json.dumps(_text_columns(frame))
        _export("tables", f"{name}.json", lambda path: write_atomically(path, texts))


def _text_columns(frame: "DataFrame") -> list[str]:
    from pandas.api.types import infer_dtype

    from circuitbook.publishing.tables import flattened

    columns = flattened(frame).items()
    return [str(name) for name, column in columns if infer_dtype(column.astype(object)) == "string"]


def show_view(view: Viewable, name: str, *, caption: str) -> None:
    """Show an interactive view. It is exported as views/NAME.html."""
    _export("views", f"{name}.html", view.save)
    _show(view._repr_html_(), name, caption)


def show_source(*names: str) -> None:
    """Show functions as they stand in the installed library, such as "attribution.peap.within_position"."""
    functions = [pkgutil.resolve_name(f"circuitbook.{name}") for name in names]
    file = f"lib/{functions[0].__module__.replace('.', '/')}.py"
    source = "\n\n".join(map(inspect.getsource, functions))
    marks = {"circuitbook": {"format_version": FORMAT_VERSION, "source": list(names)}}
    display({"text/markdown": f"From `{file}`:\n\n```python\n{source}```", "text/plain": source}, marks)


def keep(thing: Savable, name: str) -> None:
    """Export anything that has `save(path)`, under a name such as "circuit.json"."""
    if name.lower() in (RESULTS, REPORT) or name.lower().endswith(".ipynb") or "." not in name:
        raise InputError(f"Cannot keep a file as {name!r}. Give it a name of its own, with an extension.")
    _export("", name, thing.save)


def say(markdown: str) -> None:
    """Show a computed sentence. Pass text that comes from the user through `code` first."""
    display({"text/markdown": markdown, "text/plain": markdown})


def finding(text: str, *, holds: bool, otherwise: str) -> None:
    """State a result in Markdown if this run bears it out. If not, `otherwise` says what the run gave.

    `refresh` and `verify` fail on a finding that does not hold. No other way of running does.
    """
    held = bool(holds)
    quote = textwrap.indent(text if held else f"{otherwise}\n\n{NOT_THE_BOOKS}", "> ", lambda _: True)
    marks = {"circuitbook": {"format_version": FORMAT_VERSION, "finding": held}}
    display({"text/markdown": quote, "text/plain": text if held else otherwise}, marks)


def failed_findings(outputs: Iterable[dict[str, Any]]) -> list[str]:
    """What each finding that did not hold says instead."""
    return [
        output["data"]["text/plain"]
        for output in outputs
        if output.get("metadata", {}).get("circuitbook", {}).get("finding") is False
    ]


def record(**values: object) -> None:
    """Add headline values to results.json. They travel in the metadata of an output that shows nothing."""
    if "format_version" in values:
        raise InputError("results.json uses the name 'format_version' itself. Record under another name.")
    plain = {name: _plain(name, value) for name, value in values.items()}
    display({"text/html": ""}, {"circuitbook": {"format_version": FORMAT_VERSION, "record": plain}})


def recorded(output: dict[str, Any]) -> dict[str, Value] | None:
    """The values in an output that `record` made, or None for any other output."""
    return output.get("metadata", {}).get("circuitbook", {}).get("record")


def all_recorded(executed: Any) -> dict[str, Value]:
    """The values that a whole notebook recorded."""
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    pairs = [pair for output in outputs for pair in (recorded(output) or {}).items()]
    last = dict(pairs)
    for name in dict.fromkeys(name for name, value in pairs if value != last[name]):
        warn(f"The notebook records {name} again, and only {quoted(last[name])} is kept. Rename one of them.")
    return last


def _plain(name: str, value: Any) -> Value:
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if not isinstance(value, Value):
        raise InputError(
            f"Cannot record {name}, a {type(value).__name__}. Record one number, string, bool or None."
        )
    return None if isinstance(value, float) and not math.isfinite(value) else value


def check_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InputError(f"Cannot name a file {name!r}. Use letters, digits, '_', '-' and '.'.")


def _export(folder: str, name: str, save: Callable[[Path], object]) -> None:
    check_name(name)  # in a live notebook too, so that the author finds out before the build does
    if root := os.environ.get(EXPORT_VARIABLE):
        path = Path(root, folder, name)
        if path.exists():
            raise InputError(f"The notebook exports {name} twice. Give each a name of its own.")
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path)


def _show(html: str, name: str, caption: str, folded: str = "") -> None:
    text = markdown_parser(allow_html=False).renderInline(caption)
    figure = f'<figure class="cb-figure" style="margin:0">{html}\n<figcaption>{text}</figcaption></figure>'
    if folded:
        figure = f"<details><summary>{escape(folded)}</summary>{figure}</details>"
    marks = {"circuitbook": {"format_version": FORMAT_VERSION, "name": name}}  # slides quote it by name
    display({"text/html": figure, "text/plain": caption}, marks)


def display(data: dict[str, str], metadata: dict[str, Any] | None = None) -> None:
    import IPython.display

    IPython.display.display(data, raw=True, metadata=metadata)
