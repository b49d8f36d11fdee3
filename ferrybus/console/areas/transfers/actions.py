"""Replay, resolve, release and try again. Whatever moves a file is queued for a worker."""

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from ferrybus.console.access.callers import MayOperate
from ferrybus.console.areas.transfers.file import locate, replay_is_queued, show_file
from ferrybus.console.areas.transfers.models import Done
from ferrybus.console.context import Console, TeamConsole
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.text import printable
from ferrybus.monitor.outbox import turn
from ferrybus.routines import controls
from ferrybus.service import decisions
from ferrybus.transfer.actions import resolve as resolution
from ferrybus.transfer.actions.description import Decision, Settlement
from ferrybus.transfer.routes import is_named_by

api = APIRouter()
Member = Annotated[
    str | None, Field(max_length=300, description="Only this route, or this member of a group.")
]


class ReplayOrder(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    reason: str = Field(min_length=1, max_length=1000)
    member: Member = None


class Ruling(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    decision: Decision
    reason: str = Field("", max_length=1000)
    member: Member = None
    cause: str | None = Field(None, description="Decide only if this is still the file's `cause`.")


class ReplyRuling(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    decision: Settlement
    reason: str = Field("", max_length=1000)
    tag: str = Field("", max_length=40, description="Only this one of its `reply_troubles`.")


@api.post("/transfers/files/{id}/replay", status_code=202)
async def replay(console: TeamConsole, caller: MayOperate, id: str, order: ReplayOrder) -> Done:
    """Send the stored copy again. The receiver gets it a second time."""
    story, (file, stream, _) = await show_file(console, caller, id), await locate(console, id)
    if not story.can_replay:
        raise FerrybusError(
            "Only a delivered file can be replayed, and only while 'retain' keeps a copy of it."
        )
    if story.unfinished_replay:
        raise FerrybusError(
            f"An earlier replay of it ({story.unfinished_replay}) is unfinished. Settle that first."
        )
    if order.member and not any(
        is_named_by(each.member, order.member) for each in file.deliveries if each.state == "delivered"
    ):
        raise UsageError(f"{file.name} was not delivered to '{order.member}'.")
    name = await _runnable(console, stream)
    request = {"id": id, "stream": stream, "by": caller.name, "reason": order.reason}
    async with turn(console.log, decisions.QUEUEING, decisions.PATIENCE):
        if await replay_is_queued(console, file):
            raise FerrybusError("A replay of this file is already on its way.")
        request |= {"member": order.member} if order.member else {}
        run_id = await controls.queue(console.log, name, caller.name, request)
    return Done(message=f"The replay of {file.name} is queued.", run_id=run_id)


@api.post("/transfers/files/{id}/retry", status_code=202)
async def retry(console: TeamConsole, caller: MayOperate, id: str) -> Done:
    """Run its transfer now, without the failed file's back-off. Other files that are ready go too."""
    story, (_, stream, _) = await show_file(console, caller, id), await locate(console, id)
    if not story.can_run:
        raise FerrybusError(f"A run has nothing to do for {story.file.name}. {story.verdict}")
    name = await _runnable(console, stream)
    run_id = await decisions.queue_run(console.log, name, caller.name)
    return Done(message=f"A run of {name} is queued.", run_id=run_id)


@api.post("/transfers/files/{id}/resolve")
async def resolve(console: TeamConsole, caller: MayOperate, id: str, ruling: Ruling) -> Done:
    """As `ferrybus resolve`, `release` and `drop`. The file's `choices` say which decisions it takes."""
    story = await show_file(console, caller, id)
    if ruling.cause is not None and ruling.cause != (story.cause or "").strip():
        raise FerrybusError(
            f"Nothing is decided, because the file has changed. {story.verdict} {story.cause or ''}"
        )
    _, event = await resolution.resolve(
        console.log, id, ruling.decision, ruling.reason, ruling.member, caller.name
    )
    sequel = await decisions.follow_up(console.log, console.in_force, event)
    return Done(message=printable(f"{event.message}. {sequel.message}"), run_id=sequel.run_id)


@api.post("/transfers/files/{id}/settle")
async def settle(console: TeamConsole, caller: MayOperate, id: str, ruling: ReplyRuling) -> Done:
    """As `ferrybus settle`. The file's `reply_troubles` say which decisions it takes."""
    file, _, _ = await locate(console, id)
    events = await decisions.settle_replies(
        console.log, [f"{file.id}/{ruling.tag}"], ruling.decision, ruling.reason, caller.name
    )
    return Done(message=f"{events[0].message}.")


async def _runnable(console: Console, stream: str) -> str:
    """The present name of the file's transfer."""
    part_id = stream.split("/")[1]
    name = next((name for name, each in console.config.transfers.items() if part_id in each.part_ids), None)
    if name is None:
        raise FerrybusError(f"Its transfer '{part_id}' is no longer configured.")
    console.config.require_enabled(name)
    if pause := await controls.paused(console.log, name):
        raise FerrybusError(f"{pause.message}. Resume it first.")
    return name
