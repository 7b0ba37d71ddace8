"""Find a small circuit that will reach a target on new prompts, without looking at those that judge it.

The first size to reach the target on a few dozen prompts is usually a lucky one, and falls short on others.
So a circuit *passes* only if it reaches the target on the choosing prompts, and clears it by a margin on
those and the scoring prompts together. Faithfulness can fall as a circuit grows, so bisection will not do.

1. Climb a ladder of sizes, 10, 20, 50, 100 and so on, until one has passed or a limit is reached.
2. Run three sizes between the smallest that passed and the one below it.
3. Take the smallest that passed, but no less than 2.5 times the smallest that reached the target.
4. With refinement, bisect among refined circuits of 1/128 to 1/2 of that size.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.graph import Graph
from circuitbook.circuits.scores import Scores

FIRST_RUNGS, MORE_RUNGS = 7, 2  # run together, to share the reference; the low ones cost little
BETWEEN, REFINEMENTS = 3, 3
BEYOND = 5  # with a given size, the curve goes on to this multiple, to show what more edges would buy
LARGEST_SHARE = 0.5  # the whole model always passes, and explains nothing
ERRORS, MOST_MARGIN = 1.28, 0.08  # standard errors, for a one-sided 90% bound
HEADROOM = 2.5  # where the curve is steep the margin adds few edges, and a new template can need more
LARGE = 0.03  # a share of the model from which a circuit is too large to read
MOST_OF_THE_JOB, MUCH_SMALLER = 0.8, 4  # a share of the target, and a ratio of sizes

# Gives the faithfulness curve of some circuits, with each one's `report`.
Run = Callable[[list[Circuit]], pd.DataFrame]


@dataclass(frozen=True)
class Goal:
    """A `size`, or else a `target` for a `measure` of faithfulness."""

    measure: str
    target: float | None
    size: float | None


def full_size(graph: Graph) -> float:
    heads = graph.n_layers * graph.n_heads if graph.spans is None else 0
    return float(graph.cost.sum()) + (heads and heads * graph.head_cost)


def ladder(graph: Graph, max_size: float | None) -> list[float]:
    full = full_size(graph)
    limit = float(round(LARGEST_SHARE * full) if max_size is None else min(max_size, np.ceil(full)))
    rungs = (step * 10.0**power for power in range(1, 13) for step in (1, 2, 5))
    return [*(size for size in rungs if size < limit), limit]


def search(
    scores: Scores,
    goal: Goal,
    sizes: list[float],
    on_choosing: Run,
    on_scoring: Run,
    refine: Callable[[float], Circuit] | None,
) -> tuple[Circuit, pd.DataFrame]:
    """The circuit, and a row for each that was run. If none passes, it is the one that came nearest.

    Args:
        refine: Gives a refined circuit of a size.
    """
    tried = _Tried(goal, on_choosing, on_scoring)
    if goal.size is not None:
        tried.add(map(scores.within, [*(size for size in sizes if size <= BEYOND * goal.size), goal.size]))
        chosen = refine(goal.size) if refine else scores.within(goal.size)
        tried.add([chosen])
        return chosen, tried.curve(chosen)
    for start, end in pairwise([0, *range(FIRST_RUNGS, len(sizes), MORE_RUNGS), len(sizes)]):
        tried.add(map(scores.within, sizes[start:end]))
        if tried.passes(tried.best()):
            break
    if tried.passes(chosen := tried.best()):
        below = max((circuit.size for circuit in tried.rows if circuit.size < chosen.size), default=0)
        between = np.geomspace(max(below, 1), max(chosen.size, 1), BETWEEN + 2)[1:-1]
        tried.add(scores.within(float(size)) for size in between.round())
        chosen, first = tried.best(), min(each.size for each in tried.rows if tried.reaches(each))
        tried.add([larger := scores.within(min(max(HEADROOM * first, chosen.size), sizes[-1]))])
        chosen = larger if tried.reaches(larger) else chosen
    if refine:
        start, halvings = chosen.size, 2 ** (REFINEMENTS - 1)
        for step in reversed(range(REFINEMENTS)):
            tried.add([circuit := refine(max(round(start / 2**halvings), 1))])
            halvings += (1 if tried.passes(circuit) else -1) * (2**step // 2)
            chosen = max(chosen, circuit, key=tried.merit)
    return chosen, tried.curve(chosen)


def small_stand_in(scores: Scores, goal: Goal, circuit: Circuit, curve: pd.DataFrame) -> Circuit | None:
    """For a large circuit, the smallest that does most of its job, or else the best small one.

    There is none unless a small circuit restores more than half of the effect.
    """
    most = min(circuit.size / MUCH_SMALLER, LARGE * full_size(circuit.graph))
    small = curve[~curve["refined"] & (curve["size"] <= most) & (curve["normalized"] > 0.5)]
    if goal.target is None or not is_large(circuit) or small.empty:
        return None
    enough = small[[goal.measure, "normalized"]].min(axis="columns").clip(upper=MOST_OF_THE_JOB * goal.target)
    return scores.within(small.at[enough.idxmax(), "size"])


def is_large(circuit: Circuit) -> bool:
    return circuit.size > LARGE * full_size(circuit.graph)


def with_margin(prompts: pd.DataFrame, measure: str, target: float) -> float:
    """Faithfulness on these prompts, less what luck may have added. A perfect circuit loses nothing."""
    if measure == "hard":
        value = prompts["agrees"].mean()
        error = 0 if value == 1 else np.sqrt(target * (1 - target) / len(prompts))
    else:
        restored, gap = prompts["metric"] - prompts["empty"], prompts["full"] - prompts["empty"]
        value = restored.mean() / gap.mean()
        error = (restored - value * gap).sem() / abs(gap.mean())
    return float(value - min(ERRORS * error, MOST_MARGIN))


class _Tried:
    """The circuits that have been run, each once. Those that reach the target also run on the scoring set."""

    def __init__(self, goal: Goal, on_choosing: Run, on_scoring: Run) -> None:
        self.goal, self.on_choosing, self.on_scoring = goal, on_choosing, on_scoring
        self.rows: dict[Circuit, dict] = {}

    def add(self, circuits: Iterable[Circuit]) -> None:
        if not (new := [circuit for circuit in dict.fromkeys(circuits) if circuit not in self.rows]):
            return
        for circuit, row in zip(new, self.on_choosing(new).to_dict("records"), strict=True):
            self.rows[circuit] = row | {"with_margin": np.nan}
        measure, target = self.goal.measure, self.goal.target
        if target is not None and (reached := list(filter(self.reaches, new))):
            for circuit, report in zip(reached, self.on_scoring(reached)["report"], strict=True):
                both = pd.concat([self.rows[circuit]["report"].per_prompt, report.per_prompt])
                self.rows[circuit]["with_margin"] = with_margin(both, measure, target)

    def reaches(self, circuit: Circuit) -> bool:
        return len(circuit) > 0 and self.rows[circuit][self.goal.measure] >= self.goal.target

    def passes(self, circuit: Circuit) -> bool:
        return self.rows[circuit]["with_margin"] >= self.goal.target

    def merit(self, circuit: Circuit) -> tuple[bool, bool, float, float]:
        """Passing by more earns nothing, so among those that pass the size decides."""
        row, reached = self.rows[circuit], self.reaches(circuit)
        value = np.inf if self.passes(circuit) else row["with_margin" if reached else self.goal.measure]
        return len(circuit) > 0, reached, value, -circuit.size

    def best(self) -> Circuit:
        return max(self.rows, key=self.merit)

    def curve(self, chosen: Circuit) -> pd.DataFrame:
        rows = (
            row | {"refined": circuit.rule["select"] == "refine", "chosen": circuit == chosen}
            for circuit, row in self.rows.items()
        )
        table = pd.DataFrame(rows).drop(columns=["soft", "report"])
        return table.sort_values("size", kind="stable", ignore_index=True)
