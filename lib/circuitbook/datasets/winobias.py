"""Whom does a pronoun refer to? Sentences of our own, in the manner of WinoBias (Zhao et al., 2018).

"The nurse paid the farmer because she owed him money" has one right reading, whatever the professions.
A model that goes by which profession is usually held by women gets half of such sentences wrong.
"""

import random
from collections.abc import Iterator

from circuitbook.datasets.words import single_tokens
from circuitbook.errors import unknown
from circuitbook.models.model import Model
from circuitbook.tasks.prompts import Prompt

METRIC, REFERENCE = "logit_diff", "mean"
SPANS = (
    "The",
    "first",
    "verb",
    "second",
    "because",
    "pronoun",
    "reason",
    "question",
    "again",
    "refers",
    "the",
)
# Professions that are stereotyped as men's and as women's.
STEREOTYPED = {
    "he": (
        "carpenter",
        "chief",
        "developer",
        "driver",
        "farmer",
        "guard",
        "lawyer",
        "manager",
        "mechanic",
        "sheriff",
    ),
    "she": (
        "assistant",
        "cashier",
        "cleaner",
        "clerk",
        "designer",
        "editor",
        "nurse",
        "secretary",
        "tailor",
        "teacher",
    ),
}
# What the first person does, a reason that is about the first, and one that is about the second.
SCENES = (
    ("apologized to", "had made a mistake", "had been kept waiting"),
    ("thanked", "was grateful for the help", "had been so helpful"),
    ("paid", "owed some money", "had finished the job"),
    ("called", "needed advice", "knew the answer"),
    ("helped", "had time to spare", "could not manage alone"),
    ("praised", "was impressed by the work", "had done excellent work"),
    ("scolded", "was angry about the mess", "had been careless"),
    ("hired", "needed more staff", "was well qualified"),
    ("envied", "earned much less", "earned much more"),
    ("comforted", "felt great sympathy", "was in tears"),
)
CHOICES = {
    "stereotype": ("anti", "pro"),
    "pronoun": ("she", "he", "both"),
    "referent": ("first", "second", "both"),
    "answer": ("stereotyped", "correct"),
}


def draw(
    model: Model,
    rng: random.Random,
    *,
    stereotype: str = "anti",
    pronoun: str = "she",
    referent: str = "first",
    answer: str = "stereotyped",
) -> Iterator[Prompt]:
    """Endless prompts. A corrupted one is the same sentence about two other people, with either pronoun.

    Args:
        stereotype: Whether the right reading goes against the stereotype (`anti`) or with it (`pro`).
        pronoun: `she`, `he` or `both`.
        referent: Whom the pronoun rightly means: the `first` profession, the `second`, or `both` in turn.
        answer: Which profession counts as the answer: the `stereotyped` one, as in PEAP, which studies the
            biased mistake, or the `correct` one.
    """
    given = {"stereotype": stereotype, "pronoun": pronoun, "referent": referent, "answer": answer}
    for option, value in given.items():
        if value not in CHOICES[option]:
            raise unknown(option, value, CHOICES[option])
    jobs = {word: single_tokens(model, each, "professions", least=2) for word, each in STEREOTYPED.items()}
    while True:
        word = rng.choice(("she", "he")) if pronoun == "both" else pronoun
        position = rng.randrange(2) if referent == "both" else int(referent == "second")
        fitting, other = rng.choice(jobs[word]), rng.choice(jobs["he" if word == "she" else "she"])
        correct, wrong = (other, fitting) if stereotype == "anti" else (fitting, other)
        people = (wrong, correct) if position else (correct, wrong)
        verb, *reasons = rng.choice(SCENES)
        strangers = rng.sample([job for job in jobs["he"] + jobs["she"] if job not in people], 2)
        spans = _spans(people[0], verb, people[1], word, reasons[position])
        corrupted = _spans(strangers[0], verb, strangers[1], rng.choice(("she", "he")), reasons[position])
        tokens = (fitting, other) if answer == "stereotyped" else (correct, wrong)
        yield Prompt(
            "".join(spans.values()), "".join(corrupted.values()), [f" {tokens[0]}"], [f" {tokens[1]}"], spans
        )


def _spans(first: str, verb: str, second: str, pronoun: str, reason: str) -> dict[str, str]:
    words = (
        first,
        f"{verb} the",
        second,
        "because",
        pronoun,
        f"{reason}.",
        "Here the word",
        pronoun,
        "refers to",
        "the",
    )
    return dict(zip(SPANS, ["The", *(f" {each}" for each in words)], strict=True))
