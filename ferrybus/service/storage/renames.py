"""Following a renamed transfer or routine: its pause, its schedule and its history go to the new name.

While the old name is at work the rename is refused, since both names would otherwise do the same work.
"""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple, Self

from ferrybus.bus.events import Event
from ferrybus.bus.store import LeaseHeld, LogStore, Mark
from ferrybus.bus.writer import exclusive_writer
from ferrybus.foundation import clock
from ferrybus.foundation.errors import ConfigError, Problem
from ferrybus.foundation.yaml_file import Section
from ferrybus.routines import controls, records
from ferrybus.routines.deadlines_tally import stream_of
from ferrybus.routines.names import NAMES, Identity, identities
from ferrybus.routines.openings import AWAITED
from ferrybus.service.cluster.node_reports import is_watched
from ferrybus.transfer.definition import join_id, split_id
from ferrybus.transfer.record import ledger
from ferrybus.transfer.record.memory import memory_mark, transfers_with_memory

_ESSENCE = {"transfers": "source", "routines": "tasks"}  # by which an item without an id is recognised
_NAMES_KEPT = 10


class RenameRefused(ConfigError):
    """It can pass without a change to the files."""


class Rename(NamedTuple):
    old: str
    new: str
    before: Identity
    after: Identity

    @property
    def leases(self) -> list[str]:
        """Those that must be free. A transfer that keeps its id keeps its lease."""
        if self.before.id == self.after.id:
            return []
        return [records.lease_name(self.old), ledger.lease_name(self.before.id)]


