"""The file of figures, in which a part that is measured again replaces only itself."""

import json
import sys
from pathlib import Path
from typing import Any

from circuitbook.storage import write_atomically
from timing.clock import Row

FORMAT = {"format": "circuitbook.speed", "format_version": 1}
TARGETS = {
    "peap": 4,
    "peap-ig": 13,
    "circuit_8000": 1.5,
    "circuit_300": 0.5,
    "ablation": 100,
} | dict.fromkeys(("top", "within", "greedy", "prune", "to_frame", "save_scores", "save_circuit"), 1)
# Of the release's time.
TARGET_SHARES = {
    "discover": 1.25,
    "refine": 0.5,
    "small_circuits": 0.75,
    "large_circuits": 0.95,
    "scoring": 0.9,
    "tests": 0.85,
}


def in_units(row: Row, unit: float) -> Row:
    """`row` with its cost in F, and its numbers to four digits."""
    row = {"name": row["name"], "tool": "Circuitbook", **row, "f_seconds": unit}
    row |= {"cost_f": row["cpu_seconds"] / unit, "target_f": TARGETS.get(row["name"])}
    return {key: float(f"{value:.4g}") if isinstance(value, float) else value for key, value in row.items()}


def line(row: Row) -> str:
    notes = [f"{row['wall_seconds']:.2f} s on the clock", f"F = {row['f_seconds']:.2f} s"]
    if row["target_f"] is not None:
        notes.append(f"target {row['target_f']} F{'' if row['cost_f'] <= row['target_f'] else ', MISSED'}")
    if "share" in row:
        notes.append(f"{row['share']:.2f} of the release's time")
    if share := TARGET_SHARES.get(row["name"]):
        notes.append(f"target {share}{'' if row['share'] <= share else ', MISSED'}")
    if "own_pass_seconds" in row:
        notes.append(f"{row['cpu_seconds'] / row['own_pass_seconds']:.1f} of its own passes")
    if "difference" in row:
        notes.append(f"agrees to {row['difference']:.0e}")
    figures = f"{row['cost_f']:7.2f} F" + (f" {row['peak_gb']:5.2f} GB" if row["peak_gb"] else "")
    return f"{figures}  {row['tool']}, {row['work']} ({'; '.join(notes)})"


def read_parts(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        content = json.loads(path.read_bytes())
        if FORMAT.items() <= content.items():
            return dict(content["parts"])
    except (OSError, ValueError, AttributeError, KeyError, TypeError):
        pass
    sys.exit(f"{path} is not a file of figures that this version writes. Give --out another path.")


def store_part(path: Path, name: str, part: dict[str, Any]) -> None:
    parts = dict(sorted((read_parts(path) | {name: part}).items()))
    write_atomically(path, json.dumps(FORMAT | {"parts": parts}, indent=1) + "\n")
