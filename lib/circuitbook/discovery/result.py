"""What a discovery found, and writing it into a folder."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from circuitbook import __version__, folders, views
from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.scores import Scores
from circuitbook.discovery import figures, page, summary
from circuitbook.discovery.out_folder import CIRCUIT, EXPLANATION, REPORT, SCORES, SMALL, TABLES, check_folder
from circuitbook.discovery.plan import Plan
from circuitbook.discovery.saved import SavedDiscovery
from circuitbook.discovery.search import full_size, is_large
from circuitbook.errors import warn
from circuitbook.evaluation.report import Report
from circuitbook.explanation.explanation import Explanation, write_explanation
from circuitbook.publishing.tables import to_csv
from circuitbook.stability.consensus import TIERS
from circuitbook.storage import PathLike, write_atomically
from circuitbook.tasks.task import Task, data_hash

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1
MEASURES = ("hard", "normalized", "kl")
WITH_INTERVALS = [name + end for name in MEASURES for end in ("", "_low", "_high")]


@dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    """A circuit and the evidence on it, as `discover` returns them. Print it for a summary.

    Attributes:
        reports: A `Report` on the judging prompts for each of `circuit`, `random`, `knock-out`, `no edges`.
        comparison: The same four, a row each, with 95% intervals.
        curve: A row for each circuit that was run on the choosing prompts, by size. One is `chosen`.
        edges: The circuit's edges, with their `stability` and `tier`; the share of the `resamples` that
            hold each; and a column for each other method.
        notes: The warnings given on the way.
        explanation: What the circuit does, from `cb.explain`; None if it holds no head or MLP.
        small_circuit: If the circuit is too large to read, a much smaller one that does most of its job.
            It is judged too, and `results` has its figures.
    """

    circuit: Circuit
    scores: Scores
    reports: Mapping[str, Report]
    comparison: pd.DataFrame
    curve: pd.DataFrame
    edges: pd.DataFrame
    notes: tuple[str, ...]
    plan: Plan  # the library's own
    explanation: Explanation | None = None
    small_circuit: Circuit | None = None
    _small_judged: Mapping[str, Any] = field(default_factory=dict)

    @property
    def sets(self) -> dict[str, Task]:
        """The prompts that were used to `score` the edges, to `choose` the size and to `judge`."""
        return self.plan.sets

    @property
    def reached(self) -> bool | None:
        """Whether the circuit reached the target on the choosing prompts; None if a size was given."""
        goal = self.plan.goal
        if goal.target is None:
            return None
        return bool(len(self.circuit) and self._chosen[goal.measure] >= goal.target)

    @cached_property
    def per_prompt(self) -> pd.DataFrame:
        """A row a prompt, with its `row` in the file and its `set`. Those that judged have their results."""
        task, rows = self.plan.task, self.plan.rows
        frame = task.to_frame()
        frame.insert(0, "row", pd.Series(task.rows))
        frame.insert(1, "set", pd.Series({row: name for name in rows for row in rows[name]}))
        outcome = self.reports["circuit"].per_prompt.drop(columns="prompt")
        rivals = {
            f"{name} metric": self.reports[name].per_prompt["metric"] for name in ("random", "knock-out")
        }
        return frame.join(outcome.assign(**rivals).astype({"agrees": "boolean"}).set_axis(rows["judge"]))

    @cached_property
    def results(self) -> dict[str, Any]:
        """What `results.json` holds. docs/discover.md describes each entry."""
        plan, settings, judged = self.plan, self.plan.settings, self.comparison
        values = {
            "format_version": FORMAT_VERSION,
            "prompts": plan.read,
            "size": self.circuit.size,
            "edges": len(self.circuit),
            **{name: judged.at["circuit", name] for name in WITH_INTERVALS},
            "measure": settings.measure,
            "target": plan.goal.target,
            "reached": self.reached,
            "held_out_reached": None
            if plan.goal.target is None
            else len(self.circuit) > 0 and judged.at["circuit", plan.goal.measure] >= plan.goal.target,
            "large": is_large(self.circuit),
            **{f"small_{name}": self._small_judged.get(name) for name in ("size", "edges", *WITH_INTERVALS)},
            **{f"choosing_{name}": self._chosen[name] for name in MEASURES},
            **{
                f"{key}_{name}": judged.at[rival, name]
                for key, rival in [("random", "random"), ("knockout", "knock-out"), ("empty", "no edges")]
                for name in MEASURES
            },
            "random_size": judged.at["random", "size"],
            "whole_size": full_size(self.circuit.graph),
            **{f"{tier}_edges": (self.edges["tier"] == tier).sum() for tier in TIERS},
            **{f"prompts_to_{name}": len(rows) for name, rows in plan.rows.items()},
            "groups_to_judge": len({pair.group for pair in plan.sets["judge"].pairs} - {None}),
            "prompts_dropped": len(plan.dropped),
            "data_hash": data_hash(plan.task),
            **{
                name: getattr(settings, name)
                for name in (
                    "model",
                    "revision",
                    "dtype",
                    "spans",
                    "method",
                    "reference",
                    "seed",
                    "every_piece",
                )
            },
            "device": str(plan.model.device),
            "metric": self.reports["circuit"].metric_name,
            "rank_by": self.scores.origin.metric,
            "refined": self.circuit.rule["select"] == "refine",
            "circuitbook": __version__,
        }
        return {name: value.item() if hasattr(value, "item") else value for name, value in values.items()}

    def figures(self) -> dict[str, "Figure"]:
        """The report's figures, drawn anew: `curve`, `divergence` and `stability`."""
        return figures.draw(self.curve, self.edges, self.plan.goal)

    def save(self, out: PathLike) -> Path:
        """Write the report and the other files into a folder, and return the report's path.

        Earlier results there, and any file in the way, move to `previous/N`, with a warning.
        """
        report, moved = write_folder(self, out)
        if moved:
            warn(f"Moved the earlier results, and any file in the way, to {moved}.")
        return report

    @property
    def _chosen(self) -> pd.Series:
        return self.curve[self.curve["chosen"]].iloc[0]

    def __str__(self) -> str:
        return "\n".join(summary.findings(self.results, self.comparison, self.curve))

    def __repr__(self) -> str:
        return f"Discovery({self.circuit!r}, {self.reports['circuit']!r})"


