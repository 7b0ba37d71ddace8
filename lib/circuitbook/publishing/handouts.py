"""A notebook as a reader takes it away: it installs the library, and its views need no other file."""

import ast
import copy

from nbformat import NotebookNode

from circuitbook.publishing.execution import INJECTED
from circuitbook.publishing.markup import tagged
from circuitbook.publishing.settings import Values
from circuitbook.publishing.setup_cells import with_setup
from circuitbook.views.embedding import inline_static


def handout(page: NotebookNode, changed: Values, setup: NotebookNode) -> NotebookNode:
    """`changed` has the values of the page's run that are not the defaults. They become the defaults."""
    result = with_setup(copy.deepcopy(page), copy.deepcopy(setup))
    result.cells = [cell for cell in result.cells if not tagged(cell, INJECTED)]
    for cell in result.cells:
        if changed and tagged(cell, "parameters"):
            cell.source = _with_defaults(cell.source, changed)
        for output in cell.get("outputs", []):
            if "text/html" in output.get("data", {}):
                output.data["text/html"] = inline_static(output.data["text/html"])
    return result


def _with_defaults(declarations: str, values: Values) -> str:
    lines = declarations.encode("utf-8").splitlines(keepends=True)  # ast counts columns in bytes
    for node in reversed(ast.parse(declarations).body):
        if isinstance(node, ast.AnnAssign) and node.value and (name := ast.unparse(node.target)) in values:
            first, last = node.value.lineno - 1, (node.value.end_lineno or node.value.lineno) - 1
            before, after = lines[first][: node.value.col_offset], lines[last][node.value.end_col_offset :]
            lines[first : last + 1] = [before + repr(values[name]).encode("utf-8") + after]
    return b"".join(lines).decode("utf-8")
