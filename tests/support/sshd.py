"""A real OpenSSH server on loopback."""

import getpass
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.support.servers import free_port, require_program, wait_for_port, wait_until

_rsa_pairs = {}  # they take long to make, so files of one name get the same


def make_key(path, kind="ed25519", *options):
    """Create a key pair, and return the public key's line."""
    keygen = require_program("ssh-keygen", "openssh-client")
    public, recipe = Path(f"{path}.pub"), (path.name, kind, *options)
    if not path.exists() and recipe in _rsa_pairs:
        path.touch(0o600)
        path.write_bytes(_rsa_pairs[recipe][0])
        public.write_bytes(_rsa_pairs[recipe][1])
    elif not path.exists():
        subprocess.run([keygen, "-q", "-t", kind, "-N", "", *options, "-f", path], check=True)
        if kind == "rsa":
            _rsa_pairs[recipe] = path.read_bytes(), public.read_bytes()
    return public.read_text().strip()


def fingerprint(path, digest="sha256"):
    keygen = require_program("ssh-keygen", "openssh-client")
    return subprocess.check_output([keygen, "-l", "-E", digest, "-f", path], text=True).split()[1]


class Sshd:
    """`with Sshd(folder) as server:` keeps its keys and log in `folder`, and serves this machine's files.

    `deny` and `allow` are lists of SFTP requests, such as "remove,posix-rename". Lines in `extra_config`
    override the defaults. Relative paths start in `server.home`.
    """

    def __init__(self, folder, deny="", extra_config=(), *, allow="", host_keys=("ed25519",), subsystem=None):
        self.folder = Path(folder).absolute()
        self.home = self.folder / "home"
        self.host_key_files = {kind: self.folder / f"host_{kind}" for kind in host_keys}
        self.key_file = self.folder / "client_key"
        self.authorized_keys = self.folder / "authorized_keys"
        self._extra_config = extra_config
        self._subsystem = subsystem or "internal-sftp"
        self._requests = (f" -P {deny}" if deny else "") + (f" -p {allow}" if allow else "")
        self.port = None

    def __enter__(self):
        sshd = require_program("sshd", "openssh-server")
        self.home.mkdir(parents=True, exist_ok=True)
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        for kind, path in self.host_key_files.items():
            make_key(path, kind, *(["-b", "2048"] if kind == "rsa" else []))
        self.authorized_keys.write_text(make_key(self.key_file) + "\n")
        self.port = self.port or free_port()
        lines = [
            *self._extra_config,
            f"ListenAddress 127.0.0.1:{self.port}",
            *(f'HostKey "{path}"' for path in self.host_key_files.values()),
            f'AuthorizedKeysFile "{self.authorized_keys}"',
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "PermitUserRC no",
            "MaxStartups 100",
            "LogLevel VERBOSE",
            f'Subsystem sftp {self._subsystem} -d "{self.home}"{self._requests}',
        ]
        config = self.folder / "sshd_config"
        config.write_text("\n".join(lines) + "\n")
        with (self.folder / "sshd.log").open("ab") as log:
            self._process = subprocess.Popen([sshd, "-D", "-e", "-f", config], stderr=log)
        try:
            wait_for_port(self.port, self._process)
        except BaseException as error:
            error.add_note(self.log)
            self.__exit__()
            raise
        self.settings = {
            "host": "127.0.0.1",
            "port": self.port,
            "user": getpass.getuser(),
            "key_file": str(self.key_file),
            "host_key": fingerprint(next(iter(self.host_key_files.values()))),
        }
        return self

    def __exit__(self, *error):
        self.kill_sessions()
        self._process.terminate()
        self._process.wait()

    @property
    def log(self):
        return (self.folder / "sshd.log").read_text(errors="replace")

    def kill_sessions(self):
        """Cut every open connection, as a crash would. The server goes on listening."""
        killed = self.signal_sessions(signal.SIGKILL)
        wait_until(lambda: killed.isdisjoint(_parents()), "the sessions to end")

    def signal_sessions(self, number):
        """SIGSTOP makes the open connections fall silent."""
        parents = _parents()
        family = {self._process.pid}
        while children := {pid for pid, parent in parents.items() if parent in family} - family:
            family |= children
        family.remove(self._process.pid)
        for pid in family:
            with suppress(ProcessLookupError):
                os.kill(pid, number)
        return family


def _parents():
    """The parent of each living process."""
    if os.path.exists("/proc/self/stat"):  # slim images have no ps
        rows = []
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError):
                rows.append((pid, *Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]))
    else:
        rows = map(bytes.split, subprocess.check_output(["ps", "-axo", "pid=,state=,ppid="]).splitlines())
    return {int(pid): int(parent) for pid, state, parent in rows if not state.startswith(b"Z")}
