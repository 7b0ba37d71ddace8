"""Circuits written out by hand, with only what the view reads of a Circuit."""

import random
import re
from dataclasses import dataclass
from types import SimpleNamespace

import pandas as pd

NAME = re.compile(r"(\w+(?:\.h\d+)?)(?:->(\w+(?:\.h\d+)?))?(?:<([qkv])>)?(?:@(.*?)(?:=>(.*))?)?", re.S)
COLUMNS = ["edge", "score", "sender", "receiver", "channel", "source_span", "target_span", "cost"]


@dataclass
class DrawnCircuit:
    scores: dict[str, float]
    spans: tuple[str, ...] | None = None
    origin: object = None
    graph = SimpleNamespace(n_layers=12, n_heads=12)

    def __len__(self):
        return len(self.scores)

    @property
    def size(self):
        return float(len(self))

    def to_frame(self, limit=None):
        rows = []
        for name in sorted(self.scores, key=lambda name: -abs(self.scores[name]))[:limit]:
            sender, receiver, channel, source, target = NAME.fullmatch(name).groups("")
            rows.append(
                [name, self.scores[name], sender, receiver or sender, channel, source, target or source, 1]
            )
        return pd.DataFrame(rows, columns=COLUMNS)


@dataclass
class DrawnTask:
    spans: dict[str, list[str]]  # each span's text in each prompt

    def __getitem__(self, rows):
        return self

    def to_frame(self):
        return pd.DataFrame(self.spans).add_prefix("span:")


def crowded(size, spans):
    """Random edges between heads, spread over the spans, or over none."""
    draw, scores = random.Random(0), {}
    while len(scores) < size:
        low, high = sorted(draw.sample(range(12), 2))
        name = f"a{low}.h{draw.randrange(12)}->a{high}.h{draw.randrange(12)}<{draw.choice('qkv')}>"
        scores[f"{name}@{draw.choice(spans)}" if spans else name] = draw.gauss(0, 1)
    return DrawnCircuit(scores, spans)
