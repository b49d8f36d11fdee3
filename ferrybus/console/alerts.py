"""What needs attention, each with the page on which it is settled."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from pydantic import BaseModel

from ferrybus.bus.events import Event
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.text import count
from ferrybus.monitor.links import file_page, routine_page
from ferrybus.monitor.trouble import trouble_of
from ferrybus.service.attention import Attention
from ferrybus.transfer.actions.status import Concern
from ferrybus.transfer.definition import split_id

_LAGGING = timedelta(minutes=5)
_FIRST = (
    "in_doubt",
    "missing",
    "refused",
    "unclear",
    "overdue",
    "unmatched",
    "dead",
    "held",
    "awaiting_approval",
)  # nothing but a person will settle these


class Alert(BaseModel):
    state: str
    subject: str
    place: str = ""
    detail: str
    since: datetime | None
    link: str
    is_fault: bool


def alerts(found: Attention, config: Config) -> list[Alert]:
    """Faults first."""
    of_transfers = _of_transfers(found.concerns, found.missed, config)
    return _by_urgency([*of_transfers, *_of_routines(found, config), *_of_service(found)])


def alerts_of_transfer(
    name: str, concerns: Iterable[Concern], missed: Iterable[Event], config: Config
) -> list[Alert]:
    own = (each for each in concerns if split_id(each.transfer)[0] == config.transfers[name].id)
    return _by_urgency(
        _of_transfers(own, (each for each in missed if each.headers["transfer"] == name), config)
    )


def _by_urgency(every: Iterable[Alert]) -> list[Alert]:
    return sorted(every, key=lambda each: (not each.is_fault, each.state not in _FIRST))


def _alert(
    state: str,
    subject: str,
    place: str,
    detail: str,
    since: datetime | None,
    link: str,
    *,
    fault: bool = True,
) -> Alert:
    return Alert(
        state=state, subject=subject, place=place, detail=detail, since=since, link=link, is_fault=fault
    )


def _of_transfers(concerns: Iterable[Concern], missed: Iterable[Event], config: Config) -> Iterator[Alert]:
    names = {each.id: name for name, each in config.transfers.items()}
    for each in concerns:
        if each.state not in ("unfinished", "set_aside"):
            transfer_id, member = split_id(each.transfer)
            name = names.get(transfer_id, transfer_id)
            label, state = f"{name} at {member}" if member else name, each.state.replace("skipped", "blocked")
            link = file_page(each.id) if each.id else routine_page(name)
            place = label if each.name else "transfer"
            yield _alert(state, each.name or label, place, each.detail, each.since, link, fault=each.is_fault)
    for event in missed:
        name = event.headers["transfer"]
        yield _alert("missing", name, "deadline", event.message, event.time, routine_page(name))


def _of_routines(found: Attention, config: Config) -> Iterator[Alert]:
    for run in found.routines:
        if run.state in ("failed", "paused", "unfinished", "unplaced", "retrying"):
            link = routine_page(run.routine, run.run_id if run.state == "failed" else None)
            kind = "transfer" if run.routine in config.transfers else "routine"
            detail = run.detail.removeprefix(f"{run.routine}: ")
            yield _alert(run.state, run.routine, kind, detail, run.since, link, fault=run.is_fault)
    for event in found.paused_connections:
        name = event.headers["connection"]
        link = f"/connections?{urlencode({'name': name})}"
        yield _alert("paused", name, "connection", event.message, event.time, link, fault=False)


def _of_service(found: Attention) -> Iterator[Alert]:
    if event := found.refusal:
        yield _alert("refused", "Configuration", "", event.message, event.time, "/configuration")
    if found.unconfirmed:
        detail = "since the restore, none works until an admin confirms it"
        yield _alert("unconfirmed", found.unconfirmed, "", detail, None, "/access", fault=False)
    for node in found.lost_nodes:
        detail = f"process {node.pid} on {node.host} has stopped reporting"
        yield _alert(node.state, node.name, "node", detail, datetime.fromisoformat(node.seen), "/system")
    for gateway in found.lost_gateways:
        detail = (
            "it has stopped calling" if gateway.state == "silent" else f"it has ferrybus {gateway.version}"
        )
        since = datetime.fromisoformat(gateway.seen)
        yield _alert(gateway.state, gateway.name, "gateway", detail, since, "/system")
    for event in found.deaths:
        yield _alert(
            "dead", event.headers.get("transfer", "Workers"), "worker", event.message, event.time, "/system"
        )
    for event in found.failing_inputs:
        yield _alert("failing", event.headers["input"], "input", event.data["error"], event.time, "/system")
    for event in found.mailbox_troubles:
        yield _alert(
            "failing", event.headers["mailbox"], "mailbox", event.data["error"], event.time, "/system"
        )
    for addin in found.addins:
        if addin.is_fault:
            detail = addin.error or f"{count(addin.set_aside, 'event')} set aside"
            yield _alert("failing", addin.addin, "addin", detail, addin.waiting_since, "/system")
        elif addin.waiting_since and clock.now() - addin.waiting_since > _LAGGING:
            detail = f"{count(addin.lag, 'event')} behind the log"
            yield _alert("behind", addin.addin, "addin", detail, addin.waiting_since, "/system", fault=False)
    for monitor in found.monitors:
        if monitor.error:
            yield _alert(
                "failing", monitor.monitor, "monitor", monitor.error, monitor.unread_since, "/system"
            )
    for mail in found.mails:
        if trouble := trouble_of(mail, found.outages):
            since = datetime.fromtimestamp(mail.queued_at, UTC)
            yield _alert(
                "refused" if mail.refused else "failing", mail.subject, mail.noun, trouble, since, "/system"
            )
