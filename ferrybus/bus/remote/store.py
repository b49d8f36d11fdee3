"""A log and stored content that lie behind a server's API."""

import asyncio
import hashlib
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, aclosing, nullcontext
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO, Any

import httpx

from ferrybus.bus.content import ContentError, ContentStore
from ferrybus.bus.events import Event, Level
from ferrybus.bus.remote.calls import plain
from ferrybus.bus.remote.link import ApiLink, Refused
from ferrybus.bus.store import (
    PAGE,
    Cursor,
    Lease,
    LeaseHeld,
    LogError,
    LogStore,
    Mark,
    Query,
    Superseded,
)
from ferrybus.foundation.errors import describe
from ferrybus.foundation.threads import in_thread

_CHUNK = 512 * 1024
_READS = 3
_IN_MEMORY = 64 * 1024
_COPIES_AT_HAND, _BYTES_AT_HAND = 64, 256 * 2**20
_CALLS_AT_ONCE = 16  # httpx keeps 20 connections, and its pool slows down with the square of its size


class HttpStore(LogStore):
    def __init__(self, link: ApiLink, log_id: str) -> None:
        self._link, self._log_id = link, log_id

    @property
    def log_id(self) -> str:
        return self._log_id

    async def append(
        self,
        events: Sequence[Event],
        *,
        lease: Lease | None = None,
        cursor: Cursor | None = None,
        marks: Mapping[str, Mark | None] | None = None,
    ) -> None:
        await self._call("append", events=events, lease=lease, cursor=cursor, marks=marks)

    async def _read(self, query: Query) -> list[Event]:
        return list(map(Event.from_json, await self._call("read", **vars(query))))

    async def open_streams(
        self, prefix: str, *, after: str = "", limit: int = PAGE
    ) -> dict[str, list[Event]]:
        found = await self._call("open_streams", prefix=prefix, after=after, limit=limit)
        return {name: list(map(Event.from_json, events)) for name, events in found.items()}

    async def acquire(self, name: str, holder: str, seconds: float) -> Lease:
        return Lease(**await self._call("acquire", name=name, holder=holder, seconds=seconds))

    async def renew(self, lease: Lease, seconds: float) -> None:
        await self._call("renew", lease=lease, seconds=seconds)

    async def release(self, lease: Lease) -> None:
        await self._call("release", lease=lease)

    async def holders(self, prefix: str) -> dict[str, str]:
        return dict(await self._call("holders", prefix=prefix))

    async def marks(self, prefix: str, *, after: str = "", limit: int | None = None) -> dict[str, Mark]:
        return dict(await self._call("marks", prefix=prefix, after=after, limit=limit))

    async def cursors(self) -> dict[str, int]:
        return dict(await self._call("cursors"))

    async def drop_cursor(self, name: str) -> None:
        await self._call("drop_cursor", name=name)

    async def prune(self, older_than: Mapping[Level, datetime], *, up_to: int | None = None) -> int:
        return int(await self._call("prune", older_than=older_than, up_to=up_to))

    async def find_damage(self) -> list[str]:
        return list(await self._call("find_damage"))

    async def close(self) -> None:
        await self._link.close()

    async def _call(self, call: str, **arguments: Any) -> Any:
        answer = await self._link.call(f"log/{call}", **plain(arguments))
        if "superseded" in answer:
            raise Superseded(answer["superseded"])
        if "held_by" in answer:
            raise LeaseHeld(arguments["name"], answer["held_by"])
        return answer["value"]


