"""`circuitbook refresh` and `verify`: the outputs that are committed with the notebooks."""

import importlib.util
import os
import subprocess
import sys

from nbformat import NotebookNode

from circuitbook.book import cache
from circuitbook.book.execution import execute, require_proven, write_notebook
from circuitbook.book.failures import RunError
from circuitbook.book.inputs import path_named, texts
from circuitbook.book.jobs import for_each, thread_limits
from circuitbook.book.sources import SENSITIVE, Book, Notebook
from circuitbook.errors import InputError
from circuitbook.publishing.outputs import failed_findings
from circuitbook.storage import no_room

# Threads change the rounding, and so the course of a training run. Cores must not change what is stored.
THREADS = 1
PROCESSOR_VARIABLE = "CIRCUITBOOK_PROCESSOR"  # tells pytest, which would import torch only to find out


def refresh(book: Book, notebook: Notebook) -> None:
    """Store the outputs of a run with the defaults: the build's, or a new one in the notebook's folder."""
    failed_copy = book.root / "_build" / "failed" / f"{notebook.name}.ipynb"
    if (executed := _from_the_build(book, notebook)) is not None:
        sys.stderr.write(f"{notebook.name}: taken from the build\n")
    else:
        variables = thread_limits(THREADS)
        executed = execute(
            book, notebook, {}, failed_copy=failed_copy, variables=variables, folder=notebook.path.parent
        )
        del executed.metadata.circuitbook["parameters"]  # they are the defaults, which the notebook shows
    require_proven(notebook, executed)
    if failed := failed_findings(output for cell in executed.cells for output in cell.get("outputs", [])):
        raise RunError(
            f"In {notebook.name}, a finding does not hold, so nothing was stored. Rewrite the finding and "
            "the text around it to say what the run gives:\n" + "\n".join(failed)
        )
    if notebook.sensitive_cells:
        executed.metadata.circuitbook.processor = _this_processor()
    write_notebook(notebook.path, executed)
    failed_copy.unlink(missing_ok=True)


def _from_the_build(book: Book, notebook: Notebook) -> NotebookNode | None:
    """A build runs in the reader's folder and nbval in the notebook's, so no default may be a path."""
    for text in texts(notebook.defaults):
        if path_named(text) or path_named(str(notebook.path.parent / text)):
            return None
    return cache.fresh(book, notebook, book.root / "_build", THREADS)


def verify(book: Book, notebooks: list[Notebook], jobs: int = 1) -> None:
    """Hold the stored outputs against a rerun, of `jobs` notebooks at a time."""
    if reasons := [reason for notebook in notebooks if (reason := notebook.stale())]:
        raise RunError("\n".join(reasons))
    if not notebooks:
        raise InputError(f"There are no notebooks to verify in {book.root}.")
    if importlib.util.find_spec("nbval") is None:
        raise InputError("Verifying needs nbval. Install it with `pip install nbval`.")
    agreed = for_each(notebooks, lambda notebook, _: _agrees(book, notebook), jobs)
    if names := " ".join(nb.name for nb, agrees in zip(notebooks, agreed, strict=True) if not agrees):
        raise RunError(
            f"A rerun differs from the stored outputs. If it should, run `circuitbook refresh {names}`."
        )


def stored_elsewhere(notebook: Notebook) -> bool:
    """Whether its sensitive cells were run on another kind of processor, which rounds differently."""
    return "processor" in notebook.settings and notebook.settings["processor"] != _this_processor()


def _this_processor() -> str:
    if told := os.environ.get(PROCESSOR_VARIABLE):
        return told
    from circuitbook.models.hardware import choose_device, describe

    return describe(choose_device(None))


def _agrees(book: Book, notebook: Notebook) -> bool:
    pytest = [sys.executable, "-P", "-m", "pytest", "-q", "-c", os.devnull, "--rootdir=."]
    plugins = ["--noconftest", "-p", "no:cacheprovider", "-p", "circuitbook.book.nbval_plugin"]
    plugins += ["-p", "nbval.plugin", "--assert=plain"]  # no other: they take longer to load than pytest
    variables = {"PYTHONIOENCODING": "utf-8", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    if "processor" in notebook.settings:
        variables[PROCESSOR_VARIABLE] = _this_processor()
    # No path of the user's is an argument, since pytest gives `[`, `::` and `$` meanings of its own there.
    done = subprocess.run(
        [
            *pytest,
            *plugins,
            "--nbval",
            "--nbval-current-env",
            f"--only-notebook={notebook.name}",
            "notebooks",
        ],
        cwd=book.root,
        env=os.environ | variables | thread_limits(THREADS),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode and (full := no_room(done.stdout, f"what {notebook.name} needs to run")):
        raise InputError(full)
    if done.returncode not in (
        0,
        1,
    ):  # it was stopped, or could not start, and so says nothing of the outputs
        raise RunError(f"{notebook.name} was not verified. pytest reported:\n{done.stdout}")
    heading = notebook.name
    if stored_elsewhere(notebook):
        heading += (
            f"\nStored on {notebook.settings['processor']} and rerun on {_this_processor()}, so only words "
            f"are compared in the cells tagged `{SENSITIVE}` ({notebook.sensitive_cells})."
        )
    print(f"{heading}\n{done.stdout}", end="", flush=True)  # in one piece, since other jobs write too
    if done.returncode:
        # The build's run may be as outdated, after an upgrade say, and `refresh` would take it.
        cache.forget(book, notebook, book.root / "_build")
    return done.returncode == 0
