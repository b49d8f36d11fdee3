"""Why the server refused. It often says only "Failure", so finding the cause takes a look afterwards."""

import posixpath

import asyncssh
from asyncssh import SFTPError

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import Denied, EndpointError, Exists, Missing, NoSpace, Unsupported
from ferrybus.endpoints.sftp.connect import reason_of
from ferrybus.endpoints.sftp.refusals import DENIED, NO_SUCH, by_code, is_vague
from ferrybus.endpoints.sftp.streams import SyncFailed
from ferrybus.endpoints.sftp.view import View
from ferrybus.foundation.text import printable

NOT_A_FILE = "it is not a regular file"
_NEARLY_FULL = 2**20  # a write can fail while a few blocks are still free


async def why_not_opened(view: View, error: SFTPError, path: str, *, writing: bool = False) -> EndpointError:
    if not (is_vague(error) or isinstance(error, NO_SUCH)):
        return by_code(error)
    # OpenSSH also says "no such file" of a link that leads nowhere, and others of what they hide.
    found = await view.look(path)
    if found and found.kind != "file":
        return EndpointError(NOT_A_FILE)
    if found and isinstance(error, NO_SUCH) and not view.session.openssh:  # on OpenSSH it has only just come
        return EndpointError("the file is there, but the server would not open it")
    if writing:
        return await why_not_stored(view, error, path)
    return Missing("no such file") if is_vague(error) and await view.is_absent(path) else by_code(error)


async def why_not_stored(view: View, error: SFTPError, path: str) -> EndpointError:
    folder = posixpath.dirname(path) or "."
    if (is_vague(error) or isinstance(error, NO_SUCH)) and await view.is_absent(folder):
        return Missing(f"there is no folder {printable(folder)}")
    if not is_vague(error):
        return by_code(error)
    return await lack_of_space(view, path) or EndpointError(
        f"{by_code(error)}. The account's quota may be full, or it may need 'max_open_files'."
    )


async def why_not_renamed(
    view: View, error: SFTPError, source: str, target: str, replace: bool
) -> EndpointError:
    if not (is_vague(error) or isinstance(error, NO_SUCH)):
        return by_code(error)
    if await view.is_absent(source):
        return Missing("no such file")
    if not replace and is_vague(error) and (taken := await why_taken(view, error, target)):
        return taken
    if replace and (found := await view.look(target)) and found.kind == "folder":
        return EndpointError("a folder has that name")
    folder = posixpath.dirname(target) or "."
    if await view.is_absent(folder):
        return Missing(f"there is no folder {printable(folder)}")
    if isinstance(error, NO_SUCH):
        # OpenSSH means either that the target's folder is a file, or that the source has only just come.
        obstacle = await view.look(folder if view.session.openssh else source)
        if obstacle and obstacle.kind == "file":
            return EndpointError(f"the file is there, but the server cannot move it to {printable(folder)}")
        return by_code(error)
    if full := await lack_of_space(view, target):
        return full
    if posixpath.dirname(source) != posixpath.dirname(target):
        return Unsupported(f"{by_code(error)}. The two folders may be on different file systems.")
    return by_code(error)


async def why_taken(view: View, error: SFTPError, path: str) -> EndpointError | None:
    found = await view.presence(path)
    if isinstance(found, Denied):
        return EndpointError(f"{by_code(error)}. The name may be taken, but the account may not look.")
    return Exists("the name is taken") if isinstance(found, Entry) else None


async def lack_of_space(view: View, path: str) -> EndpointError | None:
    try:
        folder = view.encode(posixpath.dirname(path) or ".")
        return _lack_on(await view.channel.statvfs(folder))
    except SFTPError:
        return None


def _lack_on(disk: asyncssh.SFTPVFSAttrs) -> EndpointError | None:
    if disk.blocks and disk.bavail * disk.frsize < _NEARLY_FULL:
        return NoSpace("no space is left on the server's disk")
    if disk.files and not disk.favail:
        return NoSpace("no space is left on the server's disk for more files (it is out of inodes)")
    return None


def midway(error: SFTPError, guess: str = "") -> EndpointError:
    """Once a file is open, no code means that it is missing, or that its name is taken."""
    if isinstance(error, DENIED):
        return by_code(error)
    if isinstance(error, SyncFailed):
        return EndpointError(
            f"the server failed to flush it to disk, saying '{reason_of(error)}'. If its disk is sound but"
            " cannot do that, set 'sync: false'."
        )
    kind = NoSpace if guess else EndpointError  # by now, other files in flight may have given their room back
    return kind(f"the server failed partway, saying '{reason_of(error)}'.{guess}")
