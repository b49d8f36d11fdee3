"""Segments as XML. The second element of BGM is BGM02, and the third component of DTM01 is DTM01.3."""

import re
from collections.abc import Iterator

from ferrybus.processing_steps.formats.edi.envelopes import Envelopes
from ferrybus.processing_steps.formats.edi.reading import Interchanges
from ferrybus.processing_steps.formats.edi.syntax import Segment
from ferrybus.processing_steps.formats.encoder import Encoder
from ferrybus.processing_steps.formats.xml_names import escaped
from ferrybus.processing_steps.formats.xml_writing import checked, declaration, escaped_text, quoted

_CONTROL = re.compile("[\x00-\x1f]")  # a separator may be one
_SEGMENTS_AT_ONCE = 200


def edi_to_xml(source: Interchanges, encoder: Encoder) -> Iterator[bytes]:
    layout = "".join(f" {name}={quoted(escaped(_CONTROL, value))}" for name, value in source.layout.items())
    yield declaration(encoder) + encoder.encode(f"<{source.standard}{layout}>\n", ())
    envelopes = Envelopes(source.standard)
    texts: list[str] = []
    for segment in source.segments:
        indent = "  " * (envelopes.depth + 1)
        envelopes.add(segment)
        if envelope := envelopes.by_header.get(segment.tag):
            kind = f" type={quoted(segment.value(envelope.type_at))}" if envelope.type_at else ""
            text = f"{indent}<{envelope.name}{kind}>\n{indent}  {_segment(segment)}\n"
        elif envelope := envelopes.by_trailer.get(segment.tag):
            text = f"{indent}{_segment(segment)}\n{indent[2:]}</{envelope.name}>\n"
        else:
            text = f"{indent}{_segment(segment)}\n"
        texts.append(text)
        if len(texts) == _SEGMENTS_AT_ONCE or len(text) > 10_000:
            yield _encoded(texts, envelopes.number, encoder)
            texts = []
    envelopes.finish()
    yield _encoded(texts, envelopes.number, encoder) + encoder.encode(f"</{source.standard}>\n", ())


def _encoded(texts: list[str], last: int, encoder: Encoder) -> bytes:
    places = ((f"segment {number}", text) for number, text in enumerate(texts, last - len(texts) + 1))
    return checked("".join(texts), places, encoder)


def _segment(segment: Segment) -> str:
    """A first component has its element's name, so that a path does not depend on whether others follow."""
    tag, parts = segment.tag, []
    for position, field in enumerate(segment.fields, start=1):
        name = f"{tag}{position:02}"
        for first, *others in field:
            if first or len(field) > 1:  # it marks where a repeat begins
                parts.append(
                    f"<{name}>{escaped_text(escaped(_CONTROL, first) if tag == 'ISA' else first)}</{name}>"
                )
            if others:
                parts += [
                    f"<{name}.{n}>{escaped_text(text)}</{name}.{n}>"
                    for n, text in enumerate(others, 2)
                    if text
                ]
    return f"<{tag}>{''.join(parts)}</{tag}>"
