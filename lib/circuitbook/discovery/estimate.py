"""The time and memory of a discovery, from trying each of its steps on a few prompts."""

import time
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import psutil
import torch

from circuitbook.attribution.methods import METHODS, attribute
from circuitbook.batching import memory
from circuitbook.batching.batches import group_rows
from circuitbook.batching.reference import MOST_KEPT_BYTES
from circuitbook.circuits.graph import BYTES_PER_EDGE
from circuitbook.circuits.scores import Scores
from circuitbook.discovery import resampling, search
from circuitbook.discovery.sets import to_explain
from circuitbook.discovery.settings import Settings
from circuitbook.errors import InputWarning
from circuitbook.evaluation.faithfulness import faithfulness_curve
from circuitbook.evaluation.refinement import default_steps, refine
from circuitbook.models.model import Model
from circuitbook.tasks.task import Task

TRIAL_TOKENS, TRIAL_STEPS = 96, 3
EXPLAINING = 70  # `explain` costs about this many runs of a circuit

T = TypeVar("T")


class Estimate(NamedTuple):
    seconds: float
    bytes: float

    def __str__(self) -> str:
        return f"roughly {duration(self.seconds)} and {self.bytes / 1e9:.1f} GB"


def duration(seconds: float) -> str:
    if seconds < 85:
        return f"{max(10, round(seconds, -1)):.0f} seconds"
    return f"{max(2, seconds / 60):.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"


def estimate(model: Model, sets: dict[str, Task], goal: search.Goal, settings: Settings) -> Estimate:
    """The trial runs the chosen method, so options that do not go together fail here."""
    scoring = sets["score"]
    count = min(max(TRIAL_TOKENS * len(scoring) // _tokens(scoring), 1), len(scoring))
    trial = scoring[[index * len(scoring) // count for index in range(count)]]
    scale = {name: _tokens(task) / _tokens(trial) for name, task in sets.items()}
    options = {"metric": settings.metric, "batch_size": settings.batch_size}
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # they would be about the trial
        scores, scored = _timed(
            lambda: attribute(model, trial, settings.method, **options | {"metric": settings.rank_by})
        )
        sizes = search.ladder(scores.graph, settings.max_size)
        # A circuit's cost grows with its size, so these two stand for the ladder.
        typical = [sizes[len(sizes) // 4], sizes[len(sizes) // 2]]
        circuits, cut = _timed(lambda: [scores.within(size) for size in typical])
        _, ran = _timed(lambda: faithfulness_curve(model, trial, circuits, **options))
        refining = 0.0
        if settings.refine:
            size = goal.size or typical[0]
            _, stepped = _timed(lambda: refine(model, trial, scores, size, steps=TRIAL_STEPS))
            steps = (settings.refine_steps or default_steps(size)) * (1 if goal.size else search.REFINEMENTS)
            refining = max(stepped - cut, stepped / 2) * steps / TRIAL_STEPS
    others = resampling.other_methods(settings.method, scores.origin.metric or "", scoring)
    passes = sum(map(_passes, [settings.method, *(method for method, _ in others)])) / _passes(
        settings.method
    )
    climbed = min(len(sizes), search.FIRST_RUNGS + search.MORE_RUNGS)  # most searches stop there
    searched = climbed + (1 if goal.size else search.BETWEEN + 1)
    seconds = (
        scored * passes * scale["score"]
        + cut / 2 * (searched + resampling.RESAMPLES + len(others))
        + ran / 4 * ((searched + 8) * scale["choose"] + 12 * scale["score"] + 8 * scale["judge"])
        + refining
        + ran / 4 * EXPLAINING * _tokens(to_explain(sets["judge"])) / _tokens(trial)
    )
    return Estimate(seconds, _memory(model, sets, scores, settings))


def _passes(method: str) -> int:
    """Runs of the model, forward or back: the clean and the reference, and those for each gradient."""
    return 12 if METHODS[method].integrated else 3


def _tokens(task: Task) -> int:
    return sum(len(pair.clean) for pair in task.pairs)


def _timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _memory(model: Model, sets: dict[str, Task], scores: Scores, settings: Settings) -> float:
    """What is in use after the trial, and what the largest batch, the kept runs and the scores add to it."""
    scoring, running = (
        memory.of_scoring(model, scores.origin.steps, bool(scores.spans)),
        memory.of_running(model),
    )
    batch = max(
        len(rows) * footprint.of(len(task.pairs[rows[0]].clean))
        for task, footprint in zip(sets.values(), [scoring, running, running], strict=True)
        for rows in group_rows(model, task, settings.batch_size, footprint)
    )
    kept = min(MOST_KEPT_BYTES, 2 * memory.of_a_pass(model).token * sum(map(_tokens, sets.values())))
    if model.device.type == "cuda":
        return torch.cuda.memory_allocated(model.device) + batch + kept
    return psutil.Process().memory_info().rss + batch + kept + BYTES_PER_EDGE * len(scores)
