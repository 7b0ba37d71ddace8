"""The project's own book, as it is committed."""

import ast
import inspect
import pkgutil
import re

import pytest
from tiny_books import PROJECT

from circuitbook import InputError
from circuitbook.book import handouts, parameter_files
from circuitbook.book.configuration import repository_of
from circuitbook.book.notebook_files import tagged
from circuitbook.book.pages import quoting
from circuitbook.book.sources import Book
from circuitbook.book.sweeps import grids
from circuitbook.publishing import load_recording

# speed.json comes from `make bench`, not from a notebook.
RECORDINGS = {file.stem for file in (PROJECT / "book" / "results").glob("*.json")} - {"speed"}


@pytest.mark.parametrize("name", sorted(RECORDINGS))
def test_the_books_recordings_come_from_committed_code_and_keep_their_verdicts(name, monkeypatch):
    monkeypatch.chdir(PROJECT)
    recording = load_recording(name)
    assert int(recording.commit, 16)
    if "claims" in recording.tables:  # the aliasing studies hold only runs
        assert [claim.verdict for claim in recording.claims()] == recording.table("claims")[
            "verdict"
        ].tolist()


@pytest.mark.parametrize(
    "file", sorted((PROJECT / "book" / "params").glob("*.yml")), ids=lambda file: file.stem
)
def test_the_books_parameter_files_and_grids_fit_its_notebooks(file):
    book = Book(PROJECT)
    if not file.stem.endswith("_grid"):
        assert any(parameter_files.for_book(book, str(file)).values())
        return
    # A grid does not name its notebook, but its own name starts with the notebook's part.
    part = [nb for name, nb in book.notebooks.items() if file.stem.startswith(f"{name.partition('/')[0]}_")]
    refusals = []
    for notebook in part:
        try:
            assert len(grids.read(book, notebook, str(file))) > 1
        except InputError as error:
            refusals.append(str(error))
    assert len(refusals) < len(part), refusals or "Name a grid PART_..._grid.yml."


def test_the_books_stored_outputs_belong_to_its_code():
    assert [reason for notebook in Book(PROJECT).contents if (reason := notebook.stale())] == []


def test_every_notebook_has_a_question_and_installs_the_library():
    setup = handouts.from_repository(repository_of(Book(PROJECT)))
    for notebook in Book(PROJECT).contents:  # Colab opens these very files
        assert quoting.question(notebook).endswith("?"), notebook.name
        second = notebook.content["cells"][1]
        found = ("".join(second["source"]), second["metadata"])
        assert found == (setup.source, setup.metadata), "Run `circuitbook refresh --setup`."


def test_pages_and_slides_quote_figures_that_the_stored_notebooks_show():
    book = Book(PROJECT)
    text = "\n".join(page.read_text("utf-8") for page in (PROJECT / "book").rglob("*.md"))
    quoted = re.findall(r"\{book-figure\} (\S+) (\S+)", text)
    assert quoted
    assert [(nb, name) for nb, name in quoted if not quoting.figure(book.notebook(nb), name)] == []


@pytest.mark.parametrize("notebook", Book(PROJECT).contents, ids=lambda notebook: notebook.name)
def test_a_notebook_has_what_a_student_needs(notebook):
    cells = notebook.content["cells"]
    prose = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert "\n## Summary\n" in prose and "\n## Further reading\n" in prose
    assert any(tagged(cell, "diagram") for cell in cells)
    assert any(output.get("metadata", {}).get("circuitbook", {}).get("finding") for output in outputs)
    assert prose.count("<summary>Hint") >= len(re.findall(r"\((?:easy|medium|hard), \d+ minutes\)", prose))
    assert all(row["question"].endswith("?") for row in quoting.claims(notebook))


@pytest.mark.parametrize("notebook", Book(PROJECT).contents, ids=lambda notebook: notebook.name)
def test_a_notebooks_plots_can_be_read_on_a_phone(notebook):
    # At 120 px an inch, 540 px shrink to a column of 358 px with 10-point text still 11 px high.
    text = notebook.path.read_text("utf-8")
    assert [px for px in map(int, re.findall(r"image/png[^>]*max-width:(\d+)px", text)) if px > 540] == []
    assert not re.search(r"(font|label)size=(\d\b|\W+(x+-)?small)", text)


def test_no_cell_that_students_keep_needs_a_name_from_a_solution():
    def names(cells, context):
        nodes = [node for cell in cells for node in ast.walk(ast.parse("".join(cell["source"])))]
        found = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, context)}
        if context is ast.Store:
            found |= {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
            found |= {n.asname or n.name for n in nodes if isinstance(n, ast.alias)}
            found |= {n.arg for n in nodes if isinstance(n, ast.arg)}
        return found

    for notebook in Book(PROJECT).contents:
        code = [cell for cell in notebook.content["cells"] if cell["cell_type"] == "code"]
        kept = [cell for cell in code if "solution" not in cell["metadata"].get("tags", [])]
        lost = names(code, ast.Store) - names(kept, ast.Store)
        assert lost & names(kept, ast.Load) == set(), notebook.name


@pytest.mark.parametrize(
    "name",
    [
        "foundations/edge_attribution",
        "peap/why_position_matters",
        "peap/faithfulness",
        "fingerprints/reading",
        "circus/attribution_graphs",
        "circus/consensus",
        "aliasing/training",
    ],
)
def test_a_methods_notebook_shows_the_source_as_it_is_now(name):
    cells = Book(PROJECT).notebook(name).content["cells"]
    shown = [
        (function, "".join(output["data"]["text/markdown"]))
        for cell in cells
        for output in cell.get("outputs", [])
        for function in output.get("metadata", {}).get("circuitbook", {}).get("source", [])
    ]
    assert shown
    for function, text in shown:
        source = inspect.getsource(pkgutil.resolve_name(f"circuitbook.{function}"))
        assert source in text, f"Run `circuitbook refresh {name}`."
        assert max(map(len, source.splitlines())) <= 84, f"{function} is too wide for the page."
