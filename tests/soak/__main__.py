"""Kill runs, drop their connections and fill their disks at random, then check that every file arrived once.

A seed replays the same choices, though not the same timing. Needs root, to mount small disks.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.soak.soaking import KINDS, soak_in
from tests.soak.troubles import keep_mounts_private

CANNOT_MOUNT = 3


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="disturbances that must strike a run at work")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    try:
        keep_mounts_private()
    except OSError as error:
        print(f"cannot mount small disks: {error.strerror}. Run this as root.", file=sys.stderr)
        return CANNOT_MOUNT
    root, started = Path(tempfile.mkdtemp(prefix="ferrybus-soak-", dir="/dev/shm")), time.monotonic()
    with soak_in(root, options.seed) as soak:
        soak.disturb(options.count)
        if findings := soak.findings():
            shutil.copytree(root / ".ferrybus", root / "state")
    _show_counts(soak)
    files = sum(len(route.produced) for route in soak.routes)
    print(
        f"seed {options.seed}: {soak.struck.total()} disturbances struck in {soak.runs} runs, "
        f"with {files} files, in {time.monotonic() - started:.0f} s"
    )
    if findings:
        print(*findings, f"The log and what each run said are in {root}.", sep="\n")
        return 1
    shutil.rmtree(root)
    print("nothing lost, doubled, partial or left behind")
    return 0


def _show_counts(soak):
    rows = {route.name: [soak.struck[route.name, kind] for kind in KINDS] for route in soak.routes}
    for name, cells in {"": KINDS, **rows, "all": map(sum, zip(*rows.values(), strict=True))}.items():
        print(
            f"{name:10}", *(f"{cell:>{len(kind)}}" for cell, kind in zip(cells, KINDS, strict=True)), sep="  "
        )


if __name__ == "__main__":
    sys.exit(main())
