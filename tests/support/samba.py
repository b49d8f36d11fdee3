"""A real Samba server on loopback, with its own passwords and state."""

import getpass
import importlib.util
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.servers import free_port, require_program, skip_or_fail, wait_for_port

PASSWORD = "dummy-pässword"


class Samba:
    """`with Samba(root) as server:` shares `root` as `files`, to the current user under the name `acme`.

    `options` are lines for smb.conf's global section, and `shares` lines after that share's own.
    """

    def __init__(self, root, *options, shares=()):
        self.root = Path(root)
        self._options = options
        self._shares = shares

    def __enter__(self):
        smbd, pdbedit = require_program("smbd", "samba"), require_program("pdbedit", "samba")
        if not importlib.util.find_spec("smbprotocol"):
            skip_or_fail("smbprotocol is not installed")
        self._state = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # short, as it holds sockets
        state, user, self.port = Path(self._state.name), getpass.getuser(), free_port()
        (state / "users").write_text(f"{user} = acme\n")
        places = ("private dir", "lock directory", "state directory", "cache directory", "pid directory")
        lines = [
            "[global]",
            *(f"{place} = {state}" for place in places),
            f"ncalrpc dir = {state}/rpc",
            f"log file = {state}/log",
            f"passdb backend = tdbsam:{state}/passdb.tdb",
            f"username map = {state}/users",
            f"smb ports = {self.port}",
            "interfaces = 127.0.0.1",
            "bind interfaces only = yes",
            "netbios name = TESTS",
            "server role = standalone server",
            "disable netbios = yes",
            "multicast dns register = no",
            "load printers = no",
            "disable spoolss = yes",
            "log level = 0 auth_audit:3",
            *self._options,
            "[files]",
            f"path = {self.root}",
            "read only = no",
            *self._shares,
        ]
        (config := state / "smb.conf").write_text("\n".join(lines) + "\n")
        adding = [pdbedit, "-s", config, "-a", "-t", "-u", user]
        subprocess.run(adding, input=f"{PASSWORD}\n".encode() * 2, capture_output=True, check=True)
        command = [smbd, "-s", config, "-l", state, "--foreground", "--no-process-group", "--debug-stdout"]
        with (state / "output").open("wb") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )
        try:
            wait_for_port(self.port, self._process)
        except BaseException as error:
            error.add_note(self.log)
            self.__exit__()
            raise
        self.settings = {"host": "127.0.0.1", "port": self.port, "share": "files"}
        self.settings |= {"user": "acme", "password": PASSWORD}
        return self

    def __exit__(self, *error):
        self.signal(signal.SIGKILL)
        self._process.wait()
        self._state.cleanup()

    @property
    def log(self):
        return Path(self._state.name, "output").read_text(errors="replace")

    def signal(self, number):
        """To the server and its children, which are a process group of their own."""
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)
