"""Checks for the exercises: feedback for a student's attempt, and an error for a wrong solution."""

import functools
import traceback
from collections.abc import Callable
from html import escape
from typing import Any, TypeVar

from circuitbook.publishing.outputs import FORMAT_VERSION, display

Function = TypeVar("Function", bound=Callable[..., Any])


class Check:
    """Decorates a function that tries out an attempt, with `expect` or with `assert test, "why"`.

    `check(attempt)` shows feedback and never raises. `@check.solution` raises if its function fails.
    """

    def __init__(self, test: Callable[[Any], object]) -> None:
        self._test = test

    def __call__(self, attempt: Callable[..., Any]) -> None:
        fault = self._fault(attempt)
        _show(fault or f"✓ {_name(attempt)} passes its check.", "fails" if fault else "passes")

    def solution(self, function: Function) -> Function:
        """Hold the book's own answer to the same check."""
        if fault := self._fault(function):
            raise AssertionError(f"The solution fails its check. {fault}")
        _show("✓ The solution passes the check.", "solved")
        return function

    def _fault(self, attempt: Callable[..., Any]) -> str | None:
        name, returned, raised = _name(attempt), [], []

        @functools.wraps(attempt)
        def watched(*arguments: Any, **options: Any) -> Any:
            try:
                returned.append(attempt(*arguments, **options))
            except Exception as error:
                raised.append(error)
                raise
            return returned[-1]

        try:
            self._test(watched)
        except Exception as error:
            if isinstance(error, NotImplementedError) or (returned and returned[-1] is ...):
                return f"{name} is not written yet. Fill it in, then run its cell and this one."
            if error in raised:
                return f"✗ {name} raised {_describe(error)}{_line(error, attempt)}"
            if returned and all(value is None for value in returned):
                return f"{name} returns nothing yet. Fill it in, then run its cell and this one."
            if isinstance(error, AssertionError):
                return f"✗ {name} is not right yet. {error}".rstrip()
            gave = f"the {type(returned[-1]).__name__} that it returned" if returned else "it"
            return f"✗ {name} is not right yet. The check could not use {gave}: {_describe(error)}"
        return None


def outcome(output: dict[str, Any]) -> str | None:
    """Of an output that a check made: "fails" or "passes" for an attempt, "solved" for a solution."""
    return output.get("metadata", {}).get("circuitbook", {}).get("check")


def _name(function: object) -> str:
    return getattr(function, "__name__", "Your answer")


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:400]}".removesuffix(": ")


def _line(error: Exception, attempt: object) -> str:
    """The student's own line, not the one deep in a library at which the error arose."""
    file = getattr(getattr(attempt, "__code__", None), "co_filename", None)
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f"\nIn the line: {own[-1].line}" if own and own[-1].line else ""


def _show(text: str, result: str) -> None:
    colour = "#E69F00" if result == "fails" else "#009E73"
    style = f"white-space:pre-wrap;overflow-wrap:anywhere;border-left:4px solid {colour};padding:.2em .7em"
    display(
        {"text/html": f'<div class="cb-check" style="{style}">{escape(text)}</div>', "text/plain": text},
        {"circuitbook": {"format_version": FORMAT_VERSION, "check": result}},
    )