def write_folder(found: Discovery, out: PathLike) -> tuple[Path, Path | None]:
    """Write all the files or none. Returns the report's path, and where any files in the way were moved."""
    folder = check_folder(out, found.plan.file)
    with folders.scratch(folder) as made:
        found.circuit.save(made / CIRCUIT)
        if found.small_circuit is not None:
            found.small_circuit.save(made / SMALL)
        found.scores.save(made / SCORES)
        for name in TABLES:
            write_atomically(made / f"{name}.csv", to_csv(getattr(found, name)))
        (made / "figures").mkdir()
        if found.explanation is not None:
            write_explanation(found.explanation, made / EXPLANATION)
            write_atomically(made / "nodes.csv", to_csv(found.explanation.to_frame()))
            views.mechanism(found.explanation).save(made / "figures" / "mechanism.svg")
        images = {}
        for name, figure in found.figures().items():
            for kind in ("svg", "png"):
                figure.savefig(made / "figures" / f"{name}.{kind}", dpi=200)
            images[name] = (made / "figures" / f"{name}.png").read_bytes()
        saved = SavedDiscovery(**{each.name: getattr(found, each.name) for each in fields(SavedDiscovery)})
        write_atomically(made / REPORT, page.render(saved, found.plan, found.notes, images, os.fspath(out)))
        results = {
            name: None if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in found.results.items()
        }
        write_atomically(made / folders.RESULTS, json.dumps(results, indent=2) + "\n")
        return folder / REPORT, folders.deliver(made, folder)
