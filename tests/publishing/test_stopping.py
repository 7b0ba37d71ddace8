"""A full disk and Ctrl-C: one line, and earlier results stay."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from processes import all_end, held, start  # noqa: F401
from tiny_books import cli, make_book, snapshot, write

from circuitbook import InputError, folders
from circuitbook.book import cache, downloads, execution, stored
from circuitbook.book.sources import Notebook

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses the signals and limits of POSIX")
RUN = ("run", "part/demo", "--out", "out")


def full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def assert_says_full(status, said):
    [line] = [
        line for line in said.splitlines() if line and not line.startswith(("part/demo", "1 cell", "Note"))
    ]
    assert status == 2 and line.startswith("Cannot write") and "Free some space" in line


@posix
def test_a_disk_that_fills_while_a_notebook_writes(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"  # in the kernel alone
    make_book(tmp_path, limit, "import pathlib; pathlib.Path('big').write_bytes(bytes(2000))")
    write(tmp_path / "out/results.json", "earlier")
    outcome = cli(tmp_path, *RUN)
    assert_says_full(outcome.status, outcome.err)
    assert snapshot(tmp_path / "out") == {"results.json": b"earlier"}


@pytest.mark.parametrize(
    "command",
    [
        " ".join(RUN),
        "record part/demo --as earlier --replace",
        "sweep part/demo --grid grid.yml --out out",
        "build",
        "build --stored",
        "refresh",
        "new copy",
        "fetch some/model",
    ],
)
def test_every_command_on_a_full_disk(tmp_path, monkeypatch, command):
    make_book(tmp_path)
    for name in ("out/results.json", "book/results/earlier.json", "_build/html/.circuitbook-site"):
        write(tmp_path / name, "earlier")
    write(tmp_path / "grid.yml", "n: 1")
    before = snapshot(tmp_path)
    monkeypatch.setattr(
        execution, "_run", lambda notebook, *_: (execution.read_notebook(notebook.path), False)
    )
    monkeypatch.setattr(execution, "explain", lambda *_: None)
    monkeypatch.setattr("circuitbook.book.record.describe_hardware", str)
    for owner, name in [(Path, "write_bytes"), (shutil, "copyfile"), (downloads, "hf_hub_download")]:
        monkeypatch.setattr(owner, name, full)
    outcome = cli(tmp_path, *command.split())
    assert_says_full(outcome.status, outcome.err)
    assert snapshot(tmp_path) == before


@posix
def test_a_disk_with_no_room_even_for_a_temporary_file(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); import circuitbook.__main__"
    command = [sys.executable, "-B", "-c", limit, *RUN]
    done = subprocess.run(command, cwd=make_book(tmp_path), capture_output=True, text=True)
    assert_says_full(done.returncode, done.stderr)


def test_any_writer_that_fills_a_scratch_folder_names_the_users_folder(tmp_path):
    with pytest.raises(InputError) as error, folders.scratch(tmp_path):
        full()  # as matplotlib does in a discovery's folder
    assert str(error.value).startswith(f"Cannot write {tmp_path}: No space")
    assert list(tmp_path.iterdir()) == []


def test_a_copy_that_cannot_be_kept_does_not_hide_why_the_notebook_failed(tmp_path, monkeypatch):
    make_book(tmp_path, "1 / 0")
    monkeypatch.setattr(Path, "write_bytes", full)
    outcome = cli(tmp_path, *RUN)
    assert outcome.status == 1 and "ZeroDivisionError" in outcome.err and "Cannot keep it" in outcome.err
    assert "is kept as" not in outcome.err


@posix
def test_ctrl_c_during_a_notebook(start, held, tmp_path):  # noqa: F811
    write(make_book(tmp_path, held.code) / "out/results.json", "earlier")
    before = snapshot(tmp_path)
    process = start(tmp_path, "circuitbook", *RUN)
    kernel = held.kernel(process)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    all_end([kernel])
    [line] = [line for line in process.said().splitlines() if line and not line.startswith("part/demo")]
    assert line.startswith("Stopped") and snapshot(tmp_path) == before


def test_a_check_that_was_stopped_is_no_difference_and_costs_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(Notebook, "stale", lambda _: None)
    monkeypatch.setattr(stored.subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], -9, ""))
    monkeypatch.setattr(cache, "forget", lambda *_: pytest.fail("the build's run was dropped"))
    outcome = cli(make_book(tmp_path), "verify")
    assert outcome.status == 1 and "was not verified" in outcome.err and "differs" not in outcome.err


@posix
def test_a_kernel_that_has_finished_gets_no_ctrl_c(tmp_path, capfd):
    # Between cells the kernel puts this handler back. In mid-reply, it would log the signal as an error.
    listen = "get_ipython().kernel.saved_sigint_handler = lambda *_: open('signalled', 'w').close()"
    make_book(tmp_path, f"{listen}\nimport atexit\natexit.register(lambda: open('ended', 'w').close());")
    assert cli(tmp_path, "refresh").status == 0
    assert {path.name for path in (tmp_path / "notebooks/part").iterdir()} == {"demo.ipynb", "ended"}
    assert "ERROR" not in capfd.readouterr().err
