# mypy: disable-error-code="import-untyped"
"""Open files and folders. In SMB everything is done through one, a rename and a removal too.

Answers are unpacked here, because smbprotocol's own parser makes a large listing eight times as slow.
"""

import asyncio
import struct
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, Self, TypeVar

from smbprotocol.file_info import (
    FileAttributes,
    FileBasicInformation,
    FileDispositionInformation,
    FileInformationClass,
    FileRenameInformation,
)
from smbprotocol.header import Commands, NtStatus
from smbprotocol.open import (
    CloseFlags,
    CreateOptions,
    ImpersonationLevel,
    SMB2CloseRequest,
    SMB2FlushRequest,
    SMB2QueryDirectoryRequest,
    SMB2ReadRequest,
    SMB2SetInfoRequest,
    SMB2WriteRequest,
)
from smbprotocol.open import CreateDisposition as Disposition
from smbprotocol.open import DirectoryAccessMask as FolderAccess
from smbprotocol.open import FilePipePrinterAccessMask as Access
from smbprotocol.open import ShareAccess as Share
from smbprotocol.structure import BytesField, Structure

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import EndpointError, Passing, Unsupported
from ferrybus.endpoints.smb.channel import Channel
from ferrybus.endpoints.smb.names import windows_path
from ferrybus.endpoints.smb.refusals import by_status
from ferrybus.endpoints.smb.session import CREDIT, Answer
from ferrybus.foundation.grouping import in_background
from ferrybus.foundation.waiting import shielded

T = TypeVar("T")
Purpose = Literal["look", "list", "read", "create", "replace", "extend", "move", "touch", "make", "sync"]

_ALL = Share.FILE_SHARE_READ | Share.FILE_SHARE_WRITE | Share.FILE_SHARE_DELETE
_NO_WRITERS = (
    Share.FILE_SHARE_READ | Share.FILE_SHARE_DELETE
)  # so a file that its producer has open is refused
_FILE, _FOLDER = CreateOptions.FILE_NON_DIRECTORY_FILE, CreateOptions.FILE_DIRECTORY_FILE
# The access that we need, what others may do meanwhile, whether to create it, and what it must be.
_OPENINGS: dict[Purpose, tuple[int, int, int, int]] = {
    "look": (Access.FILE_READ_ATTRIBUTES, _ALL, Disposition.FILE_OPEN, 0),
    "list": (FolderAccess.FILE_LIST_DIRECTORY, _ALL, Disposition.FILE_OPEN, _FOLDER),
    "read": (Access.FILE_READ_DATA, _NO_WRITERS, Disposition.FILE_OPEN, _FILE),
    "create": (Access.FILE_WRITE_DATA, Share.FILE_SHARE_DELETE, Disposition.FILE_CREATE, _FILE),
    "replace": (Access.FILE_WRITE_DATA, Share.FILE_SHARE_DELETE, Disposition.FILE_OVERWRITE_IF, _FILE),
    "extend": (Access.FILE_WRITE_DATA, _NO_WRITERS, Disposition.FILE_OPEN, _FILE),
    "move": (Access.DELETE, _NO_WRITERS, Disposition.FILE_OPEN, _FILE),
    "touch": (Access.FILE_WRITE_ATTRIBUTES, _ALL, Disposition.FILE_OPEN, 0),
    "make": (Access.FILE_READ_ATTRIBUTES, _ALL, Disposition.FILE_OPEN_IF, _FOLDER),
    "sync": (FolderAccess.FILE_ADD_FILE, _ALL, Disposition.FILE_OPEN, _FOLDER),
}
_WRITING = ("create", "replace", "extend")

_MICROSECONDS_TO_1970 = 11_644_473_600 * 10**6
_NAMES_ANOTHER_FILE = 0x20000000  # in a reparse tag: a link or junction, unlike a deduplicated file
_JUST_OPENED = b"\xff" * 16  # in a compound, in place of the file's id
_LISTING_ENDED = (NtStatus.STATUS_NO_MORE_FILES, NtStatus.STATUS_NO_SUCH_FILE)
_HEADER = 64  # an answer's offsets count it

_CREATE = struct.Struct("<H2xI16xI4xIIIHH8x")  # its size of 57, the level, an opening, and where the name is
_LISTED = struct.Struct("<I20xQQQ8xIII")  # FILE_FULL_DIR_INFORMATION, up to the name
_OPENED = struct.Struct("<24xQQ8xQI4x16s")  # written, changed, size, attributes and the file's id
_CLOSED = struct.Struct("<2xH44xQ")  # whether it tells the size, and the size
_PAGE = struct.Struct("<2xHI")  # offset and length
_READ = struct.Struct("<2xBxI")  # the same
_WRITTEN = struct.Struct("<4xI")


class _CreateRequest(Structure):  # type: ignore[misc]
    """Every operation needs one, and smbprotocol's own has 18 fields, which are slow to fill and pack."""

    COMMAND = Commands.SMB2_CREATE

    def __init__(self) -> None:
        self.fields = {"packed": BytesField()}
        super().__init__()


