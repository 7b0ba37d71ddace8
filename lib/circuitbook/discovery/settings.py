"""The options of a discovery, in Python and as a command. Nothing here imports PyTorch."""

import math
import numbers
import os
import re
import shlex
import subprocess
from dataclasses import dataclass, fields
from typing import Any

from circuitbook.errors import InputError, unknown, whole_number

MODEL, TARGET = "openai-community/gpt2", 0.9
METHODS = ("peap-ig", "peap", "eap-ig", "eap", "fingerprint")
MEASURES = ("hard", "normalized")
SPANS = ("file", "aligner", "tokens", "claude")


@dataclass(frozen=True)
class Settings:
    """The arguments of `cb.discover`, which describes them. Each is also an option of the command."""

    model: Any
    revision: str | None
    device: Any
    dtype: Any
    n: int | None
    reference: str | None
    drop_unequal: bool
    first_piece: bool
    every_piece: bool
    encoding: str | None
    exact: bool
    counterfactual: str | None
    chat: bool
    spans: str | None
    claude: str | None
    max_calls: int | None
    method: str
    metric: Any
    rank_by: Any
    measure: str | None
    target: float | None
    size: float | None
    max_size: float | None
    refine: bool
    refine_steps: int | None
    batch_size: int | None
    seed: int

    def __post_init__(self) -> None:
        for name, choices in [("method", METHODS), ("measure", MEASURES), ("spans", SPANS)]:
            if (value := getattr(self, name)) not in choices and (value is not None or name == "method"):
                raise unknown("source of spans" if name == "spans" else name, value, choices)
        for name, least in [("n", 1), ("max_calls", 0), ("refine_steps", 1), ("batch_size", 1)]:
            if (value := getattr(self, name)) is not None:
                whole_number(name, value, least=least)
        whole_number("seed", self.seed, least=0)
        if self.target is not None and not (_is_number(self.target) and 0 < self.target <= 1):
            raise InputError(f"The target must be above 0 and at most 1, such as 0.9, not {self.target!r}.")
        for name in ("size", "max_size"):
            if (value := getattr(self, name)) is not None and not (_is_number(value) and value >= 1):
                raise InputError(f"{name} must be a number of token-level edges, 1 or more, not {value!r}.")
        self._check_together()

    def _check_together(self) -> None:
        if self.size is not None and (self.target, self.measure) != (None, None):
            raise InputError("A given size leaves nothing for a target or its measure to choose. Give one.")
        if self.refine_steps is not None and not self.refine:
            raise InputError("Refinement is off, so its steps would have no effect. Add refine=True.")
        if self.spans != "claude" and (self.claude, self.max_calls) != (None, None):
            raise InputError("Claude is not asked, so its options would have no effect. Add spans='claude'.")

    def command(self, file: str, out: str) -> str:
        """Quoted for this system's shell. Defaults are spelt out, since a later release may change them."""
        words = ["circuitbook", "discover", f"./{file}" if file.startswith("-") else file, "--out", out]
        for name, value in vars(self).items():
            flag = "--" + name.replace("_", "-")
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words += [flag, str(value).removesuffix(".0") if _is_number(value) else str(value)]
        return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


_NAME = "|".join(each.name for each in fields(Settings))
_ARGUMENT = re.compile(rf"`?\b({_NAME})(?:=True`?|='([\w-]+)'`?|`)")


def for_command(message: str) -> str:
    """A message of the library, with the remedies that it gives in Python given as options."""
    message = _ARGUMENT.sub(lambda m: f"--{m[1].replace('_', '-')} {m[2] or ''}".rstrip(), message)
    return re.sub(r"; task\.(?:to_frame\(\)|preview\(\)|dropped) [^.]*\.", ".", message)
