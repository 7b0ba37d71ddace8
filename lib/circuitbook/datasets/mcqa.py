"""Multiple choice, with the answer in the prompt: "The cup is red. … A. blue  B. red  Answer:" → " B"."""

import random
from collections.abc import Iterator

from circuitbook.datasets.words import OBJECTS, single_tokens
from circuitbook.errors import InputError, whole_number
from circuitbook.models.model import Model
from circuitbook.tasks.prompts import Prompt

METRIC, REFERENCE = "logit_diff", "corrupted"
COLOURS = ("black", "blue", "brown", "green", "grey", "orange", "pink", "purple", "red", "white", "yellow")
LETTERS = "ABCD"


def draw(model: Model, rng: random.Random, *, choices: int = 4) -> Iterator[Prompt]:
    """Endless prompts. Corruption exchanges the right option with another, whose letter is the distractor.

    Args:
        choices: How many options there are, from 2 to 4.
    """
    if whole_number("choices", choices, least=2) > len(LETTERS):
        raise InputError(f"choices can be at most {len(LETTERS)}, not {choices}.")
    colours = single_tokens(model, COLOURS, "colours", least=choices)
    while True:
        thing, options = rng.choice(OBJECTS), rng.sample(colours, choices)
        right, other = rng.sample(range(choices), 2)
        exchanged = list(options)
        exchanged[right], exchanged[other] = options[other], options[right]
        clean, corrupted = (_spans(thing, options[right], order) for order in (options, exchanged))
        answer, distractor = f" {LETTERS[right]}", f" {LETTERS[other]}"
        yield Prompt("".join(clean.values()), "".join(corrupted.values()), [answer], [distractor], clean)


def _spans(thing: str, colour: str, options: list[str]) -> dict[str, str]:
    listed = {letter: f"\n{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False)}
    question = {
        "fact": f"The {thing} is",
        "colour": f" {colour}",
        "question": f". What color is the {thing}?",
    }
    return {**question, **listed, "Answer": "\nAnswer", "colon": ":"}
