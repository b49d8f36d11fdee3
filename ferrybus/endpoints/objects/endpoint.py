"""An object store as folders: a folder is the start of a key, and a file appears whole."""

import asyncio
import os
import posixpath
import re
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, closing, suppress
from dataclasses import replace as changed
from typing import TYPE_CHECKING, ClassVar, Generic, TypeVar

from ferrybus.endpoints.base import Entry, FolderEndpoint, from_root
from ferrybus.endpoints.errors import (
    Denied,
    EndpointError,
    Exists,
    LoginFailed,
    Missing,
    Passing,
    Replaced,
    Unreachable,
    Unsupported,
)
from ferrybus.endpoints.objects.listings import Page, entry_of_headers, name_below
from ferrybus.endpoints.objects.refusals import OTHER_SERVICE, Refusals, StaleToken, is_throttling
from ferrybus.endpoints.objects.requests import Request, with_tries
from ferrybus.endpoints.objects.settings import ObjectStoreSettings
from ferrybus.endpoints.objects.uploads import ONE_REQUEST, PART, Line, Room, Upload, fill, put_parts
from ferrybus.endpoints.tokens import Token, TokenCache
from ferrybus.endpoints.window import Window
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.threads import WORTH_A_THREAD
from ferrybus.foundation.tls import client_context, read_authorities

if TYPE_CHECKING:
    from ferrybus.endpoints.http.wire import Reply, Sender

Login = TypeVar("Login")

_LIGHT = 64 * 1024  # bytes, up to which an upload counts as any other request
_LONGEST_KEY = 1024
_ABORT_SECONDS = 5


