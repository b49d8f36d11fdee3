"""Reading the files of a batch or a set, and sealing them into a bundle. Nothing is sent before that."""

import posixpath
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial, reduce
from operator import and_

from ferrybus.bus.events import Event
from ferrybus.foundation.macros import expand_name, macros_in
from ferrybus.foundation.names import numbered
from ferrybus.processing_steps.archives.zip_step import zip_chunks
from ferrybus.processing_steps.base import BadContent, File
from ferrybus.processing_steps.checksums import require_match
from ferrybus.transfer.content import payload
from ferrybus.transfer.content.bundles import Part, new_bundle, opening, sealing
from ferrybus.transfer.content.plans import name_outputs, store
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.content.routing import routes_fitting, routes_taking
from ferrybus.transfer.content.scratch import Scratch
from ferrybus.transfer.content.sequences import take_sequence_numbers
from ferrybus.transfer.content.steps import processed, through_steps
from ferrybus.transfer.context import Run
from ferrybus.transfer.dispatch.carrier import Carrier
from ferrybus.transfer.faults import FileFault, SourceChanged, Unfit
from ferrybus.transfer.protocol import take_up
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.intake_events import file_abandoned
from ferrybus.transfer.record.state import Pickup, Planned
from ferrybus.transfer.routes import Route
from ferrybus.transfer.settings import BatchSettings
from ferrybus.transfer.source.intake import queue_together
from ferrybus.transfer.source.recognition import Candidate
from ferrybus.transfer.source.sets import FileSet
from ferrybus.transfer.source.survey import Survey
from ferrybus.transfer.step_room import in_step_thread


async def send_found(run: Run, carrier: Carrier, found: Survey) -> None:
    """One by one, in sets or in batches."""
    settings = run.transfer.source.settings
    await queue_together(run, found.shared_markers())
    bundled = [
        each for each in found.ready if run.transfer.source.bundles and not (each.refusal or each.sent_as)
    ]
    await carrier.send([each for each in found.ready if each.refusal or each.sent_as or not bundled])
    if settings.set:
        await carrier.in_lanes(found.sets, partial(_send_set, run, carrier))
    await _send_batches(run, carrier, bundled if settings.batch else [])
    await carrier.clear_away()


async def _send_set(run: Run, carrier: Carrier, found: FileSet) -> None:
    """Every file has passed its steps before the first one goes. A route takes the whole set, or none of it."""
    pickups = await take_up(run, found.files)
    bundle = new_bundle("set", found.name, run.new_naming(0))
    outputs: list[Planned] = []
    parts: list[Part] = []
    fit: set[Route] = set()
    routes: list[Route] = []

    async def add(pickup: Pickup) -> None:
        reader, source = SourceReader(run, pickup), run.transfer.source
        steps = slice(0) if source.skips_steps(pickup.file_name, run.macros) else slice(None)
        try:
            async with processed(
                run, pickup, reader, steps, partial(_require_as_listed, found, pickup)
            ) as files:
                for each in files:
                    fit.update(await routes_fitting(run, each))
                if len(parts) == len(pickups) - 1:
                    routes[:] = routes_taking(run, fit, "its set")
                stored = [await store(run, bundle, payload.from_step(run, pickup, each)) for each in files]
        except Unfit as fault:
            if not fault.files:
                fault.add(pickup, reader.reading)
            for other in pickups if source.settings.reject_to else ():  # the rest could never go
                if other is not pickup:
                    await payload.digest((again := SourceReader(run, other)).chunks())
                    fault.add(other, again.reading)
            raise
        parts.append(Part(pickup, reader.read, range(len(outputs), len(outputs) + len(stored))))
        outputs.extend(stored)

    if all(carrier.may_try(each) and not each.held for each in pickups):
        for pickup in pickups:
            # The files behind a held one are judged too, so that a person decides on the whole set at once.
            if not (await carrier.attempt(pickup, partial(add, pickup)) or pickup.held):
                break
    if len(parts) < len(pickups):
        carrier.leave(pickups)
        return
    named, advance = [], []
    for pickup, _, own in parts:
        assert own is not None
        files, events = name_outputs(run, pickup, outputs[own.start : own.stop])
        subfolder = posixpath.dirname(pickup.name)
        named += [each._replace(folder=posixpath.join(subfolder, each.folder).rstrip("/")) for each in files]
        advance += events
    await run.journal.commit(
        *advance, opening(run, bundle, len(parts)), *sealing(run, bundle, named, parts, routes)
    )
    await carrier.carry(run.journal.ledger.pickups[bundle.id], source_is_ready=False)


def _require_as_listed(found: FileSet, pickup: Pickup, file: File) -> None:
    if pickup.path == found.files[-1].path and found.manifest_sha256 not in ("", file.sha256):
        raise SourceChanged("it changed after its list was read")
    if checksum := found.checksums.get(pickup.path):
        try:
            require_match(file, checksum)
        except BadContent as error:
            raise Unfit(str(error)) from error


