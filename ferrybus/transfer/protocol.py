"""The delivery protocol for one source file, top to bottom. docs/concepts/guarantees.md gives the reasons.

    step        act                                      then commit
    1. Ready    see that the file is finished            file.found
    2. Witness  put one empty hidden file in the folder  (folder.opened goes first)
    3. Stage    upload under a hidden name, check, sync  file.staged
    4. Publish  rename
    5. Deliver  sync                                     file.delivered
    6. Claim    rename the source, and check it          file.claimed
    7. Dispose  delete or archive the claim              file.disposed

`source/`, `content/` and `destination/` act and report. This module decides what comes next, and commits.

A `Pickup` is one source file as the log has it, and each commit updates it. Its phase goes from found through
sending and delivered to claimed. It has a `Delivery` for each output and each destination of its routes.
A plain file has one, and passes `take_up`, `advance`, `_send_from_source`, `_send_straight`, `_deliver`, `_settle`,
`_clear_away`, `_claim` and `_dispose`. docs/concepts/glossary.md has the other words.

The first try, a retry after a lost reply and the run after a kill all call `advance`. It goes on from the
last commit:

    file.found      `_send_from_source` starts over
    file.staged     `_recover` looks at the destination, and `_settle` acts on what it finds
    file.delivered  `_claim` first looks for a claim that an earlier try made
    file.claimed    `_dispose` removes the claim, if it is still there
"""

from collections.abc import AsyncIterator, Container, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

from ferrybus.bus.content import ContentError
from ferrybus.bus.store import LogError
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.names import name_of
from ferrybus.processing_steps import File
from ferrybus.transfer.content import bundles, payload
from ferrybus.transfer.content.payload import Payload
from ferrybus.transfer.content.plans import plan
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.content.retaining import retain_deliveries, retain_if_needed
from ferrybus.transfer.content.routing import RouteSteps, is_one, may_go_straight, read_and_route, streams_to
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination
from ferrybus.transfer.destination import fan_out, uploading
from ferrybus.transfer.destination.by_message import ByMessage
from ferrybus.transfer.destination.by_rename import ByRename
from ferrybus.transfer.destination.fan_out import Faults, Order
from ferrybus.transfer.destination.folders import Folders
from ferrybus.transfer.destination.in_place import InPlace
from ferrybus.transfer.destination.leftovers import publish_if_back
from ferrybus.transfer.destination.publisher import Publisher
from ferrybus.transfer.destination.shipment import Shipment
from ferrybus.transfer.destination.staging import (
    compare_for_skip,
    is_all_blocked,
    is_still_blocked,
    reserving,
    staging,
)
from ferrybus.transfer.faults import FileFault, Held
from ferrybus.transfer.hidden_names import FIRST_CLAIM
from ferrybus.transfer.holds import remember_content, why_late
from ferrybus.transfer.record.delivery_events import (
    file_delivered,
    file_in_doubt,
    file_resolved,
    file_staged,
    file_withdrawing,
    file_withdrawn,
)
from ferrybus.transfer.record.disposal_events import (
    Disposal,
    file_claimed,
    file_claiming,
    file_disposed,
    file_vanished,
)
from ferrybus.transfer.record.fact import SourceRead
from ferrybus.transfer.record.state import Delivery, Method, Pickup, Staged, key_of
from ferrybus.transfer.recovery import Finding, decide
from ferrybus.transfer.source import claiming, disposal, intake, queue
from ferrybus.transfer.source.archiving import free_archive_path
from ferrybus.transfer.source.recognition import Candidate

_PUBLISHERS: dict[Method, type[Publisher]] = {
    "rename": ByRename,
    "direct": InPlace,
    "append": InPlace,
    "message": ByMessage,
}


