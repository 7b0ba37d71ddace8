"""Line prompts up with one another by their tokens, as biologists line up sequences.

A profile is a row of columns. Each column knows which tokens stand in it, and how often its token differs
between the clean and the corrupted prompt. A prompt is aligned to the profile by dynamic programming, and
the profile is then estimated again from the aligned prompts.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from circuitbook.tasks.spans import Column

# What a match earns. Differing tokens weigh most, since they are rarely the same word twice.
SAME_TOKEN, BOTH_DIFFER, ANY_MATCH, GAP = 3.0, 4.0, 0.25, -1.0
DECISIVE = 1000.0  # in place of BOTH_DIFFER, it outweighs any run of common words
ROUNDS = 3
TOKENS_KEPT = 8


class Tokens(NamedTuple):
    """A clean prompt without its start token and its last one, which need no aligning."""

    ids: Sequence[int]
    differs: Sequence[bool]
    last_differs: bool = False


def estimate_profile(prompts: Sequence[Tokens]) -> tuple[Column, ...]:
    # The first columns come from a typical prompt: one of middle length, among those that differ in
    # the usual number of places.
    usual = Counter(sum(prompt.differs) for prompt in prompts).most_common(1)[0][0]
    typical = sorted((p for p in prompts if sum(p.differs) == usual), key=lambda prompt: len(prompt.ids))
    first = typical[len(typical) // 2]
    profile = tuple(column_of([token]) for token in zip(first.ids, first.differs, strict=True))
    for _ in range(ROUNDS):
        members: list[list[tuple[int, bool]]] = [[] for _ in profile]
        for prompt in prompts:
            for column, position in match(profile, prompt).items():
                members[column].append((prompt.ids[position], prompt.differs[position]))
        profile = tuple(column_of(tokens) for tokens in members if tokens)
    return profile


def column_of(members: Sequence[tuple[int, bool]]) -> Column:
    commonest = Counter(token for token, _ in members).most_common(TOKENS_KEPT)
    shares = tuple((token, count / len(members)) for token, count in commonest)
    return Column(shares, sum(differs for _, differs in members) / len(members))


def match(profile: Sequence[Column], prompt: Tokens) -> dict[int, int]:
    """The position that each column gets, in order; some get none.

    A prompt that differs in as many places as the profile does gets them paired, wherever its template
    puts them.
    """
    matches = _best_path(profile, prompt, BOTH_DIFFER)
    columns = [index for index, column in enumerate(profile) if column.differs > 0.5]
    places = [position for position, differs in enumerate(prompt.differs) if differs]
    if len(columns) == len(places) and [matches.get(column) for column in columns] != places:
        return _best_path(profile, prompt, DECISIVE)
    return matches


def _best_path(profile: Sequence[Column], prompt: Tokens, both_differ: float) -> dict[int, int]:
    """A gap costs the same at any length."""
    ids, differs = np.array(prompt.ids, dtype=int), np.array(prompt.differs, dtype=bool)
    # Columns and tokens count from 1 here. Row and column 0 stand for the start token, and the last ones for
    # the last token: those two always match. ending[t] is the best score with the present column matched to
    # token t, best[c, t] is the best over all cells above and to the left, and near[c, t] says that going on
    # from that very cell beats a gap.
    shape = (len(profile) + 1, len(ids) + 1)
    ending, best, near = np.full(shape[1], -np.inf), np.zeros(shape), np.zeros(shape, dtype=bool)
    ending[0], near[0, 0] = 0, True
    for index, column in enumerate(profile, start=1):
        gain = ANY_MATCH + both_differ * np.where(differs, 2 * column.differs - 1, -column.differs)
        for token, share in column.tokens:
            gain += SAME_TOKEN * share * ((ids == token) & ~differs)
        ending = np.append(-np.inf, gain + np.maximum(ending[:-1], best[index - 1, :-1] + GAP))
        best[index] = np.maximum(best[index - 1], np.maximum.accumulate(ending))
        near[index] = ending >= best[index] + GAP
    matches, (row, position) = {}, shape
    while row:
        row, position = row - 1, position - 1
        if not near[row, position]:
            # The first cell with the best score. Neither a row nor a column of `best` ever falls.
            score = best[row, position]
            row = int(best[:, position].searchsorted(score))
            position = int(best[row].searchsorted(score))
        matches[row - 1] = position - 1
    return {column: position for column, position in sorted(matches.items()) if column >= 0}
