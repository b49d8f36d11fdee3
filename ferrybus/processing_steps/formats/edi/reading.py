"""Reading the segments of EDIFACT and X12.

pydifact knows no repeats, and drops a cut-off segment and all before a second UNA. pyx12 reads only two
versions of X12. The syntax is small, so it is read here.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ferrybus.processing_steps.base import BadContent, File, StepError
from ferrybus.processing_steps.encoding.decoding import TextInput
from ferrybus.processing_steps.encoding.detection import detect
from ferrybus.processing_steps.formats.edi.syntax import (
    EDIFACT_ENCODINGS,
    ISA_WIDTHS,
    Field,
    Segment,
    Separators,
    edifact_separators,
    x12_separators,
)
from ferrybus.processing_steps.formats.limits import MAX_RECORD, record_too_long, shown
from ferrybus.processing_steps.formats.text import head_of, marked_codec, open_text

TAG = re.compile("[A-Z][A-Z0-9]{1,2}")
_PADDING = " \t\r\n\x1a"
_RELEASED = 0xD800  # a released separator waits as a surrogate, which no decoded text holds


class Interchanges(NamedTuple):
    standard: str
    layout: dict[str, str]  # what it takes to write the same separators again
    segments: Iterator[Segment]


def read_edifact(file: File, encoding: str | None) -> Interchanges:
    start = head_of(file)
    named = re.search(rb"UNB.(UNO[A-Z])", start)
    stated = EDIFACT_ENCODINGS.get(named[1].decode()) if named else None
    if stated and not (encoding or file.encoding or marked_codec(start)):
        try:
            encoding, _ = detect(file, [stated, "utf-8"])  # many write UTF-8, whatever UNB says
        except BadContent:
            encoding = stated  # reading it will name the place
        except StepError:
            raise StepError(
                f"UNB says that the file is in {stated}, but it may be UTF-8. Set 'encoding'."
            ) from None
    text = open_text(file, encoding)
    head = next(text.pieces())[:4096].lstrip(_PADDING)
    if not head.startswith(("UNA", "UNB", "UNH")):
        raise BadContent(
            f"this is not EDIFACT: it begins with {shown(head[:10])}, and not with UNA, UNB or UNH."
        )
    una = head[3:9] if head.startswith("UNA") else "\x1f\x1d.  \x1c" if head.startswith("UNB\x1d") else None
    version = re.search(r"UNB.[A-Z]{4}.([0-9])", head[:40].replace("\r", "").replace("\n", ""))
    separators = edifact_separators(una, version[1] if version else "")
    advice = f"UNA{una}" if head.startswith("UNA") else ""
    return Interchanges("edifact", {"una": una} if una else {}, _segments(text, separators, advice))


def read_x12(file: File, encoding: str | None) -> Interchanges:
    text = open_text(file, encoding)
    head = next(text.pieces())[:4096].lstrip(_PADDING)
    if not head.startswith("ISA") or len(head) < 4:
        raise BadContent(f"this is not X12: it begins with {shown(head[:10])}, and not with ISA.")
    element = head[3]
    *fields, rest = head.split(element, len(ISA_WIDTHS))[1:]
    # A line break after ISA16 ends the segment, unless the file is merely wrapped there.
    end = re.match(r"[\r\n]*(.)(?:[\r\n]*([^\w\s])|\r?(\n)|(.))", rest, re.S)
    if len(fields) < len(ISA_WIDTHS) - 1 or not end:
        raise BadContent("segment 1 (ISA) does not have its 16 elements. The file may be cut short.")
    segment = end[2] or end[3] or end[4]
    fields = [re.sub("[\r\n]", "", field) for field in fields]
    separators = x12_separators([*fields, end[1]], element, segment)
    return Interchanges("x12", {"element": element, "segment": segment}, _segments(text, separators, ""))


def _segments(text: TextInput, separators: Separators, advice: str) -> Iterator[Segment]:
    """`advice` is the file's UNA, which may stand before each interchange."""
    _, element, component, repetition, _ = separators
    restore = {_RELEASED + index: char for index, char in enumerate(separators) if char}
    for number, raw in enumerate(_raw_segments(text, separators, advice), start=1):
        tag, *values = raw.split(element)
        if not TAG.fullmatch(tag):
            raise BadContent(
                f"segment {number} begins with {shown(tag.translate(restore))}, which is no tag. A value before it may "
                "hold a separator, or a second interchange may have other separators than the first."
            )
        fields: list[Field]
        if tag == "ISA":  # which holds the separators themselves
            if (
                len(values) != len(ISA_WIDTHS)
                or values[-1] != component
                or repetition not in (values[10], "")
            ):
                raise BadContent(
                    f"segment {number} (ISA) lacks elements, or has other separators than the first."
                )
            fields = [[[value]] for value in values]
        elif repetition and repetition in raw:
            fields = [[each.split(component) for each in value.split(repetition)] for value in values]
        else:
            fields = [[value.split(component)] for value in values]
        if not raw.isascii():
            fields = [[[part.translate(restore) for part in each] for each in field] for field in fields]
        yield Segment(tag, fields)


def _raw_segments(text: TextInput, separators: Separators, advice: str) -> Iterator[str]:
    """Line breaks are no part of the data, so that a file may be wrapped anywhere."""
    breaks = [char for char in "\r\n" if char not in separators]
    waiting = {char: chr(_RELEASED + index) for index, char in enumerate(separators) if char}
    # Before a space, a letter or a digit it releases nothing, so it is data, as in M?ller.
    released = re.compile(rf"{re.escape(separators.release)}([^\w ]|_)")

    def prepared(piece: str) -> str:
        for char in breaks:
            piece = piece.replace(char, "")
        return (
            released.sub(lambda found: waiting.get(found[1], found[1]), piece)
            if separators.release
            else piece
        )

    advice = prepared(advice).removesuffix(separators.segment)
    held, number = "", 0
    for piece in text.pieces():
        *whole, held = prepared(held + piece).split(separators.segment)
        number += len(whole)
        if len(held) > MAX_RECORD:
            raise record_too_long(f"segment {number + 1}")
        yield from (raw for each in whole if (raw := each.lstrip(_PADDING)) and raw != advice)
    if held := held.strip(_PADDING):
        if separators.segment not in "\r\n":
            raise BadContent(f"the file ends within a segment, {shown(held)}. It may be cut short.")
        yield held
