"""What an account may do with its folders, whatever the protocol. Each change is durable before it returns."""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ferrybus.bus.event_types import MailboxEvent
from ferrybus.bus.events import Event, new_event_id
from ferrybus.bus.store import LogError, LogStore
from ferrybus.config.sections.mailboxes import AccountSettings
from ferrybus.foundation import disk
from ferrybus.foundation.errors import describe
from ferrybus.foundation.grouping import Grouper, side_by_side
from ferrybus.foundation.names import folder_of, name_of, shorten
from ferrybus.foundation.threads import WORTH_A_THREAD, in_thread
from ferrybus.service.accounts.throttle import Allowance
from ferrybus.service.mailboxes.downloads import Downloads
from ferrybus.service.mailboxes.folders import DRAFT_PREFIX, WITHDRAWN_PREFIX, Folders, Place, Refused
from ferrybus.service.mailboxes.interruptions import SecondTries
from ferrybus.service.mailboxes.records import Visitor, as_upload, file_event, retract, uploaded
from ferrybus.service.mailboxes.room import LEAST_SIZE, Room
from ferrybus.service.mailboxes.syncing import Syncer
from ferrybus.service.mailboxes.uploads import Upload

_FRESH_SECONDS = 3.0  # in which a client looks at its upload, or takes it back after an error of its own
_MADE = "mailbox/folder/"


class _Fresh(NamedTuple):
    until: float
    status: os.stat_result


