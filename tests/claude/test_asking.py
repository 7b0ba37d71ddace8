"""A key alone buys nothing: the cells of peap/schemas call Claude only in a run that names a model."""

import contextlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
import stand_in
from IPython.core.interactiveshell import InteractiveShell
from papermill.translators import translate_parameters
from traitlets.config import Config

import circuitbook as cb
from circuitbook import publishing as page
from circuitbook.book import cache, parameter_files
from circuitbook.book.inputs import Inputs
from circuitbook.book.sources import Book
from circuitbook.book.sweeps import cluster, grids
from circuitbook.publishing import asking
from circuitbook.publishing.outputs import all_recorded
from engine import tiny
from publishing.tiny_books import PROJECT, cli, make_book, write, write_notebook

MODEL = "claude-sonnet-5-6"
DECLARATION = f'n: int = 1\nclaude: str | None = "{MODEL}"'
CALLS = 2 + 2  # a proposal with the mask and one without, which are alike here, and a cut of each prompt
NOTEBOOKS = {
    "today": PROJECT / "notebooks/peap/schemas.ipynb",
    "released": Path(__file__).parents[1] / "stored/v1/schemas_cells.ipynb",
}


@pytest.fixture(autouse=True)
def server(monkeypatch):
    yield from stand_in.serving(monkeypatch)


@pytest.fixture(params=NOTEBOOKS)
def run_all(request, monkeypatch, tmp_path):
    """Runs the notebook's parameters, any given cells, and its cell on Claude, in one IPython."""
    for name in ("HOME", "USERPROFILE", "IPYTHONDIR"):  # the replies are cached under the first two
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it
    cells = [c for c in nbformat.read(NOTEBOOKS[request.param], 4).cells if c.cell_type == "code"]
    [parameters] = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    [calling] = [cell.source for cell in cells if "= cb.write_schema(" in cell.source]
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    asking.guard_released_notebook()  # as the notebook's import does
    model = tiny.model("gpt2")
    earlier = {"os": os, "cb": cb, "page": page, "plan": "", "schemas": {}, "prompts": "mine.csv"}

    def run_all(*between):
        for cell in (parameters, *between):
            shell.run_cell(cell, store_history=True).raise_error()
        shell.push(earlier | {"model": model, "task": tiny.task(model, 2)})
        shell.run_cell(calling, store_history=True).raise_error()
        return shell

    yield run_all
    InteractiveShell.clear_instance()


def injected(**values):
    return translate_parameters("python3", "python", values)


def test_a_key_alone_sends_nothing_and_the_reader_is_told_how_to_ask(server, run_all, capsys):
    run_all()
    assert f"-p claude {MODEL}" in "".join(capsys.readouterr())
    run_all(injected(n=8))
    run_all(injected(claude=None))
    shell = run_all(f"claude == {MODEL!r}")
    assert server.calls == []
    shell.run_cell("cb.write_schema(model, task)").raise_error()
    assert len(server.calls) == CALLS - 1


def test_naming_a_model_asks_even_if_it_is_the_default(server, run_all):
    run_all(injected(claude=MODEL))
    run_all("claude='another'")
    assert [call.body["model"] for call in server.calls] == [MODEL] * CALLS + ["another"] * CALLS
    run_all("seed = 1")  # the cell that asked is deleted, and nothing is cached for this seed
    assert len(server.calls) == 2 * CALLS


@pytest.fixture
def book(tmp_path):
    cell = 'from circuitbook import publishing as page\npage.record(asked=page.was_set("claude"))'
    write_notebook(make_book(tmp_path), "part/demo", cell, parameters=DECLARATION)
    return Book(tmp_path)


def test_a_build_keeps_asked_and_unasked_runs_apart(book, server, tmp_path, capsys, monkeypatch):
    monkeypatch.undo()  # a kernel needs sockets of its own
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("ANTHROPIC_API_KEY", stand_in.KEY)
    notebook, file = book.contents[0], write(tmp_path / "ask.yml", f"all:\n  claude: {MODEL}")
    named = parameter_files.for_book(book, str(file))[notebook.name]
    runs = [cache.executed(book, notebook, values, tmp_path / "_build") for values in ({}, named, {})]
    assert [all_recorded(run)["asked"] for run in runs] == [False, True, False]
    assert capsys.readouterr().err.count(f"-p claude {MODEL}") == 1

    with_key = [Inputs(book, notebook).of(values) for values in ({}, named)]
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert [Inputs(book, notebook).of(values) in with_key for values in ({}, named)] == [True, False]


def test_only_the_group_of_a_grid_that_names_claude_asks(book, tmp_path):
    grid = write(tmp_path / "grid.yml", f"- claude: [{MODEL}]\n- n: [1, 2]")
    cells = grids.read(book, book.contents[0], str(grid))
    assert [(cell["n"], cell["claude"]) for cell in cells] == [(1, MODEL), (1, None), (2, None)]


@pytest.mark.parametrize(("options", "sent"), [((), None), (("-p", "claude", MODEL), MODEL)])
def test_a_distant_worker_is_given_claude_only_if_it_was_named(book, monkeypatch, options, sent):
    def run(cells, order, say):
        orders.extend(order(cell)[0] for cell in cells)
        return []

    orders, dask = [], contextlib.nullcontext(SimpleNamespace(run=run, threads=None))
    monkeypatch.setattr(cluster, "distant", lambda *_: dask)
    write(book.root / "grid.yml", "n: [2]")
    cli(book.root, "sweep", "part/demo", "--grid", "grid.yml", "--out", "out", "--scheduler", "x", *options)
    assert [order["values"].get("claude") for order in orders] == [sent]
