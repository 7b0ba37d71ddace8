"""Spend a budget: circuits of several sizes, under both runners and with the names in either order."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from circuitbook.views.embedding import View
from circuitbook.views.explorables import explorable

if TYPE_CHECKING:
    import pandas as pd

    from circuitbook.circuits.circuit import Circuit
    from circuitbook.tasks.task import Task

MAX_LINES = 1500  # in one circuit's drawing
MAX_ROWS = 12  # a deeper model's layers share rows
MAX_EXAMPLES = 32
NAME_SPANS = ("first", "second")


def spend_a_budget(
    circuits: Mapping[tuple[int, str], "Circuit"],
    tasks: Mapping[str, "Task"],
    answers: Mapping[tuple[str, str, int, str], "pd.DataFrame"],
) -> View:
    """The reader picks a circuit, a runner and an order. The view opens on the smallest refined circuit.

    Args:
        circuits: Circuits with the tasks' spans, by their budget and method: "ranked" or "refined".
        tasks: Prompts under the key "as found", and optionally the same ones under "swapped".
        answers: A report's `per_prompt` for each order, runner ("strict" and "paper"), budget and method.
    """
    keys = sorted(circuits)
    spans = tasks["as found"].spans
    n_layers = circuits[keys[0]].graph.n_layers
    per_row = math.ceil(n_layers / MAX_ROWS)
    orders = [order for order in ("as found", "swapped") if order in tasks]
    data = {
        "layers": ["in", *map(str, range(0, n_layers, per_row)), "out"],
        "layersPerRow": per_row,
        "names": [spans.index(span) for span in NAME_SPANS] if len(orders) > 1 else [],
        "orders": [_examples(tasks[order], answers[order, "strict", *keys[0]]) for order in orders],
        "judged": len(tasks["as found"]),
        "first": next((index for index, (_, method) in enumerate(keys) if method == "refined"), 0),
        "circuits": [
            {
                "budget": key[0],
                "method": key[1],
                **_drawing(circuits[key], spans, per_row),
                "runs": [
                    [_run(tasks[order], answers[order, runner, *key]) for runner in ("strict", "paper")]
                    for order in orders
                ],
            }
            for key in keys
        ],
    }
    if len(orders) > 1:
        question = "how many edges does it take to be right?"
        try_this = (
            "Swap the names, and step through a few prompts. Then see whether the paper's runner or a "
            "larger budget rescues the circuit."
        )
    else:
        question = "how many edges does it take to give the model's answer?"
        try_this = "Raise the budget step by step, and compare the two runners at each size."
    return explorable(
        "Spend a budget", question, try_this, data, "chart.js", "wiring.js", "budget.js", "budget.css"
    )


def _examples(task: "Task", answers: "pd.DataFrame") -> dict[str, Any]:
    """The first prompts, span by span, and the whole model's word for each."""
    words = task[:MAX_EXAMPLES].to_frame()[[f"span:{span}" for span in task.spans]]
    return {"prompts": words.to_numpy().tolist(), "says": answers["full_top_token"].tolist()[:MAX_EXAMPLES]}


def _run(task: "Task", answers: "pd.DataFrame") -> dict[str, Any]:
    run = {"agrees": int(answers["agrees"].sum()), "says": answers["top_token"].tolist()[:MAX_EXAMPLES]}
    if NAME_SPANS[0] in task.spans:
        run["copies"] = int((answers["top_token"] == task.to_frame()[f"span:{NAME_SPANS[0]}"]).sum())
    return run


def _drawing(circuit: "Circuit", spans: tuple[str, ...], per_row: int) -> dict[str, Any]:
    """Each line is [from column, from row, to column, to row, token-level edges], the thickest first."""
    top = 1 + math.ceil(circuit.graph.n_layers / per_row)
    columns = {span: column for column, span in enumerate(spans)}

    def row(node: str) -> int:
        if node in ("input", "logits"):
            return 0 if node == "input" else top
        return 1 + int(node[1:].partition(".")[0]) // per_row

    costs: dict[tuple[int, int, int, int], float] = {}
    by_column = [0.0] * len(spans)
    edges = circuit.to_frame()[["source_span", "sender", "target_span", "receiver", "cost"]]
    for source, sender, target, receiver, cost in edges.itertuples(index=False):
        # The start token has no column, so attention to it stays where the head is.
        ends = columns.get(source, columns[target]), row(sender), columns[target], row(receiver)
        costs[ends] = costs.get(ends, 0) + cost
        if source in columns:
            by_column[columns[source]] += cost
    thickest = sorted(costs, key=lambda ends: (-costs[ends], ends))[:MAX_LINES]
    return {
        "lines": [[*ends, max(1, round(costs[ends]))] for ends in thickest],
        "allLines": len(costs),
        "size": round(circuit.size),
        "byColumn": [round(cost) for cost in by_column],
    }
