"""Writing EDIFACT and X12 from the XML that `to_xml` describes. Importing this loads lxml."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.formats.edi.envelopes import Envelopes
from ferrybus.processing_steps.formats.edi.reading import TAG
from ferrybus.processing_steps.formats.edi.syntax import (
    EDIFACT_ENCODINGS,
    ISA_WIDTHS,
    Field,
    Segment,
    Separators,
    edifact_separators,
    x12_separators,
)
from ferrybus.processing_steps.formats.encoder import Encoder, forbid
from ferrybus.processing_steps.formats.limits import shown
from ferrybus.processing_steps.formats.settings import Writing
from ferrybus.processing_steps.formats.xml_names import unescaped

_POSITION = re.compile(r"(0[1-9]|[1-9][0-9]{1,2})(?:\.([1-9][0-9]{0,2}))?")
_WRAPPERS = ("interchange", "group", "message")
_ISA_CONTROL_NUMBER = 13


def xml_to_edi(root: Element, standard: str, settings: Writing) -> tuple[Encoder, Iterator[bytes]]:
    if _name(root) != standard:
        raise BadContent(
            f"the root must be '{standard}', not {shown(_name(root))}. Put the step 'xslt' first."
        )
    first = next((_segment(element) for element in _segment_elements(root)), Segment("", []))
    layout = {name: unescaped(value) for name, value in root.items()}
    if standard == "edifact":
        identifier = first.value(1) if first.tag == "UNB" else "UNOY"
        encoding = EDIFACT_ENCODINGS.get(identifier, "utf-8" if identifier in ("UNOW", "UNOY") else "ascii")
        separators = edifact_separators(layout.get("una"), first.value(1, 2) if first.tag == "UNB" else "")
        advice = f"UNA{layout['una']}" if layout.get("una") else ""
    else:
        element, segment = layout.get("element", "*"), layout.get("segment", "~")
        if first.tag != "ISA" or len(element) != 1 or len(segment) != 1:
            raise BadContent(
                "X12 must begin with ISA, and 'element' and 'segment' must be one character each."
            )
        separators = x12_separators([field[0][0] for field in first.fields], element, segment)
        encoding, advice = "ascii", ""
    encoder = Encoder(settings.encoding or encoding, bom=False)
    ending = "" if separators.segment in "\r\n" else settings.line_ending("")
    return encoder, _written(root, Envelopes(standard), separators, advice, ending, encoder)


def _written(
    root: Element, envelopes: Envelopes, separators: Separators, advice: str, ending: str, encoder: Encoder
) -> Iterator[bytes]:
    service = "".join(separators)
    releases = {ord(char): separators.release + char for char in service} if separators.release else {}
    forbidden = re.compile(f"[\r\n{'' if releases else re.escape(service)}]")
    for element in _segment_elements(root):
        segment = envelopes.add(_segment(element), fill_in=True)
        values = "".join(part for field in segment.fields for each in field for part in each)
        place = [(f"line {element.sourceline}, segment {segment.tag}", values)]
        if segment.tag == "ISA":
            isa = [field[0][0] for field in segment.fields]
            if x12_separators(isa, separators.element, separators.segment) != separators:
                raise BadContent(f"{place[0][0]}: it has other separators than the first ISA.")
            values = "".join(isa[:10] + isa[11:15])
        forbid(forbidden, values, place, "a value of this interchange")
        if not separators.repetition and any(len(field) > 1 for field in segment.fields):
            raise BadContent(
                f"{place[0][0]}: an element is repeated or out of order, and this version has no repeats."
            )
        fields = [
            separators.repetition.join(
                [separators.component.join([part.translate(releases) for part in each]) for each in field]
            )
            for field in segment.fields
        ]
        text = separators.element.join([segment.tag, *fields]) + separators.segment + ending
        if advice and (segment.tag == "UNB" or envelopes.number == 1):
            text = advice + ending + text
        yield encoder.encode(text, place)
    envelopes.finish()


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


@lru_cache(4096)
def _position(tag: str, child_tag: str) -> tuple[int, int]:
    """Of the element and of its component, or zeros if the name is not one of this segment's."""
    name = child_tag.rpartition("}")[2]
    found = _POSITION.fullmatch(name, len(tag)) if name.startswith(tag) else None
    return (int(found[1]), int(found[2] or 1)) if found else (0, 0)


def _segment_elements(parent: Element, depth: int = 0) -> Iterator[Element]:
    _require_no_text(parent)
    for element in parent:
        if _name(element) in _WRAPPERS and depth < len(_WRAPPERS):
            yield from _segment_elements(element, depth + 1)
        else:
            yield element


def _require_no_text(element: Element) -> None:
    if "".join([element.text or "", *[child.tail or "" for child in element]]).strip():
        raise BadContent(f"line {element.sourceline}: {shown(_name(element))} has text outside its elements.")


def _segment(element: Element) -> Segment:
    tag = _name(element)
    if not TAG.fullmatch(tag) or element.keys():
        raise BadContent(
            f"line {element.sourceline}: {shown(tag)} is not a segment such as <NAD>, without attributes."
        )
    _require_no_text(element)
    fields: list[Field] = []
    for child in element:
        position, component = _position(tag, str(child.tag))
        if not position or position < len(fields) or len(child) or child.keys():
            raise BadContent(
                f"line {child.sourceline}: {shown(_name(child))} does not belong here. "
                f"{tag} holds texts named like {tag}01 and {tag}01.2, in rising order."
            )
        if position > len(fields):
            while position > len(fields) + 1:
                fields.append([[""]])
            fields.append([[]])
        elif component <= len(fields[-1][-1]):
            fields[-1].append([])
        components = fields[-1][-1]
        components += [""] * (component - len(components) - 1) + [child.text or ""]
    return _padded_isa(Segment(tag, fields), element) if tag == "ISA" else _trimmed(Segment(tag, fields))


def _trimmed(segment: Segment) -> Segment:
    """Both standards forbid separators after the last value."""
    for field in segment.fields:
        for components in field:
            while len(components) > 1 and not components[-1]:
                components.pop()
    while segment.fields and segment.fields[-1] == [[""]]:
        segment.fields.pop()
    return segment


def _padded_isa(segment: Segment, element: Element) -> Segment:
    values = [unescaped(field[0][0]) for field in segment.fields if len(field) == len(field[0]) == 1]
    if not len(values) == len(segment.fields) == len(ISA_WIDTHS):
        raise BadContent(
            f"line {element.sourceline}: ISA must end with ISA16, and has no components or repeats."
        )
    fields = []
    for position, (value, width) in enumerate(zip(values, ISA_WIDTHS, strict=True), start=1):
        if len(value.rstrip(" ")) > width:
            raise BadContent(
                f"line {element.sourceline}: ISA{position:02} has room for only {width} characters."
            )
        fields.append(
            [[value.zfill(width) if position == _ISA_CONTROL_NUMBER else value[:width].ljust(width)]]
        )
    return Segment("ISA", fields)
