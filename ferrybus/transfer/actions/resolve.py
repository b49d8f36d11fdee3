"""A person's decision on a file that ferrybus cannot settle. The next run carries it out."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.users import current_user
from ferrybus.transfer.actions.description import Decision
from ferrybus.transfer.actions.replay import Record
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record.delivery_events import file_resolved
from ferrybus.transfer.record.disposal_events import file_forgotten
from ferrybus.transfer.record.fact import Fact, Ruling
from ferrybus.transfer.record.journal import Journal, open_journal
from ferrybus.transfer.record.ledger import Ledger, open_file, stream_name, transfers_with_open_streams
from ferrybus.transfer.record.state import Pickup, Remembered, option_for
from ferrybus.transfer.record.trouble_events import file_released, file_set_aside
from ferrybus.transfer.routes import is_named_by

# Only a held file takes these two, so neither can settle a doubt by mistake.
_FOR_HELD_FILES: dict[Decision, Decision] = {"release": "resend", "drop": "delivered"}
_SHORTEST_ID = 4
_PATIENCE = 15.0  # seconds; outlasts the quiet_for of an ordinary poll


async def resolve(
    log: LogStore, file_id: str, decision: Decision, reason: str = "", member: str | None = None, by: str = ""
) -> tuple[str, Event]:
    """Returns the transfer's id, and the event that says what will happen. `by` is by default this process's user."""
    async with deciding_on(log, file_id) as (journal, file):
        if isinstance(file, Pickup) and file.bundled_in and not file.complete:
            raise UsageError(
                f"{file.name} goes with others. Decide for them all: ferrybus resolve {file.bundled_in} --{decision}"
            )
        if decision in _FOR_HELD_FILES:
            _require_held(file)
            decision = _FOR_HELD_FILES[decision]
        ruling = Ruling(decision, by or current_user(), reason)
        if member is not None:
            facts = _on_member(file, member, ruling)
        elif isinstance(file, Remembered):
            facts = _on_remembered(file, ruling)
            await _refuse_if_it_has_gone(log, journal.transfer_id, file)
        else:
            facts = _on_pickup(file, ruling)
        return split_id(journal.transfer_id)[0], (await journal.commit(*facts))[0]


@asynccontextmanager
async def deciding_on(log: LogStore, file_id: str) -> AsyncIterator[tuple[Journal, Pickup | Remembered]]:
    """With its transfer's lease, so that no run changes it meanwhile."""
    transfer_id, pickup_id = await _locate(log, file_id)
    name, source_member = split_id(transfer_id)
    headers = {"transfer": name} | ({"member": source_member} if source_member else {})
    async with open_journal(log, transfer_id, headers, patience=_PATIENCE) as journal:
        file = journal.ledger.pickups.get(pickup_id) or journal.ledger.remembered.get(pickup_id)
        if file is None:
            raise UsageError(f"{file_id} has just been settled by a run.")
        yield journal, file


async def find_open_file(log: LogStore, file_id: str) -> Pickup | Remembered:
    transfer_id, pickup_id = await _locate(log, file_id)
    if file := await open_file(log, stream_name(transfer_id, "file", pickup_id)):
        return file
    raise UsageError(f"{file_id} has just been settled by a run.")


async def held_files(log: LogStore, transfer_id: str) -> list[str]:
    """Their ids. With a group as the source, of every member."""
    parts = [each async for each in transfers_with_open_streams(log, transfer_id)]
    ledgers = [await Ledger.load(log, each) for each in parts if transfer_id in (each, split_id(each)[0])]
    pickups = (each for ledger in ledgers for each in ledger.pickups.values())
    return [each.id for each in pickups if each.holds and not (each.vanished or each.in_doubt)]


def _require_held(file: Pickup | Remembered) -> None:
    if isinstance(file, Pickup) and file.in_doubt:
        raise UsageError(f"{file.name} is in doubt. Ask the receiver, then use `ferrybus resolve {file.id}`.")
    if not (isinstance(file, Pickup) and file.held):
        raise UsageError(f"{file.name} is not held. `ferrybus status` shows what is.")


async def _locate(log: LogStore, file_id: str) -> tuple[str, str]:
    found = []
    async for transfer_id in transfers_with_open_streams(log):
        streams = await log.open_streams(stream_name(transfer_id, "file", file_id), limit=2)
        found += [(transfer_id, each.rpartition("/")[2]) for each in streams]
    if len(found) != 1 or len(file_id) < _SHORTEST_ID:
        problem = "no open file has" if not found else "give more of"
        raise UsageError(f"{problem} the id '{file_id}'. `ferrybus status` shows the ids.")
    return found[0]


