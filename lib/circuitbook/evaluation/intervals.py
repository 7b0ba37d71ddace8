"""Confidence intervals over prompts, or over groups of prompts where a task has them.

Prompts of one group tend to fail together, so the group is the unit. A bootstrap of a few groups is far too
narrow, which is why their intervals rest on Student's t and are never narrower than those over prompts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import ndtri, stdtrit

from circuitbook.errors import InputError

RESAMPLES, AT_A_TIME = 2000, 100

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Sample:
    """Some columns with a row a prompt, and their means on other samples that might have been drawn."""

    values: pd.DataFrame
    groups: Sequence[str | None] = ()

    @cached_property
    def units(self) -> np.ndarray:
        """Each prompt's group, as a number. A prompt without one is a group of its own."""
        groups = self.groups or [None] * len(self.values)
        keys = [row if group is None else group for row, group in enumerate(groups)]
        return pd.factorize(np.array(keys, dtype=object))[0]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.units)

    @property
    def grouped(self) -> bool:
        return len(self.sizes) < len(self.values)

    @property
    def effective_groups(self) -> float:
        """Kish's count: groups of uneven size are worth fewer."""
        return float(self.sizes.sum() ** 2 / np.square(self.sizes).sum())

    def student(self, level: float) -> float:
        return float(stdtrit(max(self.effective_groups - 1, 1), (1 + level) / 2))

    @cached_property
    def as_observed(self) -> pd.DataFrame:
        return self.values.mean().to_frame().T

    @cached_property
    def prompts_resampled(self) -> pd.DataFrame:
        return self._bootstrap(self.values.to_numpy(), np.ones(len(self.values)))

    @cached_property
    def groups_resampled(self) -> pd.DataFrame:
        return self._bootstrap(self._totals, self.sizes) if self.grouped else self.prompts_resampled

    @cached_property
    def each_group_left_out(self) -> pd.DataFrame:
        means = (self._totals.sum(0) - self._totals) / (len(self.values) - self.sizes)[:, None]
        return pd.DataFrame(means, columns=self.values.columns)

    @cached_property
    def _totals(self) -> Float[np.ndarray, "group column"]:
        return self.values.groupby(self.units).sum().to_numpy()

    def _bootstrap(self, totals: np.ndarray, sizes: np.ndarray) -> pd.DataFrame:
        rng = np.random.default_rng(0)
        draws = (
            rng.integers(len(sizes), size=(AT_A_TIME, len(sizes))) for _ in range(0, RESAMPLES, AT_A_TIME)
        )
        means = [totals[drawn].sum(1) / sizes[drawn].sum(1, keepdims=True) for drawn in draws]
        return pd.DataFrame(np.concatenate(means), columns=self.values.columns)


# Picks one of a sample's tables of means.
Means = Callable[[Sample], pd.DataFrame]


def of_statistic(
    statistic: Callable[[Means], np.ndarray], sample: Sample, level: float, least: float = -np.inf
) -> Interval:
    """A percentile bootstrap of the prompts, widened to hold the jackknife's interval over their groups.

    Args:
        statistic: Its value for each row of a table of means.
        least: What it cannot fall below.
    """
    tail = (1 - _checked(level)) / 2
    if len(sample.sizes) == 1:
        return least if sample.grouped else -np.inf, np.inf
    low, high = np.nanquantile(statistic(lambda each: each.prompts_resampled), [tail, 1 - tail])
    if sample.grouped:
        [value] = statistic(lambda each: each.as_observed)
        moves = statistic(lambda each: each.each_group_left_out) - value
        error = np.sqrt((len(moves) - 1) * np.square(moves).mean())
        reach = sample.student(level) * error if np.isfinite(error) else np.inf
        low, high = min(low, max(value - reach, least)), max(high, value + reach)
    return float(low), float(high)


def of_share(hits: Bool[np.ndarray, " prompt"], sample: Sample, level: float) -> Interval:
    """Wilson's interval, on as many independent prompts as the groups are worth (Korn and Graubard, 1998)."""
    share, count = float(hits.mean()), float(len(hits))
    normal = float(ndtri((1 + _checked(level)) / 2))
    if sample.grouped:
        if len(sample.sizes) == 1:
            return 0.0, 1.0
        sizes, groups = sample.sizes, sample.effective_groups
        moves = (np.bincount(sample.units, hits) - share * sizes) / (count - sizes)
        spread = groups * (len(sizes) - 1) * np.square(moves).mean()
        # A few groups can agree by luck, so one more is imagined that is as far off as can be expected.
        doubt = 0.25 / groups
        worth = groups * (share * (1 - share) + doubt) / (spread + doubt)
        count = float(np.clip(worth * (normal / sample.student(level)) ** 2, groups, count))
    middle = (2 * count * share + normal**2) / (2 * (count + normal**2))
    reach = normal / (2 * (count + normal**2)) * (4 * count * share * (1 - share) + normal**2) ** 0.5
    return 0.0 if share == 0 else middle - reach, 1.0 if share == 1 else middle + reach


def _checked(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"The level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return level
