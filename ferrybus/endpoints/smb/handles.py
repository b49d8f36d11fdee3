# mypy: disable-error-code="import-untyped"
"""Open files and folders. In SMB everything is done through one, a rename and a removal too."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Literal

from smbprotocol.exceptions import EndOfFile, NoMoreFiles, NoSuchFile
from smbprotocol.file_info import (
    FileAttributes,
    FileBasicInformation,
    FileDispositionInformation,
    FileInformationClass,
    FileRenameInformation,
)
from smbprotocol.open import CreateDisposition as Disposition
from smbprotocol.open import (
    CreateOptions,
    ImpersonationLevel,
    Open,
    SMB2QueryDirectoryResponse,
    SMB2SetInfoRequest,
)
from smbprotocol.open import DirectoryAccessMask as FolderAccess
from smbprotocol.open import FilePipePrinterAccessMask as Access
from smbprotocol.open import ShareAccess as Share

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import EndpointError, Passing, Unsupported
from ferrybus.endpoints.smb.names import windows_path
from ferrybus.endpoints.smb.session import SmbSession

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

_EPOCH = datetime(1601, 1, 1, tzinfo=UTC)
_MICROSECONDS_TO_1970 = 11_644_473_600 * 10**6
_NAMES_ANOTHER_FILE = 0x20000000  # in a reparse tag: a link or junction, unlike a deduplicated file
_LISTED = struct.Struct("<I20xQQQ8xIII")  # FILE_FULL_DIR_INFORMATION, up to the name


class Handle:
    def __init__(self, session: SmbSession, opened: Any) -> None:
        self._session = session
        self._open = opened

    @property
    def size(self) -> int:
        """When it was opened."""
        return int(self._open.end_of_file)

    def entry(self, name: str) -> Entry:
        written, changed = (
            (time.replace(tzinfo=UTC) - _EPOCH) // timedelta(microseconds=1)
            for time in (self._open.last_write_time, self._open.change_time)
        )
        return _entry(name, self.size, written, changed, self._open.file_attributes)

    def entries(self) -> Iterator[Entry]:
        while page := self._next_page():
            start, step = 0, -1
            while step:
                step, written, changed, size, attributes, length, tag = _LISTED.unpack_from(page, start)
                name = page[start + _LISTED.size : start + _LISTED.size + length].decode(
                    "utf-16-le", "surrogatepass"
                )
                if attributes & FileAttributes.FILE_ATTRIBUTE_REPARSE_POINT and tag & _NAMES_ANOTHER_FILE:
                    yield Entry(name, kind="other")
                elif name not in (".", ".."):
                    yield _entry(name, size, written // 10, changed // 10, attributes)
                start += step

    def read(self, offset: int) -> Iterator[bytes]:
        while True:
            with self._session.asking():
                try:
                    block = self._open.read(offset, self._session.block)
                except EndOfFile:
                    return
            if not block:
                return
            offset += len(block)
            yield block

    def write(self, chunks: Iterator[bytes], offset: int) -> None:
        for chunk in chunks:
            done = 0
            while done < len(chunk):
                with self._session.asking():
                    stored = self._open.write(chunk[done : done + self._session.block], offset + done)
                if not stored:
                    raise EndpointError("the server takes no more bytes. Its disk may be full.")
                done += stored
            offset += done
        with suppress(Unsupported):
            self.flush()

    def flush(self) -> None:
        with self._session.asking():
            self._open.flush()

    def rename(self, target: str, replace: bool) -> None:
        self._set(FileRenameInformation(), replace_if_exists=replace, file_name=windows_path(target))

    def delete_on_close(self) -> None:
        self._set(FileDispositionInformation(), delete_pending=True)

    def set_modified(self, modified_ns: int) -> None:
        self._set(FileBasicInformation(), last_write_time=modified_ns // 100 + _MICROSECONDS_TO_1970 * 10)

    def close(self) -> None:
        with self._session.asking():
            self._open.close()

    def _next_page(self) -> bytes:
        """As bytes, because smbprotocol's own parser makes a large listing eight times as slow."""
        request, _ = self._open.query_directory(
            "*", FileInformationClass.FILE_FULL_DIRECTORY_INFORMATION, send=False
        )
        with self._session.asking(), suppress(NoMoreFiles, NoSuchFile):
            reply = SMB2QueryDirectoryResponse()
            reply.unpack(self._ask(request)["data"].get_value())
            return bytes(reply["buffer"].get_value())
        return b""

    def _set(self, information: Any, **values: object) -> None:
        for key, value in values.items():
            information[key] = value
        request = SMB2SetInfoRequest()
        request["info_type"] = information.INFO_TYPE
        request["file_info_class"] = information.INFO_CLASS
        request["file_id"] = self._open.file_id
        request["buffer"] = information
        with self._session.asking():
            self._ask(request)

    def _ask(self, request: Any) -> Any:
        connection, tree = self._session.connection, self._session.tree
        return connection.receive(connection.send(request, tree.session.session_id, tree.tree_connect_id))


@contextmanager
def open_for(purpose: Purpose, session: SmbSession, path: str) -> Iterator[Handle]:
    name = windows_path(path)
    if session.tree.is_dfs_share:  # there a path begins with the server and the share
        name = f"{session.tree.share_name}\\{name}".strip("\\")
    access, share, disposition, options = _OPENINGS[purpose]
    opened = Open(session.tree, name)
    with session.asking():
        opened.create(ImpersonationLevel.Impersonation, access, 0, share, disposition, options)
    handle = Handle(session, opened)
    try:
        yield handle
    except BaseException:
        with suppress(EndpointError):
            handle.close()
        raise
    try:
        handle.close()
    except EndpointError as error:
        if purpose == "move":  # it has been renamed all the same, so this must not look like a refusal
            raise Passing(str(error)) from None
        raise


def _entry(name: str, size: int, written: int, changed: int, attributes: int) -> Entry:
    """Times are microseconds since 1601."""
    modified_ns = (written - _MICROSECONDS_TO_1970) * 1000 if written else None
    if attributes & FileAttributes.FILE_ATTRIBUTE_DIRECTORY:
        return Entry(name, None, modified_ns, "folder")
    return Entry(name, size, modified_ns, revision=str(changed))
