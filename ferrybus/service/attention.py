"""Everything that a person should know of now. `ferrybus status` and the console's overview both show it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.foundation import clock
from ferrybus.log_addins import records
from ferrybus.monitor import memory, outbox
from ferrybus.routines.attention import RoutineConcern, find_routine_concerns
from ferrybus.routines.controls import pauses
from ferrybus.service.accounts.confirming import unconfirmed
from ferrybus.service.cluster.node_reports import NodeReport, list_nodes
from ferrybus.service.cluster.placing import unplaced
from ferrybus.service.gateway.assigning import gateways
from ferrybus.service.gateway.board import GatewayReport
from ferrybus.service.mailboxes.records import open_troubles
from ferrybus.service.serve.config_versions import refused_config
from ferrybus.service.serve.deadlines import missed_deadlines
from ferrybus.transfer.actions.status import Concern, find_concerns

# A worker that died is started again by itself, and no event says that it has stayed up.
_DEATH_IS_NEWS = timedelta(minutes=10)
_EVENTS_SEARCHED = 20_000


@dataclass(frozen=True)
class Attention:
    concerns: Sequence[Concern]
    routines: Sequence[RoutineConcern]
    paused_connections: Sequence[Event]
    missed: Sequence[Event]
    refusal: Event | None
    failing_inputs: Sequence[Event]
    mailbox_troubles: Sequence[Event]
    addins: Sequence[records.AddinStatus]
    monitors: Sequence[memory.MonitorStatus]
    mails: Sequence[outbox.Mail]
    outages: Mapping[str, outbox.Outage]
    lost_nodes: Sequence[NodeReport]
    lost_gateways: Sequence[GatewayReport]
    deaths: Sequence[Event]  # the latest of each worker
    unconfirmed: str  # how many users and tokens wait since a restore

    @property
    def has_faults(self) -> bool:
        """Other than of mail and processes."""
        return bool(
            self.failing_inputs
            or self.mailbox_troubles
            or self.missed
            or self.refusal
            or any(each.error for each in self.monitors)
            or any(each.is_fault for each in self.concerns)
            or any(each.is_fault for each in self.routines)
            or any(each.is_fault for each in self.addins)
        )


async def gather(
    log: LogStore, names: Mapping[str, Collection[str]], concerns: Sequence[Concern] | None = None
) -> Attention:
    """`names` are the configured ones, by section. `concerns` are for a caller that has found them already."""
    inputs = [await log.open_streams(f"input/{name}/health") for name in names["inputs"]]
    known = {*names["routines"], *names["transfers"]}
    return Attention(
        concerns=await find_concerns(log) if concerns is None else concerns,
        routines=[*await find_routine_concerns(log, known), *await _unplaced(log, known)],
        paused_connections=list((await pauses(log, "connection")).values()),
        missed=await missed_deadlines(log),
        refusal=await refused_config(log),
        failing_inputs=[events[0] for found in inputs for events in found.values()],
        mailbox_troubles=await open_troubles(log),
        addins=[await records.standing(log, name) for name in names["addins"]],
        monitors=[await memory.standing(log, name) for name in names["monitors"]],
        mails=await outbox.waiting(log),
        outages=await outbox.outages(log),
        lost_nodes=[each for each in await list_nodes(log) if not each.is_alive],
        lost_gateways=[each for each in await gateways(log) if not each.is_alive],
        deaths=await _recent_deaths(log),
        unconfirmed=await unconfirmed(log),
    )


async def _unplaced(log: LogStore, known: Collection[str]) -> list[RoutineConcern]:
    advice = "It starts by itself once there is such a worker. `ferrybus worker list` shows what each has."
    return [
        RoutineConcern(name, "unplaced", each.message.removeprefix(f"{name}: "), advice, each.time)
        for each in await unplaced(log)
        if (name := each.headers["routine"]) in known
    ]


async def _recent_deaths(log: LogStore) -> list[Event]:
    start, cutoff = max(await last_position(log) - _EVENTS_SEARCHED, 0), clock.now() - _DEATH_IS_NEWS
    deaths = await log.read(after=start, types=["worker.died"], from_end=True)
    return list({each.headers.get("transfer"): each for each in deaths if each.time > cutoff}.values())
