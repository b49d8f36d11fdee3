"""Finding the calls, variables and prefixes in XPath 1.0 text. Its syntax is left to libxml2."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.xslt_engine import vocabulary
from ferrybus.processing_steps.xslt_engine.sheet import EXSLT_FUNCTIONS, XSL, XSL_NAMESPACE, name_of

_NAME = r"[^\W\d][\w.\-\u00b7\u0300-\u036f]*"
_TOKEN = re.compile(
    rf"""(?P<literal>"[^"]*"|'[^']*')|(?P<number>\d+\.?\d*|\.\d+)|\$(?P<variable>{_NAME}(?::{_NAME})?)"""
    rf"|(?P<name>{_NAME}(?::(?:{_NAME}|\*))?)(?P<call>\s*\()?|(?P<sign>\S)"
)
_TEMPLATE_PART = re.compile(r"""\{\{|\}\}|\{((?:"[^"]*"|'[^']*'|[^"'}])*+)\}|[{}]""")
_DIGITS_KEPT = 15  # by libxml2, when it writes a number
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
    for token, is_operator in _tokens(expression):
        name, sign = token["name"], token["sign"]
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
    return uses


def _tokens(expression: str) -> Iterator[tuple[re.Match[str], bool]]:
    """Each with whether it is an operator, since `div` and `*` can also stand for elements."""
    after_operand = False
    for token in _TOKEN.finditer(expression):
        is_operator = after_operand and (token["name"] in _OPERATORS or token["sign"] == "*")
        yield token, is_operator
        after_operand = not (is_operator or token["call"]) and token["sign"] in (None, ")", "]", ".", "*")


def first_relative_name(expression: str) -> str | None:
    """A name that starts a path outside any predicate, so that its meaning depends on the context node."""
    depth, before = 0, ""
    for token, is_operator in _tokens(expression):
        if token["sign"] == "@":
            continue
        if token["name"] and not (token["call"] or is_operator or depth or before in ("/", ":")):
            return token["name"]
        depth, before = depth + (token[0] == "[") - (token[0] == "]"), token[0]
    return None


def numeric_operands(expression: str) -> list[tuple[int, int]]:
    """The spans that are read as numbers: beside <, >, <=, >= or an arithmetic sign, or in sum() and number()."""
    spans = []
    levels = [
        [0, False]
    ]  # for each open bracket: where its present operand starts, and whether that is a number

    def end_operand(at: int, *, is_number: bool = False) -> None:
        start, follows_sign = levels[-1]
        if (follows_sign or is_number) and expression[start:at].strip():
            spans.append((start, at))

    for token, is_operator in _tokens(expression):
        name, sign = token["name"], token["sign"]
        if sign == "=" and expression[token.start() - 1] in "<>!":
            levels[-1][0] = token.end()
        elif is_operator or sign in ("<", ">", "=", "!", "+", "-", ","):
            is_number = (sign or name) in ("<", ">", "+", "-", "*", "div", "mod")
            end_operand(token.start(), is_number=is_number)
            levels[-1] = [token.end("name") if name else token.end(), is_number]
        elif sign in (")", "]"):
            end_operand(token.start())
            levels.pop()
        if token["call"] or sign in ("(", "["):
            levels.append([token.end(), name in ("sum", "number")])
    end_operand(len(expression))
    return spans


@lru_cache(1024)
def split_at_names(expression: str) -> tuple[str, ...]:
    """Every second piece is a name without a prefix, of an element or an attribute."""
    pieces, end = list[str](), 0
    for token, is_operator in _tokens(expression):
        name, is_axis = token["name"], expression[token.end() :].lstrip().startswith("::")
        if name and not (":" in name or token["call"] or is_operator or is_axis):
            pieces += expression[end : token.start()], name
            end = token.end()
    return *pieces, expression[end:]


def expressions_in_template(text: str) -> Iterator[str]:
    """The expressions in braces within an attribute's value. Raises ValueError for a stray brace."""
    for part in _TEMPLATE_PART.finditer(text):
        if part[1] is not None:
            yield part[1]
        elif len(part[0]) == 1:
            raise ValueError(f"a '{part[0]}' has no partner. Double it to write the brace itself.")


def expressions_of(element: Element) -> Iterator[str]:
    """Those in the attributes of an element of an XSLT 1.0 sheet."""
    for _, text, is_template in _attributes_with_xpath(element):
        yield from filter(None, _TEMPLATE_PART.findall(text)) if is_template else [text]


def with_expressions_changed(element: Element, change: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    """The name and new text of each attribute that holds expressions."""

    def changed(part: re.Match[str]) -> str:
        return part[0] if part[1] is None else f"{{{change(part[1])}}}"

    for name, text, is_template in _attributes_with_xpath(element):
        yield name, _TEMPLATE_PART.sub(changed, text) if is_template else change(text)


def _attributes_with_xpath(element: Element) -> Iterator[tuple[str, str, bool]]:
    namespace, kind = name_of(element)
    for name, text in element.items():
        if namespace == XSL_NAMESPACE:
            if (kind, name) in vocabulary.EXPRESSIONS or (kind, name) in vocabulary.TEMPLATES:
                yield name, text, (kind, name) in vocabulary.TEMPLATES
        elif not name.startswith(XSL):
            yield name, text, (namespace, name) != (EXSLT_FUNCTIONS, "select")


def template_as_expression(text: str) -> str:
    """For a value template whose plain text has no quotes or braces."""
    parts = _TEMPLATE_PART.split(text)
    return f"concat({', '.join(part if index % 2 else repr(part) for index, part in enumerate(parts))}, '')"


def has_long_number(expression: str) -> bool:
    return with_long_numbers_as_doubles(expression) != expression


def with_long_numbers_as_doubles(expression: str) -> str:
    """In XPath 1.0 every number is a double. Later versions keep all digits of one without an exponent."""

    def marked(token: re.Match[str]) -> str:
        is_long = len((token["number"] or "").replace(".", "").strip("0")) > _DIGITS_KEPT
        return f"{token[0]}e0" if is_long else token[0]

    return _TOKEN.sub(marked, expression)
