"""What the audit trail costs a transfer, and how long a report takes.

python benchmarks/audit.py [--files N] [--records N] [--rounds N]
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import LogFile
from ferrybus.bus.sqlite.trail import add_to_trail
from ferrybus.bus.trail.records import entry_for

CONFIG = """
connections: {bank: {type: file, path: out}}
transfers: {t: {source: {type: file, path: in, after: delete, quiet_for: 0}, destination: {connection: bank}}}
"""
WITH_TRAIL = "from ferrybus.cli.main import main; main()"
# The product has no switch for it.
WITHOUT_TRAIL = f"""
from ferrybus.bus.trail import records
records.is_recorded = lambda *arguments, **options: False
{WITH_TRAIL}"""
PARTNERS = 50


def measure(folder, *arguments, program=WITH_TRAIL):
    """Seconds, and seconds of CPU."""
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    with (folder / "output").open("wb") as output:
        subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, check=True, stdout=output)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def transfer(files, program):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "in").mkdir()
        (folder / "ferrybus.yaml").write_text(CONFIG)
        measure(folder, "run", "t", program=program)
        for number in range(files):
            (folder / "in" / f"{number}.txt").write_bytes(os.urandom(1000))
        os.sync()
        full = measure(folder, "run", "t", program=program)
        assert len(os.listdir(folder / "out")) == files
        return (*full, *measure(folder, "run", "t", program=program))


def compare(files, rounds):
    times = {WITH_TRAIL: [], WITHOUT_TRAIL: []}
    for number in range(rounds):
        for program in list(times)[:: 1 if number % 2 else -1]:
            times[program].append(transfer(files, program))
    medians = ([statistics.median(column) for column in zip(*each, strict=True)] for each in times.values())
    labels = (f"{files:,} files", "  of that, CPU", "an empty run", "  of that, CPU")
    for label, on, off in zip(labels, *medians, strict=True):
        print(f"{label:16} {on:6.3f} s with the trail, {off:6.3f} s without: {on / off - 1:+.1%}")


def fill(state, records):
    """Deliveries to many partners, spread over 2026."""
    log, start = LogFile(state), datetime(2026, 1, 1, tzinfo=UTC)
    log.database.execute("PRAGMA synchronous = OFF")
    log.database.execute("PRAGMA cache_size = -200000")

    def entry(number):
        name, partner, sha256 = f"PAY-{number:08}.xml", f"partner{number % PARTNERS}", os.urandom(32).hex()
        data = {"name": name, "source_name": name, "size": 1000 + number % 9000, "sha256": sha256}
        data |= {
            "delivery": "1",
            "path": f"/upload/{name}",
            "inferred": False,
            "address": f"sftp://{partner}:22",
        }
        data |= {"trail": {"receiver": partner, "source_sha256": sha256, "values": {"order": str(number)}}}
        event = Event(
            type="file.delivered",
            message=f"{name}: delivered to sftp://{partner}:22/upload/{name}",
            headers={"transfer": f"to-{partner}", "run": sha256[:16], "file": name, "pickup": sha256[-16:]},
            data=data,
            time=start + timedelta(days=365) * (number / records),
        )
        return entry_for(event)

    for first in range(0, records, 50_000):
        with log.writing():
            add_to_trail(
                log.database, [entry(number) for number in range(first, min(first + 50_000, records))]
            )
    log.close()


def report(records):
    with tempfile.TemporaryDirectory() as name:
        ((folder := Path(name)) / "ferrybus.yaml").write_text(CONFIG)
        fill(folder / ".ferrybus", records)
        size = (folder / ".ferrybus/log.sqlite").stat().st_size
        print(f"{records:,} files in a year, {size / records:.0f} bytes each")
        month = ("report", "--since", "2026-03-01", "--until", "2026-03-31")
        for label, arguments in {
            "a month, table": month,
            "a month, CSV": (*month, "--csv"),
            "a month, JSON": (*month, "--json"),
            "a month, one partner": (*month, "--partner", "partner7"),
            "totals of all the files": (
                "report",
                "--since",
                "2026-01-01",
                "--until",
                "2026-12-31",
                "--totals",
            ),
            "a receipt, by name": ("receipt", "PAY-00000007.xml"),
        }.items():
            seconds, cpu = measure(folder, *arguments)
            with (folder / "output").open("rb") as output:
                print(f"{label:24} {seconds:6.2f} s, {cpu:6.2f} s of CPU, {sum(1 for _ in output):,} lines")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=5000, help="in the transfer; 0 leaves it out")
    parser.add_argument("--records", type=int, default=1_000_000, help="for the report; 0 leaves it out")
    parser.add_argument("--rounds", type=int, default=5, help="of the transfer")
    options = parser.parse_args()
    if options.files:
        compare(options.files, options.rounds)
    if options.records:
        report(options.records)
