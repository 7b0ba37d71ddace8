"""`circuitbook record`: run a study that is too long for the build, and keep its results in book/results."""

import itertools
import json
import os
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from circuitbook.book.execution import execute
from circuitbook.book.sources import Book, Notebook
from circuitbook.errors import InputError, warn
from circuitbook.folders import locked, scratch
from circuitbook.publishing.book_files import PACKAGE
from circuitbook.publishing.outputs import (
    EXPORT_VARIABLE,
    FORMAT_VERSION,
    TEXT_VARIABLE,
    all_recorded,
    check_name,
)
from circuitbook.storage import read_bytes, write_atomically


def record_run(book: Book, notebook: Notebook, values: dict[str, Any], name: str, *, replace: bool) -> Path:
    check_name(name)
    path = book.root / "book" / "results" / f"{name}.json"
    if path.exists() and not replace:
        raise InputError(f"{path} exists. Choose another name, or pass --replace.")
    commit, start, before = library_commit(), _clocks(), _held(path)
    with scratch(book.root / "_build") as made:
        failed_copy = book.root / "_build" / "failed" / f"{notebook.name}.ipynb"
        variables = {EXPORT_VARIABLE: str(made), TEXT_VARIABLE: "1"}
        executed = execute(book, notebook, values, failed_copy=failed_copy, variables=variables)
        tables = _tables(made)
    content = {
        "format_version": FORMAT_VERSION,
        "notebook": notebook.name,
        "parameters": notebook.defaults | values,
        "commit": commit,
        "hardware": describe_hardware(values.get("device", "auto")),
        "date": datetime.now(UTC).date().isoformat(),
        "minutes": round(_seconds_since(start) / 60, 1),
        "results": all_recorded(executed),
        **tables,
    }
    with locked(path.parent):
        if _held(path) not in (None, before):
            others = (path.with_name(f"{name}-{number}.json") for number in itertools.count(2))
            path = next(other for other in others if not other.exists())
            warn(f"{name} was written during this run, which is kept as {path.stem}. Remove one of the two.")
        return write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def _clocks() -> tuple[float, float]:
    times = os.times()
    return time.monotonic(), times.children_user + times.children_system


def _seconds_since(start: tuple[float, float]) -> float:
    """By the clock, or the kernel's CPU time if that is less, as on a busy machine. Windows has none."""
    clock, cpu = (now - then for now, then in zip(_clocks(), start, strict=True))
    return min(clock, cpu or clock)


def _held(path: Path) -> bytes | None:
    return read_bytes(path) if path.exists() else None


def _tables(made: Path) -> dict[str, dict[str, Any]]:
    """As bytes, since reading them as text would change the line breaks within a cell."""
    return {
        "tables": {f.stem: f.read_bytes().decode("utf-8-sig") for f in sorted(made.glob("tables/*.csv"))},
        "text_columns": {f.stem: json.loads(f.read_bytes()) for f in sorted(made.glob("tables/*.json"))},
    }


def library_commit() -> str | None:
    """The library's commit, if it runs from a checkout; marked if its code was edited since."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=PACKAGE, capture_output=True, text=True).stdout.strip()

    try:
        if not git("ls-files", "__init__.py"):
            return None
        return git("rev-parse", "--short=10", "HEAD") + (
            "-edited" if git("status", "--porcelain", ".") else ""
        )
    except OSError:
        return None


def describe_hardware(device: str) -> str:
    import torch

    from circuitbook.models.hardware import describe

    if device != "cpu" and torch.cuda.is_available():
        return describe(torch.device("cuda"))
    return f"{torch.get_num_threads()} of {os.cpu_count()} CPU cores ({describe(torch.device('cpu'))})"
