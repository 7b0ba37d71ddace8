"""Deal the prompts into three sets: to score the edges, to choose the size, and to judge the circuit."""

import random
from collections.abc import Hashable

from scipy.cluster.hierarchy import DisjointSet

from circuitbook.errors import InputError
from circuitbook.tasks.task import Task, rows_by_answer

SHARES = {"score": 0.4, "choose": 0.3, "judge": 0.3}
FEWEST, FEWEST_IN_A_SET = 12, 3
DEALS = 20  # groups of uneven size can make one deal lopsided

Rows = dict[str, list[int]]


def deal(task: Task, seed: int) -> Rows:
    """Each set's rows. Of a few seeded deals, this is the one whose emptiest set is the fullest.

    The pieces of an answer count as one prompt.
    """
    answers = rows_by_answer(task)
    if (count := len(answers)) < FEWEST:
        raise InputError(
            f"There {'is 1 prompt' if count == 1 else f'are {count} prompts'}, and discovery needs "
            f"at least {FEWEST}: some score the edges, some choose the size, and some judge the circuit. "
            "Add more; 100 or so give a result to rely on."
        )
    bundles, rng = _bundles(task, answers), random.Random(seed)
    deals = (_deal(rng.sample(bundles, len(bundles))) for _ in range(DEALS))
    rows = max(deals, key=lambda rows: min(len(rows[name]) / share for name, share in SHARES.items()))
    if min(map(len, rows.values())) < FEWEST_IN_A_SET:
        sizes = sorted(map(len, bundles), reverse=True)
        groups = [group for first, *_ in answers if (group := task.pairs[first].group) is not None]
        grouped = len(set(groups)) < len(groups)
        raise InputError(
            f"The prompts cannot be dealt into three sets of at least {FEWEST_IN_A_SET}. "
            f"{'Rows of one group' if grouped else 'Repeated prompts'} stay together, which leaves lots of "
            f"{', '.join(map(str, sizes))} rows. "
            + ("Use more groups, or delete the group column." if grouped else "Add different prompts.")
        )
    return {name: [row for index in dealt for row in answers[index]] for name, dealt in rows.items()}


def _bundles(task: Task, answers: list[list[int]]) -> list[list[int]]:
    """Answers that must stay together: a group, repeats of a prompt, and a pair and its mirror image."""
    joined = DisjointSet(range(len(answers)))
    first: dict[Hashable, int] = {}
    for index, rows in enumerate(answers):
        for pair in (task.pairs[row] for row in rows):
            for key in (pair.group, pair.clean, frozenset([pair.clean, pair.corrupted])):
                if key is not None:
                    joined.merge(first.setdefault(key, index), index)
    return sorted(map(sorted, joined.subsets()))


def _deal(bundles: list[list[int]]) -> Rows:
    rows: Rows = {name: [] for name in SHARES}
    for bundle in bundles:
        rows[min(SHARES, key=lambda name: len(rows[name]) / SHARES[name])] += bundle
    return {name: sorted(each) for name, each in rows.items()}


def to_explain(judging: Task) -> Task:
    """Up to about 32 of the judging prompts, spread out. The pieces of an answer stay together."""
    answers = rows_by_answer(judging)
    count = min(len(answers), max(1, 32 * len(answers) // len(judging)))
    return judging[[row for index in range(count) for row in answers[index * len(answers) // count]]]
