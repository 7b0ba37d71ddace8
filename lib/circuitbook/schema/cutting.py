"""Cut a prompt into spans that were made for other prompts, and tell whether they fit it.

A prompt's pattern is the spans in which it differs from its corrupted twin.

1. The plain cut is by position for spans of a token each, and by the best alignment for aligned spans. It
   stands if its pattern is a known one, or if the wording is the same and only the corruption is another.
2. Otherwise the places that differ are paired with those of the commonest pattern, and the words between
   them are lined up.
3. Where they cannot be paired, the words alone must line up. If they do not, the spans do not fit.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Literal

from circuitbook.schema.alignment import Tokens, match
from circuitbook.tasks.spans import Layout

Fit = Literal["kept", "realigned", "misfit"]
Pairing = list[tuple[range, range]]  # some columns, and the positions that belong to them


def cut(layout: Layout, prompt: Tokens) -> list[int]:
    """The number of tokens in each span, by the best alignment."""
    return _counts(layout, match(layout.profile, prompt), len(prompt.ids))


def pattern(counts: Sequence[int], prompt: Tokens) -> tuple[int, ...]:
    differs, bounds = [*prompt.differs, prompt.last_differs], pairwise(accumulate(counts, initial=0))
    return tuple(span for span, (start, stop) in enumerate(bounds) if any(differs[start:stop]))


def fit(layout: Layout, prompt: Tokens, *, by_token: bool) -> tuple[list[int], Fit]:
    """The number of tokens in each span, and how they were arrived at."""
    length = len(prompt.ids)
    if by_token and length != len(layout.profile):
        return _realign(layout, prompt)
    positions = {place: place for place in range(length)} if by_token else match(layout.profile, prompt)
    plain = _counts(layout, positions, length)
    found = pattern(plain, prompt)
    if not layout.patterns or (found and found in layout.patterns):
        return plain, "kept"
    same_words = _same_wording(layout, prompt, positions.items())
    fewer, more = set(found) <= layout.usual, set(found) >= layout.usual
    # Under aligned spans, more places can be one longer word, which belongs in one span.
    if same_words and (fewer or (more and (by_token or _pair(layout, prompt) is None))):
        return plain, "kept"
    counts, verdict = _realign(layout, prompt)
    return (counts if verdict == "realigned" else plain), verdict


def column_spans(layout: Layout) -> list[int]:
    """The span of each column of the profile."""
    return _slot_spans(layout, set())[1::2]


def _counts(layout: Layout, positions: dict[int, int], length: int) -> list[int]:
    slots, start = [], 0
    for column in layout.anchors:
        found = column in positions
        position = positions.get(column, start)
        slots += [position - start, int(found)]
        start = position + found
    slots.append(length - start)
    counts, carried = [], 0
    for index, count in enumerate(slots):
        # Tokens in a gap that the layout's own prompts never had join the next span.
        carried += count
        if index % 2 or layout.gaps[index // 2]:
            counts.append(carried)
            carried = 0
    counts[-1] += carried
    return [*counts, 1]


def _realign(layout: Layout, prompt: Tokens) -> tuple[list[int], Fit]:
    pairing = _pair(layout, prompt)
    slots = _slots(layout, prompt, pairing or [])
    spans = _slot_spans(layout, {column for columns, _ in pairing or [] for column in columns})
    counts = [0] * (len(layout.anchors) + sum(layout.gaps)) + [1]
    for slot in slots:
        counts[spans[slot]] += 1
    if pairing is not None:
        return counts, "realigned"
    placed = [(slot // 2, position) for position, slot in enumerate(slots) if slot % 2]
    found, usual = set(pattern(counts, prompt)), layout.usual
    lined_up = _same_wording(layout, prompt, placed, least=1) and (found <= usual or found >= usual)
    return counts, "realigned" if lined_up else "misfit"


def _pair(layout: Layout, prompt: Tokens) -> Pairing | None:
    """The places that differ, paired token by token or else stretch by stretch, if their numbers agree."""
    usual, last = layout.usual, len(layout.anchors) + sum(layout.gaps)
    spans = column_spans(layout)
    columns = [column for column in layout.anchors if spans[column] in usual]
    places = [place for place, differs in enumerate(prompt.differs) if differs]
    if not usual or (last in usual) != prompt.last_differs or len(columns) != len(usual - {last}):
        return None
    if len(columns) == len(places):
        return [(range(a, a + 1), range(b, b + 1)) for a, b in zip(columns, places, strict=True)]
    ours, theirs = _stretches(columns), _stretches(places)
    return list(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) else None


def _stretches(numbers: Sequence[int]) -> list[range]:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda x: x[1] - x[0]))
    return [range(run[0], run[-1] + 1) for run in runs]


def _slots(layout: Layout, prompt: Tokens, pairing: Pairing) -> list[int]:
    """Each token's slot: 2c + 1 is column c, and 2c is the room before it."""
    width, length = len(layout.profile), len(prompt.ids)
    slots: list[int] = []
    column = 0
    for columns, places in [*pairing, (range(width, width), range(length, length))]:
        slots += _between(layout, prompt.ids[len(slots) : places.start], range(column, columns.start))
        # A word's last token is where the model reads it, so the ends are made to meet.
        slots += [2 * max(columns.start, columns.stop - places.stop + place) + 1 for place in places]
        column = columns.stop
    return slots


def _between(layout: Layout, ids: Sequence[int], columns: range) -> list[int]:
    """The slots of tokens that do not differ. A word that both wordings have keeps its column."""
    profile = layout.profile[columns.start : columns.stop]
    same = [
        (column, place)
        for column, place in match(profile, Tokens(ids, [False] * len(ids))).items()
        if profile[column].share(ids[place]) >= 0.5
        # Heads read a word from the token after it, so that token stays next to it whatever it is.
        and not (columns.start and column and not place)
    ]
    slots: list[int] = []
    start = 0
    for column, place in same:
        slots += [*_spread(columns[start:column], place - len(slots)), 2 * columns[column] + 1]
        start = column + 1
    return slots + _spread(columns[start:], len(ids) - len(slots))


def _spread(columns: range, count: int) -> list[int]:
    """Fill columns from both ends. Spare columns, or spare tokens, are in the middle."""
    if not columns:
        return [2 * columns.start] * count
    used = min(count, len(columns))
    left, right = columns[: (used + 1) // 2], columns[len(columns) - used // 2 :]
    return [2 * column + 1 for column in (*left, *[*left[-1:]] * (count - used), *right)]


def _slot_spans(layout: Layout, differing: set[int]) -> list[int]:
    """The span of each slot. Room that has no span joins a neighbour that does not differ, if it can."""
    spans: list[int] = []
    span, previous, width = 0, -1, len(layout.profile)
    for anchor, gap in zip((*layout.anchors, width), layout.gaps, strict=True):
        backwards = not gap and previous >= 0 and (previous not in differing or anchor == width)
        spans += [span - backwards] * (2 * (anchor - previous) - 1) + [span + gap]
        span, previous = span + gap + 1, anchor
    return spans[:-1]


def _same_wording(
    layout: Layout, prompt: Tokens, placed: Iterable[tuple[int, int]], least: float = -1
) -> bool:
    """Whether the prompt has about half as many words in place as one of the layout's own would have."""
    steady = {index: column for index, column in enumerate(layout.profile) if column.differs <= 0.5}
    expected = sum(share**2 for column in steady.values() for _, share in column.tokens)
    found = sum(steady[column].share(prompt.ids[place]) for column, place in placed if column in steady)
    return found >= max((expected - 1) / 2, least)
