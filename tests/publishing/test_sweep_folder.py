"""What a sweep runs, keeps and tabulates. Dask is left out here: test_sweep_processes.py has it."""

import contextlib
import io
import json
import zipfile
from types import SimpleNamespace

import filelock
import pytest
from tiny_books import PARAMETERS, cli, make_book, read_rows, snapshot, write, write_notebook

from circuitbook.book import inputs, jobs
from circuitbook.book.sweeps import archives, cluster


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs the command, and adds to its outcome the `n` of the cells that ran, and the table's rows."""

    def sweep(
        grid, *options, failing=(), results=lambda n: {"twice": 2 * n}, versions=None, name="part/demo"
    ):
        def run(cells, order, say):
            for cell in cells:
                ran.append(n := cell.values["n"])
                if n in failing:
                    yield cell, {"status": "failed", "error": "=It broke."}, None
                    continue
                with zipfile.ZipFile(files := io.BytesIO(), "w") as archive:
                    archive.writestr("results.json", json.dumps({"format_version": 1} | results(n)))
                yield cell, {"status": "finished", "seconds": 1, "versions": versions or {}}, files.getvalue()

        ran, table = [], tmp_path / "out/results.csv"
        stand_in = contextlib.nullcontext(SimpleNamespace(run=run, threads=None))
        monkeypatch.setattr(cluster, "local", lambda *_: stand_in)
        write(tmp_path / "grid.yml", grid)
        outcome = cli(tmp_path, "sweep", name, "--grid", "grid.yml", "--out", "out", *options)
        return SimpleNamespace(**vars(outcome), ran=ran, rows=read_rows(table) if table.exists() else None)

    make_book(tmp_path, "x = 1")
    monkeypatch.setattr(inputs, "PACKAGE", write(tmp_path / "lib/a.py", "").parent)
    return sweep


def test_a_restart_runs_only_the_cells_that_failed_or_are_new(sweep, tmp_path):
    first = sweep("n: [1, 2, 3]", failing=[2])
    assert (first.status, first.ran) == (1, [1, 2, 3]) and "1 of 3 cells failed" in first.err
    assert [(row["twice"], row["status"], row["error"]) for row in first.rows] == [
        *[("2", "finished", ""), ("", "failed", "'=It broke."), ("6", "finished", "")]
    ]
    second = sweep("n: [0, 1, 2, 3]\nrate: 0.5")
    assert (second.status, second.ran) == (0, [0, 2])
    assert [row["twice"] for row in second.rows] == ["0", "2", "4", "6"]

    before = snapshot(tmp_path / "out")
    write_notebook(tmp_path, "part/demo", "x = 1", prose="New prose.")
    assert sweep("n: [0, 1, 2, 3]\nrate: 0.5").ran == []
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize(
    ("edit", "cause", "again"),
    [
        (lambda root: write_notebook(root, "part/demo", "x = 2"), "the notebook's code", [1, 2]),
        (lambda root: write(root / "lib/a.py", "new"), "the library", [1, 2]),
        (lambda root: write(root / "book/data/a.json", "new"), "the book's data", [1, 2]),
        (lambda root: write(root / "mine.csv", "new"), "a file that a parameter names", [2]),
    ],
)
def test_outdated_cells_are_reused_only_on_request_and_are_never_lost(sweep, tmp_path, edit, cause, again):
    grid = "- n: 1\n- {n: 2, prompts: mine.csv}"
    write(tmp_path / "mine.csv", "old")
    sweep(grid)
    earlier = snapshot(tmp_path / "out")
    edit(tmp_path)
    reused = sweep(grid, "--reuse")
    assert reused.ran == [] and cause in reused.err
    assert [int(row["n"]) for row in reused.rows if row["status"] == "outdated"] == again
    rerun = sweep(grid, results=lambda n: {"twice": -1})
    assert rerun.ran == again and cause in rerun.err and "previous" in rerun.err
    assert [int(row["n"]) for row in rerun.rows if row["twice"] == "-1"] == again
    assert set(earlier.values()) <= set(snapshot(tmp_path / "out").values())


def test_a_models_folder_is_watched_but_not_one_of_checkpoints(sweep, tmp_path):
    grid = "- {n: 1, label: checkpoints}\n- {n: 2, label: model}"
    write(tmp_path / "model/config.json", "{}")
    sweep(grid)
    for folder in ("checkpoints", "model"):
        write(tmp_path / folder / "weights.safetensors", "new")
    assert sweep(grid).ran == [2]


