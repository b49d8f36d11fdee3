"""What a store says of its objects, in a listing or in the headers of one."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from xml.etree import ElementTree

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import EndpointError, Passing
from ferrybus.endpoints.objects.refusals import OTHER_SERVICE
from ferrybus.foundation.text import printable


class Page(NamedTuple):
    """One answer of a listing. Its entries are named by their whole keys, and a folder's ends in a slash."""

    entries: list[Entry]
    next: str | None


@contextmanager
def parsed(content: bytes, root: str) -> Iterator[ElementTree.Element]:
    try:
        document = ElementTree.fromstring(content)
        if document.tag.rpartition("}")[2] != root:
            raise ValueError
        yield document
    except (ElementTree.ParseError, ValueError):
        raise Passing(OTHER_SERVICE) from None


def text_of(element: ElementTree.Element, name: str) -> str:
    return element.findtext(f"{{*}}{name}", "")


def object_entry(name: str, size: str, modified: datetime, etag: str, seen_ns: int | None = None) -> Entry:
    # HEAD has whole seconds and a quoted ETag. A listing may have neither, and the two must agree.
    return Entry(
        name, int(size), int(modified.timestamp()) * 10**9, revision=etag.strip('"') or None, seen_ns=seen_ns
    )


def entry_of_headers(key: str, headers: Mapping[str, str]) -> Entry:
    try:
        modified = parsedate_to_datetime(headers["last-modified"])
        size, etag = headers["content-length"], headers.get("etag", "")
        return object_entry(posixpath.basename(key), size, modified, etag, _clock_in(headers))
    except (KeyError, ValueError):
        raise Passing(OTHER_SERVICE) from None


def _clock_in(headers: Mapping[str, str]) -> int | None:
    with suppress(KeyError, ValueError):
        if (now := parsedate_to_datetime(headers["date"])).tzinfo:
            return int(now.timestamp()) * 10**9
    return None


def name_below(prefix: str, key: str) -> str:
    """Empty for the folder's own placeholder."""
    rest = key.removeprefix(prefix)
    if rest in ("/", ".", "./", "..", "../") or re.search("[\x00-\x1f\x7f]", rest):
        raise EndpointError(
            f'the key "{printable(key)}" has an empty part, a part of dots or a control character, which'
            " stops the whole listing. Rename or remove it."
        )
    return rest.removesuffix("/") if key.startswith(prefix) else ""
