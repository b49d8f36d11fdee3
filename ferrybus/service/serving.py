"""The service: which parts run under the configuration in force, and the order in which they stop."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError
from ferrybus.bus.tail import Tail, last_position
from ferrybus.foundation.users import this_process
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.controls import pauses
from ferrybus.routines.scheduler import Scheduler
from ferrybus.service.addin_running import keep_addin_running
from ferrybus.service.config import Config
from ferrybus.service.config_versions import record_version
from ferrybus.service.deadline_watch import keep_deadlines
from ferrybus.service.fingerprints import fingerprint
from ferrybus.service.generation import Generations
from ferrybus.service.input_running import keep_input_running
from ferrybus.service.monitoring import Monitoring
from ferrybus.service.nodes import keep_reporting
from ferrybus.service.parts import Part, Parts
from ferrybus.service.reloading import Reloader, hold_against_log
from ferrybus.service.storage import follow
from ferrybus.service.systemd import Systemd
from ferrybus.service.workers.handles import Parent
from ferrybus.transfer.context import Storage

Notify = Callable[[str], None]  # for trouble that the log may not be able to take

AFTER_THE_DRAIN = 30.0  # seconds for a transfer's grace, and then for the addins to finish their batches
_LOOK_SECONDS = 1.0


class Service:
    def __init__(
        self, config: Config, storage: Storage, node: str, without: Collection[str], notify: Notify
    ) -> None:
        self._storage, self._log, self._node, self._without, self._notify = (
            storage,
            storage.log,
            node,
            without,
            notify,
        )
        self._systemd = Systemd()
        self._tail = follow(config.home, storage.log)
        self._generations = Generations(config, storage)
        self._reloader = Reloader(config, storage, node, without, self._put_in_force)
        self._scheduler: Scheduler | None = None
        self._parts, self._paused = Parts(), set[str]()
        self._wanted = dict(self._parts_of(config))

    @property
    def config(self) -> Config:
        return self._generations.current.config

    @property
    def tail(self) -> Tail:
        return self._tail

    @property
    def roles(self) -> list[str]:
        return self.config.roles(self._without)

    @property
    def longest_stop(self) -> float:
        return self.config.service.drain_time + AFTER_THE_DRAIN

    def reload(self) -> None:
        self._reloader.asked.set()

    async def begin(self) -> int:
        """Returns the log's position before any work. Raises ConfigError if the log speaks against the files."""
        config = self.config
        await hold_against_log(config, self._storage, self._without)
        data = {
            "addins": list(config.addins),
            "inputs": list(config.inputs),
            "monitors": list(config.monitors),
        }
        data |= {"roles": self.roles}
        await self._record("started", data)
        await record_version(self._storage, config.as_read, self._node)
        return await last_position(self._log)

    async def run(self, stop: asyncio.Event) -> None:
        if {"scheduler", "continuous"} & set(self.roles):
            self._generations.current.workers.start()
        self._systemd.tell("READY=1")
        reassuring = asyncio.create_task(self._reassure_systemd())
        try:
            while not stop.is_set():
                await self._note_pauses()
                self._follow()
                await self._generations.close_unused()
                await wait_for_stop(stop, _LOOK_SECONDS)
            await self._drain()
        finally:
            self._generations.halt.set()
            await self._parts.stop("reload", "scheduler", "continuous")
            await self._parts.stop()
            await self._generations.close_unused(current_too=True)
            reassuring.cancel()
        await self._record("stopped", {})

    async def _drain(self) -> None:
        """Addins and monitors go on meanwhile, so that they see how the last tasks end."""
        self._systemd.tell("STOPPING=1", f"EXTEND_TIMEOUT_USEC={round((self.longest_stop + 10) * 1e6)}")
        self._generations.drain.set()
        await self._parts.stop(
            "reload", "inputs", "scheduler", "continuous", seconds=self.config.service.drain_time
        )

    async def _reassure_systemd(self) -> None:
        """This stops if the event loop is stuck, as an `in_core` task can make it."""
        while True:
            self._systemd.tell("WATCHDOG=1")
            await asyncio.sleep(5)

    async def _record(self, verb: str, data: dict[str, Any]) -> None:
        message = f"the service has {verb} ({this_process()})"
        await self._log.append(
            [Event(type=f"service.{verb}", message=message, headers={"node": self._node}, data=data)]
        )

    def _put_in_force(self, config: Config, parent: Parent) -> None:
        self._generations.advance(config, parent)
        self._wanted = dict(self._parts_of(config))
        if self._scheduler:
            self._scheduler.replace(config.routines)

    async def _note_pauses(self) -> None:
        if any(part.role == "continuous" for part in self._wanted.values()):
            with suppress(LogError):  # then they stay as they are
                self._paused = {f"transfer {name}" for name in await pauses(self._log)}

    def _follow(self) -> None:
        self._parts.follow({name: part for name, part in self._wanted.items() if name not in self._paused})

    def _parts_of(self, config: Config) -> Iterator[tuple[str, Part]]:
        log, tail, notify, roles = self._log, self._tail, self._notify, config.roles(self._without)
        of = partial(fingerprint, config)
        yield "tail", Part("", lambda stop: tail.follow(), patience=0)
        yield "report", Part("", partial(keep_reporting, log, self._node, self._describe))
        yield "reload", Part("reload", lambda stop: self._reloader.run(notify), patience=0)
        if "scheduler" in roles:
            yield "scheduler", Part("scheduler", self._schedule, patience=None)
        if "scheduler" in roles or "monitors" in roles:
            yield (
                "deadlines",
                Part("", lambda stop: keep_deadlines(config, self._storage, stop, notify), object()),
            )
        for name in config.continuous if "continuous" in roles else ():
            steps = (each.section for each in config.transfers[name].steps)
            used = (
                of(config.written["transfers"][name].split({"expect"})[1], *steps),
                config.service.memory_limit,
            )
            yield (
                f"transfer {name}",
                Part("continuous", partial(self._generations.keep_watching, name), used, None),
            )
        for name, addin in config.addins.items() if "addins" in roles else ():
            run = partial(keep_addin_running, config.subscription(name, log.log_id), log, tail, notify)
            yield f"addin {name}", Part("addins", run, of(addin.section))
        for name, each in config.inputs.items() if "inputs" in roles else ():
            take = partial(lambda own, stop: keep_input_running(own, log, notify), each)
            yield f"input {name}", Part("inputs", take, of(each.section), patience=0)
        if "monitors" in roles and config.smtp and (monitoring := Monitoring(config, self._storage)).courier:
            for name, watcher in monitoring.watchers.items():
                used_here = of(config.monitors[name].section), config.smtp.settings.sender
                run = partial(monitoring.keep_watching, watcher, tail, notify)
                yield f"monitor {name}", Part("monitors", run, used_here)
            recipients = {name: each.settings.to for name, each in config.monitors.items()}
            run = partial(monitoring.keep_sending, monitoring.courier, tail, notify)
            yield "mail", Part("monitors", run, (of(config.smtp.section), recipients))

    async def _schedule(self, stop: asyncio.Event) -> None:
        self._scheduler = Scheduler(self._log, self.config.routines, self._generations.dispatch, self._notify)
        await self._scheduler.run(stop)

    def _describe(self) -> dict[str, Any]:
        return {
            "state": "draining" if self._generations.drain.is_set() else "serving",
            "config_version": self.config.version,
            "roles": self.roles,
            "workers": [
                process for each in self._generations.all for process in each.workers.processes.values()
            ],
        }
