"""What is in the session's current folder. No path goes into these commands: servers take it for a pattern."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ferrybus.endpoints.base import Entry, Wanted
from ferrybus.endpoints.errors import Denied, EndpointError, Passing, Unsupported
from ferrybus.endpoints.ftp import listings
from ferrybus.endpoints.ftp.data import Refused, transfer
from ferrybus.endpoints.ftp.replies import ABSENT, NOTHING_TO_LIST, by_code
from ferrybus.foundation import clock
from ferrybus.foundation.text import byte_size, printable

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession

LONGEST_LISTING = 32 * 2**20
_DAY = 86400  # more than any time zone explains
_AT_A_TIME = 2000  # files whose replies are held in memory together


class _Incomplete(EndpointError):
    pass


async def read_folder(
    session: "FtpSession", wanted: Wanted = lambda _: True, only: str | None = None
) -> list[Entry]:
    """All entries, or just the one that is named `only`. Only `wanted` ones are worth requests of their own."""
    if "MLSD" not in session.server.unknown:
        try:
            return _chosen(await _by_mlsd(session), only)
        except Unsupported:
            session.server.unknown |= {"MLSD", "MLST"}  # both, so that a listing and a look agree
    entries = _chosen(await _by_list(session, only), only)
    for start in range(0, len(entries), _AT_A_TIME):
        entries[start : start + _AT_A_TIME] = await _completed(
            session, entries[start : start + _AT_A_TIME], wanted
        )
    return entries


async def folder_time(session: "FtpSession") -> int | None:
    """When the folder changed, and never later than the truth. It shows the server's clock, without which a
    file is fetched a second time before it is deleted. vsftpd gives it only in a listing."""
    if not (session.server.is_vsftpd and session.server.newest_ns):
        return None
    try:
        lines = await fetch_lines(session, "LIST", "-a")  # no pattern picks out "." in every build of it
    except (Denied, Unsupported, _Incomplete):
        return None
    # The line has no year. Ours may be ahead of the server's, and so may a file's, but hardly both.
    now = clock.now().timestamp()
    year = time.gmtime(min(now, session.server.newest_ns / 1e9)).tm_year
    for line in lines:
        entry = listings.parse_long(line, str) if line.endswith(" .") else None
        if entry and entry.name == "." and (found := listings.parse_minute(line[:-2], year)):
            return found if found / 1e9 < now + _DAY else None
    return None


async def fetch_lines(session: "FtpSession", verb: str, argument: str = "") -> list[str]:
    if verb != "MLSD" and not session.server.is_vsftpd:
        await session.set_type("A")
    received = bytearray()
    try:
        async with transfer(session, verb, argument) as running:
            while piece := await running.read():
                received += piece
                if len(received) > LONGEST_LISTING:
                    raise _Incomplete(
                        f"the listing is over {byte_size(LONGEST_LISTING)}. Move old files away"
                    )
            reply = await running.finish()
    except Refused as refusal:
        if refusal.reply.says(NOTHING_TO_LIST):
            return []
        if refusal.reply.code == 450 and refusal.reply.says(ABSENT):  # of the argument, and not for a while
            raise Denied(f"the server refused, saying {refusal.reply}") from None
        raise by_code(refusal.reply) from None
    if reply.says("failed to open directory|unable to read"):  # under a code for success
        raise Denied(f"the server could not read the folder: it said {reply}")
    if reply.says("output truncated"):
        raise _Incomplete(f"the server lists only a part of the folder: it said {reply}. Move old files away")
    if b"\n" in received and not received.endswith(b"\n"):
        raise Passing("the listing was cut short")
    return listings.split_lines(received.decode("latin-1"))


def _chosen(entries: Sequence[Entry], only: str | None) -> list[Entry]:
    wanted = (each for each in entries if each.name not in (".", "..") and only in (None, each.name))
    return list({each.name: each for each in wanted}.values())


async def _by_mlsd(session: "FtpSession") -> list[Entry]:
    entries = []
    for line in await fetch_lines(session, "MLSD"):
        if not (entry := listings.parse_facts(line, session.name_of)):
            raise EndpointError(f"the listing has a line that cannot be read: '{printable(line[:200])}'")
        entries.append(entry)
    return entries


async def _by_list(session: "FtpSession", only: str | None) -> list[Entry]:
    pattern = ""
    if only and session.server.is_vsftpd:  # a wider pattern, since a folder's own name would list its content
        pattern = re.split(r"[*?{}\[\]\\]", session.spell(only))[0] + "*"
    try:
        lines = await _with_hidden(session, "LIST", pattern)
    except (Denied, Unsupported):
        return await _by_nlst(session, {})
    parsed = [listings.parse_long(line, session.name_of) for line in lines if not re.match(r"total \d", line)]
    known = {entry.name: entry for entry in parsed if entry}
    # A space in front may be the name's or the column's.
    if all(entry and (session.server.is_vsftpd or entry.name[:1] != " ") for entry in parsed):
        return list(known.values())
    entries = await _by_nlst(session, known)
    if not entries:
        raise EndpointError(f"the listing cannot be read. It begins '{printable(lines[0][:200])}'")
    return entries


async def _by_nlst(session: "FtpSession", known: dict[str, Entry]) -> list[Entry]:
    names = [session.name_of(line.removeprefix("./")) for line in await _with_hidden(session, "NLST", "")]
    folders = [entry for entry in known.values() if entry.kind == "folder" and entry.name[:1] != " "]
    return folders + [known.get(name) or Entry(name) for name in names]  # some leave folders out of NLST


async def _with_hidden(session: "FtpSession", verb: str, pattern: str) -> list[str]:
    """A server that does not know `-a` takes it for a name, and refuses or finds nothing."""
    if session.server.is_vsftpd:
        return await fetch_lines(session, verb, f"-a {pattern}".rstrip())
    try:
        if lines := await fetch_lines(session, verb, "-a"):
            return lines
    except EndpointError as error:
        if isinstance(error, Passing | _Incomplete):
            raise
    return await fetch_lines(session, verb)


async def _completed(session: "FtpSession", entries: list[Entry], wanted: Wanted) -> list[Entry]:
    """Add what LIST and NLST do not tell."""
    files = {
        index: session.spell(listings.shield(entry.name))
        for index, entry in enumerate(entries)
        if entry.kind == "file"
        and "/" not in entry.name
        and not listings.breaks_command(entry.name)
        and wanted(entry)
    }
    unsized = {index: name for index, name in files.items() if entries[index].size is None}
    if unsized:
        await session.set_type("I")
    sizes = await _ask_each(session, "SIZE", unsized)
    times = await _ask_each(session, "MDTM", files)
    for index in files:
        size = listings.parse_size(sizes[index]) if index in sizes else entries[index].size
        modified_ns = listings.parse_time(times.get(index, ""))
        entries[index] = replace(entries[index], size=size, modified_ns=modified_ns)
        session.server.newest_ns = max(session.server.newest_ns, modified_ns or 0)
    return entries


async def _ask_each(session: "FtpSession", verb: str, names: dict[int, str]) -> dict[int, str]:
    """The answers that the server gave. The first question goes alone, in case it does not know the command."""
    answers = {}
    for indexes in (list(names)[:1], list(names)[1:]):
        if verb in session.server.unknown:
            break
        replies = await session.ask_all([(verb, names[index]) for index in indexes])
        for index, reply in zip(indexes, replies, strict=True):
            if reply.code == 213:
                answers[index] = reply.lines[-1]
            elif reply.is_unknown_command:
                session.server.unknown.add(verb)
            elif 400 <= reply.code < 500:  # a time that is missing once would make a kept file look new
                raise by_code(reply)
    return answers
