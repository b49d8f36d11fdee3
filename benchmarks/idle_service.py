"""One `ferrybus serve` with 1,000 scheduled transfers: its start, its idle CPU use, a reload, and all due at once.

With --addin, the service has one addin too.
"""

import asyncio
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil

from ferrybus.config.home import Home
from ferrybus.service.storage.opening import open_storage

TRANSFERS = 1000
IDLE_SECONDS = 30
TICKER = "routines: {tick: {schedule: {every: 1s}, tasks: {a: {type: shell, command: ['true']}}}}\n"


def configure(folder, due, extra=""):
    schedule = f'{{at: "{due:%H:%M:%S}", timezone: UTC}}'
    transfers = "".join(
        f"  t{number}:\n    source: {{type: file, path: in/{number}, quiet_for: 0, after: delete}}\n"
        f"    destination: {{type: file, path: out, name: '{number}.txt'}}\n    schedule: {schedule}\n"
        for number in range(TRANSFERS)
    )
    addin = "addins: {audit: {type: jsonl, path: audit.jsonl}}\n" if "--addin" in sys.argv else ""
    (folder / "ferrybus.yaml").write_text(f"transfers:\n{transfers}{addin}{extra}")


def family(service):
    return [core := psutil.Process(service.pid), *core.children(recursive=True)]


def cpu_seconds(service):
    """To the nanosecond: the usual figure is sampled, and misses short wake-ups."""
    threads = [each for process in family(service) for each in Path(f"/proc/{process.pid}/task").iterdir()]
    return sum(int((each / "schedstat").read_text().split()[0]) for each in threads) / 1e9


def events(folder, kind):
    async def read():
        async with open_storage(Home(folder / ".ferrybus"), create=False) as storage:
            return [event async for event in storage.log.read_all(types=[kind])]

    return asyncio.run(read())


def reload(folder, service):
    known, asked = len(events(folder, "config.loaded")), datetime.now(UTC)
    service.send_signal(signal.SIGHUP)
    while len(loaded := events(folder, "config.loaded")) == known:
        time.sleep(0.25)
    return asked, loaded[-1].time


def worst_lateness(folder, since, until):
    ticks = [each for each in events(folder, "task.started") if since <= each.time <= until]
    due = {
        each.stream: datetime.fromisoformat(each.data["due"]) for each in events(folder, "routine.started")
    }
    return f"{len(ticks)} ticks, at most {max((t.time - due[t.stream]).total_seconds() for t in ticks):.2f} s late"


def measure(folder):
    for number in range(TRANSFERS):
        (folder / f"in/{number}").mkdir(parents=True)
        (folder / f"in/{number}/file.txt").write_text("content")
    later = datetime.now(UTC) + timedelta(hours=6)
    configure(folder, later)
    started = time.monotonic()
    command = [sys.executable, "-m", "ferrybus", "serve", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as service:
        try:
            service.stdout.readline()
            print(f"start: {(start := time.monotonic() - started):.1f} s")
            time.sleep(2 * start + 2)  # for the workers' parent to load
            before = cpu_seconds(service)
            time.sleep(IDLE_SECONDS)
            idle = (cpu_seconds(service) - before) / IDLE_SECONDS
            memory = sum(each.memory_full_info().pss for each in family(service)) / 2**20
            print(f"idle: {idle:.2%} of a core, {memory:.0f} MiB")
            configure(folder, later, TICKER)
            reload(folder, service)
            configure(
                folder,
                due := (datetime.now(UTC) + timedelta(seconds=4 * start + 5)).replace(microsecond=0),
                TICKER,
            )
            asked, loaded = reload(folder, service)
            print(
                f"reload: {(loaded - asked).total_seconds():.1f} s; {worst_lateness(folder, asked, loaded)}"
            )
            assert loaded < due, "the reload was too slow for this measurement"
            most = 0
            while len(list(folder.glob("out/*.txt"))) < TRANSFERS:
                time.sleep(1)
                with suppress(psutil.Error):
                    most = max(most, len(family(service)))
            last = events(folder, "file.delivered")[-1].time
            print(
                f"all due at once, a file each: {(last - due).total_seconds():.1f} s, up to {most} processes; ",
                end="",
            )
            print(worst_lateness(folder, due, last))
        finally:
            service.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
