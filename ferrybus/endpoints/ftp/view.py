"""Finding out what is there. A refusal alone never shows that a path is absent."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ferrybus.endpoints.base import Entry, Wanted
from ferrybus.endpoints.errors import Denied, EndpointError, Missing, Passing, Unsupported
from ferrybus.endpoints.ftp.contents import folder_time, read_folder
from ferrybus.endpoints.ftp.listings import breaks_command, parse_facts, parse_size, parse_time
from ferrybus.endpoints.ftp.replies import ABSENT, DENIED, Reply, by_code
from ferrybus.foundation.names import folder_of

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession

_MOST_FOLDERS = 10_000


class View:
    def __init__(self) -> None:
        self._answering: set[str] = set()
        """Folders in which the server has answered a question about a file, so that its "no" means something."""

    async def list(self, session: "FtpSession", folder: str, wanted: Wanted) -> Sequence[Entry]:
        await self._enter(session, folder)
        entries = await read_folder(session, wanted)
        # NLST does not mark folders. They have no size, and can be entered.
        for index, entry in enumerate(entries if "MLSD" in session.server.unknown else ()):
            if wanted(entry):
                entries[index] = await self._with_kind(session, folder, entry)
        return entries

    async def stat(self, session: "FtpSession", path: str) -> Entry:
        path = posixpath.normpath(path)
        folder, name = folder_of(path), posixpath.basename(path)
        if isinstance(answer := await self._ask_about(session, path), Entry):
            return answer
        if "MLST" in session.server.unknown or name in ("", ".", ".."):
            if not (refusal := await session.enter(path)):
                return Entry(name, modified_ns=await folder_time(session), kind="folder")
            if name in ("", ".", ".."):
                raise by_code(refusal)
        elif name.startswith(".") and (entry := _measured(name, *await self._ask_size(session, path))):
            return entry  # ProFTPD's HideFiles keeps it out of MLST and of listings only
        plainly_absent = folder in self._answering and answer.says(ABSENT)
        # Hidden names are worth a listing: some servers deny them all, and deliveries hang on them.
        if plainly_absent and not name.startswith("."):
            raise Missing("no such file or folder")
        try:
            found = await self._look_up(session, path)
        except (Denied, Unsupported) as error:
            if not plainly_absent:
                raise Denied(f"the server said {answer}, and its folder cannot be listed: {error}") from None
            found = None
        if found is None:
            raise Missing("no such file or folder")
        return found

    async def size(self, session: "FtpSession", path: str) -> int | None:
        """If one question gives it."""
        answer = await self._ask_about(session, path, timed=False)
        return answer.size if isinstance(answer, Entry) else None

    async def is_taken(self, session: "FtpSession", path: str) -> bool:
        """The look before STOR or RNTO, which would replace. An account that cannot look goes ahead."""
        if isinstance(answer := await self._ask_about(session, path, timed=False), Entry):
            return True
        if self.shows_free(path, answer):
            return False
        with suppress(Missing, Denied, Unsupported):
            return await self._look_up(session, path) is not None
        return False

    def shows_free(self, path: str, answer: Reply) -> bool:
        """For the reply to SIZE or MLST."""
        return folder_of(path) in self._answering and answer.code == 550 and not answer.says(DENIED)

    async def learn_from(self, session: "FtpSession", path: str) -> None:
        """Ask about a file that is known to be there, so that later looks in its folder need no listing."""
        if folder_of(path) not in self._answering:
            with suppress(EndpointError):
                await self.size(session, path)

    async def why_refused(self, session: "FtpSession", reply: Reply, path: str) -> EndpointError:
        """For a command that needs `path` to exist. Servers differ in their code for one that does not."""
        try:
            await self.stat(session, path)
        except Missing as absence:
            return absence
        except EndpointError:
            pass
        return by_code(reply)

    async def _ask_about(self, session: "FtpSession", path: str, *, timed: bool = True) -> Entry | Reply:
        name, unknown = posixpath.basename(path), session.server.unknown
        if "MLST" not in unknown:
            reply = await session.ask("MLST", await session.place(path))
            facts = (parse_facts(line.lstrip(), str) for line in reply.lines[1:] if reply.ok)
            entry = next((replace(each, name=name) for each in facts if each), None)
        else:
            reply, *times = await self._ask_size(session, path, timed=timed)
            entry = _measured(name, reply, *times)
        if entry and entry.kind == "file":
            self._note_answer(path)
        if not entry and reply.code // 100 == 4 and not reply.says(ABSENT):
            raise Passing(f"the server said {reply}")
        return entry or reply

    async def _ask_size(self, session: "FtpSession", path: str, *, timed: bool = True) -> Sequence[Reply]:
        argument = await session.place(path)
        await session.set_type("I")  # in ASCII mode SIZE is refused, or counts other bytes
        verbs = ["SIZE", "MDTM"] if timed and "MDTM" not in session.server.unknown else ["SIZE"]
        return await session.ask_all([(verb, argument) for verb in verbs])

    def from_size_and_time(self, path: str, size: Reply, time: Reply) -> Entry | None:
        """For replies to SIZE and MDTM that the caller has. None if they leave the matter to `stat`."""
        path = posixpath.normpath(path)
        if entry := _measured(posixpath.basename(path), size, time):
            self._note_answer(path)
        return entry

    def _note_answer(self, path: str) -> None:
        if len(self._answering) >= _MOST_FOLDERS and folder_of(path) not in self._answering:
            self._answering.clear()  # it costs each folder still in use one more listing
        self._answering.add(folder_of(path))

    async def _look_up(self, session: "FtpSession", path: str) -> Entry | None:
        await self._enter(session, folder_of(path))
        for entry in await read_folder(session, only=posixpath.basename(path)):
            return await self._with_kind(session, folder_of(path), entry)
        return None

    async def _enter(self, session: "FtpSession", folder: str) -> None:
        folder = posixpath.normpath(folder)
        if not (refusal := await session.enter(folder)):
            return
        if posixpath.basename(folder) not in ("", ".."):
            entry = await self._look_up(session, folder)
            if entry is None:
                raise Missing("no such file or folder")
            if entry.kind == "file" and entry.size is not None:
                raise EndpointError(f"{folder} is a file, not a folder")
        raise by_code(refusal)

    async def _with_kind(self, session: "FtpSession", folder: str, entry: Entry) -> Entry:
        if entry.kind != "file" or entry.size is not None or "/" in entry.name or breaks_command(entry.name):
            return entry
        is_folder = not await session.enter(posixpath.join(folder, entry.name))
        return Entry(entry.name, kind="folder") if is_folder else entry


def _measured(name: str, sized: Reply, timed: Reply | None = None) -> Entry | None:
    if sized.code != 213 or (size := parse_size(sized.lines[-1])) is None:
        return None
    if timed and timed.code // 100 == 4:
        raise by_code(timed)
    return Entry(name, size, parse_time(timed.lines[-1]) if timed and timed.ok else None)
