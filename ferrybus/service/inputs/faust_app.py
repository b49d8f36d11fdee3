# mypy: disable-error-code="import-untyped, no-untyped-call"
"""A Faust app that is a guest in our event loop, and the Kafka driver that it runs on.

Faust's own driver reads aborted transactions, prints its faults, and keeps the process from ending while a broker
hangs. Its hooks for changing that, `_new_consumer_thread` and `_create_consumer`, are private. So Faust is pinned.
"""

import asyncio
import logging
from collections.abc import Coroutine, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from ferrybus.bus.transports.kafka_address import KafkaAddress

T = TypeVar("T")
Fetched = tuple[int, Mapping[TopicPartition, list[Any]]]
"""The app's `rebalancing_count` at the time, and the records."""

for _library in ("faust", "mode"):
    logging.getLogger(_library).addHandler(logging.NullHandler())

_MOST_MESSAGES = 500  # Faust pauses partitions when thousands wait for an agent
_FETCH_BYTES = 4 * 2**20  # from one broker at a time; it always sends one message, however large
_LEAVE_SECONDS = 2.0


class _Daemon(WorkerThread):
    def start(self) -> None:
        self.daemon = True
        super().start()


class ConsumerThread(driver.AIOKafkaConsumerThread):
    Worker = _Daemon
    app: "App"
    client: Any = None

    async def call(self, work: Coroutine[Any, Any, T]) -> T:
        """Unlike `call_thread`, this can be cancelled."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.thread_loop))

    async def fetch(self) -> Fetched:
        records = await self.client.getmany(timeout_ms=1000, max_records=_MOST_MESSAGES)
        return self.app.rebalancing_count, records

    async def acknowledge(self, offsets: Mapping[TopicPartition, int]) -> None:
        assigned = self.client.assignment()
        if offsets := {partition: offset for partition, offset in offsets.items() if partition in assigned}:
            with suppress(errors.CommitFailedError):  # the group is rebalancing, and the messages come again
                await self.client.commit(offsets)

    async def getmany(self, active_partitions: object, timeout: float) -> Any:
        rebalances, records = await self.app.fetched.get()
        return records if rebalances == self.app.rebalancing_count else {}

    async def seek_to_committed(self) -> Any:
        """Each assignment starts there by itself. None makes Faust forget the offset below which it drops records."""
        return dict.fromkeys(self.assignment())

    async def on_start(self) -> None:
        try:
            await self.wait(super().on_start())  # which ends early on a stop
        except Exception as error:
            self.app.connected.set_exception(error)
        else:
            self.app.connected.set_result(self)

    async def on_thread_stop(self) -> None:
        with suppress(Exception, asyncio.CancelledError):  # aiokafka lets that of its own tasks out
            await asyncio.wait_for(super().on_thread_stop(), _LEAVE_SECONDS)
        if self.client:
            await self.client._client.close()  # a `stop` that is cut short leaves the sockets open

    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> Any:
        session_ms = int(self.app.session_timeout * 1000)
        options = self.app.address.connection_options()
        # A request to join waits for the other members, or for their sessions to end.
        options["request_timeout_ms"] += 2 * session_ms
        self.client = AIOKafkaConsumer(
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
        return self.client


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def verify_event_path(self, now: float, tp: Any) -> None:
        """It would only log, and can fail during a rebalance."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class _Boot(BootStrategy):
    enable_web = False
    enable_kafka_producer = False


class App(faust.App):
    """What is put in `fetched` goes to its agents."""

    BootStrategy = _Boot

    def __init__(self, address: KafkaAddress, group: str, session_timeout: float) -> None:
        self.address, self.session_timeout = address, session_timeout
        self.connected = Future[ConsumerThread]()
        self.connected.set_running_or_notify_cancel()  # so that no waiter's cancellation reaches it
        self.fetched = asyncio.Queue[Fetched]()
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
        self.transport = _Transport(self.conf.broker_consumer, self)

    async def on_first_start(self) -> None:
        """It would make folders for tables."""
