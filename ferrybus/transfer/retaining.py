"""Keeping a copy where a delivery rests on inference, so that even a wrong inference loses nothing."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from ferrybus.transfer.context import Run
from ferrybus.transfer.state import Pickup


async def retain_if_needed(run: Run, pickup: Pickup, source_path: str | None) -> None:
    """`source_path` is where the source's bytes are known to be, if anywhere."""
    unproved = [each for each in pickup.deliveries.values() if each.inferred or each.state == "discarded"]
    if pickup.retained or not (unproved or pickup.set_aside):
        return
    content, spool = run.storage.content, run.spool_of(pickup.id)
    copies: list[AsyncGenerator[bytes, None]] = []
    if pickup.spooled and pickup.reading:
        copies.append(content.read(spool, pickup.reading.sha256))
    elif pickup.planned and (pickup.doubted or not pickup.set_aside):
        copies += [content.read(spool, each.planned.sha256) for each in unproved if each.planned]
    elif source_path:
        copies.append(run.source_of(pickup).read(source_path))
    holder, hashes = f"retained/{run.transfer.id}/{pickup.id}", []
    for copy in copies:
        async with aclosing(copy):
            hashes.append(await content.put(holder, copy))
    if hashes:
        message = f"a copy is retained in the state folder, under content/{holder}"
        await run.journal.record(pickup, "file.retained", message, {"holder": holder, "hashes": hashes})
