"""Running one notebook with papermill."""

import json
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

import nbformat
import papermill
import zmq
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from papermill.execute import ERROR_MARKER_TAG

from circuitbook.book.exercise_cells import fold_solutions, unproven
from circuitbook.book.failures import RunError, explain
from circuitbook.book.jobs import in_thread
from circuitbook.book.notebook_files import not_a_notebook, notebook_json, tagged
from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Book, Notebook, code_cells
from circuitbook.book.tidying import tidy
from circuitbook.errors import InputError, capped
from circuitbook.publishing.asking import CLAUDE, has_key, how_to_ask
from circuitbook.publishing.outputs import EXPORT_VARIABLE, FORMAT_VERSION, TEXT_VARIABLE
from circuitbook.storage import write_atomically

INJECTED = "injected-parameters"
STARTS = 3  # kernels that start together may choose the same port, and then one of them dies

# papermill calls a parameter unknown if declared `str | None`, as in older books. Ours are checked before.
# A kernel that died is started again, or reported in our own words.
_HANDLED = re.compile("unknown parameter|Kernel died")
logging.getLogger("papermill").addFilter(lambda entry: not _HANDLED.search(entry.getMessage()))


def execute(
    book: Book,
    notebook: Notebook,
    values: Values,
    *,
    failed_copy: Path,
    variables: dict[str, str],
    folder: Path | None = None,
) -> NotebookNode:
    """Run a notebook in `folder` (by default the current one), and return it with tidy outputs."""
    given = notebook.changed(values)
    if CLAUDE not in given and notebook.defaults.get(CLAUDE) and has_key():
        sys.stderr.write(f"{notebook.name}: {how_to_ask(notebook.defaults[CLAUDE])}")
    executed, died = in_thread(lambda: _run(notebook, given, _kernel(variables, folder or Path.cwd())))
    own = [c for c in executed.cells if not (tagged(c, INJECTED) or tagged(c, ERROR_MARKER_TAG))]
    if failure := explain(notebook.name, own, died):
        error = failure.kind(failure.cause + (_keep(executed, failed_copy) if failure.worth_keeping else ""))
        error.without_paths = capped(failure.cause)
        raise error
    for cell in code_cells(executed.cells):
        cell.outputs = tidy(cell.outputs, book.root)
    result = with_outputs(notebook, values, executed)
    result.metadata.circuitbook.parameters = notebook.defaults | given
    return result


def with_outputs(notebook: Notebook, values: Values, executed: NotebookNode) -> NotebookNode:
    """The notebook as it is written now, with the outputs of a run of the same code.

    Starting from the source is what leaves papermill's timings and paths behind.
    """
    result = read_notebook(notebook.path)
    ran = [cell for cell in code_cells(executed.cells) if not tagged(cell, INJECTED)]
    if [cell.source for cell in ran] != [cell.source for cell in code_cells(result.cells)]:
        raise InputError(f"The code of {notebook.name} changed while it ran. Run the command again.")
    for cell, done in zip(code_cells(result.cells), ran, strict=True):
        cell.outputs, cell.execution_count = done.outputs, done.execution_count
        for key in ("execution", "papermill"):
            cell.metadata.pop(key, None)
    fold_solutions(result.cells)
    if given := notebook.changed(values):
        place = 1 + [tagged(cell, "parameters") for cell in result.cells].index(True)
        result.cells.insert(place, _values_cell(given, result.cells[place - 1].execution_count))
    result.metadata.pop("papermill", None)
    result.metadata.language_info = {"name": "python", "pygments_lexer": "ipython3"}
    stamp = {"format_version": FORMAT_VERSION, "code_hash": notebook.code_hash}
    result.metadata.circuitbook = nbformat.from_dict(notebook.settings | stamp)
    result.metadata.circuitbook.pop("processor", None)  # that of the stored outputs, which these replace
    return result


def require_proven(notebook: Notebook, executed: NotebookNode) -> None:
    """What is published must show each stub failing its check, and each solution passing it."""
    if faults := unproven([cell for cell in executed.cells if not tagged(cell, INJECTED)]):
        raise RunError(f"In {notebook.name}, {', and '.join(faults)}. See docs/adding-a-notebook.md.")


def kernel_environment(variables: dict[str, str]) -> dict[str, str]:
    """This process's environment, with progress bars off and none of our settings from an outer run."""
    ours = (EXPORT_VARIABLE, TEXT_VARIABLE, "MPLBACKEND")
    outer = {k: v for k, v in os.environ.items() if k not in ours}
    quiet = {"TQDM_DISABLE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    return {"PYTHONHASHSEED": "0"} | outer | quiet | variables  # the seed fixes the order of a set of strings


def read_notebook(path: Path) -> NotebookNode:
    text = json.dumps(notebook_json(path))
    try:
        # Colab saves an older minor version, whose cells have no ids.
        return nbformat.v4.upgrade(nbformat.reads(text, as_version=4))
    except (nbformat.ValidationError, ValueError, AssertionError, AttributeError, LookupError, TypeError):
        raise not_a_notebook(path) from None


def write_notebook(path: Path, notebook: NotebookNode) -> None:
    write_atomically(path, nbformat.writes(notebook) + "\n")


def _run(notebook: Notebook, given: Values, kernel: type[AsyncKernelManager]) -> tuple[NotebookNode, bool]:
    """The notebook as far as it got, and whether its kernel died."""
    # papermill fills this one in place. Given a path, it would write the whole notebook twice a cell.
    running: list[NotebookNode] = []
    for _ in range(STARTS):
        died = False
        try:
            papermill.execute_notebook(
                read_notebook(notebook.path),
                None,
                given,
                kernel_name="python3",
                language="python",
                progress_bar={"desc": notebook.name},
                kernel_manager_class=kernel,
                on_notebook_start=lambda notebook: running.append(notebook),
            )
        except papermill.PapermillExecutionError:
            pass  # the caller finds it in the cells, with the sys.exit() that papermill takes for success
        except DeadKernelError:
            died = True
        except RuntimeError:
            if running:
                raise
        if running:
            return nbformat.reads(nbformat.writes(running[0]), as_version=4), died
    raise RunError(f"Python died before {notebook.name} began.")


def _keep(failed: NotebookNode, path: Path) -> str:
    try:
        write_notebook(path, failed)
    except InputError:  # which must not hide why the notebook failed
        return f"\nCannot keep it as {path}."
    return f"\nThe failed notebook is kept as {path}"


def _kernel(variables: dict[str, str], folder: Path) -> type[AsyncKernelManager]:
    class Kernel(AsyncKernelManager):
        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            # With no folder of kernels to search, "python3" can only be the running Python.
            self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
            if zmq.has("curve"):  # an unencrypted kernel warns at every start
                self.transport_encryption = "auto"
            await super().start_kernel(**options, env=kernel_environment(variables), cwd=str(folder))

        async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
            # Jupyter's own sends Ctrl-C first, which a kernel that is ending its last reply logs as an error.
            await self.request_shutdown()
            await self.finish_shutdown()

    return Kernel


def _values_cell(given: Values, after: int | None) -> NotebookNode:
    """papermill's own cell, but legible: it escapes every letter outside ASCII."""
    lines = [f"{name} = {value!r}" for name, value in given.items()]
    source = "\n".join(["# This run used these values in place of the defaults above.", *lines])
    count = None if after is None else after + 1
    return nbformat.v4.new_code_cell(
        source, id=INJECTED, execution_count=count, metadata={"tags": [INJECTED]}
    )
