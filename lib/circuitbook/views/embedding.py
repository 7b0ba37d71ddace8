"""Putting a view into a notebook, a page of the book or a file of its own.

A view is a whole HTML document. Inside another page it sits in an ``<iframe srcdoc>``, so that the
page's styles and other views cannot reach it and it needs no ids.
"""

import html
import importlib.util
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from circuitbook.errors import InputError
from circuitbook.storage import PathLike, write_atomically

_PICTURES = (".svg", ".pdf", ".png")
_OTHER_FORMATS = (".jpg", ".jpeg", ".gif", ".webp", ".tif", ".tiff", ".eps", ".ps", ".docx", ".pptx")
_ASSETS = Path(__file__).parent / "assets"
# Either kind of quote, because nbconvert parses and rewrites the HTML that it exports.
_FRAME_SOURCE = re.compile(r"""\bsrcdoc=(?:"([^"]*)"|'([^']*)')""")
_STATIC_SCRIPT = re.compile(r'<script data-static="([^"]+)" src="[^"]*"></script>')


@dataclass(frozen=True, eq=False, repr=False)
class View:
    """An interactive figure: end a notebook cell with it, or `save` it."""

    summary: str  # stands in for the view where it cannot be drawn
    title: str | None
    data: dict[str, Any]  # the scripts read it as DATA
    assets: tuple[str, ...]  # our scripts and style sheets, in order
    libraries: tuple[str, ...] = ()  # names from static_files()
    picture: Callable[[], str] | None = None  # gives a stand-alone SVG document, in the light theme

    def save(self, path: PathLike) -> Path:
        """Write the format that the name ends in: .svg, .pdf, .png, or .html, which works offline.

        Other formats of pictures and documents are refused, and any other name gets HTML.
        """
        suffix = Path(path).suffix.lower()
        if suffix not in _PICTURES + _OTHER_FORMATS:
            return write_atomically(path, self._document())
        if self.picture is None:
            raise InputError(f"Cannot write {path}: this view is interactive only. End the name in .html.")
        if suffix not in _PICTURES:
            raise InputError(f"Cannot write {path} as {suffix}. End the name in .svg, .pdf, .png or .html.")
        if suffix == ".svg":
            return write_atomically(path, self.picture())
        from circuitbook.views.conversion import converted  # imports matplotlib

        return write_atomically(path, converted(self.picture(), suffix))

    def __repr__(self) -> str:
        return f"View({self.summary})"

    def _repr_html_(self) -> str:
        # The view hides the note once it has drawn. So the note is what remains where scripts are
        # stripped (GitHub, an untrusted notebook) or the static folder is missing.
        summary = html.escape(self.summary)
        return (
            '<div class="circuitbook-view tex2jax_ignore mathjax_ignore">'
            f"<p><em>Run this cell to see the interactive view ({summary}), or trust the notebook.</em></p>"
            f'<iframe title="{summary}" style="display:block;width:100%;height:0;border:0" '
            f"{_source_attribute(self._document())}></iframe></div>"
        )

    def _document(self) -> str:
        assets = ("frame.css", "elements.js", "frame.js", *self.assets)
        text = json.dumps(self.data, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
        data = text.replace("<", "\\u003c").encode("utf-8", "backslashreplace").decode()
        heading = f"<h1>{html.escape(self.title)}</h1>" if self.title else ""
        return "\n".join(
            [
                '<!doctype html><html lang="en"><head><meta charset="utf-8">',
                '<meta name="viewport" content="width=device-width, initial-scale=1">',
                f"<title>{html.escape(self.title or self.summary)}</title>",
                f"<style>{_join(assets, '.css')}</style></head>",
                f"<body>{heading}<main></main>",
                *map(_inline_script, self.libraries),
                f'<script>"use strict";\nconst DATA = {data};\n{_join(assets, ".js")}</script>',
                "</body></html>",
            ]
        )


def static_files() -> dict[str, Path]:
    """The scripts that outputs may load from a built site: the name under `_static`, and the file to copy.

    No view of ours needs one. The attention views stored by the first release load circuitsvis.
    """
    package = importlib.util.find_spec("circuitsvis")  # importing it would import torch
    if package is None or package.origin is None:
        raise InputError("Older attention views need circuitsvis: run `pip install --no-deps circuitsvis`.")
    return {"circuitsvis.js": Path(package.origin).parent / "dist" / "cdn" / "iife.js"}


def inline_static(page: str) -> str:
    """Make the views in a page, or in one cell's output, independent of the static folder."""

    def inline_frame(frame: re.Match[str]) -> str:
        document = html.unescape(frame[1] or frame[2] or "")
        document, count = _STATIC_SCRIPT.subn(lambda script: _inline_script(script[1]), document)
        return _source_attribute(document) if count else frame[0]

    return _FRAME_SOURCE.sub(inline_frame, page)


def _join(assets: tuple[str, ...], suffix: str) -> str:
    return "\n".join((_ASSETS / name).read_text("utf-8") for name in assets if name.endswith(suffix))


def _inline_script(name: str) -> str:
    source = static_files()[name].read_text("utf-8").replace("</script", "<\\/script")
    return f"<script>{source}</script>"


def _source_attribute(document: str) -> str:
    # Single quotes leave the many double quotes of JSON unescaped, which keeps notebooks small.
    escaped = html.escape(document, quote=False).replace("'", "&#39;")
    return f"srcdoc='{escaped}'"
