"""Calls to Claude cost money, so a notebook makes them only when asked. A key alone is no request.

To ask is to give the parameter `claude` a value, even the one that is its default.
"""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

CLAUDE, KEY = "claude", "ANTHROPIC_API_KEY"

# The first release's peap/schemas calls Claude under this condition, and readers keep their copies of it.
_KEY_IS_ENOUGH = f'if {CLAUDE} and os.environ.get("{KEY}"'


def asks_claude(values: Mapping[str, object]) -> bool:
    """Whether the values that the user gave to a run name a model."""
    return values.get(CLAUDE) is not None


def has_key() -> bool:
    return bool(os.environ.get(KEY, "").strip())


def how_to_ask(model: object) -> str:
    return (
        f"Your API key is not used, since calls to Claude cost money: to ask for them, run the notebook with "
        f"`-p {CLAUDE} {model}`, or add `{CLAUDE} = {model!r}` in a new cell below its parameters.\n"
    )


def was_set(name: str) -> bool:
    """Whether this run gave a parameter a value, even its default.

    That takes a line `name = value` after the declaration, as in the cell that papermill adds.
    """
    shell = _shell()
    code = "\n".join(shell.history_manager.input_hist_raw) if shell else ""
    return re.findall(rf"^{re.escape(name)} *([:=])(?!=)", code, re.MULTILINE)[-1:] == ["="]


def guard_released_notebook() -> None:
    """Hide the key from that one cell while it runs, unless the run asked for Claude."""
    if (shell := _shell()) is None:
        return
    hidden: dict[str, str] = {}

    def hide(cell: Any) -> None:
        model = shell.user_ns.get(CLAUDE)
        if _KEY_IS_ENOUGH in cell.raw_cell and model and has_key() and not was_set(CLAUDE):
            hidden[KEY] = os.environ.pop(KEY)
            sys.stderr.write(how_to_ask(model))

    def restore(_: object) -> None:
        os.environ.update(hidden)
        hidden.clear()

    shell.events.register("pre_run_cell", hide)
    shell.events.register("post_run_cell", restore)


def _shell() -> Any:
    """The notebook's IPython, or None. A command has none, and should not wait for its import."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
