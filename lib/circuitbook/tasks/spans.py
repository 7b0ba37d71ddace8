"""A schema gives each token of each prompt the span that it belongs to."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from circuitbook.errors import InputError

START = "bos"
CHAT = ("chat_start", "chat_end", "chat_last")  # a template's spans: one before the prompt's, two after
PIECES = ("answer_so_far", "predicting")  # after all others, where each piece of an answer has a row


@dataclass(frozen=True)
class Column:
    """One place in some aligned prompts: its tokens, and how often it differs within a pair."""

    tokens: tuple[tuple[int, float], ...]  # the commonest ids, with their shares
    differs: float

    def share(self, token: int) -> float:
        return dict(self.tokens).get(token, 0.0)


@dataclass(frozen=True)
class Layout:
    """How automatic spans were cut, so that other prompts can be cut alike.

    Attributes:
        anchors: The columns of the profile that have a span of their own.
        gaps: Whether there is a span before each anchor, and one after the last.
        patterns: The sets of spans in which a prompt differed from its corrupted twin, the commonest first.
            There are none if the prompts kept to no pattern.
        example: The text of each span in one prompt of the commonest pattern.
    """

    profile: tuple[Column, ...]
    anchors: tuple[int, ...]
    gaps: tuple[bool, ...]
    patterns: tuple[tuple[int, ...], ...] = field(default=(), compare=False)
    example: tuple[str, ...] = field(default=(), compare=False)

    @property
    def usual(self) -> set[int]:
        """The spans of the commonest pattern."""
        return set(self.patterns[0] if self.patterns else ())


@dataclass(frozen=True)
class Schema:
    """Named spans in order, and how many tokens each holds in each prompt, the start token aside.

    Counts are all that it takes, since spans are contiguous and hold every token once. `automatic` spans
    were not asked for, so they may give way to a circuit's.
    """

    names: tuple[str, ...]
    counts: tuple[tuple[int, ...], ...]
    automatic: bool = False
    layout: Layout | None = None


def check_names(names: Sequence[str]) -> None:
    """Span names become part of edge names, which have to stay unambiguous."""
    for name, count in Counter(names).items():
        if not name.strip() or name == START or "=>" in name:
            raise InputError(
                f"{name!r} cannot name a span: names are not empty, hold no '=>', "
                f"and {START!r} is the start token's. Rename it."
            )
        if count > 1:
            raise InputError(f"Two spans are named {name!r}. Rename one.")


def validate(
    names: Sequence[str], spans: Sequence[tuple[str, Sequence[int]]], length: int, *, final: bool = True
) -> tuple[int, ...]:
    """The number of tokens in each span of one prompt, if the cut is valid. Every source of spans ends here.

    Args:
        names: The schema.
        spans: Each span's name and its tokens' positions, counted from 0 after the start token.
        length: The prompt's tokens, the start token aside.
        final: Whether these tokens end the prompt, which they do unless a chat template follows.
    """
    if (given := [name for name, _ in spans]) != list(names):
        raise InputError(f"the spans are {given}. They must be exactly {list(names)}, in that order.")
    expected = 0
    for name, positions in spans:
        if list(positions) != list(range(expected, expected + len(positions))):
            raise InputError(
                f"the span {name!r} holds the tokens {list(positions)}. It must go on from token {expected}, "
                "without skipping or repeating one."
            )
        expected += len(positions)
    if expected != length:
        raise InputError(
            f"the spans hold {expected} tokens. They must hold each of the prompt's {length} once."
        )
    if final and len(spans[-1][1]) != 1:
        raise InputError(
            f"the last span, {names[-1]!r}, holds {len(spans[-1][1])} tokens. "
            "It must hold the last token and no other."
        )
    return tuple(len(positions) for _, positions in spans)


def span_a_token(lengths: Sequence[int]) -> Schema:
    """Spans t1, t2 and so on. A shorter prompt leaves spans empty, though never the last."""
    width = max(lengths)
    counts = tuple((1,) * (length - 1) + (0,) * (width - length) + (1,) for length in lengths)
    return Schema(tuple(f"t{position}" for position in range(1, width + 1)), counts, automatic=True)


def is_by_token(names: Sequence[str]) -> bool:
    """Whether these are the names that `span_a_token` gives."""
    return all(name == f"t{position}" for position, name in enumerate(names, start=1))


def in_template(schema: Schema, templates: Sequence[tuple[int, int]]) -> Schema:
    """The schema among a chat template's spans, given its tokens before and after each prompt."""
    names = (CHAT[0], *schema.names, *CHAT[1:])
    check_names(names)
    rows = zip(schema.counts, templates, strict=True)
    return replace(schema, names=names, counts=tuple((a, *counts, b - 1, 1) for counts, (a, b) in rows))


def with_pieces(schema: Schema, appended: Sequence[int]) -> Schema:
    """The schema and the spans of an answer's pieces, given how many follow each prompt.

    The last token is alone in the last span, so a prompt that no piece follows gives up its own to it.
    """
    names = (*schema.names, *PIECES)
    check_names(names)
    rows = zip(schema.counts, appended, strict=True)
    counts = tuple((*own, count - 1, 1) if count else (*own[:-1], 0, 0, 1) for own, count in rows)
    return replace(schema, names=names, counts=counts)


def own_names(names: tuple[str, ...]) -> tuple[str, ...]:
    """The names of the spans that are neither a chat template's nor an answer's."""
    names = names[:-2] if names[-2:] == PIECES else names
    return names[1:-2] if (*names[:1], *names[-2:]) == CHAT else names


def count_tokens(
    prompt: str, offsets: Sequence[tuple[int, int]], spans: Mapping[str, str], *, final: bool = True
) -> tuple[int, ...]:
    """How many tokens each span holds, given the spans' texts and each token's range of characters."""
    texts = list(spans.values())
    ends = _span_ends(prompt, texts)
    positions: list[list[int]] = [[] for _ in texts]
    for position, (start, stop) in enumerate(offsets):
        token = prompt[start:stop]
        first, last = start + len(token) - len(token.lstrip()), start + len(token.rstrip()) - 1
        if not token.strip():
            first = last = min(start, len(prompt) - 1)
        span = bisect_right(ends, first)
        if last >= ends[span]:
            raise InputError(
                f"the span {texts[span]!r} ends inside the token {token!r}. Put the whole token in one span."
            )
        positions[span].append(position)
    return validate(list(spans), list(zip(spans, positions, strict=True)), len(offsets), final=final)


def _span_ends(prompt: str, texts: Sequence[str]) -> list[int]:
    """Where each span ends in the prompt. The spaces around one are optional: spreadsheets drop them."""
    if "".join(texts) == prompt:
        return list(accumulate(map(len, texts)))
    ends = [0]
    for text in (text.strip() for text in texts):
        rest = prompt[ends[-1] :].lstrip()
        if not rest.startswith(text):
            raise InputError(
                f"the span {text!r} does not match the prompt, which goes on with {rest[:40]!r}. "
                "The spans, in order, must spell the clean prompt."
            )
        ends.append(len(prompt) - len(rest) + len(text) if text else ends[-1])
    if rest := prompt[ends[-1] :].strip():
        raise InputError(f"no span holds {rest[:40]!r}, the end of the prompt. Add it to the last span.")
    return [len(prompt) if end == ends[-1] else end for end in ends[1:]]
