"""Seed lab: the small models of the aliasing notebooks, running in the page on the reader's documents."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from circuitbook.errors import InputError
from circuitbook.views.embedding import View
from circuitbook.views.explorables import explorable

if TYPE_CHECKING:
    import pandas as pd

    from circuitbook.aliasing import Documents, Setting

Weights = Mapping[str, np.ndarray]  # a model's state_dict

NAMES = "Ann Bob Eve Dan Fay Gus Hal Ida Jon Kim Lee Max Ned Pam Sue Tom"
CITIES = (
    "Rome Lima Oslo Bern Doha Agra Apia Baku Bari Bath Bonn Brno Cali Cork Faro Giza "
    "Graz Kobe Kyiv Linz Lyon Metz Nara Nice Oran Pisa Pune Reno Riga Suva Waco York"
)
MOST_WEIGHTS = 320_000  # 850 KB, as float16 in base64
MOST_SEEDS = 6
MOST_DOCUMENTS = 40


def seed_lab(
    setting: "Setting",
    weights: Mapping[int, Mapping[int, Weights]],
    probes: Mapping[int, "pd.DataFrame"],
    steps: Sequence[int],
    documents: "Documents",
) -> View:
    """The lab for runs of one setting, with their weights rounded to float16.

    Its `data` list the `seeds` and the `steps` that fit. If no model does, this raises `InputError`.

    Args:
        weights: By seed, and then by step.
        probes: Each seed's `Run.probes`.
        steps: Those to show, with the most wanted first. Every seed has weights and a probe at each.
        documents: Those that the probes read. The lab opens with the first.
    """
    if not (weights and steps):
        raise InputError("The seed lab has no trained model to run. Train with other seeds.")
    sizes = {name: array.size for name, array in next(iter(weights.values()))[steps[0]].items()}
    room = MOST_WEIGHTS // sum(sizes.values())
    if not room:
        raise InputError(
            f"The seed lab has room for {MOST_WEIGHTS:,} weights, and one of these models has "
            f"{sum(sizes.values()):,}. Choose fewer layers or a smaller size."
        )
    seeds, wanted = list(weights)[: min(room, MOST_SEEDS)], list(dict.fromkeys(steps))
    kept = sorted(wanted[: room // len(seeds)])
    left_out = (
        f"This page has room for {len(seeds)} of the {len(weights)} seeds, at {len(kept)} of the "
        f"{len(wanted)} chosen steps."
    )
    names, cities = _words(setting, documents)
    shown = documents[:MOST_DOCUMENTS]
    data = {
        "architecture": asdict(setting.architecture),
        "language": asdict(setting.language) | {"names": names, "cities": cities},
        "sizes": list(sizes.items()),
        "seeds": [int(seed) for seed in seeds],
        "steps": [int(step) for step in kept],
        "models": [
            [_model(weights[seed][step], sizes, probes[seed].loc[step]) for seed in seeds] for step in kept
        ],
        "documents": [
            "".join(f"{names[slot]} {cities[value]}. " for slot, value in zip(slots, values, strict=True))
            + f"{names[query]}?"
            for slots, values, query in zip(shown.slots, shown.values, shown.query, strict=True)
        ],
        "tested": len(documents),
        "leftOut": left_out if (len(seeds), len(kept)) != (len(weights), len(wanted)) else "",
    }
    try_this = (
        "Each seed's Δ compares this document with its inverted version. Press “Another document” a few "
        "times, and compare the signs. Then press “Invert”: does any answer change?"
    )
    if len(kept) > 1:
        try_this += " Slide back to see how the models began."
    files = ("seed_lab.css", "seed_lab_model.js", "seed_lab_language.js", "seed_lab_editor.js", "seed_lab.js")
    return explorable("Seed lab", "does the same edit move every seed the same way?", try_this, data, *files)


def _words(setting: "Setting", documents: "Documents") -> tuple[list[str], list[str]]:
    """A word for each slot and value, so that the first document moves Ann from Rome to Lima."""
    language, names, cities = setting.language, NAMES.split(), CITIES.split()
    is_plain = language.attributes == 1 and not language.punctuated
    is_plain &= language.min_statements == language.max_statements
    if not is_plain or language.entities > len(names) or language.values > len(cities):
        raise InputError("The seed lab has no words for this language. Choose the size small or medium.")

    def spelt(words: list[str], first: list[int], among: int) -> list[str]:
        order = list(dict.fromkeys([*first, *range(among)]))
        return [words[order.index(token)] for token in range(among)]

    return (
        spelt(names, [documents.query[0]], language.entities),
        spelt(cities, [documents.old[0], documents.latest[0]], language.values),
    )


def _model(weights: Weights, sizes: Mapping[str, int], probe: Any) -> dict[str, Any]:
    flat = np.concatenate([weights[name].ravel() for name in sizes]).astype("<f2")
    counts = probe["gate"] and np.isfinite(probe["sign_fraction"])
    return {
        "weights": base64.b64encode(flat.tobytes()).decode(),
        "accuracy": round(float(probe["accuracy"]), 4),
        "signFraction": round(float(probe["sign_fraction"]), 4) if counts else None,
    }
