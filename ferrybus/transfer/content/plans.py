"""Pickups whose deliveries go by way of the content store.

With several deliveries, the first can arrive before a crash and the source be replaced before the last.
So the outputs are stored and the plan committed before anything is published. A write that can be cut short
needs the stored bytes too, to be completed.
"""

import uuid
from collections.abc import Collection, Sequence
from contextlib import aclosing

from ferrybus.bus.events import Event
from ferrybus.foundation.text import count
from ferrybus.transfer.content.payload import Payload
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.content.sequences import Numbered, number_routes, take_sequence_numbers
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.intake_events import file_planned
from ferrybus.transfer.record.state import Pickup, Planned, key_of
from ferrybus.transfer.routes import Route


async def plan(
    run: Run,
    pickup: Pickup,
    reader: SourceReader,
    outputs: Sequence[Payload],
    routes: Sequence[Collection[Route]],
    is_final: bool,
) -> list[Event | Fact]:
    """Store the outputs, each of which takes its `routes`. Commit what it returns at once.

    `is_final` says that they have been through their route's steps too.
    """
    stored = [await store(run, pickup, output) for output in outputs]
    named, advance = name_outputs(run, pickup, stored)
    made = deliveries_of(run, pickup, named, routes, is_final=is_final)
    message = what_is_stored(run, routes) if stored else "the steps left nothing to deliver"
    return [
        *advance,
        *made.advance,
        file_planned(pickup, message, made.plan, reader.read, numbers=made.numbers),
    ]


def what_is_stored(run: Run, routes: Sequence[Collection[Route]]) -> str:
    taken = [each.name for each in run.transfer.routes if any(each in chosen for chosen in routes)]
    along = f" along the route{'s' * (len(taken) > 1)} {', '.join(taken)}" if any(taken) else ""
    return f"stored {count(len(routes), 'output')} to deliver{along}"


async def store(run: Run, pickup: Pickup, output: Payload, *, has: str = "") -> Planned:
    """It has yet to get its destination, its %Guid% and its %Sequence%. `has` is a hash that is stored already."""
    if not (has and (known := output.measure()) and known[1] == has):
        async with aclosing(output.chunks()) as chunks:
            await run.storage.content.put(run.spool_of(pickup.id), chunks)
    measured = output.measure()
    assert measured
    return Planned(
        "", output.name, *measured, output.encoding, "", 0, output.folder, output.mode, output.values
    )


def name_outputs(run: Run, pickup: Pickup, stored: Sequence[Planned]) -> tuple[list[Planned], list[Event]]:
    """Commit the events at once, together with the plan. Routes give their numbers later."""
    assert pickup.naming
    # Numbers from a plan that came to nothing are used again, so that they leave no gap.
    planned = (each.planned for each in pickup.deliveries.values() if each.planned)
    earlier = {each.sequence for each in planned if not each.is_routed}
    numbers = [0] * len(stored) if run.transfer.has_routes else sorted(earlier | {pickup.naming.sequence})
    if not any(each.uses_sequence for each in run.transfer.destinations.values()):
        numbers *= len(stored)  # only the source and the steps count, and they count source files
    fresh, advance = take_sequence_numbers(run, len(stored) - len(numbers))
    numbers += fresh
    guid = uuid.UUID(pickup.naming.guid)
    return [
        each._replace(guid=str(uuid.uuid5(guid, str(index)) if index else guid), sequence=numbers[index])
        for index, each in enumerate(stored)
    ], advance


def deliveries_of(
    run: Run,
    pickup: Pickup,
    outputs: Sequence[Planned],
    routes: Sequence[Collection[Route]],
    *,
    is_final: bool = False,
) -> Numbered:
    planned = {
        key_of(number, key): output._replace(
            destination=key,
            is_routed=bool(destination.route.name),
            awaits_steps=bool(destination.steps) and not is_final,
            connection=destination.connection.label if destination.route.name else "",
        )
        for number, (output, chosen) in enumerate(zip(outputs, routes, strict=True), start=1)
        for key, destination in run.transfer.destinations.items()
        if destination.route in chosen
    }
    return number_routes(run, pickup, planned)
