"""What a service does differently with a log of its own, and as a node of a cluster."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial

from ferrybus.bus.store import Lease, LogError, LogStore
from ferrybus.config.model import Config
from ferrybus.routines import controls
from ferrybus.routines.definition import RunRequest
from ferrybus.routines.execution import RoutineBusy
from ferrybus.service.cluster.dispatching import RunQueue
from ferrybus.service.cluster.membership import Membership, NodeState
from ferrybus.service.cluster.node_reports import key_of, list_nodes
from ferrybus.service.cluster.placing import Offer, Placing
from ferrybus.service.cluster.vitals import Vitals, parent_of
from ferrybus.service.cluster.watches import Watches
from ferrybus.service.serve.generation import Generations
from ferrybus.service.serve.parts import Part
from ferrybus.transfer.record.ledger import stream_name

RECOVERY = "recovery"  # who asks for a run that finishes what another has left open
_ROLLOUT = 12  # times `failover_after`: for so long, a node with another configuration may be restarting


class LoneNode:
    """On SQLite. A second service on the same folder does all the same things, and leases keep the two apart."""

    look_seconds = 1.0  # for what it reports of itself

    def __init__(self, log: LogStore, name: str, generations: Generations, without: Collection[str]) -> None:
        self._log, self._name, self._generations, self._without = log, name, generations, without
        self.placing = Placing(log, name, lambda: self._config, self._offer)

    @property
    def _config(self) -> Config:
        return self._generations.current.config

    def _offer(self) -> Offer:
        return Offer(self._config.roles(self._without), self._generations.capabilities)

    @property
    def state(self) -> str:
        return "draining" if self._generations.drain.is_set() else "serving"

    @property
    def leads(self) -> bool:
        return True

    @property
    def lease(self) -> Lease | None:
        return None

    def performs(self, duty: str) -> bool:
        return True

    def watches(self, transfer: str) -> bool:
        return self.placing.fits_here(transfer)

    def parts(self) -> Iterator[tuple[str, Part]]:
        yield "placing", Part("", partial(self.placing.run, self._is_reporter), object())

    def _is_reporter(self) -> bool:
        """Only a scheduler knows which runs wait, so the others defer to one."""
        return self.state != "draining" and self.placing.is_for_reporting(
            self.performs("scheduler"), self.leads
        )

    async def has_only_version(self) -> bool:
        """Then a routine that this node does not know is known to none."""
        others = [each for each in await list_nodes(self._log) if each.key != key_of(self._name)]
        return all(each.config_version == self._config.version for each in others if each.is_alive)

    async def dispatch(self, stop: asyncio.Event, request: RunRequest) -> None:
        self.placing.note_wanted(request.routine)
        if not self.placing.fits_here(request.routine):
            raise RoutineBusy(f"this node cannot take {request.routine}")
        await self._generations.dispatch(request)


class ClusterNode(LoneNode):
    look_seconds = 0.5

    def __init__(
        self,
        log: LogStore,
        name: str,
        generations: Generations,
        without: Collection[str],
        changed: Callable[[], None],
        notify: Callable[[str], None],
    ) -> None:
        from ferrybus.service.cluster.jobs import Jobs

        super().__init__(log, name, generations, without)
        home = self._config.home
        self._vitals, self._mixed_at = Vitals(), time.monotonic()
        self._member = Membership(log, name, home.failover_after, self._standing, changed, notify)
        self._watches = Watches(log, self._member, self._watchable, changed)
        assert home.log
        jobs = Jobs(home.log, home.failover_after)
        self._queue = RunQueue(jobs, home.failover_after, self._carry_out, self._may_take, notify)

    @property
    def state(self) -> str:
        has_workers = {"scheduler", "continuous"}.intersection(self._offer().roles)
        is_ailing = has_workers and self._vitals.is_ailing(self._generations.current.workers)
        return "ailing" if is_ailing and super().state == "serving" else super().state

    @property
    def leads(self) -> bool:
        return self._member.leads

    @property
    def lease(self) -> Lease | None:
        return self._member.lease

    def performs(self, duty: str) -> bool:
        return self._member.performs(duty)

    def watches(self, transfer: str) -> bool:
        return self._watches.has(transfer)

    def parts(self) -> Iterator[tuple[str, Part]]:
        yield from super().parts()
        yield "membership", Part("membership", self._member.run)
        yield "watches", Part("", self._watches.run)
        if "scheduler" in self._offer().roles:
            yield "queue", Part("scheduler", self._queue.run, patience=None)

    def _standing(self) -> NodeState:
        if not self._member.is_present or any(
            each.config_version != self._config.version for each in self._member.others
        ):
            self._mixed_at = time.monotonic()
        return NodeState(self.state, self._offer().roles, self._config.service.leaders)

    def _watchable(self) -> list[str]:
        state = self.state
        has_relief = any(
            each.state == "serving" and "continuous" in each.roles for each in self._member.others
        )
        if "continuous" not in self._offer().roles or state == "draining":
            return []
        # One that ails keeps what has needs, since the others may lack them.
        names = filter(self.placing.fits_here, self._config.continuous)
        return [
            name
            for name in names
            if state == "serving" or not has_relief or self._config.routines[name].needs
        ]

    def _is_settled(self) -> bool:
        return time.monotonic() - self._mixed_at > _ROLLOUT * self._config.home.failover_after

    async def has_only_version(self) -> bool:
        return self._is_settled()

    async def dispatch(self, stop: asyncio.Event, request: RunRequest) -> None:
        def is_wanted() -> bool:
            if request.routine not in self._config.routines:
                return not self._is_settled()
            self.placing.note_wanted(request.routine)
            return self.placing.fits_somewhere(request.routine)

        await self._queue.dispatch(request, is_wanted, stop)

    def _may_take(self, routine: str, in_hand: int) -> bool:
        generations = self._generations
        is_ready = self._member.is_present and parent_of(generations.current.workers) is not None
        has_room = in_hand < self._config.service.tasks_at_once and generations.has_room(routine)
        return is_ready and has_room and not generations.drain.is_set() and self.placing.fits_here(routine)

    async def _carry_out(self, request: RunRequest) -> None:
        """A worker that loses the log leaves deliveries open, while its node may still record the run's end."""
        record = await self._generations.dispatch(request)
        transfer = self._config.transfers.get(request.routine)
        if not (transfer and record and record.state == "failed" and record.by != RECOVERY):
            return
        with suppress(LogError):  # then its next run recovers them
            is_open = [await self._log.open_streams(stream_name(each, "run")) for each in transfer.part_ids]
            if any(is_open) and not await controls.paused(self._log, transfer.name):
                await controls.queue(self._log, transfer.name, RECOVERY)