class Handle:
    """The first `ask` opens it. `async with` sees that it is closed, once all its requests are answered."""

    def __init__(self, channel: Channel, purpose: Purpose, path: str) -> None:
        self._channel, self._purpose = channel, purpose
        self._name, tree = windows_path(path), channel.session.tree
        if tree.is_dfs_share:  # there a path begins with the server and the share
            self._name = f"{tree.share_name}\\{self._name}".strip("\\")
        self._id: bytes | None = None  # while it is open
        self._opened = self._closed = b""  # the answers
        self._under_way: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._purpose in ("list", "sync") and not self._under_way:  # an open folder is in nobody's way
            self._channel.on_the_side(self._close())
        elif self._id or self._under_way:
            await shielded(in_background(self._close()))

    @property
    def size(self) -> int:
        """When it was opened."""
        return int(_OPENED.unpack_from(self._opened)[2])

    def entry(self, name: str) -> Entry:
        written, changed, size, attributes, _ = _OPENED.unpack_from(self._opened)
        return _entry(name, size, written, changed, attributes)

    async def ask(self, *requests: Any, size: int = 0, closing: bool = False) -> list[Answer]:
        """In one round trip with the opening and the closing, whose refusals it raises."""
        return await shielded(self._start(self._ask(requests, size, closing)))

    async def entries(self) -> list[Entry]:
        entries: list[Entry] = []
        while True:
            # Two at once, as only the second can tell that a small folder has no more.
            for answer in await self.ask(_next_page(), _next_page()):
                if answer.status in _LISTING_ENDED or not (page := _payload(_PAGE, answer)):
                    return entries
                entries += _entries_in(page)

    async def read_at_once(self, offset: int, listed_size: int) -> bytes | None:
        """All from `offset` on, in one round trip. None if the file is too large for that."""
        length = max(0, listed_size - offset) + 1
        if length > self._channel.block:
            return None
        (answer,) = await self.ask(_read(offset, length), size=length, closing=True)
        block = _block_in(answer)
        return block if len(block) < length and offset + len(block) >= self.size else None

    async def read(self, offset: int, read_ahead: int | None) -> AsyncGenerator[bytes, None]:
        channel, length = self._channel, self._channel.block
        ahead: deque[asyncio.Task[list[Answer]]] = deque()
        channel.streams += 1
        try:
            (answer,) = await self.ask(_read(offset, length), size=length)
            while block := _block_in(answer):
                offset += len(block)
                if len(block) < length:
                    ahead.clear()  # they start at the wrong places
                    if offset >= self.size:
                        yield block
                        return
                while not ahead or (
                    len(ahead) < channel.blocks_for_a_file
                    and offset + len(ahead) * length <= self.size
                    and (read_ahead is None or (len(ahead) + 1) * length * channel.streams < read_ahead)
                ):
                    ahead.append(
                        self._start(self._ask([_read(offset + len(ahead) * length, length)], length))
                    )
                yield block
                (answer,) = await shielded(ahead.popleft())
        finally:
            channel.streams -= 1

    async def write(self, chunks: AsyncIterator[bytes], offset: int | None) -> int | None:
        """Open, write, flush and close. Returns the size, if the server tells it.

        Without an offset it appends. The blocks then go one by one, as a server may store them in any order.
        """
        await self.ask()
        channel, in_order, position = self._channel, offset is None, self.size if offset is None else offset
        sent: deque[asyncio.Task[None]] = deque()
        rest = b""
        channel.streams += 1
        try:
            async for chunk in chunks:
                rest, start, block = rest + chunk, 0, channel.block_to_write
                del chunk
                while len(rest) - start >= block:
                    while sent and (
                        sent[0].done() or len(sent) >= (1 if in_order else channel.blocks_for_a_file)
                    ):
                        await shielded(sent.popleft())
                    sent.append(self._start(self._store(rest[start : start + block], position)))
                    start, position = start + block, position + block
                rest = rest[start:]
            while sent:
                await shielded(sent.popleft())
        finally:
            channel.streams -= 1
        await shielded(self._start(self._store(rest, position, flush=True)))
        # Not in the same compound: only its last request may wait for the disk.
        await self.ask(closing=True)
        tells, size = _CLOSED.unpack_from(self._closed)
        return int(size) if tells & CloseFlags.SMB2_CLOSE_FLAG_POSTQUERY_ATTRIB else None

    async def flush(self) -> None:
        (answer,) = await self.ask(SMB2FlushRequest())
        answer.checked()

    async def rename(self, target: str, replace: bool) -> None:
        await self._set(FileRenameInformation, replace_if_exists=replace, file_name=windows_path(target))

    async def delete(self) -> None:
        await self._set(FileDispositionInformation, delete_pending=True)

    async def set_modified(self, modified_ns: int) -> None:
        await self._set(FileBasicInformation, last_write_time=modified_ns // 100 + _MICROSECONDS_TO_1970 * 10)

    async def _set(self, kind: Any, **values: object) -> None:
        information = _made(kind, **values).pack()
        request = _made(
            SMB2SetInfoRequest, info_type=kind.INFO_TYPE, file_info_class=kind.INFO_CLASS, buffer=information
        )
        (answer,) = await self.ask(request, closing=True)
        answer.checked()

    async def _store(self, block: bytes, offset: int, *, flush: bool = False) -> None:
        while True:
            requests = [_made(SMB2WriteRequest, offset=offset, buffer=block)] if block else []
            answers = await self._ask(requests + ([SMB2FlushRequest()] if flush else []), len(block))
            if block:
                (stored,) = _WRITTEN.unpack_from(answers[0].checked())
                if not stored:
                    raise EndpointError("the server takes no more bytes. Its disk may be full.")
                block, offset = block[stored:], offset + stored
            if not block:
                break
        if flush:
            with suppress(Unsupported):
                answers[-1].checked()

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """It is never cancelled: a file that it opens must be closed, and no clean-up may overtake it."""
        self._under_way.add(task := in_background(work))
        task.add_done_callback(self._under_way.discard)
        return task

    async def _ask(self, requests: Sequence[Any], size: int, closing: bool = False) -> list[Answer]:
        opening = not self._opened
        if not self._channel.takes_compounds and opening + len(requests) + closing > 1:
            if opening:
                await self._ask([], 0)
            answers = [(await self._ask([each], size))[0] for each in requests]
            if closing:
                await self._ask([], 0, closing)
            return answers
        if closing:
            tells = CloseFlags.SMB2_CLOSE_FLAG_POSTQUERY_ATTRIB if self._purpose in _WRITING else 0
            requests = [*requests, _made(SMB2CloseRequest, flags=tells)]
        for each in requests:
            each["file_id"] = self._id or _JUST_OPENED
        answers = await self._channel.ask([self._opening(), *requests] if opening else requests, size)
        if opening and not answers[0].status:
            self._opened = answers[0].body
            self._id = _OPENED.unpack_from(self._opened)[-1]
        if closing and not answers[-1].status:
            self._id, self._closed = None, answers[-1].body
        if refusal := self._channel.refusal_of_compound(answers):
            raise refusal
        if opening:
            answers.pop(0).checked()
        # After a refusal, a server may fail the rest of the compound too.
        if closing and (status := answers.pop().status) and not any(each.status for each in answers):
            # A file has been renamed all the same, so that must not look like a refusal.
            raise Passing(str(by_status(status))) if self._purpose == "move" else by_status(status)
        return answers

    def _opening(self) -> Any:
        access, share, disposition, options = _OPENINGS[self._purpose]
        name, level = self._name.encode("utf-16-le"), ImpersonationLevel.Impersonation
        head = _CREATE.pack(57, level, access, share, disposition, options, _HEADER + _CREATE.size, len(name))
        return _made(_CreateRequest, packed=head + (name or bytes(2)))

    async def _close(self) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way)
        if self._id:
            with suppress(EndpointError):
                await self._ask([], 0, closing=True)