class HttpContentStore(ContentStore):
    def __init__(self, link: ApiLink, scratch: Path) -> None:
        self._link, self._scratch = link, scratch
        self._turns = asyncio.Semaphore(_CALLS_AT_ONCE)
        # By holder and hash, with their sizes. A spooled copy is usually read at once, so it need not come back.
        self._at_hand: dict[tuple[str, str], tuple[IO[bytes], int]] = {}

    async def put(self, holder: str, chunks: AsyncIterator[bytes]) -> str:
        """By way of a nameless file: a slow source must not hold a request open, and a request may be repeated."""
        digest, size = hashlib.sha256(), 0
        with ExitStack() as closing:
            file = closing.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(self._scratch)))

            def body() -> bytes | AsyncIterator[bytes]:
                file.seek(0)
                return file.read() if size <= _IN_MEMORY else _chunks_of(file, size)

            try:
                async for chunk in chunks:
                    digest.update(chunk)
                    if (size := size + len(chunk)) <= _IN_MEMORY:
                        file.write(chunk)
                    else:
                        await in_thread(partial(file.write, chunk))
                async with self._turns:
                    answer = await self._link.send("PUT", "content", body, params={"holder": holder})
            except (OSError, LogError) as error:
                raise ContentError(f"cannot store a copy on the server: {describe(error)}") from error
            if answer.json() != digest.hexdigest():
                raise ContentError(
                    "a copy was changed on its way to the server. Check the proxies in between."
                )
            if holder.startswith("spool/") and size <= _BYTES_AT_HAND:
                self._keep((holder, digest.hexdigest()), file, size)
                closing.pop_all()
        return digest.hexdigest()

    async def read(self, holder: str, sha256: str) -> AsyncGenerator[bytes, None]:
        digest, kept = hashlib.sha256(), self._at_hand.pop((holder, sha256), None)
        with kept[0] if kept else nullcontext():
            async with aclosing(_chunks_of(*kept) if kept else self._download(holder, sha256)) as chunks:
                async for chunk in chunks:
                    digest.update(chunk)
                    yield chunk
        if digest.hexdigest() != sha256:
            raise ContentError(f"the stored copy {holder}/{sha256} is damaged. Restore it from a backup.")

    def _keep(self, key: tuple[str, str], file: IO[bytes], size: int) -> None:
        self._let_go([key])
        self._at_hand[key] = file, size
        while (
            len(self._at_hand) > _COPIES_AT_HAND
            or sum(size for _, size in self._at_hand.values()) > _BYTES_AT_HAND
        ):
            self._let_go([next(iter(self._at_hand))])

    def _let_go(self, keys: Sequence[tuple[str, str]]) -> None:
        for key in keys:
            if kept := self._at_hand.pop(key, None):
                kept[0].close()

    async def _download(self, holder: str, sha256: str) -> AsyncGenerator[bytes, None]:
        params, given = {"holder": holder, "sha256": sha256}, 0
        for tries_left in reversed(range(_READS)):  # the node that answers may die, and another go on
            try:
                async with self._turns:
                    answer, seen = await self._link.send("GET", "content", params=params, stream=True), 0
                async with aclosing(answer):
                    async for chunk in answer.aiter_bytes(_CHUNK):
                        new, seen = chunk[max(given - seen, 0) :], seen + len(chunk)
                        if new:
                            given += len(new)
                            yield new
                break
            except (httpx.HTTPError, LogError) as error:
                if isinstance(error, LogError) or not tries_left:
                    raise ContentError(f"cannot read the stored copy: {describe(error)}") from error

    async def share(self, holder: str, sha256: str, new_holder: str) -> None:
        await self._call("share", holder=holder, sha256=sha256, new_holder=new_holder)

    async def holders(self, parent: str) -> list[str]:
        return list(await self._call("holders", holder=parent))

    async def has(self, holder: str) -> bool:
        return bool(await self._call("has", holder=holder))

    async def release(self, holder: str) -> None:
        self._let_go([key for key in self._at_hand if key[0] == holder])
        await self._call("release", holder=holder)

    async def _call(self, call: str, **arguments: str) -> Any:
        try:
            async with self._turns:
                return await self._link.call(f"content/{call}", **arguments)
        except Refused as error:
            raise ContentError(str(error)) from error


async def _chunks_of(file: IO[bytes], size: int) -> AsyncGenerator[bytes, None]:
    try:
        file.seek(0)
        for _ in range(0, size, _CHUNK):
            yield file.read() if size <= _IN_MEMORY else await in_thread(partial(file.read, _CHUNK))
    except OSError as error:
        raise ContentError(f"cannot read the gateway's own copy: {describe(error)}") from error