class ObjectStoreEndpoint(FolderEndpoint, Generic[Login]):
    """The subclass signs each `Request`, and speaks its service's form of listings and uploads in parts."""

    settings: ObjectStoreSettings
    records_settings = True
    atomic_write = True
    login_pause = 10  # a refused key or token locks no account
    most_parts: ClassVar[int]
    variables: ClassVar[str]  # how the names of its environment variables begin

    def __init__(self, settings: ObjectStoreSettings) -> None:
        super().__init__(settings)
        self._login = TokenCache(self.log_in)
        self._sender: Sender | None = None
        self._requests, self._uploads = Window(32, 128), Window(8, 32)
        self._light_line, self._heavy_line = Line(self._requests), Line(self._uploads)
        self._room = Room()
        self._refusal: str | None = None

    @property
    def files_in_flight(self) -> int:
        return 64

    @property
    def small_files_in_flight(self) -> int:
        return self._requests.most

    @property
    @abstractmethod
    def refusals(self) -> Refusals: ...

    @abstractmethod
    async def log_in(self) -> Token[Login]: ...

    @abstractmethod
    async def list_page(self, prefix: str, start: str | None, most: int | None) -> Page:
        """The objects and folders right below `prefix`. `start` is the last page's `next`."""

    @abstractmethod
    def sign(self, login: Login, request: Request) -> tuple[str, dict[str, str]]:
        """The URL and all headers."""

    @abstractmethod
    def headers_of_new_object(self) -> dict[str, str]: ...

    @abstractmethod
    def upload(self, key: str) -> Upload: ...

    def headers_of_read(self) -> dict[str, str]:
        return {}

    async def before_delete(self, key: str, revision: str | None) -> None:
        """Raise what the service would not say of the delete itself."""

    def absolute(self, path: str) -> str:
        return from_root(path)

    def check(self) -> None:
        if self.settings.ca_file:
            read_authorities(self.settings.ca_file)

    async def close(self) -> None:
        sender, self._sender = self._sender, None
        if sender:
            sender.close()

    async def list(self, folder: str) -> Sequence[Entry]:
        prefix = "" if folder == "/" else f"{self.key_of(folder)}/"
        entries: dict[str, Entry] = {}
        async for entry in self._listed(prefix):
            name = name_below(prefix, entry.name)
            # An empty object that is named like a subfolder is its placeholder.
            if name and (
                entry.size or name not in entries or (entry.kind == "folder" and not entries[name].size)
            ):
                entries[name] = changed(entry, name=name)
        return tuple(entries.values())

    async def stat(self, path: str) -> Entry:
        if path == "/":
            await self._holds_anything("")
            return Entry("", kind="folder")
        key = self.key_of(path)
        with suppress(Missing):
            return await self.head(key)
        # The answer to HEAD has no body, so only another request tells a missing key from a missing bucket.
        try:
            if await self._holds_anything(f"{key}/"):
                return Entry(posixpath.basename(key), kind="folder")
        except Denied:
            with closing(await self._ask(Request("GET", key, headers=self.headers_of_read()))) as reply:
                return entry_of_headers(key, reply.headers)
        raise Missing("no such object")

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        key = self.key_of(path)
        if offset and offset >= ((await self.stat(path)).size or 0):
            return
        headers = self.headers_of_read() | ({"range": f"bytes={offset}-"} if offset else {})
        with closing(await self._ask(Request("GET", key, headers=headers))) as reply:
            has_end = "content-length" in reply.headers or "transfer-encoding" in reply.headers
            starts_right = reply.headers.get("content-range", "bytes 0-").startswith(f"bytes {offset}-")
            if not (starts_right and has_end):
                raise Passing(OTHER_SERVICE)
            async with aclosing(reply.chunks()) as chunks:
                async for chunk in chunks:
                    yield chunk

    def turn_to_write(self, size: int) -> AbstractAsyncContextManager[None]:
        return (self._heavy_line if size > _LIGHT else self._light_line).turn(size)

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int | None:
        key, buffer = self.key_of(path), bytearray()
        condition = {} if replace else {"if-none-match": "*"}
        if await fill(buffer, chunks, _LIGHT):
            return await self._put(key, buffer, condition)
        async with self._room.turn:
            if not await self._room.fill(buffer, chunks, ONE_REQUEST):
                return await self._put_in_parts(key, buffer, chunks, condition)
        self._room.take(size := len(buffer))
        try:
            return await self._put(key, buffer, condition)
        finally:
            self._room.give_back(size)

    async def remove(self, path: str) -> None:
        key = self.key_of(path)
        await self.before_delete(key, None)
        await self.send(Request("DELETE", key))

    async def remove_revision(self, path: str, revision: str) -> None:
        key = self.key_of(path)
        await self.before_delete(key, revision)
        try:
            await self.send(Request("DELETE", key, headers={"if-match": f'"{revision}"'}))
        except Exists:
            raise Replaced("a newer object has taken its name") from None
        except Unsupported:  # a look-alike of S3. The look just before is all that it allows.
            await self.remove(path)

    def key_of(self, path: str) -> str:
        key = path.removeprefix("/")
        if not {"", ".", ".."}.isdisjoint(key.split("/")):
            raise EndpointError("a key cannot have an empty part, or one that is . or ..")
        if re.search("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]", key):
            raise EndpointError("a key must be UTF-8 without control characters. Set another 'name'.")
        if len(key.encode()) > _LONGEST_KEY:
            raise EndpointError(f"a key can have at most {_LONGEST_KEY:,} bytes. Shorten 'path' or 'name'.")
        return key

    async def head(self, key: str) -> Entry:
        reply = await self.send(Request("HEAD", key, headers=self.headers_of_read()))
        return entry_of_headers(key, reply.headers)

    async def send(self, request: Request, *, repeatable: bool = False) -> "Reply":
        return await with_tries(lambda: self._send_once(request), repeatable=repeatable)

    def variable(self, name: str) -> str | None:
        return os.environ.get(f"{self.variables}_{name}")

    async def peer_certificate(self) -> bytes | None:
        url = self.settings.url  # Amazon and Azure see to their own
        if not (url and url.startswith("https:")):
            return None
        with closing(await self._connected().send("HEAD", url, {})) as reply:
            return reply.certificate

    def _connected(self) -> "Sender":
        if not self._sender:
            from ferrybus.endpoints.http.wire import Sender

            settings, proxy = self.settings, self.variable("PROXY_URL")
            is_secure = settings.service.startswith("https:")
            trust = client_context(settings.ca_file, with_system=True) if is_secure else None
            self._sender = Sender(settings.service, trust, proxy, settings.timeout)
        return self._sender

    async def _send_once(self, request: Request) -> "Reply":
        with closing(await self._ask(request)) as reply:
            if code := _code_in(await reply.read()):  # which can follow a good status
                raise self.refusals.of_answer(reply.status, code)
            return reply

    async def _ask(self, request: Request) -> "Reply":
        """Its place in the window ends with the answer's head, as a download may be feeding an upload."""
        window = self._uploads if len(request.body) > _LIGHT else self._requests
        async with window, self._logged_in() as login:
            if len(request.body) >= WORTH_A_THREAD:
                url, headers = await asyncio.to_thread(self.sign, login, request)
            else:
                url, headers = self.sign(login, request)
            asked_at = time.monotonic()
            reply = await self._connected().send(request.method, url, headers, request.body)
            if 200 <= reply.status < 300:
                window.answered(asked_at)
                return reply
            with closing(reply):
                code = _code_in(await reply.read())
            if reply.status == 503 or is_throttling(reply.status, code):
                window.overloaded(asked_at)
            if (request.method, reply.status) == ("HEAD", 404):
                raise Missing("no such object")
            raise self.refusals.of_answer(reply.status, code)

    @asynccontextmanager
    async def _logged_in(self) -> AsyncIterator[Login]:
        if self._refusal:
            raise LoginFailed(self._refusal)
        try:
            try:
                yield await self._login.get()
            except UsageError as error:
                raise LoginFailed(f"cannot log in: {error}") from None
        except StaleToken:
            self._login.forget()
            raise
        except LoginFailed as error:
            self._refusal = str(error)
            raise

    async def _listed(self, prefix: str, page_size: int | None = None) -> AsyncGenerator[Entry, None]:
        start = None
        while True:  # a page may be empty, and yet not the last
            page = await self.list_page(prefix, start, page_size)
            for entry in page.entries:
                yield entry
            if not page.next:
                return
            if page.next == start:
                raise Passing(OTHER_SERVICE)
            start = page.next

    async def _holds_anything(self, prefix: str) -> bool:
        async with aclosing(self._listed(prefix, 1)) as entries:
            return await anext(entries, None) is not None

    async def _put(self, key: str, content: bytearray, condition: dict[str, str]) -> int:
        await self.send(Request("PUT", key, headers=self.headers_of_new_object() | condition, body=content))
        return len(content)

    async def _put_in_parts(
        self, key: str, start: bytearray, rest: AsyncIterator[bytes], condition: dict[str, str]
    ) -> int:
        size, upload = len(start), self.upload(key)

        async def counted() -> AsyncIterator[bytes]:
            nonlocal size
            while size <= self.most_parts * PART:
                if (chunk := await anext(rest, None)) is None:
                    return
                size += len(chunk)
                yield chunk
            raise EndpointError(f"the file is over the limit of {self.most_parts * PART:,} bytes")

        try:
            try:
                await self._refuse_taken_name(key, condition)  # spares the upload
                await upload.begin()
                parts = await put_parts(upload, self._room, start, counted())
                await self._refuse_taken_name(key, condition)  # for a service that ignores the condition
            except Passing as error:
                raise Unreachable(f"nothing was stored: {error}") from None
            await upload.complete(parts, condition)
        except BaseException:
            with suppress(EndpointError, TimeoutError):
                await asyncio.wait_for(upload.abort(), _ABORT_SECONDS)
            raise
        return size

    async def _refuse_taken_name(self, key: str, condition: dict[str, str]) -> None:
        if condition:
            with suppress(Missing, Denied):
                await with_tries(lambda: self.head(key), repeatable=True)
                raise Exists("the name is taken")


def _code_in(body: bytes) -> str:
    found = re.search(rb"<Code>([\w.]{1,60})</Code>", body)
    return found[1].decode() if found else ""
