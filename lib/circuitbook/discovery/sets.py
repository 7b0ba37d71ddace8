"""Deal the prompts into three sets: to score the edges, to choose the size, and to judge the circuit."""

import random
from collections.abc import Hashable

from scipy.cluster.hierarchy import DisjointSet

from circuitbook.errors import InputError
from circuitbook.tasks.task import Task

SHARES = {"score": 0.4, "choose": 0.3, "judge": 0.3}
FEWEST, FEWEST_IN_A_SET = 12, 3
DEALS = 20  # groups of uneven size can make one deal lopsided

Rows = dict[str, list[int]]


def deal(task: Task, seed: int) -> Rows:
    """Each set's rows. Of a few seeded deals, this is the one whose emptiest set is the fullest."""
    if len(task) < FEWEST:
        raise InputError(
            f"There {'is 1 prompt' if len(task) == 1 else f'are {len(task)} prompts'}, and discovery needs "
            f"at least {FEWEST}: some score the edges, some choose the size, and some judge the circuit. "
            "Add more; 100 or so give a result to rely on."
        )
    bundles, rng = _bundles(task), random.Random(seed)
    deals = (_deal(rng.sample(bundles, len(bundles))) for _ in range(DEALS))
    rows = max(deals, key=lambda rows: min(len(rows[name]) / share for name, share in SHARES.items()))
    if min(map(len, rows.values())) < FEWEST_IN_A_SET:
        sizes = sorted(map(len, bundles), reverse=True)
        grouped = any(pair.group is not None for pair in task.pairs)
        raise InputError(
            f"The prompts cannot be dealt into three sets of at least {FEWEST_IN_A_SET}. "
            f"{'Rows of one group' if grouped else 'Repeated prompts'} stay together, which leaves lots of "
            f"{', '.join(map(str, sizes))} rows. "
            + ("Use more groups, or delete the group column." if grouped else "Add different prompts.")
        )
    return rows


def _bundles(task: Task) -> list[list[int]]:
    """Rows that must stay together: a group, repeats of a prompt, and a pair and its mirror image."""
    joined = DisjointSet(range(len(task)))
    first: dict[Hashable, int] = {}
    for row, pair in enumerate(task.pairs):
        for key in (pair.group, pair.clean, frozenset([pair.clean, pair.corrupted])):
            if key is not None:
                joined.merge(first.setdefault(key, row), row)
    return sorted(map(sorted, joined.subsets()))


def _deal(bundles: list[list[int]]) -> Rows:
    rows: Rows = {name: [] for name in SHARES}
    for bundle in bundles:
        rows[min(SHARES, key=lambda name: len(rows[name]) / SHARES[name])] += bundle
    return {name: sorted(each) for name, each in rows.items()}
