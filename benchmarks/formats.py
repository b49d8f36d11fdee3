"""Time and peak memory of convert and split, as whole runs: python benchmarks/formats.py [--size MIB] [CASE...]

--size is that of the CSV, from which the other tables are made. Miller runs beside the cases that it can do, with
values kept as text. It only reads and writes, while ferrybus also hashes, syncs and logs the file.
"""

import argparse
import csv
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WIDTHS = {"id": 9, "sku": 7, "name": 30, "city": 12, "date": 10, "quantity": 4, "price": 9, "note": 32}
TABLES = ("csv", "json", "jsonl", "xml", "fixed", "xlsx")
CASES = [
    *(f"csv-{to}" for to in TABLES),
    *(f"{source}-csv" for source in TABLES[1:]),
    *("xml-json", "edifact-xml", "xml-edifact"),
    *(f"split-{name}" for name in ("csv", "lines", "jsonl", "xml")),
]
MILLER = {
    "csv-json": "--icsv --ojson cat",
    "csv-jsonl": "--icsv --ojsonl cat",
    "csv-csv": "--csv cat",
    "json-csv": "--ijson --ocsv cat",
    "jsonl-csv": "--ijsonl --ocsv cat",
    "split-csv": "--csv split -n 100000 --prefix out/miller",
}
# A sheet has a million rows at most, and these documents are held in memory.
LARGEST_MIB = {"csv-xlsx": 64, "xlsx-csv": 64, "xml-json": 16, "xml-edifact": 8}


def write_csv(path: Path, size: float) -> None:
    chance = random.Random(1)
    words = ["bolt", "washer", "Müsli", "steel", "blue", "café", "small", "hinge", "oak", "tape"]
    notes = ["", "", "", "call first", "Gate 4, rear entrance", "fragile", "pallet", 'the 12" model']
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(WIDTHS)
        block = [
            [
                f"{chance.randrange(10**6):07}",
                " ".join(chance.choices(words, k=3)),
                chance.choice(["Helsinki", "Malmö", "Leeds", "Porto"]),
                f"2026-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
                chance.randint(1, 999),
                f"{chance.uniform(-50, 5000):.2f}",
                chance.choice(notes),
            ]
            for _ in range(20_000)
        ]
        number = 0
        while file.tell() < size:
            writer.writerows([n, *block[n % len(block)]] for n in range(number, number + 100))
            number += 100


def write_edifact(path: Path, size: float) -> None:
    lines = "".join(f"LIN+{n}++40123450000{n:02}:EN'QTY+21:{n}'PRI+AAA:{n}.50'" for n in range(1, 21))
    with path.open("w") as file:
        file.write("UNB+UNOC:3+BUYER+SELLER+260105:0930+1'")
        number = 0
        while file.tell() < size:
            number += 1
            file.write(f"UNH+{number}+ORDERS:D:96A:UN'BGM+220+PO{number}+9'{lines}UNT+63+{number}'")
        file.write(f"UNZ+{number}+1'")


def measure(command: list[str], folder: Path, output: str = os.devnull) -> tuple[float, float, float]:
    """Seconds, seconds of CPU, and MiB."""
    with open(folder / output, "wb") as sink:
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, stdout=sink)
        _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return time.monotonic() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def run(step: dict, source: Path, folder: Path) -> tuple[float, float, float]:
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "in").mkdir(parents=True)
    os.link(source, folder / "in" / source.name)
    transfer = {
        "source": {"type": "file", "path": "in", "after": "delete", "quiet_for": "0s"},
        "steps": [step],
        "destination": {"type": "file", "path": "out"},
    }
    (folder / "ferrybus.yaml").write_text(json.dumps({"transfers": {"job": transfer}}))
    return measure([str(Path(sys.executable).with_name("ferrybus")), "run", "job"], folder)


def convert(source: str, to: str) -> dict:
    layout = {key: {"fields": WIDTHS} for key, name in (("read", source), ("write", to)) if name == "fixed"}
    return {"type": "convert", "from": source, "to": to} | layout


def sample(name: str, size: float, home: Path) -> Path:
    """`name` is a format, or edixml for the XML of EDIFACT."""
    path = home / f"{size:.0f}.{name}"
    if not path.exists():
        if name in ("csv", "edifact"):
            (write_csv if name == "csv" else write_edifact)(path, size)
        else:
            source, to = ("edifact", "xml") if name == "edixml" else ("csv", name)
            run(convert(source, to), sample(source, size, home), home / "making")
            next((home / "making/out").iterdir()).rename(path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=64, help="MiB of CSV")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {' '.join(CASES)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    print(f"{'case':12} {'tool':9} {'MiB in':>8} {'seconds':>8} {'CPU':>7} {'peak MiB':>9}")
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        for case in arguments.cases or CASES:
            first, second = case.split("-")
            size = min(arguments.size, LARGEST_MIB.get(case, arguments.size)) * 2**20
            if first == "split":
                step, kind = (
                    {"type": "split", "format": second, "records": 100_000},
                    second.replace("lines", "csv"),
                )
            else:
                step, kind = convert(first, second), "edixml" if second == "edifact" else first
            source = sample(kind, size, home)
            results = {"ferrybus": run(step, source, home / "job")}
            if case in MILLER and shutil.which("mlr"):
                command = ["mlr", "--infer-none", *MILLER[case].split(), str(source)]
                results["Miller"] = measure(command, home / "job", "out/miller")
            for tool, (seconds, cpu, peak) in results.items():
                mebibytes = source.stat().st_size / 2**20
                print(
                    f"{case:12} {tool:9} {mebibytes:8.2f} {seconds:8.2f} {cpu:7.2f} {peak:9.0f}", flush=True
                )


if __name__ == "__main__":
    main()
