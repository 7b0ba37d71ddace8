"""Commands that share a folder, and what a killed one leaves."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import all_end, held, start  # noqa: F401
from tiny_books import cli, make_book, snapshot, write

from circuitbook import InputWarning, folders
from circuitbook.book import cache, execution, record, site
from circuitbook.book.sources import Book
from circuitbook.storage import write_atomically


def hidden(folder):
    return sorted(path.name for path in folder.rglob(".*"))


def test_results_that_arrive_together_are_all_kept_and_never_mixed(tmp_path):
    out, names, together = tmp_path / "out", ("results.json", "a.csv", "figures/b.svg"), threading.Barrier(4)

    def command(number):
        with folders.scratch(out) as made:
            for name in names:
                write(made / name, str(number))
            together.wait(60)
            folders.deliver(made, out)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(command, range(20)))
    runs = [{(run / name).read_text() for name in names} for run in (out, *out.glob("previous/*"))]
    assert sorted(int(only) for (only,) in runs) == list(range(20))
    assert hidden(out) == [folders.MANIFEST]


def test_a_lock_that_is_removed_after_each_use_still_admits_one_at_a_time(tmp_path):
    def add_one(_):
        with folders.locked(tmp_path):
            write(count, str(int(count.read_text()) + 1))

    count = write(tmp_path / "count", "0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(300)))
    assert snapshot(tmp_path) == {"count": b"300"}


def test_a_run_spares_a_living_commands_scratch_and_clears_a_killed_ones(start, held, tmp_path):  # noqa: F811
    out = make_book(tmp_path, held.code) / "out"
    for name in (".circuitbook-notes/a", ".running-mine/a", ".circuitbook-0123456789ab.txt"):
        write(out / name, "mine")
    mine, arguments = hidden(out), ("run", "part/demo", "--out", "out")
    first = start(tmp_path, "circuitbook", *arguments)
    kernel = held.kernel(first)
    living = hidden(out)
    assert len(living) > len(mine)
    with folders.scratch(out):
        pass
    assert hidden(out) == living

    first.kill()
    kernel.kill()
    first.wait()  # a zombie's other threads may still hold its locks
    all_end([kernel])
    write(out / folders.LOCK, "")  # as if it had died with the folder locked
    assert cli(tmp_path, *arguments).status == 0
    assert hidden(out) == sorted([*mine, folders.MANIFEST])


def test_the_half_written_file_of_a_killed_process_goes_and_a_new_one_stays(tmp_path):
    names = [f".{'a' * 32}.partial", ".mine.partial", f".{'b' * 32}.partial"]
    for name in names[:2]:
        os.utime(write(tmp_path / name, "half"), (0, 0))
    write(tmp_path / names[2], "half")
    write_atomically(tmp_path / "whole", "")
    assert set(hidden(tmp_path)) == set(names[1:])


def test_new_goes_on_where_it_was_killed(tmp_path):
    sources = snapshot(make_book(tmp_path / "book"))
    write(tmp_path / "copy/.circuitbook-0123456789ab/_toc.yml", "half")
    write(tmp_path / "copy/.circuitbook-0123456789ab.lock", "")
    assert cli(tmp_path / "book", "new", tmp_path / "copy").status == 0
    assert snapshot(tmp_path / "copy") == sources


@pytest.mark.parametrize("replace", [False, True])
def test_a_recording_that_appears_during_the_run_is_not_overwritten(tmp_path, monkeypatch, replace):
    def execute(book, notebook, values, **_):
        write(theirs, "the other command's")
        return execution.read_notebook(notebook.path)

    book, theirs = Book(make_book(tmp_path)), tmp_path / "book/results/big.json"
    monkeypatch.setattr(record, "execute", execute)
    monkeypatch.setattr(record, "describe_hardware", str)
    with pytest.warns(InputWarning, match="kept as big-2"):
        ours = record.record_run(book, book.contents[0], {"n": 7}, "big", replace=replace)
    assert (theirs.read_text(), json.loads(ours.read_bytes())["parameters"]["n"]) == (
        "the other command's",
        7,
    )
    assert hidden(tmp_path) == []


def test_builds_that_end_together_leave_one_whole_site(tmp_path, monkeypatch):
    together = threading.Barrier(3, timeout=60)

    def execute(book, notebook, values, **_):
        together.wait()
        return execution.read_notebook(notebook.path)

    def render(source):
        together.wait()
        return write(source / "html/index.html", "whole").parent

    monkeypatch.setattr(cache, "execute", execute)
    monkeypatch.setattr(site, "_render", render)
    root = make_book(tmp_path)
    with ThreadPoolExecutor(3) as pool:
        pages = list(pool.map(lambda _: site.build(Book(root), {}, root / "_build", stored=False), range(3)))
    assert [page.read_text() for page in pages] == ["whole"] * 3
    assert sorted(path.name for path in (root / "_build").iterdir()) == ["html", "runs"]
