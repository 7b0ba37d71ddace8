"""The interval that a claim needs, for a measure that has no formula for one."""

from collections.abc import Callable
from typing import Any


def bootstrap(
    measure: Callable[[Any], float], units: int, *, seed: int = 0, resamples: int = 1000, fewest: int = 10
) -> dict[str, Any]:
    """`ours` and a 95% percentile `interval`, to be passed on as `Claim(..., **bootstrap(...))`.

    `measure(rows)` gets the indices of some of the `units`, such as prompts. Resamples on which it is NaN are
    left out. With under `fewest` units a bootstrap means little, so the result is empty.
    """
    import numpy as np

    if units < fewest or np.isnan(ours := float(measure(np.arange(units)))):
        return {}
    draws = np.random.default_rng(seed).integers(units, size=(resamples, units))
    low, high = np.nanquantile([float(measure(rows)) for rows in draws], [0.025, 0.975])
    return {"ours": ours, "interval": (float(low), float(high))}
