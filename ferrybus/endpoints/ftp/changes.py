"""Commands that change a folder, and looks that tell why one was refused."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from ferrybus.endpoints.errors import Denied, EndpointError, Exists, Missing, Passing, Unsupported
from ferrybus.endpoints.ftp.replies import Reply, by_code
from ferrybus.endpoints.ftp.together import spelt
from ferrybus.endpoints.ftp.view import View
from ferrybus.foundation.names import folder_of

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession


async def rename(session: "FtpSession", view: View, source: str, target: str, *, replace: bool) -> None:
    if not replace:
        await require_free(session, view, target)
    await move(session, view, source, target, replace=replace)


async def require_free(session: "FtpSession", view: View, path: str) -> None:
    if await view.is_taken(session, path):
        raise Exists("the name is taken")


async def move(
    session: "FtpSession",
    view: View,
    source: str,
    target: str,
    *,
    replace: bool,
    then_look_at: str | None = None,
) -> bool:
    """The rename itself. Returns whether its last command has shown `then_look_at` to be free, on vsftpd."""
    old, new = await session.place(source), await session.place(target)
    # vsftpd takes both at once, and refuses the second if it has refused the first.
    commands = [("RNFR", old), ("RNTO", new)]
    commands += await spelt(session, (("SIZE", then_look_at),)) if then_look_at else []
    replies = await session.ask_all(commands if session.server.is_vsftpd else commands[:1])
    if replies[0].code == 350 and len(replies) == 1:
        replies.append(await session.ask(*commands[1]))
    await require_renamed(session, view, replies, source, target, replace=replace)
    if then_look_at and replies[2:] and view.shows_free(then_look_at, replies[2]):
        return True
    await view.learn_from(session, target)
    return False


def is_renamed(replies: Sequence[Reply]) -> bool:
    return replies[0].code == 350 and replies[1].ok


async def require_renamed(
    session: "FtpSession", view: View, replies: Sequence[Reply], source: str, target: str, *, replace: bool
) -> None:
    """By the replies to RNFR and RNTO."""
    if replies[0].code != 350:
        raise await view.why_refused(session, replies[0], source)
    if not is_renamed(replies):
        raise await _why_not_renamed(session, view, replies[1], source, target, replace)


async def _why_not_renamed(
    session: "FtpSession", view: View, reply: Reply, source: str, target: str, replace: bool
) -> EndpointError:
    if isinstance(error := await view.why_refused(session, reply, source), Missing):
        return error
    with suppress(Missing, Denied):
        existing = await view.stat(session, target)
        if not replace or existing.kind == "folder":
            return Exists("the name is taken")
        if not isinstance(error, Passing):  # as on Windows
            return Unsupported(f"the server does not rename over a file: it said {reply}")
    return await view.why_refused(session, reply, folder_of(target))


async def remove(session: "FtpSession", view: View, path: str) -> None:
    if not (reply := await session.ask("DELE", await session.place(path))).ok:
        raise await view.why_refused(session, reply, path)


async def make_folder(session: "FtpSession", path: str) -> None:
    path = posixpath.normpath(path)
    if not (refusal := await session.enter(path)):
        return
    if folder_of(path) == path:
        raise by_code(refusal)
    with suppress(Denied):  # an account may be let into a folder, but not into its parent
        await make_folder(session, folder_of(path))
    reply = await session.ask("MKD", await session.place(path))
    if not reply.ok and await session.enter(path):  # someone else may just have made it
        raise by_code(reply)


async def set_modified(session: "FtpSession", view: View, path: str, modified_ns: int) -> None:
    if "MFMT" not in session.server.features and not session.server.is_vsftpd:
        raise Unsupported("the server cannot set times")
    moment = datetime.fromtimestamp(modified_ns // 10**9, UTC).strftime("%Y%m%d%H%M%S")
    verb = "MFMT" if "MFMT" in session.server.features else "MDTM"
    if not (reply := await session.ask(verb, f"{moment} {await session.place(path)}")).ok:
        raise await view.why_refused(session, reply, path)
