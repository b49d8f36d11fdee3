"""Reading a topic as one member of a consumer group, for the input and for workers."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import replace

from ferrybus.bus.transports import TransportDown
from ferrybus.bus.transports.kafka_producer import Producer, TooLarge, fault, reach
from ferrybus.service.inputs.faust_app import App, Message, Place
from ferrybus.service.inputs.kafka import KafkaInputSettings

_PROBE_SECONDS = 2.0
_STOP_SECONDS = 3.0
_SESSIONS_TO_JOIN = 6  # a join may have to outwait dead members, more than once
_KEPT_OF_A_LARGE_LETTER = 16 * 1024


@asynccontextmanager
async def open_reader(settings: KafkaInputSettings, group: str) -> AsyncIterator["Reader"]:
    """All its faults are TransportDown. After one, open a new reader."""
    reader = Reader(settings, group)
    try:
        await reader.start()
        yield reader
    finally:
        await reader.close()


class Reader:
    def __init__(self, settings: KafkaInputSettings, group: str) -> None:
        self.keeping_partitions = asyncio.Lock()
        """Hold it from handling messages to committing them. A rebalance waits for it, and so repeats less."""
        self._settings, self._group = settings, group
        self._address = settings.address()
        topic = settings.dead_letter_topic
        self._letter_address = replace(self._address, topic=topic) if topic else None
        self._letters = Producer(self._letter_address) if self._letter_address else None
        self._app: App | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._joined = asyncio.Event()
        self._has_answered = False

    async def start(self) -> None:
        for address in filter(None, (self._address, self._letter_address)):
            try:
                await reach(address)
            except Exception as error:
                raise fault(address, error) from None
        self._app = app = App(self._address, self._group, self._settings.session_timeout)
        self._thread = app.thread
        app.on_partitions_revoked.connect(self._on_revoked)
        app.on_partitions_assigned.connect(self._on_assigned)
        self._tasks = [asyncio.create_task(app.start()), asyncio.create_task(self._watch(app))]

    async def take(self, within: float | None = None) -> list[Message]:
        """The next messages, each partition's in order. None, if `within` seconds pass or the broker is quiet but
        answering."""
        fetching = asyncio.create_task(self._fetch(within))
        try:
            await asyncio.wait([fetching, watching := self._tasks[1]], return_when=asyncio.FIRST_COMPLETED)
            with self._faults():
                if watching.done():
                    watching.result()
                return fetching.result()
        finally:
            fetching.cancel()

    async def commit(self, places: Sequence[Place]) -> None:
        """These messages are done, and so is all that was taken before them."""
        if latest := {place.partition: place for place in places}:
            with self._faults():
                async with asyncio.timeout(self._address.timeout):
                    await self._thread.call(self._thread.commit_past(latest))

    async def dead_letter(self, body: bytes, place: Place, reason: str) -> None:
        """Does nothing if there is no topic for it."""
        if self._letters is None:
            return
        about = {"reason": reason, "origin": place, "group": self._group, "size": len(body)}
        headers = [(f"ferrybus-{name}", str(text).encode(errors="replace")) for name, text in about.items()]
        key = str(place.partition.partition).encode()
        for kept in (body, body[:_KEPT_OF_A_LARGE_LETTER]):
            with suppress(TooLarge):
                await self._letters.put(key, kept, headers)
                return
        raise TransportDown(f"{self._letter_address} takes too small messages. Raise its max.message.bytes.")

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        if self._letters:
            await self._letters.close()
        if self._app:
            # In a task, because Faust swallows a cancellation in places.
            self._tasks.append(asyncio.create_task(self._app.stop()))
            ended, _ = await asyncio.wait(self._tasks, timeout=_STOP_SECONDS)
            await asyncio.gather(*ended, return_exceptions=True)

    async def _fetch(self, within: float | None) -> list[Message]:
        if within is not None and not self._joined.is_set():
            await asyncio.sleep(within)
            return []
        while True:
            await self._joined.wait()
            # Never broken off while the reader lives: what a fetch has taken must reach the caller.
            messages = await self._thread.call(self._thread.fetch(0.25 if within is None else within))
            if messages or within is not None or self._has_answered:
                self._has_answered = False
                return messages

    async def _watch(self, app: App) -> None:
        """Raises once the reader is of no use. aiokafka would retry in silence, for ever."""
        now = asyncio.get_running_loop().time
        patience = _SESSIONS_TO_JOIN * self._settings.session_timeout + self._address.timeout
        member_at = now()
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            if self._tasks[0].done():
                self._tasks[0].result()
            if app.crash_reason:
                raise app.crash_reason
            if self._thread.has_started:
                async with asyncio.timeout(self._address.timeout):
                    await self._thread.call(self._thread.probe())
            self._has_answered = self._joined.is_set()
            if self._has_answered:
                member_at = now()
            elif now() - member_at > patience:
                raise TransportDown(f"{self._address}: cannot join the group {self._group}.")

    async def _on_revoked(self, *signal: object, **details: object) -> None:
        self._joined.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.session_timeout / 2), self.keeping_partitions:
                pass

    async def _on_assigned(self, *signal: object, **details: object) -> None:
        self._joined.set()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise fault(self._address, error) from None
