"""Pickups whose deliveries go by way of the content store.

With several deliveries, the first can arrive before a crash and the source be replaced before the last.
So the outputs are stored and the plan committed before anything is published. Writing in place needs the
stored bytes too, to complete what a crash cut short.
"""

import uuid
from collections.abc import Sequence
from contextlib import aclosing

from ferrybus.bus.events import Event
from ferrybus.foundation.text import count
from ferrybus.transfer.content.payload import Payload
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.intake_events import file_planned
from ferrybus.transfer.record.ledger import stream_name
from ferrybus.transfer.record.state import Pickup, Planned


async def plan(
    run: Run, pickup: Pickup, reader: SourceReader, outputs: Sequence[Payload]
) -> list[Event | Fact]:
    """Store the outputs. Commit what it returns at once."""
    stored = [await store(run, pickup, output) for output in outputs]
    named, advance = name_outputs(run, pickup, stored)
    message = (
        f"stored {count(len(stored), 'output')} to deliver" if stored else "the steps left nothing to deliver"
    )
    return [*advance, file_planned(pickup, message, deliveries_of(run, named), reader.read)]


async def store(run: Run, pickup: Pickup, output: Payload) -> Planned:
    """It has yet to get its destination, its %Guid% and its %Sequence%."""
    async with aclosing(output.chunks()) as chunks:
        await run.storage.content.put(run.spool_of(pickup.id), chunks)
    measured = output.measure()
    assert measured
    return Planned(
        "", output.name, *measured, output.encoding, "", 0, output.folder, output.mode, output.values
    )


def name_outputs(run: Run, pickup: Pickup, stored: Sequence[Planned]) -> tuple[list[Planned], list[Event]]:
    """Commit the events at once, together with the plan."""
    assert pickup.naming
    # Numbers from a plan that came to nothing are used again, so that they leave no gap.
    earlier = {each.planned.sequence for each in pickup.deliveries.values() if each.planned}
    numbers = sorted(earlier | {pickup.naming.sequence})
    fresh, advance = take_sequence_numbers(run, len(stored) - len(numbers))
    numbers += fresh
    guid = uuid.UUID(pickup.naming.guid)
    return [
        each._replace(guid=str(uuid.uuid5(guid, str(index)) if index else guid), sequence=numbers[index])
        for index, each in enumerate(stored)
    ], advance


def deliveries_of(run: Run, outputs: Sequence[Planned]) -> dict[str, Planned]:
    return {
        f"{number}{key and ':' + key}": output._replace(destination=key)
        for number, output in enumerate(outputs, start=1)
        for key in run.transfer.destinations
    }


def take_sequence_numbers(run: Run, wanted: int) -> tuple[list[int], list[Event]]:
    """Numbers for %Sequence%. Commit the events at once, together with those that use the numbers."""
    ledger = run.journal.ledger
    if wanted <= 0 or not run.transfer.uses_sequence:
        return [0] * wanted, []
    first, ledger.sequence = ledger.sequence + 1, ledger.sequence + wanted
    event = run.journal.event(
        "sequence.advanced",
        f"%Sequence% has reached {ledger.sequence}",
        {"sequence": ledger.sequence},
        stream=stream_name(run.transfer.id, "sequence"),
        effect="snapshot",
    )
    return list(range(first, ledger.sequence + 1)), [event]
