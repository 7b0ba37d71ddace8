"""The book's look. Its colours are from Okabe and Ito's set, which colour-blind readers can tell apart."""

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.colors import Colormap

HELPS = "#0072b2"
HURTS = "#d55e00"
NEUTRAL = "#767f8a"
MARKER = "#f0e442"  # behind what the reader should look at

TIERS = {"core": HELPS, "contingent": "#e69f00", "noise": NEUTRAL}

GREEN, PURPLE = "#00805d", "#a8497f"  # darker than theirs, so that text in them can be read

ON_DARK = {
    HELPS: "#56b4e9",
    HURTS: "#f5904a",
    NEUTRAL: "#9aa4b0",
    TIERS["contingent"]: "#f0b429",
    GREEN: "#3fcf9f",
    PURPLE: "#e3a0c6",
}

CYCLE = (HELPS, HURTS, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", NEUTRAL)


def style() -> None:
    """Set matplotlib's defaults for the figures that follow."""
    import matplotlib
    import matplotlib.pyplot as plt
    from cycler import cycler

    # A notebook's backend sets defaults of its own when it loads, so load it first.
    plt.get_backend()
    matplotlib.rcParams.update(
        {
            "axes.prop_cycle": cycler(color=CYCLE),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": 11,
            "figure.constrained_layout.use": True,
            "figure.dpi": 100,
            "figure.figsize": (6.8, 3.8),
            "font.size": 10,
            "grid.color": "#e3e6ea",
            "legend.frameon": False,
            "lines.linewidth": 1.8,
            "lines.markersize": 5,
            # Opaque white keeps black labels readable on a dark page.
            "axes.facecolor": "white",
            "figure.facecolor": "white",
            "savefig.facecolor": "white",
            "savefig.transparent": False,
        }
    )


@functools.cache
def signed_colormap() -> "Colormap":
    """From HURTS through white to HELPS. Centre it on zero, with `CenteredNorm` or equal limits."""
    from matplotlib.colors import LinearSegmentedColormap

    # An odd number of levels makes the middle one exactly white.
    return LinearSegmentedColormap.from_list("signed", [HURTS, "white", HELPS], N=255)
