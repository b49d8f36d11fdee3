"""This node among the others: its sign of life, whether it leads, and which of the leader's duties are its own."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LeaseHeld, LogError, LogStore
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.service.cluster.node_reports import LEADER, PULSE, NodeReport, key_of, list_nodes
from ferrybus.service.cluster.tenure import Tenure

DUTIES = frozenset({"scheduler", "addins", "monitors", "mailboxes"})
LOOK_SECONDS = 0.25
_TURN = 0.75  # left to each preferred node that is alive, before this one asks for the lead
_MOST_TURNS = 3


@dataclass(frozen=True)
class NodeState:
    state: str  # as in NodeReport
    roles: Collection[str]
    preferred: Sequence[str]


class Membership:
    def __init__(
        self,
        log: LogStore,
        name: str,
        failover_after: float,
        standing: Callable[[], NodeState],
        changed: Callable[[], None],
        notify: Callable[[str], None],
    ) -> None:
        self._log, self._name, self._standing, self._changed, self._notify = (
            log,
            name,
            standing,
            changed,
            notify,
        )
        self.key, self._failover_after = key_of(name), failover_after
        self._presence = Tenure(log, self.key, self.key, failover_after)
        self._pulse = Tenure(log, PULSE + self.key, self.key, failover_after / 2)
        self._lead = Tenure(log, LEADER, self.key, failover_after)
        self._announced: Lease | None = None
        self._vacant_since: float | None = None
        self.others: list[NodeReport] = []  # those that are alive

    @property
    def is_present(self) -> bool:
        """Else the others take it for gone."""
        return self._presence.is_held

    @property
    def is_late(self) -> bool:
        return not self._pulse.is_held

    @property
    def leads(self) -> bool:
        return self._lead.is_held

    @property
    def lease(self) -> Lease | None:
        return self._lead.lease

    def performs(self, duty: str) -> bool:
        """A role that is switched off on the leader falls to the first in line of those that have it."""
        if self.leads or not self.is_present:
            return self.leads
        if not any(each.is_leader and duty not in each.roles for each in self.others):
            return False
        return not any(duty in each.roles for each in self._ahead())

    async def run(self, stop: asyncio.Event) -> None:
        try:
            while not stop.is_set():
                before = self._duties()
                try:
                    async with asyncio.timeout(self._failover_after):
                        await self._look()
                except (LogError, TimeoutError) as error:
                    self._vacant_since = None
                    self._notify(
                        f"error: this node has lost the log, and waits for it: {str(error) or 'no answer'}"
                    )
                if self._duties() != before:
                    self._changed()
                await wait_for_stop(stop, LOOK_SECONDS)
            with suppress(LogError):
                await self._resign("it has stopped")
        finally:
            await self._lead.give_up()
            await asyncio.gather(self._presence.give_up(), self._pulse.give_up())

    def _duties(self) -> list[bool]:
        return [self.is_present, *map(self.performs, DUTIES)]

    async def _look(self) -> None:
        await self._lead.keep()
        for own in (self._presence, self._pulse):
            try:
                await (own.keep() if own.lease else own.take())
            except LeaseHeld:
                self._notify(
                    f"error: another node is called {self._name}. Give each its own name with --node."
                )
                return
        nodes = await list_nodes(self._log)
        self.others = [each for each in nodes if each.is_alive and each.key != self.key]
        standing, has_rivals = self._standing(), any(map(_is_candidate, self.others))
        if self._lead.lease:
            await self._announce()
            if not DUTIES.intersection(standing.roles):
                await self._resign("it has none of the leader's roles any more")
            elif has_rivals and standing.state != "serving":
                await self._resign(
                    "it is stopping" if standing.state == "draining" else "it keeps losing its workers"
                )
            return
        may_lead = standing.state == "serving" or (standing.state == "ailing" and not has_rivals)
        if (
            may_lead
            and DUTIES.intersection(standing.roles)
            and not any(each.is_leader for each in self.others)
        ):
            await self._stand()
        else:
            self._vacant_since = None

    async def _stand(self) -> None:
        """Only a vacant lead is taken: a preferred node that comes back does not unseat anyone."""
        self._vacant_since = self._vacant_since or time.monotonic()
        own = self._rank(self._name)
        turns = sum(_is_candidate(each) and self._rank(each.name) < own for each in self.others)
        if time.monotonic() - self._vacant_since >= min(turns, _MOST_TURNS) * _TURN:
            with suppress(LeaseHeld):
                await self._lead.take()
                await self._announce()

    def _rank(self, name: str) -> int:
        preferred = self._standing().preferred
        return preferred.index(name) if name in preferred else len(preferred)

    def _ahead(self) -> list[NodeReport]:
        own = self._rank(self._name), self.key
        return [
            each
            for each in self.others
            if each.state == "serving" and (self._rank(each.name), each.key) < own
        ]

    async def _announce(self) -> None:
        if (lease := self._lead.lease) is None or lease == self._announced:
            return
        lost = (await self._log.mark(LEADER) or {}).get("node")  # one that resigns removes the mark
        event = Event(
            id=f"leader:{self.key}:{lease.epoch}",
            type="leader.changed",
            level="warning" if lost else "info",
            message=f"{self._name} leads" + (f", since {lost} was lost as the leader" if lost else ""),
            headers={"node": self._name},
            data={"lost": lost},
        )
        await self._log.append([event], lease=lease, marks={LEADER: {"node": self._name}})
        self._announced, self._vacant_since = lease, None

    async def _resign(self, why: str) -> None:
        if lease := self._lead.lease:
            event = Event(
                id=f"resigned:{self.key}:{lease.epoch}",
                type="leader.resigned",
                level="warning" if self._standing().state == "ailing" else "info",
                message=f"{self._name} gives up the lead: {why}",
                headers={"node": self._name},
            )
            await self._log.append([event], lease=lease, marks={LEADER: None})
            await self._lead.give_up()


def _is_candidate(node: NodeReport) -> bool:
    return node.state == "serving" and not DUTIES.isdisjoint(node.roles)
