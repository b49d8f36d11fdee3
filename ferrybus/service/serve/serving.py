"""The service: which parts run under the configuration in force, and the order in which they stop."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError
from ferrybus.bus.tail import Tail, last_position
from ferrybus.config.model import Config
from ferrybus.foundation.users import this_process
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.controls import pauses
from ferrybus.routines.scheduler import Scheduler
from ferrybus.service.approvals import approve_steps
from ferrybus.service.cluster.losses import Losses
from ferrybus.service.cluster.membership import DUTIES
from ferrybus.service.cluster.node import ClusterNode, LoneNode
from ferrybus.service.cluster.node_reports import keep_reporting
from ferrybus.service.inputs.running import keep_input_running
from ferrybus.service.mailboxes.serving import end_troubles, keep_serving
from ferrybus.service.pausing import closures_in_force
from ferrybus.service.replies import keep_matching
from ferrybus.service.serve.addins import keep_addin_running
from ferrybus.service.serve.config_versions import record_version
from ferrybus.service.serve.deadlines import keep_deadlines
from ferrybus.service.serve.fingerprints import fingerprint
from ferrybus.service.serve.generation import Generations
from ferrybus.service.serve.monitors import Monitoring
from ferrybus.service.serve.parts import TIDYING_SECONDS, Part, Parts
from ferrybus.service.serve.reloading import Reloader, hold_against_log
from ferrybus.service.serve.systemd import Systemd
from ferrybus.service.storage.opening import follow
from ferrybus.service.workers.handles import Parent
from ferrybus.transfer.context import Storage

Notify = Callable[[str], None]  # for trouble that the log may not be able to take

AFTER_THE_DRAIN = 30.0  # seconds for a transfer's grace, and then for the addins to finish their batches
_LOOK_SECONDS = 1.0
_BETWEEN_REPEATS = 60.0  # of one complaint
_NEW_WORK = ("reload", "inputs", "mailboxes", "scheduler", "continuous")


def sparing(notify: Notify) -> Notify:
    """During an outage, each part meets the same trouble again and again."""
    told: dict[str, float] = {}

    def tell(text: str) -> None:
        now = time.monotonic()
        for old in [each for each, at in told.items() if now - at > _BETWEEN_REPEATS]:
            del told[old]
        if text not in told:
            told[text] = now
            notify(text)

    return tell


class Service:
    def __init__(
        self,
        config: Config,
        storage: Storage,
        node: str,
        without: Collection[str],
        notify: Notify,
        capabilities: Collection[str] = (),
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
        self._generations = Generations(config, storage, capabilities)
        self._wake = asyncio.Event()
        self._place = (
            ClusterNode(storage.log, node, self._generations, without, self._wake.set, self._notify)
            if config.home.log
            else LoneNode(storage.log, node, self._generations, without)
        )
        self._reloader = Reloader(config, storage, node, without, capabilities, self._put_in_force)
        self._generations.catch_up = self._reloader.catch_up
        self._scheduler: Scheduler | None = None
        self._parts, self._unpaused = Parts(), set[str]()
        self._has_begun = False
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
        if not self._has_begun:  # a node tries again if it loses the log here
            await self._record("started", data)
            self._has_begun = True
        await record_version(self._storage, config.as_read, self._node)
        await self._place.placing.look()
        await self._note_pauses()
        return await last_position(self._log)

    async def run(self, stop: asyncio.Event) -> None:
        if {"scheduler", "continuous"} & set(self.roles):
            self._generations.current.workers.start()
        self._systemd.tell("READY=1")
        reassuring = asyncio.create_task(self._reassure_systemd())
        stopping = asyncio.create_task(stop.wait())
        try:
            await self._follow_until(stopping)
            await self._follow_until(asyncio.create_task(self._drain()))
        finally:
            stopping.cancel()
            self._generations.halt.set()
            await self._parts.stop("reload", "scheduler", "continuous")
            await self._parts.stop("addins", "monitors")  # before another node can take the lead
            await self._parts.stop()
            await self._generations.close_unused(current_too=True)
            reassuring.cancel()
        try:
            async with asyncio.timeout(TIDYING_SECONDS):
                await self._record("stopped", {})
        except (LogError, TimeoutError) as error:
            self._notify(f"error: the stop is not on record: {str(error) or 'the log does not answer'}")

    async def _follow_until(self, end: "asyncio.Task[Any]") -> None:
        """It never waits for the log, so that a node which is cut off still stops what only a leader may do."""
        end.add_done_callback(lambda _: self._wake.set())
        await asyncio.sleep(0)
        while not end.done():
            self._wake.clear()
            self._follow()
            await self._generations.close_unused()
            await wait_for_stop(self._wake, _LOOK_SECONDS)
        end.result()

    async def _drain(self) -> None:
        """Addins and monitors go on meanwhile, so that they see how the last tasks end."""
        self._systemd.tell("STOPPING=1", f"EXTEND_TIMEOUT_USEC={round((self.longest_stop + 10) * 1e6)}")
        self._generations.drain.set()
        await self._parts.stop(*_NEW_WORK, seconds=self.config.service.drain_time)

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
        self._wake.set()
        if self._scheduler:
            self._scheduler.replace(config.routines)

    async def _note_pauses(self) -> None:
        """A transfer that a reload brings is not watched before this has looked, as it may come paused."""
        if watched := {name for name, part in self._wanted.items() if part.role == "continuous"}:
            with suppress(LogError):  # then they stay as they are
                self._unpaused = watched - {f"transfer {name}" for name in await pauses(self._log)}

    def _follow(self) -> None:
        wanted = {name: part for name, part in self._wanted.items() if self._is_for_here(name, part)}
        if "scheduler" in wanted:
            wanted["scheduler"] = replace(wanted["scheduler"], fingerprint=self._place.lease)
        self._parts.follow(wanted)

    def _is_for_here(self, name: str, part: Part) -> bool:
        if self._generations.drain.is_set() and part.role in _NEW_WORK:
            return False
        if part.role == "continuous":
            return name in self._unpaused and self._place.watches(name.removeprefix("transfer "))
        if name == "deadlines":
            return any(map(self._place.performs, {"scheduler", "monitors"}.intersection(self.roles)))
        return name == "queue" or part.role not in DUTIES or self._place.performs(part.role)

    async def _keep_noting_pauses(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            before = self._unpaused
            await self._note_pauses()
            if self._unpaused != before:
                self._wake.set()
            await wait_for_stop(stop, _LOOK_SECONDS)

    def _parts_of(self, config: Config) -> Iterator[tuple[str, Part]]:
        log, tail, notify, roles = self._log, self._tail, self._notify, config.roles(self._without)
        of = partial(fingerprint, config)
        yield "tail", Part("", lambda stop: tail.follow(), patience=0)
        yield (
            "report",
            Part("", partial(keep_reporting, log, self._node, self._describe, self._place.look_seconds)),
        )
        yield "pauses", Part("", self._keep_noting_pauses, patience=0)
        yield from self._place.parts()
        losses = Losses(log, config.home.failover_after)
        yield "losses", Part("", partial(losses.run, lambda: self._place.leads), patience=0)
        yield "reload", Part("reload", lambda stop: self._reloader.run(notify), patience=0)
        if "scheduler" in roles:
            # In a cluster the runs are the queue's, so there is nothing here to wait for.
            yield "scheduler", Part("scheduler", self._schedule, patience=1 if config.home.log else None)
        if "scheduler" in roles or "monitors" in roles:
            yield (
                "deadlines",
                Part("", lambda stop: keep_deadlines(config, self._storage, stop, notify), object()),
            )
        if not {"scheduler", "monitors", "continuous"}.isdisjoint(roles):
            matching = partial(keep_matching, log, notify=notify, is_configured=bool(config.askers))
            yield "replies", Part("", matching, bool(config.askers))
        for name in config.continuous if "continuous" in roles else ():
            steps = (each.section for each in config.transfers[name].all_steps)
            used = (
                of(config.written["transfers"][name].split({"expect"})[1], *steps),
                config.askers.get(name),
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
        if "mailboxes" in roles:
            yield "mailboxes", Part("mailboxes", partial(keep_serving, lambda: self.config, notify), True)
        elif not config.mailboxes:
            yield "mailboxes", Part("", partial(end_troubles, log), False)
        if "monitors" in roles and (monitoring := Monitoring(config, self._storage)).couriers:
            sender = config.smtp and config.smtp.settings.sender
            for name, watcher in monitoring.watchers.items():
                used_here = of(config.monitors[name].section), sender, monitoring.transfers
                run = partial(monitoring.keep_watching, watcher, tail, notify)
                yield f"monitor {name}", Part("monitors", run, used_here)
            addressed = {
                name: each.section.split({"to", "notify"})[0] for name, each in config.monitors.items()
            }
            for courier in monitoring.couriers:
                run = partial(monitoring.keep_sending, courier, tail, notify)
                smtp = config.smtp.section if config.smtp and not courier.channel else {}
                yield courier.channel or "mail", Part("monitors", run, of(smtp, addressed))
            if config.smtp and any(map(approve_steps, config.transfers.values())):
                run = partial(monitoring.keep_telling_approvers, lambda: self.config, tail, notify)
                yield "mail to approvers", Part("monitors", run, ())

    async def _schedule(self, stop: asyncio.Event) -> None:
        place = self._place
        self._scheduler = Scheduler(
            self._log,
            self.config.routines,
            partial(place.dispatch, stop),
            self._notify,
            knows_all=place.has_only_version,
            lease=place.lease,
            closed=lambda: closures_in_force(self.config, self._log),
        )
        await self._scheduler.run(stop)

    def _describe(self) -> dict[str, Any]:
        return {
            "state": self._place.state,
            "is_leader": self._place.leads,
            "in_cluster": isinstance(self._place, ClusterNode),
            "capabilities": sorted(self._generations.capabilities),
            "config_version": self.config.version,
            "roles": self.roles,
            "workers": [
                process for each in self._generations.all for process in each.workers.processes.values()
            ],
        }
