"""Writes small Windows event logs: a header, then chunks of 64 KiB that hold records in binary XML."""

import struct
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

HEADER, CHUNK, CHUNK_HEADER = 4096, 65536, 512
START = datetime(2024, 3, 5, 12, 0, tzinfo=UTC)
_FRAGMENT = b"\x0f\x01\x01\x00"


@dataclass
class Record:
    id: int
    time: datetime | None = None  # else START and a second for each id
    data: list = field(default_factory=list)  # of (name or None, text)
    level: int = 2
    keywords: int = 0x80000000000000
    event_id: int = 1000
    qualifiers: int | None = None
    task: int = 0
    computer: str = "pay1"
    number: int | None = None  # in the file, if an export has renumbered it
    more: tuple = ()  # of (name, attributes, text or children)

    def __post_init__(self):
        self.time = self.time or START + timedelta(seconds=self.id)

    def tree(self):
        system = [
            ("Provider", {"Name": "Billing"}, []),
            ("EventID", {"Qualifiers": self.qualifiers} if self.qualifiers else {}, self.event_id),
            ("Level", {}, self.level),
            ("Task", {}, self.task),
            ("Keywords", {}, hex(self.keywords)),
            ("TimeCreated", {"SystemTime": self.time}, []),
            ("EventRecordID", {}, self.id),
            ("Channel", {}, "Application"),
            ("Computer", {}, self.computer),
        ]
        data = [("Data", {"Name": name} if name else {}, text) for name, text in self.data]
        return (
            "Event",
            {},
            [("System", {}, system), *([("EventData", {}, data)] if data else []), *self.more],
        )


def _filetime(time):
    return (time - datetime(1601, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) * 10


class _Chunk:
    """Each record brings its own template, whose values are substituted as Windows does it."""

    def __init__(self):
        self.bytes = bytearray(CHUNK_HEADER)
        self.values = []

    def put(self, layout, *values):
        self.bytes += struct.pack("<" + layout, *values)

    def fill_size(self, at):
        struct.pack_into("<I", self.bytes, at, len(self.bytes) - at - 4)

    def name(self, text):
        self.put("IIHH", len(self.bytes) + 4, 0, 0, len(text))
        self.bytes += text.encode("utf-16-le") + b"\0\0"

    def value(self, value, substitute=True):
        if not substitute:
            self.put("BBH", 5, 1, len(value))
            self.bytes += value.encode("utf-16-le")
            return
        if isinstance(value, datetime):
            kind, content = 0x11, struct.pack("<Q", _filetime(value))
        elif isinstance(value, int):
            kind, content = 0x0A, struct.pack("<Q", value)
        else:
            kind, content = 0x01, value.encode("utf-16-le")
        self.put("BHB", 0x0D, len(self.values), kind)
        self.values.append((kind, content))

    def element(self, name, attributes, content):
        self.put("BHI", 0x41 if attributes else 0x01, 0xFFFF, 0)
        size_at = len(self.bytes) - 4
        self.name(name)
        if attributes:
            self.put("I", 0)
            attributes_at = len(self.bytes) - 4
            for key, value in attributes.items():
                self.put("B", 0x06)
                self.name(key)
                self.value(value, substitute=name != "Data")
            self.fill_size(attributes_at)
        self.put("B", 0x02)
        if isinstance(content, list):
            for child in content:
                self.element(*child)
        else:
            self.value(content)
        self.put("B", 0x04)
        self.fill_size(size_at)

    def record(self, record):
        start, self.values = len(self.bytes), []
        self.put("4sIQQ", b"**\0\0", 0, record.number or record.id, _filetime(record.time))
        self.put("4sBBI", _FRAGMENT, 0x0C, 1, start)
        self.put("III12xI", len(self.bytes) + 4, 0, start, 0)
        size_at = len(self.bytes) - 4
        self.bytes += _FRAGMENT
        self.element(*record.tree())
        self.put("B", 0)
        self.fill_size(size_at)
        self.put("I", len(self.values))
        for kind, content in self.values:
            self.put("HBx", len(content), kind)
        self.bytes += b"".join(content for _, content in self.values) + b"\0"
        size = len(self.bytes) + 4 - start
        self.put("I", size)
        struct.pack_into("<I", self.bytes, start + 4, size)
        return start


def _chunk(records):
    chunk = _Chunk()
    starts = [chunk.record(record) for record in records]
    content = chunk.bytes
    assert len(content) <= CHUNK
    ends = [record.number or record.id for record in (records[0], records[-1])]
    checksum = zlib.crc32(content[CHUNK_HEADER:])
    struct.pack_into("<8s4Q4I", content, 0, b"ElfChnk", *ends, *ends, 128, starts[-1], len(content), checksum)
    struct.pack_into("<I", content, 124, zlib.crc32(content[:120] + content[128:CHUNK_HEADER]))
    return content.ljust(CHUNK, b"\0")


def evtx_bytes(*chunks):
    """Each argument holds the records of one chunk, or just their ids."""
    chunks = [[Record(item) if isinstance(item, int) else item for item in chunk] for chunk in chunks]
    next_id = max((record.id for chunk in chunks for record in chunk), default=0) + 1
    last = max(len(chunks) - 1, 0)
    header = struct.pack("<8s3QI4H76x", b"ElfFile", 0, last, next_id, 128, 1, 3, HEADER, len(chunks))
    header += struct.pack("<II", 0, zlib.crc32(header))
    return header.ljust(HEADER, b"\0") + b"".join(map(_chunk, chunks))
