"""Reading XML as records, or as one nested document. Importing this loads lxml."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from lxml import etree

from ferrybus.foundation.xml import Element, XmlError, parse_xml, stream_xml
from ferrybus.processing_steps.base import BadContent, File, StepContext, StepError
from ferrybus.processing_steps.formats.limits import MAX_DEPTH, require_fits_in_memory, shown, too_deep
from ferrybus.processing_steps.formats.records import TEXT_KEY, Document, Records, Value
from ferrybus.processing_steps.formats.settings import Reading
from ferrybus.processing_steps.formats.text import open_text
from ferrybus.processing_steps.formats.xml_names import unescaped
from ferrybus.processing_steps.formats.xml_stream import outermost_elements
from ferrybus.processing_steps.xml_memory import tree_size

_SCHEMA_HINTS = "{http://www.w3.org/2001/XMLSchema-instance}"
_SPACE = " \t\r\n"


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except XmlError as error:
        raise BadContent(f"it is not well-formed XML: {error}") from None


def _source(file: File, settings: Reading) -> tuple[Callable[[], Iterator[bytes]], str | None]:
    """The bytes to parse, and their encoding if that overrules the declaration."""
    if not (settings.encoding or file.encoding):
        return file.chunks, None
    text = open_text(file, settings.encoding)
    return lambda: map(str.encode, text.pieces()), "utf-8"


@contextmanager
def read_tree(file: File, settings: Reading, context: StepContext) -> Iterator[Element]:
    require_fits_in_memory(file.size, settings.max_document)
    with context.memory(2 * tree_size(file) + 4 * file.size):  # the tree, and what is made of it
        chunks, encoding = _source(file, settings)
        with _well_formed():
            root = parse_xml(b"".join(chunks()), encoding=encoding)
        etree.strip_tags(root, etree.Comment, etree.ProcessingInstruction)
        yield root


@contextmanager
def read_xml_document(file: File, settings: Reading, context: StepContext) -> Iterator[Document]:
    with read_tree(file, settings, context) as root:
        yield Document({_key(root): _Values(settings, _repeated(root)).of(root, {}, 1)})


def read_xml_records(file: File, settings: Reading) -> Records:
    return Records(_records(file, settings))


def _records(file: File, settings: Reading) -> Iterator[tuple[int, Value]]:
    chunks, encoding = _source(file, settings)
    values = _Values(settings, set())
    with _well_formed():
        root, first = _opening(chunks, encoding)
        name = (settings.record or first).rpartition(":")[2]
        if not settings.record and (root.text or "").strip(_SPACE):
            raise _needs_record(root, "has text")
        if not settings.record and not all(key.startswith(_SCHEMA_HINTS) for key in root.keys()):  # noqa: SIM118
            raise _needs_record(root, "has attributes")
        element = None
        for element in outermost_elements(chunks, [name or _local(root)], encoding):
            if not settings.record:
                if not first:
                    return
                _require_alike(element, element.getprevious())
            yield element.sourceline or 0, values.of(element, None, 1)
        if element is None:
            if first:
                raise BadContent(f"the file has no element '{settings.record}', which 'record' names.")
        elif not settings.record:
            _require_alike(element, element.getnext())


def _opening(chunks: Callable[[], Iterator[bytes]], encoding: str | None) -> tuple[Element, str]:
    """The root, and the name of its first child."""
    found: list[Element] = []
    for events in stream_xml(chunks, events=["start"], encoding=encoding):
        found += [element for _, element in events[:2]]
        if len(found) > 1:
            return found[0], _local(found[1])
    return found[0], ""


def _require_alike(record: Element, neighbour: Element | None) -> None:
    """Without `record`, nothing may be left out."""
    parent = record.getparent()
    if (
        parent is None
        or parent.getparent() is not None
        or (neighbour is not None and neighbour.tag != record.tag)
    ):
        raise _needs_record(record.getroottree().getroot(), "has elements of several names")
    if (record.tail or "").strip(_SPACE):
        raise _needs_record(parent, "has text")


def _needs_record(root: Element, why: str) -> StepError:
    return StepError(
        f"the root {shown(_local(root))} {why}, so it is more than a list of rows. Name the rows' element in 'record'."
    )


def _local(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _key(element: Element) -> str:
    return _name(str(element.tag), element.prefix)


@lru_cache(4096)
def _name(tag: str, prefix: str | None) -> str:
    name = unescaped(tag.rpartition("}")[2])
    return f"{prefix}:{name}" if prefix else name


def _repeated(root: Element) -> set[tuple[str, str]]:
    """A name that repeats within one parent is a list within every parent of that name."""
    found = set()
    for parent in root.iter():
        if len(parent) > 1 and len(set(tags := [child.tag for child in parent])) < len(tags):
            found |= {(str(parent.tag), str(tag)) for tag, times in Counter(tags).items() if times > 1}
    return found


class _Values:
    def __init__(self, settings: Reading, repeated: set[tuple[str, str]]) -> None:
        self._lists, self._regroup, self._repeated = set(settings.lists), settings.regroup, repeated

    def of(self, element: Element, outer: dict[str | None, str] | None, depth: int) -> Value:
        """`outer` has the parent's namespaces. Without it, their declarations are left out."""
        value: dict[str, Value] = {}
        namespaces = None if outer is None else element.nsmap
        if namespaces and namespaces != outer:
            value = {
                f"@xmlns:{prefix}" if prefix else "@xmlns": uri
                for prefix, uri in namespaces.items()
                if (outer or {}).get(prefix) != uri
            }
        for name, text in element.items():
            value["@" + _name(name, _prefix(element, name) if name[0] == "{" else None)] = text
        text = element.text or ""
        if not len(element):
            return text if not value else value | {TEXT_KEY: text} if text else value
        if depth > MAX_DEPTH:
            raise too_deep(f"line {element.sourceline}")
        last, parent_tag = "", element.tag
        for child in element:
            tag = str(child.tag)
            key = _name(tag, child.prefix)
            is_plain = namespaces is None and not len(child) and not child.keys()
            item = (child.text or "") if is_plain else self.of(child, namespaces, depth + 1)
            text += child.tail or ""
            if key not in value:
                is_named = self._lists and (key in self._lists or key.rpartition(":")[2] in self._lists)
                value[key] = [item] if is_named or (parent_tag, tag) in self._repeated else item
            elif key != last and not self._regroup:
                raise StepError(
                    f"line {child.sourceline}: other elements stand between those named {shown(key)}, and one list "
                    "would lose that order. Set 'regroup: true' if it has no meaning."
                )
            elif isinstance(value[key], list):
                value[key].append(item)
            else:
                value[key] = [value[key], item]
            last = key
        if text.strip(_SPACE):
            raise BadContent(
                f"line {element.sourceline}: {shown(_key(element))} mixes text with elements, which only XML can "
                "hold. Simplify it with the step 'xslt' first."
            )
        return value


def _prefix(element: Element, attribute: str) -> str:
    uri = attribute[1:].rpartition("}")[0]
    return next((prefix for prefix, each in element.nsmap.items() if prefix and each == uri), "xml")
