"""A sweep from start to end.

1. See which cells the folder already holds (folder.py).
2. Pack the code once, and each cell's files (archives.py).
3. Give the other cells to Dask (cluster.py). A worker (worker.py) runs each in a process (process.py).
4. Store each cell as it ends, and write the table again.
"""

import sys
from collections import Counter
from pathlib import Path
from typing import Any

from tqdm import tqdm

from circuitbook.book import runs
from circuitbook.book.failures import RunError
from circuitbook.book.inputs import Inputs
from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Book, Notebook
from circuitbook.book.sweeps import archives, cluster
from circuitbook.book.sweeps.folder import TABLE, Cell, Folder, opened
from circuitbook.book.sweeps.process import versions
from circuitbook.errors import InputError, capped
from circuitbook.publishing.asking import CLAUDE

CHANGES = {
    "notebook": "the notebook's code",
    "library": "the library",
    "files": "a file that a parameter names",
    "data": "the book's data",
    "key": "whether there is an API key",
}


def run_sweep(
    book: Book,
    notebook: Notebook,
    grid: list[Values],
    out: Path,
    *,
    scheduler: str | None,
    workers: int | None,
    reuse: bool,
) -> Path:
    """Run the cells that `out` lacks, and return the path of the table."""
    if out.resolve().is_relative_to(book.root / "book"):
        raise InputError(f"{out} is among the book's sources. Choose a folder outside book/.")
    if scheduler is not None and not scheduler.strip():
        raise InputError("The scheduler's address is empty. Give one, or leave --scheduler out.")
    runs.make_folder(book, out)
    with opened(out, notebook) as folder:
        inputs = Inputs(book, notebook, any_folder=False)  # cells that write checkpoints would outdate all
        cells = [folder.cell(values, inputs.of(values)) for values in grid]
        kept = ("finished", "outdated") if reuse else ("finished",)
        to_run = [cell for cell in cells if cell.status not in kept]
        try:
            _describe(folder, cells, reuse)
            folder.start_table(cells)
            if to_run:
                _run(book, notebook, folder, cells, to_run, scheduler, workers)
        except KeyboardInterrupt:
            folder.write_table(cells)
            raise
        finally:
            if folder.earlier.exists():
                _say(f"What this sweep replaced is in {folder.earlier}")
    _compare_versions(cells)
    if failed := sum(cell.status == "failed" for cell in cells):
        raise RunError(
            f"{failed} of {_count(len(cells))} failed. {out / TABLE} has the causes, and the other results. "
            "Run the command again to retry."
        )
    return out / TABLE


def _run(
    book: Book,
    notebook: Notebook,
    folder: Folder,
    cells: list[Cell],
    to_run: list[Cell],
    scheduler: str | None,
    workers: int | None,
) -> None:
    code, memory_gb = archives.code(book, notebook), notebook.settings.get("memory_gb", 0)

    def order(cell: Cell) -> tuple[dict[str, Any], list[bytes]]:
        if scheduler is None:
            return {"notebook": notebook.name, "values": cell.values, "folder": str(Path.cwd())}, [code]
        values, files = archives.files(notebook.defaults | cell.values)
        if CLAUDE not in cell.values:  # to send its default would be to ask for it
            values.pop(CLAUDE, None)
        return {"notebook": notebook.name, "values": values, "folder": None}, [code, files]

    if scheduler is None:
        # Divided by the whole grid, so that a cell has the same threads, and rounding, after a restart.
        connection = cluster.local(len(cells), memory_gb, workers)
    else:
        connection = cluster.distant(scheduler, memory_gb, workers)
        for name in dict.fromkeys(f for c in to_run for f in archives.folders(notebook.defaults | c.values)):
            _say(f"Note: the folder {name} is not sent. Workers that need it must find it by a full path.")
    varied = [name for name, first in cells[0].values.items() if any(c.values[name] != first for c in cells)]
    done = len(cells) - len(to_run)
    with connection as dask, tqdm(total=len(cells), initial=done, unit="cell", disable=None) as bar:
        if dask.threads:
            _say(f"Running {dask.at_most} at once, with {_count(dask.threads, 'thread')} each.")
        for number, (cell, outcome, files) in enumerate(dask.run(to_run, order, _say), done + 1):
            folder.store(cell, outcome, files)
            folder.write_table(cells)
            label = ", ".join(f"{name}={cell.values[name]!r}" for name in varied) or notebook.name
            ending = f"failed. {outcome['error']}" if "error" in outcome else f"{outcome['seconds']:.0f} s"
            bar.update()
            _say(f"[{number}/{len(cells)}] {label}: {ending}")


def _describe(folder: Folder, cells: list[Cell], reuse: bool) -> None:
    count = Counter(cell.status for cell in cells)
    words = {
        "finished": "already finished",
        "outdated": "outdated",
        "failed": "to retry",
        "waiting": "to run",
    }
    parts = ", ".join(f"{count[status]} {text}" for status, text in words.items() if count[status])
    _say(f"{_count(len(cells))}: {parts}.")
    if changes := dict.fromkeys(CHANGES[name] for c in cells if c.status == "outdated" for name in c.changes):
        fate = (
            "They are kept, and marked in the table" if reuse else "They run again; --reuse would keep them"
        )
        _say(f"Changed since the outdated cells ran: {', '.join(changes)}. {fate}.")
    if damaged := folder.damaged(cells):
        _say(f"Note: the files of {_count(len(damaged))} are damaged or missing, so they are made again.")
    if others := folder.others(cells):
        _say(f"Note: {folder.path / 'cells'} also holds {_count(len(others))} outside this grid and table.")


def _compare_versions(cells: list[Cell]) -> None:
    here = versions()
    used = Counter(pair for cell in cells if cell.record for pair in cell.record.versions.items())
    for (name, version), count in used.items():
        if version != here.get(name):
            _say(
                f"Note: {_count(count)} ran with {name} {version}. This machine has {here.get(name, 'none')}."
            )


def _count(number: int, thing: str = "cell") -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"


def _say(line: str) -> None:
    tqdm.write(capped(line), file=sys.stderr)
