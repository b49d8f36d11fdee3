"""Elements of a document of any size, one at a time. Importing this loads lxml."""

from collections.abc import Callable, Iterable, Iterator

from ferrybus.foundation.xml import Element, stream_xml
from ferrybus.processing_steps.base import CHUNK_SIZE
from ferrybus.processing_steps.formats.limits import MAX_RECORD, record_too_long


def outermost_elements(
    chunks: Callable[[], Iterable[bytes]], names: Iterable[str], encoding: str | None = None
) -> Iterator[Element]:
    """Those with these names, in any namespace. What stands before an element is dropped soon after it is seen."""
    tags = [f"{{*}}{name}" for name in names]
    unpruned, line, outside = 0, 1, None
    for events in stream_xml(chunks, events=["end"], tag=tags, encoding=encoding):
        last = None
        for _, element in events:
            parent = element.getparent()
            if parent is outside or next(element.iterancestors(*tags), None) is None:
                outside, last = parent, element
                yield element
        events.clear()  # lxml frees an element much faster if Python no longer refers to it
        if last is None:
            if (unpruned := unpruned + CHUNK_SIZE) > MAX_RECORD + CHUNK_SIZE:
                raise record_too_long(f"after line {line}", "So is what stands between two records.")
            continue
        unpruned, line = 0, last.sourceline or line
        while (parent := last.getparent()) is not None:
            del parent[: parent.index(last)]
            last = parent
