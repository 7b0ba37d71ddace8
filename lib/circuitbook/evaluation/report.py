"""How faithful a circuit is, and how sure we can be."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from jaxtyping import Float
from torch import Tensor

from circuitbook.errors import InputError, unknown
from circuitbook.evaluation import intervals

# Each measure as a function of the means of `per_prompt`'s columns.
MEASURES: dict[str, Callable[..., np.ndarray]] = {
    "metric": lambda mean: mean("metric"),
    "normalized": lambda mean: (mean("metric") - mean("empty")) / (mean("full") - mean("empty")),
    "soft": lambda mean: mean("metric") / mean("full"),
    "hard": lambda mean: mean("agrees"),
    "kl": lambda mean: mean("kl"),
    "full": lambda mean: mean("full"),
    "empty": lambda mean: mean("empty"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """A circuit's run on a task.

    Attributes:
        per_prompt: A row a prompt: the `metric` under the circuit, the `full` model and the `empty`
            circuit; `kl`; the `top_token` and the `full_top_token`, and whether the one `agrees`.
        size: The circuit's size.
    """

    per_prompt: pd.DataFrame
    size: float
    metric_name: str
    # The engine's own
    is_difference: bool
    rerun: Callable[[], Tensor]
    groups: tuple[str | None, ...] = ()

    @property
    def metric(self) -> float:
        """The mean metric when only the circuit runs."""
        return self._value("metric")

    @property
    def full(self) -> float:
        """The mean metric of the whole model."""
        return self._value("full")

    @property
    def empty(self) -> float:
        """The mean metric of the circuit without edges."""
        return self._value("empty")

    @property
    def normalized(self) -> float:
        """(metric − empty) / (full − empty), not clipped."""
        return self._value("normalized")

    @property
    def soft(self) -> float | None:
        """metric / full, for `logit_diff` and `prob_diff`; None for other metrics."""
        return self._value("soft") if self.is_difference else None

    @property
    def hard(self) -> float:
        """The share of prompts on which the circuit's top token is the whole model's."""
        return self._value("hard")

    @property
    def kl(self) -> float:
        """The mean of KL(whole model ‖ circuit), in nats."""
        return self._value("kl")

    @cached_property
    def logits(self) -> Float[Tensor, "prompt vocabulary"]:
        """The circuit's last logits, on the CPU. They are large, so first use runs the circuit again."""
        return self.rerun()

    def interval(self, measure: str, level: float = 0.95) -> tuple[float, float]:
        """A confidence interval: Wilson's for `hard`, else a seeded percentile bootstrap over prompts.

        Where the task has groups, the group is the unit, and the interval is wider. With one group it
        holds every value that the measure can take.
        """
        if measure not in MEASURES:
            raise unknown("measure", measure, MEASURES)
        if measure == "soft" and not self.is_difference:
            raise InputError(f"{self.metric_name} has no soft faithfulness. Use 'normalized'.")
        if measure == "hard":
            return intervals.of_share(self.per_prompt["agrees"].to_numpy(), self.sample, level)
        least = 0.0 if measure == "kl" else -np.inf
        return intervals.of_statistic(partial(measure_on, self.sample, measure), self.sample, level, least)

    @cached_property
    def sample(self) -> intervals.Sample:
        """The prompts, as an interval resamples them. :meta private:"""
        return intervals.Sample(self.per_prompt[["metric", "full", "empty", "kl"]], self.groups)

    def _value(self, measure: str) -> float:
        return float(MEASURES[measure](lambda column: self.per_prompt[column].mean()))

    def __repr__(self) -> str:
        return (
            f"Report({self.metric_name} {self.metric:.3f}, normalized {self.normalized:.3f}, "
            f"hard {self.hard:.3f}, KL {self.kl:.3f}, on {len(self.per_prompt)} prompts)"
        )


def measure_on(sample: intervals.Sample, measure: str, means: intervals.Means) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):  # a resample can hold only prompts with no gap
        return MEASURES[measure](lambda column: means(sample)[column].to_numpy())
