"""Can the model do the task? Keep the prompts that it gets right, and warn when it is guessing."""

import torch
from jaxtyping import Bool
from scipy.special import bdtrc
from torch import Tensor

from circuitbook.batching.batches import batches
from circuitbook.batching.reference import run_packed
from circuitbook.errors import warn
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import prob_diff
from circuitbook.tasks.task import Task, rows_by_answer

FEWEST_TO_JUDGE = 8


@torch.no_grad()
def screen(model: Model, task: Task) -> dict[str, Bool[Tensor, " prompt"]]:
    """Which prompts each `keep=` rule passes. Without distractors, `right` is `top`."""
    weights = model.weights
    right, top = torch.zeros(2, len(task), dtype=torch.bool, device=model.device)
    for batch in batches(model, task, None, "Checking the pieces" if task.appended else None):
        logits = weights.unembed(batch.packing.last(run_packed(model, batch, batch.clean).final))
        top[batch.rows] = batch.answers.gather(1, logits.argmax(-1, keepdim=True))[:, 0]
        right[batch.rows] = prob_diff(logits, batch) > 0
    return {"all": torch.ones_like(top), "right": right if task.pairs[0].distractors else top, "top": top}


def screen_answers(model: Model, task: Task, step: int) -> dict[str, Bool[Tensor, " prompt"]]:
    """`screen` on every `step`th answer. All its pieces must pass, since the later ones are often easy."""
    answers = rows_by_answer(task)[::step]
    verdicts = screen(model, task[[row for rows in answers for row in rows]])
    sizes = list(map(len, answers))
    return {
        rule: torch.stack([each.all() for each in passed.split(sizes)]) for rule, passed in verdicts.items()
    }


def guessing(model: Model, task: Task, right: Bool[Tensor, " prompt"]) -> str | None:
    """What to tell the user, if these verdicts are no better than chance."""
    count, total = int(right.sum()), len(right)
    if total < FEWEST_TO_JUDGE:
        return None
    if not task.pairs[0].distractors:
        if count == 0:
            return f"{model.name} predicts the answer for none of {total} prompts. Check the answers."
    elif bdtrc(count - 1, total, 0.5) > 0.05:  # the chance of guessing so many or more
        return (
            f"{model.name} prefers the answer to the distractor on {count} of {total} prompts, which is no "
            "better than chance, so there may be no circuit to find. Try other prompts or a larger model."
        )
    return None


def warn_if_guessing(model: Model, task: Task, right: Bool[Tensor, " prompt"]) -> None:
    if message := guessing(model, task, right):
        warn(message, topic="guessing")
