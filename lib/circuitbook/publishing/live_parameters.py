"""Converting parameters inside a running notebook, for plain papermill and for a reader who edits the cell.

The notebook's file is unknown there, so the declarations come from IPython's history of cells.
"""

import ast
from pathlib import Path
from typing import Any

from circuitbook.errors import InputError, quoted
from circuitbook.publishing.parameters import Parameter, read_type

_CELLS_READ = "_cells_read_for_parameters"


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
