"""A claim of this transfer that a listing shows. Unless a pickup is at work on it, it is sent or reported."""

import posixpath
from contextlib import suppress

from ferrybus.bus.event_types import FileEvent
from ferrybus.endpoints import Denied, Entry, Missing
from ferrybus.transfer import hidden_names
from ferrybus.transfer.context import Run
from ferrybus.transfer.destination.leftovers import story_of
from ferrybus.transfer.hidden_names import HiddenName
from ferrybus.transfer.record.disposal_events import file_claiming
from ferrybus.transfer.record.fold import fold
from ferrybus.transfer.record.state import Pickup, Remembered
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.claiming import record_early_claim
from ferrybus.transfer.source.rechecks import partial_hold
from ferrybus.transfer.source.recognition import Candidate

_UNKNOWN = "it lies under a claim's name that the log cannot account for, and may have been sent"


async def stray_claim(
    run: Run, name: HiddenName, subfolder: str, path: str, entry: Entry, returned: list[Pickup]
) -> list[Candidate]:
    """Most often it is a newer file that a claim caught by its name."""
    ledger, early = run.journal.ledger, name.attempt.startswith(hidden_names.EARLY_CLAIM)
    owner, remembered = ledger.pickups.get(name.pickup), ledger.remembered.get(name.pickup)
    if remembered and remembered.path == path and remembered.recheck:
        return []
    if owner and not owner.needs_source:
        # Each name is on record before it is used, so only a restored log lacks one. Step 6 must look there too.
        on_record = early or name.attempt in (hidden_names.FIRST_CLAIM, *owner.claim_attempts)
        if owner.complete and not on_record:
            await run.journal.commit(file_claiming(owner, name.attempt, None))
        if owner.vanished:
            returned.append(owner)
        return []
    if owner and early and not hidden_names.parse(posixpath.basename(owner.path)):
        await record_early_claim(run, owner, path, entry)
    known: list[Pickup | Remembered] = [*ledger.pickups.values(), *ledger.remembered.values()]
    for file in known:
        if file.path == path and (isinstance(file, Pickup) or file.version.looks_like(Version.of(entry))):
            return [Candidate(file.name, path, entry, stray=True)]
    story = await story_of(run, name.pickup)
    source_name = (
        story[0].data["source_name"] if story else posixpath.join(subfolder, name.label or entry.name)
    )
    candidate = Candidate(source_name, path, entry, stray=True)
    claimed = next(
        (e for e in story if e.type == FileEvent.CLAIMED and e.data["claim"].endswith(entry.name)), None
    )
    if claimed:  # the log has this very claim as checked, so the server forgot that it was removed
        sent = fold([event for event in story if event.position <= claimed.position])
        assert isinstance(sent, Pickup)
        with suppress(Missing, Denied):
            if sent.reading and await run.transfer.source.connection.sha256(path) != sent.reading.sha256:
                candidate.holds = partial_hold(sent.id, sent.reading.size, "went" if sent.has_gone else None)
        candidate.sent_as = None if candidate.holds else sent
    elif (
        owner
        or not story
        or story[0].effect == "snapshot"
        or any(e.type == FileEvent.SET_ASIDE for e in story)
    ):
        # The log was restored or cleaned since the claim, or a person ended the story before the claim was in it.
        candidate.holds = {"unknown": _UNKNOWN}
    return [candidate]
