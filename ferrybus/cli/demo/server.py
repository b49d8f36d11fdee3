"""The demo's SFTP server: on loopback, shut into one folder, and open to one new key only."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncssh


@asynccontextmanager
async def sftp_server(root: Path, client_key_file: Path) -> AsyncIterator[tuple[int, str]]:
    """Writes the key that it accepts. Yields its port and its host key's fingerprint."""
    root.mkdir()
    host_key, client_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    client_key_file.touch(mode=0o600)
    client_key_file.write_bytes(client_key.export_private_key())
    async with asyncssh.listen(
        "127.0.0.1",
        0,
        config=None,
        gss_host=None,
        server_host_keys=[host_key],
        authorized_client_keys=asyncssh.import_authorized_keys(client_key.export_public_key().decode()),
        sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(root)),
    ) as server:
        yield server.get_port(), host_key.get_fingerprint()
