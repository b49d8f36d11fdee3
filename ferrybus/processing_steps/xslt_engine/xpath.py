"""Finding the calls, variables and prefixes in XPath 1.0 text. Its syntax is left to libxml2."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_NAME = r"[^\W\d][\w.\-\u00b7\u0300-\u036f]*"
_TOKEN = re.compile(
    rf"""(?P<literal>"[^"]*"|'[^']*')|(?P<number>\d+\.?\d*|\.\d+)|\$(?P<variable>{_NAME}(?::{_NAME})?)"""
    rf"|(?P<name>{_NAME}(?::(?:{_NAME}|\*))?)(?P<call>\s*\()?|(?P<sign>\S)"
)
_TEMPLATE_PART = re.compile(r"""\{\{|\}\}|\{((?:"[^"]*"|'[^']*'|[^"'}])*+)\}|[{}]""")
_OPERATORS = ("and", "or", "div", "mod")


@dataclass
class Call:
    name: str
    arguments: list[str] = field(default_factory=list)

    def literal(self) -> str | None:
        """The text of the only argument, if that is a plain string."""
        token = _TOKEN.fullmatch(self.arguments[0]) if len(self.arguments) == 1 else None
        return token["literal"][1:-1] if token and token["literal"] else None


@dataclass
class Uses:
    calls: list[Call] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # of elements, attributes and axes


def uses_in(expression: str) -> Uses:
    uses = Uses()
    brackets: list[tuple[Call | None, int]] = []  # each with the start of its current argument
    after_operand = False
    for token in _TOKEN.finditer(expression):
        name, sign = token["name"], token["sign"]
        is_operator = after_operand and (name in _OPERATORS or sign == "*")
        if token["variable"]:
            uses.variables.append(token["variable"])
        elif token["call"] and not is_operator:
            uses.calls.append(Call(name))
            brackets.append((uses.calls[-1], token.end()))
        elif token["call"] or sign in ("(", "["):
            brackets.append((None, token.end()))
        elif name and not is_operator:
            uses.names.append(name)
        elif sign in (",", ")", "]") and brackets:
            call, start = brackets.pop()
            if call and (argument := expression[start : token.start()].strip()):
                call.arguments.append(argument)
            if sign == ",":
                brackets.append((call, token.end()))
        after_operand = not (is_operator or token["call"]) and sign in (None, ")", "]", ".", "*")
    return uses


def expressions_in_template(text: str) -> Iterator[str]:
    """The expressions in braces within an attribute's value. Raises ValueError for a stray brace."""
    for part in _TEMPLATE_PART.finditer(text):
        if part[1] is not None:
            yield part[1]
        elif len(part[0]) == 1:
            raise ValueError(f"a '{part[0]}' has no partner. Double it to write the brace itself.")
