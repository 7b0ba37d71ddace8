"""Saying in a few lines why a notebook stopped."""

import re
from typing import Any, NamedTuple

from circuitbook.errors import CappedError, InputError, capped
from circuitbook.storage import no_room


class RunError(CappedError, RuntimeError):
    """A notebook, the renderer or a check failed. The message says all that a traceback would."""


class Failure(NamedTuple):
    """Why a run did not reach its end."""

    kind: type[InputError | RunError]
    cause: str
    worth_keeping: bool = True  # whether the failed notebook would tell its author more


def explain(name: str, cells: list[Any], died: bool) -> Failure | None:
    """Cells of every kind count, from 1."""
    started = [(n, cell) for n, cell in enumerate(cells, 1) if cell.metadata.papermill.get("start_time")]
    for number, cell in started:
        first_line = cell.source.strip().partition("\n")[0][:80]
        place = f"{name} stopped in cell {number} (`{first_line}`)"
        for error in (output for output in cell.get("outputs", []) if output.output_type == "error"):
            if full := no_room(error.evalue, f"the results of {name}"):
                return Failure(InputError, full, worth_keeping=False)
            if error.ename == InputError.__name__:
                return Failure(InputError, f"{place}:\n{error.evalue}")
            message = capped("\n".join(error.evalue.splitlines()[:5]), 600)
            return Failure(RunError, f"{place}{_line(error.traceback)}:\n{error.ename}: {message}")
        if died and number == started[-1][0]:
            return Failure(
                RunError, f"{place}:\nPython died, perhaps for lack of memory. Try smaller settings."
            )
    return Failure(RunError, f"Python died before {name} began.", worth_keeping=False) if died else None


def without_colour(text: str) -> str:
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def _line(traceback: list[str]) -> str:
    """IPython points an arrow at the line in each frame, and the first frame is the cell."""
    arrow = re.search(r"^-*> *(\d+) +(.*)", without_colour("\n".join(traceback)), re.M)
    return f", line {arrow[1]} (`{arrow[2][:80]}`)" if arrow and arrow[1] != "1" else ""