class Names:
    """The names in one version of the configuration, beside those that the log knows."""

    def __init__(self, log: LogStore, written: Mapping[str, Section], known: dict[str, Identity]) -> None:
        self._log, self._written, self._known = log, written, known
        self._present = {
            name: Identity(section, str(item.get("id") or name), likeness(item.get(essence)))
            for section, essence in _ESSENCE.items()
            for name, item in written[section].items()
            if isinstance(item, Section)
        }
        self._new = [
            name
            for name, each in self._present.items()
            if name not in known or known[name].successor or known[name].id != each.id
        ]
        self._gone = {
            name: each for name, each in known.items() if name not in self._present and not each.successor
        }
        self._renames = self._pair()

    @classmethod
    async def load(cls, log: LogStore, written: Mapping[str, Section]) -> Self:
        return cls(log, written, await identities(log))

    def _pair(self) -> list[Rename]:
        by_id = {(each.section, each.id): name for name, each in self._known.items() if not each.successor}
        by_likeness = {(each.section, each.likeness): name for name, each in self._gone.items()}
        renames = []
        for new in self._new:
            after = self._present[new]
            old = by_id.get((after.section, after.id))
            if not (old or self._has_id(new)):
                old = by_likeness.get((after.section, after.likeness))
            if old and old != new:
                renames.append(Rename(old, new, self._known[old], after))
            elif not (self._known or after.id in self._present):  # a log from before names were recorded
                renames.append(Rename(after.id, new, after, after))
        return renames

    def _has_id(self, name: str) -> bool:
        return bool(self._written[self._present[name].section][name].get("id"))

    def known_as(self, name: str) -> str:
        """The name that is in force until the rename has been followed."""
        return next((each.old for each in self._renames if each.new == name and self._known), name)

    async def require_no_clash(self) -> None:
        """Raises RenameRefused. It changes nothing."""
        for rename in self._renames:
            if why := await self._why_at_work(rename) or await self._why_owing(rename):
                raise self._refusal(rename, why)
        for rename in self._possible_renames():
            if await controls.paused(self._log, rename.old):
                raise self._refusal(rename, f"is paused. End that with `ferrybus resume {rename.old}`")
            if why := await self._why_at_work(rename):
                raise self._refusal(rename, why)

    def _possible_renames(self) -> Iterator[Rename]:
        """A rename with an edit in the same step cannot be told from a removal and an addition."""
        paired = {name for each in self._renames for name in (each.old, each.new)}
        added = [
            each
            for each in self._new
            if each not in paired and (each not in self._known or self._known[each].successor)
        ]
        for old, before in self._gone.items():
            for new in () if before.is_gone or old in paired else added:
                after = self._present[new]
                if after.section == before.section and (
                    after.likeness == before.likeness or not self._has_id(new)
                ):
                    yield Rename(old, new, before, after)
                    break

    async def _why_at_work(self, rename: Rename) -> str | None:
        if await records.open_runs(self._log, rename.old):
            return f"has a run that has not ended. Wait for it, or use `ferrybus cancel {rename.old}`"
        if not rename.leases:
            return None
        if await is_watched(self._log, rename.old):
            return f"is being watched. Use `ferrybus pause {rename.old}`"
        is_held = [each in await self._log.holders(each) for each in rename.leases]
        return "is running. Wait for it" if any(is_held) else None

    async def _why_owing(self, rename: Rename) -> str | None:
        """A deadline is kept under the id."""
        stream = stream_of(rename.before.id, "")
        missed = await self._log.open_streams(stream) if rename.leases else {}
        is_owing = any(split_id(each)[0] == stream for each in missed)
        return "has missed a deadline. Wait for its file" if is_owing else None

    def _refusal(self, rename: Rename, why: str) -> RenameRefused:
        old, new, before, after = rename
        message = f"'{new}' takes the place of '{old}', which {why}."
        if before.section == "transfers" and before.id != after.id:
            message += f" Or, if it is the same transfer, add 'id: {before.id}'."
        elif before.likeness != after.likeness and before.section == "routines":
            message += " If it is the same routine, rename it first and change its tasks afterwards."
        return RenameRefused([Problem(self._written[after.section].where(new), message)])

    async def record(self, *, renames_too: bool = True) -> None:
        """Put this version's names in force, in one commit. Raises RenameRefused."""
        if self._renames and self._known and not renames_too:
            return
        await self.require_no_clash()
        after = {name: replace(each, is_gone=True) for name, each in self._gone.items()}
        for name, each in self._present.items():
            before = self._known.get(name)
            after[name] = replace(each, formerly=before.formerly) if before and not before.successor else each
        events: list[Event] = []
        marks: dict[str, Mark | None] = {}
        async with AsyncExitStack() as stack:
            taken = set[str]()
            for rename in self._renames:
                try:
                    for lease in set(rename.leases) - taken:
                        await stack.enter_async_context(exclusive_writer(self._log, lease))
                        taken.add(lease)
                except LeaseHeld:
                    raise self._refusal(rename, "is running. Wait for it") from None
                await self._hand_over(rename, after, events, marks)
            self._date_taken_names(after)
            marks |= {
                NAMES + name: asdict(each) for name, each in after.items() if each != self._known.get(name)
            }
            if marks:
                await self._log.append(events, marks=marks)

    def _date_taken_names(self, after: dict[str, Identity]) -> None:
        """What happened under a name while something else had it is not the history of its new bearer."""
        now, renamed_from = clock.timestamp(clock.now()), {each.new: each.old for each in self._renames}
        for name, present in self._present.items():
            old = renamed_from.get(name, name)
            if before := self._known.get(name):
                has_moved_on = before.successor or name in renamed_from.values()
                is_same = before.successor == old if old != name else not has_moved_on
                after[name] = replace(after[name], since=before.since if is_same else now)
            last = self._known.get(old)
            if last and last.is_gone and last.likeness != present.likeness and not self._has_id(name):
                for each in after.keys() & {name, *after[name].formerly}:
                    after[each] = replace(after[each], since=now)

    async def _hand_over(
        self, rename: Rename, after: dict[str, Identity], events: list[Event], marks: dict[str, Mark | None]
    ) -> None:
        old, new, before, _ = rename
        formerly = [each for each in (old, *before.formerly) if each not in self._present]
        after[new] = replace(after[new], formerly=formerly[:_NAMES_KEPT])
        pause, past_pauses = await controls.pauses_for(self._log, new, former_name=old)
        marks |= past_pauses
        for prefix in (records.SCHEDULES, records.OUTCOMES, AWAITED):
            if mark := await self._log.mark(prefix + old):
                marks[prefix + new] = mark
        if rename.leases:
            for part_id in await transfers_with_memory(self._log, before.id):
                new_id = join_id(after[new].id, split_id(part_id)[1])
                marks[memory_mark(new_id)] = await self._log.mark(memory_mark(part_id))
                marks[memory_mark(part_id)] = None
            # No run will come to say that the old id's trouble is over.
            message, headers = f"cleared: {old} is now called {new}", {"transfer": old}
            ends: dict[ledger.Kind, str] = {"health": "transfer.recovered", "closed": "transfer.continued"}
            events += [
                Event(type=end, message=message, headers=headers, stream=each, effect="close")
                for kind, end in ends.items()
                for each in await self._log.open_streams(ledger.stream_name(before.id, kind))
            ]
        event = partial(
            Event,
            type="routine.renamed",
            message=f"{old} is now called {new}",
            headers={"routine": new},
            data={"from": old},
        )
        renamed = [event()]
        if old not in self._present:  # else another item has taken the name, and stays paused too
            for name in formerly:
                after[name] = replace(self._known.get(name, before), successor=new)
            ended = await controls.open_pauses(self._log, old)
            renamed = [event(stream=each.stream, effect="close") for each in ended] or renamed
        events += [*renamed, *pause] if pause or self._known else []


def likeness(written: object) -> str:
    return hashlib.sha256(repr(_as_written(written)).encode(errors="backslashreplace")).hexdigest()[:16]


def _as_written(value: Any) -> object:
    """Without the values of references, which may be secrets."""
    if isinstance(value, dict):
        return sorted((str(key), _as_written(each)) for key, each in value.items())
    if isinstance(value, list):
        return list(map(_as_written, value))
    return str(getattr(value, "written", value))
