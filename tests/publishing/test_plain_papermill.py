"""Notebooks outside our commands: under papermill's own, and with a reader who edits the parameters."""

import json
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from tiny_books import make_book, write_notebook

from circuitbook import InputError
from circuitbook.book import parameter_files
from circuitbook.book.sources import Book
from circuitbook.publishing import convert_parameters

CALL = "from circuitbook import publishing as page\npage.convert_parameters(globals())"
CASES = [
    ("bool", "True", "false", False),
    ("list[int]", "[1]", "[3,4]", [3, 4]),
    ("list[int]", "[1]", "3,4", [3, 4]),
    ("list[float]", "[1]", "3", [3.0]),
    ("float", "0.5", "2", 2.0),
    ("int", "1", "010", 10),
    ("Optional[int]", "1", "none", None),
    ("Optional[str]", "'a'", "None", None),
    ("Optional[list[str]]", "None", "007", ["007"]),
    ("str", "'a'", "007", "007"),
    ("str", "'a'", "1.10", "1.10"),
    ("str", "'a'", "None", "None"),
    ("str", "'a'", "True", "True"),
    ("str | None", "None", "café, {x}", "café, {x}"),
]


def run(*cells, variables=None):
    """As IPython does: each cell joins the history, and then runs."""
    variables = {"In": [""]} if variables is None else variables
    for cell in cells:
        variables["In"].append(cell)
        exec(cell, variables)
    return variables


def test_papermills_command_gives_the_values_that_ours_does(tmp_path):
    lines = [f"x{i}: {kind} = {default}" for i, (kind, default, _, _) in enumerate(CASES)]
    pairs = [(f"x{i}", text) for i, (_, _, text, _) in enumerate(CASES)]
    show = f"print(ascii([{', '.join(name for name, _ in pairs)}]))"
    parameters = "\n".join(["from typing import Optional", *lines])
    path = write_notebook(make_book(tmp_path), "part/demo", CALL, show, parameters=parameters)
    options = [word for pair in pairs for word in ("-p", *pair)]
    command = [sys.executable, "-m", "papermill", path, tmp_path / "out.ipynb", "-k", "python3", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = [value for *_, value in CASES]
    assert nbformat.read(tmp_path / "out.ipynb", 4).cells[-1].outputs[0].text.strip() == ascii(expected)
    assert json.dumps(
        list(parameter_files.from_pairs(Book(tmp_path).contents[0], pairs).values())
    ) == json.dumps(expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["n: int = 4", "n = 'many'"], "n takes int, not 'many'. Its default is 4."),
        (["n: int = 4", "n = 1.5"], "n takes int, not '1.5'. Its default is 4."),
        (["n: int = 4", "n = True"], "n takes int, not 'True'."),
        (["n: int = 4", "n = None"], "n takes int, not 'None'."),
        (["rate: float = 0.5", "rate = float('nan')"], "rate takes float, not 'nan'."),
        (["n: int = 'many'"], "n takes int, not 'many'. Change it, and run its cell again."),
        (["n: int = 1 / 2"], "n takes int, not '0.5'. Change it"),
        (
            ["name: str = 'a'", "name = 7"],
            "Put the text in quotes, or give it to papermill as `-r name TEXT`.",
        ),
    ],
)
def test_a_wrong_value_is_refused_until_it_is_mended(cells, message):
    variables = run(*cells)
    for _ in range(2):
        with pytest.raises(InputError) as error:
            run(CALL, variables=variables)
        assert message in str(error.value)


def test_a_reader_may_edit_the_cell_freely():
    edited = (
        "from pathlib import Path\nsizes: list[int] = '3,4'\nseeds: list[int] = list(range(2))\n"
        "n = 5\nfile: str = Path('a.csv')\nshares: list[float] = [0.5, 1]"
    )
    variables = run("sizes: list[str] = []", edited, "total: int = 0\nfor _ in 'a': total += 0.5")
    variables["In"].append("a slip (")
    run(CALL, variables=variables)
    found = [variables[name] for name in ("sizes", "seeds", "n", "file", "shares", "total")]
    assert repr(found) == repr([[3, 4], [0, 1], 5, Path("a.csv"), [0.5, 1], 0.5])


def test_a_name_that_a_later_cell_reuses_is_left_alone_until_the_parameters_run_again():
    variables = run("heads: int = 2", CALL, "heads = ['a0.h1']", CALL)
    assert variables["heads"] == ["a0.h1"]
    assert run("heads: int = '3'", CALL, variables=variables)["heads"] == 3


def test_a_notebook_that_is_run_as_a_script_keeps_its_values():
    convert_parameters(variables := {"n": "4"})
    assert variables["n"] == "4"
