"""The same kills for ferrybus, rclone and lftp, each moving files up to a real OpenSSH server.

Run it from the repository's root: python -m benchmarks.kills [KILLS [SEED]]

A receiver takes every visible file at once. Each tool first moves one lot undisturbed, which shows how long it
works on a lot. Then, again and again, a new lot is added, the tool is started, and its process group gets SIGKILL
at a seeded random share of that time, counted from its first change to any folder. At last it runs to the end.
"""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.servers import require_program
from tests.support.sshd import Sshd

FILES_IN_A_LOT, FILE_SIZE, LAST_RUNS = 20, 128 * 1024, 5


def known_hosts(server, root):
    key = Path(f"{server.host_key_files['ed25519']}.pub").read_text()
    (root / "known_hosts").write_text(f"[127.0.0.1]:{server.port} {key}")
    return root / "known_hosts"


def ferrybus(server, root):
    transfer = {
        "source": {"type": "file", "path": "in", "after": "delete", "quiet_for": "0s"},
        "destination": {"type": "sftp", "path": str(root / "out"), **server.settings},
    }
    (root / "ferrybus.yaml").write_text(json.dumps({"transfers": {"up": transfer}}))
    return [str(Path(sys.executable).with_name("ferrybus")), "run", "up"]


def rclone(server, root, *, staged=False):
    (root / "rclone.conf").write_text(
        f"[server]\ntype = sftp\nhost = 127.0.0.1\nport = {server.port}\nuser = {server.settings['user']}\n"
        f"key_file = {server.key_file}\nknown_hosts_file = {known_hosts(server, root)}\n"
        "host_key_algorithms = ssh-ed25519\nshell_type = none\ndisable_hashcheck = true\n"
    )
    move = f"{require_program('rclone', 'rclone')} --config rclone.conf move"
    staging, out = f"server:{root}/staging", f"server:{root}/out"
    return ["sh", "-c", f"{move} in {staging} && {move} {staging} {out}" if staged else f"{move} in {out}"]


def lftp(server, root, *, staged=False):
    ssh = f"ssh -a -x -F none -i {server.key_file} -o IdentitiesOnly=yes -o IdentityAgent=none"
    ssh += f" -o UserKnownHostsFile={known_hosts(server, root)}"
    move = f"mirror --reverse --Remove-source-files --no-perms in {root}"
    script = [
        "set cmd:fail-exit yes",
        "set xfer:use-temp-file yes",
        f"set sftp:connect-program '{ssh}'",
        f"open -u {server.settings['user']}, sftp://127.0.0.1:{server.port}",
        *([f"{move}/staging", f"mmv {root}/staging/*.dat {root}/out"] if staged else [f"{move}/out"]),
    ]
    return [require_program("lftp", "lftp"), "--norc", "-c", "; ".join(script)]


CONTENDERS = [
    ("ferrybus", "defaults, `after: delete`, `quiet_for: 0s`", ferrybus, {}),
    ("rclone", "`move`", rclone, {}),
    (
        "rclone, two steps",
        "`move` to a staging folder; if that succeeds, `move` from there",
        rclone,
        {"staged": True},
    ),
    ("lftp", "`mirror -R --Remove-source-files`, `xfer:use-temp-file yes`", lftp, {}),
    ("lftp, two steps", "the same to a staging folder; if that succeeds, `mmv`", lftp, {"staged": True}),
]


class Course:
    def __init__(self, root, command, seed):
        self.root, self.command = root, command
        self.contents = random.Random(seed)
        self.made, self.whole, self.partial = {}, Counter(), 0
        for folder in ("in", "staging", "out", "home"):
            (root / folder).mkdir()

    def add_lot(self):
        for _ in range(FILES_IN_A_LOT):
            path = self.root / "in" / f"{len(self.made):05}.dat"
            self.made[path.name] = self.contents.randbytes(FILE_SIZE)
            path.write_bytes(self.made[path.name])
            os.utime(path, (time.time() - 3600,) * 2)

    @contextmanager
    def receiver(self):
        def take_all():
            for name in os.listdir(self.root / "out"):
                if not name.startswith("."):
                    with suppress(FileNotFoundError):
                        content = (self.root / "out" / name).rename(self.root / "taken").read_bytes()
                        (self.root / "taken").unlink()
                        self.whole[name] += content == self.made[name]
                        self.partial += content != self.made[name]

        def keep_taking():
            while not done.wait(0.001):
                take_all()
            take_all()

        done, thread = threading.Event(), threading.Thread(target=keep_taking)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def names(self):
        return [set(os.listdir(self.root / folder)) for folder in ("in", "staging", "out")]

    def waiting(self):
        return [name for names in self.names()[:2] for name in names if not name.startswith(".")]

    def run(self, kill_after=None):
        """Returns whether it was killed, and the time from its first change to its end."""
        before = self.names()
        with (self.root / "output").open("ab") as output:
            process = subprocess.Popen(
                self.command,
                cwd=self.root,
                env={"PATH": os.environ["PATH"], "HOME": str(self.root / "home")},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            while process.poll() is None and self.names() == before:
                time.sleep(0.001)
            began = time.monotonic()
            with suppress(subprocess.TimeoutExpired):
                process.wait(60 if kill_after is None else kill_after)
        finally:
            if killed := process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        return killed, time.monotonic() - began


def measure(course, kills, seed):
    shares, killed = random.Random(seed), 0
    with course.receiver():
        course.add_lot()
        _, working_time = course.run()
        if not (course.whole or course.partial):
            sys.exit(f"{course.command} moved nothing:\n{(course.root / 'output').read_text()}")
        for _ in range(3 * kills):  # a run that ends before its kill does not count
            if killed < kills:
                course.add_lot()
                killed += course.run(shares.random() * working_time)[0]
        for _ in range(LAST_RUNS):
            course.run()
            if not course.waiting():
                break
    waiting = course.waiting()
    lost = sum(not course.whole[name] and name not in waiting for name in course.made)
    doubled = sum(count > 1 for count in course.whole.values())
    return [killed, len(course.made), lost, doubled, course.partial, len(waiting)]


def version(program):
    with tempfile.TemporaryDirectory() as home:
        lines = subprocess.check_output([require_program(program, program), "--version"], env={"HOME": home})
    return " ".join(lines.decode().splitlines()[0].replace("| ", "").split("Copyright")[0].split())


def main(kills=15, seed=1):
    print("| tool | settings | kills | files | lost | doubled | partial | not sent |")
    print("| --- | --- |" + " ---: |" * 6)
    with tempfile.TemporaryDirectory() as folder, Sshd(Path(folder, "sshd")) as server:
        for number, (name, settings, prepare, options) in enumerate(CONTENDERS):
            (root := Path(folder, str(number))).mkdir()
            counts = measure(Course(root, prepare(server, root, **options), seed), kills, seed)
            print(f"| {name} | {settings} | {' | '.join(map(str, counts))} |", flush=True)
    print(f"\n{version('rclone')}; {version('lftp')}; files of {FILE_SIZE // 1024} KiB; seed {seed}.")
    print(
        "Lost: no whole copy arrived, and the source is gone. Partial: the receiver took an unfinished file."
    )
    print("rclone 1.60 has no temporary names, so its files are taken unfinished even without a kill.")
    print("Later releases have them. Two steps need a second folder on the server.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
