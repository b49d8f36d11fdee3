"""Turning a writer's text into bytes, or saying which value the target cannot hold."""

import re
from collections.abc import Iterable
from contextlib import suppress

from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.encoding.charsets import MARKS, character_name, find_charset
from ferrybus.processing_steps.encoding.recoding import TextOutput

Places = Iterable[tuple[str, str]]
"""Values, each after its place. They are read only if there is a fault, so pass a generator."""


class Encoder:
    def __init__(self, name: str = "utf-8", bom: bool | None = None) -> None:
        charset = find_charset(name)
        self._name, self.codec = name, charset.ordered
        self.mark = MARKS[self.codec] if (charset.marked if bom is None else bom) else b""
        self._output = TextOutput(self.codec, None)

    def encode(self, text: str, places: Places) -> bytes:
        with suppress(UnicodeEncodeError):
            return text.encode(self.codec)
        try:  # a letter and its separate accent may fit once they are joined
            return b"".join(self._output.encode([text]))
        except UnicodeEncodeError as error:
            char = error.object[error.start]
        problem = f"does not exist in {self._name}. Choose an 'encoding' that has it"
        raise _refusal(char, places, "is half of a character" if "\ud800" <= char <= "\udfff" else problem)


def forbid(characters: re.Pattern[str], text: str, places: Places, target: str) -> None:
    if found := characters.search(text):
        raise _refusal(found[0], places, f"cannot be written in {target}. Have it removed")


def _refusal(char: str, places: Places, problem: str) -> BadContent:
    place = next((place for place, value in places if char in value), "a name")
    return BadContent(f"{place}: {character_name(char)} {problem}.")
