"""Comparing a student's result with the right one, and naming the likely slip."""

from collections.abc import Mapping, Set
from typing import Any


def expect(
    got: object,
    expected: object,
    what: str = "the result",
    *,
    tolerance: float = 1e-3,
    slips: Mapping[str, object] | None = None,
) -> None:
    """Inside a `Check`: fail, saying how, unless `got` is `expected`.

    Numbers may be off by `tolerance` times the largest expected one. `slips` maps advice to the wrong result
    that calls for it. A wrong sign, factor, offset, order, axis or shape is recognised without that.
    """
    if (fault := _fault(got, expected, what, tolerance)) is None:
        return
    known = (advice for advice, wrong in (slips or {}).items() if not _fault(got, wrong, what, tolerance))
    difference, guess = fault
    raise AssertionError(f"{difference}\n{next(known, guess)}".rstrip())


def _fault(got: Any, expected: Any, what: str, tolerance: float) -> tuple[str, str] | None:
    """How the two differ, and a guess at why."""
    if (right := _numbers(expected)) is not None:
        if (given := _numbers(got)) is not None:
            return _numeric_fault(given, right, what, tolerance)
    elif isinstance(expected, Set):
        if isinstance(got, Set | list | tuple):
            return _members_fault(set(got), set(expected), what)
    elif isinstance(expected, Mapping):
        if isinstance(got, Mapping):
            faults = (_fault(got[key], expected[key], f"{what} at {key!r}", tolerance) for key in expected)
            keys = _members_fault(set(got), set(expected), f"the keys of {what}")
            return keys or next(filter(None, faults), None)
    elif (items := _items(expected)) is not None:
        if (yours := _items(got)) is not None and len(yours) == len(items):
            pairs = enumerate(zip(yours, items, strict=True))
            faults = (_fault(a, b, f"item {i} of {what}", tolerance) for i, (a, b) in pairs)
            return next(filter(None, faults), None)
    elif (got == expected) is True:
        return None
    return f"For {what}, expected {_short(expected)} and got {_short(got)}.", ""


def _numeric_fault(got: Any, right: Any, what: str, tolerance: float) -> tuple[str, str] | None:
    import numpy as np

    if got.shape != right.shape:
        shapes = f"For {what}, expected {_shape(right)} and got {_shape(got)}."
        if got.squeeze().shape == right.squeeze().shape:
            return shapes, "Only axes of length 1 differ."
        if sorted(got.shape) == sorted(right.shape):
            return shapes, "The axes are in another order."
        if got.ndim != right.ndim:
            many = got.ndim > right.ndim
            return shapes, "An axis is left over: reduce or index it." if many else "An axis was lost."
        return shapes, "Was the right axis reduced or indexed?"
    allowed = tolerance * (np.abs(right[np.isfinite(right)]).max(initial=0) or 1)
    # A wrong whole number is never rounding.
    allowed = min(allowed, 0.5) if right.dtype.kind != "f" else allowed
    got, right = got.astype(float), right.astype(float)

    def close(values: Any) -> Any:
        return np.isclose(values, right, rtol=0, atol=allowed, equal_nan=True)

    if close(got).all():
        return None
    first = tuple(np.argwhere(~close(got))[0].tolist())
    place = f" at {list(first)}" if first else ""
    count = f" {(~close(got)).sum()} of {got.size} values differ." if got.size > 1 else ""
    values = f"For {what}{place}, expected {right[first]:.6g} and got {got[first]:.6g}.{count}"
    if not np.isfinite(got[first]):
        return values, "Look for a division by zero, or the logarithm of zero."
    if close(-got).all():
        return values, "The sign is reversed. Is a difference the wrong way round?"
    if got.ndim == 2 and got.shape[0] == got.shape[1] and close(got.T).all():
        return values, "Rows and columns are swapped."
    # A factor or an offset explains any single value, so it takes several to suggest one.
    if np.isfinite(got).all() and len(np.unique(right)) > 1:
        factor, offset = (got * right).sum() / (right * right).sum(), (got - right).mean()
        if factor and close(got / factor).all():
            return values, f"Every value is {factor:.4g} times the right one. A sum for a mean, or a scale?"
        if close(got - offset).all():
            return values, f"Every value is off by {offset:+.4g}. Is a term missing, or an index off by one?"
        if np.allclose(np.sort(got, axis=None), np.sort(right, axis=None), rtol=0, atol=allowed):
            return values, "The values are right, but their order is not."
    return values, ""


def _members_fault(got: set[Any], expected: set[Any], what: str) -> tuple[str, str] | None:
    wrong = {"missing": expected - got, "too many": got - expected}
    parts = [
        f"{len(items)} {kind}: {_short(sorted(items, key=str))}" for kind, items in wrong.items() if items
    ]
    return (f"Among {what} there are {', and '.join(parts)}.", "") if parts else None


def _numbers(value: Any) -> Any:
    """As an array, if it is a number or a tensor, frame or nested list of numbers."""
    import numpy as np

    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.double() if value.is_floating_point() else value  # NumPy has no bfloat16
    elif isinstance(value, list | tuple):
        value = [_numbers(item) for item in value]
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):  # rows of unequal length
        return None
    return array if array.dtype.kind in "biuf" else None


def _items(value: Any) -> list[Any] | None:
    if getattr(value, "ndim", 0):
        return value.to_numpy().tolist() if hasattr(value, "to_numpy") else value.tolist()
    return list(value) if isinstance(value, list | tuple) else None


def _shape(array: Any) -> str:
    return f"shape {array.shape}" if array.ndim else "one number"


def _short(value: object) -> str:
    text = " ".join(repr(value).split("\n"))
    return text if len(text) <= 120 else f"{text[:119]}…"
