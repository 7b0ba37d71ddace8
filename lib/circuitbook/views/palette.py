"""The book's colours, taken from Okabe and Ito's set, which colour-blind readers can tell apart."""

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
