import contextlib
import io
import re
import shutil

import nbformat
import pytest
from tiny_books import cli, make_book, write, write_notebook

from circuitbook.book import cache, stored
from circuitbook.book.failures import RunError
from circuitbook.book.sources import Book

NOISY = """\
import os, sys, warnings
from tqdm import tqdm
warnings.warn("careful")
for _ in tqdm(range(3)):
    print(os.getcwd(), sys.executable)"""


@pytest.fixture(scope="module")
def refreshed(tmp_path_factory):
    root = make_book(tmp_path_factory.mktemp("stored"), NOISY, "print(open('value.txt').read())", "")
    write(root / "notebooks/part/value.txt", "0.499")
    write_notebook(root, "part/draft", "raise RuntimeError")
    outcome = cli(root, "refresh", "part/demo")
    assert outcome.status == 0, outcome.err
    return root


@pytest.fixture
def root(refreshed, tmp_path):
    return shutil.copytree(refreshed, tmp_path / "elsewhere")


def test_stored_outputs_hold_nothing_of_this_machine_or_moment(refreshed):
    text = (refreshed / "notebooks/part/demo.ipynb").read_text("utf-8")
    outputs = {output.name: output.text for output in nbformat.reads(text, 4).cells[2].outputs}
    assert outputs["stderr"] == "UserWarning: careful\n"
    assert outputs["stdout"].startswith("<book>") and "<python>" in outputs["stdout"]
    assert not [word for word in (refreshed.name, "papermill", "iopub") if word in text]


def test_refreshing_again_changes_no_byte(refreshed, root):
    assert cli(root, "refresh", "part/demo").status == 0
    first, second = (folder / "notebooks/part/demo.ipynb" for folder in (refreshed, root))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("value", "status", "report"), [("0.500", 0, "4 passed"), ("0.6", 1, "rerun:  '0.6")]
)
def test_verify_allows_rounding_and_no_more(root, value, status, report):
    write(root / "notebooks/part/value.txt", value)
    outcome = cli(root, "verify", "part/demo")
    assert outcome.status == status and report in outcome.out


def test_a_sensitive_cell_is_held_to_its_words_on_another_processor_and_to_its_numbers_here(tmp_path):
    root = make_book(tmp_path, "print(open('value.txt').read())", "print(open('value.txt').read()[-4:])")
    path, value = root / "notebooks/part/demo.ipynb", write(root / "notebooks/part/value.txt", "held 0.50")
    notebook = nbformat.read(path, 4)
    notebook.cells[2].metadata.tags = ["rounding-sensitive"]
    nbformat.write(notebook, path)
    stored.refresh(Book(root), Book(root).notebook("part/demo"))
    notebook = nbformat.read(path, 4)
    here = notebook.metadata.circuitbook.processor

    def failing_cells(processor, text):
        notebook.metadata.circuitbook.processor = processor
        nbformat.write(notebook, path)
        write(value, text)
        with pytest.raises(RunError), contextlib.redirect_stdout(io.StringIO()) as out:
            stored.verify(Book(root), [Book(root).notebook("part/demo")])
        assert ("only words are compared" in out.getvalue()) == (processor != here)
        return re.findall(r"^FAILED \S+::Cell (\d)", out.getvalue(), re.M)

    assert failing_cells(here, "held 0.60") == ["1", "2"]
    assert failing_cells("an abacus", "held 0.60") == ["2"]


def test_verify_fails_on_edited_code_and_on_a_notebook_never_run(root):
    path = root / "notebooks/part/demo.ipynb"
    write(path, path.read_text("utf-8").replace("# a rate", "# the rate"))
    outcome = cli(root, "verify")
    assert outcome.status == 1
    assert "part/demo has code that was edited" in outcome.err
    assert "part/draft has no stored run" in outcome.err


def test_refresh_outside_a_book_is_refused(tmp_path):
    outcome = cli(tmp_path, "refresh")
    assert outcome.status == 2 and "inside a book" in outcome.err


def test_refresh_takes_the_builds_run_until_verify_finds_it_outdated(tmp_path, capfd):
    value = write(tmp_path / "value.txt", "one")
    root = make_book(tmp_path / "book", f"print(open({str(value)!r}).read())")
    write_notebook(root, "part/other", "print({'a', 'b', 'c', 'd', 'e', 'f'})")
    path, book = root / "notebooks/part/demo.ipynb", Book(root)
    cache.executed(book, book.notebook("part/demo"), {}, root / "_build", threads=1)
    write(value, "two")  # which the cache cannot know
    assert "part/demo: taken from the build" in cli(root, "refresh").err
    taken, book = path.read_text("utf-8"), Book(root)
    with pytest.raises(RunError, match="`circuitbook refresh part/demo`"):
        stored.verify(book, list(book.notebooks.values()), jobs=2)
    assert "part/other\n" in capfd.readouterr().out
    assert cli(root, "refresh", "part/demo").status == 0
    assert '"one\\n"' in taken and path.read_text("utf-8") == taken.replace('"one\\n"', '"two\\n"')
