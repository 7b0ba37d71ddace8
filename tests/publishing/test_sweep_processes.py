"""Sweeps with real processes: on this machine, and on a scheduler and workers that listen on loopback."""

import json
import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest
from processes import all_end, held, start, until  # noqa: F401
from tiny_books import cli, make_book, read_rows, write

from circuitbook.book.sweeps import cluster

# ruff: noqa: F811

SWEEP = ["sweep", "part/demo", "--grid", "grid.yml", "--out", "out"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
READS = """\
import os
from circuitbook.publishing import book_file, record
record(share=6 // n, text=open(prompts).read(), page=book_file("index.md").read_text().strip())
record(machine=os.environ.get("MACHINE"), threads=os.environ["OMP_NUM_THREADS"])"""


@pytest.fixture
def dask(start, tmp_path):
    """Starts `dask scheduler` and `dask worker`s, in folders of their own and with no usable Circuitbook."""

    def dask(*names):
        write(tmp_path / "broken/circuitbook/__init__.py", "raise ImportError('another version')")
        file, python = tmp_path / "scheduler.json", {"PYTHONPATH": str(tmp_path / "broken")}
        options = [*LOOPBACK, "--scheduler-file", file]
        scheduler = start(tmp_path / "scheduler", "dask", "scheduler", "--port", 0, *options, **python)
        options += ["--nthreads", 1, "--no-nanny", "--local-directory", "."]
        workers = {n: start(tmp_path / n, "dask", "worker", *options, MACHINE=n, **python) for n in names}
        until(lambda: all("Registered to" in worker.said() for worker in workers.values()), *workers.values())
        return json.loads(file.read_bytes())["address"], scheduler, workers

    return dask


def test_a_local_sweep_records_a_failure_and_goes_on(tmp_path):
    write(make_book(tmp_path, READS) / "grid.yml", "n: [0, 2]\nprompts: mine.csv")
    write(tmp_path / "mine.csv", "mine")
    outcome = cli(tmp_path, *SWEEP, "--workers", 1)
    failed, finished = read_rows(tmp_path / "out/results.csv")
    assert outcome.status == 1 and "[1/2] n=0: failed" in outcome.err and "[2/2] n=2" in outcome.err
    assert "cell 3" in failed["error"] and failed["error"].endswith("by zero")
    assert (tmp_path / "out" / failed["folder"] / "demo.failed.ipynb").is_file()
    assert (finished["status"], finished["share"], finished["text"]) == ("finished", "3", "mine")
    record = json.loads((tmp_path / "out" / finished["folder"] / "cell.json").read_bytes())
    assert (record["format_version"], record["parameters"]["rate"]) == (1, 0.5)
    assert record["threads"] == int(finished["threads"])


def test_a_cluster_finishes_the_sweep_when_a_worker_is_killed_in_mid_run(dask, start, held, tmp_path):
    address, _, workers = dask("a", "b")
    root = make_book(tmp_path / "home", f"if n == 1: {held.code}", READS)
    write(root / "grid.yml", "n: [1, 2]")
    write(root / "book/index.md", "Only at home")
    mine = write(tmp_path / "mine.csv", "mine")
    sweep = start(root, "circuitbook", *SWEEP, "-p", "prompts", mine, "--scheduler", address)

    kernel = held.kernel(sweep)
    (victim,) = (name for name, worker in workers.items() if worker.pid in [p.pid for p in kernel.parents()])
    assert tmp_path / victim in Path(kernel.cwd()).parents
    orphans = [kernel, kernel.parent()]
    workers.pop(victim).kill()

    assert sweep.wait(120) == 0, sweep.said()
    rows = read_rows(root / "out/results.csv")
    assert [(r["share"], r["text"], r["page"]) for r in rows] == [(s, "mine", "Only at home") for s in "63"]
    assert [rows[0]["machine"]] == list(workers)
    assert all((root / "out" / row["folder"] / "report.html").is_file() for row in rows)
    all_end(orphans)


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a POSIX terminal does")
def test_a_local_sweep_listens_on_loopback_and_ctrl_c_leaves_no_process(start, held, tmp_path):
    write(make_book(tmp_path, held.code) / "grid.yml", "n: [1, 2]")
    sweep = start(tmp_path, "circuitbook", *SWEEP, "--workers", 1)
    held.kernel(sweep)
    family = [sweep, *sweep.children(recursive=True)]
    listening = [c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert set(listening) == {"127.0.0.1"}
    os.killpg(sweep.pid, signal.SIGINT)
    assert sweep.wait(60) == 130
    all_end(family)
    assert "Stopped" in sweep.said() and "Traceback" not in sweep.said()
    assert [row["status"] for row in read_rows(tmp_path / "out/results.csv")] == ["waiting"] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a POSIX terminal does")
def test_ctrl_c_frees_the_workers_and_a_lost_scheduler_gets_one_message(dask, start, held, tmp_path):
    address, scheduler, workers = dask("a")
    write(make_book(tmp_path, held.code) / "grid.yml", "n: 1")
    sweep = start(tmp_path, "circuitbook", *SWEEP, "--scheduler", address)
    kernel = held.kernel(sweep)
    os.killpg(sweep.pid, signal.SIGINT)
    assert sweep.wait(60) == 130
    all_end([kernel])
    assert workers["a"].poll() is None

    workers["a"].kill()
    until(lambda: "Remove worker" in scheduler.said())
    sweep = start(tmp_path, "circuitbook", *SWEEP, "--scheduler", address)
    until(lambda: "no workers" in sweep.said(), sweep)
    scheduler.kill()
    assert sweep.wait(120) == 1
    assert [line.partition(".")[0] for line in sweep.said().splitlines()[2:]] == ["Lost the scheduler"]


@pytest.mark.parametrize("form", ["tcp://127.0.0.1:{}", "http://127.0.0.1:{}", "127.0.0.1:{}x"])
def test_an_unreachable_scheduler_gets_one_message(tmp_path, monkeypatch, form):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    write(make_book(tmp_path) / "grid.yml", "n: 1")
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))  # ours, and not listening
        outcome = cli(tmp_path, *SWEEP, "--scheduler", form.format(taken.getsockname()[1]))
    assert outcome.status == 2
    assert [line[:29] for line in outcome.err.splitlines()[1:]] == ["Cannot reach a Dask scheduler"]