async def take_up(run: Run, ready: Sequence[Candidate], *, with_sequence: bool = True) -> list[Pickup]:
    """Step 1 ends here: each file that a survey has found ready gets its names, and `file.found`."""
    found = [intake.find(run, each, with_sequence=with_sequence) for each in ready]
    await run.journal.commit(*(fact for _, facts in found for fact in facts))
    return [intake.as_listed(run, pickup, each) for each, (pickup, _) in zip(ready, found, strict=True)]


async def advance(run: Run, folders: Folders, pickup: Pickup, *, source_is_ready: bool) -> None:
    """Take a pickup as far as it can go. Its source is read only if this run's survey has found it ready."""
    was_delivered = pickup.complete
    begun = [each for each in pickup.deliveries.values() if each.upload or each.staged]
    faults = await fan_out.for_each(run, pickup, begun, partial(_recover, run, pickup)) if begun else {}
    if pickup.held and not faults:
        return
    if pickup.phase == "found" and not faults:
        if (pickup.needs_source and not source_is_ready) or await is_all_blocked(run, pickup):
            return
        await _send_from_source(run, folders, pickup)
    elif pickup.planned:
        faults = await _send_from_plan(run, folders, pickup, failed=faults) | faults
    if faults:
        raise fan_out.as_one(pickup, faults)
    if pickup.complete:
        await _clear_away(run, pickup, first_try=not was_delivered)


async def _send_from_source(run: Run, folders: Folders, pickup: Pickup) -> None:
    """Read the file and take it through its steps. One delivery goes straight on. Several are stored first."""
    run.check_stop()
    transfer = run.transfer
    if pickup.needs_source and transfer.source.settings.claim_first:
        await claiming.claim_before_reading(run, pickup)
    reader = SourceReader(run, pickup)
    if transfer.source.settings.spool and not pickup.spooled:
        (source := run.source_of(pickup)).require_open()
        with source.finishing():  # the server may remove the file as it is fetched
            await reader.spool()
    try:
        if only := streams_to(run, pickup):
            faults = await _send_straight(
                run, folders, pickup, only, payload.from_source(pickup, reader), reader
            )
        else:
            faults = await _send_whole(run, folders, pickup, reader)
        if faults:
            fault = fan_out.as_one(pickup, faults)
            if transfer.has_routes and pickup.untouched and not isinstance(fault, FileFault):
                await _keep_message(run, pickup)  # the queue is still read, for the other routes
            raise fault
    except Held:
        await _keep_message(run, pickup)
        raise


async def _keep_message(run: Run, pickup: Pickup) -> None:
    """Each receive counts against a message, so the broker may dead-letter it before it can go."""
    if pickup.source.get("queue") and not pickup.spooled:
        await SourceReader(run, pickup).spool()


async def _send_whole(run: Run, folders: Folders, pickup: Pickup, reader: SourceReader) -> Faults:
    """For a file that is read to its end before any of it goes."""
    async with read_and_route(run, pickup, reader) as read:
        if only := read.only_destination:
            return await _send_straight(run, folders, pickup, only, read.outputs[0], reader)
        await run.journal.commit(*await plan(run, pickup, reader, read.outputs, read.routes, read.is_final))
        if read.at_hand:
            return await _send_from_plan(run, folders, pickup, failed=(), at_hand=read.at_hand)
    return await _send_from_plan(run, folders, pickup, failed=())  # its scratch space is free by now


async def _send_straight(
    run: Run,
    folders: Folders,
    pickup: Pickup,
    destination: Destination,
    output: Payload,
    reader: SourceReader,
) -> Faults:
    delivery = pickup.delivery(key_of(1, destination.key))
    shipment = Shipment(run, pickup, delivery, destination, output, reader)
    if not delivery.member:
        await _deliver(shipment, folders)
        return {}

    async def send(delivery: Delivery) -> None:
        if await _is_due(run, pickup, delivery):
            await _deliver(shipment, folders)

    return await fan_out.for_each(run, pickup, [delivery], send)


