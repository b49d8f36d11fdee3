"""Which types each operator takes, and what it gives."""

import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ferrybus.bus.event_types import EVENT_TYPES
from ferrybus.bus.filters import values
from ferrybus.bus.filters.fields import ENTRY_TYPES
from ferrybus.bus.filters.terms import NAMED, Kind, Signature, Term, call, compose, constant, convert
from ferrybus.bus.filters.tokens import FilterError, Token, quoted
from ferrybus.foundation.errors import suggest

TRUTH, TEXT, WHOLE, REAL, TIME, SPAN = Kind.TRUTH, Kind.TEXT, Kind.WHOLE, Kind.REAL, Kind.TIME, Kind.SPAN

_NAMES: dict[Kind, Collection[str]] = {
    Kind.ENTRY_TYPE: ENTRY_TYPES,
    Kind.EVENT_TYPE: EVENT_TYPES,
    Kind.WEEKDAY: values.WEEKDAYS,
}


def _closed(function: Callable[[Any, Any], Any], *kinds: Kind) -> list[Signature]:
    return [Signature((kind, kind), kind, function) for kind in kinds]


def _ordering(compare: Callable[[Any, Any], bool]) -> list[Signature]:
    def compare_texts(left: str, right: str) -> bool:
        return compare(values.alphabetical(left), values.alphabetical(right))

    plain = [Signature((kind, kind), TRUTH, compare) for kind in (REAL, TIME, SPAN)]
    return [*plain, Signature((TEXT, TEXT), TRUTH, compare_texts)]


_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BINARY = {
    "*": _closed(operator.mul, WHOLE, REAL),
    "/": _closed(values.quotient, WHOLE) + _closed(operator.truediv, REAL),
    "%": _closed(values.remainder, WHOLE) + _closed(math.fmod, REAL),
    "+": [*_closed(operator.add, WHOLE, REAL, SPAN), Signature((TIME, SPAN), TIME, values.later)],
    "-": [
        *_closed(operator.sub, WHOLE, REAL, SPAN),
        Signature((TIME, TIME), SPAN, operator.sub),
        Signature((TIME, SPAN), TIME, lambda time, span: values.later(time, -span)),
    ],
    **{key: _ordering(compare) for key, compare in _ORDERINGS.items()},
}
_UNARY = {
    "-": [Signature((kind,), kind, operator.neg) for kind in (WHOLE, REAL, SPAN)],
    "not": [Signature((TRUTH,), TRUTH, operator.not_)],
}
_TO_TEXT = [Signature((kind,), TEXT, values.as_text) for kind in (REAL, TIME)]


def unary(at: Token, operand: Term) -> Term:
    if term := call(at, _UNARY[at.key], [operand]):
        return term
    advice = (
        'It binds tighter than a comparison, so use parentheses: Not (Source = "x").'
        if at.key == "not"
        else "It takes a number or a duration."
    )
    raise FilterError(at.position, f"{at} cannot take {operand.kind}. {advice}")


def binary(at: Token, left: Term, right: Term) -> Term:
    if at.key in ("=", "!="):
        return _equality(at, left, right)
    term = None
    if at.key == "&" or (at.key == "+" and TEXT in (left.kind, right.kind)):
        texts = [convert(each, TEXT) or call(at, _TO_TEXT, [each]) or each for each in (left, right)]
        term = call(at, _closed(values.join, TEXT), texts)
    elif left.kind not in NAMED and right.kind not in NAMED:  # their alphabetical order would mislead
        term = call(at, _BINARY[at.key], [left, right])
    if term is None:
        raise _mismatch(at, left, right)
    return term


def logical(at: Token, operands: Sequence[Term]) -> Term:
    """A whole run of And, or of Or, as one term, so that a long list is not a deep one."""
    tests = [each.evaluate for each in operands]
    combine = any if at.key == "or" else all
    return compose(at, TRUTH, lambda event: combine(test(event) for test in tests), operands)


def membership(at: Token, left: Term, choices: Sequence[Term]) -> Term:
    if not choices or not all(each.is_constant for each in choices):
        raise FilterError(at.position, f"{at} needs a list of fixed values, such as EventID In (1, 2).")
    wanted = {_comparable(at, left, each)[1].value for each in choices}
    get = _comparable(at, left, choices[0])[0].evaluate
    return compose(at, TRUTH, lambda event: get(event) in wanted, [left, *choices])


