"""A Sphinx extension for the API reference: a module's public names, each with a link to its source.

griffe reads the source and imports nothing, so this needs no torch. Sphinx's viewcode makes the linked pages.
sphinx-autoapi would do both, but it takes half of the time that `make read` may.
"""

import re
import textwrap
from functools import cache
from typing import Any

import griffe
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer

import circuitbook
from circuitbook.book.pages.extension import Generated
from circuitbook.book.sources import Book
from circuitbook.errors import InputError
from circuitbook.publishing.book_files import PACKAGE
from circuitbook.publishing.markup import markdown_parser

PRIVATE = ":meta private:"  # Sphinx's mark for a name that only the library uses
_SECTION = re.compile(r"^(Args|Attributes):\n((?: +.*\n?)+)", re.M)
_ENTRY = re.compile(r"^([\w*]+(?:, [\w*]+)*): ", re.M)  # several names may share an entry


class Api(Generated):
    """The public names of a module."""

    required_arguments = 1

    def text(self, book: Book) -> str:
        def link(page: re.Match[str]) -> str:
            return (
                f'<a href="{self.url(page[1])}">{page[0]}</a>' if page[1] in self.env.found_docs else page[0]
            )

        return re.sub(r"\b(docs/[\w-]+)\.md", link, reference(self.arguments[0]))


@cache
def _library() -> Any:
    return griffe.load(PACKAGE.name, search_paths=[PACKAGE.parent], allow_inspection=False).modules_collection


def reference(name: str) -> str:
    """Functions, then classes, then constants, as MyST."""
    try:
        module = _library()[name]
        # The top package lists its names in a stub, and is quick to import.
        members = [module[each] for each in (dir(circuitbook) if module.is_package else module.exports)]
    except (KeyError, TypeError):
        raise InputError(
            f"{name} is not a module of Circuitbook with public names. Check its name."
        ) from None
    functions = [_entry(5, "function", each) for each in members if each.is_function]
    classes = [_class(each) for each in members if each.is_class]
    constants = [f"`{each.name}`" for each in members if each.is_attribute]
    closing = [f"Constants: {', '.join(constants)}."] if constants else []
    return "\n\n".join([f"```{{py:currentmodule}} {name}\n```", *functions, *classes, *closing])


def _class(cls: Any) -> str:
    members = []
    for name, member in cls.members.items():
        if name.startswith("_") or (member.docstring and PRIVATE in member.docstring.value):
            continue
        if member.is_function or "property" in member.labels:
            kinds = member.labels & {"classmethod", "staticmethod", "property"}
            members.append(_entry(5, next(iter(kinds), "method"), member))
    return _entry(6, "class", cls, *members)


def _entry(depth: int, kind: str, item: Any, *members: str) -> str:
    fence, body = "~" * depth, "\n\n".join([_docstring(item), *members])
    return f"{fence}{{py:{kind}}} {item.name}{_signature(item)}\n\n{body}\n{fence}"


def _signature(item: Any) -> str:
    """Names and defaults, and the result if one word names it. Annotations with axes are long."""
    if item.is_attribute or (
        item.is_class and ("dataclass" in item.labels or "__init__" not in item.members)
    ):
        return ""
    words: list[str] = []
    for each in item.parameters:
        stars = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}.get(
            each.kind, ""
        )
        if each.kind is griffe.ParameterKind.keyword_only and not any(word[0] == "*" for word in words):
            words.append("*")
        if each.name not in ("self", "cls"):
            words.append(stars + each.name + ("" if stars or each.default is None else f"={each.default}"))
    named = item.is_function and re.fullmatch(r"(?:\w+\.)?(?!None)(\w+)", str(item.returns))
    return f"({', '.join(words)})" + (f" -> {named[1]}" if named else "")


def _docstring(item: Any) -> str:
    """As HTML, so that an edge's `<v>` stays as typed and a docstring cannot fail the build."""

    def listed(section: re.Match[str]) -> str:
        label = "" if section[1] == "Args" else f"{section[1]}:\n"
        entries = textwrap.dedent(section[2])
        return label + _ENTRY.sub(lambda entry: f"- `{entry[1].replace(', ', '`, `')}`: ", entries)

    text = _SECTION.sub(listed, item.docstring.value) if item.docstring else ""
    return f"~~~~{{raw}} html\n{markdown_parser(allow_html=False).render(text)}~~~~" if text else ""


def _home(app: Sphinx, module: str, name: str) -> str | None:
    try:
        member = _library()[f"{module}.{name.partition('.')[0]}"]
    except KeyError:  # a book may document code of its own
        return None
    return (member.final_target if member.is_alias else member).module.path


def _source(app: Sphinx, module: str) -> tuple[str, dict[str, tuple[str, int, int]]] | None:
    if module.partition(".")[0] != PACKAGE.name:
        return None
    analyzer = ModuleAnalyzer.for_file(str(_library()[module].filepath), module)
    analyzer.find_tags()
    return analyzer.code, analyzer.tags


def setup(app: Sphinx) -> None:
    app.setup_extension("sphinx.ext.viewcode")
    app.add_directive("api", Api)
    app.connect("viewcode-follow-imported", _home)
    app.connect("viewcode-find-source", cache(_source))
