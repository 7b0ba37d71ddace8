"""The build's runs, kept so that a notebook runs again only when its results could differ."""

import shutil
import sys
import tempfile
from pathlib import Path

from nbformat import NotebookNode

from circuitbook.publishing.execution import execute, read_notebook, require_proven, with_outputs
from circuitbook.publishing.inputs import Inputs, digest
from circuitbook.publishing.jobs import thread_limits
from circuitbook.publishing.outputs import EXPORT_VARIABLE
from circuitbook.publishing.runs import write_results
from circuitbook.publishing.settings import Values
from circuitbook.publishing.sources import Book, Notebook
from circuitbook.views.embedding import STATIC_VARIABLE

KEPT_RUNS = 4  # for each notebook: enough to switch between parameter files at no cost


def executed(
    book: Book, notebook: Notebook, values: Values, build: Path, threads: int | None = None
) -> NotebookNode:
    """The notebook with its outputs, from the cache or from a new run."""
    folder = _folder(book, notebook, values, build)
    copy = folder / notebook.path.name
    if copy.exists():
        sys.stderr.write(f"{notebook.name}: unchanged\n")  # in one piece, since other jobs write too
    else:
        _run(book, notebook, values, folder, build / "failed" / f"{notebook.name}.ipynb", threads)
    copy.touch()  # marks it as the most recently used
    runs = sorted(folder.parent.glob(f"*/{copy.name}"), key=lambda path: path.stat().st_mtime_ns)
    for old in runs[:-KEPT_RUNS]:
        shutil.rmtree(old.parent)
    result = with_outputs(notebook, values, read_notebook(copy))
    require_proven(notebook, result)
    return result


def fresh(book: Book, notebook: Notebook, build: Path, threads: int) -> NotebookNode | None:
    """The notebook with the outputs of a run with its defaults on that many threads, if one still holds."""
    folder = _folder(book, notebook, {}, build)
    if not (folder / _mark(threads)).exists():
        return None
    return with_outputs(notebook, {}, read_notebook(folder / notebook.path.name))


def _mark(threads: int | None) -> str:
    return f".threads-{threads}"


def forget(book: Book, notebook: Notebook, build: Path) -> None:
    """Drop the run that `fresh` would find."""
    shutil.rmtree(_folder(book, notebook, {}, build), ignore_errors=True)


def _run(
    book: Book, notebook: Notebook, values: Values, folder: Path, failed_copy: Path, threads: int | None
) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".running-", dir=folder.parent) as scratch:
        made = Path(scratch, "run")
        variables = {EXPORT_VARIABLE: str(made), STATIC_VARIABLE: notebook.static_url} | thread_limits(
            threads
        )
        result = execute(book, notebook, values, failed_copy=failed_copy, variables=variables)
        write_results(result, made / notebook.path.name)
        (made / _mark(threads)).touch()
        shutil.rmtree(folder, ignore_errors=True)
        made.rename(folder)
    failed_copy.unlink(missing_ok=True)


def _folder(book: Book, notebook: Notebook, values: Values, build: Path) -> Path:
    key = digest([notebook.changed(values), Inputs(book, notebook).of(values)])
    return build / "runs" / notebook.name / key
