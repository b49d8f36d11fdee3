# mypy: disable-error-code="import-untyped"
"""Reading a topic with a Faust agent, as one member of a consumer group, for the input and for workers.

Left to itself, Faust loses events in two ways, and the reader has a rule against each:

- It acknowledges an event whose agent raised and, even with `noack()`, one that it skips during a rebalance. So the
  topic has no acknowledgements, and offsets move only when the caller commits what it has stored or dead-lettered.
- It drops messages on the way to the agent, as when a partition is paused. So the caller gets a fetch only once
  the agent has all of it, and no later one before that.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace

from aiokafka import TopicPartition, errors
from faust import StreamT

from ferrybus.bus.transports import TransportDown
from ferrybus.bus.transports.kafka_address import KafkaAddress
from ferrybus.bus.transports.kafka_producer import Producer, TooLarge, fault, reach
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.service.inputs.faust_app import App, ConsumerThread

_PROBE_SECONDS = 2.0
_STOP_SECONDS = 3.0
_SESSIONS_TO_JOIN = 6  # a join may have to outwait dead members, more than once
_KEPT_OF_A_LARGE_LETTER = 16 * 1024


@dataclass(frozen=True)
class Place:
    partition: TopicPartition
    offset: int
    reassigned: asyncio.Event

    @property
    def is_stale(self) -> bool:
        """The group has rebalanced since. Whoever has the partition now starts at its last commit."""
        return self.reassigned.is_set()

    def __str__(self) -> str:
        return f"{self.partition.topic}/{self.partition.partition}/{self.offset}"


@dataclass(frozen=True)
class Message:
    body: bytes
    place: Place


@asynccontextmanager
async def open_reader(
    address: KafkaAddress, group: str, session_timeout: float, dead_letter_topic: str | None
) -> AsyncIterator["Reader"]:
    """All its faults are TransportDown. After one, open a new reader."""
    letters = replace(address, topic=dead_letter_topic) if dead_letter_topic else None
    for each in filter(None, (address, letters)):
        with _faults(each):
            await reach(each)
    reader = Reader(App(address, group, session_timeout), letters)
    try:
        yield reader
    finally:
        await reader.close()


class Reader:
    _thread: ConsumerThread

    def __init__(self, app: App, letter_address: KafkaAddress | None) -> None:
        self.keeping_partitions = asyncio.Lock()
        """Hold it from handling messages to committing them. A rebalance waits for it, and so repeats less."""
        self._app, self._address, self._group = app, app.address, app.conf.id
        self._letter_address = letter_address
        self._letters = Producer(letter_address) if letter_address else None
        self._missing: set[tuple[TopicPartition, int]] = set()  # of the latest fetch
        self._arrived: list[Message] = []
        self._is_whole, self._is_taken, self._has_answered, self._reassigned = (
            asyncio.Event() for _ in "1234"
        )
        topic = app.topic(
            app.address.topic, acks=False, allow_empty=True, key_serializer="raw", value_serializer="raw"
        )
        app.agent(topic, name="reader")(self._agent)
        app.on_partitions_revoked.connect(self._on_revoked)
        self._starting = asyncio.create_task(app.start())
        self._tasks = [asyncio.create_task(self._keep_fetching()), asyncio.create_task(self._watch())]

    async def take(self, within: float | None = None) -> list[Message]:
        """The next messages, each partition's in order. None, if `within` seconds pass or the broker is quiet but
        answering."""
        news = [asyncio.create_task(each.wait()) for each in (self._is_whole, self._has_answered)]
        try:
            await asyncio.wait([*news, *self._tasks], timeout=within, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in news:
                each.cancel()
        with _faults(self._address):
            for task in filter(asyncio.Task.done, self._tasks):
                task.result()
        self._has_answered.clear()
        return self._end_fetch() if self._is_whole.is_set() else []

    async def commit(self, places: Sequence[Place]) -> None:
        """These messages are done, and so is all that was taken before them."""
        if offsets := {place.partition: place.offset + 1 for place in places if not place.is_stale}:
            with _faults(self._address):
                async with asyncio.timeout(self._address.timeout):
                    await self._thread.call(self._thread.acknowledge(offsets))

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
        for task in (tasks := [self._starting, *self._tasks]):
            task.cancel()
        if self._letters:
            await self._letters.close()
        # In a task, because Faust swallows a cancellation in places.
        ended, _ = await asyncio.wait([*tasks, asyncio.create_task(self._app.stop())], timeout=_STOP_SECONDS)
        await asyncio.gather(*ended, return_exceptions=True)

    async def _agent(self, stream: StreamT[bytes]) -> None:
        async for event in stream.events():
            message = event.message
            if (key := (TopicPartition(*message.tp), message.offset)) in self._missing:
                self._missing.remove(key)
                self._arrived.append(Message(message.value or b"", Place(*key, self._reassigned)))
                if not self._missing:
                    self._is_whole.set()

    async def _keep_fetching(self) -> None:
        app = self._app
        self._thread = await asyncio.wrap_future(app.connected)
        while True:
            rebalances, records = await self._thread.call(self._thread.fetch())
            while app.rebalancing or not self._thread.consumer.flow_active:
                await asyncio.sleep(0.05)
            if records and rebalances == app.rebalancing_count:
                self._missing = {(key, record.offset) for key, some in records.items() for record in some}
                self._is_taken.clear()
                app.fetched.put_nowait((rebalances, records))
                while not self._is_taken.is_set():
                    missed = len(self._missing)
                    await wait_for_stop(self._is_taken, self._address.timeout)
                    if 0 < missed == len(self._missing):
                        raise TransportDown(
                            f"{self._address}: messages went missing, and will be read again."
                        )

    def _end_fetch(self) -> list[Message]:
        arrived, self._arrived, self._missing = self._arrived, [], set()
        self._is_whole.clear()
        self._is_taken.set()
        return arrived

    async def _watch(self) -> None:
        """Raises once the reader is of no use. aiokafka would retry in silence, for ever."""
        app, now = self._app, asyncio.get_running_loop().time
        patience = _SESSIONS_TO_JOIN * app.session_timeout + self._address.timeout
        member_at = now()
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            if self._starting.done():
                self._starting.result()
            if app.crash_reason:
                raise app.crash_reason
            await self._probe()
            if app.rebalancing_count and not app.rebalancing:
                self._has_answered.set()
                member_at = now()
            elif now() - member_at > patience:
                raise TransportDown(f"{self._address}: cannot join the group {self._group}.")

    async def _probe(self) -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                thread = await asyncio.wrap_future(self._app.connected)
                await thread.call(thread.client.committed(TopicPartition(self._address.topic, 0)))
        except TimeoutError:  # the question may only be queued behind a request to join
            try:
                await reach(self._address)
            except (OSError, errors.KafkaConnectionError):
                raise errors.KafkaConnectionError("no broker answers") from None

    async def _on_revoked(self, *signal: object, **details: object) -> None:
        self._end_fetch()  # it comes again, to whoever gets its partitions
        with suppress(TimeoutError):
            async with asyncio.timeout(self._app.session_timeout / 2), self.keeping_partitions:
                pass
        self._reassigned.set()
        self._reassigned = asyncio.Event()


@contextmanager
def _faults(address: KafkaAddress) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise fault(address, error) from None
