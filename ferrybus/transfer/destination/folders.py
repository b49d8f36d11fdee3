"""Destination folders during one run: what is in them, and their witnesses."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ferrybus.bus.events import Level
from ferrybus.bus.store import LogError
from ferrybus.endpoints import Denied, EndpointError, Entry, Exists, Missing
from ferrybus.endpoints.closures import Closed
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.grouping import once, side_by_side
from ferrybus.foundation.macros import expand_name
from ferrybus.foundation.names import folder_of, free_path, name_of
from ferrybus.transfer.concurrency import small_files_in_flight
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination
from ferrybus.transfer.destination.leftovers import sweep, try_to_remove
from ferrybus.transfer.hidden_names import WITNESS
from ferrybus.transfer.record.ledger import stream_name
from ferrybus.transfer.record.state import Pickup, Workspace

_SAME_TIME_NS = 2 * 10**9  # the two ways in may show times with different precision


async def next_free(run: Run, address: str, path: str, look: Callable[[str], Awaitable[object]]) -> str:
    """`path` with a number: one that `look` does not find, and that no file under way is to get."""

    async def is_taken(other: str) -> object:
        return other == path or run.names.user_of(address, other) or await look(other)

    return await free_path(path, is_taken)


class SamePlace(UsageError):
    pass


@dataclass
class Folder:
    """A destination folder that this run has visited."""

    connection: Connection
    path: str
    names: set[str] | None  # case-folded, from the listing and our own deliveries; None if we may not list
    refused: set[str] = field(default_factory=set)  # paths that the server said were taken
    old_witness: str | None = None  # one that this account cannot remove
    shared: bool = False  # other members' runs deliver here too, so `names` is never up to date
    untidy: bool = False  # an upload of this run may have left something
    place_check: asyncio.Task[None] | None = None  # nothing may be staged here until it has passed

    async def find(self, path: str) -> Entry | None:
        """Asks the server only about names that were seen. The rename itself guards against later ones."""
        name = name_of(path)
        if self.names is not None and not self.shared and name.casefold() not in self.names:
            return None
        entry = await self.connection.peek(path)
        if entry is None and path in self.refused:
            self.refused.remove(path)
            with suppress(Denied):
                return await self.connection.find(path)
            return Entry(name)
        return entry

    async def require_other_than_source(self) -> None:
        if self.place_check:
            await self.place_check

    def note(self, path: str) -> None:
        if self.names is not None:
            self.names.add(name_of(path).casefold())


class Folders:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._visits: dict[tuple[str, str], asyncio.Task[Folder]] = {}
        self._witnesses: dict[tuple[str, str], asyncio.Task[str | None]] = {}
        self._probes: dict[tuple[str, str], asyncio.Task[str | None]] = {}
        self._own: dict[str, Folder] = {}  # by stream
        run.members.before_hanging_up = self._leave_early

    async def visit(self, connection: Connection, path: str) -> Folder:
        return await once(self._visits, _key(connection, path), lambda: self._visit(connection, path))

    async def witness(self, destination: Destination, folder: Folder) -> str | None:
        """Step 2. If a temporary file is gone and this is not, no cleaner took it: our rename did."""
        key = _key(folder.connection, folder.path)
        wanted = destination.settings.witness
        return await once(self._witnesses, key, lambda: self._open(destination, folder, with_witness=wanted))

    async def refuse_if_source(self, destination: Destination, folder: Folder, pickup: Pickup) -> None:
        """If the folder seems to hold the source file itself, write a witness now, whatever the settings."""
        twin = await folder.find(posixpath.join(folder.path, name_of(pickup.path)))
        version = pickup.version
        if (
            twin
            and twin.size == version.size
            and abs((twin.modified_ns or 0) - (version.modified_ns or 0)) < _SAME_TIME_NS
        ):
            key = _key(folder.connection, folder.path)
            try:
                await once(self._probes, key, lambda: self._open(destination, folder, with_witness=True))
                await folder.require_other_than_source()
            except (Denied, Missing):
                if (
                    destination.settings.if_exists == "skip"
                ):  # comparing it with itself would delete the only copy
                    raise

    async def tidy(self) -> None:
        """Leave each folder that no delivery depends on. Nothing may be in flight."""
        by_member: dict[str, dict[str, list[Workspace]]] = {}
        for workspace in self._unneeded():
            if (member := self._member_of(workspace)) not in self._run.members.put_off:
                by_member.setdefault(member, {}).setdefault(workspace.path, []).append(workspace)
        await side_by_side(self._leave_all(member, list(each.values())) for member, each in by_member.items())

    def _member_of(self, workspace: Workspace) -> str:
        return workspace.route or (workspace.endpoint["connection"] if self._run.transfer.fans_out else "")

    async def _leave_early(self, member: str) -> None:
        """Before a member of a large group is hung up on, which saves it a second login.

        Not where a sweep is due, as other members may be at work in the same folder. `tidy` sees to all the rest.
        """
        own = self._run.journal.ledger.workspaces.values()
        due = [
            each
            for each in own
            if self._member_of(each) == member
            and each.stream in self._own
            and not self._own[each.stream].untidy
        ]
        with suppress(EndpointError):
            await side_by_side(map(self._close, self._unneeded(due) if due else ()))

    async def _leave_all(self, member: str, by_folder: list[list[Workspace]]) -> None:
        """As many folders at a time as there may be files. The workspaces of one folder take turns at sweeping it."""
        width = small_files_in_flight(self._run.transfer)
        for start in range(0, len(by_folder), width):
            await side_by_side(self._leave(member, each) for each in by_folder[start : start + width])

    async def _leave(self, member: str, workspaces: list[Workspace]) -> None:
        for workspace in workspaces:
            try:
                async with self._run.members.turn(member):
                    if workspace.stream in self._run.journal.ledger.workspaces:  # or it was left early
                        await self._close(workspace)
            except LogError:
                raise
            except Closed as closed:  # the run that follows its opening tidies up
                self._run.members.note_failure(member, closed)
            except FerrybusError as error:
                self._run.members.note_failure(member, error)
                if self._is_configured(workspace):
                    self._run.observer.note(f"hidden files may remain until the next run: {error}")
                else:  # a server that is gone for good must not be called at every poll
                    await self._record_closed(workspace, f"hidden files may remain there: {error}", "warning")

    async def retreat(self) -> None:
        """For a superseded run, whose successor may have looked for a witness before it was written."""
        for workspace in self._unneeded():
            folder = self._own.get(workspace.stream)
            if folder and workspace.witness and not folder.old_witness:
                with suppress(EndpointError):
                    await folder.connection.remove(workspace.witness)

    def _unneeded(self, among: Iterable[Workspace] | None = None) -> list[Workspace]:
        ledger = self._run.journal.ledger
        depended_on = {
            (folder_of(path), witness)
            for pickup in ledger.pickups.values()
            for delivery in pickup.deliveries.values()
            for path, witness in delivery.temporary_files
        }
        return [
            each
            for each in among or ledger.workspaces.values()
            if (each.path, each.witness) not in depended_on
        ]

    async def _visit(self, connection: Connection, path: str) -> Folder:
        try:
            names = await connection.names(path)
        except Denied:
            with suppress(EndpointError):
                await connection.make_folder(path)
            return Folder(connection, path, None)
        except Missing:
            await connection.make_folder(path)
            names = []
        stuck = await sweep(self._run, connection, path, names)
        old_witness = next((each for each in stuck if f"-{WITNESS}-" in name_of(each)), None)
        folded, shared = {name.casefold() for name in names}, bool(self._run.transfer.member)
        return Folder(connection, path, folded, old_witness=old_witness, shared=shared)

    async def _open(self, destination: Destination, folder: Folder, *, with_witness: bool) -> str | None:
        run, connection, settings = self._run, folder.connection, destination.settings
        attempt = run.hidden.new_attempt()
        name = run.hidden.temporary(WITNESS, attempt)
        if settings.temp_name:
            plain = name.lstrip(".").removesuffix(".tmp")
            name = expand_name(settings.temp_name, replace(run.macros, file_name=plain, guid=plain))
        witness = (folder.old_witness or posixpath.join(folder.path, name)) if with_witness else None
        stream = stream_name(run.transfer.id, "folder", attempt)
        data = {"endpoint": connection.record(), "path": folder.path, "witness": witness}
        data |= {"route": destination.key} if destination.route.name else {}
        message = f"delivering into {connection.show(folder.path)}"
        await run.journal.commit(run.journal.event("folder.opened", message, data, stream=stream))
        self._own[stream] = folder
        if witness and not folder.old_witness:
            try:
                with suppress(Exists):
                    await connection.write_empty(witness)
            except (Denied, Missing) as error:  # a server may deny hidden names as it hides them
                raise type(error)(
                    f"{error}. If only hidden names are refused, set 'temp_name' or 'publish: direct'."
                ) from error
            folder.place_check = run.on_the_side(self._refuse_same_place(connection, witness))
            # Asking a server takes a round trip, in which uploads under hidden names can do no harm.
            if settings.temp_name or not run.transfer.source.connection.is_remote:
                await folder.require_other_than_source()
        return witness

    async def _refuse_same_place(self, connection: Connection, witness: str) -> None:
        """Mounts and host names hide sameness from any comparison of paths. The witness shows it."""
        source = self._run.transfer.source
        root = source.locate(source.settings.path, self._run.macros)
        parts = [part for part in witness.split("/") if part not in ("", ".", "..")]
        below = (posixpath.normpath(posixpath.join(root, *parts[start:-1])) for start in range(len(parts)))
        named = {folder_of(path) for path in source.named_files(self._run.macros)}
        for place in named or [each for each in below if source.reaches(root, each)]:
            path = posixpath.join(place, parts[-1])
            if await _is_seen(source.connection, path):
                raise SamePlace(
                    f"the destination {connection.show(folder_of(witness))} is the same place as the source "
                    f"{source.connection.show(folder_of(path))}. Choose another folder."
                )

    async def _close(self, workspace: Workspace) -> None:
        run = self._run
        connection = run.destination_at(workspace.endpoint)
        if folder := self._own.get(workspace.stream):
            # Recovery tidies up too. What the run sends after that needs a witness of its own.
            for opened in (self._witnesses, self._probes):
                opened.pop(_key(folder.connection, folder.path), None)
        if folder is None or folder.untidy:
            with suppress(Missing, Denied):
                names = await connection.names(workspace.path)
                await sweep(run, connection, workspace.path, names, own_too=True)
        message = f"left {connection.show(workspace.path)}"
        if workspace.witness and not await try_to_remove(connection, workspace.witness):
            message += f". The server does not let {name_of(workspace.witness)} be removed"
        await self._record_closed(workspace, message, "info")

    async def _record_closed(self, workspace: Workspace, message: str, level: Level) -> None:
        journal = self._run.journal
        await journal.commit(
            journal.event("folder.closed", message, level=level, stream=workspace.stream, effect="close")
        )

    def _is_configured(self, workspace: Workspace) -> bool:
        destinations = self._run.transfer.destinations.values()
        return any(each.connection.address == workspace.endpoint["address"] for each in destinations)


def _key(connection: Connection, path: str) -> tuple[str, str]:
    """Members that share a folder each reach it by their own connection, which is open only in their turn."""
    return f"{connection.name} {connection.address}", path


async def _is_seen(connection: Connection, path: str) -> bool:
    with suppress(EndpointError):  # a source that is out of reach must not hold up what is already spooled
        return await connection.peek(path) is not None
    return False
