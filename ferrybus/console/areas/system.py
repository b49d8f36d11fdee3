"""The parts of the service: nodes and their workers, addins, inputs, mailboxes, monitors and waiting mail."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field

from ferrybus.bus.events import Event
from ferrybus.console.access.callers import MayOperate, MayRead
from ferrybus.console.context import Console, NotFound, TheConsole
from ferrybus.console.rendering import page
from ferrybus.foundation.errors import FerrybusError, suggest
from ferrybus.foundation.text import count
from ferrybus.log_addins import records
from ferrybus.monitor import memory, outbox
from ferrybus.monitor.trouble import trouble_of
from ferrybus.service.cluster.node_reports import NodeReport, list_nodes
from ferrybus.service.gateway.assigning import gateways
from ferrybus.service.gateway.board import GatewayReport
from ferrybus.service.mailboxes.records import open_troubles
from ferrybus.service.serve.monitors import Monitoring

pages, api = APIRouter(), APIRouter()

_MOST_SHOWN = 50
_ANSWER_SECONDS = 3.0
_OUTBOX_SECONDS = 10.0


@dataclass(frozen=True)
class SetAside:
    addin: str
    position: int
    type: str
    message: str
    error: str
    since: datetime


@dataclass(frozen=True)
class InputStanding:
    name: str
    state: Literal["working", "failing"]
    error: str | None
    since: datetime | None


@dataclass(frozen=True)
class MailboxStanding:
    name: str  # of an account, or `sftp` or `https`
    places: list[str]  # its folders, or where it listens
    troubles: list[str]


@dataclass(frozen=True)
class WaitingMail:
    id: str
    state: Literal["waiting", "retrying", "refused"]
    subject: str
    to: list[str]
    since: datetime
    error: str | None


@dataclass(frozen=True)
class System:
    nodes: list[NodeReport]
    gateways: list[GatewayReport]
    addins: list[records.AddinStatus]
    set_aside: list[SetAside]  # the first of each addin
    inputs: list[InputStanding]
    mailboxes: list[MailboxStanding]
    monitors: list[memory.MonitorStatus]
    mail: list[WaitingMail]  # the oldest
    mail_waiting: int


class AddinRequest(BaseModel):
    position: int | None = Field(
        None,
        ge=1,
        lt=2**62,
        description="Where a replay starts, or the only event to retry, drop or skip.",
    )


class Answer(BaseModel):
    message: str
    done: bool


@api.get("/system")
async def get_system(console: TheConsole, caller: MayRead) -> System:
    log, config = console.log, console.config
    mails, outages = await outbox.waiting(log), await outbox.outages(log)
    addins = [await records.standing(log, name) for name in config.addins]
    return System(
        await list_nodes(log),
        await gateways(log),
        addins,
        [each for addin in addins for each in await _set_aside(console, addin.addin)],
        [await input_standing(console, name) for name in config.inputs],
        await _mailboxes(console),
        [await memory.standing(log, name) for name in config.monitors],
        [_waiting(mail, outages) for mail in mails[:_MOST_SHOWN]],
        len(mails),
    )


async def _set_aside(console: Console, name: str) -> list[SetAside]:
    found = []
    streams = await console.log.open_streams(f"{records.key_of(name)}/aside/", limit=_MOST_SHOWN)
    for record, *_ in streams.values():
        event, error = Event.from_json(record.data["event"]), record.data["error"]
        found.append(SetAside(name, event.position, event.type, event.message[:500], error, record.time))
    return found


async def input_standing(console: Console, name: str) -> InputStanding:
    for event, *_ in (await console.log.open_streams(f"input/{name}/health")).values():
        return InputStanding(name, "failing", event.data["error"], event.time)
    return InputStanding(name, "working", None, None)


async def _mailboxes(console: Console) -> list[MailboxStanding]:
    """Those in trouble first."""
    if not (mailboxes := console.config.mailboxes):
        return []
    settings, troubles = mailboxes.settings, await open_troubles(console.log)
    places = [(name, [on]) for name, on in (("sftp", settings.sftp), ("https", settings.https)) if on]
    places += [(name, [*map(str, each.folders.values())]) for name, each in settings.accounts.items()]
    found = (
        MailboxStanding(
            name, own, [each.data["error"] for each in troubles if each.headers["mailbox"] == name]
        )
        for name, own in places
    )
    return sorted(found, key=lambda each: not each.troubles)


def _waiting(mail: outbox.Mail, outages: dict[str, outbox.Outage]) -> WaitingMail:
    error = trouble_of(mail, outages)
    since = datetime.fromtimestamp(mail.queued_at, UTC)
    return WaitingMail(
        mail.id,
        "refused" if mail.refused else "retrying" if error else "waiting",
        mail.subject,
        mail.to,
        since,
        error,
    )


@api.post("/addins/{name}/{action}")
async def ask_addin(
    console: TheConsole,
    caller: MayOperate,
    name: str,
    action: records.Action,
    body: AddinRequest | None = None,
) -> Answer:
    """Whoever runs the addin carries it out. If it is not `done` yet, the request stands."""
    position = body.position if body else None
    if name not in console.config.addins:
        raise NotFound(f"There is no addin '{name[:200]}'. {suggest(name[:200], console.config.addins)}")
    await console.log.append([request := records.request(name, action, position, caller.name)])
    if answer := await records.answer_to(console.log, request, _ANSWER_SECONDS):
        if answer.level == "error":
            raise FerrybusError(answer.message)
        return Answer(message=answer.message, done=True)
    return Answer(message=f"The request is on record, and {name} carries it out when it can.", done=False)


@api.post("/mail/{id}/{action}")
async def settle_mail(
    console: TheConsole, caller: MayOperate, id: str, action: Literal["retry", "drop"]
) -> Answer:
    """`id` is that of a waiting mail, or `all`."""
    if id != "all" and all(mail.id != id for mail in await outbox.waiting(console.log)):
        raise NotFound("No mail with that id is waiting. It may have gone meanwhile.")
    monitoring = Monitoring(console.config, console.storage)
    mails = count(len(await monitoring.settle(action, id, caller.name, _OUTBOX_SECONDS)), "mail")
    return Answer(message=f"{mails} {'dropped' if action == 'drop' else 'to be tried again'}.", done=True)


@pages.get("/system")
async def system_page(
    request: Request, caller: MayRead, system: Annotated[System, Depends(get_system)]
) -> Response:
    return page(request, "system.html", system=system)
