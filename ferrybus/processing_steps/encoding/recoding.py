"""Writing text in an encoding that may lack some of its characters."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Iterator

from ferrybus.processing_steps.encoding.charsets import can_encode

_ACCENT = "[\u0300-\u036f\u3099\u309a]"
_ANY_ACCENT = re.compile(_ACCENT)
_MOST_ACCENTS = 8  # on one letter
_ACCENTED = re.compile(f".{_ACCENT}{{1,{_MOST_ACCENTS}}}")
_LAST_LETTER = re.compile(f".{_ACCENT}*\\Z", re.S)


class TextOutput:
    """One file's encoder. A letter with a separate accent, as macOS writes it, is joined if it has to be."""

    def __init__(self, codec: str, replacement: str | None) -> None:
        self._codec = codec
        self._replacement = replacement
        self._encoder = codecs.getincrementalencoder(codec)()
        self._lacking: set[str] = set()
        self.replaced = 0

    def encode(self, pieces: Iterable[str]) -> Iterator[bytes]:
        """Raises UnicodeEncodeError for a character that is lacking, unless there is a replacement."""
        held = ""  # the last letter, whose accent may come with the next piece
        for piece in pieces:
            text = held + piece
            last = _LAST_LETTER.search(text[-_MOST_ACCENTS - 1 :])
            held = last[0] if last else ""
            yield self._encode(text.removesuffix(held))
        yield self._encode(held) + self._encoder.encode("", final=True)

    def find_lacking(self, text: str, char: str) -> int:
        """Like `text.find`, but passes over accents that can be joined to their letters."""
        return _ACCENTED.sub(
            lambda letter: letter[0] if self._joined(letter) == letter[0] else " " * len(letter[0]), text
        ).find(char)

    def _encode(self, text: str) -> bytes:
        state = self._encoder.getstate()
        try:
            return self._encoder.encode(text)
        except UnicodeEncodeError:
            self._encoder.setstate(state)
        if _ANY_ACCENT.search(text):
            text = _ACCENTED.sub(self._joined, text)
        while self._replacement is not None:
            try:
                return self._encode_replacing(text, self._replacement)
            except UnicodeEncodeError:
                self._encoder.setstate(state)
                lacking = {char for char in set(text) if not can_encode(char, self._codec)}
                if lacking <= self._lacking:
                    raise
                self._lacking |= lacking
        return self._encoder.encode(text)

    def _encode_replacing(self, text: str, replacement: str) -> bytes:
        count = 0
        if self._lacking:
            any_lacking = f"[{re.escape(''.join(sorted(self._lacking)))}]"
            text, count = re.subn(any_lacking, replacement.replace("\\", "\\\\"), text)
        encoded = self._encoder.encode(text)
        self.replaced += count
        return encoded

    def _joined(self, letter: re.Match[str]) -> str:
        joined = unicodedata.normalize("NFC", letter[0])
        return (
            joined
            if can_encode(joined, self._codec) and not can_encode(letter[0], self._codec)
            else letter[0]
        )
