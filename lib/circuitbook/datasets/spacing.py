"""Does an answer start with a space that was not typed? The model decides, once for all that are alike."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple, TypeAlias

import torch

from circuitbook.batching.batches import batches
from circuitbook.batching.reference import run_packed
from circuitbook.models.model import Model
from circuitbook.tasks.prompts import Encoder, Prompt, Seam, seam_of
from circuitbook.tasks.spans import Schema
from circuitbook.tasks.task import Pair, Task

SAMPLE = 16  # answers tried for each kind of seam
MOST_CHARACTERS = 20  # of an answer's first word, which is all that a space before it changes
# Mean log-odds. Within the first the model has no opinion, and past the second it has no doubt.
TIE, CERTAIN = math.log(1.5), math.log(10)

Ids: TypeAlias = tuple[int, ...]


class Case(NamedTuple):
    prompt: Prompt
    word: str


def choose_spaces(encoder: Encoder, prompts: Sequence[Prompt]) -> None:
    """Fill in `encoder.spaces`, and note what was chosen unless it is what anyone would read."""
    verdicts: dict[bool, list[tuple[Case, list[float]]]] = defaultdict(list)
    for seam, cases in _cases(encoder, prompts).items():
        sample = cases[:: math.ceil(len(cases) / SAMPLE)]
        readings = [encoder.readings(case.prompt, case.word.split()[0][:MOST_CHARACTERS]) for case in sample]
        if all(each and each[0] == each[1] for each in readings):
            encoder.spaces[seam] = seam.usually_spaced  # to this tokenizer a space is nothing
        elif odds := _log_odds(encoder.model, [each for each in readings if each]):
            lead = fmean(odds)
            spaced = encoder.spaces[seam] = lead > 0 if abs(lead) > TIE else seam.usually_spaced
            if spaced or seam.usually_spaced or (seam.last == seam.first == "digit" and lead > -CERTAIN):
                verdicts[spaced].append((cases[0], odds if abs(lead) > TIE else []))
    for spaced, found in verdicts.items():
        (prompt, word), odds = found[0][0], [each for _, odds in found for each in odds]
        name, agree = encoder.model.name, sum((each > 0) == spaced for each in odds)
        reason = f"which {name} finds likelier for {agree} of {len(odds)} that were tried"
        note = (
            "An answer or distractor was written without its leading space. It was read with one"
            if spaced
            else "An answer or distractor could start with a space or not. It was read with none"
        )
        note += f", {reason if odds else f'as is usual, since {name} finds both about as likely'}."
        note += " Type the spaces that you mean, and pass `exact` to take the cells as typed."
        encoder.notes[note] = f"{prompt.where} ({prompt.clean[-20:]!r}, then {' ' * spaced + word[:20]!r})"


def _cases(encoder: Encoder, prompts: Sequence[Prompt]) -> dict[Seam, list[Case]]:
    """The words that could have lost a space. A distractor counts only where no answer is like it."""
    answers: dict[Seam, list[Case]] = defaultdict(list)
    distractors: dict[Seam, list[Case]] = defaultdict(list)
    for prompt in [] if encoder.exact or encoder.chat else prompts:
        for found, words in [(answers, prompt.answers), (distractors, prompt.distractors)]:
            for word in words:
                if isinstance(word, str) and (seam := seam_of(prompt, word)):
                    found[seam].append(Case(prompt, word))
    return answers | {seam: cases for seam, cases in distractors.items() if seam not in answers}


@torch.no_grad()
def _log_odds(model: Model, readings: Sequence[tuple[Ids, ...]]) -> list[float]:
    """For each word, the log-probability of all its pieces with the space, less that without."""
    terms: dict[Ids, list[tuple[int, int, int]]] = defaultdict(list)
    for index, (bare, spaced, prompt) in enumerate(readings):
        for sign, pieces in [(-1, bare), (1, spaced)]:
            for count, piece in enumerate(pieces):
                terms[prompt + pieces[:count]].append((index, sign, piece))
    odds, contexts = [0.0] * len(readings), list(terms)
    for batch in batches(model, _task_of(model, contexts), None, "Trying spaces") if contexts else ():
        final = batch.packing.last(run_packed(model, batch, batch.clean).final)
        log_probs = model.weights.unembed(final).float().log_softmax(-1)
        for row, values in zip(batch.row_numbers, log_probs, strict=True):
            for index, sign, piece in terms[contexts[row]]:
                odds[index] += sign * float(values[piece])
    return odds


def _task_of(model: Model, prompts: Sequence[Ids]) -> Task:
    """Just enough of a task to be cut into batches."""
    start = model.start_token is not None
    return Task(
        name="spaces",
        pairs=tuple(Pair(ids, None, (), (), None) for ids in prompts),
        reference="zero",
        metric="log_prob",
        kept=1.0,
        start_token=model.start_token,
        rows=tuple(range(len(prompts))),
        dropped={},
        chat=False,
        templates=((0, 0),) * len(prompts),
        schema=Schema(("rest", "last"), tuple((len(ids) - start - 1, 1) for ids in prompts)),
        tokenizer=model.tokenizer,
        vocabulary_hash=model.vocabulary_hash,
    )
