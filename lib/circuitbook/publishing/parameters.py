"""A notebook's parameters, and converting given values to their declared types.

Inside a running notebook its file is unknown, so the declarations then come from IPython's history of cells.
"""

import ast
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ConfigDict, TypeAdapter

from circuitbook.errors import InputError, quoted
from circuitbook.safe_yaml import TAG_ERRORS, TextLoader

_SCALARS = {"int": int, "float": float, "bool": bool, "str": str}
_TYPE = re.compile(r"(?P<list>list\[)?(?P<scalar>int|float|bool|str)(?(list)\])(?P<optional> \| None)?")
_NOTHING = ("", "~", "none", "null")
_CELLS_READ = "_cells_read_for_parameters"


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


def read_type(hint: ast.expr) -> str | None:
    """The type, if a parameter may have it. `Optional[X]`, which papermill needs, reads as `X | None`."""
    written = re.sub(r"^Optional\[(.+)\]$", r"\1 | None", ast.unparse(hint))
    return written if _TYPE.fullmatch(written) else None


def _split(given: object) -> object:
    """A list may be written `[3, 4]`, `3,4` or, with one item, `3`."""
    if not isinstance(given, str):
        return given
    return yaml.load(given if given.lstrip().startswith("[") else f"[{given}]", TextLoader)


def convert_parameters(variables: dict[str, Any]) -> None:
    """Give each parameter its declared type, as `circuitbook run` does. Pass it `globals()`.

    It acts once after each run of the parameters cell, since later cells may reuse a name.
    """
    history = variables.get("In", [])
    latest_first = map(_declarations, reversed(history[variables.get(_CELLS_READ, 0) :]))
    for parameter in next(filter(None, latest_first), []):
        value = variables.get(parameter.name, ...)
        if isinstance(value, str | int | float | list | None):  # a Path, say, is the reader's own choice
            converted = parameter.convert(_as_written(parameter, value))
            variables[parameter.name] = parameter.default if converted == parameter.default else converted
    variables[_CELLS_READ] = len(history)


def _declarations(cell: str) -> list[Parameter]:
    """Unlike a stored notebook, a reader may compute a value, or add a line without a type."""
    try:
        lines = ast.parse(cell).body
    except SyntaxError:
        return []
    if not all(isinstance(line, ast.AnnAssign | ast.Assign | ast.Import | ast.ImportFrom) for line in lines):
        return []
    return [
        Parameter(ast.unparse(line.target), kind, _default(line.value), "")
        for line in lines
        if isinstance(line, ast.AnnAssign) and line.value and (kind := read_type(line.annotation))
    ]


def _default(value: ast.expr) -> object:
    try:
        return ast.literal_eval(value)
    except (ValueError, TypeError):
        return ...


def _as_written(parameter: Parameter, value: object) -> object:
    """Undo papermill's guess at the type."""
    if isinstance(value, str | list) or (value is None and parameter.type.endswith("None")):
        return value
    if "str" not in parameter.type:
        return str(value)
    if (text := _papermill_options().get(parameter.name)) is None:
        raise InputError(
            f"The parameter {parameter.name} takes {parameter.type}, not {quoted(value)}. "
            f"Put the text in quotes, or give it to papermill as `-r {parameter.name} TEXT`."
        )
    return text


def _papermill_options() -> dict[str, str]:
    """Each -p of the papermill command that started this kernel. Only there is 007 not yet 7."""
    import psutil

    try:
        words = psutil.Process(psutil.Process().ppid()).cmdline()
    except psutil.Error:
        return {}
    if "papermill" not in [Path(word).stem for word in words[:3]]:
        return {}
    triples = zip(words, words[1:], words[2:], strict=False)
    return {name: text for flag, name, text in triples if flag in ("-p", "--parameters")}
