"""Telling a person how two files differ, in a few lines and in bounded memory."""

import codecs
import difflib
import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

from ferrybus.foundation.globs import composed
from ferrybus.foundation.text import count
from ferrybus.processing_steps import File
from ferrybus.processing_steps.encoding.declarations import declared_names

_WINDOW = 512 * 1024  # of each file, around the first difference
_LINES_COMPARED = 500  # difflib needs quadratic time
_LINES_SHOWN = 40
_WIDTH = 160
_CONTEXT = 2
_LINE_END = re.compile("\r\n|[\n\r\x85]")
_LINE_ENDS = {"\r\n": "CRLF", "\n": "LF", "\r": "CR", "\x85": "NEL"}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_BY_AN_EDITOR = "If an editor has changed the expected file, write it again with --update."
_BY_GIT = (
    "If git or an editor has changed them, mark the samples '-text' in .gitattributes, and restore them."
)


def first_difference(one: File, other: File) -> int | None:
    """Its offset. None if they are equal."""
    offset = 0
    for ours, theirs in zip_longest(one.chunks(), other.chunks(), fillvalue=b""):
        if ours != theirs:
            return offset + _common_length(ours, theirs)
        offset += len(ours)
    return None


def describe_difference(expected: File, actual: File, offset: int) -> list[str]:
    """`actual.encoding` is that in which a step wrote it, if one did."""
    start = max(0, offset - _WINDOW // 2) // 4 * 4
    is_whole = not start and max(expected.size, actual.size) <= _WINDOW
    wanted, got = _read(expected, start, _WINDOW), _read(actual, start, _WINDOW)
    codec = _codec_of(actual, actual.encoding)
    own_codec = _codec_of(expected, actual.encoding)
    texts = _decoded(wanted, own_codec), _decoded(got, codec)
    if any("\0" in each for each in texts):
        return list(_as_bytes(expected, actual, offset))
    # As it should be, or as an editor would save it.
    for each in (own_codec, "utf-8", "cp1252") if is_whole else ():
        if invisible := list(_invisible(_decoded(wanted, each), texts[1], each, codec)):
            return invisible
    where = [f"first at byte {offset:,}; lines are counted from byte {start:,}"] if start else []
    return [*where, *_as_lines(*texts)] if texts[0] != texts[1] else list(_as_bytes(expected, actual, offset))


def _decoded(content: bytes, codec: str) -> str:
    return content.decode(codec, "surrogateescape" if codec == "utf-8" else "replace")


def _common_length(one: Sequence[object], other: Sequence[object]) -> int:
    unequal = (at for at, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs)
    return next(unequal, min(len(one), len(other)))


def _read(file: File, start: int, size: int) -> bytes:
    with file.open() as reader:
        reader.seek(start)
        return reader.read(size)


def _codec_of(file: File, known: str | None) -> str:
    """For showing it. The verdict rests on the bytes alone."""
    head = _read(file, 0, 1024)
    marked = [codec for mark, codec in _MARKS.items() if head.startswith(mark)]
    for name in filter(None, (*marked, known, *declared_names(head.decode("latin-1")))):
        try:
            head.decode(name, "replace")
        except (LookupError, ValueError):
            continue
        return codecs.lookup(name).name
    return "utf-8"


def _invisible(expected: str, actual: str, expected_codec: str, actual_codec: str) -> Iterator[str]:
    """Nothing if they differ in more than what an editor does not show."""
    plain = [_LINE_END.sub("\n", each.removeprefix("\ufeff")) for each in (expected, actual)]
    words = [each.rstrip("\n") for each in plain]
    if composed(words[0]) != composed(words[1]):
        return
    if words[0] != words[1]:
        yield "the text looks the same, but only one has its accents as separate characters (Unicode NFD)."
    ends = [
        " and ".join(sorted({_LINE_ENDS[end] for end in _LINE_END.findall(each)}))
        for each in (expected, actual)
    ]
    marks = ["with" if each.startswith("\ufeff") else "without" for each in (expected, actual)]
    last = [count(len(each) - len(each.rstrip("\n")), "line break") for each in plain]
    if expected_codec != actual_codec:
        yield f"the text is the same, but expected {expected_codec}, got {actual_codec}. {_BY_AN_EDITOR}"
    elif marks[0] != marks[1]:
        yield f"the text is the same, but expected it {marks[0]} a byte-order mark, got it {marks[1]}. {_BY_AN_EDITOR}"
    if all(ends) and ends[0] != ends[1]:
        yield f"the text is the same, but the line ends are not: expected {ends[0]}, got {ends[1]}. {_BY_GIT}"
    if last[0] != last[1]:
        yield f"the text is the same, but expected {last[0]} at its end, got {last[1]}. {_BY_AN_EDITOR}"


def _as_lines(*texts: str) -> Iterator[str]:
    expected, actual = (_LINE_END.split(each) for each in texts)
    if expected == actual:  # only some of the line ends differ
        expected, actual = (each.splitlines(keepends=True) for each in texts)
    if expected[-1:] == actual[-1:] == [""]:
        expected, actual = expected[:-1], actual[:-1]
    unit = "line"
    if any(len(line) > _WIDTH and "><" in line for line in (*expected, *actual)):
        expected, actual = (re.split(r"(?<=>)(?=<)|\n", "\n".join(each)) for each in (expected, actual))
        unit = "tag"
    same = _common_length(expected, actual)
    first = max(0, same - _CONTEXT)
    expected, actual = (each[first : first + _LINES_COMPARED] for each in (expected, actual))
    column = _common_length(*("".join(each[same - first :][:1]) for each in (expected, actual)))
    yield f"from {unit} {same + 1:,} (- expected, + got):"
    lines = islice(difflib.unified_diff(expected, actual, n=_CONTEXT, lineterm=""), 3, None)
    for line in islice(lines, _LINES_SHOWN):
        yield "..." if line.startswith("@@") else f"{line[0]} {_around(line[1:], column, line[0])}"
    if next(lines, None) is not None:
        yield "... and more"


def _around(line: str, column: int, sign: str) -> str:
    """The part of a long line in which the first difference lies. Spaces at the end of a changed one are shown."""
    start = max(0, min(column - _WIDTH // 2, len(line) - _WIDTH))
    part = line[start : start + _WIDTH]
    if len(line) > start + _WIDTH:
        part += "..."
    elif sign != " " and part.endswith(" "):
        part += "<end of line>"
    return f"...{part}" if start else part


def _as_bytes(expected: File, actual: File, offset: int) -> Iterator[str]:
    yield f"first at byte {offset:,}; expected {count(expected.size, 'byte')}, got {count(actual.size, 'byte')}:"
    for sign, file in (("-", expected), ("+", actual)):
        yield f"{sign} {_read(file, offset, 24).hex(' ') or '(the end of the file)'}"
