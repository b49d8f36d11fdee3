"""The keys by which partners know the SFTP server."""

from pathlib import Path

import asyncssh

from ferrybus.config.mailbox_keys import read_host_key
from ferrybus.config.sections.mailboxes import HOST_KEY, MailboxesSettings
from ferrybus.foundation import disk


def host_keys(settings: MailboxesSettings, state: Path) -> list[asyncssh.SSHKey]:
    """The one in the state folder is made at its first use."""
    own = state / HOST_KEY
    if not (settings.host_keys or own.exists()):
        disk.store_key(own, asyncssh.generate_private_key("ssh-ed25519").export_private_key())
    return [read_host_key(path) for path in settings.host_keys or [own]]
