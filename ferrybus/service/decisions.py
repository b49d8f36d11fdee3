"""Seeing that a run carries out a decision on a file, whether a command or a button recorded it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import PAGE, LogStore
from ferrybus.config.model import Config
from ferrybus.foundation.users import current_user
from ferrybus.monitor.outbox import turn
from ferrybus.routines import controls
from ferrybus.routines.records import open_runs
from ferrybus.service.cluster.node_reports import list_nodes
from ferrybus.transfer.actions import settle
from ferrybus.transfer.actions.description import Settlement
from ferrybus.transfer.record.fact import Ruling
from ferrybus.transfer.replies.standing import MATCHING

QUEUEING = "console/queueing"  # a lease, so that two requests at once cannot both find the queue empty
PATIENCE = 10.0


class Sequel(NamedTuple):
    message: str
    run_id: str | None


async def follow_up(log: LogStore, configured: Callable[[], Config], decided: Event) -> Sequel:
    """A file that is to be sent gets a run from the service, unless a schedule says when its transfer may run."""
    name, run_id = decided.headers["transfer"], None  # the transfer's id, until the configuration is read
    if decided.data.get("missing"):  # approvals
        return Sequel("", None)
    sends = decided.type == FileEvent.APPROVED or decided.data["decision"] == "resend"
    if sends and any(each.is_alive for each in await list_nodes(log)):
        config = configured()
        name = next((key for key, each in config.transfers.items() if each.id == name), name)
        if config.why_disabled(name):
            return Sequel(f"{name} is disabled, so nothing goes until it is enabled and runs.", None)
        if name in config.transfers and not runs_by_itself(config, name):
            run_id = await queue_run(log, name, decided.data["by"])
    message = (
        f"A run of {name} is queued to carry that out."
        if run_id
        else f"The next run of {name} carries that out."
    )
    if await controls.paused(log, name):
        message += f" {name} is paused, so nothing goes until it is resumed."
    return Sequel(message, run_id)


async def settle_replies(
    log: LogStore, ids: Sequence[str], decision: Settlement, reason: str, by: str = "", *, all_of: str = ""
) -> list[Event]:
    """Those ids, or all of a transfer. If one id is wrong, none is settled. `by` is by default this process's user."""
    async with turn(log, MATCHING, PATIENCE) as lease:
        found = await settle.troubles_of_transfer(log, all_of, decision) if all_of else []
        for id in ids:
            found += await settle.troubles_named(log, id, decision)
        ruling = Ruling(decision, by or current_user(), reason)
        events = [settle.settlement(each, ruling) for each in {each.stream: each for each in found}.values()]
        for start in range(0, len(events), PAGE):
            await log.append(events[start : start + PAGE], lease=lease)
    return events


def runs_by_itself(config: Config, transfer: str) -> bool:
    unattended = config.unattended(("scheduler", "continuous"))
    return any(transfer in config.transfers_of(each) for each in unattended)


async def queue_run(log: LogStore, transfer: str, by: str) -> str:
    """Returns the id of the run. One that has yet to start will do."""
    async with turn(log, QUEUEING, PATIENCE):
        waiting = [run.id for run in await open_runs(log, transfer) if not (run.began or run.replay)]
        return waiting[0] if waiting else await controls.queue(log, transfer, by)
