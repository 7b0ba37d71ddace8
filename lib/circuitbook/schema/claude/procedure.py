"""PEAP's procedure for having a language model write a schema (Haklay et al., 2025).

1. Three groups of five prompts give three drafts, and a call that sees all 15 unifies them.
2. The schema is applied to those 15. If under 80% are cut validly, a new round starts, ten at most.
3. It is applied to all other prompts. Rows with no valid cut are dropped, and 90% must be left.

Every request has three tries, each told what was wrong with the one before.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from circuitbook.errors import InputError, warn, whole_number
from circuitbook.models.model import Model
from circuitbook.schema.claude import instructions
from circuitbook.schema.claude.client import Client, Result
from circuitbook.schema.claude.instructions import Prompt
from circuitbook.schema.claude.replies import Cut, F, Proposal
from circuitbook.schema.claude.schema_plan import (
    ROUNDS,
    TRIES,
    design_rows,
    draw_sample,
    plan_schema,
    read_prompts,
    show_sample,
    split_groups,
)
from circuitbook.storage import PathLike, expanded
from circuitbook.tasks.spans import Schema
from circuitbook.tasks.task import Task

SAMPLE_PERCENT, TASK_PERCENT = 80, 90
_REMEDY = "Try another `seed` or `claude`, or split the task into sets of prompts that share one structure."
_CUT_OFF = (
    "the reply was cut off at its limit, after {tokens:,} output tokens. Claude's thinking counts towards "
    "that limit, and is billed."
)


@dataclass(frozen=True)
class WrittenSchema:
    """What `write_schema` returns.

    Attributes:
        task: The prompts that were cut validly, in their order, with the new spans.
        descriptions: Claude's description of each span, by name.
        dropped: Why each other row of the given task was left out.
        calls, input_tokens, output_tokens: What this run paid for.
        cached_calls: The replies that came from the cache instead.
        claude: The model that answered, as the API names it; several are joined by commas.
    """

    task: Task
    descriptions: dict[str, str]
    dropped: dict[int, str]
    rounds: int
    calls: int
    cached_calls: int
    input_tokens: int
    output_tokens: int
    claude: str


@dataclass(frozen=True)
class Failure:
    """A request that used up its tries, and what was wrong with the last."""

    reason: str
    cut_off: bool


Cuts = dict[Prompt, tuple[int, ...] | Failure]


def write_schema(
    model: Model,
    task: Task,
    *,
    claude: str = "claude-sonnet-5-6",
    mask: bool = True,
    seed: int = 0,
    cache: PathLike = "~/.cache/circuitbook/claude",
    concurrency: int = 8,
    max_calls: int | None = None,
    design_on: Sequence[int] | None = None,
) -> WrittenSchema:
    """Have Claude cut the task's prompts into named spans. This sends the clean prompts to Anthropic's API,
    at the expense of the key in ANTHROPIC_API_KEY; `plan_schema` shows the cost and the requests first.

    Args:
        claude: The name of the Claude model.
        mask: Whether Claude sees which tokens are salient for `model` while it designs the schema.
        seed: Chooses the prompts that the schema is designed on.
        cache: The folder that keeps every reply, so that none is paid for twice.
        concurrency: The most calls in flight at once.
        max_calls: The most calls that this run may pay for; with 0 it only reads the cache.
        design_on: The only rows that the design may see, so that others stay held out. All are cut.
    """
    if not isinstance(claude, str) or not claude.strip():
        raise InputError(f"claude must be the name of a Claude model, not {claude!r}.")
    if not isinstance(cache, str | os.PathLike):
        raise InputError(f"cache must be the path of a folder, not {cache!r}.")
    concurrency, seed = whole_number("concurrency", concurrency, least=1), whole_number("seed", seed, least=0)
    max_calls = None if max_calls is None else whole_number("max_calls", max_calls, least=0)
    print(plan_schema(model, task, mask=mask, seed=seed, design_on=design_on), flush=True)
    prompts, among = read_prompts(task), design_rows(task, design_on)
    with closing(Client(claude, expanded(cache), concurrency, max_calls)) as client:
        round_, descriptions, cuts = _find_schema(client, model, task, prompts, among, mask, seed)
        cuts |= round_.apply(descriptions, [prompt for prompt in prompts if prompt not in cuts])
    return WrittenSchema(
        task=_recut(task, tuple(descriptions), prompts, cuts),
        descriptions=descriptions,
        dropped=_failures(prompts, cuts),
        rounds=round_.number,
        calls=len(client.paid),
        cached_calls=len(client.cached),
        input_tokens=sum(reply.input_tokens for reply in client.paid),
        output_tokens=sum(reply.output_tokens for reply in client.paid),
        claude=", ".join(sorted({reply.model for reply in client.paid + client.cached})),
    )


@dataclass(frozen=True)
class _Round:
    client: Client
    seed: int
    number: int

    def design(self, sample: Sequence[Prompt]) -> dict[str, str] | Failure:
        """One schema for the sample. A group whose proposal fails is left to the unifying call."""
        proposals = self._schemas(
            "Proposing", [instructions.propose(group) for group in split_groups(sample)]
        )
        drafts = [each for each in proposals if not isinstance(each, Failure)]
        if len(proposals) == 1 or not drafts:
            return proposals[0]
        return self._schemas("Unifying", [instructions.unify(sample, drafts)])[0]

    def apply(self, descriptions: dict[str, str], prompts: Iterable[Prompt]) -> Cuts:
        def cut(prompt: Prompt) -> tuple[int, ...] | Failure:
            request, names = instructions.apply(prompt, descriptions), list(descriptions)
            return self._insist(request, Cut, lambda reply: reply.counts(names, len(prompt.tokens)))

        distinct = list(dict.fromkeys(prompts))
        cuts = self.client.map(f"Cutting prompts, round {self.number}", cut, distinct)
        return dict(zip(distinct, cuts, strict=True))

    def _schemas(self, label: str, requests: Sequence[str]) -> list[dict[str, str] | Failure]:
        def schema(request: str) -> dict[str, str] | Failure:
            return self._insist(request, Proposal, Proposal.descriptions)

        return self.client.map(f"{label}, round {self.number}", schema, requests)

    def _insist(self, request: str, form: type[F], check: Callable[[F], Result]) -> Result | Failure:
        text, cut_offs = request, 0
        for attempt in range(TRIES):
            reply = self.client.ask(text, form, cut_offs, (self.seed, self.number, attempt))
            try:
                return check(reply.read(form))
            except InputError as error:
                problem = str(error)
            text = instructions.retry(request, reply.text if reply.finished else "", problem)
            cut_offs += reply.cut_off
        reason = _CUT_OFF.format(tokens=reply.output_tokens) if reply.cut_off else problem
        return Failure(reason, reply.cut_off)


def _find_schema(
    client: Client,
    model: Model,
    task: Task,
    prompts: Sequence[Prompt],
    among: list[int],
    mask: bool,
    seed: int,
) -> tuple[_Round, dict[str, str], Cuts]:
    """The first round whose schema fits its sample, that schema, and the sample's cuts."""
    for number in range(1, ROUNDS + 1):
        round_, sample = _Round(client, seed, number), draw_sample(prompts, among, seed, number)
        schema = round_.design(show_sample(model, task, sample, mask))
        if isinstance(schema, Failure):
            failures = [schema]
        else:
            cuts = round_.apply(schema, sample.values())
            failures = [cut for cut in cuts.values() if isinstance(cut, Failure)]
            # In a small task the sample's failures alone can put the final 90% out of reach.
            within_reach = _enough(len(_failures(prompts, cuts)), len(task), TASK_PERCENT)
            if within_reach and _enough(len(failures), len(sample), SAMPLE_PERCENT):
                return round_, schema, cuts
        # Such replies are the dearest, and the next round would likely buy more. A replay goes on.
        if (cut_off := [each for each in failures if each.cut_off]) and any(r.cut_off for r in client.paid):
            raise InputError(
                f"Round {number} failed, because {cut_off[0].reason} The run stops here to save money. Use "
                "shorter prompts or another `claude`, or run it again to pay for one more round."
            )
    raise InputError(
        f"No schema fitted enough prompts in {ROUNDS} rounds. In the last: {failures[0].reason} {_REMEDY}"
    )


def _recut(task: Task, names: tuple[str, ...], prompts: Sequence[Prompt], cuts: Cuts) -> Task:
    if dropped := _failures(prompts, cuts):
        row, reason = next(iter(dropped.items()))
        summary = f"{len(dropped)} of {len(task)} prompts got no valid cut in {TRIES} tries"
        if not _enough(len(dropped), len(task), TASK_PERCENT):
            raise InputError(f"{summary}, and {TASK_PERCENT}% need one. Row {row}: {reason} {_REMEDY}")
        warn(f"{summary} and were left out. The result's `dropped` says which, and why.")
    counts = {row: cut for row, cut in enumerate(map(cuts.get, prompts)) if isinstance(cut, tuple)}
    return replace(task[list(counts)], schema=Schema(names, tuple(counts.values())))


def _failures(prompts: Iterable[Prompt], cuts: Cuts) -> dict[int, str]:
    return {row: cut.reason for row, cut in enumerate(map(cuts.get, prompts)) if isinstance(cut, Failure)}


def _enough(failed: int, total: int, percent: int) -> bool:
    return 100 * (total - failed) >= percent * total
