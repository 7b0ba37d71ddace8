"""Prompts as a user's turn in an instruction-tuned model's chat template."""

from collections.abc import Sequence

from jinja2 import TemplateError

from circuitbook.errors import InputError
from circuitbook.models.model import Model

PLACE = "CIRCUITBOOK-PROMPT"


def template_of(model: Model) -> tuple[str, str]:
    """The text before a prompt, and the text after it, up to where the model's reply begins."""
    if not model.tokenizer.chat_template:
        raise InputError(
            f"{model.name} has no chat template. Leave `chat` out, or load an instruction-tuned model."
        )
    try:
        # A model that may think first would otherwise open its thoughts with the next token.
        text = model.tokenizer.apply_chat_template(
            [{"role": "user", "content": PLACE}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
    except (TemplateError, ValueError) as error:
        raise _unusable(model, f"fails on a single turn ({error})") from None
    before, found, after = text.partition(PLACE)
    if not found or PLACE in after or not after:
        raise _unusable(model, "does not hold the user's turn once, followed by the start of a reply")
    return before, after


def _unusable(model: Model, cause: str) -> InputError:
    return InputError(
        f"The chat template of {model.name} {cause}. Leave `chat` out, and write the turns into the prompts."
    )


def own_offsets(
    offsets: Sequence[tuple[int, int]], start: int, stop: int
) -> tuple[int, list[tuple[int, int]]]:
    """How many tokens precede the prompt at `start:stop`, and the ranges of its own, counted within it."""
    own = [(max(a, start) - start, min(b, stop) - start) for a, b in offsets if b > start and a < stop]
    return sum(b <= start for _, b in offsets), own
