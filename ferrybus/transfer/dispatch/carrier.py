"""Many files in flight: their order, and when to give up."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial

from ferrybus.bus.store import LogError
from ferrybus.endpoints import EndpointError, LoginFailed, Unreachable
from ferrybus.endpoints.closures import Closed
from ferrybus.endpoints.errors import connection_at_fault
from ferrybus.foundation import clock, headroom
from ferrybus.foundation.errors import FerrybusError, Stopped, UsageError, describe
from ferrybus.foundation.garbage import fewer_collections
from ferrybus.foundation.names import UnsafeName
from ferrybus.transfer.closures import let_wait, require_change
from ferrybus.transfer.concurrency import files_in_flight, small_file_size, small_files_in_flight
from ferrybus.transfer.context import Run
from ferrybus.transfer.destination.folders import Folders
from ferrybus.transfer.dispatch.isolation import Fatal, Item, Suspects
from ferrybus.transfer.dispatch.throttle import Throttle, most_open_files
from ferrybus.transfer.faults import FileFault, Held, LookAgain, SourceChanged, Unapproved, Unfit, is_shortage
from ferrybus.transfer.protocol import advance, take_up
from ferrybus.transfer.record.approval_events import file_awaiting_approval
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.record.trouble_events import file_failed, file_held, file_postponed
from ferrybus.transfer.report import RunResult
from ferrybus.transfer.retries import pause_after, retry_time, with_retries
from ferrybus.transfer.source.recognition import Candidate
from ferrybus.transfer.source.rejecting import rejections
from ferrybus.transfer.source.sets import FileSet

_places_taken: list[int] = []


class Carrier:
    def __init__(self, run: Run, folders: Folders, result: RunResult, *, honour_backoff: bool) -> None:
        self._run = run
        self._folders = folders
        self._result = result
        self._honour_backoff = honour_backoff
        self._strict = run.transfer.settings.on_error == "stop"
        self._failed: set[str] = set()
        self._backing_off: set[str] = set()
        self._shut_out: set[str] = set()  # they wait for a connection
        self._found_ready: set[str] = set()  # while members are put off
        self._barred = False  # nothing may overtake a file that has not gone
        self._out_of_reach = False
        self._width = min(small_files_in_flight(run.transfer), most_open_files())
        self._room = Throttle(self._width, run.observer.note)  # a watch sends batches side by side
        self._waits_for_room = True
        self._suspects = Suspects(run)
        headroom.keep_on_disk_of(run.storage.scratch)
        self._room_for_large = asyncio.Semaphore(files_in_flight(run.transfer))
        self.under_way: dict[str, Candidate] = {}  # by path: given to `send`, and not through yet

    @property
    def halted(self) -> bool:
        return self._barred or self._out_of_reach

    async def resume(self, pickups: Sequence[Pickup]) -> None:
        await self.in_lanes(pickups, partial(self.carry, source_is_ready=False))
        await self.clear_away()
        self._out_of_reach = False  # that may have been a server which new files no longer go to

    async def catch_up_after(self, sending: Awaitable[None]) -> None:
        try:
            await sending
        except EndpointError:  # what is stored can go without the source
            await self.catch_up()
            raise
        await self.catch_up()

    async def catch_up(self) -> None:
        """Serve the members that were put off. A file that failed for others has this try's outcome instead."""
        members, self._run.members.put_off = self._run.members.put_off, set()
        due = {
            pickup.id: pickup
            for pickup in (self._run.journal.ledger.pickups.values() if members else ())
            if pickup.id not in self._backing_off
            and not pickup.vanished
            and (pickup.id in self._found_ready or not pickup.needs_source)
            and any(each.member in members and not each.done for each in pickup.deliveries.values())
        }
        self._honour_backoff = False
        self._failed -= set(due)
        self._result.failed = [each for each in self._result.failed if each["id"] not in due]

        async def carry(pickup: Pickup) -> None:
            await self.carry(pickup, source_is_ready=pickup.id in self._found_ready)

        await self.in_lanes(list(due.values()), carry)
        await self.clear_away()

    async def send(self, candidates: Sequence[Candidate], blocked_sessions: Iterable[str] = ()) -> None:
        run, blocked = self._run, set(blocked_sessions)
        run.observer.queued(len(candidates), sum(each.entry.size or 0 for each in candidates))
        self.under_way |= {each.path: each for each in candidates}
        self._log_in_meanwhile(candidates)

        async def carry(candidate: Candidate) -> None:
            session = candidate.envelope.session
            if session in blocked:
                self._result.waiting += 1
                return
            (pickup,) = await take_up(run, [candidate])
            if run.members.put_off and not candidate.refusal:
                self._found_ready.add(pickup.id)
            await self.carry(pickup, source_is_ready=True, refusal=candidate.refusal)
            if session and not pickup.complete:
                blocked.add(session)
            self.under_way.pop(candidate.path, None)
            run.observer.ended(pickup.id)

        await self.in_lanes(candidates, carry)
        await self.clear_away()

    def _log_in_meanwhile(self, candidates: Sequence[Candidate]) -> None:
        """Many files go through their steps together, and would then all wait for the login."""
        transfer = self._run.transfer
        only = transfer.destinations.get("")
        if not transfer.steps or not only or not only.has_folders:
            return
        small = small_file_size(transfer)
        if sum(_is_small(each, small) for each in candidates) > files_in_flight(transfer):
            self._run.on_the_side(only.connection.peek(only.locate_fixed(only.settings.path)))

    async def clear_away(self) -> None:
        """Steps 6 and 7 for the files that were rejected, or that their bundle has freed."""
        files, self._run.to_clear_away = self._run.to_clear_away, []
        await self.in_lanes(files, partial(self.carry, source_is_ready=False), despite_halt=True)

    def leave(self, files: Sequence[Pickup | Candidate]) -> None:
        """Count the files that wait for a later run without a fault of their own."""
        self._result.waiting += sum(
            isinstance(each, Candidate) or not (each.id in self._failed or each.held or each.rejected)
            for each in files
        )

    def may_try(self, pickup: Pickup) -> bool:
        due = retry_time(pickup)
        if pickup.id in self._failed or pickup.id not in self._run.journal.ledger.pickups:
            return False
        if self._honour_backoff and due and due > clock.now():
            self._failed.add(pickup.id)
            self._backing_off.add(pickup.id)
            self._result.waiting += 1
            self._barred |= self._strict
            return False
        return True

    async def carry(self, pickup: Pickup, *, source_is_ready: bool, refusal: str | None = None) -> None:
        async def try_once() -> None:
            if refusal:
                raise UnsafeName(refusal)
            if source_is_ready or pickup.spooled:
                require_change(self._run, pickup)
            had_work = pickup.untouched
            await advance(self._run, self._folders, pickup, source_is_ready=source_is_ready)
            if not had_work and pickup.untouched and (source_is_ready or pickup.spooled):
                raise LookAgain("it had to be withdrawn each time")

        if self.may_try(pickup):
            await self.attempt(pickup, try_once)

    async def attempt(self, pickup: Pickup, work: Callable[[], Awaitable[None]]) -> bool:
        """Whether the work succeeded. If not, the log says why."""
        run, succeeded = self._run, False
        try:
            await self._suspects.before_try(pickup)
            await self._despite_shortages(pickup, work)
            succeeded = True
        except (LogError, UsageError):
            raise
        except Stopped:
            self._result.waiting += 1
        except Closed as closed:
            await self._let_wait(pickup, closed)
        except Unapproved as stop:
            await run.journal.commit(file_awaiting_approval(pickup, stop.request, stop.read))
        except Held as hold:
            await run.journal.commit(file_held(pickup, hold.holds, hold.read))
        except SourceChanged as change:
            self._result.waiting += 1
            self._barred |= run.transfer.in_order
            await run.journal.commit(file_postponed(pickup, str(change)))
        except Exception as error:
            await self._fail(pickup, error)
        finally:
            run.times.read_at.pop(pickup.id, None)
        self._barred |= self._strict and bool(pickup.in_doubt or pickup.held)
        return succeeded

    async def _let_wait(self, pickup: Pickup, closed: Closed) -> None:
        run, source = self._run, self._run.transfer.source
        if await let_wait(run, pickup, closed) and pickup.id not in self._shut_out:
            self._shut_out.add(pickup.id)
            self._result.waiting += 1
        if pickup.complete:
            return
        # If every destination is closed, no file can overtake this one, and the others are still taken up.
        may_be_overtaken = not run.members.are_all_closed
        is_the_source = source.connection.name in run.members.closures
        self._barred |= may_be_overtaken and (self._strict or (is_the_source and run.transfer.in_order))
        self._out_of_reach |= source.is_queue and not may_be_overtaken

    async def _despite_shortages(self, pickup: Pickup, work: Callable[[], Awaitable[None]]) -> None:
        """Try again with fewer files in flight. A file that is alone waits a little, as a receiver may make room."""
        run, waits = self._run, 0
        while True:
            try:
                return await with_retries(run, work, pickup)
            except Exception as error:
                if isinstance(error, LogError) or not is_shortage(error):
                    raise
                shortage = FerrybusError(describe(error))  # its traceback would hold its bytes while it waits
                if self._room.has_company():
                    waits = 0
                else:
                    self._waits_for_room &= waits < run.transfer.settings.retries  # in vain once is enough
                    if not self._waits_for_room:
                        raise
                    waits += 1
            if waits:
                await pause_after(run, shortage, waits - 1, pickup)
            else:
                await self._room.narrow(shortage)
                run.check_stop()

    async def _fail(self, pickup: Pickup, error: Exception) -> None:
        run = self._run
        rejected = rejections(run, pickup, error) if isinstance(error, Unfit) else []
        if not rejected:
            self._failed.add(pickup.id)
            self._barred |= self._strict
        # With nobody to deliver to, each further file would only wait out the same time-outs.
        nobody_there = isinstance(error, Unreachable | LoginFailed) and len(run.transfer.destinations) == 1
        self._out_of_reach |= nobody_there
        problem = describe(error)
        if pickup.complete:
            outcome = "rejected" if pickup.rejected else "delivered"
            problem = f"{outcome}, but the source could not be cleared away: {problem}"
        is_own, connection = isinstance(error, FileFault | UnsafeName), connection_at_fault(error)
        unplanned = {
            each.key: destination.connection.label
            for each in pickup.deliveries.values()
            if each.member
            and not (each.planned or each.done)
            and (destination := run.transfer.destinations.get(each.member))
        }
        failure = file_failed(
            pickup,
            problem,
            own_fault=is_own,
            connection=connection,
            fatal=isinstance(error, Fatal),
            unplanned=unplanned,
        )
        await run.journal.commit(failure, *rejected)
        run.to_clear_away += [run.journal.ledger.pickups[each.file.id] for each in rejected]

    async def in_lanes(
        self, files: Sequence[Item], carry: Callable[[Item], Awaitable[None]], *, despite_halt: bool = False
    ) -> None:
        """Files for one name, or of one session, share a lane, and so go as if they had come one by one."""
        transfer = self._run.transfer
        by_key: dict[Hashable, list[Item]] = {}
        files, alone = self._suspects.set_apart(files)
        for file in files:
            session = None if isinstance(file, FileSet) else file.envelope.session
            key = (session,) if session else self.likely_target(file.name)
            by_key.setdefault(None if transfer.in_order else key, []).append(file)
        lanes = iter(by_key.values())
        fatal: list[Exception] = []
        small = small_file_size(transfer)

        async def work(lanes: Iterable[list[Item]]) -> None:
            for lane in lanes:
                for file in lane:
                    is_small = _is_small(file, small)
                    async with nullcontext() if is_small else self._room_for_large, self._room:
                        if (self.halted and not despite_halt) or fatal or self._run.stop.is_set():
                            self._result.waiting += (
                                len(file.files) if isinstance(file, FileSet) else isinstance(file, Candidate)
                            )
                            continue
                        try:
                            await carry(file)
                        except Exception as error:
                            fatal.append(error)

        usual = min(self._width, files_in_flight(transfer), len(by_key))
        with _more_places(len(by_key) - usual, self._width - usual) as more:
            await asyncio.gather(*(work(lanes) for _ in range(usual + more)))
        await work([alone])
        if fatal:
            raise fatal[0]

    def likely_target(self, name: str) -> Hashable:
        """Exact unless a step renames the file. Then the lock on the real name still keeps files apart."""
        subfolder, file_name = posixpath.split(name)
        values = replace(self._run.macros, file_name=file_name, guid="guid", sequence=0)
        with suppress(FerrybusError):
            for destination in self._run.transfer.destinations.values():
                if not destination.names_are_unique:
                    return "/".join(destination.target(values, subfolder)).casefold()
        return name


@contextmanager
def _more_places(wanted: int, most: int) -> Iterator[int]:
    """For small files. `most` counts those of every transfer, as descriptors and memory are the whole process's."""
    more = max(0, min(wanted, most - sum(_places_taken)))
    _places_taken.append(more)
    try:
        with fewer_collections() if more else nullcontext():
            yield more
    finally:
        _places_taken.remove(more)


def _is_small(file: Pickup | Candidate | FileSet, largest: int) -> bool:
    if isinstance(file, FileSet):
        return False
    size = file.version.size if isinstance(file, Pickup) else file.entry.size
    return size is not None and size <= largest
