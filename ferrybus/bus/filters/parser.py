"""The grammar, by recursive descent."""

from collections.abc import Iterator
from contextlib import contextmanager

from ferrybus.bus.filters import members, operators
from ferrybus.bus.filters.fields import FIELDS
from ferrybus.bus.filters.terms import MAX_DEPTH, MAX_WHOLE, Kind, Term, constant, in_range, too_deep
from ferrybus.bus.filters.tokens import FilterError, Token, tokenize
from ferrybus.foundation.errors import suggest

_LOOSEST_FIRST = (
    ("or",),
    ("and",),
    ("=", "!=", "<", "<=", ">", ">=", "in"),
    ("+", "-", "&"),
    ("*", "/", "%"),
)
_BINDING = {key: strength for strength, keys in enumerate(_LOOSEST_FIRST, 1) for key in keys}
_FIELDS = {
    name.lower(): Term(field.kind, field.read, fields=frozenset([name])) for name, field in FIELDS.items()
}
_CLASSES = {name.lower(): name for name in members.CLASSES}
_KEYWORDS = {
    "true": constant(Kind.TRUTH, True),
    "false": constant(Kind.TRUTH, False),
    "null": constant(Kind.NULL, None),
}
_FROM_OTHER_LANGUAGES = {
    **dict.fromkeys(("like", "contains", "matches"), 'Write Message.Contains("text").'),
    "is": "Write = or !=.",
    "not": "Put it first: Not (EventID In (1, 2)).",
    "between": "Write EventID >= 1 And EventID <= 5.",
}


def parse(text: str) -> Term:
    parser = _Parser(tokenize(text))
    first = parser.next
    if first.kind == "end":
        return _KEYWORDS["true"]
    term = parser.expression()
    parser.expect("", "an operator")
    operators.require_condition(first.position, term, "the filter")
    return term


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._waiting = tokens[::-1]
        self._nesting = 0

    @property
    def next(self) -> Token:
        return self._waiting[-1]

    def expect(self, key: str, wanted: str) -> None:
        if self.next.key != key:
            advice = (
                f"Add the {key}." if key and self.next.kind == "end" else "Join conditions with And or Or."
            )
            if self.next.key in (")", "]"):
                advice = "Check that the brackets pair up."
            raise self._unexpected(wanted, _FROM_OTHER_LANGUAGES.get(self.next.key, advice))
        self._take()

    def expression(self) -> Term:
        with self._nested():
            term = self._binary(1)
            if mark := self._accept("?"):
                yes = self.expression()
                self.expect(":", "':'")
                return operators.conditional(mark, term, yes, self.expression())
            return term

    def _binary(self, weakest: int) -> Term:
        start, left = self.next, self._unary()
        while (strength := _BINDING.get(self.next.key, 0)) >= weakest:
            if self.next.key in ("and", "or"):
                left = self._logical(start, left, strength)
            elif mark := self._accept("in"):
                left = operators.membership(mark, left, self._arguments())
            else:
                left = operators.binary(self._take(), left, self._binary(strength + 1))
        return left

    def _logical(self, start: Token, first: Term, strength: int) -> Term:
        mark, operands = self.next, [first]
        while True:
            operators.require_condition(start.position, operands[-1], f"each side of {mark}")
            if not self._accept(mark.key):
                return operators.logical(mark, operands)
            start = self.next
            operands.append(self._binary(strength + 1))

    def _unary(self) -> Term:
        if mark := self._accept("-") or self._accept("not"):
            with self._nested():
                return operators.unary(mark, self._unary())
        term = self._primary()
        while True:
            if self._accept("."):
                term = members.member(self._name(), term, self._arguments())
            elif mark := self._accept("["):
                key = self.expression()
                self.expect("]", "']'")
                term = members.element(mark, term, key)
            else:
                return term

    def _primary(self) -> Term:
        if self._accept("("):
            term = self.expression()
            self.expect(")", "')' or an operator")
            return term
        if self.next.kind in ("symbol", "end") or self.next.key in _BINDING:
            raise self._unexpected("a field or a value", 'A condition looks like Source = "x".')
        token = self._take()
        if token.kind == "text":
            quote = token.text[0]
            return constant(Kind.TEXT, token.text[1:-1].replace(quote * 2, quote))
        return _number(token) if token.kind == "number" else self._named(token)

    def _named(self, token: Token) -> Term:
        if token.key == "it" and self._accept("."):  # Dynamic LINQ's name for the event
            token = self._name()
        elif token.key == "new" and self.next.key in _CLASSES:
            token = self._take()
        if term := _FIELDS.get(token.key) or _KEYWORDS.get(token.key):
            return term
        if token.key == "iif":
            arguments = self._arguments()
            if len(arguments) != 3:
                raise FilterError(token.position, "iif takes three arguments. Write iif(condition, a, b).")
            return operators.conditional(token, *arguments)
        if class_name := _CLASSES.get(token.key):
            if class_name in members.CONSTRUCTORS and self.next.key == "(":
                return members.construct(token, self._arguments())
            if not self._accept("."):
                example = next(iter(members.CLASSES[class_name]))
                raise self._unexpected("a member", f"Write, for example, {class_name}.{example}.")
            return members.static_member(self._name(), class_name, self._arguments())
        advice = f'{suggest(token.text, FIELDS)} A text needs quotes: "{token.text[:40]}".'
        raise FilterError(token.position, f"there is no field {token}. {advice}")

    def _arguments(self) -> list[Term]:
        """Empty parentheses may be left out."""
        if not self._accept("(") or self._accept(")"):
            return []
        arguments = [self.expression()]
        while self._accept(","):
            arguments.append(self.expression())
        self.expect(")", "')' or ','")
        return arguments

    def _name(self) -> Token:
        if self.next.kind != "name":
            raise self._unexpected("a name after the dot", "Write, for example, Message.Length.")
        return self._take()

    def _take(self) -> Token:
        return self._waiting.pop()

    def _accept(self, key: str) -> Token | None:
        return self._take() if self.next.key == key else None

    def _unexpected(self, wanted: str, advice: str) -> FilterError:
        return FilterError(self.next.position, f"expected {wanted}, and found {self.next}. {advice}")

    @contextmanager
    def _nested(self) -> Iterator[None]:
        if self._nesting > MAX_DEPTH:
            raise too_deep(self.next)
        self._nesting += 1
        yield
        self._nesting -= 1


def _number(token: Token) -> Term:
    if not token.text.isdigit():
        if in_range(real := float(token.text)):
            return constant(Kind.REAL, real)
    elif len(digits := token.text.lstrip("0") or "0") < 20 and in_range(int(digits)):
        return constant(Kind.WHOLE, int(digits))
    raise FilterError(token.position, f"the number {token} is too large. Stay within {MAX_WHOLE:,}.")
