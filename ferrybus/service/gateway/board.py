"""The marks through which nodes and gateways deal with each other, since any node may get any request."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel

from ferrybus.bus.store import Lease, LogStore, Mark, Superseded
from ferrybus.foundation import clock
from ferrybus.transfer.context import Storage

API = "/api/gateway/"
SEEN = "gateway/seen/"  # then a gateway's place, NAME/INSTANCE
WORK = "gateway/work/"  # then a place and an assignment's id. Its sealed order has the same name as a holder.
RESULTS = "gateway/result/"  # then an assignment's id
LEASES = "gateway/lease/"  # then the name of a lease that a gateway has taken, and not given back

POLL_SECONDS = 3.0
LOST_AFTER = 10.0  # without the server, a gateway stops its work
SILENT_AFTER = 15.0  # and by now the server counts on that


def now() -> float:
    return clock.now().timestamp()


def is_fresh(seen: float) -> bool:
    return -clock.TOLERANCE.total_seconds() < now() - seen < SILENT_AFTER


class Reach(BaseModel, frozen=True):
    """What of the log an assignment may touch."""

    transfer: str = ""
    transfer_id: str = ""
    headers: dict[str, str] = {}  # of its task
    connections: list[str] = []  # whose pauses it may read


class Work(BaseModel, frozen=True):
    id: str
    place: str
    state: Literal["offered", "go", "stop"] = "offered"
    kind: Literal["task", "continuous"]
    doing: str
    needs: list[str]
    reach: Reach
    config_version: str
    since: str
    seen: float = 0  # when its node last showed that it waits for the result
    key_digest: str = ""
    order: str = ""  # its SHA-256

    @property
    def name(self) -> str:
        return f"{WORK}{self.place}/{self.id}"

    @property
    def gateway(self) -> str:
        return self.place.partition("/")[0]


@dataclass(frozen=True)
class GatewayReport:
    name: str
    state: str  # serving or draining, as it says itself; else silent, or refused for its version
    version: str
    capabilities: Sequence[str]
    is_alive: bool
    seen: str = ""
    workers: Sequence[Mapping[str, Any]] = field(default_factory=list)  # as a node's, without `pid`


def state_of(seen: Mark) -> str:
    return str(seen["state"]) if is_fresh(seen["seen"]) or seen["state"] == "refused" else "silent"


async def work_at(log: LogStore, place: str) -> list[Work]:
    return [Work.model_validate(mark) for mark in (await log.marks(f"{WORK}{place}/")).values()]


async def free_leases(log: LogStore, work: Work, *, is_dead: bool) -> None:
    """Unless the worker is known to be dead, the next holder is told that it may still be at work."""
    if not work.reach.transfer_id:
        return
    for name, mark in (await log.marks(f"{LEASES}transfer/{work.reach.transfer_id}")).items():
        if mark["assignment"] == work.id:
            lease = Lease(name.removeprefix(LEASES), mark["epoch"], mark["contested"])
            with suppress(Superseded):
                await (give_back(log, lease) if is_dead else log.renew(lease, 0))


async def give_back(log: LogStore, lease: Lease) -> None:
    try:
        await log.append([], lease=lease, marks={LEASES + lease.name: None})
    finally:
        await log.release(lease)


async def withdraw(storage: Storage, work: Work) -> None:
    """From here on the gateway can do nothing for it."""
    await storage.log.append([], marks={work.name: None, RESULTS + work.id: None})
    await free_leases(storage.log, work, is_dead=False)
    await storage.content.release(work.name)