async def _send_from_plan(
    run: Run, folders: Folders, pickup: Pickup, *, failed: Container[str], at_hand: Mapping[str, File] = {}
) -> Faults:
    """Send the stored outputs. Destinations go side by side, each through its route's steps and then in order."""
    steps = RouteSteps(run, pickup, at_hand)

    async def send(delivery: Delivery) -> None:
        if await _is_due(run, pickup, delivery):
            await _deliver(Shipment.from_plan(run, pickup, delivery, at_hand), folders)

    async def through_route(waiting: list[Delivery]) -> list[Delivery]:
        """Here too, one delivery goes straight on and several are stored first. Returns those."""
        if not await _is_due(run, pickup, first := waiting[0]):
            return []
        destination = run.destination_of(pickup, first)
        if len(waiting) > 1 or pickup.bundle or not may_go_straight(run, pickup, destination):
            return await steps.prepare(waiting)
        async with steps.outputs(destination, first) as outputs:
            if not is_one(outputs):
                return await steps.prepare(waiting, outputs)
            await _deliver(Shipment(run, pickup, first, destination, outputs[0]), folders)
        return []

    due = [
        each
        for each in pickup.deliveries.values()
        if each.planned and not each.done and not (each.member and each.member in failed)
    ]
    is_strict = run.transfer.settings.on_error == "stop" or pickup.bundle == "set"
    order: Order = "strict" if is_strict else "until_outage"
    return await fan_out.for_each(run, pickup, due, send, order, through_route)


async def _is_due(run: Run, pickup: Pickup, delivery: Delivery) -> bool:
    """Whether it is to be staged now."""
    if delivery.member and not delivery.done:  # a route or a member is retried from here, not from `advance`
        await _recover(run, pickup, delivery)
    if delivery.state != "pending" or (delivery.upload and not delivery.upload.resumable):
        return False
    run.check_stop()
    return not await is_still_blocked(run, delivery)


async def _deliver(shipment: Shipment, folders: Folders) -> None:
    """Steps 2 to 5 for one output and one destination."""
    run, pickup, delivery = shipment.run, shipment.pickup, shipment.delivery
    connection = shipment.destination.connection
    shipment.question()  # a file that lacks the key for its reply fails before anything is written
    run.members.require_open(delivery.member)
    async with reserving(shipment, folders) as place:
        if place and place.existing and shipment.destination.settings.if_exists == "skip":
            await run.journal.commit(await compare_for_skip(shipment, place.path, place.existing))
            return
        # Any wait comes first: a file that is staged for a direct write is in doubt after a crash, sent or not.
        async with _turn_to_write(shipment) if not (place and place.temp_folder) else nullcontext():
            async with await staging(shipment, place, folders) as staged:  # steps 2 and 3
                connection.require_open()
                await _commit_staged(run, pickup, delivery, staged, shipment.source_read)
            with connection.finishing():  # or a closure could leave it in doubt
                await _settle(run, pickup, delivery, Finding("staged"), shipment.payload)  # steps 4 and 5


@asynccontextmanager
async def _turn_to_write(shipment: Shipment) -> AsyncIterator[None]:
    async with shipment.destination.connection.turn_to_write(shipment.measure()[0]):
        shipment.run.check_stop()
        yield


async def _commit_staged(
    run: Run, pickup: Pickup, delivery: Delivery, staged: Staged, read: SourceRead | None = None
) -> None:
    """Before this commit a kill leaves only hidden files, which the next run removes. After it, see `_recover`."""
    if late := why_late(run, pickup):
        raise Held({"late": late}, read)
    where = run.destination_at(staged.endpoint).show(staged.path)
    await run.journal.commit(file_staged(pickup, delivery, staged, where, read))


