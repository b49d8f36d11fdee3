"""What any node does for a gateway that calls: hear it, show it its assignments, and take its results."""

import asyncio
import json
import time
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore, Mark
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.version import __version__
from ferrybus.routines.tasks.base import EndState
from ferrybus.service.gateway import board
from ferrybus.service.gateway.admission import Visitor, end_access
from ferrybus.service.gateway.board import RESULTS, SEEN, WORK, Work, is_fresh
from ferrybus.service.workers.task_runner import MOST_DATA
from ferrybus.transfer.context import Storage

_LOOK_SECONDS = 0.1
_MOST_HELD = 5000
_FORGOTTEN_AFTER = 7 * 86400

Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
Version = Annotated[str, Field(pattern=r"^[\w.+!-]{1,40}$")]


class WrongVersion(FerrybusError):
    pass


def _recipient(text: str) -> str:
    import pyrage  # type: ignore[import-untyped]

    try:
        pyrage.x25519.Recipient.from_str(text)
    except pyrage.RecipientError:
        raise ValueError("this is no public key") from None
    return text


def _small(data: dict[str, Any]) -> dict[str, Any]:
    if len(json.dumps(data, allow_nan=False)) > MOST_DATA:
        raise ValueError(f"this is over {MOST_DATA:,} bytes")
    return data


def _short(text: str) -> str:
    return text[:10_000]


class Poll(BaseModel):
    version: Version
    state: Literal["serving", "draining", "stopped"]
    recipient: Annotated[str, Field(max_length=100), AfterValidator(_recipient)]
    room: int = Field(ge=1, le=1000)
    holding: list[Id] = Field(max_length=_MOST_HELD)
    known: dict[Id, Annotated[str, Field(max_length=10)]] | None = Field(max_length=_MOST_HELD)
    """The states in the last answer. The next one waits until they differ."""


class Awaited(BaseModel):
    connection: Annotated[str, AfterValidator(_short)]
    why: Annotated[str, AfterValidator(_short)]
    until: AwareDatetime | None


class Outcome(BaseModel):
    state: EndState
    message: Annotated[str, AfterValidator(_short)]
    data: Annotated[dict[str, Any], AfterValidator(_small)]
    reported: bool
    interrupted: bool
    waits_for: list[Awaited] = Field([], max_length=10_000)


def _seen(visitor: Visitor, **facts: Any) -> Mark:
    token = visitor.token
    granted = {"name": token.name, "token": token.id, "capabilities": token.capabilities}
    return {"holding": [], **facts, **granted, "seen": board.now()}


async def require_version(log: LogStore, visitor: Visitor, version: str) -> None:
    """The two sides share the delivery protocol and the meaning of every setting."""
    if version == __version__:
        return
    name = visitor.token.name
    message = f"the gateway {name} has ferrybus {version}, and the server has {__version__}. Install the same on both."
    event = Event(
        id=f"gateway:{visitor.token.id}:{__version__}:{int(board.now() // 86400)}",
        type="gateway.refused",
        level="error",
        message=message,
        headers={"gateway": name},
    )
    await log.append(
        [event], marks={f"{SEEN}{name}/refused": _seen(visitor, state="refused", version=version)}
    )
    raise WrongVersion(message)


async def answer_poll(storage: Storage, visitor: Visitor, poll: Poll) -> list[dict[str, str]]:
    log, own = storage.log, SEEN + visitor.place
    await require_version(log, visitor, poll.version)
    if poll.state == "stopped":
        await log.append([], marks={own: None})
        await end_access(log, visitor)
        return []
    marks: dict[str, Mark | None] = {own: _seen(visitor, **poll.model_dump(exclude={"known"}))}
    if poll.known is None:
        marks |= await _forgotten(storage, visitor)
    await log.append([], marks=marks)
    until = time.monotonic() + board.POLL_SECONDS
    while True:
        work = []
        for each in await board.work_at(log, visitor.place):
            if is_fresh(each.seen):
                work.append(each)
            else:  # its node has died
                await board.withdraw(storage, each)
        if {each.id: each.state for each in work} != poll.known or time.monotonic() > until:
            return [each.model_dump(include={"id", "state", "kind", "doing"}) for each in work]
        await asyncio.sleep(_LOOK_SECONDS)


async def _forgotten(storage: Storage, visitor: Visitor) -> dict[str, None]:
    """Clears up after this gateway's earlier lives, and after nodes that died together with their gateways."""
    for mark in (await storage.log.marks(WORK)).values():
        if not is_fresh(mark["seen"]):
            await board.withdraw(storage, Work.model_validate(mark))
    return {
        name: None
        for name, seen in (await storage.log.marks(SEEN)).items()
        if name != SEEN + visitor.place
        and (
            (seen["name"] == visitor.token.name and board.state_of(seen) in ("silent", "refused"))
            or board.now() - seen["seen"] > _FORGOTTEN_AFTER
        )
    }


async def work_of(log: LogStore, visitor: Visitor, id: str) -> Work:
    mark = await log.mark(f"{WORK}{visitor.place}/{id}")
    work = Work.model_validate(mark) if mark and is_fresh(mark["seen"]) else None
    if not (work and work.order and set(work.needs) <= set(visitor.token.capabilities)):
        raise FerrybusError("this gateway does not hold that assignment.")
    return work


async def take_result(log: LogStore, work: Work, outcome: Outcome) -> None:
    await board.free_leases(log, work, is_dead=True)
    awaited = [each.model_dump(mode="json") for each in outcome.waits_for]
    await log.append([], marks={RESULTS + work.id: dict(outcome) | {"waits_for": awaited}})
    if await log.mark(work.name) is None:  # it was taken away meanwhile, so nobody would clear this
        await log.append([], marks={RESULTS + work.id: None})
