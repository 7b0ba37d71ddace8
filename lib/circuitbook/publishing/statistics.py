"""What notebooks measure of their tables, and the book's one way to put an interval on a measurement."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def bootstrap(
    measure: Callable[[Any], Any],
    units: int,
    *,
    seed: int = 0,
    resamples: int = 1000,
    fewest: int = 10,
    censored: bool = False,
) -> dict[str, Any]:
    """`ours` and a 95% percentile `interval`, to be passed on as `Claim(..., **bootstrap(...))`.

    `measure(rows)` gets the indices of some of the `units`, such as prompts. It returns a number, or an array
    of them, such as a curve. With under `fewest` units a bootstrap means little, so the result is empty.

    Resamples on which it is NaN are left out. If it is `censored`, NaN means a value too large or too small
    to read off, and such resamples widen both ends.
    """
    import numpy as np

    if units < fewest or np.isnan(ours := np.asarray(measure(np.arange(units)), dtype=float)).all():
        return {}
    draws = np.random.default_rng(seed).integers(units, size=(resamples, units))
    values = np.array([np.asarray(measure(rows), dtype=float) for rows in draws])
    if censored:
        low = np.quantile(np.where(np.isnan(values), -np.inf, values), 0.025, axis=0, method="lower")
        high = np.quantile(np.where(np.isnan(values), np.inf, values), 0.975, axis=0, method="higher")
    else:
        low, high = np.nanquantile(values, [0.025, 0.975], axis=0)
    if ours.ndim:
        return {"ours": ours, "interval": (low, high)}
    return {"ours": float(ours), "interval": (float(low), float(high))}


def mean_of(
    values: "ArrayLike", groups: "ArrayLike | None" = None, *, seed: int = 0, fewest: int = 10
) -> dict[str, Any]:
    """The `bootstrap` of a mean. Values with the same label in `groups`, such as a seed, are drawn together.

    Twelve successes out of twelve would resample to no doubt at all, so the share of some booleans gets
    Wilson's interval, as a circuit's hard faithfulness does. The result is empty if a value is not finite.
    """
    import numpy as np
    import pandas as pd

    from circuitbook.evaluation.intervals import Sample, of_share

    column = np.asarray(values)
    labels = [] if groups is None else [str(label) for label in np.asarray(groups)]
    sample = Sample(pd.DataFrame({"value": column}), labels)
    if len(sample.sizes) < fewest or not np.isfinite(column.astype(float)).all():
        return {}
    if column.dtype == bool:
        return {"ours": float(column.mean()), "interval": of_share(column, sample, 0.95)}
    totals = np.bincount(sample.units, column.astype(float))
    return bootstrap(
        lambda drawn: totals[drawn].sum() / sample.sizes[drawn].sum(), len(totals), seed=seed, fewest=fewest
    )


def with_interval(measured: Mapping[str, Any], form: str = ".2f") -> str:
    """What `bootstrap` returned, in the format `form`: "0.91 [0.85 to 0.95]", or a dash if it is empty."""
    if not measured:
        return "–"
    ours, low, high = (f"{x:z{form}}" for x in (measured["ours"], *measured["interval"]))
    return f"{ours} [{low} to {high}]" if all(map(math.isfinite, measured["interval"])) else ours


def size_to_reach(sizes: "ArrayLike", faithfulness: "ArrayLike", level: float) -> float:
    """The size at which a curve first reaches `level`, interpolated on a log scale of the rising `sizes`.

    It is NaN if the curve starts at or above the level, or stays below it.
    """
    import numpy as np

    logs = np.log(np.maximum(np.asarray(sizes, dtype=float), 1))
    heights = np.asarray(faithfulness, dtype=float)
    first = int(np.argmax(heights >= level))
    around = slice(first - 1, first + 1)
    return float(np.exp(np.interp(level, heights[around], logs[around]))) if first else math.nan


def rank_correlation(first: "ArrayLike", second: "ArrayLike") -> float:
    """Spearman's: 1 if both rank their items alike, and -1 if in reverse. It is NaN if either is constant."""
    import numpy as np
    from scipy.stats import rankdata

    ranks = rankdata([first, second], axis=1)
    return float(np.corrcoef(ranks)[0, 1]) if ranks.size and np.ptp(ranks, axis=1).all() else math.nan
