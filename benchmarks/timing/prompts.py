"""The reference prompts, and larger work made from them."""

import numpy as np
import pandas as pd

from timing.clock import PROMPTS

MONTHS = [f"{month:%B}" for month in pd.date_range("2001", periods=12, freq="MS")]
OPENINGS = [
    f"{what} {did} in" for what in ("Prices", "Sales", "Wages", "Exports") for did in ("rose", "fell", "grew")
]


def reference() -> pd.DataFrame:
    return pd.read_csv(PROMPTS)


def lengthened(n: int, sentences: int, spans: int) -> pd.DataFrame:
    """`n` prompts, each after other whole ones, and cut into spans of about equally many words.

    A pair differs from its second token on, as the reference pairs do, so no long prefix can be shared.
    """
    pairs = reference()
    frame = pairs[:n].copy()
    for offset in range(1, sentences):
        earlier = pairs.iloc[(frame.index + offset) % len(pairs)].reset_index(drop=True)
        for side in ("clean", "corrupted"):
            frame[side] = earlier[side] + earlier["answer"] + " " + frame[side]
    # The last token must have a span of its own.
    chunks = [[*np.array_split(words[:-1], spans - 1), words[-1:]] for words in frame["clean"].str.split()]
    return frame.assign(**{f"span:s{i}": [" ".join(words[i]) for words in chunks] for i in range(spans)})


def after_an_opening() -> pd.DataFrame:
    """The reference prompts, each after the same four solved ones, as a few-shot prompt has them."""
    pairs = reference()
    opening = "".join(pairs["clean"][:4] + pairs["answer"][:4] + ". ")
    return pairs.assign(clean=opening + pairs["clean"], corrupted=opening + pairs["corrupted"])


def months() -> pd.DataFrame:
    """Three months in a row, from each of the twelve, after each of twelve openings."""
    rows = []
    for opening in OPENINGS:
        for first in range(12):
            ours, theirs = ([MONTHS[(start + i) % 12] for i in range(4)] for start in (first, first + 5))
            texts = [f"{opening} {', '.join(each[:3])} and" for each in (ours, theirs)]
            rows.append([*texts, f" {ours[3]}", f" {theirs[3]}"])
    return pd.DataFrame(rows, columns=["clean", "corrupted", "answer", "distractor"])
