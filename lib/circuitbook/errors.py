"""What the library raises and warns about when the user can do something about it."""

import difflib
import inspect
import numbers
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

MOST_CHARACTERS = 4000  # of a message: room for two prompts cut into spans


def capped(text: str, most: int = MOST_CHARACTERS) -> str:
    """A text that is too long loses its middle, since a message has its cause first and its remedy last."""
    if len(text) <= most:
        return text
    kept = (most - 50) // 2
    return f"{text[:kept]} [... {len(text) - 2 * kept:,} characters left out ...] {text[-kept:]}"


def quoted(value: object) -> str:
    """A value of the user's, as a message shows it."""
    return capped(repr(value), 300)


class CappedError(Exception):
    """An error whose message is of a length to read, whatever it quotes."""

    without_paths = ""  # the message for another machine, if this one names a file that will not travel

    def __init__(self, *args: object) -> None:
        super().__init__(*(capped(each) if isinstance(each, str) else each for each in args))


class InputError(CappedError, ValueError):
    """A problem that the user can mend. The message names the cause and the remedy."""


class InputWarning(UserWarning):
    """The input was accepted, but the result may not mean what the user expects."""

    topic = ""  # for code that deals with the cause itself


def warn(message: str, *, topic: Literal["", "guessing", "repeats"] = "") -> None:
    """Warn, pointing at the first caller outside this package."""
    level, frame = 1, inspect.currentframe()
    # A job under torch.no_grad is called from PyTorch's wrapper.
    while frame is not None and (
        frame.f_code.co_filename.startswith(str(Path(__file__).parent))
        or frame.f_globals.get("__name__") == "torch.utils._contextlib"
    ):
        level, frame = level + 1, frame.f_back
    warning = InputWarning(capped(message))
    warning.topic = topic
    warnings.warn(warning, stacklevel=level)


def unknown(kind: str, given: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest as a suggestion."""
    known = list(known)
    nearest = difflib.get_close_matches(str(given), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = f"Choose from: {', '.join(known)}." if known else "There are none to choose from."
    return InputError(f"Unknown {kind} {quoted(given)}.{hint} {choices}")


def whole_number(name: str, value: object, *, least: int) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {quoted(value)}.")
    return int(value)


def one_or_several(given: str | Iterable[str], message: str) -> list[str]:
    """Texts as a list. Anything else is refused with `message`, in which {} stands for its type."""
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    for text in texts:
        if not isinstance(text, str):
            raise InputError(message.format(type(text).__name__))
    return texts
