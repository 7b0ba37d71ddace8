"""Would each edge of the circuit be chosen again, from other prompts like these or by another method?"""

from collections.abc import Mapping

import pandas as pd

from circuitbook.attribution.methods import METHODS
from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.scores import Scores
from circuitbook.stability.consensus import TIERS, consensus
from circuitbook.tasks.task import Task

RESAMPLES = 10


def other_methods(method: str, metric: str, task: Task) -> list[tuple[str, str]]:
    """Two methods and their metrics, on the same graph: one changes the estimate, and one the metric too."""
    plain = "peap" if METHODS[method].positional else "eap"
    metrics = ["logit_diff", "log_prob"] if task.pairs[0].distractors else ["log_prob"]
    same = metric if metric in (*metrics, "prob_diff") else metrics[0]  # `kl` has no gradient without -ig
    other = next(((plain, each) for each in metrics if each != same), (f"{plain}-ig", "kl"))
    if other == (method, metric):
        other = (method, same)
    return [(f"{plain}-ig" if method == plain else plain, same), other]


def mark_stability(
    circuit: Circuit, scores: Scores, others: Mapping[str, Scores], size: float, seed: int
) -> pd.DataFrame:
    """The circuit's edges, with the share of circuits of `size` that hold each."""
    resamples = [scores.resampled(seed * RESAMPLES + each).within(size) for each in range(RESAMPLES)]
    methods = {name: each.within(size) for name, each in others.items()}
    frame = circuit.to_frame()

    def held(views: list[Circuit]) -> pd.DataFrame:
        rows = consensus(views).to_frame().set_index("edge").reindex(frame["edge"])
        return rows.fillna({"stability": 0.0, "tier": TIERS[-1]}).reset_index()

    marks = held([*resamples, *methods.values()])[["stability", "tier"]]
    marks["resamples"] = held(resamples)["stability"]
    for name, view in methods.items():
        marks[name] = frame["edge"].isin(view.edges)
    return pd.concat([frame[["edge", "score"]], marks, frame.drop(columns=["edge", "score"])], axis="columns")
