"""The work that is measured."""

from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from benchmarks.peers.feeds import Feed, Gzip, Orders, Payments
from benchmarks.peers.servers import nginx, openssh, proftpd, rclone_s3, samba, vsftpd

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True)
class Row:
    work: str  # chooses each peer's settings
    direction: str
    title: str
    files: int
    size: int
    peers: tuple[str, ...]
    folders: int = 0  # over which the files are spread
    server: Callable | None = None  # from `servers`
    feed: Feed | None = None  # if it has steps

    @property
    def name(self):
        return f"{self.work}-{self.direction}".rstrip("-")

    @property
    def protocol(self):
        return self.work.partition("-")[0]

    @property
    def is_far(self):
        return "-far-" in self.work


def both_ways(server, work, title, *rest, **more):
    return [Row(work, way, f"{title}, {way}", *rest, server=server, **more) for way in ("up", "down")]


def with_steps(feed, work, title, files, size=4 * KIB, server=None):
    return Row(work, "up" if server else "", title, files, size, ("script",), server=server, feed=feed)


# The first to run sets the limit for the others, so it should be a fast one.
_SFTP, _FTP = ("lftp", "sftp", "rclone"), ("lftp", "rclone")
_CURL = ("curl", "xargs")
ROWS = [
    *both_ways(openssh, "sftp-far-small", "SFTP, 40 ms, 300 files of 4 KiB", 300, 4 * KIB, _SFTP),
    *both_ways(
        openssh, "sftp-far-folders", "SFTP, 40 ms, 400 files in 200 folders", 400, 4 * KIB, ("lftp",), 200
    ),
    *both_ways(openssh, "sftp-far-large", "SFTP, 40 ms, one of 64 MiB", 1, 64 * MIB, _SFTP),
    *both_ways(openssh, "sftp-near-small", "SFTP, loopback, 2,000 files of 4 KiB", 2000, 4 * KIB, _SFTP),
    *both_ways(openssh, "sftp-near-large", "SFTP, loopback, one of 256 MiB", 1, 256 * MIB, _SFTP),
    *both_ways(
        proftpd, "sftp-proftpd-far-small", "ProFTPD by SFTP, 40 ms, 300 files of 4 KiB", 300, 4 * KIB, _SFTP
    ),
    *both_ways(
        proftpd, "sftp-proftpd-far-large", "ProFTPD by SFTP, 40 ms, one of 64 MiB", 1, 64 * MIB, _SFTP
    ),
    *both_ways(vsftpd, "ftp-far-small", "FTP, 40 ms, four sessions, 150 files of 4 KiB", 150, 4 * KIB, _FTP),
    *both_ways(vsftpd, "ftps-small", "FTPS, loopback, 300 files of 4 KiB", 300, 4 * KIB, _FTP),
    *both_ways(vsftpd, "ftps-large", "FTPS, loopback, one of 256 MiB", 1, 256 * MIB, _FTP),
    *both_ways(samba, "smb-far-small", "SMB, 40 ms, 100 files of 4 KiB", 100, 4 * KIB, ("rclone",)),
    *both_ways(samba, "smb-far-large", "SMB, 40 ms, one of 64 MiB", 1, 64 * MIB, ("rclone",)),
    *both_ways(rclone_s3, "s3-far-small", "S3, 40 ms, 300 files of 4 KiB", 300, 4 * KIB, ("rclone",)),
    *both_ways(rclone_s3, "s3-far-medium", "S3, 40 ms, 40 files of 2 MiB", 40, 2 * MIB, ("rclone",)),
    *(
        Row(
            f"http-far-{kind}",
            "up",
            f"HTTPS, 40 ms, 1,000 files of 4 KiB{more}",
            1000,
            4 * KIB,
            _CURL,
            server=nginx,
        )
        for kind, more in (("small", ""), ("idempotent", ", `idempotent`"))
    ),
    with_steps(
        Orders("backup", "archive"),
        "sftp-far-orders",
        "1,000 orders: backup, XSLT, encoding, SFTP at 40 ms, archive",
        1000,
        server=openssh,
    ),
    with_steps(
        Payments(),
        "sftp-far-payments",
        "200 payments: validate, sign and encrypt, SFTP at 40 ms, archive",
        200,
        server=openssh,
    ),
    with_steps(Orders(), "xslt", "local, 2,000 files through XSLT and encoding", 2000),
    with_steps(Gzip(), "gzip", "local, gzip of 100 MB of CSV", 1, size=10**8),
    Row("local", "", "local, 5,000 files of 4 KiB", 5000, 4 * KIB, ("rsync",)),
    Row("empty", "", "an empty local folder, against `python -c pass`", 0, 0, ("python",)),
]


@dataclass(frozen=True)
class Job:
    """A row, set up. The servers keep their files on this machine, so both folders are local paths."""

    row: Row
    home: Path  # for a tool's configuration and state
    source: Path
    destination: Path
    server: dict  # as ferrybus's settings
    known_hosts: Path
    remote_path: str = ""  # the folder on the server, as a client names it
    refresh: Callable | None = None

    @property
    def paths(self):
        """The source and the destination, as a client names them."""
        if self.row.direction == "down":
            return self.remote_path, self.destination
        return self.source, self.remote_path or self.destination


@contextmanager
def set_up(row, folder):
    with _with_server(row, folder) as job, row.feed.set_up(job.home) if row.feed else nullcontext():
        yield job


@contextmanager
def _with_server(row, folder):
    home, source, destination = (folder / name for name in ("home", "source", "destination"))
    for each in (home, source, destination):
        each.mkdir(parents=True)
    known_hosts = home / "known_hosts"
    if not row.server:
        yield Job(row, home, source, destination, {}, known_hosts)
        return
    with row.server(row, folder / "server") as served:
        if served.host_key:
            known_hosts.write_text(f"[127.0.0.1]:{served.settings['port']} {served.host_key}")
        folders = (served.folder, destination) if row.direction == "down" else (source, served.folder)
        yield Job(row, home, *folders, served.settings, known_hosts, served.path, served.refresh)
