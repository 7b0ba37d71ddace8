"""A notebook's file, tags and parameters, read as plain JSON: nbformat is slow to import."""

import ast
import io
import json
import tokenize
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from circuitbook.errors import InputError
from circuitbook.publishing.parameters import Parameter, read_type
from circuitbook.storage import read_bytes

INSTALL = "install-circuitbook"  # tags the set-up cell
SETUP = "setup"  # tags the Markdown note that older notebooks have in its place
_IMPORT = "from typing import Optional"


class _Part(BaseModel):
    """Only what the commands look at is checked."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _Tags(_Part):
    tags: list[str] = []


class _Cell(_Part):
    cell_type: Literal["code", "markdown", "raw"]
    source: str | list[str]
    metadata: _Tags
    outputs: list[dict[str, Any]] = []


class _Settings(_Part):
    memory_gb: float = Field(default=0, ge=0)
    models: list[str] = []


class _Metadata(_Part):
    circuitbook: _Settings = Field(default_factory=_Settings)


class _Notebook(_Part):
    cells: list[_Cell]
    metadata: _Metadata


def notebook_json(path: Path) -> dict[str, Any]:
    data = read_bytes(path)
    try:
        content = json.loads(data)
        _Notebook.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise not_a_notebook(path, f"{'/'.join(map(str, first['loc']))}: {first['msg']}") from None
    except json.JSONDecodeError as error:
        raise not_a_notebook(path, f"line {error.lineno}: {error.msg}") from None
    except UnicodeError:
        raise InputError(f"Cannot read {path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError):
        raise not_a_notebook(path) from None
    return content


def not_a_notebook(path: Path, fault: str = "") -> InputError:
    detail = f" ({fault.lstrip(': ')})" if fault else ""
    return InputError(f"{path} is not a whole notebook{detail}. Mend or restore it, or remove it.")


def tagged(cell: dict[str, Any], tag: str) -> bool:
    return tag in cell["metadata"].get("tags", [])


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


def _malformed(notebook: str, line: str) -> InputError:
    return InputError(
        f"Cannot read `{line.strip()}` in the parameters cell of {notebook}. Write each line as "
        "`name: type = value  # what it is`, with a plain value and a type that is int, float, bool, str "
        "or a list of one of them, with or without `Optional[...]` around it."
    )
