"""An edit from start to end: read the files, propose, check in a child process, show, write and record."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from ferrybus.bus.events import Event
from ferrybus.config.loading import read_files
from ferrybus.config.model import Config
from ferrybus.foundation.config_bytes import as_proposed
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.settings import local_path
from ferrybus.foundation.text import printable
from ferrybus.service.accounts.tokens import all_tokens
from ferrybus.service.accounts.users import has_users
from ferrybus.service.editing.child import ask
from ferrybus.service.editing.drafts import Draft, Edit, draft_of
from ferrybus.service.editing.former_names import marks_of_rename
from ferrybus.service.editing.hiding import with_stand_ins
from ferrybus.service.editing.proposals import Proposal, propose_edit, propose_return
from ferrybus.service.editing.review import Difference, Mistake, differences, explain
from ferrybus.service.editing.saving import why_unwritable, write
from ferrybus.service.editing.snapshot import Changed, Knowledge, Snapshot, Snapshots
from ferrybus.service.editing.trials import Trial
from ferrybus.service.serve.config_versions import keep_version, read_version, record_edit
from ferrybus.transfer.context import Storage

_WARMED = 4  # of the largest files; the caches hold a few more
_SWITCHED_OFF = "Editing is switched off by 'console.editing: false'. Change the files where they are kept."


@dataclass(frozen=True)
class Review:
    summary: str
    mistakes: list[Mistake]
    differences: list[Difference]
    notes: list[str]
    saved: bool


@dataclass(frozen=True)
class Tried:
    mistakes: list[Mistake]
    trial: Trial | None  # None if there are mistakes


class Editor:
    def __init__(self, storage: Storage, in_force: Callable[[], Config]) -> None:
        self._storage, self._in_force = storage, in_force
        self._snapshots = Snapshots()
        self._one_at_a_time = asyncio.Lock()  # each check is a process
        self._one_trial = asyncio.Lock()  # apart, so that a silent server holds up no save
        self._ready_for: Config | None = None

    async def snapshot(self) -> Snapshot:
        return await self._snapshots.take(self._in_force())

    async def knowledge(self, snapshot: Snapshot) -> Knowledge:
        return await self._snapshots.knowledge(snapshot)

    async def get_ready(self) -> None:
        """Warms up once for each configuration, if there is someone who could open it."""
        config, log = self._in_force(), self._storage.log
        if config is self._ready_for:
            return
        with suppress(FerrybusError, OSError):  # the pages report that themselves
            if await has_users(log) or any("configure" in each.scopes for each in await all_tokens(log)):
                self._ready_for = config
                await self.warm_up()

    async def warm_up(self) -> None:
        """Does what would hold up the first look at an item: seconds, for a large file."""
        snapshot = await self.snapshot()
        keys = (await self.knowledge(snapshot)).keys
        for document in sorted(snapshot.documents.values(), key=lambda each: len(each.text))[-_WARMED:]:
            await asyncio.to_thread(with_stand_ins, document, keys)

    async def why_read_only(self, *paths: str) -> str | None:
        """Of those files, or else of the main one."""
        config = self._in_force()
        if not config.console.editing:
            return _SWITCHED_OFF
        return await asyncio.to_thread(why_unwritable, paths or [str(config.as_read.main)])

    async def edit(self, edit: Edit, *, save_as: str | None = None) -> Review:
        """It is saved only with `save_as`, the name of who does it, and only if it has no mistakes."""
        async with self._one_at_a_time:
            return await self._review(*await self._propose(edit), save_as)

    async def draft(self, edit: Edit) -> Draft:
        snapshot = await self.snapshot()
        return await asyncio.to_thread(draft_of, snapshot, (await self.knowledge(snapshot)).keys, edit)

    async def try_out(self, edit: Edit, by: str) -> Tried:
        """It can send stored secrets wherever the edit says, so it is refused whenever saving would be."""
        async with self._one_trial:
            snapshot, proposal = await self._propose(edit)
            record = {key: each for key, each in proposal.record.items() if key != "action"} | {"by": by}
            mistakes, trial = await self._check(snapshot, proposal, (edit.kind, record["name"], record))
            return Tried(mistakes, trial and TypeAdapter(Trial).validate_python(trial))

    async def go_back(self, version: str, present: str, *, save_as: str | None = None) -> Review:
        """`present` is the version that the files held when the person looked."""
        async with self._one_at_a_time:
            if (snapshot := await self.snapshot()).files.version != present:
                raise Changed("the configuration")
            stored = await read_version(self._storage, version)
            proposal = await asyncio.to_thread(propose_return, snapshot, version, stored)
            return await self._review(snapshot, proposal, save_as)

    async def compare(self, snapshot: Snapshot, version: str) -> list[Difference]:
        """From the present files to that version's."""
        present, folder = snapshot.files.contents, snapshot.files.main.parent
        stored = {
            local_path(name, folder): each
            for name, each in (await read_version(self._storage, version)).items()
        }
        changes = {
            path: stored.get(path) for path in stored | present if stored.get(path) != present.get(path)
        }
        return await asyncio.to_thread(differences, snapshot, (await self.knowledge(snapshot)).keys, changes)

    async def _propose(self, edit: Edit) -> tuple[Snapshot, Proposal]:
        snapshot = await self.snapshot()
        keys = (await self.knowledge(snapshot)).keys
        return snapshot, await asyncio.to_thread(propose_edit, snapshot, keys, edit)

    async def _check(
        self, snapshot: Snapshot, proposal: Proposal, tried: Any = None
    ) -> tuple[list[Mistake], Any]:
        if cause := await self.why_read_only(*proposal.changes):
            raise FerrybusError(cause)
        answer: dict[str, Any] = {"mistakes": proposal.mistakes, "trial": None}
        if not proposal.mistakes:
            main, state = snapshot.files.main, self._in_force().state
            answer = await ask("check", main, state, proposal.changes, proposal.typed, tried)
        keys = (await self.knowledge(snapshot)).keys
        return await asyncio.to_thread(explain, snapshot, keys, proposal, answer["mistakes"]), answer["trial"]

    async def _review(self, snapshot: Snapshot, proposal: Proposal, save_as: str | None) -> Review:
        mistakes, _ = await self._check(snapshot, proposal)
        keys = (await self.knowledge(snapshot)).keys
        shown = await asyncio.to_thread(differences, snapshot, keys, proposal.changes)
        if saves := bool(save_as and proposal.changes and not mistakes):
            await asyncio.shield(
                self._save(snapshot, proposal, save_as or "")
            )  # never written but unrecorded
        return Review(proposal.summary, mistakes, shown, proposal.notes if proposal.changes else [], saves)

    async def _save(self, snapshot: Snapshot, proposal: Proposal, by: str) -> None:
        await keep_version(self._storage, snapshot.files)
        with as_proposed(proposal.changes):  # beforehand, so that the record is there before any reload
            after = await asyncio.to_thread(read_files, snapshot.files.main)
        await asyncio.to_thread(write, snapshot.files, self._in_force().state, proposal)
        data = proposal.record | {"by": by, "files": [snapshot.name_of(each) for each in proposal.changes]}
        event = Event(type="config.edited", message=printable(f"{by} {proposal.summary}"), data=data)
        log = self._storage.log
        await record_edit(log, after, event, proposal.summary)
        if data.get("kind") == "connections" and (old := proposal.record.get("former_name")):
            marks = await marks_of_rename(log, old, proposal.record["name"], snapshot.items("connections"))
            await log.append([], marks=marks)
