"""A connection's data, and `{CP:xpath}` in the settings that read it. lxml is loaded only if there is data."""

import glob
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ferrybus.foundation.config_bytes import open_config_file
from ferrybus.foundation.errors import FerrybusError, Position, Problem, describe
from ferrybus.foundation.macros import PLAIN_PERCENT
from ferrybus.foundation.references import Resolved, StandIn, Unresolved
from ferrybus.foundation.yaml_file import Items, Section

MAX_BYTES = 2**20
_USE = re.compile(r"\{CP:([^{}]*)\}")
_QUOTED_OR_ROOT = r"""("[^"]*"|'[^']*')|((?:^|[(\[,|=<>+]|\s(?:and|or|div|mod|-)\s)\s*)/"""
_FOLDER_KEYS = frozenset({"path", "temp_path", "files", "move_to", "rename_to"})
_NAME_KEYS = frozenset({"name", "temp_name", "marker"})
_ESCAPES: dict[str, Callable[[str], str]] = {"match": glob.escape, "mask": re.escape}
_OWN_KEYS_BELOW = frozenset({"env", "parameters", "variables"})  # there `name` or `path` means nothing to us


class DataError(FerrybusError):
    pass


class Filled(Resolved):
    """Text with a connection's data in it. It remembers where, so that data can be kept from becoming syntax."""

    pieces: list[str]  # what was written and data in turn, so data has the odd indexes


def pieces_of(text: str) -> list[str]:
    return text.pieces if isinstance(text, Filled) else [text]


class ConnectionData:
    def __init__(self, root: Any, *, wrapped: bool, stand_ins: Sequence[StandIn] = ()) -> None:
        self._root, self.stand_ins = root, stand_ins
        self._wrapped = wrapped  # YAML may have many keys at its top, and XML only one element

    @classmethod
    def from_file(cls, path: Path) -> "ConnectionData":
        from ferrybus.foundation.xml import XmlError, parse_xml

        try:
            with open_config_file(path) as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise DataError(f"{path} is over 1 MiB. Keep only this connection's data in it.")
            return cls(parse_xml(content), wrapped=False)
        except OSError as error:
            raise DataError(f"cannot read it: {describe(error)}.") from None
        except XmlError as error:
            raise DataError(f"{path}, {error}") from None

    @classmethod
    def from_yaml(cls, data: object) -> "ConnectionData":
        from lxml import etree

        stand_ins: list[StandIn] = []

        def add(parent: Any, key: str, value: object) -> None:
            if isinstance(value, list):
                for item in value:
                    add(parent, key, item)
                return
            if isinstance(value, Unresolved):
                raise DataError(f"{key}: {value.reason}")
            if isinstance(value, StandIn):
                stand_ins.append(value)
            try:
                element = etree.SubElement(parent, key)
                element.text = str(value) if isinstance(value, str) else None
            except ValueError:
                raise DataError(
                    f"XPath cannot read '{key}'. Start a key with a letter, and use no spaces in it and no "
                    "control characters in its value."
                ) from None
            for inner, item in value.items() if isinstance(value, dict) else ():
                add(element, inner, item)

        if not isinstance(data, dict):
            raise DataError("must be a mapping of 'key: value'. For XML, use 'data_file'.")
        root = etree.Element("data")
        for key, value in data.items():
            add(root, key, value)
        return cls(root, wrapped=True, stand_ins=stand_ins)

    def read(self, xpath: str) -> str:
        """The one value that it finds, without the white space around it."""
        from lxml import etree

        if self._wrapped:
            xpath = re.sub(_QUOTED_OR_ROOT, lambda found: found[1] or f"{found[2]}/data/", xpath)
        prefixes = {prefix: uri for prefix, uri in self._root.nsmap.items() if prefix}
        try:
            found = self._root.xpath(xpath, namespaces=prefixes)
        except (etree.XPathError, ValueError) as error:
            raise DataError(f"is not XPath 1.0 ({error}). Correct it.") from None
        if isinstance(found, list):
            if not found:
                hint = " Its elements are in a namespace: write //*[local-name()='NAME']."
                raise DataError(f"finds nothing.{hint if None in self._root.nsmap else ' Add the value.'}")
            if len(found) > 1:
                raise DataError(f"finds {len(found)} values. Choose one, as with [1].")
            (found,) = found
        if isinstance(found, etree._Element):
            if found.xpath("*"):
                raise DataError("finds an element that holds others. Name one of those.")
            found = found.xpath("string()")
        if isinstance(found, float) and found.is_integer():
            found = str(int(found))
        if not isinstance(found, str):
            raise DataError("gives neither text nor a whole number. Name an element or an attribute.")
        if not found.strip():
            raise DataError("finds an empty value. Fill it in.")
        return str(found).strip()


