"""A module's public names as MyST, from their docstrings. The source is read, and nothing is imported."""

import ast
import re
import textwrap
from functools import cache
from pathlib import Path

from circuitbook.errors import InputError
from circuitbook.publishing.markup import markdown_parser
from circuitbook.publishing.sources import PACKAGE

Function = ast.FunctionDef | ast.AsyncFunctionDef

_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Yields):\n((?: +.*\n?)+)", re.M)
_ENTRY = re.compile(r"^([\w*]+(?:, [\w*]+)*): ", re.M)


def reference(module: str) -> str:
    """Functions, then classes, then constants, for the names in the module's `__all__`."""
    exported = _definition(module, "__all__")
    if not isinstance(exported, ast.Assign | ast.AnnAssign) or exported.value is None:
        raise InputError(f"{module} is not a module of Circuitbook with an __all__. Check its name.")
    found = {name: _definition(module, name) for name in ast.literal_eval(exported.value)}
    functions = [_function(name, node) for name, node in found.items() if isinstance(node, Function)]
    classes = [_class(name, node) for name, node in found.items() if isinstance(node, ast.ClassDef)]
    constants = [f"`{name}`" for name, node in found.items() if isinstance(node, ast.Assign | ast.AnnAssign)]
    closing = [f"Constants: {', '.join(constants)}."] if constants else []
    return "\n\n".join([f"```{{py:currentmodule}} {module}\n```", *functions, *classes, *closing])


@cache
def _tree(module: str) -> ast.Module | None:
    package, *inner = module.split(".")
    stem = PACKAGE.joinpath(*inner)
    files = [Path(f"{stem}.py"), stem / "__init__.py"] if package == PACKAGE.name else []
    return next((ast.parse(file.read_text("utf-8")) for file in files if file.is_file()), None)


def _definition(module: str, name: str) -> ast.stmt | None:
    """Follow imports, those for the type checker too, to where a name is made. A submodule gives None."""
    tree = _tree(module)
    top = [each for n in (tree.body if tree else []) for each in (n.body if isinstance(n, ast.If) else [n])]
    for node in reversed(top):  # the last of several overloads has the docstring
        if isinstance(node, ast.ImportFrom) and node.module and node.module != module:
            for alias in node.names:
                if (alias.asname or alias.name) == name:
                    return _definition(node.module, alias.name)
        elif _name(node) == name:
            return node
    return None


def _name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        return ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
    return node.name if isinstance(node, Function | ast.ClassDef) else None


def _function(name: str, node: Function) -> str:
    return _directive(5, "function", name + _signature(node, skip=0), _docstring(node))


def _class(name: str, node: ast.ClassDef) -> str:
    methods = {each.name: each for each in node.body if isinstance(each, Function)}
    signature = _signature(methods["__init__"], skip=1, returns=False) if "__init__" in methods else ""
    members = [_member(method) for method in methods.values() if not method.name.startswith("_")]
    return _directive(6, "class", name + signature, "\n\n".join([_docstring(node), *members]))


def _member(node: Function) -> str:
    decorators = {ast.unparse(decorator).rpartition(".")[2] for decorator in node.decorator_list}
    if decorators & {"property", "cached_property"}:
        return _directive(5, "property", node.name, _docstring(node))
    kind = next(iter(decorators & {"classmethod", "staticmethod"}), "method")
    return _directive(
        5, kind, node.name + _signature(node, skip=int(kind != "staticmethod")), _docstring(node)
    )


def _directive(depth: int, kind: str, signature: str, body: str) -> str:
    fence = "~" * depth
    return f"{fence}{{py:{kind}}} {signature}\n\n{body}\n{fence}"


def _signature(node: Function, *, skip: int, returns: bool = True) -> str:
    """Names and defaults, and the result if one word names it. Annotations with axes are long."""
    bare = ast.parse(f"def f({ast.unparse(node.args)}): pass").body[0]
    assert isinstance(bare, ast.FunctionDef)
    for argument in ast.walk(bare.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    del (bare.args.posonlyargs or bare.args.args)[:skip]
    result = ast.unparse(node.returns).strip("'") if node.returns and returns else ""
    named = re.fullmatch(r"(?:\w+\.)?(?!None)(\w+)", result)
    return f"({ast.unparse(bare.args)})" + (f" -> {named[1]}" if named else "")


def _docstring(node: Function | ast.ClassDef) -> str:
    """As HTML, so that an edge's `<v>` stays as typed and a docstring cannot fail the build."""

    def listed(section: re.Match[str]) -> str:
        entries = textwrap.dedent(section[2])
        if section[1] in ("Returns", "Yields") or not _ENTRY.match(entries):
            return f"{section[1]}: {entries}"
        label = "" if section[1] == "Args" else f"{section[1]}:\n"
        return label + _ENTRY.sub(lambda entry: f"- `{entry[1].replace(', ', '`, `')}`: ", entries)

    html = markdown_parser(allow_html=False).render(_SECTION.sub(listed, ast.get_docstring(node) or ""))
    return f"~~~~{{raw}} html\n{html}~~~~" if html else ""
