"""Finding where functions are named in XPath 3.1 text. Its syntax is left to Saxon."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_NAME = r"[^\W\d][\w.\-\u00b7\u0300-\u036f]*+"
_STRING = r"""(?:"[^"]*")++|(?:'[^']*')++"""
_TOKEN = re.compile(
    rf"{_STRING}|\(:|[{{}}]|(?P<not_a_call>[$?@]\s*)?(?P<name>(?:Q\{{[^{{}}]*\}}|{_NAME}:)?{_NAME})"
)
_COMMENT_MARK = re.compile(r"\(:|:\)")
_CALL = re.compile(rf"\(\s*(?:(?P<literal>{_STRING})\s*(?P<then>[,)]))?|#")
_SPACE = re.compile(r"\s*")
_TEMPLATE_MARK = re.compile(r"\{\{|\{")


@dataclass(frozen=True)
class Call:
    name: str
    start: int
    literal: str | None  # the first argument, if it is a plain string
    has_more_arguments: bool


def calls_in(text: str, *, is_template: bool) -> list[Call]:
    """A template is text with expressions in braces."""
    calls: list[Call] = []
    if not is_template:
        _scan(text, 0, calls)
        return calls
    position = 0
    while mark := _TEMPLATE_MARK.search(text, position):
        position = _scan(text, mark.end(), calls) if mark[0] == "{" else mark.end()
    return calls


def _scan(text: str, position: int, calls: list[Call]) -> int:
    """Returns the position after the brace that ends the expression."""
    depth = 0
    while token := _TOKEN.search(text, position):
        position = _after_comments(text, token.start()) if token[0] == "(:" else token.end()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth < 0:
            return position
        if token["name"] and not token["not_a_call"]:
            calls += _call_at(text, token)
    return len(text)


def _call_at(text: str, token: re.Match[str]) -> Iterator[Call]:
    if call := _CALL.match(text, _after_comments(text, token.end())):
        quoted = call["literal"]
        is_after_arrow = text[max(0, token.start() - 200) : token.start()].rstrip().endswith("=>")
        literal = quoted[1:-1].replace(quoted[0] * 2, quoted[0]) if quoted and not is_after_arrow else None
        yield Call(token["name"], token.start(), literal, call["then"] == ",")


def _after_comments(text: str, position: int) -> int:
    while (space := _SPACE.match(text, position)) and text.startswith("(:", position := space.end()):
        depth = 0
        for mark in _COMMENT_MARK.finditer(text, position):
            depth += 1 if mark[0] == "(:" else -1
            if not depth:
                position = mark.end()
                break
        else:
            return len(text)
    return position
