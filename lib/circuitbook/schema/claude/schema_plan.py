"""Which prompts Claude is shown, and what a run will cost. Nothing here sends anything."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from circuitbook.errors import whole_number
from circuitbook.models.model import Model
from circuitbook.schema.claude import instructions
from circuitbook.schema.claude.instructions import Prompt
from circuitbook.schema.saliency import saliency
from circuitbook.tasks.task import Task, check_pairing

GROUPS, GROUP_SIZE, TRIES, ROUNDS = 3, 5, 3, 10
# Output tokens, thinking included: at first, and after each cut-off. Over 21,333 the SDK demands streaming.
LIMITS = (8_000, 16_000, 21_000)

# Guesses, for the estimate only: the API's tokenizer is not public, and the schema is not written yet.
_CHARACTERS_PER_TOKEN, _FORMAT_TOKENS = 3, 200
_TYPICAL_SCHEMA = {f"span_{index}": "x" * 120 for index in range(10)}


@dataclass(frozen=True)
class SchemaPlan:
    """What `write_schema` would send with an empty cache.

    Attributes:
        fewest_calls, most_calls: If every reply is valid, and if every try of every round is used.
        estimated_input_tokens: A rough guess for the fewest calls, from the length of their texts.
        requests: The exact texts of the first requests, which ask for proposals.
        templates: The later ones, `unify`, `apply` and `retry`, with their gaps in braces.
    """

    fewest_calls: int
    most_calls: int
    estimated_input_tokens: int
    requests: tuple[str, ...] = field(repr=False)
    templates: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        return (
            f"Writing this schema takes {self.fewest_calls:,} to {self.most_calls:,} calls to Claude, less "
            f"any cached. Rough estimate for the fewest: {self.estimated_input_tokens:,} input tokens. "
            "Output is billed too, Claude's thinking included, and is not in this estimate: a call may use "
            f"up to {LIMITS[0]:,} tokens, or {LIMITS[-1]:,} if earlier tries were cut off."
        )


def plan_schema(
    model: Model, task: Task, *, mask: bool = True, seed: int = 0, design_on: Sequence[int] | None = None
) -> SchemaPlan:
    """The cost and the requests of `write_schema` with the same arguments. Needs no key and no network."""
    check_pairing(model, task)
    prompts = read_prompts(task)
    sample = draw_sample(prompts, design_rows(task, design_on), whole_number("seed", seed, least=0), 1)
    shown = show_sample(model, task, sample, mask)
    proposing = [instructions.propose(group) for group in split_groups(shown)]
    unifying = [instructions.unify(shown, [_TYPICAL_SCHEMA] * len(proposing))] if len(proposing) > 1 else []
    applying = [instructions.apply(prompt, _TYPICAL_SCHEMA) for prompt in set(prompts)]
    requests = proposing + unifying + applying
    others = len(applying) - len(sample)
    tokens = sum(len(text) // _CHARACTERS_PER_TOKEN + _FORMAT_TOKENS for text in requests)
    return SchemaPlan(
        fewest_calls=len(requests),
        most_calls=TRIES * (ROUNDS * (len(requests) - others) + others),
        estimated_input_tokens=round(tokens, -2),
        requests=tuple(proposing),
        templates=dict(instructions.TEMPLATES),
    )


def read_prompts(task: Task) -> list[Prompt]:
    start = int(task.start_token is not None)
    return [
        Prompt(task.tokenizer.decode(pair.clean[start:]), tuple(task.tokens(row)[start:]))
        for row, pair in enumerate(task.pairs)
    ]


def design_rows(task: Task, design_on: Sequence[int] | None) -> list[int]:
    if design_on is None:
        return list(range(len(task)))
    task[design_on]  # refuses rows that the task lacks
    return np.arange(len(task))[np.asarray(design_on)].ravel().tolist()


def draw_sample(prompts: Sequence[Prompt], among: Sequence[int], seed: int, round_: int) -> dict[int, Prompt]:
    """A round's 15 different prompts, or as many as there are, by row."""
    rows = list({prompts[row]: row for row in among}.values())
    chosen = random.Random(f"{seed}/{round_}").sample(rows, min(len(rows), GROUPS * GROUP_SIZE))
    return {row: prompts[row] for row in chosen}


def show_sample(model: Model, task: Task, sample: dict[int, Prompt], mask: bool) -> list[Prompt]:
    """The sample as the proposing and unifying steps see it."""
    if not mask:
        return list(sample.values())
    salient = saliency(model, task[list(sample)]).query("salient")
    return [
        prompt._replace(salient=frozenset(salient.position[salient.prompt == index]))
        for index, prompt in enumerate(sample.values())
    ]


def split_groups(prompts: Sequence[Prompt]) -> list[Sequence[Prompt]]:
    """The fewest even groups of five or less."""
    count = math.ceil(len(prompts) / GROUP_SIZE)
    return [prompts[index::count] for index in range(count)]
