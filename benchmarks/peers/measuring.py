"""One timed run of a whole process, from fresh source files to a verified result."""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from benchmarks.peers.feeds import Feed

_AGE = 3600


class Sample(NamedTuple):
    seconds: float
    cpu_seconds: float = 0
    peak_bytes: int = 0
    stopped: bool = False  # it was not done after `seconds`


class WrongResult(Exception):
    pass


class Files:
    """A row's files. Unless it has steps, they are random, so that nothing gains by compressing."""

    def __init__(self, row):
        self._feed, self._contents, self.hashes = row.feed or Feed(), {}, {}
        for name, content, result in row.feed.files(row) if row.feed else _random_files(row):
            self._contents[name] = content
            self.hashes[name + self._feed.ending] = hashlib.sha256(result).digest()

    def lay_out(self, job):
        for path in (*job.source.iterdir(), *job.destination.iterdir()):
            (shutil.rmtree if path.is_dir() else os.unlink)(path)
        for name in self._feed.copies:
            shutil.rmtree(job.home / name, ignore_errors=True)
            (job.home / name).mkdir()
        then = time.time() - _AGE
        for name, content in self._contents.items():
            (job.source / name).parent.mkdir(exist_ok=True)
            (job.source / name).write_bytes(content)
            os.utime(job.source / name, (then, then))
        if job.refresh:
            job.refresh()
        if self._contents:
            os.sync()  # or a tool that syncs would pay for these writes too

    def verify(self, job):
        found = {
            str(path.relative_to(job.destination)): hashlib.sha256(self._feed.opened(path)).digest()
            for path in _files_in(job.destination)
        }
        if wrong := {name for name, _ in found.items() ^ self.hashes.items()}:
            raise WrongResult(f"{len(wrong)} files are missing, wrong or left over, such as {min(wrong)}")
        if any(_files_in(job.source)):
            raise WrongResult("the source is not empty")
        for name in self._feed.copies:
            if {path.name: path.read_bytes() for path in _files_in(job.home / name)} != self._contents:
                raise WrongResult(f"the {name} does not hold exactly the source's files")


def _random_files(row):
    dice, piece = random.Random(0), min(row.size, 2**20)
    for number in range(row.files):
        content = b"".join(dice.randbytes(piece) for _ in range(row.size // piece))
        yield _name(number, row.folders), content, content


def _name(number, folders):
    return (f"folder-{number % folders:03}/" if folders else "") + f"file-{number:05}.bin"


def _files_in(folder):
    return (path for path in folder.rglob("*") if not path.is_dir())


def run(command, home, limit):
    """GNU time measures the memory, because a child of this process would start out with our peak."""
    usage, output = home / "usage", home / "output"
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}
    with output.open("wb") as said:
        began = time.perf_counter()
        process = subprocess.Popen(
            ["time", "--output", usage, "--format", "%U %S %M", *command],
            cwd=home,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
            start_new_session=True,
        )
    # Not `wait(timeout)`, which polls and so rounds the time.
    timer = threading.Timer(limit, _kill, [process])
    timer.start()
    try:
        code = process.wait()
        seconds = time.perf_counter() - began
    finally:
        timer.cancel()
        if process.returncode is None:
            _kill(process)
    if code == -signal.SIGKILL:
        time.sleep(0.2)  # for the server to finish what it had been sent
        return Sample(limit, stopped=True)
    if code:
        raise WrongResult(f"exit code {code}: {output.read_text(errors='replace')[-500:]}")
    user, system, kib = map(float, usage.read_text().split())
    return Sample(seconds, user + system, int(kib) * 1024)


def _kill(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)  # its own group
