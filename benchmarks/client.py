"""How fast a client writes into the embedded log, and what that costs the engine's commits.

python benchmarks/client.py [FOLDER]     # on the disk to be measured; by default the temporary folder
"""

import asyncio
import multiprocessing
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ferrybus import LogClient
from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.store import SqliteStore

IMPORT = (
    "import time; t = time.perf_counter(); from ferrybus import LogClient; print(time.perf_counter() - t)"
)


def events_a_second(folder, count, *, wait=False):
    """Until the last one is durable."""
    with tempfile.TemporaryDirectory(dir=folder) as state, LogClient(state, source="billing") as log:
        started = time.perf_counter()
        for number in range(count):
            log.send(f"Invoice {number} was booked", headers={"batch": "42"}, wait=wait)
        log.flush()
        return count / (time.perf_counter() - started)


def flood(state, started):
    with LogClient(state) as log:
        log.send("first", wait=True)
        started.release()
        while True:
            log.send("Invoice was booked", headers={"batch": "42"})


async def commit_times(state):
    store = await SqliteStore.open(Path(state))
    times = []
    for _ in range(200):
        started = time.perf_counter()
        await store.append([Event(type="file.staged", message="a.xml")])
        times.append(time.perf_counter() - started)
        await asyncio.sleep(0.01)
    await store.close()
    return times


def engine_commits(folder, clients):
    with tempfile.TemporaryDirectory(dir=folder) as state:
        started = multiprocessing.Semaphore(0)
        writers = [multiprocessing.Process(target=flood, args=(state, started)) for _ in range(clients)]
        try:
            for writer in writers:
                writer.start()
                started.acquire()
            return asyncio.run(commit_times(state))
        finally:
            for writer in writers:
                writer.kill()
                writer.join()


def main(folder=None):
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(9)]
    print(f"import: {statistics.median(imports) * 1000:.0f} ms, median of 9")
    for name, count, wait in (("send", 200_000, False), ("send(wait=True)", 1000, True)):
        rates = sorted(events_a_second(folder, count, wait=wait) for _ in range(5))
        print(
            f"{name}: {rates[2]:,.0f} durable events a second, median of 5 ({rates[0]:,.0f} to {rates[4]:,.0f})"
        )
    for clients in (0, 1, 4):
        cuts = statistics.quantiles(engine_commits(folder, clients), n=100)
        print(
            f"a commit beside {clients} busy clients: {cuts[49] * 1000:.1f} ms, p99 {cuts[98] * 1000:.1f} ms"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
