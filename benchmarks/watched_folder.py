"""From a file being ready in a watched folder to its arrival, under `ferrybus serve`. Also the idle CPU use.

A file is ready `quiet_for` after it was written, or when its marker is. Give a folder to measure on its disk.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FILES = 60
IDLE_SECONDS = 20
QUIET_FOR = 0.2
CASES = {
    "quiet_for": ({"after": "delete"}, 0),
    "marker": ({"after": "delete", "marker": "*.done"}, 0),
    "65,000 kept files": ({"after": "keep"}, 65_000),
}
FERRYBUS = [sys.executable, "-m", "ferrybus"]


def family_cpu_seconds(pid):
    """Of the service and its workers."""
    ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
    children = [
        each for task in Path(f"/proc/{pid}/task").glob("*/children") for each in task.read_text().split()
    ]
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(family_cpu_seconds, children))


def drop(folder, name, source):
    (folder / "in" / name).write_bytes(os.urandom(4096))
    ready = time.monotonic()
    if "marker" in source:
        (folder / "in" / f"{name}.done").touch()
    else:
        ready += QUIET_FOR
    while not (folder / "out" / name).exists():
        if time.monotonic() > ready + 60:
            raise SystemExit(f"{name} did not arrive")
        time.sleep(0.002)
    return time.monotonic() - ready


def measure(folder, source, kept):
    (folder / "in").mkdir()
    transfer = {
        "continuous": True,
        "source": {"type": "file", "path": "in", "quiet_for": f"{QUIET_FOR * 1000:.0f}ms"} | source,
        "destination": {"type": "file", "path": "out"},
    }
    (folder / "ferrybus.yaml").write_text(json.dumps({"transfers": {"watched": transfer}}))
    for number in range(kept):
        (folder / "in" / f"kept-{number}").touch()
    if kept:
        subprocess.run(
            [*FERRYBUS, "run", "watched", "--baseline"], cwd=folder, check=True, capture_output=True
        )
    with subprocess.Popen(
        [*FERRYBUS, "serve", "--listen", "127.0.0.1:0"], cwd=folder, stdout=subprocess.DEVNULL
    ) as service:
        try:
            drop(folder, "first", source)
            time.sleep(8)
            before = family_cpu_seconds(service.pid)
            time.sleep(IDLE_SECONDS)
            idle = (family_cpu_seconds(service.pid) - before) / IDLE_SECONDS
            delays, pauses = [], random.Random(0)
            for number in range(FILES):
                time.sleep(pauses.uniform(0.05, 0.15))
                delays.append(drop(folder, f"new-{number}", source) * 1000)
        finally:
            service.terminate()
    high = statistics.quantiles(delays, n=20, method="inclusive")[-1]
    return f"{statistics.median(delays):.0f} | {high:.0f} | {max(delays):.0f} | {idle:.2%}"


if __name__ == "__main__":
    print("| case | median ms | 95% ms | slowest ms | idle, of one core |\n| --- | --- | --- | --- | --- |")
    for case, (source, kept) in CASES.items():
        with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as folder:
            print(f"| {case} | {measure(Path(folder), source, kept)} |", flush=True)
