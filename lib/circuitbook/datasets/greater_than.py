"""Greater-Than (Hanna et al., 2023): "The war lasted from the year 1732 to the year 17" → 33 to 99."""

import random
from collections.abc import Iterator

from circuitbook.datasets.words import EVENTS, single_tokens
from circuitbook.errors import InputError
from circuitbook.models.model import Model
from circuitbook.tasks.prompts import Prompt, join_spans

METRIC, REFERENCE = "prob_diff", "corrupted"
PIECES = ("The", "noun", "lasted", "from", "the1", "year1", "XX1", "YY", "to", "the2", "year2", "XX2")
# Each schema's spans, by the pieces that they join. The two by Claude are those that PEAP's paper reports.
SCHEMAS = {
    "human": " ".join(PIECES),
    "claude": "event=The+noun lasted from the_year1=the1+year1 start=XX1+YY to the_year2=the2+year2 XX2",
    "claude+mask": "The noun lasted from the_year1=the1+year1 XX1 YY to the_year2=the2+year2 XX2",
}
CENTURIES = range(11, 18)
BASELINE_YEAR = 1  # almost every year is later, so the corrupted prompt asks for no comparison


def year_tokens(model: Model) -> list[int]:
    """The tokens of 00 to 99."""
    endings = model.tokenizer([f"{year:02}" for year in range(100)], add_special_tokens=False)["input_ids"]
    if any(len(ending) != 1 for ending in endings):
        raise _cuts_otherwise(model)
    return [ending[0] for ending in endings]


def _cuts_otherwise(model: Model) -> InputError:
    return InputError(
        f"Greater-Than needs a year's last two digits to be one token, and {model.name} cuts years "
        "otherwise. Use GPT-2 or OPT, or another task."
    )


def draw(model: Model, rng: random.Random, *, schema: str = "human") -> Iterator[Prompt]:
    """Endless prompts. The answers are the years after YY, and the distractors all the others."""

    def tokens(text: str) -> list[int]:
        return model.tokenizer(text, add_special_tokens=False)["input_ids"]

    def splits(century: int, year: int) -> bool:
        return tokens(f" {century}{year:02}") == [*tokens(f" {century}"), ids[year]]

    ids = year_tokens(model)
    years = [(c, y) for c in CENTURIES if splits(c, BASELINE_YEAR) for y in range(2, 99) if splits(c, y)]
    if not years:
        raise _cuts_otherwise(model)
    nouns = single_tokens(model, EVENTS, "nouns", least=1)
    while True:
        noun, (century, year) = rng.choice(nouns), rng.choice(years)
        clean, corrupted = _pieces(noun, century, year), _pieces(noun, century, BASELINE_YEAR)
        spans = join_spans(dict(zip(PIECES, clean, strict=True)), SCHEMAS, schema)
        yield Prompt("".join(clean), "".join(corrupted), ids[year + 1 :], ids[: year + 1], spans)


def _pieces(noun: str, century: int, year: int) -> list[str]:
    the_year = [" the", " year", f" {century}"]
    return ["The", f" {noun}", " lasted", " from", *the_year, f"{year:02}", " to", *the_year]
