"""Whether the cost of a file grows with the size of its folder or of the log. Whole processes, from folder to folder.

python benchmarks/scale.py [--files 100000] [--events 10000000]

Each is also run at a tenth of that size, and 0 leaves it out. The log of ten million events takes 3 GiB of disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from ferrybus.bus.sqlite.file import LogFile

COMMAND = str(Path(sys.executable).with_name("ferrybus"))
FILES_INTO_A_LOG = 3000
CONFIG = """
transfers:
  t:
    source: {type: file, path: in, quiet_for: 0s, after: %s}
    destination: {type: file, path: out}
"""
# Five events for each file. Their streams cover the whole range of ids, so new files land all over the index.
HISTORY = """
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :events)
INSERT INTO events SELECT
    NULL, printf('%032x', n), :start + n,
    'file.' || trim(substr('found    staged   deliveredclaimed  disposed ', n % 5 * 9 + 1, 9)),
    'info', 'ferrybus', 'old', '{"transfer":"t"}', '{}',
    printf('transfer/t/file/%08x00000000', n / 5 * 4294967296 / (:events / 5 + 1)),
    iif(n % 5 = 4, 'close', 'add')
FROM numbers"""


class Cost(NamedTuple):
    seconds: float
    cpu: float
    mib: int


@contextmanager
def project(after):
    with tempfile.TemporaryDirectory(prefix="ferrybus-scale-") as name:
        folder = Path(name)
        (folder / "in").mkdir()
        (folder / "ferrybus.yaml").write_text(CONFIG % after)
        run(folder)
        yield folder


def lay_out(folder, files):
    an_hour_ago = time.time() - 3600
    for number in range(files):
        path = f"{folder}/in/{number:07}.bin"
        with open(path, "wb") as file:
            file.write(content(number))
        os.utime(path, (an_hour_ago, an_hour_ago))
    os.sync()


def content(number):
    return number.to_bytes(4) * 1024


def verify(folder, files, left):
    arrived = all((folder / f"out/{n:07}.bin").read_bytes() == content(n) for n in range(files))
    if not arrived or [len(os.listdir(folder / side)) for side in ("out", "in")] != [files, left]:
        sys.exit("the folders do not hold what they should")


def fill_log(folder, events):
    with closing(LogFile(folder / ".ferrybus")) as log:
        database = log.database
        (trigger,) = database.execute("SELECT sql FROM sqlite_master WHERE type = 'trigger'").fetchone()
        database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; DROP TRIGGER follow_streams"
        )
        database.execute(HISTORY, {"events": events - events % 5, "start": time.time_ns() // 1000 - 10**11})
        database.executescript(f"{trigger}; PRAGMA journal_mode = WAL")


def run(folder):
    """Under GNU time, since a child's peak memory would else include this process's."""
    command = ["time", "-f", "%e %U %S %M", COMMAND, "run", "t"]
    ended = subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if ended.returncode:
        sys.exit(ended.stderr)
    seconds, user, system, kib = map(float, ended.stderr.split()[-4:])
    return Cost(seconds, user + system, int(kib) // 1024)


def for_each_file(folder, files, idle):
    """Without the start of the process, which would flatter the larger size."""
    cost = run(folder)
    return Cost((cost.seconds - idle.seconds) / files, (cost.cpu - idle.cpu) / files, cost.mib)


def in_a_full_folder(files):
    with project("keep") as folder:
        idle = run(folder)
        lay_out(folder, files)
        costs = {"files sent and kept": for_each_file(folder, files, idle)}
        costs["kept files passed over"] = for_each_file(folder, files, idle)
        verify(folder, files, left=files)
    with project("delete") as folder:
        lay_out(folder, files)
        costs["files moved"] = for_each_file(folder, files, idle)
        verify(folder, files, left=0)
    return costs


def with_a_long_log(events):
    with project("delete") as folder:
        idle = run(folder)
        fill_log(folder, events)
        lay_out(folder, FILES_INTO_A_LOG)
        cost = for_each_file(folder, FILES_INTO_A_LOG, idle)
        verify(folder, FILES_INTO_A_LOG, left=0)
    return {f"events in the log, {FILES_INTO_A_LOG:,} files moved": cost}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=10_000_000)
    options = parser.parse_args()
    print("| work | ms a file | at a tenth | ratio | ratio of CPU | MiB |\n|" + " --- |" * 6, flush=True)
    for size, measure in ((options.files, in_a_full_folder), (options.events, with_a_long_log)):
        tenths = measure(size // 10) if size else {}
        for work, cost in (measure(size) if size else {}).items():
            tenth = tenths[work]
            print(
                f"| {size:,} {work} | {1000 * cost.seconds:.3f} | {1000 * tenth.seconds:.3f} "
                f"| {cost.seconds / tenth.seconds:.2f} | {cost.cpu / tenth.cpu:.2f} | {cost.mib} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
