"""One file's deliveries to the members of a group: side by side, and each with its own tries."""

from collections.abc import Awaitable, Callable, Iterable

from ferrybus.bus.store import LogError
from ferrybus.foundation.errors import FerrybusError, Stopped, UsageError
from ferrybus.foundation.grouping import side_by_side
from ferrybus.transfer.context import Run
from ferrybus.transfer.holds import Held
from ferrybus.transfer.members import name_failures
from ferrybus.transfer.record.state import Delivery, Pickup
from ferrybus.transfer.retries import with_retries

Faults = dict[str, Exception]  # the first of each member; under "" for a destination that is no group


async def for_each_member(
    run: Run,
    pickup: Pickup,
    deliveries: Iterable[Delivery],
    act: Callable[[list[Delivery]], Awaitable[list[Exception]]],
) -> Faults:
    """`act` gets one member's deliveries, and gives their faults."""
    queues: dict[str, list[Delivery]] = {}
    for each in deliveries:
        if each.done or each.member not in run.members.put_off:
            queues.setdefault(each.member, []).append(each)
    faults: Faults = {}

    async def serve(member: str) -> None:
        async def try_once() -> None:
            async with run.members.turn(member):
                if found := await act(queues[member]):
                    raise found[0]

        try:
            await (with_retries(run, try_once, pickup) if member else try_once())
        except (LogError, Stopped, UsageError):
            raise
        except FerrybusError as fault:
            run.members.note_failure(member, fault)
            faults[member] = fault

    await side_by_side(map(serve, queues))
    return faults


def raise_any(faults: Faults) -> None:
    """Members have had their tries, so their faults become one that is not tried again."""
    for member, fault in faults.items():
        if not member or isinstance(fault, Held):
            raise fault
    if faults:
        raise FerrybusError(name_failures(faults)) from faults[min(faults)]
