"""The parts of a compiled filter: each has a static type, and a closure that gives its value for an event.

A number, time or duration that cannot be computed is None, which behaves like C#'s null. A text or a truth
value is never None.
"""

import math
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from ferrybus.bus.events import Event
from ferrybus.bus.filters.tokens import FilterError, Token

MAX_DEPTH = 50  # keeps parsing and evaluation far from Python's recursion limit
MAX_WHOLE = 2**63 - 1


class Kind(StrEnum):
    """The values are how messages name them."""

    TRUTH = "a condition"
    TEXT = "a text"
    WHOLE = "a whole number"
    REAL = "a number"
    TIME = "a time"
    SPAN = "a duration"
    ENTRY_TYPE = "an entry type"
    EVENT_TYPE = "an event type"
    WEEKDAY = "a day of the week"
    HEADERS = "the headers"
    NULL = "null"


NAMED = (Kind.ENTRY_TYPE, Kind.EVENT_TYPE, Kind.WEEKDAY)  # texts from a fixed list


class Term(NamedTuple):
    kind: Kind
    evaluate: Callable[[Event], Any]
    depth: int = 0
    is_constant: bool = False
    value: Any = None  # of a constant
    key: str = ""  # of its operator or member; with `parts`, the shape that `narrowing` reads
    parts: Sequence["Term"] = ()
    fields: frozenset[str] = frozenset()  # all that it reads of an event


class Signature(NamedTuple):
    parameters: tuple[Kind, ...]
    result: Kind
    function: Callable[..., Any]


def constant(kind: Kind, value: object) -> Term:
    return Term(kind, lambda event: value, is_constant=True, value=value)


def too_deep(at: Token) -> FilterError:
    return FilterError(at.position, f"it is nested more than {MAX_DEPTH} deep. Write it more simply.")


def compose(at: Token, kind: Kind, evaluate: Callable[[Event], Any], parts: Sequence[Term]) -> Term:
    depth = 1 + max((part.depth for part in parts), default=0)
    if depth > MAX_DEPTH:
        raise too_deep(at)
    fields = frozenset(name for part in parts for name in part.fields)
    return Term(kind, evaluate, depth, key=at.key, parts=parts, fields=fields)


def convert(term: Term, kind: Kind) -> Term | None:
    """The term as `kind`, if it may stand for one."""
    if term.kind is kind:
        return term
    if (term.kind, kind) == (Kind.WHOLE, Kind.REAL) or (term.kind in NAMED and kind is Kind.TEXT):
        return term._replace(kind=kind)
    if term.kind is Kind.NULL and kind is Kind.TEXT:
        return constant(kind, "")
    return None


def call(at: Token, signatures: Sequence[Signature], arguments: Sequence[Term]) -> Term | None:
    """Apply the first signature that takes these arguments."""
    for signature in signatures:
        if len(signature.parameters) == len(arguments):
            fitting = [term for term in map(convert, arguments, signature.parameters) if term]
            if len(fitting) == len(arguments):
                return _apply(at, signature, fitting)
    return None


def _apply(at: Token, signature: Signature, arguments: Sequence[Term]) -> Term:
    _, kind, function = signature
    nothing = False if kind is Kind.TRUTH else "" if kind is Kind.TEXT or kind in NAMED else None
    is_number = kind in (Kind.WHOLE, Kind.REAL)

    def compute(values: list[Any]) -> Any:
        if None in values:
            return nothing
        try:
            result = function(*values)
        except (ArithmeticError, ValueError, OSError):  # the last is the C library's, for a far-off time
            return nothing
        return None if is_number and not in_range(result) else result

    if arguments and all(each.is_constant for each in arguments):
        value = compute([each.value for each in arguments])
        if value is None:
            advice = (
                "Give a date that exists, such as DateTime(2027, 1, 31)."
                if kind is Kind.TIME
                else "Look for a division by zero, or a value that is too large or is no number."
            )
            raise FilterError(at.position, f"{at} cannot give {kind} from these values. {advice}")
        return constant(kind, value)
    getters = [each.evaluate for each in arguments]
    return compose(at, kind, lambda event: compute([get(event) for get in getters]), arguments)


def in_range(number: float) -> bool:
    return -MAX_WHOLE <= number <= MAX_WHOLE if isinstance(number, int) else math.isfinite(number)
