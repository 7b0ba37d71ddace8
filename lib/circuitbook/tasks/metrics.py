"""Metrics, and the `Batch` that they are given. Each has a value for each prompt, and larger is better."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from circuitbook.errors import InputError, unknown
from circuitbook.models.layers import Weights
from circuitbook.models.model import Model
from circuitbook.models.packing import Packing
from circuitbook.tasks.task import Task

Logits = Float[Tensor, "batch vocabulary"]
Values = Float[Tensor, " batch"]
UNPACKED = Packing(torch.empty(0), torch.empty(0, 0), (0,))


@dataclass(frozen=True, eq=False)
class Batch:
    """Some prompts of a task, padded on the right, as a metric receives them.

    Attributes:
        rows: Each prompt's index in the task.
        spans: Each token's span, counted from 1; 0 marks the start token and padding.
        answers, distractors: The sets of tokens, as masks over the vocabulary.
        full_logits: The whole model's last logits on the clean prompts.
    """

    rows: Int[Tensor, " batch"]
    clean: Int[Tensor, "batch position"]
    corrupted: Int[Tensor, "batch position"] | None
    lengths: Int[Tensor, " batch"]
    spans: Int[Tensor, "batch position"]
    answers: Bool[Tensor, "batch vocabulary"]
    distractors: Bool[Tensor, "batch vocabulary"]
    full_logits: Float[Tensor, "batch vocabulary"] | None = None
    # The engine's own. A batch made by hand, to try a metric, needs none of them.
    row_numbers: Sequence[int] = ()  # `rows` on the host, which a GPU need not be asked for
    packing: Packing = UNPACKED
    named_tokens: Int[Tensor, " some"] | None = None  # every answer and distractor of these prompts

    @cached_property
    def narrowed(self) -> "Batch":
        """As if the vocabulary held only the named tokens. :meta private:"""
        return replace(
            self,
            answers=self.answers[:, self.named_tokens],
            distractors=self.distractors[:, self.named_tokens],
        )

    @cached_property
    def full_distribution(self) -> tuple[Tensor, Tensor]:
        """The whole model's probabilities and their logs, once for all circuits. :meta private:"""
        assert self.full_logits is not None
        return (logs := self.full_logits.log_softmax(-1)).exp(), logs


MetricFunction = Callable[[Tensor, Batch], Tensor]


def logit_diff(logits: Logits, batch: Batch) -> Values:
    """The answers' mean logit, less the distractors'."""
    answers, distractors = batch.answers, batch.distractors
    return _total(logits, answers) / answers.sum(-1) - _total(logits, distractors) / distractors.sum(-1)


def log_prob(logits: Logits, batch: Batch) -> Values:
    """The log of the probability of giving one of the answers."""
    return logits.masked_fill(~batch.answers, -torch.inf).logsumexp(-1) - logits.logsumexp(-1)


def prob_diff(logits: Logits, batch: Batch) -> Values:
    """The probability of the answers, less that of the distractors."""
    probabilities = logits.softmax(-1)
    return _total(probabilities, batch.answers) - _total(probabilities, batch.distractors)


def kl(logits: Logits, batch: Batch) -> Values:
    """Minus KL(whole model ‖ these logits)."""
    probabilities, logs = batch.full_distribution
    return (probabilities * (logits.log_softmax(-1) - logs)).sum(-1)


def _total(values: Logits, mask: Bool[Tensor, "batch vocabulary"]) -> Values:
    return values.where(mask, 0).sum(-1)


METRICS: dict[str, MetricFunction] = {f.__name__: f for f in (logit_diff, log_prob, prob_diff, kl)}


@dataclass(frozen=True)
class Metric:
    name: str
    function: MetricFunction

    @property
    def is_difference(self) -> bool:
        """Whether zero means no preference, so that a ratio of two values means something."""
        return self.function in (logit_diff, prob_diff)

    @property
    def reads_full_logits(self) -> bool:
        return self.function not in (logit_diff, log_prob, prob_diff)

    def at(self, weights: Weights, final: Float[Tensor, "batch d"], batch: Batch) -> Values:
        """From the last tokens' final stream. A logit difference needs only a few rows of the unembedding."""
        if self.function is logit_diff:
            return logit_diff(weights.unembed(final, batch.named_tokens), batch.narrowed)
        return self(weights.unembed(final), batch)

    def __call__(self, logits: Logits, batch: Batch) -> Values:
        if self.function is logit_diff and batch.named_tokens is not None:
            return logit_diff(logits[:, batch.named_tokens], batch.narrowed)
        values = self.function(logits, batch)
        if not isinstance(values, Tensor) or values.shape != logits.shape[:1]:
            got = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise InputError(
                f"The metric {self.name} gave {got} for {len(logits)} prompts. "
                "Return a tensor with one value a prompt, and leave the mean to the library."
            )
        return values.to(logits.dtype)

    def total(self, values: Values) -> Float[Tensor, ""]:
        """What to differentiate. Prompts do not interact, so their sum's gradient holds each one's own."""
        total = values.sum()
        if not total.requires_grad:
            raise InputError(
                f"The metric {self.name} has no gradient. Compute it from the logits with differentiable "
                "PyTorch operations, or use it with cb.patch and cb.evaluate only."
            )
        return total


def choose_metric(metric: str | MetricFunction | None, task: Task) -> Metric:
    if callable(metric):
        name = getattr(metric, "__name__", type(metric).__name__)
        try:
            inspect.signature(metric).bind("last_logits", "batch")
        except (TypeError, ValueError):
            raise InputError(f"The metric {name} must take two arguments: (last_logits, batch).") from None
        return Metric(name, metric)
    name = task.metric if metric is None else str(metric)
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    chosen = Metric(name, METRICS[name])
    if chosen.is_difference and not task.pairs[0].distractors:
        remedy = "With `every_piece`, use log_prob." if task.appended else "Add the column, or use log_prob."
        raise InputError(f"{name} needs distractors, and this task has none. {remedy}")
    return chosen


def check_finite(results: Tensor, what: str, model: Model, metric: Metric) -> None:
    if not results.isfinite().all():
        raise InputError(
            f"Some {what} of {metric.name} are not finite in {model.dtype}. "
            "Load the model in float32, and check that the metric is finite on every prompt."
        )