class Mailbox:
    def __init__(self, name: str, settings: AccountSettings, log: LogStore) -> None:
        self.name, self.settings, self._log = name, settings, log
        self.folders = Folders(settings.folders)
        self.room = Room(self.folders, settings.quota)
        self._record = Grouper[Event, None](log.append).submit
        self.downloads = Downloads(self._record)
        self.open_handles = 0  # on all of its SFTP channels
        self._uploads: dict[str, Upload] = {}  # by path
        self._second_tries = SecondTries()
        self._changing: set[str] = set()  # paths that are about to be given or to go
        self._fresh: dict[str, _Fresh] = {}
        self._sync = Syncer()
        self._complaints = Allowance(20, 60)
        self._disk_fault = ""

    async def prepare(self) -> None:
        """Before the first login: makes new folders, and clears away what a killed service has left."""
        for root in self.folders.roots.values():
            mark = _MADE + hashlib.sha256(os.fsencode(root)).hexdigest()
            # One that has gone since it was made may be on a share that is not mounted.
            if await self._log.mark(mark) is None:
                disk.make_folders(root)
                await self._log.append([], marks={mark: {}})
        if incoming := self.settings.incoming:
            with os.scandir(incoming) as entries:
                drafts = [each for each in entries if each.name.startswith(DRAFT_PREFIX)]
            for draft in drafts:
                await retract(self._log, draft.name.removeprefix(DRAFT_PREFIX))
                os.unlink(draft.path)

    def troubles(self) -> dict[str, str]:
        """By their kinds."""
        found = dict(self.room.troubles()) if "in" in self.folders.roots else {}
        if self._disk_fault:
            found["disk"] = f"the last upload could not be stored: {self._disk_fault}"
        for root in self.folders.roots.values():
            if not os.path.isdir(root):
                found["folder"] = f"its folder {root} is gone. Mount it, or make it again."
        return found

    def status(self, place: Place) -> os.stat_result:
        """Clients check an upload after closing it, when a quick transfer may have taken it already."""
        try:
            return self.folders.status(place)
        except FileNotFoundError:
            if fresh := self._still_fresh(place):
                return fresh.status
            raise

    def begin(self, place: Place, visitor: Visitor, size: int | None = None) -> Upload:
        if place.side != "in" or place.is_fixed:
            raise Refused(errno.EACCES, "files can be uploaded only into /in")
        if not os.path.isdir(folder_of(place.local)):
            raise Refused(errno.ENOENT, "no such folder")
        self._require_free(place, may_replace=place.is_temporary or _is_empty(place))
        try:
            upload = Upload(self.folders.roots["in"], place, visitor, self.room, size)
        except OSError as error:
            self._note_fault(error)
            raise
        if earlier := self._uploads.get(place.path):  # its connection may be dead, and we do not know it yet
            earlier.fault = Refused(errno.EBUSY, "another upload of this name has begun")
        self._uploads[place.path] = upload
        self._fresh.pop(place.path, None)
        return upload

    async def finish(self, upload: Upload, *, seems_interrupted: bool = False) -> str:
        """Gives its SHA-256. If this raises, the client must not be told that the upload has arrived."""
        place, size, may_be_recorded = upload.place, upload.written.end, False
        try:
            upload.require_whole()
            may_replace = place.is_temporary or (size > 0 and _is_empty(place))
            self._require_free(place, may_replace=may_replace)
            with self._reserved(place):
                sha256 = await upload.written.sha256(upload.descriptor)
                if seems_interrupted:
                    self._second_tries.require(sha256)
                acts: list[Awaitable[None]] = [self._sync.run(upload.sync, size)]
                if may_be_recorded := not place.is_temporary:  # which is only an upload once it is renamed
                    acts.append(
                        self._record(as_upload(uploaded(place, upload.visitor, size, sha256), upload.id))
                    )
                await side_by_side(acts)
                status = os.fstat(upload.descriptor)
                rename = os.rename if may_replace else disk.rename_without_replacing
                rename(upload.draft, place.local)
        except BaseException as error:
            if may_be_recorded:
                with suppress(LogError):  # then the draft stays, and the next start does this
                    await retract(self._log, upload.id)
                    may_be_recorded = False
            if (
                place.is_temporary
                and self._uploads.get(place.path) is upload
                and place.path not in self._changing
            ):
                with suppress(OSError):  # or a client that ignores our refusal would rename an earlier part
                    os.unlink(place.local)
            self._forget(upload, keep_draft=may_be_recorded)
            await self._complain(upload, error)
            raise
        self._forget(upload, keep_draft=True)
        self.room.note_stored(max(size, LEAST_SIZE))
        self._note_fresh(place, status)
        try:
            await self._sync.folder(folder_of(place.local))
        except OSError as error:
            self._note_fault(error)
            raise
        self._disk_fault = ""
        return sha256

    async def abandon(self, upload: Upload, why: str) -> None:
        self._forget(upload, keep_draft=False)
        await self._complain(upload, upload.fault or Refused(errno.ECONNABORTED, why))

    async def rename(self, old: Place, new: Place, visitor: Visitor) -> None:
        """Never replaces a finished file, even if the client asks for that."""
        if old.side != new.side or old.is_fixed or new.is_fixed:
            raise Refused(errno.EACCES, "a file can be renamed only within /in or within /out")
        if not stat.S_ISREG((status := os.lstat(old.local)).st_mode):
            raise Refused(errno.EACCES, "a folder cannot be renamed")
        is_upload = old.side == "in"
        if is_upload and new.is_temporary and not old.is_temporary:
            raise Refused(errno.EACCES, "a finished upload cannot get a temporary name")
        if not os.path.isdir(folder_of(new.local)):
            raise Refused(errno.ENOENT, "no such folder")
        self._require_free(new, may_replace=False)
        with self._reserved(old), self._reserved(new):
            if is_upload and not new.is_temporary:
                await self._record(await _renaming(old, new, status, visitor))
            disk.rename_without_replacing(old.local, new.local)
        self._fresh.pop(old.path, None)
        if is_upload:
            self._note_fresh(new, status)
        await side_by_side(map(self._sync.folder, {folder_of(old.local), folder_of(new.local)}))

    async def remove(self, place: Place, visitor: Visitor) -> None:
        """A client deletes a finished upload after an error of its own, or to overwrite it. We cannot tell which.

        So it may only do so at once, and the file is set aside for a person to judge.
        """
        if place.is_fixed:
            raise Refused(errno.EACCES, "this is a folder")
        status = os.lstat(place.local)
        is_finished = place.side == "in" and not place.is_temporary
        if is_finished and not self._still_fresh(place):
            raise Refused(errno.EACCES, "this upload has been received, and cannot be deleted or replaced")
        with self._reserved(place):
            aside = _withdrawn(place) if is_finished and status.st_size else None
            if is_finished:
                message, data = f"taken back by {visitor}", {"size": status.st_size, "kept_as": aside}
                await self._record(file_event(MailboxEvent.REMOVED, place, visitor, message, data))
            os.rename(place.local, aside) if aside else os.unlink(place.local)
        self._fresh.pop(place.path, None)
        await self._sync.folder(folder_of(place.local))

    async def make_folder(self, place: Place) -> None:
        if place.is_fixed or os.path.lexists(place.local):
            raise Refused(errno.EEXIST, "this exists already")
        self._require_subfolders(place)
        if place.side != "in" or place.is_temporary:
            raise Refused(
                errno.EACCES, "a folder must be in /in, and have a name that is not hidden or temporary"
            )
        self.room.take(LEAST_SIZE)
        self.room.give_back(LEAST_SIZE)
        os.mkdir(place.local)
        self.room.note_stored(LEAST_SIZE)
        await self._sync.folder(folder_of(place.local))

    def remove_folder(self, place: Place) -> None:
        self._require_subfolders(place)
        os.rmdir(place.local)

    def set_time(self, place: Place, modified: int | None) -> None:
        """Not of a finished file, which a transfer would then take for a changed one."""
        self.status(place)
        if modified is not None and place.side == "in" and place.is_temporary:
            os.utime(place.local, (modified, modified))

    def _require_subfolders(self, place: Place) -> None:
        if place.is_fixed or place.side != "in" or not self.settings.subfolders:
            raise Refused(errno.EACCES, "this account cannot make or remove folders here")

    def _require_free(self, place: Place, *, may_replace: bool) -> None:
        if os.path.lexists(place.local) and (not may_replace or os.path.isdir(place.local)):
            raise Refused(errno.EEXIST, "a file of this name is still waiting to be taken")

    @contextmanager
    def _reserved(self, place: Place) -> Iterator[None]:
        """So that no other session makes an event untrue between its commit and the act."""
        if place.path in self._changing:
            raise Refused(errno.EBUSY, "another session is changing this file")
        self._changing.add(place.path)
        try:
            yield
        finally:
            self._changing.remove(place.path)

    def _note_fault(self, error: OSError) -> None:
        if not isinstance(error, Refused | FileExistsError | FileNotFoundError):
            self._disk_fault = describe(error)

    def _forget(self, upload: Upload, *, keep_draft: bool) -> None:
        upload.close(keep_draft=keep_draft)
        if self._uploads.get(upload.place.path) is upload:
            del self._uploads[upload.place.path]

    def _note_fresh(self, place: Place, status: os.stat_result) -> None:
        now = time.monotonic()
        self._fresh.pop(place.path, None)
        while self._fresh and self._fresh[oldest := next(iter(self._fresh))].until < now:
            del self._fresh[oldest]
        if not place.is_temporary:
            self._fresh[place.path] = _Fresh(now + _FRESH_SECONDS, status)

    def _still_fresh(self, place: Place) -> _Fresh | None:
        fresh = self._fresh.get(place.path)
        return fresh if fresh and fresh.until > time.monotonic() else None

    async def _complain(self, upload: Upload, error: BaseException) -> None:
        if not isinstance(error, OSError):
            return
        self._note_fault(error)
        if not self._complaints.wait(""):  # or a client in a loop would fill the log
            self._complaints.take("")
            message = f"an upload by {upload.visitor} was discarded: {error.strerror}"
            event = file_event(MailboxEvent.DISCARDED, upload.place, upload.visitor, message, {})
            with suppress(LogError):
                await self._record(event)


def _is_empty(place: Place) -> bool:
    """Such a file may be all that an interrupted client has left, and must not keep the whole one out."""
    try:
        return os.lstat(place.local).st_size == 0
    except FileNotFoundError:
        return False


def _withdrawn(place: Place) -> str:
    return f"{folder_of(place.local)}/{WITHDRAWN_PREFIX}{new_event_id()}-{shorten(name_of(place.path), 200)}"


async def _renaming(old: Place, new: Place, status: os.stat_result, visitor: Visitor) -> Event:
    if not old.is_temporary:
        message = f"renamed from {name_of(old.path)} by {visitor}"
        return file_event(MailboxEvent.RENAMED, new, visitor, message, {"former_path": old.local})
    digest = partial(_file_sha256, old.local)
    sha256 = await in_thread(digest) if status.st_size > WORTH_A_THREAD else digest()
    # The same id if the client repeats the rename, after a kill between the commit and the act.
    same = hashlib.sha256(os.fsencode(f"{old.local} {new.local} {status.st_ino} {status.st_ctime_ns}"))
    return replace(uploaded(new, visitor, status.st_size, sha256), id=same.hexdigest()[:32])


def _file_sha256(path: str) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
