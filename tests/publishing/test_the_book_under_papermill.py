"""Each of the book's notebooks under papermill's own reader and command line."""

import ast

import nbformat
import papermill
import pytest
from click.testing import CliRunner
from nbformat.v4 import new_code_cell
from papermill.cli import papermill as command
from tiny_books import PROJECT

from circuitbook.book.sources import Book

NOTEBOOKS = list(Book(PROJECT).notebooks.values())
CALL = "page.convert_parameters(globals())"
# Texts that papermill alone would pass on as another type, if there is one.
TYPED = {
    "int": ("77", 77),
    "float": ("77", 77.0),
    "bool": ("true", True),
    "str": ("some text", "some text"),
    "list[int]": ("[3,4]", [3, 4]),
    "list[float]": ("3,4", [3.0, 4.0]),
    "list[str]": ("a,b", ["a", "b"]),
}


def opening(notebook):
    """The notebook up to the cell that converts its parameters."""
    cells = [cell | {"source": "".join(cell["source"])} for cell in notebook.content["cells"][:4]]
    return nbformat.from_dict(notebook.content | {"cells": cells})


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.name)
def test_papermill_sees_every_parameter_with_its_type_default_and_help(notebook, tmp_path, caplog):
    nbformat.write(opening(notebook), path := tmp_path / "opening.ipynb")
    seen = papermill.inspect_notebook(path)
    assert [entry.message for entry in caplog.records if entry.levelname != "INFO"] == []
    assert list(seen) == list(notebook.parameters)
    for name, ours in notebook.parameters.items():
        kind = f"Optional[{ours.type.removesuffix(' | None')}]" if "None" in ours.type else ours.type
        assert (seen[name]["inferred_type_name"], seen[name]["help"]) == (kind, ours.doc) and ours.doc
        assert ast.literal_eval(seen[name]["default"]) == ours.default


def test_every_notebook_converts_what_papermills_command_passes(tmp_path, caplog):
    """One kernel runs all the openings, without the imports that would load PyTorch."""
    cells, expected = [], []
    for notebook in NOTEBOOKS:
        given = {name: TYPED.get(each.type, ("none", None)) for name, each in notebook.parameters.items()}
        options = [word for name, (text, _) in given.items() for word in ("-p", name, text)]
        nbformat.write(opening(notebook), path := tmp_path / "opening.ipynb")
        done = CliRunner().invoke(command, [str(path), str(path), "--prepare-only", *options])
        assert done.exit_code == 0, done.output
        _, setup, parameters, injected, last = (prepared := nbformat.read(path, 4)).cells
        lines = ast.parse(last.source).body
        first = next(line for line in lines if not isinstance(line, ast.Import | ast.ImportFrom))
        assert ast.unparse(first) == CALL, notebook.name
        converting = f"from circuitbook import publishing as page\n{CALL}\nprint([{', '.join(given)}])"
        cells += map(new_code_cell, [setup.source, parameters.source, injected.source, converting])
        expected.append(f"{[value for _, value in given.values()]}\n")
    assert [entry.message for entry in caplog.records if entry.levelname != "INFO"] == []
    prepared.cells = cells
    executed = papermill.execute_notebook(prepared, None, progress_bar=False)
    # A busy kernel may send one printed line in two pieces.
    printed = ["".join(output.text for output in cell.outputs) for cell in executed.cells if cell.outputs]
    assert printed == expected
