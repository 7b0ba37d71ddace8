"""Open a folder of results again, with no model."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from pydantic import TypeAdapter

from circuitbook import folders
from circuitbook.circuits import headers
from circuitbook.circuits.circuit import Circuit, load_circuit
from circuitbook.circuits.scores import Scores, load_scores
from circuitbook.discovery import figures, out_folder, summary
from circuitbook.discovery.search import Goal
from circuitbook.discovery.sets import SHARES
from circuitbook.errors import InputError
from circuitbook.explanation.explanation import Explanation, read_explanation
from circuitbook.publishing.tables import from_csv
from circuitbook.storage import PathLike, expanded, read_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The columns that hold text, however much it looks like a number. An empty cell in the first is empty text.
ALWAYS = r"span:.*|channel|source_span|target_span"
SOMETIMES = r"clean|corrupted|answer|distractor|group|top_token|full_top_token"
COMPARED = 4  # the circuit and its three controls


@dataclass(frozen=True, eq=False, repr=False)
class SavedDiscovery:
    """All of a `Discovery` that its folder holds, under the same names. Print it for a summary.

    It lacks `sets` and `reports`, which need the model, and `notes`, which `report.html` lists.
    """

    circuit: Circuit
    scores: Scores
    results: dict[str, Any]
    explanation: Explanation | None
    small_circuit: Circuit | None
    edges: pd.DataFrame
    per_prompt: pd.DataFrame
    curve: pd.DataFrame
    comparison: pd.DataFrame

    @property
    def reached(self) -> bool | None:
        return self.results["reached"]

    def figures(self) -> dict[str, "Figure"]:
        """The report's figures, drawn anew: `curve`, `divergence` and `stability`."""
        return figures.draw(
            self.curve, self.edges, Goal(self.results["measure"], self.results["target"], None)
        )

    def __str__(self) -> str:
        return "\n".join(summary.findings(self.results, self.comparison, self.curve))

    def __repr__(self) -> str:
        return f"SavedDiscovery({self.circuit!r})"


def load_discovery(folder: PathLike) -> SavedDiscovery:
    """Read what `discover` wrote into a folder. It needs no model.

    `explanation` is None if the folder has none. `cb.explain` makes one from the circuit.
    """
    root = expanded(folder)
    if not all((root / name).is_file() for name in (folders.RESULTS, out_folder.SCORES)):
        raise InputError(
            f"{folder} is not a folder of results: it lacks {folders.RESULTS} or {out_folder.SCORES}. "
            "Give the folder that `circuitbook discover` took as --out."
        )
    with headers.reading(root / folders.RESULTS, "results"):
        results = json.loads(read_bytes(root / folders.RESULTS))
        headers.check_version(results if isinstance(results, dict) else {})
        count = TypeAdapter(int).validate_python
        prompts = sum(count(results[f"prompts_to_{name}"]) for name in SHARES)
        rows = {"edges": count(results["edges"]), "per_prompt": prompts, "comparison": COMPARED}
    explained = root / out_folder.EXPLANATION
    return SavedDiscovery(
        load_circuit(root / out_folder.CIRCUIT),
        load_scores(root / out_folder.SCORES),
        results,
        read_explanation(explained) if explained.exists() else None,
        load_circuit(root / out_folder.SMALL) if results.get("small_size") else None,
        **{name: _table(root / f"{name}.csv", rows.get(name)) for name in out_folder.TABLES},
    )


def _table(path: Path, rows: int | None) -> pd.DataFrame:
    """A CSV file that was cut off still parses, so its end and its number of rows are checked."""
    content = read_bytes(path)
    with headers.reading(path, "table"):
        table = from_csv(content, text=f"{ALWAYS}|{SOMETIMES}")
        if not content.endswith(b"\n") or rows not in (None, len(table)):
            raise ValueError(f"its rows are not those that {folders.RESULTS} counts")
        if path.stem == "curve" and not table["chosen"].any():
            raise ValueError("it lacks the chosen size")
        table = table.fillna(dict.fromkeys(table.columns[table.columns.str.fullmatch(ALWAYS)], ""))
        if path.stem == "per_prompt":
            sets = {name: table[name].map(_tokens) for name in ("answer", "distractor") if name in table}
            return table.assign(**sets).astype({"agrees": "boolean"})
        return table.set_index("circuit") if path.stem == "comparison" else table


def _tokens(cell: object) -> object:
    """A set of answers is written as a Python list, and no single token looks like one."""
    if isinstance(cell, str) and cell.startswith(("['", '["')) and cell.endswith("]") and ", " in cell:
        with suppress(SyntaxError):
            return ast.literal_eval(cell)
    return cell
