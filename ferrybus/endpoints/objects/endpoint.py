"""An object store as folders: a folder is the start of a key, and a file appears whole."""

import asyncio
import posixpath
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from ferrybus.endpoints.base import Entry, FolderEndpoint, from_root
from ferrybus.endpoints.certificates import read_authorities
from ferrybus.endpoints.errors import (
    Denied,
    EndpointError,
    Exists,
    LoginFailed,
    Missing,
    Passing,
    Unreachable,
)
from ferrybus.endpoints.objects.exiting import outwait_threads_at_exit
from ferrybus.endpoints.objects.settings import ObjectStoreSettings
from ferrybus.endpoints.objects.uploads import feed, fill
from ferrybus.endpoints.recovery import without_secrets
from ferrybus.foundation.errors import UsageError

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import AzureStore, S3Store

    Store = AzureStore | S3Store

_MIB = 2**20
ONE_REQUEST = 16 * _MIB  # obstore makes only a single request conditional, and holds all of it in memory
_PART = 5 * _MIB  # the least that S3 takes
_PARTS_AT_ONCE = 2
_LONGEST_KEY = 1024


class ObjectStoreEndpoint(FolderEndpoint):
    settings: ObjectStoreSettings
    atomic_write = True
    noun: ClassVar[str]
    most_parts: ClassVar[int]

    def __init__(self, settings: ObjectStoreSettings) -> None:
        super().__init__(settings)
        self._stores: dict[bool, Store] = {}
        self._large_upload = asyncio.Lock()  # one at a time, which bounds the memory
        self.refusal: str | None = None

    @property
    @abstractmethod
    def login_keys(self) -> str:
        """The settings to check if the login is refused."""

    @abstractmethod
    def open_store(self, options: dict[str, Any]) -> "Store":
        """obstore fills in from the environment whatever it is not told, so tell it all that matters."""

    @abstractmethod
    async def delete(self, key: str) -> None:
        """Raises Missing if the key is not there."""

    async def log_in(self) -> None:
        """Get ready for a request."""

    def settings_for_recovery(self) -> dict[str, Any] | None:
        return without_secrets(self.settings)

    def absolute(self, path: str) -> str:
        return from_root(path)

    def check(self) -> None:
        self._certificates()

    async def close(self) -> None:
        self._stores.clear()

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
        if await fill(buffer, chunks, _MIB):
            return await self._put(key, buffer, replace)
        async with self._large_upload:
            if await fill(buffer, chunks, ONE_REQUEST):
                return await self._put(key, buffer, replace)
            return await self._put_in_parts(key, buffer, chunks, replace)

    async def remove(self, path: str) -> None:
        await self.delete(self.key_of(path))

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

    def _options(self, large: bool) -> dict[str, Any]:
        client = {
            "allow_http": self.address.startswith("http://"),
            "allow_invalid_certificates": False,
            "connect_timeout": timedelta(seconds=self.settings.timeout),
            # obstore sees no progress while it sends, so a large request gets more time instead.
            "read_timeout": timedelta(seconds=self.settings.timeout * (ONE_REQUEST // _MIB if large else 1)),
            "timeout": timedelta(days=365),  # for a whole request; it cannot be turned off
            # A put on a connection that the server is just closing would end in doubt. Servers wait 5 s or more.
            "pool_idle_timeout": timedelta(seconds=3),
        }
        trusted = {"root_certificate": pem} if (pem := self._certificates()) else {}
        return {"client_options": client | trusted, "retry_config": {"max_retries": 0}}

    @asynccontextmanager
    async def asking(self, *, large: bool = False) -> AsyncIterator["Store"]:
        """The store, with its errors sorted."""
        from obstore.exceptions import BaseError

        if self.refusal:
            raise LoginFailed(self.refusal)
        try:
            try:
                await self.log_in()
                if large not in self._stores:
                    outwait_threads_at_exit()
                    self._stores[large] = self.open_store(self._options(large))
                yield self._stores[large]
            except UsageError as error:
                raise LoginFailed(f"cannot log in: {error}") from None
            except (BaseError, FileNotFoundError) as error:
                raise self.explain(error) from None
        except LoginFailed as error:
            self.refusal = str(error)
            raise

    def explain(self, error: Exception) -> EndpointError:
        from ferrybus.endpoints.objects.refusals import explain

        return explain(error, noun=self.noun, login=self.login_keys)

    async def _holds_anything(self, prefix: str | None) -> bool:
        async with self.asking() as store:
            return bool(await anext(store.list(prefix, chunk_size=1), None))

    async def _put(self, key: str, content: bytearray, replace: bool) -> int:
        async with self.asking(large=len(content) > _MIB) as store:
            await store.put_async(
                key, content, mode="overwrite" if replace else "create", use_multipart=False
            )
        return len(content)

    async def _put_in_parts(
        self, key: str, start: bytearray, rest: AsyncIterator[bytes], replace: bool
    ) -> int:
        size, handed_over = 0, False

        async def whole() -> AsyncIterator[bytes]:
            while start:
                yield bytes(start[:_MIB])
                del start[:_MIB]
            async for chunk in rest:
                yield chunk

        async def content() -> AsyncIterator[bytes]:
            nonlocal size, handed_over
            async for chunk in whole():
                if (size := size + len(chunk)) > self.most_parts * _PART:
                    raise EndpointError(f"the file is over the limit of {self.most_parts * _PART:,} bytes")
                await self.log_in()  # a long upload outlives its first token
                yield chunk
            if not replace:
                await self._require_free(key)
            handed_over = True

        async def upload(chunks: AsyncIterator[bytes]) -> None:
            try:
                async with self.asking(large=True) as store:
                    await store.put_async(
                        key, chunks, use_multipart=True, chunk_size=_PART, max_concurrency=_PARTS_AT_ONCE
                    )
            except Passing as error:
                if handed_over:
                    raise
                raise Unreachable(f"nothing was stored: {error}") from None

        if not replace:
            await self._require_free(key)
        await feed(upload, content())
        return size

    async def _require_free(self, key: str) -> None:
        try:
            await self.head(key)
        except Missing:
            return
        except Denied:
            raise Denied(
                f"a file over {ONE_REQUEST // _MIB} MiB needs a look at whether its name is taken, which is"
                " denied. Allow the account to read and list, or set 'if_exists: overwrite'."
            ) from None
        except Passing as error:
            raise Unreachable(f"nothing was stored: {error}") from None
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
