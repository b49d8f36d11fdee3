"""A second SFTP client, for servers that get on badly with the first. It is also a whole blocking plug-in."""

import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from ferrybus.endpoints import (
    BlockingFolderEndpoint,
    Denied,
    EndpointError,
    Entry,
    Exists,
    LoginFailed,
    Missing,
    Passing,
    Secret,
    SettingError,
    Unsupported,
    permissions,
)
from ferrybus.endpoints.offset_trial import Operation
from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings
from ferrybus.endpoints.sftp.settings import SshLogin
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.settings import Duration, LocalPath
from ferrybus.foundation.text import printable

if TYPE_CHECKING:
    from ferrybus.endpoints.sftp_paramiko.client import Client, RemoteFile

_KINDS: dict[int, Literal["file", "folder"]] = {0: "file", stat.S_IFREG: "file", stat.S_IFDIR: "folder"}


class ParamikoSettings(SshLogin):
    password: Secret | None = None
    """The account's password. It also answers a lone keyboard-interactive prompt."""
    key_file: LocalPath | None = None
    """A private Ed25519, ECDSA or RSA key in OpenSSH, PEM or PKCS#8 format."""
    timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long to wait for a connection, and for each answer."""
    trust_append: bool = False
    """Append without trying it on a scratch file first, for a server that can append but takes no hidden file."""


class ParamikoEndpoint(BlockingFolderEndpoint):
    """A folder on an SFTP server, by a second client that sends one request at a time."""

    settings: ParamikoSettings
    records_settings = True
    extra = Extra("paramiko", "paramiko")
    sets_modes = True

    def __init__(self, settings: ParamikoSettings) -> None:
        super().__init__(settings)
        self._twin = SftpEndpoint(SftpSettings.model_construct(**dict(settings)))  # never connected
        self._client: Client | None = None
        self._refusal: str | None = None

    @property
    def address(self) -> str:
        """The same as that of `sftp`, so either type finishes what the other began."""
        return self._twin.address

    def absolute(self, path: str) -> str:
        return self._twin.absolute(path)

    def check(self) -> None:
        if not (self.settings.password or self.settings.key_file or self.settings.key):
            raise SettingError(
                "user", "this type uses no agent or default key. Set 'key_file' or 'password'."
            )
        self._twin.check()

    def disconnect(self) -> None:
        if self._client:
            self._client.hang_up()

    def list(self, folder: str) -> Iterable[Entry]:
        try:
            found = self._connected().listdir_attr(_utf8(folder))
        except UnicodeDecodeError:
            self.disconnect()  # the folder is still open there
            raise EndpointError("a name in it is not UTF-8. Rename that file, or use type 'sftp'.") from None
        except Missing:
            if self._look(folder):
                raise EndpointError("it is there, but is not a folder that can be listed") from None
            raise
        if not found and self._connected().is_openssh:
            self.stat(f"{folder}/.")  # it leaves out what it may not look at, which may be everything
        return [_entry(each.filename, each) for each in found]

    def stat(self, path: str) -> Entry:
        return _entry(posixpath.basename(path), self._connected().lstat(_utf8(path)))

    def real_path(self, folder: str) -> str:
        return str(self._connected().normalize(_utf8(folder)))

    def read(self, path: str, *, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        with self._open(path, "READ") as file:
            while block := file.read(offset):
                offset += len(block)
                yield block

    def write(self, path: str, chunks: Iterator[bytes], *, replace: bool) -> None:
        mode = permissions.requested.get().on_a_server
        with self._unless_taken(path, replace):
            file = self._open(path, "WRITE", "CREATE", "TRUNC", *([] if replace else ["EXCL"]), mode=mode)
        with file:
            file.write(chunks, 0)
        self._apply_permissions(path)

    def is_known_to(self, operation: Operation) -> bool:
        return (operation == "append" and self.settings.trust_append) or self._connected().is_openssh

    def append(self, path: str, chunks: Iterator[bytes]) -> None:
        # Some servers obey only the flag and others only the offset, so both must be right.
        if (size := self.stat(path).size) is None:
            raise Unsupported("the server does not tell the file's size, which appending needs")
        with self._open(path, "WRITE", "APPEND") as file:
            file.write(chunks, size)

    def resume(self, path: str, offset: int, chunks: Iterator[bytes]) -> None:
        with self._open(path, "WRITE") as file:
            file.write(chunks, offset)
        self._apply_permissions(path)

    def rename(self, source: str, target: str, *, replace: bool) -> None:
        with self._unless_taken(target, replace):
            client = self._connected()
            if replace and b"posix-rename@openssh.com" not in client.extensions:
                raise Unsupported("the server has no rename that replaces")
            request = client.posix_rename if replace else client.rename
            try:
                request(_utf8(source), _utf8(target))
            except Denied:
                if client.is_openssh and _is_banned(request):
                    raise Unsupported("the server does not allow this kind of rename") from None
                raise

    def remove(self, path: str) -> None:
        try:
            self._connected().remove(_utf8(path))
        except Missing:
            if not self._connected().is_openssh and self._look(path):
                raise EndpointError("the file is there, but the server will not remove it") from None
            raise

    def make_folder(self, path: str) -> None:
        try:
            if stat.S_ISREG(self._connected().stat(_utf8(path)).st_mode or 0):
                raise EndpointError(f"{printable(path)} is not a folder")
        except Missing:
            if (parent := posixpath.dirname(path) or ".") != path:
                self.make_folder(parent)
            self._connected().mkdir(path)
            self.sync_folder(parent)

    def sync_folder(self, path: str) -> bool:
        if self._connected().is_openssh:
            with suppress(Denied), self._open(path, "READ") as folder:
                return folder.sync()
        return False

    def set_modified(self, path: str, modified_ns: int) -> None:
        if not 0 <= (seconds := modified_ns // 10**9) < 2**32:
            raise Unsupported("SFTP has no times before 1970 or after 2105")
        self._connected().utime(_utf8(path), (seconds, seconds))

    def _apply_permissions(self, path: str) -> None:
        """As in `sftp.modes`."""
        wanted, client = permissions.requested.get(), self._connected()
        if wanted.replaces:
            with suppress(EndpointError):
                old, new = client.stat(wanted.replaces), client.stat(path)
                if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                    client.chown(path, old.st_uid, old.st_gid)
                if mode := permissions.shown_mode(old.st_mode):
                    client.chmod(path, mode)
        if wanted.exact is not None:
            with suppress(Missing):
                client.chmod(path, wanted.exact)

    def _open(self, path: str, *flags: str, mode: int | None = None) -> "RemoteFile":
        from ferrybus.endpoints.sftp_paramiko.client import RemoteFile

        return RemoteFile(self._connected(), _utf8(path), *flags, mode=mode)

    def _look(self, path: str) -> Entry | None:
        try:
            return self.stat(path)
        except (Passing, LoginFailed):
            raise
        except EndpointError:
            return None

    @contextmanager
    def _unless_taken(self, path: str, replace: bool) -> Iterator[None]:
        """Look first, as some servers replace anyway, and after a refusal, as SFTP gives no reason."""
        if not replace and self._look(path):
            raise Exists("the name is taken")
        try:
            yield
        except EndpointError as error:
            if type(error) is EndpointError and not replace and self._look(path):
                raise Exists("the name is taken") from None
            raise

    def _connected(self) -> "Client":
        from ferrybus.endpoints.sftp_paramiko.client import connect

        if self._refusal:
            raise LoginFailed(self._refusal)
        if not self._client or self._client.sock.closed:
            self.disconnect()
            try:
                self._client = connect(self._twin.settings)
            except (LoginFailed, UsageError) as error:
                self._refusal = str(error)
                raise LoginFailed(self._refusal) from None
        return self._client


def _utf8(path: str) -> str:
    if "\0" in path or path != path.encode(errors="replace").decode():
        raise EndpointError("a name must be UTF-8, without NUL. Rename the file, or use type 'sftp'.")
    return path


def _is_banned(rename: Callable[[str, str], None]) -> bool:
    """Empty paths name nothing, so only a ban on the request itself denies them."""
    try:
        with suppress(Missing):
            rename("", "")
    except Denied:
        return True
    return False


def _entry(name: str, attributes: Any) -> Entry:
    modified_ns = None if attributes.st_mtime is None else attributes.st_mtime * 10**9
    mode = attributes.st_mode or 0
    return Entry(
        name,
        attributes.st_size,
        modified_ns,
        _KINDS.get(stat.S_IFMT(mode), "other"),
        mode=permissions.shown_mode(mode),
    )
