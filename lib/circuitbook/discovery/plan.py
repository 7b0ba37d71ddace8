"""Everything before the scoring: load, check, cut into spans, deal into sets, and estimate."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from circuitbook.datasets.files.prompt_file import Source, read_prompts
from circuitbook.datasets.load_task import BUILT_IN, Options, read_task
from circuitbook.discovery import EXAMPLE, checks
from circuitbook.discovery.estimate import Estimate, estimate
from circuitbook.discovery.search import Goal
from circuitbook.discovery.sets import Rows, deal
from circuitbook.discovery.settings import Settings
from circuitbook.errors import InputError
from circuitbook.models.loading import load_model
from circuitbook.models.model import Model
from circuitbook.schema.aligned import align
from circuitbook.schema.layouts import lay_over
from circuitbook.tasks.metrics import choose_metric
from circuitbook.tasks.spans import span_a_token
from circuitbook.tasks.task import Task, own_positions, rows_by_answer, with_own_spans


@dataclass(frozen=True)
class Plan:
    """A discovery that has passed its checks.

    Attributes:
        settings: With the choices that were left open filled in, so that they repeat this run.
        file: The prompts as the user named them, or None for a DataFrame or Dataset.
        dropped: The rows that were left out, each with the reason.
        ability: A sentence on how well the model does the task.
    """

    settings: Settings
    file: str | None
    dropped: Mapping[Hashable, str]
    model: Model
    task: Task
    rows: Rows
    goal: Goal
    ability: str

    @property
    def answers(self) -> int:
        """The file's rows in use. With `every_piece`, the task has more."""
        return len(rows_by_answer(self.task))

    @property
    def read(self) -> int:
        return self.answers + len(self.dropped)

    @property
    def sets(self) -> dict[str, Task]:
        return {name: self.task[rows] for name, rows in self.rows.items()}

    @property
    def examples(self) -> Task:
        """Three prompts, spread out, since neighbours in a file are often alike. Their pieces differ too."""
        answers = rows_by_answer(self.task)
        spread = (answers[index * len(answers) // 3] for index in range(3))
        return self.task[[rows[index % len(rows)] for index, rows in enumerate(spread)]]

    def estimate(self) -> Estimate:
        return estimate(self.model, self.sets, self.goal, self.settings)


def make_plan(prompts: Source, settings: Settings) -> Plan:
    """Nothing is sent to Claude yet. Until `ask_claude`, the aligner's spans stand in for its."""
    model, task = _load(prompts, settings)
    metric = choose_metric(settings.metric, task)
    choose_metric(settings.rank_by, task)  # refuses an unknown name
    rows = deal(task, settings.seed)
    ability = checks.check_ability(model, task)
    spans = settings.spans or ("aligner" if task.schema.automatic else "file")
    task = _cut(model, task, rows, spans)
    goal, suits = checks.choose_goal(model, task, rows, settings)
    filled = replace(
        settings,
        model=model.name,
        revision=model.revision,
        dtype=str(model.dtype).removeprefix("torch."),
        reference=task.reference,
        spans=spans,
        metric=settings.metric or metric.name,
        rank_by=settings.rank_by or settings.metric or suits,
        measure=None if goal.size else goal.measure,
        target=goal.target,
    )
    file = os.fspath(prompts) if isinstance(prompts, str | os.PathLike) else None
    return Plan(filled, file, task.dropped, model, task, rows, goal, ability)


def ask_claude(plan: Plan) -> Plan:
    """The plan with Claude's spans. Rows that it could not cut leave their sets, and the others stay put."""
    from circuitbook.schema.claude import write_schema

    settings = plan.settings
    named: dict[str, Any] = {} if settings.claude is None else {"claude": settings.claude}
    written = write_schema(
        plan.model,
        plan.task,
        seed=settings.seed,
        max_calls=settings.max_calls,
        design_on=plan.rows["score"],
        **named,
    )
    dropped = {plan.task.rows[row]: reason for row, reason in written.dropped.items()}
    # A piece that is left out takes the rest of its answer with it.
    task = written.task[[label not in dropped for label in written.task.rows]]
    left = (row for row, label in enumerate(plan.task.rows) if label not in dropped)
    kept = {old: new for new, old in enumerate(left)}
    rows = {name: [kept[row] for row in rows if row in kept] for name, rows in plan.rows.items()}
    return replace(plan, task=task, rows=rows, dropped={**plan.dropped, **dropped})


def _load(prompts: Source, settings: Settings) -> tuple[Model, Task]:
    given = Options(**{field.name: getattr(settings, field.name) for field in fields(Options)})
    own = {}
    if isinstance(prompts, str) and prompts.lower().replace("-", "_") in BUILT_IN:
        own["keep"] = "all"  # as with a file; the prompts that a guessing model gets right would pass
    elif isinstance(prompts, str | os.PathLike):
        if prompts == "example" and not Path(prompts).is_file():
            prompts = EXAMPLE
        # A fault in the file should not wait for the model to load.
        read_prompts(
            prompts,
            settings.n,
            encoding=settings.encoding,
            exact=settings.exact,
            counterfactual=settings.counterfactual,
        )
    model = load_model(
        settings.model, device=settings.device, dtype=settings.dtype, revision=settings.revision
    )
    return model, read_task(prompts, model, given, own)  # aligning waits until the prompts are dealt


def _cut(model: Model, task: Task, rows: Rows, spans: str) -> Task:
    if spans == "file":
        if task.schema.automatic:
            raise InputError("The file has no span: columns. Add them, or use spans='aligner'.")
        return task
    if spans == "tokens":
        lengths = list(map(len, own_positions(task)))
        if min(lengths) != max(lengths):
            raise InputError(
                f"A span for each token needs prompts of one length, and these have {min(lengths)} to "
                f"{max(lengths)} tokens. Use spans='aligner'."
            )
        return with_own_spans(task, span_a_token(lengths))
    # The aligner reads gradients, so it sees only the prompts that score.
    aligned = align(model, task[rows["score"]])
    assert aligned.schema.layout is not None
    return lay_over(task, aligned.spans, aligned.schema.layout)
