"""`list` and `new`, and finding the book from a wheel."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from tiny_books import PROJECT, cli, make_book, snapshot, write, write_notebook

from circuitbook.book.sources import Book, find_book


def python(folder, *arguments, **variables):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)


def test_list_describes_the_notebooks_without_heavy_imports(tmp_path):
    done = python(make_book(tmp_path), "-X", "importtime", "-m", "circuitbook", "list")
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert lines[:2] == ["part/demo (2 min, 1.5 GB)", "n: int = 4 prompts to use"]
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "numpy", "nbformat", "IPython"}


def test_a_cut_off_notebook_is_named(tmp_path):
    write(make_book(tmp_path) / "notebooks/part/demo.ipynb", '{"cells": [')
    outcome = cli(tmp_path, "list")
    assert outcome.status == 2 and "demo.ipynb is not a whole notebook" in outcome.err


def test_new_copies_the_sources_and_nothing_else(tmp_path):
    root = make_book(tmp_path / "book")
    sources = snapshot(root)
    write(root / "_build/html/index.html", "")
    write(root / "notebooks/.ipynb_checkpoints/demo.ipynb", "")
    assert cli(root, "new", tmp_path / "mine").status == 0
    assert snapshot(tmp_path / "mine") == sources


@pytest.mark.parametrize("target", ["book", "_toc.yml", "notebooks/copy"])
def test_new_refuses_a_folder_in_use(tmp_path, target):
    before = snapshot(make_book(tmp_path))
    assert cli(tmp_path, "new", target).status == 2
    assert snapshot(tmp_path) == before


def test_an_editable_install_uses_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_book().root == PROJECT.resolve()


def test_the_wheel_carries_the_book(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(PROJECT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed := tmp_path / "installed")
    assert (installed / "circuitbook/book/report.html.j2").is_file()
    write_notebook(installed / "circuitbook/_book", "only_in_the_wheel")

    done = python(tmp_path, "-m", "circuitbook", "new", "mine", PYTHONPATH=str(installed))
    assert done.returncode == 0, done.stderr
    expected = {notebook.name for notebook in Book(PROJECT).contents} | {"only_in_the_wheel"}
    copied = {Path(name).with_suffix("").as_posix() for name in snapshot(tmp_path / "mine/notebooks")}
    assert len(expected) > 1 and expected <= copied