async def _recover(run: Run, pickup: Pickup, delivery: Delivery) -> None:
    """Settle what an earlier try began. Afterwards the delivery is done, in doubt, or pending again."""
    # A run that was superseded while it lived may wake, and go on writing into the file that it has open.
    if delivery.upload and (pickup.held or run.journal.contested or not delivery.upload.resumable):
        await uploading.clear(run, pickup, delivery)
    if (staged := delivery.staged) and delivery.state == "delivered" and not pickup.claim:
        await publish_if_back(run, pickup, staged)
    if staged and delivery.unsettled:
        async with run.turn_for(pickup, delivery, staged.endpoint["address"], staged.path):
            publisher = _PUBLISHERS[staged.method](run, pickup, delivery)
            publisher.connection.require_open()
            with publisher.connection.finishing():
                found = await (publisher.take_back() if delivery.state == "withdrawing" else publisher.look())
                await _settle(run, pickup, delivery, found)


async def _settle(
    run: Run, pickup: Pickup, delivery: Delivery, found: Finding, output: Payload | None = None
) -> None:
    """Steps 4 and 5: act on each finding as `recovery.decide` says, until the delivery is no longer staged.

    On a first try it finds "staged" and publishes, and then finds "published" and delivers.
    """
    commit, refusal = run.journal.commit, None
    while delivery.staged and delivery.unsettled:
        publisher = _PUBLISHERS[delivery.staged.method](run, pickup, delivery, output)
        late, refusal = why_late(run, pickup), refusal or found.refusal
        match decide(delivery.staged.method, found.what, late=bool(late)):
            case "publish":
                found = await publisher.publish(found)
            case "deliver":
                await publisher.finish(found)
                inferred = found.what == "witness"
                await commit(
                    file_delivered(pickup, delivery, publisher.where, found.answer, inferred=inferred)
                )
            case "renumber":
                assert isinstance(publisher, ByRename)
                await _commit_staged(run, pickup, delivery, await publisher.under_next_number())
                found = Finding("staged" if found.never_published else "temporary")
            case "withdraw":  # on record first, or the file's absence would later pass for a delivery
                why = found.why or str(late)
                await commit(file_withdrawing(pickup, delivery, why, never_published=found.never_published))
                found = await publisher.take_back()
            case "start_afresh":
                await commit(file_withdrawn(pickup, delivery))
            case "doubt":
                why = f"{found.why}, and {late}" if found.what == "repeatable" else found.why
                await _doubt(run, pickup, delivery, why)
    if refusal and delivery.state != "in_doubt":
        raise refusal


async def _doubt(run: Run, pickup: Pickup, delivery: Delivery, reason: str) -> None:
    """Record the doubt. The source stays, and a copy is stored, because the producer may reuse the name."""
    if delivery.staged and (marker := delivery.staged.marker):
        reason += f"; its marker {name_of(marker)} may be missing, and --delivered does not write it"
    if not (pickup.planned or pickup.spooled):
        try:
            await SourceReader(run, pickup).spool()
        except LogError:
            raise
        except FerrybusError as error:
            run.check_stop()
            reason += f"; no copy of the source could be stored: {error}"
    resends = run.transfer.settings.in_doubt == "resend"
    facts = [file_in_doubt(pickup, delivery, reason, needs_a_person=not resends)]
    if resends:
        facts.append(file_resolved(pickup, delivery, "sending it again, as 'in_doubt: resend' says", None))
    await run.journal.commit(*facts)


