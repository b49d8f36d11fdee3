"""Running one addin on a topic's events, with no log: the group's offsets are its cursor."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ferrybus.bus import wire
from ferrybus.bus.events import Event, Level
from ferrybus.bus.filters import compile_filter
from ferrybus.bus.transports import TransportDown
from ferrybus.config.model import Config
from ferrybus.foundation.errors import UsageError, require_known
from ferrybus.foundation.waiting import wait_for_stop, wait_for_work
from ferrybus.log_addins import Addin
from ferrybus.log_addins.feeding import LOOK_AHEAD, Feeder
from ferrybus.log_addins.host import AddinHost
from ferrybus.log_addins.kafka import TopicSettings
from ferrybus.service.inputs.kafka import KafkaInputSettings

if TYPE_CHECKING:
    from ferrybus.service.inputs.faust_reader import Message, Place, Reader

Notify = Callable[[str, Level], None]

_MOST_BYTES = 16 * 2**20  # of the messages whose events wait for the addin
_TURN_SECONDS = 0.25  # between looks at the stop signal
_DRAIN_SECONDS = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0


@dataclass
class _Taken:
    """A message that is not committed yet."""

    place: "Place"
    size: int
    events: list[Event]  # those that the addin is not done with
    followers: dict[object, "Place"] = field(default_factory=dict)
    """By partition, the last of the following messages that hold nothing for the addin."""


class Worker:
    _reader: "Reader"

    def __init__(self, config: Config, addin_name: str, input_name: str, notify: Notify) -> None:
        self._settings = _require_suitable(config, addin_name, input_name)
        self._config, self._name, self._notify = config, addin_name, notify
        self._general = config.addins[addin_name].general
        self._matches = compile_filter(self._general.filter)
        self._decode = wire.decode_trusted if config.inputs[input_name].general.forwarded else wire.decode
        self._taken: deque[_Taken] = deque()
        self._troubles: dict[str, str | None] = {}
        self._pause = _FIRST_PAUSE
        self.group = f"{self._settings.group}.{addin_name}"
        self.address = self._settings.address()

    async def run(self, stop: asyncio.Event) -> None:
        self._host = AddinHost(self._general.time_limit)
        working = asyncio.create_task(self._keep_reading(stop))
        try:
            await wait_for_work(working, stop)
            with suppress(TimeoutError):
                await asyncio.wait_for(working, _DRAIN_SECONDS)
        finally:
            await self._host.close()

    async def _keep_reading(self, stop: asyncio.Event) -> None:
        from ferrybus.service.inputs.faust_reader import open_reader

        # No log's id: that tells the addin that positions mean nothing here.
        await self._host.start(lambda: self._config.create_addin(self._name, ""))
        timeout, letters = self._settings.session_timeout, self._settings.dead_letter_topic
        while not stop.is_set():
            self._taken.clear()
            try:
                async with open_reader(self.address, self.group, timeout, letters) as self._reader:
                    await self._follow(stop)
            except TransportDown as error:
                self._report("Kafka", str(error))
                await wait_for_stop(stop, self._pause)
                self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    async def _follow(self, stop: asyncio.Event) -> None:
        feeder, host = Feeder(self._host, self._set_aside), self._host
        retry_at = gathered_at = 0.0
        while not stop.is_set():
            waiting = len(self._waiting())
            # It reads on while an event fails: only later ones show whether the event or the addin is at fault.
            is_full = sum(taken.size for taken in self._taken) >= _MOST_BYTES
            is_full |= waiting >= max(host.batch_size, LOOK_AHEAD + 1)
            due = max(retry_at, 0 if is_full or waiting >= host.batch_size else gathered_at)
            left = min(due - time.monotonic(), _TURN_SECONDS) if waiting else _TURN_SECONDS
            if left <= 0:
                retry_at = time.monotonic() + feeder.pause if await self._offer(feeder) else 0
            elif is_full:
                await asyncio.sleep(left)
            else:
                for message in await self._reader.take(left):
                    await self._admit(message)
                gathered_at = gathered_at if waiting else time.monotonic() + host.gather_for
                await self._commit()
        if not retry_at:
            await self._offer(feeder)

    def _waiting(self) -> list[Event]:
        while self._taken and self._taken[0].place.is_stale:
            self._taken.popleft()
        return [event for taken in self._taken for event in taken.events]

    async def _admit(self, message: "Message") -> None:
        try:
            events = list(filter(self._matches, self._decode(message.body)))
        except wire.BadEvent as error:
            events = []
            await self._reader.dead_letter(message.body, message.place, str(error))
            self._notify(f"message {message.place} is refused: {error}", "warning")
        if events or not self._taken or self._taken[-1].place.is_stale:
            self._taken.append(_Taken(message.place, len(message.body), events))
        else:
            self._taken[-1].followers[message.place.partition] = message.place

    async def _offer(self, feeder: Feeder) -> str | None:
        async with self._reader.keeping_partitions:
            if not (events := self._waiting()):
                return None
            outcome = await feeder.offer(events)
            done = outcome.done
            for taken in self._taken:
                taken.events, done = taken.events[done:], max(done - len(taken.events), 0)
            await self._commit()
        self._report(f"addin {self._name}", outcome.trouble)
        return outcome.trouble

    async def _set_aside(self, event: Event, error: str) -> None:
        place = next(taken.place for taken in self._taken if any(each is event for each in taken.events))
        await self._reader.dead_letter(wire.encode([event]), place, error)
        self._notify(f"event {event.id} of message {place} is set aside: {error}", "error")

    async def _commit(self) -> None:
        done = []
        while self._taken and not self._taken[0].events:
            taken = self._taken.popleft()
            done += [taken.place, *taken.followers.values()]
        if done:
            await self._reader.commit(done)
            self._report("Kafka", None)
            self._pause = _FIRST_PAUSE

    def _report(self, who: str, trouble: str | None) -> None:
        if trouble != self._troubles.get(who):
            self._notify(f"{who}: {trouble or 'it works again'}", "error" if trouble else "info")
        self._troubles[who] = trouble


def _require_suitable(config: Config, addin_name: str, input_name: str) -> KafkaInputSettings:
    require_known("addin", addin_name, config.addins)
    require_known("input", input_name, config.inputs)
    addin, settings = config.addins[addin_name], config.inputs[input_name].settings
    if not isinstance(settings, KafkaInputSettings):
        raise UsageError(f"a worker reads a Kafka topic, and the input '{input_name}' is of another type.")
    if not settings.dead_letter_topic:
        raise UsageError(
            f"a worker has no log in which to set events aside. Give the input '{input_name}' a 'dead_letter_topic'."
        )
    if addin.plugin.resume_after is not Addin.resume_after:
        raise UsageError(
            f"the addin '{addin_name}' goes by positions in one log, which a topic's events lack. "
            "Run it with `ferrybus serve`."
        )
    if isinstance(addin.settings, TopicSettings):
        read, written = settings.address(), addin.settings.address()
        if read.topic == written.topic and set(read.hosts) & set(written.hosts):
            raise UsageError(
                f"the addin '{addin_name}' writes to the topic that it reads, so each event would go round "
                "for ever. Give it another topic."
            )
    if addin.general.start == "now":
        raise UsageError(
            f"workers start at the topic's beginning. Remove 'start' from the addin '{addin_name}', "
            "and pass over old events with a filter on TimeGenerated."
        )
    return settings
