"""What SFTP's status codes mean."""

from collections.abc import Awaitable

import asyncssh

from ferrybus.endpoints.errors import Denied, EndpointError, Exists, Missing, Unsupported
from ferrybus.endpoints.sftp.connect import reason_of

NO_SUCH = (asyncssh.SFTPNoSuchFile, asyncssh.SFTPNoSuchPath)
DENIED = (asyncssh.SFTPPermissionDenied, asyncssh.SFTPWriteProtect)


def by_code(error: asyncssh.SFTPError) -> EndpointError:
    """What the code alone tells."""
    if isinstance(error, NO_SUCH):
        return Missing("no such file or folder")
    if isinstance(error, DENIED):
        return Denied(reason_of(error))
    if isinstance(error, asyncssh.SFTPOpUnsupported):
        return Unsupported(f"the server does not offer this ({reason_of(error)})")
    if isinstance(error, asyncssh.SFTPFileAlreadyExists):
        return Exists("the name is taken")
    if isinstance(error, asyncssh.SFTPBadMessage):
        return EndpointError("the name is too long, or is not valid on the server")
    return EndpointError(f"the server refused, saying '{reason_of(error)}'")


async def simply(answer: Awaitable[object]) -> None:
    """For a request whose refusal needs no look for its cause."""
    try:
        await answer
    except asyncssh.SFTPError as error:
        raise by_code(error) from None


def is_vague(error: asyncssh.SFTPError) -> bool:
    return type(by_code(error)) is EndpointError and not isinstance(error, asyncssh.SFTPBadMessage)