def _made(kind: Any, **values: object) -> Any:
    structure = kind()
    for name, value in values.items():
        structure[name] = value
    return structure


def _read(offset: int, length: int) -> Any:
    return _made(SMB2ReadRequest, offset=offset, length=length, padding=_HEADER + 16)


def _next_page() -> Any:
    return _made(
        SMB2QueryDirectoryRequest,
        file_information_class=FileInformationClass.FILE_FULL_DIRECTORY_INFORMATION,
        output_buffer_length=CREDIT,
        buffer="*".encode("utf-16-le"),
    )


def _payload(place: struct.Struct, answer: Answer) -> bytes:
    offset, length = place.unpack_from(answer.checked())
    return answer.body[offset - _HEADER : offset - _HEADER + length]


def _block_in(answer: Answer) -> bytes:
    return b"" if answer.status == NtStatus.STATUS_END_OF_FILE else _payload(_READ, answer)


def _entries_in(page: bytes) -> Iterator[Entry]:
    start, step = 0, -1
    while step:
        step, written, changed, size, attributes, length, tag = _LISTED.unpack_from(page, start)
        name = page[start + _LISTED.size : start + _LISTED.size + length].decode("utf-16-le", "surrogatepass")
        if attributes & FileAttributes.FILE_ATTRIBUTE_REPARSE_POINT and tag & _NAMES_ANOTHER_FILE:
            yield Entry(name, kind="other")
        elif name not in (".", ".."):
            yield _entry(name, size, written, changed, attributes)
        start += step


def _entry(name: str, size: int, written: int, changed: int, attributes: int) -> Entry:
    """Times are tenths of a microsecond since 1601."""
    modified_ns = (written // 10 - _MICROSECONDS_TO_1970) * 1000 if written else None
    if attributes & FileAttributes.FILE_ATTRIBUTE_DIRECTORY:
        return Entry(name, None, modified_ns, "folder")
    return Entry(name, size, modified_ns, revision=str(changed // 10))