async def _clear_away(run: Run, pickup: Pickup, *, first_try: bool) -> None:
    """Steps 6 and 7, or what takes their place. `first_try` says that this try committed the last delivery."""
    commit, settings = run.journal.commit, run.transfer.settings
    if settings.duplicates is not None:
        await remember_content(run, pickup)
    if settings.retain:
        await retain_deliveries(run, pickup)
    if not (pickup.after or pickup.bundle or pickup.replays):  # it was held and dropped, and never read
        pickup.after = run.after_for(pickup)
    if pickup.replays:
        await commit(file_disposed(pickup, "replayed", "the replay is over"))
    elif pickup.bundle:  # each of its files now takes steps 6 and 7
        await commit(*await bundles.close(run, pickup))
        run.to_clear_away += [run.journal.ledger.pickups[each] for each in pickup.parts]
    elif pickup.source.get("queue") and isinstance(source := run.source_of(pickup), QueueConnection):
        await commit(*await queue.settle(run, pickup, source))
    elif pickup.set_aside or (pickup.after and pickup.after["action"] == "keep"):
        await commit(await disposal.keep(run, pickup))
    elif pickup.phase == "claimed":
        await _dispose(run, pickup, just_claimed=False)
    elif await _claim(run, pickup, first_try=first_try):
        await _dispose(run, pickup, just_claimed=True)
    if (pickup.planned or pickup.spooled) and (
        pickup.vanished or pickup.id not in run.journal.ledger.pickups
    ):
        with suppress(ContentError):  # the end of a run tries again
            await run.storage.content.release(run.spool_of(pickup.id))


async def _claim(run: Run, pickup: Pickup, *, first_try: bool) -> bool:
    """Step 6. False if the source is gone, or is a newer file by now."""
    source = run.source_of(pickup)
    # In this order: if a superseded run renames the source meanwhile, one of the two looks still finds it.
    entry = await source.find(pickup.path)
    claim = None if first_try else await claiming.find_earlier(run, pickup)
    if claim is None and entry and claiming.looks_unchanged(pickup, entry):
        attempt = FIRST_CLAIM  # recovery knows this name; a later try takes a new one, and commits it first
        if not first_try:
            attempt = run.hidden.new_attempt()
            await run.journal.commit(
                file_claiming(pickup, attempt, await claiming.read_if_unread(run, pickup))
            )
        claim = await claiming.claim(run, pickup, entry, attempt)
    elif claim is None:
        await claiming.remove_marker(run, pickup)  # or it would release the next file
    await retain_if_needed(run, pickup, claim.sent if claim else None)
    if claim and claim.sent:
        await run.journal.commit(file_claimed(pickup, claim.sent, await free_archive_path(pickup, source)))
    elif claim or entry:
        await _end_as_replaced(run, pickup, claim.newer if claim else [pickup.path])
    elif pickup.spooled and run.transfer.source.settings.spool:
        await run.journal.commit(
            file_disposed(pickup, "fetched", "the server removed the source when it was fetched")
        )
    elif not pickup.vanished:  # a share that is not mounted looks just the same, and the file would come back
        await run.journal.commit(file_vanished(pickup, "the source is gone, and not by our hand"))
    return pickup.phase == "claimed"


async def _dispose(run: Run, pickup: Pickup, *, just_claimed: bool) -> None:
    """Step 7. It touches only the claim. Whatever now lies under the source's name is a new file."""
    assert pickup.claim
    source = run.source_of(pickup)
    entry = None if just_claimed else await source.find(pickup.claim)
    # Where the source cannot rename, the claim is the source's own name, and only a check protects it.
    if (
        entry
        and pickup.claim == pickup.path
        and not await claiming.is_sent_file(run, pickup, pickup.path, entry)
    ):
        await retain_if_needed(run, pickup, None)
        await _end_as_replaced(run, pickup, [pickup.path])
        return
    left = await disposal.remove_or_archive(run, pickup, entry, is_there=just_claimed or entry is not None)
    if pickup.archive:
        action: Disposal = "rejected" if pickup.rejected else "archived"
        message = f"the source is moved to {source.show(pickup.archive)}"
    else:
        action, message = "deleted", "the source is deleted"
        message += " by a later run, in case it is still being written" if left else ""
    await run.journal.commit(file_disposed(pickup, action, message, left))


async def _end_as_replaced(run: Run, pickup: Pickup, newer: Sequence[str]) -> None:
    """The files at the paths `newer` stay where they are, and go as source files of their own."""
    message = "the source has been replaced by a newer file, which goes on its own"
    opening = await claiming.take_up_newer(run, pickup, newer)
    await run.journal.commit(file_disposed(pickup, "replaced", message), *opening)
