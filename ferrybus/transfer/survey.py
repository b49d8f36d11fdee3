"""Step 1: which files in the source are new, and which of those are ready."""

import posixpath
import time
from collections import Counter
from dataclasses import dataclass, field

from ferrybus.bus.events import Event
from ferrybus.endpoints import Entry
from ferrybus.foundation.names import folder_of, why_unsafe
from ferrybus.foundation.text import count
from ferrybus.transfer import hidden_names
from ferrybus.transfer.claiming import record_early_claim
from ferrybus.transfer.context import Run
from ferrybus.transfer.leftovers import describe_foreign, story_of
from ferrybus.transfer.listing import Listing, join, list_source, marker_name
from ferrybus.transfer.recognition import Candidate, recognise
from ferrybus.transfer.state import Marker, Pickup, Remembered, fold
from ferrybus.transfer.version import Version


@dataclass
class Survey:
    ready: list[Candidate] = field(default_factory=list)  # in the order in which they go
    waiting: int = 0
    missing: list[str] = field(default_factory=list)  # of `files`
    returned: list[Pickup] = field(default_factory=list)  # delivered, vanished, and now back
    blocked_sessions: set[str] = field(default_factory=set)  # an earlier message of each is unsettled
    problems: list[str] = field(default_factory=list)

    def shared_markers(self) -> list[Candidate]:
        users = Counter(each.marker.path for each in self.ready if each.marker)
        return [each for each in self.ready if each.marker and users[each.marker.path] > 1]


async def survey(run: Run, *, wait: bool = True) -> Survey:
    listing = await _look(run)
    run.listed_at = time.monotonic()
    result = Survey(problems=list(listing.problems.values()))
    result.missing = [path for path in listing.named if listing.entry(path) is None]
    candidates = await recognise(run, listing, await _candidates(run, listing, result), result.returned)
    _sort(run, candidates)
    unreleased = _find_markers(run, listing, candidates)
    restless = await _watch(run, [each for each in candidates if _must_be_watched(each, unreleased)], wait)
    settings = run.transfer.settings
    for each in candidates:
        if each.path not in unreleased and each.path not in restless:
            result.ready.append(each)
        elif settings.on_error == "stop" or (settings.order != "any" and each.path in restless):
            break  # the files after it must not overtake it
    result.waiting = len(candidates) - len(result.ready)
    for paths, why in ((unreleased, "for a marker"), (restless, "to stop changing")):
        if paths:
            run.observer.note(f"{count(len(paths), 'file')} waiting {why}, such as {min(paths)}")
    return result


async def _look(run: Run) -> Listing:
    paths = (pickup.path for pickup in run.journal.ledger.pickups.values())
    claims = [path for path in paths if hidden_names.parse(posixpath.basename(path))]
    return await list_source(run.transfer.source, run.macros, claims)


async def _candidates(run: Run, listing: Listing, result: Survey) -> list[Candidate]:
    source, named = run.transfer.source, set(listing.named)
    selects = source.selector(run.macros)
    candidates: list[Candidate] = []
    foreign: dict[str, list[str]] = {}
    for folder, entry in listing.entries():
        path = join(folder, entry.name)
        hidden = hidden_names.parse(entry.name)
        if hidden and hidden.kind == "claim":
            if run.hidden.is_ours(hidden) and (story := await story_of(run, hidden.pickup)):
                candidates += await _stray_claim(run, hidden, story, path, entry, result)
            elif hidden.log != run.hidden.log or run.hidden.is_ours(hidden):
                foreign.setdefault(folder, []).append(entry.name)
        elif entry.kind != "folder" and (path in named if named else selects(entry.name)):
            if entry.kind == "file":
                name = join(listing.subfolders[folder] or ".", entry.name)
                candidates.append(Candidate(name, path, entry, refusal=why_unsafe(entry.name)))
            else:
                run.observer.note(f"{path} is passed over: it is a link or a special file")
        elif path in named:
            result.problems.append(f"{source.connection.show(path)} is in 'files', but is a folder.")
    for folder, names in foreign.items():
        run.observer.note(describe_foreign(source.connection, folder, names))
    return candidates


async def _stray_claim(
    run: Run, name: hidden_names.HiddenName, story: list[Event], path: str, entry: Entry, result: Survey
) -> list[Candidate]:
    """A claim that no attempt owns is a source file: a newer file that a claim caught by its name."""
    owner, early = (
        run.journal.ledger.pickups.get(name.pickup),
        name.attempt.startswith(hidden_names.EARLY_CLAIM),
    )
    if owner and not owner.needs_source:
        if owner.vanished:
            result.returned.append(owner)
        return []
    if owner and early and not hidden_names.parse(posixpath.basename(owner.path)):
        await record_early_claim(run, owner, path, entry)
    claimed = next(
        (e for e in story if e.type == "file.claimed" and e.data["claim"].endswith(entry.name)), None
    )
    # If the log has this very claim as checked, it is the sent file: the server forgot that it was removed.
    sent = fold([event for event in story if event.position <= claimed.position]) if claimed else None
    return [Candidate(story[0].data["source_name"], path, entry, stray=True, sent_as=sent)]


def _sort(run: Run, candidates: list[Candidate]) -> None:
    order, named = run.transfer.settings.order, run.transfer.source.settings.files
    if order != "any" or not named:
        candidates.sort(key=lambda each: (each.name, not each.stray))
    if order in ("oldest", "newest"):
        candidates.sort(key=lambda each: each.entry.modified_ns or 0, reverse=order == "newest")


def _find_markers(run: Run, listing: Listing, candidates: list[Candidate]) -> set[str]:
    """Give each candidate its marker, and return the paths that still lack one."""
    pattern = run.transfer.source.settings.marker
    if pattern is None:
        return set()
    any_case = {(folder, entry.name.casefold()): entry for folder, entry in listing.entries()}
    unreleased = set()
    for each in candidates:
        if each.pickup:  # it was released when it was found, and the marker may have gone with another file
            each.marker = each.pickup.marker
        elif not each.refusal:
            folder, file_name = folder_of(each.path), posixpath.basename(each.name)
            name = marker_name(pattern, file_name, run.macros)
            entry = listing.entry(join(folder, name)) or any_case.get((folder, name.casefold()))
            # A claim needs no marker, but takes one along that no file under its old name is waiting for.
            if entry and entry.kind == "file" and not (each.stray and listing.entry(join(folder, file_name))):
                each.marker = Marker(join(folder, entry.name), Version.of(entry))
            elif not each.stray:
                unreleased.add(each.path)
    return unreleased


def _must_be_watched(candidate: Candidate, unreleased: set[str]) -> bool:
    if candidate.pickup or candidate.refusal or candidate.path in unreleased:
        return False
    if candidate.marker is None or candidate.stray:
        return True
    # A marker that released an earlier version says nothing of this one.
    earlier = candidate.replaces
    used = (
        earlier.marker
        if isinstance(earlier, Remembered)
        else earlier and earlier.marker and earlier.marker.version
    )
    return used == candidate.marker.version


async def _watch(run: Run, candidates: list[Candidate], wait: bool) -> set[str]:
    """The paths that changed between two looks. Only our own clock is used, so the server's may be wrong."""
    quiet_for = run.transfer.source.settings.quiet_for
    if not (candidates and quiet_for and wait):
        return set()
    if quiet_for >= 1:
        run.observer.note(
            f"waiting {quiet_for:g} s to see that {count(len(candidates), 'file')} will not change"
        )
    await run.pause_until_listed_for(quiet_for)
    again = await _look(run)
    return {each.path for each in candidates if again.entry(each.path) != each.entry}
