"""Reading JSON and JSON Lines. Numbers stay as they are written, and a list is read one item at a time."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, StepContext
from ferrybus.processing_steps.encoding.decoding import TextInput
from ferrybus.processing_steps.formats.limits import (
    MAX_RECORD,
    record_too_long,
    require_fits_in_memory,
    shown,
    too_deep,
)
from ferrybus.processing_steps.formats.records import Bare, Document, Records, Value
from ferrybus.processing_steps.formats.settings import Reading
from ferrybus.processing_steps.formats.text import line_blocks, open_text

_MEMORY_FOR_A_BYTE = 20
_SPACE = re.compile(r"[ \t\r\n]*")
_AFTER_ITEM = re.compile(r"[ \t\r\n]*([,\]])[ \t\r\n]*")


class _Unsound(Exception):
    """Python's decoder lets this pass, and does not tell a hook where it is."""


def _object(pairs: list[tuple[str, Value]]) -> Value:
    found = dict(pairs)
    if len(found) < len(pairs):
        key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise _Unsound(f"an object has the key {shown(key)} twice")
    return found


def _constant(name: str) -> Value:
    raise _Unsound(f"{name} is not JSON")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_float=Bare, parse_int=Bare, parse_constant=_constant
)
_FAULTS = (json.JSONDecodeError, _Unsound, RecursionError)


@contextmanager
def read_json(file: File, settings: Reading, context: StepContext) -> Iterator[Records | Document]:
    text = open_text(file, settings.encoding)
    if next(text.pieces()).lstrip().startswith("[") and not settings.record:
        yield Records(_items(text))
        return
    require_fits_in_memory(file.size, settings.max_document)
    with context.memory(file.size * _MEMORY_FOR_A_BYTE):
        value = _decode("".join(text.pieces()), 1)
        if not settings.record:
            yield Document(value)
            return
        for key in settings.record.split("."):
            if not isinstance(value, dict) or key not in value:
                raise BadContent(f"the file has no key '{settings.record}', which 'record' names.")
            value = value[key]
        yield Records(enumerate(value if isinstance(value, list) else [value], start=1), "record")


def read_jsonl(text: TextInput) -> Records:
    def read() -> Iterator[tuple[int, Value]]:
        for first, lines in line_blocks(text.pieces()):
            for number, line in enumerate(lines, first):
                if not line.isspace():
                    yield number, _decode(line.rstrip("\r\n"), number)

    return Records(read())


def _decode(text: str, line: int) -> Value:
    try:
        return _DECODER.decode(text)
    except _FAULTS as error:
        raise _explained(error, text, 0, line) from None


def _items(text: TextInput) -> Iterator[tuple[int, Value]]:
    pieces = text.pieces()
    held = next(pieces)
    at = held.index("[") + 1
    line, is_first, is_whole = 1 + held.count("\n", 0, at), True, False
    while True:
        start = _SPACE.match(held, at).end()  # type: ignore[union-attr]
        line += held.count("\n", at, start)
        at = start
        if is_first and held.startswith("]", at):
            at += 1
            break
        try:
            value, end = _DECODER.raw_decode(held, at)
            if not (after := _AFTER_ITEM.match(held, end)):
                raise json.JSONDecodeError("Expecting ',' or ']'", held, end)
        except _FAULTS as error:
            # The item may go on in the next piece, unless the fault lies well before the end of this one.
            may_go_on = isinstance(error, json.JSONDecodeError) and (
                error.msg.startswith("Unterminated") or len(held[error.pos :].strip()) < 20
            )
            if is_whole or not may_go_on:
                raise _explained(error, held, at, line) from None
            if len(held) - at > MAX_RECORD:
                raise record_too_long(f"line {line}") from None
            # Doubling it keeps a long item from being parsed again for every piece.
            more = list(islice(pieces, 1 + (len(held) - at) // CHUNK_SIZE))
            held, at, is_whole = "".join([held[at:], *more]), 0, not more
            continue
        if end - at > MAX_RECORD:
            raise record_too_long(f"line {line}")
        yield line, value
        line += held.count("\n", at, after.end())
        at, is_first = after.end(), False
        if after[1] == "]":
            break
    if held[at:].strip() or any(map(str.strip, pieces)):
        raise BadContent(
            f"line {line}: more follows the end of the list. If each line is a record, use jsonl."
        )


def _explained(error: Exception, text: str, start: int, line: int) -> Exception:
    """`line` is that of `start`, where the value begins."""
    if isinstance(error, RecursionError):
        return too_deep(f"line {line}")
    if isinstance(error, json.JSONDecodeError):
        line += text.count("\n", start, error.pos)
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        if cause == "Extra data":
            cause = "more follows the end of the value. If each line is a record, use jsonl"
        elif text.strip() == "[":
            cause = "a list begins, and does not end. If it goes on in the next line, use json"
        elif text.startswith(("//", "/*", "#"), error.pos):
            cause = "it has a comment"
        elif text.startswith(("]", "}"), error.pos) and text[: error.pos].rstrip()[-1:] in ("", ","):
            cause = "a comma follows the last item"
        elif cause.startswith("Unterminated") or not text[error.pos :].strip():
            cause = "it ends too soon. The file may be cut short"
        else:
            cause += f", at {shown(text[error.pos : error.pos + 20])}"
        return BadContent(f"line {line}: this is not valid JSON: {cause}.")
    line += text.count("\n", start, _place_of_unsound(text, start))
    return BadContent(f"line {line}: {error}.")


def _place_of_unsound(text: str, start: int) -> int:
    """The first repeated key or NaN. The text is valid up to there, so its tokens are easy to follow."""
    keys: list[set[str]] = []
    for token in re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[{}NI]').finditer(text, start):
        if token[0] == "{":
            keys.append(set())
        elif token[0] == "}":
            keys.pop()
        elif not token[1] or (token[2] and json.loads(token[1]) in keys[-1]):
            return token.start()
        elif token[2]:
            keys[-1].add(json.loads(token[1]))
    return start