def test_other_parameters_make_other_cells_and_the_first_ones_stay(sweep):
    sweep("n: [1, 2]")
    other = sweep("n: [1, 2]", "-p", "rate", "2")
    assert other.ran == [1, 2] and "also holds 2 cells" in other.err
    assert sweep("n: [1, 2]").ran == []


def test_a_damaged_cell_runs_again_and_an_edited_table_is_kept(sweep, tmp_path):
    cells = [tmp_path / "out" / row["folder"] for row in sweep("n: [1, 2, 3]").rows]
    write(cells[0] / "cell.json", '{"format_ver')
    (cells[1] / "results.json").unlink()
    write(tmp_path / "out/results.csv", "my notes")
    again = sweep("n: [1, 2, 3]")
    assert again.ran == [1, 2] and again.err.count("2 cells are damaged") == 1
    assert (tmp_path / "out/previous/1/results.csv").read_text("utf-8") == "my notes"


def test_the_table_keeps_text_whole_numbers_and_names_apart(sweep, tmp_path):
    write_notebook(tmp_path, "part/demo", parameters=f'{PARAMETERS}\nstatus: str = ""')
    grid = "- {n: 1, label: '=A1', status: 007}\n- {n: 2, label: '../é, \"x\"', layers: [[3, 4]]}"
    first, second = sweep(grid, results=lambda n: {"n": 5, "step": 300 if n == 1 else None}).rows
    assert list(first) == [
        *("n", "label", "parameter:status", "layers", "result:n", "step"),
        *("status", "error", "seconds", "folder"),
    ]
    assert list(first.values())[:6] == ["1", "'=A1", "007", "[1, 2]", "5", "300"]
    assert list(second.values())[:6] == ["2", '../é, "x"', "", "[3, 4]", "5", ""]
    assert (tmp_path / "out" / second["folder"]).parent == tmp_path / "out/cells"


def test_other_versions_on_a_worker_are_reported(sweep):
    assert (
        "2 cells ran with torch 0.4. This machine has 2" in sweep("n: [1, 2]", versions={"torch": "0.4"}).err
    )


def test_a_folder_that_is_busy_newer_or_another_notebooks_is_left_alone(sweep, tmp_path):
    (row,) = sweep("n: 1").rows
    write_notebook(tmp_path, "part/other")
    write(tmp_path / "out" / row["folder"] / "cell.json", '{"format_version": 2}')
    before = snapshot(tmp_path / "out")
    with filelock.FileLock(tmp_path / "out/.lock"):
        refusals = {"Another sweep": sweep("n: 2")}
    refusals |= {"holds a sweep of part/demo": sweep("n: 2", name="part/other"), "newer": sweep("n: 1")}
    assert all(outcome.status == 2 and cause in outcome.err for cause, outcome in refusals.items())
    assert snapshot(tmp_path / "out") == before


def test_named_files_travel_and_those_outside_the_current_folder_get_new_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "here/in/a.csv", "inside").parents[1])
    full = str(write(tmp_path / "a.csv", "outside"))
    given = {"prompts": ["ioi", "in/a.csv", "../a.csv", full], "model": "in", "n": 3}
    values, packed = archives.files(given)
    archive = zipfile.ZipFile(io.BytesIO(packed))
    assert [archive.read(f"work/{name}") for name in values["prompts"][1:]] == [b"inside", *[b"outside"] * 2]
    assert not [name for name in values["prompts"] if ".." in name or name == full]
    assert (values["prompts"][:2], values["model"], values["n"]) == (["ioi", "in/a.csv"], "in", 3)
    assert archives.folders(given) == ["in"]


@pytest.mark.parametrize(
    ("memory", "memory_gb", "cells"), [(64e9, 3, 8), (10e9, 3, 3), (2e9, 3, 1), (2e9, 0, 8), (None, 3, 8)]
)
def test_eight_cores_take_the_cells_that_memory_allows(memory, memory_gb, cells):
    assert cluster.fitting(8, memory, memory_gb) == cells


@pytest.mark.parametrize(
    ("at_once", "allowed", "threads"), [(3, "", 2), (9, "", 1), (2, "3", 3), (4, "8", 2)]
)
def test_eight_cores_are_shared_within_the_users_limit(monkeypatch, at_once, allowed, threads):
    monkeypatch.setattr(jobs, "cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", allowed)
    assert jobs.threads_each(at_once) == threads
