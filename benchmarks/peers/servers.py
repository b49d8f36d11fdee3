"""The servers that the rows name. Each is a context manager, which takes the row and a folder of its own."""

import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.slow_link import SlowLink
from tests.support.api import Api
from tests.support.daemons import USER, ProftpdSftp
from tests.support.samba import Samba
from tests.support.servers import free_port, wait_for_port
from tests.support.sshd import Sshd, make_key
from tests.support.vsftpd import Vsftpd

ROUND_TRIP = 0.04
_PASSIVE_PORTS = range(19800, 20000)  # below those that the system and the tests hand out


class Served(NamedTuple):
    settings: dict  # of a connection in ferrybus
    folder: Path  # where the server keeps the row's files on this machine
    path: str  # that folder, as a client names it
    host_key: str = ""  # the public key's line
    refresh: Callable | None = None  # tells it that the folder was changed behind its back


@contextmanager
def reached(row, port):
    """The port that clients use. For a far row, it is that of a relay."""
    with ExitStack() as stack:
        yield stack.enter_context(SlowLink(port, ROUND_TRIP)).port if row.is_far else port


@contextmanager
def openssh(row, folder):
    # The peers open a connection for each file in flight, and none is to be turned away.
    with Sshd(folder, extra_config=["MaxStartups 500"]) as sshd, reached(row, sshd.port) as port:
        settings = {"type": "sftp"} | sshd.settings | {"port": port}
        host_key = Path(f"{sshd.host_key_files['ed25519']}.pub").read_text()
        yield Served(settings, sshd.home, str(sshd.home), host_key)


@contextmanager
def proftpd(row, folder):
    """With Debian's limit of 30 sessions. OpenSSH's clients can be given a key, but no password."""
    proftpd = ProftpdSftp(folder, "SFTPAuthorizedUserKeys file:/mnt/authorized_keys")
    with proftpd, reached(row, proftpd.port) as port:
        key = make_key(folder / "client_key", "ecdsa").split()[1]
        lines = [key[start : start + 64] for start in range(0, len(key), 64)]
        begin, end = (f"---- {word} SSH2 PUBLIC KEY ----" for word in ("BEGIN", "END"))
        proftpd.write("authorized_keys", begin, *lines, end)
        settings = {"type": "sftp", "host": "127.0.0.1", "port": port, "user": USER}
        settings |= {"key_file": str(folder / "client_key"), "host_key": proftpd.settings["host_key"]}
        yield Served(settings, proftpd.home, "/mnt/home", (folder / "host_key.pub").read_text())


@contextmanager
def vsftpd(row, folder):
    """Far away, clients use another address, where a relay listens on each of the server's ports."""
    options = {"xferlog_enable": False, "log_ftp_protocol": False}
    if row.is_far:
        options |= {"pasv_min_port": _PASSIVE_PORTS[0], "pasv_max_port": _PASSIVE_PORTS[-1]}
        options |= {"pasv_address": "127.0.0.2"}
    with ExitStack() as stack:
        server = Vsftpd(folder, tls="explicit" if row.protocol == "ftps" else "none", **options)
        settings = {"type": "ftp"} | stack.enter_context(server).settings
        if row.is_far:
            settings["host"] = "127.0.0.2"
            for port in (server.port, *_PASSIVE_PORTS):
                stack.enter_context(SlowLink(port, ROUND_TRIP, listen_on=("127.0.0.2", port)))
        yield Served(settings, server.home, str(server.home))


@contextmanager
def samba(row, folder):
    """It demands encryption. ferrybus would encrypt anyway, but rclone would not."""
    (files := folder / "bench").mkdir(parents=True)
    with Samba(folder, "server smb encrypt = required") as server, reached(row, server.port) as port:
        yield Served({"type": "smb"} | server.settings | {"port": port}, files, "bench")


@contextmanager
def nginx(row, folder):
    """With TLS. It stores each PUT as a file."""
    folder.mkdir()
    with Api(folder) as api, reached(row, api.port) as port:
        settings = api.settings("") | {"url": f"https://127.0.0.1:{port}/dav/*", "method": "PUT"}
        yield Served(settings | {"idempotent": "idempotent" in row.work}, api.files, "")


@contextmanager
def rclone_s3(row, folder):
    """`rclone serve s3`, without TLS. It checks signatures, and needs far less CPU time than moto."""
    (files := folder / "files").mkdir(parents=True)
    own_port, key, secret = free_port(), "acme", "dummy-key"
    command = ["rclone", "--config", os.devnull, "serve", "s3", folder, "--addr", f"127.0.0.1:{own_port}"]
    command += ["--auth-key", f"{key},{secret}", "--log-file", os.devnull]
    with subprocess.Popen(command) as server, reached(row, own_port) as port:
        try:
            wait_for_port(own_port, server)
            settings = {"type": "s3", "url": f"http://127.0.0.1:{port}", "bucket": "files"}
            settings |= {"access_key_id": key, "secret_access_key": secret}
            yield Served(settings, files, "/", refresh=lambda: server.send_signal(signal.SIGHUP))
        finally:
            server.kill()
