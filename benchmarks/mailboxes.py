"""Uploads to a mailbox beside uploads to OpenSSH's server, with the same clients.

    python -m benchmarks.mailboxes

`sftp` is run with `-f`, so that OpenSSH syncs each file too. A mailbox also syncs the folder and its log.
"""

import os
import shutil
import subprocess
import tempfile
import time
from getpass import getuser
from pathlib import Path

from benchmarks.peers.slow_link import SlowLink
from tests.support.mailboxes import Site
from tests.support.sshd import Sshd

ROWS = (  # client, files, the size of each, the round trip
    ("sftp", 300, 4096, 0),
    ("rclone", 300, 4096, 0),
    ("sftp", 20, 4096, 0.02),
    ("sftp", 1, 200 * 2**20, 0),
    ("sftp", 1, 50 * 2**20, 0.02),
)
ROUNDS = 2


def upload(client, source, port, user, key, path):
    if client == "sftp":
        options = [
            f"Port={port}",
            f"User={user}",
            f"IdentityFile={key}",
            "IdentitiesOnly=yes",
            "IdentityAgent=none",
        ]
        options += ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"]
        command = [
            "sftp",
            "-q",
            "-f",
            "-F",
            "none",
            *(f"-o{each}" for each in options),
            "-b",
            "-",
            "127.0.0.1",
        ]
    else:
        command = ["rclone", "copy", "--config=", "-q", "--sftp-host=127.0.0.1", f"--sftp-port={port}"]
        command += [f"--sftp-user={user}", f"--sftp-key-file={key}", "--sftp-disable-hashcheck"]
        command += ["--sftp-shell-type=none", source, f":sftp:{path}"]
    began = time.perf_counter()
    subprocess.run(command, input=f"put {source}/* {path}", text=True, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def measure(row, source, port, user, key, path, folder):
    client, files, size, round_trip = row
    with SlowLink(port, round_trip) as link:
        seconds = upload(client, source, link.port if round_trip else port, user, key, path)
    assert [each.stat().st_size for each in folder.iterdir()] == [size] * files
    for each in list(folder.iterdir()):
        each.unlink()
    return seconds


def main():
    with tempfile.TemporaryDirectory() as scratch:
        top, source = Path(scratch), Path(scratch, "source")
        with Site(top, {"north": {}}) as site, Sshd(top / "sshd") as sshd:
            ours = site.port, "north", site / "north.key", "/in", site / "north/in"
            theirs = sshd.port, getuser(), sshd.key_file, sshd.home, sshd.home
            print("| client | files | round trip | mailbox | OpenSSH | ratio |\n" + "| --- " * 6 + "|")
            for row in ROWS:
                client, files, size, round_trip = row
                source.mkdir()
                for number in range(files):
                    (source / f"{number}.dat").write_bytes(os.urandom(size))
                rounds = [[measure(row, source, *server) for server in (ours, theirs)] for _ in range(ROUNDS)]
                own, other = map(min, zip(*rounds, strict=True))
                what = f"{client} | {files} of {size // 1024:,} KiB | {round_trip * 1000:.0f} ms"
                print(f"| {what} | {own:.2f} s | {other:.2f} s | {own / other:.2f} |", flush=True)
                shutil.rmtree(source)


if __name__ == "__main__":
    main()
