"""A notebook as a reader takes it away: it installs the library, and its views need no other file.

The cell that installs the library is no part of a notebook's results.
"""

import ast
import copy
import sys

import nbformat
from nbformat import NotebookNode

from circuitbook.book.configuration import Repository
from circuitbook.book.execution import INJECTED, read_notebook, write_notebook
from circuitbook.book.notebook_files import INSTALL, SETUP, tagged
from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Notebook
from circuitbook.views.embedding import inline_static

# Colab shows the title in place of the code, and a field for a line marked @param.
_CELL = """\
# @title Install the library if it is missing, as in Colab
{source}


def install_library(source):
    import importlib.util
    import subprocess
    import sys

    if getattr(importlib.util.find_spec("circuitbook"), "origin", None):
        return
{check}    print("Installing circuitbook, which may take a few minutes.")
    command = [sys.executable, "-m", "pip", "install", source]
    pip = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if pip.returncode:
        raise RuntimeError(f"Could not install {{source}}. pip reported:\\n{{pip.stderr}}")
    importlib.invalidate_caches()
    # Colab starts with an older chardet loaded, which pip has just replaced.
    for name in [name for name in sys.modules if name.startswith("chardet")]:
        del sys.modules[name]


install_library(LIBRARY)"""
_ASK_FOR_A_SOURCE = """\
    if not source:
        raise RuntimeError(
            "The circuitbook library is missing. At the top of this cell, set LIBRARY to "
            "the project's folder or wheel, or to git+https://github.com/OWNER/NAME for "
            "its repository, and run the cell again. If Colab opened this notebook from "
            "GitHub, the address bar shows both names."
        )
"""
_FIND_THE_WHEEL = """\
    from pathlib import Path

    found = [file for file in (Path(source), Path("{root}", source)) if file.is_file()]
    if not found:
        raise RuntimeError(
            f"The circuitbook library is missing. Download {{source}} from the end of the "
            f"book's front page, put it in {{Path.cwd()}}, and run this cell again. "
            "In Colab, upload it under Files."
        )
    source = str(found[0])
"""


def from_repository(repository: Repository | None) -> NotebookNode:
    if repository is None:
        return _cell('LIBRARY = ""  # @param {type:"string"}', _ASK_FOR_A_SOURCE)
    return _cell(f'LIBRARY = "{repository.requirement}"', "")


def from_wheel(name: str, notebook: Notebook) -> NotebookNode:
    """For students, who have the wheel at the top of their folder, or put it beside the notebook."""
    root = "/".join([".."] * notebook.page.count("/"))
    return _cell(f'LIBRARY = "{name}"', _FIND_THE_WHEEL.format(root=root))


def with_setup(page: NotebookNode, cell: NotebookNode) -> NotebookNode:
    """Put the cell after the opening one, in place of an earlier one or of a note on installing."""
    page.cells = [c for c in page.cells if not tagged(c, INSTALL if c.cell_type == "code" else SETUP)]
    page.cells.insert(1, cell)
    return page


def outdated(notebooks: list[Notebook], repository: Repository | None) -> list[Notebook]:
    """Those whose file lacks the cell for this address."""

    def cells(notebook: Notebook) -> list[str]:
        return ["".join(cell["source"]) for cell in notebook.content["cells"] if tagged(cell, INSTALL)]

    return [notebook for notebook in notebooks if cells(notebook) != [from_repository(repository).source]]


def update(notebooks: list[Notebook], repository: Repository | None) -> None:
    """Colab opens the files in the repository, so the address must stand in those."""
    for notebook in outdated(notebooks, repository):
        write_notebook(notebook.path, with_setup(read_notebook(notebook.path), from_repository(repository)))
        print(f"{notebook.name}: wrote the set-up cell", file=sys.stderr)


def _cell(source: str, check: str) -> NotebookNode:
    folds = {"tags": [INSTALL, "hide-input"], "cellView": "form", "jupyter": {"source_hidden": True}}
    return nbformat.v4.new_code_cell(_CELL.format(source=source, check=check), id=INSTALL, metadata=folds)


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
