"""Three routes against three transfers that do the same job: python benchmarks/routes.py [FILES [KIB]]

forms   Each file goes to three systems: as it is, gzipped and zipped. Transfers need a chain for that, in which
        two move the file on to the next one's folder.
sorted  Each file goes to one of three systems, by its name.

The three transfers run as one routine, so each way starts one process. Folders are local. Set TMPDIR to a real disk.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

STEPS = {"a": [], "b": [{"type": "gzip"}], "c": [{"type": "zip"}]}
ROUNDS = 3


def source(path: str = "in", **settings: object) -> dict[str, object]:
    return {"type": "file", "path": path, "after": "delete", "quiet_for": 0} | settings


def onward(job: str, name: str) -> dict[str, object]:
    return {
        "steps": STEPS[name] if job == "forms" else [],
        "destination": {"type": "file", "path": f"out/{name}"},
    }


def as_routes(job: str) -> dict[str, Any]:
    when = {name: {"when": {"match": f"{name}*"}} if job == "sorted" else {} for name in STEPS}
    routes = {name: when[name] | onward(job, name) for name in STEPS}
    return {"transfers": {"job": {"source": source(), "routes": routes}}}


def as_transfers(job: str) -> dict[str, Any]:
    tasks: dict[str, dict[str, object]] = {name: {"type": "transfer", "transfer": name} for name in STEPS}
    sources = {name: source(match=f"{name}*") for name in STEPS}
    if job == "forms":
        sources = {
            "a": source(after={"move_to": "b"}),
            "b": source("b", after={"move_to": "c"}),
            "c": source("c"),
        }
        tasks["b"]["after"], tasks["c"]["after"] = {"a": "succeeded"}, {"b": "succeeded"}
    transfers = {name: {"source": sources[name]} | onward(job, name) for name in STEPS}
    return {"transfers": transfers, "routines": {"job": {"tasks": tasks}}}


def measure(config: dict[str, Any], files: int, size: int, deliveries: int) -> tuple[float, float]:
    """Seconds, and seconds of CPU."""
    with tempfile.TemporaryDirectory() as name:
        (inbox := Path(name, "in")).mkdir()
        for number in range(files):
            (inbox / f"{'abc'[number % 3]}{number}.txt").write_text(os.urandom(size // 2).hex())
        Path(name, "ferrybus.yaml").write_text(json.dumps(config))
        os.sync()
        started, before = time.monotonic(), _cpu_of_children()
        command = [Path(sys.executable).with_name("ferrybus"), "run", "job"]
        subprocess.run(command, cwd=name, check=True, capture_output=True)
        taken = time.monotonic() - started, _cpu_of_children() - before
        assert (len(list(Path(name).glob("out/*/*"))), list(inbox.iterdir())) == (deliveries, [])
        return taken


def _cpu_of_children() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def main(files: int = 1000, kibibytes: int = 4) -> None:
    for job, deliveries in (("forms", 3 * files), ("sorted", files)):
        ways = {"three routes": as_routes(job), "three transfers": as_transfers(job)}
        rounds = [
            [measure(config, files, kibibytes * 1024, deliveries) for config in ways.values()]
            for _ in range(ROUNDS)
        ]
        for way, times in zip(ways, zip(*rounds, strict=True), strict=True):
            seconds, cpu = map(min, zip(*times, strict=True))
            print(f"{job}, {files:,} files of {kibibytes:,} KiB, {way}: {seconds:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
