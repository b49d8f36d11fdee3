"""Writing tables, records and nested documents as XML."""

import re
from collections.abc import Iterator

from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.encoding.charsets import label
from ferrybus.processing_steps.formats.encoder import Encoder, Places, forbid
from ferrybus.processing_steps.formats.limits import MAX_DEPTH, shown, too_deep
from ferrybus.processing_steps.formats.records import TEXT_KEY, Content, Document, Value, leaves, text_of
from ferrybus.processing_steps.formats.settings import Writing
from ferrybus.processing_steps.formats.tables import Table, escaped_cells, filled_in
from ferrybus.processing_steps.formats.xml_names import xml_name

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ALWAYS_DECLARED = frozenset({"xml"})


def escaped_text(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")


def quoted(text: str) -> str:
    return '"' + escaped_text(text).replace('"', "&quot;").replace("\n", "&#10;").replace("\t", "&#9;") + '"'


def declaration(encoder: Encoder) -> bytes:
    text = f'<?xml version="1.0" encoding="{label(encoder.codec, bool(encoder.mark))}"?>\n'
    return encoder.mark + encoder.encode(text, ())


def checked(text: str, places: Places, encoder: Encoder) -> bytes:
    forbid(NOT_IN_XML, text, places, "XML")
    return encoder.encode(text, places)


def write_xml(content: Content, settings: Writing, encoder: Encoder) -> Iterator[bytes]:
    yield declaration(encoder)
    if isinstance(content, Document):
        name, value = settings.root or "document", content.value
        if isinstance(value, dict) and len(value) == 1 and not settings.root:
            ((key, inner),) = value.items()
            if not isinstance(inner, list) and not _is_special(key):
                name, value = key, inner
        text = _element(name, value, "", _ALWAYS_DECLARED, "the document")
        yield checked(text, leaves(content.value, "the document"), encoder)
        return
    root, record = xml_name(settings.root or "rows"), xml_name(settings.record)
    yield encoder.encode(f"<{root}>\n", ())
    if isinstance(content, Table):  # a column is always an element, whatever its name
        names = list(map(xml_name, content.columns))
        opening = [f"    <{name}>" for name in names] + [f"  </{record}>\n"]
        closing = [f"  <{record}>\n"] + [f"</{name}>\n" for name in names]
        frame = [close + start for close, start in zip(closing, opening, strict=True)]
        for batch in content.batches:
            yield checked(
                filled_in(frame, escaped_cells(batch.rows, escaped_text)), content.cells(batch), encoder
            )
    else:
        for number, value in content.items:
            place = f"{content.unit} {number}"
            text = _element(settings.record, value, "  ", _ALWAYS_DECLARED, place)
            yield checked(text, leaves(value, place), encoder)
    yield encoder.encode(f"</{root}>\n", ())


def _is_special(key: str) -> bool:
    return key == TEXT_KEY or key.startswith("@")


def _element(key: str, value: Value, indent: str, prefixes: frozenset[str], place: str) -> str:
    if isinstance(value, list):
        raise BadContent(f"{place}: {shown(key)} has a list within a list, whose items have no name for XML.")
    if not isinstance(value, dict):
        name = _name(key, prefixes)
        return f"{indent}<{name}>{escaped_text(text_of(value))}</{name}>\n"
    if len(indent) >= 2 * MAX_DEPTH:
        raise too_deep(place)
    special = {key: each for key, each in value.items() if _is_special(key)}
    if odd := [key for key, each in special.items() if isinstance(each, dict | list)]:
        raise BadContent(
            f"{place}: {shown(odd[0])} stands for an attribute or a text, so it cannot be nested."
        )
    if declared := {
        key.removeprefix("@xmlns:") for key, uri in special.items() if key.startswith("@xmlns:") and uri
    }:
        prefixes |= declared
    name, text = _name(key, prefixes), escaped_text(text_of(special.pop(TEXT_KEY, "")))
    start = name + "".join(
        f" {_name(key[1:], prefixes | {'xmlns'} if each else prefixes)}={quoted(text_of(each))}"
        for key, each in special.items()
    )
    children = [
        _element(key, item, indent + "  ", prefixes, place)
        for key, each in value.items()
        if not _is_special(key)
        for item in (each if isinstance(each, list) else [each])
    ]
    if children and text:
        raise BadContent(f"{place}: {shown(key)} has both {TEXT_KEY} and elements, whose order is not known.")
    inner = f"\n{''.join(children)}{indent}" if children else text
    return f"{indent}<{start}>{inner}</{name}>\n"


def _name(key: str, prefixes: frozenset[str]) -> str:
    prefix, _, local = key.partition(":")
    return f"{xml_name(prefix)}:{xml_name(local)}" if local and prefix in prefixes else xml_name(key)
