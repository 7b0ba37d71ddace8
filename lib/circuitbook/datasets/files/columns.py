"""Which column of a table holds what."""

import difflib
import re
from collections.abc import Sequence

from circuitbook.datasets.files.cells import named
from circuitbook.errors import InputError


def _each(starts: str, ends: str) -> list[str]:
    return [f"{start}_{end}".rstrip("_") for start in starts.split() for end in ["", *ends.split()]]


_TEXT, _TOKEN = "prompt text input sentence", "token answer word idx token_id"
# Where a file has two names for one column, the earlier wins. `label` is left out, since other tools' files
# use it for a class or a year.
COLUMNS = {
    "clean": ["clean", "prompt", *_each("clean", _TEXT), "text", "input", "sentence", "question"],
    "corrupted": [
        *("corrupted", "corrupt", "counterfactual"),
        *_each("corrupted corrupt counterfactual", _TEXT),
    ],
    "answer": [
        *("answer", "correct", "correct_token", "correct_idx"),
        *_each("answer correct target expected", _TOKEN),
        "right_answer",
    ],
    "distractor": [
        *("distractor", "wrong", "wrong_token", "incorrect_idx"),
        *_each("distractor distracter wrong incorrect foil", _TOKEN),
    ],
    "group": _each("group", "id name"),
}
REQUIRED = ("clean", "answer")
SPAN = re.compile(r"span\s*:(.*)", re.IGNORECASE | re.DOTALL)
# As MIB names its columns. A flattened table has a column for each field.
COUNTERFACTUAL = re.compile(r"(.+?)_counterfactual(\..+)?")


def _key(name: str) -> str:
    """Case, spaces and punctuation do not count."""
    return re.sub(r"[\W_]+", "", name.lower())


_KEYS = {
    role: dict.fromkeys(_key(name) + plural for plural in ("", "s") for name in names)
    for role, names in COLUMNS.items()
}


def likeness_to_header(cells: Sequence[str]) -> int:
    """How many of the two columns that a table needs are named here. A title may happen to name one."""
    keys = set(map(_key, cells)) if len(cells) > 1 else set()
    if keys and any(map(COUNTERFACTUAL.fullmatch, cells)):
        keys.add("answer")  # MIB has no column for it
    return sum(not keys.isdisjoint(_KEYS[role]) for role in REQUIRED)


def role_of(name: str) -> str | None:
    return next((role for role, known in _KEYS.items() if _key(name) in known), None)


def find_columns(header: Sequence[str]) -> dict[str, int]:
    """The column of each role that has one."""
    keys, columns = list(map(_key, header)), {}
    present = set(keys)
    for role, known in _KEYS.items():
        if key := next((key for key in known if key in present), None):
            columns[role] = keys.index(key)
            if keys.count(key) > 1:
                raise InputError(f"Two columns are named {named([key])}. Rename or delete one.")
        elif role in REQUIRED:
            raise InputError(
                f"No column holds {role!r}: the columns are {named(header)}. "
                f"Name one of them {role} or {COLUMNS[role][1]}."
            )
    return columns


def find_spans(header: Sequence[str]) -> dict[int, str]:
    matches = (SPAN.fullmatch(name.strip()) for name in header)
    return {column: match[1].strip() for column, match in enumerate(matches) if match}


def holds_ids(name: str) -> bool:
    return _key(name).removesuffix("s").endswith(("idx", "tokenid"))


def ignored_note(names: Sequence[str], absent: Sequence[str]) -> str:
    """What to say of the columns that were not read, given the roles that have none."""
    note = f"{'This column was' if len(names) == 1 else 'These columns were'} ignored: {named(names)}."
    for role in absent:
        if near := difflib.get_close_matches(role, [name.lower()[:60] for name in names[:1000]], 1, 0.75):
            note += f" If {near[0]!r} is meant as {role!r}, rename it."
    if "distractor" in absent:
        note += " No column holds distractors, so the default metric is log_prob."
    return note
