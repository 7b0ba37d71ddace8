"""Subject-verb agreement across a distracting noun: "The pilots behind the red door" → " are"."""

# ruff: noqa: SIM905
import random
from collections.abc import Iterator

from circuitbook.datasets.words import is_single_token
from circuitbook.errors import InputError
from circuitbook.models.model import Model
from circuitbook.tasks.prompts import Prompt

METRIC, REFERENCE = "logit_diff", "corrupted"
# Every plural is the singular with an s.
SUBJECTS = """
    actor artist author baker captain customer dancer doctor driver editor engineer farmer guard guest
    judge lawyer manager nurse officer painter pilot player poet senator singer soldier student teacher
    tourist visitor worker writer
""".split()
ATTRACTORS = """
    boat bridge building cabinet car chair desk door fence garden gate house lamp machine road shop
    statue table tent tower tree truck wall window
""".split()
LINKS = ("near", "behind", "beside", "by", "next to", "in front of", "across from", "far from")
ADJECTIVES = ("", " old", " new", " red", " small", " large")
VERBS = (("is", "are"), ("was", "were"), ("has", "have"))


def draw(model: Model, rng: random.Random) -> Iterator[Prompt]:
    """Endless prompts. The second noun has the other number; corruption gives the subject that number too."""
    subjects, attractors = (_countable(model, nouns) for nouns in (SUBJECTS, ATTRACTORS))
    while True:
        subject, attractor, verb = rng.choice(subjects), rng.choice(attractors), rng.choice(VERBS)
        number = rng.randrange(2)
        spans = {
            "The": "The",
            "subject": f" {subject[number]}",
            "link": f" {rng.choice(LINKS)}",
            "the": f" the{rng.choice(ADJECTIVES)}",
            "attractor": f" {attractor[1 - number]}",
        }
        corrupted = spans | {"subject": f" {subject[1 - number]}"}
        answer, distractor = f" {verb[number]}", f" {verb[1 - number]}"
        yield Prompt("".join(spans.values()), "".join(corrupted.values()), [answer], [distractor], spans)


def _countable(model: Model, nouns: list[str]) -> list[tuple[str, str]]:
    pairs = [(noun, f"{noun}s") for noun in nouns]
    pairs = [pair for pair in pairs if all(is_single_token(model, form) for form in pair)]
    if not pairs:
        raise InputError(
            f"None of this task's nouns is one token in both numbers for {model.name}. "
            "Write a prompt file with words that suit the tokenizer."
        )
    return pairs
