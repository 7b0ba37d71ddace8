"""The folder of a sweep: a folder for each cell, and the table gathered from them."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import filelock
import pandas as pd
from pydantic import BaseModel

from circuitbook import folders
from circuitbook.book.inputs import digest
from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Notebook
from circuitbook.errors import InputError
from circuitbook.publishing import tables
from circuitbook.publishing.outputs import FORMAT_VERSION, RESULTS
from circuitbook.storage import write_atomically

SWEEP, RECORD, TABLE = "sweep.json", "cell.json", "results.csv"
OWN_COLUMNS = ("status", "error", "seconds", "folder")


class Record(BaseModel):
    """cell.json: what a cell ran with, and how it ended."""

    format_version: int = FORMAT_VERSION
    parameters: Values
    inputs: dict[str, str]
    status: Literal["finished", "failed"]
    error: str | None = None
    seconds: float | None = None
    threads: int | None = None
    versions: dict[str, str] = {}


@dataclass
class Cell:
    values: Values  # those that the user gave
    inputs: dict[str, str]
    name: str
    record: Record | None = None
    results: Values = field(default_factory=dict)

    @property
    def changes(self) -> list[str]:
        """The inputs that are no longer what the cell ran with."""
        earlier = self.record.inputs if self.record else self.inputs
        return [name for name, now in self.inputs.items() if earlier.get(name) != now]

    @property
    def status(self) -> str:
        if self.record is None:
            return "waiting"
        return "outdated" if self.record.status == "finished" and self.changes else self.record.status


class Folder:
    """Nothing in it is overwritten but the table, and that only by one that follows from it."""

    def __init__(self, path: Path, notebook: Notebook, scratch: Path) -> None:
        self.path, self._notebook, self._scratch = path, notebook, scratch
        self.earlier = folders.place_for_earlier(path)

    def cell(self, values: Values, inputs: dict[str, str]) -> Cell:
        """A cell, with what an earlier sweep left of it. Its name does not depend on the rest of the grid."""
        words = "_".join(f"{name}={value}" for name, value in sorted(self._notebook.changed(values).items()))
        legible = re.sub(r"[^A-Za-z0-9=.+_-]+", "-", words)[:60] or "defaults"
        cell = Cell(values, inputs, f"{legible}_{digest(self._parameters(values))[:12]}")
        self._load(cell)
        return cell

    def others(self, cells: list[Cell]) -> set[str]:
        """The cells that are stored here, and are not among these."""
        return {path.parent.name for path in self.path.glob(f"cells/*/{RECORD}")} - {c.name for c in cells}

    def damaged(self, cells: list[Cell]) -> list[Cell]:
        """Those that are stored here, and cannot be read."""
        return [cell for cell in cells if cell.record is None and (self.path / "cells" / cell.name).exists()]

    def store(self, cell: Cell, outcome: dict[str, Any], files: bytes | None) -> None:
        """A cell's folder appears whole or not at all."""
        record = Record(parameters=self._parameters(cell.values), inputs=cell.inputs, **outcome)
        arriving, target = self._scratch / cell.name, self.path / "cells" / cell.name
        if files:
            zipfile.ZipFile(io.BytesIO(files)).extractall(arriving)
        write_atomically(arriving / RECORD, record.model_dump_json(indent=2) + "\n")
        earlier = [(target, self.earlier / "cells" / cell.name)] if target.exists() else []
        folders.move_all([*earlier, (arriving, target)])
        self._load(cell)

    def start_table(self, cells: list[Cell]) -> None:
        """Write the table, keeping an earlier one that was edited, or that comes from other code or cells."""
        table = self.path / TABLE
        if table.exists() and (not table.is_file() or table.read_bytes() != _table(cells)):
            folders.move(table, self.earlier / TABLE)
        self.write_table(cells)

    def write_table(self, cells: list[Cell]) -> None:
        write_atomically(self.path / TABLE, _table(cells))

    def _parameters(self, values: Values) -> Values:
        return self._notebook.defaults | self._notebook.changed(values)

    def _load(self, cell: Cell) -> None:
        folder = self.path / "cells" / cell.name
        record, results = _read(folder / RECORD), _read(folder / RESULTS)
        try:
            cell.record = Record.model_validate(record)
        except ValueError:
            cell.record = None
        if cell.record and cell.record.status == "finished" and results is None:
            cell.record = None
        found = results if cell.record and results else {}
        cell.results = {name: value for name, value in found.items() if name != "format_version"}


@contextmanager
def opened(path: Path, notebook: Notebook) -> Iterator[Folder]:
    """The folder, for this notebook and this process alone."""
    with ExitStack() as held:
        try:
            held.enter_context(folders.locked(path, ".lock", wait=False))
        except filelock.Timeout:
            raise InputError(
                f"Another sweep is running in {path}. Wait for it, or choose another folder."
            ) from None
        scratch = held.enter_context(folders.scratch(path))
        if not (path / SWEEP).exists():
            mark = {"format_version": FORMAT_VERSION, "notebook": notebook.name}
            write_atomically(path / SWEEP, json.dumps(mark, indent=2) + "\n")
        owner = (_read(path / SWEEP) or {}).get("notebook")
        if owner is None:
            raise InputError(
                f"{path / SWEEP} is cut off or is not a sweep's. Remove it, or choose another folder."
            )
        if owner != notebook.name:
            raise InputError(f"{path} holds a sweep of {owner}. Choose another folder.")
        yield Folder(path, notebook, scratch)


def _read(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
        newer = content["format_version"] > FORMAT_VERSION
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, RecursionError):
        return None
    if newer:
        raise InputError(f"{path} has a newer format than this Circuitbook reads. Upgrade Circuitbook.")
    return content


def _table(cells: list[Cell]) -> bytes:
    given = {name: f"parameter:{name}" if name in OWN_COLUMNS else name for name in cells[0].values}
    taken = {*given, *OWN_COLUMNS}
    recorded = {name: f"result:{name}" if name in taken else name for c in cells for name in c.results}

    def row(cell: Cell) -> list[object]:
        values = [cell.values[name] for name in given]
        record = cell.record
        return [
            *(json.dumps(v, ensure_ascii=False) if isinstance(v, list) else v for v in values),
            *map(cell.results.get, recorded),
            cell.status,
            *((record.error, record.seconds, f"cells/{cell.name}") if record else (None, None, None)),
        ]

    # As objects, or a gap in a column would turn its whole numbers into decimals.
    columns = [*given.values(), *recorded.values(), *OWN_COLUMNS]
    return tables.to_csv(pd.DataFrame([row(cell) for cell in cells], columns=columns, dtype=object))
