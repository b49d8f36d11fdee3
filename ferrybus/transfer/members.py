"""A transfer's routes and their members during one run: how many are at work, and which are down."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager

from ferrybus.endpoints import LoginFailed, Unreachable
from ferrybus.endpoints.closures import Closed, Closure
from ferrybus.foundation.errors import FerrybusError
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.record.state import Pickup


class Members:
    """A member here is any destination's key, so also a route whose destination is no group."""

    def __init__(self, transfer: Transfer) -> None:
        self._destinations = transfer.destinations
        self._applies = transfer.fans_out
        sizes = Counter(each.route for each in transfer.destinations.values())
        self._seats = {  # only for groups that have more members than may be at work
            route: asyncio.Semaphore(route.members_at_once)
            for route, size in sizes.items()
            if size > route.members_at_once
        }
        self._doors: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._users = Counter[str]()
        self.before_hanging_up: Callable[[str], Awaitable[None]] | None = None
        self._down: dict[str, str] = {}
        self.closures: dict[str, Closure] = {}  # by connection. Each lasts for the run, so no file overtakes
        self.login_refused = False  # by any system of the transfer
        self.put_off: set[str] = set()  # until the others have had all that this run brings

    def put_off_failing(self, pickups: Iterable[Pickup]) -> None:
        """Or, for as long as a member is down, each run would wait for it before anyone got a new file."""
        due = [(pickup, each) for pickup in pickups for each in pickup.deliveries.values() if not each.done]
        failing = {
            each.member
            for pickup, each in due
            if pickup.error and each.state != "in_doubt" and (each.upload or not each.awaits_steps)
        }
        # A file that starts over forgets its uploads, so those must be cleared first.
        failing -= {each.member for pickup, each in due if each.upload and pickup.untouched}
        if self._applies and not failing.issuperset(self._destinations):
            self.put_off = failing

    @asynccontextmanager
    async def turn(self, member: str) -> AsyncIterator[None]:
        """Files that want one member share its seat. The last to leave hangs up, if seats are scarce."""
        self._require_up(member)
        destination = self._destinations.get(member)
        if not (destination and (seats := self._seats.get(destination.route))):
            yield
            return
        async with self._doors[member]:
            if not self._users[member]:
                await seats.acquire()
            self._users[member] += 1
        went_well = False
        try:
            self._require_up(member)
            yield
            went_well = member not in self._down and not self.closure_of(member)
        finally:
            async with self._doors[member]:
                self._users[member] -= 1
                if not self._users[member]:
                    try:
                        if went_well and self.before_hanging_up:
                            await self.before_hanging_up(member)
                    finally:
                        try:
                            await destination.connection.endpoint.close()
                        finally:
                            seats.release()

    def note_failure(self, member: str, fault: Exception) -> None:
        """A member that is out of reach is not called again in this run."""
        self.login_refused |= isinstance(fault, LoginFailed)
        if isinstance(fault, Closed):
            self.closures |= {each.connection: each for each in fault.closures}
        elif member and isinstance(fault, Unreachable | LoginFailed):
            self._down[member] = str(fault)

    def closure_of(self, member: str) -> Closure | None:
        if (destination := self._destinations.get(member)) is None:
            return None
        return destination.connection.closure or self.closures.get(destination.connection.name)

    @property
    def are_all_closed(self) -> bool:
        return all(map(self.closure_of, self._destinations))

    def require_open(self, member: str) -> None:
        if closure := self.closure_of(member):
            raise Closed(closure)

    def _require_up(self, member: str) -> None:
        self.require_open(member)
        if member in self._down:
            raise FerrybusError(self._down[member])


def name_failures(faults: Mapping[str, Exception]) -> str:
    """A cause that several share is given once."""
    names, by_cause = sorted(faults), dict[str, list[str]]()
    for name in names:
        by_cause.setdefault(str(faults[name]).removeprefix(f"{name}: ").rstrip("."), []).append(name)
    causes = (f"{', '.join(whose)}: {cause}." for cause, whose in by_cause.items())
    return f"failed for {', '.join(names)}. {' '.join(causes)}"
