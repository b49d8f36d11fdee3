"""Giving an uploaded file the mode that the user has set, or that of the file which it replaces."""

from contextlib import suppress

from asyncssh import SFTPAttrs, SFTPError, SFTPNoSuchFile

from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.permissions import Permissions, shown_mode
from ferrybus.endpoints.sftp.refusals import by_code
from ferrybus.endpoints.sftp.view import View


async def apply(view: View, path: str, wanted: Permissions) -> None:
    channel, name = view.channel, view.encode(path)
    if wanted.replaces:
        # A server may refuse any of this. The file then stays as a new one would be.
        with suppress(SFTPError):
            old, new = await channel.ownership(view.encode(wanted.replaces)), await channel.ownership(name)
            if (old.uid, old.gid) != (new.uid, new.gid):
                await channel.set_attributes(name, SFTPAttrs(uid=old.uid, gid=old.gid))
            if shown_mode(old.permissions) not in (None, shown_mode(new.permissions)):
                await channel.set_attributes(name, SFTPAttrs(permissions=shown_mode(old.permissions)))
    if wanted.exact is not None:
        try:
            with suppress(SFTPNoSuchFile):  # the receiver has it already
                await channel.set_attributes(name, SFTPAttrs(permissions=wanted.exact))
        except SFTPError as error:
            raise EndpointError(
                f"the server does not set its mode: {by_code(error)}. Remove 'mode' from the destination."
            ) from None
