"""Splitting a filter into its words, and pointing at one that is wrong."""

import re
from typing import NamedTuple

from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import printable

MAX_LENGTH = 10_000

_TOKEN = re.compile(
    r"""(?P<name>[^\W\d]\w*)
    | (?P<number>[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?)
    | (?P<text>"(?:[^"]|"")*+"|'(?:[^']|'')*+')
    | (?P<symbol>===|!==|=>|=<|=~|==|!=|<>|<=|>=|&&|\|\||[-+*/%&=<>!?:.,()\[\]])
    | (?P<space>[\s\u200b\ufeff]+)""",
    re.VERBOSE,
)
_SYNONYMS = {"==": "=", "<>": "!=", "&&": "and", "||": "or", "!": "not", "mod": "%"}
_SLIPS = {
    "===": "Write =.",
    "!==": "Write !=.",
    "=>": "Write >=.",
    "=<": "Write <=.",
    "=~": 'There are no patterns. Write Message.Contains("text").',
    "|": "Write Or, or ||.",
    ";": "Join conditions with And or Or, and end with nothing.",
    "\\": 'A backslash escapes nothing. Write plain quotes around a text, and "" for a quote inside it.',
    **dict.fromkeys("\u201c\u201d\u201e\u2018\u2019\u00ab\u00bb`\u00b4", 'Use straight quotes: "text".'),
    **dict.fromkeys("\u2013\u2014\u2212", "Use a plain hyphen: -."),
}


class FilterError(UsageError, ValueError):
    """`position` counts the filter's characters from 1."""

    def __init__(self, position: int, problem: str) -> None:
        super().__init__(position, problem)
        self.position = position
        self.problem = problem

    def __str__(self) -> str:
        return f"at character {self.position} of the filter: {self.problem}"


class Token(NamedTuple):
    kind: str  # name, number, text, symbol or end
    text: str
    position: int
    key: str  # in lower case, and the same for all spellings of an operator

    def __str__(self) -> str:
        return "the end" if self.kind == "end" else quoted(self.text)


def quoted(text: str) -> str:
    return f"'{printable(text[:40])}{'...' if len(text) > 40 else ''}'"


def tokenize(text: str) -> list[Token]:
    if len(text) > MAX_LENGTH:
        raise FilterError(
            MAX_LENGTH + 1,
            f"it has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "A list is shorter as EventID In (1, 2, 3).",
        )
    tokens, index = [], 0
    while index < len(text):
        found = _TOKEN.match(text, index)
        word = found[0] if found else text[index]
        if not found or word in _SLIPS:
            raise FilterError(index + 1, _problem(word, text))
        if found.lastgroup != "space":
            key = word.lower()
            tokens.append(Token(str(found.lastgroup), word, index + 1, _SYNONYMS.get(key, key)))
        index = found.end()
    return [*tokens, Token("end", "", len(text) + 1, "")]


def _problem(word: str, text: str) -> str:
    if word not in ('"', "'"):
        advice = _SLIPS.get(word, "Remove it, or put it in quotes if it is text.")
        return f"{quoted(word)} has no meaning here. {advice}"
    if f"\\{word}" in text:
        return f"this quote is never closed. A backslash escapes nothing: write {word * 2} for a quote in a text."
    return f"this quote is never closed. End the text with a straight {word}."
