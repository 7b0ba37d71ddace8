"""A file's bytes as text."""

import re

import chardet

from circuitbook.errors import InputError

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# What spreadsheets save. Among all that chardet knows, a single accent often passes for a rare encoding's.
LEGACY = (*(f"cp125{n}" for n in range(9)), "cp874", "cp932", "cp949", "gb18030", "big5hkscs", "mac-roman")
# Windows-1252 is by far the commonest of those, so it wins a near tie.
WEIGHTS = {"cp1252": 1.02}
WORD_BEYOND_ASCII = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f](?:[A-Za-z]|[^\x00-\x7f]){0,20}")


def decode(content: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, and what to tell the user if the encoding is a guess."""
    codec = encoding or _detect(content)
    try:
        text = content.decode(codec).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        cause = f"byte {error.start:,} is not {error.encoding}, so it may be cut off or of another encoding"
        raise _unreadable(name, cause) from None
    except (LookupError, ValueError):
        raise InputError(f"{encoding!r} is no encoding of text. Give one such as 'cp1250'.") from None
    if "\0" in text:
        raise _unreadable(name, "it holds null bytes")
    if encoding or codec in UNICODE or not (first := re.search(r"[^\x00-\x7f]", text)):
        return text, []
    as_utf8 = content.decode("utf-8", "replace")
    if len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) >= 2 * as_utf8.count("\ufffd"):
        raise _unreadable(name, "most of it is UTF-8 and some is not, so it may be of mixed encodings")
    words = WORD_BEYOND_ASCII.findall(text, max(0, first.start() - 20), first.start() + 10_000)
    shown = ", ".join(map(repr, list(dict.fromkeys(words))[:3]))
    return text, [
        f"{name} is not Unicode. It was read as {codec}, which gives {shown}. If that is not what you "
        "typed, name the right one with `encoding`, or save the file in UTF-8."
    ]


def _detect(content: bytes) -> str:
    guesses = chardet.detect_all(
        content,
        ignore_threshold=True,
        max_bytes=len(content) + 1,
        compat_names=False,
        include_encodings=UNICODE + LEGACY,
    )
    best = max(guesses, key=lambda guess: guess["confidence"] * WEIGHTS.get(guess["encoding"] or "", 1))
    return best["encoding"] or "utf-8"  # it names none for text with many control characters


def _unreadable(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} is not a text file that can be read: {cause}. Save it as CSV in UTF-8, or give `encoding`."
    )
