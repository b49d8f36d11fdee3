"""Generated filters. The expected values are worked out here, by other means than the compiler's."""

from datetime import UTC, datetime
from fractions import Fraction
from math import trunc
from typing import Any, NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrybus.bus.events import Event
from ferrybus.bus.filters import FilterError, compile_filter, members
from ferrybus.bus.filters.fields import FIELDS

EVENT = Event(type="file.failed", message="aB a", headers={"h": "b"}, position=7)
ODD_EVENTS = [
    EVENT,
    Event(type="?", message="\udc80\0İß", time=datetime.max.replace(tzinfo=UTC)),
    Event(
        type="external.event", message="", data={"index": -(2**63) + 1}, time=datetime.min.replace(tzinfo=UTC)
    ),
]
VALUES = [
    *FIELDS,
    *["0", "-1", "12", "2027", "9223372036854775807", "0.5", "1e308", "true", "null", '""', '"Error"', "'1'"],
    *["DateTime.Now", "DateTime(9999,12,30)", "TimeSpan(1,2,3)", "TimeSpan.FromDays(999999999)"],
]
OPERATORS = ["+", "-", "*", "/", "%", "&", "=", "!=", "<", ">=", "And", "Or"]
METHODS = sorted({name for table in members.MEMBERS.values() for name in table})
FUNCTIONS = [f"{owner}.{name}" for owner, table in members.CLASSES.items() for name in table]
FUNCTIONS += ["iif", "DateTime", "TimeSpan", "-", "Not", "Index In"]
WORDS = [*VALUES, *OPERATORS, *METHODS, *FUNCTIONS, *"()[].,?:\"'\\", "it", "new", "in"]


def compiles(text):
    """Either outcome is fine, if it is a clean one."""
    try:
        matches = compile_filter(text)
    except FilterError as error:
        position, message = error.position, str(error)
    else:
        assert all(type(matches(event)) is bool for event in ODD_EVENTS)
        return True
    assert 1 <= position <= len(text) + 1
    assert message.isprintable()
    return False


@pytest.mark.slow
@given(st.text() | st.lists(st.sampled_from(WORDS) | st.text(max_size=2), max_size=12).map(" ".join))
def test_any_text_gives_a_filter_or_a_filter_error(text):
    compiles(text)


@given(st.randoms(use_true_random=True))
def test_whatever_passes_the_type_check_evaluates_without_raising(random):
    """Grows expressions from those that were accepted, which gets far deeper than chance would."""
    accepted = list(VALUES)
    for _ in range(20):
        a, b, c = random.choices(accepted, k=3)
        arguments = ", ".join([a, b, c][: random.randrange(4)])
        for text in (
            f"({a} {random.choice(OPERATORS)} {b})",
            f"({c}).{random.choice(METHODS)}({arguments})",
            f"({random.choice(FUNCTIONS)}({arguments}))",
            f"({a})[{b}]",
            f"(Index > 0 ? {a} : {b})",
        ):
            if compiles(f"{text} = {text}"):
                accepted.append(text)
    assert len(accepted) > len(VALUES)


class Sample(NamedTuple):
    text: str
    value: Any
    binding: int = 7

    def within(self, binding):
        """With only the parentheses that are needed, so that precedence is put to the test."""
        return self.text if self.binding >= binding else f"({self.text})"


def infix(left, symbol, right, binding, value):
    return Sample(f"{left.within(binding)} {symbol} {right.within(binding + 1)}", value, binding)


def choice(random, depth, make):
    test, yes, no = truth(random, depth), make(random, depth), make(random, depth)
    return Sample(f"{test.within(1)} ? {yes.text} : {no.text}", yes.value if test.value else no.value, 0)


def number(random, depth):
    if depth == 0:
        digit = random.randrange(10)
        return random.choice([Sample(str(digit), digit), Sample("INDEX", 7), Sample("errorlevel", 0)])
    symbol = random.choice(["+", "-", "*", "/", "%", "Mod", "negate", "length", "?"])
    if symbol == "?":
        return choice(random, depth - 1, number)
    if symbol == "length":
        owner = text(random, depth - 1)
        return Sample(f"{owner.within(7)}.Length", len(owner.value))
    left, right = number(random, depth - 1), number(random, random.randrange(depth))
    if symbol == "negate":
        return Sample(f"-{left.within(6)}", left.value and -left.value, 6)
    if symbol in ("/", "%", "Mod") and right.value == 0:
        right = Sample("ErrorLevel", 0)  # a fixed zero could be refused
    a, b, value = left.value, right.value, None
    if None not in (a, b) and symbol in "+-*":
        value = {"+": a + b, "-": a - b, "*": a * b}[symbol]
    elif a is not None and b:
        whole = trunc(Fraction(a, b))
        value = whole if symbol == "/" else int((Fraction(a, b) - whole) * b)
    return infix(left, symbol, right, 4 if symbol in "+-" else 5, value)


def text(random, depth):
    if depth == 0:
        value = "".join(random.choices('aB "\\', k=random.randrange(3)))
        literal = Sample('"' + value.replace('"', '""') + '"', value)
        return random.choice([literal, Sample("Message", "aB a"), Sample('Headers["h"]', "b")])
    left, count = text(random, depth - 1), number(random, random.randrange(depth))
    owner, start, length = left.within(7), random.randint(-2, 4), random.randint(-1, 4)
    kept = "".join(char for index, char in enumerate(left.value) if start <= index < start + length)
    return random.choice(
        [
            infix(
                left,
                random.choice("+&"),
                count,
                4,
                left.value + ("" if count.value is None else str(count.value)),
            ),
            Sample(f"{owner}.toupper()", left.value.upper()),
            Sample(f"{owner}.Trim()", left.value.strip()),
            Sample(f"{owner}.Substring({start}, {length})", kept),
        ]
    )


def truth(random, depth):
    if depth == 0:
        return random.choice([Sample("True", True), Sample("false", False)])
    symbol = random.choice(["And", "&&", "or", "||", "Not", "?", "Contains", "=", "<>", "<", ">="])
    if symbol == "?":
        return choice(random, depth - 1, truth)
    if symbol == "Contains":
        whole, part = text(random, depth - 1), text(random, 0)
        return Sample(f"{whole.within(7)}.Contains({part.text})", part.value in whole.value)
    if symbol in ("=", "<>"):
        make = random.choice([number, text, truth])
        left, right = make(random, depth - 1), make(random, depth - 1)
        return infix(left, symbol, right, 3, (left.value == right.value) == (symbol == "="))
    if symbol in ("<", ">="):
        left, right = number(random, depth - 1), number(random, depth - 1)
        known = None not in (left.value, right.value)
        return infix(left, symbol, right, 3, known and (left.value < right.value) == (symbol == "<"))
    left, right = truth(random, depth - 1), truth(random, depth - 1)
    if symbol == "Not":
        return Sample(f"Not {left.within(6)}", not left.value, 6)
    if symbol in ("And", "&&"):
        return infix(left, symbol, right, 2, left.value and right.value)
    return infix(left, symbol, right, 1, left.value or right.value)


@given(st.randoms(use_true_random=True))
def test_well_typed_expressions_have_the_expected_values(random):
    for depth in range(1, 5):
        condition, amount, words = truth(random, depth), number(random, depth), text(random, depth)
        assert compile_filter(condition.text)(EVENT) is condition.value, condition.text
        expected = "null" if amount.value is None else amount.value
        assert compile_filter(f"({amount.text}) = {expected}")(EVENT), amount.text
        assert compile_filter(f"({words.text}) = '{words.value}'")(EVENT), words.text
