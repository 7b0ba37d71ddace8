"""Taking out of a cell's outputs what belongs to one machine or one moment."""

import copy
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from circuitbook.publishing.book_files import PACKAGE

# Python prints "FILE:LINE: Category: message", and under it that line of the source.
_WARNING = re.compile(
    r"^\S.*?:\d+: (\w*Warning: .*\n(?:[^\s].*\n)*?)(?:  \S.*\n|(?=.*:\d+: \w*Warning)|\Z)", re.M
)
_PROGRESS_BAR = re.compile(r"^.*(?:\d+%\|.*\||\d+\w* \[\d\d:\d\d).*(?:\n|\Z)", re.M)
_OVERWRITTEN = re.compile(r"^.*\r(?!\n)", re.M)
_WIDGET = "application/vnd.jupyter.widget-view+json"


def tidy(outputs: list[Any], root: Path) -> list[Any]:
    """One output a stream, with no progress bars, widgets or local paths. `root` is the book's folder."""
    kept: list[Any] = []
    streams: dict[str, Any] = {}
    for output in copy.deepcopy(outputs):
        # Where a stream is cut, and how it interleaves with the other one, depends on timing.
        if output.output_type == "stream" and output.name in streams:
            streams[output.name].text += output.text
        elif _WIDGET not in output.get("data", {}):
            kept.append(output)
            if output.output_type == "stream":
                streams[output.name] = output
            else:
                streams.clear()
    for output in kept:
        if output.output_type == "stream":
            text = _PROGRESS_BAR.sub("", _OVERWRITTEN.sub("", output.text))
            output.text = _without_paths(_WARNING.sub(r"\1", text), root)
        for kind in {"text/plain", "text/markdown"} & output.get("data", {}).keys():
            output.data[kind] = _without_paths(output.data[kind], root)
    return [output for output in kept if output.output_type != "stream" or output.text.strip()]


def _without_paths(text: str, root: Path) -> str:
    places = {
        tempfile.gettempdir(): "<temp>",
        str(Path.home()): "~",
        sys.base_prefix: "<python>",
        sys.prefix: "<python>",
        str(root): "<book>",
        str(PACKAGE): "<circuitbook>",
    }
    for place in sorted(places, key=len, reverse=True):
        if Path(place).name:  # a bare "/" would match too much
            text = re.sub(rf"(?<![\w/]){re.escape(place)}(?![\w-])", places[place], text)
    return text
