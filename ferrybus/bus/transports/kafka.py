"""Sending events to a Kafka topic."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.transports import Sender
from ferrybus.bus.transports.kafka_address import KafkaAddress
from ferrybus.foundation.errors import UsageError


class KafkaSender(Sender):
    """Events with one key stay in order. Unless `key_of` or the address gives one, the key is this machine's
    name, which outlasts a restart of the writer."""

    def __init__(
        self, url: str, *, folder: Path = Path(), key_of: Callable[[Event], str] | None = None
    ) -> None:
        self._address = KafkaAddress.parse(url, folder.absolute())
        if not find_spec("aiokafka"):
            raise UsageError("kafka:// needs an extra. In ferrybus's folder: pip install '.[kafka]'")
        self._address.connection_options()  # so that a wrong certificate file shows now
        fixed = self._address.key
        machine = socket.gethostname()
        self._key_of = key_of if key_of and not fixed else lambda event: fixed or machine
        self._loop: asyncio.AbstractEventLoop | None = None
        self._producer: Any = None

    def send(self, events: Sequence[Event]) -> None:
        from ferrybus.bus.transports.kafka_producer import Producer

        by_key: dict[str, list[Event]] = {}
        for event in events:
            by_key.setdefault(self._key_of(event), []).append(event)
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            self._loop.set_default_executor(_Helpers())
            self._producer = Producer(self._address)
        try:
            self._loop.run_until_complete(self._send(by_key))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop:
            loop.run_until_complete(self._let_go())
            loop.close()

    async def _send(self, by_key: dict[str, list[Event]]) -> None:
        async def in_order(key: str) -> None:
            # One at a time: a later message must not be stored when an earlier one fails.
            for body in wire.pack(by_key[key]):
                await self._put(key.encode(errors="backslashreplace"), body.splitlines(keepends=True))

        await asyncio.gather(*map(in_order, by_key))

    async def _put(self, key: bytes, pack: list[bytes]) -> None:
        from ferrybus.bus.transports.kafka_producer import TooLarge

        try:
            await self._producer.put(key, b"".join(pack))
        except TooLarge:
            if len(pack) == 1:
                raise wire.BadEvent(
                    f"an event of {len(pack[0]):,} bytes is too large for {self._address}. "
                    "The limit is the topic's max.message.bytes, and at most 1 MiB."
                ) from None
            await self._put(key, pack[: len(pack) // 2])
            await self._put(key, pack[len(pack) // 2 :])

    async def _let_go(self) -> None:
        for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await self._producer.close()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Helpers(ThreadPoolExecutor):
    """Name look-ups and logins need a thread, and a pool gives none to a client that flushes as Python exits."""

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        try:
            return super().submit(work, *args, **kwargs)
        except RuntimeError:
            done: Future[Any] = Future()
            done.set_result(work(*args, **kwargs))
            return done
