"""The commands on examples/many-feeds, and on ten times as many feeds: python benchmarks/many_feeds.py

The goal is under two seconds for `check` on its 300 feeds. It exits with 1 if that is missed.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples/many-feeds"
VARIABLES = {"BANK_PASSWORD": "unused", "HUB_PASSWORD": "unused", "QUIET_FOR": "0"}
GOAL = 2.0


def seconds(folder: Path, command: str, rounds: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        arguments = [sys.executable, "-m", "ferrybus", *command.split()]
        subprocess.run(
            arguments, cwd=folder, env=os.environ | VARIABLES, check=True, stdout=subprocess.DEVNULL
        )
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(rounds))


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(EXAMPLE, Path(scratch, "feeds")))
        commands = ("run orders-01 --env test", "check --env test", "check --env live", "test --env live")
        found = {command: seconds(folder, command, 3) for command in commands}
        for command, time_taken in found.items():
            print(f"  300 feeds  {command:26} {time_taken:5.2f} s")
        for path in list(folder.glob("feeds/*.yaml")):
            for copy in range(1, 10):
                text = path.read_text().replace(f"  {path.stem}-", f"  {path.stem}-{copy}")
                path.with_stem(f"{path.stem}-{copy}").write_text(text)
        print(f"3,000 feeds  {commands[2]:26} {seconds(folder, commands[2], 1):5.2f} s")
    return int(max(found[each] for each in commands[1:3]) >= GOAL)


if __name__ == "__main__":
    sys.exit(main())
