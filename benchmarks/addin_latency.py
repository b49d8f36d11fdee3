"""From a client's commit to an addin in an idle `ferrybus serve`, and that service's CPU use while idle."""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ferrybus import LogClient

EVENTS = 500
IDLE_SECONDS = 10
ADDIN = """
import time
from ferrybus.log_addins import Addin

class Clock(Addin):
    def handle(self, events):
        for event in events:
            print(event.message, time.monotonic(), flush=True)
"""


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(folder):
    (folder / "plugins").mkdir()
    (folder / "plugins/clock.py").write_text(ADDIN)
    (folder / "ferrybus.yaml").write_text(
        """addins: {clock: {type: "clock:Clock", filter: Source = "bench"}}"""
    )
    command = [sys.executable, "-m", "ferrybus", "serve", "--without", "console"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as service:
        try:
            service.stdout.readline()
            time.sleep(1)
            before = cpu_seconds(service.pid)
            time.sleep(IDLE_SECONDS)
            idle = (cpu_seconds(service.pid) - before) / IDLE_SECONDS
            delays, pauses = [], random.Random(0)
            with LogClient(folder / ".ferrybus") as log:
                for number in range(EVENTS):
                    time.sleep(pauses.uniform(0.02, 0.06))
                    sent = time.monotonic()  # before the commit, so the delay includes it
                    log.send(str(number), source="bench", wait=True)
                    delays.append(float(service.stdout.readline().split()[1]) - sent)
        finally:
            service.terminate()
    return idle, delays


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        idle, delays = measure(Path(scratch))
    percentiles = statistics.quantiles(delays, n=100)
    print(
        f"{EVENTS} events: median {percentiles[49] * 1000:.1f} ms, 99th percentile {percentiles[98] * 1000:.1f} ms"
    )
    print(f"idle service: {idle:.1%} of a core")
