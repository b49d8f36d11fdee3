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
from ferrybus.transfer.context import Run
from ferrybus.transfer.ledger import stream_name
from ferrybus.transfer.payload import Payload
from ferrybus.transfer.reading import SourceReader
from ferrybus.transfer.state import Pickup, Planned


def needs_plan(run: Run, outputs: Sequence[Payload]) -> bool:
    return (
        len(outputs) != 1 or bool(outputs[0].folder) or run.transfer.fans_out or run.transfer.stores_outputs
    )


async def plan(run: Run, pickup: Pickup, reader: SourceReader, outputs: Sequence[Payload]) -> None:
    assert pickup.naming
    stored = []
    for output in outputs:
        async with aclosing(output.chunks()) as chunks:
            await run.storage.content.put(run.spool_of(pickup.id), chunks)
        measured = output.measure()
        assert measured
        stored.append((output.name, *measured, output.encoding))
    # Numbers from a plan that came to nothing are used again, so that they leave no gap.
    earlier = {each.planned.sequence for each in pickup.deliveries.values() if each.planned}
    numbers = sorted(earlier | {pickup.naming.sequence})
    fresh, advance = take_sequence_numbers(run, len(outputs) - len(numbers))
    numbers += fresh
    deliveries = {}
    for index, facts in enumerate(stored):
        guid = str(uuid.uuid5(uuid.UUID(pickup.naming.guid), str(index))) if index else pickup.naming.guid
        for key in run.transfer.destinations:
            deliveries[f"{index + 1}{key and ':' + key}"] = Planned(
                key, *facts, guid, numbers[index], outputs[index].folder
            )._asdict()
    message = (
        f"stored {count(len(stored), 'output')} to deliver" if stored else "the steps left nothing to deliver"
    )
    data = {"plan": deliveries} | reader.facts()
    await run.journal.commit(*advance, run.journal.file_event(pickup, "file.planned", message, data))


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
