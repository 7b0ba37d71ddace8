"""The build's runs, kept so that a notebook runs again only when its results could differ."""

import glob
import shutil
import sys
from pathlib import Path

from nbformat import NotebookNode

from circuitbook.book.execution import execute, read_notebook, require_proven, with_outputs
from circuitbook.book.inputs import Inputs, digest
from circuitbook.book.jobs import thread_limits
from circuitbook.book.parameter_files import Values
from circuitbook.book.runs import write_results
from circuitbook.book.sources import Book, Notebook
from circuitbook.folders import locked, move, scratch
from circuitbook.publishing.outputs import EXPORT_VARIABLE

KEPT_RUNS = 4  # for each notebook: enough to switch between parameter files at no cost


def executed(
    book: Book, notebook: Notebook, values: Values, build: Path, threads: int | None = None
) -> NotebookNode:
    """The notebook with its outputs, from the cache or from a new run."""
    folder = _folder(book, notebook, values, build)
    copy = folder / notebook.path.name
    with locked(build):  # or another build could drop the run between our finding and reading it
        kept = _use(copy) if copy.exists() else None
    if kept is None:
        kept = _run(book, notebook, values, folder, build, threads)
    else:
        sys.stderr.write(f"{notebook.name}: unchanged\n")  # in one piece, since other jobs write too
    result = with_outputs(notebook, values, kept)
    require_proven(notebook, result)
    return result


def fresh(book: Book, notebook: Notebook, build: Path, threads: int) -> NotebookNode | None:
    """The notebook with the outputs of a run with its defaults on that many threads, if one still holds."""
    folder = _folder(book, notebook, {}, build)
    if not folder.exists():
        return None
    with locked(build):
        if not all((folder / name).exists() for name in (_mark(threads), notebook.path.name)):
            return None
        return with_outputs(notebook, {}, read_notebook(folder / notebook.path.name))


def _use(copy: Path) -> NotebookNode:
    """Read a run, mark it as the most recently used, and drop the least."""
    copy.touch()
    runs = sorted(copy.parents[1].glob(f"*/{glob.escape(copy.name)}"), key=lambda p: p.stat().st_mtime_ns)
    for old in runs[:-KEPT_RUNS]:
        shutil.rmtree(old.parent)
    return read_notebook(copy)


def _mark(threads: int | None) -> str:
    return f".threads-{threads}"


def forget(book: Book, notebook: Notebook, build: Path) -> None:
    """Drop the run that `fresh` would find."""
    if (folder := _folder(book, notebook, {}, build)).exists():
        with locked(build):
            shutil.rmtree(folder, ignore_errors=True)


def _run(
    book: Book, notebook: Notebook, values: Values, folder: Path, build: Path, threads: int | None
) -> NotebookNode:
    failed_copy = build / "failed" / f"{notebook.name}.ipynb"
    with scratch(build) as made:
        variables = {EXPORT_VARIABLE: str(made)} | thread_limits(threads)
        result = execute(book, notebook, values, failed_copy=failed_copy, variables=variables)
        write_results(result, made / notebook.path.name)
        (made / _mark(threads)).touch()
        failed_copy.unlink(missing_ok=True)
        with locked(build):
            shutil.rmtree(folder, ignore_errors=True)
            move(made, folder)
            return _use(folder / notebook.path.name)


def _folder(book: Book, notebook: Notebook, values: Values, build: Path) -> Path:
    key = digest([notebook.changed(values), Inputs(book, notebook).of(values)])
    return build / "runs" / notebook.name / key
