"""A notebook's parameters: reading their declarations, and converting given values to the declared types."""

import ast
import io
import re
import tokenize
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import yaml
from pydantic import ConfigDict, TypeAdapter

from circuitbook.errors import InputError, quoted
from circuitbook.safe_yaml import BoundedLoader

_SCALARS = {"int": int, "float": float, "bool": bool, "str": str}
_TYPE = re.compile(r"(?P<list>list\[)?(?P<scalar>int|float|bool|str)(?(list)\])(?P<optional> \| None)?")
_IMPORT = "from typing import Optional"
_NOTHING = ("", "~", "none", "null")
TAG_ERRORS = (ValueError, LookupError, AttributeError, RecursionError)  # from the constructors of YAML


class TextLoader(BoundedLoader):
    """YAML that guesses no types: it would read 007 as 7, `no` as False and 1e-3 as text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:  # YAML would let the later one win, silently
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: Any  # `...` if a reader computes it
    doc: str

    def convert(self, given: object) -> Any:
        """The value of the declared type for text from the command line, or for what YAML gave."""
        kind = _TYPE.fullmatch(self.type)
        assert kind is not None  # checked where it was declared
        if kind["optional"] and (given is None or str(given).lower() in _NOTHING):
            return None
        adapter = _adapter(kind["scalar"], listed=bool(kind["list"]))
        try:
            return adapter.validate_python(_split(given) if kind["list"] else given)
        except (yaml.YAMLError, *TAG_ERRORS):  # pydantic's is a ValueError
            refusal = f"The parameter {self.name} takes {self.type}, not {quoted(given)}."
            # A reader who edits the cell replaces the default.
            edited = self.default is ... or str(self.default) == str(given)
            remedy = "Change it, and run its cell again." if edited else f"Its default is {self.default!r}."
            raise InputError(f"{refusal} {remedy}") from None


@cache
def _adapter(name: str, *, listed: bool) -> TypeAdapter[Any]:
    scalar: Any = _SCALARS[name]
    return TypeAdapter(list[scalar] if listed else scalar, config=ConfigDict(allow_inf_nan=False))


def declared(source: str, notebook: str) -> dict[str, Parameter]:
    """Read a parameters cell without running it."""
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError) as error:
        raise _malformed(notebook, getattr(error, "text", None) or source) from None
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    comments = {t.start[0]: t.string.lstrip("# ") for t in tokens if t.type == tokenize.COMMENT}
    parameters = [_parameter(line, comments, notebook) for line in statements if ast.unparse(line) != _IMPORT]
    return {parameter.name: parameter for parameter in parameters}


def read_type(hint: ast.expr) -> str | None:
    """The type, if a parameter may have it. `Optional[X]`, which papermill needs, reads as `X | None`."""
    written = re.sub(r"^Optional\[(.+)\]$", r"\1 | None", ast.unparse(hint))
    return written if _TYPE.fullmatch(written) else None


def _parameter(line: ast.stmt, comments: dict[int, str], notebook: str) -> Parameter:
    match line:
        case ast.AnnAssign(ast.Name(name), hint, ast.expr() as value) if kind := read_type(hint):
            try:
                default = ast.literal_eval(value)
            except (ValueError, TypeError):
                raise _malformed(notebook, ast.unparse(line)) from None
            # The formatter may spread a long line, and its comment, over several.
            span = range(line.lineno, (line.end_lineno or line.lineno) + 1)
            doc = " ".join(comments[number] for number in span if number in comments)
            return Parameter(name, kind, default, doc)
    raise _malformed(notebook, ast.unparse(line))


def _split(given: object) -> object:
    """A list may be written `[3, 4]`, `3,4` or, with one item, `3`."""
    if not isinstance(given, str):
        return given
    return yaml.load(given if given.lstrip().startswith("[") else f"[{given}]", TextLoader)


def _malformed(notebook: str, line: str) -> InputError:
    return InputError(
        f"Cannot read `{line.strip()}` in the parameters cell of {notebook}. Write each line as "
        "`name: type = value  # what it is`, with a plain value and a type that is int, float, bool, str "
        "or a list of one of them, with or without `Optional[...]` around it."
    )
