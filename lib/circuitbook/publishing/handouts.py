"""A notebook as a reader takes it away: it says how to get the library, and needs no other file."""

import ast
import copy

import nbformat
from nbformat import NotebookNode

from circuitbook.publishing.execution import INJECTED
from circuitbook.publishing.markup import SETUP, tagged
from circuitbook.publishing.repository import Repository
from circuitbook.publishing.settings import Values
from circuitbook.views.embedding import inline_static


def setup_note(repository: Repository | None = None) -> NotebookNode:
    """The cell on installing. Colab opens the source notebooks, so each holds the one without an address."""
    source = repository.requirement if repository else "SOURCE"
    text = (
        "> This notebook needs the `circuitbook` library. Where that is missing, as in Colab, run\n"
        f"> `%pip install {source}` in a new cell, and then restart the kernel."
    )
    if repository is None:
        text += (
            "\n> SOURCE is the project's folder or wheel, or `git+https://github.com/OWNER/NAME` for its"
            " repository.\n> If Colab opened this notebook from GitHub, the address bar shows both names."
        )
    return nbformat.v4.new_markdown_cell(text, id=SETUP, metadata={"tags": [SETUP]})


def handout(page: NotebookNode, changed: Values, repository: Repository | None) -> NotebookNode:
    """`changed` has the values of the page's run that are not the defaults. They become the defaults."""
    result = with_note(copy.deepcopy(page), setup_note(repository))
    result.cells = [cell for cell in result.cells if not tagged(cell, INJECTED)]
    for cell in result.cells:
        if changed and tagged(cell, "parameters"):
            cell.source = _with_defaults(cell.source, changed)
        for output in cell.get("outputs", []):
            if "text/html" in output.get("data", {}):
                output.data["text/html"] = inline_static(output.data["text/html"])
    return result


def with_note(page: NotebookNode, note: NotebookNode) -> NotebookNode:
    """Put a cell after the opening one, in place of the note on installing."""
    page.cells = [cell for cell in page.cells if cell.cell_type == "code" or not tagged(cell, SETUP)]
    page.cells.insert(1, note)
    return page


def _with_defaults(declarations: str, values: Values) -> str:
    lines = declarations.encode("utf-8").splitlines(keepends=True)  # ast counts columns in bytes
    for node in reversed(ast.parse(declarations).body):
        if isinstance(node, ast.AnnAssign) and node.value and (name := ast.unparse(node.target)) in values:
            first, last = node.value.lineno - 1, (node.value.end_lineno or node.value.lineno) - 1
            before, after = lines[first][: node.value.col_offset], lines[last][node.value.end_col_offset :]
            lines[first : last + 1] = [before + repr(values[name]).encode("utf-8") + after]
    return b"".join(lines).decode("utf-8")
