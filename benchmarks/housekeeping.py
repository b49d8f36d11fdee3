"""Cleaning and backing up a large log while another process commits, and reading the statistics.

python benchmarks/housekeeping.py [EVENTS]
"""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import LogFile
from ferrybus.bus.sqlite.rows import to_row
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.foundation import clock
from ferrybus.service.housekeeping.statistics import read_statistics

STORY = ("found", "staged", "delivered", "claimed", "disposed")
COMMAND = str(Path(sys.executable).with_name("ferrybus"))


def fill(state, events):
    """Old files of ten transfers, spread over two days."""
    log, start, files = LogFile(state), clock.now() - timedelta(days=13), events // len(STORY)
    for first in range(0, files, 2000):
        rows = [
            to_row(
                Event(
                    type=f"file.{verb}",
                    message=verb,
                    headers={"transfer": f"t{number % 10}"},
                    data={"size": 1000, "sha256": os.urandom(32).hex(), "path": "/in/file" * 30},
                    stream=f"transfer/t{number % 10}/file/{key}",
                    effect="close" if verb == STORY[-1] else "add",
                    time=start + timedelta(days=2) * number / files,
                )
            )
            for number in range(first, min(first + 2000, files))
            for key in [os.urandom(8).hex()]
            for verb in STORY
        ]
        with log.writing():
            log.insert(rows)
    log.close()


def measure(folder, *arguments):
    log, waits, began = LogFile(folder / ".ferrybus"), [], time.monotonic()
    with subprocess.Popen([COMMAND, *arguments], cwd=folder) as process:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            before = time.monotonic()
            with log.writing():
                log.insert([to_row(Event(type="log.message", message="meanwhile"))])
            waits.append(1000 * (time.monotonic() - before))
            time.sleep(0.02)
    log.close()
    waits.sort()
    print(
        f"{' '.join(arguments)}: {time.monotonic() - began:.1f} s, {ended[2].ru_maxrss // 1024} MiB; "
        "other commits took "
        f"{waits[len(waits) // 2]:.0f} ms (median), {waits[len(waits) * 99 // 100]:.0f} (99%), {waits[-1]:.0f} (most)"
    )


async def chart(state):
    log = await SqliteStore.open(state)
    began = time.monotonic()
    periods = await read_statistics(log, "minute")
    print(f"{len(periods):,} minutes read in {1000 * (time.monotonic() - began):.0f} ms")
    await log.close()


def main(events):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "ferrybus.yaml").write_text("housekeeping: {statistics: {minutes: 30d}}")
        filling = multiprocessing.Process(target=fill, args=(folder / ".ferrybus", events))
        filling.start()
        filling.join()
        measure(folder, "backup")
        measure(folder, "run", "housekeeping:statistics")
        measure(folder, "run", "housekeeping:log")
        asyncio.run(chart(folder / ".ferrybus"))
        size = (folder / ".ferrybus/log.sqlite").stat().st_size
        fill(folder / ".ferrybus", events // 2)
        growth = (folder / ".ferrybus/log.sqlite").stat().st_size - size
        print(f"the log had {size // 2**20} MiB, and half as many new events added {growth // 2**20} MiB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
