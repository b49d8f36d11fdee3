"""A queue as the source. Receiving takes the place of step 1, and settling that of steps 6 and 7."""

from collections.abc import AsyncIterator
from datetime import timedelta

from ferrybus.endpoints import EndpointError, Message
from ferrybus.endpoints.closures import Closed
from ferrybus.endpoints.queue_connection import QueueConnection, entry_of, path_of
from ferrybus.foundation import clock
from ferrybus.foundation.names import why_unsafe
from ferrybus.transfer.concurrency import files_in_flight
from ferrybus.transfer.content.retaining import retain_if_needed
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.disposal_events import (
    Disposal,
    file_dead_lettered,
    file_disposed,
    file_forgotten,
    file_vanished,
)
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.intake_events import file_abandoned
from ferrybus.transfer.record.state import Envelope, Pickup
from ferrybus.transfer.retries import with_retries
from ferrybus.transfer.source.intake import queue_together
from ferrybus.transfer.source.recognition import FORGET_AFTER, Candidate
from ferrybus.transfer.source.survey import AFTER_RESTORE, Survey, older_than_restore

# A failed message stays locked, and in memory, until the run ends. Else it would come straight back.
_MOST_HELD_BYTES = 32 * 2**20
_MOST_HELD = 1000
# Far longer than any lock. A message that has not come back by then has expired, or gone to someone else.
_GIVE_UP_AFTER = timedelta(hours=1)
_NOTE_AGAIN_AFTER = timedelta(days=1)


async def batches(run: Run, queue: QueueConnection) -> AsyncIterator[Survey]:
    """Until the queue is empty. Each batch is to be carried before the next is asked for.

    The first is what a watch already holds.
    """
    known = _open_pickups(run, queue)
    seen: set[str] = set()
    at_hand, is_tidying = dict(queue.held), False
    while at_hand or has_room(queue):
        run.check_stop()
        messages = at_hand or await with_retries(run, lambda: queue.receive(files_in_flight(run.transfer)))
        if not messages:
            queue.overflowed = bool(queue.given_back)
            seen, queue.given_back = seen | queue.given_back, set()
            await _forget_absent(run, queue, [each for path, each in known.items() if path not in seen])
            if run.journal.memory.restored_at:
                run.journal.memory.restored_at = None
                await run.journal.save_memory()
            return
        batch = Survey()
        seen.update(path for path in messages if path in known)
        open_now = _open_pickups(run, queue)
        for path, message in messages.items():
            pickup = open_now.get(path)
            if pickup is None or pickup.needs_source:
                batch.ready.append(candidate_for(message, pickup))
            elif pickup.complete:
                batch.returned.append(pickup)
            elif message.session:
                batch.blocked_sessions.add(message.session)
        del messages, message  # or their bodies would still be in memory when the next ones come
        # A broker would dead-letter what is held, and keeps no message for long once it is delivered.
        if not queue.queue.counts_deliveries:
            await _hold_after_restore(run, batch.ready)
        yield batch
        at_hand = {} if is_tidying else queue.left_over()
        is_tidying = bool(at_hand)
        if not (at_hand or has_room(queue) or queue.queue.counts_deliveries):
            await queue.give_back()  # or those that fail would keep all later ones waiting


async def _hold_after_restore(run: Run, candidates: list[Candidate]) -> None:
    older = older_than_restore(run, candidates)
    for each in older:
        each.holds = AFTER_RESTORE
    await queue_together(run, older, "it waits for its turn")


def has_room(queue: QueueConnection) -> bool:
    held = queue.held.values()
    return len(held) < _MOST_HELD and sum(len(each.body) for each in held) < _MOST_HELD_BYTES


def _open_pickups(run: Run, queue: QueueConnection) -> dict[str, Pickup]:
    pickups = run.journal.ledger.pickups.values()
    return {each.path: each for each in pickups if each.source["address"] == queue.address}


def candidate_for(message: Message, pickup: Pickup | None = None) -> Candidate:
    envelope = Envelope(dict(message.headers), message.session, dict(message.metadata))
    return Candidate(
        message.name, path_of(message), entry_of(message), _refusal(message), pickup=pickup, envelope=envelope
    )


def _refusal(message: Message) -> str | None:
    return message.refusal or why_unsafe(message.name)


async def settle(run: Run, pickup: Pickup, queue: QueueConnection) -> list[Fact]:
    """If the message is not at hand, its stream stays open, so that it is known when it comes again."""
    await retain_if_needed(run, pickup, pickup.path if pickup.path in queue.held else None)
    if pickup.set_aside:
        settled = await queue.settle(
            pickup.path, "dead_letter", "set aside with `ferrybus resolve --discard`"
        )
        action: Disposal = "dead-lettered"
    else:
        settled, action = await queue.settle(pickup.path, "complete"), "completed"
    if settled:
        return [file_disposed(pickup, action, f"the message is {action}")]
    stays = pickup.path in queue.held
    # The time until it is forgotten counts from this event, so it must not run out while the message stays.
    if pickup.vanished and not (stays and clock.now() - pickup.vanished > _NOTE_AGAIN_AFTER):
        return []
    when = "once all that came with it can go" if stays else "if it comes again"
    return [file_vanished(pickup, f"the message will be {action} {when}")]


async def dead_letter_hopeless(run: Run, queue: QueueConnection) -> None:
    """Only for faults of the message itself. A destination that is down must not empty the queue."""
    limit = run.transfer.source.settings.dead_letter_after
    for pickup in [each for each in run.journal.ledger.pickups.values() if each.path in queue.held]:
        hopeless = pickup.own_faults >= limit or (pickup.error and _refusal(queue.held[pickup.path]))
        try:
            moved = (
                hopeless and pickup.untouched and await queue.settle(pickup.path, "dead_letter", pickup.error)
            )
        except Closed:
            raise
        except EndpointError as refusal:  # as in a dead-letter queue. The messages behind it must still go.
            await run.report("folder.failed", str(refusal), "error", error=str(refusal))
            continue
        if moved:
            await run.journal.commit(file_dead_lettered(pickup, queue.queue.dead_letters))


async def _forget_absent(run: Run, queue: QueueConnection, absent: list[Pickup]) -> None:
    now, events = clock.now(), []
    for pickup in absent:
        if pickup.id not in run.journal.ledger.pickups:
            continue
        if pickup.vanished and now - pickup.vanished > FORGET_AFTER:
            events.append(file_forgotten(pickup, "it has not come again"))
        elif pickup.needs_source and now - pickup.last_seen > _GIVE_UP_AFTER:
            events.append(file_abandoned(pickup, f"not sent: {queue.queue.if_absent}", "error"))
    await run.journal.commit(*events)
