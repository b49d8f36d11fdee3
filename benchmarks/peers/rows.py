"""The work that is measured, and the servers it is done against."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers.slow_link import SlowLink
from tests.support.sshd import Sshd
from tests.support.vsftpd import Vsftpd

KIB, MIB = 2**10, 2**20
ROUND_TRIP = 0.04


@dataclass(frozen=True)
class Row:
    work: str  # chooses each peer's settings
    direction: str
    title: str
    files: int
    size: int
    peers: tuple[str, ...]
    folders: int = 0  # over which the files are spread

    @property
    def name(self):
        return f"{self.work}-{self.direction}".rstrip("-")

    @property
    def protocol(self):
        return self.work.partition("-")[0]


# The first to run sets the limit for the others, so it should be a fast one.
_SFTP_PEERS, _FTPS_PEERS = ("lftp", "sftp", "rclone"), ("lftp", "rclone")
ROWS = [
    *(
        Row(work, direction, f"{title}, {direction}", *rest)
        for work, title, *rest in (
            ("sftp-far-small", "SFTP, 40 ms, 300 files of 4 KiB", 300, 4 * KIB, _SFTP_PEERS),
            ("sftp-far-folders", "SFTP, 40 ms, 400 files in 200 folders", 400, 4 * KIB, ("lftp",), 200),
            ("sftp-far-large", "SFTP, 40 ms, one of 64 MiB", 1, 64 * MIB, _SFTP_PEERS),
            ("sftp-near-small", "SFTP, loopback, 2,000 files of 4 KiB", 2000, 4 * KIB, _SFTP_PEERS),
            ("sftp-near-large", "SFTP, loopback, one of 256 MiB", 1, 256 * MIB, _SFTP_PEERS),
            ("ftps-small", "FTPS, loopback, 300 files of 4 KiB", 300, 4 * KIB, _FTPS_PEERS),
            ("ftps-large", "FTPS, loopback, one of 256 MiB", 1, 256 * MIB, _FTPS_PEERS),
        )
        for direction in ("up", "down")
    ),
    Row("local", "", "local, 5,000 files of 4 KiB, against `rclone copy`", 5000, 4 * KIB, ("rclone",)),
    Row("empty", "", "an empty local folder, against `python -c pass`", 0, 0, ("python",)),
]


@dataclass(frozen=True)
class Job:
    """A row, set up. The servers serve this machine's files, so both folders are local paths."""

    row: Row
    home: Path  # for a tool's configuration and state
    source: Path
    destination: Path
    server: dict  # as ferrybus's settings
    known_hosts: Path


@contextmanager
def set_up(row, folder):
    home, source, destination = (folder / name for name in ("home", "source", "destination"))
    for each in (home, source, destination):
        each.mkdir(parents=True)
    known_hosts, server = home / "known_hosts", {}
    with ExitStack() as stack:
        if row.protocol == "sftp":
            # The peers open a connection for each file in flight, and none is to be turned away.
            sshd = stack.enter_context(Sshd(folder / "sshd", extra_config=["MaxStartups 500"]))
            server = {"type": "sftp"} | sshd.settings
            if "-far-" in row.work:
                server["port"] = stack.enter_context(SlowLink(sshd.port, ROUND_TRIP)).port
            public_key = Path(f"{sshd.host_key_files['ed25519']}.pub").read_text()
            known_hosts.write_text(f"[127.0.0.1]:{server['port']} {public_key}")
        elif row.protocol == "ftps":
            vsftpd = Vsftpd(folder / "vsftpd", xferlog_enable=False, log_ftp_protocol=False)
            server = {"type": "ftp"} | stack.enter_context(vsftpd).settings
        yield Job(row, home, source, destination, server, known_hosts)
