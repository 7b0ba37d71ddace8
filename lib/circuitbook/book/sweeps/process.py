"""The process of one cell, which worker.py starts from the copy of the library that it was sent."""

import contextlib
import json
import os
import platform
import sys
import threading
import time
from importlib import metadata
from pathlib import Path

import psutil

from circuitbook.book import runs
from circuitbook.book.failures import RunError
from circuitbook.book.jobs import kill_children, thread_limits
from circuitbook.book.sources import Book
from circuitbook.errors import InputError
from circuitbook.folders import MANIFEST
from circuitbook.publishing.book_files import PACKAGE


def versions() -> dict[str, str]:
    """Of what does not travel with a cell, and could change its numbers."""
    found = {"python": platform.python_version()}
    for name in ("torch", "transformers", "transformer-lens", "numpy", "scipy"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def main(scratch: Path) -> None:
    order = json.loads((scratch / "order.json").read_bytes())
    threading.Thread(target=_end_with, args=[order["parent"]], daemon=True).start()
    os.environ.update(thread_limits(order["threads"]))
    book = Book(PACKAGE / "_book")
    try:
        runs.run(book, book.notebook(order["notebook"]), order["values"], scratch / "out")
        outcome = {"status": "finished"}
    except (InputError, RunError) as error:
        outcome = {"status": "failed", "error": error.without_paths or str(error)}
    (scratch / "out" / MANIFEST).unlink(missing_ok=True)
    (scratch / "outcome.json").write_text(json.dumps(outcome | {"versions": versions()}), "utf-8")


def _end_with(pid: int) -> None:
    """A worker that is killed has no time to stop its cells."""
    with contextlib.suppress(psutil.NoSuchProcess):
        worker = psutil.Process(pid)
        while worker.is_running() and worker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    kill_children()
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
