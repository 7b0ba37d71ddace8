"""The public interface as plain data, and the changes to it that would break a caller.

To pin a release, with its files from `git archive` in DIR:

    PYTHONPATH=DIR/lib python tests/interface.py > tests/stored/interface_COMMIT.json
"""

import inspect
import json
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

from typer.main import get_command

import circuitbook
from circuitbook.book.sources import Book
from circuitbook.cli import app

MODULES = [
    "circuitbook",
    *(f"circuitbook.{name}" for name in ("views", "steering", "aliasing", "publishing")),
]
# Not in any __all__, but released notebooks import them.
BORROWED = {
    "circuitbook.discovery": ["EXAMPLE"],
    "circuitbook.tasks.memory": [
        "Footprint",
        "Shape",
        "of_a_pass",
        "of_running",
        "of_scoring",
        "prompts_at_a_time",
        "shape_of",
    ],
}
# Callers get these from public names and never make one. They may move, so their modules are not pinned.
RETURNED = {
    "aliasing.curves": "Plateau",
    "aliasing.transformer": "Architecture",
    "aliasing.recipe": "Recipe",
    "circuits.origin": "Origin",
    "publishing.recordings": "Recording",
    "schema.claude.schema_plan": "SchemaPlan",
    "schema.claude.procedure": "WrittenSchema",
    "tasks.task": "Pair",
}
OPERATORS = ["len", "iter", "contains", "getitem", "call", "and", "or", "sub", "add", "mul", "rmul", "neg"]
CHANGES = {"position": "position", "by_name": "use by name", "default": "default", "takes": "kind of value"}


def describe():
    """Each public name, with its arguments if it is called and None if it is only read."""
    found = {}
    for name, names in ({name: import_module(name).__all__ for name in MODULES} | BORROWED).items():
        module = import_module(name)
        for each in names:
            if hasattr(module, each):
                found |= of_object(f"{name}.{each}", getattr(module, each))
    for home, name in RETURNED.items():
        found |= of_object(name, getattr(import_module(f"circuitbook.{home}"), name)) | {name: None}
    return found | of_commands(app) | of_notebooks(Book(Path(circuitbook.__file__).parents[2]))


def of_object(name, value):
    if not inspect.isclass(value):
        return {name: _arguments(value) if inspect.isroutine(inspect.unwrap(value)) else None}
    found = {name: None if issubclass(value, BaseException) else _arguments(value)}
    if any(key.startswith("_") and "default" not in each for key, each in (found[name] or {}).items()):
        found[name] = None  # it needs private parts, so only the library makes one
    for base in reversed(value.__mro__):
        if base.__module__.partition(".")[0] != value.__module__.partition(".")[0]:
            continue
        found |= {f"{name}.{key}": None for key in inspect.get_annotations(base) if not key.startswith("_")}
        for key, member in vars(base).items():
            if not key.startswith("_"):
                is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
                found[f"{name}.{key}"] = _arguments(getattr(value, key)) if is_method else None
            elif key.startswith("__") and key.strip("_") in OPERATORS:
                found[f"{name}.{key}"] = None
    return found


def _arguments(function):
    found = {}
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        facts = found[stars or each.name] = {}
        if each.kind <= each.VAR_POSITIONAL:
            facts["position"] = place
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            facts["by_name"] = True
        if stars or each.default is not each.empty:
            facts["default"] = "nothing" if stars else repr(each.default)
    return found


def of_commands(app):
    found = {}
    for name, command in get_command(app).commands.items():
        arguments = found[f"command {name}"] = {}
        positional = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            facts = {"position": positional.index(each)} if each in positional else {}
            count = 0 if getattr(each, "is_flag", False) else each.nargs
            facts["takes"] = f"{count}, repeated" if each.multiple else str(count)
            if not each.required:
                facts["default"] = repr(each.default)
            kind = each.type_descriptor.annotation
            choices = get_args(kind) if get_origin(kind) is Literal else ()
            for flag in (*each.opts, *each.secondary_opts):
                arguments[flag] = facts
                found |= {f"command {name} {flag} {choice}": None for choice in choices}
    return found


def of_notebooks(book):
    found = {}
    for name, notebook in book.notebooks.items():
        arguments = found[f"notebook {name}"] = {}
        for key, each in notebook.parameters.items():
            arguments[key] = {"takes": each.type.removesuffix(" | None"), "default": repr(each.default)}
            if each.type.endswith(" | None"):  # apart, so that a parameter may come to take None
                found[f"notebook {name} {key} None"] = None
    return found


def breaks(before, now):
    """A line for each change that would break a caller. Every fact must stay; more may come."""
    for name, arguments in before.items():
        if name not in now:
            yield f"{name} is gone"
        elif arguments is None:
            continue
        elif now[name] is None:
            yield f"{name} can no longer be called"
        else:
            yield from (f"{name}: {line}" for line in _breaks_in_call(arguments, now[name]))


def _breaks_in_call(before, now):
    for name, facts in before.items():
        if name.startswith("_"):
            continue
        if name not in now:
            yield f"{name} is gone"
            continue
        for fact, value in facts.items():
            if now[name].get(fact) != value:
                yield f"the {CHANGES[fact]} of {name} was {value}, and is {now[name].get(fact, 'gone')}"
    for name, facts in now.items():
        if name not in before and "default" not in facts:
            yield f"{name} is new and required"


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(describe().items())]
    print("{", ",\n".join(lines), "}", sep="\n")
