"""Events of an outside source that wait for a mail. The source may not keep them, so the content store does.

They lie in a few batches of JSON lines, which the monitor's notes list. A batch never changes, so a pass that is
killed before its commit leaves the notes true.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from tempfile import SpooledTemporaryFile
from typing import Any, Self

from ferrybus.bus.content import ContentError
from ferrybus.bus.events import Event, new_event_id
from ferrybus.foundation.text import count
from ferrybus.monitor import outbox
from ferrybus.monitor.memory import key_of
from ferrybus.monitor.passes import Pass
from ferrybus.monitor.sources.external import notice

MOST_BYTES = 64 * 2**20
_BLOCK = 2**20

Batch = dict[str, Any]  # `id`, `sha256`, `bytes` and `events`


def is_lost(error: ContentError) -> bool:
    """Missing or damaged, as against unreadable for now."""
    return error.__cause__ is None or isinstance(error.__cause__, FileNotFoundError)


class Held:
    def __init__(self, this: Pass) -> None:
        self._pass, self._content = this, this.monitor.content
        self._batches = list(this.memory.notes.held)
        self.added = 0  # in this pass

    def __enter__(self) -> Self:
        self._new = SpooledTemporaryFile(_BLOCK)
        return self

    def __exit__(self, *error: object) -> None:
        self._new.close()

    @property
    def is_full(self) -> bool:
        return self._new.tell() + sum(each["bytes"] for each in self._batches) >= MOST_BYTES

    def add(self, event: Event, *, is_repeat: bool) -> None:
        fields = event.as_json() | {"headers": dict(event.headers), "data": dict(event.data)}
        self._new.write(json.dumps([fields, is_repeat], default=str).encode() + b"\n")
        self.added += 1

    async def events(self) -> AsyncGenerator[tuple[Event, bool], None]:
        """Oldest first, each with whether it is a repeat."""
        whole = [each for each in self._batches if await self._is_whole(each)]
        if lost := sum(each["events"] for each in self._batches if each not in whole):
            cause = "is missing from the state folder, or damaged. Look for them in the source itself."
            yield notice(f"The copy of {count(lost, 'event')} that waited for this mail {cause}"), False
        rest = b""
        async with aclosing(self._bytes(whole)) as blocks:
            async for block in blocks:
                *lines, rest = (rest + block).split(b"\n")
                for fields, is_repeat in map(json.loads, lines):
                    yield Event.from_json(fields), is_repeat

    async def save(self) -> None:
        """Batches of a like size are joined, so they stay few and an event is copied only a few times."""
        if not (self.added and self._pass.lease):
            return
        kept, size, events = list(self._batches), self._new.tell(), self.added
        while kept and kept[-1]["bytes"] < 2 * size and await self._is_whole(kept[-1]):
            last = kept.pop()
            size, events = size + last["bytes"], events + last["events"]
        id = new_event_id()
        sha256 = await self._content.put(self._holder(id), self._bytes(self._batches[len(kept) :]))
        self._pass.memory.notes.held = [*kept, {"id": id, "sha256": sha256, "bytes": size, "events": events}]

    async def _bytes(self, batches: list[Batch]) -> AsyncGenerator[bytes, None]:
        for batch in batches:
            async for block in self._read(batch):
                yield block
        self._new.seek(0)
        while block := self._new.read(_BLOCK):
            yield block

    async def _is_whole(self, batch: Batch) -> bool:
        try:
            async for _ in self._read(batch):
                pass
        except ContentError as error:
            if is_lost(error):
                return False
            raise
        return True

    def _read(self, batch: Batch) -> AsyncIterator[bytes]:
        return self._content.read(self._holder(batch["id"]), batch["sha256"])

    def _holder(self, id: str) -> str:
        return outbox.holder_of(key_of(self._pass.monitor.name), id)


def note_mailed(this: Pass) -> None:
    notes = this.memory.notes
    notes.held = []
    notes.repeats.note_mail(this.monitor.settings.remind_after, this.now.timestamp())


async def mail_held(this: Pass) -> None:
    """Without reading the source."""
    with Held(this) as held:
        await this.report(held.events())
    note_mailed(this)
