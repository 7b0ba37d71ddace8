"""Checks, their feedback, and the layout of the book's exercises."""

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from exercise_layout import layout_faults
from nbformat.v4 import new_code_cell, new_markdown_cell
from tiny_books import PROJECT, make_book

from circuitbook.book import cache
from circuitbook.book.exercise_cells import unproven
from circuitbook.book.failures import RunError
from circuitbook.book.sources import Book
from circuitbook.publishing import Check, exercises, expect

GRID = np.array([[1.0, 2.0, 4.0], [3.0, 9.0, 5.0]])


@pytest.fixture
def shown(monkeypatch):
    outputs = []
    monkeypatch.setattr(exercises, "display", lambda data, metadata: outputs.append(data))
    return outputs


@Check
def check_total(attempt):
    expect(attempt(GRID), [7, 17], "the totals", slips={"That is the mean.": [7 / 3, 17 / 3]})


def misspelt(grid):
    return np.sum(grid, axs=1)


def unwritten(grid):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("attempt", "feedback"),
    [
        (lambda grid: grid.sum(1), "passes its check"),
        (lambda grid: None, "returns nothing yet"),
        (lambda grid: ..., "not written yet"),
        (unwritten, "not written yet"),
        (misspelt, "In the line: return np.sum(grid, axs=1)"),
        (lambda: 0, "raised TypeError"),
        (lambda grid: grid.mean(1), "That is the mean."),
        (lambda grid: -grid.sum(1), "expected 7 and got -7. 2 of 2 values differ.\nThe sign is reversed"),
        (lambda grid: grid.sum(0), "expected shape (2,) and got shape (3,).\nWas the right axis"),
        (lambda grid: grid.sum(), "got one number.\nAn axis was lost"),
        (lambda grid: grid, "An axis is left over"),
        (lambda grid: grid.sum(1, keepdims=True), "axes of length 1"),
        (lambda grid: 2 * grid.sum(1), "2 times the right one"),
        (lambda grid: grid.sum(1) - 1, "off by -1"),
        (lambda grid: grid.sum(1)[::-1], "their order is not"),
        (lambda grid: [np.nan, 17], "division by zero"),
        (lambda grid: "<b>", "got '<b>'"),
    ],
)
def test_a_check_names_the_slip_and_raises_only_for_a_solution(attempt, feedback, shown):
    check_total(attempt)
    assert feedback in shown[0]["text/plain"]
    assert "<b>" not in shown[0]["text/html"]
    if "passes" in feedback:
        assert check_total.solution(attempt) is attempt
    else:
        with pytest.raises(AssertionError, match="The solution fails its check"):
            check_total.solution(attempt)


def test_a_result_that_breaks_the_check_is_feedback_too(shown):
    Check(lambda attempt: attempt().shape)(lambda: 3)
    assert "could not use the int that it returned: AttributeError" in shown[0]["text/plain"]


@pytest.mark.parametrize(
    ("expected", "same", "other"),
    [
        (GRID, torch.tensor(GRID, dtype=torch.bfloat16, requires_grad=True), GRID.T),
        (GRID * 1e-9, pd.DataFrame(GRID * 1.0001e-9), GRID * 1.01e-9),
        (100_000, np.int64(100_000), 100_001),
        ([np.nan, np.inf, 1.0], (np.nan, torch.tensor(np.inf), 1), [np.nan, 1e9, 1.0]),
        ({"a", "b"}, ["b", "a"], {"a", "c"}),
        ({"a": GRID}, {"a": GRID.tolist()}, {"b": GRID}),
        ((GRID, "a"), [GRID, "a"], (GRID, "b")),
        (pd.Series(["a", "b"]), ["a", "b"], ["a"]),
        ("a", "a", GRID),
        ([], [], None),
    ],
)
def test_expect_compares_values_whatever_holds_them(expected, same, other):
    expect(same, expected)
    with pytest.raises(AssertionError, match="the result"):
        expect(other, expected)


def cells(stub="def double(x): ...", tag="solution"):
    def prose():
        text = "<details><summary>Solution</summary>\n\nSo.\n\n</details>"
        return new_markdown_cell(text, metadata={"tags": [tag]})

    check = "import circuitbook.publishing as page\n@page.Check\ndef check(f):\n    assert f(2) == 4\n"
    return [
        new_markdown_cell("## Exercises\n\n**1. Predict** (easy, 5 minutes). What?"),
        prose(),
        new_markdown_cell("**2. Implement** (medium, 15 minutes). Double it."),
        new_code_cell(stub, metadata={"tags": ["exercise"]}),
        new_code_cell(f"{check}check(double)"),
        new_code_cell("@check.solution\ndef solved(x):\n    return 2 * x", metadata={"tags": [tag]}),
        new_markdown_cell("**3. Change and explain** (hard, 10 minutes). Why?"),
        prose(),
    ]


def test_faults_of_layout_are_found():
    assert layout_faults(cells()) == []
    assert sum("lacks the tag" in fault for fault in layout_faults(cells(tag="other"))) == 3
    assert layout_faults(cells()[:-2]) == ["no exercise is of the kind Change and explain"]
    assert layout_faults(cells()[:-1]) == ["exercise 3 has no cell tagged `solution`"]
    untimed, spilt = cells(), cells()
    untimed[2].source = "**2. Implement** (medium). Double it."
    spilt[1].source += "\n\nText that the student edition would lose."
    assert ["cell 3" in fault for fault in layout_faults(untimed)] == [True]
    assert ["cell 2" in fault for fault in layout_faults(spilt)] == [True]
    assert len(unproven(cells())) == 2  # nothing has run


def test_a_build_folds_solutions_and_refuses_a_stub_that_passes(tmp_path):
    def build(stub):
        path = tmp_path / "notebooks" / "part" / "demo.ipynb"
        notebook = nbformat.read(path, 4)
        notebook.cells[2:] = cells(stub)
        nbformat.write(notebook, path)
        book = Book(tmp_path)
        return cache.executed(book, book.notebook("part/demo"), {}, tmp_path / "_build")

    make_book(tmp_path)
    solution = build("def double(x): ...").cells[7].metadata
    assert (solution.tags, solution.jupyter["source_hidden"]) == (["solution", "hide-cell"], True)
    with pytest.raises(RunError, match="the stub in cell 6 passes its check"):
        build("def double(x): return x + x")


@pytest.mark.parametrize("notebook", Book(PROJECT).contents, ids=lambda notebook: notebook.name)
def test_the_books_exercises_follow_the_convention_and_were_proven_in_the_stored_run(notebook):
    assert layout_faults(notebook.content["cells"]) == []
    assert unproven(notebook.content["cells"]) == []
