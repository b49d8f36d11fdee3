"""An object store as folders: a folder is the start of a key, and a file appears whole."""

import asyncio
import os
import posixpath
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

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
from ferrybus.endpoints.objects.changes import IDLE_SECONDS, Change, Sender, with_tries
from ferrybus.endpoints.objects.exiting import outwait_threads_at_exit
from ferrybus.endpoints.objects.refusals import Refusals, StaleToken
from ferrybus.endpoints.objects.settings import ObjectStoreSettings
from ferrybus.endpoints.objects.uploads import PART, Upload, fill, put_parts
from ferrybus.endpoints.recovery import without_secrets
from ferrybus.endpoints.tokens import Token, TokenCache
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.tls import client_context, read_authorities

if TYPE_CHECKING:
    import httpx
    from obstore import ObjectMeta
    from obstore.store import AzureStore, S3Store

    Store = AzureStore | S3Store

Login = TypeVar("Login")

_MIB = 2**20
ONE_REQUEST = 16 * _MIB  # held in memory
_LONGEST_KEY = 1024
_ABORT_SECONDS = 5


class ObjectStoreEndpoint(FolderEndpoint, Generic[Login]):
    """obstore lists and reads. What changes the bucket is a `Change`, signed by the subclass."""

    settings: ObjectStoreSettings
    atomic_write = True
    login_pause = 10  # a refused key or token locks no account
    most_parts: ClassVar[int]
    variables: ClassVar[str]  # how the names of obstore's environment variables begin

    def __init__(self, settings: ObjectStoreSettings) -> None:
        super().__init__(settings)
        self._login = TokenCache(self.log_in)
        self._reader: tuple[Login, Store] | None = None
        self._sender: Sender | None = None
        self._large_upload = asyncio.Lock()  # one at a time, which bounds the memory
        self._refusal: str | None = None

    @property
    @abstractmethod
    def refusals(self) -> Refusals: ...

    @abstractmethod
    async def log_in(self) -> Token[Login]: ...

    @abstractmethod
    def open_store(self, login: Login, options: dict[str, Any]) -> "Store":
        """obstore fills in from the environment whatever it is not told, so tell it all that matters."""

    @abstractmethod
    def sign(self, login: Login, change: Change) -> tuple[str, dict[str, str]]:
        """The URL and all headers."""

    @abstractmethod
    def headers_of_new_object(self) -> dict[str, str]: ...

    @abstractmethod
    def upload(self, key: str) -> Upload: ...

    async def before_delete(self, key: str, revision: str | None) -> None:
        """Raise what the service would not say of the delete itself."""

    def settings_for_recovery(self) -> dict[str, Any] | None:
        return without_secrets(self.settings)

    def absolute(self, path: str) -> str:
        return from_root(path)

    def check(self) -> None:
        self._certificates()

    async def close(self) -> None:
        sender, self._sender, self._reader = self._sender, None, None
        if sender:
            await sender.close()

    async def list(self, folder: str) -> Sequence[Entry]:
        prefix = "" if folder == "/" else f"{self.key_of(folder)}/"
        async with self.asking() as store:
            found = await store.list_with_delimiter_async(prefix or None)
        names = (path.removeprefix(prefix) for path in found["common_prefixes"])
        entries = {name: Entry(name, kind="folder") for name in names if name}
        for meta in found["objects"]:
            # Placeholders are the folder's own key, and an empty object named like a subfolder.
            entry = _entry(meta)
            if entry.name and meta["path"].startswith(prefix) and (entry.size or entry.name not in entries):
                entries[entry.name] = entry
        return tuple(entries.values())

    async def stat(self, path: str) -> Entry:
        if path == "/":
            await self._holds_anything(None)
            return Entry("", kind="folder")
        key = self.key_of(path)
        with suppress(Missing):
            return await self.head(key)
        # The answer to HEAD has no body, so only another request tells a missing key from a missing bucket.
        try:
            if await self._holds_anything(key):
                return Entry(posixpath.basename(key), kind="folder")
        except Denied:
            async with self.asking() as store:
                return _entry((await store.get_async(key)).meta)
        raise Missing("no such object")

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        key = self.key_of(path)
        if offset and offset >= ((await self.stat(path)).size or 0):
            return
        async with self.asking() as store:
            reply = await store.get_async(key, options={"range": {"offset": offset}} if offset else None)
            async for chunk in reply.stream(min_chunk_size=_MIB // 4):
                yield bytes(chunk)

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int | None:
        key, buffer = self.key_of(path), bytearray()
        condition = {} if replace else {"if-none-match": "*"}
        if await fill(buffer, chunks, _MIB):
            return await self._put(key, buffer, condition)
        async with self._large_upload:
            if await fill(buffer, chunks, ONE_REQUEST):
                return await self._put(key, buffer, condition)
            return await self._put_in_parts(key, buffer, chunks, condition)

    async def remove(self, path: str) -> None:
        key = self.key_of(path)
        await self.before_delete(key, None)
        await self.send(Change("DELETE", key))

    async def remove_revision(self, path: str, revision: str) -> None:
        key = self.key_of(path)
        await self.before_delete(key, revision)
        try:
            await self.send(Change("DELETE", key, headers={"if-match": f'"{revision}"'}))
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
        async with self.asking() as store:
            return _entry(await store.head_async(key))

    @asynccontextmanager
    async def asking(self) -> AsyncIterator["Store"]:
        """The store, with its errors sorted."""
        from obstore.exceptions import BaseError

        async with self._logged_in() as login:
            try:
                if not self._reader or self._reader[0] is not login:
                    outwait_threads_at_exit()
                    self._reader = login, self.open_store(login, self._options())
                yield self._reader[1]
            except (BaseError, FileNotFoundError) as error:
                raise self.refusals.of_obstore(error) from None

    async def send(self, change: Change, *, repeatable: bool = False) -> "httpx.Response":
        return await with_tries(lambda: self._send_once(change), repeatable=repeatable)

    def variable(self, name: str) -> str | None:
        return os.environ.get(f"{self.variables}_{name}")

    async def peer_certificate(self) -> bytes | None:
        url = self.settings.url  # Amazon and Azure see to their own
        return await self._connected().peer_certificate(url) if url and url.startswith("https:") else None

    def _connected(self) -> Sender:
        if not self._sender:
            settings, proxy = self.settings, self.variable("PROXY_URL")
            trust = settings.service.startswith("https:") and client_context(
                settings.ca_file, with_system=True
            )
            self._sender = Sender(settings.service, trust, proxy, settings.timeout)
        return self._sender

    async def _send_once(self, change: Change) -> "httpx.Response":
        async with self._logged_in() as login:
            if len(change.body) > _MIB:
                url, headers = await asyncio.to_thread(self.sign, login, change)
            else:
                url, headers = self.sign(login, change)
            reply = await self._connected().send(change, url, headers)
            code = re.search(rb"<Code>(\w{1,60})</Code>", reply.content)
            if code or not reply.is_success:
                raise self.refusals.of_answer(reply.status_code, code[1].decode() if code else "")
            return reply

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

    def _options(self) -> dict[str, Any]:
        client = {
            "allow_http": self.address.startswith("http://"),
            "allow_invalid_certificates": False,
            "connect_timeout": timedelta(seconds=self.settings.timeout),
            "read_timeout": timedelta(seconds=self.settings.timeout),
            "timeout": timedelta(days=365),  # for a whole request; it cannot be turned off
            "pool_idle_timeout": timedelta(seconds=IDLE_SECONDS),
        }
        trusted = {"root_certificate": pem} if (pem := self._certificates()) else {}
        return {"client_options": client | trusted, "retry_config": {"max_retries": 0}}

    async def _holds_anything(self, prefix: str | None) -> bool:
        async with self.asking() as store:
            return bool(await anext(store.list(prefix, chunk_size=1), None))

    async def _put(self, key: str, content: bytearray, condition: dict[str, str]) -> int:
        await self.send(Change("PUT", key, headers=self.headers_of_new_object() | condition, body=content))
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
                parts = await put_parts(upload, start, counted())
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

    def _certificates(self) -> bytes | None:
        return read_authorities(self.settings.ca_file).encode() if self.settings.ca_file else None


def _entry(meta: "ObjectMeta") -> Entry:
    # HEAD has whole seconds and a quoted ETag. A listing may have neither, and the two must agree.
    return Entry(
        posixpath.basename(meta["path"]),
        meta["size"],
        int(meta["last_modified"].timestamp()) * 10**9,
        revision=meta["e_tag"] and meta["e_tag"].strip('"'),
    )
