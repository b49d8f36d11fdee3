"""What a run does about connections that are closed or paused: its files wait, and the log says for what."""

from ferrybus.bus.events import Event
from ferrybus.endpoints.closures import Closed, Closure, in_words
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.holds import why_late
from ferrybus.transfer.record.ledger import stream_name
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.record.trouble_events import file_held, file_waiting


def against_intake(transfer: Transfer) -> list[Closure]:
    """What keeps it from looking for new files.

    Files in a folder are taken up even if none can go, so that they are known and their cut-offs count. A queue's
    messages are left alone then, since the broker counts each receive against them.
    """
    if closure := transfer.source.connection.closure:
        return [closure]
    if not transfer.source.is_queue:
        return []
    found = [each.connection.closure for each in transfer.destinations.values()]
    return [each for each in found if each] if all(found) else []


def require_intake(transfer: Transfer) -> None:
    if closures := against_intake(transfer):
        raise Closed(*closures)


def require_change(run: Run, pickup: Pickup) -> None:
    """Raises Closed again while nothing has opened for it, or each poll would take it through its steps anew."""
    if pickup.waits_for and pickup.untouched and not any(d.in_the_way for d in pickup.deliveries.values()):
        in_force = _in_force(run)
        if pickup.waits_for.keys() <= in_force.keys():
            raise Closed(*(in_force[name] for name in pickup.waits_for))


async def let_wait(run: Run, pickup: Pickup, closed: Closed) -> bool:
    """False if its cut-off has passed meanwhile, so that it is held instead."""
    run.members.note_failure("", closed)
    is_clear = not (
        pickup.complete or pickup.in_doubt or any(d.unsettled for d in pickup.deliveries.values())
    )
    if is_clear and (late := why_late(run, pickup)):
        if "late" not in pickup.holds:
            await run.journal.commit(file_held(pickup, {"late": late}))
        return False
    if pickup.waits_for != {each.connection: each.why for each in closed.closures}:
        await run.journal.commit(file_waiting(pickup, closed.closures))
    return True


def awaited(run: Run) -> list[Closure]:
    """All that the transfer's work waits for, as its run ends."""
    names = {name for each in run.journal.ledger.pickups.values() for name in each.waits_for}
    found = {name: each for name, each in _in_force(run).items() if name in names}
    found |= run.members.closures | {each.connection: each for each in against_intake(run.transfer)}
    return [found[name] for name in sorted(found)]


async def record_awaited(run: Run, closures: list[Closure], *, saw_source: bool) -> None:
    """Only changes, so the polls during a closure write nothing."""
    journal, stream = run.journal, stream_name(run.transfer.id, "closed")
    before, data = journal.ledger.closed, {"closures": [each.as_data() for each in closures]}
    if closures and (before is None or before.data != data):
        message = f"at its last run, {in_words(closures, 'was')}"
        event = journal.event("transfer.waiting", message, data, stream=stream, effect="snapshot")
    elif before and not closures and (saw_source or not _left_at_source(run, before)):
        message = "nothing waits for a connection any more"
        event = journal.event("transfer.continued", message, stream=stream, effect="close")
    else:
        return
    await journal.commit(event)


def _left_at_source(run: Run, waiting: Event) -> bool:
    source, names = run.transfer.source, {each["connection"] for each in waiting.data["closures"]}
    return source.is_queue or source.connection.name in names


def _in_force(run: Run) -> dict[str, Closure]:
    now = {each.name: closure for each in run.connections if (closure := each.closure)}
    return run.members.closures | now
