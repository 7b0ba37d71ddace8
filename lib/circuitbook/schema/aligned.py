"""Spans found from the prompts themselves, with no key and no network.

1. Align a sample of the prompts into a profile.
2. A column whose token mostly differs between clean and corrupted, or is mostly salient, gets a span of its
   own. So does the last token.
3. The tokens between two such columns form a span, in all their variety.

A chat template and the earlier pieces of an answer are left out of all this, and keep their own spans.
"""

from collections import Counter
from dataclasses import replace
from itertools import islice

from circuitbook.errors import warn
from circuitbook.models.model import Model
from circuitbook.schema.alignment import estimate_profile, match
from circuitbook.schema.cutting import cut, pattern
from circuitbook.schema.layouts import MOST_UNLIKE, recorded, tokens_of, with_cuts
from circuitbook.schema.saliency import saliency
from circuitbook.tasks.metrics import MetricFunction
from circuitbook.tasks.spans import Layout
from circuitbook.tasks.task import Task, check_pairing, rows_by_answer

SAMPLE = 32
MOST_ANCHORS = 12  # scores take memory in proportion to the spans


def align(model: Model, task: Task, *, metric: str | MetricFunction | None = None) -> Task:
    """The same prompts, cut into spans by alignment. Saliency is that of `metric`, by default the task's."""
    check_pairing(model, task)
    answers = rows_by_answer(task)
    if len(answers) > SAMPLE:
        answers = [answers[index * len(answers) // SAMPLE] for index in range(SAMPLE)]
    sample = task[[rows[0] for rows in answers]]
    prompts = tokens_of(sample)
    profile = estimate_profile(prompts)
    masks = _masks(model, task, answers, metric)
    differing: Counter[int] = Counter()
    salient: Counter[int] = Counter()
    for prompt, mask, (before, _) in zip(prompts, masks, sample.templates, strict=True):
        for column, position in match(profile, prompt).items():
            differing[column] += prompt.differs[position]
            salient[column] += mask[before + position]
    # Where a column is both, its name says that it differs.
    kinds: dict[int, str] = {}
    for kind, votes in [("differs", differing), ("salient", salient)]:
        for column, count in votes.most_common():
            if 2 * count >= len(sample) and len(kinds) < MOST_ANCHORS:
                kinds.setdefault(column, kind)
    anchors = tuple(sorted(kinds))
    everything = Layout(profile, anchors, gaps=(True,) * (len(anchors) + 1))
    counts = [cut(everything, prompt) for prompt in tokens_of(task)]
    gaps = tuple(any(each[2 * gap] for each in counts) for gap in range(len(anchors) + 1))
    layout = replace(everything, gaps=gaps if anchors else (True,))
    slots = [kind for column in anchors for kind in ("gap", kinds[column])] + ["gap"]
    kept = [index for index in range(len(slots)) if index % 2 or layout.gaps[index // 2]]
    used = [slots[index] for index in kept]
    names = [f"{kind}{used[: index + 1].count(kind)}" for index, kind in enumerate(used)]
    counts = [[each[index] for index in kept] + [1] for each in counts]
    _warn_if_unlike(task, used, counts)
    return with_cuts(task, (*names, "last"), recorded(layout, task, counts), counts)


def _warn_if_unlike(task: Task, kinds: list[str], counts: list[list[int]]) -> None:
    """Words that differ are the firm points of an alignment. Where they do not line up, it is a guess."""
    meant = {span for span, kind in enumerate(kinds) if kind == "differs"}
    found = list(map(pattern, counts, tokens_of(task)))
    unlike = [set(found[rows[0]]) - {len(kinds)} != meant for rows in rows_by_answer(task)]
    if sum(unlike) > MOST_UNLIKE * len(unlike):
        warn(
            "The aligned spans are a guess: the pairs differ in unlike numbers of places, or in more than "
            f"{MOST_ANCHORS}, so one span can hold words of different roles. Look at task.preview(), and "
            "give span: columns if the cuts are wrong."
        )


def _masks(
    model: Model, task: Task, answers: list[list[int]], metric: str | MetricFunction | None
) -> list[list[bool]]:
    """Which tokens are salient for any piece of each answer, since each piece may read another word."""
    tokens = saliency(model, task[[row for rows in answers for row in rows]], metric=metric)
    masks = iter(tokens.groupby("prompt")["salient"].agg(list))
    # The first piece's row is the shortest, and is the prompt alone.
    return [list(map(any, zip(*islice(masks, len(rows)), strict=False))) for rows in answers]