def fill(
    section: Section, name: str, data: ConnectionData | None, problems: list[Problem], *, as_is: bool = False
) -> Section | None:
    """A copy of `section` with the data of the connection `name` in it, or None after a mistake.

    Without `as_is`, data is escaped for the keys in which a transfer reads macros and patterns.
    """
    known = len(problems)

    def walk(node: Any, key: str, position: Position) -> Any:
        prefix = f"{key}: " if key in _OWN_KEYS_BELOW else ""
        if isinstance(node, Section):
            copy = Section(node.position).over(node)
            copy.update(
                {inner: walk(value, prefix + inner, node.where(inner)) for inner, value in node.items()}
            )
            return copy
        if isinstance(node, Items):
            items = Items()
            items.positions = node.positions
            items += [walk(item, key, at) for item, at in zip(node, node.positions, strict=True)]
            return items
        if not isinstance(node, str) or not _USE.search(getattr(node, "written", node)):
            return node
        try:
            return _fill_text(node, key, name, data, as_is=as_is)
        except DataError as error:
            problems.append(Problem(position, f"{key}: {error}"))
            return node

    filled: Section = walk(section, "", section.position)
    return filled if len(problems) == known else None


def _fill_text(text: str, key: str, name: str, data: ConnectionData | None, *, as_is: bool) -> Resolved:
    if data is None:
        raise DataError(
            f"{{CP:...}} finds nothing for '{name}', which has no 'data' or 'data_file'. Add one."
        )

    def value(use: re.Match[str]) -> str:
        try:
            return _as_plain_text(data.read(use[1]), "" if as_is else key)
        except DataError as error:
            raise DataError(f"for '{name}', {use[0]} {error}") from None

    pieces = _USE.split(text)
    pieces[1::2] = map(value, _USE.finditer(text))
    filled = Filled("".join(pieces))
    filled.pieces = pieces
    made_up = (each.reason for each in data.stand_ins if each in filled)
    filled.reason = next(made_up, getattr(text, "reason", ""))
    # A secret is resolved later, from what was written, and must not find a reference in the data then.
    filled.written = _USE.sub(lambda use: value(use).replace("${", "$${"), getattr(text, "written", text))
    bare = _USE.sub("x", text)
    if (key in _FOLDER_KEYS or "/" in bare) and (
        filled.split("/").count("..") > bare.split("/").count("..")
        or (filled.startswith(("/", "~")) and not bare.startswith(("/", "~")))
    ):
        raise DataError(f"the data of '{name}' leads out of the folder. Remove its '..', or leading / or ~.")
    return filled


def _as_plain_text(value: str, key: str) -> str:
    if re.search(r"\{E?CP:", value):
        raise DataError("finds another {CP:...} or {ECP:...}, and data is never expanded. Write the value.")
    if key in _ESCAPES:
        return _ESCAPES[key](value).replace("%", PLAIN_PERCENT)
    if key not in _FOLDER_KEYS | _NAME_KEYS:
        return value
    if sign := re.search(r"[*?\\\x00-\x1f]" + ("|/" if key in _NAME_KEYS else ""), value):
        raise DataError(f"finds a value with {sign[0]!r}, which cannot stand here. Change the data.")
    return value.replace("%", PLAIN_PERCENT)
