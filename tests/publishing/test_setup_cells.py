"""The cell that installs the library. test_editions.py has a real install, from the students' wheel."""

import subprocess
import sys

import nbformat
import pytest
from tiny_books import cli, make_book, snapshot, write

from circuitbook.book import handouts, site
from circuitbook.book.configuration import Repository
from circuitbook.book.sources import Book

ADDRESS = "https://github.com/OWNER/NAME"


def without_packages(cell, folder):
    """The error from a Python that cannot see the library."""
    done = subprocess.run(
        [sys.executable, "-S", "-E", "-c", cell], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 1
    return done.stderr.partition("RuntimeError: ")[2]


@pytest.mark.parametrize("repository", [None, Repository(ADDRESS, "main")])
def test_it_does_nothing_where_the_library_is_present(repository, capfd):
    exec(handouts.from_repository(repository).source, {})
    assert capfd.readouterr() == ("", "")


def test_without_an_address_it_says_what_to_do_even_beside_a_clone(tmp_path):
    (tmp_path / "circuitbook").mkdir()
    assert "set LIBRARY to" in without_packages(handouts.from_repository(None).source, tmp_path)


def test_a_failed_install_stops_the_notebook_with_pips_words(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    cell = handouts.from_repository(None).source.replace('LIBRARY = ""', 'LIBRARY = "./absent"')
    assert "Could not install ./absent. pip reported:\nERROR" in without_packages(cell, tmp_path)


def test_a_new_address_reaches_the_notebooks_and_costs_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "_render", lambda source: source)
    path = make_book(tmp_path, "print(n)") / "notebooks/part/demo.ipynb"
    older = nbformat.read(path, 4)
    older.cells.insert(1, nbformat.v4.new_markdown_cell("> Install it.", metadata={"tags": ["setup"]}))
    older.cells[-1].metadata.tags = ["setup"]  # an author's own tag
    nbformat.write(older, path)
    assert cli(tmp_path, "refresh", "--setup").status == 0
    assert cli(tmp_path, "build").status == cli(tmp_path, "refresh").status == 0

    config = (tmp_path / "_config.yml").read_text("utf-8")
    write(tmp_path / "_config.yml", config.replace('url: ""', f"url: {ADDRESS}.git\n  branch: v2"))
    assert "refresh --setup" in cli(tmp_path, "build", "--stored").err
    assert cli(tmp_path, "refresh", "--setup").status == 0
    _, setup, _, last = nbformat.read(path, 4).cells
    assert f'LIBRARY = "git+{ADDRESS}@v2"' in setup.source and last.outputs[0].text == "4\n"
    assert Book(tmp_path).contents[0].stale() is None
    assert cli(tmp_path, "build").err == "part/demo: unchanged\n"
    before = snapshot(tmp_path / "notebooks")
    assert cli(tmp_path, "refresh", "--setup").err == "" and snapshot(tmp_path / "notebooks") == before
