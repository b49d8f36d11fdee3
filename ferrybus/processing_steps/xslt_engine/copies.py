"""A copy of one file of a sheet, to be changed before an engine gets it."""

import re
from collections.abc import Mapping
from copy import deepcopy
from xml.sax.saxutils import quoteattr

from lxml import etree

from ferrybus.foundation.xml import Element, parse_xml

_PLACEHOLDER = re.compile(rb" ferrybus-xmlns-([^=]*)=")


class SheetCopy:
    def __init__(self, original: Element) -> None:
        self.root = deepcopy(original)
        self.pairs = list(zip(original.iter("*"), self.root.iter("*"), strict=True))
        """Each element as it was written, with its copy."""
        self.lines: dict[int, int] = {}
        """For each line of the copy, the user's line. `serialized` fills it."""

    def serialized(self) -> bytes:
        content = serialize(self.root)
        lines = {element: written.sourceline for written, element in self.pairs}
        moved = zip(parse_xml(content).iter("*"), self.root.iter("*"), strict=True)
        self.lines = {new.sourceline or 0: line for new, old in moved if (line := lines.get(old))}
        return content


def append_element(parent: Element, tag: str, namespaces: Mapping[str | None, str]) -> Element:
    """As lxml's SubElement, which refuses a namespace that is no URI."""
    declarations = (
        f"xmlns{f':{prefix}' if prefix else ''}={quoteattr(name)}" for prefix, name in namespaces.items()
    )
    parent.append(element := parse_xml(f"<a {' '.join(declarations)}/>".encode()))
    element.tag = tag
    restore_prefixes(element, namespaces)
    return element


def restore_prefixes(moved: Element, namespaces: Mapping[str | None, str]) -> None:
    """lxml drops a declaration if the new place has the namespace under any prefix, but expressions need their own."""
    kept = moved.nsmap
    for prefix, name in namespaces.items():
        if kept.get(prefix) != name and prefix != moved.prefix:
            declare(moved, prefix, name)


def declare(element: Element, prefix: str | None, name: str) -> None:
    """lxml cannot add a declaration to an element, so an attribute stands for it until `serialize`."""
    element.set(f"ferrybus-xmlns-{prefix or ''}", name)


def serialize(root: Element) -> bytes:
    return _PLACEHOLDER.sub(
        lambda found: b" xmlns:%b=" % found[1] if found[1] else b" xmlns=",
        etree.tostring(root, encoding="utf-8"),
    )
