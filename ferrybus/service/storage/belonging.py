"""A state folder, a log and a content store belong together. With a wrong one, files are stranded or sent again."""

import asyncio
import os
import socket
from pathlib import Path

from ferrybus.bus.content import ContentError
from ferrybus.bus.sqlite import retiring
from ferrybus.bus.store import LeaseHeld, LogError, LogStore, Mark
from ferrybus.bus.writer import exclusive_writer
from ferrybus.foundation import disk
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.threads import in_thread
from ferrybus.service.storage.shared_content import SharedContentStore

CONTENT_MARK = "content-store"
_LABEL = "ferrybus-store-"  # an empty file in the store, followed by the log's id and the store's


def require_no_embedded_history(state: Path) -> None:
    if retiring.has_history(state):
        raise UsageError(
            f"'log' names PostgreSQL, but {state} still has an embedded log. Without its history, files would be "
            "sent again. Stop the service and run `ferrybus move-log`, or remove 'log'."
        )


def require_same_log(state: Path, log_id: str | None, address: str) -> None:
    """`log_id` is None for an empty database."""
    if (known := retiring.successor(state)) and known.log_id != log_id:
        raise LogError(
            f"{state} belongs with the log {known.log_id}, last seen in {known.address}, but {address} has "
            f"{'another' if log_id else 'none'}. Files would be sent again. Correct 'log' or restore the database. "
            f"To go on all the same: ferrybus {'adopt-state' if log_id else 'start-afresh'}"
        )


class LocalLabels:
    def __init__(self, state: Path) -> None:
        self._root = state / "content"
        self.shown = f"{self._root} on {socket.gethostname()}"

    async def labels(self) -> list[str]:
        return os.listdir(self._root) if self._root.is_dir() else []

    async def label(self, name: str) -> None:
        def write() -> None:
            disk.make_folders(self._root, 0o700)
            (self._root / name).touch()
            disk.sync_folder(self._root)

        await in_thread(write)


Labelled = LocalLabels | SharedContentStore


async def label(store: Labelled, log_id: str) -> Mark:
    """What the log must hold for this to be its store."""
    if isinstance(store, SharedContentStore):
        await require_unused_by_others(store, log_id)
    labels = sorted(each for each in await store.labels() if each.startswith(f"{_LABEL}{log_id}-"))
    if not labels:
        await store.label(name := f"{_LABEL}{log_id}-{os.urandom(8).hex()}")
        labels = [name]
    return {"label": labels[0], "place": store.shown, "is_shared": isinstance(store, SharedContentStore)}


async def require_own_content(log: LogStore, store: Labelled) -> None:
    """The first store that a log is used with becomes its own."""
    known = await log.mark(CONTENT_MARK) or await _adopt(log, store)
    if known["label"] in await store.labels():
        return
    if known["is_shared"]:
        advice = "Point 'content' at that folder, and see that it is mounted."
    else:
        advice = (
            "Set 'content' to a connection that every machine reaches, and run `ferrybus move-log` there."
        )
    raise ContentError(
        f"the log's stored content is in {known['place']}, and this process sees another folder as {store.shown}. "
        f"Files stored there would be out of the other nodes' reach. {advice}"
    )


async def _adopt(log: LogStore, store: Labelled) -> Mark:
    """Under a lease, since nodes may start together."""
    while (known := await log.mark(CONTENT_MARK)) is None:
        try:
            async with exclusive_writer(log, CONTENT_MARK) as writer:
                if await log.mark(CONTENT_MARK) is None:
                    await log.append(
                        [], lease=writer.lease, marks={CONTENT_MARK: await label(store, log.log_id)}
                    )
        except LeaseHeld:
            await asyncio.sleep(0.05)
    return known


async def require_unused_by_others(store: SharedContentStore, log_id: str) -> None:
    """Each log would delete the other's copies as unneeded."""
    if any(
        each.startswith(_LABEL) and not each.startswith(f"{_LABEL}{log_id}-") for each in await store.labels()
    ):
        raise ContentError(f"{store.shown} holds the content of another log. Give each log its own folder.")
