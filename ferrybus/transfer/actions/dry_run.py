"""What a run would do, for `run --dry-run`."""

import asyncio
import posixpath
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.text import count
from ferrybus.foundation.values import PLACEHOLDERS
from ferrybus.transfer.content.sequences import take_from_count, take_sequence_numbers
from ferrybus.transfer.context import Run, Storage
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.mounts import expect_mounts
from ferrybus.transfer.pauses import note_pauses
from ferrybus.transfer.record.journal import Journal
from ferrybus.transfer.record.ledger import Ledger
from ferrybus.transfer.record.memory import Memory
from ferrybus.transfer.report import Observer
from ferrybus.transfer.routes import foresee
from ferrybus.transfer.run import unfinished
from ferrybus.transfer.source.queue import candidate_for
from ferrybus.transfer.source.recognition import Candidate
from ferrybus.transfer.source.survey import Survey, survey

_MESSAGES_SHOWN = 100


async def preview_parts(
    parts: Sequence[Transfer], storage: Storage, observer: Observer
) -> tuple[list[dict[str, Any]], list[str]]:
    """The files, and the faults of those members of a source group that cannot be listed."""
    if not parts[0].member:
        return await preview(parts[0], storage, observer), []
    seats, faults = asyncio.Semaphore(parts[0].members_at_once), []

    async def look(part: Transfer) -> list[dict[str, Any]]:
        try:
            async with seats:
                return [file | {"member": part.member} for file in await preview(part, storage, observer)]
        except FerrybusError as error:
            faults.append(f"{part.member}: {str(error).removeprefix(f'{part.member}: ')}")
            return []

    return [file for files in await asyncio.gather(*map(look, parts)) for file in files], sorted(faults)


async def preview(transfer: Transfer, storage: Storage, observer: Observer) -> list[dict[str, Any]]:
    """Reads the log and lists the source. It runs no step, waits for nothing and changes nothing."""
    ledger, memory = await Ledger.load(storage.log, transfer.id), await Memory.load(storage.log, transfer.id)
    journal = Journal.unrecorded(transfer.id, ledger, memory)
    run = Run(str(uuid.uuid4()), transfer, storage, journal, observer)
    try:
        await note_pauses(storage.log, transfer.connections)
        await expect_mounts(run)
        if isinstance(queue := transfer.source.connection, QueueConnection):
            found = Survey([candidate_for(message) for message in await queue.browse(_MESSAGES_SHOWN)])
        else:
            found = await survey(run, wait=False)
    finally:
        await run.close_connections()
    for problem in [*found.problems, *(f"{path} is missing" for path in found.missing)]:
        observer.note(problem)
    if earlier := unfinished(run):
        observer.note(f"{count(len(earlier), 'unfinished file')} from earlier runs would be taken up first")
    return [_describe(run, each) for each in found.ready]


def _describe(run: Run, candidate: Candidate) -> dict[str, Any]:
    facts: dict[str, Any] = {"source_name": candidate.name, "size": candidate.entry.size}
    if candidate.pickup and candidate.pickup.held:
        return facts | {"destinations": [], "error": f"held: {candidate.pickup.held}"}
    earlier = candidate.pickup
    naming = (earlier and earlier.naming) or run.new_naming(take_sequence_numbers(run, 1)[0][0])
    subfolder, name = posixpath.split(candidate.name)
    routes, targets = (
        foresee(
            run.transfer.routes, name if run.transfer.routes_source_files else None, candidate.entry.size
        ),
        [],
    )
    if not routes:
        return facts | {"destinations": [], "error": "no route takes it"}
    try:
        for key, destination in run.transfer.destinations.items():
            if destination.route in routes:
                values = run.transfer.macros(naming, name, PLACEHOLDERS)
                if destination.route.name and destination.uses_sequence:
                    had = earlier.numbers.get(key) if earlier else None
                    values = replace(values, sequence=(had or take_from_count(run, 1, destination)[0])[0])
                place = destination.connection.show(posixpath.join(*destination.target(values, subfolder)))
                targets.append((destination.route, place))
    except FerrybusError as error:
        return facts | {"destinations": [], "error": str(error)}
    targets = [] if candidate.refusal else targets
    if run.transfer.has_routes:
        facts["routes"] = [
            {"route": route.name, "destination": place, "certain": routes[route]} for route, place in targets
        ]
    return facts | {"destinations": [place for _, place in targets], "error": candidate.refusal}
