# mypy: disable-error-code="import-untyped, no-untyped-call"
"""A Faust app that is a guest in our loop, and that commits only what it is told to.

It has no agent, because Faust's way from the consumer to an agent can pass over events and then commit beyond them:

- A stream acknowledges an event whose agent raised, and `take()` a whole batch, also when it is cancelled.
- Even with `noack()`, a stream acknowledges what it skips while the app rebalances or stops.
- The fetcher drops records of a partition that is paused, or whose offsets have begun anew.

So records come straight from the app's consumer. That rests on Faust's internals, hence its pinned version.
"""

import asyncio
import logging
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from ferrybus.bus.transports.kafka_address import KafkaAddress

T = TypeVar("T")

for _library in ("faust", "mode"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

_MOST_MESSAGES = 500
_FETCH_BYTES = 4 * 2**20  # from one broker at a time; it always sends one message, however large
_LEAVE_SECONDS = 2.0


@dataclass(frozen=True)
class Place:
    partition: TopicPartition
    offset: int
    assignment: Any

    @property
    def is_stale(self) -> bool:
        """The group has rebalanced since. Whoever has the partition now starts at its last commit."""
        return not self.assignment.active

    def __str__(self) -> str:
        return f"{self.partition.topic}/{self.partition.partition}/{self.offset}"


@dataclass(frozen=True)
class Message:
    body: bytes
    place: Place


class _Daemon(WorkerThread):
    def start(self) -> None:
        self.daemon = True  # a broker that hangs must not keep the process from ending
        super().start()


class ConsumerThread(driver.AIOKafkaConsumerThread):
    Worker = _Daemon
    app: "App"
    _consumer: Any
    _failure: Exception | None = None
    has_started = False

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Unlike `call_thread`, this can be cancelled."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.thread_loop))

    async def fetch(self, seconds: float) -> list[Message]:
        records = await self._consumer.getmany(timeout_ms=seconds * 1000, max_records=_MOST_MESSAGES)
        assignment = self._consumer._subscription.subscription.assignment
        return [
            Message(record.value or b"", Place(partition, record.offset, assignment))
            for partition, some in records.items()
            for record in some
        ]

    async def commit_past(self, places: Mapping[TopicPartition, Place]) -> None:
        if offsets := {key: place.offset + 1 for key, place in places.items() if not place.is_stale}:
            with suppress(errors.CommitFailedError):  # the group is rebalancing, and the messages come again
                await self._consumer.commit(offsets)

    async def probe(self) -> None:
        if self._failure:
            raise self._failure
        self._consumer._coordinator.check_errors()
        if not await self._consumer._client.force_metadata_update():
            raise errors.KafkaConnectionError("no broker answers")

    async def on_start(self) -> None:
        try:
            await self.wait(super().on_start())  # which ends early on a stop
        except Exception as error:
            self._failure = error  # Faust would print it
        self.has_started = True

    async def on_thread_stop(self) -> None:
        with suppress(Exception, asyncio.CancelledError):  # aiokafka lets that of its own tasks out
            await asyncio.wait_for(super().on_thread_stop(), _LEAVE_SECONDS)
        if self._consumer:
            await self._consumer._client.close()

    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> Any:
        session_ms = int(self.app.session_timeout * 1000)
        options = self.app.address.connection_options()
        # A request to join waits for the other members, or for their sessions to end.
        options["request_timeout_ms"] += 2 * session_ms
        return AIOKafkaConsumer(
            bootstrap_servers=self.app.address.servers,
            group_id=self.app.conf.id,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_bytes=_FETCH_BYTES,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(session_ms // 4, 3000),
            max_poll_interval_ms=2**31 - 1,  # an addin's outage is no reason to leave the group
            **options,
        )


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def _drain_messages(self, fetcher: Any) -> None:
        """Faust's fetcher has nothing to do."""

    async def perform_seek(self) -> None:
        """Each assignment starts at the committed offsets by itself. Seeking there later would repeat events."""

    def verify_event_path(self, now: float, tp: Any) -> None:
        """It would look for streams."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(BootStrategy):
    enable_web = False
    enable_kafka_producer = False


class App(faust.App):
    BootStrategy = _Boot

    def __init__(self, address: KafkaAddress, group: str, session_timeout: float) -> None:
        self.address, self.session_timeout = address, session_timeout
        super().__init__(
            group,
            broker=[f"kafka://{server}" for server in address.servers],
            env={},  # else variables such as APP_VERSION would change the group
            loop=asyncio.get_running_loop(),
            stream_recovery_delay=0,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        self.topics.add(self.topic(address.topic))

    @property
    def thread(self) -> ConsumerThread:
        return cast(ConsumerThread, cast(_Consumer, self.consumer)._thread)

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """They are for tables."""
