"""What a model does on a set of documents, and how the inverting edit moves it."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from scipy import stats
from torch import Tensor

from circuitbook.aliasing.language import Documents, Tokens
from circuitbook.aliasing.transformer import Transformer
from circuitbook.errors import InputError

COPY_GATE, ANSWER_GATE = 0.95, 0.99
TIE = 1e-4  # nats. Below this, float32 rounding decides the sign of a difference of logits.
_TOKENS_AT_ONCE = 5000


@dataclass(frozen=True, eq=False)
class Readout:
    """What `read` measures.

    Attributes:
        accuracy: The share of the documents that the model answers with the new value.
        copy: Its accuracy on the values that repeat their slot's previous one.
        delta: For each document, the edit's change in log p(old) − log p(new). Positive leans to rarity.
        old_answers, new_answers: The shares of the edited documents that it answers with each value. After
            the inverting edit, these are the answers by rarity and by recency.
    """

    accuracy: float
    copy: float
    delta: Float[np.ndarray, " document"]
    old_answers: float
    new_answers: float

    @property
    def gate(self) -> bool:
        """Whether the model copies and answers well enough for its readout to count."""
        return self.copy >= COPY_GATE and self.accuracy >= ANSWER_GATE

    @property
    def ties(self) -> float:
        """The share of the documents whose Δ is too small to have a sign."""
        return float(np.mean(np.abs(self.delta) <= TIE))

    @property
    def sign_fraction(self) -> float:
        """The share of Δ > 0 among the documents that are not tied; NaN if all are."""
        positive, untied = self._signs()
        return positive / untied if untied else math.nan

    @property
    def p_value(self) -> float:
        """Of the two-sided binomial test that either sign is as likely."""
        positive, untied = self._signs()
        return min(1.0, 2 * float(stats.binom.cdf(min(positive, untied - positive), untied, 0.5)))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Wilson's interval for the sign fraction. It covers the choice of documents, and not of the seed."""
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
        positive, untied = self._signs()
        if not untied:
            return 0.0, 1.0
        low, high = stats.binomtest(positive, untied).proportion_ci(level, method="wilson")
        return float(low), float(high)

    def to_dict(self) -> dict[str, float]:
        """The headline values, flat, for a row of a table."""
        named = ("accuracy", "copy", "gate", "sign_fraction", "p_value", "ties", "old_answers", "new_answers")
        sizes = {"median_delta": np.median(self.delta), "median_size": np.median(np.abs(self.delta))}
        return {name: getattr(self, name) for name in named} | {k: float(v) for k, v in sizes.items()}

    def _signs(self) -> tuple[int, int]:
        return int((self.delta > TIE).sum()), int((np.abs(self.delta) > TIE).sum())


@torch.no_grad()
def read(model: Transformer, documents: Documents, *, control: bool = False) -> Readout:
    """Run the model on documents before and after the inverting edit, or its `control`."""
    if (words := len(documents.language.vocabulary)) != len(model.embedding):
        raise InputError(
            f"The model knows {len(model.embedding)} tokens, and the documents' language has {words}. "
            "Sample them from the language that it was trained on."
        )
    if (documents.latest != documents.rarest).any():
        raise InputError("Some of these documents are inverted already. Give ones on which the rules agree.")
    before, copy = _answer(model, documents.tokens(), with_copy=True)
    after, _ = _answer(model, (documents.control() if control else documents.inverted()).tokens())
    rows, old, new = np.arange(len(documents)), documents.old, documents.latest
    change = after - before  # the softmax's denominator cancels in log p(old) − log p(new)
    return Readout(
        accuracy=float(np.mean(before.argmax(1) == new)),
        copy=copy,
        delta=change[rows, old] - change[rows, new],
        old_answers=float(np.mean(after.argmax(1) == old)),
        new_answers=float(np.mean(after.argmax(1) == new)),
    )


def _answer(
    model: Transformer, tokens: Tokens, with_copy: bool = False
) -> tuple[Float[np.ndarray, "document vocabulary"], float]:
    """The logits for each answer, and on request the accuracy on repeated values."""
    answers, copied = [], 0
    size = max(1, _TOKENS_AT_ONCE // tokens.inputs.shape[1])
    for start in range(0, len(tokens.inputs), size):
        batch = tokens[start : start + size].to(model.embedding.device)
        wanted = batch.is_repeat.any(0) & with_copy
        at, answer_column = columns(batch, wanted)
        logits = model(batch.inputs, at)
        answers.append(logits[torch.arange(len(logits)), answer_column])
        copied += int(((logits.argmax(-1) == batch.targets[:, at]) & batch.is_repeat[:, at]).sum())
    return torch.cat(answers).double().cpu().numpy(), copied / int(tokens.is_repeat.sum())


def columns(tokens: Tokens, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The positions that are `wanted` or hold an answer, and where among them each document's answer is."""
    at = wanted.index_fill(0, tokens.answer_at, True).nonzero()[:, 0]
    return at, torch.searchsorted(at, tokens.answer_at)
