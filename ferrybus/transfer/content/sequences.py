"""Numbers for %Sequence%. The transfer has one count, and each route has its own, so that none sees gaps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination
from ferrybus.transfer.record.ledger import Count, sequence_stream
from ferrybus.transfer.record.state import Pickup, Planned


class Numbered(NamedTuple):
    plan: dict[str, Planned]
    numbers: dict[str, Sequence[int]]  # all that the pickup has now had, for the destinations that gave more
    advance: list[Event]  # to be committed at once, together with the plan


def take_sequence_numbers(run: Run, wanted: int) -> tuple[list[int], list[Event]]:
    """From the transfer's count. Commit the events at once, together with those that use the numbers."""
    if wanted <= 0 or not run.transfer.uses_sequence:
        return [0] * wanted, []
    return take_from_count(run, wanted, run.transfer.destinations.get(""))


def number_routes(run: Run, pickup: Pickup, plan: Mapping[str, Planned]) -> Numbered:
    """As late as can be, so that a file which a route's steps refuse or drop leaves no gap."""
    result, by_destination = Numbered(dict(plan), {}, []), defaultdict[str, list[str]](list)
    for key, each in plan.items() if run.transfer.has_routes else ():
        destination = run.transfer.destinations[each.destination]
        if destination.steps_use_sequence if each.awaits_steps else destination.names_use_sequence:
            by_destination[each.destination].append(key)
    for name, keys in by_destination.items():
        # Numbers from a plan that came to nothing are used again.
        had, in_use = pickup.numbers.get(name, ()), {plan[key].sequence for key in keys}
        free = [number for number in had if number not in in_use]
        wanting = [key for key in keys if not plan[key].sequence]
        if len(wanting) > len(free):
            fresh, advance = take_from_count(run, len(wanting) - len(free), run.transfer.destinations[name])
            free, result.numbers[name] = free + fresh, [*had, *fresh]
            result.advance.extend(advance)
        for key, number in zip(wanting, free, strict=False):
            result.plan[key] = plan[key]._replace(sequence=number)
    return result


def take_from_count(run: Run, wanted: int, destination: Destination | None) -> tuple[list[int], list[Event]]:
    """No place gets a number twice: not after its route is renamed, and not from two routes."""
    counters, key = run.journal.ledger.counters, destination.key if destination else ""
    count, place = counters.get(key, Count()), destination and destination.place
    settings = (destination and destination.route.settings.sequence) or run.transfer.settings.sequence
    given_there = [each.places.get(place, 0) for each in counters.values()] if place else []
    first = max(count.last, settings.start - 1 if settings else 0, *given_there) + 1
    last = first + wanted - 1
    count = counters[key] = Count(last, {**count.places, place: last} if place else count.places)
    event = run.journal.event(
        "sequence.advanced",
        f"%Sequence%{key and f' of the route {key}'} has reached {last}",
        count.as_data(key),
        stream=sequence_stream(run.transfer.id, key),
        effect="snapshot",
    )
    return list(range(first, last + 1)), [event]
