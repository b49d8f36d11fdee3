"""Time and peak memory of unzip, batches and validate: python benchmarks/archives.py CASE SIZE

unzip and batch take a number of files; xml, xsd and batch-large take MiB. Only 128 file handles are allowed.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

SCHEMA = """<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="rows"><complexType><sequence>
<element name="row" type="string" maxOccurs="unbounded"/></sequence></complexType></element></schema>"""
MEBIBYTE = (b"<row>" + b"x" * 52 + b"</row>\n") * 2**14


def prepare(folder: Path, case: str, size: int) -> None:
    (source := folder / "in").mkdir()
    if case == "unzip":
        with zipfile.ZipFile(source / "a.zip", "w") as archive:
            for number in range(size):
                archive.writestr(f"{number % 10}/{number}.txt", str(number))
    elif case == "batch":
        for number in range(size):
            (source / f"{number}.txt").write_text(str(number))
    else:
        (folder / "rows.xsd").write_text(SCHEMA)
        with (source / "a.xml").open("wb") as file:
            file.writelines([b"<rows>", *[MEBIBYTE] * size, b"</rows>"])
    steps = {
        "unzip": [{"type": "unzip"}],
        "xml": [{"type": "validate", "xml": True}],
        "xsd": [{"type": "validate", "xsd": "rows.xsd"}],
    }
    batch = {"batch": {"max_files": 100_000}} if case.startswith("batch") else {}
    transfer = {
        "source": {"type": "file", "path": "in", "after": "delete", "quiet_for": "0s"} | batch,
        "steps": steps.get(case, []),
        "destination": {"type": "file", "path": "out"},
    }
    (folder / "ferrybus.yaml").write_text(json.dumps({"transfers": {"job": transfer}}))


def main(case: str, size: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), case, size)
        started = time.monotonic()
        command = [Path(sys.executable).with_name("ferrybus"), "run", "job"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        seconds, used = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = used.ru_utime + used.ru_stime
    print(f"{case} {size}: {seconds:.1f} s, {cpu:.1f} s of CPU, {used.ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