async def _send_batches(run: Run, carrier: Carrier, candidates: Sequence[Candidate]) -> None:
    settings, journal = run.transfer.source.settings.batch, run.journal
    # An earlier try that stored no plan. Its files are free, and the next batch takes its number.
    stale = [each for each in journal.ledger.pickups.values() if each.bundle and each.needs_source]
    if candidates and not all(map(carrier.may_try, stale)):
        return
    for number, files in enumerate(_split(candidates, settings) if settings else ()):
        if carrier.halted or run.stop.is_set():
            carrier.leave(files)
        elif not await _send_batch(run, carrier, files, number, stale):
            return
    await journal.commit(
        *(file_abandoned(each, "not sent: none of its files is left to send") for each in stale)
    )


def _split(candidates: Sequence[Candidate], settings: BatchSettings) -> Iterator[list[Candidate]]:
    files: dict[str, Candidate] = {}
    size = 0
    for each in candidates:
        is_full = len(files) == settings.max_files or size + (each.entry.size or 0) > settings.max_size
        if files and (is_full or each.name in files):
            yield list(files.values())
            files, size = {}, 0
        files[each.name] = each
        size += each.entry.size or 0
    if files:
        yield list(files.values())


async def _send_batch(
    run: Run, carrier: Carrier, candidates: Sequence[Candidate], number: int, stale: list[Pickup]
) -> bool:
    """A file that fails stays out, and the others go. False if the archive itself could not be made."""
    pickups = await take_up(run, candidates, with_sequence=False)
    members: list[File] = []
    parts: list[Part] = []
    with closing(Scratch(run.storage.scratch, run.check_stop)) as held:

        async def add(pickup: Pickup) -> None:
            reader, own = SourceReader(run, pickup), []
            async with processed(run, pickup, reader, slice(run.transfer.steps_before_batch)) as files:
                for each in files:
                    name = posixpath.join(posixpath.dirname(pickup.name), each.folder, each.name)
                    next(zip_chunks([File.of(name, b"")]))  # a name that no archive can hold fails alone
                    own.append(await held.take(name, payload.read_held(run, each)))
            if clash := next((each.name for each in own if each.name in names), None):
                raise FileFault(f"another file in this batch is named {clash}. It goes in the next one.")
            names.update(each.name for each in own)
            members.extend(own)
            parts.append(Part(pickup, reader.read, None))

        names: set[str] = set()
        for pickup in pickups:
            if carrier.halted or run.stop.is_set() or pickup.held:
                carrier.leave([pickup])
            elif carrier.may_try(pickup):
                await carrier.attempt(pickup, partial(add, pickup))
        if not parts:
            return True
        bundle = await _open_batch(run, len(parts), number, stale.pop() if stale else None)
        if not await carrier.attempt(bundle, partial(_seal_batch, run, bundle, members, parts, held)):
            return False
    await carrier.carry(bundle, source_is_ready=False)
    return True


async def _open_batch(run: Run, files: int, number: int, earlier: Pickup | None) -> Pickup:
    settings = run.transfer.source.settings.batch
    assert settings
    events: Sequence[Event | Fact]
    if earlier and earlier.naming:
        sequence = earlier.naming.sequence
        events = [file_abandoned(earlier, "not sent: a new batch takes its place")]
    else:
        (sequence,), events = take_sequence_numbers(run, 1)
    naming = run.new_naming(sequence)
    name = expand_name(settings.name, run.transfer.macros(naming))
    is_unique = macros_in(settings.name) & {"Sequence", "Guid"}
    bundle = new_bundle("batch", name if is_unique else numbered(name, number), naming)
    bundle.failures = earlier.failures if earlier else 0
    await run.journal.commit(*events, opening(run, bundle, files))
    return run.journal.ledger.pickups[bundle.id]


async def _seal_batch(
    run: Run, bundle: Pickup, members: list[File], parts: list[Part], held: Scratch
) -> None:
    naming = bundle.naming
    assert naming
    modes = [part.pickup.mode for part in parts if part.pickup.mode is not None]
    bundle.mode = reduce(and_, modes, 0o666) if modes else None  # for those who may read every file in it

    def pack(scratch: Scratch) -> File:
        for chunk in zip_chunks(members, modified=datetime.fromisoformat(naming.time), mode=bundle.mode):
            scratch.write(chunk)
        held.close()
        return scratch.finish(bundle.name)

    with closing(Scratch(run.storage.scratch, run.check_stop)) as scratch:
        archive = await in_step_thread(partial(pack, scratch))
        async with through_steps(
            run, bundle, archive, scratch, slice(run.transfer.steps_before_batch, None)
        ) as files:
            stored = [await store(run, bundle, payload.from_step(run, bundle, each)) for each in files]
    outputs, advance = name_outputs(run, bundle, stored)
    await run.journal.commit(*advance, *sealing(run, bundle, outputs, parts, run.transfer.routes))
