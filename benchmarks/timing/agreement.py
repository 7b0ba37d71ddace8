"""Timings compare only if the tools give the same answers."""

from collections.abc import Mapping

TOLERANCE = 1e-3


def largest_difference(what: str, ours: Mapping[str, float], theirs: Mapping[str, float]) -> float:
    """Ends the process unless both have the same names, and the same values to within the tolerance."""
    if odd := sorted(ours.keys() ^ theirs.keys()):
        raise SystemExit(f"{what} differ from Circuitbook's: only one has {odd[0]}.")
    differences = {name: abs(ours[name] - theirs[name]) for name in ours}
    for name, difference in differences.items():
        if not difference <= TOLERANCE:
            raise SystemExit(f"{what} differ from Circuitbook's: {name} is {theirs[name]}, not {ours[name]}.")
    return max(differences.values())
