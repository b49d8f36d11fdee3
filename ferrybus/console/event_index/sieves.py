"""The part of a filter that the index can test. A sieve never holds back an event that the filter takes."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from ferrybus.bus.filters import values
from ferrybus.bus.filters.narrowing import comparison, conjuncts, field_of, header_of
from ferrybus.bus.filters.terms import Term
from ferrybus.bus.sqlite.file import microseconds
from ferrybus.console.event_index import columns
from ferrybus.console.event_index.columns import EDGE, END, Mask, as_mask, raw
from ferrybus.console.event_index.file import Segment

_CASES = {
    **dict.fromkeys(("tolower", "tolowerinvariant"), values.lower),
    **dict.fromkeys(("toupper", "toupperinvariant"), values.upper),
}
_ENDS = {  # whether the text must be at the start, and at the end
    "contains": (False, False),
    "startswith": (True, False),
    "endswith": (False, True),
    **dict.fromkeys(("=", "equals"), (True, True)),
}
_MOST_PHRASES = 3
_TIME, _KIND, _WHOLE_HEADER, _PHRASES, _HEADER, _MESSAGE = range(6)


class Sieve(NamedTuple):
    cost: int  # the cheapest go first
    passing: Callable[[Segment, Mask], Mask]  # need be right only for the events that it is given


_NOTHING = Sieve(_TIME, lambda segment, among: 0)


def sieve_for(term: Term) -> Sieve | None:
    """None if every event would pass. Times such as DateTime.Now are those of this moment."""
    return _all_of([sieve for each in conjuncts(term) for sieve in _sieves(each)])


def _sieves(term: Term) -> list[Sieve]:
    """An event must pass them all."""
    if term.fields and term.fields <= columns.KIND_FIELDS:
        return [_of_kind(term)]
    if term.key == "or":
        return _any_of([sieve_for(part) for part in term.parts])
    if term.key == "in":
        subject, *choices = term.parts
        return _any_of([_all_of(_of_text("=", subject, each.value)) for each in choices])
    if not (compared := comparison(term)):
        return []
    key, subject, value = compared
    if key == "containskey":
        return [_holding(_HEADER, columns.HEADER + value, EDGE, folded=False)]
    if field_of(subject) == "TimeGenerated" and key in ("<", "<=", ">", ">="):
        return [_of_time(microseconds(value), is_end=key.startswith("<"))]
    return _of_text(key, subject, value)


def _all_of(sieves: Sequence[Sieve]) -> Sieve | None:
    ordered = sorted(sieves, key=lambda each: each.cost)

    def passing(segment: Segment, among: Mask) -> Mask:
        for each in ordered:
            if not (among := among & each.passing(segment, among)):
                break
        return among

    return Sieve(ordered[-1].cost, passing) if ordered else None


def _any_of(choices: Sequence[Sieve | None]) -> list[Sieve]:
    sieves = [each for each in choices if each]

    def passing(segment: Segment, among: Mask) -> Mask:
        mask = 0
        for each in sieves:
            mask |= each.passing(segment, among)
        return mask

    return [Sieve(max(each.cost for each in sieves), passing)] if len(sieves) == len(choices) else []


def _of_kind(term: Term) -> Sieve:
    @cache
    def takes(kind: bytes) -> bool:
        return bool(term.evaluate(columns.example_of(kind)))

    def passing(segment: Segment, among: Mask) -> Mask:
        kinds = segment.column(columns.KIND)
        taken = bytes([0, *map(takes, kinds.distinct())])
        return kinds.having(taken) if any(taken) else 0

    return Sieve(_KIND, passing)


def _of_time(bound: int, *, is_end: bool) -> Sieve:
    is_within = bound.__ge__ if is_end else bound.__le__

    def passing(segment: Segment, among: Mask) -> Mask:
        if is_within(segment.earliest) == is_within(segment.latest):
            return among if is_within(segment.latest) else 0
        return as_mask(map(is_within, segment.column(columns.TIMES).numbers()))

    return Sieve(_TIME, passing)


def _of_text(key: str, subject: Term, text: object) -> list[Sieve]:
    if key not in _ENDS or not isinstance(text, str) or not text:  # an empty one also matches what is absent
        return []
    if folded := subject.key in _CASES:
        if _CASES[subject.key](text) != text:
            return [_NOTHING]  # such as ToLower().Contains("A")
        subject, text = subject.parts[0], columns.fold(text)
    at_start, at_end = _ENDS[key]
    part = EDGE * at_start + raw(text) + EDGE * at_end
    if (header := header_of(subject)) is not None:
        return [
            _holding(
                _WHOLE_HEADER if at_start and at_end else _HEADER,
                columns.HEADER + header,
                part,
                folded=folded,
            )
        ]
    if field_of(subject) != "Message":
        return []
    phrases = columns.phrases_of(END * at_start + text + END * at_end)
    phrases = sorted(filter(None, (each.strip(" ") for each in phrases)), key=len, reverse=True)[
        :_MOST_PHRASES
    ]
    return [
        *(_holding(_PHRASES, columns.PHRASES, raw(phrase), folded=folded) for phrase in phrases),
        _holding(_MESSAGE, columns.MESSAGE, part, folded=folded),
    ]


def _holding(cost: int, name: str, part: bytes, *, folded: bool) -> Sieve:
    return Sieve(cost, lambda segment, among: segment.column(name, folded=folded).holding(part, among))
