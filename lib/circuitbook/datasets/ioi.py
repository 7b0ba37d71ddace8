"""Indirect object identification (Wang et al., 2023): "When Ann and Bob met, Bob gave a pen to" → " Ann"."""

import random
import re
from collections.abc import Iterator, Sequence

from circuitbook.datasets.words import NAMES, OBJECTS, PLACES, single_tokens
from circuitbook.errors import InputError, unknown
from circuitbook.models.model import Model
from circuitbook.tasks.prompts import Prompt, join_spans

METRIC, REFERENCE = "logit_diff", "corrupted"
# The opening, the word after the names, the rest of the scene, and the action.
TEMPLATES = (
    ("When", "arrived", "at the {place},", "handed the {object}"),
    ("After", "left", "the {place},", "gave the {object}"),
    ("While", "waited", "outside the {place},", "passed the {object}"),
    ("As", "walked", "into the {place},", "offered a {object}"),
    ("Once", "had", "found the {place},", "gave a {object}"),
    ("Before", "went", "home from the {place},", "lent a {object}"),
    ("Yesterday", "met", "at the {place}, and", "sold a {object}"),
    ("Last week,", "visited", "the {place}, where", "gave a new {object}"),
    ("On Monday,", "were", "at the {place}.", "handed a {object}"),
    ("This morning", "stopped", "by the {place}.", "wanted to give a {object}"),
    ("Later,", "sat", "down in the {place}, and", "showed the {object}"),
    ("Because", "were", "late for the {place},", "quickly threw the {object}"),
    ("The day that", "cleaned", "the {place},", "returned the {object}"),
    ("At noon,", "shared", "a long lunch near the {place}. Then", "brought a {object}"),
    ("Although", "had", "argued all day at the {place},", "agreed to give the {object}"),
)
# Each schema's spans, by the pieces that they join. `first` and `second` are the two names; `subject`
# repeats one of them, and the answer is the other. The two by Claude are those that PEAP's paper reports.
SCHEMAS = {
    "human": "opening first and second verb scene=path+place+pause subject action=gives+object to",
    "claude": "opening names=first+and+second event=verb+path place pause subject gives object to",
    "claude+mask": "opening first and second event=verb+path+place pause subject gives object to",
}


def draw(
    model: Model,
    rng: random.Random,
    *,
    order: str = "ABBA",
    corruption: str = "abc",
    templates: Sequence[int] | None = None,
    schema: str = "human",
) -> Iterator[Prompt]:
    """Endless prompts.

    Args:
        order: `ABBA` names the answer first, `BABA` second, and `both` mixes them.
        corruption: `abc` puts in three unrelated names. `mib` repeats the answer as the subject.
        templates: Which of the 15 templates to use, counted from 0; by default all.
        schema: The spans: `human`, `claude` or `claude+mask`. The prompts are the same under each.
    """
    if (order := str(order).upper()) not in ("ABBA", "BABA", "BOTH"):
        raise unknown("order", order, ("ABBA", "BABA", "both"))
    if corruption not in ("abc", "mib"):
        raise unknown("corruption", corruption, ("abc", "mib"))
    every = range(len(TEMPLATES))
    chosen = every if templates is None else templates
    if not isinstance(chosen, Sequence) or not chosen or any(index not in every for index in chosen):
        raise InputError(f"templates must list numbers from 0 to {every[-1]}, not {templates!r}.")
    names = single_tokens(model, NAMES, "names", least=5)
    while True:
        answer, subject, *unrelated = rng.sample(names, 5)
        answer_first = order == "ABBA" or (order == "BOTH" and rng.random() < 0.5)
        pair = (answer, subject) if answer_first else (subject, answer)
        place, thing = rng.choice(PLACES), rng.choice(OBJECTS)
        template = TEMPLATES[rng.choice(chosen)]
        clean = _pieces(template, place, thing, *pair, subject)
        corrupted = _pieces(template, place, thing, *(unrelated if corruption == "abc" else (*pair, answer)))
        spans = join_spans(clean, SCHEMAS, schema)
        yield Prompt(
            "".join(clean.values()), "".join(corrupted.values()), [f" {answer}"], [f" {subject}"], spans
        )


def _pieces(
    template: tuple[str, ...], place: str, thing: str, first: str, second: str, subject: str
) -> dict[str, str]:
    opening, verb, scene, action = template
    path, _, pause = f" {scene}".partition(" the {place}")
    gives, article, rest = re.split(r"( the | a )", f" {action}")
    names = {"first": f" {first}", "and": " and", "second": f" {second}"}
    event = {"verb": f" {verb}", "path": path, "place": f" the {place}", "pause": pause}
    gift = {"subject": f" {subject}", "gives": gives, "object": article + rest.format(object=thing)}
    return {"opening": opening, **names, **event, **gift, "to": " to"}
