"""Record how a task's automatic spans were cut, and cut other tasks alike."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from circuitbook.errors import InputError, warn
from circuitbook.schema import cutting
from circuitbook.schema.alignment import Tokens, column_of
from circuitbook.tasks.spans import Column, Layout, Schema, is_by_token, own_names
from circuitbook.tasks.task import Task, own_positions, rows_by_answer, with_own_spans

MOST_UNLIKE = 0.2  # the share of a task's prompts that may stray before it counts as keeping to no pattern
SPANS_SHOWN, CHARACTERS_SHOWN = 40, 60
REMEDY = (
    "Give both sets of prompts the same span: columns, or use a method without positions, such as eap-ig."
)


def tokens_of(task: Task) -> list[Tokens]:
    prompts = []
    for pair, own in zip(task.pairs, own_positions(task), strict=True):
        clean, corrupted = (ids[own.start : own.stop] for ids in (pair.clean, pair.corrupted or pair.clean))
        *differs, last = (a != b for a, b in zip(clean, corrupted, strict=True))
        prompts.append(Tokens(clean[:-1], differs, last))
    return prompts


def has_token_spans(task: Task) -> bool:
    """Whether each token has a span of its own, be it in columns that `to_frame` wrote."""
    names = own_names(task.spans)
    if len(names) < 2 or not is_by_token(names) or any(len(own) != len(names) for own in own_positions(task)):
        return False
    first = task.spans.index(names[0])
    return all(set(counts[first : first + len(names) - 1]) == {1} for counts in task.schema.counts)


def layout_of(task: Task) -> Layout | None:
    """None if the spans were given, since their names then say what they hold."""
    if task.schema.layout or not has_token_spans(task):
        return task.schema.layout
    prompts = tokens_of(task)
    columns = zip(*(zip(each.ids, each.differs, strict=True) for each in prompts), strict=True)
    layout = by_position([column_of(members) for members in columns])
    return recorded(layout, task, [[1] * (len(layout.profile) + 1)] * len(task))


def by_position(profile: Sequence[Column]) -> Layout:
    return Layout(tuple(profile), tuple(range(len(profile))), (False,) * (len(profile) + 1))


def recorded(layout: Layout, task: Task, counts: Sequence[Sequence[int]]) -> Layout:
    """The layout with the patterns of its own prompts under these cuts, and an example of the commonest."""
    found = list(map(cutting.pattern, counts, tokens_of(task)))
    tally = Counter(found[rows[0]] for rows in rows_by_answer(task))
    patterns = tuple(each for each, _ in tally.most_common())
    row = found.index(patterns[0])
    free = len(tally) > 1 and [*tally.values()].count(1) > MOST_UNLIKE * tally.total()
    return replace(layout, patterns=() if free else patterns, example=_texts(task, row, counts[row]))


def recovered(names: tuple[str, ...], layout: Layout | None, differing: Collection[str]) -> Layout | None:
    """For a file that records no patterns: its layout, given some spans that are known to have differed."""
    names = own_names(names)
    marked = tuple(span for span, name in enumerate(names) if name in differing)
    if layout is None:
        if len(names) < 2 or not is_by_token(names) or not marked:
            return None
        profile = [Column((), float(name in differing)) for name in names[:-1]]
        return replace(by_position(profile), patterns=(marked,))
    if layout.patterns or layout.example:
        return layout
    usual = (span for span, name in enumerate(names) if name.startswith("differs"))
    return replace(layout, patterns=((*usual, *(span for span in marked if span == len(names) - 1)),))


def with_cuts(task: Task, names: tuple[str, ...], layout: Layout, counts: Sequence[Sequence[int]]) -> Task:
    return with_own_spans(task, Schema(names, tuple(map(tuple, counts)), automatic=True, layout=layout))


def lay_over(task: Task, names: tuple[str, ...], layout: Layout) -> Task:
    """Cut a task by a layout that was found on other prompts, and say so if that took a guess."""
    names, prompts = own_names(names), tokens_of(task)
    by_token = is_by_token(names)
    counts, fits = zip(*(cutting.fit(layout, prompt, by_token=by_token) for prompt in prompts), strict=True)
    answers = Counter(fits[rows[0]] for rows in rows_by_answer(task))
    verdict = "misfit" if answers["misfit"] else "realigned"
    if answers[verdict]:
        row, some = fits.index(verdict), f"{answers[verdict]} of these {answers.total()} prompts"
        ours = shown(names, layout.example or _typical(task, layout), layout.usual)
        theirs = shown(names, _texts(task, row, counts[row]), cutting.pattern(counts[row], prompts[row]))
        both = (
            f"A star marks where a pair differs.\n  The spans were made for: {ours}\n"
            f"  Row {task.rows[row]} is cut as: {theirs}\n"
        )
        if verdict == "realigned":
            warn(
                f"{some} are laid out otherwise than those that the spans were made for, so they were "
                f"realigned by the words that differ within each pair, and by the wording. {both}"
                "If these do not correspond, give both sets of prompts the same span: columns."
            )
        else:
            message = (
                f"The spans do not fit {some}: neither the words that differ within each pair nor the "
                f"wording line up, so a circuit may seem less faithful on them than it is. {both}{REMEDY}"
            )
            # Prompts of another length have no cut by position to fall back on.
            if by_token and own_names(task.spans) != names and 2 * answers[verdict] > answers.total():
                raise InputError(message)
            warn(message)
    return with_cuts(task, names, layout, counts)


def shown(names: Sequence[str], texts: Sequence[str], differing: Collection[int]) -> str:
    """One prompt in its spans, on one line of bounded length."""
    spans = [
        f"{name}{'*' * (span in differing)} {text[:CHARACTERS_SHOWN]!r}"
        for span, (name, text) in enumerate(zip(names, texts, strict=True))
    ]
    start = max(0, min(min(differing, default=0) - 2, len(spans) - SPANS_SHOWN))
    stop = start + SPANS_SHOWN
    return " | ".join(["…"] * (start > 0) + spans[start:stop] + ["…"] * (stop < len(spans)))


def _texts(task: Task, row: int, counts: Sequence[int]) -> tuple[str, ...]:
    bounds = pairwise(accumulate(counts, initial=own_positions(task)[row].start))
    return tuple(task.tokenizer.decode(task.pairs[row].clean[start:stop]) for start, stop in bounds)


def _typical(task: Task, layout: Layout) -> list[str]:
    """For a file without an example: each column's commonest token, where it has even those."""
    spans: list[list[int]] = [[] for _ in range(len(layout.anchors) + sum(layout.gaps) + 1)]
    for span, column in zip(cutting.column_spans(layout), layout.profile, strict=True):
        spans[span] += [token for token, _ in column.tokens[:1] if 0 <= token < len(task.tokenizer)]
    return [task.tokenizer.decode(ids) or "?" for ids in spans]