def _on_remembered(file: Remembered, ruling: Ruling) -> list[Fact]:
    if file.ending == "declined":
        raise UsageError(
            f"{file.name} was declined. A file that is written anew in the source is judged afresh."
        )
    if ruling.decision != "resend" or file.why == "delivered":
        raise UsageError(f"{file.name} is already settled. To send it again, write it anew in the source.")
    message = f"{ruling.by} says that it is to be sent as a new file"
    return [file_forgotten(file, message, ruling=ruling)]


async def _refuse_if_it_has_gone(log: LogStore, transfer_id: str, file: Remembered) -> None:
    """As a new file it would go again, to all."""
    story = [event async for event in log.read_all(stream=stream_name(transfer_id, "file", file.id))]
    if paths := [
        path for each in Record(story).of_type(FileEvent.SET_ASIDE) for path in each.data.get("paths", ())
    ]:
        raise UsageError(
            f"{file.name} had already gone to {paths[0]} when its batch or set was set aside. To send it again all "
            "the same, write it anew in the source."
        )
    plans = Record(story).deliveries().values() if Record(story).of_type(FileEvent.PLANNED) else ()
    if members := sorted({each.destination for each in plans if each.destination}):
        raise UsageError(
            f"{file.name} has already gone to {', '.join(members)}, and would go there again. To send it to "
            "them all the same, write it anew in the source."
        )
    if file.ending or Record(story).of_type(FileEvent.DELIVERED):
        raise UsageError(
            f"{file.name} has already gone, wholly or in part, and that would go again. To send it all the same, "
            "write it anew in the source."
        )


def _on_member(file: Pickup | Remembered, member: str, ruling: Ruling) -> list[Fact]:
    """The other members' deliveries stay as they are."""
    due = (
        [each for each in file.deliveries.values() if (each.planned or each.member) and not each.done]
        if isinstance(file, Pickup)
        else []
    )
    chosen = [each for each in due if is_named_by(each.member, member)]
    if not chosen:
        waiting = ", ".join(dict.fromkeys(each.member for each in due if each.member))
        advice = f"Name one of: {waiting}." if waiting else "Leave --route and --member out."
        raise UsageError(f"{file.name} has no open delivery to '{member}'. {advice}")
    assert isinstance(file, Pickup)
    if len(members := dict.fromkeys(each.member for each in chosen)) > 1 and (
        ruling.decision != "discard" or any(each.state != "pending" for each in chosen)
    ):
        raise UsageError(f"{file.name} is open for {', '.join(members)}. Decide for each, by its whole name.")
    if (decision := ruling.decision) != "discard":
        has_failed = bool(file.error)  # else the next run finds out for itself
        chosen = [each for each in chosen if each.state == "in_doubt" or (each.unsettled and has_failed)]
    if not chosen:
        raise UsageError(
            f"{file.name} is not in doubt at '{member}': every run tries it; --discard stops that."
        )
    what = {"delivered": "it arrived at", "resend": "it must go again to", "discard": "it is not to go to"}
    message = f"{ruling.by} says that {what[decision]} {member}"
    return [file_resolved(file, each, message, ruling) for each in chosen]


def _on_pickup(pickup: Pickup, ruling: Ruling) -> list[Fact]:
    decision = ruling.decision
    # A staged file that has failed may be bound for a server that is gone for good.
    unclear = pickup.in_doubt or [
        each for each in pickup.deliveries.values() if each.unsettled and pickup.error
    ]
    # An answer from one receiver must not settle what concerns another.
    touched = (
        [each for each in pickup.deliveries.values() if not each.done] if decision == "discard" else unclear
    )
    if unclear and len(members := dict.fromkeys(each.member for each in touched)) > 1:
        option = option_for(touched[0]).split()[0]
        raise UsageError(
            f"{pickup.name} is open for {', '.join(members)}. Decide for each, with {option} NAME."
        )
    blocked = any(each.in_the_way for each in pickup.deliveries.values())
    if decision == "discard" and (unclear or blocked or pickup.error or pickup.held):
        what = "no more tries to clear the source away" if pickup.complete else "it will not be sent"
        message = f"{ruling.by} sets it aside: {what}; the source stays"
        return [file_set_aside(pickup, message, ruling)]
    if decision == "resend" and pickup.missing_approvals and not (pickup.holds or unclear):
        raise UsageError(
            f"{pickup.name} waits for approval, and only that sends it: ferrybus approve {pickup.id}"
        )
    if pickup.held and not unclear:
        return [file_released(pickup, ruling)]
    if not unclear:
        state = (
            "has failed, and every run tries it again; --discard stops that"
            if pickup.error
            else "is on its way"
        )
        raise UsageError(f"{pickup.name} is not in doubt: it {state}.")
    if decision == "delivered":
        message = f"{ruling.by} says that it arrived"
    elif pickup.spooled or pickup.planned:
        message = f"{ruling.by} says to send it again"
    else:
        message = f"{ruling.by} says to send it again, which needs the source to be still there"
    return [file_resolved(pickup, each, message, ruling) for each in unclear]