def conditional(at: Token, test: Term, yes: Term, no: Term) -> Term:
    require_condition(at.position, test, f"the test of {at}")
    if not (alike := _alike(yes, no)):
        raise FilterError(at.position, f"{at} gives {yes.kind} or {no.kind}. Make both of one type.")
    holds, get_yes, get_no = test.evaluate, alike[0].evaluate, alike[1].evaluate
    return compose(
        at, alike[0].kind, lambda event: get_yes(event) if holds(event) else get_no(event), [test, yes, no]
    )


def require_condition(position: int, term: Term, role: str) -> None:
    if term.kind is TRUTH:
        return
    advice = 'Write a whole comparison, such as Source = "x" or Message.Contains("x").'
    if term.is_constant and term.kind is TEXT and role == "the filter":
        advice = f"If it has quotes around all of it, remove them. {advice}"
    raise FilterError(position, f"{role} must be true or false, and this is {term.kind}. {advice}")


def _equality(at: Token, left: Term, right: Term) -> Term:
    left, right = _comparable(at, left, right)
    get_left, get_right, same = left.evaluate, right.evaluate, at.key == "="
    return compose(at, TRUTH, lambda event: (get_left(event) == get_right(event)) is same, [left, right])


def _comparable(at: Token, left: Term, right: Term) -> tuple[Term, Term]:
    alike = _alike(_spelt_for(at, left, right.kind), _spelt_for(at, right, left.kind))
    if alike is None or (left.kind in NAMED and right.kind in NAMED and left.kind is not right.kind):
        raise _mismatch(at, left, right)
    return alike


def _spelt_for(at: Token, term: Term, kind: Kind) -> Term:
    """A misspelt name would match nothing, and nobody would be told."""
    if not (kind in NAMED and term.kind is TEXT and term.is_constant):
        return term
    for name in _NAMES[kind]:
        if name.lower() == term.value.lower():
            return constant(kind, name)
    advice = suggest(term.value[:100], _NAMES[kind])
    if kind is Kind.EVENT_TYPE and ("*" in term.value or advice.startswith("Use")):
        advice = 'docs/reference/events.md lists them. For a family, write Type.StartsWith("file.").'
    raise FilterError(at.position, f"{quoted(term.value)} is not {kind}. {advice}")


def _alike(left: Term, right: Term) -> tuple[Term, Term] | None:
    """Both as one type, if there is one."""
    if Kind.HEADERS in (left.kind, right.kind):
        return None
    for kind in (left.kind, right.kind, TEXT):
        one, other = (
            each._replace(kind=kind)
            if each.kind is Kind.NULL and kind in (WHOLE, REAL, TIME, SPAN)
            else convert(each, kind)
            for each in (left, right)
        )
        if one and other and kind is not Kind.NULL:
            return one, other
    return None


def _mismatch(at: Token, left: Term, right: Term) -> FilterError:
    kinds = {left.kind, right.kind}
    if TRUTH in kinds:
        advice = "Join conditions with And or Or: EventID > 1 And EventID < 5. A single & joins texts."
    elif Kind.HEADERS in kinds:
        advice = 'Name one header: Headers["name"].'
    elif Kind.ENTRY_TYPE in kinds:
        advice = 'Write EntryType = "Error", or for an order ErrorLevel >= 1.'
    elif kinds & set(NAMED):
        advice = 'Use = or != with a name in quotes, such as "file.failed" or "Monday".'
    elif TIME in kinds:
        advice = "A time is written DateTime(2027, 1, 31) or DateTime.Now.AddHours(-1)."
    elif SPAN in kinds:
        advice = "A duration is written TimeSpan.FromMinutes(5) or TimeSpan(8, 30, 0)."
    elif TEXT in kinds and kinds & {WHOLE, REAL}:
        advice = "Write a number without quotes and a text with them; Int32.Parse(text) converts. "
        advice += "Conditions are joined with And, not with a single &."
    else:
        advice = "Give it two numbers."
    return FilterError(at.position, f"{at} cannot take {left.kind} and {right.kind}. {advice}")
