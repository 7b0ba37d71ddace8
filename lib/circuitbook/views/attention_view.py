"""Attention patterns: a matrix for each head, or a prompt shaded by where one token looks."""

import colorsys
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from circuitbook.errors import InputError, unknown
from circuitbook.views.attention_picture import attention_picture
from circuitbook.views.drawing import counted
from circuitbook.views.embedding import View
from circuitbook.views.palette import GREEN, HELPS, HURTS, NEUTRAL, ON_DARK, PURPLE, TIERS
from circuitbook.views.svg import DARK, LIGHT

_KINDS = ("matrix", "tokens")
_ASSETS = ("attention.css", "attention_drawing.js", "attention.js")
_TONES = (HELPS, HURTS, GREEN, PURPLE, TIERS["contingent"], NEUTRAL)
_DECIMALS = 3
_MAX_WEIGHTS = 1_000_000  # they take up to 6 MB of a notebook


def attention(
    tokens: Iterable[str],
    patterns: Any,
    *,
    heads: Iterable[str] | None = None,
    title: str | None = None,
    kind: str = "matrix",
) -> View:
    """Show where some heads attend in one prompt.

    Args:
        tokens: the prompt's tokens as text.
        patterns: a tensor or array [head, query, key], or [query, key] for one head.
        heads: a label for each head.
        title: a heading above the view.
        kind: "matrix" enlarges one head at a time, with the tokens on its axes. "tokens" overlays
            the heads in colours, or shows one, and shades the prompt by what the chosen token attends to.
    """
    if kind not in _KINDS:
        raise unknown("kind of attention view", kind, _KINDS)
    weights = _as_weights(patterns)
    words = _as_labels(tokens, "tokens", "position", weights.shape[1])
    numbered = (f"head {index}" for index in range(len(weights)))
    labels = _as_labels(numbered if heads is None else heads, "heads", "head", len(weights))
    if kind == "tokens" and (weights.min() < 0 or weights.max() > 1):
        raise InputError(
            'kind="tokens" shows weights from 0 to 1, but these run from '
            f'{weights.min():g} to {weights.max():g}. Pass them after the softmax, or use kind="matrix".'
        )
    limit = max(1.0, float(np.abs(weights).max()))
    causal = not np.triu(weights, 1).any()
    data = {
        "kind": kind,
        "tokens": [_visible(word) for word in words],
        "heads": labels,
        # Where no token looks ahead, each row ends at the diagonal.
        "weights": [
            [row[: query + 1] if causal else row for query, row in enumerate(head)]
            for head in weights.tolist()
        ],
        "range": [-limit if weights.min() < 0 else 0.0, limit],
        # Each colour is a pair, for the light theme and the dark. A matrix has one for each sign.
        "zero": [LIGHT["band"], DARK["band"]],
        "tones": _tones(len(labels) if kind == "tokens" else 2),
    }
    summary = f"attention of {counted(len(labels), 'head')} over {counted(len(words), 'token')}"
    picture = partial(attention_picture, data, title or summary.capitalize())
    return View(summary, title, data | {"picture": picture(None)}, _ASSETS, picture=partial(picture, weights))


def _tones(number: int) -> list[list[str]]:
    """The book's colours if there are enough, and otherwise evenly spaced hues."""
    if number <= len(_TONES):
        return [[colour, ON_DARK[colour]] for colour in _TONES[:number]]

    def colour(index: int, lightness: float) -> str:
        channels = colorsys.hls_to_rgb((0.56 + index / number) % 1, lightness, 0.8)
        return "#" + bytes(round(255 * channel) for channel in channels).hex()

    return [[colour(index, 0.4), colour(index, 0.65)] for index in range(number)]


def _as_weights(patterns: Any) -> np.ndarray:
    if hasattr(patterns, "detach"):
        patterns = patterns.detach().cpu().float()
    try:
        weights = np.asarray(patterns).astype(np.float64)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            "patterns is not an array of numbers. Pass one tensor or array [head, query, key]; "
            "torch.stack joins a list of heads."
        ) from None
    shape = list(weights.shape)
    if weights.ndim not in (2, 3) or shape[-1] != shape[-2] or not weights.size:
        remedy = "Choose one prompt, as in patterns[0]." if weights.ndim == 4 else "Pass square patterns."
        raise InputError(f"patterns has shape {shape}, but the view needs [head, query, key]. {remedy}")
    if weights.size > _MAX_WEIGHTS:
        raise InputError(
            f"patterns holds {weights.size:,} weights, and the view can draw {_MAX_WEIGHTS:,}. "
            "Pass fewer heads or a shorter prompt."
        )
    if not np.isfinite(weights).all():
        raise InputError("patterns holds NaN or infinite values. Pass the weights after the softmax.")
    return weights.reshape(-1, *shape[-2:]).round(_DECIMALS) + 0.0  # the sum turns -0.0 into 0.0


def _as_labels(given: Iterable[str], argument: str, axis: str, expected: int) -> list[str]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"{argument} is a single value. Pass a list with a string for each {axis}.")
    if hasattr(given, "detach") and argument == "tokens":
        raise InputError("tokens is a tensor of ids. Decode each id to text first.")
    labels = [str(label) for label in given]
    if len(labels) != expected:
        raise InputError(
            f"{argument} has {len(labels)} entries, but patterns has {expected} {axis}s. "
            f"Pass one for each {axis}{', the start token included' * (argument == 'tokens')}."
        )
    return labels


def _visible(token: str) -> str:
    return token.replace("\n", "⏎").replace("\t", "⇥").strip() or "␣" * len(token)
