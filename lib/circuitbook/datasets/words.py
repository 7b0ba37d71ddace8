"""The words from which the built-in tasks make their prompts."""

# ruff: noqa: SIM905
from collections.abc import Sequence

from circuitbook.errors import InputError
from circuitbook.models.model import Model

NAMES = """
    Aaron Adam Alan Alice Amy Andrew Anna Anne Arthur Barbara Ben Carl Charles Claire Daniel David Diana
    Edward Elizabeth Emily Emma Eric Frank George Hannah Harry Helen Henry Jack Jacob James Jane Jason
    Jennifer Jessica John Joseph Julia Karen Kate Kevin Laura Linda Lisa Louis Lucy Luke Margaret Maria
    Martin Mary Matthew Michael Nancy Oliver Patrick Paul Peter Rachel Rebecca Richard Robert Ruth Ryan
    Sam Sarah Simon Stephen Susan Thomas Victoria William
""".split()
PLACES = """
    airport bakery bank beach cafe church clinic factory farm gallery gym harbor hotel library market
    museum park pool stadium studio theater university workshop zoo
""".split()
OBJECTS = """
    bag book bottle cake camera candle card coat coin cup flower hat key knife letter map notebook pen
    phone sandwich scarf ticket towel watch
""".split()
EVENTS = """
    alliance blockade boom campaign conflict construction crisis decline dispute drought dynasty empire
    epidemic exile expansion expedition experiment famine feud friendship inquiry journey marriage
    migration mission occupation partnership peace plague project rebellion reform reign revolt rivalry
    siege struggle survey trade trial truce voyage war
""".split()


def is_single_token(model: Model, word: str) -> bool:
    before, after = model.tokenizer(["to", f"to {word}"], add_special_tokens=False)["input_ids"]
    return len(after) == len(before) + 1


def single_tokens(model: Model, words: Sequence[str], kind: str, *, least: int) -> list[str]:
    """The words that are one token after a space, so that exchanging them moves nothing else."""
    single = [word for word in words if is_single_token(model, word)]
    if len(single) < least:
        raise InputError(
            f"Only {len(single)} of this task's {kind} are one token for {model.name}, and it needs {least}. "
            "Write a prompt file with words that suit the tokenizer."
        )
    return single
