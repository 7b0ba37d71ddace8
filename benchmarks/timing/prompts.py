"""The reference prompts, and larger work made from them."""

import numpy as np
import pandas as pd

from timing.clock import PROMPTS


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
