"""Writing JSON and JSON Lines, in UTF-8."""

from collections.abc import Iterator
from itertools import chain
from json.encoder import encode_basestring

from ferrybus.processing_steps.formats.encoder import Encoder
from ferrybus.processing_steps.formats.limits import MAX_DEPTH, too_deep
from ferrybus.processing_steps.formats.records import (
    Bare,
    Content,
    Document,
    Value,
    as_records,
    leaves,
    text_of,
)
from ferrybus.processing_steps.formats.settings import Writing
from ferrybus.processing_steps.formats.tables import Table, filled_in


def write_json(content: Content, settings: Writing, encoder: Encoder) -> Iterator[bytes]:
    if isinstance(content, Document):
        text = _spelt(content.value, "\n", "the document", 1)
        yield encoder.encode(text + "\n", leaves(content.value, "the document"))
        return
    chunks = _records(content, ",\n", "", encoder)
    yield b"[" + next(chunks, b"")[1:]
    yield from chunks
    yield b"\n]\n"


def write_jsonl(content: Content, settings: Writing, encoder: Encoder) -> Iterator[bytes]:
    return _records(content, "", "\n", encoder)


def _records(content: Content, before: str, after: str, encoder: Encoder) -> Iterator[bytes]:
    if isinstance(content, Table):
        keys = [encode_basestring(name) for name in content.columns]
        frame = [f"{before}{{{keys[0]}:", *(f",{key}:" for key in keys[1:]), f"}}{after}"]
        for batch in content.batches:
            cells = list(map(encode_basestring, chain.from_iterable(batch.rows)))
            yield encoder.encode(filled_in(frame, cells), content.cells(batch))
        return
    records = as_records(content)
    for number, record in records.items:
        place = f"{records.unit} {number}"
        yield encoder.encode(before + _spelt(record, "", place, 1) + after, leaves(record, place))


def _spelt(value: Value, indent: str, place: str, depth: int) -> str:
    """json.dumps cannot write a number as it was read. An empty `indent` gives one line."""
    if type(value) is str:
        return encode_basestring(value)
    if not isinstance(value, dict | list):
        return value if isinstance(value, Bare) else text_of(value) or "null"
    if depth > MAX_DEPTH:
        raise too_deep(place)
    inner, colon = (indent + "  ", ": ") if indent else ("", ":")
    if isinstance(value, list):
        ends, parts = "[]", [_spelt(each, inner, place, depth + 1) for each in value]
    else:
        ends = "{}"
        parts = [
            encode_basestring(k) + colon + _spelt(each, inner, place, depth + 1) for k, each in value.items()
        ]
    return f"{ends[0]}{inner}{(',' + inner).join(parts)}{indent}{ends[1]}" if parts else ends
