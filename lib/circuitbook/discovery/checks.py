"""Is there a circuit to find, and can the measure tell it from none? Asked before any scoring."""

from scipy.special import stdtrit

from circuitbook.attribution.methods import METHODS
from circuitbook.circuits.circuit import Circuit
from circuitbook.datasets.screening import guessing, screen_answers
from circuitbook.discovery.search import Goal
from circuitbook.discovery.sets import Rows
from circuitbook.discovery.settings import TARGET, Settings
from circuitbook.errors import InputError, warn
from circuitbook.evaluation.faithfulness import evaluate
from circuitbook.evaluation.report import Report
from circuitbook.models.model import Model
from circuitbook.tasks.task import Task, rows_by_answer, token_texts

SCREENED, SAMPLE = 256, 48
FEW_TO_JUDGE = 20


def check_ability(model: Model, task: Task) -> str:
    """A sentence on how well the model does. One that guesses has no circuit to find."""
    answers = len(rows_by_answer(task))
    verdicts = screen_answers(model, task, -(-answers // SCREENED))
    if problem := guessing(model, task, verdicts["right"]):
        raise InputError(problem)
    right, top = (int(verdicts[rule].sum()) for rule in ("right", "top"))
    screened = len(verdicts["top"])
    count = f"{screened}{'' if screened == answers else ' sampled'}"
    if task.appended:
        return f"The model's top token is right at every piece of {top} of {count} answers."
    if not task.pairs[0].distractors:
        return f"The model's top token is the answer on {top} of {count} prompts."
    return (
        f"The model prefers the answer to the distractor on {right} of {count} prompts. "
        f"Its top token is the answer on {top}."
    )


def choose_goal(model: Model, task: Task, rows: Rows, settings: Settings) -> tuple[Goal, str]:
    """What to search for, which the circuit without edges must not meet; and a metric to rank by for it."""
    choose, judge = (rows_by_answer(task[rows[name]]) for name in ("choose", "judge"))
    # From all of a file that is in order, and whole answers: a step over rows could meet only first pieces.
    step = -(-len(rows["choose"]) // SAMPLE)
    choosing = [rows["choose"][index] for answer in choose[::step] for index in answer]
    sample = task[(choosing + rows["score"])[:SAMPLE]]
    nothing = Circuit.from_edges(model, sample, [])
    empty = evaluate(model, sample, nothing, metric=settings.metric, batch_size=settings.batch_size)
    _check_reference(empty, task)
    if len(judge) < FEW_TO_JUDGE:
        warn(
            f"Only {len(choose)} prompts choose the size and {len(judge)} judge the circuit, "
            "so both are rough: read the intervals. More prompts would narrow them."
        )
    if settings.size is not None:
        return Goal("hard", None, settings.size), task.metric
    measure, target = settings.measure or "hard", settings.target or TARGET
    unmoved = empty.per_prompt["agrees"][: len(choosing)].mean()
    if measure == "hard" and unmoved >= target:
        cause = (
            f"With no edges at all the model keeps its top token on {unmoved:.0%} of the prompts, so a hard "
            f"faithfulness of {target:g} would show nothing."
        )
        if settings.measure == "hard":
            raise InputError(f"{cause} Use measure='normalized', or prompts whose top token is the answer.")
        warn(f"{cause} The target applies to normalized faithfulness instead.")
        measure = "normalized"
    answered = [
        top in token_texts(task, pair.answers)
        for top, pair in zip(empty.per_prompt["full_top_token"], sample.pairs, strict=True)
    ]
    if (seldom := 2 * sum(answered) < len(answered)) and measure == "hard":
        warn(
            "The model's top token is seldom the answer, so hard faithfulness mostly tests other words, and "
            "may need a large circuit. To explain only the metric, use measure='normalized'."
        )
    # The top token must beat every other, and a difference of two logits is blind to all the rest.
    # If that token is not the one answer, only the divergence attends to it.
    elsewhere = seldom or any(len(pair.answers) > 1 for pair in sample.pairs)
    for_hard = "kl" if elsewhere and METHODS[settings.method].integrated else "log_prob"
    gradients = settings.method != "fingerprint"
    return Goal(measure, target, None), for_hard if measure == "hard" and gradients else task.metric


def _check_reference(empty: Report, task: Task) -> None:
    gap = empty.per_prompt["full"] - empty.per_prompt["empty"]
    if not gap.mean() > stdtrit(len(gap) - 1, 0.975) * gap.sem():  # NaN too
        raise InputError(
            f"The {task.reference} reference does not lower {empty.metric_name}: it is {empty.full:.3g} for "
            f"the whole model and {empty.empty:.3g} with no edges, so there is no effect to explain. "
            "Use corrupted prompts that change the words which decide the answer."
        )
