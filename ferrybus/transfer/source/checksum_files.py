"""The checksum file or signature beside a source file. It goes on record with the file, so it is read once."""

import posixpath
from collections.abc import Sequence
from contextlib import aclosing

from ferrybus.endpoints import Denied, Entry, Missing
from ferrybus.foundation.names import folder_of
from ferrybus.processing_steps.base import Checksum
from ferrybus.processing_steps.checksums import checksum_for, signature_in
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.state import Marker, Remembered
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.listing import Listing, join, marker_name
from ferrybus.transfer.source.recognition import Candidate

_LARGEST = 2**20


def checksum_kind(run: Run) -> str:
    return next((step.checksum_kind for _, step in run.transfer.steps if step.checksum_file), "checksum")


def find_checksum_files(
    run: Run, listing: Listing, candidates: Sequence[Candidate]
) -> tuple[dict[str, Candidate], list[Candidate]]:
    """The checksum files that are yet to be read, by their file's path; and the files that lack one."""
    source = run.transfer.source
    assert source.checksum_file
    any_case = {join(folder, entry.name).casefold(): entry for folder, entry in listing.entries()}
    unread, lacking = {}, []
    for each in candidates:
        name, folder = posixpath.basename(each.name), folder_of(each.path)
        if each.refusal or each.sent_as or source.skips_steps(name, run.macros):
            continue
        path = join(folder, marker_name(source.checksum_file, name, run.macros))
        entry = listing.entry(path) or any_case.get(path.casefold())
        earlier = each.released_before
        if (
            earlier
            and earlier.checksum_file
            and (not entry or Version.of(entry) == earlier.checksum_file.version)
        ):
            each.checksum_file, each.checksum = earlier.checksum_file, earlier.checksum
        elif entry and entry.kind == "file" and entry.size != 0 and not _is_spent(each, entry):
            unread[each.path] = Candidate(entry.name, join(folder, entry.name), entry)
        else:
            lacking.append(each)
    return unread, lacking


async def read_checksum_file(run: Run, candidate: Candidate, beside: Candidate) -> bool:
    """False if it is not there after all."""
    try:
        content = await read_small(run, beside, _LARGEST)
    except Missing:
        return False
    except Denied as refusal:
        await run.report("folder.failed", str(refusal), "error", error=str(refusal))
        return False
    if content is None:
        candidate.checksum = Checksum(
            beside.name, "", f"is over 1 MiB, so it is no {checksum_kind(run)} file"
        )
    elif content and checksum_kind(run) == "signature":
        candidate.checksum = signature_in(beside.name, content)
    elif content:
        candidate.checksum = checksum_for(posixpath.basename(candidate.name), beside.name, content)
    else:
        return False
    candidate.checksum_file = Marker(beside.path, Version.of(beside.entry))
    if candidate.pickup:  # the sender has corrected it, so the file starts over
        candidate.pickup, candidate.replaces = None, candidate.pickup
    return True


async def read_small(run: Run, file: Candidate, limit: int) -> bytes | None:
    """None if it is larger than that."""
    if (file.entry.size or 0) > limit:
        return None
    content = bytearray()
    async with aclosing(run.transfer.source.connection.read(file.path, size=file.entry.size)) as chunks:
        async for chunk in chunks:
            content += chunk
            if len(content) > limit:
                return None
    return bytes(content)


def _is_spent(candidate: Candidate, entry: Entry) -> bool:
    """It was kept along with an older version of the file, and says nothing of this one."""
    return isinstance(candidate.replaces, Remembered) and candidate.replaces.checksum_file == Version.of(
        entry
    )
