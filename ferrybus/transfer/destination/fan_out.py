"""One file's deliveries to its routes and the members of groups: side by side, and each with its own tries."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Literal

from ferrybus.bus.store import LogError
from ferrybus.endpoints import LoginFailed, Passing
from ferrybus.endpoints.closures import Closed
from ferrybus.foundation.errors import FerrybusError, Stopped, UsageError
from ferrybus.foundation.grouping import side_by_side
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import FileFault, Held, SourceChanged, Unfit, caused_by
from ferrybus.transfer.members import name_failures
from ferrybus.transfer.record.state import Delivery, Pickup
from ferrybus.transfer.retries import with_retries

Faults = dict[str, Exception]  # the first of each member; under "" for a plain destination
# When a member's remaining deliveries wait: never; after an outage; or behind any that is not done.
Order = Literal["any", "until_outage", "strict"]


async def for_each(
    run: Run,
    pickup: Pickup,
    deliveries: Iterable[Delivery],
    act: Callable[[Delivery], Awaitable[None]],
    order: Order = "any",
    prepare: Callable[[list[Delivery]], Awaitable[list[Delivery]]] | None = None,
) -> Faults:
    """Members go side by side, and each one's deliveries in turn. `prepare` replaces those that await steps."""
    queues: dict[str, list[Delivery]] = {}
    for each in deliveries:
        if each.done or each.member not in run.members.put_off:
            queues.setdefault(each.member, []).append(each)
    faults: Faults = {}

    async def serve(member: str) -> None:
        async def try_once() -> None:
            async with run.members.turn(member):
                if prepare and any(each.planned and each.planned.awaits_steps for each in queues[member]):
                    queues[member] = await prepare(queues[member])
                await _in_turn(queues[member], act, order)

        try:
            await (with_retries(run, try_once, pickup) if member else try_once())
        except (LogError, Stopped, UsageError):
            raise
        except FerrybusError as fault:
            run.members.note_failure(member, fault)
            faults[member] = fault

    if len(queues) == 1 or (prepare and pickup.lone_tries):
        for member in _steps_last(pickup, queues):
            await serve(member)
    else:
        await side_by_side(map(serve, queues))
    return faults


def _steps_last(pickup: Pickup, queues: Mapping[str, list[Delivery]]) -> list[str]:
    """Some route's steps may be what kills the process. Each try starts with another, so the sound ones get through."""
    risky = deque(member for member, queue in queues.items() if queue[0].awaits_steps)
    safe = [member for member, queue in queues.items() if not queue[0].awaits_steps]
    risky.rotate(pickup.failures + pickup.lone_tries)
    return [*safe, *risky]


async def _in_turn(queue: list[Delivery], act: Callable[[Delivery], Awaitable[None]], order: Order) -> None:
    faults: list[FerrybusError] = []
    for each in queue:
        try:
            await act(each)
        except (LogError, Stopped, UsageError):
            raise
        except FerrybusError as fault:
            faults.append(fault)
            if order != "any" and isinstance(fault, Passing | LoginFailed):
                break
        if order == "strict" and not each.done:
            break
    if faults:
        raise faults[0]


def as_one(pickup: Pickup, faults: Faults) -> Exception:
    """Members have had their tries, so their faults become one that is not tried again."""
    for member, fault in faults.items():
        if not member or isinstance(fault, Held | SourceChanged):
            return fault
    closed = {member: fault for member, fault in faults.items() if isinstance(fault, Closed)}
    if not (faults := {member: fault for member, fault in faults.items() if member not in closed}):
        return Closed(*(closure for fault in closed.values() for closure in fault.closures))
    problem = name_failures(faults)
    # The file as a whole is at fault only if nobody has it, and every route that took it has refused it.
    refused_by_all = pickup.untouched and all(
        each.awaits_steps and isinstance(faults.get(each.member), FileFault)
        for each in pickup.deliveries.values()
    )
    if refused_by_all and all(isinstance(each, Unfit) for each in faults.values()):
        unfit = Unfit(problem)
        unfit.add(pickup, pickup.reading)
        return unfit
    return caused_by(faults[min(faults)], FileFault(problem) if refused_by_all else FerrybusError(problem))
