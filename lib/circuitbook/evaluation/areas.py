"""CMD and CPR: the two areas by which MIB (Mueller et al., 2025) sums up a faithfulness curve.

1. Keep the ⌊pE⌋ best of the E edges, at ten shares p from 0.001 to 1.
2. f(p) is that circuit's normalized faithfulness.
3. CMD is the area of |1 − f| over p, with edges ranked by magnitude. CPR is the area of f, ranked by
   signed score. Both are trapezoid sums on a linear axis.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Float

from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.scores import Scores
from circuitbook.errors import InputError, unknown
from circuitbook.evaluation import intervals
from circuitbook.evaluation.faithfulness import faithfulness_curve
from circuitbook.evaluation.report import Report, measure_on
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import MetricFunction
from circuitbook.tasks.task import Task

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
RANKINGS = {"cmd": "magnitude", "cpr": "signed", "cpr_by_magnitude": "magnitude"}


@dataclass(frozen=True, eq=False, repr=False)
class Areas:
    """The areas under one method's curves.

    Attributes:
        curve: A row for each `ranking` and `share`, with the columns of `faithfulness_curve`.
    """

    curve: pd.DataFrame
    _reports: dict[str, list[Report]]

    @property
    def cmd(self) -> float:
        """The area between the curve and 1, ranked by magnitude. Lower is better."""
        return self._value("cmd")

    @property
    def cpr(self) -> float:
        """The area under the curve, ranked by signed score. Above 1, circuits beat the model."""
        return self._value("cpr")

    @property
    def cpr_by_magnitude(self) -> float:
        """The area under CMD's curve, which is how we read the CPR of the Fingerprints paper."""
        return self._value("cpr_by_magnitude")

    def resampled(self, measure: str) -> Float[np.ndarray, " resample"]:
        """An area on seeded resamples of the prompts, or of their groups where the task has them.

        They are the same for every method on one task, so two of these can be subtracted. With fewer than
        about 20 groups they spread too little, which `interval` allows for.
        """
        return self._on(measure, lambda sample: sample.groups_resampled)

    def interval(self, measure: str, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval for `cmd`, `cpr` or `cpr_by_magnitude`, made as a `Report`'s is."""
        sample, least = self._along(measure)[0].sample, 0.0 if measure == "cmd" else -np.inf
        return intervals.of_statistic(partial(self._on, measure), sample, level, least)

    def _on(self, measure: str, means: intervals.Means) -> np.ndarray:
        curve = [measure_on(each.sample, "normalized", means) for each in self._along(measure)]
        return _area(measure, np.stack(curve, -1))

    def _value(self, measure: str) -> float:
        return float(_area(measure, np.array([each.normalized for each in self._along(measure)])))

    def _along(self, measure: str) -> list[Report]:
        if measure not in RANKINGS:
            raise unknown("area", measure, RANKINGS)
        if RANKINGS[measure] not in self._reports:
            raise InputError("CPR needs the curve ranked by signed score. Call cb.areas with signed=True.")
        return self._reports[RANKINGS[measure]]

    def __repr__(self) -> str:
        cpr = f", CPR {self.cpr:.3f}" if "signed" in self._reports else ""
        return f"Areas(CMD {self.cmd:.3f}{cpr})"


def areas(
    model: Model,
    task: Task,
    scores: Scores,
    *,
    signed: bool = True,
    metric: str | MetricFunction | None = None,
    batch_size: int | None = None,
) -> Areas:
    """Judge a whole ranking of edges by MIB's CMD and CPR, under the strict runner.

    Args:
        task: Prompts that the scores were not computed on.
        signed: Whether to run the second curve, which only CPR needs.
    """
    if not isinstance(scores, Scores):
        raise InputError(f"Expected scores, not a {type(scores).__name__}. Pass what cb.attribute returns.")
    rankings = ["magnitude", "signed"] if signed else ["magnitude"]
    circuits: dict[object, Circuit] = {
        (ranking, share): scores.top(int(share * len(scores)), signed=ranking == "signed")
        for ranking in rankings
        for share in SHARES
    }
    curve = faithfulness_curve(model, task, circuits, metric=metric, batch_size=batch_size, reports=True)
    curve.index = pd.MultiIndex.from_tuples(circuits, names=["ranking", "share"])
    reports = {ranking: curve.loc[ranking, "report"].tolist() for ranking in rankings}
    return Areas(curve.drop(columns="report").reset_index(), reports)


def _area(measure: str, faithfulness: Float[np.ndarray, "... share"]) -> Float[np.ndarray, "..."]:
    return np.trapezoid(abs(1 - faithfulness) if measure == "cmd" else faithfulness, SHARES)
