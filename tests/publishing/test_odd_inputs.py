"""Odd names, files that blow up, and the length of messages."""

import json
import pickle
import warnings

import pytest
from tiny_books import cli, make_book, write, write_notebook

from circuitbook import InputError, InputWarning, errors
from circuitbook.book import parameter_files
from circuitbook.book.failures import RunError
from circuitbook.book.sources import Book
from circuitbook.book.sweeps import grids
from circuitbook.storage import read_bytes, write_atomically

LISTS = ", ".join(f"&a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(12))
MERGES = ", ".join(f"&a{i + 1} {{<<: [{', '.join([f'*a{i}'] * 9)}]}}" for i in range(12))
BOMBS = {
    "lists": f"[&a0 [1], {LISTS}]",
    "merges": f"[&a0 {{n: 1}}, {MERGES}]",
    "text": f"[&a0 {'x' * 50_000}, {'*a0, ' * 300}]",
    "circle": "&a [*a]",
}


def test_the_commands_work_among_special_characters(tmp_path):
    root = make_book(tmp_path / "book [v2] $HOME 50% #1 {é}'s")
    write_notebook(root, "part/demo [old]", "print(n)")
    write_notebook(root, "part/draft [1]")
    write(
        root / "_toc.yml", "format: jb-book\nroot: book/index\nchapters:\n- file: notebooks/part/demo [old]\n"
    )
    assert cli(root, "build").status == 0
    assert [page.name for page in root.glob("_build/html/notebooks/part/*")] == ["demo [old].html"]
    assert len(list(root.glob("_build/runs/part/*/*/results.json"))) == 1
    assert cli(root, "refresh", "part/demo [old]").status == 0
    outcome = cli(root, "verify", "part/demo [old]")
    assert outcome.status == 0 and "2 passed" in outcome.out
    assert cli(root, "new", "~draft [1]").status == 0
    assert (root / "~draft [1]/_toc.yml").exists()


@pytest.mark.parametrize(
    ("entry", "names"),
    [
        ("file: ./notebooks/part/demo.ipynb", ["part/demo"]),
        ("file: notebooks/a[1]", ["a[1]"]),
        ("glob: notebooks/*", ["a1", "a[1]"]),
        ("glob: notebooks/**", ["a1", "a[1]", "part/demo"]),
        ("file: ''", []),
    ],
)
def test_only_a_glob_in_the_contents_is_a_pattern(tmp_path, entry, names):
    write(make_book(tmp_path) / "_toc.yml", f"root: book/index\nchapters:\n- {entry}\n")
    for name in ("a1", "a[1]"):
        write_notebook(tmp_path, name)
    assert [notebook.name for notebook in Book(tmp_path).contents] == names


@pytest.mark.parametrize("bomb", BOMBS)
@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("p.yml", "run part/demo --params p.yml --out out"),
        ("p.yml", "sweep part/demo --grid p.yml --out out"),
        ("_toc.yml", "list"),
        ("_config.yml", "build"),
    ],
)
def test_aliases_that_blow_up_are_refused_in_every_file(tmp_path, bomb, file, command):
    write(make_book(tmp_path) / file, f"layers: {BOMBS[bomb]}")
    outcome = cli(tmp_path, *command.split())
    assert outcome.status == 2 and f"{file}, line 1: its aliases" in outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("value", [*BOMBS.values(), "[!!int x]", "[" * 600], ids=range(6))
def test_and_on_the_command_line(tmp_path, value):
    outcome = cli(make_book(tmp_path), "run", "part/demo", "-p", "layers", value, "--out", "out")
    assert outcome.status == 2 and len(outcome.err) < 500 and outcome.err.endswith("default is [1, 2].\n")


def test_every_message_is_capped_and_keeps_its_cause_and_remedy():
    long, usual = f"The cause: {'x' * 10**6}. The remedy.", "x" * 3000
    with pytest.warns(InputWarning) as caught:
        errors.warn(long)
    for message in map(str, (InputError(long), RunError(long), caught[0].message)):
        assert len(message) <= 4000 and "characters left out" in message
        assert message.startswith("The cause") and message.endswith("The remedy.")
    assert str(pickle.loads(pickle.dumps(InputError(usual)))) == usual
    assert str(errors.unknown("thing", long, ["a"])).endswith("The remedy.'. Choose from: a.")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda nb: nb["cells"][1].pop("metadata"), "cells/1/metadata"),
        (lambda nb: nb["cells"][1].update(source=None), "cells/1/source"),
        (lambda nb: nb["metadata"]["circuitbook"].update(memory_gb="3 GB"), "memory_gb"),
        (lambda nb: nb.update(cells={}), "cells"),
    ],
)
def test_a_notebook_that_was_edited_by_hand_gets_the_place_of_its_fault(tmp_path, change, message):
    path = make_book(tmp_path) / "notebooks/part/demo.ipynb"
    change(content := json.loads(path.read_bytes()))
    write(path, json.dumps(content))
    outcome = cli(tmp_path, "list")
    assert (
        outcome.status == 2 and "demo.ipynb is not a whole notebook" in outcome.err and message in outcome.err
    )


@pytest.mark.parametrize(
    ("grid", "params", "pairs", "said"),
    [
        ("n: [1, 2]\nrate: 1", "all: {n: 1}", [("rate", "2"), ("rate", "2")], None),
        ("n: [1, 01, 1]", None, [], "Of the 3 cells in"),
        ("- n: [1, 2]\n- {n: [3, 4], rate: 1}", None, [("n", "2")], "-p n takes the place"),
        ("n: 1", None, [("rate", "1"), ("rate", "2"), ("rate", "3")], "only '3' is used"),
        ("n: 1", "part/other: {n: 1}", [], "sets no parameter of part/demo"),
    ],
)
def test_a_value_that_is_dropped_is_said_once(tmp_path, grid, params, pairs, said):
    write_notebook(make_book(tmp_path), "part/other")
    book, params = Book(tmp_path), params and str(write(tmp_path / "p.yml", params))
    with warnings.catch_warnings(record=True, action="always") as caught:
        grids.read(book, book.contents[0], str(write(tmp_path / "grid.yml", grid)), params, pairs)
    assert [said in str(each.message) for each in caught] == ([True] if said else [])


def test_a_command_gives_a_warning_one_plain_line(tmp_path):
    with warnings.catch_warnings(action="default"):
        outcome = cli(
            make_book(tmp_path), "run", "part/demo", "-p", "n", 1, "-p", "n", 2, "--out", "_toc.yml"
        )
    assert (
        outcome.err.splitlines()[0]
        == "Warning: -p n is given several values, and only '2' is used. Give it once."
    )


def test_two_sections_for_one_notebook_are_refused(tmp_path):
    file = write(make_book(tmp_path) / "p.yml", "part/demo: {n: 1}\nnotebooks/part/demo.ipynb: {rate: 1}")
    with pytest.raises(InputError, match="part/demo has two sections"):
        parameter_files.for_book(Book(tmp_path), str(file))


def test_no_format_is_silently_written_under_anothers_name(tmp_path):
    with pytest.raises(InputError, match=r"as \.csv\. End the name in \.json"):
        write_atomically(tmp_path / "a.CSV", "{}", kind=".json")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for name in ("a.pt", "a.JSON", "a", "a.v2"):
            assert read_bytes(write_atomically(tmp_path / name, "{}", kind=".json")) == b"{}"
    assert ["a.pt will hold json" in str(each.message) for each in caught] == [True]
    assert not (tmp_path / "a.CSV").exists()
