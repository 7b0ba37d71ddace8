"""Find the smallest circuit that reaches a target, on the prompts set aside for choosing.

Faithfulness can fall as a circuit grows, so bisection alone could miss a small circuit that passes.

1. Climb a ladder of sizes, 10, 20, 50, 100 and so on, until one has passed or a limit is reached.
2. Twice over, run three sizes between the smallest that passed and the one below it.
3. With refinement, bisect among refined circuits of 1/128 to 1/2 of that size.

"Smallest" is the smallest of the circuits that were run. Step 2 narrows its neighbours to steps of about 6%.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.graph import Graph
from circuitbook.circuits.scores import Scores

FIRST_RUNGS, MORE_RUNGS = 8, 3  # run together, to share the reference; the low ones cost little
ROUNDS, BETWEEN, REFINEMENTS = 2, 3, 3
BEYOND = 5  # the curve goes on to this multiple of the size, to show what more edges would buy
LARGEST_SHARE = 0.5  # the whole model always passes, and explains nothing


@dataclass(frozen=True)
class Goal:
    """A `size`, or else a `target` for a `measure` of faithfulness."""

    measure: str
    target: float | None
    size: float | None


def whole_size(graph: Graph) -> float:
    heads = graph.n_layers * graph.n_heads if graph.spans is None else 0
    return float(graph.cost.sum()) + (heads and heads * graph.head_cost)


def ladder(graph: Graph, max_size: float | None) -> list[float]:
    whole = whole_size(graph)
    limit = float(round(LARGEST_SHARE * whole) if max_size is None else min(max_size, np.ceil(whole)))
    rungs = (step * 10.0**power for power in range(1, 13) for step in (1, 2, 5))
    return [*(size for size in rungs if size < limit), limit]


def search(
    scores: Scores,
    goal: Goal,
    sizes: list[float],
    run: Callable[[list[Circuit]], pd.DataFrame],
    refine: Callable[[float], Circuit] | None,
) -> tuple[Circuit, pd.DataFrame]:
    """The circuit, and a row for each that was run. If none passes, it is the one that came nearest.

    Args:
        run: Gives the faithfulness curve of some circuits.
        refine: Gives a refined circuit of a size.
    """
    tried = _Tried(goal, run)
    if goal.size is not None:
        tried.add(map(scores.within, [*(size for size in sizes if size <= BEYOND * goal.size), goal.size]))
        chosen = refine(goal.size) if refine else scores.within(goal.size)
        tried.add([chosen])
        return chosen, tried.curve(chosen)
    for start, end in pairwise([0, *range(FIRST_RUNGS, len(sizes), MORE_RUNGS), len(sizes)]):
        tried.add(map(scores.within, sizes[start:end]))
        if tried.passes(best := tried.best()) and BEYOND * best.size <= sizes[end - 1]:
            break
    for _ in range(ROUNDS):
        if tried.passes(best := tried.best()):
            below = max((circuit.size for circuit in tried.rows if circuit.size < best.size), default=0)
            between = np.geomspace(max(below, 1), max(best.size, 1), BETWEEN + 2)[1:-1]
            tried.add(scores.within(float(size)) for size in between.round())
    if refine:
        start, halvings = tried.best().size, 2 ** (REFINEMENTS - 1)
        for step in reversed(range(REFINEMENTS)):
            tried.add([circuit := refine(max(round(start / 2**halvings), 1))])
            halvings += (1 if tried.passes(circuit) else -1) * (2**step // 2)
    return tried.best(), tried.curve(tried.best())


class _Tried:
    """The circuits that have been run, each once."""

    def __init__(self, goal: Goal, run: Callable[[list[Circuit]], pd.DataFrame]) -> None:
        self.goal, self.run = goal, run
        self.rows: dict[Circuit, dict] = {}

    def add(self, circuits: Iterable[Circuit]) -> None:
        if new := [circuit for circuit in dict.fromkeys(circuits) if circuit not in self.rows]:
            self.rows.update(zip(new, self.run(new).to_dict("records"), strict=True))

    def passes(self, circuit: Circuit) -> bool:
        return len(circuit) > 0 and self.rows[circuit][self.goal.measure] >= self.goal.target

    def best(self) -> Circuit:
        """Passing the target by more earns nothing, so among those that pass the size decides."""

        def merit(circuit: Circuit) -> tuple[bool, float, float]:
            value = np.inf if self.passes(circuit) else self.rows[circuit][self.goal.measure]
            return len(circuit) > 0, value, -circuit.size

        return max(self.rows, key=merit)

    def curve(self, chosen: Circuit) -> pd.DataFrame:
        rows = (
            row | {"refined": circuit.rule["select"] == "refine", "chosen": circuit == chosen}
            for circuit, row in self.rows.items()
        )
        return pd.DataFrame(rows).drop(columns="soft").sort_values("size", kind="stable", ignore_index=True)
