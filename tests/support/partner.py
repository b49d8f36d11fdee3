"""A stand-in for partners' SFTP servers, with the habits that OpenSSH does not have."""

import asyncio
import os
import threading
from collections import Counter

import asyncssh


class Files(asyncssh.SFTPServer):
    """Subclass it to give the server habits. Paths are inside the partner's folder."""

    def __init__(self, channel):
        self.partner = channel.get_extra_info("partner")
        super().__init__(channel, chroot=os.fsencode(self.partner.folder))


class Doorman(asyncssh.SSHServer):
    """Takes the password `secret`, and records in `partner.offered` what it is told."""

    def __init__(self, partner):
        self.partner = partner

    def connection_made(self, connection):
        self.connection = connection
        connection.set_extra_info(partner=self.partner)
        self.partner.connections.append(connection)

    def password_auth_supported(self):
        return True

    def validate_password(self, user, password):
        self.partner.offered.append(password)
        return password == "secret"


class Partner:
    """`with Partner(folder, files=MyFiles) as server:` runs in a thread. Other keywords go to asyncssh."""

    def __init__(self, folder, files=Files, doorman=Doorman, **options):
        self.folder = folder
        self.connections = []
        self.offered = []
        self.counts = Counter()
        self._host_key = asyncssh.generate_private_key("ssh-ed25519")
        self._options = {"sftp_factory": files, "server_factory": lambda: doorman(self)} | options

    def __enter__(self):
        async def listen():
            return await asyncssh.listen(
                "127.0.0.1", 0, server_host_keys=[self._host_key], gss_host=None, **self._options
            )

        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._listener = asyncio.run_coroutine_threadsafe(listen(), self._loop).result()
        self.port = self._listener.get_port()
        self.settings = {
            "host": "127.0.0.1",
            "port": self.port,
            "user": "acme",
            "password": "secret",
            "host_key": self._host_key.get_fingerprint(),
        }
        return self

    def __exit__(self, *error):
        async def stop():
            self._listener.close()
            for connection in self.connections:
                connection.abort()
            await asyncio.sleep(0)
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
